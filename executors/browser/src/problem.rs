//! What is wrong with an action as it was written, and helpers that its parsers share.

use checkpoints::problem::closest;
use serde::Serialize;
use serde_json::Value;

/// What is wrong with one action of a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("actions[{index}]: {message}; {fix}")]
pub struct ActionProblem {
    /// The action's place in the list, from 0.
    pub index: usize,
    pub message: String,
    pub fix: String,
}

impl ActionProblem {
    /// Whoever parses the list sets `index`.
    pub(super) fn new(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            index: 0,
            message: message.into(),
            fix: fix.into(),
        }
    }

    /// A problem whose fix is an example of the action, which is added later.
    pub(super) fn needs(what: &str) -> Self {
        Self::new(format!("this action needs {what}"), "")
    }
}

/// A whole number is taken as its digits. A fraction is not: `1.50` would lose its zero.
pub(super) fn text(value: &Value) -> Result<String, ActionProblem> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) if !number.is_f64() => Ok(number.to_string()),
        _ => Err(ActionProblem::needs("its text in quotes")),
    }
}

/// A fix that names the known word which `unknown` is probably a slip for, or else `otherwise`.
pub(super) fn suggest(unknown: &str, known: &[&str], otherwise: &str) -> String {
    let nearest = closest(unknown, known.iter().copied());
    nearest.map_or(otherwise.to_owned(), |it| format!("did you mean `{it}`?"))
}
