//! The relay: this same program, run in a container whose network the sandbox shares. It hands
//! every connection to the host over its stdin and stdout, and decides nothing.

use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::DuplexStream;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::tunnel::{Mode, Tunnel};
use crate::allow::Target;

/// What the relay prints once it listens. It changes whenever the frames do.
pub(super) const READY: &[u8] = b"relay 2\n";
/// Each connection costs the host a file descriptor. More than this wait their turn.
const MAX_CONNECTIONS_PER_PORT: usize = 256;

/// Listens on each loopback `host:port` of `listen`, until stdin closes.
pub async fn serve(listen: &[String]) -> io::Result<()> {
    let input = tokio::io::stdin();
    let output = tokio::io::stdout();
    let (tunnel, drive) = Tunnel::new(Mode::Client, input, output, join_published_port);
    let mut listeners = Vec::new();
    for name in listen {
        let address = Target::parse(name).and_then(|target| target.loopback());
        let address = address.ok_or_else(|| io::Error::other(format!("bad address {name:?}")))?;
        listeners.push((TcpListener::bind(address).await?, name.clone()));
    }
    io::stdout().write_all(READY)?;
    for (listener, name) in listeners {
        tokio::spawn(forward_connections(listener, tunnel.clone(), name));
    }
    drive.await
}

/// Sends each connection to `listener` through the tunnel, for `destination`.
pub(super) async fn forward_connections(
    listener: TcpListener,
    tunnel: Tunnel,
    destination: String,
) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS_PER_PORT));
    while let Ok(slot) = Arc::clone(&slots).acquire_owned().await {
        let Ok((mut client, _)) = listener.accept().await else {
            // Out of descriptors, most likely: some will be freed.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let mut far = tunnel.open(&destination);
        tokio::spawn(async move {
            let _slot = slot;
            client.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut far).await
        });
    }
}

async fn join_published_port(port: String, mut client: DuplexStream) -> io::Result<()> {
    let port = port.parse().map_err(io::Error::other)?;
    // Development servers listen on either loopback.
    let addresses = [
        SocketAddr::from((Ipv4Addr::LOCALHOST, port)),
        SocketAddr::from((Ipv6Addr::LOCALHOST, port)),
    ];
    let mut server = TcpStream::connect(&addresses[..]).await?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}
