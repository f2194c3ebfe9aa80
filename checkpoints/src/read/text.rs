//! Reading a file within the size limit.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use base::encoding;
use rustix::fs::{Mode, OFlags};

use super::{MAX_BYTES, Source, Syntax};
use crate::problem::{Kind, Problems, RawProblem};

pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>, Problems> {
    let missing = || Problems::unreadable(path, "no such file".into(), "check the path");
    read_optional(path)?.ok_or_else(missing)
}

pub(crate) fn read_text(path: &Path) -> Result<String, Problems> {
    let bytes = read_bytes(path)?;
    match decode(&bytes) {
        Ok(text) => Ok(text.into_owned()),
        Err(fault) => {
            let source = Source {
                path: path.to_owned(),
                bytes,
                syntax: Syntax::Json,
            };
            Err(source.locate(vec![fault]))
        }
    }
}

/// `None` if there is no such file.
pub(crate) fn read_optional(path: &Path) -> Result<Option<Vec<u8>>, Problems> {
    let refuse = |message: &str, fix| Problems::unreadable(path, message.to_owned(), fix);
    let failed = |error: io::Error| {
        refuse(
            &format!("cannot be read: {error}"),
            "check the path and its permissions",
        )
    };
    // Without NONBLOCK, opening a named pipe waits for a writer.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = match rustix::fs::open(path, flags, Mode::empty()) {
        Ok(descriptor) => File::from(descriptor),
        Err(rustix::io::Errno::NOENT) => return Ok(None),
        Err(error) => return Err(failed(error.into())),
    };
    let metadata = file.metadata().map_err(failed)?;
    if !metadata.is_file() {
        let what = if metadata.is_dir() {
            "is a folder"
        } else {
            "is not a regular file"
        };
        return Err(refuse(what, "give the path of a JSON or YAML file"));
    }
    let too_large = || {
        refuse(
            "is larger than the limit of 64 MiB",
            "split it into smaller jobs",
        )
    };
    if metadata.len() > MAX_BYTES as u64 {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    (file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)).map_err(failed)?;
    if bytes.len() > MAX_BYTES {
        return Err(too_large());
    }
    Ok(Some(bytes))
}

pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, RawProblem> {
    encoding::decode(bytes).map_err(|error| RawProblem {
        kind: Kind::Unreadable,
        ..RawProblem::syntax(
            error.before.len(),
            "this is not UTF-8 text",
            "save the file as UTF-8",
        )
    })
}
