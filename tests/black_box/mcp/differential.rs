//! Seeded random calls give the same replies, checkpoints and ledgers as the real bantamkit.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::{Value, json};

use super::rig::{Client, Project, checkpoint, gist};

/// SplitMix64, so that a seed keeps its meaning.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % bound
    }

    pub fn one_in(&mut self, chances: usize) -> bool {
        self.below(chances) == 0
    }

    pub fn pick(&mut self, choices: &Value) -> Value {
        choices[self.below(choices.as_array().unwrap().len())].clone()
    }

    /// Mostly one of the `usual` values.
    pub fn mostly(&mut self, usual: Value, odd: Value) -> Value {
        let choices = if self.one_in(9) { odd } else { usual };
        self.pick(&choices)
    }

    fn dependencies(&mut self, unit: usize, units: usize) -> Value {
        let reach = if self.one_in(9) { units + 1 } else { unit };
        (0..reach)
            .filter(|_| self.one_in(3))
            .map(|n| IDS[n])
            .collect()
    }
}

const IDS: [&str; 7] = ["a", "B", "../x", "é 😀", "e", "f", "g"];

/// The seeds take turns at the faults that a file can have, so that few of them meet all.
fn job(dice: &mut Dice, seed: u64) -> String {
    let count = 1 + dice.below(6);
    let mut job = checkpoint(count);
    for (n, unit) in job["plan"]["units"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .enumerate()
    {
        unit["id"] = IDS[n].into();
        unit["status"] = dice.pick(&json!([
            "todo",
            "todo",
            "todo",
            "todo",
            "in_progress",
            "blocked",
            "done",
            "dropped"
        ]));
        unit["role"] = dice.pick(&json!([
            "implementer",
            "implementer",
            "planner",
            "reviewer"
        ]));
        unit["depends_on"] = dice.dependencies(n, count);
    }
    job["plan"]["cursor"] = dice.mostly(json!(["a"]), json!(["B", "gone"]));
    if dice.one_in(3) {
        job["job"]["roles"] = json!({"implementer": ["small", "large"]});
    }
    match (seed + 14) % 24 {
        0 => job["plan"]["units"][0]["status"] = "finished".into(),
        1 => job["version"] = 2.into(),
        2 => job["handoff"]["notes"] = Value::Null,
        3 => job["plan"]["units"][count - 1]["id"] = "a".into(),
        4 => job["plan"]["units"] = json!([]),
        5 => return job.to_string()[..90].into(),
        6 => job["plan"]["cursor"] = "gone".into(),
        7..=9 => {
            let fault = [json!(["nobody"]), json!(["a"]), json!([])][seed as usize % 3].clone();
            job["plan"]["units"][0]["depends_on"] = fault;
            job["plan"]["units"][0]["status"] = "todo".into();
        }
        _ => {}
    }
    job.to_string()
}

fn clock_out(dice: &mut Dice, unit: Value) -> Value {
    let mut arguments = json!({
        "unit_id": unit,
        "status": dice.mostly(json!(["done", "done", "todo", "in_progress", "blocked", "dropped"]), json!(["DONE", "", 1])),
        "handoff_patch": dice.mostly(
            json!([{}, {"notes": "Zoë \"said\"\n", "next_action": "On"}, {"open_questions": [], "do_not": ["a", "`b`"]}, "{\"notes\": \"\"}"]),
            json!([{"open_questions": ["Why?"]}, {"notes": null}, {"nxt": "x"}, {"next_action": ""}, {"do_not": "x"}, [], null]),
        ),
        "history_entry": dice.mostly(
            json!([{"unit": unit, "outcome": "ok"}, {"z": [1.5, null], "outcome": "o", "unit": "other", "notes": ""}]),
            json!([{}, {"unit": "a", "outcome": ""}, {"unit": "a", "outcome": "o", "notes": 1}, "text"]),
        ),
    });
    let usual = json!([
        null,
        {"tokens": 12, "duration_ms": 0, "model": "small"},
        {"tokens": 5.0, "duration_ms": 7, "model": "large", "note": "é😀\u{7f}", "briefed": "x", "more": {"b": 1e-7, "a": null}},
    ]);
    let odd = json!([
        {}, {"tokens": -1, "duration_ms": 1, "model": "small"}, {"tokens": "1", "duration_ms": 1},
        {"tokens": 1, "duration_ms": 1, "model": "other"}, {"tokens": 1, "duration_ms": 1, "model": 3},
        {"tokens": 1, "duration_ms": 1, "model": "small", "ts": "now"}, {"tokens": 1, "duration_ms": 1, "event": null}, "null", 7,
    ]);
    if !dice.one_in(8) {
        let choices = if dice.one_in(3) { odd } else { usual };
        arguments["accounting"] = dice.pick(&choices);
    }
    arguments
}

fn nodes(dice: &mut Dice) -> Value {
    let count = dice.below(6);
    let node = |n: usize| {
        let node = json!({"id": IDS[n], "depends_on": dice.dependencies(n, count), "priority": dice.pick(&json!([null, -1, 0, 2.0, 7])), "x": 1});
        let odd = json!([{"id": "a"}, {"id": 1}, {"depends_on": 1}, "a", {"id": "p", "priority": 1.5}, {"id": "q", "priority": true, "depends_on": [1]}]);
        let choices = if dice.one_in(4) { odd } else { json!([node]) };
        dice.pick(&choices)
    };
    (0..count).map(node).collect()
}

/// `likely` is the unit that the last reply named, so that many clock-outs succeed.
fn call(dice: &mut Dice, path: &str, likely: &Value) -> (&'static str, Value) {
    let any = IDS[dice.below(IDS.len())];
    let (tool, mut arguments) = match dice.below(12) {
        0 => ("shiftwork_status", json!({})),
        1 => ("shiftwork_plan", json!({})),
        2 => return ("work_plan", json!({"nodes": nodes(dice)})),
        3 | 4 => ("shiftwork_clock_in", json!({})),
        5 | 6 => (
            "shiftwork_clock_in",
            json!({"unit_id": dice.mostly(json!([any]), json!([null, "null", "", 1]))}),
        ),
        7 => ("shiftwork_clock_out", clock_out(dice, any.into())),
        _ => ("shiftwork_clock_out", clock_out(dice, likely.clone())),
    };
    match dice.below(40) {
        0 => {}
        1 => arguments["checkpiont"] = path.into(),
        2 => arguments["checkpoint"] = "missing.json".into(),
        3 => arguments["checkpoint"] = format!(".//{path}").into(),
        _ => arguments["checkpoint"] = path.into(),
    }
    (tool, arguments)
}

/// The checkpoint with its key order, and the ledger's lines without their times.
fn files(project: &Project, path: &str) -> (String, Vec<String>) {
    let text = project.read(path);
    let checkpoint =
        serde_json::from_str::<Value>(&text).map_or(text, |document| document.to_string());
    let untimed = |line: &str| {
        let mut line: Value = serde_json::from_str(line).unwrap();
        let time = line["ts"].as_str().unwrap();
        line["ts"] = time.replace(|c: char| c.is_ascii_digit(), "0").into();
        line.to_string()
    };
    (
        checkpoint,
        project
            .read(&format!("{path}.log.jsonl"))
            .lines()
            .map(untimed)
            .collect(),
    )
}

/// Returns the kinds of reply that were seen.
fn compare(seeds: Range<u64>) -> Option<BTreeSet<String>> {
    let projects = [Project::new(), Project::new()];
    let mut servers: [Client; 2] = [projects[0].driver(), projects[1].bantamkit()?];
    let mut seen = BTreeSet::new();
    for seed in seeds {
        let (mut dice, path) = (Dice(seed), format!("jobs/{seed}.json"));
        let (text, mut likely) = (job(&mut dice, seed), json!("a"));
        projects
            .iter()
            .for_each(|project| project.write(&path, &text));
        for step in 0..16 {
            let (tool, arguments) = call(&mut dice, &path, &likely);
            let [ours, theirs] = servers
                .each_mut()
                .map(|server| gist(server.call(tool, &arguments)));
            let context = format!("seed {seed}, step {step}: {tool} {arguments}\n{text}");
            assert_eq!(ours, theirs, "{context}");
            assert_eq!(
                files(&projects[0], &path),
                files(&projects[1], &path),
                "{context}"
            );
            likely = ours["unit"]
                .get("id")
                .or(ours.get("cursor"))
                .unwrap_or(&likely)
                .clone();
            let kind = ours
                .get("reason")
                .or(ours.get("result"))
                .and_then(Value::as_str)
                .unwrap_or("isError");
            seen.insert(kind.to_owned());
        }
    }
    Some(seen)
}

#[track_caller]
fn assert_seen(seen: &BTreeSet<String>, kinds: &str) {
    let is_missing = |kind: &&str| !seen.iter().any(|seen| seen.contains(kind));
    let missing: Vec<_> = kinds.split(", ").filter(is_missing).collect();
    assert!(missing.is_empty(), "no reply was {missing:?}: {seen:?}");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn random_calls_match_bantamkit() {
    let Some(seen) = compare(0..4) else { return };
    assert_seen(&seen, "brief, ok, plan, isError");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn many_random_calls_match_bantamkit_and_meet_every_refusal() {
    let seeds = std::env::var("DRIVER_MCP_SEEDS").map_or(40, |seeds| seeds.parse().unwrap());
    let Some(seen) = compare(4..seeds) else {
        return;
    };
    assert_seen(
        &seen,
        "status, is not ready, refused to write, unreadable, not parseable, checkpoint invalid, duplicate node id, no node declares, has a cycle, \
         not in the plan, is not the cursor unit, reported no model, does not allow, the schema refuses, \
         own keys, open question, names no unit, dropped, .id must be, .depends_on must be, .priority must be",
    );
}
