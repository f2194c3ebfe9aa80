//! `claim: true`: many agents on one job, with or without a run beside them.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::thread;

use serde_json::{Value, json};
use test_support::wait_for;

use super::rig::{Client, JOB, assert_refused, finished};
use crate::harness::{HONEST, Repo, unit};

pub fn server(repo: &Repo, flags: &[&str]) -> Client {
    Client::start(repo.driver_command(&["mcp"]).args(flags)).initialized()
}

pub fn claim(server: &mut Client) -> Value {
    let arguments = json!({"checkpoint": JOB, "claim": true});
    server.call("shiftwork_clock_in", &arguments)
}

#[track_caller]
pub fn file_in(brief: &Value, name: &str) -> PathBuf {
    let workspace = brief["workspace"].as_str();
    PathBuf::from(workspace.unwrap_or_else(|| panic!("{brief}"))).join(name)
}

/// The arguments of a clock-out under the brief's lease.
pub fn leased(brief: &Value, status: &str) -> Value {
    let mut arguments = finished(brief["unit"]["id"].as_str().unwrap());
    (arguments["lease"], arguments["status"]) = (brief["lease"].clone(), status.into());
    arguments
}

pub fn clock_out(server: &mut Client, brief: &Value, status: &str) -> Value {
    server.call("shiftwork_clock_out", &leased(brief, status))
}

fn states(repo: &Repo) -> Value {
    let details = repo.status()["details"].take();
    let rows = details.as_array().unwrap().iter();
    rows.map(|row| row["state"].clone()).collect()
}

#[test]
fn agents_that_claim_at_once_never_share_a_unit_or_its_files() {
    let repo = Repo::new();
    let mut units = ["a", "b", "c", "d"].map(|id| unit(id, &[])).to_vec();
    (units[0]["touches"], units[3]["touches"]) = (json!(["src"]), json!(["src/x"]));
    units.push(unit("e", &["a"]));
    repo.units(units.into());
    let replies: Vec<Value> = thread::scope(|scope| {
        let agents = [(); 5].map(|()| scope.spawn(|| claim(&mut server(&repo, &[]))));
        agents.map(|agent| agent.join().unwrap()).into()
    });
    let (briefs, others): (Vec<_>, Vec<_>) = replies.iter().partition(|it| it["result"] == "brief");
    let distinct = |pointer| -> BTreeSet<_> {
        let values = briefs.iter().map(|brief| brief.pointer(pointer).unwrap());
        values.map(|value| value.as_str().unwrap()).collect()
    };
    assert_eq!(distinct("/unit/id"), ["a", "b", "c"].into(), "{replies:?}");
    assert_eq!((briefs.len(), distinct("/workspace").len()), (3, 3));
    assert!(distinct("/brief_text").contains("Write b.txt."));
    assert!(others.iter().all(|reply| reply["result"] == "wait"));
    assert!(file_in(briefs[0], "README.md").is_file());

    let mut stranger = server(&repo, &[]);
    assert_refused(&stranger.clock_in(Some("b")), "is leased");
    assert_refused(&stranger.clock_out("a"), "is leased");
    let status = stranger.call("shiftwork_status", &json!({"checkpoint": JOB}));
    assert_eq!(status["leases"][1]["unit"], "b");
    assert_eq!(
        states(&repo),
        json!(["leased", "leased", "leased", "todo", "waiting"])
    );
}

#[test]
fn a_lease_expires_and_its_work_goes_to_the_next_holder() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])]));
    let mut server = server(&repo, &[]);
    let first = claim(&mut server);
    fs::write(file_in(&first, "half"), "so far").unwrap();
    repo.settings(json!({"session_timeout_seconds": 0.001}));
    let renewal = json!({"checkpoint": JOB, "lease": first["lease"]});
    let renewed = server.call("shiftwork_clock_in", &renewal);
    assert_eq!(renewed["workspace"], first["workspace"]);
    repo.settings(json!({"session_timeout_seconds": 600}));

    let second = wait_for("the lease's end", || {
        Some(claim(&mut server)).filter(|reply| reply["result"] != "wait")
    });
    assert_eq!(second["resumed"], true, "{second}");
    assert_eq!(fs::read(file_in(&second, "half")).unwrap(), b"so far");
    assert!(!file_in(&first, "").exists());
    assert_refused(&clock_out(&mut server, &first, "done"), "has ended");
    assert_refused(&server.call("shiftwork_clock_in", &renewal), "has ended");

    fs::write(file_in(&second, "more"), "").unwrap();
    assert_eq!(clock_out(&mut server, &second, "todo")["result"], "ok");
    repo.agent("test -f half && test -f more && touch a.txt")
        .run(&[])
        .exits(0);
    assert_eq!(repo.sessions(), ["a"]);
    assert!(repo.has("half") && repo.has("more"));
    assert_eq!(repo.status()["total"]["tokens"], 10);
}

#[test]
fn an_expired_lease_is_not_renewed_while_another_unit_has_its_files() {
    let repo = Repo::new();
    let mut units = ["a", "b"].map(|id| unit(id, &[]));
    (units[0]["touches"], units[1]["touches"]) = (json!(["src"]), json!(["src/x"]));
    repo.units(units.into());
    let mut server = server(&repo, &["--verify"]);
    let first = claim(&mut server);
    let renewal = json!({"checkpoint": JOB, "lease": first["lease"]});
    repo.settings(json!({"session_timeout_seconds": 0.001}));
    server.call("shiftwork_clock_in", &renewal);
    repo.settings(json!({"session_timeout_seconds": 600}));
    let other = json!({"checkpoint": JOB, "claim": true, "unit_id": "b"});
    let second = wait_for("the lease's end", || {
        Some(server.call("shiftwork_clock_in", &other)).filter(|it| it["result"] == "brief")
    });
    let refused = server.call("shiftwork_clock_in", &renewal);
    assert_refused(&refused, "b, which touches the same files");

    fs::write(file_in(&second, "b.txt"), "").unwrap();
    assert_eq!(clock_out(&mut server, &second, "done")["proof"], "passed");
    let renewed = server.call("shiftwork_clock_in", &renewal);
    assert_eq!(renewed["workspace"], first["workspace"], "{renewed}");
}

#[test]
fn a_hand_in_lands_after_the_repository_is_renamed() {
    let mut repo = Repo::new();
    repo.units(json!([unit("a", &[])])).agent("false");
    let mut server = server(&repo, &[]);
    let brief = claim(&mut server);
    fs::write(file_in(&brief, "a.txt"), "by hand").unwrap();
    clock_out(&mut server, &brief, "done");
    let root = repo.beside("renamed");
    fs::rename(&repo.root, &root).unwrap();
    repo.root = root;
    repo.run(&[]).exits(0);
    assert_eq!(repo.read("a.txt"), "by hand");
}

#[test]
fn without_verify_nothing_is_run_and_the_next_run_proves_or_reopens() {
    let repo = Repo::new();
    let mut units = ["a", "b", "c", "d"].map(|id| unit(id, &[]));
    units[0]["verify"] = r#"echo verify >> "$OUT/ran"; test -f a.txt"#.into();
    repo.units(units.into())
        .agent(HONEST)
        .settings(json!({"setup": r#"echo setup >> "$OUT/ran""#}));
    let mut server = server(&repo, &[]);
    let (honest, idle) = (claim(&mut server), claim(&mut server));
    assert!(honest["setup"].is_string(), "{honest}");
    fs::write(file_in(&honest, "a.txt"), "by hand").unwrap();
    for brief in [&honest, &idle] {
        assert_eq!(clock_out(&mut server, brief, "done")["proof"], "pending");
    }
    for id in ["c", "d"] {
        server.clock_in(Some(id));
        if id == "c" {
            repo.sh("touch c.txt; git add c.txt; git commit -qm C");
        }
        assert_eq!(server.clock_out(id)["result"], "ok");
    }
    assert_eq!(states(&repo), json!(vec!["claimed"; 4]));
    assert_eq!((repo.marks("ran").len(), repo.has("a.txt")), (0, false));

    repo.run(&[]).exits(0);
    assert_eq!(states(&repo), json!(vec!["done"; 4]));
    let mut sessions = repo.sessions();
    sessions.sort();
    assert_eq!(sessions, ["b", "d"]);
    assert_eq!(repo.read("a.txt"), "by hand");
    assert!(!file_in(&honest, "").exists());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_run_and_a_lease_keep_off_each_others_units() {
    let repo = Repo::new();
    repo.units(json!([
        unit("a", &[]),
        unit("b", &[]),
        unit("c", &["a", "b"])
    ]))
    .agent(&format!(r#"touch "$OUT/began"; await go; {HONEST}"#));
    let mut server = server(&repo, &["--verify"]);
    let brief = claim(&mut server);
    let run = repo.spawn(&["-j", "2"]);
    repo.await_mark("began");
    assert_eq!(claim(&mut server)["result"], "wait");

    assert_eq!(clock_out(&mut server, &brief, "done")["proof"], "failed");
    fs::write(file_in(&brief, "a.txt"), "").unwrap();
    let landed = clock_out(&mut server, &brief, "done");
    assert_eq!(landed["commit"], repo.head(), "{landed}");
    repo.release("go");
    run.wait().exits(0).says("a is leased");
    assert_eq!(repo.sessions(), ["b", "c"]);
    assert_eq!(repo.landed("main"), ["a", "b", "c"]);
}

#[test]
fn a_run_waits_for_a_lease_and_takes_its_question() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])])).agent(HONEST);
    let mut server = server(&repo, &[]);
    let brief = claim(&mut server);
    let run = repo.spawn(&[]);
    run.await_text("a is leased");
    let mut stuck = leased(&brief, "blocked");
    stuck["handoff_patch"] = json!({"open_questions": ["Which colour?"]});
    assert_eq!(server.call("shiftwork_clock_out", &stuck)["result"], "ok");
    run.wait().exits(10).says("Which colour?");
    assert_eq!(claim(&mut server)["result"], "escalate");
    repo.driver(&["answer", JOB, "Blue"]).exits(0);
    assert_eq!(claim(&mut server)["guidance"][0]["text"], "Blue");
    assert_eq!(repo.sessions().len(), 0);
}

#[test]
fn a_run_that_is_killed_as_it_takes_a_hand_in_counts_it_once() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])])).agent(HONEST);
    let mut server = server(&repo, &[]);
    let brief = claim(&mut server);
    fs::write(file_in(&brief, "a.txt"), "").unwrap();
    clock_out(&mut server, &brief, "done");
    let mut doomed = repo.driver_command(&["run", JOB]);
    let killed = repo.start(doomed.env("DRIVER_CRASH_AT", "after-hand-in-record"));
    assert!(killed.wait().code < 0);
    repo.run(&[]).exits(0);
    assert_eq!((repo.ledger().len(), repo.sessions().len()), (1, 0));
    assert_eq!(repo.landed("main"), ["a"]);
}

#[test]
fn a_unit_that_a_command_does_is_not_lent() {
    let repo = Repo::new();
    repo.units(json!([{"id": "format", "run": "touch formatted", "verify": "true"}]));
    let reply = claim(&mut server(&repo, &[]));
    assert_eq!(reply["result"], "wait", "{reply}");
    repo.run(&[]).exits(0);
    assert!(repo.has("formatted"));
}

#[test]
fn holders_of_leases_do_not_overwrite_each_others_questions_and_traps() {
    let repo = Repo::new();
    repo.units(json!(["a", "b", "c"].map(|id| unit(id, &[]))));
    let mut server = server(&repo, &[]);
    for brief in [claim(&mut server), claim(&mut server)] {
        let (id, mut blocked) = (&brief["unit"]["id"], leased(&brief, "blocked"));
        blocked["handoff_patch"] =
            json!({"open_questions": [format!("Why {id}?")], "do_not": [id]});
        assert_eq!(server.call("shiftwork_clock_out", &blocked)["result"], "ok");
    }
    let handoff = &repo.checkpoint()["handoff"];
    assert_eq!(handoff["do_not"], json!(["a", "b"]));
    assert_eq!(handoff["open_questions"].as_array().unwrap().len(), 2);
    assert_eq!(claim(&mut server)["unit"]["id"], "c");
}

#[test]
fn an_unneeded_unit_holds_up_no_dependant_with_or_without_a_lease() {
    let repo = Repo::new();
    repo.units(json!([
        unit("a", &[]),
        unit("b", &["a"]),
        unit("c", &["a"])
    ]));
    repo.agent(r#"say '{"status": "unneeded", "summary": "See line 3"}'"#);
    repo.run(&["--max-sessions", "1"]).exits(10);
    let mut server = server(&repo, &[]);
    assert_eq!(server.clock_in(None)["unit"]["id"], "b");
    assert_eq!(server.clock_in(Some("c"))["unit"]["id"], "c");
    assert_refused(&server.clock_in(Some("a")), "ready now: b, c");
    assert_eq!(claim(&mut server)["unit"]["id"], "b");
}

#[test]
fn no_unit_is_lent_while_the_job_waits_or_past_its_budget() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[]), unit("b", &[])]));
    let external =
        json!({"kind": "ci", "ref": "the build", "status": "running", "until_cmd": "false"});
    repo.edit_job(|job| {
        job["job"]["budget"] = json!({"units": 1});
        job["state"]["external"] = json!([external]);
    });
    let mut server = server(&repo, &["--verify"]);
    let reply = claim(&mut server);
    assert_eq!(reply["result"], "wait", "{reply}");
    assert!(reply["reason"].to_string().contains("the build"), "{reply}");

    repo.edit_job(|job| job["state"]["external"][0]["status"] = "done".into());
    let brief = claim(&mut server);
    fs::write(file_in(&brief, "a.txt"), "a").unwrap();
    assert_eq!(clock_out(&mut server, &brief, "done")["result"], "ok");
    let reply = claim(&mut server);
    assert_eq!(reply["result"], "escalate", "{reply}");
    assert!(reply["reason"].to_string().contains("budget"), "{reply}");
}
