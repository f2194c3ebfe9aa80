//! The commit that would land for a revert or a sync, and what its checks say.
//!
//! A person has ordered git's part, so the test guard does not judge it: a revert takes tests out,
//! and a base may have changed any. Whatever an agent adds is judged like other work.

use std::path::{Path, PathBuf};

use anyhow::Result;
use base::cancel::Cancel;
use base::text;
use checkpoints::decision::{Action, Decision};
use checkpoints::job::Unit;
use checkpoints::journal::{CheckRun, Evidence, Failure, FailureKind, Purpose, Strength};
use futures::{StreamExt, stream};
use job::checks::Check;
use job::decisions::merge;
use repo::git::{CommitRange, Oid, Repo, trailers};
use work::check::{self, CheckTarget};
use work::collect::refused;
use work::commit::message::Wording;
use work::{WorkContext, base_commit, blocking};

use crate::candidate::{Candidate, Proof};
use crate::guarded::with_test_rules;
use crate::put_back;

fn listed(paths: &[PathBuf]) -> String {
    text::list(paths.iter().map(|path| path.display()))
}

pub(crate) fn build(cx: &WorkContext, candidate: &Candidate, decision: &Decision) -> Proof<Oid> {
    let project = &*cx.project;
    let repo = &project.repo;
    let (unit, onto, work) = (&candidate.unit, candidate.onto, candidate.work()?);
    let merged = if let Some(base) = merge::started_on(repo, decision, work.base) {
        let mut marked = merge::onto(project, decision, base)?.conflicts;
        marked.retain(|path| markers(repo, work.head, path) > markers(repo, base, path));
        if !marked.is_empty() {
            let summary = format!("it left conflict markers in {}", listed(&marked));
            return Ok(Err(refused(summary, "")));
        }
        let is_generated = |path: &Path| project.is_generated(path);
        repo.merge_keeping_both(CommitRange { base, ..work }, onto, is_generated)?
    } else if work.base == work.head && candidate.session.agent.is_none() {
        merge::onto(project, decision, onto)?
    } else {
        let summary = "its work is not on top of the commit that git had made for it";
        return Ok(Err(refused(summary.into(), "")));
    };
    if !merged.conflicts.is_empty() {
        let paths = listed(&merged.conflicts);
        return Ok(Err(Failure {
            kind: FailureKind::Conflict,
            summary: format!("it conflicts with the branch in {paths}"),
            output: String::new(),
        }));
    }
    let parents = merge::parents(repo, decision, onto)?;
    let mut commit = onto;
    if parents != [onto] || merged.tree != repo.objects.tree(onto)? {
        commit = repo.join(merged.tree, &parents, &message(cx, unit, decision)?, true)?;
    }
    let mut shortfall = merge::shortfall(repo, decision, commit)?;
    if shortfall.is_none() && !decision.taken_out.is_empty() {
        let gits = merge::onto(project, decision, onto)?;
        shortfall = put_back::most_of(repo, decision, onto, &gits, commit)?;
    }
    Ok(shortfall.map_or(Ok(commit), |summary| Err(refused(summary, ""))))
}

/// How many lines of the file open or close a conflict.
fn markers(repo: &Repo, commit: Oid, path: &Path) -> usize {
    let entry = repo.objects.entry(commit, path).ok().flatten();
    let content = entry.and_then(|entry| repo.objects.blob(entry.id).ok());
    let content = content.unwrap_or_default();
    let is_marker = |line: &&[u8]| line.starts_with(b"<<<<<<<") || line.starts_with(b">>>>>>>");
    content
        .split(|byte| *byte == b'\n')
        .filter(is_marker)
        .count()
}

fn message(cx: &WorkContext, unit: &Unit, decision: &Decision) -> Result<String> {
    let project = &cx.project;
    let heading = Wording::of(project, unit).for_the_rest(None).swap_remove(0);
    let (text, own_trailers) = trailers::split(&heading);
    let mut message = format!("{text}\n\n");
    if let Action::Revert { .. } = decision.action {
        for work in &decision.taken_out {
            let commits = project.repo.commits_between(work.base, work.head)?;
            let newest_first = commits.iter().rev();
            message.extend(newest_first.map(|id| format!("This reverts commit {id}.\n")));
        }
    }
    let more = format!("{own_trailers}\nDecided-by: {}", decision.by);
    let message = format!("{}\n\n{}\n", message.trim_end(), more.trim_start());
    Ok(trailers::with(&message, &project.job.id, &unit.id, 1))
}

/// The part of a candidate that the test guard cannot judge.
pub(crate) struct Unguarded {
    /// Git's part, with the agent's resolutions: the candidate itself if there is nothing more.
    pub commit: Oid,
    resolved: Vec<PathBuf>,
    /// The other files of the reverted work that an agent has changed.
    reworked: Vec<PathBuf>,
}

impl Unguarded {
    pub fn of(cx: &WorkContext, decision: &Decision, candidate: &Candidate) -> Result<Self> {
        let repo = &cx.project.repo;
        let merged = merge::onto(&cx.project, decision, candidate.onto)?;
        let tree = repo.restore(merged.tree, &merged.conflicts, candidate.commit)?;
        let mut commit = candidate.commit;
        if tree != repo.objects.tree(commit)? {
            commit = repo.commit(tree, [candidate.onto], "Git's part of the work")?;
        }
        let reverted = put_back::paths(repo, decision)?;
        let changes = repo.objects.changes(tree, candidate.commit)?;
        let changed = changes.into_iter().map(|change| change.path);
        Ok(Self {
            commit,
            resolved: merged.conflicts,
            reworked: changed.filter(|path| reverted.contains(path)).collect(),
        })
    }

    /// No check is run without a resolution, since such a tree holds conflict markers. Nor can a check
    /// tell mending from the reverted work in other words.
    pub fn weaken(&self, cx: &WorkContext, unit: &Unit, evidence: &mut Evidence) {
        if !self.reworked.is_empty() {
            evidence.strength = Strength::Weak;
            let paths = listed(&self.reworked);
            (evidence.unchecked).push(format!("an agent changed the reverted {paths}"));
        }
        if self.resolved.is_empty() {
            return;
        }
        evidence.strength = Strength::Weak;
        let why = format!("an agent resolved conflicts in {}", listed(&self.resolved));
        evidence.unchecked.push(why);
        let paths = self
            .resolved
            .iter()
            .map(|it| it.to_string_lossy().into_owned());
        with_test_rules(cx, unit, |rules| {
            (evidence.permitted_changes).extend(paths.filter(|path| rules.is_test(path)));
        });
    }
}

/// What a change does to one check.
pub enum Effect {
    Passes(CheckRun),
    Breaks(Failure),
    /// It fails without the change too, and so is left to the final recheck.
    FailedBefore,
}

/// Runs the checks side by side on `after`, and those that fail also on the commit `before`.
pub async fn effects(
    cx: &WorkContext,
    checks: &[Check],
    before: Oid,
    after: &CheckTarget,
    cancel: &Cancel,
) -> Result<Vec<Effect>> {
    let settings = &cx.project.settings;
    let before = &CheckTarget {
        base: blocking(|| base_commit::of_job(cx, before))?,
        ..blocking(|| CheckTarget::of(cx, before, Purpose::Baseline))?
    };
    let runs = checks
        .iter()
        .map(|it| effect(cx, it, before, after, cancel));
    // Each is awaited even after an error, so that none is left running.
    let all: Vec<Result<Effect>> = stream::iter(Vec::from_iter(runs))
        .buffered(settings.verify_jobs.unwrap_or(settings.jobs))
        .collect()
        .await;
    all.into_iter().collect()
}

async fn effect(
    cx: &WorkContext,
    check: &Check,
    before: &CheckTarget,
    after: &CheckTarget,
    cancel: &Cancel,
) -> Result<Effect> {
    let (summary, output) = match check::run(cx, check, after, cancel).await? {
        Ok(run) if run.passed => return Ok(Effect::Passes(run)),
        Ok(run) => {
            let command = text::one_line(&run.command, 200);
            (
                format!("the check `{command}` failed: {}", run.how),
                run.output,
            )
        }
        Err(setup) => (format!("`setup` failed: {}", setup.how), setup.output),
    };
    if !check::run_on_tip(cx, check, before, cancel).await?.passed {
        return Ok(Effect::FailedBefore);
    }
    Ok(Effect::Breaks(Failure {
        kind: FailureKind::Check,
        summary,
        output,
    }))
}

/// For a candidate that is all [`Unguarded`]: it must break no check. `target` is the candidate's.
pub(crate) async fn verify(
    cx: &WorkContext,
    candidate: &Candidate,
    checks: &[Check],
    target: &CheckTarget,
    cancel: &Cancel,
) -> Proof<Evidence> {
    let mut evidence = Evidence::of_flaky(Vec::new());
    let found = effects(cx, checks, candidate.onto, target, cancel).await?;
    for (check, effect) in checks.iter().zip(found) {
        match effect {
            Effect::Passes(run) => evidence.flaky.extend(run.flaky),
            Effect::Breaks(failure) => return Ok(Err(failure)),
            Effect::FailedBefore => {
                let command = text::one_line(&check.describe(), 200);
                (evidence.unchecked).push(format!("`{command}` failed before it too"));
            }
        }
    }
    Ok(Ok(evidence))
}
