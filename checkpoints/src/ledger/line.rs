//! One line of the ledger: a JSON object with sorted keys.

use std::io::{self, Write};

use serde_json::{Map, Value};

use crate::job::{Role, Status};

pub(super) const BRIEF: &str = "brief";
pub(super) const ROUND: &str = "round";
pub(super) const UNCOMMITTED: &str = "uncommitted";

/// Any keys are allowed, and the getters tolerate what old ledgers hold.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line(pub Map<String, Value>);

impl Line {
    pub fn brief(unit: &str, role: Role) -> Self {
        Self::event_of(unit, role, BRIEF)
    }

    /// Starts a round of the job. The sessions before it no longer count.
    pub fn round(number: u32) -> Self {
        Self::event_of("job", Role::Planner, ROUND).with(ROUND, number)
    }

    /// A line that records an event, and is not counted as a session.
    pub fn event_of(unit: &str, role: Role, event: &str) -> Self {
        Self::stamped(unit, role.as_str()).with("event", event)
    }

    /// The start of a session's line. Add `tokens`, `duration_ms` and the rest with [`Self::with`].
    pub fn accounting(unit: &str, role: Role, status: Status, briefed: bool) -> Self {
        Self::stamped(unit, role.as_str())
            .with("status", status.as_str())
            .with("briefed", briefed)
    }

    /// The line that cancels this one, if it is an accounting line.
    pub(crate) fn uncommitted(&self) -> Option<Self> {
        let cancelled = Self::stamped(self.unit()?, self.text("role")?);
        self.is_accounting()
            .then(|| cancelled.with("event", UNCOMMITTED))
    }

    fn stamped(unit: &str, role: &str) -> Self {
        let now = jiff::Timestamp::now()
            .strftime("%Y-%m-%dT%H:%M:%SZ")
            .to_string();
        Self::default()
            .with("ts", now)
            .with("unit", unit)
            .with("role", role)
    }

    /// Sets a key, unless the value is `None` or null.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        if !value.is_null() {
            self.0.insert(key.to_owned(), value);
        }
        self
    }

    pub fn is_accounting(&self) -> bool {
        !self.0.contains_key("event") && self.unit().is_some()
    }

    pub fn event(&self) -> Option<&str> {
        self.text("event")
    }

    pub fn unit(&self) -> Option<&str> {
        self.text("unit")
    }

    pub fn time(&self) -> Option<jiff::Timestamp> {
        self.text("ts")?.parse().ok()
    }

    pub fn tokens(&self) -> Option<u64> {
        self.count("tokens")
    }

    pub fn cost_usd(&self) -> Option<f64> {
        self.number("cost_usd")
    }

    pub fn duration_ms(&self) -> Option<u64> {
        let older = [
            ("duration_s", 1e3),
            ("duration", 1e3),
            ("duration_min", 6e4),
        ];
        let converted =
            |(key, scale): (&str, f64)| Some((self.number(key)? * scale).round() as u64);
        self.count("duration_ms")
            .or_else(|| older.into_iter().find_map(converted))
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    /// A number that is not negative, also when it is written as text.
    pub fn number(&self, key: &str) -> Option<f64> {
        let number = match self.0.get(key)? {
            Value::String(text) => text.trim().parse().ok(),
            other => other.as_f64(),
        };
        number.filter(|number| number.is_finite() && *number >= 0.0)
    }

    pub fn count(&self, key: &str) -> Option<u64> {
        (self.0.get(key)?.as_u64()).or_else(|| Some(self.number(key)?.round() as u64))
    }

    /// Python writes `NaN` and `Infinity`, which JSON lacks. They are read as null, so that one such
    /// number does not lose a session's whole line.
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let text = base::encoding::decode(bytes).ok()?;
        let with_nulls = |_| {
            let words = [": NaN", ": Infinity", ": -Infinity"];
            let as_null = |text: String, word| text.replace(word, ": null");
            serde_json::from_str(&words.into_iter().fold(text.to_string(), as_null))
        };
        serde_json::from_str(&text)
            .or_else(with_nulls)
            .ok()
            .map(Self)
    }

    pub(super) fn write_to(&self, bytes: &mut Vec<u8>) -> io::Result<()> {
        let mut sorted = Value::Object(self.0.clone());
        sorted.sort_all_objects();
        // bantamkit's reader also ends a line at each of these, unless it is escaped.
        let text = (sorted.to_string())
            .replace('\u{85}', "\\u0085")
            .replace('\u{2028}', "\\u2028")
            .replace('\u{2029}', "\\u2029");
        writeln!(bytes, "{text}")
    }
}
