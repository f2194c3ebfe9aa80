//! Gemini CLI.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use checkpoints::usage::Usage;
use serde_json::{Value, json};

use crate::agent::adapter::Adapter;
use crate::agent::error::{AgentError, AgentErrorKind};
use crate::agent::event::{Event, Lenient, tool_call};
use crate::agent::invocation::{
    Invocation, MCP_SERVER_NAME, Request, set, settings_object, toml_string, tool_rule, utf8,
};
use crate::agent::login::{self, Login, Surroundings};
use crate::agent::report::Exit;
use crate::disk::at;

pub(super) const ADAPTER: Adapter = Adapter {
    name: "gemini",
    program: "gemini",
    install: "npm install -g @google/gemini-cli",
    login: "set GEMINI_API_KEY, or sign in with `gemini` and set GOOGLE_CLOUD_PROJECT to the project that has your licence",
    sandbox_login: "set GEMINI_API_KEY, or GOOGLE_API_KEY for Vertex AI",
    majors: &[0],
    examine_login,
    api_hosts: &[
        "generativelanguage.googleapis.com",
        "aiplatform.googleapis.com",
        "cloudcode-pa.googleapis.com",
        "oauth2.googleapis.com",
    ],
    credential_vars: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    base_url_vars: &["GOOGLE_GEMINI_BASE_URL"],
    state_vars: &["GEMINI_CLI_HOME"],
    settings_files: &[
        "~/.gemini/settings.json",
        "~/.gemini/.env",
        ".gemini/settings.json",
    ],
    retry_on_stderr,
    classify_by_exit,
    prepare,
    wrap_prompt: Some(|prompt| format!("/{COMMAND} \n{prompt}")),
    events,
    ..Adapter::DEFAULT
};

const HOME: &str = "gemini-home";
/// The MCP server's name. It differs from that of a project's own entry, which would win and serves
/// the whole job.
const SERVER: &str = "driver-unit";
/// In a plain prompt, `@Test` is replaced by some file with that word in its name. What follows a
/// custom command reaches the model as it is.
const COMMAND: &str = "driver-unit";
const GOOGLE_LOGIN: &str = "oauth-personal";
const PROJECT_VARIABLES: [&str; 2] = ["GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID"];
const AUTH_TYPE: [&str; 3] = ["security", "auth", "selectedType"];

fn prepare(call: &mut Invocation, request: &Request) -> io::Result<()> {
    // Any other mode takes the shell away, since nobody is there to approve a command.
    call.add(["--output-format", "stream-json", "--skip-trust"]);
    call.add(["--approval-mode", "yolo"]);
    call.add_option("--model", request.model);

    // No flag adds an MCP server or a turn cap, and a system settings file counts only if root
    // owns it. So the session gets a home of its own, which links to all else in the user's.
    let home = request.scratch.join(HOME);
    let users_home = call.var("GEMINI_CLI_HOME").or_else(|| call.var("HOME"));
    let mut settings = match users_home {
        Some(users_home) if !request.sandboxed => mirror(Path::new(&users_home), &home)?,
        _ => json!({}),
    };
    if let Some(rules) = request.tool_limit() {
        // The flag replaces the user's policies, so they are named too.
        let ours = request.write("gemini-policy.toml", &policy(rules))?;
        call.add(["--policy", &ours]);
        let usual = json!([utf8(&home.join(".gemini/policies"))?]);
        let theirs = Some(&settings["policyPaths"]).filter(|it| !it.items().is_empty());
        for path in theirs.unwrap_or(&usual).items() {
            call.add(["--policy", path.text()]);
        }
    }
    if let Some(kind) = auth_type(call, &settings, &home) {
        set(&mut settings, &AUTH_TYPE, kind.into());
    }
    if settings["tools"]["shell"]["inactivityTimeout"].is_null() {
        // It would end a build that prints nothing for 300 s. The driver has its own limit on silence.
        let keys = ["tools", "shell", "inactivityTimeout"];
        set(&mut settings, &keys, 0.into());
    }
    if settings["context"]["fileName"].is_null() {
        let names = json!(["GEMINI.md", "AGENTS.md"]);
        set(&mut settings, &["context", "fileName"], names);
    }
    set(
        &mut settings,
        &["general", "enableAutoUpdate"],
        false.into(),
    );
    if let Some(max) = request.max_turns {
        set(&mut settings, &["model", "maxSessionTurns"], max.into());
    }
    if let Some(server) = request.mcp {
        let mut entry = json!(server);
        entry["trust"] = true.into();
        set(&mut settings, &["mcpServers", SERVER], entry);
        let mut excluded = settings["mcp"]["excluded"].items().to_vec();
        excluded.push(MCP_SERVER_NAME.into());
        set(&mut settings, &["mcp", "excluded"], excluded.into());
    }
    let name = format!("{HOME}/.gemini/settings.json");
    request.write(&name, &settings.to_string())?;
    let name = format!("{HOME}/.gemini/commands/{COMMAND}.toml");
    request.write(&name, "prompt = \"Your task follows.\"\n")?;
    call.watch.gemini_chats = Some(home.join(".gemini/tmp"));
    let home = utf8(&home)?.to_owned();
    call.env.insert("GEMINI_CLI_HOME".into(), home);
    Ok(())
}

/// The way to sign in, where the user's settings have none that works.
fn auth_type(call: &Invocation, settings: &Value, home: &Path) -> Option<&'static str> {
    let sandboxed = call.watch.sandboxed;
    let dotenv = dotenv(home);
    let is_set = |name: &&str| call.var(name).is_some() || dotenv.contains(name);
    // A sandbox gets the keys of this process, and no other variable.
    let has_key = |name: &str| {
        let passed = std::env::var(name).ok().filter(|_| sandboxed);
        is_set(&name) || passed.is_some_and(|it| !it.is_empty())
    };
    let is_open = match settings["security"]["auth"]["selectedType"].as_str() {
        None => !is_set(&"GOOGLE_GENAI_USE_VERTEXAI"),
        Some(GOOGLE_LOGIN) => !PROJECT_VARIABLES.iter().any(is_set),
        Some(_) => false,
    };
    if !is_open {
        None
    } else if has_key("GEMINI_API_KEY") {
        Some("gemini-api-key")
    } else if has_key("GOOGLE_API_KEY") && settings["security"]["auth"]["selectedType"].is_null() {
        Some("vertex-ai")
    } else {
        sandboxed.then_some("gemini-api-key")
    }
}

/// The text of the files from which the CLI takes variables.
fn dotenv(folder: &Path) -> String {
    let read = |name| login::text_of(&folder.join(name));
    [".env", ".gemini/.env"].map(read).concat()
}

fn examine_login(surroundings: &Surroundings) -> Login {
    let folders = [
        surroundings.folder("GEMINI_CLI_HOME", ""),
        surroundings.root.clone(),
    ];
    let dotenv = folders.each_ref().map(|it| dotenv(it)).concat();
    let has = |name: &&str| surroundings.var(name).is_some() || dotenv.contains(name);
    let settings = folders.map(|it| login::text_of(&it.join(".gemini/settings.json")));
    let settings = settings.map(|text| settings_object(&text).unwrap_or_default());
    let mut chosen = settings
        .iter()
        .rev()
        .map(|it| &it["security"]["auth"]["selectedType"]);
    let others = [
        "GOOGLE_API_KEY",
        "GOOGLE_GENAI_USE_VERTEXAI",
        "GOOGLE_GEMINI_BASE_URL",
    ];
    match chosen.find_map(Value::as_str) {
        _ if has(&"GEMINI_API_KEY") || PROJECT_VARIABLES.iter().any(has) => Login::Unknown,
        Some(GOOGLE_LOGIN) => {
            Login::Unusable("has a personal Google login, which Google has ended")
        }
        None if !others.iter().any(has) => Login::Unusable("has no key"),
        _ => Login::Unknown,
    }
}

/// Links the user's login, instructions and skills into `home`, and gives their settings.
fn mirror(users_home: &Path, home: &Path) -> io::Result<Value> {
    let folder = home.join(".gemini");
    fs::create_dir_all(&folder).map_err(at(&folder))?;
    let mut shared = vec![PathBuf::from(".agents"), PathBuf::from(".env")];
    let entries = fs::read_dir(users_home.join(".gemini")).into_iter();
    for name in entries.flatten().flatten().map(|entry| entry.file_name()) {
        // Conversations stay apart, so that the user's `--resume` never picks one of ours.
        if !matches!(
            name.to_str(),
            Some("settings.json" | "commands" | "tmp" | "history")
        ) {
            shared.push(Path::new(".gemini").join(name));
        }
    }
    for name in shared {
        let original = users_home.join(&name);
        let link = home.join(&name);
        if original.exists() && !link.exists() {
            symlink(original, &link).map_err(at(&link))?;
        }
    }
    let path = users_home.join(".gemini/settings.json");
    match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(json!({})),
        read => read
            .and_then(|bytes| settings_object(&base::encoding::decode(&bytes)?))
            .map_err(at(&path)),
    }
}

fn policy(rules: &[String]) -> String {
    let rule = |subject: &str, decision: &str, priority: u32| {
        format!("[[rule]]\n{subject}\ndecision = \"{decision}\"\npriority = {priority}\n\n")
    };
    let any_tool = r#"toolName = "*""#;
    let own_server = format!("{any_tool}\nmcpName = \"{SERVER}\"");
    // The lowest priorities, so that what the user's own rules deny stays denied.
    let mut policy = rule(any_tool, "deny", 0) + &rule(&own_server, "allow", 1);
    for (tool, pattern) in rules.iter().map(|rule| tool_rule(rule)) {
        let names = match tool {
            "Bash" => "run_shell_command",
            "Read" => "read_file read_many_files list_directory",
            "Edit" => "replace",
            "Write" => "write_file",
            "Grep" => "grep_search",
            "Glob" => "glob list_directory",
            "WebFetch" => "web_fetch",
            "WebSearch" => "google_web_search",
            own_name => own_name,
        };
        for name in names.split(' ') {
            let mut subject = format!("toolName = {}", toml_string(name));
            let prefix = pattern
                .unwrap_or_default()
                .trim_end_matches(['*', ':', ' ']);
            if name == "run_shell_command" && !prefix.is_empty() {
                subject += &format!("\ncommandPrefix = {}", toml_string(prefix));
            }
            policy += &rule(&subject, "allow", 1);
        }
    }
    policy
}

fn events(line: &Value) -> Vec<Event<'_>> {
    match line["type"].text() {
        "init" => vec![Event::Started, Event::Model(line["model"].text())],
        "message" if line["role"] == "assistant" => vec![Event::TextPiece(line["content"].text())],
        "tool_use" => vec![tool_call(line["tool_name"].text(), &line["parameters"])],
        "tool_result" => {
            let mut events = vec![Event::ToolResult(line["output"].text())];
            if let "tool_not_registered" | "policy_violation" = line["error"]["type"].text() {
                let id = line["tool_id"].text();
                events.push(Event::Denied(id.split("__").next().unwrap_or(id)));
            }
            events
        }
        "error" => vec![Event::Note(line["message"].text())],
        "result" => result(line),
        _ => Vec::new(),
    }
}

fn result(line: &Value) -> Vec<Event<'_>> {
    let stats = &line["stats"];
    let input = stats["input_tokens"].count();
    let cached = stats["cached"].count();
    // Thinking is billed as output, but shows only in the total.
    let generated = stats["total_tokens"].count().saturating_sub(input);
    let mut events = vec![Event::Total(Usage {
        input_tokens: input.saturating_sub(cached),
        output_tokens: stats["output_tokens"].count().max(generated),
        cache_read_tokens: cached,
        ..Usage::default()
    })];
    let models = stats["models"].as_object().into_iter().flatten();
    let busiest = models.max_by_key(|(_, used)| used["total_tokens"].count());
    events.extend(busiest.map(|(name, _)| Event::Model(name)));

    let message = line["error"]["message"].text();
    events.push(if line["status"] == "success" {
        Event::Finished { answer: None }
    } else if line["error"]["type"] == "FatalTurnLimitedError" {
        Event::Failed(AgentError::out_of_room(message))
    } else if message.starts_with("[API Error") {
        Event::Failed(AgentError::from_api(None, message))
    } else {
        Event::Failed(AgentError::failed(message))
    });
    events
}

/// Retries show only on stderr. So does a login that Google refuses, after which it exits 1.
fn retry_on_stderr(line: &[u8]) -> Option<AgentError> {
    if let Some(words) = line.strip_prefix(b"Error authenticating:") {
        let words = String::from_utf8_lossy(words);
        let mut error = AgentError::from_api(None, &words);
        if error.kind == AgentErrorKind::Failed {
            error.kind = AgentErrorKind::Refused;
        }
        return Some(error);
    }
    let rest = String::from_utf8_lossy(line.strip_prefix(b"Attempt ")?);
    let (number, _) = rest.split_once(" failed")?;
    number.parse::<u32>().ok()?;
    Some(AgentError::from_api(None, &format!("Attempt {rest}")).transient())
}

/// After an API error, Gemini exits with the HTTP status modulo 256.
fn classify_by_exit(error: AgentError, exit: Exit) -> AgentError {
    const NO_LOGIN: i32 = 41;
    match exit {
        Exit::Code(NO_LOGIN) => AgentError {
            kind: AgentErrorKind::Refused,
            ..error
        },
        Exit::Code(code @ 145..=255) if error.message.starts_with("[API Error") => {
            AgentError::from_api(Some(code as u64 + 256), &error.message).with_reset(error.reset)
        }
        _ => error,
    }
}
