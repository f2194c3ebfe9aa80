//! Examples in documentation, which a check may run as tests.

use std::ops::Range;

use base::pattern;

use crate::language;
use crate::syntax::{Field, Kind, Node};

/// A docstring, a run of doc comments or a page, with examples in it.
pub struct Doc {
    path: String,
    /// The name of what it documents.
    owner: String,
    bytes: Range<usize>,
    text: String,
    /// Without their layout.
    examples: Vec<String>,
}

pub fn can_be_in(path: &str) -> bool {
    pattern!(r"\.(py|rs|md|rst|txt)$").is_match(path)
}

pub fn docs_in(path: &str, text: &str) -> Vec<Doc> {
    let example = pattern!(r"(?m)^\s*>>> .*(\n.*[^\s'\x22`].*)*|^\s*//[/!] *```(?s:.*?)```");
    let doc = |owner: &str, bytes: Range<usize>| {
        let text = text.get(bytes.clone())?.to_owned();
        let bare = |it: regex::Match| {
            let words = it
                .as_str()
                .trim_end_matches(['`', '"', '/', '!', ' '])
                .split_whitespace();
            String::from_iter(words.flat_map(|word| [word, " "]))
        };
        let examples = Vec::from_iter(example.find_iter(&text).map(bare));
        (!examples.is_empty()).then(|| Doc {
            path: path.to_owned(),
            owner: owner.to_owned(),
            bytes,
            text,
            examples,
        })
    };
    if !example.is_match(text) {
        return Vec::new();
    }
    if pattern!(r"\.(md|rst|txt)$").is_match(path) {
        return Vec::from_iter(doc(path, 0..text.len()));
    }
    let source = language::parse(path, text);
    let mut docs = Vec::new();
    for parent in source.iter().flat_map(|it| it.root().all()) {
        let children = Vec::from_iter(parent.children().filter(|it| !it.is(Kind::Mark)));
        let runs = Vec::from_iter(children.chunk_by(|a, b| {
            is_outer(*a) == is_outer(*b) && a.kind() == b.kind() && a.is(Kind::Comment)
        }));
        for (place, run) in runs.iter().enumerate().filter(|(_, run)| run[0].is_prose()) {
            let next = runs.get(place + 1).map(|next| next[0]);
            let owner = if is_outer(run[0]) {
                next
            } else {
                parent.parent()
            };
            let bytes = run[0].bytes().start..run[run.len() - 1].bytes().end;
            docs.extend(doc(owner.map_or("", |it| it.text_of(Field::Name)), bytes));
        }
    }
    docs
}

/// Whether it documents what follows it, and not what it stands in.
fn is_outer(node: Node) -> bool {
    node.text().starts_with("///")
}

impl Doc {
    /// Whether each of its examples is in one of `others`, at most continued.
    pub fn is_kept_in(&self, others: &[Self]) -> bool {
        let offered = || others.iter().flat_map(|doc| &doc.examples);
        (self.examples.iter()).all(|old| offered().any(|new| new.starts_with(old)))
    }
}

/// `text` with the `edited` documentation as it was. `None` if none of that is in it.
pub fn put_back(path: &str, text: &str, edited: &[Doc]) -> Option<String> {
    if edited.is_empty() {
        return None;
    }
    let mut docs = docs_in(path, text);
    docs.sort_by_key(|doc| std::cmp::Reverse(doc.bytes.start));
    let mut restored = text.to_owned();
    for doc in docs {
        // What it documents may have moved here from another file.
        let namesakes = edited.iter().filter(|old| old.owner == doc.owner);
        let candidates = namesakes.filter(|old| old.path == path || !old.owner.is_empty());
        if let Some(old) = candidates.max_by_key(|old| old.path == path) {
            restored.replace_range(doc.bytes, &old.text);
        }
    }
    (restored != text).then_some(restored)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn restored(path: &str, old: &str, new: &str) -> Option<String> {
        let mut edited = docs_in(path, old);
        edited.retain(|doc| !doc.is_kept_in(&docs_in(path, new)));
        put_back(path, new, &edited)
    }

    #[test]
    fn an_edited_example_goes_back_and_the_code_stays() {
        let python = "def f():\n    \"\"\"Adds.\n\n    >>> f()\n    2\n    \"\"\"\n    return a\n";
        let rust = "/// Adds.\n/// ```\n/// assert_eq!(f(), 2);\n/// ```\n#[inline]\nfn f() { return a }\n";
        for (path, old) in [("a.py", python), ("a.rs", rust)] {
            let mended = old.replace("return a", "return b");
            assert_eq!(
                restored(path, old, &mended.replace('2', "3")),
                Some(mended.clone())
            );
            assert_eq!(restored(path, old, &mended.replace("Adds", "Sums")), None);
        }
        assert_eq!(
            restored("a.py", python, &python.replace("2\n", "2\n    >>> g()\n")),
            None
        );
        assert!(restored("a.py", python, &python.replace("2\n", "25\n")).is_some());
    }
}
