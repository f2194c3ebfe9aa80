//! Stable names for content.

use sha2::{Digest, Sha256};

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// Hex SHA-256 of a file's content.
pub fn of_file(path: &std::path::Path) -> std::io::Result<String> {
    let mut hash = Sha256::new();
    std::io::copy(&mut crate::files::open_regular(path)?, &mut hash)?;
    Ok(format!("{:x}", hash.finalize()))
}

/// Hex SHA-256 of the parts, each with its length, so that `["ab", "c"]` and `["a", "bc"]` differ.
pub fn of(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.as_ref().len() as u64).to_le_bytes());
        hash.update(part);
    }
    format!("{:x}", hash.finalize())
}

/// Short enough for a file's name.
pub fn short(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    of(parts)[..12].to_owned()
}
