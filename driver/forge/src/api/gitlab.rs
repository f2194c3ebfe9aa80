//! GitLab: the REST API, and GraphQL for an issue's children.

use anyhow::Result;
use base::json::items;
use jiff::Timestamp;
use repo::git::Oid;
use reqwest::Method;
use serde_json::{Value, json};

use super::http::{Fault, Http, REFUSED};
use super::shared::{self, encoded, number, string};
use super::{
    Blocker, Check, CheckResult, Comment, Forge, History, Issue, LineNote, Place, Proposal,
    Request, State, Thread, User,
};
use crate::address::Address;

const DRAFT: &str = "Draft: ";
/// The lowest role that may push.
const DEVELOPER: u64 = 30;
const CHILDREN: &str = "query($path: ID!, $iid: String!, $after: String) { project(fullPath: $path) { workItems(iid: $iid) { nodes { \
    widgets { ... on WorkItemWidgetHierarchy { children(first: 100, after: $after) { \
    pageInfo { hasNextPage endCursor } nodes { iid state webUrl } } } } } } } }";

pub struct GitLab {
    http: Http,
    site: String,
    /// The project's address in the API.
    root: String,
    repository: String,
}

impl GitLab {
    pub fn new(http: Http, address: &Address) -> Self {
        Self {
            http,
            site: address.site().to_owned(),
            root: format!(
                "{}/api/v4/projects/{}",
                address.site(),
                encoded(&address.repository)
            ),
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

    fn notes(&self, issue: &Issue) -> Result<Vec<Value>> {
        self.list(&format!("issues/{}/notes?sort=asc", issue.number))
    }

    fn statuses(&self, commit: Oid) -> Result<Vec<Value>> {
        self.list(&format!("repository/commits/{commit}/statuses"))
    }

    /// A pipeline for merged results runs on a commit of its own. The request's `head_pipeline` may
    /// instead be the one that GitLab makes for the driver's status.
    fn jobs_on_merged_result(&self, head: Oid, request: &Request) -> Result<Vec<Value>> {
        let all = self.list(&format!("merge_requests/{}/pipelines", request.number))?;
        let merged = all.iter().filter(|it| {
            string(&it["ref"]) == format!("refs/merge-requests/{}/merge", request.number)
        });
        let latest = merged.max_by_key(|it| it["id"].as_u64());
        let Some(failed) = latest.filter(|it| it["status"] == "failed") else {
            return Ok(Vec::new());
        };
        // Just after a push, the latest is still that of the work before.
        let sha = encoded(&shared::required(failed, "sha")?);
        let result = Fault::unless(&[404], self.get(&format!("repository/commits/{sha}")))?
            .unwrap_or_default();
        if !items(&result["parent_ids"])
            .iter()
            .any(|it| shared::commit(it) == Some(head))
        {
            return Ok(Vec::new());
        }
        self.list(&format!("pipelines/{}/jobs", number(failed, "id")?))
    }

    fn blocker(&self, number: Option<u64>, url: &Value) -> Blocker {
        let url = string(url);
        let is_here = url
            .to_lowercase()
            .starts_with(&format!("{}/{}/-/", self.site, self.repository).to_lowercase());
        number
            .filter(|_| is_here)
            .map_or(Blocker::Elsewhere(url), Blocker::Here)
    }
}

/// What people wrote. Internal notes are left out, since a job's file is not private.
fn comments(notes: &[Value], page: &str) -> Result<Vec<Comment>> {
    let is_public = |note: &&Value| {
        ["system", "internal", "confidential"]
            .iter()
            .all(|key| note[key] != true)
    };
    let read = |note: &Value| {
        let id = number(note, "id")?;
        Ok(Comment {
            id: format!("note-{id}"),
            author: shared::user(&note["author"]),
            body: string(&note["body"]),
            url: format!("{page}#note_{id}"),
        })
    };
    notes.iter().filter(is_public).map(read).collect()
}

fn request(item: &Value) -> Result<Request> {
    let state = match item["state"].as_str() {
        Some("merged") => State::Merged,
        Some("closed") => State::Closed,
        _ => State::Open,
    };
    // A fast-forward makes no commit of its own.
    let ends = ["merge_commit_sha", "squash_commit_sha", "sha"].iter();
    Ok(Request {
        number: number(item, "iid")?,
        node: String::new(),
        url: shared::required(item, "web_url")?,
        author: shared::user(&item["author"]),
        title: string(&item["title"]),
        body: string(&item["description"]),
        state,
        is_draft: item["draft"] == true,
        branch: shared::required(item, "source_branch")?,
        base: shared::required(item, "target_branch")?,
        head: shared::commit(&item["sha"]).unwrap_or_default(),
        merged_as: ends
            .filter(|_| state == State::Merged)
            .find_map(|key| shared::commit(&item[key])),
    })
}

fn place(position: &Value) -> Option<Place> {
    let new = position["new_line"].as_u64();
    let old = position["old_line"].as_u64();
    Some(Place {
        path: position["new_path"].as_str()?.to_owned(),
        line: new.or(old),
        is_deleted: new.is_none() && old.is_some(),
        diff: String::new(),
        commit: shared::commit(&position["head_sha"]),
    })
}

/// A job of a pipeline, or an outside service's status.
fn check(item: &Value) -> Check {
    Check {
        name: string(&item["name"]),
        result: match item["status"].as_str() {
            Some("success") => CheckResult::Passed,
            Some("failed") if item["allow_failure"] != true => CheckResult::Failed,
            _ => CheckResult::Undecided,
        },
        description: string(&item["description"]),
        job: item["id"].as_u64(),
    }
}

impl Forge for GitLab {
    fn default_branch(&self) -> Result<String> {
        shared::required(&self.http.get(&self.root)?, "default_branch")
    }

    fn own_login(&self) -> Result<Option<String>> {
        Ok(Some(
            shared::user(&self.http.get(&format!("{}/api/v4/user", self.site))?).login,
        ))
    }

    fn may_write(&self, user: &User) -> Result<bool> {
        let member = Fault::unless(&[404], self.get(&format!("members/all/{}", user.id)))?;
        Ok(member.is_some_and(|it| {
            it["state"] == "active" && it["access_level"].as_u64() >= Some(DEVELOPER)
        }))
    }

    fn issues(&self, label: &str) -> Result<Vec<Issue>> {
        let mut listed = self.list(&format!(
            "issues?state=opened&scope=all&labels={}",
            encoded(label)
        ))?;
        // `Any` and `None` are filters, and not labels.
        listed.retain(|it| base::json::strings(&it["labels"]).any(|name| name == label));
        let read = |item: &Value| {
            Ok(Issue {
                number: number(item, "iid")?,
                title: string(&item["title"]),
                body: string(&item["description"]),
                author: shared::user(&item["author"]),
                updated: shared::time(item, "updated_at")?,
                is_confidential: item["confidential"] == true,
            })
        };
        listed.iter().map(read).collect()
    }

    fn is_open(&self, issue: u64) -> Result<bool> {
        let found = Fault::unless(&[404], self.get(&format!("issues/{issue}")))?;
        Ok(found.is_some_and(|it| it["state"] == "opened"))
    }

    fn blockers(&self, issue: &Issue) -> Result<Vec<Blocker>> {
        let links = self.get(&format!("issues/{}/links", issue.number))?;
        let open = items(&links)
            .iter()
            .filter(|it| it["link_type"] == "is_blocked_by" && it["state"] == "opened");
        let mut blockers =
            Vec::from_iter(open.map(|it| self.blocker(it["iid"].as_u64(), &it["web_url"])));
        let variables = json!({"path": self.repository, "iid": issue.number.to_string()});
        let url = format!("{}/api/graphql", self.site);
        let asked = self.http.nodes(&url, CHILDREN, variables, |data| {
            let widgets = items(&data["project"]["workItems"]["nodes"][0]["widgets"]);
            let children = widgets.iter().find_map(|it| it.get("children"));
            children.unwrap_or(&Value::Null)
        });
        // Older releases have no work items.
        let children = Fault::unless(&[404, REFUSED], asked)?.unwrap_or_default();
        let open = children.iter().filter(|it| it["state"] == "OPEN");
        blockers
            .extend(open.map(|it| self.blocker(string(&it["iid"]).parse().ok(), &it["webUrl"])));
        Ok(blockers)
    }

    fn history(&self, issue: &Issue, label: &str) -> Result<History> {
        let events = self.list(&format!("issues/{}/resource_label_events", issue.number))?;
        let labellings = events
            .iter()
            .filter(|it| it["action"] == "add" && shared::is_label(&it["label"], label));
        Ok(History {
            labelled: shared::latest(labellings, "user")?,
            edited: self.edits(issue)?.iter().map(|it| it.1).max(),
        })
    }

    fn edits(&self, issue: &Issue) -> Result<Vec<(User, Timestamp)>> {
        // An edit that also ticks a box leaves only the note "marked the checklist item".
        let says_edit =
            base::pattern!("^(<p>)?(changed the description|changed title|marked the )");
        let is_edit =
            |note: &&Value| note["system"] == true && says_edit.is_match(&string(&note["body"]));
        let read = |note: &Value| {
            Ok((
                shared::user(&note["author"]),
                shared::time(note, "created_at")?,
            ))
        };
        self.notes(issue)?
            .iter()
            .filter(is_edit)
            .map(read)
            .collect()
    }

    fn comments(&self, issue: &Issue) -> Result<Vec<Comment>> {
        comments(&self.notes(issue)?, "")
    }

    fn requests(&self, branches: &[String], _since: Timestamp) -> Result<Vec<Request>> {
        let mut all = Vec::new();
        for branch in branches {
            all.extend(self.list(&format!(
                "merge_requests?state=all&source_branch={}",
                encoded(branch)
            ))?);
        }
        all.retain(|it| it["source_project_id"] == it["target_project_id"]);
        all.iter().map(request).collect()
    }

    fn open(&self, proposal: &Proposal) -> Result<Request> {
        let Proposal {
            branch, base, body, ..
        } = proposal;
        let title = shared::marked_title(&proposal.title, DRAFT, proposal.is_draft);
        let fields = json!({"source_branch": branch, "target_branch": base, "title": title, "description": body});
        request(&self.post("merge_requests", fields)?)
    }

    fn update(&self, request: &Request, proposal: &Proposal) -> Result<()> {
        if let Some(fields) = shared::changes(
            request,
            proposal,
            ["description", "target_branch"],
            Some(DRAFT),
        ) {
            self.http.write(
                Method::PUT,
                &format!("{}/merge_requests/{}", self.root, request.number),
                fields,
            )?;
        }
        Ok(())
    }

    fn threads(&self, request: &Request) -> Result<Vec<Thread>> {
        let read = |discussion: &Value| {
            let first = &discussion["notes"][0];
            // A reply makes a thread of a plain comment.
            Ok(Thread {
                reply_to: Some(shared::required(discussion, "id")?),
                is_review: discussion["individual_note"] == false,
                is_resolved: first["resolved"] == true,
                place: place(&first["position"]),
                comments: comments(items(&discussion["notes"]), &request.url)?,
            })
        };
        self.list(&format!("merge_requests/{}/discussions", request.number))?
            .iter()
            .map(read)
            .collect()
    }

    fn comment(&self, request: &Request, body: &str) -> Result<()> {
        self.post(
            &format!("merge_requests/{}/notes", request.number),
            json!({"body": body}),
        )
        .map(drop)
    }

    fn reply(&self, request: &Request, thread: &Thread, body: &str) -> Result<()> {
        let id = encoded(thread.reply_to.as_deref().unwrap_or_default());
        self.post(
            &format!("merge_requests/{}/discussions/{id}/notes", request.number),
            json!({"body": body}),
        )
        .map(drop)
    }

    fn annotate(
        &self,
        request: &Request,
        head: Oid,
        _summary: &str,
        notes: &[LineNote],
    ) -> Result<()> {
        let path = format!("merge_requests/{}", request.number);
        let diff = self.get(&path)?["diff_refs"].take();
        // GitLab works the diff out some time after a push. The next call posts what this one cannot.
        if shared::commit(&diff["head_sha"]) != Some(head) {
            return Ok(());
        }
        // Releases before 15.7 lack this list.
        let files = Fault::unless(&[404], self.list(&format!("{path}/diffs")))?.unwrap_or_default();
        for note in notes {
            let file = files.iter().find(|it| it["new_path"] == note.path);
            let position = json!({
                "position_type": "text",
                "base_sha": diff["base_sha"],
                "start_sha": diff["start_sha"],
                "head_sha": head,
                "old_path": file.and_then(|it| it["old_path"].as_str()).unwrap_or(&note.path),
                "new_path": note.path,
                "new_line": note.line,
            });
            self.post(
                &format!("{path}/discussions"),
                json!({"body": note.body, "position": position}),
            )?;
        }
        Ok(())
    }

    fn checks(&self, commit: Oid, request: Option<&Request>) -> Result<Vec<Check>> {
        let mut listed = self.statuses(commit)?;
        if let Some(request) = request {
            listed.extend(self.jobs_on_merged_result(commit, request)?);
        }
        // A commit can have several pipelines. The latest job of each name counts.
        listed.sort_by_key(|it| (string(&it["name"]), std::cmp::Reverse(it["id"].as_u64())));
        listed.dedup_by_key(|it| string(&it["name"]));
        Ok(listed.iter().map(check).collect())
    }

    fn set_status(&self, commit: Oid, branch: &str, status: &Check) -> Result<()> {
        let mut fields = shared::status_body(status);
        // Under another ref than CI's, the status would make a new pipeline, and stand for the request alone.
        let all = self.statuses(commit)?;
        let of_ci = all.iter().filter(|it| it["name"] != status.name);
        let refs = of_ci.filter_map(|it| Some((it["id"].as_u64(), it["ref"].as_str()?)));
        let latest = refs
            .filter(|it| it.1 == branch || it.1.starts_with("refs/merge-requests/"))
            .max();
        fields["ref"] = latest.map_or(branch, |it| it.1).into();
        match self.post(&format!("statuses/{commit}"), fields) {
            // GitLab will not change just the words of a status that is pending.
            Err(error) if error.to_string().contains("Cannot transition status") => Ok(()),
            posted => posted.map(drop),
        }
    }

    fn log(&self, _commit: Oid, check: &Check) -> Result<Option<String>> {
        check.job.map_or(Ok(None), |job| {
            self.http.log(&format!("{}/jobs/{job}/trace", self.root))
        })
    }
}
