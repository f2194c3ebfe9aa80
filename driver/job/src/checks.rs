//! The checks of a unit, and which of them must still hold at the end.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use base::text;
use checkpoints::job::{Browser, Sandbox, SandboxChoice, Status, Unit};
use checkpoints::settings::Settings;
use serde::{Deserialize, Serialize};

use crate::{decisions, workdir};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub probe: Probe,
    pub sandbox: Option<Sandbox>,
    /// A path or glob of the JUnit XML that it writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<String>,
    /// Where it starts, from the repository's root.
    #[serde(default, skip_serializing_if = "is_root")]
    pub workdir: PathBuf,
    /// The folder of `hidden_tests`, as the job names it. No session may see this check's command
    /// or output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hidden: Option<String>,
    /// They decide when it runs and not what it finds, so they are no part of its identity.
    #[serde(skip)]
    pub exclusive: Vec<String>,
}

impl PartialEq for Check {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

fn is_root(folder: &Path) -> bool {
    folder.as_os_str().is_empty()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Probe {
    Shell(String),
    Browser(Browser),
}

impl Check {
    /// Equal for equal checks.
    pub fn identity(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Its shell text. Browser steps have none.
    pub fn line(&self) -> &str {
        match &self.probe {
            Probe::Shell(line) => line,
            Probe::Browser(_) => "",
        }
    }

    /// For people and for sessions.
    pub fn describe(&self) -> String {
        match &self.probe {
            _ if self.hidden.is_some() => "hidden_tests".to_owned(),
            Probe::Shell(command) => command.clone(),
            Probe::Browser(steps) => format!(
                "verify_browser ({})",
                text::count(steps.actions.len(), "step")
            ),
        }
    }
}

pub fn of_unit(unit: &Unit, settings: &Settings) -> Vec<Check> {
    let shell = settings
        .verify_for(unit)
        .map(|command| Probe::Shell(command.to_owned()));
    let probes = shell
        .into_iter()
        .chain(unit.verify_browser.clone().map(Probe::Browser));
    let of_exam = unit.exam_checks.iter().cloned().map(Probe::Shell);
    let mut all = Vec::new();
    for check in of_exam.chain(probes).map(|it| of_probe(it, unit, settings)) {
        if !all.contains(&check) {
            all.push(check);
        }
    }
    all.extend(unit.hidden_tests.iter().map(|tests| Check {
        hidden: Some(tests.files.clone()),
        ..of_command(&tests.verify, unit, settings)
    }));
    all
}

/// A command that runs where the unit's own checks do.
pub fn of_command(command: &str, unit: &Unit, settings: &Settings) -> Check {
    of_probe(Probe::Shell(command.to_owned()), unit, settings)
}

fn of_probe(probe: Probe, unit: &Unit, settings: &Settings) -> Check {
    Check {
        probe,
        hidden: None,
        sandbox: settings.sandbox_for(unit).cloned(),
        report: unit.tests_report.clone().or(settings.tests_report.clone()),
        workdir: settings.workdir_for(Some(unit)),
        exclusive: exclusive_of(unit, settings).to_vec(),
    }
}

/// The names of what the unit's sessions and checks must have to themselves.
pub fn exclusive_of<'a>(unit: &'a Unit, settings: &'a Settings) -> &'a [String] {
    unit.exclusive.as_deref().unwrap_or(&settings.exclusive)
}

/// The names for what may run the tests of any of these units, as the gate does.
pub fn shared_exclusive(units: &[&Unit], settings: &Settings) -> Vec<String> {
    let kept = units.iter().filter(|unit| unit.status != Status::Dropped);
    let own = kept.flat_map(|unit| unit.exclusive.iter().flatten());
    let all: BTreeSet<_> = own.chain(&settings.exclusive).collect();
    all.into_iter().cloned().collect()
}

/// Gives a unit that the driver adds the names of the units whose work it mends.
pub fn give_exclusive_to(unit: &mut Unit, mended: &[&Unit], settings: &Settings) {
    // A plain v1 file takes no such key, and has no unit with one.
    if mended.iter().any(|it| it.exclusive.is_some()) {
        unit.exclusive = Some(shared_exclusive(mended, settings));
    }
}

/// Where checks of the whole job run: in the settings' sandbox, else in that of the first unit that
/// has one, since they run that unit's code.
pub fn shared_sandbox<'a>(units: &[&'a Unit], settings: &'a Settings) -> Option<&'a Sandbox> {
    let of_settings = settings.sandbox.as_ref().and_then(SandboxChoice::sandbox);
    let mut kept = units.iter().filter(|unit| unit.status != Status::Dropped);
    of_settings.or_else(|| kept.find_map(|unit| settings.sandbox_for(unit)))
}

pub fn gate<'a>(units: impl IntoIterator<Item = &'a Unit>, settings: &Settings) -> Option<Check> {
    let probe = Probe::Shell(settings.gate.clone()?);
    let units = Vec::from_iter(units);
    Some(Check {
        probe,
        hidden: None,
        sandbox: shared_sandbox(&units, settings).cloned(),
        exclusive: shared_exclusive(&units, settings),
        report: settings.tests_report.clone(),
        workdir: settings.workdir_for(None),
    })
}

/// What a unit's work must pass. A repair, a revert and a sync must pass every check of the job, so
/// that they cannot mend one by undoing another. A redo must pass those of the units built on its own.
pub fn to_pass(
    unit: &Unit,
    units: &[&Unit],
    settings: &Settings,
    status: impl Fn(&Unit) -> Status,
) -> Vec<Check> {
    let mut all = Vec::new();
    if unit.merge().is_none() {
        all = of_unit(unit, settings);
    }
    if !unit.changes_landed_work() {
        return all;
    }
    let leaving = decisions::leaving(units, &status);
    let is_unaffected = |other: &Unit| {
        let redone = unit.redoes();
        redone.is_some_and(|id| other.id != id && other.depends_on.iter().all(|it| it != id))
    };
    let status_after = |other: &Unit| match status(other) {
        Status::Done if leaving.contains(&*other.id) => Status::Dropped,
        Status::Done if is_unaffected(other) => Status::Todo,
        status => status,
    };
    for (check, owners) in at_the_end(units, settings, status_after) {
        // The queue runs the gate, and knows whether it may be red.
        let is_due = unit.is_repair || !owners.is_empty();
        if is_due && !all.contains(&check) {
            all.push(check);
        }
    }
    all
}

/// Gives a unit that the driver adds one check that passes if all of these do. It has room for one
/// set of browser steps, so it takes the last. Hidden tests are left to [`to_pass`] and the recheck.
pub fn give_to(unit: &mut Unit, checks: &[&Check], settings: &Settings) {
    let (hidden, checks): (Vec<&Check>, Vec<&Check>) =
        checks.iter().partition(|check| check.hidden.is_some());
    if !hidden.is_empty() {
        // A unit with no check at all would not load.
        unit.verify = checks.is_empty().then(|| "true".to_owned());
    }
    let has_steps = |check: &&&Check| matches!(check.probe, Probe::Browser(_));
    // A command can change its folder, and browser steps cannot.
    let Some(leading) = checks.iter().rfind(has_steps).or(checks.first()) else {
        return;
    };
    let start = &leading.workdir;
    if *start != settings.workdir_for(None) {
        unit.workdir = Some(if is_root(start) {
            ".".into()
        } else {
            start.to_string_lossy().into()
        });
    }
    let mut commands = Vec::new();
    for check in &checks {
        match &check.probe {
            Probe::Shell(line) => commands.push(workdir::command_from(start, &check.workdir, line)),
            Probe::Browser(steps) => unit.verify_browser = Some(steps.clone()),
        }
    }
    unit.verify = all_of(&commands);
}

/// One command that passes if all of these do.
fn all_of(commands: &[impl AsRef<str>]) -> Option<String> {
    let apart = |command: &str| format!("sh -c {}", text::shell_word(command));
    match commands {
        [only] => Some(only.as_ref().to_owned()),
        _ => (commands.iter().map(|command| apart(command.as_ref())))
            .reduce(|all, next| all + " && " + &next),
    }
}

/// The `verify` commands of a job, to tell which of them are another's opposite.
pub struct Verifies<'a> {
    /// Each with the folder in which it starts.
    commands: HashSet<(PathBuf, String)>,
    settings: &'a Settings,
}

impl<'a> Verifies<'a> {
    pub fn of<'u>(units: impl IntoIterator<Item = &'u Unit>, settings: &'a Settings) -> Self {
        let command = |unit| {
            Some((
                settings.workdir_for(Some(unit)),
                plain(settings.verify_for(unit)?),
            ))
        };
        Self {
            commands: units.into_iter().filter_map(command).collect(),
            settings,
        }
    }

    /// Whether the unit's `verify` runs another unit's and expects it to fail.
    fn expects_failure(&self, unit: &Unit) -> bool {
        let folder = self.settings.workdir_for(Some(unit));
        unit.verify
            .as_deref()
            .and_then(|verify| negated(&plain(verify)))
            .is_some_and(|inner| self.commands.contains(&(folder, inner)))
    }

    pub fn must_hold_at_the_end(&self, unit: &Unit) -> bool {
        // A decision's unit has no check of its own.
        unit.decision.is_none() && unit.recheck.unwrap_or_else(|| !self.expects_failure(unit))
    }

    pub fn may_leave_gate_red(&self, unit: &Unit) -> bool {
        unit.gate
            .map_or_else(|| self.expects_failure(unit), |binds| !binds)
    }
}

/// Each distinct check that the final commit must pass, with the units that have it.
pub fn at_the_end<'a>(
    units: &[&'a Unit],
    settings: &Settings,
    status: impl Fn(&Unit) -> Status,
) -> Vec<(Check, Vec<&'a str>)> {
    let verifies = Verifies::of(units.iter().copied(), settings);
    let counts = |unit: &&&Unit| {
        status(unit) == Status::Done && !unit.is_repair && verifies.must_hold_at_the_end(unit)
    };
    // The final commit holds the sandboxed units' code, which any check may run.
    let mut done = units.iter().filter(|unit| status(unit) == Status::Done);
    let shared = done.find_map(|unit| settings.sandbox_for(unit));
    let of_units = with_units(units.iter().filter(counts).copied(), settings);
    let confined = of_units.map(|(mut check, unit)| {
        check.sandbox = check.sandbox.or(shared.cloned());
        (check, unit)
    });
    let gate = gate(units.iter().copied(), settings);
    grouped(confined.chain(gate.map(|gate| (gate, None))))
}

/// The checks of these units, each once, with the units that have it.
pub fn distinct<'a>(
    units: impl Iterator<Item = &'a Unit>,
    settings: &Settings,
) -> Vec<(Check, Vec<&'a str>)> {
    grouped(with_units(units, settings))
}

fn with_units<'a>(
    units: impl Iterator<Item = &'a Unit>,
    settings: &Settings,
) -> impl Iterator<Item = (Check, Option<&'a str>)> {
    units.flat_map(|unit| {
        let checks = of_unit(unit, settings).into_iter();
        checks.map(|check| (check, Some(unit.id.as_str())))
    })
}

fn grouped<'a>(all: impl Iterator<Item = (Check, Option<&'a str>)>) -> Vec<(Check, Vec<&'a str>)> {
    let mut found: Vec<(Check, Vec<&str>)> = Vec::new();
    let mut places = HashMap::new();
    for (check, unit) in all {
        let place = *places.entry(check.identity()).or_insert(found.len());
        if place == found.len() {
            found.push((check, Vec::new()));
        } else {
            let names = &mut found[place].0.exclusive;
            names.extend(check.exclusive);
            names.sort();
            names.dedup();
        }
        found[place].1.extend(unit);
    }
    found
}

fn plain(command: &str) -> String {
    command.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// `CMD` of `! CMD`, and of `CMD; test $? -ne 0` in its usual spellings.
fn negated(command: &str) -> Option<String> {
    let after_status = || {
        let (inner, test) = command.rsplit_once(';')?;
        let words: Vec<&str> = test
            .split_whitespace()
            .map(|word| word.trim_matches('"'))
            .filter(|word| !word.starts_with(']'))
            .collect();
        let expects_failure = match words[..] {
            ["test" | "[" | "[[", "$?", "-ne" | "!=" | "-gt", "0"] => true,
            ["test" | "[" | "[[", "$?", "-eq" | "=" | "==", code] => code != "0",
            _ => false,
        };
        expects_failure.then_some(inner)
    };
    let inner = command.strip_prefix("! ").or_else(after_status)?.trim();
    let bare = inner.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
    Some(bare.unwrap_or(inner).trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_opposite_of_another_check_is_left_out_of_the_recheck() {
        for (verify, holds) in [
            ("! pytest -q", false),
            ("! ( pytest  -q )", false),
            ("pytest -q; test $? -ne 0", false),
            ("pytest -q; [ \"$?\" = 1 ]", false),
            ("pytest -q; test $? -eq 0", true),
            ("! grep -r TODO src", true),
        ] {
            let units = [verify, "pytest -q"].map(|verify| Unit {
                verify: Some(verify.into()),
                ..Unit::default()
            });
            let settings = Settings::default();
            let verifies = Verifies::of(&units, &settings);
            assert_eq!(verifies.must_hold_at_the_end(&units[0]), holds, "{verify}");
            assert_eq!(verifies.may_leave_gate_red(&units[0]), !holds, "{verify}");
            let elsewhere = Unit {
                workdir: Some("other".into()),
                ..units[0].clone()
            };
            assert!(verifies.must_hold_at_the_end(&elsewhere), "{verify}");
        }
    }
}
