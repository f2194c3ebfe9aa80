//! Cutting, quoting and formatting text for messages and tables.

use std::borrow::Cow;

/// At most `bytes` of `text`, with a mark where it was cut. Secrets are masked first, since half
/// of one can no longer be found.
pub fn clip(text: &str, bytes: usize) -> Cow<'_, str> {
    let text = crate::secrets::known().mask_strong(text);
    if text.len() <= bytes {
        return text;
    }
    format!("{}…", &text[..text.floor_char_boundary(bytes)]).into()
}

/// `text` on one line of at most `bytes`.
pub fn one_line(text: &str, bytes: usize) -> String {
    let words: Vec<&str> = text.split_whitespace().collect();
    clip(&words.join(" "), bytes).into_owned()
}

/// Turns CRLF and a lone CR into LF.
pub fn unix_line_ends(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// `1 unit`, `2 units`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few, and how many more there are.
pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter().map(|item| item.to_string());
    let shown = Vec::from_iter(items.by_ref().take(SHOWN)).join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub fn indent(text: &str) -> String {
    text.lines()
        .map(|line| format!("    {line}"))
        .collect::<Vec<_>>()
        .join("\n")
}

/// One word of a command that the user can paste.
pub fn shell_word(word: &str) -> String {
    let is_plain = !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-./=:@+,".contains(c));
    if is_plain {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// `950`, `12.3k`, `4.10M`.
pub fn tokens(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        1000..1_000_000 => format!("{:.1}k", count as f64 / 1e3),
        _ => format!("{:.2}M", count as f64 / 1e6),
    }
}

pub fn dollars(usd: f64) -> String {
    if usd > 0.0 && usd < 0.01 {
        format!("${usd:.4}")
    } else {
        format!("${usd:.2}")
    }
}

/// Aligned columns. Those whose index is in `right` are numbers.
pub fn table<const N: usize>(rows: &[[String; N]], right: &[usize]) -> String {
    let widths: [usize; N] = std::array::from_fn(|column| {
        let cells = rows.iter().map(|row| row[column].as_str());
        cells.map(console::measure_text_width).max().unwrap_or(0)
    });
    let lines = rows.iter().map(|row| {
        let cells = row.iter().enumerate().map(|(column, cell)| {
            let side = if right.contains(&column) {
                console::Alignment::Right
            } else {
                console::Alignment::Left
            };
            console::pad_str(cell, widths[column], side, None)
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// A cell of a table: short, on one line, and unable to drive a terminal.
pub fn cell(text: &str, bytes: usize) -> String {
    crate::terminal::inert(&one_line(text, bytes)).into_owned()
}
