//! Starting bubblewrap while other programs change the machine's mounts.
//!
//! It lists the mounts and then sets the flags of each. If one has gone meanwhile, as when a
//! container ends, it gives up before it has started the command.

use std::time::Duration;

const MOST_TRIES: usize = 20;
const PAUSE: Duration = Duration::from_millis(50);
/// As newer and older releases word it.
const COMPLAINTS: [&str; 2] = [
    "bwrap: Can't bind mount / on /:",
    "bwrap: Can't bind mount /oldroot/ on /newroot/:",
];

pub fn has_lost_a_mount(output: &str) -> bool {
    COMPLAINTS.iter().any(|it| output.contains(it))
}

/// Calls `start` again for as long as its result `must_repeat`, within a bound.
pub fn with_retries<T>(mut start: impl FnMut() -> T, must_repeat: impl Fn(&T) -> bool) -> T {
    for _ in 1..MOST_TRIES {
        let result = start();
        if !must_repeat(&result) {
            return result;
        }
        std::thread::sleep(PAUSE);
    }
    start()
}
