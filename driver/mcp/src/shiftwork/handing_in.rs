//! A clock-out whose work a run is to take over: under a lease, or as `done` with `--verify`.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use base::id::new_id;
use base::{clock, text};
use checkpoints::job::{Status, Unit};
use checkpoints::journal::{KeptWork, Outcome, Session, Stage};
use checkpoints::ledger::{Durability, Line};
use checkpoints::problem::quoted;
use job::account;
use job::lease::{self, ClockOut, Lease, Leases, Origin};
use job::refs::HELD;
use job::staleness::{self, Tolerance};
use repo::git::Oid;
use serde_json::{Value, json};
use work::collect::lost;

use super::leasing::{self, LeaseService};
use super::replies::with;
use super::{claim, clock_out, verdict};
use crate::tool::Call;

impl LeaseService {
    pub fn hand_in(&self, call: &Call) -> Result<Value> {
        let id = call.text("unit_id");
        let unit = self.project.job.unit(id).context("the plan has changed")?;
        ensure!(
            matches!(unit.status, Status::Todo | Status::InProgress),
            "unit {} is {}, and takes no work; only `driver retry` opens it again",
            quoted(id),
            unit.status
        );
        let (lease, session) = Leases::update(&self.paths, |leases| {
            let lease = match call.optional_text("lease") {
                Some(token) => self.under_lease(leases, unit, token, call)?,
                None => self.of_checkout(leases, unit, call)?,
            };
            leases.lent.insert(unit.id.clone(), lease.clone());
            let session = lease.hand_in.unwrap_or_default();
            let clock_out = ClockOut {
                call: claim::digest_of(call),
                session: session.id.clone(),
                lease: lease.id.clone(),
                is_answered: false,
            };
            leases.clock_outs.insert(unit.id.clone(), clock_out);
            Ok((lease.id, session))
        })?;
        if !self.verifies {
            return self.reply(call, json!({"proof": "pending"}));
        }
        let judged = verdict::wait_for(self, &session, call)?;
        let reply = self.conclude(unit, &lease, &judged, call, false)?;
        self.note_answer(unit)?;
        Ok(reply)
    }

    /// The answer to a call that was made before, and judged meanwhile. `None` if it is a new try,
    /// or if the verdict no longer stands.
    pub fn answer_again(&self, earlier: &ClockOut, call: &Call) -> Result<Option<Value>> {
        let id = call.text("unit_id");
        let mut sessions = self.sessions()?;
        sessions.retain(|it| it.unit == id && (it.id == earlier.session || it.step.is_attempt()));
        let snapshot = self.project.file.read().map_err(job::refusal)?;
        let last = sessions.pop().filter(|it| it.id == earlier.session);
        let Some((unit, last)) = snapshot.job().unit(id).zip(last) else {
            return Ok(None);
        };
        let judged = &match last.stage {
            Stage::Recorded => last,
            // The checkpoint has the verdict a moment before the journal does.
            _ if unit.status == Status::Done => verdict::wait_for(self, &last, call)?,
            _ => return Ok(None),
        };
        let stands = match account::status_after(judged) {
            // An agent that has heard of a failure may mend its work, and say the same again.
            Status::Todo => self.verifies && !earlier.is_answered && !unit.status.is_terminal(),
            status => status == unit.status,
        };
        if !stands {
            return Ok(None);
        }
        let reply = self.conclude(unit, &earlier.lease, judged, call, true)?;
        self.note_answer(unit)?;
        Ok(Some(reply))
    }

    fn note_answer(&self, unit: &Unit) -> Result<()> {
        Leases::update(&self.paths, |leases| {
            if let Some(clock_out) = leases.clock_outs.get_mut(&unit.id) {
                clock_out.is_answered = true;
            }
            Ok(())
        })
    }

    fn under_lease(
        &self,
        leases: &mut Leases,
        unit: &Unit,
        id: &str,
        call: &Call,
    ) -> Result<Lease> {
        let sessions = self.sessions()?;
        let lease = leases
            .get_mut(&unit.id, id)
            .filter(|lease| lease.workspace.is_some())
            .ok_or_else(|| leasing::lapsed(id))?;
        // A call that is repeated, as after a time-out, waits for the same verdict.
        let session = (lease.hand_in.take())
            .or_else(|| unsettled(&sessions, unit))
            .unwrap_or_else(|| with_claim(lease::session_on(unit, lease.workspace.as_ref()), call));
        let may_try_again = self.verifies && session.outcome == Outcome::Unproven;
        Ok(Lease {
            expires_ms: if may_try_again { self.expiry() } else { 0 },
            hand_in: Some(session),
            ..lease.clone()
        })
    }

    fn of_checkout(&self, leases: &mut Leases, unit: &Unit, call: &Call) -> Result<Lease> {
        let project = &self.project;
        let sessions = self.sessions()?;
        let former = leases.lent.get(&unit.id).cloned().unwrap_or_default();
        let waiting = former.hand_in.clone().or(unsettled(&sessions, unit));
        let is_others = |session: &Session| Origin::of(session) != Origin::Checkout;
        ensure!(
            !former.is_in_force()
                && !waiting.as_ref().is_some_and(is_others)
                && (waiting.is_some() || !leases.units_of_run().contains(&unit.id)),
            "unit {} is being worked on elsewhere; see `driver status`",
            quoted(&unit.id)
        );
        let (branch, tip, _) = staleness::branch(project, &project.job, &Tolerance::default())?;
        if project.repo.resolve("HEAD")? != Some(tip) {
            bail!(
                "HEAD is not the tip of {branch}, where this job's work lands; merge your commits into it, and check it out"
            );
        }
        let began = self.began_at(leases, unit, &sessions, tip)?;
        let before = began.unwrap_or(tip);
        leases.began_at.insert(unit.id.clone(), before.to_string());
        let work = KeptWork {
            base: tip,
            committed: tip,
            head: tip,
            ..KeptWork::default()
        };
        let session = Session {
            tip: before,
            first_head: began.unwrap_or_default(),
            work: Some(work.clone()),
            ..lease::session_on(unit, None)
        };
        let repeated = waiting.filter(|waiting| waiting.work == Some(work));
        Ok(Lease {
            id: new_id(),
            hand_in: Some(repeated.unwrap_or_else(|| with_claim(session, call))),
            ..Lease::default()
        })
    }

    /// The commit before the unit's own: where it was clocked in, or a later one up to which every
    /// commit has been judged. `None` if nothing tells.
    fn began_at(
        &self,
        leases: &Leases,
        unit: &Unit,
        all: &[Session],
        head: Oid,
    ) -> Result<Option<Oid>> {
        let repo = &self.project.repo;
        let recorded = self.project.job.state.repo.as_ref().map(|it| &it.head_sha);
        let named = leases.began_at.get(&unit.id).or(recorded);
        let Some(began) = self.project.recorded_commit(named.map_or("", |it| it))? else {
            return Ok(None);
        };
        let Some(began) = repo.merge_base(began, head)? else {
            return Ok(None);
        };
        let since = repo.commits_between(began, head)?;
        let places: HashMap<Oid, usize> = since.iter().copied().zip(0..).collect();
        let mut judged = None;
        let landed = all.iter().filter(|it| it.outcome == Outcome::Landed);
        let mut landed: Vec<_> = landed
            .filter_map(|it| Some((it.landing.as_ref()?, lease::judged_against(it))))
            .collect();
        landed.sort_by_key(|(landing, _)| places.get(&landing.commit));
        for (landing, before) in landed {
            let before = before.unwrap_or(landing.onto);
            if places.get(&before) <= judged {
                judged = judged.max(places.get(&landing.commit));
            }
        }
        Ok(Some(judged.map_or(began, |&place| since[place])))
    }

    fn conclude(
        &self,
        unit: &Unit,
        lease: &str,
        judged: &Session,
        call: &Call,
        is_repeat: bool,
    ) -> Result<Value> {
        let project = &self.project;
        let status = account::status_after(judged);
        let (Outcome::Failed, Some(failure)) = (judged.outcome, &judged.failure) else {
            Leases::end(&self.paths, |_, held| held.id == lease)?;
            ensure!(!judged.workspace_lost, "{}; clock in again", lost::WARNING);
            return self.passed(unit, judged, call);
        };
        let reply = json!({
            "result": "error",
            "reason": format!("not proven: {}", failure.summary),
            "proof": "failed",
            "output": failure.output,
            "status": status,
            "attempts_left": project.settings.max_retries.saturating_sub(judged.attempt),
        });
        let reply = with(reply, json!({"uncommitted": self.uncommitted(judged)?}));
        if status != Status::Todo {
            Leases::end(&self.paths, |_, held| held.id == lease)?;
            return Ok(reply);
        }
        // The failure's ledger line has clocked the unit out, and the next clock-out would be refused.
        let brief = Line::brief(&unit.id, unit.role);
        let _ = project.file.ledger().append(&brief, Durability::Lazy);
        let renew = |leases: &mut Leases| {
            Ok(leases.get_mut(&unit.id, lease).and_then(|held| {
                held.expires_ms = self.expiry();
                held.workspace.clone()
            }))
        };
        let Some(mut workspace) = Leases::update(&self.paths, renew)? else {
            return Ok(reply);
        };
        if is_repeat {
            // The agent may have gone on working, so its files stay as they are.
            let lease = json!({"lease": lease, "expires_ms": self.expiry(), "base": workspace.tip});
            return Ok(with(reply, lease));
        }
        // As for a retry in a run: the same work, on the branch as it is now.
        call.progress.tell("putting the work on the branch's tip");
        let work = judged.work.as_ref();
        let filling = run::lease_workspace::fill(&mut workspace, project, unit, work, &call.cancel);
        let resumed = run::block_on(filling)?;
        let base = workspace.tip;
        Leases::update(&self.paths, |leases| {
            let held = leases.get_mut(&unit.id, lease);
            held.ok_or_else(|| leasing::lapsed(lease))?.workspace = Some(workspace);
            Ok(())
        })?;
        let lease = json!({"lease": lease, "expires_ms": self.expiry(), "base": base});
        Ok(with(with(reply, lease), leasing::of_resumed(&resumed)))
    }

    /// For work that has landed, or that was handed in unfinished and is kept.
    fn passed(&self, unit: &Unit, judged: &Session, call: &Call) -> Result<Value> {
        let project = &self.project;
        let status = account::status_after(judged);
        if let Some(action) = call.arguments["handoff_patch"]["next_action"].as_str() {
            project.file.update(|_, editor| {
                editor.set_next_action(action);
                Ok::<_, checkpoints::Error>(())
            })?;
        }
        let (Status::Done, Some(landing)) = (status, &judged.landing) else {
            return self.reply(call, json!({"status": status}));
        };
        Leases::update(&self.paths, |leases| Ok(leases.began_at.remove(&unit.id)))?;
        let held = project.reference(HELD);
        let is_held = project.repo.resolve(&held)? == Some(landing.commit);
        let more = json!({
            "proof": "passed",
            "commit": landing.commit,
            "evidence": judged.evidence,
            "uncommitted": self.uncommitted(judged)?,
            "waiting_ref": is_held.then_some(held),
        });
        self.reply(call, more)
    }

    /// For a proof of the checkout's HEAD: the changes that were no part of it.
    fn uncommitted(&self, judged: &Session) -> Result<Option<String>> {
        if Origin::of(judged) != Origin::Checkout {
            return Ok(None);
        }
        let paths = self.project.dirty_paths(&self.project.job)?;
        Ok((!paths.is_empty()).then(|| text::list(paths.iter().map(|path| path.display()))))
    }

    fn reply(&self, call: &Call, more: Value) -> Result<Value> {
        let snapshot = self.project.file.read().map_err(job::refusal)?;
        let accepted = clock_out::accepted(call, &snapshot.job().cursor);
        Ok(with(accepted, more))
    }
}

/// The unit's session that a run has taken, but not judged yet.
fn unsettled(sessions: &[Session], unit: &Unit) -> Option<Session> {
    let last = sessions.iter().rfind(|session| session.unit == unit.id);
    last.filter(|session| session.stage < Stage::Recorded)
        .cloned()
}

/// Adds what the clock-out claims, and what it says that the shift cost.
fn with_claim(mut session: Session, call: &Call) -> Session {
    let now = clock::now_ms();
    let accounting = &call.arguments["accounting"];
    let count = |key: &str| accounting[key].as_f64().map(|count| count as u64);
    let on_lease = (session.started_ms > 0).then(|| now.saturating_sub(session.started_ms));
    session.duration_ms = count("duration_ms").or(on_lease).unwrap_or(0);
    session.started_ms = now.saturating_sub(on_lease.unwrap_or(0));
    session.tool_uses = count("tool_uses").unwrap_or(0);
    let mut claim = claim::of(call);
    session.model = claim.model.take();
    claim.merge_into(&mut session);
    session
}
