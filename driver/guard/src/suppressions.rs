//! Comments and attributes that tell a linter, a type checker or a coverage tool to look away.

use crate::language::any_language;
use crate::lines;

/// The suppressions on the lines of `new` that differ from `old`.
pub fn added<'a>(old: &str, new: &'a str) -> Vec<regex::Match<'a>> {
    let mut found = Vec::from_iter(any_language!("{}", suppressions).find_iter(new));
    if !found.is_empty() {
        let changed = lines::added(old, new);
        let line_at = |at: usize| new[..at].matches('\n').count() + 1;
        found.retain(|it| {
            changed
                .range(line_at(it.start())..=line_at(it.end()))
                .next()
                .is_some()
        });
    }
    found
}

/// `new` without the suppressions that it adds to `old`. Each of `moved`, which the work has taken
/// away from somewhere, excuses one.
pub fn take_out(old: &str, new: &str, moved: &mut Vec<String>) -> String {
    let mut text = new.to_owned();
    for found in added(old, new).into_iter().rev() {
        if let Some(index) = moved.iter().position(|it| it == found.as_str().trim()) {
            moved.swap_remove(index);
            continue;
        }
        // What is left must still satisfy a formatter.
        let start = new[..found.start()].trim_end_matches([' ', '\t']).len();
        let is_whole_line =
            (start == 0 || new[..start].ends_with('\n')) && new[found.end()..].starts_with('\n');
        let end = found.end() + usize::from(is_whole_line);
        if text.get(start..end) == new.get(start..end) {
            text.replace_range(start..end, "");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_suppressions_are_taken_out() {
        let old = "a  # noqa: E1\n";
        for (added, left) in [
            ("b  # type: ignore[misc]\n", "b\n"),
            ("if b:  # pragma: no cover\n", "if b:\n"),
            ("    // @ts-expect-error why\nb\n", "b\n"),
            ("/* eslint-disable a,\n b */\nb\n", "b\n"),
            ("#[allow(\n    dead_code\n)]\nfn b() {}\n", "fn b() {}\n"),
            ("b() //nolint:errcheck\n", "b()\n"),
            ("b  # a comment\n", "b  # a comment\n"),
        ] {
            let text = take_out(old, &format!("{old}{added}"), &mut Vec::new());
            assert_eq!(text, format!("{old}{left}"));
        }
        let edited = "b  # noqa: E1\n";
        assert_eq!(
            take_out(old, edited, &mut vec!["# noqa: E1".into()]),
            edited
        );
    }
}
