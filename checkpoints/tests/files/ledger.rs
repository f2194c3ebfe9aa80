use std::fs::{self, OpenOptions};
use std::io::Write;

use proptest::prelude::*;
use serde_json::json;
use shiftwork_checkpoints::job::{Role, Status};
use shiftwork_checkpoints::ledger::{Durability, Ledger, Line};

use crate::{Scratch, seeded};

fn ledger(content: impl AsRef<[u8]>) -> (Scratch, Ledger) {
    let scratch = Scratch::new("job.json.log.jsonl", content);
    let ledger = Ledger::new(scratch.file.source_path().to_owned());
    (scratch, ledger)
}

#[test]
fn a_line_has_no_line_break_and_starts_anew_after_a_torn_one() {
    let (scratch, ledger) = ledger("{\"torn");
    let line = Line::accounting("é😀\u{2028}\n", Role::Planner, Status::Done, true)
        .with("ts", "now")
        .with("absent", None::<u64>)
        .with("more", json!({"z": [5.0], "a": null}));
    ledger.append(&line, Durability::Synced).unwrap();
    let expected = r#"{"briefed":true,"more":{"a":null,"z":[5.0]},"role":"planner","status":"done","ts":"now","unit":"é😀\u2028\n"}"#;
    assert_eq!(scratch.text(), format!("{{\"torn\n{expected}\n"));
}

#[test]
fn upstreams_ledger_is_written_back_with_the_same_values() {
    let Some(sample) = test_support::shared(
        "formats/checkpoints/generated/codefix-after-clock-outs.json.log.jsonl",
    ) else {
        return;
    };
    let (scratch, copy) = ledger("");
    for line in Ledger::new(sample.clone()).lines().unwrap() {
        copy.append(&line.unwrap(), Durability::Lazy).unwrap();
    }
    let values = |text: String| -> Vec<serde_json::Value> {
        let lines = text.lines().map(|line| serde_json::from_str(line).unwrap());
        lines.collect()
    };
    assert_eq!(
        values(scratch.text()),
        values(fs::read_to_string(sample).unwrap())
    );
}

#[test]
fn old_and_damaged_lines_are_forgiven() {
    let (_scratch, ledger) = ledger(
        b"\xef\xbb\xbf{\"unit\": \"a\", \"tokens\": \"12\", \"duration_min\": 1.5}\r\n\n[1]\n\xff\n\
          {\"unit\": \"b\", \"tokens\": 99}\n{\"unit\": \"b\", \"event\": \"uncommitted\"}\n\
          {\"unit\": \"b\", \"event\": \"brief\"}\n{\"unit\": \"b\", \"tokens\": null, \"cost_usd\": NaN, \"duration\": 2}",
    );
    let read: Vec<_> = ledger
        .accounting(|line| line)
        .unwrap()
        .iter()
        .map(|line| (line.tokens(), line.duration_ms()))
        .collect();
    assert_eq!(read, [(Some(12), Some(90_000)), (None, Some(2000))]);
}

#[test]
fn a_ledger_that_is_rewritten_or_removed_is_read_afresh() {
    let (scratch, ledger) = ledger("{\"event\": \"brief\", \"unit\": \"a\"}\n");
    assert!(ledger.is_briefed("a").unwrap());
    scratch.rewrite("\"a\"", "\"b\"");
    assert_eq!(
        (
            ledger.is_briefed("a").unwrap(),
            ledger.is_briefed("b").unwrap()
        ),
        (false, true)
    );
    fs::remove_file(ledger.path()).unwrap();
    assert!(!ledger.is_briefed("b").unwrap() && ledger.lines().unwrap().count() == 0);
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn briefed_follows_the_rule_as_the_ledger_grows(
        steps in prop::collection::vec((0..5usize, prop::sample::select(&["brief", "brief", "uncommitted", "other"][..]), 0..6000usize, 0..5usize), 1..30),
    ) {
        let (_scratch, kept_open) = ledger("");
        let mut file = OpenOptions::new().append(true).open(kept_open.path()).unwrap();
        let mut states = [(false, false); 5];
        for (unit, event, padding, asked) in steps {
            let (briefed, before) = states[unit];
            states[unit] = match event {
                "brief" => (true, before),
                "uncommitted" => (before, before),
                _ => (false, briefed),
            };
            let line = json!({"unit": unit.to_string(), "event": event, "note": "x".repeat(padding)});
            for part in [line.to_string(), "\n".into()] {
                file.write_all(part.as_bytes()).unwrap();
                for ledger in [&kept_open, &Ledger::new(kept_open.path().to_owned())] {
                    prop_assert_eq!(ledger.is_briefed(&asked.to_string()).unwrap(), states[asked].0);
                }
            }
        }
    }
}
