//! The transport. Only this folder knows Temporal's SDK.

mod activities;
mod serve;
mod workflow;

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use base::exit::Refusal;
use base::{clock, text};
use temporalio_client::envconfig::LoadClientConfigProfileOptions;
use temporalio_client::errors::{
    WorkflowGetResultError, WorkflowInteractionError, WorkflowStartError,
};
use temporalio_client::tonic::{Code, IntoRequest, Status};
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, WorkflowExecutionStatus, WorkflowHandle,
    WorkflowIdConflictPolicy, WorkflowIdReusePolicy, WorkflowStartOptions,
};
use temporalio_common::envconfig::load_client_config_profile;
use temporalio_common::protos::temporal::api::enums::v1::{
    PendingActivityState, PendingWorkflowTaskState, TaskQueueType,
};
use temporalio_common::protos::temporal::api::taskqueue::v1::TaskQueue;
use temporalio_common::protos::temporal::api::workflowservice::v1::{
    DescribeNamespaceRequest, DescribeTaskQueueRequest,
};

use self::workflow::TaskWorkflow;
use super::protocol::{FleetTicket, WorkflowEnd, WorkflowState};

const CONNECT_LIMIT: Duration = Duration::from_secs(20);
/// A live worker asks for work at least once a minute.
const LONGEST_POLL: Duration = Duration::from_secs(90);

#[derive(Clone)]
pub struct TemporalLink {
    client: Client,
    address: String,
}

pub enum TemporalError {
    Unreachable,
    Refused(String),
}

impl From<Status> for TemporalError {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::Unauthenticated
            | Code::PermissionDenied
            | Code::InvalidArgument
            | Code::NotFound
            | Code::Unimplemented => Self::Refused(status.message().to_owned()),
            _ => Self::Unreachable,
        }
    }
}

/// `None` for a workflow that is closed or forgotten.
fn if_found<T>(result: Result<T, WorkflowInteractionError>) -> Result<Option<T>, TemporalError> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(WorkflowInteractionError::NotFound(_)) => Ok(None),
        Err(WorkflowInteractionError::Rpc(status)) => Err(status.into()),
        Err(other) => Err(TemporalError::Refused(other.to_string())),
    }
}

fn refusal(address: &str, words: &str) -> Refusal {
    Refusal::needs_person(
        format!(
            "cannot use Temporal at {address}: {}",
            text::one_line(words, 400)
        ),
        "check the address, and the TEMPORAL_* variables for the namespace, TLS and the API key",
    )
}

/// The SDK's own words are debug output, and the cause is at the end of the chain.
fn root_cause(error: impl std::error::Error + Send + Sync + 'static) -> String {
    anyhow::Error::new(error).root_cause().to_string()
}

impl TemporalLink {
    /// All but the address comes from the `TEMPORAL_*` variables and `temporal.toml`.
    pub async fn connect(address: Option<&str>) -> Result<Self> {
        let unusable = |error: &dyn std::fmt::Display| {
            let reason = format!("the settings for Temporal cannot be used: {error}");
            Refusal::bad_input(
                reason,
                "mend the address, the TEMPORAL_* variables or temporal.toml",
            )
        };
        let mut profile =
            load_client_config_profile(LoadClientConfigProfileOptions::default(), None)
                .map_err(|error| unusable(&error))?;
        profile.address = address.map(String::from).or(profile.address);
        let address = profile.address.clone().ok_or_else(|| {
            Refusal::bad_input(
                "a fleet needs the address of a Temporal server",
                "give --temporal HOST:PORT, or set `temporal` in driver.json or TEMPORAL_ADDRESS",
            )
        })?;
        let namespace = profile.namespace.clone().unwrap_or("default".into());
        let options = ConnectionOptions::try_from(profile).map_err(|error| unusable(&error))?;
        let connect = async {
            let connection = Connection::connect(options)
                .await
                .map_err(|error| match error {
                    temporalio_client::errors::ClientConnectError::SystemInfoCallError(status) => {
                        status.message().to_owned()
                    }
                    other => root_cause(other),
                })?;
            let request = DescribeNamespaceRequest {
                namespace: namespace.clone(),
                ..Default::default()
            };
            (connection.workflow_service())
                .describe_namespace(request.into_request())
                .await
                .map_err(|status| status.message().to_owned())?;
            Client::new(connection, ClientOptions::new(namespace).build()).map_err(root_cause)
        };
        let client = tokio::time::timeout(CONNECT_LIMIT, connect)
            .await
            .unwrap_or_else(|_| Err("it does not answer".into()))
            .map_err(|words| refusal(&address, &words))?;
        Ok(Self { client, address })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn refusal(&self, words: &str) -> Refusal {
        refusal(&self.address, words)
    }

    fn handle(&self, ticket: &FleetTicket) -> WorkflowHandle<Client, TaskWorkflow> {
        self.client.get_workflow_handle(ticket.workflow_id())
    }

    /// Safe to repeat. With the SDK's defaults, a finished session would be paid for again.
    pub async fn start(&self, ticket: &FleetTicket) -> Result<(), TemporalError> {
        let queue = ticket.kind.task_queue(&ticket.queue);
        let options = WorkflowStartOptions::new(queue, ticket.workflow_id())
            .id_conflict_policy(WorkflowIdConflictPolicy::UseExisting)
            .id_reuse_policy(WorkflowIdReusePolicy::RejectDuplicate)
            .build();
        let started = self
            .client
            .start_workflow(TaskWorkflow::run, ticket.clone(), options);
        match started.await {
            Ok(_) | Err(WorkflowStartError::AlreadyStarted { .. }) => Ok(()),
            Err(WorkflowStartError::Rpc(status)) => Err(status.into()),
            Err(other) => Err(TemporalError::Refused(other.to_string())),
        }
    }

    pub async fn ending(&self, ticket: &FleetTicket) -> Result<WorkflowEnd, TemporalError> {
        use WorkflowGetResultError as Error;
        match self.handle(ticket).get_result(Default::default()).await {
            Ok(ending) => Ok(ending),
            Err(Error::Rpc(status)) if status.code() != Code::NotFound => Err(status.into()),
            Err(Error::PayloadConversion(error)) => Err(TemporalError::Refused(error.to_string())),
            Err(Error::Other(_)) => Err(TemporalError::Unreachable),
            Err(_) => Ok(WorkflowEnd::Closed),
        }
    }

    pub async fn state(&self, ticket: &FleetTicket) -> Result<WorkflowState, TemporalError> {
        let Some(found) = if_found(self.handle(ticket).describe(Default::default()).await)? else {
            return Ok(WorkflowState::Forgotten);
        };
        let activity = found.raw().pending_activities.first();
        let taken = activity.filter(|it| it.state() != PendingActivityState::Scheduled);
        let task = found.raw().pending_workflow_task.as_ref();
        let is_unheard = task.is_some_and(|it| it.state() == PendingWorkflowTaskState::Scheduled);
        Ok(match taken {
            _ if found.status() != WorkflowExecutionStatus::Running => WorkflowState::Closed {
                was_taken: taken.is_some(),
            },
            Some(activity) => {
                let details = activity.heartbeat_details.as_ref();
                let payload = details.and_then(|details| details.payloads.first());
                WorkflowState::Taken {
                    beat: payload.and_then(|payload| serde_json::from_slice(&payload.data).ok()),
                    is_recalled: activity.state() == PendingActivityState::CancelRequested,
                }
            }
            None if activity.is_none() && is_unheard => WorkflowState::Unheard,
            None => WorkflowState::Queued,
        })
    }

    pub async fn cancel(&self, ticket: &FleetTicket) -> Result<(), TemporalError> {
        if_found(self.handle(ticket).cancel(Default::default()).await).map(drop)
    }

    pub async fn terminate(&self, ticket: &FleetTicket) -> Result<(), TemporalError> {
        if_found(self.handle(ticket).terminate(Default::default()).await).map(drop)
    }

    /// Whether a worker polls this task queue for workflows. Polls for activities do not tell,
    /// since a busy worker makes none.
    pub async fn has_listener(&self, task_queue: String) -> Result<bool, TemporalError> {
        let request = DescribeTaskQueueRequest {
            namespace: self.client.options().namespace.clone(),
            task_queue: Some(TaskQueue {
                name: task_queue,
                ..Default::default()
            }),
            task_queue_type: TaskQueueType::Workflow.into(),
            ..Default::default()
        };
        let mut service = self.client.connection().workflow_service();
        let found = service.describe_task_queue(request.into_request()).await?;
        let since = UNIX_EPOCH + Duration::from_millis(clock::now_ms()) - LONGEST_POLL;
        let pollers = found.into_inner().pollers.into_iter();
        Ok(pollers
            .filter_map(|poller| std::time::SystemTime::try_from(poller.last_access_time?).ok())
            .any(|at| at >= since))
    }
}
