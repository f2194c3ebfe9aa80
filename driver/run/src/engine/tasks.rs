//! The run's tasks, the messages that they send back, and the handles that cancel them.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use base::cancel::Cancel;
use checkpoints::journal::Session;
use executors::supervisor::Progress;
use proof::guarded::Baseline;
use proof::prove::Proof;
use repo::git::Oid;
use scheduler::{Ticket, UnitId};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{JoinError, JoinSet};
use work::session::{Finished, News, Watcher};

use super::checks::FinishedCheck;
use crate::land::Landed;
use crate::recheck::RecheckFinding;

pub enum Message {
    Began(UnitId, Box<Session>),
    Progress(UnitId, Progress),
    Collecting(UnitId, Box<Session>, Oid),
    Ended(UnitId, Result<Box<Finished>>),
    Built(Ticket, Proof<Oid>),
    RaceJudged(Ticket, Result<Option<Vec<String>>>),
    ExamChecked(Ticket, Proof),
    Checked(Box<FinishedCheck>),
    Landed(Result<Landed>),
    Rechecked(Ticket, Result<Vec<RecheckFinding>>),
    /// With the external's `until_cmd`.
    Waited(String, Result<()>),
    Prewarmed,
    Searched,
    Nothing,
}

pub struct Tasks {
    all: JoinSet<Message>,
    sender: UnboundedSender<Message>,
    receiver: UnboundedReceiver<Message>,
    /// Those that have not reported their end.
    pub sessions: HashMap<UnitId, Cancel>,
    pub baselines: HashMap<UnitId, Baseline>,
    pub tickets: HashMap<Ticket, Cancel>,
    /// By `until_cmd`.
    pub waits: HashMap<String, Cancel>,
    /// One at a time, so that they do not slow the sessions down.
    pub prewarm: Option<Cancel>,
    pub idle_search: IdleSearch,
}

/// The search for unpinned lines.
#[derive(Default)]
pub struct IdleSearch {
    pub running: Option<(UnitId, Cancel)>,
    /// The units that this run has begun to search since they last landed.
    pub begun: HashSet<UnitId>,
}

impl Tasks {
    pub fn new() -> Self {
        let (sender, receiver) = unbounded_channel();
        Self {
            all: JoinSet::new(),
            sender,
            receiver,
            sessions: HashMap::new(),
            baselines: HashMap::new(),
            tickets: HashMap::new(),
            waits: HashMap::new(),
            prewarm: None,
            idle_search: IdleSearch::default(),
        }
    }

    pub fn spawn(&mut self, work: impl Future<Output = Message> + Send + 'static) {
        self.all.spawn(work);
    }

    pub fn issue(&mut self, ticket: Ticket) -> Cancel {
        self.tickets.entry(ticket).or_default().clone()
    }

    /// Notes a session as running, and gives what its task needs.
    pub fn watch_session(&mut self, id: UnitId) -> (impl Watcher + use<>, Cancel) {
        let sender = self.sender.clone();
        let watcher = move |session: &Session, news| {
            let _ = sender.send(match news {
                News::Began => Message::Began(id, Box::new(session.clone())),
                News::Progress(progress) => Message::Progress(id, progress),
                News::Collecting(tree) => Message::Collecting(id, Box::new(session.clone()), tree),
            });
        };
        (watcher, self.sessions.entry(id).or_default().clone())
    }

    /// The error is a task's panic.
    pub async fn next_message(&mut self) -> Result<Message, JoinError> {
        // A task's last message follows its progress, so the progress is read first.
        tokio::select! {
            biased;
            Some(message) = self.receiver.recv() => Ok(message),
            Some(joined) = self.all.join_next() => joined,
        }
    }

    pub async fn cancel_all(&mut self) {
        let baselines = self.baselines.values().map(|baseline| &baseline.cancel);
        let others = self.tickets.values().chain(self.waits.values());
        let search = self.idle_search.running.iter().map(|(_, cancel)| cancel);
        for cancel in others.chain(&self.prewarm).chain(baselines).chain(search) {
            cancel.cancel();
        }
        while self.all.join_next().await.is_some() {}
    }
}
