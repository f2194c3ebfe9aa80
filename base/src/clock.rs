//! Time, as the journal stores it and as people read it.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

pub fn now_ms() -> u64 {
    Timestamp::now().as_millisecond().unsigned_abs()
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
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
