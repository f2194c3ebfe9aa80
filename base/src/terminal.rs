//! Printing. Secrets are masked, text stays text, and a closed pipe is not an error: use these,
//! never `println!`.

use std::borrow::Cow;
use std::io::{self, Write};

use crate::secrets;

/// `text` with every character that could drive a terminal made visible.
pub fn inert(text: &str) -> Cow<'_, str> {
    let acts = |c: char| {
        (c.is_control() && c != '\n' && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    Cow::Owned(escape(&text.replace("\r\n", "\n"), acts))
}

/// Writes the chosen characters as escapes, such as `\r` or `\u{1b}`.
pub fn escape(text: &str, is_chosen: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_chosen(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// GitHub Actions reads its log for commands: `::` at a line's start, and `##[` anywhere.
fn safe_to_print(text: &str) -> String {
    let text = inert(&secrets::known().mask_strong(text)).into_owned();
    if !is_read_by_github() {
        return text;
    }
    let lines = text.split_inclusive('\n').map(|line| {
        let times = usize::from(line.trim_start().starts_with("::"));
        line.replacen("::", "\\::", times).replace("##[", "##\\[")
    });
    lines.collect()
}

fn is_read_by_github() -> bool {
    std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

/// A line of a result, on stdout.
pub fn out(text: &str) {
    let _ = writeln!(io::stdout().lock(), "{}", safe_to_print(text));
}

/// A line of progress or an error, on stderr.
pub fn err(text: &str) {
    tracing::info!("{text}");
    let _ = io::stderr().write_all(format!("{}\n", safe_to_print(text)).as_bytes());
}

/// One JSON value on one line of stdout.
pub fn json(value: &serde_json::Value) {
    let mut line = secrets::known()
        .mask_strong(&value.to_string())
        .into_owned();
    if is_read_by_github() {
        line = line.replace("##[", "##\\u005b");
    }
    let _ = writeln!(io::stdout().lock(), "{line}");
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_are_shown_and_not_obeyed() {
        assert_eq!(
            super::inert("a\x1b[2J\rb\r\n\tZoë\u{202e}"),
            "a\\u{1b}[2J\\rb\n\tZoë\\u{202e}"
        );
    }
}
