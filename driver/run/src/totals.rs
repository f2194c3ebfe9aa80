//! The live display's last line: what the job has cost, and how much of it is left.

use std::collections::HashMap;
use std::time::Duration;

use base::{clock, text};
use checkpoints::graph::{Graph, Node};
use checkpoints::journal::{Session, Stage};
use job::account::Tally;
use job::estimate::Remaining;
use scheduler::{Resource, Scheduler, UnitId, UnitState};
use tokio::time::Instant;

use super::display::Display;
use super::plan::Plan;

const ESTIMATE_EVERY: Duration = Duration::from_secs(2);

type Open = HashMap<UnitId, Session>;

pub struct Totals {
    pub closed: Tally,
    /// When the time that is left was last estimated, and the words for it.
    estimate: Option<(Instant, String)>,
}

impl Totals {
    pub fn of(sessions: &[Session]) -> Self {
        Self {
            closed: Tally::of(sessions.iter().filter(|it| it.stage >= Stage::Closed)),
            estimate: None,
        }
    }

    pub fn show(&mut self, display: &mut Display, plan: &Plan, scheduler: &Scheduler, open: &Open) {
        if !display.is_live() {
            return;
        }
        self.estimate
            .take_if(|(at, _)| at.elapsed() >= ESTIMATE_EVERY);
        let (_, left) = self
            .estimate
            .get_or_insert_with(|| (Instant::now(), time_left(plan, scheduler, open)));
        let spend = scheduler.spent();
        let mut words = Vec::new();
        let tokens = spend[Resource::AllTokens];
        if tokens > 0 {
            words.push(format!("{} tokens", text::tokens(tokens)));
        }
        if spend[Resource::MicroUsd] > 0 {
            let mut tally = self.closed;
            tally.spend = spend;
            words.push(tally.cost());
        }
        let finished = plan.ids().filter(|id| scheduler.state(*id).is_finished());
        let finished = finished.count();
        let all = plan.ids().count();
        if finished < all {
            words.push(left.clone());
        }
        display.show_total(finished, all, words.join("  "));
    }
}

/// Empty while the time would be a mere guess.
fn time_left(plan: &Plan, scheduler: &Scheduler, open: &Open) -> String {
    let units = plan.all();
    let nodes = plan.ids().map(|id| Node {
        finished: !matches!(
            scheduler.state(id),
            UnitState::Open | UnitState::Working | UnitState::Proving
        ),
        ..Node::from(units[id.0])
    });
    let Ok(graph) = Graph::new(nodes.collect()) else {
        return String::new();
    };
    let now = clock::now_ms();
    let spent_ms = |index| {
        let session = open.get(&UnitId(index));
        session.map_or(0, |session| now.saturating_sub(session.started_ms))
    };
    let at_once = scheduler.parallelism();
    Remaining::of(
        &graph,
        &units,
        &plan.experience,
        (at_once, at_once),
        spent_ms,
    )
    .briefly()
}
