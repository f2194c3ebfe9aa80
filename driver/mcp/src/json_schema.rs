//! JSON Schema, for tools' arguments and for `validate_json`.

use std::fmt;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{ValidationError, Validator};
use serde_json::Value;

pub struct Schema(Validator);

impl Schema {
    pub fn built_in(schema: &Value) -> Self {
        Self(
            jsonschema::options()
                .offline()
                .build(schema)
                .expect("a tool's own schema is valid"),
        )
    }

    pub fn violations(&self, value: &Value) -> Vec<SchemaError> {
        if self.0.is_valid(value) {
            return Vec::new();
        }
        self.0
            .iter_errors(value)
            .map(|error| SchemaError::of(&error))
            .collect()
    }
}

pub struct SchemaError {
    /// Keys and indexes from the root to the value at fault.
    pub path: Vec<String>,
    pub is_mistyped: bool,
    message: String,
}

impl SchemaError {
    pub fn of(error: &ValidationError<'_>) -> Self {
        let value = clipped(&error.instance().to_string(), 200);
        Self {
            path: error
                .instance_path()
                .segments()
                .map(|step| step.to_string())
                .collect(),
            is_mistyped: matches!(error.kind(), ValidationErrorKind::Type { .. }),
            message: clipped(&error.masked_with(value).to_string(), 1000),
        }
    }
}

impl fmt::Display for SchemaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = if self.path.is_empty() {
            "root".into()
        } else {
            clipped(&self.path.join("/"), 200)
        };
        write!(f, "at '{place}': {}", self.message)
    }
}

pub fn clipped(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
