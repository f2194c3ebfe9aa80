//! A job's rounds: the record of one that is over, and the job file as the next one starts.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::exit::Refusal;
use base::{files, text};
use checkpoints::decision::{Action, Decision};
use checkpoints::job::{Job, RetroEntry, Status, Unit};
use checkpoints::journal::{Journal, Session};
use checkpoints::ledger::Line;
use checkpoints::{Editor, Error, JobFile};

use crate::{Paths, Project, decisions};

/// The driver's `retro` entries that tell of one round only.
const OF_ONE_ROUND: [&str; 6] = [
    "decision",
    "exam",
    "plan",
    "recheck",
    "repair",
    decisions::undone::KIND,
];

/// From 1.
pub fn number(job: &Job) -> u32 {
    let mut numbers = decisions::all(job).filter_map(|it| match it.action {
        Action::Round { number } => Some(number),
        _ => None,
    });
    numbers.next_back().unwrap_or(1)
}

/// Copies the job's files and its journal to `JOB.rounds/N`, where they are a job that `status` and
/// `report` can read. Gives that job's path.
pub fn keep_record(project: &Project, job: &Job, journal: &Journal) -> Result<PathBuf> {
    let file = &project.file;
    let rounds = file.source_path().with_extension("rounds");
    // A job that was put back to an earlier round must not overwrite that round's record.
    let mut folder = rounds.join(number(job).to_string());
    let name_of = |path: &Path| PathBuf::from(path.file_name().unwrap_or_default());
    let ledger = std::fs::read(file.ledger().path()).unwrap_or_default();
    let is_anothers = |folder: &Path| {
        let kept = std::fs::read(folder.join(name_of(file.ledger().path())));
        !ledger.starts_with(&kept.unwrap_or_default())
    };
    while is_anothers(&folder) {
        folder.add_extension("again");
    }
    let draft = rounds.join("draft");
    files::empty_folder(&draft)?;
    let own = [
        file.source_path(),
        file.sidecar_path(),
        file.ledger().path(),
    ];
    for path in own.into_iter().filter(|path| path.exists()) {
        files::copy(path, &draft.join(name_of(path)))?;
    }
    if let Some(settings) = &project.settings_file.path
        && *settings == file.source_path().with_file_name(name_of(settings))
    {
        files::copy(settings, &draft.join(name_of(settings)))?;
    }
    files::remove(&folder)?;
    std::fs::rename(&draft, &folder)?;
    let kept = folder.join(name_of(file.source_path()));
    let paths = Paths::of(&JobFile::new(&kept), &project.repo)?;
    files::empty_folder(&paths.state)?;
    journal.copy_to(&paths.journal())?;
    Ok(kept)
}

/// Why no new round may begin yet: it would forget a decision that has not been carried out.
pub fn obstacle(project: &Project, job: &Job) -> Option<Refusal> {
    let mut open = job.units.iter().filter(|unit| !unit.status.is_terminal());
    let unit = open.find(|unit| unit.merge().is_some() || unit.redoes().is_some())?;
    let summary = unit.decision.as_ref()?.summary();
    let (job, id) = (project.shown(), text::shell_word(&unit.id));
    Some(Refusal::needs_person(
        format!("the {summary} has not landed, and a new round would forget it"),
        format!(
            "run it first with `driver run {job}`, or call it off with `driver drop {job} {id}`"
        ),
    ))
}

/// The units that planners, reviews, repairs and decisions have added.
fn added_units(job: &Job) -> HashSet<&str> {
    let of_plans = job.retro.iter().filter(|it| kind_of(it) == Some("plan"));
    let lists = of_plans.flat_map(|it| ["added", "fixes"].map(|key| it.extra.get(key)));
    let planned = lists.filter_map(|list| list?.as_array()).flatten();
    let others = job.units.iter().filter(|unit| unit.changes_landed_work());
    let others = others.map(|unit| unit.id.as_str());
    planned.filter_map(|id| id.as_str()).chain(others).collect()
}

fn kind_of(entry: &RetroEntry) -> Option<&str> {
    entry.extra.get("driver")?.as_str()
}

/// Opens the job's own units again, and forgets all else of the round that had these `sessions`.
/// Dropped units, lessons, warnings and people's answers stay.
pub fn reset(
    job: &Job,
    sessions: &[Session],
    round: &Decision,
    editor: &mut Editor,
) -> Result<(), Error> {
    let added = added_units(job);
    let worked_on: HashSet<&str> = sessions.iter().map(|it| &*it.unit).collect();
    editor.remove_units(&added);
    for unit in job.units.iter().filter(|it| !added.contains(&*it.id)) {
        let stays = match unit.status {
            Status::Dropped => true,
            // It was done before the job began, as a ticked item of a checklist is.
            Status::Done => !sessions.is_empty() && !worked_on.contains(&*unit.id),
            _ => false,
        };
        if !stays {
            editor.set_status(&unit.id, Status::Todo)?;
        }
        editor.set_commits(&unit.id, &[])?;
        editor.advance_cursor(&unit.id);
    }
    for (index, external) in job.state.external.iter().enumerate() {
        if external.until_cmd.is_some() && external.status == "done" {
            editor.set_external_status(index, "running")?;
        }
    }
    decisions::reverted::remove_warnings(job, editor, Unit::changes_landed_work);
    editor.clear_history();
    editor.remove_questions(|it| it.split_unit(|id| job.unit(id).is_some()).is_some());
    editor.remove_retro(|entry| match kind_of(entry) {
        Some("guidance") => added.contains(&*entry.patch_applied_to),
        kind => kind.is_some_and(|kind| OF_ONE_ROUND.contains(&kind)),
    });
    editor.push_retro(&RetroEntry::of_decision(round));
    editor.log(Line::round(number(job) + 1).with("by", round.by.as_str()));
    Ok(())
}
