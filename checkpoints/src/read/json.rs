//! JSON: a quick reader for the plain kind, and one with positions that allows comments.

use std::cell::Cell;
use std::fmt;

use jsonc_parser::common::Ranged;
use jsonc_parser::errors::{ParseError, ParseErrorKind};
use jsonc_parser::tokens::Token;
use jsonc_parser::{CollectOptions, ParseOptions, Scanner, ScannerOptions, ast};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::tree::{Content, Node};
use super::{MAX_DEPTH, MAX_VALUES, Syntax};
use crate::problem::RawProblem;

/// `None` for anything but standard JSON within the limits and without repeated keys.
pub(super) fn parse_plain(text: &str) -> Option<Value> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let seed = Plain {
        depth: 0,
        values: &Cell::new(0),
    };
    let value = seed.deserialize(&mut deserializer).ok()?;
    deserializer.end().ok().map(|()| value)
}

#[derive(Clone, Copy)]
struct Plain<'a> {
    depth: usize,
    values: &'a Cell<usize>,
}

impl Plain<'_> {
    fn inside<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom("too deep"));
        }
        Ok(Self {
            depth: self.depth + 1,
            ..self
        })
    }
}

impl<'de> DeserializeSeed<'de> for Plain<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if self.values.replace(self.values.get() + 1) == MAX_VALUES {
            return Err(de::Error::custom("too many values"));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Plain<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let seed = self.inside()?;
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(seed)? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let seed = self.inside()?;
        let mut object = Map::new();
        while let Some(key) = access.next_key()? {
            if object.insert(key, access.next_value_seed(seed)?).is_some() {
                return Err(de::Error::custom("repeated key"));
            }
        }
        Ok(object.into())
    }
}

const OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub(super) fn parse(text: &str) -> Result<(Syntax, Node), RawProblem> {
    let outline = outline(text)?;
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &OPTIONS)
        .map_err(|error| explain(&error, text, &outline))?;
    let syntax = if outline.has_comments {
        Syntax::CommentedJson
    } else {
        Syntax::Json
    };
    Ok((syntax, node(parsed.value.ok_or_else(super::empty)?)?))
}

#[derive(Default)]
struct Outline {
    has_comments: bool,
    /// Brackets that are still open where the scan ended.
    depth: usize,
    /// Where the last token that could be scanned ends.
    scanned: usize,
}

/// Enforces the limits before the parser, which recurses and allocates, sees the text.
fn outline(text: &str) -> Result<Outline, RawProblem> {
    let mut scanner = Scanner::new(text, &ScannerOptions::default());
    let mut outline = Outline::default();
    let mut values = 1;
    while let Ok(Some(token)) = scanner.scan() {
        match token {
            Token::OpenBrace | Token::OpenBracket => {
                outline.depth += 1;
                values += 1;
            }
            Token::CloseBrace | Token::CloseBracket => {
                outline.depth = outline.depth.saturating_sub(1);
            }
            Token::Comma => values += 1,
            Token::CommentLine(_) | Token::CommentBlock(_) => outline.has_comments = true,
            _ => {}
        }
        if outline.depth > MAX_DEPTH {
            return Err(super::too_deep(scanner.token_start()));
        }
        if values > MAX_VALUES {
            return Err(super::too_many_values(scanner.token_start()));
        }
        outline.scanned = scanner.token_end();
    }
    Ok(outline)
}

fn explain(error: &ParseError, text: &str, outline: &Outline) -> RawProblem {
    use ParseErrorKind::*;
    let start = error.range().start;
    let end = text.trim_end().len();
    let unterminated = matches!(error.kind(), UnterminatedArray | UnterminatedObject);
    let in_last_token = start >= outline.scanned || error.range().end >= end;
    let rest = text.get(start..).unwrap_or_default();
    let no_bracket_follows = !rest.contains(['}', ']']);
    if outline.depth > 0 && (unterminated || (in_last_token && no_bracket_follows)) {
        let fix = "restore the rest of it, or close what is still open";
        return RawProblem::syntax(end, "the file is cut off: it ends inside a value", fix);
    }

    if matches!(rest.get(..7), Some("<<<<<<<" | "=======" | ">>>>>>>")) {
        let message = "this is a merge conflict's marker";
        return RawProblem::syntax(start, message, "resolve the conflict");
    }
    let fix = match error.kind() {
        ExpectedComma => "add a comma, and write a quote inside a string as \\\"",
        String(_) => "close the string, and write a backslash inside it as \\\\",
        MultipleRootJsonValues => "remove what follows the closing brace",
        NonFiniteNumbersNotAllowed => "write a number, or remove the key",
        UnexpectedComma => "remove the comma",
        ExpectedColonAfterObjectKey => "add a colon after the key",
        _ => "write keys and text in straight double quotes, and match every bracket",
    };
    RawProblem::syntax(start, format!("not valid JSON: {}", error.kind()), fix)
}

fn node(value: ast::Value<'_>) -> Result<Node, RawProblem> {
    let offset = value.start();
    let content = match value {
        ast::Value::NullKeyword(_) => Content::Scalar(Value::Null),
        ast::Value::BooleanLit(literal) => Content::Scalar(literal.value.into()),
        ast::Value::StringLit(literal) => Content::Scalar(literal.value.into()),
        ast::Value::NumberLit(literal) => {
            let fault =
                |_| RawProblem::syntax(offset, "this number is not valid", "write it in quotes");
            Content::Scalar(Value::Number(literal.value.parse().map_err(fault)?))
        }
        ast::Value::Array(array) => {
            let items = array.elements.into_iter().map(node);
            Content::Array(items.collect::<Result<_, _>>()?)
        }
        ast::Value::Object(object) => {
            let mut entries = Vec::new();
            for property in object.properties {
                let offset = property.start();
                let content = node(property.value)?.content;
                entries.push((property.name.into_string(), Node { offset, content }));
            }
            Content::Object(entries)
        }
    };
    Ok(Node { offset, content })
}
