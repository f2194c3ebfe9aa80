//! Turning the way in which a session's process ended into the session's outcome.

use std::time::Duration;

use base::{clock, text};
use checkpoints::journal::{AgentReport, Failure, FailureKind, Outcome, Session};
use checkpoints::settings::Settings;
use executors::agent::{Claim, ClaimStatus, Ending};
use executors::outcome::Fault;
use executors::supervisor::{Cut, Ended};

/// What a provider said of its limits. Times are in epoch milliseconds.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct ProviderNews {
    pub message: String,
    pub resets_at: Option<u64>,
    pub overage_until: Option<u64>,
}

/// Fills in the session's outcome, failure, usage and report. `activity` is the last thing it did.
pub fn read(
    session: &mut Session,
    ended: Ended,
    fault: Option<Fault>,
    activity: &str,
    settings: &Settings,
) -> ProviderNews {
    let in_ms = |seconds: Option<i64>| Some(u64::try_from(seconds?).ok()?.saturating_mul(1000));
    let mut ending = Ending::Finished;
    if !ended.succeeded() {
        ending = Ending::Failed {
            message: ended.excerpt,
        };
    }
    let mut news = ProviderNews::default();
    let mut is_blocked = false;
    session.duration_ms = ended.duration_ms;
    if let Some(report) = ended.report {
        ending = report.ending;
        is_blocked = report.claim.status != ClaimStatus::Done;
        session.said = report_of(report.claim);
        session.usage = report.usage;
        session.tool_uses = report.tool_uses;
        session.denied_tools = report.denied_tools;
        session.model = report.model.or(session.model.take());
        news.overage_until = in_ms(report.overage_until);
    }
    let who = if session.agent.is_some() {
        "the agent"
    } else {
        "its command"
    };
    let mut fail = |kind, summary, output| {
        session.failure = Some(Failure {
            kind,
            summary,
            output,
        });
        Outcome::Failed
    };
    session.outcome = match (ending, ended.cut, fault) {
        (Ending::RateLimited { resets_at, message }, ..) => {
            news.resets_at = in_ms(resets_at);
            news.message = message;
            Outcome::RateLimited
        }
        (Ending::Unavailable { message }, ..) => {
            news.message = message;
            Outcome::Unavailable
        }
        (Ending::Refused { message }, ..) => {
            news.message = message;
            Outcome::Refused
        }
        _ if is_blocked => Outcome::Asked,
        (_, Some(Cut::Asked | Cut::FullDisk), _) => Outcome::Interrupted,
        (ending, Some(cut), _) => {
            let span = |limit: Duration| clock::span(clock::millis(limit));
            let summary = if cut == Cut::Silence {
                let limit = span(settings.silence_timeout_seconds.duration());
                format!("{who} was silent for {limit} (silence_timeout_seconds)")
            } else {
                let limit = span(settings.session_timeout_seconds.duration());
                format!("{who} timed out after {limit} (session_timeout_seconds)")
            };
            let output = match ending {
                Ending::Failed { message } if message.contains(activity) => message,
                _ => activity.to_owned(),
            };
            fail(FailureKind::Timeout, summary, output)
        }
        (_, None, Some(fault)) => fail(FailureKind::Session, fault.to_string(), String::new()),
        (Ending::OutOfRoom { .. }, ..) => Outcome::OutOfRoom,
        (Ending::Failed { message }, ..) => {
            let how = ended.exit.map_or_else(|error| error, |it| it.to_string());
            let summary = format!("{who} failed: {how}");
            fail(FailureKind::Session, summary, message)
        }
        (Ending::Finished, ..) => Outcome::Unproven,
    };
    news
}

fn report_of(claim: Claim) -> AgentReport {
    let is_unneeded = claim.status == ClaimStatus::Unneeded;
    let mut question = claim.question;
    if is_unneeded {
        let reason = claim.summary.as_ref().or(question.as_ref());
        let reason = reason.map(|it| format!(" ({it})")).unwrap_or_default();
        question = Some(format!(
            "The agent found this unit unneeded{reason}. Drop it if you agree, or say what is missing."
        ));
    }
    AgentReport {
        summary: claim.summary,
        notes: claim.notes,
        do_not: claim.do_not,
        question,
        units: claim.units,
        findings: claim.findings,
        is_unneeded,
        is_dispute: claim.status == ClaimStatus::Disputed,
        verdict: claim.verdict,
        exam: claim.exam,
    }
}

/// Names the tools that the CLI refused, and the setting that allows them.
pub fn denial(session: &Session) -> Option<String> {
    let tools = text::list(&session.denied_tools);
    let role = session.role;
    (!tools.is_empty()).then(|| {
        format!("the agent was denied {tools}; the setting roles.{role}.allowed_tools can allow it, unless the CLI's own settings forbid it")
    })
}
