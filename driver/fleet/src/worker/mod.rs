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
use parking_lot::Mutex;
use run::fleet::WorkerOptions;
use run::system::Signals;
use tokio::sync::watch;
use work::blocking;

use self::home::Home;
use self::slot_checkout::WorkerSlot;
use super::protocol::{Beat, FleetTicket, Reply};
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
    pub ticket: FleetTicket,
    pub cancel: Cancel,
    beat: watch::Sender<Beat>,
    /// Set at its end. The inner `None` is a check that was stopped.
    reply: watch::Sender<Option<Option<Reply>>>,
}

impl RemoteTask {
    pub fn beat(&self) -> Beat {
        self.beat.borrow().clone()
    }

    /// Frees the task's slot. It can still be found, since Temporal may not have asked for it yet.
    fn reply_held(&self, why: &anyhow::Error) {
        let mut words = self.complain(why);
        if let Some(Refusal { fix: Some(fix), .. }) = why.downcast_ref() {
            words += &format!("\n  there: {fix}");
        }
        let reply = Reply {
            beat: self.beat(),
            answer: Err(words),
            is_held: true,
        };
        self.reply.send_replace(Some(Some(reply)));
    }

    /// Prints the error, and gives the words for the driver.
    fn complain(&self, error: &anyhow::Error) -> String {
        say(&format!("{}: {error:#}", self.ticket.name));
        text::clip(&run::ending::refusal_of(error).reason, 2000).into_owned()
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
    for (ticket, slot) in blocking(|| worker.home.left_open())? {
        worker.begin(ticket, Some(slot));
    }
    say(&format!(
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
        say("stopping; the sessions' work goes back to their drivers");
        tokio::time::sleep(options.drain).await;
        leaver.leaving.cancel();
    });
    Ok(worker)
}

impl Worker {
    /// Those that have no reply yet.
    pub(super) fn remote_tasks(&self) -> Vec<Arc<RemoteTask>> {
        let all = self.remote_tasks.lock();
        let open = all.values().filter(|it| it.reply.borrow().is_none());
        open.cloned().collect()
    }

    pub(super) fn find(&self, ticket: &FleetTicket) -> Option<Arc<RemoteTask>> {
        self.remote_tasks.lock().get(&ticket.reference()).cloned()
    }

    pub(super) async fn idle(&self) {
        while let Some(task) = self.remote_tasks().pop() {
            task.reply().await;
        }
    }

    /// `left_at` is the slot of a session that this worker's last process left.
    pub(super) fn begin(
        self: &Arc<Self>,
        ticket: FleetTicket,
        left_at: Option<WorkerSlot>,
    ) -> Arc<RemoteTask> {
        let mut all = self.remote_tasks.lock();
        let name = ticket.reference();
        if let Some(known) = all.get(&name) {
            return Arc::clone(known);
        }
        let task = Arc::new(RemoteTask {
            ticket,
            cancel: Cancel::default(),
            beat: watch::Sender::new(Beat {
                worker: self.name.clone(),
                own_queue: self.own_queue.clone(),
                ..Beat::default()
            }),
            reply: watch::Sender::new(None),
        });
        all.insert(name, Arc::clone(&task));
        let worker = Arc::clone(self);
        let own = Arc::clone(&task);
        let work = tokio::spawn(async move { perform::perform(&worker, &own, left_at).await });
        let worker = Arc::clone(self);
        let own = Arc::clone(&task);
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
                    .map_err(|error| own.complain(&error)),
                is_held: false,
            });
            worker.remote_tasks.lock().remove(&own.ticket.reference());
            own.reply.send_replace(Some(reply));
        });
        task
    }
}

fn say(words: &str) {
    let time = clock::formatted(clock::now_ms(), "%H:%M:%S");
    terminal::err(&format!("{time} {words}"));
}
