//! Which of the user's commands may run at once: `-j 1`, `verify_jobs` and `exclusive`.
//!
//! The scheduler keeps units with a name in common apart. It knows nothing of the single runs behind
//! a verdict, such as the baseline, so every session and every run takes a [`Turn`] here. Turns
//! that conflict are given in the order of asking, so none starves. A turn gets all that it needs
//! at once, and its holder never asks for another, so there is no deadlock.
//!
//! An idle turn never queues. It is given only after a quiet spell with no check, and is cancelled as
//! soon as any other turn is asked for or ends. So it keeps no check company, and cannot fail one by
//! taking its port.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Result, bail};
use base::cancel::{Cancel, Cancelled};
use base::clock;
use checkpoints::settings::Settings;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard};
use tokio::time::{Instant, sleep};

const LEAST_PATIENCE: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The steps from a session's end to the next one's start follow each other faster than this.
const QUIET_SPELL: Duration = Duration::from_secs(3);

/// How long to wait for a check on the tip, if it takes `usual_ms` on the work. It may never end
/// there, as when a hang is the bug that the unit mends.
pub fn patience(usual_ms: u64) -> Duration {
    LEAST_PATIENCE.max(Duration::from_millis(usual_ms) * 3)
}

/// What a session or a check must have to itself.
#[derive(Clone, Default)]
pub struct Needs {
    /// From `exclusive`.
    pub names: Vec<String>,
    /// It counts towards `verify_jobs`.
    pub is_check: bool,
    /// Nothing at all may run beside it.
    pub is_alone: bool,
    /// Ends it, if it takes too long while something that does not give way waits for it.
    pub gives_way: Option<Cancel>,
    /// It gives way at once, and to everything.
    pub is_idle: bool,
}

impl Needs {
    pub fn of(names: &[String]) -> Self {
        Self {
            names: names.to_vec(),
            ..Self::default()
        }
    }
}

struct Entry {
    needs: Needs,
    /// `None` while it waits.
    began: Option<Instant>,
    had_company: bool,
    wake: Arc<Notify>,
}

/// The turns that are held or waited for, in the order of asking.
struct Queue {
    entries: BTreeMap<u64, Entry>,
    issued: u64,
    is_serial: bool,
    verify_jobs: usize,
    /// When a turn that is not idle was last asked for or ended.
    stirred: Instant,
}

/// What some turns need between them.
#[derive(Default)]
struct Taken {
    names: HashSet<String>,
    is_any: bool,
    is_all: bool,
}

impl Taken {
    fn add(&mut self, needs: &Needs) {
        self.names.extend(needs.names.iter().cloned());
        self.is_any = true;
        self.is_all |= needs.is_alone;
    }

    fn keeps_out(&self, needs: &Needs, is_serial: bool) -> bool {
        self.is_all
            || (self.is_any && (needs.is_alone || is_serial))
            || needs.names.iter().any(|name| self.names.contains(name))
    }
}

impl Queue {
    fn running(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().filter(|it| it.began.is_some())
    }

    fn free_slots(&self) -> usize {
        let checks = self.running().filter(|it| it.needs.is_check);
        self.verify_jobs.saturating_sub(checks.count())
    }

    /// Starts each turn that conflicts with none that runs, and with none that was asked for earlier.
    fn admit(&mut self) {
        let mut taken = Taken::default();
        self.running().for_each(|it| taken.add(&it.needs));
        let mut free_slots = self.free_slots();
        for entry in self.entries.values_mut().filter(|it| it.began.is_none()) {
            let slots = usize::from(entry.needs.is_check);
            if slots <= free_slots && !taken.keeps_out(&entry.needs, self.is_serial) {
                free_slots -= slots;
                entry.began = Some(Instant::now());
                entry.wake.notify_one();
            }
            taken.add(&entry.needs);
        }
        if self.running().count() > 1 {
            for entry in self.entries.values_mut() {
                entry.had_company |= entry.began.is_some();
            }
        }
    }

    fn is_idle_for(&self, needs: &Needs) -> bool {
        let leaves_room = |it: &Entry| {
            it.began.is_some() && !it.needs.is_check && !self.conflict(&it.needs, needs)
        };
        !self.is_serial
            && self.stirred.elapsed() >= QUIET_SPELL
            && self.entries.values().all(leaves_room)
    }

    fn stir(&mut self) {
        self.stirred = Instant::now();
        let idle = self.entries.values().filter(|it| it.needs.is_idle);
        for cancel in idle.filter_map(|it| it.needs.gives_way.as_ref()) {
            cancel.cancel();
        }
    }

    fn conflict(&self, one: &Needs, other: &Needs) -> bool {
        let mut taken = Taken::default();
        taken.add(one);
        taken.keeps_out(other, self.is_serial)
    }
}

/// A place in the queue, and then the right to run, until it is dropped.
pub struct Turn {
    queue: Arc<Mutex<Queue>>,
    number: u64,
}

impl Turn {
    /// Whether anything else has run during it.
    pub fn had_company(&self) -> bool {
        self.queue.lock().entries[&self.number].had_company
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut queue = self.queue.lock();
        let entry = queue.entries.remove(&self.number);
        if entry.is_some_and(|it| !it.needs.is_idle) {
            queue.stir();
        }
        queue.admit();
    }
}

pub struct Limiter {
    queue: Arc<Mutex<Queue>>,
    /// Runs on the same inputs follow each other, so that the second can use the first's result.
    by_inputs: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
    /// The ids of failed runs that no collision can explain.
    pub true_failures: Mutex<HashSet<String>>,
    longest_ms: AtomicU64,
    pub since_ms: u64,
}

impl Limiter {
    pub fn new(settings: &Settings) -> Self {
        let queue = Queue {
            entries: BTreeMap::new(),
            issued: 0,
            is_serial: settings.jobs == 1,
            verify_jobs: settings.verify_jobs.unwrap_or(usize::MAX).max(1),
            stirred: Instant::now(),
        };
        Self {
            queue: Arc::new(Mutex::new(queue)),
            by_inputs: Mutex::default(),
            true_failures: Mutex::default(),
            longest_ms: AtomicU64::new(0),
            since_ms: clock::now_ms(),
        }
    }

    /// Waits for any other run on the same inputs. Call it before [`Self::take`].
    pub async fn lock_inputs(&self, inputs: &str, cancel: &Cancel) -> Result<OwnedMutexGuard<()>> {
        let lock = {
            let mut all = self.by_inputs.lock();
            all.retain(|_, lock| lock.strong_count() > 0);
            let lock = all.get(inputs).and_then(Weak::upgrade).unwrap_or_default();
            all.insert(inputs.to_owned(), Arc::downgrade(&lock));
            lock
        };
        tokio::select! {
            guard = lock.lock_owned() => Ok(guard),
            () = cancel.cancelled() => bail!(Cancelled),
        }
    }

    fn enter(&self, needs: Needs, began: Option<Instant>) -> (Turn, Arc<Notify>) {
        let wake = Arc::new(Notify::new());
        let entry = Entry {
            needs,
            began,
            had_company: false,
            wake: Arc::clone(&wake),
        };
        let mut queue = self.queue.lock();
        if !entry.needs.is_idle {
            queue.stir();
        } else if let Some(cancel) = &entry.needs.gives_way
            && !queue.is_idle_for(&entry.needs)
        {
            cancel.cancel();
        }
        queue.issued += 1;
        let number = queue.issued;
        queue.entries.insert(number, entry);
        queue.admit();
        let queue = Arc::clone(&self.queue);
        (Turn { queue, number }, wake)
    }

    /// Waits for a turn.
    pub async fn take(&self, needs: Needs, cancel: &Cancel) -> Result<Turn> {
        let (turn, wake) = self.enter(needs.clone(), None);
        if needs.is_idle {
            cancel.check()?;
        }
        self.wait(wake.notified(), &needs, cancel).await?;
        Ok(turn)
    }

    /// Waits until an idle turn with these names would be given. It holds nothing meanwhile.
    pub async fn until_idle(&self, names: &[String], cancel: &Cancel) -> Result<()> {
        let needs = Needs::of(names);
        while !cancel.is_cancelled() && !self.queue.lock().is_idle_for(&needs) {
            cancel.run_until_cancelled(sleep(LOOK_EVERY)).await;
        }
        Ok(cancel.check()?)
    }

    /// A turn, if it can be had at once.
    pub fn try_take(&self, needs: Needs) -> Option<Turn> {
        let (turn, _) = self.enter(needs, None);
        let has_begun = self.queue.lock().entries[&turn.number].began.is_some();
        has_begun.then_some(turn)
    }

    /// The turn of a session that runs already, since an earlier run started it.
    pub fn adopt(&self, needs: Needs) -> Turn {
        self.enter(needs, Some(Instant::now())).0
    }

    pub fn conflict(&self, one: &Needs, other: &Needs) -> bool {
        self.queue.lock().conflict(one, other)
    }

    /// Waits for `event`. Meanwhile it ends the slow runs that give way, if they keep `needs` out.
    pub async fn wait(&self, event: impl Future, needs: &Needs, cancel: &Cancel) -> Result<()> {
        let mut event = pin!(event);
        loop {
            tokio::select! {
                biased;
                _ = &mut event => return Ok(()),
                () = cancel.cancelled() => bail!(Cancelled),
                () = sleep(LOOK_EVERY), if needs.gives_way.is_none() => self.end_slow_runs(needs),
            }
        }
    }

    /// Notes how long a check took that ended by itself.
    pub fn took(&self, ms: u64) {
        self.longest_ms.fetch_max(ms, Ordering::Relaxed);
    }

    fn end_slow_runs(&self, waiting: &Needs) {
        let patience = patience(self.longest_ms.load(Ordering::Relaxed));
        let queue = self.queue.lock();
        let lacks_a_slot = waiting.is_check && queue.free_slots() == 0;
        for entry in queue.running() {
            if let Some(cancel) = &entry.needs.gives_way
                && entry.began.is_some_and(|it| it.elapsed() >= patience)
                && (lacks_a_slot || queue.conflict(&entry.needs, waiting))
            {
                cancel.cancel();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks for turns in this order, and gives those that run after each of `ends` has ended. A
    /// letter is a name, `?` marks a check, and `!` one that must be alone.
    fn running(settings: &Settings, asked: &[&str], ends: &[usize]) -> Vec<usize> {
        let limiter = Limiter::new(settings);
        let ask = |text: &&str| {
            let needs = Needs {
                names: text
                    .matches(char::is_alphabetic)
                    .map(String::from)
                    .collect(),
                is_check: text.contains('?'),
                is_alone: text.contains('!'),
                ..Needs::default()
            };
            Some(limiter.enter(needs, None).0)
        };
        let mut turns: Vec<_> = asked.iter().map(ask).collect();
        ends.iter().for_each(|place| turns[*place] = None);
        let runs = |turn: &Turn| limiter.queue.lock().entries[&turn.number].began.is_some();
        let places = 0..turns.len();
        Vec::from_iter(places.filter(|place| turns[*place].as_ref().is_some_and(runs)))
    }

    #[test]
    fn an_idle_turn_is_given_only_in_a_quiet_spell_and_gives_way_to_everything() {
        let limiter = Limiter::new(&Settings::default());
        let ask_idle = |name: &str| {
            let cancel = Cancel::default();
            let needs = Needs {
                is_idle: true,
                gives_way: Some(cancel.clone()),
                ..Needs::of(&[name.into()])
            };
            (limiter.enter(needs, None).0, cancel)
        };
        let be_quiet = || limiter.queue.lock().stirred -= QUIET_SPELL;
        let session = limiter.try_take(Needs::of(&["db".into()])).unwrap();
        assert!(ask_idle("port").1.is_cancelled(), "it is not quiet yet");
        be_quiet();
        assert!(ask_idle("db").1.is_cancelled());

        let (idle, cancel) = ask_idle("port");
        assert!(!cancel.is_cancelled());
        let check = limiter.try_take(Needs {
            is_check: true,
            ..Needs::default()
        });
        assert!(check.is_some() && cancel.is_cancelled());
        drop(idle);
        be_quiet();
        assert!(ask_idle("port").1.is_cancelled(), "a check is running");

        drop(check);
        be_quiet();
        let (_idle, cancel) = ask_idle("port");
        assert!(!cancel.is_cancelled());
        drop(session);
        assert!(cancel.is_cancelled(), "the session's check comes next");
    }

    #[test]
    fn turns_that_conflict_are_given_in_order_and_others_pass_them() {
        let mut settings = Settings {
            verify_jobs: Some(1),
            ..Settings::default()
        };
        for (asked, ends, expected) in [
            (&["a", "b", "a", ""][..], &[][..], &[0, 1, 3][..]),
            (&["a", "ab", "b", "c"], &[], &[0, 3]),
            (&["a", "ab", "b", "c"], &[0], &[1, 3]),
            (&["a", "ab", "b", "c"], &[1], &[0, 2, 3]),
            (&["a", "a?", "?", "?"], &[], &[0, 2]),
            (&["a", "a?", "?", "?"], &[0, 2], &[1]),
            (&["", "!", ""], &[], &[0]),
            (&["", "!", ""], &[0], &[1]),
        ] {
            assert_eq!(
                running(&settings, asked, ends),
                expected,
                "{asked:?} {ends:?}"
            );
        }
        settings.jobs = 1;
        assert_eq!(running(&settings, &["", "?", "a"], &[0]), [1]);
    }
}
