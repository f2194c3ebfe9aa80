//! `driver new` with a planner.

use serde_json::{Value, json};
use test_support::model::{ModelServer, Reply};

use crate::harness::{HONEST, Repo, unit};

/// A planner that gives these results in turn, and the last from then on.
fn planning(results: &[Value]) -> Repo {
    let repo = Repo::new();
    for (index, result) in results.iter().enumerate() {
        let mut result = result.clone();
        result["usage"] = json!({"tokens": 100, "cost_usd": 0.25});
        std::fs::write(
            repo.out(&format!("result-{}", index + 1)),
            result.to_string(),
        )
        .unwrap();
    }
    repo.agent(&format!(
        r#"[ "$DRIVER_ROLE" = planner ] || {{ {HONEST}; exit; }}
        test -f README.md && touch a.txt && git add . && git commit -qm meddle
        cp "$OUT/result-$DRIVER_ATTEMPT" "$DRIVER_RESULT" || cp "$OUT/result-{}" "$DRIVER_RESULT""#,
        results.len()
    ));
    repo
}

#[test]
fn problems_go_back_to_the_planner_and_the_mended_plan_runs() {
    let mut cheat = unit("b", &["missing"]);
    cheat["status"] = "done".into();
    let mut good = unit("b", &["a"]);
    (good["touches"], good["may_change_tests"]) = (json!(["b.txt"]), json!(null));
    let repo = planning(&[
        json!({"units": [cheat]}),
        json!({"units": [unit("a", &[]), good]}),
    ]);
    let head = repo.head();
    let new = repo.driver(&["new", "Write two files"]).exits(0);
    new.says("touches b.txt")
        .says("2 sessions")
        .says("$0.50")
        .never_says("passes already");
    let second = repo.prompt("plan", 2);
    assert!(
        second.contains("\"missing\"") && second.contains("may not set \"status\""),
        "{second}"
    );
    assert_eq!((repo.head(), repo.has("a.txt")), (head, false));
    assert_eq!(repo.git(&["for-each-ref", "refs/driver"]), "");
    repo.run(&[]).exits(0);
    assert_eq!(repo.landed("main"), ["a", "b"]);
}

#[test]
fn a_check_that_passes_already_goes_back_once_and_is_then_flagged() {
    let idle = json!({"id": "idle", "brief": "Tidy.", "verify": "test -f README.md"});
    let repo = planning(&[json!({"units": [unit("a", &[]), idle]})]);
    repo.write("SPEC.md", "# Tidy up\n\nKeep the {{ tone }}.\n");
    let new = repo.driver(&["new", "--from", "SPEC.md"]).exits(0);
    new.says("the verify of idle passes already")
        .never_says("of a passes");
    assert_eq!(repo.sessions().len(), 2);
    assert!(repo.prompt("plan", 1).contains("Keep the {{ tone }}."));
    assert_eq!(repo.checkpoint()["job"]["goal"], "Tidy up");
    assert_eq!(
        [
            &repo.unit("a")["weakly_proven"],
            &repo.unit("idle")["weakly_proven"]
        ],
        [&json!(null), &json!(true)]
    );
}

#[test]
fn planning_is_bounded_and_says_what_it_cost_when_it_fails() {
    let repo = planning(&[json!({"units": [unit("a", &["a"])]})]);
    let new = repo
        .driver(&["new", "Loop", "--rounds", "2", "-o", ".shiftwork/job.json"])
        .exits(30);
    new.says("$0.50").says("job.json.rejected");
    assert_eq!(repo.sessions().len(), 2);
    assert!(repo.has(".shiftwork/job.json.rejected") && !repo.has(".shiftwork/job.json"));

    let repo = planning(&[json!({"status": "blocked", "question": "Which API?"})]);
    repo.driver(&["new", "Vague"])
        .exits(10)
        .says("Which API?")
        .says("$0.25");
    repo.driver(&["new", "Vague", "--agent", "codex"])
        .exits(10)
        .says("was not found");
}

#[test]
fn claude_code_reads_the_repository_and_hands_in_a_plan() {
    let Some(claude) = test_support::claude() else {
        return;
    };
    let mut planned = unit("a", &[]);
    (planned["title"], planned["may_change_tests"]) = (json!("The first"), json!(true));
    let answer = json!({"status": "done", "summary": "Planned", "units": [planned]});
    let server = ModelServer::start(move |request| match request.turn() {
        0 => Reply::shell("cat README.md"),
        _ => Reply::Answer(answer.clone()),
    });
    let mut repo = Repo::new();
    repo.env.extend(
        server
            .claude_env()
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value)),
    );
    repo.settings(json!({"agents": {"claude": {"program": claude}}}));
    let new = repo.driver(&["new", "Write a file"]).exits(0);
    new.says("a  The first").says("1 session").says("cost $");
    assert_eq!(repo.unit("a")["may_change_tests"], true);
    let last = server.requests().pop().unwrap();
    assert!(
        last.prompt().contains("Write a file") && last.tool_results()[0].contains("A project.")
    );
}

#[test]
fn a_check_that_cannot_start_goes_back_once_and_is_then_flagged() {
    let with = |id, verify| json!({"id": id, "brief": "Go.", "verify": verify});
    let units = [with("a", "no-such-runner"), with("b", "test -f b && (")];
    let repo = planning(&[json!({ "units": units })]);
    repo.driver(&["new", "Go"])
        .exits(0)
        .says("the verify of a cannot start yet")
        .says("the verify of b cannot start yet");
    assert!(
        repo.prompt("plan", 2)
            .contains("the check of a cannot start")
    );
    assert_eq!(repo.unit("a")["weakly_proven"], json!(null));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_planner_orders_a_checklist_and_changes_nothing_else() {
    let after = |id, needs: &[&str]| json!({"id": id, "depends_on": needs, "brief": "Other", "verify": "true"});
    let looping = json!({"units": [after("a", &["d"]), after("c", &[]), after("d", &["a"])]});
    let repo = planning(&[
        json!({"units": [after("a", &["z"]), after("c", &[]), after("new", &[])]}),
        looping,
        json!({"units": [after("d", &[]), after("c", &[]), after("a", &["c"])]}),
    ]);
    repo.write("list.md", "- [ ] A\n- [x] B\n- [ ] C\n- [ ] D\n");
    let new = |more: &[&str]| {
        let arguments = [&["new", "--from", "list.md", "--verify", "make"], more].concat();
        repo.driver(&arguments).exits(0)
    };
    let units =
        |file| serde_json::from_str::<Value>(&repo.read(file)).unwrap()["plan"]["units"].take();
    new(&["-o", "chain.json"]);

    new(&["--find-dependencies", "--rounds", "2", "-o", "kept.json"])
        .says("keep the order of the file")
        .says("$0.50");
    assert_eq!(units("kept.json"), units("chain.json"));

    new(&["--find-dependencies"])
        .says("3 sessions")
        .says("$0.75");
    let second = repo.prompt("plan", 4);
    for problem in ["the id \"z\"", "the id \"new\"", "\"d\" is missing"] {
        assert!(second.contains(problem), "{second}");
    }
    assert!(repo.prompt("plan", 5).contains("a -> d -> a"));
    let mut expected = units("chain.json");
    for (at, needs) in [json!(["c"]), json!([]), json!([]), json!([])]
        .into_iter()
        .enumerate()
    {
        expected[at]["depends_on"] = needs;
    }
    assert_eq!(units("job.json"), expected);
}

#[test]
fn a_planner_cannot_remove_a_dependency_that_the_file_states() {
    let repo = planning(&[json!({"units": [{"id": 1}, {"id": 2}, {"id": 3, "depends_on": [2]}]})]);
    let task = |id, needs: &[u32]| json!({"id": id, "title": "t", "dependencies": needs});
    let tasks = json!({"tasks": [task(1, &[]), task(2, &[]), task(3, &[1])]});
    repo.write("tasks.json", &tasks.to_string());
    repo.driver(&[
        "new",
        "--from",
        "tasks.json",
        "--verify",
        "make",
        "--find-dependencies",
    ])
    .exits(0);
    assert_eq!(repo.unit("3")["depends_on"], json!(["1", "2"]));
}
