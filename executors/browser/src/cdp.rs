//! The DevTools connection: calls go out, and events update the [`BrowserState`].
//!
//! Only chromiumoxide's transport is used. Its typed layer drops the events that a newer Chromium
//! has added a value to, and a check for errors must not pass by hearing nothing.

use std::collections::HashMap;
use std::sync::Arc;

use chromiumoxide::Connection;
use chromiumoxide::error::CdpError;
use chromiumoxide::types::{CallId, Message};
use executors::json::without_lone_surrogates;
use futures::StreamExt;
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::observed::BrowserState;
use super::protocol::{BROWSER, Call, CallError, Event};

type Reply = oneshot::Sender<Result<Value, CallError>>;

/// The connection closes when the last clone is dropped.
#[derive(Clone)]
pub(super) struct Cdp {
    calls: mpsc::UnboundedSender<(Call, Reply)>,
    observed: Arc<Mutex<BrowserState>>,
}

impl Cdp {
    pub async fn connect(address: &str) -> anyhow::Result<Self> {
        let (calls, queue) = mpsc::unbounded_channel();
        let observed = Arc::default();
        let pump = Pump {
            connection: Connection::connect(address).await?,
            observed: Arc::clone(&observed),
            waiting: HashMap::new(),
        };
        tokio::spawn(pump.run(queue));
        Ok(Self { calls, observed })
    }

    pub async fn call(
        &self,
        session: &str,
        method: &'static str,
        params: Value,
    ) -> Result<Value, CallError> {
        let (reply, answer) = oneshot::channel();
        let call = Call::new(session, method, params);
        // If the pump has stopped, this drops `reply`.
        let _ = self.calls.send((call, reply));
        answer.await.unwrap_or(Err(CallError::Disconnected))
    }

    pub fn is_connected(&self) -> bool {
        !self.calls.is_closed()
    }

    pub fn observed(&self) -> MutexGuard<'_, BrowserState> {
        self.observed.lock()
    }
}

struct Pump {
    connection: Connection<Event>,
    observed: Arc<Mutex<BrowserState>>,
    waiting: HashMap<CallId, (String, Reply)>,
}

impl Pump {
    async fn run(mut self, mut queue: mpsc::UnboundedReceiver<(Call, Reply)>) {
        loop {
            tokio::select! {
                call = queue.recv() => match call {
                    Some((call, reply)) => self.send(call, Some(reply)),
                    None => return,
                },
                message = self.connection.next() => match message {
                    Some(Ok(message)) => self.receive(message),
                    Some(Err(CdpError::InvalidMessage(text, _))) => self.receive_unparsed(&text),
                    Some(Err(_)) | None => return,
                },
            }
        }
    }

    fn send(&mut self, call: Call, reply: Option<Reply>) {
        let session = (call.session != BROWSER).then(|| call.session.clone().into());
        let sent = self
            .connection
            .submit_command(call.method.into(), session, call.params);
        if let (Ok(id), Some(reply)) = (sent, reply) {
            self.waiting.insert(id, (call.session, reply));
            self.release_stranded();
        }
    }

    fn receive(&mut self, message: Message<Event>) {
        match message {
            Message::Response(response) => {
                let result = match response.error {
                    Some(error) => Err(CallError::Refused(error.message)),
                    None => Ok(response.result.unwrap_or_default()),
                };
                self.answer(response.id, result);
            }
            Message::Event(event) => {
                let calls = self.observed.lock().apply(&event);
                calls.into_iter().for_each(|call| self.send(call, None));
                self.release_stranded();
            }
        }
    }

    fn answer(&mut self, id: CallId, result: Result<Value, CallError>) {
        if let Some((_, reply)) = self.waiting.remove(&id) {
            let _ = reply.send(result);
        }
    }

    /// Fails the calls to a page that crashed or closed, since it never answers.
    fn release_stranded(&mut self) {
        let ended = &self.observed.lock().ended;
        let stranded = self
            .waiting
            .extract_if(|_, (session, _)| ended.contains_key(session));
        for (_, (session, reply)) in stranded {
            let _ = reply.send(Err(ended[&session].clone()));
        }
    }

    /// A page's values can be more than JSON readers take: half a surrogate pair, or deep nesting.
    fn receive_unparsed(&mut self, text: &str) {
        #[derive(Deserialize)]
        struct Addressed {
            id: CallId,
        }
        if let Ok(message) = serde_json::from_str(&without_lone_surrogates(text)) {
            self.receive(message);
        } else if let Ok(Addressed { id }) = serde_json::from_str(text) {
            let error = CallError::Refused("the value is nested too deeply".into());
            self.answer(id, Err(error));
        }
    }
}
