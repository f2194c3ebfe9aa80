//! A complete v1 file stays valid for the real bantamkit after every write.

use std::fs;
use std::process::Command;

use serde_json::json;
use shiftwork_checkpoints::job::{HistoryEntry, Question, RepoState, RetroEntry, Status, Unit};
use shiftwork_checkpoints::{Editor, Error};

use crate::{Scratch, complete, unit};

const STATUS_OF_EACH: &str = "
import sys
from bantamkit import shiftwork
for path in sys.argv[1:]:
    reply = shiftwork.status(path)
    print(reply.get('reason', reply['result']))
";
const AWKWARD: &str = "```json\n{}\n``` Zoë 😀 \u{0}\u{2028}";

fn change(step: usize, editor: &mut Editor) -> Result<(), Error> {
    let extra = json!({"attempt": 2}).as_object().unwrap().clone();
    match step {
        0 => editor.set_status("a", Status::InProgress)?,
        1 => editor.set_commits("a", &["abc".into()])?,
        2 => editor.set_status("a", Status::Done)?,
        3 => editor.set_repo(&RepoState {
            branch: "work".into(),
            head_sha: "def".into(),
            dirty: true,
        }),
        4 => editor.set_external_status(0, "met")?,
        5..=10 => editor.push_history(&HistoryEntry {
            unit: "a".into(),
            outcome: step.to_string(),
            notes: Some(AWKWARD.into()),
            extra,
        }),
        11 => editor.push_retro(&RetroEntry {
            trigger: "a".into(),
            patch_applied_to: "b".into(),
            extra,
        }),
        12 => assert_eq!(editor.remove_retro(|entry| entry.extra["attempt"] == 2), 1),
        13 => editor.set_next_action(AWKWARD),
        14 => editor.set_notes(""),
        15 => editor.add_do_not(AWKWARD),
        16 => editor.add_question(&Question::from_unit("a", AWKWARD)),
        17 => editor.add_unit(&Unit {
            touches: Some(vec!["f".into()]),
            ..unit("../c")
        })?,
        18 => editor.replace_unit(&unit("b"))?,
        19 => editor.add_dependency("b", "../c")?,
        _ => editor.advance_cursor("a"),
    }
    Ok(())
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn bantamkit_reads_the_file_after_every_kind_of_write() {
    let Some((python, status_of_each)) = test_support::bantamkit(STATUS_OF_EACH) else {
        return;
    };
    let copies = tempfile::tempdir().unwrap();
    let mut paths = Vec::new();
    for name in ["job.json", "job.yaml"] {
        let scratch = Scratch::new(name, complete().to_string());
        for step in 0..=20 {
            let before = scratch.file.stamp();
            let after = scratch.edit(|editor| change(step, editor)).unwrap();
            assert_ne!(scratch.file.stamp(), before, "step {step} wrote nothing");
            paths.push(copies.path().join(paths.len().to_string()));
            fs::copy(after.checkpoint_path(), paths.last().unwrap()).unwrap();
        }
    }
    let output = Command::new(python)
        .args(status_of_each)
        .args(&paths)
        .output()
        .unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "status\n".repeat(paths.len()),
        "{output:?}"
    );
}
