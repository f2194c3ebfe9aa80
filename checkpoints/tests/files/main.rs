//! The crate's behaviour on real files.

#![allow(clippy::unwrap_used)]

mod drift;
mod graph;
mod interop;
mod ledger;
mod locking;
mod problems;
mod reading;
mod settings;
mod sidecar;
mod store;

use std::fs;

use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use shiftwork_checkpoints::job::Unit;
use shiftwork_checkpoints::{Editor, Error, JobFile, Snapshot};
use tempfile::TempDir;

/// A job file in a folder of its own.
struct Scratch {
    folder: TempDir,
    file: JobFile,
}

impl Scratch {
    fn new(name: &str, content: impl AsRef<[u8]>) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        Self {
            file: JobFile::new(path),
            folder,
        }
    }

    fn json(document: &Value) -> Self {
        Self::new("job.json", format!("{document:#}\n"))
    }

    fn text(&self) -> String {
        fs::read_to_string(self.file.source_path()).unwrap()
    }

    fn rewrite(&self, from: &str, to: &str) {
        assert!(self.text().contains(from));
        fs::write(self.file.source_path(), self.text().replace(from, to)).unwrap();
    }

    /// Through a new handle, so that nothing comes from a cache.
    fn reload(&self) -> Snapshot {
        JobFile::new(self.file.source_path()).load().unwrap()
    }

    fn edit(
        &self,
        mut change: impl FnMut(&mut Editor) -> Result<(), Error>,
    ) -> Result<Snapshot, Error> {
        self.file
            .update(|_, editor| change(editor))
            .map(|((), after)| after)
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.file.folder()).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }
}

fn short(units: Value) -> Value {
    json!({"job": {"id": "j", "goal": "g"}, "plan": {"units": units}})
}

/// A complete v1 checkpoint in which `b` depends on `a`.
fn complete() -> Value {
    let unit = |id: &str, depends_on: &[&str]| {
        json!({"id": id, "title": id, "brief_path": format!("{id}.md"), "status": "todo",
               "role": "implementer", "depends_on": depends_on, "verify": "true"})
    };
    json!({
        "version": 1,
        "job": {"id": "j", "goal": "g", "done_definition": "d", "constraints": []},
        "plan": {"cursor": "a", "units": [unit("a", &[]), unit("b", &["a"])]},
        "state": {
            "repo": {"branch": "main", "head_sha": "abc", "dirty": false},
            "artifacts": [],
            "external": [{"kind": "ci", "ref": "build", "status": "running", "until_cmd": "true"}],
        },
        "history": [],
        "retro": [],
        "handoff": {"next_action": "start", "open_questions": [], "do_not": []},
    })
}

fn unit(id: &str) -> Unit {
    Unit::from_value(&json!({"id": id, "brief": format!("Do {id}."), "verify": "true"})).unwrap()
}

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

fn settings_schema() -> shiftwork_checkpoints::schema::Schema {
    shiftwork_checkpoints::schema::Schema::settings(&["claude", "codex", "gemini", "opencode"])
}
