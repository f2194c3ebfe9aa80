//! Putting a session's work on top of a commit, and proving it there.

use anyhow::{Context as _, Result, bail};
use base::cancel::Cancel;
use base::text;
use checkpoints::journal::{CheckRun, Evidence, Failure, FailureKind, Purpose, Session};
use job::checks::Check;
use repo::git::Oid;
use repo::workspace::carried;

pub use super::candidate::{Candidate, Proof, commits_of, notes_of};
use super::check::{self, CachePolicy, CheckTarget};
use super::guarded::{self, CandidateCheck};
use super::{WorkContext, blocking, no_work};

pub fn build(cx: &WorkContext, session: &Session, onto: Oid) -> Proof<Oid> {
    let work = commits_of(
        session
            .work
            .as_ref()
            .context("a session with no work cannot be proven")?,
    )?;
    let built = cx
        .project
        .repo
        .candidate(work, onto, &cx.project.job.id, &session.unit)?;
    Ok(built.map_err(|conflicts| Failure {
        kind: FailureKind::Conflict,
        summary: format!(
            "its work conflicts with the branch in {}",
            text::list(conflicts.iter().map(|path| path.display()))
        ),
        output: String::new(),
    }))
}

/// A candidate whose own checks have passed.
pub struct Verified {
    pub evidence: Evidence,
    /// The guard needed the gate on this very commit, and found it red. A green gate further on
    /// must not vouch for it, since the gate's tests have then not been guarded.
    pub red_gate: Option<Failure>,
}

pub async fn verify(
    cx: &WorkContext,
    candidate: &Candidate,
    checks: &[Check],
    cancel: &Cancel,
) -> Proof<Verified> {
    let mut passed = Vec::new();
    for check in checks {
        match judge(cx, candidate, check, Purpose::Verify, cancel).await? {
            Ok(run) => passed.push((check, run)),
            Err(failure) => return Ok(Err(failure)),
        }
    }
    let changes = blocking(|| guarded::changes_of(cx, candidate))?;
    // The gate may run tests that the unit's own check does not.
    let gate = candidate.gate.clone().filter(|gate| !checks.contains(gate));
    let mut red_gate = None;
    if let Some(gate) = &gate
        && !blocking(|| changes.only_adds_tests())?
    {
        match judge(cx, candidate, gate, Purpose::Gate, cancel).await? {
            Ok(run) => passed.push((gate, run)),
            Err(failure) => red_gate = Some(failure),
        }
    }
    let judged = passed.iter().map(|(check, run)| {
        blocking(|| {
            CandidateCheck {
                cx,
                candidate,
                check,
                run,
                cancel,
            }
            .judge(&changes)
        })
    });
    let mut all: Option<Evidence> = None;
    for evidence in judged {
        match evidence? {
            Ok(evidence) => all = all.into_iter().chain([evidence]).reduce(Evidence::and),
            Err(failure) => return Ok(Err(failure)),
        }
    }
    let mut evidence = all.unwrap_or_default();
    if !evidence.is_proof() && no_work::is_all_there_is(cx, candidate, checks, cancel).await? {
        return Ok(Err(no_work::failure()));
    }
    if red_gate.is_some() {
        let why = "the gate is red, so the tests that only it runs were not compared";
        evidence.unchecked.push(why.into());
    }
    Ok(Ok(Verified { evidence, red_gate }))
}

pub async fn gate(
    cx: &WorkContext,
    candidate: &Candidate,
    gate: &Check,
    cancel: &Cancel,
) -> Proof<Evidence> {
    Ok(judge(cx, candidate, gate, Purpose::Gate, cancel)
        .await?
        .map(|run| Evidence::of_flaky(run.flaky)))
}

impl Candidate {
    pub fn subject(&self, cx: &WorkContext, purpose: Purpose) -> Result<CheckTarget> {
        let carried = carried::overlay(
            cx.carried_now()?,
            &notes_of(&cx.project.repo, self.session.work.as_ref())?,
            |change| change.new,
        );
        let terms = CachePolicy {
            // It must mend what the recheck found, and that ran cold.
            is_cold: self.unit.is_repair,
            gives_way: false,
        };
        Ok(CheckTarget {
            terms,
            commit: self.commit,
            carried,
            purpose,
            unit: Some(self.unit.id.clone()),
            session: Some(self.session.id.clone()),
            is_apart: false,
        })
    }
}

async fn judge(
    cx: &WorkContext,
    candidate: &Candidate,
    check: &Check,
    purpose: Purpose,
    cancel: &Cancel,
) -> Proof<CheckRun> {
    let subject = blocking(|| candidate.subject(cx, purpose))?;
    let (kind, name) = if purpose == Purpose::Gate {
        (FailureKind::Gate, "the gate")
    } else {
        (FailureKind::Check, "the check")
    };
    Ok(match check::run(cx, check, &subject, cancel).await? {
        Ok(run) if run.passed => Ok(run),
        Ok(run) => {
            let mut summary = format!(
                "{name} `{}` failed: {}",
                text::one_line(&run.command, 200),
                run.how
            );
            if purpose == Purpose::Verify {
                let red = blocking(|| {
                    CandidateCheck {
                        cx,
                        candidate,
                        check,
                        run: &run,
                        cancel,
                    }
                    .red_before()
                })?;
                if !red.is_empty() {
                    summary += &format!(
                        "; red before this unit too: {}",
                        text::one_line(&guard::some_of(&red), 600)
                    );
                }
            }
            Err(Failure {
                kind,
                summary,
                output: run.output,
            })
        }
        Err(failed) if cx.setup_differs(candidate.onto, candidate.commit)? => {
            let summary = format!(
                "`setup` fails on its change to the dependencies or to a script of `setup`: {}",
                failed.how
            );
            Err(Failure {
                kind,
                summary,
                output: failed.output,
            })
        }
        Err(failed) => bail!(failed.refusal()),
    })
}
