//! Cutting an agent's text to a size, and removing what is meant for a terminal.

use std::borrow::Cow;

use base::pattern;

/// At most `max_bytes` of `text` with its secrets masked, and a mark if that is not all.
pub(super) fn clip(text: &str, max_bytes: usize) -> String {
    let text = base::secrets::known().mask(text);
    match text.floor_char_boundary(max_bytes) {
        end if end == text.len() => text,
        end => format!("{}…", &text[..end]),
    }
}

/// Without the colour codes that CLIs print even into a pipe.
pub(super) fn plain(text: &str) -> Cow<'_, str> {
    pattern!(r"\x1b\[[0-9;?]*[A-Za-z]").replace_all(text, "")
}

/// The first line that is not blank, with no control characters.
pub(super) fn first_line(text: &str, max_bytes: usize) -> String {
    let line = text.trim_start().lines().next().unwrap_or_default();
    let line = clip(line.trim_end(), max_bytes);
    plain(&line).replace(char::is_control, " ")
}
