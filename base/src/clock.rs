//! Time, as the journal stores it and as people read it.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::tz::TimeZone;

pub fn now_ms() -> u64 {
    Timestamp::now().as_millisecond().unsigned_abs()
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// A wait may end this much later than it was meant to, and still count as time awake.
const LATENESS: Duration = Duration::from_secs(1);

/// Divides time into what the process was awake for, and what it slept through.
pub struct Stopwatch {
    wall_ms: u64,
    /// This clock stands still while the machine is suspended.
    monotonic: Instant,
}

pub struct Lap {
    pub awake: Duration,
    pub asleep: Duration,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self {
            wall_ms: now_ms(),
            monotonic: Instant::now(),
        }
    }

    /// The time since the last lap. No clock shows that a process or a virtual machine was frozen,
    /// so a lap that overruns the `longest` that it can have lasted counts as sleep.
    pub fn lap(&mut self, longest: Duration) -> Lap {
        let last = std::mem::replace(self, Self::start());
        let mut awake = self.monotonic - last.monotonic;
        if awake > longest.saturating_add(LATENESS) {
            awake = Duration::ZERO;
        }
        let wall = Duration::from_millis(self.wall_ms.saturating_sub(last.wall_ms));
        let mut asleep = wall.saturating_sub(awake);
        if asleep < LATENESS {
            asleep = Duration::ZERO;
        }
        Lap { awake, asleep }
    }
}

/// `0.4s`, `12s`, `3m 05s`, `2h 07m`.
pub fn span(ms: u64) -> String {
    match ms / 1000 {
        0..10 => format!("{:.1}s", ms as f64 / 1000.0),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// In the user's time zone.
pub fn moment(ms: u64) -> String {
    formatted(ms, "%Y-%m-%d %H:%M:%S %Z")
}

pub fn formatted(ms: u64, format: &str) -> String {
    let time = i64::try_from(ms)
        .ok()
        .and_then(|ms| Timestamp::from_millisecond(ms).ok());
    time.unwrap_or(Timestamp::MAX)
        .to_zoned_datetime(TimeZone::system())
        .strftime(format)
        .to_string()
}

/// A number of seconds, or a span such as `90m` or `1h 30m`.
pub fn parse_span(text: &str) -> Result<Duration, String> {
    let seconds = text
        .parse::<f64>()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let span = || Duration::try_from(text.parse::<jiff::SignedDuration>().ok()?).ok();
    seconds
        .or_else(span)
        .ok_or_else(|| "give seconds, or a span such as 45m or \"7h 30m\"".into())
}
