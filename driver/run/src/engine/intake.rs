//! What people do during a run: their commands, their edits, and their commits.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use base::checkout::Checkout;
use base::files::FileStamp;
use base::text;
use checkpoints::job::{Status, Unit};
use checkpoints::journal::UserCommand;
use checkpoints::settings::{Settings, SettingsFile};
use checkpoints::store::Stamp;
use job::{Project, overview};
use scheduler::{Event, StopCause, UnitId};
use tokio::time::Instant;
use work::{blocking, job_folder};

use super::{Engine, LONGEST_LAG};
use crate::job_store::{DISPUTED, Edit};
use crate::readiness::Questions;
use crate::rules::Rules;
use crate::{ending, housekeeping, lease_table, pins, preflight, rollback};

/// Logs and refs are tidied after so many sessions.
const TIDY_EVERY: usize = 64;

#[derive(Default)]
pub struct Intake {
    job_stamp: Option<Stamp>,
    settings_stamps: Vec<FileStamp>,
    branch_stamps: [FileStamp; 3],
    /// As the file has them now.
    settings: Settings,
    pub disputed: Vec<String>,
    /// Why the file, or its new units, cannot be used just now.
    pub unusable: Option<String>,
    warned: HashSet<String>,
    has_job_question: bool,
    next_flush: Option<Instant>,
    /// Refs of work that has landed, to delete at the next tidying.
    pub spent_refs: HashSet<String>,
    /// Sessions since the last tidying.
    pub settled: usize,
}

impl Intake {
    pub fn new(project: &Project) -> Self {
        Self {
            settings: project.settings_file.settings.clone(),
            ..Self::default()
        }
    }
}

impl Engine<'_> {
    /// Costs a few `stat` calls and one query unless something has changed.
    pub(super) fn look(&mut self) -> Result<()> {
        if self.job_store.is_behind()
            && self.intake.next_flush.is_none_or(|at| Instant::now() >= at)
        {
            self.flush()?;
        }
        self.totals
            .show(&mut self.display, &self.plan, &self.scheduler, &self.open);
        self.read_edits()?;
        self.take_commands()?;
        self.watch_remote();
        if !self.scheduler.is_landing() {
            self.cx.project.repo.mend_crossed_switch()?;
        }
        self.watch_branch(false)?;
        // This also tells the scheduler the time: timers stop while the machine sleeps.
        self.watch_leases()?;
        if self.intake.settled >= TIDY_EVERY {
            self.tidy()?;
            let cx = &self.cx;
            pins::release(&cx.project.repo, &cx.paths, &cx.journal, pins::InUse::Yes)?;
            let cx = Arc::clone(&self.cx);
            self.tasks.spawn(async move {
                blocking(|| housekeeping::prune_logs(&cx.paths, cx.project.settings.max_log_bytes));
                super::Message::Nothing
            });
        }
        Ok(())
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        let began = Instant::now();
        if let Err(problems) = self.job_store.flush()? {
            self.unusable(problems);
        }
        // Rewriting a large job file is slow, so the pause between writes grows with their time.
        let pause = (began.elapsed() * 20).min(LONGEST_LAG - super::LOOK_EVERY);
        self.intake.next_flush = Some(began + pause);
        Ok(())
    }

    pub(super) fn tidy(&mut self) -> Result<()> {
        self.intake.settled = 0;
        let repo = &self.cx.project.repo;
        let mut spent = std::mem::take(&mut self.intake.spent_refs);
        // A unit that has been reopened needs its refs again.
        for id in self.tasks.sessions.keys().chain(self.open.keys()) {
            for name in self.cx.project.work_refs(&self.plan.unit(*id).id) {
                spent.remove(&name);
            }
        }
        if !spent.is_empty() {
            let mut existing = repo.refs_under(&self.cx.project.reference(""))?;
            existing.retain(|(name, _)| spent.contains(name));
            repo.set_refs(existing.into_iter().map(|(name, _)| (name, None)))?;
        }
        job_folder::keep_job_files(&self.cx)
    }

    fn warn_once(&mut self, message: String) {
        if self.intake.warned.insert(message.clone()) {
            self.display.warn(&message);
        }
    }

    fn unusable(&mut self, problems: String) {
        self.warn_once(format!(
            "the job file cannot be used as it is now; the run goes on with what it has\n{problems}"
        ));
        self.intake.unusable = Some(problems);
    }

    pub(super) fn read_edits(&mut self) -> Result<()> {
        let project = Arc::clone(&self.cx.project);
        let places =
            [project.file.folder(), &project.repo.root].map(|folder| folder.join("driver.json"));
        let files = places.iter().chain(&self.options.config);
        let stamps: Vec<_> = files.map(|path| FileStamp::of(path.metadata())).collect();
        if std::mem::replace(&mut self.intake.settings_stamps, stamps.clone()) != stamps {
            // Settings that cannot be read stop the next run by themselves.
            let found = SettingsFile::discover(
                self.options.config.as_deref(),
                project.file.source_path(),
                Some(&project.repo.root),
                &executors::agent::SETTINGS_SCHEMA,
            );
            if let Ok(file) = found
                && file.settings != self.intake.settings
            {
                self.intake.settings = file.settings;
                self.job_store.was_edited = true;
            }
        }
        // What made new units unusable may lie outside the file, as a missing brief does.
        let job_stamp = Some(project.file.stamp());
        let was_unusable = self.intake.unusable.take().is_some();
        if (std::mem::replace(&mut self.intake.job_stamp, job_stamp) != job_stamp || was_unusable)
            && let Err(problems) = self.job_store.reread()
        {
            self.unusable(problems);
            return Ok(());
        }
        if std::mem::take(&mut self.job_store.was_edited) || was_unusable {
            let mut restored = HashSet::new();
            while rollback::restore_units(&project, &mut self.job_store, &mut restored)? {
                self.note_head();
                self.flush()?;
            }
            self.take_up_units()?;
            self.review_edits()?;
        }
        Ok(())
    }

    /// Tells the scheduler of the file's new units, even if there are none.
    pub(super) fn take_up_units(&mut self) -> Result<()> {
        let units = self.accept_new_units()?;
        self.tell(Event::Planned { units, width: 0 });
        Ok(())
    }

    fn accept_new_units(&mut self) -> Result<Vec<(UnitId, scheduler::Unit)>> {
        let project = Arc::clone(&self.cx.project);
        let job = Arc::clone(&self.job_store.latest);
        let is_new = |unit: &&Unit| self.plan.id_of(&unit.id).is_none();
        let new: Vec<&Unit> = job.units.iter().filter(is_new).collect();
        if new.is_empty() {
            return Ok(Vec::new());
        }
        let root = &project.repo.root;
        let checked = match project.file.load_for_run(&project.settings, root) {
            Ok(_) => preflight::refuse_all(preflight::bad_units(&project, &new, self.options)),
            Err(problems) => Err(anyhow!("{problems}")),
        };
        if let Err(problems) = checked {
            self.unusable(problems.to_string());
            return Ok(Vec::new());
        }
        self.job_store
            .accept_units(Rules::of_units(new.iter().copied()))?;
        project.file.keep_briefs(root, new.iter().copied());
        let ids = text::list(new.iter().map(|unit| &unit.id));
        self.display.note(&format!("taking up {ids}"));
        Ok(self.plan.add(&project, &Questions::new(&job, &[]), new))
    }

    fn review_edits(&mut self) -> Result<()> {
        self.flush()?;
        let job = Arc::clone(&self.job_store.latest);
        self.plan.reword(&job);
        let now = Rules::of(&job, &self.intake.settings);
        self.intake.disputed = self.job_store.accepted.changes(&now);
        let disputed = (!self.intake.disputed.is_empty()).then_some(&true);
        self.cx.journal.set_fact(DISPUTED, disputed)?;
        for change in self.intake.disputed.clone().into_iter().take(20) {
            self.warn_once(format!(
                "{change}. That has no effect until a run with --accept-job"
            ));
        }
        let awaited: Vec<_> = job.state.external.iter().map(|it| it.awaited()).collect();
        for command in Vec::from_iter(self.tasks.waits.keys().cloned()) {
            if !awaited.contains(&Some(&command)) {
                self.wait_ended(command);
            }
        }
        let questions = overview::questions(&job);
        if let Some((_, text)) = questions.iter().find(|(unit, _)| unit.is_none())
            && !std::mem::replace(&mut self.intake.has_job_question, true)
        {
            let why = ending::question(&self.cx.project, &job, None, text);
            self.stop(StopCause::JobQuestion, why);
        }
        Ok(())
    }

    pub(super) fn take_commands(&mut self) -> Result<()> {
        for command in self.cx.journal.commands()? {
            self.flush()?;
            // A decision adds a unit, so it waits in the journal while the job file is unusable.
            let is_decision = matches!(command, UserCommand::Decide { .. });
            if is_decision && (self.job_store.is_behind() || self.intake.unusable.is_some()) {
                return Ok(());
            }
            for (unit, status) in self.job_store.apply_command(&command)? {
                let Some(id) = self.plan.id_of(&unit) else {
                    continue;
                };

                let is_in_flight = self.scheduler.state(id).is_in_flight();
                if status == Status::Dropped {
                    self.display.note(&format!("{unit} is dropped"));
                    self.tell(Event::Dropped(id));
                } else {
                    self.display.note(&format!("{unit} is open again"));
                    self.tell(Event::Reopened(id));
                }
                if is_in_flight && status == Status::Todo {
                    self.job_store.note(Edit::Commanded {
                        unit,
                        status: Status::InProgress,
                    });
                }
            }
            self.flush()?;
            if is_decision {
                self.take_up_units()?;
            }
            self.cx.journal.forget_first_commands(1)?;
        }
        Ok(())
    }

    pub(super) fn watch_leases(&mut self) -> Result<()> {
        let is_running = |unit: &str| {
            let id = self.plan.id_of(unit);
            id.is_some_and(|id| self.tasks.sessions.contains_key(&id))
        };
        let leases = lease_table::read(&self.cx, is_running)?.into_iter();
        let leases = leases.filter_map(|(unit, lease)| Some((self.plan.id_of(&unit)?, lease)));
        self.tell(Event::Leases(leases.collect()));
        Ok(())
    }

    pub(super) fn watch_branch(&mut self, even_if_unchanged: bool) -> Result<()> {
        let repo = &self.cx.project.repo;
        let target = &self.lander.target;
        // In these cases the branch differs from the scheduler's tip through the run's own doing.
        let is_ours = self.scheduler.is_landing()
            || self.cx.checkout == Checkout::InPlace
            || target.held.is_some();
        if is_ours || self.scheduler.is_stopping() {
            return Ok(());
        }
        let name = format!("refs/heads/{}", target.branch);
        let files = [name.as_str(), "packed-refs", "reftable/tables.list"];
        let stamps = files.map(|file| FileStamp::of(repo.common_dir.join(file).metadata()));
        if stamps == self.intake.branch_stamps && !even_if_unchanged {
            return Ok(());
        }
        self.intake.branch_stamps = stamps;
        if let Some(tip) = repo.resolve(&name)?
            && tip != self.scheduler.tip()
        {
            self.tell(Event::TipMoved(self.describe_move(tip)?));
        }
        Ok(())
    }
}
