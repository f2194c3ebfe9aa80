//! Batches of nodes that could run side by side.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use serde::Serialize;

use super::Graph;
use super::touches::Patterns;

/// Past this many entries, `held` lists only each node's first wait, since the full list grows
/// quadratically.
const MOST_HELD: usize = 100_000;

/// The fields of `shiftwork_plan`'s reply that come from the graph.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct BatchPlan<'a> {
    pub batches: Vec<Vec<&'a str>>,
    pub ready: Vec<&'a str>,
    pub sequence: Vec<&'a str>,
    pub width: usize,
    /// `None` unless some node has `touches`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<Vec<Held<'a>>>,
}

/// `id` could have been in `batch`, but shares `path` with `by`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Held<'a> {
    pub id: &'a str,
    pub batch: usize,
    pub by: &'a str,
    pub path: &'a str,
}

type Rank = (Reverse<i64>, usize);

struct Placement {
    batches: Vec<Vec<usize>>,
    /// The first batch in which each node's dependencies allow it.
    ready_in: Vec<usize>,
    /// The node that keeps others off a pattern, by batch and pattern.
    owners: HashMap<(usize, usize), usize>,
}

impl<'a> Graph<'a> {
    pub fn plan(&self) -> BatchPlan<'a> {
        let patterns = Patterns::new(&self.nodes);
        let placement = self.place(&patterns);
        let ids = |batch: &Vec<usize>| batch.iter().map(|&node| self.nodes[node].id).collect();
        let batches: Vec<Vec<_>> = placement.batches.iter().map(ids).collect();
        let uses_touches = self.nodes.iter().any(|node| node.touches.is_some());
        BatchPlan {
            ready: batches.first().cloned().unwrap_or_default(),
            sequence: batches.concat(),
            width: batches.iter().map(Vec::len).max().unwrap_or(0),
            held: uses_touches.then(|| self.held(&placement, &patterns)),
            batches,
        }
    }

    /// A node that has to wait is parked on the pattern that stopped it, and only the head of each
    /// such queue is looked at again, so a thousand units on one file cost a thousand steps.
    fn place(&self, patterns: &Patterns) -> Placement {
        let count = self.nodes.len();
        let mut waits_for: Vec<_> = (0..count)
            .map(|node| self.dependencies(node).count())
            .collect();
        let ready = self.unfinished().filter(|&node| waits_for[node] == 0);
        let mut next: BTreeSet<(Rank, Option<usize>)> =
            ready.map(|node| (self.rank(node), None)).collect();
        let mut parked: HashMap<usize, BTreeSet<Rank>> = HashMap::new();
        let mut batches = Vec::new();
        let mut ready_in = vec![0; count];
        let mut owners = HashMap::new();
        while !next.is_empty() {
            let number = batches.len();
            let mut batch = Vec::new();
            let mut candidates = std::mem::take(&mut next);
            while let Some((rank @ (_, node), queue)) = candidates.pop_first() {
                let own = &patterns.of_node[node];
                if let Some(&taken) = own.iter().find(|&&own| owners.contains_key(&(number, own))) {
                    parked.entry(taken).or_default().insert(rank);
                } else {
                    for &pattern in own.iter().flat_map(|&own| &patterns.overlapping[own]) {
                        owners.entry((number, pattern)).or_insert(node);
                    }
                    for dependant in self.dependants(node) {
                        waits_for[dependant] -= 1;
                        if waits_for[dependant] == 0 {
                            ready_in[dependant] = number + 1;
                            next.insert((self.rank(dependant), None));
                        }
                    }
                    batch.push(node);
                }
                if let Some(free) = queue.filter(|&queue| !owners.contains_key(&(number, queue)))
                    && let Some(head) = parked.get_mut(&free).and_then(BTreeSet::pop_first)
                {
                    candidates.insert((head, queue));
                }
            }
            parked.retain(|&pattern, queue| {
                queue
                    .pop_first()
                    .is_some_and(|head| next.insert((head, Some(pattern))))
            });
            batches.push(batch);
        }
        Placement {
            batches,
            ready_in,
            owners,
        }
    }

    fn held(&self, placement: &Placement, patterns: &Patterns) -> Vec<Held<'a>> {
        let mut held = Vec::new();
        for (placed_in, nodes) in placement.batches.iter().enumerate() {
            for &node in nodes {
                let id = self.nodes[node].id;
                let paths = self.nodes[node].touches.unwrap_or_default();
                for batch in placement.ready_in[node]..placed_in {
                    let mut patterns = paths.iter().zip(&patterns.of_node[node]);
                    held.extend(patterns.find_map(|(path, &pattern)| {
                        let &owner = placement.owners.get(&(batch, pattern))?;
                        let by = self.nodes[owner].id;
                        let wait = Held {
                            id,
                            batch,
                            by,
                            path,
                        };
                        (self.rank(owner) < self.rank(node)).then_some((self.rank(node), wait))
                    }));
                    if held.len() >= MOST_HELD {
                        break;
                    }
                }
            }
        }
        held.sort_by_key(|(rank, held)| (held.batch, *rank));
        held.into_iter().map(|(_, held)| held).collect()
    }
}
