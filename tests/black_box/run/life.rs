//! The life of a unit when all goes well, or as well as retries can make it.

use serde_json::json;

use crate::harness::{HONEST, Repo, unit};

#[test]
fn a_graph_lands_and_its_books_are_true() {
    let repo = Repo::new();
    repo.units(json!([
        unit("a", &[]),
        unit("b", &["a"]),
        unit("c", &["a"]),
        unit("d", &["b", "c"])
    ]));
    repo.agent(
        r#"[ $DRIVER_UNIT = a ] || test -f a.txt || exit 1
        echo done > $DRIVER_UNIT.txt
        say '{"summary": "Wrote '$DRIVER_UNIT'", "notes": "note of '$DRIVER_UNIT'", "do_not": ["trap"],
              "usage": {"tokens": 100, "cache_read_tokens": 7, "cost_usd": 0.25, "model": "m"}}'"#,
    );
    repo.run(&[]).exits(0).says("4 units proven").says("$1.00");

    assert_eq!(repo.statuses(), ["done"; 4]);
    let (job, landed) = (repo.checkpoint(), repo.landed("main"));
    assert_eq!((landed.len(), &*landed[0], &*landed[3]), (4, "a", "d"));
    assert_eq!(repo.unit("d")["commits"], json!([repo.head()]));
    assert_eq!(
        job["state"]["repo"],
        json!({"branch": "main", "head_sha": repo.head(), "dirty": false})
    );
    assert_eq!(job["handoff"]["do_not"], json!(["trap"]));
    assert_eq!(job["handoff"]["notes"], "[d] note of d");
    assert_eq!(job["history"].as_array().unwrap().len(), 4);
    assert_eq!(repo.read("d.txt"), "done\n");
    assert_eq!(repo.git(&["status", "--porcelain", "-uno"]), "");
    assert_eq!(repo.git(&["for-each-ref", "refs/driver"]), "");
    assert_eq!(repo.ledger().len(), 4);
    for line in repo.ledger() {
        let figures = ["tokens", "cache_read_tokens", "cost_usd", "model", "status"]
            .map(|key| line[key].clone());
        assert_eq!(json!(figures), json!([100, 7, 0.25, "m", "done"]));
    }
    let prompt = repo.prompt("d", 1);
    assert!(
        prompt.contains("note of b") && prompt.contains("note of c") && prompt.contains("- trap"),
        "{prompt}"
    );
    assert!(!prompt.contains("note of a"), "{prompt}");
}

#[test]
fn a_session_knows_what_the_one_just_before_it_has_left() {
    let repo = Repo::new();
    let mut planner = unit("plan", &["d"]);
    planner["role"] = json!("planner");
    repo.units(json!([
        unit("a", &[]),
        unit("b", &["a"]),
        unit("c", &["b"]),
        unit("d", &["c"]),
        planner
    ]));
    repo.agent(&format!(
        r#"{HONEST}; [ $DRIVER_UNIT = d ] || say '{{"do_not": ["trap of '$DRIVER_UNIT'"]}}'"#
    ));
    repo.run(&[]).exits(0);
    for (unit, news) in [
        ("b", "trap of a"),
        ("c", "trap of b"),
        ("d", "trap of c"),
        ("plan", r#"{"id":"d","status":"done""#),
    ] {
        let prompt = repo.prompt(unit, 1);
        assert!(prompt.contains(news), "{prompt}");
    }
}

#[test]
fn a_finished_job_stays_finished_until_a_unit_is_added() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])]))
        .agent(HONEST)
        .run(&[])
        .exits(0);
    repo.sh("echo later > a.txt; git commit -qam Later");
    repo.run(&[]).exits(0).says("was finished");
    assert_eq!(repo.sessions(), ["a"]);

    repo.edit_job(|job| {
        job["plan"]["units"]
            .as_array_mut()
            .unwrap()
            .push(unit("b", &[]))
    });
    repo.run(&[]).exits(10).says("stale");
}

#[test]
fn a_retry_gets_the_failure_the_work_so_far_and_the_next_model() {
    let repo = Repo::new();
    repo.units(json!([{"id": "a", "brief": "Count to three.", "verify": "echo \"$(wc -l < n) is too few\"; test $(wc -l < n) = 3"}]));
    repo.settings(json!({"roles": {"implementer": {"model": ["small", "large"]}}}));
    repo.agent(r#"echo "$DRIVER_JOB $DRIVER_ROLE $DRIVER_ATTEMPT $DRIVER_MODEL" >> n"#)
        .run(&[])
        .exits(0);
    assert_eq!(
        repo.read("n"),
        "night implementer 1 small\nnight implementer 2 large\nnight implementer 3 large\n"
    );
    assert!(repo.prompt("a", 3).contains("2 is too few\n"));
    let outcomes: Vec<_> = repo
        .ledger()
        .iter()
        .map(|line| json!([line["outcome"], line["model"]]))
        .collect();
    assert_eq!(
        json!(outcomes),
        json!([
            ["failed", "small"],
            ["failed", "large"],
            ["landed", "large"]
        ])
    );
    assert_eq!(repo.git(&["rev-list", "--count", "main"]), "2");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_unit_that_fails_for_good_stops_only_its_dependants() {
    let repo = Repo::new();
    repo.units(json!([
        unit("bad", &[]),
        unit("after", &["bad"]),
        unit("other", &[])
    ]));
    repo.agent(&format!(r#"if [ $DRIVER_UNIT = bad ] && ! grep -q 'try harder' "$OUT"/prompt-*; then echo x > wrong.txt; else {HONEST}; fi"#));
    repo.run(&[]).exits(30).says("driver retry job.json bad");
    assert_eq!(repo.statuses(), ["blocked", "todo", "done"]);
    assert_eq!(
        repo.git(&["show", "refs/driver/night/work/bad:wrong.txt"]),
        "x"
    );

    repo.run(&[]).exits(30);
    assert_eq!(
        repo.sessions().len(),
        4,
        "a rerun pays nothing for a blocked unit"
    );
    repo.driver(&["retry", "job.json", "bad", "--hint", "try harder"])
        .exits(0);
    repo.run(&[]).exits(0);
    assert_eq!(repo.landed("main"), ["other", "bad", "after"]);
}

#[test]
fn a_dropped_unit_frees_its_dependants() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[]), unit("b", &["a"])]))
        .agent(HONEST);
    repo.driver(&["drop", "job.json", "nope"])
        .exits(2)
        .says("no unit nope");
    repo.driver(&["drop", "job.json", "a"]).exits(0);
    repo.run(&[]).exits(0).says("1 dropped");
    assert_eq!(repo.sessions(), ["b"]);
}

#[test]
fn one_slot_takes_the_cursor_and_then_the_plans_order() {
    let repo = Repo::new();
    repo.units(json!([
        unit("a", &[]),
        unit("b", &["a"]),
        unit("c", &[]),
        unit("d", &[])
    ]));
    repo.edit_job(|job| job["plan"]["cursor"] = json!("d"))
        .agent(HONEST)
        .run(&["-j", "1"])
        .exits(0);
    assert_eq!(repo.sessions(), ["d", "a", "c", "b"]);
}

#[test]
fn no_barrier_stands_between_batches() {
    let repo = Repo::new();
    repo.units(json!([
        unit("slow", &[]),
        unit("quick", &[]),
        unit("next", &["quick"])
    ]));
    repo.agent(&format!(
        r#"touch "$OUT/$DRIVER_UNIT"; [ $DRIVER_UNIT != slow ] || await next; {HONEST}"#
    ))
    .run(&[])
    .exits(0);
    assert_eq!(repo.landed("main")[0], "quick");
}

#[test]
fn units_whose_touches_overlap_take_turns() {
    let repo = Repo::new();
    let units = [("a", "log/*.txt"), ("b", "log/all.txt"), ("c", "log")]
        .map(|(id, path)| json!({"id": id, "run": format!("mkdir -p log; echo {id} >> log/all.txt"), "touches": [path], "verify": format!("grep -x {id} log/all.txt")}));
    repo.units(json!(units))
        .run(&[])
        .exits(0)
        .never_says("conflict");
    assert_eq!(
        (repo.read("log/all.txt").as_str(), repo.ledger().len()),
        ("a\nb\nc\n", 3)
    );
}

#[test]
fn an_agents_commits_are_kept_and_the_rest_is_committed() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[]), unit("b", &[])]));
    repo.agent(&format!(
        r#"touch "$OUT/$DRIVER_UNIT"; await a; await b
        echo 1 > own-$DRIVER_UNIT; git add .; git commit -qm "Own step of $DRIVER_UNIT" -m 'Driver-Unit: forged'; {HONEST}"#
    ));
    repo.run(&[]).exits(0);
    for id in ["a", "b"] {
        let commits = repo.unit(id)["commits"].clone();
        assert_eq!(commits.as_array().unwrap().len(), 2);
        assert_eq!(
            repo.git(&["log", "-1", "--format=%B", commits[0].as_str().unwrap()]),
            format!("Own step of {id}")
        );
    }
    assert_eq!(repo.landed("main").len(), 2);
    assert_eq!(repo.git(&["rev-list", "--merges", "main"]), "");
}

#[test]
fn a_unit_that_changes_nothing_names_the_tip() {
    let repo = Repo::new();
    let tip = repo.head();
    repo.units(json!([{"id": "look", "run": "true", "verify": "test -f README.md"}]))
        .run(&[])
        .exits(0);
    assert_eq!(
        (repo.head(), &repo.unit("look")["commits"]),
        (tip.clone(), &json!([tip]))
    );
}

#[test]
fn a_claim_is_proven_or_opened_again() {
    let repo = Repo::new();
    repo.write("true.txt", "").commit("True");
    repo.units(json!([unit("true", &[]), unit("false", &[])]))
        .agent(HONEST);
    repo.edit_job(|job| {
        (0..2).for_each(|index| job["plan"]["units"][index]["status"] = json!("done"))
    });
    assert_eq!(repo.status()["details"][0]["state"], "claimed");
    repo.run(&[]).exits(0).says("false was marked done");
    assert_eq!(repo.sessions(), ["false"]);
    assert_eq!(repo.status()["details"][0]["state"], "done");
}

#[test]
fn another_branch_leaves_the_checkout_alone() {
    let repo = Repo::new();
    let tip = repo.head();
    repo.units(json!([unit("a", &[])])).agent(HONEST);
    repo.run(&["--branch", "a..b"]).exits(2);
    repo.run(&["--branch", "night/one"]).exits(0);
    assert_eq!((repo.head(), repo.has("a.txt")), (tip, false));
    assert_eq!(repo.landed("night/one"), ["a"]);
}

#[test]
fn any_id_is_safe() {
    let repo = Repo::new();
    let ids = [
        "../x",
        "a b",
        "A B",
        "-rf",
        "it's.lock",
        "two\nlines",
        "$(touch pwned)",
        "\u{1b}[2J",
        "Zoë/..",
        &"long".repeat(200),
    ];
    let units = ids.iter().enumerate().map(|(n, id)| json!({"id": id, "run": format!("touch f{n}"), "verify": format!("test -f f{n}")}));
    repo.write_job(&json!({"job": {"id": "../a job", "goal": "g"}, "plan": {"units": units.collect::<Vec<_>>()}}));
    repo.run(&[]).exits(0).never_says("\u{1b}");
    assert_eq!(repo.landed("main").len(), ids.len());
    assert_eq!(repo.git(&["ls-files"]).lines().count(), ids.len() + 1);
}

#[test]
fn a_brief_that_is_edited_during_a_run_reaches_its_session() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[]), unit("b", &["a"])]))
        .agent(&format!(r#"touch "$OUT/began"; await edited; {HONEST}"#));
    let running = repo.spawn(&[]);
    repo.await_mark("began");
    repo.edit_job(|job| job["plan"]["units"][1]["brief"] = json!("Mind the gap."));
    repo.release("edited");
    running.wait().exits(0);
    assert!(repo.prompt("b", 1).contains("Mind the gap."));
}
