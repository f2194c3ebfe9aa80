//! Breaking the table's long lines between words, since a terminal breaks them anywhere.

use console::{Term, measure_text_width};

const INDENT: &str = "    ";
/// With less room than this beside its row, a note goes below it.
const NARROWEST_NOTE: usize = 24;

/// The width of stdout. A file or a pipe has no limit.
pub fn columns() -> usize {
    let size = Term::stdout().size_checked();
    size.map_or(usize::MAX, |(_, columns)| columns.into())
}

/// A row of the table, with `note` as its last column.
pub fn row(row: &str, note: &str, columns: usize) -> String {
    if note.is_empty() {
        return row.to_owned();
    }
    let start = measure_text_width(row) + 2;
    let room = columns.saturating_sub(start);
    if room >= NARROWEST_NOTE.min(measure_text_width(note)) {
        let gap = format!("\n{}", " ".repeat(start));
        format!("{row}  {}", lines(note, room).join(&gap))
    } else {
        format!("{row}\n{INDENT}{}", paragraph(note, columns))
    }
}

/// `text` with all lines but the first indented.
pub fn paragraph(text: &str, columns: usize) -> String {
    lines(text, columns.saturating_sub(INDENT.len())).join(&format!("\n{INDENT}"))
}

fn lines(text: &str, columns: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if measure_text_width(line) + measure_text_width(word) < columns => {
                line.push(' ');
                line.push_str(word);
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}
