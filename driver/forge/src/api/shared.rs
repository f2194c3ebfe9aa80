//! Reading a forge's JSON, and the forms that Gitea has taken over from GitHub.

use anyhow::{Context, Result};
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use repo::git::Oid;
use serde_json::{Map, Value};

use super::{Check, CheckResult, Comment, Issue, Proposal, Request, State, User};

/// One part of a URL's path or query.
pub fn encoded(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, RESERVED).to_string()
}

pub fn encoded_path(path: &str) -> String {
    Vec::from_iter(path.split('/').map(encoded)).join("/")
}

/// Empty for a value that is null or missing.
pub fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn lacks(key: &str) -> String {
    format!("the forge's answer has no \"{key}\" of the form that its API describes")
}

pub fn required(item: &Value, key: &str) -> Result<String> {
    item[key]
        .as_str()
        .map(String::from)
        .with_context(|| lacks(key))
}

pub fn number(item: &Value, key: &str) -> Result<u64> {
    item[key].as_u64().with_context(|| lacks(key))
}

pub fn time(item: &Value, key: &str) -> Result<Timestamp> {
    required(item, key)?.parse().with_context(|| lacks(key))
}

pub fn commit(value: &Value) -> Option<Oid> {
    value.as_str()?.parse().ok()
}

pub fn user(account: &Value) -> User {
    User {
        id: account["id"].as_i64().unwrap_or_default(),
        login: string(account.get("login").unwrap_or(&account["username"])),
    }
}

pub fn is_label(label: &Value, name: &str) -> bool {
    string(&label["name"]).to_lowercase() == name.to_lowercase()
}

/// The latest `created_at` of these events, with the account under `key`.
pub fn latest<'a>(
    events: impl Iterator<Item = &'a Value>,
    key: &str,
) -> Result<Option<(User, Timestamp)>> {
    let dated = events.map(|event| Ok((user(&event[key]), time(event, "created_at")?)));
    Ok(dated
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .max_by_key(|it| it.1))
}

/// Gitea lists every issue for a label that it does not know, and both list pull requests too.
pub fn issues(listed: &[Value], label: &str) -> Result<Vec<Issue>> {
    let has_label = |it: &&Value| {
        base::json::items(&it["labels"])
            .iter()
            .any(|it| is_label(it, label))
    };
    let issues = listed
        .iter()
        .filter(|it| it["pull_request"].is_null())
        .filter(has_label);
    let read = |item: &Value| {
        Ok(Issue {
            number: number(item, "number")?,
            title: string(&item["title"]),
            body: string(&item["body"]),
            author: user(&item["user"]),
            updated: time(item, "updated_at")?,
            is_confidential: false,
        })
    };
    issues.map(read).collect()
}

/// Each `kind` of comment is numbered by itself.
pub fn comment(kind: &str, item: &Value) -> Result<Comment> {
    Ok(Comment {
        id: format!("{kind}-{}", number(item, "id")?),
        author: user(&item["user"]),
        body: string(&item["body"]),
        url: string(&item["html_url"]),
    })
}

pub fn is_from_a_fork(pull: &Value) -> bool {
    pull["head"]["repo"]["id"] != pull["base"]["repo"]["id"]
}

pub fn request(pull: &Value) -> Result<Request> {
    let state = match pull["state"].as_str() {
        Some("open") => State::Open,
        _ if pull["merged_at"].is_string() => State::Merged,
        _ => State::Closed,
    };
    Ok(Request {
        number: number(pull, "number")?,
        node: string(&pull["node_id"]),
        url: required(pull, "html_url")?,
        author: user(&pull["user"]),
        title: string(&pull["title"]),
        body: string(&pull["body"]),
        state,
        is_draft: pull["draft"] == true,
        branch: required(&pull["head"], "ref")?,
        base: required(&pull["base"], "ref")?,
        head: commit(&pull["head"]["sha"]).unwrap_or_default(),
        merged_as: commit(&pull["merge_commit_sha"]).filter(|_| state == State::Merged),
    })
}

/// A commit status, with its result under `key`.
pub fn status(item: &Value, key: &str) -> Check {
    Check {
        name: string(&item["context"]),
        result: match item[key].as_str() {
            Some("success") => CheckResult::Passed,
            Some("failure" | "error") => CheckResult::Failed,
            _ => CheckResult::Undecided,
        },
        description: string(&item["description"]),
        job: None,
    }
}

/// The driver never fails a commit: what it has not checked is pending.
pub fn status_body(status: &Check) -> Value {
    let state = if status.result == CheckResult::Passed {
        "success"
    } else {
        "pending"
    };
    serde_json::json!({"state": state, "context": status.name, "description": status.description})
}

/// `title` with `mark` before it for a draft, and with no such mark otherwise.
pub fn marked_title(title: &str, mark: &str, is_draft: bool) -> String {
    let marks = base::pattern!(r"(?i)^(\s*(draft:|wip:|\[draft\]|\[wip\]|\(draft\)))*\s*");
    let mark = if is_draft { mark } else { "" };
    format!("{mark}{}", marks.replace(title, ""))
}

/// The fields to send so that the request becomes the proposal, under the forge's `names` for the
/// text and the base. With a `mark`, the title says whether it is a draft.
pub fn changes(
    request: &Request,
    proposal: &Proposal,
    names: [&str; 2],
    mark: Option<&str>,
) -> Option<Value> {
    let mut fields = Map::new();
    if base::text::unix_line_ends(&request.body).trim() != proposal.body.trim() {
        fields.insert(names[0].into(), proposal.body.as_str().into());
    }
    if request.base != proposal.base {
        fields.insert(names[1].into(), proposal.base.as_str().into());
    }
    if let Some(mark) = mark.filter(|_| request.is_draft != proposal.is_draft) {
        fields.insert(
            "title".into(),
            marked_title(&request.title, mark, proposal.is_draft).into(),
        );
    }
    (!fields.is_empty()).then(|| fields.into())
}
