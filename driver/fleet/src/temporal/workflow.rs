//! The workflow of one task.

use std::time::Duration;

use temporalio_common::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::{
    ActivityCancellationType, ActivityExecutionError, ActivityOptions, WorkflowContext,
    WorkflowResult,
};

use super::activities::Activities;
use crate::protocol::{Beat, FleetTicket, SentKind, WorkflowEnd};

/// A check costs nothing but time, so any worker may try it again.
const CHECK_ATTEMPTS: u32 = 5;
/// After an outage, the SDK waits up to ten seconds before it polls again.
const LEAST_TIME_TO_RETURN: Duration = Duration::from_secs(15);

#[workflow]
#[derive(Default)]
pub struct TaskWorkflow;

#[workflow_methods]
impl TaskWorkflow {
    /// A session starts once. If its heartbeats stop, as when the server was down or the worker
    /// restarted, that same worker is asked whether it still has it.
    #[run(name = "driver-errand-v1")]
    pub async fn run(
        ctx: &mut WorkflowContext<Self>,
        ticket: FleetTicket,
    ) -> WorkflowResult<WorkflowEnd> {
        let mut result = ctx
            .execute_activity(Activities::perform, ticket.clone(), options(&ticket, None))
            .await;
        let mut last = None;
        loop {
            let beat = match result {
                Ok(Some(reply)) => return Ok(WorkflowEnd::Replied(reply)),
                Ok(None) => None,
                Err(error) => last_beat(&error),
            };
            let (Some(beat), SentKind::Session) = (beat, ticket.kind) else {
                return Ok(WorkflowEnd::Lost(last));
            };
            let options = options(&ticket, Some(beat.own_queue.clone()));
            last = Some(beat);
            result = ctx
                .execute_activity(Activities::rejoin, ticket.clone(), options)
                .await;
        }
    }
}

fn last_beat(error: &ActivityExecutionError) -> Option<Beat> {
    error.as_timeout()?.last_heartbeat_details().ok()?
}

fn options(ticket: &FleetTicket, own_queue: Option<String>) -> ActivityOptions {
    let attempts = match ticket.kind {
        SentKind::Session => 1,
        SentKind::Check => CHECK_ATTEMPTS,
    };
    let time_to_return = ticket.patience.max(LEAST_TIME_TO_RETURN);
    ActivityOptions::with_start_to_close_timeout(ticket.time_limit)
        .heartbeat_timeout(ticket.patience)
        .retry_policy(RetryPolicy::builder().maximum_attempts(attempts).build())
        .cancellation_type(ActivityCancellationType::WaitCancellationCompleted)
        .do_not_eagerly_execute(true)
        .maybe_schedule_to_start_timeout(own_queue.is_some().then_some(time_to_return))
        .maybe_task_queue(own_queue)
        .build()
}
