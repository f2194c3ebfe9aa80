//! Running a unit's checks on one wrong edit after another.
//!
//! A check's failure is believed once it has come twice in the same way, and the same check has
//! passed both before and afterwards. So neither a flake nor a database that went down pins a line.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use base::cancel::{Cancel, Cancelled};
use base::exit::Refusal;
use base::{clock, files, text};
use checkpoints::journal::{Journal, Purpose};
use guard::{TestRun, collision};
use job::Project;
use job::checks::{self, Check};
use repo::git::{Entry, Oid};
use work::check::{self, CachePolicy, CheckTarget};
use work::{WorkContext, base_commit, blocking, test_results};

use super::change::changed_files;
use super::edits::{Content, Edit, Kind, Plan};
use super::failure;
use super::landed::LandedWork;
use super::record::{Measurement, Outcome, Record};

/// A unit's budget in idle slots. No edit is begun once either is spent.
const MOST_IDLE_RUNS: u32 = 60;
const MOST_IDLE_TIME: Duration = Duration::from_secs(10 * 60);
/// An edit's run is ended after three times the check's usual time, and this much more.
const SPARE_TIME: Duration = Duration::from_secs(5);
/// After so many failures in a row, the work is checked as it landed. A kill loses no more.
const MOST_UNCONFIRMED: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Beside a run's sessions, within the budget.
    Idle,
    /// To the end.
    Full,
}

/// What a search has found so far, if one has begun.
pub fn recorded(journal: &Journal, work: &LandedWork) -> Result<Option<Measurement>> {
    Ok(Record::load(journal, work)?.map(|record| record.measurement))
}

/// What is known so far. It runs nothing.
pub fn measurement(
    project: &Project,
    journal: Option<&Journal>,
    work: &LandedWork,
) -> Result<Measurement> {
    if let Some(journal) = journal
        && let Some(known) = recorded(journal, work)?
    {
        return Ok(known);
    }
    let files = Plan::without_edits(changed_files(project, work)?).marks(&BTreeMap::new());
    let obstacle = work.exemption().filter(|_| !files.is_empty());
    Ok(Measurement {
        finished: files.is_empty() || obstacle.is_some(),
        obstacle: obstacle.map(String::from),
        files,
    })
}

/// Goes on from where the journal says that the search was left, and keeps its progress there.
pub async fn search(
    cx: &WorkContext,
    journal: &Journal,
    work: &LandedWork<'_>,
    pace: Pace,
    cancel: &Cancel,
) -> Result<Measurement> {
    let project = &*cx.project;
    if work.exemption().is_some() {
        return blocking(|| measurement(project, None, work));
    }
    let digest = work.checks_digest(&project.settings);
    let stored = Record::load(journal, work)?.filter(|record| record.checks == digest);
    let mut record = stored.unwrap_or_else(|| Record::new(work, digest));
    let is_held_up = is_spent(&record) || record.measurement.obstacle.is_some();
    if record.measurement.finished || (pace == Pace::Idle && is_held_up) {
        return Ok(record.measurement);
    }
    if pace == Pace::Full {
        record.measurement.obstacle = None;
        record.outcomes.retain(|_, it| *it != Outcome::Disturbed);
    }
    let files = blocking(|| changed_files(project, work))?;
    let plan = blocking(|| Plan::new(files, cancel))?;
    let checks = work.checks(&project.settings);
    let mut search = Search {
        cx,
        journal,
        work,
        pace,
        cancel,
        plan: &plan,
        checks: &checks,
        usual: checks.iter().map(|_| Usual::Unknown).collect(),
        unconfirmed: Vec::new(),
        record,
    };
    if let Err(error) = search.try_edits().await {
        search.save()?;
        let refusal = error.downcast::<Refusal>()?;
        search.record.measurement.obstacle = Some(text::one_line(&refusal.reason, 400));
    }
    search.save()?;
    Ok(search.record.measurement)
}

fn is_spent(record: &Record) -> bool {
    record.idle_runs >= MOST_IDLE_RUNS || record.idle_ms >= clock::millis(MOST_IDLE_TIME)
}

/// How a check does on the work as it landed.
enum Usual {
    Unknown,
    Passes {
        run: TestRun,
        limit: Duration,
    },
    /// Only the gate may: a unit can land while it is red.
    Fails,
}

struct Ran {
    run: TestRun,
    how: String,
    /// With its workspace's reset and `setup`.
    took: Duration,
    was_alone: bool,
}

struct Search<'a> {
    cx: &'a WorkContext,
    journal: &'a Journal,
    work: &'a LandedWork<'a>,
    pace: Pace,
    cancel: &'a Cancel,
    plan: &'a Plan,
    checks: &'a [Check],
    usual: Vec<Usual>,
    /// The ids of edits that a check has caught, with that check, until it has passed again.
    unconfirmed: Vec<(String, usize)>,
    record: Record,
}

impl Search<'_> {
    /// The error is a [`Refusal`] if the checks cannot measure anything here.
    async fn try_edits(&mut self) -> Result<()> {
        let plan = self.plan;
        loop {
            let mut outcomes = self.record.outcomes.clone();
            outcomes.extend((self.unconfirmed.iter()).map(|it| (it.0.clone(), Outcome::Caught)));
            let next = plan.next(&outcomes).filter(|_| !self.is_spent());
            if next.is_none() || self.unconfirmed.len() >= MOST_UNCONFIRMED {
                while let Some(&(_, check)) = self.unconfirmed.first() {
                    let ran = self.run_as_landed(check).await?;
                    self.require_pass(check, &ran)?;
                }
            }
            let Some(edit) = next else {
                return Ok(());
            };
            if let Some(outcome) = self.try_edit(edit).await? {
                self.record.outcomes.insert(edit.id.clone(), outcome);
            }
            self.save()?;
        }
    }

    fn is_spent(&self) -> bool {
        self.pace == Pace::Idle && is_spent(&self.record)
    }

    fn save(&mut self) -> Result<()> {
        let outcomes = &self.record.outcomes;
        let measurement = &mut self.record.measurement;
        measurement.files = self.plan.marks(outcomes);
        measurement.finished = self.plan.next(outcomes).is_none()
            && !outcomes.values().any(|it| *it == Outcome::Disturbed);
        self.record.save(self.journal, self.work)
    }

    /// `None` if a check has caught it, and has yet to pass again.
    async fn try_edit(&mut self, edit: &Edit) -> Result<Option<Outcome>> {
        let commit = blocking(|| self.commit_with(&edit.files))?;
        let in_doubt = match self.pace {
            Pace::Idle => Outcome::Disturbed,
            Pace::Full => Outcome::Unclear,
        };
        for check in 0..self.checks.len() {
            let Some((usual, limit)) = self.usual(check).await? else {
                continue;
            };
            let Some(first) = self.run(check, commit, Some(limit)).await? else {
                return Ok(Some(in_doubt));
            };
            if first.run.passed {
                continue;
            }
            let command = self.checks[check].describe();
            let tells = |ran: &Ran| {
                edit.kind == Kind::Import || failure::is_about_behaviour(&command, &usual, &ran.run)
            };
            if collision::is_suggested_by(&first.run.output) {
                return Ok(Some(in_doubt));
            } else if edit.pins.is_none() || !tells(&first) {
                return Ok(Some(Outcome::Unclear));
            }
            let second = self.run(check, commit, Some(limit)).await?;
            let repeats = |second: Ran| {
                !second.run.passed
                    && tells(&second)
                    && (collision::repeats(&first.run, &second.run, &command)
                        || (second.was_alone && first.run.output == second.run.output))
            };
            if !second.is_some_and(repeats) {
                return Ok(Some(in_doubt));
            }
            self.unconfirmed.push((edit.id.clone(), check));
            return Ok(None);
        }
        Ok(Some(Outcome::Passed))
    }

    /// The check's run on the work as it landed, and its time limit. `None` for a red gate.
    async fn usual(&mut self, check: usize) -> Result<Option<(TestRun, Duration)>> {
        if matches!(self.usual[check], Usual::Unknown) {
            let ran = self.run_as_landed(check).await?;
            let own = checks::of_unit(self.work.unit, &self.cx.project.settings);
            self.usual[check] = if ran.run.passed || check < own.len() {
                self.require_pass(check, &ran)?;
                Usual::Passes {
                    run: ran.run,
                    limit: ran.took * 3 + SPARE_TIME,
                }
            } else {
                Usual::Fails
            };
        }
        Ok(match &self.usual[check] {
            Usual::Passes { run, limit } => Some((run.clone(), *limit)),
            Usual::Unknown | Usual::Fails => None,
        })
    }

    async fn run_as_landed(&mut self, check: usize) -> Result<Ran> {
        let commit = blocking(|| self.commit_with(&[]))?;
        let ran = self.run(check, commit, None).await?;
        ran.ok_or_else(|| Refusal::needs_person("`setup` or a check does not finish", "").into())
    }

    fn require_pass(&self, check: usize, ran: &Ran) -> Result<()> {
        if !ran.run.passed {
            let command = text::one_line(&self.checks[check].describe(), 200);
            let reason = format!("`{command}` fails on the work as it landed: {}", ran.how);
            bail!(Refusal::needs_person(reason, ""));
        }
        Ok(())
    }

    /// It has the landed commit's parents and message, since a check may look at those.
    fn commit_with(&self, contents: &[(usize, Content)]) -> Result<Oid> {
        let repo = &self.cx.project.repo;
        let mut entries = Vec::new();
        for (place, content) in contents {
            let file = &self.plan.files[*place];
            let entry = match content {
                Content::Old => file.change.old,
                Content::Splice(bytes, with) => {
                    let mut text = file.new.whole.clone();
                    text.replace_range(bytes.clone(), with);
                    let id = repo.store_blob(text)?;
                    (file.change.new.or(file.change.old)).map(|entry| Entry { id, ..entry })
                }
            };
            entries.push((file.change.path.as_path(), entry));
        }
        let head = self.work.range.head;
        let landed = repo.objects.commit(head)?;
        let tree = repo.edit_tree(Some(head), entries)?;
        repo.commit(tree, landed.parents, &landed.message)
    }

    /// `None` if it ran out of time, or `setup` failed. A run that has to give way is begun again.
    async fn run(
        &mut self,
        place: usize,
        commit: Oid,
        time_limit: Option<Duration>,
    ) -> Result<Option<Ran>> {
        let cx = self.cx;
        let check = &self.checks[place];
        let is_idle = self.pace == Pace::Idle;
        let mut target = blocking(|| CheckTarget::of(cx, commit, Purpose::Unpinned))?;
        target.base = self.work.range.base;
        if self.work.unit.changes_landed_work() {
            target.base = blocking(|| base_commit::of_job(cx, target.base))?;
        }
        target.job_files.extend(self.work.job_files.clone());
        target.unit = Some(self.work.unit.id.clone());
        target.cache_policy = CachePolicy {
            gives_way: is_idle,
            is_idle,
            time_limit,
            ..CachePolicy::default()
        };
        let (checked, took) = loop {
            if is_idle {
                cx.limiter.until_idle(&check.exclusive, self.cancel).await?;
            }
            let own_cancel = self.cancel.child();
            let began = Instant::now();
            let checked = check::execute(cx, check, &target, &own_cancel).await;
            if is_idle {
                self.record.idle_ms += clock::millis(began.elapsed());
            }
            if !own_cancel.is_cancelled() {
                self.record.idle_runs += u32::from(is_idle);
                break (checked, began.elapsed());
            } else if self.cancel.is_cancelled() || self.is_spent() {
                bail!(Cancelled);
            }
        };
        let run = match checked {
            Ok(Ok(run)) => run,
            Err(error) if !error.is::<Cancelled>() => return Err(error),
            Ok(Err(_)) | Err(_) => return Ok(None),
        };
        let results = test_results::load(cx, &run).unwrap_or_default();
        // These would crowd out the logs that a person may want.
        test_results::forget(cx, &run)?;
        files::remove(&cx.paths.log(&run.id))?;
        files::remove(&cx.paths.artifacts(&run.id))?;
        if run.passed {
            let confirmed = self.unconfirmed.extract_if(.., |it| it.1 == place);
            (self.record.outcomes).extend(confirmed.map(|(id, _)| (id, Outcome::Caught)));
        }
        Ok((!run.timed_out).then(|| Ran {
            run: results,
            was_alone: cx.limiter.true_failures.lock().remove(&run.id),
            how: run.how,
            took,
        }))
    }
}
