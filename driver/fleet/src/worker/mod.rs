//! `driver worker`: the tasks that it has, from their tickets to their replies.

mod deliver;
mod home;
mod perform;
mod slot_checkout;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use base::cancel::Cancel;
use base::exit::Refusal;
use base::{clock, terminal, text};
use checkpoints::settings::Settings;
use parking_lot::{Mutex, MutexGuard};
use run::fleet::WorkerOptions;
use run::system::Signals;
use tokio::sync::watch;
use work::blocking;

use self::home::Home;
use self::slot_checkout::WorkerSlot;
use super::protocol::{Beat, Reply, Ticket};
use super::{DEFAULT_QUEUE, git_remote};

pub struct Worker {
    pub(super) name: String,
    pub(super) queue: String,
    pub(super) own_queue: String,
    pub(super) slots: usize,
    pub(super) check_slots: usize,
    /// It takes no more work.
    pub(super) closing: Cancel,
    /// It ends the work that it has.
    leaving: Cancel,
    remote: String,
    settings: Settings,
    copy_from: Option<PathBuf>,
    home: Home,
    /// By ref.
    remote_tasks: Mutex<HashMap<String, Arc<RemoteTask>>>,
}

pub(super) struct RemoteTask {
    pub ticket: Ticket,
    pub cancel: Cancel,
    beat: watch::Sender<Beat>,
    /// Set at its end. The inner `None` is a check that was stopped.
    reply: watch::Sender<Option<Option<Reply>>>,
}

impl RemoteTask {
    pub fn beat(&self) -> Beat {
        self.beat.borrow().clone()
    }

    pub async fn begun(&self) {
        let _ = self.beat.subscribe().wait_for(|beat| beat.has_begun).await;
    }

    pub async fn reply(&self) -> Option<Reply> {
        let mut reply = self.reply.subscribe();
        reply.wait_for(Option::is_some).await.ok()?.clone()?
    }
}

/// Works until a signal, and then hands back what it has.
pub fn start(
    options: WorkerOptions,
    remote: String,
    server: &str,
    signals: Signals,
) -> Result<Arc<Worker>> {
    let settings = options.settings;
    let home = blocking(|| Home::take(&remote))?;
    let worker = Arc::new(Worker {
        name: options.name.unwrap_or_else(|| home.usual_name()),
        queue: settings.queue.clone().unwrap_or(DEFAULT_QUEUE.into()),
        own_queue: format!("driver-worker/{}", home.id),
        slots: options.slots,
        check_slots: options.check_slots,
        closing: signals.stop,
        leaving: Cancel::default(),
        copy_from: options.copy_from,
        remote_tasks: Mutex::default(),
        remote,
        settings,
        home,
    });
    for (ticket, worker_slot) in blocking(|| worker.home.left_open())? {
        worker.begin(ticket, Some(worker_slot));
    }
    worker.say(&format!(
        "{} takes {} and {} at once from the queue {} at {}, through {}",
        worker.name,
        text::count(worker.slots, "session"),
        text::count(worker.check_slots, "check"),
        worker.queue,
        server,
        git_remote::shown(&worker.remote)
    ));
    let leaver = Arc::clone(&worker);
    tokio::spawn(async move {
        leaver.closing.cancelled().await;
        leaver.say("stopping; the sessions' work goes back to their drivers");
        tokio::time::sleep(options.drain).await;
        leaver.leaving.cancel();
    });
    Ok(worker)
}

impl Worker {
    fn all(&self) -> MutexGuard<'_, HashMap<String, Arc<RemoteTask>>> {
        self.remote_tasks.lock()
    }

    /// Those that have no reply yet.
    pub(super) fn remote_tasks(&self) -> Vec<Arc<RemoteTask>> {
        let all = self.all();
        let open = all.values().filter(|it| it.reply.borrow().is_none());
        open.cloned().collect()
    }

    pub(super) fn find(&self, ticket: &Ticket) -> Option<Arc<RemoteTask>> {
        self.all().get(&ticket.reference()).cloned()
    }

    pub(super) fn take(self: &Arc<Self>, ticket: Ticket) -> Arc<RemoteTask> {
        self.begin(ticket, None)
    }

    pub(super) async fn idle(&self) {
        while let Some(remote_task) = self.remote_tasks().pop() {
            remote_task.reply().await;
        }
    }

    /// `left_at` is the slot of a session that this worker's last process left.
    fn begin(self: &Arc<Self>, ticket: Ticket, left_at: Option<WorkerSlot>) -> Arc<RemoteTask> {
        let mut all = self.all();
        let name = ticket.reference();
        if let Some(known) = all.get(&name) {
            return Arc::clone(known);
        }
        let remote_task = Arc::new(RemoteTask {
            ticket,
            cancel: Cancel::default(),
            beat: watch::Sender::new(Beat {
                worker: self.name.clone(),
                own_queue: self.own_queue.clone(),
                ..Beat::default()
            }),
            reply: watch::Sender::new(None),
        });
        all.insert(name, Arc::clone(&remote_task));
        let worker = Arc::clone(self);
        let own = Arc::clone(&remote_task);
        let work = tokio::spawn(async move { perform::remote_task(&worker, &own, left_at).await });
        let worker = Arc::clone(self);
        let own = Arc::clone(&remote_task);
        tokio::spawn(async move {
            let leave = async {
                worker.leaving.cancelled().await;
                own.cancel.cancel();
                std::future::pending().await
            };
            let answer = tokio::select! {
                joined = work => joined.unwrap_or_else(|error| Err(error.into())),
                never = leave => never,
            };
            let reply = answer.transpose().map(|answer| Reply {
                beat: own.beat(),
                answer: (answer.map(|commit| commit.to_string()))
                    .map_err(|error| worker.complain(&own, &error)),
                is_held: false,
            });
            worker.all().remove(&own.ticket.reference());
            own.reply.send_replace(Some(reply));
        });
        remote_task
    }

    /// Frees the task's slot. It can still be found, since Temporal may not have asked for it yet.
    fn reply_held(&self, remote_task: &RemoteTask, why: &anyhow::Error) {
        let mut words = self.complain(remote_task, why);
        words.extend(
            (why.downcast_ref::<Refusal>())
                .and_then(|it| Some(format!("\n  there: {}", it.fix.as_ref()?))),
        );
        let reply = Reply {
            beat: remote_task.beat(),
            answer: Err(words),
            is_held: true,
        };
        remote_task.reply.send_replace(Some(Some(reply)));
    }

    /// Gives the words for the driver.
    fn complain(&self, remote_task: &RemoteTask, error: &anyhow::Error) -> String {
        self.say(&format!("{}: {error:#}", remote_task.ticket.name));
        text::clip(&run::ending::refusal_of(error).reason, 2000).into_owned()
    }

    fn say(&self, words: &str) {
        let time = clock::formatted(clock::now_ms(), "%H:%M:%S");
        terminal::err(&format!("{time} {words}"));
    }
}
