//! Names for files and git refs, made from ids that may hold anything.

const LONGEST: usize = 48;

/// A name of at most 66 characters out of `A-Za-z0-9._-`, which no other id gets, even where
/// letter case is ignored. It is valid as a file name and as one part of a ref.
///
/// A plain lower-case id is its own name. One with capitals gains a mask of their places
/// (`CF1--3`), and any other id keeps what is readable and gains a hash.
pub fn safe_name(id: &str) -> String {
    if is_plain(id) {
        let capitals = id.match_indices(|c: char| c.is_ascii_uppercase());
        return match capitals.fold(0u64, |mask, (place, _)| mask | 1 << place) {
            0 => id.to_owned(),
            mask => format!("{id}--{mask:x}"),
        };
    }
    let words = id.split(|c: char| !c.is_ascii_alphanumeric());
    let mut stem = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
    stem.truncate(LONGEST);
    let stem = if stem.is_empty() {
        "id"
    } else {
        stem.trim_end_matches('-')
    };
    format!("{stem}--{:.16}", base::digest::sha256(id))
}

fn is_plain(id: &str) -> bool {
    id.len() <= LONGEST
        && id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && id
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        && !id.contains("--")
        && !id.contains("..")
        && !id.ends_with('.')
        && !id.to_ascii_lowercase().ends_with(".lock")
}
