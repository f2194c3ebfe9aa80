//! What the orders of all decisions share.

use base::exit::Refusal;
use base::text;
use checkpoints::decision::Decision;
use checkpoints::job::{Status, Unit};
use checkpoints::journal::Order;
use job::{Project, checks, decisions};

/// The unit that a person has named, if its work has landed.
pub fn landed_unit<'a>(project: &'a Project, id: &str) -> Result<&'a Unit, Refusal> {
    let unit = project.unit(id)?;
    let target = format!("{} {}", project.shown(), text::shell_word(id));
    match unit.status {
        Status::Done if !unit.commits.is_empty() => Ok(unit),
        Status::Dropped => Err(Refusal::bad_input(
            format!("{id} is dropped already"),
            format!("to have it done anew, run `driver retry {target}`"),
        )),
        _ => Err(Refusal::bad_input(
            format!("{id} has not landed"),
            format!(
                "advise it with `driver retry {target} --hint TEXT`, or give it up with `driver drop {target}`"
            ),
        )),
    }
}

/// Has `unit` carry the decision out, under an id that is free.
pub fn of(project: &Project, mut decision: Decision, mut unit: Unit) -> Order {
    unit.id = decisions::free_id(&project.job, &unit.id);
    decision.unit = Some(unit.id.clone());
    Order {
        decision,
        unit: Some(unit),
    }
}

/// A revert's or a sync's unit. Its checks are those of all other units, so it runs where theirs do.
pub fn merge_unit(project: &Project, id: String, title: String, brief: String) -> Unit {
    let units = Vec::from_iter(&project.job.units);
    let mut choices = units.iter().filter_map(|unit| unit.sandbox.clone());
    let mut unit = Unit {
        id,
        title,
        brief: Some(brief),
        // A unit with no check at all would not load.
        verify: Some("true".into()),
        sandbox: choices.find(|choice| choice.sandbox().is_some()),
        ..Unit::default()
    };
    checks::give_exclusive_to(&mut unit, &units, &project.settings);
    unit
}
