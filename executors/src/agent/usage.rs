//! A session's usage while it streams.

use std::collections::VecDeque;

use checkpoints::usage::Usage;

use super::text::clip;

/// A call is reported several times, but only while it is among the latest.
const OPEN_CALLS: usize = 64;
const MAX_ID_BYTES: usize = 128;

#[derive(Default)]
pub(super) struct UsageCounter {
    settled: Usage,
    open: VecDeque<Call>,
}

struct Call {
    id: String,
    lane: String,
    usage: Usage,
}

impl UsageCounter {
    pub fn usage(&self) -> Usage {
        let calls = self.open.iter();
        calls.fold(self.settled, |total, call| sum(total, call.usage))
    }

    /// A call's counts only grow, so the largest report of each is the true one.
    pub fn call(&mut self, id: Option<&str>, lane: &str, usage: Usage) {
        let id = id.map(|id| clip(id, MAX_ID_BYTES));
        let lane = clip(lane, MAX_ID_BYTES);
        let known = self.open.iter_mut().rev().find(|call| match &id {
            Some(id) => !id.is_empty() && call.id == *id,
            None => call.lane == lane,
        });
        if let Some(call) = known {
            call.usage = combine(call.usage, usage, u64::max, f64::max);
            return;
        }
        let id = id.unwrap_or_default();
        self.open.push_back(Call { id, lane, usage });
        if self.open.len() > OPEN_CALLS
            && let Some(oldest) = self.open.pop_front()
        {
            self.settled = sum(self.settled, oldest.usage);
        }
    }

    /// The CLI's sum replaces ours, unless it is the row of zeros that a crash leaves.
    pub fn total(&mut self, total: Usage) {
        let so_far = self.usage();
        self.open.clear();
        self.settled = if total.all_tokens() == 0 && so_far.all_tokens() > 0 {
            let cost_usd = total.cost_usd.filter(|cost| *cost > 0.0);
            Usage {
                cost_usd: cost_usd.or(so_far.cost_usd),
                ..so_far
            }
        } else {
            total
        };
    }
}

pub(super) fn sum(a: Usage, b: Usage) -> Usage {
    combine(a, b, u64::saturating_add, |a, b| a + b)
}

fn combine(a: Usage, b: Usage, tokens: fn(u64, u64) -> u64, cost: fn(f64, f64) -> f64) -> Usage {
    Usage {
        input_tokens: tokens(a.input_tokens, b.input_tokens),
        output_tokens: tokens(a.output_tokens, b.output_tokens),
        cache_write_tokens: tokens(a.cache_write_tokens, b.cache_write_tokens),
        cache_read_tokens: tokens(a.cache_read_tokens, b.cache_read_tokens),
        cost_usd: a.cost_usd.into_iter().chain(b.cost_usd).reduce(cost),
    }
}
