//! JUnit XML.

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::{Test, TestOutcome, TestResults};

/// `None` unless it is a whole report.
pub fn read(xml: &str) -> Option<TestResults> {
    let mut reader = Reader::from_str(xml);
    let mut results = TestResults::default();
    let mut case: Option<(String, Test)> = None;
    let mut depth = 0_usize;
    let mut has_suite = false;
    loop {
        let event = reader.read_event().ok()?;
        if let Event::Start(tag) | Event::Empty(tag) = &event {
            match (tag.local_name().as_ref(), &mut case) {
                ("testsuite" | "testsuites", _) => has_suite = true,
                ("testcase", _) => {
                    let name = attribute(tag, "name")?;
                    let id = attribute(tag, "classname")
                        .map_or_else(|| name.clone(), |class| format!("{class}.{name}"));
                    case = Some((id, Test::with_cases(&name, '[', TestOutcome::Passed)));
                }
                ("error", Some((_, test)))
                    if attribute(tag, "message")
                        .is_some_and(|text| text == "collection failure") =>
                {
                    results.unloadable.insert(test.name.clone());
                    case = None;
                }
                ("failure" | "error", Some((_, test))) => test.outcome = TestOutcome::Failed,
                ("skipped", Some((_, test))) => test.outcome = TestOutcome::Skipped,
                _ => {}
            }
        }
        let closed = match &event {
            Event::Start(_) => {
                depth += 1;
                continue;
            }
            Event::End(tag) => {
                depth = depth.checked_sub(1)?;
                tag.local_name()
            }
            Event::Empty(tag) => tag.local_name(),
            Event::Eof => break,
            _ => continue,
        };
        if let Some((id, test)) = case.take_if(|_| closed.as_ref() == "testcase") {
            results.add(&id, test);
        }
    }
    results.count(results.named_runs());
    (has_suite && depth == 0).then_some(results)
}

fn attribute(tag: &BytesStart, name: &str) -> Option<String> {
    let value = tag.try_get_attribute(name).ok()??.value;
    Some(quick_xml::escape::unescape(&value).ok()?.into_owned())
}
