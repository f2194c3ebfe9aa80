//! Conventional commits, such as `fix(parser): accept tabs`, and whether a repository uses them.

use std::fs;

use super::Repo;

const TYPES: &str = "feat fix docs style refactor perf test build ci chore revert deps";
/// The type for a title that starts with one of these words. Any other is a `chore`.
const VERBS: [(&str, &str); 6] = [
    (
        "feat",
        "add allow create enable implement introduce let offer show support",
    ),
    ("fix", "correct fix handle mend prevent repair resolve"),
    ("docs", "describe document explain"),
    ("test", "cover test"),
    ("refactor", "extract move refactor rename simplify split"),
    ("revert", "revert"),
];
/// The starts of the names of commitlint's, Commitizen's and Cocogitto's settings files.
const SETTINGS_FILES: [&str; 5] = [
    ".commitlintrc",
    "commitlint.config.",
    ".cz.",
    ".czrc",
    "cog.toml",
];
/// Files that configure many tools, each with the text that turns such a tool on.
const MENTIONS: [(&str, &str); 5] = [
    ("package.json", "@commitlint/config-"),
    ("pyproject.toml", "[tool.commitizen]"),
    (".pre-commit-config.yaml", "id: conventional-pre-commit"),
    (".pre-commit-config.yaml", "id: commitizen"),
    (".pre-commit-config.yaml", "id: commitlint"),
];

/// Only the usual types count, since `net/http: fix a leak` follows another convention.
fn is_conventional(subject: &str) -> bool {
    subject.split_once(": ").is_some_and(|(prefix, _)| {
        let prefix = prefix.trim_end_matches('!');
        let scoped = prefix.strip_suffix(')').and_then(|it| it.split_once('('));
        let kind = scoped.map_or(prefix, |(kind, _)| kind);
        TYPES.split(' ').any(|it| it == kind)
    })
}

/// `title` as the subject of a conventional commit.
pub fn subject(title: &str) -> String {
    if is_conventional(title) {
        return title.to_owned();
    }
    let title = title.trim_end_matches('.');
    let (first, rest) = title.split_at(title.find(' ').unwrap_or(title.len()));
    let verb = first.to_lowercase();
    let starts_so = |(_, verbs): &&(_, &str)| verbs.split(' ').any(|it| it == verb);
    let kind = VERBS.iter().find(starts_so).map_or("chore", |it| it.0);
    // A name such as `README` or `HashMap` keeps its case.
    let is_name = first.chars().skip(1).any(char::is_uppercase);
    format!("{kind}: {}{rest}", if is_name { first } else { &verb })
}

impl Repo {
    pub fn uses_conventional_commits(&self) -> bool {
        *(self.is_conventional)
            .get_or_init(|| self.has_commit_linter() || self.has_conventional_history())
    }

    fn has_commit_linter(&self) -> bool {
        let is_settings = |file: fs::DirEntry| {
            let name = file.file_name().to_string_lossy().into_owned();
            SETTINGS_FILES.iter().any(|start| name.starts_with(start))
        };
        let mentions = |(file, text): (&str, &str)| {
            fs::read_to_string(self.root.join(file)).is_ok_and(|it| it.contains(text))
        };
        let mut files = fs::read_dir(&self.root).into_iter().flatten().flatten();
        files.any(is_settings) || MENTIONS.into_iter().any(mentions)
    }

    /// Whether two thirds of the latest commits are conventional. The driver's own commits are not
    /// counted.
    fn has_conventional_history(&self) -> bool {
        let log = self
            .git()
            .words("log -20 --no-merges --no-show-signature --format=%s");
        let log = log.words("--invert-grep --grep=^Driver-Unit: HEAD --");
        let subjects = log.text().unwrap_or_default();
        let conventional = subjects.lines().filter(|it| is_conventional(it)).count();
        conventional > 0 && 3 * conventional >= 2 * subjects.lines().count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_gets_a_type_unless_it_has_one() {
        for (title, expected) in [
            ("Add Reverse.", "feat: add Reverse"),
            ("README is stale", "chore: README is stale"),
            ("fix(a b)!: Keep it", "fix(a b)!: Keep it"),
            ("net/http: fix a leak", "chore: net/http: fix a leak"),
        ] {
            assert_eq!(subject(title), expected);
        }
    }
}
