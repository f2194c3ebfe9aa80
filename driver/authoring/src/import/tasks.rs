//! What every reader produces, and how it becomes units.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use base::text;
use checkpoints::job::Status;
use job::names::slug;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::draft::NewUnit;
use crate::names::{Ids, headline};

#[derive(Default)]
pub struct TaskList {
    pub kind: &'static str,
    /// What in the source became a unit, such as `top-level box`.
    pub unit_for_each: String,
    pub order: Sequencing,
    pub name: Option<String>,
    pub goal: Option<String>,
    pub branch: Option<String>,
    /// Text that belongs to no single task.
    pub background: Vec<String>,
    /// Files beside the source that every session should read.
    pub read_beside: &'static [&'static str],
    pub suggested_check: Option<String>,
    pub tasks: Vec<ImportedTask>,
    /// Keys of the source that say nothing about the work, such as dates.
    pub bookkeeping: BTreeSet<String>,
    pub notes: Vec<String>,
    /// The tasks that each remark is about. They become notes when the units are taken.
    remarks: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Sequencing {
    /// Each task waits for those before it.
    #[default]
    Chain,
    Graph,
}

pub struct ImportedTask {
    pub id: String,
    pub title: String,
    pub brief: String,
    pub status: Status,
    pub needs: Vec<String>,
    /// Dependencies that the file only implies. One that would close a loop is left out.
    pub implied: Vec<String>,
}

impl ImportedTask {
    pub fn new(id: String, title: &str, brief: String, status: Status) -> Self {
        Self {
            id,
            title: headline(title),
            brief,
            status,
            needs: Vec::new(),
            implied: Vec::new(),
        }
    }

    pub fn status_if(done: bool) -> Status {
        if done { Status::Done } else { Status::Todo }
    }
}

impl TaskList {
    pub fn new(kind: &'static str, unit_for_each: &str, order: Sequencing) -> Self {
        Self {
            kind,
            unit_for_each: unit_for_each.into(),
            order,
            ..Self::default()
        }
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// Notes `what`, followed by the items, unless there are none.
    pub fn note_each(&mut self, what: &str, items: impl IntoIterator<Item = impl ToString>) {
        let items = text::list(items);
        if !items.is_empty() {
            self.note(format!("{what}: {items}"));
        }
    }

    /// As [`Self::note_each`], for line numbers of the file.
    pub fn note_lines(&mut self, what: &str, lines: &[usize]) {
        if !lines.is_empty() {
            self.note(format!("{what}: line {}", text::list(lines)));
        }
    }

    /// Adds a task to the one note that says `what`.
    pub fn remark(&mut self, what: &str, task: &str) {
        self.remarks
            .entry(what.into())
            .or_default()
            .push(task.into());
    }

    /// As [`Self::remark`], for a line of the file.
    pub fn remark_line(&mut self, what: &str, line: usize) {
        let word = if self.remarks.contains_key(what) {
            ""
        } else {
            "line "
        };
        self.remark(what, &format!("{word}{line}"));
    }

    pub fn note_remarks(&mut self) {
        for (what, tasks) in std::mem::take(&mut self.remarks) {
            self.note_each(&what, tasks);
        }
    }

    /// As [`status_of`]. A task with no word, or an unknown one, is open.
    pub fn status(&mut self, id: &str, word: Option<String>) -> Status {
        let Some(word) = word.filter(|word| !word.is_empty()) else {
            return Status::Todo;
        };
        status_of(&word).unwrap_or_else(|| {
            let word = headline(&word);
            self.remark(
                &format!("tasks with the unknown status {word:?} were imported as open"),
                id,
            );
            Status::Todo
        })
    }

    pub fn take_units(&mut self) -> Vec<NewUnit> {
        self.note_remarks();
        let edges = match self.order {
            Sequencing::Chain => self.chain(),
            Sequencing::Graph => self.graph(),
        };
        self.note_what_waits(&edges);
        let mut taken = Ids::default();
        let ids = Vec::from_iter(self.tasks.iter().map(|it| taken.unique(&it.id)));
        let tasks = std::mem::take(&mut self.tasks);
        let renamed = ids.iter().zip(&tasks).filter(|(id, task)| **id != task.id);
        self.note_each(
            "tasks that share an id were numbered",
            renamed.map(|it| it.0),
        );
        (tasks.into_iter().zip(edges).zip(&ids))
            .map(|((task, needs), id)| NewUnit {
                id: id.clone(),
                title: task.title,
                brief: task.brief,
                status: task.status,
                depends_on: needs.into_iter().map(|at| ids[at].clone()).collect(),
                weakly_proven: true,
                done_before: task.status == Status::Done,
                ..NewUnit::default()
            })
            .collect()
    }

    /// A finished unit holds nothing up, so the chain must also reach past it.
    fn chain(&self) -> Vec<BTreeSet<usize>> {
        let mut last_open = None;
        let mut edges = Vec::new();
        for (at, task) in self.tasks.iter().enumerate() {
            let mut needs: BTreeSet<usize> = at.checked_sub(1).into_iter().collect();
            if !task.status.is_terminal() {
                needs.extend(last_open.replace(at));
            }
            edges.push(needs);
        }
        edges
    }

    fn graph(&mut self) -> Vec<BTreeSet<usize>> {
        let mut places: HashMap<&str, Vec<usize>> = HashMap::new();
        for (at, task) in self.tasks.iter().enumerate() {
            places.entry(&task.id).or_default().push(at);
        }
        let loops = loops(&self.tasks, &places);
        let mut edges = vec![BTreeSet::new(); self.tasks.len()];
        let mut unknown = Vec::new();
        let mut looping = Vec::new();
        // Stated dependencies go first, so that an implied one never displaces them.
        for stated in [true, false] {
            for (at, task) in self.tasks.iter().enumerate() {
                for need in if stated { &task.needs } else { &task.implied } {
                    let edge = || format!("{} on {need}", task.id);
                    let Some(others) = places.get(need.as_str()) else {
                        unknown.push(edge());
                        continue;
                    };
                    for &other in others {
                        let open = [at, other].map(|at| !self.tasks[at].status.is_terminal());
                        // A stated loop between open tasks is the user's to mend: the job's
                        // validation names it.
                        let binding = stated && other != at && open == [true; 2];
                        let is_safe = loops[at] != loops[other] || edges[at].contains(&other);
                        if binding || is_safe || !reaches(&edges, &loops, other, at) {
                            edges[at].insert(other);
                        } else {
                            looping.push(edge());
                        }
                    }
                }
            }
        }
        let what = "dependencies on tasks that are not there were left out";
        self.note_each(what, unknown);
        let what = "dependencies that would close a loop were left out";
        self.note_each(what, looping);
        edges
    }

    fn note_what_waits(&mut self, edges: &[BTreeSet<usize>]) {
        let mut held = Vec::new();
        let mut freed = Vec::new();
        for (task, needs) in self.tasks.iter().zip(edges) {
            if task.status == Status::Blocked {
                held.push(task.id.clone());
            }
            let dropped = |&other: &usize| self.tasks[other].status == Status::Dropped;
            if self.order == Sequencing::Graph
                && !task.status.is_terminal()
                && needs.iter().any(dropped)
            {
                freed.push(task.id.clone());
            }
        }
        self.note_each("deferred or blocked tasks wait for `driver retry`", &held);
        self.note_each(
            "these depend on a cancelled task, and will run without it",
            &freed,
        );
    }
}

/// The status that a tracker's word stands for. `Blocked` is work that a person has put off.
pub fn status_of(word: &str) -> Option<Status> {
    const WORDS: [(Status, &str); 4] = [
        (
            Status::Todo,
            "pending open todo to-do not-started planned ready new backlog in-progress doing \
             review in-review hooked failing failed",
        ),
        (
            Status::Done,
            "done completed complete closed finished implemented passed passing resolved shipped",
        ),
        (
            Status::Dropped,
            "cancelled canceled won-t-do wont-do won-t-fix wontfix skipped obsolete",
        ),
        (Status::Blocked, "deferred blocked on-hold"),
    ];
    let word = slug(word);
    let has_it = |(_, words): &(Status, &str)| words.split_whitespace().any(|it| it == word);
    WORDS.into_iter().find(has_it).map(|(status, _)| status)
}

/// A number for each task, which it shares with those that could be in a loop with it. Only an
/// edge between two of those needs a search.
fn loops(tasks: &[ImportedTask], places: &HashMap<&str, Vec<usize>>) -> Vec<usize> {
    let mut graph = DiGraph::<(), ()>::new();
    let nodes = Vec::from_iter(tasks.iter().map(|_| graph.add_node(())));
    for (task, &node) in tasks.iter().zip(&nodes) {
        let needs = task.needs.iter().chain(&task.implied);
        for &other in needs.filter_map(|need| places.get(need.as_str())).flatten() {
            graph.add_edge(node, nodes[other], ());
        }
    }
    let mut numbers = vec![0; tasks.len()];
    for (number, members) in kosaraju_scc(&graph).into_iter().enumerate() {
        for at in members.into_iter().map(NodeIndex::index) {
            numbers[at] = number;
        }
    }
    numbers
}

fn reaches(edges: &[BTreeSet<usize>], loops: &[usize], from: usize, to: usize) -> bool {
    let mut seen = HashSet::new();
    let mut stack = vec![from];
    while let Some(at) = stack.pop() {
        if at == to {
            return true;
        }
        let is_new = |next: &&usize| loops[**next] == loops[to] && seen.insert(**next);
        stack.extend(edges[at].iter().filter(is_new));
    }
    false
}
