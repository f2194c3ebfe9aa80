//! Claims (units marked done with no check) that are judged before a run starts. An agent that
//! clocks out with no lease has its commits on the branch already, and no other work may be built
//! on them unchecked.
//!
//! Every other claim waits for the final recheck.

use crate::{Failure, FailureKind, Oid};

/// A unit that is marked done, and that no check has confirmed.
pub struct ClaimedUnit {
    /// The ledger has an agent's clock-out of it.
    pub was_clocked_out: bool,
    /// Where the branch was as the work began, if that is known.
    pub began_at: Option<Oid>,
    /// `began_at` comes from the unit's own clock-in, and not from the checkpoint's head.
    pub was_clocked_in: bool,
    /// Its check is one that must still pass at the end of the job.
    pub must_hold: bool,
}

pub enum ClaimFate {
    Confirm,
    Reopen(Failure),
    /// The run does not start until a person has reverted or permitted the commits.
    Refuse(Failure),
}

impl ClaimedUnit {
    /// The commit against which `tip` is checked for this claim, if it is checked at the start.
    pub fn checked_against(&self, tip: Oid) -> Option<Oid> {
        let began_at = self.began_at?;
        // A person may have moved the checkpoint's head up to finished work.
        let has_range = began_at != tip || self.was_clocked_in;
        (self.was_clocked_out && self.must_hold && has_range).then_some(began_at)
    }
}

/// `failure` is that of the claim's check, or of the rules on its commits.
pub fn judge_claim(failure: Option<Failure>) -> ClaimFate {
    match failure {
        None => ClaimFate::Confirm,
        Some(failure) if breaks_a_rule(&failure) => ClaimFate::Refuse(failure),
        Some(failure) => ClaimFate::Reopen(failure),
    }
}

/// Whether the failure means that the commits must not be built on: later work would be judged by
/// the weakened tests or the changed check.
pub fn breaks_a_rule(failure: &Failure) -> bool {
    matches!(
        failure.kind,
        FailureKind::WeakenedTests | FailureKind::TestChange | FailureKind::Refused
    )
}
