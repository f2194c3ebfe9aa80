//! What proves a unit, and which of those proofs must still hold at the end.

use std::collections::{HashMap, HashSet};

use checkpoints::job::{Browser, Sandbox, SandboxChoice, Status, Unit};
use checkpoints::settings::Settings;
use serde::{Deserialize, Serialize};

use crate::text;

/// Units with ids that start like this are the driver's own, and must pass every check of the job.
pub const REPAIR: &str = "driver-repair";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub probe: Probe,
    pub sandbox: Option<Sandbox>,
    /// A path or glob of the JUnit XML that it writes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<String>,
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

    pub fn describe(&self) -> String {
        match &self.probe {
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
    probes
        .map(|probe| Check {
            probe,
            sandbox: settings.sandbox_for(unit).cloned(),
            report: unit.tests_report.clone().or(settings.tests_report.clone()),
        })
        .collect()
}

/// It belongs to no unit, so it runs in the settings' sandbox or on the host.
pub fn gate(settings: &Settings) -> Option<Check> {
    let sandbox = settings
        .sandbox
        .as_ref()
        .and_then(SandboxChoice::sandbox)
        .cloned();
    Some(Check {
        probe: Probe::Shell(settings.gate.clone()?),
        sandbox,
        report: settings.tests_report.clone(),
    })
}

/// One command that passes if all of these do.
pub fn all_of(commands: &[impl AsRef<str>]) -> Option<String> {
    let apart = |command: &str| format!("sh -c {}", text::shell_word(command));
    match commands {
        [only] => Some(only.as_ref().to_owned()),
        _ => (commands.iter().map(|command| apart(command.as_ref())))
            .reduce(|all, next| all + " && " + &next),
    }
}

pub fn is_repair(unit: &Unit) -> bool {
    unit.id.starts_with(REPAIR)
}

/// The `verify` commands of a job, to tell which of them are another's opposite.
pub struct Verifies(HashSet<String>);

impl Verifies {
    pub fn of<'a>(units: impl IntoIterator<Item = &'a Unit>, settings: &Settings) -> Self {
        Self(
            units
                .into_iter()
                .filter_map(|unit| settings.verify_for(unit))
                .map(plain)
                .collect(),
        )
    }

    /// Whether the unit's `verify` runs another unit's and expects it to fail.
    fn expects_failure(&self, unit: &Unit) -> bool {
        unit.verify
            .as_deref()
            .and_then(|verify| negated(&plain(verify)))
            .is_some_and(|inner| self.0.contains(&inner))
    }

    pub fn must_hold_at_the_end(&self, unit: &Unit) -> bool {
        unit.recheck.unwrap_or_else(|| !self.expects_failure(unit))
    }

    pub fn may_leave_gate_red(&self, unit: &Unit) -> bool {
        unit.gate
            .map_or_else(|| self.expects_failure(unit), |binds| !binds)
    }
}

/// Each distinct check that the final commit must pass, with the units that it proves.
pub fn at_the_end<'a>(
    units: &[&'a Unit],
    settings: &Settings,
    status: impl Fn(&Unit) -> Status,
) -> Vec<(Check, Vec<&'a str>)> {
    let verifies = Verifies::of(units.iter().copied(), settings);
    let counts = |unit: &&&Unit| {
        status(unit) == Status::Done && !is_repair(unit) && verifies.must_hold_at_the_end(unit)
    };
    distinct(
        units.iter().filter(counts).copied(),
        settings,
        gate(settings),
    )
}

/// The checks of these units and `extra`, each once, with the units that have it.
pub fn distinct<'a>(
    units: impl Iterator<Item = &'a Unit>,
    settings: &Settings,
    extra: Option<Check>,
) -> Vec<(Check, Vec<&'a str>)> {
    let of_units = units.flat_map(|unit| {
        of_unit(unit, settings)
            .into_iter()
            .map(|check| (check, Some(unit.id.as_str())))
    });
    let (mut found, mut places) = (Vec::new(), HashMap::new());
    for (check, unit) in of_units.chain(extra.map(|check| (check, None))) {
        let place = *places.entry(check.identity()).or_insert(found.len());
        if place == found.len() {
            found.push((check, Vec::new()));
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
    Some(
        inner
            .strip_prefix('(')
            .and_then(|rest| rest.strip_suffix(')'))
            .unwrap_or(inner)
            .trim()
            .to_owned(),
    )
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
            let verifies = Verifies::of(&units, &Settings::default());
            assert_eq!(verifies.must_hold_at_the_end(&units[0]), holds, "{verify}");
            assert_eq!(verifies.may_leave_gate_red(&units[0]), !holds, "{verify}");
        }
    }
}
