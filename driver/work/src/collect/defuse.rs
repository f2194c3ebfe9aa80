//! Commit messages in which an agent's words do nothing on a forge. They stay in the history for
//! good, so the changes are ones that a reader can see.

use base::pattern;
use regex::{Captures, Regex};

/// `message` with nothing that closes or reopens an issue, mentions someone or skips CI, unless
/// `own`, the user's template, has the same words.
pub(super) fn defused(message: &str, own: &str) -> String {
    let closing = pattern!(
        r"(?x)(?i:\b(clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)|implement(?:s|ed|ing)?|reopen(?:s|ed)?)\b)
        ([:\s]*) ((?i:issues?)\s+)?
        (?: ([\w./-]*[\#!]\d+ | (?i:gh-\d+|\[issue:) | https?://\S+/(?:issues|work_items|pulls?)/\S*\d) | ([A-Z][A-Z0-9_]+-\d+) )"
    );
    // An address has a letter before its `@`, except that of a GitHub App.
    let mention = pattern!(r"\[bot\]@users\.|(?-u:\B|_)@\w[\w-]*");
    let skipping = pattern!(
        r"(?im)\[(?:(?:skip|no)[ _-](?:ci|actions)|(?:ci|actions)[ _-]skip)\]|^skip-checks:"
    );
    let change = |text: &str, acting: &Regex, new: fn(&Captures) -> String| {
        let unless_own = |found: &Captures| {
            if acting.find_iter(own).any(|it| it.as_str() == &found[0]) {
                found[0].to_owned()
            } else {
                new(found)
            }
        };
        acting.replace_all(text, unless_own).into_owned()
    };
    let message = change(message, closing, |found| {
        let verb = format!("{}{}", &found[1], &found[2]);
        let gap = if verb.ends_with(char::is_whitespace) {
            ""
        } else {
            " "
        };
        let noun = found.get(3).map(|it| it.as_str());
        match found.get(4) {
            Some(issue) => format!(
                "{verb}{gap}the {}{}",
                noun.unwrap_or("issue "),
                issue.as_str()
            ),
            // A key of Jira cannot be told from a name such as UTF-8.
            None => format!("{verb}{}`{}`", noun.unwrap_or_default(), &found[5]),
        }
    });
    let message = change(&message, mention, |found| {
        if found[0].starts_with('[') {
            found[0].to_owned()
        } else {
            found[0].replace('@', "@ ")
        }
    });
    change(&message, skipping, |found| {
        format!("({})", found[0].trim_matches(['[', ']', ':']))
    })
}

#[cfg(test)]
mod tests {
    use super::defused;

    #[test]
    fn words_that_act_on_a_forge_are_changed_once() {
        for (written, expected) in [
            ("Closes #5, #6", "Closes the issue #5, #6"),
            ("fix:a/b#5 crash", "fix: the issue a/b#5 crash"),
            ("RESOLVED\nissues GH-5", "RESOLVED\nthe issues GH-5"),
            (
                "Fixes: https://h/a/-/issues/5",
                "Fixes: the issue https://h/a/-/issues/5",
            ),
            ("Implement UTF-8", "Implement `UTF-8`"),
            ("@eve (@a/b) _@c é@d", "@ eve (@ a/b) _@ c é@ d"),
            (
                "A [CI skip]\n\nskip-checks: true",
                "A (CI skip)\n\n(skip-checks) true",
            ),
        ] {
            assert_eq!(defused(written, ""), expected);
            assert_eq!(defused(expected, ""), expected);
        }
        let plain = "fix(#5): a fixture #6, see #7\n\nCo-authored-by: A <a@b.c> <1+x[bot]@users.noreply.github.com>";
        assert_eq!(defused(plain, ""), plain);
        assert_eq!(
            defused("Closes #5. Closes #55", "{title}. Closes #55"),
            "Closes the issue #5. Closes #55"
        );
    }
}
