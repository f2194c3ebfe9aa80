//! A job's sessions, from the journal and the ledger together, and what they add up to.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use base::text;
use checkpoints::JobFile;
use checkpoints::job::Status;
use checkpoints::journal::{AgentReport, Failure, Journal, Outcome, Session, Stage, Step};
use checkpoints::ledger::{Durability, Line};
use checkpoints::usage::Usage;
use scheduler::{Resource, Spend};
use serde::de::DeserializeOwned;
use serde_json::json;

/// Of the keys that the driver adds to a ledger line.
const LINE_VERSION: u32 = 1;
/// The event of a line that says what became of work that its session's line has as `unproven`.
const VERDICT: &str = "verdict";
const VERDICT_KEYS: [&str; 6] = [
    "status",
    "outcome",
    "next_step",
    "failure",
    "lost_race",
    "landing",
];
/// The event of a session of `driver new`. As an event, it is no unit's session and uses no budget.
const PLANNING: &str = "planning";
const NO_MODEL: &str = "none";
const UNKNOWN_MODEL: &str = "unknown";
/// The ledger is often committed, so it gets only the start of a failure's output.
const OUTPUT_BYTES: usize = 1500;

/// The status in which a closed session leaves its unit.
pub fn status_after(session: &Session) -> Status {
    match session.outcome {
        Outcome::Landed => Status::Done,
        Outcome::Dropped => Status::Dropped,
        Outcome::Asked => Status::Blocked,
        _ if session.exhausted => Status::Blocked,
        _ => Status::Todo,
    }
}

pub fn to_line(session: &Session) -> Line {
    let Session { usage, step, .. } = session;
    // Sessions can read the ledger, and an examiner's words and output may hold hidden tests.
    let verdict_alone = AgentReport {
        verdict: session.said.verdict,
        ..AgentReport::default()
    };
    let (said, output_bytes) = if step.is_examiners() {
        (&verdict_alone, 0)
    } else {
        (&session.said, OUTPUT_BYTES)
    };
    let unnamed = session.agent.as_ref().map_or(NO_MODEL, |_| UNKNOWN_MODEL);
    let model = session.model.as_deref().unwrap_or(unnamed);
    let failure = session.failure.as_ref().map(|failure| Failure {
        output: match output_bytes {
            0 => String::new(),
            bytes => text::clip(&failure.output, bytes).into(),
        },
        ..failure.clone()
    });
    // A fresh clone that goes on from here needs all that the session asked for.
    let is_open = said.is_unneeded
        || said.is_dispute
        || said.verdict.is_some()
        || matches!(session.outcome, Outcome::Unproven | Outcome::SentBack);
    let line = Line::accounting(&session.unit, session.role, status_after(session), true)
        .with("driver", LINE_VERSION)
        .with("session", session.id.as_str())
        .with("attempt", session.attempt)
        .with("outcome", session.outcome.as_str())
        .with("step", json!(Some(step).filter(|it| **it != Step::Work)))
        .with("next_step", json!(session.next_step))
        .with("exam", json!(session.exam))
        .with("agent", session.agent.as_deref())
        .with("worker", session.worker.as_deref())
        .with("model", model)
        .with("started_ms", session.started_ms)
        .with("duration_ms", session.duration_ms)
        .with("tokens", usage.tokens())
        .with("input_tokens", usage.input_tokens)
        .with("output_tokens", usage.output_tokens)
        .with("cache_write_tokens", usage.cache_write_tokens)
        .with("cache_read_tokens", usage.cache_read_tokens)
        .with("cost_usd", usage.cost_usd)
        .with("tool_uses", session.tool_uses)
        .with("note", said.summary.as_deref())
        .with("notes", said.notes.as_deref())
        .with("said", json!(is_open.then_some(said)))
        .with("lost_race", json!(session.lost_race))
        .with("free", json!(session.is_free.then_some(true)))
        .with("failure", json!(failure));
    if session.outcome == Outcome::Landed {
        line.with("proof", json!(session.evidence))
            .with("landing", json!(session.landing))
    } else {
        let is_suspect = session.outcome == Outcome::Suspect;
        let evidence = session.evidence.as_ref().filter(|_| is_suspect);
        line.with("work", json!(session.work))
            .with("proof", json!(evidence))
    }
}

/// It holds no figures, so that no reader counts the session twice.
pub fn verdict_line(session: &Session) -> Line {
    let mut line = to_line(session);
    let names = ["ts", "unit", "role", "driver", "session"];
    line.0
        .retain(|key, _| names.contains(&key.as_str()) || VERDICT_KEYS.contains(&key.as_str()));
    line.with("event", VERDICT)
}

/// Starts a new job's ledger with what its planner cost.
pub fn record_planning(file: &JobFile, sessions: &[Session]) -> Result<()> {
    for session in sessions {
        let mut line = to_line(session).with("event", PLANNING);
        let of_work = ["status", "outcome", "said", "failure", "work"];
        line.0.retain(|key, _| !of_work.contains(&key.as_str()));
        let appended = file.ledger().append(&line, Durability::Lazy);
        appended.with_context(|| format!("cannot write {}", file.ledger().path().display()))?;
    }
    Ok(())
}

/// The sessions in which `driver new` planned the job.
pub fn planning(file: &JobFile) -> Result<Vec<Session>> {
    let lines = file.ledger().lines()?.map_while(Result::ok);
    let first = lines.take_while(|line| line.event() == Some(PLANNING));
    Ok(first.map(|line| from_line(&line)).collect())
}

/// Whether the ledger tells of planning, and of nothing else.
pub fn has_only_planning(file: &JobFile) -> bool {
    let all = file.ledger().lines().map_or(0, Iterator::count);
    all > 0 && planning(file).is_ok_and(|sessions| sessions.len() == all)
}

/// Gives each `unproven` line the verdict that a later line has on it.
fn apply_verdicts<'a>(
    file: &JobFile,
    lines: impl Iterator<Item = &'a mut Line>,
) -> std::io::Result<()> {
    let mut unproven: HashMap<String, &mut Line> = lines
        .filter_map(|line| Some((line.text("session")?.to_owned(), line)))
        .collect();
    if unproven.is_empty() {
        return Ok(());
    }
    for later in file.ledger().lines()? {
        let later = later?;
        if later.event() == Some(VERDICT)
            && let Some(line) = later.text("session").and_then(|id| unproven.get_mut(id))
        {
            let verdict = later.0.into_iter();
            line.0
                .extend(verdict.filter(|(key, _)| VERDICT_KEYS.contains(&key.as_str())));
        }
    }
    Ok(())
}

/// A line of another tool gives a session with no id.
pub fn from_line(line: &Line) -> Session {
    fn field<T: DeserializeOwned>(line: &Line, key: &str) -> Option<T> {
        T::deserialize(line.0.get(key)?).ok()
    }
    let count = |key| line.count(key).unwrap_or(0);
    let words = |key| line.text(key).map(String::from);
    let is_ours = line.count("driver").is_some();
    let status = field(line, "status");
    let outcome = match field(line, "outcome") {
        Some(outcome) if is_ours => outcome,
        _ if status == Some(Status::Done) => Outcome::Landed,
        _ => Outcome::Interrupted,
    };
    let step: Step = field(line, "step").filter(|_| is_ours).unwrap_or_default();
    let tokens = line.tokens().unwrap_or(0);
    let output_tokens = count("output_tokens");
    let cache_write_tokens = count("cache_write_tokens");
    let duration_ms = line.duration_ms().unwrap_or(0);
    let ended_ms = line
        .time()
        .map_or(0, |time| time.as_millisecond().unsigned_abs());
    let lost_race: Option<Vec<String>> = field(line, "lost_race");
    let is_free = field(line, "free") == Some(true);
    let is_excused = lost_race.is_some() || is_free || step.is_examiners();
    Session {
        id: is_ours
            .then(|| words("session"))
            .flatten()
            .unwrap_or_default(),
        unit: line.unit().unwrap_or_default().to_owned(),
        role: field(line, "role").unwrap_or_default(),
        step,
        next_step: field(line, "next_step"),
        exam: field(line, "exam"),
        attempt: field(line, "attempt").unwrap_or(1),
        agent: words("agent").or_else(|| (!is_ours).then(|| "other".into())),
        worker: words("worker"),
        model: words("model").filter(|model| model != NO_MODEL && model != UNKNOWN_MODEL),
        stage: if outcome == Outcome::Unproven {
            Stage::Collected
        } else {
            Stage::Recorded
        },
        started_ms: line
            .count("started_ms")
            .unwrap_or(ended_ms.saturating_sub(duration_ms)),
        duration_ms,
        usage: Usage {
            input_tokens: tokens.saturating_sub(output_tokens.saturating_add(cache_write_tokens)),
            output_tokens,
            cache_write_tokens,
            cache_read_tokens: count("cache_read_tokens"),
            cost_usd: line.cost_usd(),
        },
        tool_uses: count("tool_uses"),
        said: AgentReport {
            summary: words("note"),
            notes: words("notes"),
            ..field(line, "said").unwrap_or_default()
        },
        work: field(line, "work"),
        failure: field(line, "failure"),
        costs_attempt: outcome == Outcome::Failed && !is_excused,
        lost_race,
        is_free,
        exhausted: outcome == Outcome::Failed && status == Some(Status::Blocked),
        landing: field(line, "landing"),
        evidence: field(line, "proof"),
        outcome,
        ..Session::default()
    }
}

pub fn ledger_sessions(file: &JobFile) -> Result<Vec<Session>> {
    let cannot_read = || format!("cannot read {}", file.ledger().path().display());
    let read = file.ledger().accounting(|line| {
        let is_unproven = line.text("outcome") == Some(Outcome::Unproven.as_str());
        (from_line(&line), is_unproven.then_some(line))
    });
    let mut all = read.with_context(cannot_read)?;
    let unproven = all.iter_mut().filter_map(|(_, line)| line.as_mut());
    apply_verdicts(file, unproven).with_context(cannot_read)?;
    let settled = all.into_iter();
    Ok(settled
        .map(|(session, line)| line.as_ref().map_or(session, from_line))
        .collect())
}

/// The id of the job that the journal was last used for.
pub fn job_of(journal: &Journal) -> Result<Option<String>> {
    let rules = journal.rules()?;
    let frame = rules
        .get("job")
        .and_then(|it| it.parse::<serde_json::Value>().ok());
    Ok(frame.and_then(|frame| frame["id"].as_str().map(String::from)))
}

/// Every session once, oldest first. The journal knows more of each, and has those that git has
/// taken out of the ledger. They count unless the file now holds another job.
pub fn sessions(file: &JobFile, journal: Option<&Journal>) -> Result<Vec<Session>> {
    let mut all = journal.map_or(Ok(Vec::new()), Journal::sessions)?;
    let mut in_ledger = ledger_sessions(file)?;
    let ids: HashSet<&str> = in_ledger.iter().map(|it| &*it.id).collect();
    let is_listed =
        |session: &Session| session.stage < Stage::Recorded || ids.contains(session.id.as_str());
    if let Some(journal) = journal
        && !all.iter().all(is_listed)
        && let Ok(now) = file.read()
        && job_of(journal)?.is_some_and(|id| id != now.job().id)
    {
        all.retain(is_listed);
    }
    let mut known: HashSet<String> = all.iter().map(|session| session.id.clone()).collect();
    in_ledger.retain(|session| session.id.is_empty() || known.insert(session.id.clone()));
    all.extend(in_ledger);
    all.sort_by_key(|session| session.started_ms);
    Ok(all)
}

pub fn spend(session: &Session) -> Spend {
    let usage = &session.usage;
    let was_turned_away = session.outcome.is_providers_fault() && usage.all_tokens() == 0;
    let mut spend = Spend::default();
    spend[Resource::Entries] = u64::from(session.step != Step::Reproof);
    spend[Resource::Sessions] = u64::from(session.agent.is_some() && !was_turned_away);
    spend[Resource::Tokens] = usage.tokens();
    spend[Resource::AllTokens] = usage.all_tokens();
    spend[Resource::MicroUsd] = micro_usd(usage.cost_usd.unwrap_or(0.0));
    spend[Resource::SessionMillis] = session.duration_ms;
    spend
}

pub fn micro_usd(usd: f64) -> u64 {
    (usd * 1e6).round() as u64
}

/// The sum of some sessions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub spend: Spend,
    /// Sessions whose cost nobody reported.
    pub unpriced: u64,
    /// Attempts that landed or failed.
    pub attempts: u32,
}

impl Tally {
    pub fn add(&mut self, session: &Session) {
        self.spend = self.spend + spend(session);
        self.unpriced += u64::from(session.agent.is_some() && session.usage.cost_usd.is_none());
        let is_attempt = !session.step.is_examiners() && !session.is_excused() && !session.is_free;
        let is_closed = session.stage >= Stage::Closed && is_attempt;
        self.attempts +=
            u32::from(is_closed && matches!(session.outcome, Outcome::Landed | Outcome::Failed));
    }

    pub fn of<'a>(sessions: impl IntoIterator<Item = &'a Session>) -> Self {
        let mut tally = Self::default();
        sessions.into_iter().for_each(|session| tally.add(session));
        tally
    }

    pub fn known_usd(&self) -> f64 {
        self.spend[Resource::MicroUsd] as f64 / 1e6
    }

    /// `None` unless every session's cost is known.
    pub fn cost_usd(&self) -> Option<f64> {
        (self.unpriced == 0).then(|| self.known_usd())
    }

    pub fn cost(&self) -> String {
        match (self.unpriced, self.spend[Resource::MicroUsd]) {
            (0, _) => text::dollars(self.known_usd()),
            (_, 0) => "unknown".into(),
            _ => format!("{} + unknown", text::dollars(self.known_usd())),
        }
    }
}

pub fn by_unit(sessions: &[Session]) -> HashMap<&str, Vec<&Session>> {
    let mut groups: HashMap<&str, Vec<&Session>> = HashMap::new();
    sessions
        .iter()
        .for_each(|session| groups.entry(&session.unit).or_default().push(session));
    groups
}

#[cfg(test)]
mod tests {
    use checkpoints::journal::KeptWork;

    use super::*;

    #[test]
    fn a_failed_session_comes_back_from_its_ledger_line() {
        let session = Session {
            id: "s1".into(),
            unit: "a b".into(),
            attempt: 3,
            agent: Some("claude".into()),
            model: Some("haiku".into()),
            stage: Stage::Recorded,
            started_ms: 5,
            duration_ms: 7,
            usage: Usage {
                input_tokens: 1,
                output_tokens: 2,
                cache_write_tokens: 4,
                cache_read_tokens: 8,
                cost_usd: None,
            },
            work: Some(KeptWork {
                head: repo::git::Oid([7; 20]),
                ..KeptWork::default()
            }),
            outcome: Outcome::Failed,
            failure: Some(Failure {
                summary: "red".into(),
                ..Failure::default()
            }),
            costs_attempt: true,
            exhausted: true,
            ..Session::default()
        };
        let line = to_line(&session);
        assert_eq!(
            (line.tokens(), line.text("status"), line.0.get("cost_usd")),
            (Some(7), Some("blocked"), None)
        );
        assert_eq!(from_line(&line), session);
    }
}
