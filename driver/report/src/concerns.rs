//! The report's "Look here first" section: the work that a passing check says least about.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::LazyLock;

use base::text;
use checkpoints::job::{Role, Status};
use checkpoints::journal::{CheckRun, Evidence, Strength};
use globset::GlobSet;
use job::overview::{Overview, Row};
use job::protect;
use proof::unpinned::Mark;
use scheduler::UnitState;

use super::model::{Concern, ConcernKind, UnitReport};

const CI: &str = "\
    .github/workflows .github/actions .gitlab-ci.yml .circleci .buildkite .ci .travis.yml \
    azure-pipelines.yml bitbucket-pipelines.yml .pre-commit-config.yaml .gitmodules \
    **/Jenkinsfile **/Dockerfile*";

static CI_FILES: LazyLock<GlobSet> =
    LazyLock::new(|| protect::glob_set(&Vec::from_iter(CI.split_whitespace().map(String::from))));

/// By kind, and then in the plan's order.
pub fn of(overview: &Overview, units: &[UnitReport], checks: &[CheckRun]) -> Vec<Concern> {
    let mut flaky = flaky_checks(checks);
    let planners = overview
        .rows
        .iter()
        .filter(|row| row.unit.role == Role::Planner);
    let planners: HashSet<&str> = planners.map(|row| &*row.unit.id).collect();
    let mut all = Vec::new();
    for (row, report) in overview.rows.iter().zip(units) {
        let mut found = match row.state {
            _ if row.is_done_before() => continue,
            UnitState::Claimed => vec![(ConcernKind::Claimed, String::new())],
            _ if row.unit.status == Status::Done => of_landed(row, report, &planners),
            UnitState::Dropped => Vec::from_iter(open_findings(row)),
            _ => Vec::new(),
        };
        // The guard knows the tests by name, but only for work that landed.
        let named = row.evidence().map(|evidence| &evidence.flaky);
        let flaky = match named.filter(|tests| !tests.is_empty()) {
            Some(tests) => Some(guard::some_of(tests)),
            None => flaky.remove(&*row.unit.id).map(text::list),
        };
        found.extend(flaky.map(|what| (ConcernKind::FlakyCheck, what)));
        all.extend(found.into_iter().map(|(kind, detail)| Concern {
            kind,
            unit: row.unit.id.clone(),
            detail,
        }));
    }
    all.sort_by_key(|concern| concern.kind);
    all
}

fn of_landed(
    row: &Row,
    report: &UnitReport,
    planners: &HashSet<&str>,
) -> Vec<(ConcernKind, String)> {
    let unit = row.unit;
    let diff = report.diff.iter();
    let files = diff.flat_map(|diff| &diff.files).map(|file| &file.path);
    let mut found = Vec::new();
    let mut changed = |kind, counts: &dyn Fn(&Path) -> bool| {
        let list = text::list(files.clone().filter(|path| counts(Path::new(path))));
        found.extend((!list.is_empty()).then(|| (kind, format!("changed {list}"))));
    };
    changed(ConcernKind::OutsideTouches, &|path| {
        unit.touches.is_some() && !protect::touches(unit, path)
    });
    changed(ConcernKind::CiOrDependencies, &|path| {
        protect::matches(&CI_FILES, path) || guard::language::is_dependency_file(path)
    });
    changed(ConcernKind::ChangedByReviewer, &|_| {
        unit.role == Role::Reviewer
    });
    if !report.suspect.is_empty() {
        found.push((ConcernKind::Suspect, report.suspect.join("; ")));
    }
    if let Some(lines) = &report.lines {
        let places = Vec::from_iter(lines.places(Mark::Unpinned)).join("; ");
        found.extend((!places.is_empty()).then_some((ConcernKind::Unpinned, places)));
    }
    let is_only_suspect = row.evidence().is_some_and(|evidence| {
        let cleared = Evidence {
            suspect: Vec::new(),
            ..evidence.clone()
        };
        cleared.is_proof()
    });
    if row.is_weakly_proven() && !is_only_suspect {
        let why = match row.evidence().map(|evidence| evidence.strength) {
            Some(Strength::Weak) => {
                "has a check that passes without its change, or with wrong code"
            }
            _ if unit.weakly_proven => "has no check of its own work",
            _ => "has a check that gave no result without its change",
        };
        found.push((ConcernKind::WeaklyProven, why.into()));
    }
    let changes = row.evidence().and_then(test_changes);
    found.extend(changes.map(|what| (ConcernKind::TestsChanged, what)));
    let unchecked = row.evidence().map(|it| it.unchecked.join("; "));
    let unchecked = unchecked.filter(|why| !why.is_empty());
    found.extend(unchecked.map(|why| (ConcernKind::NotFullyGuarded, why)));
    // Units from `driver new` are left out, since the user read those before the run.
    if let Some(planner) = &unit.planned_by
        && planners.contains(&**planner)
    {
        let check = text::one_line(report.verify.as_deref().unwrap_or_default(), 200);
        let detail = format!("from {planner}, checked by `{check}`");
        found.push((ConcernKind::PlannedByAgent, detail));
    }
    // Planners and reviewers are not meant to change anything.
    if unit.role == Role::Implementer && report.diff.iter().any(|it| it.files.is_empty()) {
        found.push((ConcernKind::ChangedNothing, String::new()));
    }
    found
}

fn open_findings(row: &Row) -> Option<(ConcernKind, String)> {
    if row.unit.role != Role::Reviewer {
        return None;
    }
    let mut findings = row.sessions.iter().map(|it| it.said.findings.len());
    let count = text::count(findings.rfind(|count| *count > 0)?, "finding");
    Some((
        ConcernKind::NotApproved,
        format!("was dropped after {count}"),
    ))
}

fn test_changes(evidence: &Evidence) -> Option<String> {
    let parts = [
        ("changed with permission", &evidence.permitted_changes),
        ("lost with permission", &evidence.permitted_losses),
        ("edited", &evidence.edited_tests),
        ("deleted", &evidence.deleted_tests),
    ];
    let parts: Vec<_> = parts
        .iter()
        .filter(|(_, items)| !items.is_empty())
        .map(|(what, items)| format!("{what}: {}", guard::some_of(items)))
        .collect();
    (!parts.is_empty()).then(|| parts.join("; "))
}

/// Each unit's commands that both passed and failed on the same inputs.
fn flaky_checks(checks: &[CheckRun]) -> HashMap<&str, BTreeSet<String>> {
    let results: HashSet<_> = checks.iter().map(|it| (&it.inputs, it.passed)).collect();
    let mut flaky: HashMap<&str, BTreeSet<String>> = HashMap::new();
    for run in checks {
        if let Some(unit) = &run.unit
            && results.contains(&(&run.inputs, !run.passed))
        {
            let command = text::one_line(&run.command, 120);
            flaky.entry(unit).or_default().insert(command);
        }
    }
    flaky
}
