//! Codex's own records of a conversation, and of each that its sub-agents hold.
//!
//! Its output has usage only after a success, leaves sub-agents out, and never names the model.
//! These files have all that as the session goes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use checkpoints::usage::Usage;
use serde_json::Value;

use crate::agent::event::Lenient;
use crate::agent::growing_file::GrowingFile;
use crate::agent::usage::sum;

/// A file's name ends in its thread's id, a UUID that sorts by time.
const ID_BYTES: usize = 36;

pub(in crate::agent) struct Rollouts {
    sessions: PathBuf,
    root: String,
    model: String,
    /// By id, so that a thread comes after the one that started it.
    threads: BTreeMap<String, Thread>,
}

struct Thread {
    file: GrowingFile,
    /// `None` until its first line has been written.
    is_ours: Option<bool>,
    /// It has records with its own id, which a copy of its parent's history cannot be taken for.
    has_own_records: bool,
    usage: Usage,
}

impl Rollouts {
    pub fn new(home: &Path, thread: &str) -> Self {
        Self {
            sessions: home.join("sessions"),
            root: crate::agent::text::clip(thread, 100),
            model: String::new(),
            threads: BTreeMap::new(),
        }
    }

    /// The first thread's model, and the usage of all.
    pub fn read_on(&mut self) -> (String, Usage) {
        for path in latest_files(&self.sessions, 3) {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            let id = name.get(name.len().saturating_sub(ID_BYTES)..);
            if let Some(id) = id.filter(|id| **id >= *self.root).map(String::from) {
                self.threads.entry(id).or_insert_with(|| Thread {
                    file: GrowingFile::new(path),
                    is_ours: None,
                    has_own_records: false,
                    usage: Usage::default(),
                });
            }
        }
        let mut family = vec![self.root.as_str()];
        for (id, thread) in &mut self.threads {
            while thread.is_ours != Some(false)
                && let Some(record) = thread.file.next_line()
            {
                let payload = &record["payload"];
                if thread.is_ours.is_none() {
                    let spawn = &payload["source"]["subagent"]["thread_spawn"];
                    let kin = [
                        payload["session_id"].text(),
                        spawn["parent_thread_id"].text(),
                        id,
                    ];
                    thread.is_ours = Some(kin.iter().any(|it| family.contains(it)));
                } else if record["type"] == "turn_context" && *id == self.root {
                    payload["model"].text().clone_into(&mut self.model);
                } else if record["type"] == "token_usage_record" && payload["thread_id"] == **id {
                    thread.has_own_records = true;
                    thread.usage = usage(&payload["thread_token_usage"]);
                } else if payload["type"] == "token_count"
                    && !thread.has_own_records
                    && let Some(total) = payload["info"].get("total_token_usage")
                {
                    thread.usage = usage(total);
                }
            }
            family.extend((thread.is_ours == Some(true)).then_some(id.as_str()));
        }
        let usages = self.threads.values().map(|thread| thread.usage);
        (self.model.clone(), usages.fold(Usage::default(), sum))
    }
}

/// Records are filed by year, month and day, and ours are in the latest.
fn latest_files(folder: &Path, depth: u8) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    if depth == 0 {
        return paths;
    }
    paths.sort();
    let latest = paths.iter().rev().filter(|path| path.is_dir()).take(2);
    latest.flat_map(|it| latest_files(it, depth - 1)).collect()
}

/// Codex counts cached tokens inside the input.
pub(super) fn usage(usage: &Value) -> Usage {
    let cache_read_tokens = usage["cached_input_tokens"].count();
    let cache_write_tokens = usage["cache_write_input_tokens"].count();
    let cached = cache_read_tokens.saturating_add(cache_write_tokens);
    Usage {
        input_tokens: usage["input_tokens"].count().saturating_sub(cached),
        output_tokens: usage["output_tokens"].count(),
        cache_write_tokens,
        cache_read_tokens,
        cost_usd: None,
    }
}
