//! Many connections over one pair of pipes, multiplexed by yamux.
//!
//! A stream carries chunks, each after its length. The first names the destination, and an empty
//! one ends the data. yamux's own half-close is not used: a stream that is dropped after it sends
//! no reset, so a client that writes to a server that has hung up would wait for ever.

use std::future::poll_fn;
use std::io;
use std::task::{Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
pub(super) use yamux::Mode;

const CHUNK_BYTES: usize = 32 * 1024;
/// yamux ends the whole tunnel past this, so it is far above what the relay lets in.
const MAX_STREAMS: usize = 8192;

/// A connection's destination, and one end of it.
type Connection = (String, DuplexStream);

#[derive(Clone)]
pub(super) struct Tunnel {
    to_open: mpsc::UnboundedSender<Connection>,
}

impl Tunnel {
    /// Returns the tunnel and the future that drives it, which ends when a pipe closes.
    /// `serve` gets each connection that the other side opens. The two sides differ in `mode`.
    pub fn new<Served: Future<Output = io::Result<()>> + Send + 'static>(
        mode: Mode,
        input: impl AsyncRead + Unpin,
        mut output: impl AsyncWrite + Unpin,
        serve: impl FnOnce(String, DuplexStream) -> Served + Clone + Send + 'static,
    ) -> (Self, impl Future<Output = io::Result<()>>) {
        // yamux stops reading while it cannot answer a ping, which would deadlock two full pipes.
        // The streams' fixed windows bound this queue.
        let (queue, mut queued) = tokio::io::duplex(usize::MAX);
        let mut config = yamux::Config::default();
        config
            .set_max_connection_receive_window(Some(MAX_STREAMS * yamux::DEFAULT_CREDIT as usize))
            .set_max_num_streams(MAX_STREAMS);
        let mut yamux =
            yamux::Connection::new(tokio::io::join(input, queue).compat(), config, mode);
        let (to_open, mut requests) = mpsc::unbounded_channel();
        // Dropping them with the tunnel closes every connection that the other side opened.
        let mut accepted = JoinSet::new();
        let mut waiting = None;
        let multiplex = poll_fn(move |cx| {
            loop {
                if waiting.is_none()
                    && let Poll::Ready(request) = requests.poll_recv(cx)
                {
                    waiting = request;
                }
                if let Some(request) = waiting.take() {
                    if let Poll::Ready(stream) = yamux.poll_new_outbound(cx)? {
                        tokio::spawn(open_stream(stream.compat(), request));
                        continue;
                    }
                    waiting = Some(request);
                }
                let Some(stream) = ready!(yamux.poll_next_inbound(cx)?) else {
                    return Poll::Ready(Ok::<(), yamux::ConnectionError>(()));
                };
                while accepted.try_join_next().is_some() {}
                accepted.spawn(accept_stream(stream.compat(), serve.clone()));
            }
        });
        let drive = async move {
            tokio::select! {
                result = multiplex => result.map_err(io::Error::other),
                result = tokio::io::copy(&mut queued, &mut output) => result.map(drop),
            }
        };
        (Self { to_open }, drive)
    }

    pub fn open(&self, destination: &str) -> DuplexStream {
        let (ours, theirs) = tokio::io::duplex(CHUNK_BYTES);
        // It fails only when the tunnel has ended, and then `theirs` is closed too.
        let _ = self.to_open.send((destination.to_owned(), ours));
        theirs
    }
}

async fn open_stream(
    mut stream: Compat<yamux::Stream>,
    (destination, local): Connection,
) -> io::Result<()> {
    write_chunk(&mut stream, destination.as_bytes()).await?;
    read_chunk(&mut stream).await?;
    pump(stream, local).await
}

async fn accept_stream<Served: Future<Output = io::Result<()>>>(
    mut stream: Compat<yamux::Stream>,
    serve: impl FnOnce(String, DuplexStream) -> Served,
) -> io::Result<()> {
    let destination =
        String::from_utf8(read_chunk(&mut stream).await?).map_err(io::Error::other)?;
    // yamux acknowledges a stream with its first write, and opens no more while 256 wait for that.
    write_chunk(&mut stream, &[]).await?;
    let (ours, theirs) = tokio::io::duplex(CHUNK_BYTES);
    let (served, pumped) = tokio::join!(serve(destination, theirs), pump(stream, ours));
    served.and(pumped)
}

/// Copies both ways until each direction has ended or failed. Dropping the stream then resets it.
async fn pump(stream: Compat<yamux::Stream>, local: DuplexStream) -> io::Result<()> {
    let (mut from_peer, mut to_peer) = tokio::io::split(stream);
    let (mut from_local, mut to_local) = tokio::io::split(local);
    let send = async {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let length @ 1.. = from_local.read(&mut buffer).await? {
            write_chunk(&mut to_peer, &buffer[..length]).await?;
        }
        write_chunk(&mut to_peer, &[]).await
    };
    let receive = async {
        while let Ok(chunk) = read_chunk(&mut from_peer).await
            && !chunk.is_empty()
        {
            to_local.write_all(&chunk).await?;
        }
        to_local.shutdown().await
    };
    let (sent, received) = tokio::join!(send, receive);
    sent.and(received)
}

async fn write_chunk(stream: &mut (impl AsyncWrite + Unpin), chunk: &[u8]) -> io::Result<()> {
    let length = (chunk.len() as u16).to_be_bytes();
    stream.write_all(&[&length, chunk].concat()).await
}

async fn read_chunk(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut chunk = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut chunk).await?;
    Ok(chunk)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A tunnel whose far side echoes, never reads, or hangs up, as the destination says.
    fn tunnel() -> Tunnel {
        let (near, far) = tokio::io::duplex(4096);
        let serve = |destination: String, stream: DuplexStream| async move {
            let (mut reader, mut writer) = tokio::io::split(stream);
            match destination.as_str() {
                "echo" => tokio::io::copy(&mut reader, &mut writer).await.map(drop),
                "deaf" => std::future::pending().await,
                _ => Ok(()),
            }
        };
        let (input, output) = tokio::io::split(far);
        tokio::spawn(Tunnel::new(Mode::Server, input, output, serve).1);
        let (input, output) = tokio::io::split(near);
        let (tunnel, drive) = Tunnel::new(Mode::Client, input, output, serve);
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
        assert_eq!(closed.read(&mut [0]).await.unwrap(), 0);
        assert!(closed.write_all(&vec![0; 2 << 20]).await.is_err());
    }

    #[tokio::test]
    async fn many_silent_connections_leave_room_for_another() {
        let tunnel = tunnel();
        let _silent: Vec<_> = (0..600).map(|_| tunnel.open("deaf")).collect();
        let mut echo = tunnel.open("echo");
        echo.write_u8(7).await.unwrap();
        assert_eq!(echo.read_u8().await.unwrap(), 7);
    }
}
