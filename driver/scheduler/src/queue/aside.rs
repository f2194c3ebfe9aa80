//! Candidates beside the line: those that are being screened, and those that have failed and may
//! only have lost a race.

use super::risk::Mishap;
use super::{Candidate, Failed, Passed, Queue};
use crate::outbox::Outbox;
use crate::{Action, Failure, FailureKind, Oid, RaceQuery, ScreenRequest, Ticket, UnitId};

#[derive(Clone, Debug)]
pub(super) struct Aside {
    candidate: Candidate,
    /// The landed commit on which it is checked.
    onto: Oid,
    stage: Stage,
}

#[derive(Clone, Debug)]
enum Stage {
    Screening {
        ticket: Ticket,
        with_gate: bool,
    },
    /// Its check began in the line, on work that has failed since.
    LeftRunning(Ticket),
    Failed(Failure),
    /// There is no ticket while it waits for a slot.
    MayHaveRaced {
        failure: Failure,
        ticket: Option<Ticket>,
    },
    Judged(Failed),
}

impl Aside {
    pub fn failed(candidate: Candidate, onto: Oid, failure: Failure) -> Self {
        Self {
            candidate,
            onto,
            stage: Stage::Failed(failure),
        }
    }

    pub fn left_running(candidate: Candidate, tip: Oid, ticket: Ticket) -> Self {
        Self {
            candidate,
            onto: tip,
            stage: Stage::LeftRunning(ticket),
        }
    }

    fn ticket(&self) -> Option<Ticket> {
        match self.stage {
            Stage::Screening { ticket, .. } | Stage::LeftRunning(ticket) => Some(ticket),
            Stage::MayHaveRaced { ticket, .. } => ticket,
            Stage::Failed(_) | Stage::Judged(_) => None,
        }
    }

    /// Work that conflicts, or has passed on another commit, is known to have raced.
    fn needs_check(&self) -> bool {
        match &self.stage {
            Stage::MayHaveRaced { failure, .. } => {
                failure.kind != FailureKind::Conflict && !self.candidate.has_passed(failure)
            }
            _ => true,
        }
    }

    pub fn has_slot(&self) -> bool {
        self.ticket().is_some() && self.needs_check()
    }
}

impl Queue {
    pub(super) fn place_aside(&self, ticket: Ticket) -> Option<usize> {
        self.aside.iter().position(|it| it.ticket() == Some(ticket))
    }

    /// Puts these candidates back among those that wait.
    pub(super) fn recall(&mut self, is_meant: impl Fn(&Candidate) -> bool, out: &mut Outbox) {
        for aside in self.aside.extract_if(.., |it| is_meant(&it.candidate)) {
            out.cancel(aside.ticket());
            self.waiting.push_back(aside.candidate);
        }
    }

    pub(super) fn screen(&mut self, free: usize, out: &mut Outbox) {
        for _ in 0..free {
            let Some(candidate) = self.unscreened.front().copied() else {
                return;
            };
            let with_gate = self.needs_gate_screened(&candidate);
            // On the commit that its session started from, a failure is the work's own with no
            // second check. But only the tip shows a race, or says whether the gate must pass.
            let needs_tip = with_gate || self.risk.is_high(Mishap::LostRace, self.followers());
            let onto = match candidate.base {
                Some(base) if !needs_tip => base,
                _ => self.tip,
            };
            self.unscreened.pop_front();
            let ticket = out.ask(|ticket| {
                Action::Screen(ScreenRequest {
                    ticket,
                    unit: candidate.unit,
                    onto,
                    with_gate,
                    suspect_tip: self.suspect_tip(),
                })
            });
            self.aside.push(Aside {
                candidate,
                onto,
                stage: Stage::Screening { ticket, with_gate },
            });
        }
    }

    pub(super) fn screened(&mut self, index: usize, result: Result<(), Failure>) {
        let Aside {
            candidate, stage, ..
        } = &mut self.aside[index];
        match (&*stage, result) {
            (Stage::Screening { .. }, Err(failure)) => {
                candidate.note_failure(&failure, &mut self.risk);
                *stage = Stage::Failed(failure);
                return;
            }
            (
                Stage::Screening {
                    with_gate: true, ..
                },
                _,
            ) => {
                candidate.note_pass(Passed::Gate, &mut self.risk);
            }
            (_, Err(failure)) => candidate.note_failure(&failure, &mut self.risk),
            (_, Ok(())) => candidate.note_pass(Passed::Verify, &mut self.risk),
        }
        self.waiting.push_back(self.aside.remove(index).candidate);
    }

    /// Takes out a candidate that has failed on landed work. If it `may_have_raced`, that is looked
    /// into first.
    pub fn take_failure(
        &mut self,
        may_have_raced: impl Fn(UnitId, &Failure) -> bool,
        out: &mut Outbox,
    ) -> Option<Failed> {
        while let Some(failed) = self.take_failed_head(out) {
            self.aside.push(failed);
        }
        for aside in &mut self.aside {
            if let Stage::Failed(failure) = &mut aside.stage {
                let unit = aside.candidate.unit;
                let failure = std::mem::take(failure);
                let has_met_others = aside.candidate.base != Some(aside.onto);
                aside.stage = if has_met_others && may_have_raced(unit, &failure) {
                    let ticket = None;
                    Stage::MayHaveRaced { failure, ticket }
                } else {
                    Stage::Judged(Failed {
                        unit,
                        failure,
                        contested: None,
                    })
                };
            }
        }
        let is_judged = |it: &Aside| matches!(it.stage, Stage::Judged(_));
        match self
            .aside
            .remove(self.aside.iter().position(is_judged)?)
            .stage
        {
            Stage::Judged(failed) => Some(failed),
            _ => None,
        }
    }

    pub(super) fn look_for_races(&mut self, free: &mut usize, out: &mut Outbox) {
        for aside in &mut self.aside {
            let needs_check = aside.needs_check();
            if let Stage::MayHaveRaced { failure, ticket } = &mut aside.stage
                && ticket.is_none()
                && *free >= usize::from(needs_check)
            {
                *free -= usize::from(needs_check);
                *ticket = Some(out.ask(|ticket| {
                    Action::FindRace(RaceQuery {
                        ticket,
                        unit: aside.candidate.unit,
                        onto: aside.onto,
                        kind: failure.kind,
                        needs_check,
                    })
                }));
            }
        }
    }

    pub fn race_judged(&mut self, ticket: Ticket, contested: Option<Vec<String>>) {
        let Some(index) = self.place_aside(ticket) else {
            return;
        };
        let aside = &mut self.aside[index];
        if let Stage::MayHaveRaced { failure, .. } = &mut aside.stage {
            // A conflict shows before anything is built on it.
            if contested.is_some() && failure.kind != FailureKind::Conflict {
                self.risk.note(Mishap::LostRace);
            }
            aside.stage = Stage::Judged(Failed {
                unit: aside.candidate.unit,
                failure: std::mem::take(failure),
                contested,
            });
        }
    }
}
