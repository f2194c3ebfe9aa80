//! Getting an answer to the remote. A session is paid for, so a worker holds on to it for as long as
//! its order stands.

use std::time::Duration;

use anyhow::{Result, bail};
use repo::git::Oid;
use tokio::time::{Instant, sleep};
use work::blocking;

use super::slot_checkout::WorkerSlot;
use super::{RemoteTask, Worker};
use crate::git_remote;
use crate::protocol::Kind;

pub const RETRY_AFTER: Duration = Duration::from_secs(2);

/// What the task's ref on the remote holds.
enum Place {
    TaskRequest,
    Answer(Oid),
    Unknown,
}

fn look(worker: &Worker, remote_task: &RemoteTask, worker_slot: &WorkerSlot) -> Result<Place> {
    let name = remote_task.ticket.reference();
    let Ok(refs) = blocking(|| git_remote::list(&worker_slot.store.repo, &worker.remote, &name))
    else {
        return Ok(Place::Unknown);
    };
    match refs.get(&name) {
        None => bail!("its order was withdrawn"),
        Some(id) if id.to_string() == remote_task.ticket.order => Ok(Place::TaskRequest),
        Some(id) => Ok(Place::Answer(*id)),
    }
}

/// Moves the ref only from the order, so the first answer stands and a withdrawn order gets none.
fn try_push(
    worker: &Worker,
    remote_task: &RemoteTask,
    worker_slot: &WorkerSlot,
    answer: Oid,
) -> Result<()> {
    let name = remote_task.ticket.reference();
    let lease = [format!(
        "--force-with-lease={name}:{}",
        remote_task.ticket.order
    )];
    let refspec = [format!("{answer}:{name}")];
    blocking(|| git_remote::push(&worker_slot.store.repo, &worker.remote, &lease, &refspec))
}

/// Gives the answer that stands.
pub async fn push(
    worker: &Worker,
    remote_task: &RemoteTask,
    worker_slot: &WorkerSlot,
    answer: Oid,
) -> Result<Oid> {
    let ticket = &remote_task.ticket;
    let mut last_wanted = Instant::now();
    let mut has_told = false;
    let error = loop {
        let Err(error) = try_push(worker, remote_task, worker_slot, answer) else {
            return Ok(answer);
        };
        match look(worker, remote_task, worker_slot)? {
            Place::Answer(other) => return Ok(other),
            Place::TaskRequest => {}
            Place::Unknown => {
                if remote_task.cancel.check().is_ok() {
                    last_wanted = Instant::now();
                }
                if !std::mem::replace(&mut has_told, true) {
                    worker.say(&format!(
                        "{}: waiting for the remote: {error:#}",
                        ticket.name
                    ));
                }
            }
        }
        if last_wanted.elapsed() >= ticket.patience {
            break error;
        }
        sleep(RETRY_AFTER).await;
    };
    if ticket.kind == Kind::Session && remote_task.beat().has_begun {
        hold(worker, remote_task, worker_slot, &error, Some(answer)).await
    } else {
        Err(error)
    }
}

/// Tells the driver why there is no answer yet, and keeps the session's checkout as it is. With no
/// `answer` to push, that waits for the worker's next start.
pub async fn hold(
    worker: &Worker,
    remote_task: &RemoteTask,
    worker_slot: &WorkerSlot,
    why: &anyhow::Error,
    answer: Option<Oid>,
) -> Result<Oid> {
    worker.reply_held(remote_task, why);
    loop {
        // Well within the time that a driver waits for a held answer.
        sleep(remote_task.ticket.patience / 3).await;
        if let Some(answer) =
            answer.filter(|it| try_push(worker, remote_task, worker_slot, *it).is_ok())
        {
            worker.say(&format!("{} was pushed after all", remote_task.ticket.name));
            return Ok(answer);
        }
        if let Place::Answer(other) = look(worker, remote_task, worker_slot)? {
            return Ok(other);
        }
    }
}
