//! What a unit's earlier sessions mean for its next step.

use anyhow::Result;
use checkpoints::job::{Role, Unit};
use checkpoints::journal::{Journal, Opinion, Outcome, Session, Step};
use checkpoints::settings::Settings;
use repo::git::Oid;

/// The unit as the session of this step sees it. An examiner or a second reader has a role of its
/// own, but runs the unit's code, and so does that where the unit would.
pub fn unit_for(unit: &Unit, step: Step, settings: &Settings) -> Unit {
    // A unit that is open again is not held to the tests that landed with it before.
    let unit = Unit {
        exam_checks: Vec::new(),
        ..unit.clone()
    };
    let role = match step {
        Step::Work | Step::Reproof => return unit,
        Step::Exam | Step::Ruling => Role::Examiner,
        Step::Reading => Role::Reviewer,
    };
    let queue = settings.role(role).queue.as_deref();
    Unit {
        role,
        sandbox: settings.sandbox_choice(&unit).cloned(),
        queue: queue.or(settings.queue_for(&unit)).map(String::from),
        ..unit
    }
}

/// A unit's sessions since it last landed, oldest first.
pub struct UnitHistory(pub Vec<Session>);

impl UnitHistory {
    pub fn read(journal: &Journal, unit: &str) -> Result<Self> {
        let mut sessions = journal.sessions_of(unit)?;
        let landed = sessions
            .iter()
            .rposition(|it| it.outcome == Outcome::Landed);
        sessions.drain(..landed.map_or(0, |last| last + 1));
        Ok(Self(sessions))
    }

    /// The sessions of which one of this step may be told. Examiners know the hidden tests, so their
    /// words reach only other examiners.
    pub fn known_to(&self, step: Step) -> Vec<Session> {
        let is_known = |it: &&Session| it.step.is_examiners() == step.is_examiners();
        self.0.iter().filter(is_known).cloned().collect()
    }

    /// The commit of the tests that the unit's work must pass.
    pub fn exam(&self) -> Option<Oid> {
        let mut latest_first = self.0.iter().rev();
        latest_first
            .find(|it| it.outcome == Outcome::Examined)?
            .exam
    }

    pub fn last_attempt(&self) -> Option<&Session> {
        self.0.iter().rfind(|it| it.step.is_attempt())
    }

    /// The last attempt, if it has passed its checks or would with a change to a test.
    pub fn finished_work(&self) -> Option<&Session> {
        let is_finished = |it: &&Session| it.outcome == Outcome::Suspect || it.failure.is_some();
        self.last_attempt().filter(is_finished)
    }

    /// The session of this step that has judged the latest work.
    pub fn judge_of_work(&self, step: Step) -> Option<&Session> {
        let latest_first = self.0.iter().rev();
        let mut since_work = latest_first.take_while(|it| it.step != Step::Work);
        since_work.find(|it| it.step == step)
    }

    pub fn is_approved_in(&self, step: Step) -> bool {
        self.judge_of_work(step).is_some_and(|it| {
            let has_ended_well = matches!(it.outcome, Outcome::Examined | Outcome::Reviewed);
            has_ended_well && it.said.verdict == Some(Opinion::Approve)
        })
    }
}
