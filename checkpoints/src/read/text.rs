//! Bytes to text, however the user's editor saved them.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::MAX_BYTES;
use crate::problem::{Fault, Kind, Problems};

pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>, Problems> {
    let missing = || Problems::unreadable(path, "no such file".into(), "check the path");
    read_optional(path)?.ok_or_else(missing)
}

/// Prose, in which a stray byte is better replaced than refused.
pub(crate) fn read_text(path: &Path) -> Result<String, Problems> {
    let bytes = read_bytes(path)?;
    Ok(match decode(&bytes) {
        (text, None) => text.into_owned(),
        (_, Some(_)) => String::from_utf8_lossy(&bytes).into_owned(),
    })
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

/// The text up to the first byte that cannot be decoded, and the fault if there is such a byte.
pub(super) fn decode(bytes: &[u8]) -> (Cow<'_, str>, Option<Fault>) {
    let (text, whole) = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => (Cow::Borrowed(""), false),
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] => utf8(rest),
        _ => utf8(bytes),
    };
    let fault = (!whole).then(|| Fault {
        kind: Kind::Unreadable,
        ..Fault::syntax(
            text.len(),
            "this is neither UTF-8 nor UTF-16 text",
            "save the file as UTF-8",
        )
    });
    (text, fault)
}

fn utf8(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    match std::str::from_utf8(bytes) {
        Ok(text) => (text.into(), true),
        Err(error) => (
            String::from_utf8_lossy(&bytes[..error.valid_up_to()]),
            false,
        ),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> (Cow<'_, str>, bool) {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        match decoded {
            Ok(c) => text.push(c),
            Err(_) => return (text.into(), false),
        }
    }
    (text.into(), odd.is_empty())
}
