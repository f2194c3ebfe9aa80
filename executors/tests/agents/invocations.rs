//! What the CLIs that cannot be installed here are given. `live` runs the other two.

use std::fs;

use checkpoints::settings::SettingsFile;
use checkpoints::settings::{Agent, AgentProgram};
use serde_json::{Value, json};
use shiftwork_executors::agent::{McpServer, Request, SETTINGS_SCHEMA, built_in, invocation};

use crate::request;

fn server() -> McpServer {
    McpServer {
        command: "/bin/driver".into(),
        args: vec!["mcp".into()],
        ..McpServer::default()
    }
}

fn with_variable(name: &str, value: &str) -> AgentProgram {
    AgentProgram {
        env: [(name.into(), value.into())].into(),
        ..AgentProgram::default()
    }
}

#[test]
fn gemini_keeps_the_users_login_and_settings() {
    let [home, scratch] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let theirs = home.path().join(".gemini");
    let settings = "// mine\n{\"security\": {\"auth\": {\"selectedType\": \"oauth-personal\"}}}";
    fs::create_dir(&theirs).unwrap();
    fs::write(theirs.join("settings.json"), settings).unwrap();
    fs::write(theirs.join("oauth_creds.json"), "login").unwrap();

    let user = with_variable("GEMINI_CLI_HOME", home.path().to_str().unwrap());
    let request = Request {
        mcp: Some(&server()),
        max_turns: Some(9),
        user: Some(&user),
        ..request(scratch.path(), scratch.path())
    };
    let call = invocation(&crate::cli("gemini"), &request).unwrap();
    let read = |name| fs::read_to_string(format!("{}/.gemini/{name}", call.env["GEMINI_CLI_HOME"]));
    assert_eq!(read("oauth_creds.json").unwrap(), "login");
    let ours: Value = serde_json::from_str(&read("settings.json").unwrap()).unwrap();
    assert_eq!(ours["security"]["auth"]["selectedType"], "oauth-personal");
    assert_eq!(ours["model"]["maxSessionTurns"], 9);
    assert_eq!(ours["mcpServers"]["driver-unit"]["command"], "/bin/driver");
    assert_eq!(ours["mcp"]["excluded"], json!(["driver"]));
    assert_eq!(
        fs::read_to_string(theirs.join("settings.json")).unwrap(),
        settings
    );
}

#[test]
fn opencode_adds_to_the_users_inline_settings() {
    let scratch = tempfile::tempdir().unwrap();
    let user = with_variable("OPENCODE_CONFIG_CONTENT", r#"{"model": "a/b"}"#);
    let request = Request {
        mcp: Some(&server()),
        allowed_tools: Some(&["Read".into(), "Bash(git:*)".into()]),
        user: Some(&user),
        ..request(scratch.path(), scratch.path())
    };
    let call = invocation(&crate::cli("opencode"), &request).unwrap();
    let expected = json!({
        "model": "a/b",
        "permission": {"*": "deny", "read": {"*": "allow"}, "bash": {"git *": "allow"},
                       "driver_*": "allow", "external_directory": "allow"},
        "mcp": {"driver": {"type": "local", "command": ["/bin/driver", "mcp"], "environment": {}}},
    });
    assert_eq!(call.env["OPENCODE_CONFIG_CONTENT"], expected.to_string());
}

#[test]
fn the_table_decides_which_names_are_agents() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("driver.json");
    let load = |name: &str| {
        fs::write(&path, json!({"agent": name}).to_string()).unwrap();
        SettingsFile::load(&path, &SETTINGS_SCHEMA)
    };
    for agent in built_in() {
        assert_eq!(json!(agent), agent.name());
        assert_eq!(load(agent.name()).unwrap().settings.agent, [agent]);
    }
    let problem = load("cluade").unwrap_err().to_string();
    assert!(
        problem.contains(r#"driver.json:1:2: "agent" cannot be "cluade""#),
        "{problem}"
    );
    let unknown = Agent::Cli("other".into());
    let error = invocation(&unknown, &request(folder.path(), folder.path())).unwrap_err();
    assert!(error.to_string().contains("use claude, codex"), "{error}");
}
