//! What Temporal asks of a worker: do a task, or pick it up again.

use std::sync::Arc;

use anyhow::anyhow;
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};

use super::TemporalLink;
use crate::protocol::{FleetTicket, Reply, SentKind, WorkflowState};
use crate::worker::{RemoteTask, Worker};

#[derive(Clone)]
pub struct Activities {
    pub worker: Arc<Worker>,
    pub link: TemporalLink,
}

#[activities]
impl Activities {
    #[activity(name = "driver-perform-v1")]
    pub async fn perform(
        self: Arc<Self>,
        ctx: ActivityContext,
        ticket: FleetTicket,
    ) -> Result<Option<Reply>, ActivityError> {
        let task = self.worker.begin(ticket, None);
        self.attend(&ctx, &task).await
    }

    /// `None` if this worker no longer has it.
    #[activity(name = "driver-rejoin-v1")]
    pub async fn rejoin(
        self: Arc<Self>,
        ctx: ActivityContext,
        ticket: FleetTicket,
    ) -> Result<Option<Reply>, ActivityError> {
        match self.worker.find(&ticket) {
            Some(task) => self.attend(&ctx, &task).await,
            None => Ok(None),
        }
    }
}

impl Activities {
    /// Holds the slot until the task has ended, even if the server has written the activity off.
    async fn attend(
        &self,
        ctx: &ActivityContext,
        task: &RemoteTask,
    ) -> Result<Option<Reply>, ActivityError> {
        let beating = async {
            loop {
                let beat = task.beat();
                let has_begun = beat.has_begun;
                let _ = ctx.record_heartbeat(beat).await;
                tokio::select! {
                    () = tokio::time::sleep(task.ticket.pulse()) => {}
                    () = task.begun(), if !has_begun => {}
                }
            }
        };
        let heeding = async {
            ctx.cancelled().await;
            self.link.stop_if_unwanted(task).await;
            std::future::pending().await
        };
        let reply = tokio::select! {
            reply = task.reply() => reply,
            () = beating => None,
            () = heeding => None,
        };
        // A stopped check is reported as an error, so that another worker gets it.
        reply
            .map(Some)
            .ok_or_else(|| anyhow!("it was stopped").into())
    }
}

impl TemporalLink {
    /// The SDK also cancels an activity that has only timed out, and a paid session outlives that.
    pub(super) async fn stop_if_unwanted(&self, task: &RemoteTask) {
        if task.ticket.kind == SentKind::Check {
            return task.cancel.cancel();
        }
        loop {
            match self.state(&task.ticket).await {
                Ok(WorkflowState::Closed { .. } | WorkflowState::Forgotten) => break,
                Ok(WorkflowState::Taken { is_recalled, .. }) if is_recalled => break,
                _ => tokio::time::sleep(task.ticket.pulse()).await,
            }
        }
        task.cancel.cancel();
    }
}
