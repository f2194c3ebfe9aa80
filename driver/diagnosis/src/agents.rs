//! Whether an agent can work: on this machine it needs a login, and in a sandbox a token and an
//! image with a known version of its CLI.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use base::cancel::Cancel;
use base::{pattern, text};
use checkpoints::job::{Env, Sandbox, SandboxChoice, Unit};
use checkpoints::journal::Step;
use checkpoints::settings::{Agent, Settings};
use executors::agent::{self, Trial};
use executors::process::find_program;
use job::{Project, checks};
use repo::git::Oid;
use work::WorkContext;

use crate::case::{Certainty, Obstacle};
use crate::probe::{failing, has_program};

/// Versions beyond this are not looked for in an image.
const HIGHEST_MAJOR: u64 = 9;

pub fn trial<'a>(project: &'a Project, agent: &'a Agent) -> Trial<'a> {
    let program = project.program_of(agent);
    Trial::new(agent, program, &project.settings, &project.repo.root)
}

/// The agents of these units that are not logged in on this machine. That stops a run only where no
/// other agent stands in.
pub async fn logins(project: &Project, units: &[&Unit]) -> Vec<Obstacle> {
    let settings = &project.settings;
    let mut lists = BTreeSet::new();
    for unit in units.iter().filter(|it| settings.sandbox_for(it).is_none()) {
        lists.insert(project.agents_for(unit));
        if settings.is_examined(unit) {
            let examiner = job::steps::unit_for(unit, Step::Exam, settings);
            lists.insert(project.agents_for(&examiner));
        }
    }
    let mut problems = BTreeMap::new();
    for agent in BTreeSet::from_iter(lists.iter().flatten()) {
        if find_program(project.program_of(agent)).is_some() {
            let problem = trial(project, agent).login().await;
            problems.extend(problem.map(|problem| (agent, problem)));
        }
    }
    let is_out = |agent: &Agent| problems.get(agent).is_some_and(|it| it.is_certain);
    let obstacles = problems.iter().map(|(agent, problem)| {
        let stops = (lists.iter()).any(|list| list.contains(agent) && list.iter().all(is_out));
        let certainty = if stops {
            Certainty::Certain
        } else {
            Certainty::Possible
        };
        let refusal = problem.refusal.clone();
        Obstacle::new(certainty, refusal.reason, refusal.fix.unwrap_or_default())
    });
    obstacles.collect()
}

/// What keeps the agents of these units from starting in their sandboxes. Each image is asked once for each agent.
pub async fn in_sandboxes(
    cx: &WorkContext,
    units: &[&Unit],
    commit: Oid,
    cancel: &Cancel,
) -> Result<Vec<Obstacle>> {
    let settings = &cx.project.settings;
    let mut pairs = Vec::new();
    for unit in units {
        for agent in cx.project.agents_for(unit) {
            let pair = settings.sandbox_for(unit).map(|sandbox| (agent, sandbox));
            let new = pair.filter(|pair| !pairs.contains(pair));
            pairs.extend(new);
        }
    }
    let mut found = Vec::new();
    for (agent, sandbox) in &pairs {
        let Some(program) = program_of(settings, agent) else {
            continue;
        };
        let adapter = agent::adapter(agent);
        let lacks_token = lacks_token(settings, agent, sandbox);
        let is_there = has_program(&program);
        // An image or a cache may hold a login of its own.
        let is_logged_in = (adapter.login_check.filter(|_| lacks_token))
            .map(|words| format!("{} {}", text::shell_word(&program), words.join(" ")));
        let mut tests =
            BTreeSet::from_iter(is_logged_in.as_deref().into_iter().chain([&*is_there]));
        let unknown = (0..=HIGHEST_MAJOR)
            .filter(|_| agent.script().is_none())
            .filter_map(|major| {
                let refusal = agent::unknown_version(agent, settings, &format!("{major}.1.0"))?;
                let ask = format!("${{version=$({} --version)}}", text::shell_word(&program));
                let is_it = format!(r"grep -E '^[A-Za-z -]*{major}\.' | grep -v '0\.0\.0'");
                Some((
                    format!(r#": "{ask}"; ! echo "$version" | {is_it}"#),
                    refusal,
                ))
            });
        let unknown = Vec::from_iter(unknown);
        tests.extend(unknown.iter().map(|(test, _)| &**test));
        let in_sandbox = Unit {
            verify: Some("true".into()),
            sandbox: Some(SandboxChoice::On(Box::new((*sandbox).clone()))),
            workdir: Some(".".into()),
            ..Unit::default()
        };
        let check = checks::of_unit(&in_sandbox, settings).remove(0);
        let failed = failing(cx, &check, commit, tests, cancel).await?;
        if failed.contains(&is_there) {
            let how = match adapter.install {
                "" => String::new(),
                command => format!(" (`{command}`)"),
            };
            found.push(Obstacle::new(
                Certainty::Certain,
                format!("the sandbox's image has no program `{program}` to be the agent"),
                format!("install it in the image{how}, where any user may run it, or choose another `image`"),
            ));
        }
        for (_, refusal) in unknown.into_iter().filter(|(it, _)| failed.contains(it)) {
            let cause = format!("in the sandbox, {}", refusal.reason);
            found.push(Obstacle::new(
                Certainty::Certain,
                cause,
                refusal.fix.unwrap_or_default(),
            ));
        }
        if lacks_token && is_logged_in.as_ref().is_none_or(|it| failed.contains(it)) {
            let is_shown =
                is_logged_in.is_some() && !may_use_another_provider(settings, agent, sandbox);
            found.push(Obstacle::new(
                if is_shown {
                    Certainty::Certain
                } else {
                    Certainty::Possible
                },
                format!("{agent} has no token in the sandbox, which cannot see your stored login"),
                adapter.sandbox_login,
            ));
        }
    }
    Ok(found)
}

/// `None` for a command whose program only running it can tell.
fn program_of(settings: &Settings, agent: &Agent) -> Option<String> {
    if let Some(line) = agent.script() {
        let plain = pattern!(r"^\s*(?:exec\s+)?(/[\w./-]+|\w[\w.-]*)(\s[^;|&\n(]*)?$");
        return Some(plain.captures(line)?[1].to_owned());
    }
    let chosen = settings.agents.get(agent.name());
    Some(match chosen.and_then(|it| it.program.as_ref()) {
        Some(program) => program.to_string_lossy().into_owned(),
        None => agent::adapter(agent).program.to_owned(),
    })
}

/// Whether a session in the sandbox would get this variable, if it is one that is passed on.
fn is_set(settings: &Settings, agent: &Agent, sandbox: &Sandbox, name: &str) -> bool {
    let own = settings.agents.get(agent.name()).map(|it| &it.env);
    let of_sandbox = match &sandbox.env {
        Env::Set(values) => Some(values),
        Env::Pass(_) => None,
    };
    let chosen = own
        .into_iter()
        .chain(of_sandbox)
        .find_map(|it| it.get(name));
    let value = match (chosen, settings.env.get(name)) {
        (Some(value), _) => Some(value.clone()),
        (None, Some(value)) => value.clone(),
        (None, None) => std::env::var(name).ok(),
    };
    value.is_some_and(|value| !value.is_empty())
}

fn lacks_token(settings: &Settings, agent: &Agent, sandbox: &Sandbox) -> bool {
    let names = agent::adapter(agent).credential_vars;
    !names.is_empty() && !names.iter().any(|it| is_set(settings, agent, sandbox, it))
}

/// Whether another provider may be set up, which the CLI's own login check would not notice.
fn may_use_another_provider(settings: &Settings, agent: &Agent, sandbox: &Sandbox) -> bool {
    let own = settings.agents.get(agent.name());
    let mut urls = agent::adapter(agent).base_url_vars.iter();
    let passed: Vec<&String> = match &sandbox.env {
        Env::Pass(names) => names.iter().collect(),
        Env::Set(values) => values.keys().collect(),
    };
    let mut passed = passed.into_iter().chain(settings.env.keys());
    own.is_some_and(|it| !it.env.is_empty() || !it.args.is_empty())
        || urls.any(|name| is_set(settings, agent, sandbox, name))
        || passed.any(|name| {
            pattern!("KEY|TOKEN").is_match(name) && is_set(settings, agent, sandbox, name)
        })
}
