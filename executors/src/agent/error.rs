//! Why a CLI failed. Only text that the CLI itself marked as an error may come here.

use std::sync::LazyLock;

use base::pattern;
use jiff::ZonedDateTime;
use jiff::civil::{Date, Time};
use regex::RegexSet;
use serde::{Deserialize, Serialize};

use super::report::Ending;
use super::text::{clip, plain};

const MAX_MESSAGE_BYTES: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum AgentErrorKind {
    RateLimited,
    Unavailable,
    Refused,
    OutOfRoom,
    Failed,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Reset {
    /// Epoch seconds.
    At(i64),
    AfterSeconds(f64),
    /// The CLI's wall clock; with no date, today.
    Clock(Option<Date>, Time),
}

#[derive(Clone, Debug)]
pub(super) struct AgentError {
    pub kind: AgentErrorKind,
    pub message: String,
    pub reset: Option<Reset>,
}

/// The first kind whose words match wins.
const WORDS: [(AgentErrorKind, &str); 4] = [
    (
        AgentErrorKind::OutOfRoom,
        "ran out of room|prompt is too long|context.(window|length)|input token count.*exceeds",
    ),
    (
        AgentErrorKind::Refused,
        "credit balance|insufficient.(quota|balance|credits|funds)|out of credits\
             |^quota exceeded. check your plan|missing environment variable|not logged in\
             |api key (not valid|expired)|(invalid|incorrect) (api key|credentials)\
             |(log|sign) in again|token could not be refreshed\
             |model.{0,60}(not found|does not exist|is not supported)",
    ),
    (
        AgentErrorKind::RateLimited,
        "rate.?limit|usage limit|too many requests|quota|resource.exhausted",
    ),
    (
        AgentErrorKind::Unavailable,
        "overloaded|high demand|at capacity|unavailable|timed out|timeout|fetch failed\
             |connection (failed|refused|reset|error)|stream disconnected|error sending request\
             |unable to connect|econnre|enotfound|internal server error",
    ),
];

static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
    RegexSet::new(WORDS.map(|(_, words)| format!("(?i){words}"))).expect("valid patterns")
});

impl AgentError {
    pub fn new(kind: AgentErrorKind, message: &str) -> Self {
        let message = clip(plain(message).trim(), MAX_MESSAGE_BYTES);
        let reset = reset_in(&message);
        Self {
            kind,
            message,
            reset,
        }
    }

    pub fn failed(message: &str) -> Self {
        Self::new(AgentErrorKind::Failed, message)
    }

    pub fn out_of_room(message: &str) -> Self {
        Self::new(AgentErrorKind::OutOfRoom, message)
    }

    /// Classes a provider's error by its HTTP status, and by its words where that leaves doubt.
    pub fn from_api(status: Option<u64>, message: &str) -> Self {
        let stated = pattern!(r"\bstatus:? ([45]\d\d)\b");
        let mut error = Self::failed(message);
        let status = status.or_else(|| stated.captures(&error.message)?[1].parse().ok());
        let matching = PATTERNS.matches(&error.message).into_iter().next();
        let by_words = matching.map(|index| WORDS[index].0);
        error.kind = match (status, by_words) {
            // An empty balance comes as a 400 from one provider and as a 429 from another.
            (Some(401..=404), _) | (Some(400 | 429), Some(AgentErrorKind::Refused)) => {
                AgentErrorKind::Refused
            }
            (Some(429), _) => AgentErrorKind::RateLimited,
            (Some(408 | 500..), _) => AgentErrorKind::Unavailable,
            (Some(413), _) => AgentErrorKind::OutOfRoom,
            (_, by_words) => by_words.unwrap_or(AgentErrorKind::Failed),
        };
        error
    }

    /// For an error that the CLI retries: whatever else it is, it is not the unit's fault.
    pub fn transient(mut self) -> Self {
        if self.kind == AgentErrorKind::Failed {
            self.kind = AgentErrorKind::Unavailable;
        }
        self
    }

    pub fn with_reset(mut self, reset: Option<Reset>) -> Self {
        self.reset = reset.or(self.reset);
        self
    }

    pub fn into_ending(self, now: &ZonedDateTime) -> Ending {
        let message = self.message;
        match self.kind {
            AgentErrorKind::RateLimited => Ending::RateLimited {
                resets_at: self.reset.and_then(|reset| reset.epoch_seconds(now)),
                message,
            },
            AgentErrorKind::Unavailable => Ending::Unavailable { message },
            AgentErrorKind::Refused => Ending::Refused { message },
            AgentErrorKind::OutOfRoom => Ending::OutOfRoom { message },
            AgentErrorKind::Failed => Ending::Failed { message },
        }
    }
}

impl Reset {
    fn epoch_seconds(self, now: &ZonedDateTime) -> Option<i64> {
        let second = now.timestamp().as_second();
        match self {
            Self::At(second) => Some(second),
            Self::AfterSeconds(wait) => {
                // The present's own fraction counts, or the pause would end early.
                let fraction = f64::from(now.timestamp().subsec_nanosecond()) / 1e9;
                Some(second.saturating_add((fraction + wait).ceil() as i64))
            }
            Self::Clock(date, time) => {
                let local = date.unwrap_or(now.date()).to_datetime(time);
                let minute = local.to_zoned_datetime(now.time_zone().clone()).ok()?;
                // Seconds are not shown, so the end of that minute is the first safe moment.
                Some(minute.timestamp().as_second() + 60).filter(|reset| *reset > second)
            }
        }
    }
}

fn reset_in(message: &str) -> Option<Reset> {
    let clock = pattern!(r"(?i)try again at (?:(\w{3} \d\d?)\w*, (\d{4}),? )?(\d\d?:\d\d [AP]M)");
    if let Some(found) = clock.captures(message) {
        let date = match (found.get(1), found.get(2)) {
            (Some(day), Some(year)) => {
                let date = format!("{} {}", day.as_str(), year.as_str());
                Some(Date::strptime("%b %d %Y", date).ok()?)
            }
            _ => None,
        };
        let time = Time::strptime("%I:%M %p", &found[3]).ok()?;
        return Some(Reset::Clock(date, time));
    }
    let wait = pattern!(
        r"(?i)(?:try again in|retry (?:after|in)|resets? (?:after|in)) ((?:[\d.]+ ?[a-z]+ ?)+)"
    );
    let wait = wait.captures(message)?;
    let part = pattern!(r"([\d.]+) ?(ms|[dhms])");
    let parts = part.captures_iter(&wait[1]).filter_map(|part| {
        let unit = match &part[2] {
            "d" => 86_400.0,
            "h" => 3600.0,
            "m" => 60.0,
            "ms" => 0.001,
            _ => 1.0,
        };
        Some(part[1].parse::<f64>().ok()? * unit)
    });
    parts.reduce(|a, b| a + b).map(Reset::AfterSeconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reset_is_read_from_the_providers_words() {
        let now: ZonedDateTime = "2026-03-01T14:00:00+09:00[+09:00]".parse().unwrap();
        for (words, wait) in [
            ("Please try again in 2s.", Some(2)),
            ("Please try again in 250ms.", Some(1)),
            ("Please retry in 34.07s.", Some(35)),
            ("Your quota will reset after 1h2m3s.", Some(3723)),
            ("Try again in 2 days 3 hours 1 minute.", Some(183_660)),
            ("or try again at 2:30 PM.", Some(31 * 60)),
            ("or try again at Mar 2nd, 2026 2:00 PM.", Some(86_460)),
            ("or try again at 9:00 AM.", None),
            ("or try again at 99:99 AM.", None),
            ("Try again later.", None),
        ] {
            let reset = reset_in(words).and_then(|reset| reset.epoch_seconds(&now));
            let found = reset.map(|reset| reset - now.timestamp().as_second());
            assert_eq!(found, wait, "{words}");
        }
    }

    #[test]
    fn a_pause_never_ends_early() {
        let now: ZonedDateTime = "2026-03-01T14:00:00.9+00:00[UTC]".parse().unwrap();
        let second = now.timestamp().as_second();
        assert_eq!(
            Reset::AfterSeconds(2.0).epoch_seconds(&now),
            Some(second + 3)
        );
    }
}
