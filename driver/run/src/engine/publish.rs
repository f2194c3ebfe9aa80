//! Under `--ci`: handing each new state of the job to the publisher, and heeding its troubles.

use anyhow::Result;
use base::exit::{Code, Refusal};
use scheduler::UnitId;
use work::job_folder;

use super::Engine;
use crate::intents::Intent;

impl Engine<'_> {
    /// Has the job pushed if a session has had its verdict since the last time.
    pub(super) fn publish(&mut self) -> Result<()> {
        let is_due = std::mem::take(&mut self.is_unpublished);
        let Some(publisher) = self.publisher.clone().filter(|_| is_due) else {
            return Ok(());
        };
        self.flush()?;
        self.read_edits()?;
        job_folder::keep_carried(&self.cx)?;
        let is_accepted = self.intake.disputed.is_empty() && self.intake.unusable.is_none();
        publisher.submit(publisher.snapshot(
            &self.cx.project,
            &self.cx.journal,
            is_accepted.then_some(&self.books.latest),
            Some(self.target.head),
        )?);
        Ok(())
    }

    /// For an irreversible unit: notes that it is about to start, ready to be pushed.
    pub(super) fn declare_intent(&mut self, id: UnitId) -> Result<Option<Intent>> {
        let unit = self.plan.unit(id);
        let Some(publisher) = self.publisher.clone() else {
            return Ok(None);
        };
        if unit.irreversible.is_none() || !self.troubles.is_empty() {
            return Ok(None);
        }
        let intent = Intent::declare(&self.cx, &unit, publisher)?;
        self.is_unpublished = true;
        let published = self.publish();
        if published.is_err() || !self.troubles.is_empty() {
            intent.withdraw(&self.cx)?;
            return published.map(|()| None);
        }
        Ok(Some(intent))
    }

    pub(super) fn heed_publisher(&mut self) {
        let Some(publisher) = &self.publisher else {
            return;
        };
        let running_out = publisher.claim_is_running_out().then(|| {
            Refusal::new(
                Code::Busy,
                "this run could not renew its claim on the job in time",
                "check the network, or raise --claim-time",
            )
        });
        match publisher.trouble().or(running_out) {
            Some(why) if self.troubles.contains(&why) => {}
            // Another trigger may be starting the same units.
            Some(why) if why.code == Code::Busy => self.abort(why),
            Some(why) if self.troubles.is_empty() => self.drain(why),
            _ => {}
        }
    }
}
