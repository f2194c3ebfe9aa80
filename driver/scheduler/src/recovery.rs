//! What becomes of the sessions that earlier runs have left.
//!
//! [`recover`] gives each session its [`Fate`]. Once the caller has carried those out, the same
//! records are the [`history`](crate::Start::history) from which the next run starts.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Oid, Spend, Step, Unit, UnitId, UnitState};

/// One session, as the journal and its task's folder show it.
#[derive(Clone, Debug)]
pub struct SessionRecord {
    /// `None` if the job no longer has its unit.
    pub unit: Option<UnitId>,
    pub stage: RecordStage,
    pub step: Step,
    /// The unit's step after it. With `None`, work follows an attempt, and any other step is
    /// taken again.
    pub next_step: Option<Step>,
    pub spend: Spend,
    /// The workspace that the session ran in. It stays set after the session has left.
    pub workspace: Option<usize>,
    /// The head of its collected work.
    pub work: Option<Oid>,
    /// The commit that a run set out to land for it.
    pub landing: Option<Oid>,
    /// The paths over which its work lost a race.
    pub contested: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordStage {
    /// It was recorded, but its process never began.
    Unlaunched,
    /// The session was on a fleet's worker, which a person has given up for lost.
    GivenUp,
    /// It may be running, and its work is in its workspace only.
    Started,
    /// It has ended, and has no verdict yet.
    Collected,
    Closed(Closing),
}

/// A session's verdict, as far as later runs care.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closing {
    Landed,
    Dropped,
    Asked,
    SentBack,
    /// It passed the unit on to another step.
    HandedOn,
    /// Its examiner's tests were no use.
    Discarded,
    LostRace,
    /// It failed, and that still costs an attempt.
    Charged,
    /// It used the unit's last attempt.
    Exhausted,
    /// It was postponed, or its failure was refunded.
    Free,
}

/// What git says of the commits that open sessions name.
#[derive(Clone, Debug, Default)]
pub struct GitFacts {
    /// Those that the repository has.
    pub present: BTreeSet<Oid>,
    /// Those that are on the job's branch.
    pub landed: BTreeSet<Oid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It has its verdict already.
    Settled,
    /// The branch moved before the run died. Close it as landed.
    Landed,
    /// The next run picks it up.
    Resume,
    /// It did nothing and cost nothing. Delete its record.
    Forget,
    /// Close the session as it is, so that its cost counts.
    WriteOff,
    /// Nothing can come of it. End its process, and close it.
    Abandon,
    /// Its work is lost, but it may have taken effect. Close it as the unit's last attempt.
    CutOff,
}

/// One fate for each of `records`, which are oldest first.
pub fn recover(units: &[Unit], records: &[SessionRecord], git: &GitFacts) -> Vec<Fate> {
    let latest: BTreeMap<_, _> = records.iter().map(|it| it.unit).zip(0..).collect();
    let mut fates = Vec::with_capacity(records.len());
    for (place, record) in records.iter().enumerate() {
        let is_latest = latest[&record.unit] == place;
        let waiting_unit = record
            .unit
            .map(|id| &units[id.0])
            .filter(|unit| is_latest && wants_work(unit));
        fates.push(fate_of(record, waiting_unit, git));
    }
    fates
}

fn wants_work(unit: &Unit) -> bool {
    !unit.state.is_finished() && unit.state != UnitState::Exhausted
}

fn fate_of(record: &SessionRecord, waiting_unit: Option<&Unit>, git: &GitFacts) -> Fate {
    let has_landed = (record.landing.as_ref()).is_some_and(|it| git.landed.contains(it));
    let has_work = (record.work.as_ref()).is_some_and(|it| git.present.contains(it));
    match (record.stage, waiting_unit) {
        (RecordStage::Closed(_), _) => Fate::Settled,
        _ if has_landed => Fate::Landed,
        (RecordStage::Unlaunched, _) => Fate::Forget,
        (RecordStage::GivenUp, _) => Fate::WriteOff,
        (RecordStage::Started, Some(_)) => Fate::Resume,
        (RecordStage::Collected, Some(_)) if has_work => Fate::Resume,
        (RecordStage::Collected, Some(unit))
            if unit.is_irreversible && record.step.is_attempt() =>
        {
            Fate::CutOff
        }
        (RecordStage::Started | RecordStage::Collected, _) => Fate::Abandon,
    }
}

impl SessionRecord {
    /// The workspace that holds its work. A collected session has left its workspace, and another
    /// session may be in it now.
    pub(crate) fn owned_workspace(&self) -> Option<usize> {
        match self.stage {
            RecordStage::Started => self.workspace,
            _ => None,
        }
    }
}
