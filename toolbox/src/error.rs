//! Why a tool refused or failed.

use std::io;
use std::path::Path;

use serde::Serialize;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    /// What happened and, where there is something to do, what.
    pub message: String,
}

/// The serialised names are part of the tools' replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    ValidationError,
    BudgetExceeded,
    Conflict,
    NotFound,
    SourceChanged,
    /// A market or a repository cannot be reached. It may pass.
    Unavailable,
    IoError,
    StorageError,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message }
    }

    /// Whether the call was at fault, and not the machine.
    pub fn is_refusal(&self) -> bool {
        use ErrorKind::{IoError, StorageError, Unavailable};
        !matches!(self.kind, Unavailable | IoError | StorageError)
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        fault!(StorageError, "the toolbox's database failed: {error}")
    }
}

/// An [`Error`] of the named kind, with a formatted message.
macro_rules! fault {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns a [`fault!`] unless the condition holds.
macro_rules! require {
    ($holds:expr, $($fault:tt)+) => {
        if !$holds {
            return Err($crate::error::fault!($($fault)+));
        }
    };
}

pub(crate) use {fault, require};

/// Names the file that an I/O error is about.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => fault!(NotFound, "{} does not exist", path.display()),
            _ => fault!(IoError, "{}: {error}", path.display()),
        })
    }
}
