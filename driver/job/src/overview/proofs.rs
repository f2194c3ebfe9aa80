//! How many of a job's finished units are proven, and how many are less than that.

use std::fmt;

use base::text;
use scheduler::UnitState;

use super::Row;

#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct Proofs {
    /// A check fails without their work.
    pub proven: usize,
    /// Their checks pass, but were not seen to fail without their work.
    pub weak: usize,
    /// Those of the weak ones that look like a shortcut, which no second reader has cleared.
    #[serde(skip)]
    pub suspect: usize,
    #[serde(skip)]
    plans_and_reviews: usize,
    #[serde(skip)]
    by_git: usize,
    #[serde(skip)]
    before: usize,
    #[serde(skip)]
    claimed: usize,
    #[serde(skip)]
    dropped: usize,
}

impl Proofs {
    pub fn of<'a>(rows: impl IntoIterator<Item = &'a Row<'a>>) -> Self {
        let mut proofs = Self::default();
        for row in rows {
            proofs.suspect += usize::from(row.is_suspect());
            match row.state {
                _ if row.is_done_before() => proofs.before += 1,
                UnitState::Done if row.is_proven() => proofs.proven += 1,
                UnitState::Done if row.is_weakly_proven() => proofs.weak += 1,
                UnitState::Done if row.is_by_git_alone() => proofs.by_git += 1,
                UnitState::Done => proofs.plans_and_reviews += 1,
                UnitState::Claimed => proofs.claimed += 1,
                UnitState::Dropped => proofs.dropped += 1,
                _ => {}
            }
        }
        proofs
    }

    /// Whether some unit that is said to be done has no proof.
    pub fn has_gaps(&self) -> bool {
        self.weak + self.claimed > 0 || self.proven == 0
    }
}

/// Such as `3 units proven, 1 weak`.
impl fmt::Display for Proofs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [
            (self.proven, "proven"),
            (self.weak - self.suspect, "weak"),
            (self.suspect, "suspect"),
            (self.plans_and_reviews, "of planning or review"),
            (self.by_git, "by git alone"),
            (self.before, "done before"),
            (self.claimed, "only claimed"),
            (self.dropped, "dropped"),
        ];
        let mut counts = counts.into_iter().filter(|(count, _)| *count > 0);
        let (count, what) = counts.next().unwrap_or((0, "done"));
        write!(f, "{} {what}", text::count(count, "unit"))?;
        counts.try_for_each(|(count, what)| write!(f, ", {count} {what}"))
    }
}
