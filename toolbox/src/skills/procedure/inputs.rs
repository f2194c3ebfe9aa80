//! A procedure's typed inputs, and the placeholders in its steps that they fill.
//!
//! A placeholder is `{"$text": PIECES}` or `{"$url": PIECES}`, where a piece is a string or
//! `{"input": NAME}`. Values are put in as data, so none can add a step, a selector or a script.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::arguments::Object;
use crate::error::{Result, bail, ensure};
use crate::skills::plain_text;

pub const TEXT: &str = "$text";
pub const URL: &str = "$url";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    Text,
    Number,
    Boolean,
    Date,
    Enum,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sensitivity {
    NonSensitive,
    /// The value is never stored or logged.
    PrivateRuntimeOnly,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProcedureInput {
    pub name: String,
    pub r#type: Type,
    pub required: bool,
    pub default: Option<String>,
    pub sensitivity: Sensitivity,
    pub purpose: String,
    pub enum_values: Vec<String>,
}

impl ProcedureInput {
    pub fn is_secret(&self) -> bool {
        self.sensitivity == Sensitivity::PrivateRuntimeOnly
    }

    pub fn accepts(&self, text: &str) -> bool {
        match self.r#type {
            Type::Text => true,
            Type::Number => text.parse::<f64>().is_ok_and(f64::is_finite),
            Type::Boolean => matches!(text, "true" | "false"),
            Type::Date => text
                .parse::<jiff::civil::Date>()
                .is_ok_and(|date| date.to_string() == text),
            Type::Enum => self.enum_values.iter().any(|it| it == text),
        }
    }

    pub fn expectation(&self) -> String {
        match self.r#type {
            Type::Text => "text".to_owned(),
            Type::Number => "a number".to_owned(),
            Type::Boolean => "true or false".to_owned(),
            Type::Date => "a date as YYYY-MM-DD".to_owned(),
            Type::Enum => format!("one of {}", self.enum_values.join(", ")),
        }
    }
}

/// Each input's text, by name.
pub type Values<'a> = BTreeMap<&'a str, String>;

pub fn values<'a>(inputs: &'a [ProcedureInput], given: &Object) -> Result<Values<'a>> {
    let names: Vec<&str> = inputs.iter().map(|it| it.name.as_str()).collect();
    if let Some(unknown) = given.keys().find(|key| !names.contains(&key.as_str())) {
        bail!("the procedure has no input {unknown:?}; it has {names:?}");
    }
    let mut values = Values::new();
    for input in inputs {
        let name = &input.name;
        let value = given.get(&input.name).filter(|it| !it.is_null());
        let text = value.map(plain_text).or_else(|| input.default.clone());
        let is_scalar = value.is_none_or(|it| !it.is_array() && !it.is_object());
        match text {
            Some(text) if is_scalar && input.accepts(&text) => values.insert(name, text),
            _ => bail!("the input {name} must be given as {}", input.expectation()),
        };
    }
    Ok(values)
}

/// `template` with each placeholder filled.
pub fn filled(template: &Value, values: &Values) -> Result<Value> {
    for kind in [TEXT, URL] {
        if let Some(pieces) = template[kind].as_array() {
            let texts = pieces.iter().map(|it| piece(it, kind, values));
            return texts.collect::<Result<_>>().map(Value::String);
        }
    }
    match template {
        Value::Array(items) => items.iter().map(|it| filled(it, values)).collect(),
        Value::Object(map) => map
            .iter()
            .map(|(key, it)| Ok((key, filled(it, values)?)))
            .collect(),
        other => Ok(other.clone()),
    }
}

fn piece(piece: &Value, kind: &str, values: &Values) -> Result<String> {
    if let Some(text) = piece.as_str() {
        return Ok(text.to_owned());
    }
    let Some(value) = piece["input"].as_str().and_then(|name| values.get(name)) else {
        bail!("a step uses {piece}, which is not one of the inputs");
    };
    if kind == TEXT {
        return Ok(value.clone());
    }
    ensure!(
        !matches!(&**value, "" | "." | ".."),
        "{value:?} cannot be part of an address"
    );
    Ok(percent_encoded(value))
}

pub fn percent_encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes())
        .collect::<String>()
        .replace('+', "%20")
}
