//! Telling a limit or a refused login from a failure. The protocol has a code only for a login that
//! is missing, so the words decide.

use base::pattern;
use regex::{Regex, RegexBuilder};
use serde_json::Value;

use crate::agent::error::{AgentError, AgentErrorKind};
use crate::agent::event::Lenient;
use crate::agent::invocation::AcpSpec;

const AUTHENTICATION_REQUIRED: i64 = -32000;

/// The user's patterns, which come before the usual words.
pub(super) struct Patterns(Vec<(AgentErrorKind, Regex)>);

impl Patterns {
    pub fn new(spec: &AcpSpec) -> Self {
        let given = [
            (AgentErrorKind::Refused, &spec.refused_pattern),
            (AgentErrorKind::RateLimited, &spec.limit_pattern),
        ];
        // Loading the settings has refused a pattern that does not compile.
        let compiled = given.into_iter().filter_map(|(kind, pattern)| {
            let mut builder = RegexBuilder::new(pattern.as_ref()?);
            Some((kind, builder.case_insensitive(true).build().ok()?))
        });
        Self(compiled.collect())
    }

    pub fn users(&self, words: &str) -> Option<AgentError> {
        let (kind, _) = self.0.iter().find(|(_, it)| it.is_match(words))?;
        Some(AgentError::new(*kind, words))
    }

    pub fn classify(&self, words: &str) -> AgentError {
        let stated = pattern!(r"(?i)(?:status|code|http|error)\W{1,3}([45]\d\d)\b");
        let of_login = pattern!(r"(?i)authentication.?(error|failed|required)|unauthori[sz]ed");
        let status = stated.captures(words).and_then(|it| it[1].parse().ok());
        let status = status.or_else(|| of_login.is_match(words).then_some(401));
        (self.users(words)).unwrap_or_else(|| AgentError::from_api(status, words))
    }

    /// A JSON-RPC error, whose message is often only "Internal error".
    pub fn of_reply(&self, error: &Value) -> AgentError {
        let words = match &error["data"] {
            Value::Null => error["message"].text().to_owned(),
            data => format!("{} {data}", error["message"].text()),
        };
        let mut found = self.classify(&words);
        if error["code"] == AUTHENTICATION_REQUIRED && found.kind == AgentErrorKind::Failed {
            found.kind = AgentErrorKind::Refused;
        }
        found
    }
}
