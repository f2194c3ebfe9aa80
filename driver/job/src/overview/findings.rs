//! What the guard against weakened tests has to say at the end of a run, and in `driver status`.

use std::collections::BTreeMap;

use base::text;
use checkpoints::journal::{Evidence, Reading};

use super::Row;

type TestsOf = fn(&Evidence) -> &[String];

const TESTS: [(&str, TestsOf); 6] = [
    ("Tests changed with permission by", |it| {
        &it.permitted_changes
    }),
    ("Tests lost with permission by", |it| &it.permitted_losses),
    ("Existing tests edited by", |it| &it.edited_tests),
    ("Existing tests deleted by", |it| &it.deleted_tests),
    ("Looks like a shortcut in", |it| &it.suspect),
    ("Failed and then passed, so flaky, in", |it| &it.flaky),
];

/// A line for each thing that a person should know of, however many units share it.
pub fn lines(rows: &[Row]) -> Vec<String> {
    let judged = rows
        .iter()
        .filter_map(|row| Some((&row.unit.id, row.evidence()?)));
    let mut lines = Vec::new();
    let mut add = |heading: &str, items: String| {
        if !items.is_empty() {
            lines.push(format!("{heading}: {}", text::one_line(&items, 600)));
        }
    };
    let weak = rows.iter().filter(|row| row.is_weakly_proven());
    let heading = "Only weakly proven, since no check was seen to tell right work from wrong";
    add(heading, text::list(weak.map(|row| &row.unit.id)));
    for (heading, tests) in TESTS {
        for (unit, evidence) in judged.clone() {
            let heading = format!("{heading} {}", text::cell(unit, 40));
            add(&heading, text::list(tests(evidence)));
        }
    }
    let guarded = rows.iter().filter(|row| row.unit.merge().is_none());
    let unread = guarded.filter(|row| {
        row.evidence()
            .is_some_and(|it| it.reading == Reading::Unread)
    });
    let heading = "No test results, since the check's output could not be read as a test runner's";
    add(heading, text::list(unread.map(|row| &row.unit.id)));
    let mut unchecked: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (unit, evidence) in judged {
        for why in &evidence.unchecked {
            unchecked.entry(why).or_default().push(unit);
        }
    }
    for (why, units) in unchecked {
        let heading = format!("Not fully guarded ({})", text::one_line(why, 300));
        add(&heading, text::list(units));
    }
    lines
}
