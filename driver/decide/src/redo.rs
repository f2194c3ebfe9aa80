//! Having a fresh session change a unit's landed work, as a person's remark asks.

use anyhow::{Result, bail};
use base::exit::Refusal;
use checkpoints::decision::Action;
use checkpoints::job::{Status, Unit};
use checkpoints::journal::Order;
use job::checks::Verifies;
use job::{Project, decisions};

use crate::order;

/// The work stays on the branch meanwhile. A redo of a redo is one more of the first unit.
pub fn order(project: &Project, id: &str, hint: &str, by: Option<&str>) -> Result<Order> {
    let job = &project.job;
    let named = order::landed_unit(project, id)?;
    let unit = order::landed_unit(project, named.redoes().unwrap_or(id))?;
    let id = unit.id.as_str();
    if let Some(obstacle) = decisions::obstacle_to_redo(job, unit) {
        let reason = format!("{id} {obstacle}, so it cannot be redone");
        bail!(Refusal::bad_input(
            reason,
            "add a unit for what is still wanted"
        ));
    }
    let mut earlier = Vec::from_iter(&job.units);
    earlier.retain(|it| it.redoes() == Some(id) && it.status != Status::Dropped);
    let action = Action::Redo {
        of: id.to_owned(),
        // Other tools cannot write a job file that holds a Markdown code fence.
        hint: hint.replace("```", "'''"),
    };
    let mut redo = Unit {
        id: format!("redo-{id}"),
        title: format!("Rework \"{}\"", unit.title),
        brief: Some(brief(project, unit, &earlier, hint)?),
        brief_path: None,
        status: Status::Todo,
        commits: Vec::new(),
        depends_on: [unit]
            .iter()
            .chain(&earlier)
            .map(|it| it.id.clone())
            .collect(),
        run: None,
        code: None,
        browser: None,
        skill: None,
        exam_checks: Vec::new(),
        is_repair: false,
        ..unit.clone()
    };
    if !Verifies::of(&job.units, &project.settings).must_hold_at_the_end(unit) {
        redo.verify = Some("true".into());
        redo.verify_browser = None;
        redo.hidden_tests = None;
    }
    let (_, tip) = decisions::branch(project)?;
    let decision = decisions::new(&project.repo, action, by, tip)?;
    Ok(order::of(project, decision, redo))
}

fn brief(project: &Project, unit: &Unit, earlier: &[&Unit], hint: &str) -> Result<String> {
    let first = project
        .file
        .brief(&project.repo.root, unit)
        .map_err(job::refusal)?;
    let first = first.or(unit.run.as_ref().map(|it| format!("Run `{it}`.")));
    let mut brief = format!(
        "The unit {} has landed. A person has read its work, and wants it changed. Where their remark and the brief differ, the remark counts.\n\n## Its brief\n\n{}\n",
        unit.id,
        first.as_deref().unwrap_or(&unit.title).trim()
    );
    for decision in earlier.iter().filter_map(|it| it.decision.as_deref()) {
        if let Action::Redo { hint, .. } = &decision.action {
            brief += &format!(
                "\n## An earlier remark, which has been dealt with\n\n{}\n",
                hint.trim()
            );
        }
    }
    Ok(format!("{brief}\n## The remark\n\n{}\n", hint.trim()))
}
