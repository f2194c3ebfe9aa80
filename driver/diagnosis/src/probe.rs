//! Asking a workspace whether it has what the checks need, without running them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;
use base::cancel::Cancel;
use base::pattern;
use base::text::shell_word;
use checkpoints::journal::Purpose;
use job::checks::{Check, Probe};
use repo::git::Oid;
use work::check::{self, CheckTarget};
use work::{WorkContext, blocking};

use crate::case::{Case, Obstacle};
use crate::needs::{self, Caller, Need};

/// This many probes fit in one command, and their answers in the excerpt of its output.
const AT_ONCE: usize = 100;

/// The gravest obstacle of each case. A workspace is made only if this machine lacks something that
/// no unit is to make, or the check has a sandbox.
pub async fn unmet_needs(
    cx: &WorkContext,
    cases: &[Case<'_>],
    cancel: &Cancel,
) -> Result<Vec<Option<Obstacle>>> {
    let suspects = blocking(|| suspects(cx, cases));
    let mut places: BTreeMap<String, Vec<&Suspect>> = BTreeMap::new();
    for suspect in &suspects {
        let case = &cases[suspect.case];
        let place = format!("{:?} {:?}", case.check.sandbox, case.start);
        places.entry(place).or_default().push(suspect);
    }
    let mut found = vec![None; cases.len()];
    for suspects in places.values() {
        let case = &cases[suspects[0].case];
        let tests = suspects.iter().map(|it| &*it.test).collect();
        let failed = failing(cx, case.check, case.survey.commit, tests, cancel).await?;
        for suspect in suspects.iter().filter(|it| failed.contains(&it.test)) {
            let so_far = found[suspect.case].take().into_iter();
            found[suspect.case] = Obstacle::gravest(so_far.chain([suspect.obstacle.clone()]));
        }
    }
    Ok(found)
}

struct Suspect {
    case: usize,
    /// A command that fails if the obstacle is there.
    test: String,
    obstacle: Obstacle,
}

fn suspects(cx: &WorkContext, cases: &[Case]) -> Vec<Suspect> {
    let has_own_path = cx.project.settings.env.contains_key("PATH");
    let mut all = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        for need in needs::of(case.line, &case.start, &|path| case.survey.text_of(path)) {
            let is_installed = match &need {
                Need::Module { name, .. } if name == "unittest" => continue,
                Need::Module { .. } if case.without(&need).is_none() => continue,
                Need::Program(..) | Need::Module { .. } => true,
                Need::File { .. } | Need::Manifest(..) => false,
            };
            let host_can_tell = is_installed && !has_own_path && case.check.sandbox.is_none();
            all.push((index, test_of(&need, &case.start), need, host_can_tell));
        }
    }
    let for_host = all.iter().filter(|(.., host_can_tell)| *host_can_tell);
    let lacking = failing_here(for_host.map(|(_, test, ..)| &**test).collect());
    all.retain(|(_, test, _, host_can_tell)| !host_can_tell || lacking.contains(test));
    let judge = |(case, test, need, _): (usize, String, Need, bool)| {
        let obstacle = cases[case].without(&need)?;
        Some(Suspect {
            case,
            test,
            obstacle,
        })
    };
    all.into_iter().filter_map(judge).collect()
}

/// A shell command that fails if `need` is unmet. It runs in `start`.
fn test_of(need: &Need, start: &Path) -> String {
    let exists = |path: &Path| {
        let root: PathBuf = start.iter().map(|_| "..").collect();
        let path = Path::new(".").join(root).join(path);
        format!("test -e {}", shell_word(&path.to_string_lossy()))
    };
    match need {
        Need::Program(name, caller) => {
            let mut tests = vec![has_program(name)];
            if let Caller::Package(folder) = caller {
                let places = folder.ancestors().map(|it| it.join("node_modules/.bin"));
                tests.extend(places.map(|place| exists(&place.join(name))));
            }
            tests.join(" || ")
        }
        // A Python that cannot start is reported as a program or a file.
        Need::Module { python, name } => format!(
            "{} -c 'import importlib.util as u; exit(0 if u.find_spec(\"{name}\") else 3)'; test $? != 3",
            shell_word(python)
        ),
        Need::File { path, .. } => exists(path),
        Need::Manifest(folder, name) => exists(&folder.join(name)),
    }
}

pub fn has_program(name: &str) -> String {
    format!("command -v {}", shell_word(name))
}

fn script(tests: &[&str]) -> String {
    let ask = |(index, test)| format!("{{ {test}; }} >/dev/null 2>&1 || echo lacks:{index}\n");
    tests.iter().enumerate().map(ask).collect()
}

fn failed(tests: &[&str], output: &str) -> Vec<String> {
    let indices = pattern!(r"lacks:(\d+)").captures_iter(output);
    let tests = indices.filter_map(|found| tests.get(found[1].parse::<usize>().ok()?));
    tests.map(|test| (*test).to_owned()).collect()
}

/// The tests that fail on this machine, away from the user's checkout.
fn failing_here(tests: BTreeSet<&str>) -> BTreeSet<String> {
    let ask = |tests: &[&str]| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &script(tests)]).current_dir("/");
        let output = shell.stdin(Stdio::null()).output();
        let answers = output.map(|it| it.stdout).unwrap_or_default();
        failed(tests, &String::from_utf8_lossy(&answers))
    };
    Vec::from_iter(tests)
        .chunks(AT_ONCE)
        .flat_map(ask)
        .collect()
}

/// The tests that fail where `like` would run, after `setup`.
pub async fn failing(
    cx: &WorkContext,
    like: &Check,
    commit: Oid,
    tests: BTreeSet<&str>,
    cancel: &Cancel,
) -> Result<BTreeSet<String>> {
    let mut target = blocking(|| CheckTarget::of(cx, commit, Purpose::Baseline))?;
    target.is_apart = true;
    let mut found = BTreeSet::new();
    for tests in Vec::from_iter(tests).chunks(AT_ONCE) {
        let mut check = like.clone();
        check.probe = Probe::Shell(script(tests));
        check.hidden = None;
        let checked = check::execute(cx, &check, &target, cancel).await?;
        let run = checked.map_err(|failed| failed.refusal())?;
        found.extend(failed(tests, &run.output));
    }
    Ok(found)
}
