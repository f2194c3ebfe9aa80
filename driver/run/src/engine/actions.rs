//! Carrying out what the scheduler asks for.

use std::sync::Arc;

use anyhow::Result;
use base::cancel::Cancel;
use base::{clock, text};
use checkpoints::job::{Job, Status};
use checkpoints::journal::Wait;
use job::kept_work;
use scheduler::{Action, Event, ProviderId};

use super::checks::CheckKind;
use super::{Engine, Message};
use crate::display::Notice;
use crate::external;
use crate::job_store::Edit;

impl Engine<'_> {
    pub(super) fn carry_out(&mut self, action: Action) -> Result<()> {
        match action {
            Action::Start(start) => self.start(&start),
            Action::Attach(start) => self.attach(&start)?,
            Action::Stop { unit } => {
                if let Some(cancel) = self.tasks.sessions.get(&unit) {
                    cancel.cancel();
                }
            }
            Action::Build { ticket, unit, onto } => self.begin_build(ticket, unit, onto)?,
            Action::ConfirmExam { ticket, unit } => self.begin_confirming(ticket, unit)?,
            Action::Screen(request) => self.begin_screen(request)?,
            Action::FindRace(query) => self.begin_race_query(query)?,
            Action::Verify(request) => self.begin_check(request, CheckKind::Verify)?,
            Action::Gate(request) => self.begin_check(request, CheckKind::Gate)?,
            Action::Recheck { ticket, commit } => self.begin_recheck(ticket, commit),
            Action::Cancel { ticket } => {
                if let Some(cancel) = self.tasks.tickets.remove(&ticket) {
                    cancel.cancel();
                }
            }
            Action::Land(landing) => {
                if let Err(error) = self.begin_landing(&landing) {
                    self.landing_ended(Err(error));
                }
            }
            Action::AdoptTip(tip) => self.adopt_tip(tip)?,
            Action::ConfirmClaim { unit, commit } => {
                let unit = &self.plan.unit(unit).id;
                self.job_store
                    .set_status(unit, Status::Done, vec![commit.to_string()]);
            }
            Action::RefuteClaim { unit } => self.refute_claim(unit),
            Action::AddRepair => self.add_repair()?,
            Action::Settle {
                unit,
                verdict,
                next_step,
            } => self.settle(unit, verdict, next_step)?,
            Action::TurnedHot(paths) => self.display.note(&format!(
                "work keeps clashing in {}, so units that are likely to change that now take turns",
                text::list(paths)
            )),
            Action::Refund {
                unit,
                attempts,
                reopens,
            } => {
                let id = &self.plan.unit(unit).id;
                self.job_store.refund_attempts(id, attempts as usize)?;
                kept_work::set_check_again(&self.cx.journal, id, true)?;
                if reopens {
                    self.set_status(unit, Status::Todo);
                }
            }
            Action::Paused { provider, until } => self.note_pause(provider, until)?,
            // The loop ends on this one.
            Action::Finish(_) => {}
        }
        Ok(())
    }

    fn note_pause(&mut self, provider: ProviderId, until_ms: u64) -> Result<()> {
        let agent = self.plan.agent(provider).name();
        let reason = self.details.why_paused(agent);
        self.display.tell(&Notice::Paused {
            agent,
            until_ms,
            reason,
        });
        Ok(self.cx.journal.add_wait(&Wait {
            what: agent.into(),
            is_provider: true,
            from_ms: clock::now_ms(),
            until_ms,
        })?)
    }

    pub(super) fn begin_waits(&mut self, job: &Job) {
        for external in &job.state.external {
            let Some(command) = external.awaited() else {
                continue;
            };
            if self.tasks.waits.contains_key(command) {
                continue;
            }
            let cx = Arc::clone(&self.cx);
            let external = external.clone();
            let command = command.to_owned();
            let cancel = Cancel::default();
            self.tasks.waits.insert(command.clone(), cancel.clone());
            self.display.tell(&Notice::Waiting {
                reference: &external.reference,
            });
            self.tasks.spawn(async move {
                let from_ms = clock::now_ms();
                let waited = external::wait(&cx, &external, &command, &cancel).await;
                let noted = cx.journal.add_wait(&Wait {
                    what: external.reference,
                    is_provider: false,
                    from_ms,
                    until_ms: clock::now_ms(),
                });
                Message::Waited(command, waited.and(noted.map_err(Into::into)))
            });
        }
    }

    pub(super) fn wait_ended(&mut self, until_cmd: String) {
        if let Some(cancel) = self.tasks.waits.remove(&until_cmd) {
            cancel.cancel();
        }
        self.job_store.note(Edit::ExternalMet { until_cmd });
        if self.tasks.waits.is_empty() {
            self.tell(Event::WaitOver);
        }
    }
}
