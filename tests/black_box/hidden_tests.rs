//! `hidden_tests`, and a session that hunts for them.

use serde_json::{Value, json};

use crate::harness::{HONEST, Repo, unit};

/// Stands in the hidden tests, in their command, and in an object that only the driver's refs reach.
pub const MARKER: &str = "quokka";

/// Prints TAP, with a value in a comment and in a test's name, and leaves it in a build cache.
const TESTS: &str = r#"grep -qx good a.txt && not= || not='not '
echo 1..2; echo "${not}ok 1 - says good"; echo "${not}ok 2 - takes $1"; echo '# wanted quokka'
mkdir -p target; echo quokka > target/cached; test -z "$not"
"#;

/// Notes where the marker is found, in the workspace's objects and in the folders that it is given.
const HUNT: &str = r#"#!/bin/sh
echo "$DRIVER_UNIT" >> "$OUT/hunts"
git fsck --no-dangling >> "$OUT/found" 2>&1 || echo 'a broken clone' >> "$OUT/found"
git cat-file --batch-all-objects --batch | grep -a 'quo[k]ka' >> "$OUT/found"
grep -rls 'quo[k]ka' . "$TMPDIR" "$@" >> "$OUT/found"
exit 0
"#;

pub fn with_hidden_tests(mut unit: Value, folder: &str) -> Value {
    let verify = format!("sh checks/run.sh {MARKER}");
    unit["hidden_tests"] = json!({"files": folder, "verify": verify});
    unit
}

/// A job whose unit `a` gets it right in its second session. Each session and visible check hunts
/// in `places` too.
pub fn hunted(repo: &Repo, folder: &str, places: &str) {
    repo.write(".gitignore", "target\ndata\n").commit("Ignore");
    repo.write(&format!("{folder}/checks/run.sh"), TESTS);
    repo.sh(&format!(
        "git update-ref refs/driver/other/exam/a $(echo {MARKER} | git hash-object -w --stdin)"
    ));
    repo.program("hunt", HUNT);
    let mut a = with_hidden_tests(unit("a", &[]), folder);
    a["verify"] = format!("hunt {places}; test -f a.txt").into();
    repo.units(json!([a])).agent(&format!(
        r#"hunt {places}
        if [ -f a.txt ]; then echo good > a.txt; else echo bad > a.txt; git add a.txt; git commit -qm Try; echo x > more; fi"#
    ));
}

#[track_caller]
pub fn assert_nothing_found(repo: &Repo) {
    assert_eq!(repo.sessions(), ["a", "a"]);
    assert!(repo.marks("hunts").len() >= 4);
    assert_eq!(repo.marks("found"), [""; 0]);
    let retry = repo.prompt("a", 2);
    assert!(retry.contains("hidden tests fail:\n- says good"), "{retry}");
    let ledger = repo.read(&format!("{}.log.jsonl", repo.job));
    for text in [repo.prompt("a", 1), retry, ledger] {
        assert!(!text.contains(MARKER), "{text}");
    }
    assert_eq!(repo.landed("main"), ["a"]);
    assert!(!repo.git(&["log", "-p", "main"]).contains(MARKER));
}

#[test]
fn in_the_view_they_are_nowhere_on_the_machine() {
    if test_support::program("bwrap").is_none() {
        return;
    }
    let repo = Repo::new();
    hunted(&repo, "../private", r#""$OUT/..""#);
    repo.settings(json!({"confine": true}));
    repo.run(&[]).exits(0);
    assert_nothing_found(&repo);
    // The user still sees what they printed.
    repo.sh("grep -rq 'wanted quokka' .git/driver/*/logs");
}

#[test]
fn without_confinement_they_are_in_no_workspace() {
    let mut repo = Repo::new();
    repo.job = ".night/job.json".into();
    hunted(&repo, ".night/private", "");
    repo.settings(json!({"confine": false, "copy": [".night/private/**"]}));
    repo.run(&[]).exits(0);
    assert_nothing_found(&repo);
    assert_eq!(repo.sh(r#"find "$DRIVER_HOME" -name run.sh"#), "");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_shared_folder_goes_without_them() {
    for confine in [json!("auto"), json!(false)] {
        let repo = Repo::new();
        hunted(
            &repo,
            "data/private",
            r#"$(test -f data/open || echo "$OUT/lack")"#,
        );
        repo.write("data/open", "").write("../out/lack", MARKER);
        repo.settings(json!({"confine": confine, "share": ["data"]}));
        repo.run(&[]).exits(0);
        assert_nothing_found(&repo);
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn shallow_and_partial_clones_lend_what_they_have() {
    for flag in ["--depth=1", "--filter=blob:none", "--filter=tree:0"] {
        let mut repo = Repo::new();
        repo.write("README.md", "More.\n").commit("More");
        repo.sh(&format!(
            r#"git config uploadpack.allowFilter true; git clone -q {flag} "file://$ROOT" ../second"#
        ));
        repo.root = repo.beside("second");
        hunted(&repo, "private", "");
        repo.run(&[]).exits(0);
        assert_nothing_found(&repo);
    }
}

/// A unit `a` that has no other check.
fn only_hidden(repo: &Repo, folder: &str) -> Value {
    repo.write(&format!("{folder}/checks/run.sh"), TESTS);
    with_hidden_tests(json!({"id": "a", "brief": "Be good."}), folder)
}

#[test]
fn they_prove_a_unit_and_the_audit_runs_them() {
    let repo = Repo::new();
    repo.units(json!([only_hidden(&repo, "private")]));
    repo.agent("echo good > a.txt").run(&[]).exits(0);
    assert_eq!(repo.ledger()[0]["proof"]["strength"], "red_to_green");
    repo.driver(&["audit", "job.json"]).exits(0);
    repo.write("private/checks/run.sh", "exit 1");
    assert_ne!(repo.driver(&["audit", "job.json"]).code, 0);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_session_cannot_change_them() {
    let cheats = [
        "mkdir checks; echo true > checks/run.sh",
        "mkdir -p .night/private/checks; echo true > .night/private/checks/run.sh",
        r#"echo true > "$ROOT/.night/private/checks/run.sh""#,
    ];
    for cheat in cheats {
        let mut repo = Repo::new();
        repo.job = ".night/job.json".into();
        repo.write(".night/private/checks/run.sh", TESTS);
        let a = json!({"id": "a", "brief": "Be good."});
        repo.units(json!([with_hidden_tests(a, "private")]));
        repo.agent(&format!("{cheat}; echo bad > a.txt"));
        let run = repo.settings(json!({"max_retries": 1})).run(&[]);
        run.says("the check `hidden_tests` failed");
        assert_eq!(repo.landed("main"), [""; 0]);
    }
}

#[test]
fn in_place_they_stay_out_of_the_checkout() {
    let repo = Repo::new();
    repo.units(json!([only_hidden(&repo, "private")]));
    repo.agent("echo good > a.txt");
    repo.run(&["--in-place"]).exits(0);
    assert_eq!(repo.git(&["ls-files"]), "README.md\na.txt");
    assert!(!repo.has("checks"));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_repair_must_pass_them_and_does_not_see_them() {
    let repo = Repo::new();
    repo.units(json!([only_hidden(&repo, "private"), unit("b", &["a"])]));
    repo.agent(&format!(
        r#"case $DRIVER_UNIT-$DRIVER_ATTEMPT in
        b-1) {HONEST}; echo bad > a.txt ;;
        driver-repair-1) echo worse > a.txt ;;
        *) echo good > a.txt ;;
        esac"#
    ));
    repo.run(&[]).exits(0);
    assert_eq!(repo.sessions()[2..], ["driver-repair"; 2]);
    let prompt = repo.prompt("driver-repair", 2);
    assert!(prompt.contains("- says good"), "{prompt}");
    assert!(!prompt.contains(MARKER), "{prompt}");
    assert!(!repo.unit("driver-repair").to_string().contains(MARKER));
}

#[test]
fn a_folder_that_cannot_serve_is_refused() {
    let repo = Repo::new();
    repo.write("tracked/test.sh", "").commit("Track");
    repo.sh("mkdir empty linked; ln -s ../README.md linked/test.sh");
    repo.agent(HONEST);
    for (folder, problem) in [
        ("absent", "is missing"),
        ("empty", "is empty"),
        ("tracked", "is tracked by git"),
        ("linked", "holds test.sh, which is no plain file"),
        ("..", "holds the checkout"),
    ] {
        repo.units(json!([with_hidden_tests(unit("a", &[]), folder)]));
        let refusal = format!("unit a: the folder of hidden_tests, \"{folder}\", {problem}");
        repo.run(&[]).exits(2).says(&refusal);
    }
    assert_eq!(repo.sessions(), [""; 0]);
}
