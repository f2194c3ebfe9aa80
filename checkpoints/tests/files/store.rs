use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Arc;

use serde_json::{Value, json};
use shiftwork_checkpoints::job::{HistoryEntry, Question, Role, Status, Unit};
use shiftwork_checkpoints::ledger::Line;
use shiftwork_checkpoints::{Editor, Error, JobFile};

use crate::{Scratch, complete, short, unit};

#[test]
fn a_write_changes_only_what_it_must() {
    let mut document = json!({"plan": {"units": [{"verify": "echo `é`", "status": "todo", "id": "a", "run": "x", "procedure": "p"}]}});
    document["job"] = json!({"goal": "g", "id": "j"});
    let before = format!("{document:#}\n")
        .replace("  ", "\t")
        .replace('\n', "\r\n");
    let scratch = Scratch::new("job.json", &before);
    let after = scratch
        .edit(|editor| editor.set_status("a", Status::Done))
        .unwrap();
    assert_eq!(
        scratch.text(),
        before.replace("todo", "done").replace('`', "\\u0060")
    );
    assert_eq!(after.job(), scratch.reload().job());
    assert_eq!(scratch.names(), ["job.json"]);
}

#[test]
fn edits_to_some_units_give_the_job_that_a_fresh_read_gives() {
    let units = ["a", "b", "c", "d"].map(|id| json!({"id": id, "run": "x", "verify": "true"}));
    let scratch = Scratch::json(&short(units.into()));
    let after = scratch.edit(|editor| {
        editor.add_unit(&unit("e"))?;
        editor.set_status("c", Status::Done)?;
        editor.replace_unit(&unit("b"))?;
        editor.add_unit(&unit("f"))?;
        editor.add_dependency("a", "f")?;
        editor.set_commits("e", &["abc1234".into()])?;
        editor.advance_cursor("c");
        Ok(())
    });
    assert_eq!(after.unwrap().job(), scratch.reload().job());
    assert_eq!(scratch.reload().job().cursor, "b");
}

#[test]
fn odd_json_becomes_plain_json_in_place() {
    let text = format!("\u{feff}{:#}", complete())
        .replace("\"todo\"", "\"TODO\"")
        .replace("\"true\"", "\"true\",");
    let scratch = Scratch::new(
        "job.json",
        text.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    scratch
        .edit(|editor| editor.set_status("a", Status::Done))
        .unwrap();
    assert_eq!(
        scratch.text(),
        format!("{:#}\n", complete()).replacen("todo", "done", 1)
    );
    assert_eq!(scratch.names(), ["job.json"]);
}

#[test]
fn the_mode_and_a_symlink_are_kept() {
    let scratch = Scratch::json(&complete());
    fs::set_permissions(scratch.file.source_path(), Permissions::from_mode(0o640)).unwrap();
    let link = scratch.folder.path().join("link.json");
    symlink("job.json", &link).unwrap();
    JobFile::new(&link)
        .update(|_, editor| editor.set_status("a", Status::Done))
        .unwrap();
    assert!(link.is_symlink() && scratch.text().contains("\"done\""));
    assert_eq!(
        fs::metadata(&link).unwrap().permissions().mode() & 0o777,
        0o640
    );
}

#[test]
fn no_change_means_no_write_and_no_second_parse() {
    let scratch = Scratch::json(&complete());
    let (stamp, first) = (
        scratch.file.stamp(),
        scratch.file.load().unwrap().shared_job(),
    );
    let after = scratch.edit(|editor| {
        editor.advance_cursor("a");
        editor.set_commits("a", &[])?;
        editor.add_dependency("b", "a")?;
        editor.set_status("a", Status::Todo)
    });
    assert!(Arc::ptr_eq(&first, &after.unwrap().shared_job()) && stamp == scratch.file.stamp());
    let written = scratch
        .edit(|editor| editor.set_status("a", Status::Done))
        .unwrap()
        .shared_job();
    assert!(
        Arc::ptr_eq(&written, &scratch.file.load().unwrap().shared_job())
            && stamp != scratch.file.stamp()
    );
    scratch.rewrite("\"done\"", "\"todo\"");
    assert_eq!(scratch.file.load().unwrap().job(), &*first);
}

#[test]
fn the_short_form_gains_its_bookkeeping() {
    let scratch = Scratch::json(&short(
        json!([{"id": "a", "run": "x"}, {"id": "b", "run": "x"}]),
    ));
    let added = json!({"id": "c", "run": "x", "sandbox": {"image": {"dockerfile": "D"}}, "budget": {"usd": 1}});
    let added = Unit::from_value(&added).unwrap();
    let after = scratch.edit(|editor| {
        editor.advance_cursor("a");
        for n in 0..7 {
            editor.push_history(&HistoryEntry {
                unit: "a".into(),
                outcome: n.to_string(),
                ..HistoryEntry::default()
            });
        }
        ["one", "two", "one"]
            .iter()
            .for_each(|text| editor.add_question(&Question::from_unit("b", text)));
        assert_eq!(
            editor.remove_questions(|question| question.text() == "[b] one"),
            1
        );
        editor.add_unit(&added)?;
        editor.replace_unit(&unit("b"))?;
        editor.set_status("a", Status::Done)
    });
    let job = scratch.reload().job().clone();
    assert_eq!(after.unwrap().job(), &job);
    assert_eq!(
        (&*job.cursor, job.history.len(), &*job.history[0].outcome),
        ("b", 5, "2")
    );
    assert_eq!(
        job.handoff.open_questions,
        [Question::Text("[b] two".into())]
    );
    assert_eq!(job.units[1..], [unit("b"), added]);
}

#[test]
fn an_invalid_result_is_never_written() {
    let scratch = Scratch::json(&complete());
    let before = scratch.text();
    type Change = fn(&mut Editor) -> Result<(), Error>;
    let changes: [(Change, &str); 7] = [
        (|editor| editor.add_dependency("a", "b"), "cycle"),
        (|editor| editor.add_unit(&unit("a")), "already"),
        (
            |editor| {
                editor.add_unit(&Unit {
                    depends_on: vec!["z".into()],
                    ..unit("c")
                })
            },
            "unknown unit",
        ),
        (
            |editor| {
                editor.add_unit(&Unit {
                    gate: Some(false),
                    ..unit("c")
                })
            },
            "cannot have \"gate\"",
        ),
        (
            |editor| editor.set_commits("a", &[String::new()]),
            "is empty",
        ),
        (
            |editor| {
                editor
                    .set_status("a", Status::Done)
                    .and(editor.replace_unit(&unit("a")))
            },
            "only a todo",
        ),
        (
            |editor| {
                let deep = (0..70).fold(Value::Null, |inner, _| json!([inner]));
                editor.push_history_value(json!({"unit": "a", "outcome": "o", "deep": deep}));
                Ok(())
            },
            "nested",
        ),
    ];
    for (change, reason) in changes {
        let refusal = scratch.edit(|editor| {
            editor.log(Line::brief("a", Role::Implementer));
            change(editor)
        });
        let refusal = refusal.unwrap_err().to_string();
        assert!(refusal.contains(reason), "{refusal}");
        assert_eq!(
            (scratch.text(), scratch.names()),
            (before.clone(), vec!["job.json".into()])
        );
        assert_eq!(scratch.file.load().unwrap().document(), &complete());
    }
}

#[test]
fn a_unit_added_to_a_v1_file_gets_a_brief_file() {
    let scratch = Scratch::new("jobs/job.json", complete().to_string());
    let root = scratch.folder.path();
    fs::create_dir(root.join(".git")).unwrap();
    fs::write(root.join(".git/HEAD"), "ref: refs/heads/main\n").unwrap();
    fs::create_dir(root.join("jobs/briefs")).unwrap();
    fs::write(root.join("jobs/briefs/c.md"), "the user's").unwrap();
    let after = scratch
        .edit(|editor| {
            editor.add_unit(&Unit {
                touches: Some(vec!["f".into()]),
                ..unit("c")
            })
        })
        .unwrap();
    let added = &after.job().units[2];
    assert_eq!(added.brief, None, "v1 has no inline brief");
    assert_eq!(added.brief_path.as_deref(), Some("jobs/briefs/c.2.md"));
    assert_eq!(scratch.file.brief(root, added).unwrap().unwrap(), "Do c.");
    assert_eq!(
        fs::read_to_string(root.join("jobs/briefs/c.md")).unwrap(),
        "the user's"
    );
}

#[test]
fn a_save_during_a_transaction_is_not_overwritten() {
    let scratch = Scratch::json(&complete());
    let mut runs = 0;
    let after = scratch.edit(|editor| {
        runs += 1;
        if runs == 1 {
            scratch.rewrite("\"start\"", "\"saved\"");
        }
        editor.log(Line::accounting(
            "a",
            Role::Implementer,
            Status::Done,
            false,
        ));
        editor.set_status("a", Status::Done)
    });
    let job = after.unwrap().job().clone();
    assert_eq!(
        (runs, job.units[0].status, job.handoff.next_action),
        (2, Status::Done, Some("saved".into()))
    );
    assert_eq!(scratch.file.ledger().lines().unwrap().count(), 1);
}

/// A file size limit stands in for a full disk. It binds a whole process, so this runs in a child.
#[test]
fn a_failed_write_leaves_the_last_good_file_and_no_litter() {
    if let Some(path) = std::env::var_os("JOB_ON_A_FULL_DISK") {
        let failure = JobFile::new(path).update(|_, editor| {
            editor.set_notes(&"x".repeat(100_000));
            editor.log(Line::accounting(
                "a",
                Role::Implementer,
                Status::Done,
                false,
            ));
            editor.add_unit(&unit("c"))
        });
        return assert!(matches!(failure, Err(Error::Write { .. })));
    }
    let scratch = Scratch::json(&complete());
    let before = scratch.text();
    let child = std::process::Command::new("sh")
        .args([
            "-c",
            "trap '' XFSZ; ulimit -f 16; exec \"$0\" a_failed_write_leaves",
        ])
        .arg(std::env::current_exe().unwrap())
        .env("JOB_ON_A_FULL_DISK", scratch.file.source_path())
        .output();
    assert!(child.as_ref().unwrap().status.success(), "{child:?}");
    assert_eq!(
        (scratch.text(), scratch.names()),
        (before, vec!["job.json".into(), "job.json.log.jsonl".into()])
    );
    let ledger = scratch.file.ledger();
    assert_eq!(
        (
            ledger.lines().unwrap().count(),
            ledger.accounting(drop).unwrap().len()
        ),
        (2, 0)
    );
}
