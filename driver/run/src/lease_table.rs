//! A run's side of the table of leases.

use anyhow::{Result, bail};
use base::checkout::Checkout;
use base::exit::Refusal;
use checkpoints::job::Unit;
use checkpoints::journal::Session;
use job::lease::{Leases, Turn};
use scheduler::LeaseState;
use work::RunContext;

use crate::lease_workspace;

/// Takes the unit for this run, beside its `running` ones, unless it is leased.
pub fn take_for_run(cx: &RunContext, unit: &Unit, running: &[String]) -> Result<Turn> {
    let turn = Leases::update(&cx.paths, |leases| {
        if cx.checkout == Checkout::InPlace && leases.lent.contains_key(&unit.id) {
            bail!(Refusal::needs_person(
                format!("{} has been leased to another agent", unit.id),
                "run the job without --in-place"
            ));
        }
        Ok(leases.take_for_run(unit, running.to_vec()))
    })?;
    match &turn {
        Turn::HandedIn(session, _) if clear_if_received(cx, session)? => {
            take_for_run(cx, unit, running)
        }
        _ => Ok(turn),
    }
}

/// The leases that hold a unit, by unit. Those of running units are left out: the run may be in
/// the middle of receiving their hand-ins.
pub fn read(
    cx: &RunContext,
    is_running: impl Fn(&str) -> bool,
) -> Result<Vec<(String, LeaseState)>> {
    let mut holding = Vec::new();
    for (unit, lease) in Leases::read(&cx.paths)?.lent {
        match &lease.hand_in {
            _ if is_running(&unit) => {}
            Some(hand_in) if !clear_if_received(cx, hand_in)? => {
                holding.push((unit, LeaseState::HandedIn))
            }
            _ if lease.is_in_force() => holding.push((unit, LeaseState::InForce)),
            _ => {}
        }
    }
    Ok(holding)
}

/// A run may have been killed after its journal had the hand-in, and before the table lost it.
fn clear_if_received(cx: &RunContext, hand_in: &Session) -> Result<bool> {
    let known = cx.journal.sessions_of(&hand_in.unit)?;
    let is_received = known.iter().any(|session| session.id == hand_in.id);
    if is_received {
        lease_workspace::clear_hand_in(&cx.paths, hand_in)?;
    }
    Ok(is_received)
}
