//! What the user has noted while reading landed work: that it is read, and comments on its lines.

use std::collections::BTreeMap;

use anyhow::Result;
use base::{files, text};
use checkpoints::journal::Journal;
use job::Paths;
use serde::{Deserialize, Serialize};

/// The journal's fact that holds each unit's [`Review`].
const FACT: &str = "reviews-v1";
const QUOTED_BYTES: usize = 200;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Review {
    /// The unit's last commit when these notes were made. They say nothing of later work.
    commit: String,
    pub is_read: bool,
    pub comments: Vec<Comment>,
}

#[derive(Serialize, Deserialize)]
pub struct Comment {
    path: String,
    /// In the new text, or for a deleted line in the old.
    line: u32,
    /// The line as the diff has it, with its sign.
    code: String,
    text: String,
}

impl Comment {
    fn is_on_deleted_line(&self) -> bool {
        self.code.starts_with('-')
    }

    fn place(&self) -> (&str, u32, bool) {
        (&self.path, self.line, self.is_on_deleted_line())
    }
}

pub struct Reviews(BTreeMap<String, Review>);

impl Reviews {
    pub fn load(journal: Option<&Journal>) -> Result<Self> {
        let stored = journal.map(|journal| journal.fact(FACT)).transpose()?;
        Ok(Self(stored.flatten().unwrap_or_default()))
    }

    /// The review of `unit` as it landed in `commit`.
    pub fn take(&mut self, unit: &str, commit: &str) -> Review {
        let stored = self.0.remove(unit).filter(|review| review.commit == commit);
        stored.unwrap_or_else(|| Review {
            commit: commit.to_owned(),
            ..Review::default()
        })
    }

    pub fn update<T>(
        paths: &Paths,
        unit: &str,
        commit: &str,
        change: impl FnOnce(&mut Review) -> T,
    ) -> Result<T> {
        files::make_folder(&paths.state)?;
        let journal = Journal::open(&paths.journal())?;
        let mut all = Self::load(Some(&journal))?;
        let mut review = all.take(unit, commit);
        let value = change(&mut review);
        all.0.insert(unit.to_owned(), review);
        journal.set_fact(FACT, Some(&all.0))?;
        Ok(value)
    }
}

impl Review {
    /// Replaces the comment on the same line. One with no text only removes it.
    pub fn comment(&mut self, comment: Comment) {
        self.comments.retain(|it| it.place() != comment.place());
        if !comment.text.trim().is_empty() {
            self.comments.push(comment);
            self.comments.sort_by(|a, b| a.place().cmp(&b.place()));
        }
    }

    /// `remark` and the comments, as the hint of a redo.
    pub fn hint(&self, remark: &str) -> String {
        let comments = self.comments.iter().map(|comment| {
            let Comment { path, line, .. } = comment;
            let side = if comment.is_on_deleted_line() {
                "deleted line"
            } else {
                "line"
            };
            let code = text::one_line(comment.code.get(1..).unwrap_or_default(), QUOTED_BYTES);
            format!("{path}, {side} {line}:\n> {code}\n{}", comment.text.trim())
        });
        let parts = [remark.trim().to_owned()].into_iter().chain(comments);
        Vec::from_iter(parts.filter(|part| !part.is_empty())).join("\n\n")
    }
}
