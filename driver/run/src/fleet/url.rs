//! The URL of a fleet's remote.

/// A URL without its login, since a token may be given as the user name.
pub fn shown(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.to_owned();
    };
    let host_ends = rest.find('/').unwrap_or(rest.len());
    match rest[..host_ends].rfind('@') {
        Some(at) if scheme.starts_with("http") => format!("{scheme}://{}", &rest[at + 1..]),
        _ => url.to_owned(),
    }
}

/// A folder as its full path, since git runs in other folders than this one.
pub fn from_here(url: &str) -> String {
    let as_path = std::fs::canonicalize(url).map(|it| it.to_string_lossy().into_owned());
    as_path.unwrap_or(url.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_shown_without_its_password() {
        for (url, expected) in [
            ("https://me:p@ss@host/a@b.git", "https://host/a@b.git"),
            ("https://token@host/x.git", "https://host/x.git"),
            ("ssh://git@host/x.git", "ssh://git@host/x.git"),
            ("git@host:x.git", "git@host:x.git"),
        ] {
            assert_eq!(shown(url), expected);
        }
    }
}
