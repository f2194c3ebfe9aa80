//! What can be spent, and limits on it.

use std::ops::{Add, Index, IndexMut};

use crate::{Step, UnitId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    /// Sessions of an agent.
    Sessions,
    /// Sessions of any kind, commands included.
    Entries,
    /// Without cache reads.
    Tokens,
    AllTokens,
    MicroUsd,
    /// The sum of the sessions' durations.
    SessionMillis,
}

/// A limit that has been reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SpentBudget {
    /// `None` for the job's.
    pub unit: Option<UnitId>,
    pub resource: Resource,
    pub limit: u64,
    pub spent: u64,
}

impl Resource {
    pub const ALL: [Self; 6] = [
        Self::Sessions,
        Self::Entries,
        Self::Tokens,
        Self::AllTokens,
        Self::MicroUsd,
        Self::SessionMillis,
    ];

    /// Whether a running session keeps using this resource, so that reaching the limit must end the
    /// session.
    pub(crate) fn is_metered(self) -> bool {
        !matches!(self, Self::Sessions | Self::Entries)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spend([u64; Resource::ALL.len()]);

impl Spend {
    /// What a session has spent as soon as it starts.
    pub(crate) fn opening(step: Step, has_model: bool) -> Self {
        let mut spend = Self::default();
        spend[Resource::Entries] = (step != Step::Reproof).into();
        spend[Resource::Sessions] = has_model.into();
        spend
    }

    /// What a session of this step takes from its unit's budget, whose sessions are attempts.
    pub(crate) fn of_unit(mut self, step: Step) -> Self {
        if !step.is_attempt() {
            self[Resource::Sessions] = 0;
        }
        self
    }

    pub(crate) fn max(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| {
            self.0[index].max(other.0[index])
        }))
    }
}

impl Index<Resource> for Spend {
    type Output = u64;

    fn index(&self, resource: Resource) -> &u64 {
        &self.0[resource as usize]
    }
}

impl IndexMut<Resource> for Spend {
    fn index_mut(&mut self, resource: Resource) -> &mut u64 {
        &mut self.0[resource as usize]
    }
}

impl Add for Spend {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| {
            self.0[index].saturating_add(other.0[index])
        }))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits([Option<u64>; Resource::ALL.len()]);

impl Limits {
    pub fn with(mut self, resource: Resource, limit: Option<u64>) -> Self {
        self.0[resource as usize] = limit;
        self
    }

    pub fn get(&self, resource: Resource) -> Option<u64> {
        self.0[resource as usize]
    }

    /// A unit's limits for one of its steps. Its first examiners must leave half for the work.
    pub(crate) fn for_step(mut self, step: Step) -> Self {
        if !step.is_attempt() {
            self = self.with(Resource::Sessions, None);
        }
        if step == Step::Exam {
            self.0 = self.0.map(|limit| limit.map(|all| all / 2));
        }
        self
    }

    pub(crate) fn has_metered(&self) -> bool {
        Resource::ALL
            .into_iter()
            .any(|resource| resource.is_metered() && self.get(resource).is_some())
    }

    /// The limits that `spent` has reached. Limits on a model's cost do not apply to a unit with no
    /// model.
    pub(crate) fn reached(
        self,
        spent: Spend,
        has_model: bool,
        unit: Option<UnitId>,
    ) -> impl Iterator<Item = SpentBudget> {
        Resource::ALL.into_iter().filter_map(move |resource| {
            let binds =
                has_model || matches!(resource, Resource::Entries | Resource::SessionMillis);
            let limit = self.get(resource)?;
            let spent = spent[resource];
            (binds && spent >= limit).then_some(SpentBudget {
                unit,
                resource,
                limit,
                spent,
            })
        })
    }

    pub(crate) fn left(&self, resource: Resource, spent: Spend) -> Option<u64> {
        Some(self.get(resource)?.saturating_sub(spent[resource]))
    }
}
