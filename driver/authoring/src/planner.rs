//! Having an agent write the units, and sending its mistakes back to it.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, bail};
use base::cancel::Cancel;
use base::exit::{Code, Refusal};
use base::{clock, terminal, text};
use checkpoints::job::{Artifact, Job, Role, Unit};
use checkpoints::journal::{CheckRun, Outcome, Purpose};
use checkpoints::{ForeignFile, JobFile};
use executors::agent::claim_instructions;
use job::Project;
use job::account::Tally;
use job::checks::{self, Check, Probe};
use repo::git::{Oid, Repo};
use run::preflight;
use serde_json::{Value, json};
use work::check::{self, CheckTarget, SetupFailed};
use work::session::{Executor, Finished, SessionSpec, Wanted, WorkspaceStart};
use work::{WorkContext, assignment, template};

use super::draft::JobDraft;
use super::names::{headline, slug};
use super::target::Target;

const LONGEST_SPECIFICATION: usize = 512 << 10;
const PROMPT: &str = include_str!("../assets/prompts/new-job.md");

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

/// The state that a planner's sessions share.
struct Planning<'a> {
    planner: &'a Planner<'a>,
    cx: WorkContext,
    head: Oid,
    tally: Tally,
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
        let repo = Repo::discover(&self.target.repo()?.root)?;
        let Some(head) = repo.resolve("HEAD")? else {
            let reason = "the repository has no commit for a planner to read";
            bail!(Refusal::bad_input(reason, "commit something first"));
        };
        let branch = repo.current_branch()?.unwrap_or_else(|| "main".into());
        let is_dirty = !repo.dirty_paths()?.is_empty();
        let job = Job {
            id: draft.id.clone(),
            ..Job::default()
        };
        let file = JobFile::new(&self.target.path);
        let project = Project::new(file, job.into(), self.target.settings.clone(), repo);
        let unit = planning_unit(self.target);
        preflight::refuse_all(job::workdir::problems(&project, &[&unit]))?;
        let agent = project.agent_for(&unit).unwrap_or_default();
        let on_host = project.settings.sandbox_for(&unit).is_none();
        if on_host && let Some(missing) = preflight::missing_agent(&project, &agent) {
            bail!(missing);
        }
        let (cx, _folder) = WorkContext::temporary(Arc::new(project), &branch)?;
        let mut planning = Planning {
            planner: self,
            cx,
            head,
            tally: Tally::default(),
        };
        let planned = planning.plan(draft).await;
        let cost = planning.cost();
        let mut draft =
            planned.inspect_err(|_| cost.iter().for_each(|cost| terminal::err(cost)))?;
        draft.cost = cost;
        if is_dirty {
            draft
                .notes
                .push("the planner did not see your uncommitted changes".into());
        }
        Ok(draft)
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

/// What a planner's session gave. A fault that another session would meet too is an error instead.
enum PlannerAnswer {
    Units(Vec<Value>),
    Failure(String),
}

impl Planning<'_> {
    async fn plan(&mut self, mut draft: JobDraft) -> Result<JobDraft> {
        let mut problems = Vec::new();
        // The latest plan that could run, though some of its checks are in doubt.
        let mut usable = None;
        for round in 1..=self.planner.rounds {
            let units = match self.ask(&draft, &problems, round).await {
                Ok(PlannerAnswer::Units(units)) => units,
                Ok(PlannerAnswer::Failure(failure)) => {
                    terminal::err(&text::indent(&failure));
                    problems.push(failure);
                    continue;
                }
                Err(error) if usable.is_some() && self.planner.cancel.check().is_ok() => {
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
                    let doubts = self.doubts(&job).await?;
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

    /// Runs one session of the planner.
    async fn ask(
        &mut self,
        draft: &JobDraft,
        problems: &[String],
        round: u32,
    ) -> Result<PlannerAnswer> {
        let cx = &self.cx;
        let cancel = self.planner.cancel;
        let settings = &cx.project.settings;
        let max_usd = settings.max_usd.map(|most| most - self.tally.known_usd());
        if max_usd.is_some_and(|left| left <= 0.0) {
            bail!(Refusal::new(
                Code::Budget,
                "planning has used up max_usd",
                "raise it"
            ));
        }
        let unit = planning_unit(self.planner.target);
        let agent = cx.project.agent_for(&unit).unwrap_or_default();
        terminal::err(&format!(
            "Planning with {agent}: session {round} of at most {}",
            self.planner.rounds
        ));
        let model = cx.project.model_for(&unit, round).map(String::from);
        let session = assignment::blank(cx, &unit, round, self.head, model);
        let spec = SessionSpec {
            prompt: self.prompt(draft, problems, claim_instructions(&agent, unit.role))?,
            executor: Executor::Agent(agent.clone()),
            unit: Arc::new(unit),
            first_id: session.id.clone(),
            session,
            workspace: None,
            start: WorkspaceStart::new(cx, self.head, None, false)?,
            max_usd,
            wanted: Wanted::Report,
        };
        let finished = cx.runner().session(cx, &spec, &|_, _| {}, cancel).await;
        let Finished {
            session,
            news,
            trouble,
            ..
        } = finished.map_err(|error| match error.downcast() {
            Ok(failed) => setup_refusal(failed).into(),
            Err(other) => other,
        })?;
        cancel.check()?;
        trouble.map_or(Ok(()), Err)?;
        self.tally.add(&session);
        match (session.outcome, session.failure) {
            (Outcome::Unproven, _) => Ok(PlannerAnswer::Units(session.said.units)),
            (Outcome::Asked, _) => {
                let question = session.said.question.or(session.said.summary);
                let reason = format!("the planner asks: {}", question.unwrap_or_default());
                let fix = "put the answer into the goal, and run this again";
                bail!(Refusal::needs_person(reason, fix))
            }
            (outcome, _) if outcome.is_providers_fault() => {
                let reason = format!("{agent} cannot be used now: {}", news.message);
                let fix = "see to that, and run this again";
                bail!(Refusal::needs_person(reason, fix))
            }
            (_, Some(failure)) => {
                let text = format!("{}\n{}", failure.summary, failure.output);
                Ok(PlannerAnswer::Failure(text.trim_end().into()))
            }
            (_, None) => Ok(PlannerAnswer::Failure(
                "the session ran out of turns or context before it gave a plan".into(),
            )),
        }
    }

    fn prompt(
        &self,
        draft: &JobDraft,
        problems: &[String],
        claim_instructions: String,
    ) -> Result<String> {
        let target = self.planner.target;
        let settings = &target.settings;
        let values = json!({
            "goal": draft.goal,
            "specification": self.planner.specification,
            "most_units": settings.max_planned_units,
            "test": self.planner.verify.or(settings.verify.as_deref()).or(target.conventions.test.as_deref()),
            "workdir": target.conventions.workdir.to_string_lossy(),
            "gate": settings.gate,
            "protect": settings.protect,
            "claim_instructions": claim_instructions,
            "last_plan": json!(draft.units).to_string(),
            "problems": problems,
        });
        template::fill(PROMPT, &values)
    }

    fn validate(&self, draft: &mut JobDraft) -> Result<Result<Arc<Job>, Vec<String>>> {
        let target = self.planner.target;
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
            if let Some(verify) = self.planner.verify {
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
    async fn doubts(&self, job: &Job) -> Result<Vec<(String, CheckProblem)>> {
        let cx = &self.cx;
        let settings = &self.cx.project.settings;
        let check_target = CheckTarget::of(cx, self.head, Purpose::Baseline)?;
        let all = checks::distinct(job.units.iter(), settings);
        terminal::err(&format!(
            "Trying {} on the untouched commit",
            text::count(all.len(), "check")
        ));
        let mut runs = BTreeMap::new();
        for (check, _) in all {
            let run = check::run(cx, &check, &check_target, self.planner.cancel).await?;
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
        let sessions = text::count(self.planner.rounds as usize, "session");
        let mut fix = "make the goal more exact, or raise --rounds".to_owned();
        if !draft.units.is_empty() {
            let target = self.planner.target;
            let kept = target.keep_rejected(&target.document(draft))?;
            fix += &format!("; or mend the last plan, which is in {}", kept.display());
        }
        Ok(Refusal::new(
            Code::Exhausted,
            format!("the planner gave no valid plan in {sessions}"),
            fix,
        ))
    }

    fn cost(&self) -> Option<String> {
        use scheduler::Resource::{AllTokens, Entries, SessionMillis};
        let spend = &self.tally.spend;
        (spend[Entries] > 0).then(|| {
            format!(
                "Planning took {} and {}: {} tokens, cost {}.",
                text::count(spend[Entries] as usize, "session"),
                clock::span(spend[SessionMillis]),
                text::tokens(spend[AllTokens]),
                self.tally.cost(),
            )
        })
    }
}

fn planning_unit(target: &Target) -> Unit {
    Unit {
        id: "plan".into(),
        role: Role::Planner,
        workdir: target.units_workdir.clone(),
        ..Unit::default()
    }
}

fn setup_refusal(failed: SetupFailed) -> Refusal {
    let fix = "give driver.json a `setup` that works here, or write `{}` in it to do without one";
    Refusal::needs_person(failed.to_string(), fix)
}
