//! One job over several triggers.

use rustix::process::Signal;
use serde_json::json;
use test_support::{wait_for, wait_until};

use super::Forge;
use crate::harness::{HONEST, Repo, unit};

#[test]
#[ignore = "slow: run by tests/run --all"]
fn three_fresh_clones_finish_one_job() {
    let person = Repo::new();
    person.units(json!([
        unit("a", &[]),
        unit("b", &["a"]),
        unit("c", &["b"])
    ]));
    person.agent(HONEST);
    let forge = Forge::of(person);
    let main = forge.git("rev-parse main");
    for (clone, sessions, code) in [("one", "1", 20), ("two", "2", 20), ("three", "3", 0)] {
        let flags = ["--branch", "night", "--max-sessions", sessions];
        forge.run(clone, &flags).exits(code).never_says("warning");
    }

    assert_eq!(forge.person.sessions(), ["a", "b", "c"]);
    assert_eq!(forge.landed("night"), ["a", "b", "c"]);
    assert_eq!(forge.ledger("night"), ["a landed", "b landed", "c landed"]);
    forge.assert_finished("night");
    assert_eq!(forge.git("rev-parse main"), main);
    let bookkeeping =
        forge.git("log --grep='^Record' -m --first-parent --name-only --format= night");
    let mut files: Vec<&str> = bookkeeping.split_whitespace().collect();
    files.sort_unstable();
    files.dedup();
    assert_eq!(files, ["job.json", "job.json.log.jsonl"]);
    let head = forge.git("rev-parse night");
    assert_eq!(
        forge.person.sh(
            "cd ../three; git status --porcelain; git branch --show-current; git rev-parse HEAD"
        ),
        format!("night\n{head}")
    );

    let fourth = forge.run("four", &["--branch", "night"]);
    fourth.exits(0).says("was finished");
    assert_eq!(forge.git("rev-parse night"), head);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn each_landing_is_pushed_and_costs_no_proof_behind_it() {
    let person = Repo::new();
    // It is run on the tip too, where it ends at once.
    let check = |id: &str, then: &str| {
        format!(r#"test -f {id}.txt || exit 1; echo {id} >> "$OUT/checks"; {then}"#)
    };
    person.units(json!([
        {"id": "a", "brief": "A.", "recheck": false, "verify": check("a", r#"touch "$OUT/a"; await b"#)},
        {"id": "b", "brief": "B.", "recheck": false, "verify": check("b", r#"touch "$OUT/b"; await go"#)},
    ]));
    person.agent(&format!("[ $DRIVER_UNIT = a ] || await a; {HONEST}"));
    let forge = Forge::of(person);
    let run = forge.trigger("one", &[]);
    wait_until("the first push", || forge.landed("main") == ["a"]);
    forge.person.release("go");
    run.wait().exits(0);
    assert_eq!(forge.person.marks("checks"), ["a", "b"]);
    forge.assert_finished("main");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn work_notes_and_attempts_travel_from_an_ignored_folder() {
    let mut person = Repo::new();
    person.job = ".shiftwork/job.json".into();
    person.write(".gitignore", ".shiftwork\n").units(json!([
        {"id": "a", "brief": "A.", "verify": "test -f .shiftwork/a.md"},
        {"id": "b", "brief": "B.", "depends_on": ["a"], "verify":
            r#"test -f b.1 || exit 1; touch "$OUT/checking"; await go; test -f .shiftwork/a.md -a -f .shiftwork/b.md -a -f b.2"#},
    ]));
    person.agent(
        r#"case $DRIVER_UNIT$DRIVER_ATTEMPT in
        a1) mkdir -p .shiftwork; echo note > .shiftwork/a.md ;;
        b1) echo note > .shiftwork/b.md; touch b.1 ;;
        b2) test -f b.1 && touch b.2 ;;
        esac"#,
    );
    person.git(&["add", "-f", ".shiftwork/job.json"]);
    let forge = Forge::of(person);
    let first = forge.trigger("one", &[]);
    forge.person.await_mark("checking");
    first.signal(Signal::TERM);
    first.wait().exits(143);
    assert_eq!(forge.ledger("main"), ["a landed", "b unproven"]);

    forge.person.release("go");
    forge.run("two", &["--max-sessions", "2"]).exits(20);
    forge.run("three", &[]).exits(0);
    assert_eq!(forge.person.sessions(), ["a", "b", "b"]);
    assert_eq!(
        forge.ledger("main"),
        ["a landed", "b unproven", "verdict b failed", "b landed"]
    );
    assert_eq!(
        forge.git("ls-tree -r --name-only main .shiftwork"),
        ".shiftwork/job.json\n.shiftwork/job.json.log.jsonl"
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_run_stops_before_its_time_and_the_next_goes_on_from_its_work() {
    let person = Repo::new();
    person.units(json!([unit("a", &[])]));
    person.agent(&format!(
        "test -f half || {{ touch half; await never; }}; {HONEST}"
    ));
    let forge = Forge::of(person);
    let first = forge.run("one", &["--max-time", "20"]);
    first.exits(20).says("used its time");
    assert_eq!(forge.ledger("main"), ["a interrupted"]);
    forge.run("two", &[]).exits(0);
    forge.assert_finished("main");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn of_two_triggers_at_once_one_works_and_the_other_exits_40() {
    let person = Repo::new();
    person.units(json!([unit("a", &[])]));
    person.agent(&format!("await go; {HONEST}"));
    let forge = Forge::of(person);
    // Each push waits for the other's, so both have seen the job unlocked.
    forge.person.write_script(
        "../remote.git/hooks/pre-receive",
        r#"touch "$OUT/$ME"; await one; await two"#,
    );
    let runs = ["one", "two"].map(|name| {
        forge.clone(name, "");
        let mut command = forge.command(name, &[]);
        command
            .env("ME", name)
            .env("GITHUB_OUTPUT", forge.person.out("ended"));
        forge.person.start(&mut command)
    });
    forge.person.await_mark("ended");
    forge.person.release("go");
    let mut ends = runs.map(|run| run.wait());
    ends.sort_by_key(|end| end.code);
    let [winner, loser] = ends;
    winner.exits(0);
    loser.exits(40).says("another driver is running this job");
    assert_eq!(forge.person.sessions(), ["a"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_killed_run_is_resumed_at_once_in_its_own_clone() {
    let person = Repo::new();
    person.units(json!([unit("a", &[]), unit("b", &["a"])]));
    person.agent(&format!("[ $DRIVER_UNIT = a ] || await go; {HONEST}"));
    let forge = Forge::of(person);
    // The branch has moved by then, but the run has not heard that it has.
    forge.person.write_script(
        "../remote.git/hooks/post-receive",
        "! grep -q refs/heads/main || await go",
    );
    let first = forge.trigger("one", &[]);
    wait_until("a push, and b's session", || {
        forge.person.sessions().len() == 2 && forge.landed("main") == ["a"]
    });
    first.kill();
    forge.run("two", &[]).exits(40).says("its lock runs out at");
    forge.person.release("go");
    forge.spawn("one", &[]).wait().exits(0);
    assert_eq!(forge.person.sessions(), ["a", "b"]);
    assert_eq!(forge.ledger("main"), ["a landed", "b landed"]);
    forge.assert_finished("main");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_lock_runs_out_and_its_holder_can_push_no_more() {
    let person = Repo::new();
    person.units(json!([unit("a", &[])]));
    person.agent(&format!(r#"mkdir "$OUT/first" && await go; {HONEST}"#));
    let forge = Forge::of(person);
    let frozen = forge.trigger("one", &["--claim-time", "10"]);
    forge.person.await_mark("first");
    frozen.signal(Signal::STOP);
    forge.clone("two", "");
    let second = wait_for("the lock to run out", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        Some(forge.spawn("two", &[]).wait()).filter(|end| end.code != 40)
    });
    second.exits(0);
    let head = forge.git("rev-parse main");
    forge.person.release("go");
    frozen.signal(Signal::CONT);
    frozen.wait().exits(40).says("refs/driver/night/lost/");
    assert_eq!(forge.git("rev-parse main"), head);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_question_is_answered_on_the_branch_and_idle_triggers_add_nothing() {
    let person = Repo::new();
    person.units(json!([unit("a", &[])]));
    person.agent(&format!(
        r#"mkdir "$OUT/asked" && say '{{"status": "blocked", "question": "Which?"}}' || {HONEST}"#
    ));
    let forge = Forge::of(person);
    forge.run("one", &[]).exits(10).says("Which?");
    let head = forge.git("rev-parse main");
    forge.run("two", &[]).exits(10).says("Which?");
    assert_eq!(forge.git("rev-parse main"), head);

    forge
        .person
        .sh(r#"git pull -q; "$DRIVER" answer 'The red one'; git commit -qam Answer; git push -q"#);
    // A clone from before the answer.
    forge.spawn("two", &[]).wait().exits(0);
    assert!(forge.person.prompt("a", 2).contains("The red one"));
}
