//! What the CLIs that cannot be installed here are given. `live` runs the other two.

use std::fs;
use std::path::Path;
use std::process::Command;

use checkpoints::settings::SettingsFile;
use checkpoints::settings::{Agent, AgentProgram};
use serde_json::{Value, json};
use shiftwork_executors::agent::{
    McpServer, Request, SETTINGS_SCHEMA, Transcript, adapter, built_in, invocation,
};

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

    let mut user = with_variable("GEMINI_CLI_HOME", home.path().to_str().unwrap());
    user.env
        .insert("GOOGLE_CLOUD_PROJECT".into(), "licensed".into());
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
fn gemini_signs_in_with_the_key_that_there_is() {
    for (selected, key, sandboxed, expected) in [
        (
            json!("oauth-personal"),
            "GEMINI_API_KEY",
            false,
            "gemini-api-key",
        ),
        (json!("vertex-ai"), "GEMINI_API_KEY", false, "vertex-ai"),
        (json!(null), "GOOGLE_API_KEY", true, "vertex-ai"),
    ] {
        let [home, scratch] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let theirs = json!({"security": {"auth": {"selectedType": selected}}});
        fs::create_dir(home.path().join(".gemini")).unwrap();
        fs::write(
            home.path().join(".gemini/settings.json"),
            theirs.to_string(),
        )
        .unwrap();
        let mut user = with_variable("GEMINI_CLI_HOME", home.path().to_str().unwrap());
        user.env.insert(key.into(), "dummy".into());
        let request = Request {
            user: Some(&user),
            sandboxed,
            ..request(scratch.path(), scratch.path())
        };
        let call = invocation(&crate::cli("gemini"), &request).unwrap();
        let ours = fs::read(format!(
            "{}/.gemini/settings.json",
            call.env["GEMINI_CLI_HOME"]
        ));
        let ours: Value = serde_json::from_slice(&ours.unwrap()).unwrap();
        assert_eq!(ours["security"]["auth"]["selectedType"], expected);
        assert_eq!(ours["tools"]["shell"]["inactivityTimeout"], 0);
    }
}

#[test]
fn gemini_gets_its_prompt_through_a_command_and_is_counted_as_it_goes() {
    let [home, scratch] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    fs::create_dir_all(home.path().join(".gemini/commands")).unwrap();
    let user = with_variable("GEMINI_CLI_HOME", home.path().to_str().unwrap());
    let request = Request {
        allowed_tools: Some(&["Read".into()]),
        user: Some(&user),
        ..request(scratch.path(), scratch.path())
    };
    let call = invocation(&crate::cli("gemini"), &request).unwrap();
    let own = Path::new(&call.env["GEMINI_CLI_HOME"]).join(".gemini");
    let wrap = adapter(&crate::cli("gemini")).wrap_prompt.unwrap();
    let command = format!("commands{}.toml", wrap("").trim());
    assert!(own.join(&command).is_file() && !home.path().join(".gemini").join(command).exists());
    let users_policies = [
        "--policy".to_owned(),
        own.join("policies").display().to_string(),
    ];
    assert!(call.args.ends_with(&users_policies), "{:?}", call.args);

    let chats = own.join("tmp/project/chats");
    fs::create_dir_all(chats.join("parent")).unwrap();
    let message =
        |id| json!({"id": id, "tokens": {"input": 100, "cached": 60, "output": 5, "thoughts": 2}});
    let (first, second) = (message("a"), message("b"));
    fs::write(
        chats.join("session.jsonl"),
        format!("{first}\n{first}\n{second}\n"),
    )
    .unwrap();
    fs::write(
        chats.join("parent/helper.jsonl"),
        format!("{first}\n{{\"id\""),
    )
    .unwrap();
    let mut transcript = Transcript::new(call.watch);
    transcript.refresh();
    let usage = transcript.usage();
    assert_eq!((usage.tokens(), usage.cache_read_tokens), (3 * 47, 3 * 60));
}

#[test]
fn only_opencode_2_is_told_to_stand_alone() {
    let scratch = tempfile::tempdir().unwrap();
    let call = invocation(
        &crate::cli("opencode"),
        &request(scratch.path(), scratch.path()),
    )
    .unwrap();
    let program = scratch.path().join("open code");
    let script = r#"printf '#!/bin/sh\n[ $1 = --version ] && echo $VERSION || echo "$@"' > "$0"; chmod +x "$0""#;
    let made = Command::new("sh")
        .args(["-c", script])
        .arg(&program)
        .status();
    assert!(made.unwrap().success());
    for (version, start) in [
        ("1.19.5", "run --format"),
        ("1.2.26", "run --format"),
        ("2.0.3", "run --standalone --format"),
        ("opencode v2.0.12", "run --standalone --format"),
    ] {
        let argv = call.argv(&program);
        let output = Command::new(&argv[0])
            .args(&argv[1..])
            .env("VERSION", version)
            .output();
        assert!(
            output.unwrap().stdout.starts_with(start.as_bytes()),
            "{version}"
        );
    }
    let settings: Value = serde_json::from_str(&call.env["OPENCODE_CONFIG_CONTENT"]).unwrap();
    assert_eq!(settings["permission"]["read"]["*.env.*"], "allow");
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
                       "driver_*": "allow", "external_directory": "allow", "doom_loop": "allow",
                       "task": "deny"},
        "experimental": {"continue_loop_on_deny": true},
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
