//! One message a line on stdin and stdout, or on a pair of pipes.
//!
//! rmcp's own transport says nothing to a line that it cannot parse, which leaves the client
//! waiting, and ends the server on a stray response. This one answers every bad line.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use rmcp::model::{ClientJsonRpcMessage, ErrorCode, ServerJsonRpcMessage};
use rmcp::service::ServerInitializeError;
use rmcp::transport::Transport;
use rmcp::{RoleServer, ServiceExt};
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{MAX_REQUEST_BYTES, Service};
use crate::server::Server;

pub async fn serve_stdio(server: Server) -> Result<()> {
    serve_lines(Arc::new(server), io::stdin(), io::stdout()).await
}

/// Serves until the client closes its end.
pub async fn serve_lines(
    server: Arc<Server>,
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
) -> Result<()> {
    let (sender, receiver) = mpsc::channel(64);
    let output = Output(Arc::new(Mutex::new(output)));
    let transport = Lines(receiver, output.clone());
    // A thread of its own: a read of stdin cannot be cancelled, and would keep the runtime from
    // ending.
    std::thread::spawn(move || read_messages(&mut BufReader::new(input), &sender, &output));
    match Service(server).serve(transport).await {
        Ok(running) => running.waiting().await.map(drop).map_err(Into::into),
        Err(
            ServerInitializeError::ConnectionClosed(_)
            | ServerInitializeError::TransportError { .. },
        ) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

struct Lines(mpsc::Receiver<ClientJsonRpcMessage>, Output);

impl Transport<RoleServer> for Lines {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let output = self.1.clone();
        let written = tokio::task::spawn_blocking(move || output.write_line(&message));
        async { written.await? }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.0.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone)]
struct Output(Arc<Mutex<dyn Write + Send>>);

impl Output {
    fn write_line(&self, message: &impl serde::Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        let mut output = self.0.lock();
        output.write_all(&line)
    }

    fn refuse(&self, id: Option<Value>, code: ErrorCode, message: &str) -> io::Result<()> {
        self.write_line(
            &json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}),
        )
    }
}

fn read_messages(
    input: &mut impl BufRead,
    messages: &mpsc::Sender<ClientJsonRpcMessage>,
    output: &Output,
) -> io::Result<()> {
    loop {
        let line = read_some(input, MAX_REQUEST_BYTES + 1)?;
        if line.is_empty() {
            return Ok(());
        }
        if line.len() > MAX_REQUEST_BYTES && !line.ends_with(b"\n") {
            let tail = skip_line(input, &line)?;
            let id = leading_id(&line).or_else(|| trailing_id(&tail));
            let reason = "the request is larger than the limit of 16 MiB";
            output.refuse(id, ErrorCode::INVALID_REQUEST, reason)?;
            continue;
        }
        // A line that is not text goes on to the parser, which answers it with a parse error.
        let decoded = base::encoding::decode(&line);
        let text = decoded
            .as_deref()
            .map_or(&*line, str::as_bytes)
            .trim_ascii();
        match serde_json::from_slice(text) {
            // This server asks nothing of its client, so no response is awaited.
            Ok(ClientJsonRpcMessage::Response(_) | ClientJsonRpcMessage::Error(_)) => {}
            Ok(message) => messages.blocking_send(message).map_err(io::Error::other)?,
            Err(_) if text.is_empty() => {}
            Err(error) if error.is_data() => {
                let reason = "this is not a JSON-RPC 2.0 request";
                output.refuse(leading_id(text), ErrorCode::INVALID_REQUEST, reason)?;
            }
            Err(error) => {
                let reason = format!("not valid JSON: {error}");
                output.refuse(leading_id(text), ErrorCode::PARSE_ERROR, &reason)?;
            }
        }
    }
}

/// Up to the line's end, or `limit` bytes.
fn read_some(input: &mut impl BufRead, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input
        .take(limit as u64)
        .read_until(b'\n', &mut bytes)
        .map(|_| bytes)
}

/// Discards the rest of a line that starts with `start`, and returns its last bytes.
fn skip_line(input: &mut impl BufRead, start: &[u8]) -> io::Result<Vec<u8>> {
    let last_of = |bytes: &[u8]| bytes[bytes.len().saturating_sub(256)..].to_vec();
    let mut tail = last_of(start);
    loop {
        let more = read_some(input, 1 << 16)?;
        tail = last_of(&[tail.as_slice(), &more].concat());
        if more.is_empty() || more.ends_with(b"\n") {
            return Ok(tail);
        }
    }
}

/// The id of a message that is broken or cut off after it.
fn leading_id(message: &[u8]) -> Option<Value> {
    struct FindId<'a>(&'a mut Option<Value>);

    impl<'de> Visitor<'de> for FindId<'_> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
            while entries.next_key::<String>()?.is_some_and(|key| key != "id") {
                entries.next_value::<IgnoredAny>()?;
            }
            entries.next_value().map(|id| *self.0 = Some(id))
        }
    }

    let mut id = None;
    let _ = serde_json::Deserializer::from_slice(message).deserialize_map(FindId(&mut id));
    id.filter(|id| id.is_string() || id.is_number())
}

/// Some clients write the id last.
fn trailing_id(tail: &[u8]) -> Option<Value> {
    let tail = String::from_utf8_lossy(tail);
    let end: Value = serde_json::from_str(&format!("{{{}", &tail[tail.rfind("\"id\"")?..])).ok()?;
    end.get("id").cloned()
}
