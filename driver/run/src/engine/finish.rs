//! The end of a run: closing the job store, and saying why it stopped.

use std::sync::Arc;

use anyhow::Result;
use base::exit::Refusal;
use checkpoints::job::{Job, Status};
use job::remarks;
use scheduler::Reason;

use super::Engine;
use crate::ending::{self, Stop};
use crate::job_store::Edit;
use crate::reasons::EndedRun;
use crate::{RESTING, preflight, recover};

impl Engine<'_> {
    pub(super) async fn finish(mut self, reasons: Vec<Reason>) -> Stop {
        self.tasks.cancel_all().await;
        self.display.finish();
        let closed = self.close_job_store(reasons.is_empty()).await;
        let mut refusals = std::mem::take(&mut self.details.troubles);
        // A signal that arrives once the job is finished is not a reason to stop.
        refusals.retain(|refusal| !reasons.is_empty() || (refusal.code as u8) < 128);
        let run = EndedRun {
            cx: &self.cx,
            options: self.options,
            job: &self.job_store.latest,
            branch: &self.lander.target.branch,
            plan: &self.plan,
            scheduler: &self.scheduler,
            details: &self.details,
        };
        refusals.extend(closed.err().map(|error| ending::refusal_of(&error)));
        refusals.extend(self.lander.target.refusal(&self.cx.project));
        refusals.extend(self.intake.unusable.iter().map(|problems| {
            Refusal::needs_person(
                format!("the job file cannot be used as it is now:\n{problems}"),
                "mend it; the journal keeps what the file lacks",
            )
        }));
        let mut to_explain = reasons.clone();
        if reasons.contains(&Reason::RecheckFailed) {
            let broken = self.broken_by_reverts(&self.details.recheck_failures);
            to_explain.retain(|reason| *reason != Reason::RecheckFailed || broken.is_empty());
            refusals.extend(broken);
        }
        refusals.extend(run.explain_all(&to_explain));
        let done = |next| match run.success_summary() {
            Ok(summary) => Stop::done(summary, next),
            Err(error) => Stop::of_error(&error, self.options),
        };
        let mut stop = match (&reasons[..], refusals.is_empty()) {
            ([], true) => done(None),
            ([Reason::Skipped], true) => done(Some(self.options.again(&[]))),
            (_, true) => Stop::because(
                vec![Refusal::needs_person("a session was left to collect", "")],
                self.options,
            ),
            _ => Stop::because(refusals, self.options),
        };
        // Only the next run is refused for these, so they change no exit code.
        if !self.intake.disputed.is_empty() {
            let disputed = ending::disputed(&self.intake.disputed, self.options);
            stop.reasons.push(disputed.into());
        }
        if reasons.contains(&Reason::HandInsOnly) {
            return stop;
        }
        let next = match stop.next {
            Some(_) => format!(
                "{}; see `driver status`",
                stop.summary.trim_end_matches('.')
            ),
            None => "nothing is left to do".into(),
        };
        self.job_store.note(Edit::NextAction(next));
        let _ = self.job_store.flush();
        stop
    }

    /// Nothing is in progress once the run has ended.
    fn clear_in_progress(&mut self) -> Result<()> {
        self.flush()?;
        let job = Arc::clone(&self.job_store.latest);
        for unit in &job.units {
            if unit.status == Status::InProgress
                && let Some(id) = self.plan.id_of(&unit.id)
                && let Status::Todo | Status::InProgress =
                    self.plan.status_of(&self.plan.unit(id), &self.scheduler)
            {
                self.set_status(id, Status::Todo);
            }
        }
        Ok(())
    }

    async fn close_job_store(&mut self, is_complete: bool) -> Result<()> {
        // Work that awaits proof stays open, but what it cost is counted now.
        for session in self.open.values() {
            self.job_store.account_for(session)?;
        }
        if let Some(fleet) = &self.cx.fleet {
            fleet.sweep(&self.cx, is_complete).await;
        }
        self.job_store.sync_ledger()?;
        self.clear_in_progress()?;
        if self.lander.target.held.is_some() {
            self.lander.target.reconcile(&self.cx.project)?;
        }
        // Work that waits under the held ref is not merged with the user's changes yet, so its
        // recheck is not final.
        if is_complete && self.lander.target.held.is_none() {
            let job = Job {
                units: self.plan.units_now(&self.scheduler),
                ..Job::default()
            };
            self.job_store.note(Edit::Retro(remarks::recheck_passed(
                &job,
                &self.scheduler.tip().to_string(),
            )));
        }
        self.note_head();
        self.flush()?;
        self.read_edits()?;
        if self.intake.unusable.is_none() {
            recover::apply_commands(&mut self.job_store)?;
            let is_resting = self.cx.paths.task_folders().len() <= self.open.len();
            self.cx
                .journal
                .set_fact(RESTING, is_resting.then_some(&true))?;
        }
        self.tidy()?;
        let cx = Arc::clone(&self.cx);
        crate::housekeeping::prune_logs(&cx.paths, cx.project.settings.max_log_bytes);
        if !preflight::sandboxes(&cx.project, &self.plan.all()).is_empty() {
            cx.remove_containers(|_| false).await?;
        }
        Ok(())
    }
}
