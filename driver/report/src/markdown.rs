//! Text that stays text in Markdown.

use base::terminal;

fn on_one_line(words: &str) -> String {
    terminal::inert(words).replace(['\n', '\t'], " ")
}

pub fn escaped(words: &str) -> String {
    let mut escaped = String::new();
    let line = on_one_line(words);
    for (at, c) in line.char_indices() {
        let starts_link =
            line[at..].starts_with("://") || (c == '.' && line[..at].ends_with("www"));
        let starts_block = matches!(c, '-' | '+' | '=') && line[at + 1..].starts_with([' ', c]);
        if "\\`*_[]<>&|~#".contains(c)
            || starts_link
            || (starts_block && line[..at].trim().is_empty())
        {
            escaped.push('\\');
        }
        escaped.push(c);
        // A site such as GitHub notifies whoever is mentioned, even if the `@` is escaped.
        if c == '@' {
            escaped.push_str("&#8203;");
        }
    }
    escaped
}

/// More backticks than any run in `words`.
fn backticks(words: &str, least: usize) -> String {
    let longest = words.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}

pub fn code(words: &str) -> String {
    let words = on_one_line(words);
    let ticks = backticks(&words, 1);
    let pad = if ticks.len() > 1 { " " } else { "" };
    format!("{ticks}{pad}{words}{pad}{ticks}")
}

/// Code in a table, where a bar ends the cell even inside backticks.
pub fn cell(words: &str) -> String {
    code(words).replace('|', "\\|")
}

pub fn fenced(words: &str, language: &str) -> String {
    let fence = backticks(words, 3);
    format!("{fence}{language}\n{}\n{fence}", terminal::inert(words))
}

#[cfg(test)]
mod tests {
    use pulldown_cmark::{Event, Options, Parser, Tag};

    #[test]
    fn a_parser_finds_only_text() {
        let hostile = "<img src=x> [a](b) ![c](d) **e** `f` ``` | &lt; \\ # g";
        for written in [
            super::escaped(hostile),
            super::code(hostile),
            super::fenced(hostile, ""),
        ] {
            let mut seen = String::new();
            for event in Parser::new_ext(&written, Options::all()) {
                match event {
                    Event::Text(text) | Event::Code(text) => seen.push_str(&text),
                    Event::Start(Tag::Paragraph | Tag::CodeBlock(_)) | Event::End(_) => {}
                    other => panic!("{other:?} in {written}"),
                }
            }
            assert_eq!(seen.trim_end(), hostile);
        }
    }
}
