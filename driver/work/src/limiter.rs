//! Limiting how many checks run at once, and keeping equal checks from running side by side.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Result, bail};
use base::cancel::{Cancel, Cancelled};
use base::clock;
use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep};

const LEAST_PATIENCE: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// How long to wait for a check on the tip, if it takes `usual_ms` on the work. It may never end
/// there, as when a hang is the bug that the unit mends.
pub fn patience(usual_ms: u64) -> Duration {
    LEAST_PATIENCE.max(Duration::from_millis(usual_ms) * 3)
}

pub struct CheckLimiter {
    /// Runs on the same inputs take turns, so that the second can use the first's result.
    by_inputs: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
    /// One for each of `verify_jobs`. The scheduler does not count baseline runs, but a user who
    /// sets that may have checks that cannot run side by side.
    slots: Semaphore,
    /// The running checks that give way, each with the time at which it began.
    yielding: Mutex<Vec<Weak<(Instant, Cancel)>>>,
    longest_ms: AtomicU64,
    pub since_ms: u64,
}

pub struct CheckPermit<'a> {
    _slot: SemaphorePermit<'a>,
    _holder: Arc<(Instant, Cancel)>,
}

impl CheckLimiter {
    pub fn new(verify_jobs: Option<usize>) -> Self {
        let slots = verify_jobs.unwrap_or(usize::MAX);
        Self {
            by_inputs: Mutex::default(),
            slots: Semaphore::new(slots.clamp(1, Semaphore::MAX_PERMITS)),
            yielding: Mutex::default(),
            longest_ms: AtomicU64::new(0),
            since_ms: clock::now_ms(),
        }
    }

    /// Waits for any other run on the same inputs.
    pub async fn lock_inputs(&self, inputs: &str, cancel: &Cancel) -> Result<OwnedMutexGuard<()>> {
        let turn = {
            let mut all = self.by_inputs.lock();
            all.retain(|_, turn| turn.strong_count() > 0);
            let turn = all.get(inputs).and_then(Weak::upgrade).unwrap_or_default();
            all.insert(inputs.to_owned(), Arc::downgrade(&turn));
            turn
        };
        tokio::select! {
            turn = turn.lock_owned() => Ok(turn),
            () = cancel.cancelled() => bail!(Cancelled),
        }
    }

    /// Waits for a free slot. A check that `gives_way` is cancelled if it takes too long while one
    /// that does not is waiting.
    pub async fn slot(&self, gives_way: bool, cancel: &Cancel) -> Result<CheckPermit<'_>> {
        let mut free = pin!(self.slots.acquire());
        let slot = loop {
            tokio::select! {
                slot = &mut free => break slot?,
                () = cancel.cancelled() => bail!(Cancelled),
                () = sleep(LOOK_EVERY), if !gives_way => self.cancel_slow_baselines(),
            }
        };
        let holder = Arc::new((Instant::now(), cancel.clone()));
        if gives_way {
            let mut yielding = self.yielding.lock();
            yielding.retain(|holder| holder.strong_count() > 0);
            yielding.push(Arc::downgrade(&holder));
        }
        Ok(CheckPermit {
            _slot: slot,
            _holder: holder,
        })
    }

    /// Notes how long a check took that ended by itself.
    pub fn took(&self, ms: u64) {
        self.longest_ms.fetch_max(ms, Ordering::Relaxed);
    }

    fn cancel_slow_baselines(&self) {
        let patience = patience(self.longest_ms.load(Ordering::Relaxed));
        for holder in self.yielding.lock().iter().filter_map(Weak::upgrade) {
            let (began, cancel) = &*holder;
            if began.elapsed() >= patience {
                cancel.cancel();
            }
        }
    }
}
