//! Between two runs: the real `recover`, given the simulated journal and git.

use shiftwork_scheduler::{
    ClaimFate, ClaimedUnit, Closing, FailureKind, Fate, GitFacts, Oid, RecordStage, Scope,
    SessionRecord, Start, UnitId, UnitState, Verdict, judge_claim, recover,
};

use crate::chance::{LIST, members};
use crate::invariants::require;
use crate::world::{MOST_PLANNED_UNITS, Row, World};

fn closing(row: &Row, verdict: &Verdict) -> Closing {
    match verdict {
        Verdict::Landed { .. } => Closing::Landed,
        Verdict::Dropped => Closing::Dropped,
        Verdict::Asked | Verdict::Escalated(_) => Closing::Asked,
        Verdict::SentBack => Closing::SentBack,
        Verdict::HandedOn | Verdict::Suspect | Verdict::Disputed(_) => Closing::HandedOn,
        Verdict::Discarded { .. } => Closing::Discarded,
        Verdict::LostRace { .. } => Closing::LostRace,
        _ if !row.costs_attempt => Closing::Free,
        Verdict::Failed { last: true, .. } | Verdict::CutOff => Closing::Exhausted,
        _ => Closing::Charged,
    }
}

fn work_of(id: usize) -> Oid {
    crate::repository::numbered(usize::MAX - id)
}

impl World {
    pub fn records(&self) -> Vec<SessionRecord> {
        let record = |(id, row): (usize, &Row)| SessionRecord {
            unit: Some(UnitId(row.unit)),
            stage: match &row.verdict {
                Some(verdict) => RecordStage::Closed(closing(row, verdict)),
                None if row.is_collected => RecordStage::Collected,
                None if row.process.is_some() => RecordStage::Started,
                None => RecordStage::Unlaunched,
            },
            step: row.step,
            next_step: row.next_step,
            spend: row.spend_at(self.now),
            workspace: row.workspace,
            work: row.is_collected.then(|| work_of(id)),
            landing: row.intent,
            contested: match &row.verdict {
                Some(Verdict::LostRace { contested, .. }) => contested.clone(),
                _ => Vec::new(),
            },
        };
        self.rows.iter().enumerate().map(record).collect()
    }

    fn git_facts(&self) -> GitFacts {
        let kept = (0..self.rows.len()).filter(|id| !self.rows[*id].lost_its_work);
        let on_branch = self.repository.history(self.repository.branch);
        GitFacts {
            present: kept.map(work_of).collect(),
            landed: on_branch.collect(),
        }
    }

    /// False if the run is refused.
    pub fn judge_claims(&mut self) -> bool {
        if self.config.scope == Scope::HandIns {
            return true;
        }
        for unit in self.ids() {
            if self.state(unit) != UnitState::Claimed {
                continue;
            }
            let clocked_out = self.clocked_out.get(&unit).copied();
            let claim = ClaimedUnit {
                was_clocked_out: clocked_out.is_some(),
                began_at: Some(crate::repository::numbered(0)),
                was_clocked_in: true,
                must_hold: true,
            };
            let is_checked = claim.checked_against(self.repository.branch).is_some();
            require!(
                nothing_is_built_on_unchecked_commits,
                is_checked == clocked_out.is_some(),
                "{unit:?} is checked at the start: {is_checked}"
            );
            let Some(kind) = clocked_out else {
                continue;
            };
            let fate = judge_claim(kind.map(|kind| self.failure(kind)));
            let is_refused = matches!(fate, ClaimFate::Refuse(_));
            require!(
                nothing_is_built_on_unchecked_commits,
                is_refused == kind.is_some_and(|kind| kind != FailureKind::Check),
                "{unit:?} fails with {kind:?}, and is refused: {is_refused}"
            );
            match fate {
                ClaimFate::Confirm => {
                    require!(
                        done_is_proven,
                        !self.false_claims.contains(&unit),
                        "the false claim of {unit:?} is confirmed"
                    );
                    self.set_state(unit, UnitState::Done);
                }
                ClaimFate::Reopen(_) => self.reopen(unit),
                ClaimFate::Refuse(_) => return false,
            }
        }
        true
    }

    pub fn restart(&mut self) -> Start {
        for row in self.rows.iter_mut().filter(|row| row.is_collected) {
            row.lost_its_work |= self.random.percent(self.trouble / 5);
        }
        self.write_checkpoint();
        let fates = recover(&self.units, &self.records(), &self.git_facts());
        for (id, fate) in fates.into_iter().enumerate() {
            self.meet_fate(id, fate);
        }
        self.write_checkpoint();
        let tip = self.repository.branch;
        Start {
            units: self.units.clone(),
            width: self.units.len(),
            history: self.records(),
            gate_binds: !(self.config.has_gate && self.repository.node(tip).gate_red),
            tip,
            waiting: self.random.percent(10),
            fallbacks: [(LIST, members(LIST))].into(),
            paused: self.paused.clone(),
            occupant: self.occupant,
            planning_allowance: MOST_PLANNED_UNITS - self.planned_units,
        }
    }

    fn meet_fate(&mut self, id: usize, fate: Fate) {
        let row = self.rows[id].clone();
        let unit = UnitId(row.unit);
        match fate {
            Fate::Settled => {}
            Fate::Resume => {
                let is_of_use = !row.lost_its_work && !self.units[row.unit].state.is_finished();
                require!(rules_hold_still, is_of_use, "session {id} is resumed");
                return;
            }
            Fate::Forget => {
                let is_free = row.process.is_none() && id + 1 == self.rows.len();
                require!(
                    nothing_paid_for_is_lost,
                    is_free,
                    "session {id} is forgotten"
                );
                self.rows.pop();
                self.sessions[row.unit].pop();
                return;
            }
            Fate::Landed => {
                let commit = row.intent.expect("a landing has its intent");
                let has_landed = self.repository.is_on_branch(commit);
                require!(
                    done_is_proven,
                    has_landed,
                    "{commit:?} is not on the branch"
                );
                let gate_red = self.repository.node(commit).gate_red;
                self.close(id, Verdict::Landed { commit, gate_red });
                self.adopt_proposal(id);
            }
            Fate::CutOff => {
                require!(
                    only_attempts_and_objections_use_attempts,
                    row.step.is_attempt(),
                    "session {id} is cut off"
                );
                self.close(id, Verdict::CutOff);
            }
            Fate::Abandon | Fate::WriteOff => {
                let is_useless = row.lost_its_work || self.units[row.unit].state.is_finished();
                require!(
                    nothing_paid_for_is_lost,
                    is_useless,
                    "session {id} is abandoned"
                );
                if let Some(process) = &mut self.rows[id].process {
                    process.ends = process.ends.min(self.now);
                }
                self.close(id, Verdict::Dropped);
                self.refund_attempts(unit);
                // The unit keeps the state that the checkpoint has.
                self.rows[id].in_checkpoint = true;
            }
        }
        self.write_ledger(id);
    }
}
