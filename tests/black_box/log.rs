//! The log file from which a night can be debugged.

use serde_json::json;

use crate::harness::{Repo, unit};

#[test]
fn the_log_tells_what_a_run_decided_and_did_and_holds_no_secret() {
    const SECRET: &str = "tok-3f9a8c1d7e5b2046";
    let mut repo = Repo::new();
    repo.env.push(("DEPLOY_TOKEN".into(), SECRET.into()));
    repo.settings(json!({"max_retries": 1}));
    repo.units(json!([unit("a", &[]), unit("b", &["a"])]))
        .agent(r#"[ $DRIVER_UNIT = a ] && touch a.txt || { echo "$DEPLOY_TOKEN"; exit 1; }"#);
    repo.run(&[]).exits(30);
    let log = repo.sh("cat .git/driver/*/run.log");
    let mut rest = log.as_str();
    for step in [
        "a run begins",
        "action=Start",
        "starting a task",
        "a session has ended",
        "purpose=Verify",
        "action=Land",
        "the run ends exit_code=30",
    ] {
        let Some((_, after)) = rest.split_once(step) else {
            panic!("no {step:?} in its place:\n{log}");
        };
        rest = after;
    }
    assert!(!log.contains(SECRET), "{log}");
}
