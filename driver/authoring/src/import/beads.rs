//! The `issues.jsonl` that beads exports.

use std::collections::{BTreeSet, HashMap, HashSet};

use checkpoints::job::Status;
use jiff::Timestamp;
use job::names::slug;

use super::record::{BadValue, Record};
use super::tasks::{ImportedTask, Sequencing, TaskList};

struct Issue {
    task: ImportedTask,
    /// An epic: it groups work, and is not work itself.
    container: bool,
    /// The tracker marks the issue as blocked, which an open blocker may explain.
    said_blocked: bool,
    priority: f64,
    created: Option<Timestamp>,
    updated: Option<Timestamp>,
    parents: Vec<String>,
    blockers: Vec<String>,
    waits_for_children_of: Vec<String>,
}

pub fn read(rows: Vec<Record>) -> Result<TaskList, BadValue> {
    let mut list = TaskList::new("beads export", "issue", Sequencing::Graph);
    let mut issues: Vec<Issue> = Vec::new();
    let mut places: HashMap<String, usize> = HashMap::new();
    for row in rows {
        let Some(issue) = issue(row, &mut list)? else {
            continue;
        };
        let place = *places.entry(issue.task.id.clone()).or_insert(issues.len());
        let Some(earlier) = issues.get_mut(place) else {
            issues.push(issue);
            continue;
        };
        let remark = "issues that stand on several lines were read from the newest";
        list.remark(remark, &issue.task.id);
        if issue.updated >= earlier.updated {
            *earlier = issue;
        }
    }
    issues.sort_by(|a, b| (a.priority.total_cmp(&b.priority)).then(a.created.cmp(&b.created)));

    let family = Family::of(&issues);
    for issue in &issues {
        let id = &issue.task.id;
        let remark = match (issue.container, family.children.contains_key(id.as_str())) {
            (false, _) => {
                list.tasks.push(family.task(issue));
                continue;
            }
            (true, true) => "epics are not units; their text is in their issues' briefs",
            (true, false) => "epics with no issues were left out",
        };
        list.remark(remark, id);
    }
    Ok(list)
}

/// `None` for a row that is not work.
fn issue(mut row: Record, list: &mut TaskList) -> Result<Option<Issue>, BadValue> {
    let id = row.text("id");
    let [class, kind, word] = ["_type", "issue_type", "status"]
        .map(|key| row.text(key).unwrap_or_default().to_lowercase());
    let mut is_work = matches!(&*class, "" | "issue")
        && kind != "message"
        && !matches!(&*word, "tombstone" | "pinned");
    for key in ["is_template", "ephemeral", "wisp"] {
        is_work &= row.flag(key)? != Some(true);
    }
    if !is_work {
        let remark = "deleted, pinned, template, ephemeral, message and memory rows were left out";
        let name = id.or_else(|| row.text("key")).unwrap_or(class);
        list.remark(remark, &name);
        return Ok(None);
    }
    let [created, updated] = ["created_at", "updated_at"].map(|key| {
        let time = row.text(key)?;
        list.bookkeeping.insert(key.into());
        time.parse().ok()
    });
    let priority = row.rank("priority").unwrap_or(2.0);
    let edges = row.records("dependencies")?;
    let (title, brief) = row.into_brief(&mut list.bookkeeping)?;
    let id = id.unwrap_or_else(|| slug(&title));
    let said_blocked = word == "blocked";
    let status = match list.status(&id, Some(word)) {
        // A beads gate waits for an outside event, which no agent can bring about.
        Status::Todo if kind == "gate" => Status::Blocked,
        status => status,
    };
    let mut issue = Issue {
        task: ImportedTask::new(id, &title, brief, status),
        container: matches!(&*kind, "epic" | "molecule"),
        said_blocked,
        priority,
        created,
        updated,
        parents: Vec::new(),
        blockers: Vec::new(),
        waits_for_children_of: Vec::new(),
    };
    for edge in edges {
        issue.link(edge)?;
    }
    Ok(Some(issue))
}

impl Issue {
    fn link(&mut self, mut edge: Record) -> Result<(), BadValue> {
        // `bd show --json` writes the other issue itself in place of an edge.
        let Some(other) = edge.text("depends_on_id").or_else(|| edge.text("id")) else {
            let what = "this dependency names no issue";
            return Err(BadValue::new(&edge.at, what, "give it a `depends_on_id`"));
        };
        let kind = edge.text("type").or_else(|| edge.text("dependency_type"));
        let kind = kind.map(|kind| kind.to_lowercase().replace('_', "-"));
        match kind.as_deref().unwrap_or("blocks") {
            "blocks" | "blocked-by" => self.blockers.push(other),
            "parent-child" => self.parents.push(other),
            "waits-for" => self.waits_for_children_of.push(other),
            "conditional-blocks" if !self.task.status.is_terminal() => {
                let what = format!(
                    "{} runs only if {other} fails (conditional-blocks), which a job cannot say",
                    self.task.id
                );
                let fix = "remove that dependency or close the issue, then export again";
                return Err(BadValue::new(&edge.at, what, fix));
            }
            kind => self
                .task
                .brief
                .push_str(&format!("\n\nLink: {kind} {other}")),
        }
        Ok(())
    }
}

struct Family<'a> {
    by_id: HashMap<&'a str, &'a Issue>,
    children: HashMap<&'a str, Vec<&'a str>>,
    /// For each open parent, the blockers that hold up the issues below it.
    passed_down: HashMap<&'a str, Vec<&'a str>>,
}

impl<'a> Family<'a> {
    fn of(issues: &'a [Issue]) -> Self {
        let mut children: HashMap<&str, Vec<&str>> = HashMap::new();
        for issue in issues {
            for parent in &issue.parents {
                children.entry(parent).or_default().push(&issue.task.id);
            }
        }
        let by_id = issues
            .iter()
            .map(|issue| (&*issue.task.id, issue))
            .collect();
        let mut family = Self {
            by_id,
            children,
            passed_down: HashMap::new(),
        };
        for issue in issues
            .iter()
            .filter(|it| !it.blockers.is_empty() && !it.task.status.is_terminal())
        {
            // An epic often lists its own issues as its blockers.
            let below = family.closure([&*issue.task.id], |member| {
                family.children_of(&member.task.id).collect()
            });
            let below: HashSet<&str> = below.into_iter().map(|member| &*member.task.id).collect();
            let outside = issue
                .blockers
                .iter()
                .map(String::as_str)
                .filter(|id| !below.contains(id));
            family.passed_down.insert(&issue.task.id, outside.collect());
        }
        family
    }

    fn children_of(&self, id: &str) -> impl Iterator<Item = &'a str> {
        self.children.get(id).into_iter().flatten().copied()
    }

    /// Every issue that `next` leads to from `start`, those included.
    fn closure(
        &self,
        start: impl IntoIterator<Item = &'a str>,
        next: impl Fn(&'a Issue) -> Vec<&'a str>,
    ) -> Vec<&'a Issue> {
        let mut found = Vec::new();
        let mut seen = BTreeSet::new();
        let mut stack: Vec<&str> = start.into_iter().collect();
        while let Some(id) = stack.pop() {
            if let Some(&issue) = self.by_id.get(id)
                && seen.insert(id)
            {
                found.push(issue);
                stack.extend(next(issue));
            }
        }
        found
    }

    fn task(&self, issue: &'a Issue) -> ImportedTask {
        let ids = |ids: &'a [String]| ids.iter().map(String::as_str).collect::<Vec<_>>();
        let ancestors = self.closure(ids(&issue.parents), |parent| ids(&parent.parents));
        let own = &issue.task;
        let mut task = ImportedTask::new(own.id.clone(), &own.title, own.brief.clone(), own.status);
        let is_epic = |id: &&str| self.by_id.get(id).is_some_and(|other| other.container);
        let (mut indirect, direct): (Vec<&str>, Vec<&str>) =
            ids(&issue.blockers).into_iter().partition(is_epic);
        task.needs = direct.into_iter().map(String::from).collect();
        for other in &issue.waits_for_children_of {
            indirect.extend(self.children_of(other));
        }
        for ancestor in &ancestors {
            task.brief.push_str(&format!(
                "\n\n## For context only, this is part of {}: {}",
                ancestor.task.id, ancestor.task.brief
            ));
            indirect.extend(
                self.passed_down
                    .get(&*ancestor.task.id)
                    .into_iter()
                    .flatten(),
            );
        }
        indirect.retain(|id| !ancestors.iter().any(|ancestor| ancestor.task.id == *id));

        // An open epic stands for its issues, and for what it waits on itself.
        let members = self.closure(indirect, |other| {
            if other.container && !other.task.status.is_terminal() {
                self.children_of(&other.task.id)
                    .chain(ids(&other.blockers))
                    .collect()
            } else {
                Vec::new()
            }
        });
        let members = members
            .iter()
            .filter(|other| !other.container && other.task.id != own.id);
        task.implied = members.map(|other| other.task.id.clone()).collect();

        let is_open = |id: &String| {
            self.by_id
                .get(&**id)
                .is_some_and(|i| !i.task.status.is_terminal())
        };
        let put_off =
            |parent: &&Issue| parent.task.status == Status::Blocked && !parent.said_blocked;
        if issue.said_blocked && task.needs.iter().chain(&task.implied).any(is_open) {
            task.status = Status::Todo;
        }
        if task.status == Status::Todo && ancestors.iter().any(put_off) {
            task.status = Status::Blocked;
        }
        task
    }
}
