//! Showing a new job to the user before anything runs.

use base::text;
use checkpoints::job::{Job, Unit, Work};
use checkpoints::settings::Settings;

use crate::names::headline;

const MOST_SHOWN: usize = 60;

/// The open units in the plan's order, each with what it waits for and its check.
pub fn plan(job: &Job) -> Vec<String> {
    let mut open = Vec::from_iter(&job.units);
    open.retain(|unit| !unit.status.is_terminal());
    let checks = || open.iter().map(|unit| unit.verify.as_deref());
    let shared = checks()
        .next()
        .flatten()
        .filter(|&first| open.len() > 1 && checks().all(|v| v == Some(first)));
    let mut lines = Vec::new();
    for unit in open.iter().take(MOST_SHOWN) {
        let title = Some(&unit.title).filter(|title| **title != unit.id);
        let title = title.map_or_else(String::new, |title| headline(title));
        lines.push(format!("{}  {title}", unit.id).trim_end().into());
        let mut detail = |name: &str, text: &str| {
            lines.extend((!text.is_empty()).then(|| format!("    {name:<8}{text}")))
        };
        detail("after", &text::list(&unit.depends_on));
        detail("in", unit.workdir.as_deref().unwrap_or_default());
        detail("run", unit.run.as_deref().unwrap_or_default());
        if shared.is_none() {
            detail("verify", unit.verify.as_deref().unwrap_or_default());
        }
        detail("touches", &text::list(unit.touches.iter().flatten()));
        if unit.may_change_tests == Some(true) {
            detail("tests", "may be changed");
        }
    }
    if open.len() > MOST_SHOWN {
        lines.push(format!("and {} more", open.len() - MOST_SHOWN));
    }
    lines.extend(shared.map(|verify| format!("Each is checked by: {verify}")));
    lines
}

/// Such as `5 units (3 todo, 2 done)`.
pub fn counts(job: &Job) -> String {
    let mut by_status = std::collections::BTreeMap::new();
    for unit in &job.units {
        *by_status.entry(unit.status).or_insert(0) += 1;
    }
    let parts = by_status.iter().map(|(status, n)| format!("{n} {status}"));
    let all = text::count(job.units.len(), "unit");
    format!("{all} ({})", text::list(parts))
}

/// For a job whose order is only that of its source.
pub fn chained(job: &Job) -> Option<String> {
    let open = job.units.iter().filter(|it| !it.status.is_terminal());
    let note =
        "the units run one by one; --find-dependencies has a planner find which can run at once";
    (open.count() > 2).then(|| note.into())
}

/// What examiners will add to the job's cost.
pub fn examined(job: &Job, settings: &Settings) -> Option<String> {
    let open = || job.units.iter().filter(|it| !it.status.is_terminal());
    let count = open().filter(|it| settings.is_examined(it)).count();
    let sessions = open().filter(|it| it.work() == Work::Agent).count();
    (count > 0).then(|| {
        format!(
            "an examiner first writes the tests of {} with no check of their own. That costs one more \
             session each, so at least {} in place of {sessions}; --no-examine leaves it out",
            text::count(count, "unit"),
            text::count(sessions + count, "session"),
        )
    })
}

pub fn weakly_proven(job: &Job, settings: &Settings) -> Option<String> {
    let weak = |unit: &&Unit| {
        unit.weakly_proven && !unit.status.is_terminal() && !settings.is_examined(unit)
    };
    let count = Some(job.units.iter().filter(weak).count()).filter(|&count| count > 0)?;
    Some(format!(
        "weakly proven: {} whose check may not show that the work was done. To do better, \
         write a `verify` that fails until then, and remove `weakly_proven`",
        text::count(count, "unit")
    ))
}
