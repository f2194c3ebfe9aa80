//! A child process whose output is kept, and that leaves no descendant behind.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use super::{Identity, Sweep, descendants, processes_with_variable};
use crate::tail::Tail;

/// Dropping it kills the whole tree.
pub struct ProcessTree {
    pub child: Child,
    pub stdout: StreamTail,
    pub stderr: StreamTail,
    /// `None` once they have been ended.
    members: Option<Members>,
}

impl ProcessTree {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        static SPAWNED: AtomicU64 = AtomicU64::new(0);
        // Each tree has a variable of its own, so a tree within a tree belongs to both.
        let serial = SPAWNED.fetch_add(1, Ordering::Relaxed);
        let marker = format!("DRIVER_TREE_{}_{serial}", std::process::id());
        let born = jiff::Timestamp::now().as_nanosecond().to_string();
        let mut child = command
            .env(&marker, &born)
            .process_group(0)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let root = child.id().and_then(Identity::of);
        Ok(Self {
            stdout: StreamTail::of(child.stdout.take()),
            stderr: StreamTail::of(child.stderr.take()),
            members: Some(Members { root, marker, born }),
            child,
        })
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Ends whatever is still running, and reads the rest of the output.
    pub async fn end(&mut self, grace: Duration) {
        if let Some(members) = self.members.take() {
            let _ = tokio::task::spawn_blocking(move || members.end(grace)).await;
            self.exit_status();
            tokio::join!(self.stdout.drain(), self.stderr.drain());
        }
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        if let Some(members) = self.members.take() {
            members.end(Duration::ZERO);
        }
    }
}

struct Members {
    root: Option<Identity>,
    marker: String,
    born: String,
}

impl Members {
    fn end(&self, grace: Duration) {
        let find = || {
            let marked =
                Identity::current().map(|us| processes_with_variable(us, &self.marker, &self.born));
            let mut all = marked.unwrap_or_default();
            all.extend(self.root.filter(|root| root.is_alive()));
            all.extend(descendants(&all));
            all
        };
        Sweep::new(grace, find).finish();
    }
}

/// The end of one output stream, read as it comes.
pub struct StreamTail {
    tail: Arc<Mutex<Tail>>,
    reader: JoinHandle<()>,
}

impl StreamTail {
    fn of(stream: Option<impl AsyncRead + Unpin + Send + 'static>) -> Self {
        let tail = Arc::new(Mutex::new(Tail::default()));
        let shared = Arc::clone(&tail);
        let reader = tokio::spawn(async move {
            let Some(mut stream) = stream else { return };
            let mut chunk = vec![0; 64 * 1024];
            while let Ok(length @ 1..) = stream.read(&mut chunk).await {
                shared.lock().push(&chunk[..length]);
            }
        });
        Self { tail, reader }
    }

    pub fn tail(&self) -> Tail {
        self.tail.lock().clone()
    }

    /// The wait is limited, since a process that is not ours may have been handed the pipe.
    async fn drain(&mut self) {
        let _ = tokio::time::timeout(Duration::from_secs(2), &mut self.reader).await;
        self.reader.abort();
    }
}
