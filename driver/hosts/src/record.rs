//! What `driver install` wrote, so that it can tell its own work from the user's.

use std::collections::BTreeSet;

use base::exit::Refusal;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Host, HostProject, changes};

const VERSION: u64 = 1;

#[derive(Default, Serialize, Deserialize)]
pub struct InstallRecord {
    version: u64,
    /// In the order of writing.
    pub items: Vec<Item>,
    /// The folders that were made for them.
    pub folders: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Item {
    /// From the project's root, with links followed.
    pub path: String,
    /// The key that holds our entry. `None` for a file that is all ours.
    pub section: Option<String>,
    pub hosts: BTreeSet<Host>,
    /// The entry, or the digest of the file.
    pub content: Value,
    pub made_file: bool,
    pub made_section: bool,
    pub undo: Undo,
}

/// Takes an edit back exactly. It holds only the text that was replaced, since the rest of a
/// settings file may have keys in it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Undo {
    written: String,
    start: usize,
    end: usize,
    replaced: String,
}

impl Undo {
    pub fn new(before: &str, after: &str) -> Self {
        let start = common_bytes(before.chars(), after.chars());
        let tail = common_bytes(before[start..].chars().rev(), after[start..].chars().rev());
        Self {
            written: digest(after),
            start,
            end: after.len() - tail,
            replaced: before[start..before.len() - tail].to_owned(),
        }
    }

    /// `None` if the file has been edited since.
    pub fn apply(&self, text: &str) -> Option<String> {
        let parts = [
            text.get(..self.start)?,
            &self.replaced,
            text.get(self.end..)?,
        ];
        (digest(text) == self.written).then(|| parts.concat())
    }
}

fn common_bytes(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
    let same = a.zip(b).take_while(|(a, b)| a == b);
    same.map(|(c, _)| c.len_utf8()).sum()
}

pub fn digest(text: &str) -> String {
    format!("{:x}", Sha256::digest(text))
}

impl InstallRecord {
    pub fn load(project: &HostProject) -> anyhow::Result<Self> {
        let Some(text) = changes::read(&project.record)? else {
            return Ok(Self::default());
        };
        let path = project.record.display();
        let document = serde_json::from_str::<Value>(&text);
        if document
            .as_ref()
            .is_ok_and(|it| it["version"].as_u64() > Some(VERSION))
        {
            let reason = format!("{path} was written by a newer driver");
            return Err(Refusal::bad_input(reason, "update driver").into());
        }
        document.and_then(serde_json::from_value).map_err(|error| {
            let fix = "delete it, then run `driver install --force`";
            Refusal::bad_input(format!("{path} is damaged: {error}"), fix).into()
        })
    }

    /// The entry that the host was last installed with.
    pub fn entry_of(&self, host: Host) -> Option<&Value> {
        let mut entries = self.items.iter().filter(|item| item.section.is_some());
        Some(&entries.find(|item| item.hosts.contains(&host))?.content)
    }

    /// `None` when there is nothing left to remember.
    pub fn text(&mut self) -> anyhow::Result<Option<String>> {
        self.version = VERSION;
        let text = serde_json::to_string_pretty(self)? + "\n";
        Ok((!self.items.is_empty()).then_some(text))
    }
}
