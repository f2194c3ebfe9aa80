//! The journal's sessions in the scheduler's terms.

use checkpoints::journal::{Outcome, Session, Stage};
use job::account;
use scheduler::{Closing, RecordStage, SessionRecord, UnitId};

pub fn of(session: &Session, unit: Option<UnitId>) -> SessionRecord {
    SessionRecord {
        unit,
        stage: match session.stage {
            Stage::Started => RecordStage::Started,
            Stage::Collected => RecordStage::Collected,
            Stage::Closed | Stage::Recorded => RecordStage::Closed(closing(session)),
        },
        step: session.step,
        next_step: session.next_step,
        spend: account::spend(session),
        workspace: session.workspace,
        work: session.work.as_ref().map(|work| work.head),
        landing: session.landing.as_ref().map(|it| it.commit),
        contested: session.lost_race.clone().unwrap_or_default(),
    }
}

fn closing(session: &Session) -> Closing {
    match session.outcome {
        Outcome::Landed => Closing::Landed,
        Outcome::Dropped => Closing::Dropped,
        Outcome::Asked => Closing::Asked,
        Outcome::SentBack => Closing::SentBack,
        Outcome::Examined | Outcome::Disputed | Outcome::Suspect | Outcome::Reviewed => {
            Closing::HandedOn
        }
        Outcome::Failed if session.step.is_examiners() => Closing::Discarded,
        _ if session.lost_race.is_some() => Closing::LostRace,
        _ if session.exhausted => Closing::Exhausted,
        _ if session.costs_attempt => Closing::Charged,
        _ => Closing::Free,
    }
}

/// How a session that has just ended went. A rejected review is the caller's to describe.
pub fn outcome(session: &Session, limit_resets_at: Option<u64>) -> scheduler::Outcome {
    match session.outcome {
        Outcome::Unproven
        | Outcome::Landed
        | Outcome::Examined
        | Outcome::Suspect
        | Outcome::Reviewed => scheduler::Outcome::Work,
        Outcome::Disputed => scheduler::Outcome::Disputed,
        Outcome::Failed => scheduler::Outcome::Failed(session.failure.clone().unwrap_or_default()),
        Outcome::Asked if session.said.is_unneeded => scheduler::Outcome::Unneeded,
        Outcome::Asked => scheduler::Outcome::Asked,
        Outcome::SentBack | Outcome::Interrupted | Outcome::OutOfRoom | Outcome::Dropped => {
            scheduler::Outcome::Unfinished
        }
        Outcome::RateLimited => scheduler::Outcome::Limited {
            until: limit_resets_at,
        },
        Outcome::Unavailable => scheduler::Outcome::Unavailable,
        Outcome::Refused => scheduler::Outcome::Refused,
    }
}

pub fn has_changes(session: &Session) -> bool {
    let work = session.work.as_ref();
    work.is_some_and(|work| work.head != work.base)
}
