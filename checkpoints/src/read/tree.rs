//! A document with the position of every value, whichever syntax it was written in.

use serde_json::{Map, Value};

use crate::problem::{RawProblem, quoted};

#[derive(Clone)]
pub(super) struct Node {
    /// The byte offset of the value, or of its key if it has one.
    pub offset: usize,
    pub content: Content,
}

#[derive(Clone)]
pub(super) enum Content {
    Scalar(Value),
    /// A YAML scalar without quotes, whose type is only a guess.
    Unquoted(String),
    Array(Vec<Node>),
    Object(Vec<(String, Node)>),
}

impl Node {
    pub fn is_object(&self) -> bool {
        matches!(self.content, Content::Object(_))
    }

    /// Reports repeated keys, and keeps the first of each.
    pub fn to_value(&self, faults: &mut Vec<RawProblem>) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::Unquoted(text) => guess_type(text),
            Content::Array(items) => items.iter().map(|item| item.to_value(faults)).collect(),
            Content::Object(entries) => {
                let mut object = Map::with_capacity(entries.len());
                for (key, node) in entries {
                    if object.contains_key(key) {
                        let message = format!("duplicate key {}", quoted(key));
                        let fix = "keep only one of the two";
                        faults.push(RawProblem::syntax(node.offset, message, fix));
                    } else {
                        object.insert(key.clone(), node.to_value(faults));
                    }
                }
                Value::Object(object)
            }
        }
    }

    /// The offset of the value at `path`, or of the nearest one around it that is in the file.
    pub fn offset_of(&self, path: &[String]) -> usize {
        let child = path
            .split_first()
            .and_then(|(step, rest)| Some((self.child(step)?, rest)));
        child.map_or(self.offset, |(child, rest)| child.offset_of(rest))
    }

    pub fn unquoted_text(&self, path: &[String]) -> Option<&str> {
        let node = path.iter().try_fold(self, |node, step| node.child(step))?;
        match &node.content {
            Content::Unquoted(text) => Some(text),
            _ => None,
        }
    }

    fn child(&self, step: &str) -> Option<&Node> {
        match &self.content {
            Content::Array(items) => items.get(step.parse::<usize>().ok()?),
            Content::Object(entries) => Some(&entries.iter().find(|(key, _)| key == step)?.1),
            _ => None,
        }
    }
}

/// The YAML core schema's reading of an unquoted scalar.
pub(super) fn guess_type(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => (text.parse().map(Value::Number)).unwrap_or_else(|_| text.into()),
    }
}
