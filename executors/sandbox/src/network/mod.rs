//! Enforcing a sandbox's allow list.
//!
//! A sandbox with an allow list has no network interface but loopback, so there is no route to
//! filter and no firewall rule to get wrong. It shares that loopback with a [relay] container,
//! which carries connections to the host through a [tunnel] over the engine's attach stream. There
//! the [proxy] checks each one. That needs no privilege, no port on the host and nothing in the
//! sandbox's image, and it fails closed: without the host's end there is no way out.

mod http;
mod proxy;
mod relay;
mod relay_image;
mod tunnel;
mod upstream;

use std::net::Ipv4Addr;
use std::sync::Arc;

use bollard::container::{AttachContainerResults, LogOutput};
use executors::outcome::Fault;
use futures::{Stream, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::proxy::Proxy;
pub use self::relay::serve as serve_relay;
use self::tunnel::{Mode, Tunnel};
use self::upstream::Upstream;
use super::container::{Containers, confined};
use super::policy::PROXY_ADDRESS;
use super::spec::{ContainerLimits, SandboxSpec};
use crate::allow::Target;

const RELAY_LIMITS: ContainerLimits = ContainerLimits {
    memory_bytes: 512 << 20,
    cpus: 1.0,
    pids: 128,
};

/// A running relay, and the host's end of it.
pub(super) struct Relay {
    pub container: String,
    /// Dropping these tasks cuts the sandbox off from the network.
    _tasks: JoinSet<()>,
}

impl Relay {
    /// Starts a relay, if the sandbox needs one. Refused hosts are named on `notes`.
    pub async fn open(
        spec: &SandboxSpec,
        containers: &mut Containers<'_>,
        notes: mpsc::UnboundedSender<String>,
    ) -> Result<Option<Self>, Fault> {
        let engine = containers.engine;
        let listeners = spec.network.listeners();
        if listeners.is_empty() && spec.publish.is_none() {
            return Ok(None);
        }
        let published = match spec.publish {
            Some(port) => Some((listen(port).await?, port)),
            None => None,
        };
        let mut body = confined(engine, spec, &RELAY_LIMITS, spec.network.mode());
        body.image = Some(relay_image::ensure(engine).await?);
        body.entrypoint = Some(["driver", "contain", "--relay"].map(String::from).into());
        body.cmd = Some(listeners);
        body.env = Some(vec!["LD_LIBRARY_PATH=/lib".to_owned()]);
        let container = containers.create(body).await?;
        let AttachContainerResults { output, input } = containers.attach(&container).await?;
        containers.start(&container).await?;

        let mut tasks = JoinSet::new();
        let (mut frames, sink) = tokio::io::duplex(64 * 1024);
        tasks.spawn(split_output(output, sink, notes.clone()));
        let mut greeting = [0; relay::READY.len()];
        if frames.read_exact(&mut greeting).await.is_err() || greeting != relay::READY {
            let reason = "The network relay did not start in its container.";
            return Err(Fault::unavailable(reason, relay_image::FIX));
        }

        let upstream = Upstream::new(|name| std::env::var(name).ok());
        let proxy = Proxy::new(spec.network.allow.clone(), upstream, notes.clone());
        let proxy = Arc::new(proxy);
        let serve = |listener: String, stream| async move {
            match Target::parse(&listener) {
                Some(to) if listener != PROXY_ADDRESS => proxy.forward(&to, stream).await,
                _ => proxy.serve(stream).await,
            }
        };
        let (tunnel, drive) = Tunnel::new(Mode::Server, frames, input, serve);
        tasks.spawn(async move {
            let cause = drive.await.err().map(|error| format!(" ({error})"));
            let cause = cause.unwrap_or_default();
            let _ = notes.send(format!("the network relay has ended{cause}"));
        });
        if let Some((listener, port)) = published {
            tasks.spawn(relay::forward_connections(
                listener,
                tunnel,
                port.to_string(),
            ));
        }
        Ok(Some(Self {
            container,
            _tasks: tasks,
        }))
    }
}

/// The relay's stdout is the tunnel, and its stderr belongs in the log.
async fn split_output(
    mut output: impl Stream<Item = Result<LogOutput, bollard::errors::Error>> + Unpin,
    mut frames: DuplexStream,
    notes: mpsc::UnboundedSender<String>,
) {
    while let Some(Ok(chunk)) = output.next().await {
        if let LogOutput::StdErr { .. } = chunk {
            let _ = notes.send(format!("relay: {}", chunk.to_string().trim_end()));
        } else if frames.write_all(chunk.as_ref()).await.is_err() {
            return;
        }
    }
}

async fn listen(port: u16) -> Result<TcpListener, Fault> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    listener.map_err(|error| {
        let reason = format!("Port {port} cannot be opened on the host's loopback.");
        Fault::unavailable(reason, "Choose a free port.").caused_by(error)
    })
}
