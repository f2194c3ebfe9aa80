//! The same calls give the same replies from the real skillstate-kit.

use std::process::Stdio;

use serde_json::{Value, json};
use test_support::installed;

use super::{blocks, driver, passed, ran, serve};
use crate::mcp::differential::Dice;
use crate::mcp::rig::{Client, Project};

/// One server, with the ids that it gave its operations.
struct Side {
    project: Project,
    client: Client,
    operations: Vec<String>,
    last_refusal: String,
}

fn sources() -> Project {
    let project = Project::new();
    for (path, content) in [
        (
            "ship/SKILL.md",
            "\u{feff}---\r\nname: ship\r\n---\r\n1. Build é\r\nAPI_KEY = 'abc'\r\n",
        ),
        (
            "ship/a/tool.py",
            "class A:\n    async def b(self): ...\ndef c(): ...\n",
        ),
        ("ship/z.json", "{}"),
        ("ship/notes.txt", "another suffix"),
        ("ship/secrets.json", "{}"),
        ("ship/build/out.md", "built"),
        ("ship/draft.md", "ignored"),
        (".gitignore", "draft.*\n"),
    ] {
        project.write(path, content);
    }
    project
}

fn skillstate(project: &Project) -> Option<Client> {
    let mut command = project.command(installed("skillstate/bin/skillstate")?);
    Some(
        Client::start(
            command
                .args(["--project", ".", "serve"])
                .stderr(Stdio::null()),
        )
        .initialized(),
    )
}

impl Side {
    /// The reply without its prose, and with `OP0` and so on for operations' ids.
    fn call(&mut self, tool: &str, arguments: &Value) -> Value {
        let mut arguments = arguments.to_string();
        for (number, id) in self.operations.iter().enumerate() {
            arguments = arguments.replace(&format!("\"OP{number}\""), &format!("\"{id}\""));
        }
        let blocks = match blocks(&mut self.client, tool, &arguments.parse().unwrap()) {
            Ok(blocks) => blocks,
            Err(refusal) => {
                self.last_refusal = refusal;
                return json!("refused");
            }
        };
        let mut text = format!("[{}]", blocks.join(","));
        let reply: Value = text.parse().unwrap();
        self.operations
            .extend(reply[0]["operation_id"].as_str().map(String::from));
        for (number, id) in self.operations.iter().enumerate() {
            text = text.replace(id, &format!("OP{number}"));
        }
        let mut reply: Value = text.parse().unwrap();
        for prose in [
            "/0/instructions",
            "/0/source_drift",
            "/0/context/response_rules",
            "/0/installation/next",
        ] {
            reply
                .pointer_mut(prose)
                .into_iter()
                .filter(|it| it.is_string())
                .for_each(|it| *it = json!("prose"));
        }
        reply
    }
}

struct Pair([Side; 2]);

impl Pair {
    fn new() -> Option<Self> {
        let (ours, theirs) = (sources(), sources());
        let sides = [
            (serve(&ours, "state"), ours),
            (skillstate(&theirs)?, theirs),
        ];
        Some(Self(sides.map(|(client, project)| Side {
            project,
            client,
            operations: Vec::new(),
            last_refusal: String::new(),
        })))
    }

    #[track_caller]
    fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let [ours, theirs] = self.0.each_mut().map(|side| side.call(tool, &arguments));
        let refusals = self.0.each_ref().map(|side| &side.last_refusal);
        assert_eq!(
            ours, theirs,
            "{tool} {arguments}; last refusals: {refusals:?}"
        );
        ours.get(0).unwrap_or(&ours).clone()
    }

    fn generate(&mut self, change: impl Fn(&mut Value)) -> Value {
        let hash =
            &self.call("generation_prepare", json!({"source": "ship"}))["inventory"]["source_hash"];
        let mut call = json!({"source": "ship", "source_hash": hash, "proposal": {
            "name": "ship", "instructions": "Ship é",
            "state_schema": {"type": "object", "required": ["count"], "properties": {"count": {"type": "number", "minimum": 1e-7}}},
            "initial_state": {"count": 1, "facts": {}},
            "steps": [{"id": "build", "description": "Build", "sources": ["ship/SKILL.md"]}],
        }});
        change(&mut call);
        self.call("generation_apply", call)
    }

    fn random_call(&mut self, dice: &mut Dice, run_id: &str) -> (String, bool) {
        let run = self.call("run_context", json!({"run_id": run_id}));
        let set = |path: &str, value: Value| json!([{"op": "set", "path": path, "value": value}]);
        let patch = dice.mostly(
            json!([[], set("/count", json!(2.5)), set("/facts/a~1b", json!([null])), [{"op": "delete", "path": "/facts/a~1b"}]]),
            json!([set("/count", json!("x")), set("/no/such", json!(1)), set("", json!({})), set("/a~2", json!(1)),
                   set("/big", json!("é".repeat(32_000))), [{"op": "set", "path": "/a"}], [{"op": "add", "path": "/a", "value": 1}]]),
        );
        let owner = dice.mostly(json!([run["owner"]]), json!(["stranger"]));
        let revision = dice.mostly(json!([run["revision"]]), json!([0, 999]));
        let observation = dice.mostly(
            json!([{}, {"saw": "é"}]),
            json!([{"big": "x".repeat(32_000)}]),
        );
        let latest = self.0[0].operations.len().saturating_sub(1);
        let operation = dice.mostly(json!([format!("OP{latest}")]), json!(["OP0", "none"]));
        let (tool, mut arguments) = match dice.below(8) {
            0 | 1 => (
                "run_update",
                json!({"patch": patch, "observation": dice.pick(&json!([observation, null])), "done": dice.one_in(9)}),
            ),
            2 | 3 => (
                "run_reserve",
                json!({"patch": patch, "action": dice.mostly(json!([{"name": "mail", "arguments": {"to": 1}}]), json!([{"name": "mail"}]))}),
            ),
            4 => (
                "run_handoff",
                json!({"target": dice.pick(&json!(["ana", "bo", ""]))}),
            ),
            5 => (
                "run_unknown",
                json!({"operation_id": operation, "reason": "timed out"}),
            ),
            _ => (
                "run_record_result",
                json!({"operation_id": operation, "success": !dice.one_in(3), "observation": observation, "reconcile": dice.one_in(2)}),
            ),
        };
        arguments["owner"] = owner;
        if arguments.get("operation_id").is_none() {
            (arguments["run_id"], arguments["revision"]) = (json!(run_id), revision);
        }
        (tool.to_owned(), self.call(tool, arguments) == "refused")
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn replies_equal_those_of_skillstate_kit() {
    let Some(mut pair) = Pair::new() else { return };
    for (pointer, value) in [
        ("/source_hash", json!("0")),
        ("/source", json!("../home")),
        ("/proposal/name", json!("Ship")),
        ("/proposal/initial_state", json!({})),
        ("/proposal/steps/0/sources/0", json!("ship/draft.md")),
        (
            "/proposal/state_schema/properties/count",
            json!({"pattern": "(a+)+"}),
        ),
        (
            "/proposal/state_schema/properties/count",
            json!({"$ref": "#"}),
        ),
        (
            "/proposal/state_schema/properties/count",
            json!({"type": "amount"}),
        ),
    ] {
        assert_eq!(
            pair.generate(|call| *call.pointer_mut(pointer).unwrap() = value.clone()),
            "refused"
        );
    }
    assert_eq!(pair.generate(|_| ())["mode"], "semantic");
    pair.call("generation_prepare", json!({"name": "all"}));

    let open = |id: &str| json!({"name": "ship", "owner": "ana", "observation": {}, "run_id": id});
    let mut outcomes = std::collections::BTreeSet::new();
    for seed in 0..4 {
        let (mut dice, id) = (Dice(seed), format!("run{seed}"));
        assert_eq!(pair.call("run_open", open(&id))["revision"], 0);
        outcomes.extend((0..25).map(|_| pair.random_call(&mut dice, &id)));
        pair.call("run_status", json!({}));
    }
    assert_eq!(
        outcomes.len(),
        10,
        "each tool is both obeyed and refused: {outcomes:?}"
    );
    assert_eq!(pair.call("run_open", open("run0")), "refused");

    pair.call("run_open", open("drifts"));
    pair.0
        .iter()
        .for_each(|side| side.project.write("ship/z.json", "[]"));
    assert_eq!(
        pair.call("run_context", json!({"run_id": "drifts"}))["source_drift"],
        "prose"
    );
    assert_eq!(
        pair.call(
            "run_handoff",
            json!({"run_id": "drifts", "owner": "ana", "revision": 0, "target": "bo"})
        ),
        "refused"
    );
    assert_eq!(pair.call("run_open", open("late")), "refused");

    let id = pair.call("artifact_put", json!({"content": "a😀é\r\nz"}))["id"].clone();
    for (offset, length) in [(1, 2), (4, 8000), (99, 1), (0, 0), (0, 8001), (-1, 1)] {
        pair.call(
            "artifact_read",
            json!({"artifact_id": id, "offset": offset, "length": length}),
        );
    }
    assert_eq!(
        pair.call("artifact_read", json!({"artifact_id": "../state"})),
        "refused"
    );

    // Each goes on with what the other wrote.
    let [ours, theirs] = &mut pair.0;
    (ours.client, theirs.client) = (
        skillstate(&ours.project).unwrap(),
        serve(&theirs.project, "state"),
    );
    assert_eq!(
        pair.call("artifact_read", json!({"artifact_id": id}))["total_characters"],
        6
    );
    pair.0
        .iter()
        .for_each(|side| side.project.write("ship/z.json", "{}"));
    assert_eq!(pair.call("run_open", open("swapped"))["revision"], 0);
    let mut dice = Dice(9);
    (0..10).for_each(|_| drop(pair.random_call(&mut dice, "drifts")));
}

#[test]
fn a_shell_script_can_reserve_an_effect() {
    let project = sources();
    let state = |words: &str| {
        let mut command = driver(&project, &["state"]);
        command
            .args(words.split(' '))
            .env("DRIVER_STATE_OWNER", "me");
        command
    };
    passed(&mut state("apply ship"));
    passed(&mut state("open ship-state --run-id r"));
    let reserved: Value = passed(&mut state(
        r#"reserve r --revision 0 --action {"name":"mail","arguments":{}}"#,
    ))
    .parse()
    .unwrap();
    let (code, refusal) = ran(&mut state("update r --revision 1"));
    assert!(code == 2 && refusal.contains("is pending"), "{refusal}");
    passed(&mut state(&format!(
        "record-result {} --success true",
        reserved["operation_id"].as_str().unwrap()
    )));
    assert_eq!(
        passed(&mut state("status")),
        "[{\"id\":\"r\",\"revision\":2,\"status\":\"ready\",\"owner\":\"me\",\"pending\":null}]\n"
    );
}

#[test]
fn the_manuals_first_example_runs_as_it_is_written() {
    let page =
        std::fs::read_to_string(test_support::project_root().join("docs/run-state.md")).unwrap();
    let example = page
        .split("```")
        .nth(1)
        .unwrap()
        .strip_prefix("sh")
        .unwrap();
    let project = Project::new();
    let script = format!("driver() {{ \"$0\" \"$@\"; }}{example}");
    passed(project.command("sh").args(["-ec", &script, super::DRIVER]));
    let context = passed(&mut driver(&project, &["state", "context", "unit"]));
    let context: Value = serde_json::from_str(&context).unwrap();
    assert_eq!(context["context"]["state"], json!({"mailed": true}));
}
