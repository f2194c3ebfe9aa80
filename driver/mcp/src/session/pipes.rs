//! The server's ends of the pipes. A sandbox can write to their folder, so no name there is trusted.

use std::fs::{self, File};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures::future::join_all;
use rustix::fs::{Mode, OFlags};
use tokio::task::spawn_blocking;
use work::scope::{PIPE_PAIRS, make_pipes, pipes};

use crate::protocol::serve_lines;
use crate::server::Server;

pub async fn serve(server: Server, scratch: &Path) -> Result<()> {
    let server = Arc::new(server);
    let pairs = (0..PIPE_PAIRS).map(|pair| serve_pair(&server, scratch, pair));
    join_all(pairs).await.into_iter().collect()
}

/// One client after another.
async fn serve_pair(server: &Arc<Server>, scratch: &Path, pair: usize) -> Result<()> {
    let paths = pipes(scratch, pair);
    loop {
        let [requests, replies] = paths.clone();
        let opened = spawn_blocking(move || {
            anyhow::Ok((
                open(&requests, OFlags::RDONLY)?,
                open(&replies, OFlags::WRONLY)?,
            ))
        });
        let (requests, replies) = opened.await??;
        // A client's fault is no reason to turn the next one away.
        let _ = serve_lines(Arc::clone(server), requests, replies).await;
        // The pipes are made anew, so that a leftover process of this client cannot read the next
        // one's replies.
        paths.iter().try_for_each(fs::remove_file)?;
        make_pipes(paths.clone())?;
        let _ = fs::remove_file(paths[0].with_extension("taken"));
    }
}

/// Waits for the other end.
fn open(path: &Path, access: OFlags) -> Result<File> {
    let flags = access | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
    let opened = rustix::io::retry_on_intr(|| rustix::fs::open(path, flags, Mode::empty()));
    let file = File::from(opened?);
    let is_pipe = file.metadata()?.file_type().is_fifo();
    ensure!(is_pipe, "{} is not a pipe", path.display());
    Ok(file)
}
