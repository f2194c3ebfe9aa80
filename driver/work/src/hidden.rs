//! What a session may learn from a run of tests that it must not see.

use std::collections::BTreeSet;

use base::text;
use checkpoints::journal::CheckRun;
use guard::TestResults;

use super::{WorkContext, test_results};

const MOST_NAMED: usize = 50;
const LONGEST_NAME_BYTES: usize = 200;

/// What a retry is told in place of a failed run's output: the names of the tests that fail, and
/// none of their values. `hidden_texts` are the contents of the hidden files.
pub fn screen(cx: &WorkContext, run: &CheckRun, hidden_texts: &[String]) -> String {
    let results = test_results::load(cx, run).unwrap_or_default().results;
    summary(&results, run.timed_out, hidden_texts)
}

fn summary(results: &TestResults, timed_out: bool, hidden_texts: &[String]) -> String {
    let stems: BTreeSet<&str> = results.failures().map(|(_, test)| test.stem()).collect();
    let (named, unnamed): (Vec<&str>, Vec<&str>) =
        (stems.into_iter()).partition(|name| is_name_in(hidden_texts, name));
    let mut lines = Vec::new();
    if !named.is_empty() {
        lines.push("These hidden tests fail:".to_owned());
        let shown = named.iter().take(MOST_NAMED);
        lines.extend(shown.map(|name| format!("- {}", text::one_line(name, LONGEST_NAME_BYTES))));
        if named.len() > MOST_NAMED || !unnamed.is_empty() {
            lines.push("- and others".to_owned());
        }
    }
    if !results.unloadable.is_empty() {
        lines.push("The hidden tests, or some of them, do not build or load.".to_owned());
    }
    if timed_out {
        lines.push("The hidden tests ran out of time.".to_owned());
    }
    if lines.is_empty() {
        lines.push("The hidden tests fail. It is not known which of them.".to_owned());
    }
    lines.join("\n")
}

/// The code under test can print a line that reads as a failure, with one of its inputs for a name.
/// So where the hidden files declare tests in a known form, only those names count.
fn is_name_in(hidden_texts: &[String], name: &str) -> bool {
    let declares = |pick: &dyn Fn(&str) -> bool| {
        (hidden_texts.iter()).any(|text| !guard::lines_of_tests(text, pick).is_empty())
    };
    if declares(&|_| true) {
        return declares(&|declared| declared == name);
    }
    name.contains(char::is_alphabetic) && hidden_texts.iter().any(|text| has_words(text, name))
}

/// Whether `words` stands in `text`, and not as a part of longer words.
fn has_words(text: &str, words: &str) -> bool {
    let is_in_word = |it: char| it.is_alphanumeric() || it == '_';
    text.match_indices(words).any(|(at, _)| {
        !text[..at].ends_with(is_in_word) && !text[at + words.len()..].starts_with(is_in_word)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(output: &str, hidden: &str) -> String {
        let results = guard::command::results_of("check", output, true);
        summary(&results, false, &[hidden.to_owned()])
    }

    #[test]
    fn a_failure_is_told_by_its_declared_name_alone() {
        let hidden = "@pytest.mark.parametrize('word', ['quokka'])\n\
            def test_plural(word):\n    assert plural(word) == 'quokkas'\n";
        let output = "FAILED t.py::test_plural[quokka] - assert 'x' == 'quokkas'\n\
            FAILED printed.py::quokka\n1 failed in 0.1s\n";
        assert_eq!(
            told(output, hidden),
            "These hidden tests fail:\n- test_plural\n- and others"
        );
    }

    #[test]
    fn without_declarations_a_name_must_stand_in_the_files() {
        let hidden = "check 'adds big numbers' 4711 4712";
        let output = "1..4\nnot ok 1 - adds big numbers\nnot ok 2 - 4711\nnot ok 3 - got 9\nnot ok 4 - umber\n";
        assert_eq!(
            told(output, hidden),
            "These hidden tests fail:\n- adds big numbers\n- and others"
        );
    }

    #[test]
    fn other_output_is_not_told() {
        let unloadable = told("ERROR quokka.py - ImportError: quokka\n", "quokka");
        assert!(unloadable.contains("do not build or load"), "{unloadable}");
        let unread = told("wanted quokka\n", "quokka");
        assert!(unread.contains("not known which"), "{unread}");
        assert!(!(unloadable + &unread).contains("quokka"));
    }
}
