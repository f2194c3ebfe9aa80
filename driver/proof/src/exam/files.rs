//! Telling the tests in a file from the rest of it.

use std::path::Path;

use anyhow::Result;
use guard::TestRules;
use guard::language::{inline_tests, merge_test_config};
use repo::git::{Entry, Repo};

pub fn text_of(repo: &Repo, entry: Option<Entry>) -> Result<String> {
    let Some(entry) = entry.filter(|it| !it.is_submodule()) else {
        return Ok(String::new());
    };
    Ok(String::from_utf8_lossy(&repo.objects.blob(entry.id)?).into_owned())
}

/// Whether the file is the product's source, in a language that keeps tests there too.
pub fn is_mixed(path: &Path, rules: TestRules) -> bool {
    let path = path.to_string_lossy();
    !rules.is_test(&path) && inline_tests(&path).is_some()
}

/// A mixed file as `code` has it, with the tests that `tests` has.
pub fn with_tests_of(repo: &Repo, path: &Path, code: Entry, tests: Option<Entry>) -> Result<Entry> {
    let [ours, theirs] = [text_of(repo, Some(code))?, text_of(repo, tests)?];
    Ok(
        match merge_test_config(&path.to_string_lossy(), &ours, &theirs) {
            Some(text) => Entry {
                id: repo.store_blob(text)?,
                ..code
            },
            None => code,
        },
    )
}

/// Whether `new` has every line of the tests in `old`, in their order.
pub fn only_adds(
    repo: &Repo,
    path: &Path,
    rules: TestRules,
    [old, new]: [Option<Entry>; 2],
) -> Result<bool> {
    let inline = inline_tests(&path.to_string_lossy()).filter(|_| is_mixed(path, rules));
    let tests_of = |entry| {
        let text = text_of(repo, entry)?;
        anyhow::Ok(inline.map(|it| (it.split)(&text).1).unwrap_or(text))
    };
    let [old, new] = [tests_of(old)?, tests_of(new)?];
    let mut remaining = new.lines();
    Ok(old.lines().all(|line| remaining.any(|it| it == line)))
}
