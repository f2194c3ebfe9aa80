//! From how a session's process ended to what that means for its unit.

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

/// Fills in the session's outcome, failure, usage and words. `activity` is the last thing it did.
pub fn read(
    session: &mut Session,
    ended: Ended,
    fault: Option<Fault>,
    activity: &str,
    settings: &Settings,
) -> ProviderNews {
    let in_ms = |seconds: Option<i64>| {
        seconds
            .and_then(|seconds| u64::try_from(seconds).ok())
            .map(|seconds| seconds.saturating_mul(1000))
    };
    let how = ended
        .exit
        .as_ref()
        .map_or_else(String::clone, ToString::to_string);
    let plain = || {
        if ended.succeeded() {
            Ending::Finished
        } else {
            Ending::Failed {
                message: ended.excerpt.clone(),
            }
        }
    };
    let mut news = ProviderNews::default();
    let mut ending = plain();
    let mut is_blocked = false;
    session.duration_ms = ended.duration_ms;
    if let Some(report) = ended.report {
        let Claim {
            status,
            summary,
            notes,
            do_not,
            question,
            units,
            findings,
        } = report.claim;
        (ending, is_blocked) = (report.ending, status != ClaimStatus::Done);
        let is_unneeded = status == ClaimStatus::Unneeded;
        let question = if is_unneeded {
            Some(unneeded_question(
                summary.as_deref().or(question.as_deref()),
            ))
        } else {
            question
        };
        session.said = AgentReport {
            summary,
            notes,
            do_not,
            question,
            units,
            findings,
            is_unneeded,
        };
        (session.usage, session.tool_uses, session.denied_tools) =
            (report.usage, report.tool_uses, report.denied_tools);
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
    let mut providers = |outcome, message| {
        news.message = message;
        outcome
    };
    let mut resets_at = None;
    session.outcome = match (ending, ended.cut, fault) {
        (
            Ending::RateLimited {
                resets_at: at,
                message,
            },
            ..,
        ) => {
            resets_at = in_ms(at);
            providers(Outcome::RateLimited, message)
        }
        (Ending::Unavailable { message }, ..) => providers(Outcome::Unavailable, message),
        (Ending::Refused { message }, ..) => providers(Outcome::Refused, message),
        _ if is_blocked => Outcome::Asked,
        (_, Some(Cut::Asked | Cut::FullDisk), _) => Outcome::Interrupted,
        (ending, Some(cut), _) => {
            let (what, limit, key) = match cut {
                Cut::Silence => (
                    "was silent for",
                    settings.silence_timeout_seconds,
                    "silence_timeout_seconds",
                ),
                _ => (
                    "timed out after",
                    settings.session_timeout_seconds,
                    "session_timeout_seconds",
                ),
            };
            let output = match ending {
                Ending::Failed { message } if message.contains(activity) => message,
                _ => activity.to_owned(),
            };
            fail(
                FailureKind::Timeout,
                format!(
                    "{who} {what} {} ({key})",
                    clock::span(clock::millis(limit.duration()))
                ),
                output,
            )
        }
        (_, None, Some(fault)) => fail(FailureKind::Session, fault.to_string(), String::new()),
        (Ending::OutOfRoom { .. }, ..) => Outcome::OutOfRoom,
        (Ending::Failed { message }, ..) => fail(
            FailureKind::Session,
            format!("{who} failed: {how}"),
            message,
        ),
        (Ending::Finished, ..) => Outcome::Unproven,
    };
    ProviderNews { resets_at, ..news }
}

fn unneeded_question(evidence: Option<&str>) -> String {
    let evidence = evidence
        .map(|words| format!(" ({words})"))
        .unwrap_or_default();
    format!(
        "The agent found this unit unneeded{evidence}. Drop it if you agree, or say what is missing."
    )
}

/// Names the tools that the CLI refused, and the setting that allows them.
pub fn denial(session: &Session) -> Option<String> {
    let tools = text::list(&session.denied_tools);
    let role = session.role;
    (!tools.is_empty()).then(|| {
        format!("the agent was denied {tools}; the setting roles.{role}.allowed_tools can allow it")
    })
}
