//! Whether two units may change the same file.

use globset::GlobBuilder;

const WILD: [char; 4] = ['*', '?', '[', '{'];

/// Each side is a file, a folder or a glob. Two globs overlap unless their fixed starts or ends
/// rule that out: a needless wait is cheaper than a conflict.
pub fn overlap(a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(|path| path.trim_start_matches("./").trim_end_matches('/'));
    match (a.contains(WILD), b.contains(WILD)) {
        (false, false) => is_within(a, b) || is_within(b, a),
        (true, false) => glob_meets_path(a, b),
        (false, true) => glob_meets_path(b, a),
        (true, true) => {
            let ([start_a, start_b], [end_a, end_b]) =
                ([a, b].map(fixed_start), [a, b].map(fixed_end));
            (start_a.starts_with(start_b) || start_b.starts_with(start_a))
                && (end_a.ends_with(end_b) || end_b.ends_with(end_a))
        }
    }
}

fn is_within(path: &str, folder: &str) -> bool {
    folder == "."
        || path
            .strip_prefix(folder)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn fixed_start(glob: &str) -> &str {
    glob.split(WILD).next().unwrap_or_default()
}

fn fixed_end(glob: &str) -> &str {
    glob.rsplit(['*', '?', ']', '}', '/'])
        .next()
        .unwrap_or_default()
}

fn glob_meets_path(glob: &str, path: &str) -> bool {
    let start = fixed_start(glob);
    let may_be_folder = !path.rsplit('/').next().unwrap_or_default().contains('.');
    let matches = || {
        let glob = GlobBuilder::new(glob).literal_separator(true).build();
        glob.is_ok_and(|glob| glob.compile_matcher().is_match(path))
    };
    is_within(start, path)
        || (path.starts_with(start) && ((may_be_folder && glob.contains("**")) || matches()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn overlaps() {
        for (a, b, expected) in [
            ("src/a.rs", "./src/a.rs", true),
            ("src/a.rs", "src/b.rs", false),
            ("src/", "src/a.rs", true),
            ("src", "src2/a.rs", false),
            ("src/*.rs", "src/a.rs", true),
            ("src/*.rs", "src/a.py", false),
            ("src/*.rs", "src", true),
            ("**/*.rs", "src/deep", true),
            ("src/**", "src/*.rs", true),
            ("src/**", "docs/**", false),
            ("**/*.md", "**/*.rs", false),
        ] {
            assert_eq!(super::overlap(a, b), expected, "{a} and {b}");
            assert_eq!(super::overlap(b, a), expected, "{b} and {a}");
        }
    }
}
