//! Text for the forge, in which a job's or an agent's words can do nothing.
//!
//! Code spans stop the forge itself. But a squash copies the text into a commit message, and bots read
//! it raw, so whatever could act there is also split by a space of no width.

use base::{pattern, terminal, text};
use report::markdown;

/// Without a mention, a reference to an issue, a link, a command such as `/merge`, or a marker.
pub fn defused(words: &str, bytes: usize) -> String {
    let acting = pattern!(r"(?m)@\S|[#!]\d|:/|<!|\b(?i:gh|gl)-\d|[A-Z]-\d|\[issue:|^[ \t]*/\S");
    let words = terminal::inert(&text::clip(words, bytes)).into_owned();
    let mut out = String::new();
    let mut done = 0;
    let mut from = 0;
    // A match may start in the last character of the one before, as in `@@a`.
    while let Some(found) = acting.find_at(&words, from) {
        let last = words.floor_char_boundary(found.end() - 1);
        let slash = found
            .as_str()
            .find('/')
            .filter(|_| found.as_str().trim_start().starts_with('/'));
        let gap = slash.map_or(last, |at| found.start() + at);
        out += &words[done..gap];
        out.push('\u{200b}');
        done = gap;
        from = last;
    }
    out + &words[done..]
}

pub fn code(words: &str, bytes: usize) -> String {
    markdown::code(&defused(&text::one_line(words, bytes), usize::MAX))
}

pub fn cell(words: &str, bytes: usize) -> String {
    code(words, bytes).replace('|', "\\|")
}

pub fn fenced(words: &str, bytes: usize) -> String {
    markdown::fenced(&defused(words.trim(), bytes), "text")
}

/// The comment with a hidden last line, by which any later run knows that it has been made.
pub fn marked(body: &str, key: &str) -> String {
    format!("{body}\n\n<!-- driver:{key} -->")
}

pub fn marker_of(body: &str) -> Option<&str> {
    let last = body.trim_end().lines().next_back()?;
    last.strip_prefix("<!-- driver:")?.strip_suffix(" -->")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_words_act_on_the_forge() {
        let words = "@@all closes #1 !2 GH-3 a/b#4 https://h/issues/5\n  /merge\n/@x\n```\n<!-- driver:reply-1 -->";
        for written in [fenced(words, 1000), code(words, 1000), defused(words, 1000)] {
            for acting in ["@a", "@x", "#1", "!2", "GH-3", "#4", "://", "<!--"] {
                assert!(!written.contains(acting), "{acting} in {written}");
            }
            assert!(
                !written
                    .lines()
                    .any(|line| line.trim_start().starts_with('/')),
                "{written}"
            );
            assert_eq!(marker_of(&written), None);
        }
        assert_eq!(defused(words, 1000).replace('\u{200b}', ""), words);
        assert_eq!(code("issue-12 in src/a.rs", 100), "`issue-12 in src/a.rs`");
        assert_eq!(marker_of(&marked("a", "b")), Some("b"));
        assert_eq!(marker_of("> <!-- driver:b -->"), None);
    }
}
