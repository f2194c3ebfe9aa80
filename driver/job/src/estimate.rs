//! How long the rest of a job will take and what it will cost, going by the sessions so far.

use base::{clock, text};
use checkpoints::graph::Graph;
use checkpoints::job::{Unit, Work};
use checkpoints::journal::{Outcome, Session, Stage, Step};

/// How long a command and an agent are taken to need, for ordering units before any has run.
const FIRST_GUESS_MS: [u64; 2] = [5_000, 120_000];

/// Of commands, and of agents.
#[derive(Clone, Copy, Debug, Default)]
pub struct Experience([PastSessions; 2]);

#[derive(Clone, Copy, Debug, Default)]
struct PastSessions {
    sessions: u64,
    landed: u64,
    ms: u64,
    priced: u64,
    usd: f64,
}

impl PastSessions {
    /// Failed attempts are part of what a unit takes.
    fn sessions_per_unit(&self) -> f64 {
        match self.landed {
            0 => 1.0,
            landed => self.sessions as f64 / landed as f64,
        }
    }
}

impl Experience {
    pub fn add(&mut self, session: &Session) {
        if session.stage < Stage::Closed || session.outcome.is_providers_fault() {
            return;
        }
        let has_landed = session.outcome == Outcome::Landed;
        // A session's time runs to its landing, so that its check counts, unless it landed only in
        // a much later run.
        let longest = session.duration_ms.saturating_add(3_600_000);
        let until_landed = (session.landing.as_ref())
            .and_then(|landing| landing.at_ms.checked_sub(session.started_ms))
            .filter(|ms| has_landed && *ms < longest);
        // A reproof only lands what an agent's session did.
        let is_session = session.step != Step::Reproof;
        let record = &mut self.0[usize::from(session.agent.is_some() || !is_session)];
        record.sessions += u64::from(is_session);
        record.landed += u64::from(has_landed);
        record.ms = (record.ms).saturating_add(until_landed.unwrap_or(session.duration_ms));
        record.priced += u64::from(is_session && session.usage.cost_usd.is_some());
        record.usd += session.usage.cost_usd.unwrap_or(0.0);
    }

    pub fn of<'a>(sessions: impl IntoIterator<Item = &'a Session>) -> Self {
        let mut experience = Self::default();
        sessions.into_iter().for_each(|it| experience.add(it));
        experience
    }

    pub fn knows_agents(&self) -> bool {
        self.0[1].sessions > 0
    }

    /// Takes what `other` knows of agents. Another job's commands say nothing of this one's.
    pub fn borrow_agents(&mut self, other: &Self) {
        self.0[1] = other.0[1];
    }

    pub fn unit_ms(&self, unit: &Unit) -> u64 {
        let record = &self.0[kind(unit)];
        match record.ms.checked_div(record.sessions) {
            Some(mean) => (mean as f64 * record.sessions_per_unit()) as u64,
            None => FIRST_GUESS_MS[kind(unit)],
        }
    }

    fn unit_usd(&self, unit: &Unit) -> Option<f64> {
        let record = &self.0[1];
        match (kind(unit), record.priced) {
            (0, _) => Some(0.0),
            (_, 0) => None,
            (_, priced) => Some(record.usd / priced as f64 * record.sessions_per_unit()),
        }
    }
}

fn kind(unit: &Unit) -> usize {
    usize::from(unit.work() == Work::Agent)
}

#[derive(Debug, PartialEq)]
pub struct Remaining {
    ms: u64,
    usd: Option<f64>,
    /// The sessions that it goes by. With none, no figure is shown.
    sessions: u64,
    jobs: usize,
}

impl Remaining {
    /// `graph` is that of `units`, and `spent_ms` says by index how long a unit has been running.
    /// `width` is that of its plan, which counts units that `touches` keeps apart.
    pub fn of(
        graph: &Graph,
        units: &[&Unit],
        experience: &Experience,
        (jobs, width): (usize, usize),
        spent_ms: impl Fn(usize) -> u64,
    ) -> Self {
        let left =
            |index: usize| (experience.unit_ms(units[index])).saturating_sub(spent_ms(index));
        let all = graph.unfinished().map(left).fold(0, u64::saturating_add);
        let has_agents = graph.unfinished().any(|index| kind(units[index]) == 1);
        Self {
            ms: graph
                .longest_path(left)
                .max(all / jobs.min(width).max(1) as u64),
            usd: (graph.unfinished())
                .map(|index| experience.unit_usd(units[index]))
                .sum(),
            sessions: experience.0[usize::from(has_agents)].sessions,
            jobs,
        }
    }

    /// For the progress bar.
    pub fn briefly(&self) -> String {
        let cost = self.usd.filter(|usd| *usd > 0.0);
        let cost = cost.map(|usd| format!(" and {}", text::dollars(usd)));
        if self.sessions == 0 || self.ms == 0 {
            return String::new();
        }
        let time = clock::span(self.ms);
        format!("about {time}{} to go", cost.unwrap_or_default())
    }

    pub fn in_full(&self) -> String {
        if self.sessions == 0 {
            return "none until a session has run".into();
        }
        let cost = match self.usd {
            Some(usd) if usd > 0.0 => format!("about {}", text::dollars(usd)),
            Some(_) => "no cost".into(),
            None => "cost unknown".into(),
        };
        let sessions = text::count(self.sessions as usize, "session");
        let time = clock::span(self.ms);
        let jobs = self.jobs;
        format!("about {time} at -j {jobs}, {cost} (going by {sessions})")
    }
}

#[cfg(test)]
mod tests {
    use checkpoints::graph::Node;
    use checkpoints::usage::Usage;

    use super::*;

    fn estimate(sessions: &[(Outcome, Option<f64>)], jobs: usize) -> String {
        let sessions = sessions.iter().map(|&(outcome, cost_usd)| Session {
            agent: Some("claude".into()),
            stage: Stage::Recorded,
            duration_ms: 10_000,
            usage: Usage {
                cost_usd,
                ..Usage::default()
            },
            outcome,
            ..Session::default()
        });
        let unit = |id: &str, after: &[&str]| Unit {
            id: id.into(),
            depends_on: after.iter().map(|id| id.to_string()).collect(),
            ..Unit::default()
        };
        let units = [unit("a", &[]), unit("b", &["a"]), unit("c", &[])];
        let graph = Graph::new(units.iter().map(Node::from).collect()).unwrap();
        let experience = Experience::of(&Vec::from_iter(sessions));
        let at_once = (jobs, graph.plan().width);
        Remaining::of(&graph, &Vec::from_iter(&units), &experience, at_once, |_| 0).in_full()
    }

    #[test]
    fn failed_attempts_count_and_a_providers_faults_do_not() {
        let sessions = [
            (Outcome::Failed, Some(0.25)),
            (Outcome::RateLimited, Some(0.0)),
            (Outcome::Landed, Some(0.75)),
        ];
        assert_eq!(
            estimate(&sessions, 4),
            "about 40s at -j 4, about $3.00 (going by 2 sessions)"
        );
        assert!(estimate(&sessions, 1).starts_with("about 1m 00s"));
    }

    #[test]
    fn what_is_not_known_is_not_made_up() {
        assert!(estimate(&[(Outcome::Landed, None)], 4).contains("cost unknown"));
        assert_eq!(estimate(&[], 4), "none until a session has run");
    }
}
