//! The steps around a unit's own work: what an examiner, a second reader or a reproof starts from,
//! and what comes of each.

use std::sync::Arc;

use anyhow::Result;
use base::text;
use checkpoints::journal::{Durability, Failure, FailureKind, Opinion, Outcome, Session, Step};
use job::steps::UnitHistory;
use job::{kept_work, permission};
use proof::exam::{confirm, seal};
use scheduler::{Declined, SessionEnd, Ticket, UnitId};
use work::Assignment;
use work::exam::Exam;
use work::roles::judges;

use super::{Engine, Message};
use crate::display::Notice;
use crate::ending;

const QUOTE_BYTES: usize = 4000;

impl Engine<'_> {
    fn history(&self, id: UnitId) -> Result<UnitHistory> {
        UnitHistory::read(&self.cx.journal, &self.plan.unit(id).id)
    }

    fn has_commits_of(&self, session: &Session) -> bool {
        let objects = &self.cx.project.repo.objects;
        session.checkout == self.cx.checkout
            && (session.work.as_ref()).is_some_and(|work| objects.has_commit(work.head))
    }

    /// Opens a session that has ended already and cost nothing, with kept work that is due
    /// another check, or that the step is to prove again. False if there is none.
    pub(super) fn reopen_kept_work(
        &mut self,
        id: UnitId,
        step: Step,
        attempt: u32,
    ) -> Result<bool> {
        let history = self.history(id)?;
        let due = kept_work::due(&self.cx.journal, &history)?;
        let finished = history.finished_work().filter(|_| step == Step::Reproof);
        let kept = due.as_ref().or(finished);
        let Some(kept) = kept.filter(|it| self.has_commits_of(it)) else {
            return Ok(false);
        };
        let mut session = work::assignment::reuse_work(kept, attempt);
        session.step = Step::Reproof;
        session.is_free = kept.check_again;
        session.said.question = None;
        session.said.is_dispute = false;
        if history.judge_of_work(Step::Ruling).is_some() {
            session.exam = history.exam();
        }
        self.cx.journal.save([&session], Durability::Synced)?;
        self.open.insert(id, session);
        Ok(true)
    }

    /// Gives the assignment the unit's exam, or says which step is due first.
    pub(super) fn set_exam(
        &mut self,
        id: UnitId,
        assignment: &mut Assignment,
    ) -> Result<Option<Declined>> {
        let repo = &self.cx.project.repo;
        let history = self.history(id)?;
        let attempt = history.last_attempt();
        let is_moot = match assignment.step {
            Step::Reproof => true,
            Step::Reading => !attempt.is_some_and(|it| self.has_commits_of(it)),
            Step::Ruling => permission::is_granted(&assignment.unit, Some(&self.cx.journal))?,
            Step::Exam | Step::Work => false,
        };
        if is_moot {
            return Ok(Some(Declined::Outdated(Step::Work)));
        }
        let has_examiner = self.plan.has_examiner(id, &self.cx.project.settings);
        let commit = history.exam().filter(|_| has_examiner);
        let exam = Exam::read(repo, commit)?;
        if assignment.step.is_examiners() {
            assignment.exam = exam;
            return Ok(None);
        }
        let on_tip = exam
            .as_ref()
            .map(|it| it.on(&self.cx.project, assignment.tip));
        if let (Some(exam), Some(Ok(on_tip))) = (exam, on_tip.transpose()?) {
            assignment.unit = Arc::new(exam.set_for(&assignment.unit));
            assignment.tip = on_tip.visible;
            assignment.exam = Some(exam);
        } else if let Some(commit) = commit.filter(|_| assignment.step == Step::Work)
            && self.stale_exams.insert(commit)
        {
            let unit = &assignment.unit.id;
            let message = format!("the tests of {unit} no longer fit the branch; it gets new ones");
            self.display.note(&message);
            return Ok(Some(Declined::Outdated(Step::Exam)));
        }
        Ok(None)
    }

    /// Reads what a session that has just ended says of a test or of suspect work.
    pub(super) fn check_step(&mut self, session: &mut Session, end: &mut SessionEnd) -> Result<()> {
        if session.step.is_examiners() {
            return self.check_examiner(session, end);
        }
        let said = &session.said;
        if session.step == Step::Reading {
            // As in a review, a reader that objects may call itself blocked.
            if said.verdict == Some(Opinion::Object) && !session.outcome.is_providers_fault() {
                end.outcome = scheduler::Outcome::Objected(objection(session));
            }
        } else if end.outcome == scheduler::Outcome::Asked && self.is_dispute(session)? {
            session.said.is_dispute = true;
            end.outcome = scheduler::Outcome::Disputed;
        }
        Ok(())
    }

    /// An agent may also report itself as blocked by an examiner's test.
    fn is_dispute(&self, session: &Session) -> Result<bool> {
        let repo = &self.cx.project.repo;
        let Some(exam) = Exam::read(repo, session.exam)? else {
            return Ok(session.said.is_dispute);
        };
        let question = session.said.question.as_deref().unwrap_or_default();
        let (visible, _) = exam.changes(repo)?;
        let mut names = visible
            .iter()
            .filter_map(|it| it.path.file_name()?.to_str());
        let words = question.to_lowercase();
        let doubts = ["wrong", "incorrect", "contradict", "disput"];
        Ok(session.said.is_dispute
            || names.any(|name| question.contains(name))
            || (words.contains("test") && doubts.iter().any(|it| words.contains(it))))
    }

    fn check_examiner(&self, session: &mut Session, end: &mut SessionEnd) -> Result<()> {
        let said = &mut session.said;
        // They would reach other sessions.
        said.notes = None;
        said.do_not.clear();
        let is_ruling = session.step == Step::Ruling;
        let objects = is_ruling && said.verdict == Some(Opinion::Object);
        // To an examiner, a unit that is unneeded or a dispute that is idle leaves nothing to ask.
        if session.outcome == Outcome::Asked && (std::mem::take(&mut said.is_unneeded) || objects) {
            said.question = None;
            session.outcome = Outcome::Unproven;
        }
        if session.outcome != Outcome::Unproven {
            return Ok(());
        }
        let stands = scheduler::Outcome::Objected(Failure::default());
        if objects {
            end.outcome = stands;
            return Ok(());
        }
        end.outcome = match seal::seal(&self.cx, &self.plan.unit(end.unit), session)? {
            Ok(false) if is_ruling && session.said.verdict.is_none() => stands,
            Ok(_) => scheduler::Outcome::Work,
            Err(failure) => scheduler::Outcome::Failed(failure),
        };
        Ok(())
    }

    pub(super) fn begin_confirming(&mut self, ticket: Ticket, id: UnitId) -> Result<()> {
        let cx = Arc::clone(&self.cx);
        let session = self.session_of(id)?;
        let unit = self.plan.unit(id);
        let tokens = session.usage.all_tokens();
        self.display.show_unit(&unit.id, "trying its tests", tokens);
        base::crash::point("before-confirming-exam");
        let cancel = self.tasks.issue(ticket);
        self.tasks.spawn(async move {
            let confirmed = confirm::confirm(&cx, &unit, &session, &cancel).await;
            Message::ExamChecked(ticket, confirmed)
        });
        Ok(())
    }

    /// Gives a session that passes its unit on to another step its outcome, and says so.
    pub(super) fn mark_handed_on(&self, session: &mut Session, outcome: Outcome) -> Result<()> {
        let approves = session.said.verdict == Some(Opinion::Approve);
        let reader_approves = approves && session.outcome == Outcome::Unproven;
        let message = match (outcome, session.step) {
            (Outcome::Suspect, _) => {
                let findings = session.evidence.iter().flat_map(|it| &it.suspect);
                format!("{}; a second reader gets it", text::list(findings))
            }
            (Outcome::Disputed, _) => format!("{}; a second examiner rules", dispute_of(session)),
            (_, Step::Reading) if reader_approves => "the second reader approves".into(),
            (_, Step::Reading) => {
                session.said.verdict = None;
                "the second reader gave no verdict, so it stays suspect".into()
            }
            (_, Step::Ruling) if session.next_step == Some(Step::Work) => {
                "the second examiner rules that the tests stand".into()
            }
            (_, Step::Ruling) => "the second examiner grants the dispute".into(),
            _ => self.describe_exam(session)?,
        };
        self.display.tell(&Notice::HandedOn {
            unit: &session.unit,
            outcome,
            message: &text::one_line(&message, 600),
        });
        session.outcome = outcome;
        Ok(())
    }

    fn describe_exam(&self, session: &Session) -> Result<String> {
        let repo = &self.cx.project.repo;
        let Some(exam) = Exam::read(repo, session.exam)? else {
            return Ok("its examiner found nothing to test, or handed in no check".into());
        };
        let (visible, hidden) = exam.changes(repo)?;
        let files = text::count(visible.len() + hidden.len(), "test file");
        let hidden = hidden.len();
        Ok(format!(
            "{files} ({hidden} hidden), failing without the work"
        ))
    }

    /// For an examiner whose tests are no use. It costs the unit no attempt.
    pub(super) fn mark_discarded(&self, session: &mut Session, failure: Failure, last: bool) {
        let failure = self.cx.secrets.mask_all(failure);
        let then = if last {
            "it goes on without an examiner's tests"
        } else {
            "another examiner tries"
        };
        self.display.warn(&format!(
            "the examiner of {} failed: {}; {then}",
            session.unit, failure.summary
        ));
        session.outcome = Outcome::Failed;
        session.failure = Some(failure);
        session.exam = None;
    }

    /// What a person is asked about a dispute. `session` is the attempt's, or the second examiner's.
    pub(super) fn question_on_dispute(&self, id: UnitId, session: &Session) -> Result<String> {
        let history = self.history(id)?;
        let attempt = match history.last_attempt() {
            Some(attempt) if session.step == Step::Ruling => attempt,
            _ => session,
        };
        // A permission would change nothing, since the tests at fault are not the implementer's.
        if (attempt.failure.as_ref()).is_some_and(|it| it.kind == FailureKind::Dispute) {
            let logs = format!(
                "driver logs {} {}",
                self.cx.project.shown(),
                ending::unit_word(&session.unit)
            );
            return Ok(format!(
                "What should an examiner mend? Why: {}. `{logs}` has the output.",
                dispute_of(attempt)
            ));
        }
        let allow = format!(
            "driver retry --allow-test-changes {} {}",
            self.cx.project.shown(),
            ending::unit_word(&session.unit)
        );
        let change = judges::change_to_tests(&self.cx, &self.plan.unit(id), attempt)?;
        let change = Some(change.trim_end()).filter(|diff| !diff.is_empty());
        let change =
            change.map(|diff| format!("\n{}", text::indent(&text::clip(diff, QUOTE_BYTES))));
        Ok(format!(
            "May a test change? To allow that, run `{allow}`; or say what should happen. Why: {}{}",
            text::clip(&dispute_of(attempt), QUOTE_BYTES),
            String::from_iter(change)
        ))
    }
}

/// The ledger has one kind for all that the test guard refuses.
pub(super) fn as_stored(mut failure: Failure) -> Failure {
    if failure.kind == FailureKind::TestChange {
        failure.kind = FailureKind::WeakenedTests;
    }
    failure
}

fn dispute_of(attempt: &Session) -> String {
    match (&attempt.failure, judges::words_of(attempt)) {
        (Some(failure), _) => failure.summary.clone(),
        (None, Some(words)) => format!("its agent disputes a test: {words}"),
        (None, None) => "its agent disputes a test".into(),
    }
}

fn objection(reader: &Session) -> Failure {
    let said = &reader.said;
    let mut reasons = said.findings.iter().chain(&said.summary);
    let reason = reasons.next().map_or("it gave no reason", String::as_str);
    Failure {
        kind: FailureKind::Objection,
        summary: format!("a second reader objects: {}", text::one_line(reason, 400)),
        output: said.findings.get(1..).unwrap_or_default().join("\n"),
    }
}
