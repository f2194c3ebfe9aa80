//! The end of a prompt: the lessons so far, and what the session's role needs to see.

use anyhow::Result;
use base::text::{self, clip};
use checkpoints::decision::Decision;
use checkpoints::job::{Role, Status, Unit};
use checkpoints::journal::{Outcome, Session};
use job::decisions::merge;
use job::{checks, rewritten};
use repo::git::{self, Oid, trailers};
use serde_json::{Value, json};

use super::{change, lessons};
use crate::Assignment;
use crate::{RunContext, template};

const PROMPT: &str = include_str!("../../assets/prompts/role.md");
/// Shared out among the reviewed units.
const DIFF_BYTES: usize = 96 << 10;
const MOST_REVIEWED: usize = 100;
const REVIEWED_BRIEF_BYTES: usize = 16 << 10;
const MOST_LISTED: usize = 60;
const LISTED_BYTES: usize = 300;

/// `earlier` are the unit's sessions since it last landed.
pub fn write(cx: &RunContext, assignment: &Assignment, earlier: &[Session]) -> Result<String> {
    let role = assignment.unit.role;
    let values = json!({
        "lessons": lessons::for_prompt(&assignment.latest, earlier),
        "redo": assignment.unit.redoes().map(|id| redo(cx, assignment, id)).transpose()?,
        "merge": assignment.unit.merge().map(|it| merge(cx, assignment, it)).transpose()?,
        "plan": (role == Role::Planner).then(|| plan(cx, assignment)),
        "review": (role == Role::Reviewer).then(|| review(cx, assignment, earlier)).transpose()?,
    });
    Ok(format!("\n{}", template::fill(PROMPT, &values)?))
}

/// The landed changes of the unit `id` and of its earlier redos.
fn redo(cx: &RunContext, assignment: &Assignment, id: &str) -> Result<Vec<Value>> {
    let mut landed = Vec::from_iter(&assignment.latest.units);
    landed.retain(|it| it.status == Status::Done && it.redoes().unwrap_or(&it.id) == id);
    let mut changes = Vec::new();
    for unit in &landed {
        if let Some(work) = rewritten::work_of(
            &cx.project.repo,
            &assignment.latest,
            unit,
            &cx.journal.sessions_of(&unit.id)?,
        ) && work.base != work.head
        {
            let patch = cx
                .secrets
                .mask(&cx.project.repo.patch(work.base, work.head, &[])?);
            let share = DIFF_BYTES / landed.len();
            changes.push(json!({
                "range": format!("{} {}", git::short(work.base), git::short(work.head)),
                "patch": template::fenced(&clip(&patch, share)),
                "is_cut": patch.len() > share,
            }));
        }
    }
    Ok(changes)
}

/// What git has left for an agent to do in a revert or a sync.
fn merge(cx: &RunContext, assignment: &Assignment, decision: &Decision) -> Result<Value> {
    let repo = &cx.project.repo;
    let tip = merge::started_on(repo, decision, assignment.tip).unwrap_or(assignment.tip);
    let conflicts = merge::onto(&cx.project, decision, tip)?.conflicts;
    let units = Vec::from_iter(&assignment.latest.units);
    let checks = checks::to_pass(&assignment.unit, &units, &cx.project.settings, |it| {
        it.status
    });
    let listed = checks.iter().take(MOST_LISTED);
    Ok(json!({
        "conflicts": Vec::from_iter(conflicts.iter().map(|path| path.to_string_lossy())),
        "checks": Vec::from_iter(listed.map(|it| text::one_line(&it.describe(), 4 * LISTED_BYTES))),
        "more": checks.len().saturating_sub(MOST_LISTED),
    }))
}

fn plan(cx: &RunContext, Assignment { unit, latest, .. }: &Assignment) -> Value {
    let settings = &cx.project.settings;
    let mut others: Vec<&Unit> = latest.units.iter().filter(|it| it.id != unit.id).collect();
    others.sort_by_key(|unit| unit.status);
    let listed = others.iter().take(MOST_LISTED).map(|unit| {
        let mut line =
            json!({"id": unit.id, "status": unit.status, "title": clip(&unit.title, LISTED_BYTES)});
        if unit.status == Status::Todo {
            let brief = cx.brief_of(unit);
            line["role"] = json!(unit.role);
            line["brief"] = json!(brief.map(|brief| text::one_line(&brief, LISTED_BYTES)));
            let verify = settings.verify_for(unit);
            line["verify"] = json!(verify.map(|it| clip(it, 4 * LISTED_BYTES)));
            line["depends_on"] = json!(unit.depends_on.iter().take(20).collect::<Vec<_>>());
        }
        line.to_string()
    });
    json!({
        "units": listed.collect::<Vec<_>>(),
        "more": others.len().saturating_sub(MOST_LISTED),
        "room": settings.max_planned_units.saturating_sub(change::planned_so_far(latest)),
        "may_change_tests": unit.may_change_tests.unwrap_or(settings.may_change_tests),
    })
}

fn review(cx: &RunContext, assignment: &Assignment, earlier: &[Session]) -> Result<Value> {
    let Assignment { unit, latest, .. } = assignment;
    // The latest come last, and a second review is mostly about them.
    let left_out = unit.depends_on.len().saturating_sub(MOST_REVIEWED);
    let mut found = Vec::new();
    for id in &unit.depends_on[left_out..] {
        let Some(other) = latest.unit(id) else {
            continue;
        };
        let ends = ends_of_change(cx, other)?;
        let mut patch = String::new();
        if let Some((from, to)) = ends {
            patch = cx.secrets.mask(&cx.project.repo.patch(from, to, &[])?);
        }
        found.push((other, ends, patch));
    }
    let sizes = found.iter().map(|(.., patch)| patch.len());
    let share = fair_share(sizes.collect(), DIFF_BYTES);
    let described = found.iter().map(|(other, ends, patch)| {
        let brief = cx.brief_of(other);
        json!({
            "id": other.id,
            "brief": clip(brief.as_deref().unwrap_or(&other.title).trim(), REVIEWED_BRIEF_BYTES / found.len()),
            "range": ends.map(|(from, to)| format!("{} {}", git::short(from), git::short(to))),
            "patch": (!patch.is_empty()).then(|| template::fenced(&clip(patch, share))),
            "is_cut": patch.len() > share,
        })
    });
    let last_round = earlier
        .iter()
        .rfind(|session| !session.said.findings.is_empty());
    Ok(json!({
        "units": described.collect::<Vec<_>>(),
        "more": left_out,
        "findings": last_round.map(|session| &session.said.findings),
    }))
}

/// The largest limit for each part that keeps their sum within `total`.
fn fair_share(mut sizes: Vec<usize>, mut total: usize) -> usize {
    sizes.sort_unstable();
    for (place, size) in sizes.iter().enumerate() {
        let share = total / (sizes.len() - place);
        if *size > share {
            return share;
        }
        total -= size;
    }
    usize::MAX
}

/// The commits before and after a unit's landed work, if this clone has them.
fn ends_of_change(cx: &RunContext, unit: &Unit) -> Result<Option<(Oid, Oid)>> {
    let repo = &cx.project.repo;
    let sessions = cx.journal.sessions_of(&unit.id)?;
    let landed = sessions.iter().rfind(|it| it.outcome == Outcome::Landed);
    // The job file names commits by ids that may be abbreviated, or be no ids at all.
    let resolve = |id: &str, suffix: &str| {
        let is_id = id.chars().all(|c| c.is_ascii_hexdigit());
        is_id.then(|| repo.resolve(&format!("{id}{suffix}")).ok()?)?
    };
    let ends = match (landed.and_then(|it| it.landing.as_ref()), &unit.commits[..]) {
        (Some(landing), _) => Some((landing.onto, landing.commit)),
        (None, [first, .., last] | [first @ last]) => resolve(first, "^").zip(resolve(last, "")),
        (None, []) => None,
    };
    Ok(ends.filter(|&(from, to)| {
        let Ok(last) = repo.objects.commit(to) else {
            return false;
        };
        // A unit that changed nothing names the commit that it was checked on, which may be another's.
        let author = trailers::unit_of(&last.message, &cx.project.job.id);
        repo.objects.has_commit(from) && author.is_none_or(|author| author == unit.id)
    }))
}

#[cfg(test)]
mod tests {
    #[test]
    fn small_diffs_are_whole_and_large_ones_share_the_rest() {
        assert_eq!(super::fair_share(vec![500, 10, 900], 100), 45);
        assert!(super::fair_share(vec![60, 40], 100) >= 60);
    }
}
