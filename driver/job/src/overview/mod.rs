//! Where each unit stands, as `driver status` and the end of a run show it.

pub mod findings;
pub mod proofs;

use std::collections::{HashMap, HashSet};

use base::{clock, text};
use checkpoints::job::{Job, Role, Status, Unit};
use checkpoints::journal::{Evidence, Outcome, Session, Stage};
use scheduler::Resource;
use serde_json::{Value, json};

use self::proofs::Proofs;
use super::account::{self, Tally};
use crate::lease::{Leases, Origin};

/// In a longer job, the table leaves out the units that there is nothing to say about.
const MOST_ROWS: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Todo,
    /// A dependency is not finished.
    Waiting,
    Running,
    /// An agent that no run has started is working on it.
    Leased,
    /// Its work is done and awaits proof.
    Proving,
    Done,
    /// Done by someone's word only.
    Claimed,
    Asking,
    Blocked,
    Dropped,
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Todo => "todo",
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Leased => "leased",
            Self::Proving => "proving",
            Self::Done => "done",
            Self::Claimed => "claimed",
            Self::Asking => "asking",
            Self::Blocked => "blocked",
            Self::Dropped => "dropped",
        }
    }
}

pub struct Row<'a> {
    pub unit: &'a Unit,
    pub state: State,
    pub tally: Tally,
    pub question: Option<&'a str>,
    /// Oldest first.
    pub sessions: Vec<&'a Session>,
    pub waits_for: Vec<&'a str>,
}

pub struct Overview<'a> {
    pub rows: Vec<Row<'a>>,
    pub total: Tally,
}

/// The open questions: each with its unit, or `None` if it belongs to the whole job.
pub fn questions(job: &Job) -> Vec<(Option<&str>, &str)> {
    let open = &job.handoff.open_questions;
    let ids: HashSet<&str> = job
        .units
        .iter()
        .filter(|_| !open.is_empty())
        .map(|unit| unit.id.as_str())
        .collect();
    let split = open
        .iter()
        .map(|question| (question.split_unit(|id| ids.contains(id)), question.text()));
    split
        .map(|(parts, whole)| parts.map_or((None, whole), |(unit, text)| (Some(unit), text)))
        .collect()
}

impl<'a> Overview<'a> {
    pub fn new(job: &'a Job, sessions: &'a [Session]) -> Self {
        let mut groups = account::by_unit(sessions);
        let asked: HashMap<_, _> = questions(job)
            .into_iter()
            .filter_map(|(unit, text)| Some((unit?, text)))
            .collect();
        let unneeded = unneeded(job, sessions);
        let open: HashSet<&str> = job
            .units
            .iter()
            .filter(|unit| !unit.status.is_terminal() && !unneeded.contains(&*unit.id))
            .map(|unit| unit.id.as_str())
            .collect();
        let rows = job.units.iter().map(|unit| {
            let sessions = groups.remove(unit.id.as_str()).unwrap_or_default();
            let question = asked.get(unit.id.as_str()).copied();
            let waits_for: Vec<&str> = unit
                .depends_on
                .iter()
                .map(String::as_str)
                .filter(|id| open.contains(id))
                .collect();
            // The checkpoint may be a moment behind the journal.
            let latest = sessions
                .last()
                .filter(|session| session.stage < Stage::Recorded);
            let state = match (
                latest.map(|session| (session.stage, session.outcome)),
                unit.status,
            ) {
                (_, Status::Dropped) => State::Dropped,
                (Some((Stage::Started, _)), _) => State::Running,
                (Some((Stage::Collected, Outcome::Unproven)), status) if status != Status::Done => {
                    State::Proving
                }
                (Some((Stage::Closed, Outcome::Landed)), _) => State::Done,
                (_, Status::Done) if unit.commits.is_empty() => State::Claimed,
                (_, Status::Done) => State::Done,
                _ if question.is_some() => State::Asking,
                (_, Status::Blocked) => State::Blocked,
                _ if waits_for.is_empty() => State::Todo,
                _ => State::Waiting,
            };
            Row {
                unit,
                state,
                tally: Tally::of(sessions.iter().copied()),
                question,
                sessions,
                waits_for,
            }
        });
        Self {
            rows: rows.collect(),
            total: Tally::of(sessions),
        }
    }

    pub fn show_leases(&mut self, leases: &Leases) {
        for row in self.rows.iter_mut().filter(|row| row.state == State::Todo) {
            match leases.lent.get(&row.unit.id) {
                Some(lease) if lease.hand_in.is_some() => row.state = State::Claimed,
                Some(lease) if lease.is_in_force() => row.state = State::Leased,
                _ => {}
            }
        }
    }

    pub fn count(&self, state: State) -> usize {
        self.rows.iter().filter(|row| row.state == state).count()
    }

    pub fn proofs(&self) -> Proofs {
        Proofs::of(&self.rows)
    }

    /// The job's figures, with its counts of proven and weak units.
    pub fn total_json(&self) -> Value {
        let mut total = tally_json(&self.total);
        let proofs = self.proofs();
        total["proven"] = proofs.proven.into();
        total["weak"] = proofs.weak.into();
        total
    }

    pub fn table(&self) -> String {
        let is_plain = |row: &Row| {
            matches!(
                row.state,
                State::Todo | State::Waiting | State::Done | State::Dropped
            ) && row.tally.attempts <= 1
        };
        let shown: Vec<&Row> = self
            .rows
            .iter()
            .filter(|row| self.rows.len() <= MOST_ROWS || !is_plain(row))
            .take(MOST_ROWS)
            .collect();
        let mut lines =
            vec![["unit", "status", "attempts", "time", "tokens", "cost", ""].map(String::from)];
        let figures = |name: String, state: String, tally: &Tally, note: String| {
            let [entries, sessions] =
                [Resource::Entries, Resource::Sessions].map(|resource| tally.spend[resource] > 0);
            let or_dash =
                |applies: bool, figure: String| if applies { figure } else { "-".to_owned() };
            let time = or_dash(entries, clock::span(tally.spend[Resource::SessionMillis]));
            let tokens = or_dash(
                tally.spend[Resource::AllTokens] > 0,
                text::tokens(tally.spend[Resource::AllTokens]),
            );
            [
                name,
                state,
                or_dash(entries, tally.attempts.to_string()),
                time,
                tokens,
                or_dash(sessions, tally.cost()),
                note,
            ]
        };
        lines.extend(shown.iter().map(|row| {
            figures(
                text::cell(&row.unit.id, 40),
                row.label().into(),
                &row.tally,
                text::cell(&row.note(), 70),
            )
        }));
        let done = format!(
            "{}/{}",
            self.count(State::Done),
            self.rows.len() - self.count(State::Dropped)
        );
        let left_out = self.rows.len() - shown.len();
        let mut notes = Vec::new();
        if self.proofs().weak > 0 {
            notes.push(self.proofs().to_string());
        }
        if left_out > 0 {
            notes.push(format!(
                "{} not listed; --json has all",
                text::count(left_out, "unit")
            ));
        }
        let note = notes.join("; ");
        lines.push(figures("total".into(), done, &self.total, note));
        let table = text::table(&lines, &[2, 3, 4, 5]);
        let findings = findings::lines(&self.rows);
        if findings.is_empty() {
            table
        } else {
            format!("{table}\n\n{}", findings.join("\n"))
        }
    }

    pub fn units_json(&self) -> Value {
        self.rows.iter().map(Row::json).collect()
    }
}

impl Row<'_> {
    /// Of the landing that made it done.
    pub fn evidence(&self) -> Option<&Evidence> {
        let landed = self
            .sessions
            .last()
            .filter(|session| self.state == State::Done && session.outcome == Outcome::Landed);
        landed?.evidence.as_ref()
    }

    pub fn is_proven(&self) -> bool {
        self.evidence().is_some_and(Evidence::is_proof)
    }

    /// A plan or a review is not meant to turn a check green, so it is neither proven nor weak.
    pub fn is_weakly_proven(&self) -> bool {
        self.state == State::Done && self.unit.role == Role::Implementer && !self.is_proven()
    }

    /// Its state, for a person.
    pub fn label(&self) -> &'static str {
        if self.is_weakly_proven() {
            "done, weak"
        } else {
            self.state.as_str()
        }
    }

    fn last_failure(&self) -> Option<&str> {
        let since_landing = self
            .sessions
            .iter()
            .rev()
            .take_while(|session| session.outcome != Outcome::Landed);
        since_landing
            .filter_map(|session| session.failure.as_ref())
            .map(|failure| failure.summary.as_str())
            .next()
    }

    pub fn note(&self) -> String {
        let landing = self
            .sessions
            .last()
            .filter(|session| Origin::of(session) != Origin::Checkout)
            .and_then(|session| session.landing.as_ref());
        match self.state {
            State::Done if landing.is_some_and(|landing| landing.commit == landing.onto) => {
                "changed no tracked file".into()
            }
            State::Done => self
                .unit
                .commits
                .last()
                .map(|commit| commit.chars().take(7).collect())
                .unwrap_or_default(),
            State::Claimed => "not proven yet".into(),
            State::Asking => self.question.unwrap_or_default().into(),
            State::Waiting => format!("for {}", text::list(&self.waits_for)),
            State::Dropped => String::new(),
            _ => self.last_failure().unwrap_or_default().into(),
        }
    }

    fn json(&self) -> Value {
        let mut row = json!({
            "id": self.unit.id,
            "title": self.unit.title,
            "status": self.unit.status,
            "state": self.state.as_str(),
            "commits": self.unit.commits,
            "question": self.question,
            "last_failure": self.last_failure(),
            "proof": self.evidence(),
            "weakly_proven": self.is_weakly_proven(),
        });
        if let (Value::Object(row), Value::Object(figures)) = (&mut row, tally_json(&self.tally)) {
            row.extend(figures);
        }
        row
    }
}

fn tally_json(tally: &Tally) -> Value {
    let spend = &tally.spend;
    json!({
        "attempts": tally.attempts,
        "sessions": spend[Resource::Entries],
        "duration_ms": spend[Resource::SessionMillis],
        "tokens": spend[Resource::Tokens],
        "cache_read_tokens": spend[Resource::AllTokens] - spend[Resource::Tokens],
        "cost_usd": tally.cost_usd(),
        "known_cost_usd": tally.known_usd(),
    })
}

/// The units that wait only for a person to agree that they are unneeded. They hold up no other.
pub fn unneeded<'a>(job: &'a Job, sessions: &[Session]) -> HashSet<&'a str> {
    let said_so = |unit: &&str| {
        let last = sessions.iter().rfind(|session| session.unit == *unit);
        last.is_some_and(|last| last.outcome == Outcome::Asked && last.said.is_unneeded)
    };
    let asking = questions(job).into_iter().filter_map(|(unit, _)| unit);
    asking.filter(said_so).collect()
}
