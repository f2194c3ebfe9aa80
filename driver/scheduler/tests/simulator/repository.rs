//! A model of git, and of what checks say about a commit.

use shiftwork_scheduler::{ForeignMove, Oid, UnitId};

/// What one session's changes do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Nothing,
    /// It also mends a red gate.
    Good,
    LeavesGateAsItIs,
    FailsVerify,
    BreaksGate,
    ConflictsWith(UnitId),
    FailsVerifyWith(UnitId),
    BreaksGateWith(UnitId),
    /// Only the recheck can see this.
    UndoesEarlierWork,
    Repairs,
}

/// What someone else's commit does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Foreign {
    Harmless,
    BreaksGate,
    ChangesProtected,
    /// It stands for a rebase, though the model's history stays a line.
    Rewrites,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    parent: Option<Oid>,
    /// The session whose work this is. Someone else's commit has none.
    pub session: Option<usize>,
    pub units: Vec<UnitId>,
    pub gate_red: bool,
    pub regressed: bool,
    pub foreign: Option<Foreign>,
}

pub struct Repository {
    nodes: Vec<Node>,
    pub branch: Oid,
}

impl Repository {
    pub fn new(gate_red: bool) -> Self {
        let root = Node {
            gate_red,
            ..Node::default()
        };
        Self {
            nodes: vec![root],
            branch: numbered(0),
        }
    }

    pub fn node(&self, commit: Oid) -> &Node {
        &self.nodes[number_of(commit)]
    }

    /// From `commit` back to the root.
    pub fn history(&self, commit: Oid) -> impl Iterator<Item = Oid> {
        std::iter::successors(Some(commit), |commit| self.node(*commit).parent)
    }

    pub fn is_on_branch(&self, commit: Oid) -> bool {
        self.history(self.branch).any(|other| other == commit)
    }

    pub fn commit_as_someone_else(&mut self, foreign: Foreign) {
        let mut node = self.child_of(self.branch);
        node.session = None;
        node.foreign = Some(foreign);
        node.gate_red |= foreign == Foreign::BreaksGate;
        self.branch = self.add(node);
    }

    pub fn move_since(&self, known: Oid) -> ForeignMove {
        let has = |foreign| {
            let mut new = self.history(self.branch).take_while(|it| *it != known);
            new.any(|commit| self.node(commit).foreign == Some(foreign))
        };
        let protected = has(Foreign::ChangesProtected).then(|| "job.json".to_owned());
        ForeignMove {
            tip: self.branch,
            is_fast_forward: !has(Foreign::Rewrites),
            protected: protected.into_iter().collect(),
        }
    }

    /// `None` is a conflict.
    pub fn apply(
        &mut self,
        session: usize,
        unit: UnitId,
        change: Change,
        onto: Oid,
    ) -> Option<Oid> {
        let mut node = self.child_of(onto);
        match change {
            Change::Nothing => return Some(onto),
            Change::ConflictsWith(other) if node.units.contains(&other) => return None,
            Change::Good => node.gate_red = false,
            Change::BreaksGate => node.gate_red = true,
            Change::BreaksGateWith(other) => node.gate_red |= node.units.contains(&other),
            Change::UndoesEarlierWork => node.regressed = true,
            Change::Repairs => (node.gate_red, node.regressed) = (false, false),
            _ => {}
        }
        node.session = Some(session);
        node.units.push(unit);
        Some(self.add(node))
    }

    pub fn passes_verify(&self, change: Change, onto: Oid) -> bool {
        match change {
            Change::FailsVerify => false,
            Change::FailsVerifyWith(other) => !self.node(onto).units.contains(&other),
            _ => true,
        }
    }

    fn child_of(&self, parent: Oid) -> Node {
        Node {
            parent: Some(parent),
            foreign: None,
            ..self.node(parent).clone()
        }
    }

    fn add(&mut self, node: Node) -> Oid {
        self.nodes.push(node);
        numbered(self.nodes.len() - 1)
    }
}

/// A made-up commit id that holds a number.
pub fn numbered(number: usize) -> Oid {
    let mut id = Oid::NONE;
    id.0[..8].copy_from_slice(&(number as u64).to_be_bytes());
    id
}

pub fn number_of(commit: Oid) -> usize {
    commit.0[..8]
        .iter()
        .fold(0, |number, byte| number << 8 | usize::from(*byte))
}
