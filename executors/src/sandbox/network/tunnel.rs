//! Many connections over one pair of pipes.
//!
//! A frame is a kind (1 byte), a connection's id (4), a length (2) and that many bytes. Each
//! connection has a window of its own, so a slow reader holds up no other and memory is bounded.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::{Semaphore, mpsc};

const FRAME_BYTES: usize = 32 * 1024;
const WINDOW_FRAMES: usize = 16;

/// A new connection. The payload names where it goes.
const OPEN: u8 = 1;
const DATA: u8 = 2;
/// One `DATA` frame was consumed.
const CONSUMED: u8 = 3;
/// No more `DATA` follows.
const END: u8 = 4;
/// Nobody reads this connection any more.
const UNWANTED: u8 = 5;

/// The two ends number their connections apart.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Host = 0,
    Relay = 1,
}

struct Connection {
    /// `None` after `END`.
    received: Option<mpsc::Sender<Vec<u8>>>,
    window: Arc<Semaphore>,
}

pub(super) struct Tunnel {
    outbox: mpsc::UnboundedSender<Vec<u8>>,
    connections: Mutex<HashMap<u32, Connection>>,
    next_id: AtomicU32,
}

impl Tunnel {
    /// Returns the tunnel and the future that drives it, which ends when a pipe closes.
    /// `accept` gets each connection that the other side opens.
    pub fn new(
        side: Side,
        input: impl AsyncRead + Unpin,
        mut output: impl AsyncWrite + Unpin,
        accept: impl FnMut(String, DuplexStream),
    ) -> (Arc<Self>, impl Future<Output = io::Result<()>>) {
        let (outbox, mut frames) = mpsc::unbounded_channel::<Vec<u8>>();
        let tunnel = Arc::new(Self {
            outbox,
            connections: Mutex::default(),
            next_id: AtomicU32::new(side as u32),
        });
        let this = Arc::clone(&tunnel);
        let drive = async move {
            let write = async {
                while let Some(frame) = frames.recv().await {
                    output.write_all(&frame).await?;
                    output.flush().await?;
                }
                Ok(())
            };
            let result = tokio::select! {
                result = write => result,
                result = this.receive(BufReader::new(input), accept) => result,
            };
            for (_, connection) in this.connections().drain() {
                connection.window.close();
            }
            result
        };
        (tunnel, drive)
    }

    pub fn open(self: &Arc<Self>, destination: &str) -> DuplexStream {
        let id = self.next_id.fetch_add(2, Ordering::Relaxed);
        self.send(OPEN, id, destination.as_bytes());
        self.register(id)
    }

    async fn receive(
        self: &Arc<Self>,
        mut input: impl AsyncRead + Unpin,
        mut accept: impl FnMut(String, DuplexStream),
    ) -> io::Result<()> {
        loop {
            let kind = match input.read_u8().await {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
                kind => kind?,
            };
            let id = input.read_u32().await?;
            let mut payload = vec![0; input.read_u16().await?.into()];
            input.read_exact(&mut payload).await?;
            if kind == OPEN {
                accept(String::from_utf8_lossy(&payload).into(), self.register(id));
                continue;
            }
            let mut connections = self.connections();
            let Some(connection) = connections.get_mut(&id) else {
                continue;
            };
            match (kind, &connection.received) {
                (DATA, Some(received)) => {
                    if let Err(mpsc::error::TrySendError::Full(_)) = received.try_send(payload) {
                        return Err(io::Error::other("the other side overran its window"));
                    }
                }
                (CONSUMED, _) => connection.window.add_permits(1),
                (END, _) => connection.received = None,
                (UNWANTED, _) => connection.window.close(),
                _ => return Err(io::Error::other(format!("unexpected frame {kind}"))),
            }
        }
    }

    fn register(self: &Arc<Self>, id: u32) -> DuplexStream {
        let (ours, theirs) = tokio::io::duplex(FRAME_BYTES);
        let (sender, received) = mpsc::channel(WINDOW_FRAMES);
        let window = Arc::new(Semaphore::new(WINDOW_FRAMES));
        let connection = Connection {
            received: Some(sender),
            window: Arc::clone(&window),
        };
        self.connections().insert(id, connection);
        let this = Arc::clone(self);
        tokio::spawn(async move {
            let (reader, writer) = tokio::io::split(ours);
            tokio::join!(
                this.forward(id, reader, &window),
                this.deliver(id, received, writer)
            );
            this.connections().remove(&id);
        });
        theirs
    }

    async fn forward(&self, id: u32, mut reader: impl AsyncRead + Unpin, window: &Semaphore) {
        let mut buffer = vec![0; FRAME_BYTES];
        while let Ok(permit) = window.acquire().await
            && let Ok(length @ 1..) = reader.read(&mut buffer).await
        {
            permit.forget();
            self.send(DATA, id, &buffer[..length]);
        }
        self.send(END, id, &[]);
    }

    async fn deliver(
        &self,
        id: u32,
        mut received: mpsc::Receiver<Vec<u8>>,
        mut writer: impl AsyncWrite + Unpin,
    ) {
        while let Some(data) = received.recv().await {
            if writer.write_all(&data).await.is_err() {
                return self.send(UNWANTED, id, &[]);
            }
            self.send(CONSUMED, id, &[]);
        }
        let _ = writer.shutdown().await;
    }

    fn send(&self, kind: u8, id: u32, payload: &[u8]) {
        let length = (payload.len() as u16).to_be_bytes();
        let frame = [&[kind][..], &id.to_be_bytes(), &length, payload].concat();
        // It fails only when the tunnel has ended, and then every connection ends too.
        let _ = self.outbox.send(frame);
    }

    fn connections(&self) -> MutexGuard<'_, HashMap<u32, Connection>> {
        self.connections.lock()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A tunnel whose far side echoes, never reads, or hangs up, as the destination says.
    fn tunnel() -> Arc<Tunnel> {
        let (near, far) = tokio::io::duplex(4096);
        let serve = |destination: String, stream: DuplexStream| {
            tokio::spawn(async move {
                let (mut reader, mut writer) = tokio::io::split(stream);
                match destination.as_str() {
                    "echo" => drop(tokio::io::copy(&mut reader, &mut writer).await),
                    "deaf" => std::future::pending().await,
                    _ => {}
                }
            });
        };
        let (input, output) = tokio::io::split(far);
        tokio::spawn(Tunnel::new(Side::Host, input, output, serve).1);
        let (input, output) = tokio::io::split(near);
        let (tunnel, drive) = Tunnel::new(Side::Relay, input, output, |_, _| {});
        tokio::spawn(drive);
        tunnel
    }

    #[tokio::test]
    async fn a_stalled_connection_holds_up_no_other() {
        let tunnel = tunnel();
        let mut deaf = tunnel.open("deaf");
        let flood = tokio::spawn(async move { deaf.write_all(&vec![0; 2 << 20]).await });

        let sent: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 251) as u8).collect();
        let (mut reader, mut writer) = tokio::io::split(tunnel.open("echo"));
        let mut echoed = Vec::new();
        let write = async {
            writer.write_all(&sent).await?;
            writer.shutdown().await
        };
        tokio::try_join!(write, reader.read_to_end(&mut echoed)).unwrap();

        assert!(echoed == sent);
        assert!(!flood.is_finished(), "unread data must not pile up");
    }

    #[tokio::test]
    async fn writing_to_a_closed_connection_fails() {
        let mut closed = tunnel().open("hang up");
        assert!(closed.write_all(&vec![0; 2 << 20]).await.is_err());
    }
}
