//! Bytes to text: UTF-8, or UTF-16 behind a byte order mark. Nothing is guessed.

use std::borrow::Cow;
use std::io;

use encoding_rs::UTF_8;

/// Bytes that are not text. The caller names the file.
#[derive(Debug, thiserror::Error)]
#[error("line {} is not UTF-8 text; save the file as UTF-8", self.line())]
pub struct NotText {
    /// The text before the first bad byte, which gives its place.
    pub before: String,
}

impl NotText {
    /// Counted from 1.
    pub fn line(&self) -> usize {
        self.before.matches('\n').count() + 1
    }
}

impl From<NotText> for io::Error {
    fn from(error: NotText) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}

/// The text, without its byte order mark. A NUL is refused too, so that UTF-16 with no mark does
/// not pass for UTF-8.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, _, is_malformed) = UTF_8.decode(bytes);
    let bad = if is_malformed {
        text.find(['\0', char::REPLACEMENT_CHARACTER])
    } else {
        text.find('\0')
    };
    match bad {
        Some(at) => Err(NotText {
            before: text[..at].to_owned(),
        }),
        None => Ok(text),
    }
}

/// Replaces bad bytes. Only for text that is searched, and never stored or written back.
pub fn decode_lossy(bytes: &[u8]) -> Cow<'_, str> {
    UTF_8.decode(bytes).0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_byte_order_mark_chooses_another_encoding() {
        for bytes in [
            &b"\xc3\xab"[..],
            b"\xef\xbb\xbf\xc3\xab",
            b"\xff\xfe\xeb\0",
            b"\xfe\xff\0\xeb",
        ] {
            assert_eq!(decode(bytes).unwrap(), "ë");
        }
        assert_eq!(decode(b"a\0b\0").unwrap_err().before, "a");
        assert_eq!(
            decode(b"one\nZo\xeb").unwrap_err().to_string(),
            "line 2 is not UTF-8 text; save the file as UTF-8"
        );
    }
}
