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
    /// Whether the call was at fault, and not the machine.
    pub fn is_refusal(&self) -> bool {
        use ErrorKind::{IoError, StorageError, Unavailable};
        !matches!(self.kind, Unavailable | IoError | StorageError)
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        err!(StorageError, "the toolbox's database failed: {error}")
    }
}

/// An [`Error`] with a formatted message: a `ValidationError`, unless another kind comes first.
macro_rules! err {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error { kind: $crate::ErrorKind::$kind, message: format!($($message)+) }
    };
    ($($message:tt)+) => { $crate::error::err!(ValidationError, $($message)+) };
}

/// Returns an [`err!`].
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error::err!($($error)+)) };
}

/// Returns an [`err!`] unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($error:tt)+) => { if !$holds { $crate::error::bail!($($error)+) } };
}

pub(crate) use {bail, ensure, err};

/// Names the file that an I/O error is about.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        let path = path.display();
        self.map_err(|error| match (error.kind(), error.raw_os_error()) {
            (io::ErrorKind::NotFound, _) => err!(NotFound, "{path} does not exist"),
            // The refusals of `base::files`, which no system call gave.
            (io::ErrorKind::InvalidInput, None) => err!("{path} {error}"),
            (io::ErrorKind::FileTooLarge, None) => err!(BudgetExceeded, "{path} {error}"),
            _ => err!(IoError, "{path}: {error}"),
        })
    }
}
