//! The search for landed lines that no check depends on, in a run and in an audit.

use serde_json::{Value, json};
use test_support::wait_until;

use super::{SUITE, WRONG, checked_by, project};
use crate::harness::{HONEST, Repo, unit};

const CALC: &str = "def add(a, b):
    return a + b


# Nothing calls it.
def scale(a, b):
    if b < 0:
        raise ValueError(b)
    return a * b
";

fn report(repo: &Repo) -> Value {
    repo.driver(&["report", "--format", "json"]).exits(0).json()
}

/// Such as `calc.py: 1-2`, for the first unit of a report or an audit.
fn lines(found: &Value, mark: &str) -> Vec<String> {
    let mut places = Vec::new();
    for file in found["units"][0]["lines"]["files"].as_array().unwrap() {
        for range in file[mark]["added"].as_array().unwrap() {
            let path = file["path"].as_str().unwrap();
            places.push(format!("{path}: {}-{}", range[0], range[1]));
        }
    }
    places
}

fn audit(repo: &Repo) -> Value {
    let audited = repo.driver(&["audit", "--unpinned", "--json"]);
    audited.exits(0).json()
}

/// A unit that has landed `a.txt` with three lines. With one job, the run searches nothing.
fn landed(verify: &str, settings: Value) -> Repo {
    let repo = Repo::new();
    repo.units(checked_by(verify)).settings(settings);
    repo.agent(r"printf 'one\ntwo\nthree\n' > a.txt");
    repo.run(&["-j", "1"]).exits(0);
    repo
}

/// `a` lands those three lines, while the session of `b` awaits `go`.
fn beside_a_session(verify: &str) -> Repo {
    let repo = Repo::new();
    let mut first = unit("a", &[]);
    first["verify"] = json!(verify);
    repo.units(json!([first, unit("b", &["a"])]));
    repo.agent(&format!(
        r#"case $DRIVER_UNIT in
        a) printf 'one\ntwo\nthree\n' > a.txt ;;
        b) touch "$OUT/began"; await go; {HONEST} ;;
        esac"#
    ));
    repo
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_audit_in_a_fresh_clone_tells_the_report_what_to_read() {
    let repo = project(WRONG);
    std::fs::write(repo.out("calc.py"), CALC).unwrap();
    repo.units(checked_by(SUITE)).agent(
        r#"cp "$OUT/calc.py" .; echo 'It adds.' >> README.md; echo 'import calc' > test_more.py"#,
    );
    repo.run(&["-j", "1"]).exits(0);
    repo.sh("rm -r .git/driver job.json.log.jsonl");
    let markdown = || repo.driver(&["report", "--format", "md"]).exits(0);
    markdown()
        .says("**Read 7 of 7 lines.** 0 unpinned, 7 not measured")
        .says("`driver audit job.json --unpinned`");

    repo.driver(&["audit", "--unpinned"])
        .exits(0)
        .says("No check depends on:\n  a  README.md: 2\n  a  calc.py: 6-9\n")
        .says("2 lines pinned, 5 unpinned, 0 not measured.");
    let found = report(&repo);
    assert_eq!(lines(&found, "pinned"), ["calc.py: 1-2"]);
    assert_eq!(found["job"]["has_journal"], false);
    assert_eq!(
        found["look_here_first"][1],
        json!({"kind": "unpinned", "unit": "a", "detail": "README.md: 2; calc.py: 6-9"})
    );
    // Without the ledger, nothing says that the unit is proven.
    markdown()
        .says("**Read 7 of 7 lines.** 5 unpinned, 0 not measured, 2 more in units that are weak")
        .never_says("--unpinned");
    let page = repo.driver(&["report", "-o", "-"]).exits(0);
    page.says(r#"<ins data-line="9" class="unpinned">+    return a * b</ins>"#)
        .says(r#"<ins data-line="2" class="pinned">+    return a + b</ins>"#)
        .says(r#"<ins data-line="5">+# Nothing calls it.</ins>"#);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_gate_pins_lines_too_and_a_finished_search_is_not_repeated() {
    let verify = r#"echo >> "$OUT/runs"; grep -q one a.txt"#;
    let gate = "test ! -f a.txt || grep -q three a.txt";
    let repo = landed(verify, json!({"gate": gate}));
    let found = audit(&repo);
    assert_eq!(lines(&found, "pinned"), ["a.txt: 1-1", "a.txt: 3-3"]);
    assert_eq!(
        report(&repo)["read"],
        json!({"lines": 3, "to_read": 1, "unpinned": 1, "unmeasured": 0, "unproven": 0, "command": null})
    );
    let runs = repo.marks("runs").len();
    assert_eq!(audit(&repo), found);
    assert!(repo.marks("runs").len() <= runs + 2, "only the audit's own");

    // The results are of one commit.
    repo.sh("git commit -q --amend --no-edit --date=2001-01-01T00:00");
    let amended = repo.head();
    repo.edit_job(|job| job["plan"]["units"][0]["commits"] = json!([amended]));
    assert_eq!(report(&repo)["read"]["unmeasured"], 3);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_flake_a_collision_a_build_error_or_a_hang_pins_nothing() {
    for without_two in [
        r#"! mkdir "$OUT/once" 2>/dev/null"#,
        "{ echo 'address in use'; false; }",
        "{ echo 'a.txt:2:1: error: expected two'; false; }",
        "await never",
    ] {
        let verify = format!("grep -q one a.txt && {{ grep -q two a.txt || {without_two}; }}");
        let found = audit(&landed(&verify, json!({})));
        assert_eq!(lines(&found, "pinned"), ["a.txt: 1-1"], "{without_two}");
        assert_eq!(lines(&found, "unmeasured"), ["a.txt: 2-2"], "{without_two}");
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_check_that_goes_red_for_good_pins_nothing() {
    let verify =
        r#"test -s a.txt && { grep -q two a.txt || touch "$OUT/down"; } && test ! -e "$OUT/down""#;
    let repo = landed(verify, json!({}));
    let found = audit(&repo);
    assert_eq!(lines(&found, "pinned"), [""; 0]);
    assert_eq!(lines(&found, "unmeasured"), ["a.txt: 2-3"]);
    let obstacle = found["units"][0]["lines"]["obstacle"].as_str().unwrap();
    assert!(obstacle.contains("fails on the work as it landed"));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_run_searches_while_a_session_works_and_leaves_no_trace_among_its_checks() {
    let repo = beside_a_session("grep -q one a.txt");
    let run = repo.spawn(&[]);
    wait_until("the search to finish", || {
        report(&repo)["units"][0]["lines"]["finished"] == true
    });
    repo.release("go");
    run.wait().exits(0);
    let found = report(&repo);
    assert_eq!(
        found["look_here_first"],
        json!([{"kind": "unpinned", "unit": "a", "detail": "a.txt: 2-3"}])
    );
    assert_eq!(lines(&found, "pinned"), ["a.txt: 1-1"]);
    let spans = found["timeline"]["spans"].as_array().unwrap();
    let of_a = spans.iter().filter(|span| span["unit"] == "a");
    assert!(of_a.count() <= 4, "{spans:#?}");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_search_gives_way_to_the_only_slot_and_ends_with_the_run() {
    // Only the search runs it without `b.txt` once `b` has begun. Its first run has no time limit.
    let repo = beside_a_session(
        r#"if test -e "$OUT/began" -a ! -e b.txt; then nice > "$OUT/nice"; touch "$OUT/hangs"; await never; fi
        grep -q one a.txt"#,
    );
    repo.settings(json!({"verify_jobs": 1}));
    let run = repo.spawn(&[]);
    repo.await_mark("hangs");
    repo.release("go");
    run.wait().exits(0);
    assert_eq!(repo.marks("nice"), ["19"]);
    let found = report(&repo);
    assert_eq!(lines(&found, "unmeasured"), ["a.txt: 1-3"]);
    assert_eq!(found["read"]["command"], "driver audit job.json --unpinned");
    let tasks = std::fs::read_dir(repo.state().join("tasks")).unwrap();
    assert_eq!(tasks.count(), 0);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_audit_goes_on_where_a_killed_run_left_off() {
    let repo = beside_a_session(
        r#"touch a.txt; xargs echo seen < a.txt >> "$OUT/seen"
        grep -q one a.txt && { grep -q two a.txt || { touch "$OUT/hangs"; await mended; }; }"#,
    );
    let run = repo.spawn(&[]);
    repo.await_mark("hangs");
    run.kill();
    repo.release("mended");
    std::fs::remove_file(repo.out("seen")).unwrap();
    let found = audit(&repo);
    assert_eq!(lines(&found, "pinned"), ["a.txt: 1-1"]);
    assert_eq!(lines(&found, "unpinned"), ["a.txt: 2-3"]);
    let seen = repo.marks("seen");
    assert!(!seen.contains(&"seen".into()), "an edit was repeated");
}

#[test]
fn a_suspect_unit_is_not_called_weak_and_its_reader_is_named() {
    let repo = landed("grep -q one a.txt", json!({}));
    let mut line = repo.ledger().remove(0);
    line["proof"]["suspect"] = json!(["a.txt has a test's literal"]);
    line["proof"]["cleared"] = json!(["a new catch-all"]);
    repo.sh("rm -r .git/driver");
    let mut reading = line.clone();
    reading["session"] = json!("earlier");
    reading["role"] = json!("reviewer");
    reading["outcome"] = json!("reviewed");
    repo.write("job.json.log.jsonl", &format!("{reading}\n{line}\n"));
    let found = report(&repo);
    let attempts = &found["units"][0]["attempts"];
    assert_eq!(attempts[0]["role"], "reviewer");
    assert_eq!(attempts[1].get("role"), None);
    assert_eq!(
        found["look_here_first"],
        json!([{"kind": "suspect", "unit": "a", "detail": "a.txt has a test's literal"}])
    );
    repo.driver(&["report", "-o", "-"])
        .exits(0)
        .says("Session 1, reviewer")
        .says("A second reader approved: a new catch-all");
}
