//! Helpers for argument types, each of which serves both a tool and a command.

use std::io;

use serde::de::DeserializeOwned;

const STDIN_LIMIT_BYTES: u64 = 4 << 20;

pub type Object = serde_json::Map<String, serde_json::Value>;

pub fn yes() -> bool {
    true
}

pub fn constant<const N: usize>() -> usize {
    N
}

/// The argument itself, or stdin for `-`.
pub fn text_argument(argument: &str) -> io::Result<String> {
    if argument != "-" {
        return Ok(argument.to_owned());
    }
    let read = || {
        let bytes = base::files::read_at_most(io::stdin(), STDIN_LIMIT_BYTES)?;
        Ok(base::encoding::decode(&bytes)?.into_owned())
    };
    read().map_err(|error: io::Error| io::Error::other(format!("stdin: {error}")))
}

pub fn json_argument<T: DeserializeOwned>(argument: &str) -> io::Result<T> {
    Ok(serde_json::from_str(&text_argument(argument)?)?)
}
