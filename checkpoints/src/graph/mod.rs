//! The order of a job's unfinished units. Nothing here recurses, so any depth is safe.

mod batches;
mod touches;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use petgraph::algo::{kosaraju_scc, toposort};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::{Direction, Graph as Petgraph};

use crate::job::{Job, Unit};
use crate::problem::{quoted, shortened};
pub use batches::{BatchPlan, Held};
pub use touches::overlap;

#[derive(Clone, Copy, Debug)]
pub struct Node<'a> {
    pub id: &'a str,
    pub depends_on: &'a [String],
    /// Within a batch, higher comes first.
    pub priority: i64,
    pub touches: Option<&'a [String]>,
    /// A finished node is left out, with the edges into and out of it.
    pub finished: bool,
}

impl<'a> From<&'a Unit> for Node<'a> {
    fn from(unit: &'a Unit) -> Self {
        Self {
            id: &unit.id,
            depends_on: &unit.depends_on,
            priority: 0,
            touches: unit.touches.as_deref(),
            finished: unit.status.is_terminal(),
        }
    }
}

/// Why there is no order. `node` is an index into the input.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GraphError {
    #[error("duplicate node id {}", quoted(.id))]
    Duplicate { node: usize, id: String },
    #[error(
        "{} depends on {}, which no node declares",
        quoted(.id), quoted(.dependency)
    )]
    Unknown {
        node: usize,
        id: String,
        dependency: String,
    },
    /// Each id depends on the next, and the last is the first again.
    #[error("the plan has a cycle: {}", with_arrows(.path))]
    Cycle { node: usize, path: Vec<String> },
}

/// `a -> b -> a`, without the middle of a long path.
fn with_arrows(path: &[String]) -> String {
    let mut ids: Vec<_> = path.iter().map(|id| shortened(id)).collect();
    if ids.len() > 60 {
        let skipped = format!("({} more)", ids.len() - 50);
        ids.splice(40..ids.len() - 10, [skipped]);
    }
    ids.join(" -> ")
}

/// A graph that is known to have an order.
pub struct Graph<'a> {
    nodes: Vec<Node<'a>>,
    /// From each dependency to its dependant. Indexes are those of `nodes`.
    edges: DiGraph<(), ()>,
    order: Vec<NodeIndex>,
}

impl<'a> Graph<'a> {
    pub fn of_job(job: &'a Job) -> Result<Self, Vec<GraphError>> {
        Self::new(job.units.iter().map(Node::from).collect())
    }

    /// Fails with every error: repeated ids, then unknown dependencies, then cycles.
    pub fn new(nodes: Vec<Node<'a>>) -> Result<Self, Vec<GraphError>> {
        let mut errors = Vec::new();
        let mut edges = Petgraph::with_capacity(nodes.len(), nodes.len());
        let mut index = HashMap::with_capacity(nodes.len());
        for (node, Node { id, .. }) in nodes.iter().enumerate() {
            edges.add_node(());
            if *index.entry(*id).or_insert(node) != node {
                errors.push(GraphError::Duplicate {
                    node,
                    id: id.to_string(),
                });
            }
        }
        for (node, dependant) in nodes.iter().enumerate().filter(|(_, node)| !node.finished) {
            // petgraph lists the newest edge first, so this keeps dependencies in their order.
            for dependency in dependant.depends_on.iter().rev() {
                if let Some(&from) = index.get(dependency.as_str())
                    && !nodes[from].finished
                {
                    edges.add_edge(NodeIndex::new(from), NodeIndex::new(node), ());
                }
            }
            let unknown = dependant
                .depends_on
                .iter()
                .filter(|id| !index.contains_key(id.as_str()));
            errors.extend(unknown.map(|dependency| GraphError::Unknown {
                node,
                id: dependant.id.to_owned(),
                dependency: dependency.clone(),
            }));
        }
        let mut graph = Self {
            nodes,
            edges,
            order: Vec::new(),
        };
        match toposort(&graph.edges, None) {
            Ok(order) => graph.order = order,
            Err(_) => errors.extend(graph.cycles()),
        }
        if errors.is_empty() {
            Ok(graph)
        } else {
            Err(errors)
        }
    }

    /// The unit that the cursor should name: the first of the first batch.
    pub fn first_ready(&self) -> Option<&'a str> {
        let is_ready = |&node: &usize| self.dependencies(node).next().is_none();
        let ready = self.unfinished().filter(is_ready);
        Some(self.nodes[ready.min_by_key(|&node| self.rank(node))?].id)
    }

    /// The weight of the heaviest chain of unfinished units, each weighed by its index.
    pub fn longest_path(&self, weight: impl Fn(usize) -> u64) -> u64 {
        let ahead = self.paths_ahead(weight);
        self.unfinished().map(|node| ahead[node]).max().unwrap_or(0)
    }

    fn paths_ahead(&self, weight: impl Fn(usize) -> u64) -> Vec<u64> {
        let mut ahead = vec![0; self.nodes.len()];
        for node in self.order.iter().rev().map(|node| node.index()) {
            let after = self.dependants(node).map(|next| ahead[next]).max();
            ahead[node] = weight(node).saturating_add(after.unwrap_or(0));
        }
        ahead
    }

    /// The longest chain of unfinished units, first to last. Ties go to the earlier unit.
    pub fn critical_path(&self) -> Vec<&'a str> {
        let ahead = self.paths_ahead(|_| 1);
        let longest = |node: &usize| (ahead[*node], Reverse(*node));
        let first = self.unfinished().max_by_key(longest);
        let path = std::iter::successors(first, |&node| self.dependants(node).max_by_key(longest));
        path.map(|node| self.nodes[node].id).collect()
    }

    fn rank(&self, node: usize) -> (Reverse<i64>, usize) {
        (Reverse(self.nodes[node].priority), node)
    }

    pub fn unfinished(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&node| !self.nodes[node].finished)
    }

    fn dependencies(&self, node: usize) -> impl Iterator<Item = usize> {
        let neighbors = self
            .edges
            .neighbors_directed(NodeIndex::new(node), Direction::Incoming);
        neighbors.map(NodeIndex::index)
    }

    fn dependants(&self, node: usize) -> impl Iterator<Item = usize> {
        self.edges
            .neighbors(NodeIndex::new(node))
            .map(NodeIndex::index)
    }

    /// One cycle for each strongly connected component. The first is the one that bantamkit's tools
    /// name: start at the first node that cannot be placed, and follow the first such dependency.
    fn cycles(&self) -> Vec<GraphError> {
        let mut group_of = vec![None; self.nodes.len()];
        let mut stuck = vec![false; self.nodes.len()];
        // Dependencies come before their dependants in this order.
        for (group, members) in kosaraju_scc(&self.edges).iter().rev().enumerate() {
            for node in members.iter().map(|node| node.index()) {
                let is_cyclic =
                    members.len() > 1 || self.dependencies(node).any(|from| from == node);
                group_of[node] = is_cyclic.then_some(group);
                stuck[node] = is_cyclic || self.dependencies(node).any(|from| stuck[from]);
            }
        }
        let mut reported = HashSet::new();
        let mut cycles = Vec::new();
        if let Some(start) = stuck.iter().position(|stuck| *stuck) {
            let first = self.walk_to_cycle(start, |node| stuck[node]);
            reported.insert(group_of[first[0]]);
            cycles.push(first);
        }
        for (start, group) in group_of.iter().enumerate() {
            if group.is_some() && reported.insert(*group) {
                cycles.push(self.walk_to_cycle(start, |node| group_of[node] == *group));
            }
        }
        let id = |&node: &usize| self.nodes[node].id.to_owned();
        let error = |cycle: &Vec<usize>| GraphError::Cycle {
            node: cycle[0],
            path: cycle.iter().map(id).collect(),
        };
        cycles.iter().map(error).collect()
    }

    fn walk_to_cycle(&self, start: usize, may_enter: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut path = Vec::new();
        let mut seen_at = HashMap::new();
        let next = |&node: &usize| self.dependencies(node).find(|&from| may_enter(from));
        for node in std::iter::successors(Some(start), next) {
            path.push(node);
            if let Some(first) = seen_at.insert(node, path.len() - 1) {
                return path.split_off(first);
            }
        }
        path
    }
}

/// The cursor rule: the first ready unit or, if the graph has a fault, the first unfinished one.
pub fn next_cursor(job: &Job) -> Option<&str> {
    match Graph::of_job(job) {
        Ok(graph) => graph.first_ready(),
        Err(_) => (job.units.iter().find(|unit| !unit.status.is_terminal())).map(|unit| &*unit.id),
    }
}
