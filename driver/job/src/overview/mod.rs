//! Where each unit stands, as `driver status` and the end of a run show it.

pub mod decided;
pub mod findings;
pub mod proofs;
mod wrapping;

use std::collections::{HashMap, HashSet};

use base::{clock, text};
use checkpoints::job::{Job, Role, Status, Unit};
use checkpoints::journal::{Evidence, Outcome, Session, Stage};
use scheduler::{Resource, UnitState};
use serde_json::{Value, json};

use self::proofs::Proofs;
use super::account::{self, Tally};
use crate::lease::{Leases, Origin};

/// In a longer job, the table leaves out the units that there is nothing to say about.
const MOST_ROWS: usize = 60;

pub struct Row<'a> {
    pub unit: &'a Unit,
    pub state: UnitState,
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
    if open.is_empty() {
        return Vec::new();
    }
    let ids: HashSet<&str> = job.units.iter().map(|unit| &*unit.id).collect();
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
        let questions = Questions::new(job, sessions);
        let open = job.units.iter();
        let open = open.filter(|unit| questions.state_of(unit, job).holds_dependants_up());
        let open: HashSet<&str> = open.map(|unit| &*unit.id).collect();
        let rows = job.units.iter().map(|unit| {
            let sessions = groups.remove(unit.id.as_str()).unwrap_or_default();
            let needs = unit.depends_on.iter().map(String::as_str);
            // The checkpoint may be a moment behind the journal.
            let latest = sessions.last().map(|it| (it.stage, it.outcome));
            let state = match (latest, questions.state_of(unit, job)) {
                (_, UnitState::Dropped) => UnitState::Dropped,
                (Some((Stage::Started, _)), _) => UnitState::Working,
                (Some((Stage::Collected, Outcome::Unproven)), state) if !state.is_finished() => {
                    UnitState::Proving
                }
                (Some((Stage::Closed, Outcome::Landed)), _) => UnitState::Done,
                (_, state) => state,
            };
            Row {
                unit,
                state,
                tally: Tally::of(sessions.iter().copied()),
                question: asked.get(unit.id.as_str()).copied(),
                sessions,
                waits_for: needs.filter(|id| open.contains(id)).collect(),
            }
        });
        Self {
            rows: rows.collect(),
            total: Tally::of(sessions),
        }
    }

    pub fn show_leases(&mut self, leases: &Leases) {
        for row in self
            .rows
            .iter_mut()
            .filter(|row| row.is_open() && row.waits_for.is_empty())
        {
            match leases.lent.get(&row.unit.id) {
                Some(lease) if lease.hand_in.is_some() => row.state = UnitState::Claimed,
                Some(lease) if lease.is_in_force() => row.state = UnitState::Leased,
                _ => {}
            }
        }
    }

    pub fn count(&self, state: UnitState) -> usize {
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
        total["suspect"] = proofs.suspect.into();
        total
    }

    pub fn table(&self) -> String {
        let is_plain = |row: &Row| {
            let is_landed_or_dropped = matches!(row.state, UnitState::Done | UnitState::Dropped);
            (row.is_open() || is_landed_or_dropped) && row.tally.attempts <= 1
        };
        let shown: Vec<&Row> = self
            .rows
            .iter()
            .filter(|row| self.rows.len() <= MOST_ROWS || !is_plain(row))
            .take(MOST_ROWS)
            .collect();
        let mut lines =
            vec![["unit", "status", "attempts", "time", "tokens", "cost"].map(String::from)];
        let mut remarks = vec![String::new()];
        for row in &shown {
            let id = text::cell(&row.unit.id, 40);
            lines.push(cells(id, row.label().into(), &row.tally));
            remarks.push(text::cell(&row.note(), 70));
        }
        let dropped = self.count(UnitState::Dropped);
        let done = format!(
            "{}/{}",
            self.count(UnitState::Done),
            self.rows.len() - dropped
        );
        let left_out = self.rows.len() - shown.len();
        let mut notes = Vec::new();
        if self.proofs().weak + dropped > 0 {
            notes.push(self.proofs().to_string());
        }
        if left_out > 0 {
            let units = text::count(left_out, "unit");
            notes.push(format!("{units} not listed; --json has all"));
        }
        lines.push(cells("total".into(), done, &self.total));
        remarks.push(notes.join("; "));
        let columns = wrapping::columns();
        let table = text::table(&lines, &[2, 3, 4, 5]);
        let rows = table.lines().zip(&remarks);
        let mut lines = Vec::from_iter(rows.map(|(row, it)| wrapping::row(row, it, columns)));
        let findings = findings::lines(&self.rows);
        lines.extend(findings.first().map(|_| String::new()));
        lines.extend(findings.iter().map(|it| wrapping::paragraph(it, columns)));
        lines.join("\n")
    }

    pub fn units_json(&self) -> Value {
        self.rows.iter().map(Row::json).collect()
    }
}

impl Row<'_> {
    /// Whether it needs a session, and nobody has begun one.
    fn is_open(&self) -> bool {
        matches!(
            self.state,
            UnitState::Open | UnitState::Held | UnitState::Skipped
        )
    }

    /// Whether it waits for an answer or a retry.
    pub fn needs_person(&self) -> bool {
        matches!(
            self.state,
            UnitState::Asking | UnitState::Unneeded | UnitState::Exhausted
        )
    }

    /// The `state` of the JSON output.
    pub fn state_name(&self) -> &'static str {
        match self.state {
            UnitState::Working => "running",
            UnitState::Leased => "leased",
            UnitState::Proving => "proving",
            UnitState::Done => "done",
            UnitState::Claimed => "claimed",
            UnitState::Asking | UnitState::Unneeded => "asking",
            UnitState::Exhausted => "blocked",
            UnitState::Dropped => "dropped",
            _ if self.waits_for.is_empty() => "todo",
            _ => "waiting",
        }
    }

    /// Of the landing that made it done.
    pub fn evidence(&self) -> Option<&Evidence> {
        let last = self.sessions.last()?;
        let has_landed = self.state == UnitState::Done && last.outcome == Outcome::Landed;
        has_landed.then_some(last.evidence.as_ref()?)
    }

    pub fn is_proven(&self) -> bool {
        self.evidence().is_some_and(Evidence::is_proof)
    }

    /// A plan or a review is not meant to turn a check green, so it is neither proven nor weak.
    pub fn is_weakly_proven(&self) -> bool {
        let is_task = self.unit.role == Role::Implementer && !self.is_by_git_alone();
        self.state == UnitState::Done && is_task && !self.is_proven() && !self.is_done_before()
    }

    /// Whether it was finished before the job began. Its commit is only where its check passed.
    pub fn is_done_before(&self) -> bool {
        self.unit.done_before && self.unit.status == Status::Done && self.sessions.is_empty()
    }

    /// Whether it is a revert or a sync in which no agent had a part. That is neither proven nor weak.
    pub fn is_by_git_alone(&self) -> bool {
        self.unit.merge().is_some() && self.sessions.iter().all(|it| it.agent.is_none())
    }

    /// Whether it has landed although it looks like a shortcut.
    pub fn is_suspect(&self) -> bool {
        self.is_weakly_proven() && self.evidence().is_some_and(|it| !it.suspect.is_empty())
    }

    /// Its state, for a person.
    pub fn label(&self) -> &'static str {
        if self.is_suspect() {
            "done, suspect"
        } else if self.is_weakly_proven() {
            "done, weak"
        } else if self.is_done_before() {
            "done before"
        } else {
            self.state_name()
        }
    }

    fn last_failure(&self) -> Option<&str> {
        let earlier = self.sessions.iter().rev();
        let mut since_landing = earlier.take_while(|it| it.outcome != Outcome::Landed);
        since_landing.find_map(|session| Some(&*session.failure.as_ref()?.summary))
    }

    pub fn note(&self) -> String {
        let changed_nothing = self.sessions.last().is_some_and(|last| {
            Origin::of(last) != Origin::Checkout
                && last.landing.as_ref().is_some_and(|it| it.commit == it.onto)
        });
        match self.state {
            _ if self.is_done_before() => String::new(),
            UnitState::Done if changed_nothing => "changed no tracked file".into(),
            UnitState::Done => format!("{:.7}", self.unit.commits.last().map_or("", |it| it)),
            UnitState::Claimed => "not proven yet".into(),
            UnitState::Asking | UnitState::Unneeded => self.question.unwrap_or_default().into(),
            UnitState::Dropped => String::new(),
            _ if self.is_open() && !self.waits_for.is_empty() => {
                format!("for {}", text::list(&self.waits_for))
            }
            _ => self.last_failure().unwrap_or_default().into(),
        }
    }

    fn json(&self) -> Value {
        let mut row = json!({
            "id": self.unit.id,
            "title": self.unit.title,
            "status": self.unit.status,
            "state": self.state_name(),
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

/// A line of the table.
fn cells(name: String, state: String, tally: &Tally) -> [String; 6] {
    let spend = &tally.spend;
    let if_any = |resource: Resource, figure: String| match spend[resource] {
        0 => "-".to_owned(),
        _ => figure,
    };
    let attempts = if_any(Resource::Entries, tally.attempts.to_string());
    let time = if_any(
        Resource::Entries,
        clock::span(spend[Resource::SessionMillis]),
    );
    let tokens = text::tokens(spend[Resource::AllTokens]);
    let tokens = if_any(Resource::AllTokens, tokens);
    let cost = if_any(Resource::Sessions, tally.cost());
    [name, state, attempts, time, tokens, cost]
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

/// The units of a job that wait for an answer.
pub struct Questions<'a> {
    asking: HashSet<&'a str>,
    unneeded: HashSet<&'a str>,
}

impl<'a> Questions<'a> {
    pub fn new(job: &'a Job, sessions: &[Session]) -> Self {
        let asking: HashSet<&str> = questions(job).iter().filter_map(|it| it.0).collect();
        let mut unneeded = asking.clone();
        unneeded.retain(|unit| {
            let last = sessions.iter().rfind(|session| session.unit == *unit);
            last.is_some_and(|last| last.outcome == Outcome::Asked && last.said.is_unneeded)
        });
        Self { asking, unneeded }
    }

    /// Whether it waits only for a person to agree that it is unneeded, and so holds up no other.
    pub fn is_unneeded(&self, unit: &str) -> bool {
        self.unneeded.contains(unit)
    }

    /// The state of a unit that nobody is working on. `job` has the permissions.
    pub fn state_of(&self, unit: &Unit, job: &Job) -> UnitState {
        match state_by_status(unit) {
            state if state.is_finished() => state,
            _ if self.is_unneeded(&unit.id) => UnitState::Unneeded,
            _ if self.asking.contains(unit.id.as_str()) => UnitState::Asking,
            UnitState::Open if !job.authorizes(unit) => UnitState::Held,
            state => state,
        }
    }
}

/// What the unit's `status` alone says.
pub fn state_by_status(unit: &Unit) -> UnitState {
    match unit.status {
        Status::Done if unit.commits.is_empty() => UnitState::Claimed,
        Status::Done => UnitState::Done,
        Status::Dropped => UnitState::Dropped,
        Status::Blocked => UnitState::Exhausted,
        Status::Todo | Status::InProgress => UnitState::Open,
    }
}
