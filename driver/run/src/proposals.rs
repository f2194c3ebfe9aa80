//! Whether a planner's or a reviewer's change to the plan is valid, and can be written.

use base::text;
use checkpoints::Error;
use checkpoints::job::{Status, Unit};
use checkpoints::journal::{Failure, FailureKind, Outcome, Session};
use job::Project;
use scheduler::Scheduler;
use work::roles::change::JobChange;
use work::roles::proposal::{self, Ground};

use super::plan::Plan;
use super::{Options, preflight};

const MOST_PROBLEMS: usize = 30;

pub struct Validator<'a> {
    pub project: &'a Project,
    pub options: &'a Options,
    pub plan: &'a Plan,
    pub scheduler: &'a Scheduler,
}

impl Validator<'_> {
    /// Other planners' `pending` changes count as made, so that all of them can land.
    pub fn validate(
        &self,
        planner: &Unit,
        session: &Session,
        pending: &[JobChange],
    ) -> Result<JobChange, Vec<String>> {
        let mut units = self.plan.units_now(self.scheduler);
        for earlier in pending {
            let known = units.len();
            earlier.apply_to(&mut units);
            for unit in &mut units[known..] {
                unit.status = Status::InProgress;
            }
        }
        let ground = Ground {
            settings: &self.project.settings,
            units: &units,
            room: self.scheduler.planning_allowance(),
        };
        let change = proposal::judge(&ground, planner, session)?;
        let of_added = change.added.iter().flat_map(|it| &it.depends_on);
        let of_redefined = change.redefined.iter().flat_map(|it| &it.depends_on);
        let unknown = of_added.chain(of_redefined).find(|need| {
            self.plan.id_of(need).is_none() && change.added.iter().all(|unit| unit.id != **need)
        });
        if let Some(need) = unknown {
            return Err(vec![format!("{need} is not in the plan yet")]);
        }
        let added: Vec<&Unit> = change.added.iter().collect();
        let refusals = preflight::bad_units(self.project, &added, self.options);
        let mut problems: Vec<String> = refusals.iter().map(ToString::to_string).collect();
        problems.extend(unwritable(self.project, &change));
        if problems.is_empty() {
            Ok(change)
        } else {
            Err(problems)
        }
    }
}

/// Why the job file could not take the change, as a plain v1 file cannot take most keys.
pub fn unwritable(project: &Project, change: &JobChange) -> Option<String> {
    let tried = project.file.update(|job, editor| {
        change.write(job, editor)?;
        Err::<(), _>(Error::Locked("this was only a trial".into()))
    });
    match tried {
        Err(Error::Refused(why)) => Some(why),
        _ => None,
    }
}

/// Fails the session for breaking a rule of its role.
pub fn refuse(session: &mut Session, summary: &str, problems: &[String]) {
    let lines = problems.iter().map(|it| text::one_line(it, 1000) + "\n");
    session.outcome = Outcome::Failed;
    session.failure = Some(Failure {
        kind: FailureKind::Refused,
        summary: text::one_line(summary, 600),
        output: lines.take(MOST_PROBLEMS).collect(),
    });
}
