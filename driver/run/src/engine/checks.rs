//! A candidate's build, `verify` and gate, and the baseline that the test guard compares with.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use base::cancel::Cancel;
use base::checkout::Checkout;
use base::{crash, text};
use checkpoints::job::Unit;
use checkpoints::journal::{CheckRun, Evidence, Failure, FailureKind, Purpose, Step};
use job::checks::{self, Check};
use job::lease::{self, Origin};
use job::steps::{UnitHistory, unit_for};
use proof::guarded::Baseline;
use proof::prove::{self, Candidate, Proof, Verified};
use proof::{race, standing};
use repo::git::{self, Oid};
use scheduler::{CheckRequest, Event, RaceQuery, ScreenRequest, Ticket, UnitId};
use work::check::{self, CheckTarget};
use work::{RunContext, blocking};

use super::{Engine, Message, steps};
use crate::ending;

#[derive(Clone, Copy, PartialEq)]
pub enum CheckKind {
    Screen { with_gate: bool },
    Verify,
    Gate,
}

pub struct FinishedCheck {
    request: CheckRequest,
    kind: CheckKind,
    proof: Proof<Verified>,
    /// Its failure, with the cause, if the check cannot work in a workspace.
    hopeless: Result<Option<Failure>>,
    /// The gate's failure on the suspect tip.
    red_tip: Result<Option<CheckRun>>,
}

impl Engine<'_> {
    fn checks_of(&self, unit: &Unit) -> Vec<Check> {
        let settings = &self.cx.project.settings;
        let status = |unit: &_| self.plan.status_of(unit, &self.scheduler);
        checks::to_pass(unit, &self.plan.all(), settings, status)
    }

    /// Its commit is `onto` until it is built.
    fn candidate(&self, id: UnitId, onto: Oid) -> Result<Candidate> {
        let session = self.session_of(id)?;
        let mut unit = unit_for(&self.plan.unit(id), Step::Work, &self.cx.project.settings);
        // A second examiner's approval is for the very work that it was shown.
        if session.step == Step::Reproof
            && UnitHistory::read(&self.cx.journal, &unit.id)?.is_approved_in(Step::Ruling)
        {
            unit.may_change_tests = Some(true);
        }
        Ok(Candidate {
            unit: Arc::new(unit),
            session,
            onto,
            commit: onto,
            baseline: self.tasks.baselines.get(&id).cloned().unwrap_or_default(),
            gate: checks::gate(self.plan.all(), &self.cx.project.settings),
        })
    }

    fn show_check(&mut self, candidate: &Candidate, doing: &str) {
        let session = &candidate.session;
        (self.display).show_unit(&session.unit, doing, session.usage.all_tokens());
    }

    pub(super) fn begin_build(&mut self, ticket: Ticket, unit: UnitId, onto: Oid) -> Result<()> {
        let cx = Arc::clone(&self.cx);
        let candidate = self.candidate(unit, onto)?;
        let cancel = self.tasks.issue(ticket);
        self.tasks.spawn(async move {
            Message::Built(ticket, prove::build(&cx, &candidate, &cancel).await)
        });
        Ok(())
    }

    pub(super) fn begin_screen(&mut self, screen: ScreenRequest) -> Result<()> {
        let request = CheckRequest {
            ticket: screen.ticket,
            unit: screen.unit,
            onto: screen.onto,
            commit: screen.onto,
            suspect_tip: screen.suspect_tip,
        };
        let with_gate = screen.with_gate;
        self.begin_check(request, CheckKind::Screen { with_gate })
    }

    pub(super) fn begin_race_query(&mut self, query: RaceQuery) -> Result<()> {
        let cx = Arc::clone(&self.cx);
        let candidate = self.candidate(query.unit, query.onto)?;
        self.show_check(&candidate, "being checked without what landed meanwhile");
        let checks = self.checks_of(&candidate.unit);
        let cancel = self.tasks.issue(query.ticket);
        self.tasks.spawn(async move {
            let RaceQuery {
                kind, needs_check, ..
            } = query;
            let contested = race::contested(&cx, &candidate, &checks, kind, needs_check, &cancel);
            Message::RaceJudged(query.ticket, contested.await)
        });
        Ok(())
    }

    pub(super) fn begin_check(&mut self, request: CheckRequest, kind: CheckKind) -> Result<()> {
        let mut candidate = self.candidate(request.unit, request.onto)?;
        candidate.commit = request.commit;
        let mut own_checks = Vec::new();
        if kind == CheckKind::Gate {
            self.show_check(&candidate, "at the gate");
        } else {
            self.show_check(&candidate, "being checked");
            own_checks = self.checks_of(&candidate.unit);
            crash::point("before-verify");
        }
        if !matches!(kind, CheckKind::Screen { .. }) {
            candidate.onto = lease::judged_against(&candidate.session).unwrap_or(request.onto);
        }

        let cx = Arc::clone(&self.cx);
        let cancel = self.tasks.issue(request.ticket);
        self.tasks.spawn(async move {
            let proof = match kind {
                CheckKind::Screen { with_gate } => {
                    let screened =
                        prove::screen(&cx, &mut candidate, &own_checks, with_gate, &cancel);
                    (screened.await).map(|result| result.map(|()| Verified::default()))
                }
                CheckKind::Verify => prove::verify(&cx, &candidate, &own_checks, &cancel).await,
                CheckKind::Gate => run_gate(&cx, &candidate, &cancel).await,
            };
            let hopeless = match &proof {
                Ok(Err(failure)) => blocking(|| {
                    let candidate = candidate.without_hidden_tests(&cx)?;
                    diagnosis::after_work(&cx, &candidate, &own_checks, failure, &cancel)
                }),
                _ => Ok(None),
            };
            let red_tip = match (request.suspect_tip, &candidate.gate) {
                (Some(tip), Some(gate)) if is_red(&proof) => {
                    gate_failure_on(&cx, gate, tip, &cancel).await
                }
                _ => Ok(None),
            };
            Message::Checked(Box::new(FinishedCheck {
                request,
                kind,
                proof,
                hopeless,
                red_tip,
            }))
        });
        Ok(())
    }

    pub(super) fn check_ended(&mut self, checked: FinishedCheck) -> Result<()> {
        let CheckRequest { ticket, unit, .. } = checked.request;
        if self.tasks.tickets.remove(&ticket).is_none() {
            return Ok(());
        }
        if let Some((run, tip)) = checked.red_tip?.zip(checked.request.suspect_tip) {
            let tip = git::short(tip);
            let when = format!("at {tip}, where the branch was moved during the run");
            self.details
                .troubles
                .push(ending::red_gate(&run, &when, self.options));
            self.tell(Event::TipRed { ticket });
            return Ok(());
        }
        let mut result = match checked.proof? {
            Ok(verified) if checked.kind == CheckKind::Verify => self.weigh(unit, verified)?,
            Ok(verified) if checked.kind == CheckKind::Gate => {
                self.note_evidence(unit, verified.evidence, checked.kind);
                Ok(())
            }
            Ok(_) => Ok(()),
            // Whoever handed work in waits for a verdict, and cannot be told to wait for a ruling.
            Err(failure) if self.is_handed_in(unit) => Err(steps::as_stored(failure)),
            Err(failure) => Err(failure),
        };
        if let Some(failure) = checked.hopeless? {
            self.tell(Event::CannotWork(failure.clone()));
            result = Err(failure);
        }
        self.tell(Event::Checked { ticket, result });
        Ok(())
    }

    fn is_handed_in(&self, id: UnitId) -> bool {
        (self.open.get(&id)).is_some_and(|session| Origin::of(session) != Origin::Run)
    }

    /// The scheduler's answer for work whose own checks have passed.
    fn weigh(&mut self, id: UnitId, verified: Verified) -> Proof {
        let unit = self.plan.unit(id);
        let mut evidence = verified.evidence;
        standing::weigh(&self.cx, &unit, &mut evidence)?;
        let has_reader = self.scheduler.has_second_reader(id) && !self.is_handed_in(id);
        let failure = if has_reader && !evidence.suspect.is_empty() {
            Some(Failure {
                kind: FailureKind::Suspect,
                ..Failure::default()
            })
        } else {
            standing::lack_of_proof(&unit, &evidence, &self.cx.project.settings)
        };
        self.note_evidence(id, evidence, CheckKind::Verify);
        Ok(failure.or(verified.red_gate).map_or(Ok(()), Err))
    }

    /// The gate adds to what the unit's own checks have shown.
    fn note_evidence(&mut self, id: UnitId, evidence: Evidence, kind: CheckKind) {
        let Some(session) = self.open.get_mut(&id) else {
            return;
        };
        if !evidence.flaky.is_empty() {
            self.display.warn(&format!(
                "{}: flaky, failed and then passed: {}",
                session.unit,
                text::list(&evidence.flaky)
            ));
        }
        session.evidence = Some(match (session.evidence.take(), kind) {
            (None, _) => evidence,
            (Some(earlier), CheckKind::Gate) => earlier.and(evidence),
            (Some(earlier), _) => Evidence::of_flaky(earlier.flaky).and(evidence),
        });
    }

    /// Runs the unit's checks on the tip. In place there is no second tree in which to do that.
    pub(super) fn begin_baseline(&mut self, id: UnitId, unit: &Unit, tip: Oid) {
        if self.cx.checkout == Checkout::InPlace || unit.merge().is_some() {
            return;
        }
        let checks = self.checks_of(unit);
        let (baseline, work) = Baseline::begin(Arc::clone(&self.cx), unit.id.clone(), checks, tip);
        self.tasks.baselines.insert(id, baseline);
        self.tasks.spawn(async move {
            work.await;
            Message::Nothing
        });
    }
}

async fn run_gate(cx: &RunContext, candidate: &Candidate, cancel: &Cancel) -> Proof<Verified> {
    let gate = candidate.gate.as_ref().context("there is no gate to run")?;
    let proof = prove::gate(cx, candidate, gate, cancel).await?;
    Ok(proof.map(|evidence| Verified {
        evidence,
        red_gate: None,
    }))
}

fn is_red(proof: &Proof<Verified>) -> bool {
    match proof {
        Ok(Ok(verified)) => verified.red_gate.is_some(),
        Ok(Err(failure)) => matches!(failure.kind, FailureKind::Gate | FailureKind::Check),
        Err(_) => false,
    }
}

async fn gate_failure_on(
    cx: &RunContext,
    gate: &Check,
    tip: Oid,
    cancel: &Cancel,
) -> Result<Option<CheckRun>> {
    let target = blocking(|| CheckTarget::of(cx, tip, Purpose::Baseline))?;
    let run = check::run_on_tip(cx, gate, &target, cancel).await?;
    Ok(Some(run).filter(|run| !run.passed))
}
