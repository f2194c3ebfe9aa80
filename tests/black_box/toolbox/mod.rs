//! The toolbox's toolsets and commands, against the real companion tools where those run.

mod confinement;
mod documents;
mod jobs;
mod memory;
mod replays;
mod sessions;
mod state;

use std::process::Command;

use serde_json::{Value, json};

use crate::mcp::rig::{Client, DRIVER, Project};

/// No test may ask the real market, so its address is never a usable one.
fn driver(project: &Project, arguments: &[&str]) -> Command {
    let mut command = project.command(DRIVER);
    command.args(arguments).env("DRIVER_SKILL_MARKET", "none");
    command
}

fn serve(project: &Project, toolset: &str) -> Client {
    Client::start(&mut driver(project, &["mcp", "--tools", toolset])).initialized()
}

/// The exit code, and stdout followed by stderr.
fn ran(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

#[track_caller]
fn passed(command: &mut Command) -> String {
    let (code, text) = ran(command);
    assert_eq!(code, 0, "{text}");
    text
}

/// The text of each block of a tool's reply, or else of its error.
fn blocks(client: &mut Client, tool: &str, arguments: &Value) -> Result<Vec<String>, String> {
    let response = client.request("tools/call", json!({"name": tool, "arguments": arguments}));
    let content = response["result"]["content"]
        .as_array()
        .unwrap_or_else(|| panic!("{response}"));
    let texts: Vec<String> = content
        .iter()
        .map(|it| it["text"].as_str().unwrap().to_owned())
        .collect();
    match response["result"]["isError"] == true {
        true => Err(texts.concat()),
        false => Ok(texts),
    }
}

#[track_caller]
fn text(client: &mut Client, tool: &str, arguments: &Value) -> String {
    blocks(client, tool, arguments).unwrap().concat()
}

#[test]
fn each_toolset_offers_its_public_tools_and_no_others() {
    let project = Project::new();
    for (toolset, names) in [
        ("memory", "memory_save memory_recall memory_compact"),
        (
            "documents",
            "document_list document_read bantamkit_read file_graph",
        ),
        (
            "skills",
            "skill_search skill_install skill_list skill_run skill_runs skill_update",
        ),
        (
            "state",
            "generation_prepare generation_apply run_open run_context run_update run_reserve \
             run_record_result run_unknown run_handoff run_status artifact_put artifact_read",
        ),
    ] {
        let listing = serve(&project, toolset).request("tools/list", json!({}));
        let tools = listing["result"]["tools"].as_array().unwrap();
        let offered: Vec<&str> = tools
            .iter()
            .map(|it| it["name"].as_str().unwrap())
            .collect();
        assert_eq!(
            offered.join(" "),
            format!("{names} driver_status build_identity")
        );
    }
}
