//! The driver's side of Temporal: handing a ticket in, and following it to its end.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use base::cancel::Cancel;
use base::exit::Refusal;
use base::terminal;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::protocol::{Beat, FleetTicket, Reply, SentKind, WorkflowEnd, WorkflowState};
use super::sent::{self, FleetWait, Seen, Sent};
use super::temporal::{TemporalError, TemporalLink};

const FIRST_LOOK: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// A workflow that no worker has taken up for so long shows that none is listening.
const UNHEARD_FOR: Duration = Duration::from_secs(10);
const ASK_FOR_LISTENERS_EVERY: Duration = Duration::from_secs(5);
/// For a worker to end its session and push the work, beyond the time that it may be silent.
const TIME_TO_STOP: Duration = Duration::from_secs(30);
const TIME_TO_RECALL: Duration = Duration::from_secs(15);

pub struct TemporalClient {
    pub(super) link: TemporalLink,
    queues: Mutex<HashMap<String, Listeners>>,
    is_cut_off: AtomicBool,
}

#[derive(Default)]
struct Listeners {
    asked: Option<(Instant, bool)>,
    has_warned: bool,
}

impl TemporalClient {
    pub async fn connect(address: Option<&str>) -> Result<Self> {
        Ok(Self {
            link: TemporalLink::connect(address).await?,
            queues: Mutex::default(),
            is_cut_off: AtomicBool::new(false),
        })
    }

    pub fn address(&self) -> &str {
        self.link.address()
    }

    /// Starts it unless that was done before. `watch` gets each look's latest heartbeat. After an
    /// error it may still be running.
    pub async fn follow(
        &self,
        sent: &Sent,
        watch: impl FnMut(Option<&Beat>),
        cancel: &Cancel,
    ) -> Result<WorkflowEnd> {
        let ticket = &sent.ticket;
        let is_handed_in = Cancel::default();
        let ending = async {
            // A workflow is started only once: after the server has forgotten it, a second start
            // would pay for it again.
            if sent.seen().beat.is_none() && cancel.check().is_ok() {
                self.insist(|| self.link.start(ticket)).await?;
            }
            is_handed_in.cancel();
            self.insist(|| self.link.ending(ticket)).await
        };
        let stopping = async {
            cancel.cancelled().await;
            let recall = async {
                is_handed_in.cancelled().await;
                self.insist(|| self.recall(ticket)).await
            };
            if let Ok(Ok(())) = timeout(TIME_TO_RECALL, recall).await {
                sleep(ticket.patience + TIME_TO_STOP).await;
            }
        };
        let ending = tokio::select! {
            ending = ending => ending?,
            never = self.keep_looking(sent, watch) => match never {},
            () = stopping => bail!(Refusal::needs_person(
                format!("{} could not be stopped, and may still be running", ticket.workflow_id()),
                "once Temporal and the worker answer again, `driver stop` ends it and `driver run` picks it up",
            )),
        };
        if let WorkflowEnd::Replied(Reply { beat, .. }) | WorkflowEnd::Lost(Some(beat)) = &ending {
            let beat = Some(beat.clone());
            sent.note(&Seen { beat, wait: None });
        }
        Ok(ending)
    }

    /// For a check that nobody waits for. If the server cannot be told, it runs to its end.
    pub async fn abandon(&self, ticket: &FleetTicket) {
        let _ = timeout(RETRY_AFTER * 3, self.link.terminate(ticket)).await;
    }

    pub async fn state(&self, ticket: &FleetTicket) -> Result<WorkflowState> {
        timeout(TIME_TO_RECALL, self.insist(|| self.link.state(ticket)))
            .await
            .unwrap_or_else(|_| Err(self.link.refusal("it does not answer").into()))
    }

    /// A cancellation needs a worker to carry it out, so what no worker has is ended outright.
    async fn recall(&self, ticket: &FleetTicket) -> Result<(), TemporalError> {
        match self.link.state(ticket).await? {
            WorkflowState::Taken { .. } if ticket.kind == SentKind::Session => {
                self.link.cancel(ticket).await
            }
            WorkflowState::Closed { .. } | WorkflowState::Forgotten => Ok(()),
            _ => self.link.terminate(ticket).await,
        }
    }

    /// Tries until the server answers or refuses.
    async fn insist<T, F>(&self, call: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, TemporalError>>,
    {
        loop {
            match call().await {
                Ok(value) => return Ok(value),
                Err(TemporalError::Refused(words)) => bail!(self.link.refusal(&words)),
                Err(TemporalError::Unreachable) => sleep(RETRY_AFTER).await,
            }
        }
    }

    async fn keep_looking(&self, sent: &Sent, mut watch: impl FnMut(Option<&Beat>)) -> Infallible {
        let ticket = &sent.ticket;
        let mut seen = sent.seen();
        let mut pause = FIRST_LOOK;
        let mut last_heard = Instant::now();
        loop {
            watch(seen.beat.as_ref());
            sleep(pause).await;
            pause = ticket.pulse().min(pause * 2);
            let before = seen.clone();
            let state = self.link.state(ticket).await;
            self.note_reach(state.is_ok());
            if !matches!(state, Ok(WorkflowState::Unheard)) {
                last_heard = Instant::now();
            }
            match state {
                Ok(WorkflowState::Taken { beat, .. }) => {
                    seen.beat = beat.or(seen.beat);
                    seen.wait = None;
                }
                Ok(WorkflowState::Unheard | WorkflowState::Queued) => {
                    let is_unheard = last_heard.elapsed() >= UNHEARD_FOR;
                    seen.wait = Some(self.why_it_waits(ticket, is_unheard).await);
                }
                Ok(WorkflowState::Closed { .. } | WorkflowState::Forgotten) => {}
                Err(_) => seen.wait = Some(FleetWait::Server),
            }
            if seen != before {
                sent.note(&seen);
            }
        }
    }

    /// The server lists a dead worker for minutes, so a workflow that nobody takes up
    /// (`is_unheard`) counts as having no worker.
    async fn why_it_waits(&self, ticket: &FleetTicket, is_unheard: bool) -> FleetWait {
        let mut queues = self.queues.lock().await;
        let known = queues.entry(ticket.queue.clone()).or_default();
        let is_listed = match known.asked {
            Some((at, is_listed)) if at.elapsed() < ASK_FOR_LISTENERS_EVERY => is_listed,
            _ => {
                let task_queue = ticket.kind.task_queue(&ticket.queue);
                let is_listed = self.link.has_listener(task_queue).await.unwrap_or(true);
                known.asked = Some((Instant::now(), is_listed));
                is_listed
            }
        };
        if is_listed && !is_unheard {
            return FleetWait::FreeWorker;
        }
        if !std::mem::replace(&mut known.has_warned, true) {
            terminal::err(&format!("warning: no {}", sent::no_worker(&ticket.queue)));
        }
        FleetWait::NoWorker
    }

    fn note_reach(&self, is_reached: bool) {
        if self.is_cut_off.swap(!is_reached, Ordering::Relaxed) == is_reached {
            let address = self.address();
            terminal::err(&if is_reached {
                format!("Temporal at {address} answers again")
            } else {
                format!("warning: Temporal at {address} does not answer; waiting for it")
            });
        }
    }
}
