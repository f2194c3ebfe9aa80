//! Getting an answer to the remote. A session is paid for, so a worker holds on to it for as long as
//! its order stands.

use std::time::Duration;

use anyhow::{Result, bail};
use repo::git::Oid;
use tokio::time::{Instant, sleep};
use work::blocking;

use super::slot_checkout::WorkerSlot;
use super::{RemoteTask, Worker, say};
use crate::git_remote;
use crate::protocol::SentKind;

pub const RETRY_AFTER: Duration = Duration::from_secs(2);

/// What the task's ref on the remote holds.
enum OnRemote {
    Order,
    Answer(Oid),
    Unknown,
}

/// A task in the slot where its worker does it.
#[derive(Clone, Copy)]
pub struct Assigned<'a> {
    pub worker: &'a Worker,
    pub task: &'a RemoteTask,
    pub slot: &'a WorkerSlot,
}

impl Assigned<'_> {
    pub fn list_ref(self) -> Result<Option<Oid>> {
        let name = self.task.ticket.reference();
        let repo = &self.slot.store.repo;
        let refs = blocking(|| git_remote::list(repo, &self.worker.remote, &name))?;
        Ok(refs.get(&name).copied())
    }

    fn look(self) -> Result<OnRemote> {
        match self.list_ref() {
            Err(_) => Ok(OnRemote::Unknown),
            Ok(None) => bail!("its order was withdrawn"),
            Ok(Some(id)) if id == self.task.ticket.order => Ok(OnRemote::Order),
            Ok(Some(id)) => Ok(OnRemote::Answer(id)),
        }
    }

    /// Moves the ref only from the order, so the first answer stands and a withdrawn order gets none.
    fn try_push(self, answer: Oid) -> Result<()> {
        let ticket = &self.task.ticket;
        let name = ticket.reference();
        let flags = [format!("--force-with-lease={name}:{}", ticket.order)];
        let refspec = [format!("{answer}:{name}")];
        blocking(|| git_remote::push(&self.slot.store.repo, &self.worker.remote, &flags, &refspec))
    }

    /// Gives the answer that stands.
    pub async fn deliver(self, answer: Oid) -> Result<Oid> {
        let ticket = &self.task.ticket;
        let mut last_wanted = Instant::now();
        let mut has_told = false;
        let error = loop {
            let Err(error) = self.try_push(answer) else {
                return Ok(answer);
            };
            match self.look()? {
                OnRemote::Answer(other) => return Ok(other),
                OnRemote::Order => {}
                OnRemote::Unknown => {
                    if self.task.cancel.check().is_ok() {
                        last_wanted = Instant::now();
                    }
                    if !std::mem::replace(&mut has_told, true) {
                        let name = &ticket.name;
                        say(&format!("{name}: waiting for the remote: {error:#}"));
                    }
                }
            }
            if last_wanted.elapsed() >= ticket.patience {
                break error;
            }
            sleep(RETRY_AFTER).await;
        };
        if ticket.kind == SentKind::Session && self.task.beat().has_begun {
            self.hold(&error, Some(answer)).await
        } else {
            Err(error)
        }
    }

    /// Tells the driver why there is no answer yet, and keeps the session's checkout as it is. With no
    /// `answer` to push, that waits for the worker's next start.
    pub async fn hold(self, why: &anyhow::Error, answer: Option<Oid>) -> Result<Oid> {
        self.task.reply_held(why);
        loop {
            // Well within the time that a driver waits for a held answer.
            sleep(self.task.ticket.patience / 3).await;
            if let Some(answer) = answer
                && self.try_push(answer).is_ok()
            {
                say(&format!("{} was pushed after all", self.task.ticket.name));
                return Ok(answer);
            }
            if let OnRemote::Answer(other) = self.look()? {
                return Ok(other);
            }
        }
    }
}
