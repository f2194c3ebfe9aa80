//! Looking ahead: getting workspaces ready, and saying how much is left.

use std::sync::Arc;
use std::time::Duration;

use base::cancel::Cancel;
use base::{clock, text};
use checkpoints::graph::{Graph, Node};
use job::account::Tally;
use job::estimate::Remaining;
use scheduler::{Resource, Standing};
use tokio::time::Instant;
use work::{Use, ahead};

use super::{Engine, Message, oid};

const ESTIMATE_EVERY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Ahead {
    /// One chore at a time, so that they do not slow the sessions down.
    pub chore: Option<Cancel>,
    estimate: Option<(Instant, String)>,
}

impl Engine<'_> {
    pub(super) fn begin_chore(&mut self) {
        let has_no_use = self.cx.in_place || self.options.hand_ins_only || self.cx.fleet.is_some();
        if self.ahead.chore.is_some() || has_no_use || !self.troubles.is_empty() {
            return;
        }
        let (Some(id), Ok(tip)) = (self.open.keys().next(), oid(self.scheduler.tip())) else {
            return;
        };
        let (cx, unit) = (Arc::clone(&self.cx), self.plan.unit(*id));
        let settings = &cx.project.settings;
        let sandbox = settings.sandbox_for(&unit).cloned();
        let pool = cx.pool(Use::Session, sandbox.is_some());
        let Some(idle) = pool.next_idle(settings.jobs.min(self.plan.width)) else {
            return;
        };
        let cancel = self.ahead.chore.insert(Cancel::default()).clone();
        self.spawn(async move {
            ahead::do_chore(&cx, idle, tip, sandbox.as_ref(), &cancel).await;
            Message::ChoreDone
        });
    }

    pub(super) fn show_total(&mut self) {
        if !self.display.is_live() {
            return;
        }
        let is_fresh = |(at, _): &(Instant, String)| at.elapsed() < ESTIMATE_EVERY;
        let estimate = self.ahead.estimate.take().filter(is_fresh);
        let (at, left) = estimate.unwrap_or_else(|| (Instant::now(), self.what_is_left()));
        let spend = self.scheduler.spent();
        let mut words = Vec::new();
        if spend[Resource::AllTokens] > 0 {
            let tokens = text::tokens(spend[Resource::AllTokens]);
            words.push(format!("{tokens} tokens"));
        }
        if spend[Resource::MicroUsd] > 0 {
            words.push(
                Tally {
                    spend,
                    ..self.total
                }
                .cost(),
            );
        }
        let is_finished = |id: &_| self.scheduler.standing(*id) == Standing::Finished;
        let (finished, all) = (
            self.plan.ids().filter(is_finished).count(),
            self.plan.ids().count(),
        );
        words.extend((finished < all).then(|| left.clone()));
        self.ahead.estimate = Some((at, left));
        self.display.show_total(finished, all, words.join("  "));
    }

    /// Nothing, while the time would be a mere guess.
    fn what_is_left(&self) -> String {
        let units = self.plan.all();
        let nodes = self.plan.ids().map(|id| Node {
            finished: !matches!(
                self.scheduler.standing(id),
                Standing::Open | Standing::Working | Standing::Proving
            ),
            ..Node::from(units[id.0])
        });
        let Ok(graph) = Graph::new(nodes.collect()) else {
            return String::new();
        };
        let now = clock::now_ms();
        let spent_ms = |index| {
            let session = self.open.get(&scheduler::UnitId(index));
            session.map_or(0, |session| now.saturating_sub(session.started_ms))
        };
        let at_once = (self.cx.project.settings.jobs, self.plan.width);
        Remaining::of(&graph, &units, &self.plan.experience, at_once, spent_ms).briefly()
    }
}
