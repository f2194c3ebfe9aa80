//! The worker's side of Temporal: polling, heartbeats and cancellation.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::runtime::{PollerBehavior, RuntimeOptions};
use temporalio_sdk::{Runtime, WorkerOptions};

use super::TemporalLink;
use super::activities::Activities;
use super::workflow::TaskWorkflow;
use crate::protocol::{SentKind, VERSION};
use crate::worker::Worker;

/// Below any ticket's pulse, so that the pulse alone sets the rate.
const HEARTBEAT_THROTTLE: Duration = Duration::from_millis(200);
const WORKFLOW_SLOTS: usize = 16;
const POLLERS: usize = 2;
/// For the last replies to reach the server. One that does not is found on the remote.
const TIME_TO_SIGN_OFF: Duration = Duration::from_secs(5);

impl TemporalLink {
    /// Until the worker is closing and its tasks have ended.
    pub async fn serve(&self, worker: Arc<Worker>) -> Result<()> {
        for task in worker.remote_tasks() {
            let link = self.clone();
            tokio::spawn(async move {
                tokio::select! {
                    _ = task.reply() => {}
                    () = link.stop_if_unwanted(&task) => {}
                }
            });
        }
        let quiet = RuntimeOptions::builder().heartbeat_interval(None).build();
        let runtime = Runtime::from_current_tokio(quiet.map_err(anyhow::Error::msg)?)?;
        let activities = Activities {
            worker: Arc::clone(&worker),
            link: self.clone(),
        };
        let own_slots = worker.slots + worker.remote_tasks().len();
        let queues = [
            (SentKind::Session.task_queue(&worker.queue), worker.slots),
            (
                SentKind::Check.task_queue(&worker.queue),
                worker.check_slots,
            ),
            (worker.own_queue.clone(), own_slots),
        ];
        let mut pollers = Vec::new();
        for (queue, slots) in queues {
            let options = options(&worker, queue, slots, activities.clone())?;
            let poller = temporalio_sdk::Worker::new(&runtime, self.client.clone(), options)?;
            pollers.push(poller);
        }
        let stops: Vec<_> = pollers.iter().map(|it| it.shutdown_handle()).collect();
        let polling = futures::future::try_join_all(pollers.iter_mut().map(|it| it.run()));
        let closing = async {
            worker.closing.cancelled().await;
            stops.iter().for_each(|stop| stop());
            worker.idle().await;
            tokio::time::sleep(TIME_TO_SIGN_OFF).await;
        };
        tokio::select! {
            polled = polling => drop(polled.map_err(|error| self.refusal(&super::root_cause(error)))?),
            () = closing => {}
        }
        worker.idle().await;
        Ok(())
    }
}

fn options(
    worker: &Worker,
    queue: String,
    slots: usize,
    activities: Activities,
) -> Result<WorkerOptions> {
    let tuner = TunerHolder::builder()
        .activity_task_slot_supplier(FixedSizeSlotSupplier::new(slots))
        .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(WORKFLOW_SLOTS))
        .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(1))
        .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1))
        .build();
    let is_own = queue == worker.own_queue;
    let mut options = WorkerOptions::new(queue)
        .register_activities(activities)
        .client_identity_override(worker.name.clone())
        // The default is a hash of the whole program, taken at each start.
        .deployment_options(WorkerDeploymentOptions::from_build_id(VERSION.into()))
        // A cached workflow would wait for its worker, which may be the one that was lost.
        .max_cached_workflows(0)
        .max_heartbeat_throttle_interval(HEARTBEAT_THROTTLE)
        .workflow_task_poller_behavior(PollerBehavior::SimpleMaximum(POLLERS))
        .activity_task_poller_behavior(PollerBehavior::SimpleMaximum(POLLERS))
        .tuner(tuner)
        .build();
    if !is_own {
        options.register_workflow::<TaskWorkflow>()?;
    }
    Ok(options)
}
