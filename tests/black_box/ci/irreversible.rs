//! An irreversible unit runs at most once, whatever becomes of its runner.

use rustix::process::Signal;
use serde_json::json;

use super::Forge;
use crate::harness::Repo;

fn forge_with_mail() -> Forge {
    let person = Repo::new();
    let mail = json!({"id": "mail", "irreversible": "send", "verify": "test -s $OUT/sent",
        "run": "echo sent >> $OUT/sent; await go"});
    let job = json!({"id": "night", "goal": "Send it", "authorized": ["send"]});
    person.write_job(&json!({"job": job, "plan": {"units": [mail]}}));
    Forge::of(person)
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_runner_that_dies_leaves_the_unit_to_a_person() {
    let forge = forge_with_mail();
    let person = &forge.person;
    let first = forge.trigger("one", &[]);
    person.await_mark("sent");
    assert_eq!(forge.ledger("main"), ["intent mail"]);
    first.kill();
    person.release("go");
    person.await_quiet();
    forge.git("update-ref -d refs/driver/night/claim");
    for clone in ["two", "three"] {
        forge
            .run(clone, &[])
            .exits(30)
            .says("may have taken effect");
    }
    assert_eq!(person.marks("sent").len(), 1);

    person.sh("git pull -q; $DRIVER retry job.json mail; git commit -qam Retry; git push -q");
    forge.run("four", &[]).exits(0);
    assert_eq!(person.marks("sent").len(), 2);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_unit_does_not_start_while_its_intent_cannot_be_pushed() {
    let forge = forge_with_mail();
    let person = &forge.person;
    person.release("go");
    let hook = "! grep -q refs/heads/main || test -e $OUT/open";
    person.write_script("../remote.git/hooks/pre-receive", hook);
    forge.run("one", &[]).exits(10);
    assert!(person.marks("sent").is_empty());
    person.release("open");
    forge.run("two", &[]).exits(0);
    assert_eq!(person.marks("sent").len(), 1);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_signal_ends_the_wait_for_a_pre_push_hook() {
    let forge = forge_with_mail();
    let person = &forge.person;
    forge.clone("one", "");
    person.write_script("../one/.git/hooks/pre-push", "await never");
    let run = forge.spawn("one", &[]);
    run.await_text("pre-push");
    run.signal(Signal::TERM);
    run.wait().exits(143);
    assert!(person.marks("sent").is_empty());
    person.assert_nothing_runs();
}
