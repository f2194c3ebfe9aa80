//! From a file's bytes to a JSON document, and from a place in that document back to a line.

mod foreign;
mod json;
mod text;
mod tree;
mod yaml;

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::problem::{Kind, Position, Problem, Problems, RawProblem};
use crate::schema::Schema;
pub use foreign::ForeignFile;
pub(crate) use text::{read_bytes, read_optional, read_text};
use tree::Node;

pub const MAX_BYTES: usize = 64 << 20;
pub const MAX_DEPTH: usize = 64;
/// Bounds the memory that a file of tiny values, or of YAML aliases, can take.
const MAX_VALUES: usize = 5_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Json,
    CommentedJson,
    Yaml,
}

/// A file as it was read.
#[derive(Debug)]
pub(crate) struct Source {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    pub syntax: Syntax,
}

/// A file that parsed. Where there are faults, the document is a best guess at what was meant.
pub(crate) struct Parsed {
    pub source: Source,
    pub document: Value,
    pub faults: Vec<RawProblem>,
}

pub(crate) fn parse(path: &Path, bytes: Vec<u8>, schema: &Schema) -> Result<Parsed, Problems> {
    let mut source = Source::json(path, bytes);
    match source.document(schema) {
        Ok((document, faults)) => Ok(Parsed {
            source,
            document,
            faults,
        }),
        Err(fault) => Err(source.locate(vec![fault])),
    }
}

impl Source {
    pub fn json(path: &Path, bytes: Vec<u8>) -> Self {
        Self {
            path: path.to_owned(),
            bytes,
            syntax: Syntax::Json,
        }
    }

    /// Parses the file, and notes its syntax.
    fn document(&mut self, schema: &Schema) -> Result<(Value, Vec<RawProblem>), RawProblem> {
        let text = base::encoding::decode(&self.bytes)?;
        if !self.has_extension(&["yaml", "yml"])
            && let Some(mut document) = json::parse_plain(&text)
        {
            let faults = schema.mend(&mut document, |_| None)?;
            return Ok((document, faults));
        }
        let (syntax, tree) = self.tree(&text)?;
        self.syntax = syntax;
        let mut faults = Vec::new();
        let mut document = tree.to_value(&mut faults);
        faults.extend(schema.mend(&mut document, |path| tree.unquoted_text(path))?);
        Ok((document, faults))
    }

    fn tree(&self, text: &str) -> Result<(Syntax, Node), RawProblem> {
        if text.trim().is_empty() {
            return Err(empty());
        }
        if text.trim_start().starts_with("```") {
            let message = "the file starts with a Markdown fence";
            let fix = "remove the lines of backticks around the content";
            return Err(RawProblem::syntax(0, message, fix));
        }
        let as_yaml = || yaml::parse(text).map(|tree| (Syntax::Yaml, tree));
        if self.has_extension(&["yaml", "yml"]) {
            as_yaml()
        } else if text.trim_start().starts_with(['{', '[', '/']) {
            json::parse(text)
        } else if self.has_extension(&["json", "jsonc"]) {
            let mapping = as_yaml().ok().filter(|(_, tree)| tree.is_object());
            mapping.map_or_else(|| json::parse(text), Ok)
        } else {
            as_yaml()
        }
    }

    fn has_extension(&self, names: &[&str]) -> bool {
        let extension = self.path.extension().unwrap_or_default();
        names
            .iter()
            .any(|name| extension.eq_ignore_ascii_case(name))
    }

    /// Gives each problem its line. Plain JSON is parsed with positions only here, since that is slow.
    pub fn locate(&self, mut faults: Vec<RawProblem>) -> Problems {
        if faults.is_empty() {
            return Problems::default();
        }
        let omitted = faults.len().saturating_sub(Problems::MOST_LISTED);
        faults.truncate(Problems::MOST_LISTED);
        let text = base::encoding::decode_lossy(&self.bytes);
        if faults.iter().any(|fault| fault.offset.is_none())
            && let Ok((_, tree)) = self.tree(&text)
        {
            for fault in faults.iter_mut().filter(|fault| fault.offset.is_none()) {
                fault.offset = Some(tree.offset_of(&fault.path));
            }
        }
        faults.sort_by_key(|fault| fault.offset);
        let mut characters = text.char_indices().peekable();
        let mut position = Position { line: 1, column: 1 };
        let list = faults.into_iter().map(|fault| {
            let offset = fault.offset.unwrap_or(0);
            while let Some((at, c)) = characters.next_if(|(at, _)| *at < offset) {
                position.column += 1;
                if c == '\n' || (c == '\r' && !text[at..].starts_with("\r\n")) {
                    position.line += 1;
                    position.column = 1;
                }
            }
            Problem {
                kind: fault.kind,
                file: self.path.clone(),
                position: Some(position),
                pointer: fault.path.join("/"),
                message: fault.message,
                fix: fault.fix,
            }
        });
        Problems {
            list: list.collect(),
            omitted,
        }
    }
}

/// Reads a value that passed its schema, for which `5.0` is an integer.
pub(crate) fn typed<T: DeserializeOwned>(value: &Value, path: &[&str]) -> Result<T, RawProblem> {
    let with_integers = |_| {
        let mut value = value.clone();
        base::json::for_each_scalar(&mut value, &make_integer);
        T::deserialize(value)
    };
    (T::deserialize(value).or_else(with_integers))
        .map_err(|error| RawProblem::at(Kind::Schema, path, error.to_string(), "correct the value"))
}

fn make_integer(value: &mut Value) {
    let is_whole = |n: &f64| n.fract() == 0.0 && (0.0..1e16).contains(n);
    if value.is_f64()
        && let Some(whole) = value.as_f64().filter(is_whole)
    {
        *value = Value::from(whole as u64);
    }
}

fn empty() -> RawProblem {
    RawProblem::syntax(0, "the file is empty", "restore it, or write its content")
}

fn too_deep(offset: usize) -> RawProblem {
    let message = format!("values are nested more than {MAX_DEPTH} deep");
    RawProblem::syntax(offset, message, "flatten this value")
}

fn too_many_values(offset: usize) -> RawProblem {
    let message =
        format!("the file holds more than {MAX_VALUES} values or {MAX_BYTES} bytes of text");
    RawProblem::syntax(offset, message, "split it into smaller jobs")
}
