//! What would stop a run, found before anything is paid for.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::exit::{Code, Refusal};
use base::{files, text};
use checkpoints::job::{Browser, Sandbox, Status, Unit, Work};
use checkpoints::problem::quoted;
use checkpoints::settings::Agent;
use executors::agent;
use executors::code::Language;
use executors::outcome::Fault;
use executors::process::find_program;
use job::{Project, checks};
use work::equipment;

use super::Options;

fn refusal(code: Code, about: &str, fault: Fault) -> Refusal {
    Refusal::new(code, format!("{about}{}", fault.reason), fault.fix)
}

fn browser_steps(unit: &Unit) -> impl Iterator<Item = (&'static str, &Browser)> {
    [
        ("browser", &unit.browser),
        ("verify_browser", &unit.verify_browser),
    ]
    .into_iter()
    .filter_map(|(key, steps)| Some((key, steps.as_ref()?)))
}

fn cache_problem(project: &Project, entry: &str) -> Option<Refusal> {
    let path = work::cache_path(entry);
    // A `.gitkeep` or the like only holds the folder in place.
    let is_content = |file: &PathBuf| {
        !file
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    let (problem, fix) = if !files::stays_inside(&path) {
        (
            "is not a path inside the repository".to_owned(),
            "give it from the repository's root, such as \"build\"",
        )
    } else if entry.contains(['*', '?']) {
        ("is a glob".to_owned(), "name each folder")
    } else {
        let tracked = project
            .repo
            .tracked_under(&path)
            .ok()?
            .into_iter()
            .find(is_content)?;
        (
            format!(
                "holds the tracked file {}, and no new file there would be committed",
                tracked.display()
            ),
            "name only folders of build output",
        )
    };
    let file = project
        .settings_file
        .path
        .as_deref()
        .unwrap_or(Path::new("driver.json"));
    Some(Refusal::bad_input(
        format!("{}: cache: {} {problem}", file.display(), quoted(entry)),
        fix,
    ))
}

/// Faults of the job and the call that only the executors can see.
pub fn bad_input(project: &Project, units: &[&Unit], options: &Options) -> Vec<Refusal> {
    let mut found = bad_units(project, units, options);
    let caches = project.settings.cache.iter();
    found.extend(caches.filter_map(|entry| cache_problem(project, entry)));
    found.extend(crate::fleet::bad_input(project, options.checkout()));
    found
}

/// Those of them that a unit can bring into a run.
pub fn bad_units(project: &Project, units: &[&Unit], options: &Options) -> Vec<Refusal> {
    let settings = &project.settings;
    let mut found = Vec::new();
    let mut unpriced = BTreeSet::new();
    for unit in units.iter().filter(|unit| unit.status != Status::Dropped) {
        let place = || {
            format!(
                "{}: unit {}: ",
                project.file.source_path().display(),
                unit.id
            )
        };
        for (key, steps) in browser_steps(unit) {
            let problems = browser::validate(&steps.actions, steps.serve.is_some()).into_iter();
            found.extend(problems.map(|problem| {
                Refusal::bad_input(
                    format!(
                        "{}{key}.actions[{}]: {}",
                        place(),
                        problem.index,
                        problem.message
                    ),
                    problem.fix,
                )
            }));
        }
        let language = unit
            .code
            .as_ref()
            .and_then(|code| code.lang.parse::<Language>().err());
        let box_fault = settings
            .sandbox_for(unit)
            .and_then(|chosen| sandbox::Spec::new(chosen, String::new(), &[]).err());
        found.extend(
            language
                .into_iter()
                .chain(box_fault)
                .map(|fault| refusal(Code::BadInput, &place(), fault)),
        );
        if options.in_place && settings.sandbox_for(unit).is_some() {
            found.push(Refusal::bad_input(
                format!("{}a sandbox cannot work in the checkout itself", place()),
                "leave --in-place out",
            ));
        }
        let agent = project
            .agent_for(unit)
            .filter(|agent| !agent::adapter(agent).reports_cost && !unit.status.is_terminal());
        if let Some(agent) =
            agent.filter(|_| settings.max_usd.or(settings.budget_for(unit).usd).is_some())
        {
            let models =
                (1..=settings.max_retries.min(16)).map(|attempt| project.model_for(unit, attempt));
            unpriced.extend(
                models
                    .filter(|model| model.is_none_or(|model| !settings.prices.contains_key(model)))
                    .map(|model| (agent.clone(), unit.role, model)),
            );
        }
    }
    found.extend(unpriced.into_iter().map(|(agent, role, model)| {
        let fix = model.map_or(
            format!("set roles.{role}.model and its `prices`"),
            |model| format!("set prices.{model}"),
        );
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
    found.extend(work::roles::models::problems(project, units));
    found.dedup();
    found.truncate(100);
    found
}

/// Those that this machine runs.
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
    let to_do = || {
        units
            .iter()
            .filter(|unit| matches!(unit.status, Status::Todo | Status::InProgress))
    };
    let on_host = || to_do().filter(|unit| settings.sandbox_for(unit).is_none());
    let agents: BTreeSet<Agent> = on_host()
        .filter_map(|unit| project.agent_for(unit))
        .collect();
    found.extend(
        agents
            .iter()
            .filter_map(|agent| missing_agent(project, agent)),
    );
    let languages: BTreeSet<&str> = on_host()
        .filter_map(|unit| Some(unit.code.as_ref()?.lang.as_str()))
        .collect();
    let mut faults: Vec<Fault> = languages
        .into_iter()
        .filter_map(|name| name.parse::<Language>().ok()?.interpreter().err())
        .collect();
    let skills = equipment::preflight::open_skills(project, units);
    let needs_browser = skills.iter().any(|skill| skill.is_replay())
        || to_do().any(|unit| matches!(unit.work(), Work::Browser(_)))
        || units
            .iter()
            .any(|unit| unit.status != Status::Dropped && unit.verify_browser.is_some());
    if needs_browser && settings.cdp_url.is_none() {
        faults.extend(browser::find_chromium(settings.chromium.as_deref()).err());
    }
    if !sandboxes(project, units).is_empty() {
        faults.extend(sandbox::Engine::connect().await.err());
    }
    found.extend(
        faults
            .into_iter()
            .map(|fault| refusal(Code::NeedsPerson, "", fault)),
    );
    if let Some(head) = project
        .repo
        .resolve("HEAD")?
        .filter(|_| project.repo.signs())
        && let Err(error) = project.repo.commit_to_land(
            project.repo.objects.tree(head)?,
            head,
            "A test of signing",
            None,
        )
    {
        found.push(error.downcast()?);
    }
    Ok(found)
}

pub fn missing_agent(project: &Project, agent: &Agent) -> Option<Refusal> {
    if let Agent::Command(line) = agent {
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
