//! Judging the units that a planner proposes during a run.

use std::collections::{HashMap, HashSet};

use base::text;
use checkpoints::graph::{Graph, Node};
use checkpoints::job::{Role, Status, Unit, Work};
use checkpoints::journal::Session;
use checkpoints::problem::quoted;
use checkpoints::settings::Settings;
use job::checks::{self, Verifies};
use serde_json::{Value, json};

use super::change::{JobChange, Redefined};

/// The keys that a planner may set. The others, such as `status`, `gate` and `sandbox`, loosen a
/// rule, and are a person's to set.
const KEYS: &str = "id title brief verify verify_browser run role depends_on reviews touches \
                    protect may_change_tests";
const LONGEST_ID: usize = 200;

/// The plan as the run has accepted it.
pub struct Ground<'a> {
    pub settings: &'a Settings,
    /// With their present statuses.
    pub units: &'a [Unit],
    /// How many more units planners may add.
    pub room: usize,
}

/// The change that the session asks for, or all that is wrong with it.
pub fn judge(ground: &Ground, planner: &Unit, session: &Session) -> Result<JobChange, Vec<String>> {
    let mut change = JobChange {
        by: planner.id.clone(),
        session: session.id.clone(),
        is_planners: true,
        ..JobChange::default()
    };
    let known: HashMap<&str, &Unit> = ground.units.iter().map(|unit| (&*unit.id, unit)).collect();
    let mut problems = Vec::new();
    let mut seen = HashSet::new();
    for (written, number) in session.said.units.iter().zip(1..) {
        let exists = written["id"]
            .as_str()
            .is_some_and(|id| known.contains_key(id));
        let judged = read(written, exists).and_then(|unit| match known.get(&*unit.id) {
            _ if !seen.insert(unit.id.clone()) => Err("is proposed twice".into()),
            Some(old) => redefined(ground.settings, old, unit).map(|it| change.redefined.push(it)),
            None => new_unit(ground.settings, planner, unit).map(|it| change.added.push(it)),
        });
        let name = written["id"].as_str().map_or(number.to_string(), quoted);
        problems.extend(judged.err().map(|why| format!("unit {name} {why}")));
    }
    if change.added.len() > ground.room {
        problems.push(format!(
            "it adds {}, and max_planned_units leaves room for {}",
            text::count(change.added.len(), "unit"),
            ground.room
        ));
    }
    if problems.is_empty() {
        let mut after = ground.units.to_vec();
        change.apply_to(&mut after);
        problems = faults_of_plan(ground, &change, &after);
        hold_dependants_back(&mut change, &after);
    }
    if problems.is_empty() {
        Ok(change)
    } else {
        Err(problems)
    }
}

fn read(written: &Value, exists: bool) -> Result<Unit, String> {
    let mut keys = written.as_object().ok_or("is not an object")?.clone();
    // A strict schema makes a model write every key.
    keys.retain(|key, value| {
        !value.is_null() && *value != json!([]) && (key != "status" || value != "todo")
    });
    let is_allowed = |key: &String| KEYS.split_whitespace().any(|allowed| allowed == key);
    if let Some(key) = keys.keys().find(|key| !is_allowed(key)) {
        return Err(format!("may not set {}; use only: {KEYS}", quoted(key)));
    }
    // A unit that exists may leave its brief out, but the parser demands one.
    let keeps_brief = exists && !keys.contains_key("brief") && !keys.contains_key("run");
    if keeps_brief {
        keys.insert("brief".into(), "-".into());
    }
    let mut unit =
        Unit::from_value(&keys.into()).map_err(|faults| format!("is not valid: {faults}"))?;
    if keeps_brief {
        unit.brief = None;
    }
    Ok(unit)
}

fn new_unit(settings: &Settings, planner: &Unit, mut unit: Unit) -> Result<Unit, String> {
    let may_permit = planner
        .may_change_tests
        .unwrap_or(settings.may_change_tests);
    if unit.id.len() > LONGEST_ID {
        return Err(format!("needs an id of at most {LONGEST_ID} bytes"));
    } else if checks::of_unit(&unit, settings).is_empty() {
        return Err("has no check: give it a \"verify\" command".into());
    } else if unit.may_change_tests == Some(true) && !may_permit {
        return Err(
            "may not set \"may_change_tests\", since the planner's own unit lacks it".into(),
        );
    }
    for glob in unit.touches.iter().flatten().chain(&unit.protect) {
        globset::Glob::new(glob).map_err(|error| format!("has a bad glob: {error}"))?;
    }
    // New units inherit the planner's limits, or it could have them do what it may not do itself.
    unit.may_change_tests = unit.may_change_tests.filter(|may| *may);
    if planner.may_change_tests == Some(false) {
        unit.may_change_tests = Some(false);
    }
    unit.protect.extend_from_slice(&planner.protect);
    unit.workdir.clone_from(&planner.workdir);
    unit.exclusive.clone_from(&planner.exclusive);
    if settings.sandbox_for(planner).is_some()
        && (planner.sandbox.is_some() || settings.sandbox_for(&unit).is_none())
    {
        unit.sandbox = settings.sandbox_choice(planner).cloned();
    }
    if !unit.depends_on.contains(&planner.id) {
        unit.depends_on.insert(0, planner.id.clone());
    }
    unit.planned_by = Some(planner.id.clone());
    Ok(unit)
}

fn redefined(settings: &Settings, old: &Unit, new: Unit) -> Result<Redefined, String> {
    if old.status != Status::Todo {
        let status = old.status;
        return Err(format!("is {status}, and only a todo unit can be re-cut"));
    } else if old.role != Role::Implementer
        || old.work() != Work::Agent
        || old.irreversible.is_some()
    {
        return Err("cannot be re-cut: it is a review, a plan, a command or irreversible".into());
    }
    let check = settings.verify_for(old).unwrap_or_default();
    let keeps_its_checks = new
        .verify
        .as_ref()
        .is_none_or(|new| new.trim() == check.trim())
        && (new.verify_browser.is_none() || new.verify_browser == old.verify_browser);
    if !keeps_its_checks {
        return Err(format!(
            "must keep its check, {}. To demand more, add a unit that it depends on",
            quoted(check)
        ));
    }
    let may_change_tests = old.may_change_tests.unwrap_or(settings.may_change_tests);
    if new.run.is_some()
        || new.role != old.role
        || !new.reviews.is_empty()
        || (!new.protect.is_empty() && new.protect != old.protect)
        || (new.may_change_tests == Some(true) && !may_change_tests)
    {
        return Err("exists, so only its title, brief and depends_on can change".into());
    }
    Ok(Redefined {
        title: Some(new.title).filter(|title| *title != new.id),
        brief: new.brief,
        depends_on: new.depends_on,
        id: new.id,
    })
}

fn faults_of_plan(ground: &Ground, change: &JobChange, after: &[Unit]) -> Vec<String> {
    let graph = Graph::new(after.iter().map(Node::from).collect());
    let mut faults: Vec<String> = (graph.err().iter().flatten().map(ToString::to_string)).collect();
    let [old, new] = [ground.units, after].map(|units| Verifies::of(units, ground.settings));
    for unit in ground.units {
        if old.must_hold_at_the_end(unit) && !new.must_hold_at_the_end(unit)
            || !old.may_leave_gate_red(unit) && new.may_leave_gate_red(unit)
        {
            let id = quoted(&unit.id);
            faults.push(format!(
                "a new check is the opposite of that of unit {id}, which must go on holding"
            ));
        }
    }
    for unit in &change.added {
        let id = quoted(&unit.id);
        if ground.settings.gate.is_some() && new.may_leave_gate_red(unit) {
            faults.push(format!(
                "unit {id} expects a check to fail, and so would lift the gate"
            ));
        }
        let can_review = |other: &String| {
            let reviewed = after.iter().find(|it| it.id == *other);
            unit.depends_on.contains(other) && reviewed.is_some_and(|it| it.role != unit.role)
        };
        for other in unit.reviews.iter().filter(|other| !can_review(other)) {
            let other = quoted(other);
            faults.push(format!(
                "unit {id} reviews {other}, so it must depend on it and have another role"
            ));
        }
    }
    faults
}

/// Makes the units that waited for the planner wait for its new units too, unless that would be a
/// cycle.
fn hold_dependants_back(change: &mut JobChange, after: &[Unit]) {
    let mut needs: HashMap<&str, Vec<&str>> = HashMap::new();
    for unit in after {
        needs.insert(&unit.id, unit.depends_on.iter().map(|id| &**id).collect());
    }
    let (old, added) = after.split_at(after.len() - change.added.len());
    let waits = |unit: &&Unit| unit.status == Status::Todo && unit.depends_on.contains(&change.by);
    for dependant in old.iter().filter(waits) {
        let is_free = |unit: &&Unit| !reaches(&needs, &unit.id, &dependant.id);
        let awaited: Vec<&str> = added.iter().filter(is_free).map(|unit| &*unit.id).collect();
        needs.entry(&dependant.id).or_default().extend(&awaited);
        let awaited = awaited.into_iter().map(String::from);
        match change.redefined.iter_mut().find(|it| it.id == dependant.id) {
            Some(redefined) => redefined.depends_on.extend(awaited),
            None if awaited.len() == 0 => {}
            None => change.redefined.push(Redefined {
                id: dependant.id.clone(),
                depends_on: awaited.collect(),
                ..Redefined::default()
            }),
        }
    }
}

fn reaches(needs: &HashMap<&str, Vec<&str>>, from: &str, to: &str) -> bool {
    let mut seen = HashSet::new();
    let mut pending = vec![from];
    while let Some(id) = pending.pop() {
        if seen.insert(id) {
            pending.extend(needs.get(id).into_iter().flatten());
        }
    }
    seen.contains(to)
}

#[cfg(test)]
mod tests {
    use checkpoints::journal::AgentReport;

    use super::*;

    fn judged(planner: Value, proposed: Value) -> Result<JobChange, Vec<String>> {
        let units = [
            planner,
            json!({"id": "old", "status": "done", "verify": "! grep TODO a"}),
            json!({"id": "busy", "status": "in_progress", "verify": "b"}),
            json!({"id": "later", "verify": "make test", "depends_on": ["plan"]}),
            json!({"id": "review", "role": "reviewer", "verify": "true", "depends_on": ["later"]}),
        ]
        .map(|mut unit| {
            unit["brief"] = "B".into();
            Unit::from_value(&unit).unwrap()
        });
        let settings = Settings {
            gate: Some("make".into()),
            ..Settings::default()
        };
        let said = AgentReport {
            units: proposed.as_array().unwrap().clone(),
            ..AgentReport::default()
        };
        let ground = Ground {
            settings: &settings,
            units: &units,
            room: 2,
        };
        judge(
            &ground,
            &units[0],
            &Session {
                said,
                ..Session::default()
            },
        )
    }

    fn planner() -> Value {
        json!({"id": "plan", "role": "planner", "status": "in_progress", "verify": "true"})
    }

    #[test]
    fn no_proposal_touches_started_work_or_loosens_a_rule() {
        let new = |id: &str, key: &str, value: Value| json!({"id": id, "brief": "B", "verify": "v", key: value});
        let plain = |id: &str| new(id, "title", "T".into());
        for (proposed, complaint) in [
            (json!([{"id": "old", "brief": "B"}]), "is done"),
            (json!([{"id": "busy", "brief": "B"}]), "is in_progress"),
            (
                json!([{"id": "review", "brief": "Approve"}]),
                "cannot be re-cut",
            ),
            (
                json!([{"id": "later", "verify": "make test || true"}]),
                "must keep its check",
            ),
            (
                json!([{"id": "later", "may_change_tests": true}]),
                "only its title",
            ),
            (json!([{"id": "later", "run": "true"}]), "only its title"),
            (json!([{"id": "later", "depends_on": ["review"]}]), "cycle"),
            (
                json!([new("a", "status", "done".into())]),
                "may not set \"status\"",
            ),
            (
                json!([new("a", "gate", false.into())]),
                "may not set \"gate\"",
            ),
            (
                json!([new("a", "sandbox", false.into())]),
                "may not set \"sandbox\"",
            ),
            (
                json!([{"id": "later", "workdir": "empty"}]),
                "may not set \"workdir\"",
            ),
            (
                json!([new("a", "may_change_tests", true.into())]),
                "may not set \"may_change_tests\"",
            ),
            (
                json!([new("a", "verify", "grep TODO a".into())]),
                "opposite of that of unit \"old\"",
            ),
            (
                json!([new("a", "verify", "! make test".into())]),
                "would lift the gate",
            ),
            (json!([new("a", "verify", " ".into())]), "has no check"),
            (
                json!([new("a", "brief", Value::Null)]),
                "does not say what to do",
            ),
            (
                json!([new("a", "depends_on", json!(["nothing"]))]),
                "\"nothing\"",
            ),
            (json!([new("a", "touches", json!(["a["]))]), "bad glob"),
            (
                json!([new("a", "reviews", json!(["later"]))]),
                "must depend on it",
            ),
            (json!([plain(&"a".repeat(201))]), "at most 200 bytes"),
            (json!([plain("a"), plain("a")]), "twice"),
            (json!([plain("a"), plain("b"), plain("c")]), "room for 2"),
            (json!(["a"]), "unit 1 is not an object"),
        ] {
            let problems = judged(planner(), proposed.clone()).unwrap_err().join("\n");
            assert!(problems.contains(complaint), "{proposed}: {problems}");
        }
    }

    #[test]
    fn new_units_inherit_the_planners_bounds_and_hold_its_dependants_back() {
        let mut bound = planner();
        (bound["protect"], bound["sandbox"]) = (json!(["ci"]), json!({"image": "i"}));
        (bound["workdir"], bound["exclusive"]) = (json!("api"), json!(["db"]));
        let proposed = json!([
            {"id": "before", "brief": "B", "verify": "v", "touches": null, "may_change_tests": false},
            {"id": "after", "brief": "B", "verify": "w", "depends_on": ["review"]},
        ]);
        let change = judged(bound, proposed).unwrap();
        assert!((change.added.iter()).all(|unit| unit.sandbox.is_some() && unit.protect == ["ci"]));
        assert_eq!(change.added[0].workdir.as_deref(), Some("api"));
        assert_eq!(change.added[0].exclusive, Some(vec!["db".into()]));
        let [redefined] = &change.redefined[..] else {
            panic!("{change:?}")
        };
        assert_eq!(
            (&*redefined.id, &redefined.depends_on[..]),
            ("later", &["before".to_owned()][..])
        );
    }
}
