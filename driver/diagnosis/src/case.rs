//! A check that is being diagnosed, and the obstacles that it may have.

use std::path::PathBuf;
use std::sync::OnceLock;

use checkpoints::job::Unit;
use job::checks::Check;

use crate::intent::Intent;
use crate::survey::Survey;

/// How sure it is that an obstacle is real, least sure first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// Worth a warning, but removing the obstacle may well be the unit's work.
    Possible,
    /// A unit might remove the obstacle. After two sessions that fail to, the unit gets no third.
    Likely,
    /// No unit will remove the obstacle, so it stops a run.
    Certain,
}

/// What keeps a check from working in a workspace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    pub certainty: Certainty,
    pub cause: String,
    pub fix: String,
}

impl Obstacle {
    pub(crate) fn new(
        certainty: Certainty,
        cause: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            certainty,
            cause: cause.into(),
            fix: fix.into(),
        }
    }

    /// The first of the most certain.
    pub fn gravest(all: impl IntoIterator<Item = Self>) -> Option<Self> {
        all.into_iter()
            .min_by_key(|it| std::cmp::Reverse(it.certainty))
    }
}

pub struct Case<'a> {
    pub check: &'a Check,
    /// The units that have this check. Empty for the gate.
    pub units: Vec<&'a Unit>,
    pub(crate) survey: &'a Survey,
    /// Empty for a browser's check, and for hidden tests, whose command names files that no commit has.
    pub(crate) line: &'a str,
    /// The folder in which it starts, from the repository's root.
    pub(crate) start: PathBuf,
    intent: OnceLock<Intent>,
}

impl<'a> Case<'a> {
    pub fn new(survey: &'a Survey, check: &'a Check, units: Vec<&'a Unit>) -> Self {
        let line = check.hidden.as_ref().map_or(check.line(), |_| "");
        Self {
            start: check.workdir.clone(),
            check,
            units,
            survey,
            line,
            intent: OnceLock::new(),
        }
    }

    pub(crate) fn intent(&self) -> &Intent {
        self.intent
            .get_or_init(|| Intent::of(&self.survey.project, &self.units))
    }
}
