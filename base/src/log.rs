//! The run's log file: the `tracing` events of this program's crates, with secrets masked.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::{secrets, terminal};

/// A longer file is set aside as `NAME.old` when the next run starts.
const MOST_BYTES: u64 = 20 << 20;

static FILE: Mutex<Option<File>> = Mutex::new(None);

/// Appends to `path` from now on. A run goes on without its log if that cannot be written.
pub fn start(path: &Path) {
    if fs::metadata(path).is_ok_and(|meta| meta.len() > MOST_BYTES) {
        let _ = fs::rename(path, path.with_added_extension("old"));
    }
    *FILE.lock() = File::options().create(true).append(true).open(path).ok();
    // Libraries are left out, since they may log requests with their credentials.
    let ours = Targets::new().with_target("shiftwork_", LevelFilter::DEBUG);
    let lines = tracing_subscriber::fmt::layer()
        .with_ansi(false)
        .with_writer(|| Masked);
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(lines).with(ours),
    );
}

/// The subscriber writes each event in one piece, so no secret is cut in two.
struct Masked;

impl Write for Masked {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = secrets::known().mask(&String::from_utf8_lossy(event));
        if let Some(file) = FILE.lock().as_mut() {
            let _ = file.write_all(terminal::inert(&text).as_bytes());
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
