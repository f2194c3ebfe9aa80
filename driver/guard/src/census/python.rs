//! pytest and unittest.

use super::{Census, Outcome, Test, number_before};
use crate::pattern;

pub fn read_pytest(lines: &[&str]) -> Census {
    let verbose =
        pattern!(r"^(?<id>[^ :]+::.+?) (?<word>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)\b");
    let listed = pattern!(
        r"^(?:\[gw\d+\] \[.*?\] )?(?<word>PASSED|FAILED|SUBFAIL(?:ED)?|ERROR|XFAIL|XPASS)(?:[\[(].*?[\])])? (?<id>[^ :]+::[^ \[]+(?:\[.*?\])?)(?: |$)"
    );
    let summary = pattern!(
        r"^=* ?(no tests ran|\d+ (passed|failed|skipped|deselected|xfailed|xpassed|errors?|warnings?)\b.*) in [\d.]+ ?s"
    );
    let mut census = Census::default();
    let mut failed_outright = std::collections::BTreeSet::new();
    let mut failed_in_summary = 0;
    for line in lines {
        if let Some(found) = listed.captures(line).or_else(|| verbose.captures(line)) {
            let outcome = match &found["word"] {
                "PASSED" => Outcome::Passed,
                "SKIPPED" | "XFAIL" | "XPASS" => Outcome::Skipped,
                _ => Outcome::Failed,
            };
            let id = &found["id"];
            let path = &id[..id.find('[').unwrap_or(id.len())];
            let name = &id[path.rfind("::").map_or(0, |at| at + 2)..];
            census.note(id.to_owned(), Test::with_cases(name, '[', outcome));
            failed_outright.extend((&found["word"] == "FAILED").then(|| id.to_owned()));
        } else if let Some(found) = pattern!(r"^ERROR (\S+\.py)(?: - |$)|^_+ ERROR collecting (\S+) _|^ImportError while loading conftest '.*?([^/]+)'").captures(line) {
            census.unloadable.extend(found.iter().skip(1).flatten().map(|file| file.as_str().to_owned()));
        } else if summary.is_match(line) {
            census.count(number_before(line, "passed"));
            failed_in_summary += number_before(line, "failed");
        }
    }
    // The summary counts a failed subtest or teardown beside its test, so failures go by name.
    match census.ran {
        Some(_) if census.failures().next().is_none() => census.count(failed_in_summary),
        Some(_) => census.count(failed_outright.len()),
        // `-qq` leaves the summary out.
        None if lines
            .iter()
            .any(|line| line.starts_with("PASSED ") || line.ends_with("[100%]"))
            && !census.tests.is_empty() =>
        {
            census.count(census.named_runs());
        }
        None => {}
    }
    census
}

pub fn read_unittest(lines: &[&str]) -> Census {
    let mut census = Census::default();
    let mut started: Option<(String, String)> = None;
    let mut ran = 0;
    for line in lines {
        if let Some(found) =
            pattern!(r"^(FAIL: |ERROR: |UNEXPECTED SUCCESS: )?(\w+) \(([\w.]+)\)").captures(line)
        {
            let (name, place) = (&found[2], &found[3]);
            let id = format!(
                "{}.{name}",
                place.strip_suffix(&format!(".{name}")).unwrap_or(place)
            );
            started = None;
            if let Some(module) = id.strip_prefix("unittest.loader._FailedTest.") {
                census.unloadable.insert(module.to_owned());
            } else if name.starts_with("setUp") || name.starts_with("tearDown") {
                census
                    .unloadable
                    .extend(found.get(1).map(|_| place.to_owned()));
            } else if let Some(heading) = found.get(1) {
                let outcome = if heading.as_str().starts_with('U') {
                    Outcome::Skipped
                } else {
                    Outcome::Failed
                };
                census.note(id, Test::new(name, outcome));
            } else {
                started = Some((id, name.to_owned()));
            }
        }
        // A test's docstring or output may come between its name and its outcome.
        let end = pattern!(
            r"(?:^|\.\.\. )(ok$|FAIL$|ERROR$|skipped |expected failure$|unexpected success$)"
        );
        if let Some((found, (id, name))) = end
            .captures(line)
            .and_then(|found| Some((found, started.take()?)))
        {
            let outcome = match &found[1] {
                "ok" => Outcome::Passed,
                "FAIL" | "ERROR" => Outcome::Failed,
                _ => Outcome::Skipped,
            };
            census.note(id, Test::new(&name, outcome));
        } else if let Some(found) = pattern!(r"^Ran (\d+) tests? in ").captures(line) {
            ran = found[1].parse().unwrap_or(0);
            census.count(0);
        } else if census.ran.is_some()
            && pattern!(r"^(OK|FAILED|NO TESTS RAN)( \(.*\))?$").is_match(line)
        {
            let not_run = pattern!(r"(?:skipped|expected failures|unexpected successes)=(\d+)")
                .captures_iter(line);
            let left = not_run.fold(ran, |left: usize, found| {
                left.saturating_sub(found[1].parse().unwrap_or(0))
            });
            census.count(left);
            ran = 0;
        }
    }
    match census.ran {
        // A module that does not load is counted as a test.
        Some(ran) => Census {
            ran: Some(ran.saturating_sub(census.unloadable.len())),
            ..census
        },
        None => Census::default(),
    }
}
