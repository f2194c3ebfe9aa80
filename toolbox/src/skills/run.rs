//! Running a skill by itself, outside any job.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use checkpoints::job::{Network, Sandbox};
use executors::code::{Snippet, SnippetLanguage};
use executors::outcome::{ExecResult, Fault, FaultKind};
use executors::process;
use sandbox::{Engine, Mount, OneShot};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::history::{RunRecord, is_worth_recording};
use super::procedure::Replay;
use super::script::SkillScript;
use super::{SkillTask, Skills};
use crate::arguments::{Object, constant, json_argument, yes};
use crate::error::{At, Result, ensure};

#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct SkillRun {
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

impl SkillRun {
    fn time_limit(&self) -> Duration {
        Duration::from_secs(self.timeout_s.clamp(1, 86_400) as u64)
    }

    fn on_host(&self, script: &SkillScript, skill: &Path, workdir: PathBuf) -> Snippet {
        Snippet {
            language: SnippetLanguage::Sh,
            source: script.shell(skill),
            timeout: self.time_limit(),
            workdir: Some(workdir),
        }
    }

    fn in_sandbox(
        &self,
        script: &SkillScript,
        skill: &Path,
        workdir: PathBuf,
        sandbox: Sandbox,
    ) -> OneShot {
        let inside = Path::new("/skill");
        let mut mounts = read_only_mounts(&workdir, Path::new(sandbox::WORKDIR));
        mounts.push(Mount::writable(skill).at(inside));
        OneShot {
            sandbox,
            argv: vec!["sh".to_owned(), "-c".to_owned(), script.shell(inside)],
            workdir: Some(workdir),
            mounts,
            stdin: Vec::new(),
            time_limit: self.time_limit(),
        }
    }
}

impl Skills {
    /// Gives a process's result, or a browser's. It ends early when `stop` completes.
    pub async fn run(&self, run: SkillRun, stop: impl Future<Output = ()>) -> Result<Value> {
        ensure!(
            run.sandbox || !self.places.is_for_agent,
            "an agent cannot run a skill outside its sandbox; a person can, with `driver skill run --no-sandbox`"
        );
        let (skill, task) = self.task(&run.slug, run.entry.as_deref(), &run.args)?;
        let image = run.image.as_deref().or(self.places.skill_image.as_deref());
        let usual_image = if run.sandbox { task.image() } else { None };
        let sandbox = usual_image.map(|usual| Sandbox {
            network: Some(Network::Enabled(run.network)),
            ..Sandbox::new(image.unwrap_or(usual))
        });
        let workdir = run.workdir.as_ref().map(|it| self.places.reach.resolve(it));
        let workdir = workdir.transpose()?;
        ensure!(
            !(workdir.iter().flatten()).any(|name| name.eq_ignore_ascii_case(".git")),
            "a skill cannot work in git's own folder; name another `workdir`"
        );
        let scratch = tempfile::TempDir::with_prefix("driver-skill-").at(Path::new("TMPDIR"))?;
        let serve = match task {
            SkillTask::Replay { serve } => serve,
            SkillTask::Script(script) => {
                let start = Instant::now();
                // A script runs from a copy, so that it cannot change the installed skill.
                let copy = scratch.path();
                skill.copy_to(copy)?;
                let workdir = workdir.unwrap_or_else(|| copy.to_owned());
                let outcome = match sandbox {
                    Some(sandbox) => {
                        let command = run.in_sandbox(&script, copy, workdir, sandbox);
                        command.run(|_| (), stop).await
                    }
                    None => {
                        let command = run.on_host(&script, copy, workdir);
                        command.run(stop).await.with("sandboxed", false)
                    }
                };
                if is_worth_recording(&outcome) {
                    self.record(&RunRecord {
                        folder: &skill.folder,
                        entry: &script.entry,
                        args: &run.args,
                        duration: start.elapsed(),
                        error: outcome.fault().map(|fault| fault.reason.as_str()),
                    })?;
                }
                return Ok(outcome.to_json());
            }
        };
        let mut spec = browser::BrowserSpec {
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
        browser: &mut browser::BrowserSpec,
        scratch: &Path,
    ) -> Result<(), Fault> {
        let refused = |error: std::io::Error| {
            let reason = "The sandbox cannot be prepared.";
            let fix = "Check that TMPDIR is writable.";
            Fault::new(FaultKind::Unavailable, reason, fix).caused_by(error)
        };
        let image = Engine::connect()
            .await?
            .ensure_image(&sandbox.image, Path::new("."), &mut |_| ())
            .await?;
        let port = process::free_port().map_err(refused)?;
        let mut spec = sandbox::SandboxSpec::new(sandbox, image, &[])?;
        spec.argv = browser.serve.take().unwrap_or_default();
        spec.workdir.clone_from(&browser.workdir);
        spec.mounts.push(Mount::writable(&browser.workdir));
        spec.mounts
            .extend(read_only_mounts(&browser.workdir, &browser.workdir));
        spec.env.insert("PORT".to_owned(), port.to_string());
        spec.owner = "skill".to_owned();
        spec.publish = Some(port);
        let file = scratch.join("sandbox.json");
        std::fs::write(&file, serde_json::json!(spec).to_string()).map_err(refused)?;
        let command = [&self.places.driver, Path::new("contain"), &file];
        let command = command.map(|word| word.to_string_lossy().into_owned());
        browser.serve = Some(command.into());
        browser.port = Some(port);
        Ok(())
    }
}

/// Keeps a skill from writing git's hooks and settings, or other skills, which the host would run.
fn read_only_mounts(workdir: &Path, inside: &Path) -> Vec<Mount> {
    ([".git", ".driver"].into_iter())
        .filter(|name| workdir.join(name).exists() && !workdir.join(name).is_symlink())
        .map(|name| Mount::read_only(workdir.join(name)).at(inside.join(name)))
        .collect()
}
