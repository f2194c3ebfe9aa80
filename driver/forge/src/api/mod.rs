//! One interface to GitHub, GitLab and Gitea. It cannot merge, close or delete anything.

mod gitea;
mod github;
mod gitlab;
mod http;
mod shared;

use anyhow::Result;
use base::cancel::Cancel;
use checkpoints::settings::ForgeKind;
pub use http::{Fault, pause};
use jiff::Timestamp;
use repo::git::Oid;

use crate::address::Address;
use crate::token::Token;

pub fn connect(address: &Address, token: Token, cancel: Cancel) -> Result<Box<dyn Forge>> {
    let http = http::Http::new(address, token, cancel)?;
    Ok(match address.kind {
        ForgeKind::GitHub => Box::new(github::GitHub::new(http, address)),
        ForgeKind::GitLab => Box::new(gitlab::GitLab::new(http, address)),
        ForgeKind::Gitea => Box::new(gitea::Gitea::new(http, address)),
    })
}

pub trait Forge: Send + Sync {
    fn default_branch(&self) -> Result<String>;
    /// Whose the token is, if it may ask.
    fn own_login(&self) -> Result<Option<String>>;
    fn may_write(&self, user: &User) -> Result<bool>;

    /// The open issues with this label.
    fn issues(&self, label: &str) -> Result<Vec<Issue>>;
    fn is_open(&self, issue: u64) -> Result<bool>;
    /// The open issues that block this one, and its open sub-issues.
    fn blockers(&self, issue: &Issue) -> Result<Vec<Blocker>>;
    fn history(&self, issue: &Issue, label: &str) -> Result<History>;
    /// Who changed the title or the text, and when, on a forge where people without write access can
    /// edit anybody's issue.
    fn edits(&self, _issue: &Issue) -> Result<Vec<(User, Timestamp)>> {
        Ok(Vec::new())
    }
    fn comments(&self, issue: &Issue) -> Result<Vec<Comment>>;

    /// The requests from these branches of the repository itself. Those that are not open may be
    /// missing if they were last changed before `since`.
    fn requests(&self, branches: &[String], since: Timestamp) -> Result<Vec<Request>>;
    fn open(&self, proposal: &Proposal) -> Result<Request>;
    /// Changes what differs. Of the title, that is only the mark of a draft.
    fn update(&self, request: &Request, proposal: &Proposal) -> Result<()>;

    fn threads(&self, request: &Request) -> Result<Vec<Thread>>;
    fn comment(&self, request: &Request, body: &str) -> Result<()>;
    /// For a thread that [takes replies](Thread::reply_to).
    fn reply(&self, request: &Request, thread: &Thread, body: &str) -> Result<()>;
    fn annotate(
        &self,
        request: &Request,
        head: Oid,
        summary: &str,
        notes: &[LineNote],
    ) -> Result<()>;

    /// The latest result of each check on the commit, which is the head of `request` if that is given.
    fn checks(&self, commit: Oid, request: Option<&Request>) -> Result<Vec<Check>>;
    fn set_status(&self, commit: Oid, branch: &str, status: &Check) -> Result<()>;
    /// `None` if the forge does not hold it.
    fn log(&self, commit: Oid, check: &Check) -> Result<Option<String>>;
}

#[derive(Clone, Default)]
pub struct User {
    pub id: i64,
    /// Empty for an account that was deleted.
    pub login: String,
}

pub struct Issue {
    pub number: u64,
    pub title: String,
    pub body: String,
    pub author: User,
    pub updated: Timestamp,
    pub is_confidential: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blocker {
    Here(u64),
    /// The address of another repository's issue.
    Elsewhere(String),
}

pub struct History {
    /// The last time that the label was added, and by whom.
    pub labelled: Option<(User, Timestamp)>,
    /// The last change to the title or the text.
    pub edited: Option<Timestamp>,
}

#[derive(Clone)]
pub struct Request {
    pub number: u64,
    /// GitHub's id for GraphQL.
    pub node: String,
    pub url: String,
    pub author: User,
    pub title: String,
    pub body: String,
    pub state: State,
    pub is_draft: bool,
    pub branch: String,
    pub base: String,
    pub head: Oid,
    /// The commit of the base that ends its work, once it is merged.
    pub merged_as: Option<Oid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Open,
    Merged,
    Closed,
}

/// What a request should be.
pub struct Proposal {
    pub branch: String,
    pub base: String,
    pub title: String,
    pub body: String,
    pub is_draft: bool,
}

#[derive(Clone)]
pub struct Comment {
    /// Unique in its request.
    pub id: String,
    pub author: User,
    pub body: String,
    pub url: String,
}

pub struct Thread {
    /// The forge's id for it. A plain comment, or a review's text, may take no replies.
    pub reply_to: Option<String>,
    /// It is part of a review, and not just talk.
    pub is_review: bool,
    pub is_resolved: bool,
    pub place: Option<Place>,
    /// Oldest first.
    pub comments: Vec<Comment>,
}

impl Thread {
    /// A comment that takes no replies.
    fn of(comment: Comment, is_review: bool) -> Self {
        Self {
            reply_to: None,
            is_review,
            is_resolved: false,
            place: None,
            comments: vec![comment],
        }
    }
}

pub struct Place {
    pub path: String,
    /// `None` for the whole file.
    pub line: Option<u64>,
    /// The line is one that the request deletes.
    pub is_deleted: bool,
    /// The diff up to that line, if the forge gives it.
    pub diff: String,
    /// The commit that the reviewer saw, if the forge gives no diff.
    pub commit: Option<Oid>,
}

/// A comment on a line that the request adds.
pub struct LineNote {
    pub path: String,
    pub line: usize,
    pub body: String,
}

#[derive(Clone)]
pub struct Check {
    pub name: String,
    pub result: CheckResult,
    pub description: String,
    /// The id under which the forge has its log.
    pub job: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CheckResult {
    Passed,
    Failed,
    /// It is running, or was cancelled, skipped or allowed to fail.
    Undecided,
}
