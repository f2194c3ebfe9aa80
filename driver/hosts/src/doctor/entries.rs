//! Starting the server as each host would, and talking to it.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use base::exit::Refusal;
use executors::agent::McpServer;
use executors::process::find_program;
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::Diagnosis;
use super::machine::{LIMIT, first_line};
use crate::config::ConfigFile;
use crate::host::WORKSPACE_VARIABLE;
use crate::program::is_this_program;
use crate::record::InstallRecord;
use crate::{Host, HostProject, changes, skills_for};

const MAX_OUTPUT_BYTES: u64 = 4 << 20;

pub async fn examine(project: &HostProject, named: &[Host]) -> Vec<Diagnosis> {
    let record = match InstallRecord::load(project) {
        Ok(record) => record,
        Err(error) => return vec![Diagnosis::new("mcp", true, Err(refusal(error)))],
    };
    let hosts = Host::all().filter(|host| named.is_empty() || named.contains(host));
    let checks = hosts.map(|host| examine_host(project, &record, host, !named.is_empty()));
    let mut checks: Vec<Diagnosis> = join_all(checks).await.into_iter().flatten().collect();
    if checks.is_empty() {
        let problem = Refusal::needs_person("no host has the MCP server", "run `driver install`");
        checks.push(Diagnosis::new("mcp", false, Err(problem)));
    }
    checks
}

async fn examine_host(
    project: &HostProject,
    record: &InstallRecord,
    host: Host,
    named: bool,
) -> Option<Diagnosis> {
    let root = &project.root;
    let layout = host.layout();
    let recorded = record.entry_of(host);
    let name = format!("mcp:{host}");
    let expected = named || recorded.is_some();
    let install = format!("run `driver install --host {host}`");
    let entry = changes::read(&root.join(layout.config)).and_then(|text| {
        ConfigFile::new(layout.config, layout.section, &text.unwrap_or_default()).entry()
    });
    let entry = match entry {
        Ok(Some(entry)) => entry,
        Ok(None) => {
            let reason = format!("{} has no entry for driver", layout.config);
            let problem = Refusal::needs_person(reason, install);
            return expected.then(|| Diagnosis::new(&name, true, Err(problem)));
        }
        Err(error) => return Some(Diagnosis::new(&name, expected, Err(refusal(error)))),
    };
    let is_ours = recorded == Some(&entry);
    let answer = talk_to(&entry, root, is_ours).await.map_err(|error| {
        let fix = format!("correct the entry, or run `driver install --host {host} --force`");
        Refusal::needs_person(format!("{}: {error:#}", layout.config), fix)
    });
    let skills = skills_for(&Host::mcp_args_in(&entry)).into_iter();
    let mut skills = skills.map(|(name, _)| format!("{}/{name}", layout.skills));
    if let (Ok(answer), Some(path)) = (&answer, skills.find(|path| !root.join(path).is_file())) {
        let problem = Refusal::needs_person(format!("{answer}, but {path} is missing"), install);
        return Some(Diagnosis::new(&name, recorded.is_some(), Err(problem)));
    }
    Some(Diagnosis::new(&name, true, answer))
}

/// Settings come with a cloned repository, so an entry that `driver install` did not write here is
/// started only if it is this program's server, and without variables that could change that.
async fn talk_to(entry: &Value, root: &Path, is_ours: bool) -> anyhow::Result<String> {
    let mut entry = entry.clone();
    if let Some(keys) = entry.as_object_mut() {
        keys.entry("env").or_insert(json!({}));
    }
    let mut server: McpServer = serde_json::from_value(entry).context("the entry is malformed")?;
    let program = if server.command.contains('/') {
        find_program(root.join(&server.command))
    } else {
        find_program(&server.command)
    };
    let program = program.with_context(|| format!("{} is not a program", server.command))?;
    let is_our_server =
        is_this_program(&program) && server.args.first().is_some_and(|it| it == "mcp");
    if !is_ours && !is_our_server {
        bail!("the entry starts something other than this `driver mcp`, so it was not tried");
    }
    server.env.retain(|name, _| name.starts_with("DRIVER_"));

    let folder = root.to_string_lossy();
    let args = server.args.iter();
    let args = args.map(|arg| arg.replace(WORKSPACE_VARIABLE, &folder));
    let mut child = Command::new(program)
        .args(args)
        .envs(&server.env)
        .current_dir(root)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .context("the server did not start")?;
    let answer = timeout(LIMIT, handshake(&mut child)).await;
    let output = timeout(Duration::from_secs(5), child.wait_with_output()).await;
    let stderr = output
        .ok()
        .and_then(|it| Some(first_line(&it.ok()?.stderr)));
    match (answer.context("the server did not answer")?, stderr) {
        (Err(error), Some(said)) if !said.is_empty() => bail!("{error:#}: {said}"),
        (answer, _) => answer,
    }
}

async fn handshake(child: &mut Child) -> anyhow::Result<String> {
    let pipes = child.stdin.take().zip(child.stdout.take());
    let (mut stdin, stdout) = pipes.context("the server has no pipes")?;
    let mut lines = BufReader::new(stdout.take(MAX_OUTPUT_BYTES)).lines();
    let mut send = async |mut message: Value| {
        message["jsonrpc"] = "2.0".into();
        // A failed write is ignored: a server that has gone is reported below, when no answer
        // comes.
        let _ = stdin.write_all(format!("{message}\n").as_bytes()).await;
        while !message["id"].is_null() {
            let line = lines.next_line().await?.context("the server ended")?;
            let mut reply: Value = serde_json::from_str(&line).context("its output is not MCP")?;
            if reply["id"] == message["id"] {
                let result = reply.get_mut("result").map(Value::take);
                return result
                    .with_context(|| format!("it refused: {}", reply["error"]["message"]));
            }
        }
        Ok(Value::Null)
    };
    let client = json!({"name": "driver doctor", "version": env!("CARGO_PKG_VERSION")});
    let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
    let hello = send(json!({"id": 1, "method": "initialize", "params": params})).await?;
    send(json!({"method": "notifications/initialized"})).await?;
    let listed = send(json!({"id": 2, "method": "tools/list"})).await?;
    let tools = listed["tools"].as_array().filter(|tools| !tools.is_empty());
    let tools = tools.context("the server offers no tools")?.len();
    let version = hello["serverInfo"]["version"]
        .as_str()
        .unwrap_or("of unknown version");
    Ok(format!("server {version} answered with {tools} tools"))
}

fn refusal(error: anyhow::Error) -> Refusal {
    let unreadable =
        |error| Refusal::needs_person(format!("{error:#}"), "check that the file can be read");
    error.downcast().unwrap_or_else(unreadable)
}
