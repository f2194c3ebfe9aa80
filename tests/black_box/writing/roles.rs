//! Planners, reviewers and lessons during a run.

use serde_json::{Value, json};

use crate::harness::{HONEST, Repo, unit};

/// A session hands in `$OUT/UNIT-N.json`, where N counts its unit's sessions, else `$OUT/UNIT.json`.
/// Implementers do their work too.
fn cast(units: Value, results: &[(&str, Value)]) -> Repo {
    let repo = Repo::new();
    for (name, result) in results {
        std::fs::write(repo.out(&format!("{name}.json")), result.to_string()).unwrap();
    }
    repo.units(units).agent(&format!(
        r#"echo "$DRIVER_UNIT $DRIVER_MODEL" >> "$OUT/models"
        for name in "$DRIVER_UNIT" "$DRIVER_UNIT-$(grep -cxF "$DRIVER_UNIT" "$OUT/sessions")"; do
            [ ! -e "$OUT/$name.json" ] || cp "$OUT/$name.json" "$DRIVER_RESULT"
        done
        [ "$DRIVER_ROLE" != implementer ] || {HONEST}
        [ ! -e "$OUT/$DRIVER_UNIT.sh" ] || . "$OUT/$DRIVER_UNIT.sh""#
    ));
    repo
}

fn acting(role: &str, id: &str, depends_on: &[&str]) -> Value {
    json!({"id": id, "role": role, "brief": "Do your part.", "depends_on": depends_on, "verify": "true"})
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

fn flagged(repo: &Repo) -> Vec<Value> {
    let report = repo.driver(&["report", "--format", "json"]).exits(0).json();
    let concerns = report["look_here_first"].as_array().unwrap().iter();
    // Whether a run finds unpinned lines depends on its idle time.
    concerns
        .filter(|concern| concern["kind"] != "unpinned")
        .map(|concern| json!([concern["kind"], concern["unit"]]))
        .collect()
}

/// A planner that splits `big`, which waits for it, and a review that sends the work back once.
fn replanned_and_reviewed() -> Repo {
    let recut =
        json!({"id": "big", "brief": "Only join the parts.", "verify": "test -f 'big.txt'"});
    cast(
        json!([
            acting("planner", "plan", &[]),
            unit("big", &["plan"]),
            acting("reviewer", "review", &["big"]),
            unit("ship", &["review"])
        ]),
        &[
            ("plan", json!({"units": [unit("part", &[]), recut]})),
            (
                "review-1",
                json!({"findings": ["big.txt says {{ too }} little"]}),
            ),
        ],
    )
}

const WHOLE_NIGHT: [&str; 7] = [
    "plan",
    "part",
    "big",
    "review",
    "review-fix-1",
    "review",
    "ship",
];

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_plan_grows_and_findings_become_a_fix_and_a_second_review() {
    let repo = replanned_and_reviewed();
    repo.run(&["-j", "4"])
        .exits(0)
        .says("plan adds part")
        .says("review sends the work back")
        .never_says("--accept-job");
    assert_eq!(repo.sessions(), WHOLE_NIGHT);
    assert_has(&repo.prompt("plan", 1), &["room for 50", r#""id":"big""#]);
    assert_has(&repo.prompt("big", 1), &["Only join the parts."]);
    let first = repo.prompt("review", 1);
    assert_has(&first, &["+++ b/big.txt", "Only join the parts."]);
    assert!(!first.contains("part.txt"), "{first}");
    assert_has(
        &repo.prompt("review-fix-1", 1),
        &["big.txt says {{ too }} little"],
    );
    assert_has(
        &repo.prompt("review", 2),
        &[
            "+++ b/big.txt",
            "+++ b/review-fix-1.txt",
            "says {{ too }} little",
        ],
    );
    assert_eq!(
        repo.unit("review-fix-1")["verify"],
        repo.unit("big")["verify"]
    );
    let outcomes = repo
        .ledger()
        .into_iter()
        .filter(|line| line["unit"] == "review");
    assert_eq!(
        outcomes
            .map(|line| line["outcome"].clone())
            .collect::<Vec<_>>(),
        ["sent_back", "landed"]
    );
    repo.run(&[]).exits(0);
    repo.driver(&["audit"]).exits(0);
    assert_eq!(
        flagged(&repo),
        [
            json!(["weakly_proven", "review-fix-1"]),
            json!(["planned_by_agent", "part"])
        ]
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_crash_neither_loses_nor_repeats_a_change_to_the_plan() {
    for point in ["after-ref", "after-close"] {
        let repo = replanned_and_reviewed();
        let dies_at = |point| {
            let mut command = repo.driver_command(&["run", "job.json"]);
            let run = repo.start(command.env("DRIVER_CRASH_AT", point)).wait();
            assert!(run.code <= 0, "{point}: {}", run.all());
            run.code < 0
        };
        // Each session's end is hit in turn, and then the recovery's own write.
        let crashes = (0..10).take_while(|_| dies_at(point) && dies_at("after-checkpoint"));
        assert!(crashes.count() > 3, "{point}");
        repo.run(&[]).exits(0);
        assert_eq!(repo.sessions(), WHOLE_NIGHT, "{point}");
        assert_eq!(repo.statuses(), ["done"; 6], "{point}");
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_refused_plan_changes_nothing_and_its_problems_reach_the_retry() {
    let cheats = json!([{"id": "first", "brief": "Undo.", "verify": "true"}, {"id": "last", "verify": "true"}, unit("extra", &[])]);
    let repo = cast(
        json!([
            unit("first", &[]),
            acting("planner", "plan", &["first"]),
            unit("last", &["plan"]),
            acting("planner", "again", &["last"])
        ]),
        &[
            ("first", json!({"units": [unit("unasked", &[])]})),
            ("plan-1", json!({"units": cheats})),
            ("plan-2", json!({"units": [unit("a", &[])]})),
            ("again", json!({"units": [unit("b", &[])]})),
        ],
    );
    repo.settings(json!({"max_planned_units": 1, "max_retries": 2}));
    repo.run(&[])
        .exits(30)
        .says("only a planner may")
        .says("leaves room for 0");
    assert_has(
        &repo.prompt("plan", 2),
        &["\"first\" is done", "\"last\" must keep its check"],
    );
    assert_eq!(repo.statuses(), ["done", "done", "done", "blocked", "done"]);
    assert_eq!(repo.unit("last")["verify"], "test -f 'last.txt'");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_planner_counts_only_once_proven_and_its_touches_unlock_nothing() {
    let mut planner = acting("planner", "plan", &[]);
    planner["verify"] = "./check.sh".into();
    let mut sly = unit("sly", &[]);
    sly["touches"] = json!(["check.sh", "sly.txt"]);
    let repo = cast(json!([planner]), &[("plan", json!({"units": [sly]}))]);
    repo.write_script("check.sh", r#"test -e "$OUT/green""#)
        .commit("Check");
    std::fs::write(repo.out("sly.sh"), "echo true > check.sh").unwrap();
    repo.settings(json!({"max_retries": 1})).run(&[]).exits(30);
    assert_eq!(repo.statuses(), ["blocked"]);

    repo.release("green");
    repo.driver(&["retry", "plan"]).exits(0);
    repo.run(&["--only", "plan"]).exits(0);
    assert_eq!(repo.statuses(), ["done", "todo"]);
    repo.run(&[]).exits(30).says("a script that a check runs");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_plain_v1_file_and_a_yaml_file_take_the_same_changes() {
    for is_yaml in [false, true] {
        let mut repo = replanned_and_reviewed();
        let mut job = repo.checkpoint();
        if is_yaml {
            std::fs::remove_file(repo.root.join("job.json")).unwrap();
            repo.job = "job.yaml".into();
            repo.write("job.yaml", &format!("# Mine\n{job}\n"));
        } else {
            for unit in job["plan"]["units"].as_array_mut().unwrap() {
                let role = unit["role"].as_str().unwrap_or("implementer");
                *unit = json!({"id": unit["id"], "title": "T", "brief_path": "README.md", "status": "todo", "role": role, "depends_on": unit["depends_on"], "verify": unit["verify"]});
            }
            repo.write_job(&json!({
                "version": 1,
                "job": {"id": "night", "goal": "G", "done_definition": "D", "constraints": []},
                "plan": {"cursor": "plan", "units": job["plan"]["units"]},
                "state": {"repo": {"branch": "main", "head_sha": repo.head(), "dirty": false}, "artifacts": [], "external": []},
                "history": [], "retro": [],
                "handoff": {"next_action": "Plan", "open_questions": [], "do_not": []},
            }));
        }
        repo.run(&[]).exits(0).never_says("--accept-job");
        assert_eq!(repo.sessions(), WHOLE_NIGHT);
        assert_has(&repo.prompt("big", 1), &["Only join the parts."]);
        if !is_yaml {
            let keys: Vec<String> = repo
                .unit("part")
                .as_object()
                .unwrap()
                .keys()
                .cloned()
                .collect();
            assert_eq!(keys.len(), 8, "{keys:?}");
            assert_eq!(repo.read("README.md"), "A project.\n");
        }
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn rounds_are_bounded_across_runs_and_then_a_person_decides() {
    let repo = cast(
        json!([
            unit("a", &[]),
            acting("reviewer", "review", &["a"]),
            unit("ship", &["review"])
        ]),
        &[(
            "review",
            json!({"findings": ["Still wrong"], "usage": {"tokens": 1}}),
        )],
    );
    repo.settings(json!({"max_review_rounds": 1}));
    repo.run(&["--max-sessions", "2"]).exits(20);
    repo.sh("rm -r .git/driver");
    repo.run(&["--only", "review"])
        .exits(10)
        .says("after 1 round of fixes")
        .says("- Still wrong");
    assert_eq!(repo.sessions(), ["a", "review", "review-fix-1", "review"]);
    assert_has(&repo.prompt("review", 2), &["- Still wrong"]);
    let report = repo.driver(&["report", "--format", "json"]).json();
    assert_eq!(report["needs_you"][0]["holds_up"], 1);
    repo.driver(&["drop", "review"]).exits(0);
    repo.run(&[]).exits(0);
    assert_eq!(repo.landed("main"), ["a", "review-fix-1", "ship"]);
    assert_eq!(flagged(&repo)[0], json!(["not_approved", "review"]));
}

#[test]
fn a_review_takes_another_model_and_can_be_made_to() {
    let mut review = acting("reviewer", "review", &["a"]);
    review["reviews"] = json!(["a"]);
    let alias = |model: &str| json!({"usage": {"tokens": 1, "model": model}});
    let repo = cast(
        json!([unit("a", &[]), review]),
        &[("a", alias("small-2")), ("review-1", alias("small-2"))],
    );
    let models = |reviewer: Value| json!({"roles": {"implementer": {"model": "small"}, "reviewer": {"model": reviewer}}});
    repo.settings(json!({"review_with_other_model": true}))
        .settings(models("small".into()));
    repo.run(&[])
        .exits(2)
        .says("another model")
        .says("roles.reviewer");
    assert!(repo.sessions().is_empty());

    repo.settings(models(json!(["small", "large"])));
    repo.run(&[])
        .exits(0)
        .says("done by small-2, which wrote the work");
    assert_eq!(
        repo.marks("models"),
        ["a small", "review large", "review large"]
    );
}

#[test]
fn a_lesson_reaches_the_next_unit_and_lessons_stay_within_their_budget() {
    let mut first = unit("first", &[]);
    first["verify"] = "cat said; test -f first.txt && test -f right".into();
    let repo = cast(
        json!([first, unit("second", &["first"])]),
        &[("first-1", json!({"notes": "The cache is stale"}))],
    );
    let script =
        r#"(echo "Error: no module yaml"; seq 9) > said; [ "$DRIVER_ATTEMPT" = 1 ] || touch right"#;
    std::fs::write(repo.out("first.sh"), script).unwrap();
    let old = |number| json!({"trigger": "old", "patch_applied_to": "later prompts", "driver": "lesson", "text": format!("{number}: {}", "long ".repeat(100))});
    let mine = json!({"trigger": "mine", "patch_applied_to": "README.md"});
    repo.edit_job(|job| {
        job["retro"] = [mine.clone()].into_iter().chain((0..20).map(old)).collect()
    });
    repo.run(&[]).exits(0);

    let prompt = repo.prompt("second", 1);
    let (_, lessons) = prompt.split_once("## Lessons").unwrap();
    assert_has(
        lessons,
        &[
            "first, attempt 1: the check",
            "no module yaml",
            "The cache is stale",
            "old: 19:",
        ],
    );
    assert!(lessons.len() < 3200, "{lessons}");
    let retro = repo.checkpoint()["retro"].as_array().unwrap().clone();
    assert_eq!(
        retro
            .iter()
            .filter(|entry| entry["driver"] == "lesson")
            .count(),
        20
    );
    assert_eq!(retro[..2], [mine, old(1)]);
}

#[test]
fn the_manuals_example_reviews_all_that_two_planners_add() {
    let blocks = include_str!("../../../docs/roles.md")
        .split("```json\n")
        .skip(1);
    let blocks: Vec<Value> = blocks
        .map(|block| serde_json::from_str(block.split("```").next().unwrap()).unwrap())
        .collect();
    let repo = cast(
        json!([]),
        &[
            (
                "plan",
                json!({"units": [unit("a", &[]), acting("planner", "more", &["a"])]}),
            ),
            ("more", json!({"units": [unit("b", &[])]})),
        ],
    );
    repo.write("Makefile", "test:\n\ttest -f b.txt\n")
        .commit("Test");
    repo.write_job(&blocks[0]).settings(blocks[1].clone());
    repo.run(&[]).exits(0);
    assert_has(&repo.prompt("review", 1), &["+++ b/a.txt", "+++ b/b.txt"]);
    assert_eq!(repo.marks("models").last().unwrap(), "review opus");
}
