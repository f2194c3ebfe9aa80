//! The shape of the source: no crate is large, and no sibling modules use each other in a cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

const MOST_LINES: usize = 12_000;
const TOP_FOLDERS: [&str; 5] = ["base", "checkpoints", "driver", "executors", "toolbox"];

/// A crate's source files but for its tests, by their paths below `src` without the ending.
type Sources = BTreeMap<String, String>;

/// By each crate's folder.
fn crates() -> BTreeMap<String, Sources> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut crates: BTreeMap<String, Sources> = BTreeMap::new();
    for top in TOP_FOLDERS {
        for (path, _) in base::files::list(root, Path::new(top)) {
            let name = path.to_str().unwrap();
            if let Some((folder, file)) = name.split_once("/src/")
                && let Some(module) = file.strip_suffix(".rs")
                && !name.contains("/tests")
            {
                let text = fs::read_to_string(root.join(&path)).unwrap();
                let sources = crates.entry(folder.to_owned()).or_default();
                sources.insert(module.to_owned(), text);
            }
        }
    }
    assert!(crates.len() > TOP_FOLDERS.len(), "{:?}", crates.keys());
    crates
}

/// The paths of the `a::b` or `a::{b, c::d}` that `text` starts with, and the text after it.
fn leading_paths(text: &str) -> (Vec<Vec<&str>>, &str) {
    let text = text.trim_start();
    if let Some(mut rest) = text.strip_prefix('{') {
        let mut all = Vec::new();
        loop {
            let (found, after) = leading_paths(rest);
            all.extend(found);
            let end = after.find([',', '}']).unwrap();
            rest = &after[end + 1..];
            if after[end..].starts_with('}') {
                return (all, rest);
            }
        }
    }
    let rest = text.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
    let name = &text[..text.len() - rest.len()];
    let Some(rest) = rest.strip_prefix("::") else {
        return (vec![vec![name]], rest);
    };
    let (tails, rest) = leading_paths(rest);
    let paths = tails.into_iter().map(|tail| [vec![name], tail].concat());
    (paths.collect(), rest)
}

/// Each `(a, b)` where module `a`, or one inside it, names its sibling `b`.
fn uses(file: &str, text: &str) -> Vec<(String, String)> {
    let mut own = Vec::from_iter(file.split('/'));
    own.retain(|part| !matches!(*part, "mod" | "lib" | "main"));
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = code.lines().filter(|it| !it.trim_start().starts_with("//"));
    let code = Vec::from_iter(lines).join("\n");
    let mut found = Vec::new();
    for (at, _) in code
        .match_indices("crate::")
        .chain(code.match_indices("super::"))
    {
        if code[..at].ends_with(':') {
            continue;
        }
        for path in leading_paths(&code[at..]).0 {
            let mut used = own.clone();
            for part in path {
                match part {
                    "crate" => used.clear(),
                    "super" => drop(used.pop()),
                    name => used.push(name),
                }
            }
            if let Some(fork) = own.iter().zip(&used).position(|(a, b)| a != b) {
                found.push((own[..=fork].join("::"), used[..=fork].join("::")));
            }
        }
    }
    found
}

/// The uses that are part of a cycle, or lie between two.
fn cycles(sources: &Sources) -> BTreeSet<(String, String)> {
    let all = sources.iter().flat_map(|(file, text)| uses(file, text));
    let mut left: BTreeSet<_> = all.collect();
    loop {
        let count = left.len();
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = left.iter().cloned().unzip();
        left.retain(|(from, to)| used.contains(from) && users.contains(to));
        if left.len() == count {
            return left;
        }
    }
}

#[test]
fn no_crate_is_large() {
    for (folder, sources) in crates() {
        let lines: usize = sources.values().map(|text| text.lines().count()).sum();
        assert!(lines <= MOST_LINES, "{folder} has {lines} lines; split it");
    }
}

#[test]
fn no_modules_form_a_cycle() {
    for (folder, sources) in crates() {
        let cycles = cycles(&sources);
        assert!(
            cycles.is_empty(),
            "modules of {folder} form a cycle: {cycles:?}"
        );
    }
}

#[test]
fn a_cycle_through_nested_modules_and_grouped_imports_is_found() {
    let files = [
        ("a/inner", "use crate::{\n    b::{X, Y},\n    d,\n};"),
        ("b", "fn f() { super::c::g() }"),
        ("c/inner", "use super::super::a as first;"),
        ("d", "// crate::a"),
    ];
    let sources = Sources::from(files.map(|(file, text)| (file.into(), text.into())));
    let expected = [("a", "b"), ("b", "c"), ("c", "a")].map(|(a, b)| (a.to_owned(), b.to_owned()));
    assert_eq!(cycles(&sources), BTreeSet::from(expected));
}
