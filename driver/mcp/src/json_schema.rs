//! A JSON Schema's complaint, cut to a size for a reply.

use std::fmt;

use base::text::clip;
use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;

pub struct SchemaError {
    /// Keys and indexes from the root to the value at fault.
    pub path: Vec<String>,
    pub is_mistyped: bool,
    message: String,
}

impl SchemaError {
    pub fn of(error: &ValidationError<'_>) -> Self {
        let value = error.instance().to_string();
        let steps = error.instance_path().segments();
        Self {
            path: steps.map(|step| step.to_string()).collect(),
            is_mistyped: matches!(error.kind(), ValidationErrorKind::Type { .. }),
            message: clip(&error.masked_with(clip(&value, 200)).to_string(), 1000).into(),
        }
    }
}

impl fmt::Display for SchemaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path.join("/");
        let place = clip(if self.path.is_empty() { "root" } else { &path }, 200);
        write!(f, "at '{place}': {}", self.message)
    }
}
