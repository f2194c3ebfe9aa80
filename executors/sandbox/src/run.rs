//! The life of one sandbox, from its creation to its removal.

use std::collections::HashMap;
use std::pin::{Pin, pin};
use std::time::Duration;

use bollard::container::{AttachContainerResults, LogOutput};
use bollard::errors::Error;
use bollard::query_parameters::{EventsOptionsBuilder, KillContainerOptions};
use executors::outcome::{Fault, FaultKind};
use futures::future::FusedFuture;
use futures::{FutureExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio::sync::mpsc;

use super::container::{Containers, workload};
use super::docker_error::engine_fault;
use super::engine::Engine;
use super::network::Relay;
use super::spec::SandboxSpec;
use super::user;

/// Between SIGTERM and removal. It leaves time to clean up before a supervisor's own SIGKILL.
const GRACE: Duration = Duration::from_secs(3);
/// The status after SIGKILL, whoever sent it.
const KILLED: i32 = 128 + 9;
/// How long after such an exit the engine may still learn that memory ran out.
const OOM_EVENT_WAIT: Duration = Duration::from_secs(2);
/// How much of stderr's start is searched for the init's complaint.
const STDERR_START_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// A sandbox's input and output, and what ends it early.
pub struct Io<'a, Input, Stop> {
    pub stdin: Input,
    pub output: &'a mut (dyn FnMut(Stream, &[u8]) + Send),
    /// Counted from the container's start.
    pub time_limit: Option<Duration>,
    /// Ends the sandbox early when it completes.
    pub stop: Stop,
}

#[derive(Debug)]
pub enum ContainerExit {
    /// The program ended by itself, with this status.
    Exited(i32),
    /// The sandbox is the cause. There is a status if the container ended by itself.
    Faulted(Option<i32>, Fault),
}

impl Engine {
    /// Runs `spec` to its end and removes its containers. Use [`Io::stop`] to end it early:
    /// dropping the future leaves them for [`Engine::remove_containers`].
    pub async fn contain(
        &self,
        spec: &SandboxSpec,
        io: Io<'_, impl AsyncRead + Unpin, impl Future<Output = ()>>,
    ) -> ContainerExit {
        let (note_sender, notes) = mpsc::unbounded_channel();
        let mut run = RunningSandbox {
            engine: self,
            spec,
            containers: Containers {
                engine: self,
                ids: Vec::new(),
            },
            log: ContainerOutput {
                output: io.output,
                stderr_start: Vec::new(),
                notes,
            },
        };
        let stop = pin!(io.stop.fuse());
        let ended = run.work(io.stdin, io.time_limit, stop, note_sender).await;
        while let Ok(note) = run.log.notes.try_recv() {
            run.log.note(&note);
        }
        if let Err(fault) = run.containers.remove().await {
            run.log.note(&fault.reason);
        }
        ended.unwrap_or_else(|fault| ContainerExit::Faulted(None, fault))
    }
}

struct RunningSandbox<'a> {
    engine: &'a Engine,
    spec: &'a SandboxSpec,
    containers: Containers<'a>,
    log: ContainerOutput<'a>,
}

impl RunningSandbox<'_> {
    async fn work(
        &mut self,
        mut stdin: impl AsyncRead + Unpin,
        time_limit: Option<Duration>,
        mut stop: Pin<&mut impl FusedFuture<Output = ()>>,
        notes: mpsc::UnboundedSender<String>,
    ) -> Result<ContainerExit, Fault> {
        let engine = self.engine;
        let spec = self.spec;
        spec.check()?;
        // A request to create a container is never abandoned, or its id would be lost.
        let relay = Relay::open(spec, &mut self.containers, notes).await?;
        let body = workload(engine, spec, relay.as_ref().map(|it| &*it.container))?;
        user::make_mount_points(spec)?;
        let id = self.containers.create(body).await?;
        user::add_account(engine, &id, spec).await?;
        let AttachContainerResults { output, mut input } = self.containers.attach(&id).await?;
        if stop.as_mut().now_or_never().is_some() {
            return Err(Fault::interrupted());
        }
        self.containers.start(&id).await?;

        let feed = async {
            // The program need not read its input.
            let _ = tokio::io::copy(&mut stdin, &mut input).await;
            let _ = input.shutdown().await;
            std::future::pending().await
        };
        let limit = time_limit.unwrap_or(Duration::MAX);
        {
            let mut follow = pin!(self.log.follow(output));
            let cut_short = tokio::select! {
                () = &mut follow => None,
                () = feed => None,
                () = stop => Some(Fault::interrupted()),
                () = tokio::time::sleep(limit) => Some(Fault::timed_out(limit)),
            };
            if let Some(fault) = cut_short {
                let signal = "SIGTERM".to_owned();
                let ask =
                    (engine.docker).kill_container(&id, Some(KillContainerOptions { signal }));
                let _ = tokio::time::timeout(GRACE, futures::future::join(ask, follow)).await;
                return Err(fault);
            }
        }
        self.wait_for_exit(&id).await
    }

    async fn wait_for_exit(&self, id: &str) -> Result<ContainerExit, Fault> {
        let code = match self.engine.docker.wait_container(id, None).next().await {
            Some(Ok(exit)) => exit.status_code,
            Some(Err(Error::DockerContainerWaitError { code, .. })) => code,
            Some(Err(error)) => return Err(engine_fault("follow the container to its end")(error)),
            None => return Err(engine_fault("report an exit")(Error::RequestTimeoutError)),
        };
        let exit_code = i32::try_from(code).unwrap_or(i32::MAX);
        let fault = match exit_code {
            126 | 127 if self.log.init_could_not_start() => {
                let program = &self.spec.argv[0];
                Fault::unavailable(
                    format!("The sandbox's image has no program `{program}` that it can run."),
                    "Install it in the image, where any user may run it, or choose another `image`.",
                )
            }
            1.. if self.ran_out_of_memory(id, exit_code).await => {
                let mebibytes = self.spec.limits.memory_bytes >> 20;
                Fault::new(
                    FaultKind::OutOfMemory,
                    format!("The sandbox ran out of memory at its limit of {mebibytes} MiB."),
                    "Raise the sandbox's `memory`, or make the work use less.",
                )
            }
            _ => return Ok(ContainerExit::Exited(exit_code)),
        };
        Ok(ContainerExit::Faulted(Some(exit_code), fault))
    }

    async fn ran_out_of_memory(&self, id: &str, exit_code: i32) -> bool {
        let container = self.engine.docker.inspect_container(id, None).await;
        container.is_ok_and(|it| it.state.and_then(|state| state.oom_killed) == Some(true))
            || (exit_code == KILLED && self.has_oom_event(id).await)
    }

    /// If the kernel's notice reaches the engine after the exit, Docker 20.10 never sets the
    /// container's flag. It does log the event.
    async fn has_oom_event(&self, id: &str) -> bool {
        let filters = HashMap::from([("container", vec![id]), ("event", vec!["oom"])]);
        // All that the engine remembers, whatever its clock says.
        let options = EventsOptionsBuilder::new().since("1").filters(&filters);
        let mut events = pin!(self.engine.docker.events(Some(options.build())));
        let notice = tokio::time::timeout(OOM_EVENT_WAIT, events.next()).await;
        matches!(notice, Ok(Some(Ok(_))))
    }
}

struct ContainerOutput<'a> {
    output: &'a mut (dyn FnMut(Stream, &[u8]) + Send),
    stderr_start: Vec<u8>,
    notes: mpsc::UnboundedReceiver<String>,
}

impl ContainerOutput<'_> {
    /// Passes output on until the container has ended.
    async fn follow(
        &mut self,
        mut chunks: impl futures::Stream<Item = Result<LogOutput, Error>> + Unpin,
    ) {
        loop {
            tokio::select! {
                Some(note) = self.notes.recv() => self.note(&note),
                chunk = chunks.next() => match chunk {
                    Some(Ok(LogOutput::StdErr { message })) => {
                        let room = STDERR_START_BYTES - self.stderr_start.len();
                        self.stderr_start.extend(message.iter().take(room));
                        (self.output)(Stream::Stderr, &message);
                    }
                    Some(Ok(chunk)) => (self.output)(Stream::Stdout, chunk.as_ref()),
                    // The engine resets the connection if the program left input unread.
                    Some(Err(_)) | None => return,
                },
            }
        }
    }

    fn note(&mut self, text: &str) {
        let line = format!("driver sandbox: {text}\n");
        (self.output)(Stream::Stderr, line.as_bytes());
    }

    /// Docker's init is tini, and Podman's is catatonit.
    fn init_could_not_start(&self) -> bool {
        let complaints = ["[FATAL tini (", "ERROR (catatonit:"];
        (complaints.iter()).any(|it| self.stderr_start.starts_with(it.as_bytes()))
    }
}
