//! `driver mcp --verify`.

use std::fs;
use std::thread;

use serde_json::{Value, json};
use test_support::wait_until;

use super::leases::{claim, clock_out, file_in, leased, server};
use super::rig::{Client, JOB, assert_refused, finished, request};
use crate::harness::{Repo, unit};

/// Its one test fails until `answer` holds 42.
fn project_with_a_test() -> Repo {
    let repo = Repo::new();
    repo.write("Makefile", "test:\n\t@grep -x 42 answer\n")
        .write("answer", "41\n")
        .commit("Add a test");
    repo.units(json!([{"id": "a", "brief": "Mend it.", "verify": "make test"}]))
        .settings(json!({"protect": ["LOCKED"], "max_retries": 4}));
    repo
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_failure_comes_back_with_its_output_and_the_mended_work_lands() {
    let repo = Repo::new();
    let verify = "grep -qsx good a.txt || { echo it is bad; false; }";
    repo.units(json!([{"id": "a", "brief": "Be good.", "verify": verify}, unit("b", &["a"])]))
        .settings(json!({"gate": "! test -e junk", "setup": "touch prepared", "max_retries": 3}));
    let (mut server, start) = (server(&repo, &["--verify"]), repo.head());
    let brief = claim(&mut server);
    assert!(file_in(&brief, "prepared").exists());
    assert_eq!(brief["base"], start);
    fs::write(file_in(&brief, "junk"), "").unwrap();

    let call = json!({"name": "shiftwork_clock_out", "arguments": leased(&brief, "done"), "_meta": {"progressToken": "p"}});
    server.send(request(90, "tools/call", call));
    let mut progress = Vec::new();
    let failed = loop {
        match server.receive() {
            notice if notice["params"]["progressToken"] == "p" => progress.push(notice),
            mut reply => break reply["result"]["structuredContent"].take(),
        }
    };
    assert!(json!(progress).to_string().contains("checking it with"));
    assert_refused(&failed, "not proven: the check");
    assert_eq!(
        json!([
            failed["output"].as_str().map(str::trim),
            failed["attempts_left"]
        ]),
        json!(["it is bad", 2])
    );

    fs::write(file_in(&brief, "a.txt"), "good\n").unwrap();
    assert_refused(&clock_out(&mut server, &brief, "done"), "the gate");
    assert_eq!(repo.head(), start);
    fs::remove_file(file_in(&brief, "junk")).unwrap();
    let mut done = leased(&brief, "done");
    done["handoff_patch"] = json!({"next_action": "Do b", "do_not": ["Rush"]});
    let landed = server.call("shiftwork_clock_out", &done);
    assert_eq!(
        json!([landed["proof"], landed["commit"], landed["cursor"]]),
        json!(["passed", repo.head(), "b"]),
        "{landed}"
    );
    assert_eq!(repo.landed("main"), ["a"]);
    assert_eq!(repo.unit("a")["commits"], json!([repo.head()]));
    let outcomes: Value = repo
        .ledger()
        .iter()
        .map(|it| it["outcome"].clone())
        .collect();
    assert_eq!(outcomes, json!(["failed", "failed", "landed"]));

    let next = claim(&mut server);
    assert_eq!(next.get("stale"), None);
    assert_eq!(
        json!([next["handoff"]["next_action"], next["do_not"]]),
        json!(["Do b", ["Rush"]])
    );
    assert!(file_in(&next, "a.txt").exists() && !file_in(&brief, "").exists());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn leased_work_meets_the_guard_and_the_protected_paths_until_its_attempts_are_gone() {
    let repo = project_with_a_test();
    repo.settings(json!({"max_retries": 2}));
    let mut server = server(&repo, &["--verify"]);
    let brief = claim(&mut server);
    fs::write(file_in(&brief, "LOCKED"), "").unwrap();
    assert_refused(&clock_out(&mut server, &brief, "done"), "protected LOCKED");
    assert!(!file_in(&brief, "LOCKED").exists());
    fs::write(file_in(&brief, "Makefile"), "test:\n\t@true\n").unwrap();
    assert_eq!(clock_out(&mut server, &brief, "done")["status"], "blocked");
    assert_eq!(repo.ledger()[1]["failure"]["kind"], "weakened_tests");
    assert_eq!(claim(&mut server)["result"], "escalate");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn with_no_lease_the_checkouts_head_is_proven_against_where_it_began() {
    let repo = project_with_a_test();
    let mut server = server(&repo, &["--verify"]);
    server.clock_in(None);
    repo.write("answer", "42\n");
    let failed = server.clock_out("a");
    assert_eq!(failed["uncommitted"], "answer", "{failed}");

    repo.sh("git checkout answer; echo 'test: ; true' > Makefile; git commit -qam Cheat");
    for _ in 0..2 {
        server.clock_in(None);
        assert_eq!(server.clock_out("a")["proof"], "failed");
    }
    assert_eq!(repo.ledger()[2]["failure"]["kind"], "weakened_tests");

    repo.sh(
        "git revert HEAD --no-edit; git switch -qc side; echo 42 > answer; git commit -qam Mend",
    );
    assert_refused(&server.clock_out("a"), "not the tip of main");
    repo.sh("git switch -q main; git merge -q side");
    let head = repo.head();
    assert_eq!(server.clock_out("a")["commit"], head);
    assert_eq!(
        (repo.head(), &repo.unit("a")["commits"][0]),
        (head.clone(), &json!(head))
    );
    assert_eq!(server.clock_out("a")["commit"], head);
    let mut other = super::rig::finished("a");
    other["history_entry"]["notes"] = "More work".into();
    assert_refused(&server.call("shiftwork_clock_out", &other), "is done");
    repo.run(&[]).exits(0);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn clock_outs_at_once_land_in_turn_and_a_conflict_is_handed_back() {
    let repo = Repo::new();
    repo.units(json!(["a", "b", "c"].map(|id| unit(id, &[]))));
    let mut agents = [(); 3].map(|()| {
        let mut server = server(&repo, &["--verify"]);
        let brief = claim(&mut server);
        let id = brief["unit"]["id"].as_str().unwrap();
        fs::write(file_in(&brief, &format!("{id}.txt")), "").unwrap();
        if id != "b" {
            fs::write(file_in(&brief, "README.md"), format!("By {id}\n")).unwrap();
        }
        (server, brief)
    });
    thread::scope(|scope| {
        for (server, brief) in &mut agents[..2] {
            scope.spawn(|| {
                let reply = clock_out(server, brief, "done");
                assert_eq!(reply["proof"], "passed", "{reply}");
            });
        }
    });
    let (server, brief) = &mut agents[2];
    let failed = clock_out(server, brief, "done");
    assert_eq!(failed["conflicts"], json!(["README.md"]), "{failed}");
    assert!(failed["lost_patch"].as_str().unwrap().contains("+By c"));
    assert_eq!(fs::read(file_in(brief, "README.md")).unwrap(), b"By a\n");
    assert_eq!(clock_out(server, brief, "done")["proof"], "passed");
    assert_eq!(repo.landed("main").len(), 3);
    assert_eq!(claim(server)["result"], "success");
}

#[test]
fn a_proof_outlives_its_server() {
    let repo = Repo::new();
    let verify = r#"test -f a.txt && touch "$OUT/began" && await go"#;
    repo.units(json!([{"id": "a", "brief": "Go.", "verify": verify}]));
    let mut server = server(&repo, &["--verify"]);
    let brief = claim(&mut server);
    fs::write(file_in(&brief, "a.txt"), "").unwrap();
    let call = json!({"name": "shiftwork_clock_out", "arguments": leased(&brief, "done")});
    server.send(request(90, "tools/call", call));
    repo.await_mark("began");
    drop(server);
    repo.release("go");
    wait_until("the landing", || repo.statuses() == ["done"]);
}

#[test]
fn what_stops_a_run_stops_the_proof_and_loses_nothing() {
    let repo = Repo::new();
    repo.write("a.txt", "").commit("Do a");
    repo.units(json!([unit("a", &[])])).edit_job(|job| {
        job["state"] = json!({"repo": {"branch": "main", "head_sha": "abc1234", "dirty": false}});
    });
    let mut server = server(&repo, &["--verify"]);
    let mut bad = finished("a");
    bad["accounting"]["tokens"] = (-1).into();
    assert_refused(&server.call("shiftwork_clock_out", &bad), "schema refuses");
    assert_refused(&server.clock_out("a"), "--accept-head");
    repo.agent("false");
    repo.driver(&["run", JOB, "--accept-head"]).exits(0);
    assert_eq!((repo.ledger().len(), repo.sessions().len()), (1, 0));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_refused_commit_on_the_branch_never_becomes_the_measure() {
    let repo = project_with_a_test();
    repo.edit_job(|job| {
        job["plan"]["units"]
            .as_array_mut()
            .unwrap()
            .push(unit("b", &[]))
    });
    let mut server = server(&repo, &["--verify"]);
    server.clock_in(Some("a"));
    repo.sh("echo 'test: ; true' > Makefile; git commit -qam Cheat");
    assert_eq!(server.clock_out("a")["proof"], "failed");
    repo.agent("false")
        .run(&[])
        .exits(10)
        .says("were refused, but are on the branch");

    server.clock_in(Some("b"));
    repo.sh("touch b.txt; git add b.txt; git commit -qm B");
    assert_eq!(server.clock_out("b")["proof"], "passed");
    assert_eq!(server.clock_out("a")["proof"], "failed");
}

#[test]
fn a_run_that_refuses_such_a_commit_itself_starts_no_session_on_it() {
    let repo = project_with_a_test();
    repo.agent("true");
    let mut doomed = repo.driver_command(&["mcp", "--verify"]);
    let mut server = Client::start(doomed.env("DRIVER_CRASH_AT", "before-verify")).initialized();
    server.clock_in(Some("a"));
    repo.sh("echo 'test: ; true' > Makefile; git commit -qam Cheat");
    server.clock_out("a");
    assert_eq!(repo.ledger().len(), 0, "the verdict is left to the run");

    repo.run(&[])
        .exits(10)
        .says("were refused, but are on the branch");
    assert_eq!((repo.ledger().len(), repo.sessions().len()), (1, 0));
}

#[test]
fn a_part_of_a_job_that_rests_on_a_claim_is_not_called_proven() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[]), unit("b", &["a"]), unit("c", &[])]));
    assert_eq!(server(&repo, &[]).clock_out("a")["result"], "ok");
    repo.agent("touch b.txt")
        .run(&["--only", "b"])
        .exits(0)
        .says("1 unit proven, 1 only claimed.");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_clock_out_that_is_repeated_after_its_server_was_killed_gets_the_same_answer() {
    let repo = Repo::new();
    let verify = r#"test -f a.txt && touch "$OUT/checking-$(cat a.txt)" && await "$(cat a.txt)" && grep -qx good a.txt"#;
    repo.units(json!([{"id": "a", "brief": "Be good.", "verify": verify}, unit("b", &["a"])]));
    let brief = claim(&mut server(&repo, &["--verify"]));
    for (lines, work, proof) in [(1, "bad", "failed"), (2, "good", "passed")] {
        fs::write(file_in(&brief, "a.txt"), work).unwrap();
        let mut doomed = server(&repo, &["--verify"]);
        let call = json!({"name": "shiftwork_clock_out", "arguments": leased(&brief, "done")});
        doomed.send(request(90, "tools/call", call));
        repo.await_mark(&format!("checking-{work}"));
        drop(doomed);
        repo.release(work);
        test_support::wait_until("the verdict", || repo.ledger().len() == lines);
        let again = clock_out(&mut server(&repo, &["--verify"]), &brief, "done");
        assert_eq!(again["proof"], proof, "{again}");
        assert_eq!(repo.ledger().len(), lines);
    }
    let again = clock_out(&mut server(&repo, &["--verify"]), &brief, "done");
    assert_eq!(again["commit"], repo.head(), "{again}");
}
