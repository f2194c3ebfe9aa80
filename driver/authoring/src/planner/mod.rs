//! Having an agent write the units, and sending its mistakes back to it.

mod ordering;
mod sessions;

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, bail};
use base::cancel::Cancel;
use base::exit::{Code, Refusal};
use base::{terminal, text};
use checkpoints::ForeignFile;
use checkpoints::job::{Artifact, Job, Role, Unit};
use checkpoints::journal::{CheckRun, Purpose};
use job::checks::{self, Check, Probe};
use job::names::slug;
use serde_json::{Value, json};
use work::check::{self, CheckTarget};

pub use self::ordering::find_dependencies;
use self::sessions::{Answer, Sessions, setup_refusal};
use crate::draft::JobDraft;
use crate::names::headline;
use crate::target::Target;

const LONGEST_SPECIFICATION: usize = 512 << 10;
const PROMPT: &str = include_str!("../../assets/prompts/new-job.md");

/// The keys of a unit that a planner may set. Others, such as `status` and `sandbox`, are for a person.
const ALLOWED_KEYS: &str = "id title brief verify verify_browser run role depends_on reviews \
                            touches protect may_change_tests recheck gate";

pub struct Planner<'a> {
    pub target: &'a Target,
    pub specification: Option<&'a str>,
    /// The check for units to which the planner gives none.
    pub verify: Option<&'a str>,
    pub rounds: u32,
    pub cancel: &'a Cancel,
}

/// A job with no units yet. Without a goal, the specification's first line stands for one.
pub fn blank_draft(
    goal: Option<&str>,
    specification: Option<&ForeignFile>,
    target: &Target,
) -> Result<JobDraft> {
    let mut draft = JobDraft::default();
    if let Some(file) = specification {
        if file.text().len() > LONGEST_SPECIFICATION {
            let name = file.path().display();
            let reason = format!("{name} is longer than 512 KiB, the limit for a specification");
            let fix = "split it, or commit it and name it in a goal";
            bail!(Refusal::bad_input(reason, fix));
        }
        let mut lines = file.text().lines();
        let title = lines.find(|line| line.contains(char::is_alphanumeric));
        let title = title.unwrap_or("Meet the specification");
        draft.goal = headline(title.trim_start_matches('#'));
        if let Some(path) = target.within_root(file.path())
            && !target.repo()?.tracked_under(&path)?.is_empty()
        {
            draft.artifacts.push(Artifact {
                path: path.to_string_lossy().into(),
                role: "specification".into(),
            });
        }
    }
    draft.goal = goal.map_or(draft.goal, String::from);
    draft.id = slug(&draft.goal);
    Ok(draft)
}

impl Planner<'_> {
    /// Gives `draft` its units. The cost is reported whether or not planning succeeds.
    pub async fn plan(&self, draft: JobDraft) -> Result<JobDraft> {
        let write =
            async |sessions: &mut Sessions<'_>, draft| self.write_units(sessions, draft).await;
        Sessions::run(self.target, self.rounds, self.cancel, draft, write).await
    }
}

/// What a unit's checks did on the untouched commit, where they should have run and failed.
enum CheckProblem {
    Passes(String),
    CannotStart(String),
}

/// The shell's complaint, if it could not start or even parse the command.
fn why_unstartable(check: &Check, run: &CheckRun) -> Option<String> {
    // `sh -n` parses the command, and runs none of it.
    let is_garbled = |command| {
        let parsed = Command::new("sh").args(["-nc", command]).output();
        parsed.is_ok_and(|output| !output.status.success())
    };
    let cannot_start = check::could_not_start(run)
        || matches!(&check.probe, Probe::Shell(command) if !run.passed && is_garbled(command));
    cannot_start.then(|| text::one_line(run.output.lines().last().unwrap_or_default(), 200))
}

impl Planner<'_> {
    async fn write_units(
        &self,
        sessions: &mut Sessions<'_>,
        mut draft: JobDraft,
    ) -> Result<JobDraft> {
        let mut problems = Vec::new();
        // The latest plan that could run, though some of its checks are in doubt.
        let mut usable = None;
        for round in 1..=self.rounds {
            let values = self.prompt_values(&draft, &problems);
            let units = match sessions.ask(PROMPT, values, round).await {
                Ok(Answer::Units(units)) => units,
                Ok(Answer::Failure(failure)) => {
                    terminal::err(&text::indent(&failure));
                    problems.push(failure);
                    continue;
                }
                Err(error) if usable.is_some() && self.cancel.check().is_ok() => {
                    draft
                        .notes
                        .push(format!("the plan could not be improved: {error:#}"));
                    break;
                }
                Err(error) => return Err(error),
            };
            draft.units = units;
            problems = match self.validate(&mut draft)? {
                Err(problems) => problems,
                Ok(job) => {
                    let doubts = self.doubts(sessions, &job).await?;
                    let complain = |(unit, doubt): &(String, CheckProblem)| match doubt {
                        CheckProblem::Passes(check) => format!(
                            "the check of {unit} passes before any work is done, so it proves nothing: {check}"
                        ),
                        CheckProblem::CannotStart(why) => format!(
                            "the check of {unit} cannot start; keep it only if the plan makes what it lacks: {why}"
                        ),
                    };
                    let problems: Vec<String> = doubts.iter().map(complain).collect();
                    if usable.replace((draft.units.clone(), doubts)).is_some()
                        || problems.is_empty()
                    {
                        break;
                    }
                    problems
                }
            };
            terminal::err(&text::indent(&problems.join("\n")));
        }
        let Some((units, doubts)) = usable else {
            bail!(self.give_up(&draft)?);
        };
        draft.units = units;
        for unit in &mut draft.units {
            // Only a person's `touches` gives permission to change tests and scripts.
            if unit.get("touches").is_some() {
                unit["planned_by"] = "driver new".into();
            }
        }
        for (id, doubt) in doubts {
            draft.notes.push(match doubt {
                CheckProblem::Passes(check) => {
                    let units = draft.units.iter_mut().filter(|unit| unit["id"] == *id);
                    units.for_each(|unit| unit["weakly_proven"] = true.into());
                    format!("the verify of {id} passes already: {check}")
                }
                CheckProblem::CannotStart(why) => {
                    format!("the verify of {id} cannot start yet: {why}")
                }
            });
        }
        Ok(draft)
    }

    fn prompt_values(&self, draft: &JobDraft, problems: &[String]) -> Value {
        let target = self.target;
        let settings = &target.settings;
        json!({
            "goal": draft.goal,
            "specification": self.specification,
            "most_units": settings.max_planned_units,
            "test": self.verify.or(settings.verify.as_deref()).or(target.conventions.test.as_deref()),
            "workdir": target.conventions.workdir.to_string_lossy(),
            "gate": settings.gate,
            "protect": settings.protect,
            "last_plan": json!(draft.units).to_string(),
            "problems": problems,
        })
    }

    fn validate(&self, draft: &mut JobDraft) -> Result<Result<Arc<Job>, Vec<String>>> {
        let target = self.target;
        let most = target.settings.max_planned_units;
        let mut problems = Vec::new();
        if draft.units.is_empty() || draft.units.len() > most {
            let count = text::count(draft.units.len(), "unit");
            return Ok(Err(vec![format!(
                "the plan has {count}; hand in from 1 to {most} as \"units\""
            )]));
        }
        for unit in draft.units.iter_mut().filter_map(Value::as_object_mut) {
            let id = unit.get("id").cloned().unwrap_or_default();
            // A strict schema makes a model write every key.
            unit.retain(|_, value| !value.is_null() && *value != json!([]));
            if let Some(verify) = self.verify {
                unit.entry("verify").or_insert(verify.into());
            }
            unit.retain(|key, _| {
                let allowed = ALLOWED_KEYS.split_whitespace().any(|it| it == key);
                if !allowed {
                    problems.push(format!(
                        "unit {id} may not set {key:?}; use only: {ALLOWED_KEYS}"
                    ));
                }
                allowed
            });
        }
        match target.validate(&target.render(&target.document(draft))?)? {
            Ok(snapshot) if problems.is_empty() => return Ok(Ok(snapshot.shared_job())),
            Ok(_) => {}
            Err(found) => {
                let found = found.list.iter();
                problems.extend(found.map(|it| format!("{}; {}", it.message, it.fix)));
            }
        }
        Ok(Err(problems))
    }

    /// Each unit whose check passes already, or cannot start, on the untouched commit.
    async fn doubts(
        &self,
        sessions: &Sessions<'_>,
        job: &Job,
    ) -> Result<Vec<(String, CheckProblem)>> {
        let cx = &sessions.cx;
        let settings = &cx.project.settings;
        let check_target = CheckTarget::of(cx, sessions.head, Purpose::Baseline)?;
        let all = checks::distinct(job.units.iter(), settings);
        terminal::err(&format!(
            "Trying {} on the untouched commit",
            text::count(all.len(), "check")
        ));
        let mut runs = BTreeMap::new();
        for (check, _) in all {
            let run = check::run(cx, &check, &check_target, self.cancel).await?;
            runs.insert(check.identity(), run.map_err(setup_refusal)?);
        }
        let doubt = |unit: &Unit| {
            let own = checks::of_unit(unit, settings);
            let described = text::list(own.iter().map(Check::describe));
            let mut runs = own.iter().map(|check| (check, &runs[&check.identity()]));
            let doubt = if unit.role != Role::Reviewer && runs.clone().all(|(_, run)| run.passed) {
                CheckProblem::Passes(described)
            } else {
                CheckProblem::CannotStart(
                    runs.find_map(|(check, run)| why_unstartable(check, run))?,
                )
            };
            Some((unit.id.clone(), doubt))
        };
        Ok(job.units.iter().filter_map(doubt).collect())
    }

    /// Saves the rejected plan, which was paid for, so that a person can mend it.
    fn give_up(&self, draft: &JobDraft) -> Result<Refusal> {
        let sessions = text::count(self.rounds as usize, "session");
        let mut fix = "make the goal more exact, or raise --rounds".to_owned();
        if !draft.units.is_empty() {
            let target = self.target;
            let kept = target.keep_rejected(&target.document(draft))?;
            fix += &format!("; or mend the last plan, which is in {}", kept.display());
        }
        Ok(Refusal::new(
            Code::Exhausted,
            format!("the planner gave no valid plan in {sessions}"),
            fix,
        ))
    }
}
