//! JUnit XML.

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::{Test, TestOutcome, TestResults};

/// `None` unless it is a whole report.
pub fn read(xml: &str) -> Option<TestResults> {
    let mut reader = Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    let mut results = TestResults::default();
    let mut case: Option<(String, Test)> = None;
    let mut depth = 0_usize;
    let mut has_suite = false;
    loop {
        let tag = match reader.read_event().ok()? {
            Event::Start(tag) => tag,
            Event::End(tag) => {
                depth = depth.checked_sub(1)?;
                if tag.local_name().as_ref() == "testcase"
                    && let Some((id, test)) = case.take()
                {
                    results.add(&id, test);
                }
                continue;
            }
            Event::Eof => break,
            _ => continue,
        };
        depth += 1;
        let is_unloadable =
            || attribute(&tag, "message").is_some_and(|it| it == "collection failure");
        match (tag.local_name().as_ref(), &mut case) {
            ("testsuite" | "testsuites", _) => has_suite = true,
            ("testcase", _) => {
                let name = attribute(&tag, "name")?;
                let class = attribute(&tag, "classname");
                let id = class.map_or_else(|| name.clone(), |class| format!("{class}.{name}"));
                case = Some((id, Test::with_cases(&name, '[', TestOutcome::Passed)));
            }
            ("error", Some((_, test))) if is_unloadable() => {
                results.unloadable.insert(test.name.clone());
                case = None;
            }
            ("failure" | "error", Some((_, test))) => test.outcome = TestOutcome::Failed,
            ("skipped", Some((_, test))) => test.outcome = TestOutcome::Skipped,
            _ => {}
        }
    }
    results.count(results.named_runs());
    (has_suite && depth == 0).then_some(results)
}

fn attribute(tag: &BytesStart, name: &str) -> Option<String> {
    let value = tag.try_get_attribute(name).ok()??.value;
    Some(quick_xml::escape::unescape(&value).ok()?.into_owned())
}
