//! GitHub and GitHub Enterprise: the REST API, and GraphQL for what that lacks.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use jiff::Timestamp;
use repo::git::Oid;
use reqwest::Method;
use serde_json::{Value, json};

use super::http::{Fault, Http, REFUSED};
use super::shared::{self, encoded, number, string};
use super::{
    Blocker, Check, CheckResult, Comment, Forge, History, Issue, LineNote, Place, Proposal,
    Request, Thread, User,
};
use crate::address::Address;

const LAST_EDIT: &str = "query($owner: String!, $name: String!, $number: Int!) { \
    repository(owner: $owner, name: $name) { issue(number: $number) { lastEditedAt } } }";
const THREADS: &str = "query($owner: String!, $name: String!, $number: Int!, $after: String) { \
    repository(owner: $owner, name: $name) { pullRequest(number: $number) { reviewThreads(first: 100, after: $after) { \
    pageInfo { hasNextPage endCursor } nodes { isResolved comments(first: 1) { nodes { fullDatabaseId } } } } } } }";
const TO_READY: &str = "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { clientMutationId } }";
const TO_DRAFT: &str = "mutation($id: ID!) { convertPullRequestToDraft(input: {pullRequestId: $id}) { clientMutationId } }";

pub struct GitHub {
    http: Http,
    api: String,
    graphql: String,
    /// The repository's address in the API.
    root: String,
    owner: String,
    name: String,
}

impl GitHub {
    pub fn new(http: Http, address: &Address) -> Self {
        let (api, graphql) = if let Some(host) = address.github_cloud() {
            (
                format!("https://api.{host}"),
                format!("https://api.{host}/graphql"),
            )
        } else {
            (
                format!("{}/api/v3", address.site()),
                format!("{}/api/graphql", address.site()),
            )
        };
        let (owner, name) = address.repository.split_once('/').unwrap_or_default();
        Self {
            http,
            root: format!("{api}/repos/{}", shared::encoded_path(&address.repository)),
            api,
            graphql,
            owner: owner.to_owned(),
            name: name.to_owned(),
        }
    }

    fn list(&self, path: &str) -> Result<Vec<Value>> {
        self.http.list(&format!("{}/{path}", self.root))
    }

    fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.http.post(&format!("{}/{path}", self.root), body)
    }

    fn comments_on(&self, number: u64) -> Result<Vec<Comment>> {
        let listed = self.list(&format!("issues/{number}/comments"))?;
        listed
            .iter()
            .map(|it| shared::comment("comment", it))
            .collect()
    }

    /// The ids of the first comments of resolved threads.
    fn resolved(&self, request: &Request) -> Result<HashSet<String>> {
        let variables = json!({"owner": self.owner, "name": self.name, "number": request.number});
        let threads = self.http.nodes(&self.graphql, THREADS, variables, |data| {
            &data["repository"]["pullRequest"]["reviewThreads"]
        })?;
        let done = threads.iter().filter(|it| it["isResolved"] == true);
        Ok(done
            .map(|it| string(&it["comments"]["nodes"][0]["fullDatabaseId"]))
            .collect())
    }

    fn line_threads(&self, request: &Request, unsent: &[&Value]) -> Result<Vec<Thread>> {
        let mut listed = self.list(&format!("pulls/{}/comments", request.number))?;
        listed.retain(|it| !unsent.contains(&&it["pull_request_review_id"]));
        let resolved = if listed.is_empty() {
            HashSet::new()
        } else {
            self.resolved(request)?
        };
        let mut threads = BTreeMap::new();
        for item in &listed {
            let first = number(item, "in_reply_to_id").or_else(|_| number(item, "id"))?;
            let thread = threads.entry(first).or_insert_with(|| Thread {
                reply_to: Some(first.to_string()),
                is_review: true,
                is_resolved: resolved.contains(&first.to_string()),
                place: Some(Place {
                    path: string(&item["path"]),
                    line: item["line"].as_u64().or(item["original_line"].as_u64()),
                    is_deleted: item["side"] == "LEFT",
                    diff: string(&item["diff_hunk"]),
                    commit: None,
                }),
                comments: Vec::new(),
            });
            thread.comments.push(shared::comment("line", item)?);
        }
        Ok(threads.into_values().collect())
    }
}

impl Forge for GitHub {
    fn default_branch(&self) -> Result<String> {
        shared::required(&self.http.get(&self.root)?, "default_branch")
    }

    fn own_login(&self) -> Result<Option<String>> {
        let account = Fault::unless(&[403], self.http.get(&format!("{}/user", self.api)))?;
        Ok(account.map(|it| shared::user(&it).login))
    }

    fn may_write(&self, user: &User) -> Result<bool> {
        let url = format!(
            "{}/collaborators/{}/permission",
            self.root,
            encoded(&user.login)
        );
        let found = Fault::unless(&[404], self.http.get(&url))?.unwrap_or_default();
        Ok(matches!(
            found["permission"].as_str(),
            Some("admin" | "write")
        ))
    }

    fn issues(&self, label: &str) -> Result<Vec<Issue>> {
        shared::issues(
            &self.list(&format!("issues?state=open&labels={}", encoded(label)))?,
            label,
        )
    }

    fn is_open(&self, issue: u64) -> Result<bool> {
        let found = Fault::unless(
            &[404, 410],
            self.http.get(&format!("{}/issues/{issue}", self.root)),
        )?;
        Ok(found.is_some_and(|it| it["state"] == "open"))
    }

    fn blockers(&self, issue: &Issue) -> Result<Vec<Blocker>> {
        let mut blockers = Vec::new();
        for relation in ["dependencies/blocked_by", "sub_issues"] {
            // Older releases of GitHub Enterprise have neither.
            let listed = Fault::unless(
                &[404],
                self.list(&format!("issues/{}/{relation}", issue.number)),
            )?;
            for other in listed.iter().flatten().filter(|it| it["state"] == "open") {
                blockers.push(
                    if string(&other["repository_url"]).eq_ignore_ascii_case(&self.root) {
                        Blocker::Here(number(other, "number")?)
                    } else {
                        Blocker::Elsewhere(string(&other["html_url"]))
                    },
                );
            }
        }
        Ok(blockers)
    }

    fn history(&self, issue: &Issue, label: &str) -> Result<History> {
        let events = self.list(&format!("issues/{}/events", issue.number))?;
        let labellings = events
            .iter()
            .filter(|it| it["event"] == "labeled" && shared::is_label(&it["label"], label));
        let renamed = shared::latest(events.iter().filter(|it| it["event"] == "renamed"), "actor")?;
        let variables = json!({"owner": self.owner, "name": self.name, "number": issue.number});
        let data = self.http.graphql(&self.graphql, LAST_EDIT, variables)?;
        let found = &data["repository"]["issue"];
        let edited = match found.get("lastEditedAt") {
            Some(Value::Null) => None,
            _ => Some(shared::time(found, "lastEditedAt")?),
        };
        Ok(History {
            labelled: shared::latest(labellings, "actor")?,
            edited: edited.max(renamed.map(|it| it.1)),
        })
    }

    fn comments(&self, issue: &Issue) -> Result<Vec<Comment>> {
        self.comments_on(issue.number)
    }

    fn requests(&self, branches: &[String], _since: Timestamp) -> Result<Vec<Request>> {
        let mut pulls = Vec::new();
        for branch in branches {
            let head = encoded(&format!("{}:{branch}", self.owner));
            let listed = self
                .list(&format!("pulls?state=all&head={head}"))?
                .into_iter();
            pulls.extend(
                listed.filter(|it| it["head"]["ref"] == **branch && !shared::is_from_a_fork(it)),
            );
        }
        pulls.iter().map(shared::request).collect()
    }

    fn open(&self, proposal: &Proposal) -> Result<Request> {
        let Proposal {
            branch,
            base,
            title,
            body,
            ..
        } = proposal;
        let send = |draft| {
            self.post(
                "pulls",
                json!({"head": branch, "base": base, "title": title, "body": body, "draft": draft}),
            )
        };
        let opened = match send(proposal.is_draft) {
            // Some plans have no drafts in private repositories. The text and the status still say so.
            Err(error)
                if error
                    .to_string()
                    .contains("Draft pull requests are not supported") =>
            {
                send(false)
            }
            opened => opened,
        };
        shared::request(&opened?)
    }

    fn update(&self, request: &Request, proposal: &Proposal) -> Result<()> {
        if let Some(fields) = shared::changes(request, proposal, ["body", "base"], None) {
            self.http.write(
                Method::PATCH,
                &format!("{}/pulls/{}", self.root, request.number),
                fields,
            )?;
        }
        let change = |mutation| {
            self.http
                .graphql(&self.graphql, mutation, json!({"id": request.node}))
        };
        match (request.is_draft, proposal.is_draft) {
            (true, false) => change(TO_READY).map(drop),
            (false, true) => Fault::unless(&[REFUSED], change(TO_DRAFT)).map(drop),
            _ => Ok(()),
        }
    }

    fn threads(&self, request: &Request) -> Result<Vec<Thread>> {
        let reviews = self.list(&format!("pulls/{}/reviews", request.number))?;
        // The token's owner sees the review that they are still writing.
        let unsent = reviews.iter().filter(|it| it["state"] == "PENDING");
        let mut threads =
            self.line_threads(request, &Vec::from_iter(unsent.map(|it| &it["id"])))?;
        for review in &reviews {
            if matches!(
                review["state"].as_str(),
                Some("CHANGES_REQUESTED" | "COMMENTED")
            ) {
                threads.push(Thread::of(shared::comment("review", review)?, true));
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

    fn reply(&self, request: &Request, thread: &Thread, body: &str) -> Result<()> {
        let first = thread.reply_to.as_deref().unwrap_or_default();
        self.post(
            &format!("pulls/{}/comments/{first}/replies", request.number),
            json!({"body": body}),
        )
        .map(drop)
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
            .map(|it| json!({"path": it.path, "line": it.line, "side": "RIGHT", "body": it.body}));
        let review = json!({"commit_id": head, "event": "COMMENT", "body": summary, "comments": Vec::from_iter(comments)});
        self.post(&format!("pulls/{}/reviews", request.number), review)
            .map(drop)
    }

    fn checks(&self, commit: Oid, _request: Option<&Request>) -> Result<Vec<Check>> {
        let list = |path, pointer| {
            self.http.pages(
                &format!("{}/commits/{commit}/{path}", self.root),
                pointer,
                |_| true,
            )
        };
        let mut checks = Vec::from_iter(
            list("status", "/statuses")?
                .iter()
                .map(|it| shared::status(it, "state")),
        );
        for run in list("check-runs", "/check_runs")? {
            let output = ["title", "summary", "text"].map(|key| string(&run["output"][key]));
            checks.push(Check {
                name: string(&run["name"]),
                result: match run["conclusion"].as_str() {
                    Some("success") => CheckResult::Passed,
                    Some("failure" | "timed_out") => CheckResult::Failed,
                    _ => CheckResult::Undecided,
                },
                description: output.join("\n").trim().to_owned(),
                job: run["id"]
                    .as_u64()
                    .filter(|_| run["app"]["slug"] == "github-actions"),
            });
        }
        Ok(checks)
    }

    fn set_status(&self, commit: Oid, _branch: &str, status: &Check) -> Result<()> {
        self.post(&format!("statuses/{commit}"), shared::status_body(status))
            .map(drop)
    }

    fn log(&self, _commit: Oid, check: &Check) -> Result<Option<String>> {
        check.job.map_or(Ok(None), |job| {
            self.http
                .log(&format!("{}/actions/jobs/{job}/logs", self.root))
        })
    }
}
