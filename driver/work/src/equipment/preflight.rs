//! What a job asks of the toolbox, checked before anything is paid for.

use std::collections::BTreeSet;

use anyhow::Result;
use base::checkout::Checkout;
use base::exit::Refusal;
use checkpoints::job::{Role, Unit};
use job::Project;
use toolbox::memory::Memory;
use toolbox::skills::Skills;

use super::for_job;
use super::skill_unit::SkillUnit;

pub fn problems(project: &Project, units: &[&Unit], checkout: Checkout) -> Vec<Refusal> {
    let open = || units.iter().filter(|unit| !unit.status.is_terminal());
    let mut found = Vec::new();
    let mut roles = BTreeSet::from_iter(open().map(|unit| unit.role));
    roles.extend(
        open()
            .any(|it| project.settings.is_examined(it))
            .then_some(Role::Examiner),
    );
    for role in roles {
        if let Err(error) = check_role(project, role) {
            let reason = format!("the setting roles.{role}: {error}");
            found.push(Refusal::bad_input(reason, ""));
        }
    }
    for unit in open() {
        let (problem, fix) = match SkillUnit::of(project, unit) {
            Err(error) => (error.to_string(), ""),
            Ok(Some(skill)) if checkout == Checkout::InPlace && skill.own_sandbox.is_some() => (
                "a skill runs in a sandbox, which cannot work in the checkout itself".to_owned(),
                "leave --in-place out, or give the unit \"sandbox\": false",
            ),
            Ok(_) => continue,
        };
        let reason = format!("{}: unit {}: {problem}", project.shown(), unit.id);
        found.push(Refusal::bad_input(reason, fix));
    }
    found
}

fn check_role(project: &Project, role: Role) -> Result<()> {
    let role = project.settings.role(role);
    if role.tools.iter().any(|name| name == "memory") {
        Memory::open(&for_job(project)?)?;
    }
    for name in &role.skills {
        Skills::new(&for_job(project)?).open(name)?;
    }
    Ok(())
}

/// The skill units that are still to be done.
pub fn open_skills(project: &Project, units: &[&Unit]) -> Vec<SkillUnit> {
    let open = units.iter().filter(|unit| !unit.status.is_terminal());
    open.filter_map(|unit| SkillUnit::of(project, unit).ok()?)
        .collect()
}
