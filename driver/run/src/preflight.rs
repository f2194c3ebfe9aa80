//! What would stop a run, found before anything is paid for.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;

use anyhow::Result;
use base::exit::{Code, Refusal};
use base::{files, text};
use checkpoints::job::{Sandbox, Status, Unit, Work};
use checkpoints::journal::Step;
use checkpoints::problem::quoted;
use checkpoints::settings::{Agent, Settings};
use executors::agent;
use executors::code::SnippetLanguage;
use executors::outcome::Fault;
use executors::process::find_program;
use job::steps::unit_for;
use job::{Project, checks};
use work::equipment;

use super::Options;

fn refusal(code: Code, about: &str, fault: Fault) -> Refusal {
    Refusal::new(code, format!("{about}{}", fault.reason), fault.fix)
}

fn examiner_of(unit: &Unit, settings: &Settings) -> Option<Unit> {
    (settings.is_examined(unit)).then(|| unit_for(unit, Step::Exam, settings))
}

fn cache_problem(project: &Project, entry: &str) -> Option<Refusal> {
    let file = project.settings_file.path.as_deref();
    let file = file.unwrap_or(Path::new("driver.json")).display();
    let refuse = |problem: &str, fix| {
        let reason = format!("{file}: cache: {} {problem}", quoted(entry));
        Some(Refusal::bad_input(reason, fix))
    };
    let path = work::cache_path(entry);
    if !files::stays_inside(&path) {
        let fix = "give it from the repository's root, such as \"build\"";
        return refuse("is not a path inside the repository", fix);
    } else if entry.contains(['*', '?']) {
        return refuse("is a glob", "name each folder");
    }
    // A `.gitkeep` or the like only holds the folder in place.
    let is_hidden = |name: &OsStr| name.as_encoded_bytes().starts_with(b".");
    let tracked = project.repo.tracked_under(&path).ok()?;
    let content = tracked
        .iter()
        .find(|it| !it.file_name().is_some_and(is_hidden))?
        .display();
    let problem =
        format!("holds the tracked file {content}, and no new file there would be committed");
    refuse(&problem, "name only folders of build output")
}

/// Faults of the job and the call that only the executors can see.
pub fn bad_input(project: &Project, units: &[&Unit], options: &Options) -> Vec<Refusal> {
    let mut found = bad_units(project, units, options);
    let caches = project.settings.cache.iter();
    found.extend(caches.filter_map(|entry| cache_problem(project, entry)));
    found.extend(crate::fleet::bad_input(project, options.checkout()));
    found
}

/// The faults of [`bad_input`] that a new unit can bring into a run.
pub fn bad_units(project: &Project, units: &[&Unit], options: &Options) -> Vec<Refusal> {
    let settings = &project.settings;
    let mut found = Vec::new();
    let mut unpriced = BTreeSet::new();
    for unit in units.iter().filter(|unit| unit.status != Status::Dropped) {
        let place = format!(
            "{}: unit {}: ",
            project.file.source_path().display(),
            unit.id
        );
        for (key, steps) in [
            ("browser", &unit.browser),
            ("verify_browser", &unit.verify_browser),
        ] {
            let Some(steps) = steps else { continue };
            for problem in browser::validate(&steps.actions, steps.serve.is_some()) {
                let reason = format!(
                    "{place}{key}.actions[{}]: {}",
                    problem.index, problem.message
                );
                found.push(Refusal::bad_input(reason, problem.fix));
            }
        }
        if let Some(code) = &unit.code
            && let Err(fault) = code.lang.parse::<SnippetLanguage>()
        {
            found.push(refusal(Code::BadInput, &place, fault));
        }
        if let Some(chosen) = settings.sandbox_for(unit)
            && let Err(fault) = sandbox::SandboxSpec::new(chosen, String::new(), &[])
        {
            found.push(refusal(Code::BadInput, &place, fault));
        }
        if options.in_place && settings.sandbox_for(unit).is_some() {
            found.push(Refusal::bad_input(
                format!("{place}a sandbox cannot work in the checkout itself"),
                "leave --in-place out",
            ));
        }
        if options.in_place && unit.merge().is_some() && !unit.status.is_terminal() {
            found.push(Refusal::bad_input(
                format!("{place}a revert or a sync is checked in a workspace"),
                "leave --in-place out until it has landed",
            ));
        }
        let has_limit = settings.max_usd.or(settings.budget_for(unit).usd).is_some();
        for unit in examiner_of(unit, settings).iter().chain([*unit]) {
            if !has_limit || unit.status.is_terminal() {
                continue;
            }
            let agents = project.agents_for(unit).into_iter().enumerate();
            for (fallback, agent) in agents.filter(|(_, it)| !agent::reports_cost(it, settings)) {
                for attempt in 1..=settings.max_retries.min(16) {
                    let (model, key) = match fallback {
                        0 => (
                            project.model_for(unit, attempt),
                            format!("roles.{}.model", unit.role),
                        ),
                        _ => (
                            settings.fallback_model(&agent),
                            format!("agents.{agent}.fallback_model"),
                        ),
                    };
                    if model.is_none_or(|model| !settings.prices.contains_key(model)) {
                        unpriced.insert((agent.clone(), key, model));
                    }
                }
            }
        }
    }
    found.extend(unpriced.into_iter().map(|(agent, key, model)| {
        let fix = model.map_or(format!("set {key} and its `prices`"), |model| {
            format!("set prices.{model}")
        });
        let fix = match agent {
            Agent::Acp(_) => format!("if it does, set agents.acp.reports_cost; else {fix}"),
            _ => fix,
        };
        Refusal::bad_input(
            format!(
                "a limit in dollars (max_usd) cannot be kept: {agent} does not report its cost"
            ),
            format!("{fix}, or use max_tokens"),
        )
    }));
    found.extend(equipment::preflight::problems(
        project,
        units,
        options.checkout(),
    ));
    found.extend(job::workdir::problems(project, units));
    found.extend(job::hidden::problems(project, units));
    found.extend(work::roles::models::problems(project, units));
    found.dedup();
    found.truncate(100);
    found
}

/// The sandboxes that this machine runs, one for each image.
pub fn sandboxes<'a>(project: &'a Project, units: &[&'a Unit]) -> Vec<Sandbox> {
    if project.settings.has_fleet() {
        return Vec::new();
    }
    let of_units = units
        .iter()
        .filter(|unit| unit.status != Status::Dropped)
        .filter_map(|unit| project.settings.sandbox_for(unit));
    let mut distinct = Vec::from_iter(
        checks::gate(units.iter().copied(), &project.settings).and_then(|gate| gate.sandbox),
    );
    let skills = equipment::preflight::open_skills(project, units);
    for sandbox in of_units.chain(skills.iter().filter_map(|skill| skill.own_sandbox.as_ref())) {
        if !distinct.iter().any(|known| known.image == sandbox.image) {
            distinct.push(sandbox.clone());
        }
    }
    distinct
}

/// What this machine lacks for the work that is left.
pub async fn missing_parts(project: &Project, units: &[&Unit]) -> Result<Vec<Refusal>> {
    let settings = &project.settings;
    let mut found = Vec::new();
    // Each worker looks for the parts that its own sessions need.
    let units = if settings.has_fleet() { &[] } else { units };
    let mut to_do = units.to_vec();
    to_do.retain(|unit| matches!(unit.status, Status::Todo | Status::InProgress));
    let mut agents = BTreeSet::new();
    let mut languages = BTreeSet::new();
    // A revert or a sync may well need no agent.
    to_do.retain(|unit| unit.merge().is_none());
    for unit in to_do.iter().filter(|it| settings.sandbox_for(it).is_none()) {
        agents.extend(project.agents_for(unit));
        agents.extend(
            examiner_of(unit, settings)
                .iter()
                .flat_map(|it| project.agents_for(it)),
        );
        languages.extend(unit.code.as_ref().map(|code| &code.lang));
    }
    for agent in &agents {
        found.extend(match missing_agent(project, agent) {
            None => diagnosis::trial(project, agent).fitness().await.err(),
            missing => missing,
        });
    }
    let lacks = |name: &String| name.parse::<SnippetLanguage>().ok()?.interpreter().err();
    let mut faults: Vec<Fault> = languages.into_iter().filter_map(lacks).collect();
    let skills = equipment::preflight::open_skills(project, units);
    let needs_browser = skills.iter().any(|skill| skill.is_replay())
        || to_do
            .iter()
            .any(|unit| matches!(unit.work(), Work::Browser(_)))
        || units
            .iter()
            .any(|unit| unit.status != Status::Dropped && unit.verify_browser.is_some());
    if needs_browser && settings.cdp_url.is_none() {
        faults.extend(browser::find_chromium(settings.chromium.as_deref()).err());
    }
    if !sandboxes(project, units).is_empty() {
        faults.extend(sandbox::Engine::connect().await.err());
    }
    for fault in faults {
        found.push(refusal(Code::NeedsPerson, "", fault));
    }
    let repo = &project.repo;
    if repo.signs()
        && let Some(head) = repo.resolve("HEAD")?
        && let tree = repo.objects.tree(head)?
        && let Err(error) = repo.commit_to_land(tree, head, "A test of signing", None)
    {
        found.push(error.downcast()?);
    }
    Ok(found)
}

pub fn missing_agent(project: &Project, agent: &Agent) -> Option<Refusal> {
    if let Some(line) = agent.script() {
        return missing_command(line);
    }
    let program = project.program_of(agent);
    find_program(&program).is_none().then(|| {
        let fix = format!("install it with `{}`, set agents.{agent}.program, or choose another with --agent or --agent-cmd", agent::adapter(agent).install);
        Refusal::needs_person(format!("the agent CLI {} was not found", text::shell_word(&program.to_string_lossy())), fix)
    })
}

/// Only for one plain command. A relative path may name a file that `setup` or a unit makes.
fn missing_command(line: &str) -> Option<Refusal> {
    let [words] = &guard::scripts::commands_of(line)[..] else {
        return None;
    };
    let word = words.first()?;
    let is_plain = |c: char| c.is_alphanumeric() || "._-/".contains(c);
    if !word.chars().all(is_plain) || word.find('/').is_some_and(|at| at > 0) {
        return None;
    }
    let mut shell = std::process::Command::new("sh");
    let asked = shell.args(["-c", r#"command -v -- "$1""#, "sh", word]);
    (!asked.output().ok()?.status.success()).then(|| {
        Refusal::needs_person(
            format!("the agent's command {word} was not found"),
            "install it, or mend --agent-cmd or the setting `agent`",
        )
    })
}

/// Several reasons as one error, under the first one's exit code.
pub fn refuse_all(mut found: Vec<Refusal>) -> Result<()> {
    let Some(last) = found.pop() else {
        return Ok(());
    };
    let code = found.first().unwrap_or(&last).code;
    let earlier: String = found.iter().map(|refusal| format!("{refusal}\n")).collect();
    Err(Refusal {
        code,
        reason: format!("{earlier}{}", last.reason),
        ..last
    }
    .into())
}
