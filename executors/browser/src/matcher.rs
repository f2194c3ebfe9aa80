//! What an assertion expects of a text.

use std::fmt;

use regex::Regex;
use serde_json::Value;

use super::problem::{ActionProblem, text};

#[derive(Clone, Debug)]
pub(super) enum Matcher {
    /// Contained as whole words, so "valid" is not found in "invalid", nor "1" in "10".
    Words(String),
    Contains(String),
    Equals(String),
    Matches(Regex),
}

impl Matcher {
    pub fn parse(written: &Value) -> Result<Self, ActionProblem> {
        let Value::Object(keys) = written else {
            return Ok(Self::Words(squeeze(&text(written)?)));
        };
        let entries = Vec::from_iter(keys.iter().map(|(key, value)| (key.as_str(), value)));
        match entries[..] {
            [("equals", value)] => Ok(Self::Equals(squeeze(&text(value)?))),
            [("contains", value)] => Ok(Self::Contains(squeeze(&text(value)?))),
            [("matches", value)] => match Regex::new(&text(value)?) {
                Ok(pattern) => Ok(Self::Matches(pattern)),
                Err(error) => Err(ActionProblem::new(
                    format!("the pattern is wrong: {}", squeeze(&error.to_string())),
                    "correct it; look-around and back-references are not supported",
                )),
            },
            _ => Err(ActionProblem::new(
                "the expected text has an unknown form",
                "write a string, or an object with one of equals, contains and matches",
            )),
        }
    }

    pub fn accepts(&self, found: &str) -> bool {
        let found = squeeze(found);
        match self {
            Self::Words(words) if words.is_empty() => found.is_empty(),
            Self::Words(words) => found.char_indices().any(|(at, _)| {
                let (before, rest) = found.split_at(at);
                rest.strip_prefix(words)
                    .is_some_and(|after| !joins(before, words) && !joins(words, after))
            }),
            Self::Contains(part) => found.contains(part),
            Self::Equals(whole) => found == *whole,
            Self::Matches(pattern) => pattern.is_match(&found),
        }
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Words(words) => write!(f, "{words:?}"),
            Self::Contains(part) => write!(f, "a text that contains {part:?}"),
            Self::Equals(whole) => write!(f, "exactly {whole:?}"),
            Self::Matches(pattern) => write!(f, "a match of /{pattern}/"),
        }
    }
}

/// Makes each run of white space one space, and trims the ends.
pub(super) fn squeeze(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Whether one word runs on from `left` into `right`.
fn joins(left: &str, right: &str) -> bool {
    // From Thai onwards, most scripts put no spaces between words. Extended Latin and Greek do.
    let in_word =
        |c: char| c.is_alphanumeric() && (c < '\u{e00}' || ('\u{1e00}'..'\u{2000}').contains(&c));
    left.ends_with(in_word) && right.starts_with(in_word)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn texts_are_compared_as_a_reader_would() {
        for (expected, found, accepted) in [
            (json!("Hello, Zoë"), " Hello,\n\u{a0}Zoë! ", true),
            (json!("valid"), "invalid", false),
            (json!("valid"), "invalid, then valid", true),
            (json!(1), "10 items", false),
            (json!("saved"), "Saved", false),
            (json!("保存"), "已保存了", true),
            (json!(""), "anything", false),
            (json!(""), " ", true),
            (json!({"contains": "valid"}), "invalid", true),
            (json!({"equals": "Saved"}), "Not Saved", false),
            (json!({"matches": r"^\d+ items$"}), "10\nitems", true),
        ] {
            let matcher = Matcher::parse(&expected).unwrap();
            assert_eq!(matcher.accepts(found), accepted, "{expected} in {found:?}");
        }
    }
}
