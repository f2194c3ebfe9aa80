//! The journal and the ledger: lost, damaged, torn, or written by an earlier release.

use std::fs;

use serde_json::json;

use super::rig::{job, many, sorted};
use crate::harness::{Repo, unit};

/// `u1` has landed and `u2` has failed once, with half of its work done. Each session is a dollar.
fn half_way() -> Repo {
    let agent = r#"say '{"usage": {"cost_usd": 1}}'
if [ $DRIVER_UNIT$DRIVER_ATTEMPT = u21 ]; then touch half; echo 'It broke' >&2; exit 1; fi
[ $DRIVER_UNIT = u1 ] || test -f half && echo done > $DRIVER_UNIT.txt"#;
    let repo = job(many(2), agent);
    repo.run(&["-j", "1", "--max-usd", "2"]).exits(20);
    repo
}

fn assert_remembers_everything(repo: &Repo) {
    repo.run(&["--max-usd", "2"]).exits(20);
    repo.run(&[]).exits(0).says("$3.00");
    assert_eq!(repo.sessions(), ["u1", "u2", "u2"]);
    assert_eq!(repo.column("attempt"), json!([1, 1, 2]));
    assert!(repo.prompt("u2", 2).contains("It broke"));
}

#[test]
fn a_lost_journal_is_rebuilt_from_the_checkpoint_the_ledger_and_git() {
    let repo = half_way();
    repo.sh("rm -r .git/driver $DRIVER_HOME");
    assert_remembers_everything(&repo);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_damaged_journal_is_set_aside_and_rebuilt() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes[..100].fill(7),
        |bytes| bytes.truncate(5000),
        |bytes| bytes[4096..].fill(7),
        // Every page is sound, and a record is not.
        |bytes| {
            let place = bytes
                .windows(12)
                .rposition(|text| text == b"{\"exit_code\"")
                .unwrap();
            bytes[place] = 0xff;
            let place = bytes
                .windows(9)
                .rposition(|text| text == b"{\"status\"")
                .unwrap();
            bytes[place] = 0xff;
        },
    ];
    for damage in damages {
        let repo = half_way();
        let path = repo.state().join("journal.sqlite");
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(&path, bytes).unwrap();
        repo.driver(&["status", "job.json"]).exits(0).says("$2.00");
        assert_remembers_everything(&repo);
        assert!(path.with_extension("damaged").exists());
    }
}

#[test]
fn a_session_that_runs_while_the_journal_is_lost_is_still_attached_to() {
    let repo = job(
        json!([unit("a", &[])]),
        "touch $OUT/began; await go; touch a.txt",
    );
    repo.spawn_until("began", &[]).kill();
    repo.lose_journal();
    repo.release("go");
    repo.run(&[]).exits(0);
    assert_eq!(repo.sessions(), ["a"]);
}

#[test]
fn a_torn_last_line_of_the_ledger_is_passed_over() {
    let repo = half_way();
    repo.sh(r#"printf '{"ts": "2030-01-01T00:00:00Z", "unit": "u2", "tok' >> job.json.log.jsonl"#);
    assert_remembers_everything(&repo);
}

#[test]
fn a_session_whose_line_was_torn_is_written_again_from_the_journal() {
    let repo = half_way();
    repo.sh("truncate -s -40 job.json.log.jsonl");
    assert_remembers_everything(&repo);
}

/// A job as the first release left it. Every later release must go on from these files, so they
/// are never made anew: a new format gets a new folder.
///
/// Each of four sessions cost a dollar. `lands` has landed, `asks` has a question whose answer
/// waits in the journal, `fails` has failed once, and the work of `waits` awaits its check.
fn left_by_the_first_release() -> Repo {
    let mut repo = Repo::without_commit();
    let stored = test_support::project_root().join("tests/black_box/night/stored-v1");
    repo.env
        .push(("STORED".into(), stored.display().to_string()));
    repo.sh(
        r#"git fast-import --quiet < "$STORED/history"; git reset -q --hard
cp "$STORED"/job.json* .; cp -R "$STORED/state" .git/driver; chmod -R u+w ."#,
    );
    repo.agent(
        r#"say '{"usage": {"cost_usd": 1}}'
[ $DRIVER_UNIT != fails ] || test -f half && echo done > $DRIVER_UNIT.txt"#,
    );
    repo
}

#[test]
fn the_first_releases_journal_ledger_and_checkpoint_are_resumed() {
    let repo = left_by_the_first_release();
    repo.run(&[]).exits(0).says("$6.00").never_says("warning");
    assert_eq!(sorted(repo.sessions()), ["asks", "fails"]);
    assert!(repo.prompt("asks", 1).contains("Sea green"));
    assert!(repo.prompt("fails", 1).contains("It broke"));
    assert_eq!(
        sorted(repo.landed("main")),
        ["asks", "fails", "lands", "waits"]
    );
}

#[test]
fn the_first_releases_ledger_and_checkpoint_are_resumed_without_its_journal() {
    let repo = left_by_the_first_release();
    repo.sh("rm -r .git/driver");
    repo.run(&[]).exits(10).says("Which colour?").says("$5.00");
    assert_eq!(sorted(repo.sessions()), ["fails", "waits"]);
    assert!(repo.prompt("fails", 1).contains("It broke"));
    assert_eq!(repo.statuses(), ["done", "blocked", "done", "done"]);
}
