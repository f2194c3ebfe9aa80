//! Whether one run of a check got further than another.

use std::collections::HashSet;

use base::pattern;

/// Test runners print their summary within this many last lines.
const LAST_LINES: usize = 5;

/// The last lines of `later` that `earlier` has nowhere, times and addresses aside.
pub fn new_ending<'a>(earlier: &str, later: &'a str) -> Vec<&'a str> {
    let known: HashSet<String> = earlier.lines().map(steady).collect();
    let lines = later.lines().rev().filter(|it| !it.trim().is_empty());
    let last = lines.take(LAST_LINES);
    last.filter(|line| !known.contains(&steady(line))).collect()
}

fn steady(line: &str) -> String {
    let varies =
        pattern!(r"\d+([.:_-]\d+)+|\d+\s*(ms|s)\b|0x[0-9a-f]+|\d{4,}|/\S*/tmp\S*|/tmp/\S*");
    varies.replace_all(line.trim(), "").into_owned()
}
