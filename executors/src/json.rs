//! Reading the JSON that JavaScript programs write.

use std::borrow::Cow;

use base::pattern;
use regex::Captures;

/// JavaScript cuts strings in the middle of a character, and serde refuses the half that is left.
pub fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    let escape = pattern!(r"(?i-u)\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)");
    escape.replace_all(json, |escape: &Captures| match escape.get(1) {
        Some(_) => r"\ufffd".to_owned(),
        None => escape[0].to_owned(),
    })
}
