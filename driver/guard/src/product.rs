//! The product's source files that the work changes, parsed.

use std::collections::BTreeSet;

use anyhow::Result;
use repo::git::Entry;

use crate::changes::TestChanges;
use crate::syntax::{Kind, Node, Source};
use crate::{language, lines};

/// Larger files, and larger changes, are generated.
const MOST_BYTES: usize = 512 << 10;
const MOST_FILES: usize = 300;

pub struct ProductFile {
    pub path: String,
    /// `None` if the work deletes it.
    pub entry: Option<Entry>,
    /// A file that is not there is an empty one.
    pub old: Source,
    pub new: Source,
    /// The lines of `new` that were added or changed.
    pub added: BTreeSet<usize>,
}

impl ProductFile {
    /// Each named function of the new text, with the one that it replaces.
    pub fn functions(&self) -> Vec<(Option<Node<'_>>, Node<'_>)> {
        fn named(source: &Source) -> Vec<((&str, &str), Node<'_>)> {
            let functions = source.product().filter(|it| it.is(Kind::Function));
            // Methods of the same name differ in the head of their class, or in their receiver.
            let keyed = functions.map(|it| {
                let owner = it
                    .enclosing(Kind::Class)
                    .map(|class| class.text().lines().next());
                let receiver = it
                    .text()
                    .strip_prefix("func (")
                    .map(|rest| rest.split(')').next());
                ((owner.or(receiver).flatten().unwrap_or(""), it.name()), it)
            });
            keyed.filter(|((_, name), _)| !name.is_empty()).collect()
        }
        let mut old = named(&self.old);
        let paired = named(&self.new).into_iter().map(|(key, new)| {
            let found = old.iter().position(|it| it.0 == key);
            (found.map(|index| old.remove(index).1), new)
        });
        paired.collect()
    }
}

impl TestChanges<'_> {
    /// Those in a language with a grammar.
    pub(crate) fn product_files(&self) -> Result<Vec<ProductFile>> {
        let mut files = Vec::new();
        for change in self.product.iter().take(MOST_FILES) {
            let path = change.path.to_string_lossy().into_owned();
            let old = self.text(change.old)?;
            let new = self.text(change.new)?;
            if old.len().max(new.len()) <= MOST_BYTES
                && change.new.is_none_or(|it| !it.is_link())
                && let Some((old, new)) =
                    language::parse(&path, &old).zip(language::parse(&path, &new))
            {
                files.push(ProductFile {
                    added: lines::added(&old.text, &new.text),
                    entry: change.new,
                    path,
                    old,
                    new,
                });
            }
        }
        Ok(files)
    }
}
