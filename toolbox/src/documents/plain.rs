//! Plain text: a row for each line.

use base::encoding::{decode, decode_lossy};

use super::model::{Builder, Document, Omission};

fn is_binary(c: char) -> bool {
    c.is_ascii_control()
        && !matches!(
            c,
            '\t' | '\n' | '\r' | '\x07' | '\x08' | '\x0b' | '\x0c' | '\x1a' | '\x1b'
        )
}

pub fn read(bytes: &[u8]) -> Result<Document, String> {
    let text = decode_lossy(bytes);
    let mut builder = Builder::with_one_part();
    let mut readable = &*text;
    if let Some(at) = text.find(is_binary) {
        // Only a file that starts with whole lines of text counts as text with a binary end.
        let end = text[..at].rfind('\n').filter(|end| *end >= 16);
        readable = &text[..end.ok_or(
            "it is binary data of a kind that is not read; if it is text, save it as UTF-8",
        )?];
        builder.omit([Omission::new(
            "unread-tail",
            "the rest of the file, where binary data starts",
        )]);
    }
    // A bad byte in the binary end does no harm, since that is left out.
    if let Err(error) = decode(bytes)
        && error.before.len() < readable.len()
    {
        return Err(error.to_string());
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
