//! The last word: every check once more on the final commit, and one repair if any fails.

use std::sync::Arc;

use anyhow::{Result, bail};
use base::cancel::Cancel;
use base::exit::Refusal;
use base::{crash, text};
use checkpoints::job::{RetroEntry, Status, Unit};
use checkpoints::journal::{CheckRun, Purpose};
use futures::{StreamExt, stream};
use job::checks::{self, Check, Probe};
use repo::git::Oid;
use scheduler::{Event, Ticket, UnitId};
use serde_json::json;
use work::check::{self, Subject, Terms};
use work::{Context, blocking, prompt};

use super::{Engine, Message};
use crate::books::Edit;
use crate::display::Notice;

/// So many failures go into the repair's brief and its `verify`.
const MOST_NAMED: usize = 10;
const REPAIR: &str = "driver-repair";

#[derive(Default)]
pub struct State {
    has_added_repair: bool,
    /// Of the latest recheck.
    pub failures: Vec<Finding>,
}

pub struct Finding {
    pub check: Check,
    pub run: CheckRun,
    pub units: Vec<String>,
}

pub struct Findings {
    commit: Oid,
    all: Vec<Finding>,
}

async fn run_all(
    cx: &Context,
    checks: Vec<(Check, Vec<String>)>,
    commit: Oid,
    cancel: &Cancel,
) -> Result<Findings> {
    let settings = &cx.project.settings;
    let subject = blocking(|| Subject::of(cx, commit, Purpose::Recheck))?;
    let runs = checks.into_iter().map(|(check, units)| {
        let subject = Subject {
            unit: units.first().cloned(),
            terms: Terms {
                is_cold: true,
                ..Terms::default()
            },
            ..subject.clone()
        };
        async move {
            Ok(Finding {
                run: check::run_on_tip(cx, &check, &subject, cancel).await?,
                check,
                units,
            })
        }
    });
    // Each is awaited even after an error, so that none is left running.
    let all: Vec<Result<Finding>> = stream::iter(runs.collect::<Vec<_>>())
        .buffer_unordered(settings.verify_jobs.unwrap_or(settings.jobs))
        .collect()
        .await;
    Ok(Findings {
        commit,
        all: all.into_iter().collect::<Result<_>>()?,
    })
}

impl Engine<'_> {
    pub(super) fn final_checks(&self) -> Vec<(Check, Vec<String>)> {
        let units = self.plan.all();
        let found = checks::at_the_end(&units, &self.cx.project.settings, |unit| {
            self.plan.status_of(unit)
        });
        found
            .into_iter()
            .map(|(check, units)| (check, units.into_iter().map(String::from).collect()))
            .collect()
    }

    pub(super) fn begin_recheck(&mut self, ticket: Ticket, commit: Oid) {
        let (cx, checks, cancel) = (
            Arc::clone(&self.cx),
            self.final_checks(),
            self.issue(ticket),
        );
        self.display.tell(&Notice::Rechecking {
            commit: &commit.to_string(),
            checks: checks.len(),
        });
        crash::point("before-recheck");
        self.spawn(async move {
            Message::Rechecked(ticket, run_all(&cx, checks, commit, &cancel).await)
        });
    }

    pub(super) fn recheck_ended(&mut self, ticket: Ticket, findings: Findings) -> Result<()> {
        // Whatever came in meanwhile makes the scheduler forget this recheck.
        self.watch_branch(true)?;
        self.read_edits()?;
        self.take_orders()?;
        let (passed, mut failures): (Vec<_>, Vec<_>) = findings
            .all
            .into_iter()
            .partition(|finding| finding.run.passed);
        for finding in passed
            .iter()
            .filter(|finding| !finding.run.flaky.is_empty())
        {
            self.display.warn(&format!(
                "the recheck is flaky, and failed before it passed: {}",
                base::text::list(&finding.run.flaky)
            ));
        }
        if let Some(refusal) = failures.iter().find_map(|it| self.lacks_its_tools(it)) {
            bail!(refusal);
        }
        failures
            .sort_by_key(|finding| finding.units.first().and_then(|unit| self.plan.id_of(unit)));
        let claims = |findings: &[Finding]| -> Vec<UnitId> {
            let ids = findings
                .iter()
                .flat_map(|finding| &finding.units)
                .filter_map(|unit| self.plan.id_of(unit));
            ids.filter(|id| {
                self.plan.statuses[id.0] == Status::Done && self.plan.commits[id.0].is_empty()
            })
            .collect()
        };
        let (true_claims, false_claims) = (claims(&passed), claims(&failures));
        for id in true_claims
            .into_iter()
            .filter(|id| !false_claims.contains(id))
        {
            self.set_status(id, Status::Done, vec![findings.commit.to_string()]);
        }
        for &id in &false_claims {
            self.display.warn(&format!(
                "{} was marked done, but its check fails: it is open again",
                self.plan.unit(id).id
            ));
            self.set_status(id, Status::Todo, Vec::new());
        }
        self.reopen(&false_claims);
        if self.events.is_empty()
            && !failures.is_empty()
            && !std::mem::replace(&mut self.recheck.has_added_repair, true)
        {
            self.add_repair(&failures)?;
        }
        self.events.push_back(Event::Rechecked {
            ticket,
            passed: failures.is_empty(),
        });
        self.recheck.failures = failures;
        Ok(())
    }

    /// A host unit's check that the recheck moved into a sandbox, whose image cannot run it. No
    /// repair could mend that.
    fn lacks_its_tools(&self, finding: &Finding) -> Option<Refusal> {
        let unit = self.plan.unit(self.plan.id_of(finding.units.first()?)?);
        let was_moved =
            finding.check.sandbox.as_ref() != self.cx.project.settings.sandbox_for(&unit);
        (was_moved && check::could_not_start(&finding.run)).then(|| {
            Refusal::needs_person(
                format!(
                    "the final commit holds sandboxed work, so the check of {} is rechecked in the sandbox, and cannot start there:\n{}",
                    unit.id,
                    text::indent(&finding.run.output)
                ),
                "add what it needs to the image, or set `\"recheck\": false` on that unit",
            )
        })
    }

    fn add_repair(&mut self, failures: &[Finding]) -> Result<()> {
        let named = &failures[..failures.len().min(MOST_NAMED)];
        for Finding { run, .. } in named {
            self.display.warn(&format!(
                "`{}` fails on the final commit",
                text::one_line(&run.command, 200)
            ));
        }
        let ids = (1..).map(|count| {
            if count == 1 {
                REPAIR.to_owned()
            } else {
                format!("{REPAIR}-{count}")
            }
        });
        let id = ids
            .into_iter()
            .find(|id| self.books.latest.unit(id).is_none() && self.plan.id_of(id).is_none())
            .unwrap_or_default();
        let (mut commands, mut steps) = (Vec::new(), None);
        for finding in named {
            match &finding.check.probe {
                Probe::Shell(command) => commands.push(command.as_str()),
                Probe::Browser(browser) => steps = Some(browser.clone()),
            }
        }
        let verify = checks::all_of(&commands);
        let was_given_up = |unit: &&Unit| {
            unit.is_repair
                && self.plan.status_of(unit) == Status::Dropped
                && (&unit.verify, &unit.verify_browser) == (&verify, &steps)
        };
        if self.plan.all().iter().any(was_given_up) {
            return Ok(());
        }
        let described = named.iter().map(|Finding { run, units, .. }| json!({"units": text::list(units), "command": text::indent(&run.command), "output": text::indent(&run.output)}));
        let brief = prompt::fill(
            include_str!("../../assets/prompts/repair.md"),
            &json!({"failures": described.collect::<Vec<_>>(), "more": failures.len() - named.len()}),
        )?;
        // A repair runs the code of all units, so it takes the sandbox of any that has one.
        let broken = named.iter().flat_map(|finding| &finding.units);
        let broken = broken.filter_map(|unit| self.plan.id_of(unit));
        let mut choices = broken
            .chain(self.plan.ids())
            .filter_map(|id| self.plan.unit(id).sandbox.clone());
        let sandbox = choices
            .clone()
            .find(|it| it.sandbox().is_some())
            .or(choices.next());
        let unit = Unit {
            id,
            title: "Make every check pass again".into(),
            brief: Some(brief),
            verify,
            verify_browser: steps,
            sandbox,
            ..Unit::default()
        };
        self.books.note(Edit::Retro(RetroEntry::repair(&unit.id)));
        self.books.note(Edit::Add(Box::new(unit)));
        self.flush()?;
        self.take_up_units()
    }
}
