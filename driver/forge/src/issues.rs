//! `driver new --issues`: a unit for each open issue with a label.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail};
use authoring::draft::JobDraft;
use authoring::target::Target;
use base::cancel::Cancel;
use base::exit::Refusal;
use base::{pattern, text};
use checkpoints::job::{Job, Status, Unit};
use checkpoints::{Error, JobFile};
use job::names::slug;
use job::{LoadFor, Project, decisions};
use serde_json::json;

use crate::api::{Blocker, Issue};
use crate::connection::{Connection, as_refusal};
use crate::trust::Trust;
use crate::{briefs, incoming};

struct Task {
    title: String,
    brief: String,
}

#[derive(Default)]
struct Found {
    /// The issues that the job lacks.
    new: BTreeMap<u64, Task>,
    /// For those and for the job's own: the open issues that each waits for.
    needs: BTreeMap<u64, BTreeSet<Blocker>>,
    notes: Vec<String>,
}

impl Found {
    /// `known` are the issues that the job has.
    fn look(connection: &Connection, label: &str, known: &BTreeSet<u64>) -> Result<Self> {
        let look = || {
            let trust = Trust::new(&*connection.forge);
            let mut issues = connection.forge.issues(label)?;
            issues.sort_by_key(|it| it.number);
            let mut found = Self::default();
            for issue in &issues {
                found.add(&trust, issue, label, known.contains(&issue.number))?;
            }
            found.leave_out_blocked(known);
            Ok(found)
        };
        connection.persist(look).map_err(as_refusal)
    }

    fn add(&mut self, trust: &Trust, issue: &Issue, label: &str, is_known: bool) -> Result<()> {
        let forge = trust.forge;
        if let Some(why) = trust.objection(issue, label)? {
            self.notes
                .extend((!is_known).then(|| format!("#{} is left out: {why}", issue.number)));
            return Ok(());
        }
        let body = incoming::visible(&issue.body);
        let mut needs = BTreeSet::from_iter(forge.blockers(issue)?);
        for other in named_blockers(&body) {
            if other != issue.number && forge.is_open(other)? {
                needs.insert(Blocker::Here(other));
            }
        }
        self.needs.insert(issue.number, needs);
        if is_known {
            return Ok(());
        }
        let mut remarks = Vec::new();
        for comment in forge.comments(issue)? {
            if trust.may_write(&comment.author)? {
                remarks.push(comment);
            }
        }
        let title = incoming::title(&issue.title);
        let brief = briefs::of_issue(issue.number, &title, &body, &remarks);
        self.new.insert(issue.number, Task { title, brief });
        Ok(())
    }

    /// An issue that waits for work outside the job cannot be done yet.
    fn leave_out_blocked(&mut self, known: &BTreeSet<u64>) {
        loop {
            let outside = |blocker: &Blocker| match blocker {
                Blocker::Here(other) if self.new.contains_key(other) || known.contains(other) => {
                    None
                }
                Blocker::Here(other) => Some(format!("#{other}")),
                Blocker::Elsewhere(url) => Some(url.clone()),
            };
            let mut numbers = self.new.keys();
            let Some((number, other)) =
                numbers.find_map(|it| Some((*it, self.needs[it].iter().find_map(outside)?)))
            else {
                return;
            };
            self.new.remove(&number);
            self.notes.push(format!(
                "#{number} is left out: it waits for {other}, which is open and not in this job"
            ));
        }
    }

    /// The new units, each made from `model`, and the id of every issue's unit.
    fn units(&self, job: &Job, model: &Unit) -> (Vec<Unit>, BTreeMap<u64, String>) {
        let mut ids =
            BTreeMap::from_iter(issue_units(job).map(|(number, unit)| (number, unit.id.clone())));
        ids.extend(
            self.new
                .keys()
                .map(|number| (*number, decisions::free_id(job, &format!("issue-{number}")))),
        );
        let unit = |(number, task): (&u64, &Task)| Unit {
            id: ids[number].clone(),
            title: task.title.clone(),
            brief: Some(task.brief.clone()),
            issue: Some(*number),
            depends_on: self.dependencies(*number, &ids),
            ..model.clone()
        };
        (self.new.iter().map(unit).collect(), ids)
    }

    fn dependencies(&self, number: u64, ids: &BTreeMap<u64, String>) -> Vec<String> {
        let id = |blocker: &Blocker| match blocker {
            Blocker::Here(other) => ids.get(other).cloned(),
            Blocker::Elsewhere(_) => None,
        };
        self.needs
            .get(&number)
            .into_iter()
            .flatten()
            .filter_map(id)
            .collect()
    }
}

/// The issues after "blocked by" or "depends on", and those that are items of a task list.
fn named_blockers(body: &str) -> BTreeSet<u64> {
    let lists = pattern!(
        r"(?im)(?:\b(?:blocked[ -]by|depends[ -]on)\b[:*_\s-]*|^\s*- \[ \] )(#\d+(?:(?:[\s,&-]|and)+#\d+)*)"
    );
    let numbers = |list: String| {
        Vec::from_iter(
            list.split(|c: char| !c.is_ascii_digit())
                .filter_map(|it| it.parse().ok()),
        )
    };
    lists
        .captures_iter(body)
        .flat_map(|found| numbers(found[1].to_owned()))
        .collect()
}

fn issue_units(job: &Job) -> impl Iterator<Item = (u64, &Unit)> {
    let own = job.units.iter().filter(|unit| unit.decision.is_none());
    own.filter_map(|unit| Some((unit.issue?, unit)))
}

/// A new job. Issues have no check of their own, so every unit gets the same one.
pub fn draft(label: &str, verify: Option<&str>, target: &Target) -> Result<JobDraft> {
    let usual = target
        .settings
        .verify
        .as_deref()
        .or(target.conventions.test.as_deref());
    let Some(verify) = verify.or(usual) else {
        let fix = "name the command that must pass after each one: --verify 'make test'";
        bail!(Refusal::bad_input(
            "issues have no check, and no test command was found",
            fix
        ));
    };
    let connection = Connection::new(target.repo()?, &target.settings, &Cancel::default())?;
    let found = Found::look(&connection, label, &BTreeSet::new())?;
    if found.new.is_empty() {
        let reason = [
            vec![format!("no open issue with the label {label} can be taken")],
            found.notes,
        ]
        .concat();
        bail!(Refusal::bad_input(
            reason.join("\n"),
            "label some, or name another label"
        ));
    }
    let written = |unit: Unit| {
        let mut keys = json!({"id": unit.id, "title": unit.title, "issue": unit.issue});
        if !unit.depends_on.is_empty() {
            keys["depends_on"] = json!(unit.depends_on);
        }
        keys["brief"] = json!(unit.brief);
        keys["verify"] = verify.into();
        keys["weakly_proven"] = true.into();
        keys
    };
    let (units, _) = found.units(&Job::default(), &Unit::default());
    Ok(JobDraft {
        id: slug(label),
        goal: format!("Resolve the issues labelled {label}"),
        units: units.into_iter().map(written).collect(),
        notes: found.notes,
        ..JobDraft::default()
    })
}

/// Whether `path` holds a job that was made from issues, and so can take more.
pub fn is_their_job(path: &Path) -> bool {
    let read = JobFile::new(path).read();
    read.is_ok_and(|it| issue_units(it.job()).next().is_some())
}

/// Adds the issues that the job lacks, with the check of its last one. Gives what to tell the user.
pub fn add_new(
    path: &Path,
    config: Option<&Path>,
    label: &str,
    verify: Option<&str>,
    no_examine: bool,
) -> Result<String> {
    let project = Project::open(path, config, LoadFor::Read, |_| {})?;
    let connection = Connection::new(&project.repo, &project.settings, &Cancel::default())?;
    let known = issue_units(&project.job).map(|it| it.0).collect();
    let found = Found::look(&connection, label, &known)?;
    let general = issue_units(&project.job)
        .map(|it| it.1)
        .filter(|it| it.weakly_proven)
        .last();
    let usual = general
        .and_then(|it| it.verify.clone())
        .or(project.settings.verify.clone());
    let Some(verify) = verify.map(String::from).or(usual) else {
        bail!(Refusal::bad_input(
            "the job has no check for new issues",
            "name one with --verify"
        ));
    };
    let model = Unit {
        verify: Some(verify),
        weakly_proven: true,
        workdir: general.and_then(|it| it.workdir.clone()),
        examine: if no_examine {
            Some(false)
        } else {
            general.map_or(Some(true), |it| it.examine)
        },
        ..Unit::default()
    };
    let changed = project.file.update(|job, editor| {
        let (mut units, ids) = found.units(job, &model);
        units.retain(|new| job.units.iter().all(|old| old.issue != new.issue));
        units.iter().try_for_each(|unit| editor.add_unit(unit))?;
        for (number, unit) in issue_units(job).filter(|it| it.1.status == Status::Todo) {
            for dependency in found.dependencies(number, &ids) {
                editor.add_dependency(&unit.id, &dependency)?;
            }
        }
        Ok::<_, Error>(units)
    });
    let (added, _) = changed.map_err(|error| Refusal::bad_input(error.to_string(), ""))?;
    let mut lines = Vec::from_iter(added.iter().map(|it| format!("{}  {}", it.id, it.title)));
    lines.extend(found.notes.iter().map(|note| format!("note: {note}")));
    let name = project.shown();
    let next = run::Options::next_run(&project);
    lines.push(match added.len() {
        0 => format!("{name} has every issue that can be taken."),
        count => format!(
            "Added {} to {name}. Read it, then:\n  {next}",
            text::count(count, "unit")
        ),
    });
    Ok(lines.join("\n"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn blockers_are_found_as_people_name_them() {
        let body = "Like #9.\n**Blocked by:** #1, #2 and #3. See #8.\n\nDepends on:\n- #4\n- #5\n\n- [ ] #6\n- [x] #7";
        let found = super::named_blockers(&crate::incoming::visible(body));
        assert_eq!(Vec::from_iter(found), [1, 2, 3, 4, 5, 6]);
    }
}
