//! The store's use of [`base::atomic`]: synced drafts, and the drafts that killed writers left.

use std::ffi::OsStr;
use std::path::Path;

use base::atomic::{Draft, Mode};

use crate::problem::Error;

/// A synced draft with the mode and owner of `target` or, if that is new, of `like`.
pub(super) fn draft(target: &Path, bytes: &[u8], like: &Path) -> Result<Draft, Error> {
    let model = if target.exists() { target } else { like };
    let draft = Draft::new(target, bytes, Mode::Like(model));
    draft
        .and_then(Draft::synced)
        .map_err(Error::writing(target))
}

/// The process that made `name`, if it is a temporary file for `target`.
pub(super) fn writer_of(target: &OsStr, name: &OsStr) -> Option<i32> {
    let rest = name
        .as_encoded_bytes()
        .strip_prefix(target.as_encoded_bytes())?;
    let middle = std::str::from_utf8(rest)
        .ok()?
        .strip_prefix('.')?
        .strip_suffix(".tmp")?;
    let (pid, random) = middle.split_once('.')?;
    if random.len() != 8 {
        return None;
    }
    pid.parse().ok()
}
