//! Making sure that a check which fails without the work did not just collide with something else,
//! as at a database or a port that the job does not name in `exclusive`.
//!
//! Running every such check again alone would have each landing wait for all sessions. So a failure
//! is believed if it ran alone, or if the work explains it. Any other is run again, now that the
//! unit's session is over and the check has just passed. Only if that leaves a doubt is it run alone.

use anyhow::Result;
use checkpoints::journal::CheckRun;
use guard::collision;
use job::checks::Probe;
use work::check::{CachePolicy, CheckTarget, Try};
use work::{limiter, test_results};

use crate::guarded::CandidateCheck;

impl CandidateCheck<'_> {
    /// The run to believe in place of `first`, which ran on `target`. `None` if there is none.
    pub(crate) async fn confirm(
        &self,
        first: CheckRun,
        target: CheckTarget,
    ) -> Result<Option<CheckRun>> {
        let cx = self.cx;
        let is_sure =
            |run: &CheckRun| run.passed || cx.limiter.true_failures.lock().contains(&run.id);
        if is_sure(&first) || self.explains(&first)? {
            return Ok(Some(first));
        } else if let Some(later) = cx.history.check_on(&first.inputs)?.filter(is_sure) {
            return Ok(Some(later));
        }
        let again = async |is_alone| {
            let cache_policy = CachePolicy {
                is_alone,
                time_limit: first
                    .timed_out
                    .then(|| limiter::patience(self.run.duration_ms)),
                ..CachePolicy::default()
            };
            let target = CheckTarget {
                commit: first.commit,
                cache_policy,
                ..target.clone()
            };
            self.run_on(&target, Try::First).await
        };
        let results = |run| test_results::load(cx, run).unwrap_or_default();
        let second = again(false).await?;
        let believed = match &second {
            // It hangs without the work, both times.
            None if first.timed_out => Some(first.clone()),
            Some(run) if is_sure(run) => second.clone(),
            Some(run)
                if run.exit_code == first.exit_code
                    && collision::repeats(
                        &results(&first),
                        &results(run),
                        &self.check.describe(),
                    ) =>
            {
                second.clone()
            }
            _ => again(true).await?,
        };
        let failed = believed.iter().filter(|run| !run.passed);
        (cx.limiter.true_failures.lock()).extend(failed.map(|run| run.id.clone()));
        Ok(believed)
    }

    fn explains(&self, failed: &CheckRun) -> Result<bool> {
        let Probe::Shell(command) = &self.check.probe else {
            return Ok(false);
        };
        let objects = &self.cx.project.repo.objects;
        let mut changes = objects.changes(failed.commit, self.candidate.commit)?;
        changes.retain(|change| change.old.is_none() || change.new.is_none());
        let files = Vec::from_iter(changes.into_iter().map(|change| change.path));
        let run = test_results::load(self.cx, failed).unwrap_or_default();
        Ok(collision::is_explained(
            &run,
            command,
            &self.check.workdir,
            &files,
        ))
    }
}
