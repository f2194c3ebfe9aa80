//! The scheduler's reasons to end a run, in words for a person.

use std::collections::HashMap;

use anyhow::Result;
use base::exit::{Code, Refusal};
use base::{clock, text};
use checkpoints::job::Job;
use executors::agent;
use job::account;
use job::overview::proofs::Proofs;
use job::overview::{self, Overview};
use repo::git::{Oid, short};
use scheduler::{Reason, Scheduler, UnitId, UnitState};
use work::RunContext;

use super::blocked::{self, Blocked};
use super::plan::{self, Plan};
use super::recheck::RecheckFinding;
use super::{Options, ending, readiness};

/// What a run has seen that the scheduler's reasons leave out.
#[derive(Default)]
pub struct Details {
    /// The words for each cause to stop that the engine has reported.
    pub troubles: Vec<Refusal>,
    /// The last thing that each provider said, by its agent's name.
    pub provider_words: HashMap<String, String>,
    /// Of the latest recheck.
    pub recheck_failures: Vec<RecheckFinding>,
}

impl Details {
    pub fn why_paused(&self, agent: &str) -> &str {
        let stored = "its calls would be billed as extra usage (allow_overage would permit that)";
        self.provider_words
            .get(agent)
            .map_or(stored, String::as_str)
    }
}

pub struct EndedRun<'a> {
    pub cx: &'a RunContext,
    pub options: &'a Options,
    pub job: &'a Job,
    pub branch: &'a str,
    pub plan: &'a Plan,
    pub scheduler: &'a Scheduler,
    pub details: &'a Details,
}

impl EndedRun<'_> {
    fn refused_move(&self, tip: Oid, what: &str) -> Refusal {
        let reason = format!(
            "{} was moved to {} during the run, {what}",
            self.branch,
            short(tip)
        );
        Refusal::needs_person(reason, "put it back, or, if that is your doing, run")
            .with_rerun(self.options.again(&["--accept-head"]))
    }

    /// The last line of a run that did all that it was asked to.
    pub fn success_summary(&self) -> Result<String> {
        let sessions = account::sessions(&self.cx.project.file, Some(&self.cx.journal))?;
        let overview = Overview::new(self.job, &sessions);
        let mut states = self.plan.ids().map(|id| self.scheduler.state(id));
        if states.all(UnitState::is_finished) {
            let commit = short(self.scheduler.tip());
            let branch = self.branch;
            let proofs = overview.proofs();
            return Ok(format!(
                "{proofs}. {branch} is at {commit}, which passes every check."
            ));
        }
        let needed = readiness::with_dependencies(&self.job.units, &self.options.only, |_| true);
        let rows = overview
            .rows
            .iter()
            .filter(|it| needed.contains(&it.unit.id));
        let named = text::list(&self.options.only);
        Ok(format!(
            "{named} and what it needs: {}. The rest of the job is still to do.",
            Proofs::of(rows)
        ))
    }

    pub fn explain_all(&self, reasons: &[Reason]) -> Vec<Refusal> {
        let mut exhausted = Vec::new();
        for reason in reasons {
            if let Reason::Exhausted(id) = reason {
                let unit = self.plan.unit(*id);
                let mut sessions = self.cx.journal.sessions_of(&unit.id).unwrap_or_default();
                exhausted.push((unit, sessions.pop()));
            }
        }
        let groups = Blocked::groups(exhausted.iter().map(|(it, last)| (&*it.id, last.as_ref())));
        let blocked = groups.iter().map(|group| group.refusal(&self.cx.project));
        let others = reasons.iter().flat_map(|reason| self.explain(reason));
        others.chain(blocked).collect()
    }

    fn explain(&self, reason: &Reason) -> Vec<Refusal> {
        let project = &*self.cx.project;
        let job = self.job;
        let name = |id: &UnitId| self.plan.unit(*id).id.clone();
        vec![match reason {
            // Whoever reported these to the scheduler has put them into words.
            Reason::Stopped(_) | Reason::TipRed | Reason::Uncollected(_) => return Vec::new(),
            Reason::HandInsOnly | Reason::Skipped | Reason::Exhausted(_) => return Vec::new(),
            Reason::CostUnknown(id) => Refusal::needs_person(
                format!(
                    "the agent of {} reported no cost, so the limit in dollars (max_usd) cannot be kept",
                    name(id)
                ),
                "have it report usage.cost_usd, or its tokens and a model that `prices` lists",
            ),
            Reason::BranchRewritten(tip) => {
                let known = short(self.scheduler.tip());
                self.refused_move(*tip, &format!("which leaves {known} behind"))
            }
            Reason::ProtectedChanged { tip, paths } => self.refused_move(
                *tip,
                &format!("which changes the protected {}", text::list(paths)),
            ),
            Reason::RefusedOnBranch(id) => {
                let sessions = self.cx.journal.sessions_of(&name(id)).unwrap_or_default();
                let refusal = sessions
                    .iter()
                    .rev()
                    .find_map(|it| ending::refused_commits(it, self.options));
                return refusal.into_iter().collect();
            }
            Reason::Asking(id) => {
                let unit = name(id);
                let mut open = Vec::new();
                for (asker, text) in overview::questions(job) {
                    if asker != Some(&unit) {
                        continue;
                    }
                    let question = ending::question(project, job, asker, text);
                    open.push(match self.scheduler.state(*id) {
                        UnitState::Unneeded => ending::offer_to_drop(question, project, &unit),
                        _ => question,
                    });
                }
                if !open.is_empty() {
                    return open;
                }
                let reason = format!("{unit} asked a question, which is no longer in the file");
                Refusal::needs_person(reason, "")
            }
            Reason::SameError { units, output } => Refusal::needs_person(
                format!(
                    "{} all failed with the same error, so the cause is not theirs:\n{}",
                    text::list(units.iter().map(name)),
                    text::indent(&blocked::gist(&self.cx.secrets.mask(output)))
                ),
                format!(
                    "mend what they share; these failures used no attempts, and the next run checks their kept work first. \
                     If it is theirs after all, `driver retry --hint TEXT {} {}`",
                    project.shown(),
                    blocked::unit_words(&Vec::from_iter(units.iter().map(name)))
                ),
            ),
            Reason::ProviderDown(provider) => {
                let agent = self.plan.agent(*provider);
                let words = self.details.provider_words.get(agent.name());
                let project = &self.cx.project;
                let mut units = self.plan.all();
                units.retain(|unit| project.agents_for(unit).contains(agent));
                let adapter = agent::adapter(agent);
                let is_sandboxed = units
                    .iter()
                    .all(|it| project.settings.sandbox_for(it).is_some());
                let login = if is_sandboxed {
                    adapter.sandbox_login
                } else {
                    adapter.login
                };
                let login = match login {
                    "" => String::new(),
                    login => format!(" (to sign in, {login})"),
                };
                Refusal::needs_person(
                    format!("{agent} cannot be used: {}", words.map_or("", |it| it)),
                    format!("check its login, balance and model{login}; no attempt was used"),
                )
            }
            Reason::PauseTooLong { provider, until } => {
                let agent = self.plan.agent(*provider).name();
                Refusal::needs_person(
                    format!(
                        "{agent} is paused until {}, and a run waits for a day at most: {}",
                        clock::moment(*until),
                        self.details.why_paused(agent)
                    ),
                    "run the job again later, or with another agent; no attempt was used",
                )
            }
            Reason::Held(id) => {
                let unit = self.plan.unit(*id);
                let name = &unit.id;
                match &unit.irreversible {
                    Some(verb) if !self.scheduler.state(*id).is_finished() => {
                        Refusal::needs_person(
                            format!(
                                "{name} is irreversible ({verb}), and waits for your permission"
                            ),
                            format!("add {verb:?} to `job.authorized`"),
                        )
                    }
                    _ => Refusal::needs_person(
                        format!("the checkout still holds the changes of {name}"),
                        "commit or discard them",
                    ),
                }
            }
            Reason::Deadline => {
                ending::out_of_time(plan::time_limit_ms(&project.settings).unwrap_or(0))
            }
            Reason::Budget(budget) => {
                let unit = budget.unit.as_ref().map(name);
                ending::budget(*budget, unit.as_deref(), self.options)
            }
            Reason::RecheckFailed => {
                let failed = self.details.recheck_failures.iter().map(|finding| {
                    let reason = format!(
                        "`{}` fails on the final commit: {}\n{}",
                        finding.run.command,
                        finding.run.how,
                        text::indent(&finding.run.output)
                    );
                    Refusal::new(
                        Code::Exhausted,
                        reason.trim_end(),
                        "mend it, or set `\"recheck\": false` on a unit whose check need not hold at the end; \
                         the next run tries another repair, unless you have dropped this one",
                    )
                });
                return failed.collect();
            }
        }]
    }
}
