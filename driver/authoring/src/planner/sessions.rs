//! A planner's sessions on a copy of the repository, and what they cost.

use std::sync::Arc;

use anyhow::{Result, bail};
use base::cancel::Cancel;
use base::exit::{Code, Refusal};
use base::{clock, terminal, text};
use checkpoints::JobFile;
use checkpoints::job::{Job, Role, Unit};
use checkpoints::journal::{Outcome, Session};
use executors::agent::claim_instructions;
use job::Project;
use job::account::Tally;
use repo::git::{Oid, Repo};
use run::preflight;
use serde_json::Value;
use work::check::SetupFailed;
use work::session::{Executor, Finished, SessionSpec, Wanted, WorkspaceStart};
use work::{WorkContext, assignment, template};

use crate::draft::JobDraft;
use crate::target::Target;

pub struct Sessions<'a> {
    pub target: &'a Target,
    pub rounds: u32,
    pub cancel: &'a Cancel,
    pub cx: WorkContext,
    pub head: Oid,
    ended: Vec<Session>,
}

/// What a session gave. A fault that another session would meet too is an error instead.
pub enum Answer {
    Units(Vec<Value>),
    Failure(String),
}

impl<'a> Sessions<'a> {
    /// Lets `plan` change the draft. The cost is reported whether or not it succeeds.
    pub async fn run(
        target: &'a Target,
        rounds: u32,
        cancel: &'a Cancel,
        draft: JobDraft,
        plan: impl AsyncFnOnce(&mut Self, JobDraft) -> Result<JobDraft>,
    ) -> Result<JobDraft> {
        let repo = Repo::discover(&target.repo()?.root)?;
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
        let file = JobFile::new(&target.path);
        let project = Project::new(file, job.into(), target.settings.clone(), repo);
        let unit = planning_unit(target);
        preflight::refuse_all(job::workdir::problems(&project, &[&unit]))?;
        let agent = project.agent_for(&unit).unwrap_or_default();
        let on_host = project.settings.sandbox_for(&unit).is_none();
        if on_host && let Some(missing) = preflight::missing_agent(&project, &agent) {
            bail!(missing);
        }
        let (cx, _folder) = WorkContext::temporary(Arc::new(project), &branch)?;
        let mut sessions = Self {
            target,
            rounds,
            cancel,
            cx,
            head,
            ended: Vec::new(),
        };
        let planned = plan(&mut sessions, draft).await;
        let cost = sessions.cost();
        let mut draft =
            planned.inspect_err(|_| cost.iter().for_each(|cost| terminal::err(cost)))?;
        draft.cost = cost;
        draft.sessions = sessions.ended;
        if is_dirty {
            draft
                .notes
                .push("the planner did not see your uncommitted changes".into());
        }
        Ok(draft)
    }

    /// Runs one session, whose prompt is `template` filled with `values` and `claim_instructions`.
    pub async fn ask(&mut self, template: &str, mut values: Value, round: u32) -> Result<Answer> {
        let cx = &self.cx;
        let cancel = self.cancel;
        let settings = &cx.project.settings;
        let spent = Tally::of(&self.ended).known_usd();
        let max_usd = settings.max_usd.map(|most| most - spent);
        if max_usd.is_some_and(|left| left <= 0.0) {
            bail!(Refusal::new(
                Code::Budget,
                "planning has used up max_usd",
                "raise it"
            ));
        }
        let unit = planning_unit(self.target);
        let agent = cx.project.agent_for(&unit).unwrap_or_default();
        terminal::err(&format!(
            "Planning with {agent}: session {round} of at most {}",
            self.rounds
        ));
        let model = cx.project.model_for(&unit, round).map(String::from);
        let session = assignment::blank(cx, &unit, round, self.head, model);
        values["claim_instructions"] = claim_instructions(&agent, unit.role).into();
        let spec = SessionSpec {
            prompt: template::fill(template, &values)?,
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
        self.ended.push(session.clone());
        match (session.outcome, session.failure) {
            (Outcome::Unproven, _) => Ok(Answer::Units(session.said.units)),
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
                Ok(Answer::Failure(text.trim_end().into()))
            }
            (_, None) => Ok(Answer::Failure(
                "the session ran out of turns or context before it gave a plan".into(),
            )),
        }
    }

    fn cost(&self) -> Option<String> {
        use scheduler::Resource::{AllTokens, Entries, SessionMillis};
        let tally = Tally::of(&self.ended);
        let spend = &tally.spend;
        (spend[Entries] > 0).then(|| {
            format!(
                "Planning took {} and {}: {} tokens, cost {}.",
                text::count(spend[Entries] as usize, "session"),
                clock::span(spend[SessionMillis]),
                text::tokens(spend[AllTokens]),
                tally.cost(),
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

pub fn setup_refusal(failed: SetupFailed) -> Refusal {
    let fix = "give driver.json a `setup` that works here, or write `{}` in it to do without one";
    Refusal::needs_person(failed.to_string(), fix)
}
