//! Whether two entries of `touches` can name the same file.

use std::cell::OnceCell;
use std::collections::HashMap;

use globset::{GlobBuilder, GlobMatcher};

use super::Node;

/// A path also stands for everything below it. Two globs are taken to overlap unless their fixed
/// beginnings or ends rule it out.
pub fn overlap(left: &str, right: &str) -> bool {
    Pattern::new(left).overlaps(&Pattern::new(right))
}

struct Pattern<'a> {
    text: &'a str,
    /// What comes before the first wildcard.
    prefix: &'a str,
    matcher: OnceCell<Option<GlobMatcher>>,
}

impl<'a> Pattern<'a> {
    fn new(text: &'a str) -> Self {
        let text = text.trim_start_matches("./").trim_end_matches('/');
        let text = if text == "." { "" } else { text };
        let prefix = text.split(['*', '?', '[', '{']).next().unwrap_or(text);
        Self {
            text,
            prefix,
            matcher: OnceCell::new(),
        }
    }

    fn is_glob(&self) -> bool {
        self.prefix.len() < self.text.len()
    }

    fn suffix(&self) -> &str {
        let suffix = self
            .text
            .rsplit(['*', '?', ']', '}'])
            .next()
            .unwrap_or_default();
        suffix.trim_start_matches('/')
    }

    fn overlaps(&self, other: &Self) -> bool {
        if !self.prefix.starts_with(other.prefix) && !other.prefix.starts_with(self.prefix) {
            return false;
        }
        match (self.is_glob(), other.is_glob()) {
            (false, false) => contains(self.text, other.text) || contains(other.text, self.text),
            (true, false) => self.reaches(other.text),
            (false, true) => other.reaches(self.text),
            (true, true) => {
                self.suffix().ends_with(other.suffix()) || other.suffix().ends_with(self.suffix())
            }
        }
    }

    fn reaches(&self, path: &str) -> bool {
        let compile = || {
            let glob = GlobBuilder::new(self.text).literal_separator(true).build();
            Some(glob.ok()?.compile_matcher())
        };
        let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        // A name without an extension may be a folder, with files below it that `**` matches.
        let may_be_folder = std::path::Path::new(path).extension().is_none();
        contains(path, self.text)
            || (may_be_folder && self.text.contains("**"))
            || self
                .matcher
                .get_or_init(compile)
                .as_ref()
                .is_none_or(|glob| {
                    glob.is_match(path) || folders.any(|folder| glob.is_match(folder))
                })
    }
}

fn contains(folder: &str, path: &str) -> bool {
    let rest = path.strip_prefix(folder);
    folder.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The distinct entries of a graph's `touches`, numbered.
pub(super) struct Patterns {
    /// Each node's entries, in the order written.
    pub of_node: Vec<Vec<usize>>,
    /// For each entry, those that it overlaps, itself included.
    pub overlapping: Vec<Vec<usize>>,
}

impl Patterns {
    pub fn new(nodes: &[Node<'_>]) -> Self {
        let mut numbers = HashMap::new();
        let mut patterns = Vec::new();
        let mut of_node = Vec::with_capacity(nodes.len());
        for node in nodes {
            let texts = if node.finished {
                &[]
            } else {
                node.touches.unwrap_or_default()
            };
            let numbered = texts.iter().map(|text| {
                *numbers.entry(text).or_insert_with(|| {
                    patterns.push((patterns.len(), Pattern::new(text)));
                    patterns.len() - 1
                })
            });
            of_node.push(numbered.collect());
        }
        let mut overlapping: Vec<_> = (0..patterns.len()).map(|number| vec![number]).collect();
        // Once sorted, an entry can overlap only the run of entries that extend its prefix.
        patterns.sort_by_key(|(_, pattern)| pattern.prefix);
        for (place, (number, pattern)) in patterns.iter().enumerate() {
            let later = patterns[place + 1..].iter();
            for (other, _) in later
                .take_while(|(_, other)| other.prefix.starts_with(pattern.prefix))
                .filter(|(_, other)| pattern.overlaps(other))
            {
                overlapping[*number].push(*other);
                overlapping[*other].push(*number);
            }
        }
        Self {
            of_node,
            overlapping,
        }
    }
}
