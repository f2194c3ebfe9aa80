//! What the tests of every crate share. `tests/setup` installs the tools that this finds.

pub mod images;
pub mod model;
mod sealed;
mod tools;

use std::path::Path;
use std::time::{Duration, Instant};

pub use sealed::sealed_path;
pub use tools::{bantamkit, claude, codex, installed, missing, program, shared};

/// Long enough for a very busy machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The root of this repository.
pub fn project_root() -> &'static Path {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
    root.expect("this crate is in tests/support")
}

/// Polls until `probe` gives a value, and fails the test after [`PATIENCE`].
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(15));
    }
}

/// Polls until `holds` is true, and fails the test after [`PATIENCE`].
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
