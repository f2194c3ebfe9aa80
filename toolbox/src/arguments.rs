//! Helpers for argument types, each of which serves both a tool and a command.

use std::io::{self, Read};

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
    let mut bytes = Vec::new();
    io::stdin()
        .take(STDIN_LIMIT_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > STDIN_LIMIT_BYTES {
        return Err(io::Error::other(format!(
            "stdin has more than {STDIN_LIMIT_BYTES} bytes"
        )));
    }
    let text = base::encoding::decode(&bytes);
    Ok(text
        .map_err(|error| io::Error::other(format!("stdin: {error}")))?
        .into_owned())
}

pub fn json_argument<T: DeserializeOwned>(argument: &str) -> io::Result<T> {
    Ok(serde_json::from_str(&text_argument(argument)?)?)
}
