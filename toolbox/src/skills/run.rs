//! Running a skill by itself, outside any job.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use checkpoints::job::{Network, Sandbox};
use executors::code::{Language, Snippet};
use executors::outcome::{ExecResult, Fault, FaultKind};
use executors::process;
use sandbox::{Engine, Mount, OneShot};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::history::{RunRecord, is_worth_recording};
use super::procedure::Replay;
use super::script::Script;
use super::{Skill, Skills, Task};
use crate::arguments::{Object, constant, json_argument, yes};
use crate::error::{At, Result, require};

#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct Run {
    /// An installed skill
    #[arg(value_name = "NAME")]
    pub slug: String,
    /// One of its scripts; needed only if it has several
    pub entry: Option<String>,
    /// A script's arguments, or a browser procedure's inputs
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = json_argument::<Object>)]
    #[serde(default)]
    pub args: Object,
    /// Run in Docker; an agent cannot turn this off
    #[arg(long = "no-sandbox", action = clap::ArgAction::SetFalse, help = "Run on this machine, not in Docker")]
    #[serde(default = "yes")]
    pub sandbox: bool,
    /// The sandbox's image; by default one for the script's language
    #[arg(long)]
    pub image: Option<String>,
    /// Give the sandbox a network
    #[arg(long)]
    #[serde(default)]
    pub network: bool,
    /// The folder to work in; by default a copy of a script's skill, or a procedure's project
    #[arg(long, value_name = "FOLDER")]
    pub workdir: Option<PathBuf>,
    /// The time limit in seconds
    #[arg(long = "timeout", value_name = "SECONDS", default_value_t = 120)]
    #[serde(default = "constant::<120>")]
    pub timeout_s: usize,
}

impl Run {
    fn time_limit(&self) -> Duration {
        Duration::from_secs(self.timeout_s.clamp(1, 86_400) as u64)
    }
}

impl Skills {
    /// Gives a process's result, or a browser's. It ends early when `stop` completes.
    pub async fn run(&self, run: Run, stop: impl Future<Output = ()>) -> Result<Value> {
        require!(
            run.sandbox || !self.places.is_for_agent,
            ValidationError,
            "an agent cannot run a skill outside its sandbox; a person can, with `driver skill run --no-sandbox`"
        );
        let (skill, task) = self.task(&run.slug, run.entry.as_deref(), &run.args)?;
        let image = run.image.as_deref().or(self.places.skill_image.as_deref());
        let usual_image = if run.sandbox { task.image() } else { None };
        let sandbox = usual_image.map(|usual| Sandbox {
            network: Some(Network::Enabled(run.network)),
            ..Sandbox::new(image.unwrap_or(usual))
        });
        let workdir = run
            .workdir
            .as_ref()
            .map(|it| self.places.reach.resolve(it))
            .transpose()?;
        require!(
            !(workdir.iter().flatten()).any(|name| name.eq_ignore_ascii_case(".git")),
            ValidationError,
            "a skill cannot work in git's own folder; name another `workdir`"
        );
        let scratch = tempfile::TempDir::with_prefix("driver-skill-").at(Path::new("TMPDIR"))?;
        let serve = match task {
            Task::Replay { serve } => serve,
            Task::Script(script) => {
                let start = Instant::now();
                let outcome = run_script(
                    &skill,
                    &script,
                    sandbox,
                    run.time_limit(),
                    workdir,
                    scratch.path(),
                    stop,
                )
                .await?;
                if is_worth_recording(&outcome) {
                    let error = outcome.fault().map(|fault| fault.reason.as_str());
                    let folder = &skill.folder;
                    let entry = &script.entry;
                    self.record(&RunRecord {
                        folder,
                        entry,
                        args: &run.args,
                        duration: start.elapsed(),
                        error,
                    })?;
                }
                return Ok(outcome.to_json());
            }
        };
        let mut spec = browser::Spec {
            workdir: workdir.unwrap_or_else(|| self.places.project.clone()),
            ..Default::default()
        };
        spec.serve = serve.map(|command| ["sh", "-c", &command].map(String::from).into());
        if let Some(sandbox) = sandbox
            && let Err(fault) = self.serve_in(&sandbox, &mut spec, scratch.path()).await
        {
            return Ok(ExecResult::from(fault).to_json());
        }
        let stop = async {
            match tokio::time::timeout(run.time_limit(), stop).await {
                Ok(()) => Fault::interrupted(),
                Err(_) => Fault::timed_out(run.time_limit()),
            }
        };
        let replay = Replay {
            name: run.slug.clone(),
            inputs: run.args.clone(),
            browser: spec,
            once: None,
        };
        Ok(self.replay(replay, |_| (), stop).await?.reply)
    }

    /// Moves the command that serves a procedure's app into a sandbox.
    async fn serve_in(
        &self,
        sandbox: &Sandbox,
        browser: &mut browser::Spec,
        scratch: &Path,
    ) -> Result<(), Fault> {
        let refused = |error: std::io::Error| {
            Fault::new(
                FaultKind::Unavailable,
                "The sandbox cannot be prepared.",
                "Check that TMPDIR is writable.",
            )
            .caused_by(error)
        };
        let image = Engine::connect()
            .await?
            .ensure_image(&sandbox.image, Path::new("."), &mut |_| ())
            .await?;
        let port = process::free_port().map_err(refused)?;
        let mut spec = sandbox::Spec::new(sandbox, image, &[])?;
        spec.argv = browser.serve.take().unwrap_or_default();
        spec.workdir.clone_from(&browser.workdir);
        spec.mounts.push(Mount::writable(&browser.workdir));
        spec.mounts
            .extend(guards(&browser.workdir, &browser.workdir));
        spec.env.insert("PORT".to_owned(), port.to_string());
        (spec.owner, spec.publish) = ("skill".to_owned(), Some(port));
        let file = scratch.join("sandbox.json");
        std::fs::write(&file, serde_json::json!(spec).to_string()).map_err(refused)?;
        let command = [&self.places.driver, Path::new("contain"), &file];
        browser.serve = Some(
            command
                .map(|word| word.to_string_lossy().into_owned())
                .into(),
        );
        browser.port = Some(port);
        Ok(())
    }
}

/// Keeps a skill from writing git's hooks and settings, or other skills, which the host would run.
fn guards(workdir: &Path, inside: &Path) -> Vec<Mount> {
    ([".git", ".driver"].into_iter())
        .filter(|name| workdir.join(name).exists() && !workdir.join(name).is_symlink())
        .map(|name| Mount::read_only(workdir.join(name)).at(inside.join(name)))
        .collect()
}

/// It runs from a copy of the files that were hashed, so it cannot change the installed skill.
async fn run_script(
    skill: &Skill,
    script: &Script,
    sandbox: Option<Sandbox>,
    time_limit: Duration,
    workdir: Option<PathBuf>,
    copy: &Path,
    stop: impl Future<Output = ()>,
) -> Result<ExecResult> {
    skill.copy_to(copy)?;
    let workdir = workdir.unwrap_or_else(|| copy.to_owned());
    let Some(sandbox) = sandbox else {
        let snippet = Snippet {
            language: Language::Sh,
            source: script.shell(copy),
            timeout: time_limit,
            workdir: Some(workdir),
        };
        return Ok(snippet.run(stop).await.with("sandboxed", false));
    };
    let inside = Path::new("/skill");
    let mut mounts = guards(&workdir, Path::new(sandbox::WORKDIR));
    mounts.push(Mount::writable(copy).at(inside));
    let one_shot = OneShot {
        sandbox,
        argv: vec!["sh".to_owned(), "-c".to_owned(), script.shell(inside)],
        workdir: Some(workdir),
        mounts,
        stdin: Vec::new(),
        time_limit,
    };
    Ok(one_shot.run(|_| (), stop).await)
}
