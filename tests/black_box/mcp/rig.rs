//! A project folder, and a bare JSON-RPC client for servers started in it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use serde_json::{Value, json};
use tempfile::TempDir;
use test_support::{PATIENCE, bantamkit, sealed_path};

pub const DRIVER: &str = env!("CARGO_BIN_EXE_driver");
pub const JOB: &str = "job.json";

pub struct Project(TempDir);

impl Project {
    pub fn new() -> Self {
        let project = Self(TempDir::new().unwrap());
        fs::create_dir(project.root()).unwrap();
        fs::create_dir(project.home()).unwrap();
        project
    }

    pub fn with_job(job: &Value) -> Self {
        let project = Self::new();
        project.write(JOB, format!("{job:#}\n"));
        project
    }

    pub fn root(&self) -> PathBuf {
        self.0.path().join("project")
    }

    /// Beside the root, and so outside it.
    pub fn home(&self) -> PathBuf {
        self.0.path().join("home")
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.root().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.root().join(name)).unwrap_or_default()
    }

    pub fn job(&self) -> Value {
        serde_json::from_str(&self.read(JOB)).unwrap()
    }

    pub fn ledger(&self) -> Vec<Value> {
        self.read("job.json.log.jsonl")
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .current_dir(self.root())
            .env_clear()
            .env("PATH", sealed_path())
            .env("HOME", self.home());
        command
    }

    pub fn driver(&self) -> Client {
        Client::start(self.command(DRIVER).arg("mcp")).initialized()
    }

    pub fn bantamkit_command(&self) -> Option<Command> {
        let (python, serve) = bantamkit("from bantamkit.mcpserver import main; main()")?;
        let mut command = self.command(python);
        command.args(serve).stderr(Stdio::null());
        Some(command)
    }

    pub fn bantamkit(&self) -> Option<Client> {
        let mut command = self.bantamkit_command()?;
        command.arg("--store").arg(self.home().join("store"));
        Some(Client::start(&mut command).initialized())
    }

    /// A server on a free port, and what it announced.
    pub fn http(&self, token: Option<&str>) -> (Client, Value) {
        let mut command = self.command(DRIVER);
        command
            .args(["mcp", "--http", "127.0.0.1:0"])
            .envs(token.map(|token| ("DRIVER_MCP_TOKEN", token)));
        let server = Client::start(&mut command);
        let announcement = server.receive();
        (server, announcement)
    }
}

pub struct Client {
    pub process: Child,
    pub input: Option<ChildStdin>,
    lines: Receiver<String>,
    last_id: u64,
}

impl Client {
    pub fn start(command: &mut Command) -> Self {
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self {
            input: process.stdin.take(),
            process,
            lines,
            last_id: 0,
        }
    }

    pub fn initialized(mut self) -> Self {
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        assert_eq!(
            self.request("initialize", hello)["result"]["protocolVersion"],
            "2025-06-18"
        );
        self.send(r#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#);
        self
    }

    pub fn send(&mut self, line: impl AsRef<[u8]>) {
        self.input
            .as_ref()
            .unwrap()
            .write_all(&[line.as_ref(), b"\n"].concat())
            .unwrap();
    }

    pub fn receive(&self) -> Value {
        serde_json::from_str(&self.lines.recv_timeout(PATIENCE).unwrap()).unwrap()
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        self.send(request(self.last_id, method, params));
        let response = self.receive();
        assert_eq!(response["id"], self.last_id, "{response}");
        response
    }

    /// The tool's reply, or `{"isError": TEXT}`.
    pub fn call(&mut self, tool: &str, arguments: &Value) -> Value {
        let response = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        let result = &response["result"];
        let text = result["content"][0]["text"]
            .as_str()
            .unwrap_or_else(|| panic!("{response}"));
        if result["isError"] == true {
            return json!({"isError": text});
        }
        assert_eq!(
            serde_json::from_str::<Value>(text).unwrap(),
            result["structuredContent"]
        );
        result["structuredContent"].clone()
    }

    pub fn clock_in(&mut self, unit: Option<&str>) -> Value {
        self.call(
            "shiftwork_clock_in",
            &json!({"checkpoint": JOB, "unit_id": unit}),
        )
    }

    pub fn clock_out(&mut self, unit: &str) -> Value {
        self.call("shiftwork_clock_out", &finished(unit))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn request(id: u64, method: &str, params: Value) -> String {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string()
}

#[track_caller]
pub fn assert_refused(reply: &Value, words: &str) {
    assert!(
        reply["result"] == "error" && reply["reason"].as_str().unwrap().contains(words),
        "{reply}"
    );
}

/// The arguments of a clock-out as `done`.
pub fn finished(unit: &str) -> Value {
    json!({
        "checkpoint": JOB, "unit_id": unit, "status": "done", "handoff_patch": {},
        "history_entry": {"unit": unit, "outcome": "finished"},
        "accounting": {"tokens": 10, "duration_ms": 20},
    })
}

/// A complete v1 checkpoint of units `u0`, `u1` and so on, none of which depends on another.
pub fn checkpoint(units: usize) -> Value {
    let unit = |n| {
        json!({"id": format!("u{n}"), "title": "A unit", "brief_path": "brief.md", "status": "todo",
               "role": "implementer", "depends_on": [], "verify": "true"})
    };
    json!({
        "version": 1,
        "job": {"id": "j", "goal": "g", "done_definition": "d", "constraints": ["Keep it small"]},
        "plan": {"cursor": "u0", "units": (0..units).map(unit).collect::<Vec<_>>()},
        "state": {
            "repo": {"branch": "main", "head_sha": "abc1234", "dirty": false},
            "artifacts": [{"role": "spec", "path": "spec.md"}],
            "external": [],
        },
        "history": [],
        "retro": [],
        "handoff": {"next_action": "Start", "open_questions": [], "do_not": ["Guess"]},
    })
}

/// The words of a refusal that clients match on. The rest is prose.
const FRAGMENTS: [&str; 17] = [
    "checkpoint unreadable:",
    "not parseable",
    "checkpoint invalid:",
    "duplicate node id",
    "no node declares",
    "is not ready",
    "not in the plan",
    "is not the cursor unit",
    "reported no model",
    "does not allow",
    "the schema refuses",
    "runtime's own keys",
    "refused to write:",
    "log unwritable",
    "open question",
    "names no unit",
    "dropped",
];

/// A reply without its wording, and without the keys that only one of the two servers adds.
pub fn gist(mut reply: Value) -> Value {
    let keys = reply.as_object_mut().unwrap();
    keys.retain(|key, _| key != "stale" && key != "bantamkit_degraded");
    for (key, value) in keys {
        let Some(text) = value.as_str() else { continue };
        let from = |mark| text.find(mark).map(|start| &text[start..]);
        *value = match key.as_str() {
            "isError" | "feedback" => "prose",
            "reason" if text.starts_with("nodes[") => text,
            "reason" => from("has a cycle: ")
                .or(FRAGMENTS.into_iter().find(|words| text.contains(words)))
                .unwrap_or(text),
            _ => text,
        }
        .into();
    }
    reply
}
