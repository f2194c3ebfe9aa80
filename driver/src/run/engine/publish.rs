//! Under `--ci`: handing each new state of the job to the publisher, and heeding its troubles.

use anyhow::Result;

use super::Engine;
use crate::exit::{Code, Refusal};
use crate::work::job_folder;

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
