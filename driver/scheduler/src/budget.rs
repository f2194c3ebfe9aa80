//! What can be spent, and limits on it.

use std::ops::{Add, Index, IndexMut};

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

impl Resource {
    pub const ALL: [Self; 6] = [
        Self::Sessions,
        Self::Entries,
        Self::Tokens,
        Self::AllTokens,
        Self::MicroUsd,
        Self::SessionMillis,
    ];

    /// Whether a session goes on using it, so that reaching the limit must end the session.
    pub(crate) fn is_metered(self) -> bool {
        !matches!(self, Self::Sessions | Self::Entries)
    }

    /// A unit with no model spends nothing that a model costs.
    pub(crate) fn binds(self, has_model: bool) -> bool {
        has_model || matches!(self, Self::Entries | Self::SessionMillis)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spend([u64; Resource::ALL.len()]);

impl Spend {
    /// What a session has spent as soon as it starts.
    pub(crate) fn opening(has_model: bool) -> Self {
        let mut spend = Self::default();
        spend[Resource::Entries] = 1;
        spend[Resource::Sessions] = has_model.into();
        spend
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

    pub(crate) fn has_metered(&self) -> bool {
        Resource::ALL
            .into_iter()
            .any(|resource| resource.is_metered() && self.get(resource).is_some())
    }

    /// The limits that `spent` has reached, of those that bind such a unit.
    pub(crate) fn reached(self, spent: Spend, has_model: bool) -> impl Iterator<Item = Resource> {
        Resource::ALL.into_iter().filter(move |&resource| {
            resource.binds(has_model)
                && self
                    .get(resource)
                    .is_some_and(|limit| spent[resource] >= limit)
        })
    }

    pub(crate) fn millis_left(&self, spent: Spend) -> Option<u64> {
        Some(
            self.get(Resource::SessionMillis)?
                .saturating_sub(spent[Resource::SessionMillis]),
        )
    }
}
