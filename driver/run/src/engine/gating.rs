//! A candidate's `verify` and gate, and whether a red gate is the candidate's fault at all.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use base::cancel::Cancel;
use checkpoints::journal::{CheckRun, FailureKind, Purpose};
use job::checks::Check;
use repo::git::{self, Oid};
use scheduler::{Event, Ticket, UnitId};
use work::check::{self, Subject};
use work::prove::{self, Candidate, Proof, Verified};
use work::{Context, blocking};

use super::{Engine, Message, commit, settle};
use crate::ending;

pub struct Checked {
    ticket: Ticket,
    unit: UnitId,
    is_gate: bool,
    proof: Proof<Verified>,
    /// The gate's failure on a tip that someone else made.
    red_tip: Result<Option<CheckRun>>,
}

impl Engine<'_> {
    pub(super) fn begin_verify(&mut self, ticket: Ticket, unit: UnitId, candidate: Candidate) {
        let checks = self.checks_of(unit);
        self.await_proof(ticket, unit, false, |cx, cancel| async move {
            prove::verify(&cx, &candidate, &checks, &cancel).await
        });
    }

    pub(super) fn begin_gate(
        &mut self,
        ticket: Ticket,
        unit: UnitId,
        candidate: Candidate,
    ) -> Result<()> {
        let gate = self.gate().context("there is no gate to run")?;
        self.await_proof(ticket, unit, true, |cx, cancel| async move {
            let proof = prove::gate(&cx, &candidate, &gate, &cancel).await?;
            Ok(proof.map(|evidence| Verified {
                evidence,
                red_gate: None,
            }))
        });
        Ok(())
    }

    fn await_proof<F: Future<Output = Proof<Verified>> + Send + 'static>(
        &mut self,
        ticket: Ticket,
        unit: UnitId,
        is_gate: bool,
        prove: impl FnOnce(Arc<Context>, Cancel) -> F,
    ) {
        let (cx, cancel, suspect) = (
            Arc::clone(&self.cx),
            self.issue(ticket),
            self.unvouched_tip().zip(self.gate()),
        );
        let proof = prove(Arc::clone(&cx), cancel.clone());
        self.spawn(async move {
            let proof = proof.await;
            let is_red = match &proof {
                Ok(Ok(verified)) => verified.red_gate.is_some(),
                Ok(Err(failure)) => matches!(failure.kind, FailureKind::Gate | FailureKind::Check),
                Err(_) => false,
            };
            let red_tip = match suspect.filter(|_| is_red) {
                Some((tip, gate)) => gate_failure_on(&cx, &gate, tip, &cancel).await,
                None => Ok(None),
            };
            Message::Checked(Box::new(Checked {
                ticket,
                unit,
                is_gate,
                proof,
                red_tip,
            }))
        });
    }

    /// In place, the checkout is not the tip; and what was handed in may be part of the tip.
    fn unvouched_tip(&self) -> Option<Oid> {
        let can_tell = !self.cx.in_place && !self.options.hand_ins_only;
        self.foreign_tip.filter(|tip| {
            can_tell && self.scheduler.gate_binds() && commit(*tip) == *self.scheduler.tip()
        })
    }

    pub(super) fn check_ended(&mut self, checked: Checked) -> Result<()> {
        let Checked {
            ticket,
            unit,
            is_gate,
            proof,
            red_tip,
        } = checked;
        if self.tickets.remove(&ticket).is_none() {
            return Ok(());
        }
        if let Some((run, tip)) = red_tip?.zip(self.foreign_tip) {
            let when = format!(
                "at {}, where the branch was moved during the run",
                git::short(tip)
            );
            // The ticket stays unanswered, so the work is neither blamed nor landed.
            if !std::mem::replace(&mut self.ends_with_its_sessions, true) {
                self.drain(ending::red_gate(&run, &when, self.options));
            }
            return Ok(());
        }
        let result = proof?.and_then(|verified| {
            self.note_evidence(unit, verified.evidence, is_gate);
            verified.red_gate.map_or(Ok(()), Err)
        });
        let result = result.map_err(settle::for_scheduler);
        self.events.push_back(Event::Checked { ticket, result });
        Ok(())
    }
}

async fn gate_failure_on(
    cx: &Context,
    gate: &Check,
    tip: Oid,
    cancel: &Cancel,
) -> Result<Option<CheckRun>> {
    let subject = blocking(|| Subject::of(cx, tip, Purpose::Baseline))?;
    let run = check::run_on_tip(cx, gate, &subject, cancel).await?;
    Ok(Some(run).filter(|run| !run.passed))
}
