//! Keeping the journal, the ledger and the checkpoint true, in that order.
//!
//! The journal has each verdict first. The other two follow from it and can be written again
//! after a crash, so the checkpoint's rewrites may be merged.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use anyhow::{Context, Result};
use base::exit::Refusal;
use base::{crash, files, text};
use checkpoints::job::{HistoryEntry, Job, Question, RepoState, RetroEntry, Status, Unit};
use checkpoints::journal::{Durability, Journal, Outcome, Session, Stage, UserCommand};
use checkpoints::{Editor, Error, ledger};
use job::decisions::reverted;
use job::{Paths, Project, account, kept_work, permission, remarks};
use work::exam::Exam;
use work::roles::change::JobChange;
use work::roles::lessons;

use super::rules::{Rules, StatusRule};

/// Set while the job file differs from the accepted rules.
pub const DISPUTED: &str = "disputed";
const HISTORY_NOTE_BYTES: usize = 500;

#[derive(Clone, Debug)]
pub enum Edit {
    /// A status that the run has set. A person's edit of it wins, unless that edit is a false
    /// `done`.
    Status {
        unit: String,
        status: Status,
        commits: Vec<String>,
    },
    /// What a person's command has set.
    Commanded {
        unit: String,
        status: Status,
    },
    Closed(Box<Session>),
    Repo(RepoState),
    ExternalMet {
        until_cmd: String,
    },
    Answered {
        question: String,
    },
    Retro(RetroEntry),
    /// The final recheck no longer holds.
    Unfinished,
    Add(Box<Unit>),
    Replan(Box<JobChange>),
    NextAction(String),
    DoNot(String),
}

pub struct JobStore {
    project: Arc<Project>,
    pub journal: Arc<Journal>,
    paths: Paths,
    /// The job file as it was last read or written, edits and all.
    pub latest: Arc<Job>,
    /// Someone else has changed the file since this was last cleared.
    pub was_edited: bool,
    pub(crate) accepted: Rules,
    in_ledger: HashSet<String>,
    /// The ledger's inode and length when `in_ledger` was last true of it.
    ledger_stamp: Option<(u64, u64)>,
    /// The ledger lacks sessions that the journal has.
    is_ledger_behind: bool,
    /// The file holds a job of another id just now, as after `git switch`.
    is_displaced: bool,
    pending: Vec<Edit>,
}

impl JobStore {
    pub fn new(project: Arc<Project>, journal: Arc<Journal>, paths: Paths) -> Result<Self> {
        let latest = Arc::clone(&project.job);
        let accepted = Rules::read(&journal)?;
        Ok(Self {
            project,
            journal,
            paths,
            latest,
            was_edited: false,
            accepted,
            in_ledger: HashSet::new(),
            ledger_stamp: None,
            is_ledger_behind: true,
            is_displaced: false,
            pending: Vec::new(),
        })
    }

    /// Takes these as the rules, in place of all others.
    pub(crate) fn accept(&mut self, rules: Rules) -> Result<()> {
        if rules != self.accepted {
            rules.store(&self.journal, true)?;
            self.accepted = rules;
        }
        Ok(self.journal.set_fact::<bool>(DISPUTED, None)?)
    }

    pub(crate) fn accept_units(&mut self, rules: Rules) -> Result<()> {
        if rules != Rules::default() {
            rules.store(&self.journal, false)?;
            self.accepted.add_units(rules);
        }
        Ok(())
    }

    pub fn note(&mut self, edit: Edit) {
        let is_noted = |new: &JobChange| {
            (self.pending.iter())
                .any(|old| matches!(old, Edit::Replan(old) if old.session == new.session))
        };
        if !matches!(&edit, Edit::Replan(change) if is_noted(change)) {
            self.pending.push(edit);
        }
    }

    pub fn set_status(&mut self, unit: &str, status: Status, commits: Vec<String>) {
        let unit = unit.to_owned();
        self.note(Edit::Status {
            unit,
            status,
            commits,
        });
    }

    pub fn is_behind(&self) -> bool {
        !self.pending.is_empty()
    }

    pub(crate) fn has_unwritten_revert(&self) -> bool {
        (self.pending.iter()).any(|edit| matches!(edit, Edit::DoNot(_)))
    }

    /// Gives the session its verdict for good.
    pub fn close(&mut self, session: &mut Session) -> Result<()> {
        session.stage = Stage::Closed;
        self.journal.save([&*session], Durability::Lazy)?;
        crash::point("after-close");
        self.follow_up(session)
    }

    /// What a closed session means for the ledger and the checkpoint. Safe to repeat.
    pub fn follow_up(&mut self, session: &Session) -> Result<()> {
        self.account_for(session)?;
        crash::point("after-ledger");
        files::remove(&self.paths.task(&session.id))?;
        if session.outcome != Outcome::Dropped {
            let commits = match &session.landing {
                Some(landing) if session.outcome == Outcome::Landed => match &landing.commits[..] {
                    [] => vec![landing.commit.to_string()],
                    commits => commits.iter().map(ToString::to_string).collect(),
                },
                _ => Vec::new(),
            };
            self.set_status(&session.unit, account::status_after(session), commits);
        }
        if session.role != checkpoints::job::Role::Implementer
            && matches!(session.outcome, Outcome::Landed | Outcome::SentBack)
        {
            self.write_change(&session.id)?;
        }
        if session.outcome == Outcome::Landed {
            self.note_exam_checks(session)?;
            let job = Arc::clone(&self.latest);
            if let Some(decision) = job.unit(&session.unit).and_then(Unit::merge) {
                self.drop_taken_out(decision);
            }
        }
        self.note(Edit::Closed(Box::new(session.clone())));
        Ok(())
    }

    /// The job file names the checks of the tests that landed, for the recheck and for an audit.
    fn note_exam_checks(&mut self, landed: &Session) -> Result<()> {
        let exam = Exam::read(&self.project.repo, landed.exam)?;
        let checks = exam.map(|it| it.commands()).unwrap_or_default();
        let mut known = self.latest.retro.iter().filter_map(RetroEntry::exam_checks);
        if !checks.is_empty() || known.any(|(unit, _)| unit == landed.unit) {
            self.note(Edit::Retro(RetroEntry::exam(&landed.unit, &checks)));
        }
        Ok(())
    }

    /// Adds the session's one ledger line, unless it has it.
    pub fn account_for(&mut self, session: &Session) -> Result<()> {
        if self.restore_ledger()? {
            self.append(session)?;
        }
        Ok(())
    }

    fn append(&mut self, session: &Session) -> Result<()> {
        if !self.in_ledger.contains(&session.id) {
            let ledger = self.project.file.ledger();
            let appended = ledger.append(&account::to_line(session), ledger::Durability::Lazy);
            appended.with_context(|| format!("cannot append to {}", ledger.path().display()))?;
            self.in_ledger.insert(session.id.clone());
            self.ledger_stamp = self.stamp_ledger();
        }
        Ok(())
    }

    fn stamp_ledger(&self) -> Option<(u64, u64)> {
        let file = self.project.file.ledger().path().metadata().ok()?;
        Some((file.ino(), file.len()))
    }

    /// Writes again what git has taken out of the ledger. False while the job itself is away: a
    /// new ledger would then be in the way of `git stash pop`, or of switching back.
    pub fn restore_ledger(&mut self) -> Result<bool> {
        if self.is_displaced || !self.project.file.source_path().exists() {
            self.is_ledger_behind = true;
            return Ok(false);
        }
        let has_only_grown = match (self.ledger_stamp, self.stamp_ledger()) {
            (Some((inode, length)), Some(now)) => now.0 == inode && now.1 >= length,
            (known, _) => known.is_none(),
        };
        if self.is_ledger_behind || !has_only_grown {
            self.ledger_stamp = self.stamp_ledger();
            let listed = account::ledger_sessions(&self.project.file)?.into_iter();
            self.in_ledger = listed.map(|session| session.id).collect();
            for session in self.journal.sessions()? {
                if session.stage >= Stage::Closed {
                    self.append(&session)?;
                }
            }
            self.is_ledger_behind = false;
        }
        Ok(true)
    }

    pub fn sync_ledger(&mut self) -> Result<()> {
        self.restore_ledger()?;
        let path = self.project.file.ledger().path();
        let synced = std::fs::File::open(path).map_or(Ok(()), |file| file.sync_data());
        synced.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Reads the file again. The error is for a file that is not this job, or not valid just now.
    pub fn reread(&mut self) -> Result<(), String> {
        let read = self.project.file.read();
        let job = read.map_err(|problems| problems.to_string())?.shared_job();
        self.is_displaced = job.id != self.project.job.id;
        if self.is_displaced {
            return Err(self.displaced());
        }
        self.was_edited |= !Arc::ptr_eq(&job, &self.latest);
        self.latest = job;
        Ok(())
    }

    fn displaced(&self) -> String {
        let file = self.project.file.source_path().display();
        format!("{file} holds another job than {:?}", self.project.job.id)
    }

    /// Writes what is pending. The inner error is for a file that someone has left invalid; the
    /// edits then stay pending, and the journal keeps them through a crash.
    pub fn flush(&mut self) -> Result<Result<(), String>> {
        if self.pending.is_empty() {
            return Ok(Ok(()));
        }
        self.sync_ledger()?;
        let written = self.project.file.update(|job, editor| {
            if job.id != self.project.job.id {
                return Ok(None);
            }
            let statuses = apply(&self.pending, &self.accepted, job, editor)?;
            Ok::<_, Error>(Some((statuses, !std::ptr::eq(job, &*self.latest))))
        });
        let (written, snapshot) = match written {
            Err(Error::Invalid(problems)) => return Ok(Err(problems.to_string())),
            // `git clean` can take the lock, the draft or the whole folder in the middle of a write.
            Err(error) if was_swept_away(&error) => return Ok(Err(error.to_string())),
            written => written?,
        };
        self.is_displaced = written.is_none();
        let Some((statuses, was_edited)) = written else {
            return Ok(Err(self.displaced()));
        };
        crash::point("after-checkpoint");
        self.latest = snapshot.shared_job();
        self.was_edited |= was_edited;
        for place in 0..self.pending.len() {
            if let Edit::Replan(change) = &self.pending[place] {
                self.accept_units(self.rules_after(change))?;
            }
        }
        self.accept_units(statuses)?;
        let closed = self.pending.drain(..).filter_map(|edit| match edit {
            Edit::Closed(session) => Some(session.id),
            _ => None,
        });
        self.journal.mark_recorded(&closed.collect::<Vec<_>>())?;
        Ok(Ok(()))
    }

    /// Outside a run's loop, a job file that cannot be written needs a person at once.
    pub fn flush_or_refuse(&mut self) -> Result<()> {
        self.flush()?
            .map_err(|problems| Refusal::needs_person(problems, "").into())
    }

    /// Notes what the command means, and gives the units whose status it sets.
    pub fn apply_command(&mut self, command: &UserCommand) -> Result<Vec<(String, Status)>> {
        let job = Arc::clone(&self.latest);
        let stored = job.handoff.open_questions.iter().map(Question::text);
        let questions: Vec<_> = stored.zip(job::overview::questions(&job)).collect();
        let asked_by = |id: &str| -> Vec<String> {
            let its_own = questions.iter().filter(|(_, (unit, _))| *unit == Some(id));
            its_own.map(|(stored, _)| (*stored).to_owned()).collect()
        };
        let (settled, changed) = match command {
            UserCommand::Drop { unit } => {
                let mut changed = vec![(unit.clone(), Status::Dropped)];
                let reopened = reverted::reopened_by_dropping(&job, unit).into_iter();
                changed.extend(reopened.map(|id| (id, Status::Todo)));
                (asked_by(unit), changed)
            }
            UserCommand::Decide { order } => {
                let dropped = self.decide(order)?;
                let settled = Vec::from_iter(dropped.iter().flat_map(|unit| asked_by(unit)));
                (
                    settled,
                    Vec::from_iter(dropped.into_iter().map(|it| (it, Status::Dropped))),
                )
            }
            UserCommand::Retry {
                unit,
                hint,
                allow_test_changes,
            } => {
                if *allow_test_changes {
                    permission::grant(&self.journal, unit)?;
                }
                kept_work::set_check_again(&self.journal, unit, hint.is_none())?;
                if let Some(hint) = hint {
                    self.note(Edit::Retro(remarks::guidance(Some(unit), None, hint)));
                }
                let units = [vec![unit.clone()], reverted::asking_about(&job, unit)].concat();
                let settled = Vec::from_iter(units.iter().flat_map(|unit| asked_by(unit)));
                (
                    settled,
                    Vec::from_iter(units.into_iter().map(|it| (it, Status::Todo))),
                )
            }
            UserCommand::Answer { question, text } => {
                let Some(&(_, (asker, asked))) =
                    questions.iter().find(|(stored, ..)| stored == question)
                else {
                    return Ok(Vec::new());
                };
                self.note(Edit::Retro(remarks::guidance(asker, Some(asked), text)));
                let mut freed = Vec::new();
                for unit in job.units.iter().filter(|unit| !unit.status.is_terminal()) {
                    let is_freed = match asker {
                        Some(asker) => unit.id == asker && asked_by(asker).len() == 1,
                        // Other tools block a unit beside a question that does not name it.
                        None => {
                            unit.status == Status::Blocked
                                && asked_by(&unit.id).is_empty()
                                && self.journal.sessions_of(&unit.id)?.is_empty()
                        }
                    };
                    freed.extend(is_freed.then(|| (unit.id.clone(), Status::Todo)));
                }
                (vec![question.clone()], freed)
            }
        };
        for question in settled {
            self.note(Edit::Answered { question });
        }
        for (unit, status) in &changed {
            self.refund_attempts(unit, usize::MAX)?;
            self.note(Edit::Commanded {
                unit: unit.clone(),
                status: *status,
            });
        }
        Ok(changed)
    }

    /// The unit's latest `count` failures no longer use attempts.
    pub fn refund_attempts(&self, unit: &str, count: usize) -> Result<()> {
        let mut charged = self.journal.sessions_of(unit)?;
        charged.retain(|session| session.costs_attempt);
        let mut refunded = charged.split_off(charged.len().saturating_sub(count));
        for session in &mut refunded {
            session.costs_attempt = false;
            session.exhausted = false;
        }
        Ok(self.journal.save(&refunded, Durability::Lazy)?)
    }
}

fn was_swept_away(error: &Error) -> bool {
    matches!(error, Error::Write { cause, .. } if cause.kind() == std::io::ErrorKind::NotFound)
}

/// Gives the statuses that are now the accepted ones.
fn apply(edits: &[Edit], accepted: &Rules, job: &Job, editor: &mut Editor) -> Result<Rules, Error> {
    let units: HashMap<&str, &Unit> = job.units.iter().map(|it| (&*it.id, it)).collect();
    let mut rules = Rules::default();
    let mut last = None;
    // Whatever someone did to the graph, what has landed must be written.
    editor.tolerate_graph_faults();
    let is_wanted = |it: &Unit| {
        let set = edits.iter().rev().find_map(|edit| match edit {
            Edit::Status { unit, status, .. } | Edit::Commanded { unit, status } => {
                (*unit == it.id).then_some(*status)
            }
            _ => None,
        });
        set.unwrap_or(it.status) != Status::Dropped
    };
    reverted::remove_warnings(job, editor, |it| {
        // A redo that went with its unit must not warn that unit's new session off.
        let redone = it.redoes().and_then(|id| job.unit(id));
        is_wanted(it) || redone.is_some_and(|it| it.status == Status::Dropped && is_wanted(it))
    });
    for edit in edits {
        let (id, status, commits, is_command) = match edit {
            Edit::Status {
                unit,
                status,
                commits,
            } => (unit, *status, commits.as_slice(), false),
            Edit::Commanded { unit, status } => (unit, *status, &[][..], true),
            other => {
                apply_other(other, job, editor)?;
                continue;
            }
        };

        if let Some(unit) = units.get(id.as_str()) {
            let in_file = StatusRule::new(unit.status, &unit.commits);
            let is_edited = accepted.statuses.get(id).is_some_and(|it| *it != in_file);
            let is_verdict = matches!(status, Status::Done | Status::Blocked);
            let is_deliberate = matches!(unit.status, Status::Dropped | Status::Blocked);
            let gives_way = is_edited && !is_command && (is_deliberate || !is_verdict);
            if !gives_way {
                editor.set_status(id, status)?;
            }
            if status == Status::Done || (!gives_way && !unit.commits.is_empty()) {
                editor.set_commits(id, commits)?;
            }
            last = Some(id);
        }
        rules
            .statuses
            .insert(id.clone(), StatusRule::new(status, commits));
    }
    last.into_iter().for_each(|id| editor.advance_cursor(id));
    Ok(rules)
}

fn apply_other(edit: &Edit, job: &Job, editor: &mut Editor) -> Result<(), Error> {
    match edit {
        Edit::Status { .. } | Edit::Commanded { .. } => {}
        Edit::Closed(session) => add_to_history(session, job, editor),
        Edit::Repo(repo) => editor.set_repo(repo),
        Edit::ExternalMet { until_cmd } => {
            for (index, external) in job.state.external.iter().enumerate() {
                if external.awaited() == Some(until_cmd) {
                    editor.set_external_status(index, "done")?;
                }
            }
        }
        Edit::Answered { question } => {
            editor.remove_questions(|open| open.text() == question);
        }
        Edit::Retro(entry) => {
            editor.remove_retro(|old| {
                old == entry || (remarks::is_recheck(old) && remarks::is_recheck(entry))
            });
            editor.push_retro(entry);
        }
        Edit::Unfinished => drop(editor.remove_retro(remarks::is_recheck)),
        Edit::Add(unit) if job.unit(&unit.id).is_none() => editor.add_unit(unit)?,
        Edit::Add(_) => {}
        Edit::DoNot(mistake) => editor.add_do_not(mistake),
        Edit::Replan(change) => change.write(job, editor)?,
        Edit::NextAction(action) => {
            editor.set_next_action(&format!("{}{action}", remarks::NEXT_ACTION))
        }
    }
    Ok(())
}

/// The session's entry in the history, and what it hands on.
fn add_to_history(session: &Session, job: &Job, editor: &mut Editor) {
    let mut told = job.history.iter().filter_map(|it| it.extra.get("session"));
    if told.any(|id| *id == *session.id) {
        return;
    }
    // bantamkit cannot write a file that holds a Markdown code fence.
    let plain = |text: &str| text.replace("```", "'''");
    let said = &session.said;
    let (outcome, notes) = match session.outcome {
        Outcome::Landed => ("done", said.summary.as_ref().or(said.notes.as_ref())),
        Outcome::Asked => ("blocked", said.question.as_ref()),
        Outcome::Failed if !session.step.is_examiners() => {
            ("failed", session.failure.as_ref().map(|it| &it.summary))
        }
        _ => return,
    };
    editor.push_history(&HistoryEntry {
        unit: session.unit.clone(),
        outcome: outcome.into(),
        notes: notes.map(|notes| plain(&text::clip(notes, HISTORY_NOTE_BYTES))),
        extra: FromIterator::from_iter([("session".to_owned(), session.id.as_str().into())]),
    });
    lessons::record(session, editor);
    said.do_not
        .iter()
        .for_each(|mistake| editor.add_do_not(&plain(mistake)));
    match (session.outcome, &said.notes, &said.question) {
        (Outcome::Landed, Some(notes), _) => editor.set_notes(&remarks::with_units_notes(
            job,
            &session.unit,
            &plain(notes),
        )),
        (Outcome::Asked, _, Some(question)) => {
            editor.add_question(&Question::from_unit(&session.unit, &plain(question)))
        }
        _ => {}
    }
}
