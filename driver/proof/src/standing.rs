//! What the sessions before a candidate, and `require_proof`, make of its evidence.

use anyhow::Result;
use checkpoints::job::{Role, Unit};
use checkpoints::journal::{Evidence, Failure, FailureKind, Outcome, Session, Step};
use checkpoints::settings::Settings;
use job::permission;
use job::steps::UnitHistory;
use work::RunContext;

const SECOND_TRY: &str = "this is a second try, after a shortcut was refused";

/// Adds the suspicion of a second try, and clears all if a second reader has approved the work.
pub fn weigh(cx: &RunContext, unit: &Unit, evidence: &mut Evidence) -> Result<()> {
    if !unit.is_agents_task() {
        evidence.suspect.clear();
        return Ok(());
    }
    let history = UnitHistory::read(&cx.journal, &unit.id)?;
    let was_refused = |session: &Session| {
        let kind = session.failure.as_ref().map(|it| it.kind);
        session.outcome != Outcome::Disputed
            && matches!(
                kind,
                Some(FailureKind::WeakenedTests | FailureKind::Objection)
            )
    };
    let mut since_refusal = history.0.iter().skip_while(|it| !was_refused(it)).skip(1);
    if since_refusal.any(|it| it.step == Step::Work)
        && !permission::may_change_tests(unit, &cx.project.settings, Some(&cx.journal))?
    {
        evidence.suspect.push(SECOND_TRY.into());
    }
    if history.is_approved_in(Step::Reading) {
        evidence.cleared = std::mem::take(&mut evidence.suspect);
    }
    Ok(())
}

/// The refusal for work that `require_proof` keeps from landing.
pub fn lack_of_proof(unit: &Unit, evidence: &Evidence, settings: &Settings) -> Option<Failure> {
    // A revert or a sync has no check of its own to turn green.
    let owes_proof =
        unit.role == Role::Implementer && (unit.merge().is_none() || !evidence.suspect.is_empty());
    if !settings.require_proof || !owes_proof || evidence.is_proof() {
        return None;
    }
    let (why, advice) = if evidence.suspect.is_empty() {
        let advice = "Add tests that fail without the work, and that fail if it is wrong.";
        (
            "no check was seen to fail without it, or for wrong code",
            advice.to_owned(),
        )
    } else {
        let why = "it looks like a shortcut, and no second reader has cleared it";
        (why, evidence.suspect.join("\n"))
    };
    Some(Failure {
        kind: FailureKind::Unproven,
        summary: format!("its work is not proven, since {why} (require_proof)"),
        output: advice,
    })
}
