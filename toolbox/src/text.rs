//! YAML headers of Markdown files, and the rules for names.

use base::text::clip;
use serde::de::DeserializeOwned;

use crate::error::{Result, ensure};

/// Splits a Markdown file into its YAML header, if it has one, and the rest.
pub fn front_matter(text: &str) -> Option<(&str, &str)> {
    let mut lines = text.trim_start().split_inclusive('\n');
    let opening = lines.next().filter(|line| line.trim_end() == "---")?;
    let rest = &text.trim_start()[opening.len()..];
    let mut header_bytes = 0;
    for line in lines {
        if line.trim_end() == "---" {
            return Some((&rest[..header_bytes], &rest[header_bytes + line.len()..]));
        }
        header_bytes += line.len();
    }
    None
}

/// Reads YAML. An empty text is the default, and an error is one line that names the place.
pub fn yaml<T: DeserializeOwned + Default>(text: &str) -> Result<T, String> {
    match serde_saphyr::from_str::<Option<T>>(text) {
        Ok(value) => Ok(value.unwrap_or_default()),
        Err(error) => {
            let message = error.to_string();
            let first_line = message.lines().next().unwrap_or_default();
            Err(first_line.trim_start_matches("error: ").to_owned())
        }
    }
}

/// Reads a Markdown file's header, with line numbers in errors counted from the file's start.
pub fn yaml_header<T: DeserializeOwned + Default>(header: &str) -> Result<T, String> {
    yaml(&format!("\n{header}"))
}

pub fn check_slug(name: &str) -> Result<()> {
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9'))
    };
    ensure!(
        name.len() <= 64 && name.split('-').all(is_word),
        "{:?} is not a valid name; use up to 64 lower-case letters and digits, with single hyphens between words",
        clip(name, 80)
    );
    Ok(())
}

/// Whether a form's field or an argument of this name probably holds a credential.
pub fn is_secret_field(name: &str) -> bool {
    let name = name.to_lowercase();
    let is_word = |word: &str| matches!(word, "key" | "pass" | "pw" | "pwd" | "pin" | "otp");
    ["passw", "passphrase", "secret", "token", "cookie", "apikey"]
        .iter()
        .any(|it| name.contains(it))
        || name.split(|c: char| !c.is_alphabetic()).any(is_word)
}
