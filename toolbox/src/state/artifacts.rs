//! Long texts, kept outside a run's state and addressed by their hash.

use std::path::PathBuf;

use base::digest;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::RunStates;
use crate::arguments::{constant, text_argument};
use crate::error::{Result, ensure};
use crate::files;

const LIMIT_BYTES: usize = 2_000_000;
const MAX_PAGE_CHARACTERS: usize = 8000;

#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct PutArtifact {
    /// The text to keep
    #[arg(value_parser = text_argument, help = "The text to keep, or - to read it from stdin")]
    pub content: String,
}

#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct ReadArtifact {
    pub artifact_id: String,
    /// Characters to skip
    #[arg(long, default_value_t = 0)]
    #[serde(default)]
    pub offset: usize,
    /// Characters to give, up to 8000
    #[arg(long, default_value_t = 4000)]
    #[serde(default = "constant::<4000>")]
    pub length: usize,
}

impl RunStates {
    fn artifact_file(&self, id: &str) -> Result<PathBuf> {
        ensure!(
            files::is_sha256(id),
            "an artifact's id is the 64 hex digits that artifact_put gave"
        );
        self.local_file(&format!("artifacts/{id}.txt"))
    }

    pub fn put_artifact(&self, put: PutArtifact) -> Result<Value> {
        ensure!(
            put.content.len() <= LIMIT_BYTES,
            BudgetExceeded,
            "an artifact may take {LIMIT_BYTES} bytes; split it"
        );
        let id = digest::sha256(&put.content);
        files::replace(&self.artifact_file(&id)?, &put.content)?;
        Ok(json!({"id": id}))
    }

    pub fn read_artifact(&self, read: ReadArtifact) -> Result<Value> {
        let id = read.artifact_id;
        let ReadArtifact { offset, length, .. } = read;
        let file = self.artifact_file(&id)?;
        ensure!(
            (1..=MAX_PAGE_CHARACTERS).contains(&length),
            "length is from 1 to {MAX_PAGE_CHARACTERS}"
        );
        ensure!(file.exists(), NotFound, "there is no artifact {id}");
        let bytes = files::read(&file, LIMIT_BYTES as u64)?;
        ensure!(
            digest::sha256(&bytes) == id,
            "{} was changed; put the artifact again",
            file.display()
        );
        let text = String::from_utf8_lossy(&bytes);
        let total = text.chars().count();
        Ok(json!({
            "id": id,
            "offset": offset,
            "content": text.chars().skip(offset).take(length).collect::<String>(),
            "next_offset": offset.saturating_add(length).min(total),
            "total_characters": total,
        }))
    }
}
