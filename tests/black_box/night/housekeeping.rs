//! What a long job leaves on the disk, and `driver clean`.

use serde_json::{Value, json};

use super::rig::{job, many};
use crate::harness::HONEST;

/// `UNITS` sets another length.
#[test]
#[ignore = "slow: run by tests/run --all"]
fn workspaces_and_logs_stay_bounded_over_a_long_job() {
    const MAX_LOG_BYTES: u64 = 20_000;
    let count = std::env::var("UNITS").map_or(70, |count| count.parse().unwrap());
    let unit = |number| json!({"id": format!("u{number}"), "run": format!("echo {number} > f{}; seq 9999", number % 10), "touches": [format!("f{}", number % 10)], "verify": "true"});
    let repo = job((0..count).map(unit).collect::<Value>(), HONEST);
    let run = repo
        .settings(json!({"max_log_bytes": MAX_LOG_BYTES}))
        .spawn(&["-j", "3"]);
    (0..count)
        .step_by(50)
        .for_each(|number| run.await_text(&format!("started u{number}\n")));
    run.wait().exits(0);
    let figure = |script: &str| repo.sh(script).trim().parse::<u64>().unwrap();
    println!("{}", repo.sh("du -sk $DRIVER_HOME .git/driver/*/*"));
    assert!(figure("ls -d $DRIVER_HOME/work/*/[wc][0-9]* | wc -l") <= 8);
    assert!(figure("cat .git/driver/*/logs/* | wc -c") <= 32 * MAX_LOG_BYTES);
    assert_eq!(
        repo.sh("ls .git/driver/*/tasks; git for-each-ref refs/driver"),
        ""
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn clean_removes_what_a_finished_job_left_and_nothing_of_one_that_is_not() {
    let repo = job(many(2), HONEST);
    let left = || repo.sh("ls $DRIVER_HOME/work; find .git/driver -name '*.log'");
    repo.run(&["--max-sessions", "1"]).exits(20);
    repo.driver(&["clean"]).exits(0).says("not finished");
    assert_ne!(left(), "");
    repo.run(&[]).exits(0);
    repo.driver(&["clean", "--dry-run"])
        .exits(0)
        .says("would be removed");
    assert_ne!(left(), "");
    repo.driver(&["clean"])
        .exits(0)
        .says("job.json: workspaces and logs");
    assert_eq!(left(), "");
    repo.run(&[]).exits(0).says("was finished");
    assert_eq!(repo.ledger().len(), 2);
}
