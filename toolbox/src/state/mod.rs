//! Durable state for work that spans sessions, in the files that skillstate-kit uses.

mod artifacts;
mod attempts;
mod calls;
mod definition;
mod json;
mod proposal;
mod runs;
mod sources;
mod store;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use rusqlite::Connection;

pub use self::artifacts::{PutArtifact, ReadArtifact};
pub use self::calls::{
    ContextCall, HandoffCall, Open, RecordResult, ReserveCall, Unknown, UpdateCall,
};
pub use self::definition::{Apply, Prepare};
use crate::arguments::Object;
use crate::error::Result;
use crate::{PathScope, Places, database, files};

#[derive(Debug)]
pub struct RunStates {
    /// Where sources are read.
    project: PathBuf,
    /// In a job, where all is kept in place of the project's `.skillstate`.
    unit_folder: Option<PathBuf>,
}

impl RunStates {
    pub fn new(places: &Places) -> Self {
        // A session's sources are those in its workspace. A sandbox must not see the user's files.
        let project = match &places.reach {
            PathScope::Within(root) => root,
            PathScope::From(_) => &places.project,
        };
        Self {
            project: project.clone(),
            unit_folder: places.unit_state.clone(),
        }
    }

    fn file(&self, relative: &str) -> Result<PathBuf> {
        match &self.unit_folder {
            Some(folder) => files::below(folder, relative),
            None => files::below(&self.project, format!(".skillstate/{relative}")),
        }
    }

    fn local_file(&self, relative: &str) -> Result<PathBuf> {
        files::make_untracked_folder(&self.file("local")?)?;
        self.file(&format!("local/{relative}"))
    }

    /// Runs `change` alone among all processes, and keeps what it wrote only if it succeeds.
    fn transact<T>(&self, change: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let mut db = database::open(&self.local_file("state.sqlite3")?, store::SCHEMA)?;
        let transaction = db.transaction()?;
        let result = change(&transaction)?;
        transaction.commit()?;
        Ok(result)
    }
}
