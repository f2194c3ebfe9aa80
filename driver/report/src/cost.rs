//! What the sessions cost.

use std::collections::BTreeMap;

use checkpoints::journal::{Outcome, Session, Step};
use job::account::Tally;
use scheduler::Resource;
use serde::Serialize;

#[derive(Clone, Serialize)]
pub struct Spending {
    sessions: u64,
    /// Without cache reads, as in the ledger.
    tokens: u64,
    cache_read_tokens: u64,
    all_tokens: u64,
    duration_ms: u64,
    /// `None` unless every session reported a price.
    cost_usd: Option<f64>,
    known_cost_usd: f64,
    unpriced_sessions: u64,
    /// Such as `$1.20 + unknown`.
    cost: String,
}

#[derive(Serialize)]
pub struct Share {
    name: String,
    #[serde(flatten)]
    spend: Spending,
}

#[derive(Serialize)]
pub struct Costs {
    total: Spending,
    /// The sessions of `driver new`. They are part of the total, and of no unit.
    planning: Spending,
    failed_attempts: Spending,
    /// Most expensive first, as are the other lists.
    by_unit: Vec<Share>,
    by_role: Vec<Share>,
    by_model: Vec<Share>,
}

impl From<Tally> for Spending {
    fn from(tally: Tally) -> Self {
        let spend = &tally.spend;
        Self {
            sessions: spend[Resource::Entries],
            tokens: spend[Resource::Tokens],
            cache_read_tokens: spend[Resource::AllTokens] - spend[Resource::Tokens],
            all_tokens: spend[Resource::AllTokens],
            duration_ms: spend[Resource::SessionMillis],
            cost_usd: tally.cost_usd(),
            known_cost_usd: tally.known_usd(),
            unpriced_sessions: tally.unpriced,
            cost: tally.cost(),
        }
    }
}

impl Costs {
    pub fn of(sessions: &[Session], planning: &[Session]) -> Self {
        let all = || sessions.iter().chain(planning);
        let failed = sessions
            .iter()
            .filter(|session| session.outcome == Outcome::Failed);
        Self {
            total: Tally::of(all()).into(),
            planning: Tally::of(planning).into(),
            failed_attempts: Tally::of(failed).into(),
            by_unit: shares(sessions, |session| &session.unit),
            by_role: shares(all(), |session| session.role.as_str()),
            by_model: shares(
                all().filter(|it| it.step != Step::Reproof),
                |session| match (&session.model, &session.agent) {
                    (Some(model), _) => model,
                    (None, Some(_)) => "not reported",
                    (None, None) => "no model",
                },
            ),
        }
    }
}

fn shares<'a>(
    sessions: impl IntoIterator<Item = &'a Session>,
    name_of: fn(&Session) -> &str,
) -> Vec<Share> {
    let mut tallies: BTreeMap<&str, Tally> = BTreeMap::new();
    for session in sessions {
        tallies.entry(name_of(session)).or_default().add(session);
    }
    let share = |(name, tally): (&str, Tally)| Share {
        name: name.into(),
        spend: tally.into(),
    };
    let mut shares: Vec<Share> = tallies.into_iter().map(share).collect();
    shares.sort_by(|Share { spend: a, .. }, Share { spend: b, .. }| {
        (b.known_cost_usd.total_cmp(&a.known_cost_usd)).then(b.all_tokens.cmp(&a.all_tokens))
    });
    shares
}
