//! What is wrong with an action as it was written, and helpers that its parsers share.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

/// What is wrong with one action of a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ActionProblem {
    /// The action's place in the list, from 0.
    pub index: usize,
    pub message: String,
    pub fix: String,
}

impl fmt::Display for ActionProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "actions[{}]: {}; {}", self.index, self.message, self.fix)
    }
}

/// A [`ActionProblem`] whose place is not known yet.
#[derive(Debug)]
pub(super) struct ParseError {
    message: String,
    /// `None` where an example of the action is the best advice.
    pub fix: Option<String>,
}

impl ParseError {
    pub fn new(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            fix: Some(fix.into()),
        }
    }

    pub fn needs(what: &str) -> Self {
        Self {
            message: format!("this action needs {what}"),
            fix: None,
        }
    }

    pub fn at(self, index: usize) -> ActionProblem {
        ActionProblem {
            index,
            message: self.message,
            fix: self.fix.unwrap_or_default(),
        }
    }
}

/// A whole number is taken as its digits. A fraction is not: `1.50` would lose its zero.
pub(super) fn text(value: &Value) -> Result<String, ParseError> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
        _ => Err(ParseError::needs("its text in quotes")),
    }
}

/// Names the known word that `unknown` is probably a slip for.
pub(super) fn suggest<'a>(
    unknown: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    let unknown: String = unknown.to_lowercase().chars().take(40).collect();
    let (likeness, nearest) = known
        .into_iter()
        .map(|word| (strsim::jaro_winkler(&unknown, &word.to_lowercase()), word))
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    (likeness > 0.85).then(|| format!("did you mean `{nearest}`?"))
}
