//! Telling whether failures have one cause, whatever their timings, paths and ids.

use crate::failure::{Failure, FailureKind};
use crate::pattern;

/// What a failure's output says, less all that differs from one run to the next.
#[derive(Clone, Debug)]
pub struct Cause {
    words: String,
    /// The same, less the unit's id. Both are kept, since an id may also be a word of the error.
    without_unit: String,
}

impl Cause {
    /// `None` if nothing was printed, or if the failure is a judgement of the unit's own work.
    pub fn of(failure: &Failure, unit: &str) -> Option<Self> {
        let output = failure.output.trim();
        let is_printed = matches!(
            failure.kind,
            FailureKind::Session | FailureKind::Check | FailureKind::Gate
        );
        if output.is_empty() || !is_printed {
            return None;
        }
        let gist = error_line(output).unwrap_or(output);
        // Each unit may lack a file or a module of its own, so there the name is the cause.
        let lacks = pattern!(r"(?i)no such file|no module named|cannot (find|import)|FileNotFound");
        if lacks.is_match(gist) {
            let words = without_noise(gist, pattern!(r#"(^|[\s'"(])/\S*|\S*::\S*"#));
            return Some(Self {
                without_unit: words.clone(),
                words,
            });
        }
        let words = without_noise(gist, pattern!(r"\S*(/|::)\S*|\S+\.\w+:\d+\S*"));
        Some(Self {
            without_unit: without_word(&words, unit),
            words,
        })
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.words == other.words || self.without_unit == other.without_unit
    }
}

/// Puts the items that have one cause together, in the order of their first. An item with no cause
/// is a group by itself.
pub fn group<T>(items: impl IntoIterator<Item = (T, Option<Cause>)>) -> Vec<Vec<T>> {
    let mut groups: Vec<(Option<Cause>, Vec<T>)> = Vec::new();
    for (item, cause) in items {
        let is_same = |other: &Option<Cause>| {
            let both = cause.as_ref().zip(other.as_ref());
            both.is_some_and(|(one, other)| one.is_same_as(other))
        };
        match groups.iter_mut().find(|(other, _)| is_same(other)) {
            Some((_, members)) => members.push(item),
            None => groups.push((cause, vec![item])),
        }
    }
    groups.into_iter().map(|(_, members)| members).collect()
}

/// The first line that names an exception or a fault of the machine. Different tests that meet one
/// such error have different tracebacks. A failed assertion has no such line: all of it counts.
pub fn error_line(output: &str) -> Option<&str> {
    if pattern!(r"AssertionError|(?m)^E +assert |assertion.* failed").is_match(output) {
        return None;
    }
    let exception = pattern!(r"^(E +)?[\w.]*(Error|Exception): \S");
    let machine = pattern!(
        r"(?i)connection refused|ECONNREFUSED|command not found|: not found$|no space left|permission denied|could not resolve host|cannot connect to"
    );
    let mut lines = output.lines();
    let line = lines.clone().find(|line| exception.is_match(line));
    line.or_else(|| lines.find(|line| machine.is_match(line)))
}

/// Small whole numbers stay, since they are what tells one wrong result from another.
fn without_noise(text: &str, paths: &regex::Regex) -> String {
    let numbers = pattern!(
        r"(?x) \b0x[[:xdigit:]]+ | \d+([.:,-]\d+)+ | \d{4,} | \bline\ \d+
        | \d+\ ?([nµum]?s|sec|seconds?|min|passed|failed|errors?|skipped|items?|tests?|warnings?)\b"
    );
    let text = paths.replace_all(text, "#");
    let text = pattern!(r"[[:alnum:]_-]{7,}").replace_all(&text, |word: &regex::Captures| {
        let digits = word[0].bytes().filter(u8::is_ascii_digit).count();
        let is_random = digits >= 2 || word[0].starts_with("tmp");
        if is_random { "#" } else { &word[0] }.to_owned()
    });
    let text = numbers.replace_all(&text, "#");
    // A runner pads its headings to the terminal's width.
    let text = pattern!(r"[=_\s-]{2,}|\s").replace_all(&text, " ");
    text.into_owned()
}

fn without_word(text: &str, word: &str) -> String {
    let mut result = String::new();
    let mut copied = 0;
    for (at, _) in text.match_indices(word) {
        let end = at + word.len();
        let neighbours = [text[..at].chars().next_back(), text[end..].chars().next()];
        if !word.is_empty() && !neighbours.iter().flatten().any(|it| it.is_alphanumeric()) {
            result += &text[copied..at];
            result.push('#');
            copied = end;
        }
    }
    result + &text[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn are_one(outputs: [&str; 2]) -> bool {
        let [first, second] = [(outputs[0], "db"), (outputs[1], "api")].map(|(output, unit)| {
            let failure = Failure {
                kind: FailureKind::Check,
                output: output.into(),
                ..Failure::default()
            };
            Cause::of(&failure, unit).unwrap()
        });
        first.is_same_as(&second)
    }

    #[test]
    fn timings_paths_and_ids_make_no_difference() {
        for pair in [
            ["gave up\n1 error in 0.31s", "gave up\n2 errors in 12.07s"],
            [
                "no /tmp/w-1/a.sock after 3 ms",
                "no /tmp/w-2/b.sock after 41 ms",
            ],
            [
                "request 3f9a7c21 at 01:02:03 failed",
                "request 77e0b4aa at 01:02:09 failed",
            ],
            ["db: no licence", "api: no licence"],
            ["db is down", "db is down"],
            ["/tmp/a/s.sock: No such file", "/tmp/b/s.sock: No such file"],
            [
                "___ test_a ___\n  connect()\nE   OSError: [Errno 111] Connection refused",
                "__ test_other __\n  query()\nE   OSError: [Errno 111] Connection refused",
            ],
        ] {
            assert!(are_one(pair), "{pair:?}");
        }
    }

    #[test]
    fn wrong_results_stay_apart() {
        for pair in [
            ["expected 1, got 2", "expected 3, got 4"],
            [
                "NameError: name 'a' is not defined",
                "NameError: name 'b' is not defined",
            ],
            [
                "E   assert f(1)\nE   OSError: x",
                "E   assert g(1)\nE   OSError: x",
            ],
            ["No module named 'db'", "No module named 'api'"],
            [
                "FileNotFoundError: 'out/a.csv'",
                "FileNotFoundError: 'out/b.svg'",
            ],
            ["No module named 'boto3'", "No module named 'psycopg2'"],
        ] {
            assert!(!are_one(pair), "{pair:?}");
        }
    }
}
