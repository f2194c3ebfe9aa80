//! The tools that tell which build answers, and whether it can do its job.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use rustix::fs::Access;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::project::{ProjectRoot, own_program};
use super::tool::{Effect, Input, Tool, blocking};

pub const SERVER_NAME: &str = "driver";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

struct Health {
    project: Arc<ProjectRoot>,
    toolsets: Vec<&'static str>,
    program: PathBuf,
    /// The program's file as it was when the server started.
    installed: Option<(u64, SystemTime)>,
    build_id: OnceLock<Option<String>>,
}

pub fn tools(project: &Arc<ProjectRoot>, toolsets: Vec<&'static str>) -> Vec<Tool> {
    let program = std::env::current_exe().unwrap_or_default();
    let health = Arc::new(Health {
        project: Arc::clone(project),
        toolsets,
        installed: stamp(&program),
        program,
        build_id: OnceLock::new(),
    });
    let tool = |name, description, properties: Value, reply: fn(&Health) -> Value| {
        let health = Arc::clone(&health);
        Tool {
            name,
            description,
            effect: Effect::Reads,
            input: Input::new(&[], json!({})),
            output: json!({"type": "object", "properties": properties, "required": ["version", "build_id"]}),
            handler: blocking(move |_| Ok(reply(&health))),
        }
    };
    let text = json!({"type": "string"});
    let digest = json!({"type": ["string", "null"]});
    let texts = json!({"type": "array", "items": text});
    vec![
        tool(
            "driver_status",
            "Whether this server is healthy, with its version, project root, toolsets and any problems.",
            json!({"healthy": {"type": "boolean"}, "version": text, "build_id": digest, "root": text, "toolsets": texts, "verify": {"type": "boolean"}, "problems": texts}),
            Health::status,
        ),
        tool(
            "build_identity",
            "Exactly which build of driver answers: its version, path and SHA-256.",
            json!({"server_name": text, "version": text, "build_id": digest, "program": text, "platform": text}),
            Health::identity,
        ),
    ]
}

impl Health {
    fn status(&self) -> Value {
        let root = &self.project.root;
        let mut problems = Vec::new();
        if let Err(error) = rustix::fs::access(root, Access::WRITE_OK) {
            problems.push(format!(
                "the project's root cannot be written to, so clock-outs may fail: {error}"
            ));
        }
        if stamp(&self.program) != self.installed {
            problems.push(
                "the program has been replaced or removed since it started; restart this server"
                    .into(),
            );
        }
        json!({
            "healthy": problems.is_empty(),
            "version": VERSION,
            "build_id": self.build_id(),
            "root": root.to_string_lossy(),
            "toolsets": self.toolsets,
            "verify": self.project.verifies,
            "problems": problems,
        })
    }

    fn identity(&self) -> Value {
        json!({
            "server_name": SERVER_NAME,
            "version": VERSION,
            "build_id": self.build_id(),
            "program": self.program.to_string_lossy(),
            "platform": format!("{}-{}", std::env::consts::ARCH, std::env::consts::OS),
        })
    }

    /// Every schema and skill is compiled in, so the program's digest covers them too.
    fn build_id(&self) -> Option<&str> {
        let digest = || {
            let mut hasher = Sha256::new();
            io::copy(&mut File::open(own_program().ok()?).ok()?, &mut hasher).ok()?;
            Some(format!("sha256:{:x}", hasher.finalize()))
        };
        self.build_id.get_or_init(digest).as_deref()
    }
}

fn stamp(program: &Path) -> Option<(u64, SystemTime)> {
    let file = fs::metadata(program).ok()?;
    Some((file.len(), file.modified().ok()?))
}
