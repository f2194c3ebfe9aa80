//! The Test Anything Protocol, as `node --test`, tape, bats and Perl write it.

use base::pattern;

use super::{Test, TestOutcome, TestResults, indent};

pub fn read(lines: &[&str]) -> TestResults {
    let header = pattern!(r"^(TAP version \d+$|1\.\.\d+( |$))");
    if !lines.iter().any(|line| header.is_match(line)) {
        return TestResults::default();
    }
    let point = pattern!(r"^ *(not )?ok(?: \d+)?(?: -)?(?: +((?:\\.|[^\\#])*))?(?:#\s*(.*))?$");
    let mut points = Vec::new();
    let mut in_yaml = false;
    for line in lines {
        match line.trim_start() {
            "---" if indent(line) > 0 => in_yaml = true,
            "..." => in_yaml = false,
            _ if in_yaml && indent(line) > 0 => {}
            _ => points.extend(point.captures(line).map(|found| {
                let directive = found.get(3).map_or("", |text| text.as_str());
                let outcome = match found.get(1) {
                    _ if pattern!("(?i)^(skip|todo)").is_match(directive) => TestOutcome::Skipped,
                    Some(_) => TestOutcome::Failed,
                    None => TestOutcome::Passed,
                };
                let name = found.get(2).map_or("", |name| name.as_str().trim_end());
                let name = name.replace("\\#", "#").replace("\\\\", "\\");
                (indent(line), Test::new(&name, outcome))
            })),
        }
    }
    from_points(points)
}

/// Takes tests with their depths, where a group comes after its members.
pub fn from_points(points: Vec<(usize, Test)>) -> TestResults {
    let mut results = TestResults::default();
    let mut previous_depth = 0;
    let mut depth_of_failure = None;
    for (depth, test) in points {
        let is_group = depth < std::mem::replace(&mut previous_depth, depth);
        let member_failed = is_group && depth_of_failure.is_some_and(|failed| failed > depth);
        let has_failed = test.outcome == TestOutcome::Failed;
        depth_of_failure = if has_failed {
            Some(depth)
        } else {
            depth_of_failure.filter(|failed| *failed <= depth)
        };
        // Node reports a file in place of its tests when it has none, or cannot load it.
        if depth == 0
            && let Some(file) =
                pattern!(r"^(?:/.*/|\S*/)?([^/ ]+\.[cm]?[jt]sx?)$").captures(&test.name)
        {
            results
                .unloadable
                .extend((has_failed && !member_failed).then(|| file[1].to_owned()));
        } else if !is_group || (has_failed && !member_failed) {
            results.add(&test.name.clone(), test);
        }
    }
    results.count(results.named_runs());
    results
}
