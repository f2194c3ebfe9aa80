//! Running a helper program for a limited time.

use std::io;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use executors::process::{Identity, end_tree};

/// `None` if it had to be ended, along with its descendants.
pub fn run_within(command: &mut Command, time_limit: Duration) -> io::Result<Option<ExitStatus>> {
    let mut child = command.spawn()?;
    let start = Instant::now();
    while start.elapsed() < time_limit {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    if let Some(identity) = Identity::of(child.id()) {
        end_tree(identity, Duration::ZERO);
    }
    child.wait()?;
    Ok(None)
}
