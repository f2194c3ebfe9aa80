//! What the user does with git during a run and between two: switch, stash, clean, gc, a second job.

use serde_json::{Value, json};
use test_support::wait_until;

use super::rig::{job, many, sorted};
use crate::harness::{HONEST, Repo, Running, unit};
use crate::mcp::leases::{claim, server};

/// Each session costs a dollar, and that of `b` waits for the test.
const AGENT: &str = r#"[ $DRIVER_UNIT != b ] || { touch $OUT/began; await go; }
echo done >> $DRIVER_UNIT.txt; say '{"usage": {"cost_usd": 1}}'"#;

fn chain() -> Value {
    json!([unit("a", &[]), unit("b", &["a"]), unit("c", &["b"])])
}

/// Once `a` has landed, and the checkpoint has all that there is to write.
fn held_at_b(repo: &Repo, flags: &[&str]) -> Running {
    let run = repo.spawn_until("began", flags);
    wait_until("the checkpoint", || repo.statuses()[1] == "in_progress");
    run
}

#[test]
fn a_stash_during_a_run_takes_nothing_from_the_account() {
    let repo = job(chain(), AGENT);
    repo.commit("The job");
    let run = held_at_b(&repo, &["--max-usd", "2"]);
    repo.git(&["stash", "-qu"]);
    repo.release("go");
    run.wait().exits(20);
    assert_eq!(repo.column("unit"), json!(["a", "b"]));
    repo.run(&["--max-usd", "2"]).exits(20);
    assert_eq!(repo.sessions(), ["a", "b"]);
}

#[test]
fn a_job_whose_folder_and_briefs_are_cleaned_away_goes_on_and_catches_up() {
    let mut repo = Repo::new();
    repo.job = "night/job.json".into();
    let mut units = chain();
    units[2] =
        json!({"id": "c", "brief_path": "c.md", "depends_on": ["b"], "verify": "test -f c.txt"});
    repo.agent(AGENT).commit("Settings");
    repo.units(units).write("night/c.md", "Mind the gap");
    repo.sh("cp -R night ../copy");
    let run = held_at_b(&repo, &[]);
    repo.git(&["clean", "-qfdx"]);
    repo.release("go");
    run.wait().exits(10).says("cannot be used as it is now");
    assert!(repo.prompt("c", 1).contains("Mind the gap"));
    repo.sh("mkdir -p night; cp ../copy/* night");
    repo.run(&[]).exits(0).says("$3.00");
    assert_eq!([repo.sessions(), repo.landed("main")], [["a", "b", "c"]; 2]);
    assert_eq!(repo.column("unit"), json!(["a", "b", "c"]));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn another_job_at_the_same_path_is_neither_written_nor_run() {
    let repo = job(chain(), AGENT);
    let run = held_at_b(&repo, &[]);
    repo.sh("mkdir ../aside; cp job.json* ../aside");
    repo.write_job(&json!({"job": {"id": "other", "goal": "Else"}, "plan": {"units": [unit("b", &[]), unit("x", &[])]}}));
    let other = repo.read("job.json");
    repo.sh("rm job.json.log.jsonl");
    run.await_text("holds another job");
    repo.release("go");
    run.wait().exits(10);
    assert_eq!(repo.read("job.json"), other);
    assert!(repo.ledger().is_empty());
    repo.sh("cp ../aside/* .");
    repo.run(&[]).exits(0).says("$3.00");
    assert_eq!(repo.sessions(), ["a", "b", "c"]);
}

#[test]
fn a_job_that_went_back_in_time_keeps_its_branch_and_repeats_no_effect() {
    let repo = Repo::new();
    let effect = |id: &str, end: &str| json!({"id": id, "irreversible": "send", "run": format!("echo {id} >> $OUT/sent; {end}"), "verify": format!("grep -x {id} $OUT/sent")});
    let units = [
        effect("mail", "true"),
        effect("fax", "false"),
        unit("a", &[]),
    ];
    let whole = json!({"job": {"id": "night", "goal": "Go", "authorized": ["send"]}, "plan": {"units": units}});
    repo.write_job(&whole).agent(HONEST).commit("The job");
    repo.run(&["--branch", "night"]).exits(30);
    repo.git(&["stash", "-qu"]);
    repo.run(&[]).exits(30);
    assert_eq!(sorted(repo.marks("sent")), ["fax", "mail"]);
    assert_eq!([repo.sessions(), repo.landed("night")], [["a"], ["a"]]);
    assert_eq!(repo.checkpoint()["state"]["repo"]["branch"], "night");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_job_starts_afresh_with_a_new_id_or_with_its_branch_put_back() {
    for (undo, id) in [
        ("git reset -q --hard main~", "night"),
        ("git rm -q a.txt; git commit -qm Undo", "again"),
    ] {
        let repo = job(json!([unit("a", &[])]), AGENT);
        repo.run(&[]).exits(0);
        repo.sh(&format!("rm job.json.log.jsonl; {undo}"));
        repo.write_job(
            &json!({"job": {"id": id, "goal": "Go"}, "plan": {"units": [unit("a", &[])]}}),
        );
        repo.run(&["--max-sessions", "1"]).exits(0);
        assert_eq!(repo.sessions().len(), 2);
        assert_eq!(repo.ledger().len(), 1);
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn gc_takes_nothing_from_a_session_or_a_check() {
    let gc = r#"git -C "$ROOT" gc -q --prune=now"#;
    let mut repo = Repo::new();
    repo.job = "night/job.json".into();
    // The retry's workspace holds its earlier work on top of a new tip, which no commit has.
    let agent = format!(
        r#"case $DRIVER_UNIT$DRIVER_ATTEMPT in
          a1) touch own; git add own; git commit -qm Own; touch left; await landed ;;
          a2) echo new > night/notes; {gc}; git diff HEAD && git log && {HONEST} ;;
          *) {HONEST} ;;
        esac"#
    );
    let checked = json!({"id": "a", "brief": "Update night/notes too.", "verify": format!("test -f a.txt && {gc}")});
    repo.units(json!([checked, unit("b", &[])])).agent(&agent);
    repo.write("night/notes", "old")
        .settings(json!({"max_retries": 2}));
    let run = repo.spawn(&[]);
    run.await_text("landed b");
    repo.release("landed");
    run.wait().exits(0);
    assert_eq!(sorted(repo.sessions()), ["a", "a", "b"]);
    assert!(repo.has("own") && repo.has("left"));
    assert_eq!(repo.sh("cat night/notes night/notes.a"), "oldnew");
    assert_eq!(
        repo.sh("git fsck --no-dangling; git for-each-ref refs/driver-pins"),
        ""
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_second_job_of_the_same_id_lands_none_of_the_firsts_work() {
    for has_record in [true, false] {
        let mut repo = job(json!([unit("a", &[])]), HONEST);
        repo.write("a.txt", "In the way\n").run(&[]).exits(10);
        if !has_record {
            repo.sh("rm .git/driver/*/refs-v1.json");
        }
        repo.job = "two.json".into();
        repo.git(&["branch", "release"]);
        repo.units(json!([unit("b", &[])]));
        repo.run(&["--branch", "release"]).exits(0);
        assert_eq!(repo.landed("release"), ["b"]);
        repo.job = "job.json".into();
        repo.sh("rm a.txt");
        repo.run(&[]).exits(0);
        assert_eq!(
            [repo.landed("main"), repo.sessions()].concat(),
            ["a", "a", "b"]
        );
    }
}

#[test]
fn a_switch_in_the_middle_of_a_landing_moves_no_other_branch() {
    let repo = job(many(1), HONEST);
    let start = repo.head();
    let switch = r#"[ "$(pwd -P)" != "$ROOT" ] || env -u GIT_INDEX_FILE git switch -qc mine; cat"#;
    repo.write(".git/info/attributes", "u1.txt filter=switch\n");
    repo.git(&["config", "filter.switch.smudge", switch]);
    repo.run(&[]).exits(0);
    assert_eq!(repo.landed("main"), ["u1"]);
    assert_eq!(repo.git(&["rev-parse", "mine"]), start);
    assert_eq!(repo.git(&["status", "--porcelain", "-uno"]), "");
}

#[test]
fn a_switch_to_the_branch_as_it_moves_leaves_the_index_true() {
    let repo = job(many(1), HONEST);
    repo.git(&["branch", "night"]);
    // What is left of a `git switch night` that has read the branch just before the move.
    let hook =
        "[ $1 != committed ] || ! grep -q heads/night || echo 'ref: refs/heads/night' > .git/HEAD";
    repo.write_script(".git/hooks/reference-transaction", hook);
    repo.run(&["--branch", "night"]).exits(0);
    assert!(repo.has("u1.txt"));
    assert_eq!(repo.git(&["status", "--porcelain", "-uno"]), "");
}

#[test]
fn work_in_place_does_not_land_on_a_branch_that_the_user_switched_to() {
    let verify = "test -f a.txt && git switch -qc mine";
    let repo = job(
        json!([{"id": "a", "brief": "Do.", "verify": verify}]),
        HONEST,
    );
    repo.run(&["--in-place"]).exits(10);
    assert!(repo.landed("mine").is_empty());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn two_jobs_land_on_one_checked_out_branch_at_once() {
    let mut repo = Repo::new();
    let runs = ["one", "two"].map(|name| {
        let command = |number| json!({"id": format!("{name}{number}"), "run": format!("touch {name}{number}"), "verify": format!("test -f {name}{number}")});
        repo.job = format!("{name}.json");
        repo.units((0..12).map(command).collect()).spawn(&[])
    });
    for run in runs {
        run.wait().exits(0);
    }
    assert_eq!(repo.landed("main").len(), 24);
    assert_eq!(repo.git(&["status", "--porcelain", "-uno"]), "");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn many_servers_lend_at_once() {
    let repo = job(many(48), HONEST);
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| {
                let mut server = server(&repo, &[]);
                for _ in 0..3 {
                    let reply = claim(&mut server);
                    assert_eq!(reply["result"], "brief", "{reply}");
                }
            });
        }
    });
}
