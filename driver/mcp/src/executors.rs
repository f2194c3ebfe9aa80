//! The `executors` toolset. Each call is one `driver exec`, which ends all that it has started.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use executors::outcome::{ExecResult, Fault, FaultKind};
use futures::FutureExt;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::project::{ProjectRoot, own_command};
use super::tool::{Call, Effect, Input, Tool};

/// The words after `driver exec`, and its input.
type ExecCall = (Vec<String>, String);
type Prepare = fn(&ProjectRoot, &Call) -> Result<ExecCall, String>;

pub fn tools(project: &Arc<ProjectRoot>) -> Vec<Tool> {
    let tool = |name, description, input, prepare: Prepare| {
        let project = Arc::clone(project);
        Tool {
            name,
            description,
            effect: Effect::Runs,
            input,
            output: json!({"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}),
            handler: Box::new(move |call| execute(Arc::clone(&project), prepare, call).boxed()),
        }
    };
    let text = json!({"type": "string"});
    let switch = json!({"type": "boolean"});
    let seconds = |default: u32| json!({"type": "number", "exclusiveMinimum": 0, "maximum": 86400, "default": default});
    let folder =
        |description: &str| json!({"type": ["string", "null"], "description": description});
    vec![
        tool(
            "sandbox_exec",
            "Run a shell command in a throwaway Docker container, with no network unless asked. It never falls back to the host.",
            Input::new(
                &["command"],
                json!({
                    "command": text,
                    "image": {"type": "string", "default": "python:3.12-slim"},
                    "timeout_s": seconds(120),
                    "network": switch,
                    "workdir": folder("A folder of the project to mount, writable, at /work"),
                }),
            ),
            sandbox,
        ),
        tool(
            "browser",
            r##"Run steps in a fresh Chromium. Each action has one key: {"goto": URL}, {"click": SELECTOR}, {"fill": [SELECTOR, TEXT]}, {"press": KEY}, {"wait": SELECTOR or MS}, {"expect": [SELECTOR, TEXT]}, {"extract": SELECTOR}, {"eval": JS}, {"screenshot": true}."##,
            Input::new(
                &["actions"],
                json!({
                    "actions": {"type": "array", "items": {"type": "object"}},
                    "serve": {"type": "string", "description": "A shell command that serves the app on $PORT, so that goto can take a path"},
                    "headless": switch,
                    "timeout_s": seconds(600),
                    "workdir": folder("Where serve runs and paths start"),
                }),
            ),
            browser,
        ),
        tool(
            "runtime",
            "Run a snippet of python, node, shell, bash, sh or ruby on this machine, not isolated.",
            Input::new(
                &["lang", "code"],
                json!({"lang": text, "code": text, "timeout_s": seconds(60), "workdir": folder("The folder to run in")}),
            ),
            |_, call| {
                let lang = format!("--lang={}", call.text("lang"));
                Ok((vec!["code".into(), lang], call.text("code").into()))
            },
        ),
    ]
}

fn sandbox(_: &ProjectRoot, call: &Call) -> Result<ExecCall, String> {
    let mut words = vec!["sandbox".to_owned()];
    words.extend(
        call.optional_text("image")
            .map(|it| format!("--image={it}")),
    );
    words.extend((call.arguments["network"] == true).then(|| "--network".into()));
    words.extend(call.optional_text("workdir").map(|_| "--workdir=.".into()));
    Ok((words, call.text("command").into()))
}

fn browser(project: &ProjectRoot, call: &Call) -> Result<ExecCall, String> {
    let actions = &call.arguments["actions"];
    let workdir = workdir(project, call);
    for action in actions.as_array().into_iter().flatten() {
        files_named(action).try_for_each(|path| project.confine(&workdir.join(path)))?;
    }
    let mut words = vec!["browser".to_owned()];
    words.extend((call.arguments["headless"] == false).then(|| "--headed".into()));
    let steps = json!({"serve": call.arguments["serve"], "actions": actions});
    Ok((words, steps.to_string()))
}

/// What an action would read or write.
fn files_named(action: &Value) -> impl Iterator<Item = PathBuf> {
    let uploads = action["upload"][1].as_array().into_iter().flatten();
    let paths = [
        &action["screenshot"],
        &action["download"][1],
        &action["upload"][1],
    ];
    let address = action["goto"].as_str().or(action["goto"][0].as_str());
    let page = address
        .and_then(|address| url::Url::parse(address).ok())
        .filter(|address| address.scheme() == "file")
        .map(|address| address.to_file_path().unwrap_or_else(|()| "/".into()));
    let paths = paths.into_iter().chain(uploads).filter_map(Value::as_str);
    paths.map(PathBuf::from).chain(page)
}

fn workdir(project: &ProjectRoot, call: &Call) -> PathBuf {
    project.absolute(call.optional_text("workdir").unwrap_or_default())
}

async fn execute(project: Arc<ProjectRoot>, prepare: Prepare, call: Call) -> Result<Value> {
    let workdir = workdir(&project, &call);
    let prepared = project
        .confine(&workdir)
        .and_then(|()| prepare(&project, &call));
    let why = match prepared {
        Ok(invocation) if workdir.is_dir() => return run(invocation, &workdir, &call).await,
        Ok(_) => format!("{} is not a folder.", workdir.display()),
        Err(why) => why + ".",
    };
    let fault = Fault::new(FaultKind::BadCall, why, "Give a path inside the project.");
    Ok(ExecResult::from(fault).to_json())
}

async fn run((words, input): ExecCall, workdir: &Path, call: &Call) -> Result<Value> {
    let limit = call.arguments["timeout_s"].as_f64();
    let mut child = own_command("exec")?
        .args(words)
        .args(limit.map(|seconds| format!("--timeout={seconds}")))
        .current_dir(workdir)
        .spawn()
        .context("the executor cannot start")?;
    call.progress.tell("running");
    let stdin = child.stdin.take();
    let stdout = child.stdout.take();
    let mut executor = Executor(child);
    let talk = async {
        if let Some(mut stdin) = stdin {
            // An executor that refuses its call reads no further, and says why.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
        let mut result = Vec::new();
        tokio::io::copy(&mut stdout.context("there is no pipe")?, &mut result).await?;
        let status = executor.0.wait().await?;
        serde_json::from_slice(&result)
            .with_context(|| format!("the executor ended with {status}, and gave no result"))
    };
    tokio::select! {
        result = talk => result,
        () = call.cancel.cancelled() => Ok(ExecResult::from(Fault::interrupted()).to_json()),
    }
}

/// A `driver exec` process. Dropping it asks it to clean up and end.
struct Executor(tokio::process::Child);

impl Drop for Executor {
    fn drop(&mut self) {
        // A child that has been reaped has no id, so this never reaches another process.
        let id = self.0.id().and_then(|id| id.try_into().ok());
        if let Some(pid) = id.and_then(Pid::from_raw) {
            let _ = kill_process(pid, Signal::TERM);
        }
    }
}
