//! Plain text, and the decoding of any text.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

use super::model::{Builder, Document, Omission};

pub struct Decoded<'a> {
    pub text: Cow<'a, str>,
    pub doubt: Option<Omission>,
}

/// A byte order mark decides, then valid UTF-8, then what the file declares.
pub fn decode<'a>(bytes: &'a [u8], declared: Option<&'static Encoding>) -> Decoded<'a> {
    let (text, encoding, damaged) = UTF_8.decode(bytes);
    let is_marked = Encoding::for_bom(bytes).is_some();
    let lost = || text.matches('\u{fffd}').count();
    // A few bad bytes among good UTF-8 are damage, and not another encoding.
    let is_mostly_good = || text.chars().filter(|c| !c.is_ascii()).count() > 2 * lost();
    if !damaged || is_marked || (declared.is_none() && is_mostly_good()) {
        let what = format!("characters that are not valid {}", encoding.name());
        let doubt = damaged
            .then(|| Omission::counted("unmapped-text", lost(), &what))
            .flatten();
        return Decoded { text, doubt };
    }
    let guess =
        "the file is not UTF-8 and was read as Windows-1252, so letters outside ASCII may be wrong";
    Decoded {
        text: declared.unwrap_or(WINDOWS_1252).decode(bytes).0,
        doubt: declared
            .is_none()
            .then(|| Omission::new("unmapped-text", guess)),
    }
}

fn is_binary(c: char) -> bool {
    c.is_ascii_control()
        && !matches!(
            c,
            '\t' | '\n' | '\r' | '\x07' | '\x08' | '\x0b' | '\x0c' | '\x1a' | '\x1b'
        )
}

pub fn read(bytes: &[u8]) -> Result<Document, String> {
    let Decoded { text, doubt } = decode(bytes, None);
    let mut builder = Builder::with_one_part();
    builder.omit(doubt);
    let mut readable = &*text;
    if let Some(at) = text.find(is_binary) {
        // Without some whole lines before it, this is no text file with a bad end.
        let end = text[..at].rfind('\n').filter(|end| *end >= 16);
        readable = &text[..end.ok_or("it is binary data of a kind that is not read")?];
        builder.omit([Omission::new(
            "unread-tail",
            "the rest of the file, where binary data starts",
        )]);
    }
    for row in readable
        .lines()
        .flat_map(|line| line.trim_end_matches('\r').split('\r'))
    {
        builder.push(row);
        if builder.is_full() {
            break;
        }
    }
    Ok(builder.finish("text"))
}
