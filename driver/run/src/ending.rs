//! Why a run stopped, and the command that goes on from there.

use base::exit::{Code, Refusal};
use base::{clock, terminal, text};
use checkpoints::job::Job;
use checkpoints::journal::{CheckRun, Session};
use job::overview::Overview;
use job::{Project, lease};
use repo::git;
use scheduler::{Resource, SpentBudget};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Options, blocked, display};

/// The journal's fact that holds the last [`Stop`].
pub const LAST_STOP: &str = "last_stop";
const MOST_SHOWN: usize = 12;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stop {
    pub exit_code: u8,
    /// One line.
    pub summary: String,
    pub reasons: Vec<Explanation>,
    pub next: Option<String>,
    pub at_ms: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Explanation {
    pub reason: String,
    pub fix: Option<String>,
    /// The unit, or the job, that waits for an answer or a retry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
}

impl From<Refusal> for Explanation {
    fn from(refusal: Refusal) -> Self {
        let Refusal {
            reason, fix, unit, ..
        } = refusal;
        Self { reason, fix, unit }
    }
}

impl Stop {
    pub fn done(summary: String, next: Option<String>) -> Self {
        Self {
            summary,
            next,
            at_ms: clock::now_ms(),
            ..Self::default()
        }
    }

    /// The gravest of `refusals` gives the exit code.
    pub fn because(mut refusals: Vec<Refusal>, options: &Options) -> Self {
        let rank = |code: Code| if code as u8 > 128 { 0 } else { code as u8 };
        refusals.sort_by_key(|refusal| rank(refusal.code));
        refusals.dedup();
        let code = refusals.first().map_or(Code::Error, |refusal| refusal.code);
        let summary = match code {
            Code::Done | Code::Error => "an error stopped the run",
            Code::BadInput => "the job cannot be run as it is",
            Code::NeedsPerson => "a person is needed",
            Code::Budget => "a budget is spent",
            Code::Exhausted => "some work cannot be proven",
            Code::Busy => "the job is busy",
            Code::Hangup | Code::Interrupted | Code::Terminated => "stopped by a signal",
        };
        let next = refusals
            .iter()
            .find_map(|refusal| refusal.rerun.clone())
            .unwrap_or_else(|| options.again(&[]));
        let reasons = refusals.into_iter().map(Explanation::from).collect();
        Self {
            exit_code: code as u8,
            summary: summary.into(),
            reasons,
            next: Some(next),
            at_ms: clock::now_ms(),
        }
    }

    pub fn of_error(error: &anyhow::Error, options: &Options) -> Self {
        Self::because(vec![refusal_of(error)], options)
    }

    pub fn words(&self) -> String {
        let mut lines = vec![match self.exit_code {
            0 => format!("Done: {}", self.summary),
            code => format!("Stopped (exit {code}): {}.", self.summary),
        }];
        for Explanation { reason, fix, .. } in self.reasons.iter().take(MOST_SHOWN) {
            lines.push(format!("- {reason}"));
            lines.extend(fix.iter().map(|fix| format!("  fix: {fix}")));
        }
        if self.reasons.len() > MOST_SHOWN {
            lines.push(format!("- and {} more", self.reasons.len() - MOST_SHOWN));
        }
        lines.extend(self.next.iter().map(|next| format!("Next: {next}")));
        lines.join("\n")
    }

    /// The one line that `notify_cmd` gets, in the reference driver's form.
    pub fn notification(&self) -> String {
        let name = match self.exit_code {
            0 => "SUCCESS",
            10 => "ESCALATE",
            20 => "BUDGET",
            30 => "STALLED",
            40 => "LOCKED",
            129.. => "STOPPED",
            _ => "ERROR",
        };
        let words = self.reasons.first().map_or(&self.summary, |it| &it.reason);
        format!("shift-work {name}: {}", text::one_line(words, 500))
    }

    pub fn print(&self, overview: Option<&Overview>, as_json: bool) {
        if as_json {
            let mut event = json!({"event": "finished", "exit_code": self.exit_code, "summary": self.summary, "reasons": self.reasons, "next": self.next});
            if let Some(overview) = overview {
                event["units"] = overview.units_json();
                event["total"] = overview.total_json();
            }
            return display::event(event);
        }
        if let Some(overview) = overview {
            terminal::out(&format!("\n{}\n", overview.table()));
        }
        terminal::out(&self.words());
    }
}

pub fn refusal_of(error: &anyhow::Error) -> Refusal {
    let fix = "mend that; the last good state is kept, and the job resumes from it";
    let known = error.downcast_ref::<Refusal>().cloned();
    known.unwrap_or_else(|| Refusal::new(Code::Error, format!("{error:#}"), fix))
}

pub fn out_of_time(limit_ms: u64) -> Refusal {
    Refusal::new(
        Code::Budget,
        format!("the run has used its time of {}", clock::span(limit_ms)),
        "run it again: each run gets that time anew",
    )
}

pub fn signalled(code: Code) -> Refusal {
    let name = match code {
        Code::Hangup => "SIGHUP",
        Code::Interrupted => "SIGINT",
        _ => "SIGTERM or `driver stop`",
    };
    let reason = format!("{name} ended the run; all work so far is kept");
    Refusal::new(code, reason, "")
}

pub fn red_gate(run: &CheckRun, when: &str, options: &Options) -> Refusal {
    let command = &run.command;
    let output = text::indent(&run.output);
    let reason = format!("the gate `{command}` is red {when}: {}\n{output}", run.how);
    let fix = "mend it, or, if the job is to do that, run";
    Refusal::needs_person(reason.trim_end(), fix).with_rerun(options.again(&["--allow-red-gate"]))
}

pub fn disputed(changes: &[String], options: &Options) -> Refusal {
    let listed = changes[..changes.len().min(20)].join("\n    ");
    let reason = format!(
        "the job changed while a session could have done it, so these have had no effect:\n    {listed}"
    );
    Refusal::needs_person(reason, "undo them, or, if they are yours, run")
        .with_rerun(options.again(&["--accept-job"]))
}

pub fn question(project: &Project, job: &Job, unit: Option<&str>, text: &str) -> Refusal {
    let mut command = format!("driver answer {}", project.shown());
    if let Some(unit) = unit
        && job.handoff.open_questions.len() > 1
    {
        let gap = if unit.starts_with('-') { '=' } else { ' ' };
        command += &format!(" --unit{gap}{}", text::shell_word(unit));
    }
    let reason = match unit {
        Some(unit) => format!("{unit} asks: {text}"),
        None => format!("the job has an open question: {text}"),
    };
    Refusal::needs_person(reason, command + " 'your answer'").about(unit.unwrap_or(&job.id))
}

/// The unit as the last word of a command.
pub fn unit_word(unit: &str) -> String {
    blocked::unit_words(&[unit])
}

/// For the question of a unit that its agent found unneeded.
pub fn offer_to_drop(question: Refusal, project: &Project, unit: &str) -> Refusal {
    let drop = format!("driver drop {} {}", project.shown(), unit_word(unit));
    let fix = question
        .fix
        .map(|answer| format!("`{drop}`, or `{answer}`"));
    Refusal { fix, ..question }
}

/// For commits that an agent made on the branch itself, and that broke a rule. Whatever is proven on
/// top of them would be judged by the weakened tests or the changed check.
pub fn refused_commits(session: &Session, options: &Options) -> Option<Refusal> {
    let before = lease::judged_against(session)?;
    let failure = session.failure.as_ref()?;
    scheduler::breaks_a_rule(failure).then(|| {
        Refusal::needs_person(
            format!(
                "the commits of {} after {} were refused, but are on the branch: {}",
                session.unit,
                git::short(before),
                failure.summary
            ),
            "revert them unless they are right; then run",
        )
        .with_rerun(options.again(&["--accept-head"]))
    })
}

/// `unit` names the unit of a budget that is not the job's.
pub fn budget(budget: SpentBudget, unit: Option<&str>, options: &Options) -> Refusal {
    let SpentBudget {
        resource,
        limit,
        spent,
        ..
    } = budget;
    let amount = |value: u64| match resource {
        Resource::Sessions | Resource::Entries => text::count(value as usize, "session"),
        Resource::Tokens | Resource::AllTokens => format!("{value} tokens"),
        Resource::MicroUsd => text::dollars(value as f64 / 1e6),
        Resource::SessionMillis => format!("{} of sessions", clock::span(value)),
    };
    let more = spent.max(limit).saturating_mul(2).max(1);
    let (name, flag) = match (unit, resource) {
        (Some(_), _) => ("its budget", None),
        (None, Resource::Sessions) => ("max_sessions", Some(("--max-sessions", more.to_string()))),
        (None, Resource::AllTokens) => ("max_tokens", Some(("--max-tokens", more.to_string()))),
        (None, Resource::MicroUsd) => {
            let usd = format!("{:.2}", (more as f64 / 1e6).max(0.01));
            ("max_usd", Some(("--max-usd", usd)))
        }
        (None, _) => ("job.budget", None),
    };
    let reason = format!(
        "{} has spent {}, and {name} allows {}",
        unit.unwrap_or("the job"),
        amount(spent),
        amount(limit)
    );
    let refusal = |fix| Refusal::new(Code::Budget, reason, fix);
    match (flag, unit) {
        (Some((flag, value)), _) => {
            refusal("raise it, as in").with_rerun(options.again(&[flag, &value]))
        }
        (None, Some(_)) => refusal("raise the unit's `budget`, or the setting `unit_budget`"),
        (None, None) => refusal("raise `job.budget` in the job file"),
    }
}

/// Git and SQLite often fail on a full disk without naming it, so this names it.
pub fn blame_full_disk(project: &job::Project, mut stop: Stop) -> Stop {
    if stop.exit_code == Code::Error as u8
        && let Err(refusal) = job::disk_space::require(project)
    {
        stop.reasons = vec![Explanation::from(refusal)];
    }
    stop
}
