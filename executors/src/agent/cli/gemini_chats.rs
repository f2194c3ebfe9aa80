//! Gemini CLI's own records of a conversation and of its sub-agents'. Its output has usage only at
//! the end, which is too late for a budget, and never comes if it is killed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use checkpoints::usage::Usage;

use crate::agent::event::Lenient;
use crate::agent::growing_file::GrowingFile;
use crate::agent::usage::UsageCounter;

pub(in crate::agent) struct Chats {
    /// This session's alone.
    folder: PathBuf,
    files: BTreeMap<PathBuf, (GrowingFile, UsageCounter)>,
}

impl Chats {
    pub fn new(folder: PathBuf) -> Self {
        let files = BTreeMap::new();
        Self { folder, files }
    }

    pub fn read_on(&mut self) -> Usage {
        for (path, _) in base::files::list(&self.folder, Path::new("")) {
            if path.iter().any(|part| part == "chats") {
                let file = GrowingFile::new(self.folder.join(&path));
                (self.files.entry(path)).or_insert((file, UsageCounter::default()));
            }
        }
        let mut total = Usage::default();
        for (file, counter) in self.files.values_mut() {
            // A message is written again whenever it changes.
            while let Some(message) = file.next_line() {
                if let Some(tokens) = message.get("tokens").filter(|it| it.is_object()) {
                    let count = |key: &str| tokens[key].count();
                    let usage = Usage {
                        input_tokens: count("input").saturating_sub(count("cached")),
                        output_tokens: count("output").saturating_add(count("thoughts")),
                        cache_read_tokens: count("cached"),
                        ..Usage::default()
                    };
                    counter.call(Some(message["id"].text()), "", usage);
                }
            }
            total = crate::agent::usage::sum(total, counter.usage());
        }
        total
    }
}
