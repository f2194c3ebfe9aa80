//! Gitea, and Forgejo, which has the same API.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use base::exit::Refusal;
use base::json::items;
use jiff::{SignedDuration, Timestamp};
use repo::git::Oid;
use reqwest::Method;
use serde_json::{Value, json};

use super::http::{Fault, Http};
use super::shared::{self, encoded, number, string};
use super::{
    Blocker, Check, Comment, Forge, History, Issue, LineNote, Place, Proposal, Request, Thread,
    User,
};
use crate::address::Address;

const DRAFT: &str = "WIP: ";

pub struct Gitea {
    http: Http,
    api: String,
    /// The repository's address in the API, and that of its pages.
    root: String,
    pages: String,
    repository: String,
}

impl Gitea {
    pub fn new(http: Http, address: &Address) -> Self {
        let api = format!("{}/api/v1", address.site());
        let path = shared::encoded_path(&address.repository);
        Self {
            http,
            root: format!("{api}/repos/{path}"),
            pages: format!("{}/{path}", address.site()),
            api,
            repository: address.repository.clone(),
        }
    }

    fn get(&self, path: &str) -> Result<Value> {
        self.http.get(&format!("{}/{path}", self.root))
    }

    fn list(&self, path: &str) -> Result<Vec<Value>> {
        self.http.list(&format!("{}/{path}", self.root))
    }

    fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.http.post(&format!("{}/{path}", self.root), body)
    }

    fn comments_on(&self, number: u64) -> Result<Vec<Comment>> {
        let listed = self.get(&format!("issues/{number}/comments"))?;
        items(&listed)
            .iter()
            .map(|it| shared::comment("comment", it))
            .collect()
    }

    /// The API does not say when an issue's text was edited, but a public repository's pages do.
    /// Failing that, any change to the issue counts, but for one in the second of the labelling.
    fn last_edit(&self, issue: &Issue) -> Option<Timestamp> {
        let url = format!(
            "{}/issues/{}/content-history/list?comment_id=0",
            self.pages, issue.number
        );
        let time_of = |version: &Value| {
            let found = base::pattern!(r#"<relative-time [^>]*datetime="([^"]+)""#)
                .captures(version["name"].as_str()?)?;
            found[1].parse::<Timestamp>().ok()
        };
        let page = self.http.get(&url).unwrap_or_default();
        let versions = match page.get("results") {
            Some(versions) => items(versions)
                .iter()
                .map(time_of)
                .collect::<Option<Vec<_>>>(),
            None => None,
        };
        match versions {
            Some(times) if times.len() < 2 => None,
            Some(times) => times.into_iter().max(),
            None => Some(issue.updated - SignedDuration::from_millis(1)),
        }
    }

    fn review(&self, request: &Request, head: Oid, body: &str, comments: Vec<Value>) -> Result<()> {
        let review =
            json!({"commit_id": head, "event": "COMMENT", "body": body, "comments": comments});
        self.post(&format!("pulls/{}/reviews", request.number), review)
            .map(drop)
    }

    /// A reply that is written in the browser joins the review of the comment that it answers.
    fn line_threads(&self, request: &Request, review: &Value) -> Result<Vec<Thread>> {
        let listed = self.get(&format!(
            "pulls/{}/reviews/{}/comments",
            request.number,
            number(review, "id")?
        ))?;
        let mut listed = Vec::from_iter(items(&listed));
        listed.sort_by_key(|it| it["id"].as_u64());
        let mut threads = BTreeMap::new();
        for item in listed {
            let [new, old] = ["position", "original_position"]
                .map(|key| item[key].as_u64().filter(|line| *line > 0));
            let path = string(&item["path"]);
            let comment = shared::comment("line", item)?;
            let thread = threads
                .entry((path.clone(), new, old))
                .or_insert_with(|| Thread {
                    reply_to: Some(comment.id.clone()),
                    is_review: true,
                    is_resolved: !item["resolver"].is_null(),
                    place: Some(Place {
                        path,
                        line: new.or(old),
                        is_deleted: new.is_none(),
                        diff: string(&item["diff_hunk"]),
                        commit: None,
                    }),
                    comments: Vec::new(),
                });
            thread.comments.push(comment);
        }
        Ok(threads.into_values().collect())
    }
}

/// Once a branch is deleted, only `label` has its name.
fn request(pull: &Value) -> Result<Request> {
    let request = shared::request(pull)?;
    Ok(Request {
        branch: string(&pull["head"]["label"]),
        is_draft: shared::marked_title(&request.title, DRAFT, false) != request.title.trim_start(),
        ..request
    })
}

impl Forge for Gitea {
    fn default_branch(&self) -> Result<String> {
        shared::required(&self.http.get(&self.root)?, "default_branch")
    }

    fn own_login(&self) -> Result<Option<String>> {
        let account = Fault::unless(&[403], self.http.get(&format!("{}/user", self.api)))?;
        Ok(account.map(|it| shared::user(&it).login))
    }

    fn may_write(&self, user: &User) -> Result<bool> {
        let writes = |mode: &Value| matches!(mode.as_str(), Some("write" | "admin" | "owner"));
        let asked = self.get(&format!(
            "collaborators/{}/permission",
            encoded(&user.login)
        ));
        if let Some(found) = Fault::unless(&[403, 404], asked)? {
            return Ok(writes(&found["permission"]));
        }
        // Only an admin may ask that. The assignees are the writers, and the members of most teams.
        if !items(&self.get("assignees")?)
            .iter()
            .any(|it| it["id"] == user.id)
        {
            return Ok(false);
        }
        let teams = Fault::unless(&[405], self.get("teams"))?.unwrap_or_default();
        if !items(&teams)
            .iter()
            .all(|it| writes(&it["units_map"]["repo.code"]))
        {
            bail!(Refusal::needs_person(
                format!(
                    "Gitea does not tell this token whether {} may write to {}",
                    user.login, self.repository
                ),
                "make the token's owner an admin of the repository"
            ));
        }
        Ok(true)
    }

    fn issues(&self, label: &str) -> Result<Vec<Issue>> {
        shared::issues(
            &self.list(&format!(
                "issues?state=open&type=issues&labels={}",
                encoded(label)
            ))?,
            label,
        )
    }

    fn is_open(&self, issue: u64) -> Result<bool> {
        let found = Fault::unless(&[404], self.get(&format!("issues/{issue}")))?;
        Ok(found.is_some_and(|it| it["state"] == "open"))
    }

    fn blockers(&self, issue: &Issue) -> Result<Vec<Blocker>> {
        // A repository can have dependencies turned off.
        let listed = Fault::unless(
            &[404],
            self.list(&format!("issues/{}/dependencies", issue.number)),
        )?;
        let read = |other: &Value| {
            Ok(
                if string(&other["repository"]["full_name"]).eq_ignore_ascii_case(&self.repository)
                {
                    Blocker::Here(number(other, "number")?)
                } else {
                    Blocker::Elsewhere(string(&other["html_url"]))
                },
            )
        };
        listed
            .iter()
            .flatten()
            .filter(|it| it["state"] == "open")
            .map(read)
            .collect()
    }

    fn history(&self, issue: &Issue, label: &str) -> Result<History> {
        let timeline = self.get(&format!("issues/{}/timeline", issue.number))?;
        let events = || items(&timeline).iter();
        // The text is "1" where a label was added, and empty where it was removed.
        let labellings = events().filter(|it| {
            it["type"] == "label" && it["body"] == "1" && shared::is_label(&it["label"], label)
        });
        let renamed = shared::latest(events().filter(|it| it["type"] == "change_title"), "user")?;
        Ok(History {
            labelled: shared::latest(labellings, "user")?,
            edited: self.last_edit(issue).max(renamed.map(|it| it.1)),
        })
    }

    fn comments(&self, issue: &Issue) -> Result<Vec<Comment>> {
        self.comments_on(issue.number)
    }

    /// The API cannot list by branch.
    fn requests(&self, branches: &[String], since: Timestamp) -> Result<Vec<Request>> {
        let mut pulls = self.list("pulls?state=open")?;
        let is_recent = |pull: &Value| shared::time(pull, "updated_at").is_ok_and(|at| at >= since);
        pulls.extend(self.http.pages(
            &format!("{}/pulls?state=closed&sort=recentupdate", self.root),
            "",
            is_recent,
        )?);
        pulls.retain(|it| {
            branches.contains(&string(&it["head"]["label"])) && !shared::is_from_a_fork(it)
        });
        pulls.iter().map(request).collect()
    }

    fn open(&self, proposal: &Proposal) -> Result<Request> {
        let Proposal {
            branch, base, body, ..
        } = proposal;
        let title = shared::marked_title(&proposal.title, DRAFT, proposal.is_draft);
        request(&self.post(
            "pulls",
            json!({"head": branch, "base": base, "title": title, "body": body}),
        )?)
    }

    fn update(&self, request: &Request, proposal: &Proposal) -> Result<()> {
        if let Some(fields) = shared::changes(request, proposal, ["body", "base"], Some(DRAFT)) {
            self.http.write(
                Method::PATCH,
                &format!("{}/pulls/{}", self.root, request.number),
                fields,
            )?;
        }
        Ok(())
    }

    fn threads(&self, request: &Request) -> Result<Vec<Thread>> {
        let mut threads = Vec::new();
        for review in self.list(&format!("pulls/{}/reviews", request.number))? {
            if review["state"] != "PENDING" && review["comments_count"] != 0 {
                threads.extend(self.line_threads(request, &review)?);
            }
            if matches!(
                review["state"].as_str(),
                Some("REQUEST_CHANGES" | "COMMENT")
            ) {
                // Gitea itself dismisses a request for changes when its author reviews again.
                threads.push(Thread::of(shared::comment("review", &review)?, true));
            }
        }
        threads.extend(
            self.comments_on(request.number)?
                .into_iter()
                .map(|it| Thread::of(it, false)),
        );
        Ok(threads)
    }

    fn comment(&self, request: &Request, body: &str) -> Result<()> {
        self.post(
            &format!("issues/{}/comments", request.number),
            json!({"body": body}),
        )
        .map(drop)
    }

    /// The API has no replies. A comment on the same line is shown in the same place.
    fn reply(&self, request: &Request, thread: &Thread, body: &str) -> Result<()> {
        let Some(place) = &thread.place else {
            return self.comment(request, body);
        };
        let side = if place.is_deleted {
            "old_position"
        } else {
            "new_position"
        };
        self.review(
            request,
            request.head,
            "",
            vec![json!({"path": place.path, side: place.line, "body": body})],
        )
    }

    fn annotate(
        &self,
        request: &Request,
        head: Oid,
        summary: &str,
        notes: &[LineNote],
    ) -> Result<()> {
        let comments = notes
            .iter()
            .map(|it| json!({"path": it.path, "new_position": it.line, "body": it.body}));
        self.review(request, head, summary, comments.collect())
    }

    fn checks(&self, commit: Oid, _request: Option<&Request>) -> Result<Vec<Check>> {
        let listed = self.http.pages(
            &format!("{}/commits/{commit}/status", self.root),
            "/statuses",
            |_| true,
        )?;
        Ok(listed
            .iter()
            .map(|it| shared::status(it, "status"))
            .collect())
    }

    fn set_status(&self, commit: Oid, _branch: &str, status: &Check) -> Result<()> {
        self.post(&format!("statuses/{commit}"), shared::status_body(status))
            .map(drop)
    }

    /// Gitea Actions names a status `WORKFLOW / JOB (EVENT)`.
    fn log(&self, commit: Oid, check: &Check) -> Result<Option<String>> {
        let list = |path: String, key: &str| {
            let page = Fault::unless(&[403, 404], self.get(&path))?.unwrap_or_default();
            anyhow::Ok(items(&page[key]).to_vec())
        };
        for run in list(format!("actions/runs?head_sha={commit}"), "workflow_runs")? {
            let jobs = list(format!("actions/runs/{}/jobs", number(&run, "id")?), "jobs")?;
            let is_meant = |job: &&Value| {
                job["conclusion"] == "failure"
                    && check
                        .name
                        .contains(&format!("/ {} (", string(&job["name"])))
            };
            if let Some(job) = jobs.iter().find(is_meant) {
                return self.http.log(&format!(
                    "{}/actions/jobs/{}/logs",
                    self.root,
                    number(job, "id")?
                ));
            }
        }
        Ok(None)
    }
}
