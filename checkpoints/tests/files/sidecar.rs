use std::fs;

use shiftwork_checkpoints::JobFile;
use shiftwork_checkpoints::job::{Question, Status, Unit};

use crate::{Scratch, complete, unit};

const SOURCE: &str = "\
job: {id: j, goal: g}
plan:
  units:
    - {id: a, run: one, verify: old, status: todo}
    - {id: b, run: two}
";

/// The driver has finished `a`, and added `c` between `b` and its start.
fn worked_on() -> Scratch {
    let scratch = Scratch::new("job.yaml", SOURCE);
    let after = scratch.edit(|editor| {
        editor.set_status("a", Status::Done)?;
        editor.add_unit(&Unit {
            depends_on: vec!["a".into()],
            ..unit("c")
        })?;
        editor.add_question(&Question::from_unit("b", "why?"));
        editor.advance_cursor("a");
        editor.add_dependency("b", "c")
    });
    assert_eq!(after.unwrap().job(), scratch.reload().job());
    scratch
}

#[test]
fn the_source_is_never_rewritten() {
    let scratch = worked_on();
    assert_eq!(
        (&*scratch.text(), scratch.names()),
        (
            SOURCE,
            vec!["job.checkpoint.json".into(), "job.yaml".into()]
        )
    );
    let snapshot = scratch.reload();
    assert_eq!(snapshot.checkpoint_path(), scratch.file.sidecar_path());
    assert_eq!(
        (&*snapshot.job().cursor, snapshot.job().retro.len()),
        ("c", 0)
    );
    assert_eq!(
        JobFile::new(snapshot.checkpoint_path())
            .load()
            .unwrap()
            .job()
            .units,
        snapshot.job().units
    );
}

#[test]
fn later_edits_are_taken_up_and_the_bookkeeping_stays() {
    let scratch = worked_on();
    scratch.rewrite("old", "new");
    scratch.rewrite("two}", "two, depends_on: [d]}\n    - {id: d, run: x, status: dropped}\nhandoff: {open_questions: [mine]}");
    for _ in 0..2 {
        let job = scratch.file.load().unwrap().job().clone();
        let statuses: Vec<_> = job
            .units
            .iter()
            .map(|unit| format!("{} {}", unit.id, unit.status))
            .collect();
        assert_eq!(statuses, ["a done", "b todo", "d dropped", "c todo"]);
        assert_eq!(job.units[0].verify.as_deref(), Some("new"));
        assert_eq!(job.units[1].depends_on, ["d", "c"]);
        assert_eq!(
            job.handoff
                .open_questions
                .iter()
                .map(Question::text)
                .collect::<Vec<_>>(),
            ["mine", "[b] why?"]
        );
        scratch
            .edit(|editor| editor.set_commits("a", &["abc".into()]))
            .unwrap();
    }
    scratch.rewrite("handoff: {open_questions: [mine]}", "");
    assert_eq!(
        scratch.reload().job().handoff.open_questions,
        [Question::from_unit("b", "why?")]
    );
}

#[test]
fn deleting_a_default_from_the_source_does_not_reopen_a_unit() {
    let scratch = worked_on();
    scratch.rewrite(", status: todo", "");
    assert_eq!(scratch.reload().job().units[0].status, Status::Done);
}

#[test]
fn a_removed_unit_takes_the_drivers_edges_with_it() {
    let scratch = worked_on();
    scratch.rewrite("    - {id: a, run: one, verify: old, status: todo}\n", "");
    let job = scratch.reload().job().clone();
    assert_eq!((job.units.len(), &job.units[1]), (2, &unit("c")));
}

#[test]
fn another_jobs_checkpoint_is_not_used() {
    let scratch = worked_on();
    let twin = scratch.folder.path().join("job.yml");
    fs::write(&twin, SOURCE).unwrap();
    assert!(
        JobFile::new(&twin)
            .load()
            .unwrap_err()
            .to_string()
            .contains("checkpoint of \"job.yaml\"")
    );
    scratch.rewrite("id: j", "id: k");
    assert!(
        scratch
            .file
            .load()
            .unwrap_err()
            .to_string()
            .contains("another id")
    );
    fs::remove_file(scratch.file.source_path()).unwrap();
    assert_eq!(
        JobFile::new(&twin).load().unwrap().job().units[0].status,
        Status::Done
    );
}

#[test]
fn comments_may_come_and_go() {
    let scratch = Scratch::json(&complete());
    scratch
        .edit(|editor| editor.set_status("a", Status::Done))
        .unwrap();
    scratch.rewrite("\"version\"", "/* note */ \"version\"");
    let commented = scratch.text();
    scratch
        .edit(|editor| editor.set_status("b", Status::Done))
        .unwrap();
    assert_eq!(scratch.text(), commented);
    scratch.rewrite("/* note */ ", "");
    assert!(
        scratch
            .reload()
            .job()
            .units
            .iter()
            .all(|unit| unit.status == Status::Done)
    );
}

#[test]
fn a_problem_in_an_added_unit_is_located_in_the_sidecar() {
    let scratch = worked_on();
    let sidecar = scratch.file.sidecar_path();
    let text = fs::read_to_string(sidecar)
        .unwrap()
        .replace("[\n          \"a\"", "[\n          \"gone\"");
    fs::write(sidecar, &text).unwrap();
    let problem = scratch.file.load().unwrap_err().list.remove(0);
    assert_eq!(problem.file, sidecar);
    assert!(
        text.lines()
            .nth(problem.position.unwrap().line - 1)
            .unwrap()
            .contains("gone")
    );
}
