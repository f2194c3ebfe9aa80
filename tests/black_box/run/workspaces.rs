//! What a workspace holds: `setup`, `copy`, caches and the job's untracked files.

use serde_json::json;

use crate::harness::{HONEST, Repo, unit};

#[test]
fn setup_runs_once_for_each_workspace_until_a_lock_file_changes() {
    let repo = Repo::new();
    repo.write("deps.lock", "1\n").commit("Lock");
    let step = |id: &str, after: &[&str], run: &str| json!({"id": id, "depends_on": after, "run": format!("cmp deps/version deps.lock && {run}"), "verify": "cmp deps/version deps.lock"});
    repo.units(json!([
        step("a", &[], "touch a"),
        step("b", &["a"], "touch b"),
        step("bump", &["b"], "echo 2 > deps.lock"),
        step("c", &["bump"], "touch c")
    ]));
    repo.settings(json!({"verify_jobs": 1, "setup": r#"mkdir -p deps; cp deps.lock deps/version; echo "$(cat .git/objects/info/alternates) $(cat deps.lock)" >> "$OUT/setups""#}));
    repo.run(&["-j", "1"]).exits(0);
    let setups = repo.marks("setups");
    let distinct: std::collections::BTreeSet<_> = setups.iter().collect();
    assert!(
        distinct.len() >= 4 && setups.len() <= distinct.len() + 1,
        "{setups:?}"
    );
    assert_eq!(
        repo.git(&["ls-files", "deps"]),
        "",
        "what setup made is not work"
    );
}

#[test]
fn a_copied_file_is_there_and_is_never_committed() {
    let repo = Repo::new();
    repo.write(".gitignore", ".env\n")
        .commit("Ignore")
        .write(".env", "GREETING=hello\n");
    repo.units(json!([{"id": "a", "brief": "Go.", "verify": "test -f a.txt && grep hello .env"}]))
        .settings(json!({"copy": [".env"]}));
    repo.agent(&format!(
        "grep hello .env && {HONEST}; echo changed > .env; git add -f .env; git commit -qm Oops"
    ))
    .run(&[])
    .exits(0);
    assert_eq!(repo.git(&["log", "--format=%H", "main", "--", ".env"]), "");
    assert_eq!(repo.read(".env"), "GREETING=hello\n");
}

#[test]
fn a_reused_workspace_keeps_build_caches_and_nothing_else() {
    let repo = Repo::new();
    repo.write(".gitignore", "target/\n*.log\n")
        .commit("Ignore");
    let first = r#"mkdir target locked; touch target/warm junk.log; git tag mine; git config alias.x y; touch a.txt "$TMPDIR/left"; echo '*' > locked/.gitignore; chmod 500 locked"#;
    let second = r#"test -f target/warm && test ! -e junk.log && test ! -e locked && test ! -e "$TMPDIR/left" && test -z "$(git tag; git remote; git config alias.x)" && touch b.txt"#;
    repo.units(json!([
        {"id": "a", "run": first, "verify": "test -f a.txt && test ! -e target"},
        {"id": "b", "run": second, "depends_on": ["a"], "verify": "test -f b.txt && test $PORT -gt 0"},
    ]));
    repo.settings(json!({"max_retries": 1})).run(&[]).exits(0);
}

#[test]
fn a_check_finds_nothing_that_an_earlier_check_or_its_own_session_left_in_its_workspace() {
    let repo = Repo::new();
    repo.write(".gitignore", "target/\n")
        .write("old/code", "code\n")
        .write("src/code", "code\n")
        .commit("Code");
    let clean =
        r#"test -z "$(git status -s)" && test ! -e src/.git && ! grep -q x src/code || exit 1"#;
    let litter = "mkdir -p old/target src/.git; touch old/target/built stray; echo x > src/code";
    let plant = r#"for it in "$DRIVER_HOME"/work/*/c0/tree/*; do
        echo x > "$it/src/code" && touch "$it/planted" "$OUT/planted"; done"#;
    repo.units(json!([
        {"id": "a", "run": "touch a", "verify": format!("{clean}; {litter}")},
        {"id": "b", "depends_on": ["a"], "run": format!("{plant}; touch b"), "verify": format!("{clean}; {litter}")},
        {"id": "c", "depends_on": ["b"], "run": "rm -r old", "verify": format!("{clean}; test ! -e old")},
    ]));
    repo.settings(
        json!({"max_retries": 1, "verify_retries": 0, "verify_jobs": 1, "confine": false}),
    );
    repo.run(&[]).exits(0);
    assert!(repo.out("planted").exists());
}

#[test]
fn notes_travel_to_the_check_and_back_and_a_clash_keeps_both() {
    let mut repo = Repo::new();
    repo.job = ".shiftwork/job.json".into();
    let units = ["a", "b"].map(|id| json!({"id": id, "brief": "Read given.md, and take notes.", "verify": format!("grep {id} .shiftwork/notes/all.md")}));
    let recheck_off = units.map(|mut unit| {
        unit["recheck"] = json!(false);
        unit
    });
    repo.units(json!(recheck_off))
        .write(".shiftwork/given.md", "given\n");
    repo.agent(
        r#"test -f .shiftwork/given.md && test ! -e .shiftwork/job.json || exit 1
        touch "$OUT/$DRIVER_UNIT"; await a; await b
        mkdir -p .shiftwork/notes; echo $DRIVER_UNIT > .shiftwork/notes/all.md"#,
    );
    let tip = repo.head();
    repo.run(&[]).exits(0).says("both versions are kept");
    assert_eq!(repo.sh("cat .shiftwork/notes/* | sort"), "a\nb");
    assert_eq!(
        repo.head(),
        tip,
        "notes are not committed, although git does not ignore them"
    );
    assert_eq!(
        repo.git(&["ls-tree", "-r", "--name-only", "refs/driver/night/carried"])
            .lines()
            .count(),
        3
    );
}

#[test]
fn a_failed_attempts_notes_reach_only_its_retry() {
    let mut repo = Repo::new();
    repo.job = ".shiftwork/job.json".into();
    repo.units(json!([unit("a", &[])]))
        .settings(json!({"max_retries": 2}));
    repo.agent("mkdir -p .shiftwork; echo $DRIVER_ATTEMPT >> .shiftwork/tried; [ $DRIVER_ATTEMPT = 1 ] || test -f \"$ROOT/.shiftwork/tried\" || touch a.txt");
    repo.run(&[]).exits(0);
    assert_eq!(repo.read(".shiftwork/tried"), "1\n2\n");
}

#[test]
fn the_prompt_starts_the_same_for_every_unit() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[]), {"id": "b", "brief_path": "b.md", "depends_on": ["a"], "verify": "test -f b.txt"}]));
    repo.write("b.md", "An uncommitted {{ brief }}.\n")
        .agent(HONEST)
        .run(&[])
        .exits(0);
    let [a, b] = ["a", "b"].map(|id| repo.prompt(id, 1));
    assert_eq!(a.split("# Your unit").next(), b.split("# Your unit").next());
    assert!(
        a.contains("Finish the work")
            && b.contains("An uncommitted {{ brief }}.")
            && b.contains("test -f b.txt"),
        "{b}"
    );
}

#[test]
fn the_next_workspace_is_set_up_while_a_session_runs() {
    let repo = Repo::new();
    let waits = r#"until grep -qs /w1/ "$OUT/setups"; do sleep 0.05; done; touch first"#;
    let meets = |me: &str, other: &str| {
        let run = format!(
            r#"test -f first && touch {me} "$OUT/{me}" && until test -f "$OUT/{other}"; do sleep 0.05; done"#
        );
        json!({"id": me, "depends_on": ["first"], "run": run, "verify": format!("test -f {me}")})
    };
    let first = json!({"id": "first", "run": waits, "verify": "test -f first"});
    repo.units(json!([
        first,
        meets("left", "right"),
        meets("right", "left")
    ]));
    repo.settings(json!({"setup": r#"echo "$(cat .git/objects/info/alternates)" >> "$OUT/setups""#, "max_retries": 1, "session_timeout_seconds": 60}));
    repo.run(&["-j", "2"]).exits(0);
    let setups = repo.marks("setups");
    let in_second = setups.iter().filter(|folder| folder.contains("/w1/"));
    assert_eq!(in_second.count(), 1, "{setups:?}");
}

#[test]
fn the_plan_estimates_from_this_job_or_else_from_another_of_the_repository() {
    let repo = Repo::new();
    repo.units(json!([
        unit("a", &[]),
        unit("b", &["a"]),
        unit("c", &["a"])
    ]));
    repo.agent(&format!(
        r#"{HONEST}; echo '{{"usage": {{"cost_usd": 0.5}}}}' > "$DRIVER_RESULT""#
    ));
    let plan = |args: &[&str]| repo.driver(&[&["plan"], args].concat()).exits(0);
    plan(&["job.json", "-j", "1"]).says("estimate: none until a session has run");
    repo.write("other.json", &repo.read("job.json"));
    repo.run(&["--only", "a"]).exits(0);
    plan(&["job.json"]).says("about $1.00 (going by 1 session)");
    plan(&["other.json"]).says("about $1.50 (going by 1 session)");
    repo.settings(json!({"agent": "claude"}));
    plan(&["other.json"]).says("estimate: none until a session has run");
}

#[test]
fn the_estimate_knows_that_units_with_the_same_files_run_in_turn() {
    let repo = Repo::new();
    let units = ["a", "b", "c"]
        .map(|id| json!({"id": id, "brief": "Do.", "verify": "true", "touches": ["f*"]}));
    let session =
        json!({"unit": "gone", "role": "implementer", "status": "done", "duration_ms": 120_000});
    repo.units(json!(units))
        .write("job.json.log.jsonl", &format!("{session}\n"))
        .write("wide.json", r#"{"jobs": 8}"#);
    repo.driver(&["plan", "job.json", "--config", "wide.json"])
        .exits(0)
        .says("about 6m 00s at -j 8");
    repo.driver(&["plan", "job.json", "--config", "absent.json"])
        .exits(2)
        .says("absent.json");
}

#[test]
fn a_cache_that_cannot_work_is_refused() {
    let repo = Repo::new();
    repo.write("src/main.c", "")
        .write("build/.gitkeep", "")
        .commit("Add folders");
    repo.units(json!([unit("a", &[])])).agent(HONEST);
    repo.settings(json!({"cache": ["./build/", "src", "**/out", "../x", "/x", "."]}));
    let mut run = repo.run(&[]).exits(2).never_says("./build/");
    for words in [
        r#"driver.json: cache: "src" holds the tracked file src/main.c"#,
        r#""**/out" is a glob"#,
        r#""../x" is not a path inside"#,
        r#""/x" is not a path inside"#,
        r#""." is not a path inside"#,
    ] {
        run = run.says(words);
    }
    assert!(repo.sessions().is_empty());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn what_a_rejected_attempt_built_or_installed_does_not_carry_the_recheck() {
    let copy = "mkdir -p target; test ! -f source || cp source target/program";
    for (setup, build) in [("true", copy), (copy, "true")] {
        let repo = Repo::new();
        repo.write(".gitignore", "/target\n").commit("Ignore");
        let verify = format!("{build}; test -f target/program && test -f manual");
        repo.units(json!([{"id": "a", "brief": "Build.", "verify": verify}]));
        repo.settings(json!({"jobs": 1, "verify_jobs": 1, "setup": setup}));
        repo.agent(
            "echo $DRIVER_UNIT $DRIVER_ATTEMPT > deps.lock
             case $DRIVER_UNIT-$DRIVER_ATTEMPT in a-1|driver-repair-2) touch source;; a-2) mv source manual;; esac",
        );
        repo.run(&[]).exits(0).says("fails on the final commit");
        assert_eq!(
            repo.sessions(),
            ["a", "a", "driver-repair", "driver-repair"]
        );
        assert!(repo.has("source"));
    }
}

#[test]
fn the_recheck_builds_once_for_all_its_checks() {
    let repo = Repo::new();
    repo.write(".gitignore", "/target\n").commit("Ignore");
    let build = r#"test -d target || { mkdir target; echo cold >> "$OUT/builds"; }"#;
    let units = ["a", "b", "c"].map(|id| json!({"id": id, "run": format!("touch {id}"), "verify": format!("{build}; test -f {id}")}));
    repo.units(json!(units))
        .settings(json!({"jobs": 1, "verify_jobs": 1}));
    repo.run(&[]).exits(0);
    assert_eq!(
        repo.marks("builds").len(),
        2,
        "the first check, and the recheck"
    );
}

#[test]
fn a_unit_can_add_files_to_a_folder_that_setup_made() {
    let repo = Repo::new();
    let run = "test -d gen/empty && touch gen/own gen/empty/own";
    repo.units(json!([{"id": "a", "run": run, "verify": "test -f gen/own -a -f gen/made"}]))
        .settings(json!({"setup": "mkdir -p gen/empty; touch gen/made"}));
    repo.run(&[]).exits(0);
    assert_eq!(repo.git(&["ls-files", "gen"]), "gen/empty/own\ngen/own");
}

#[test]
fn setup_runs_again_when_its_script_changes() {
    let repo = Repo::new();
    repo.write_script("prepare.sh", "echo 1 > version")
        .write(".gitignore", "version\n")
        .commit("Prepare");
    repo.units(json!([
        {"id": "a", "run": "touch a", "verify": "test -f a"},
        {"id": "b", "depends_on": ["a"], "touches": ["prepare.sh"], "run": "echo 'echo 2 > version' >> prepare.sh", "verify": "grep -x 2 version"},
    ]));
    repo.settings(json!({"setup": "./prepare.sh", "verify_jobs": 1, "max_retries": 1}));
    repo.run(&["-j", "1"]).exits(0);
}

#[test]
fn what_a_session_had_stashed_when_it_ended_reaches_the_retry() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])]))
        .agent("[ $DRIVER_ATTEMPT = 2 ] || { echo half >> README.md; touch a.txt; git stash -qu; exit 1; }");
    repo.run(&[]).exits(0);
    assert_eq!(repo.read("README.md"), "A project.\nhalf\n");
    assert_eq!(repo.git(&["stash", "list"]), "");
}
