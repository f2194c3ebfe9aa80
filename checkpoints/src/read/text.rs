//! Reading a file within the size limit.

use std::io::ErrorKind;
use std::path::Path;

use base::encoding::{NotText, decode};
use base::files::{open_regular, read_at_most};

use super::{MAX_BYTES, Source};
use crate::problem::{Kind, Problems, RawProblem};

pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>, Problems> {
    let missing = || Problems::unreadable(path, "no such file".into(), "check the path");
    read_optional(path)?.ok_or_else(missing)
}

pub(crate) fn read_text(path: &Path) -> Result<String, Problems> {
    let source = Source::json(path, read_bytes(path)?);
    let text = decode(&source.bytes).map_err(|error| source.locate(vec![error.into()]))?;
    Ok(text.into_owned())
}

/// `None` if there is no such file.
pub(crate) fn read_optional(path: &Path) -> Result<Option<Vec<u8>>, Problems> {
    let error = match open_regular(path).and_then(|file| read_at_most(file, MAX_BYTES as u64)) {
        Ok(bytes) => return Ok(Some(bytes)),
        Err(error) => error,
    };
    let (message, fix) = match error.kind() {
        ErrorKind::NotFound => return Ok(None),
        ErrorKind::InvalidInput => (error.to_string(), "give the path of a JSON or YAML file"),
        ErrorKind::FileTooLarge => (
            "is larger than the limit of 64 MiB".into(),
            "split it into smaller jobs",
        ),
        _ => (
            format!("cannot be read: {error}"),
            "check the path and its permissions",
        ),
    };
    Err(Problems::unreadable(path, message, fix))
}

impl From<NotText> for RawProblem {
    fn from(error: NotText) -> Self {
        let fix = "save the file as UTF-8";
        Self {
            kind: Kind::Unreadable,
            ..Self::syntax(error.before.len(), "this is not UTF-8 text", fix)
        }
    }
}
