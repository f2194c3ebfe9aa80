//! Jest, Vitest, Mocha, and the `spec` reporter of `node --test`.

use super::{Census, Outcome, Test, indent, number_before, passed_and_failed, tap};
use crate::pattern;

fn without_time(title: &str) -> &str {
    pattern!(r" (\([\d.]+ ?m?s\)|\d+m?s)$")
        .find(title)
        .map_or(title, |time| &title[..time.start()])
}

/// A report that never gives its totals was something else.
fn if_counted(census: Census) -> Census {
    if census.ran.is_some() {
        census
    } else {
        Census::default()
    }
}

pub fn read_jest(lines: &[&str]) -> Census {
    let mut census = Census::default();
    let mut file = "";
    // The groups around the current line, while it is in a file's list of tests.
    let mut groups: Option<Vec<&str>> = None;
    for line in lines {
        let text = line.trim_start();
        if let Some(found) = pattern!(r"^ ?(?:PASS|FAIL) +(?:\./)?(.+)")
            .captures(line)
            .and_then(|found| found.get(1))
        {
            (file, groups) = (without_time(found.as_str()), Some(Vec::new()));
        } else if let Some(summary) = line
            .strip_prefix("Tests: ")
            .filter(|summary| summary.ends_with(" total"))
        {
            census.count(passed_and_failed(summary));
        } else if let Some(path) = line.strip_prefix("  ● ") {
            groups = None;
            match path {
                "Test suite failed to run" => drop(census.unloadable.insert(file.to_owned())),
                "Console" => {}
                _ => {
                    let title = path.rsplit(" › ").next().unwrap_or(path);
                    census.note(
                        format!("{file} › {path}"),
                        Test::new(title, Outcome::Failed),
                    );
                }
            }
        } else if text.is_empty() {
            groups = None;
        } else if let Some(groups) = &mut groups {
            groups.truncate((indent(line) / 2).saturating_sub(1));
            let (outcome, title) = match text.split_once(' ') {
                Some(("✓" | "√", title)) => (Outcome::Passed, without_time(title)),
                Some(("✕" | "×", title)) => (Outcome::Failed, without_time(title)),
                Some(("○" | "✎", rest)) => (
                    Outcome::Skipped,
                    rest.split_once(' ').map_or(rest, |(_, title)| title),
                ),
                _ => {
                    groups.push(text);
                    continue;
                }
            };
            census.add(
                &[&[file], &groups[..], &[title]].concat().join(" › "),
                Test::new(title, outcome),
            );
        }
    }
    if_counted(census)
}

pub fn read_vitest(lines: &[&str]) -> Census {
    let test_line =
        pattern!(r"^ (?<mark>[✓×↓□]|FAIL) +(?<file>.*?\.\w+)(?::\d+){0,2} > (?<path>.+)");
    let measures = pattern!(r" \d+ms( \((retry|repeat) x\d+\))*( \d+ MB heap used)?( \[.*\])?$");
    let mut census = Census::default();
    for line in lines {
        if let Some(found) = test_line.captures(line) {
            let (outcome, after_title) = match &found["mark"] {
                "✓" => (Outcome::Passed, Some(measures)),
                "×" => (Outcome::Failed, Some(measures)),
                "FAIL" => (Outcome::Failed, None),
                _ => (Outcome::Skipped, Some(measures)),
            };
            let path = &found["path"];
            let end = after_title.and_then(|measures| measures.find(path));
            let path = end.map_or(path, |end| &path[..end.start()]);
            census.note(
                format!("{} > {path}", &found["file"]),
                Test::new(path.rsplit(" > ").next().unwrap_or(path), outcome),
            );
        } else if let Some(found) = pattern!(r"^ FAIL .* \[ (.+) \]$").captures(line) {
            census.unloadable.insert(found[1].to_owned());
        } else if pattern!(r"^ +Tests  (no tests|.* \(\d+\))$").is_match(line) {
            census.count(passed_and_failed(line));
        }
    }
    if_counted(census)
}

pub fn read_mocha(lines: &[&str]) -> Census {
    let mut census = Census::default();
    let mut in_details = false;
    for line in lines {
        if pattern!(r"^  \d+ passing \(").is_match(line) {
            census.count(number_before(line, "passing"));
            in_details = true;
        } else if in_details && pattern!(r"^  \d+ failing$").is_match(line) {
            census.count(number_before(line, "failing"));
        } else if let Some(found) = pattern!(r"^  +([✓✔]|\d+\)) (.+)").captures(line) {
            let outcome = if found[1].ends_with(')') {
                Outcome::Failed
            } else {
                Outcome::Passed
            };
            // The details of failures are numbered too. A tick means that another run has begun.
            in_details &= outcome == Outcome::Failed;
            if !in_details {
                let title = without_time(&found[2]);
                census.add(title, Test::new(title, outcome));
            }
        }
    }
    if_counted(census)
}

pub fn read_node(lines: &[&str]) -> Census {
    let mut points = Vec::new();
    let mut in_details = false;
    for line in lines {
        in_details = *line == "✖ failing tests:" || (in_details && !line.starts_with(['▶', '✔']));
        let found = pattern!(r"^ *([✔✖﹣⚠]) (.+) \([\d.]+ms\)( # .*)?$")
            .captures(line)
            .filter(|_| !in_details);
        points.extend(found.map(|found| {
            let outcome = match &found[1] {
                "✔" if found.get(3).is_none() => Outcome::Passed,
                "✖" if found.get(3).is_none() => Outcome::Failed,
                _ => Outcome::Skipped,
            };
            (indent(line), Test::new(&found[2], outcome))
        }));
    }
    match lines.iter().any(|line| line.starts_with("ℹ tests ")) {
        true => tap::from_points(points),
        false => Census::default(),
    }
}
