//! What the guard against weakened tests has to say at the end of a run, and in `driver status`.

use std::collections::BTreeMap;

use base::text;
use checkpoints::journal::{Evidence, Reading};

use super::Row;

/// A line for each thing that a person should know of, however many units share it.
pub fn lines(rows: &[Row]) -> Vec<String> {
    let judged = || {
        rows.iter()
            .filter_map(|row| Some((row.unit.id.as_str(), row.evidence()?)))
    };
    let line = |heading: &str, items: Vec<String>| {
        (!items.is_empty())
            .then(|| format!("{heading}: {}", text::one_line(&text::list(items), 600)))
    };
    let each = |heading: &str, items: fn(&Evidence) -> Vec<&String>| {
        let lines = judged().filter_map(|(unit, evidence)| {
            line(
                &format!("{heading} {}", text::cell(unit, 40)),
                items(evidence).into_iter().cloned().collect(),
            )
        });
        lines.collect::<Vec<_>>()
    };
    let weak = rows
        .iter()
        .filter(|row| row.is_weakly_proven())
        .map(|row| row.unit.id.clone());
    let unread = judged()
        .filter(|(_, evidence)| evidence.census == Reading::Unread)
        .map(|(unit, _)| unit.to_owned());
    let mut unchecked: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (unit, evidence) in judged() {
        evidence
            .unchecked
            .iter()
            .for_each(|why| unchecked.entry(why).or_default().push(unit.to_owned()));
    }

    let mut lines = Vec::from_iter(line(
        "Only weakly proven, since no check was seen to fail without the work",
        weak.collect(),
    ));
    lines.extend(each("Tests changed with permission by", |evidence| {
        evidence.permitted_changes.iter().collect()
    }));
    lines.extend(each("Tests lost with permission by", |evidence| {
        evidence.permitted_losses.iter().collect()
    }));
    lines.extend(each("Existing tests edited by", |evidence| {
        evidence.edited_tests.iter().collect()
    }));
    lines.extend(each("Failed and then passed, so flaky, in", |evidence| {
        evidence.flaky.iter().collect()
    }));
    lines.extend(line(
        "No census of tests, since the check's output could not be read as a test runner's",
        unread.collect(),
    ));
    lines.extend(unchecked.into_iter().filter_map(|(why, units)| {
        line(
            &format!("Not fully guarded ({})", text::one_line(why, 300)),
            units,
        )
    }));
    lines
}
