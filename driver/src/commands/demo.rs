//! `driver demo`: a first run, in a scratch repository.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use base::exit::Refusal;
use base::{files, terminal, text};
use checkpoints::settings::Agent;
use executors::process::find_program;
use include_dir::{Dir, include_dir};
use job::locate::JobArg;
use repo::git::Git;
use run::Options;
use serde_json::json;

static DEMO: Dir = include_dir!("$CARGO_MANIFEST_DIR/examples/demo");

#[derive(clap::Args)]
pub struct Args {
    /// Do the job with this CLI and your own account, in place of the script
    #[arg(long, value_name = "NAME", value_parser = executors::agent::named)]
    agent: Option<Agent>,
    /// A new or empty folder for it [default: a temporary one]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if find_program("python3").is_none() {
        bail!(Refusal::needs_person(
            "the demo's project is in Python, and python3 is not on the PATH",
            "install Python 3.9 or later"
        ));
    }
    let folder = match args.dir {
        Some(folder) if !job::entries(&folder).is_empty() => {
            let reason = format!("{} is not empty", folder.display());
            bail!(Refusal::bad_input(reason, "name a new folder"))
        }
        Some(folder) => std::path::absolute(folder)?,
        None => tempfile::TempDir::with_prefix("driver-demo-")?.keep(),
    };
    let project = lay_out(&folder, args.agent.clone())?;
    let shown = text::shell_word(&project.to_string_lossy());
    terminal::err(&format!(
        "A small Python project and its job are in {shown}."
    ));
    terminal::err(&match args.agent {
        Some(agent) => format!("The agent is your own {agent}, on your account.\n"),
        None => "The agent is scripted: it calls no model, and copies prepared answers, one of them wrong.\n\
                 All else is a real run. `driver demo --agent claude` does the same job with your own CLI.\n"
            .into(),
    });
    std::env::set_current_dir(&project)?;
    let options = Options {
        job: JobArg::named("job.json".into()),
        ..Options::default()
    };
    let code = run::block_on(run::run(&options))?;
    terminal::out(&format!("\nTo look around: cd {shown} && git log --stat"));
    Ok(code.into())
}

/// Gives the project's folder.
fn lay_out(folder: &Path, agent: Option<Agent>) -> Result<PathBuf> {
    files::make_folder(folder)?;
    DEMO.extract(folder)
        .with_context(|| format!("cannot write in {}", folder.display()))?;
    let script = text::shell_word(&folder.join("agent.sh").to_string_lossy());
    let settings = json!({"agent": agent.unwrap_or(Agent::Command(format!("sh {script}")))});
    let project = folder.join("project");
    files::write(&project.join("driver.json"), format!("{settings:#}\n"))?;
    let ignored = "__pycache__/\n/driver.json\n/job.json*\n";
    files::write(&project.join(".gitignore"), ignored)?;
    let git = || Git::new(&project);
    git()
        .args(["init", "--quiet", "--initial-branch=main"])
        .bytes()?;
    // A scratch repository should not ask for a passphrase.
    git().args(["config", "commit.gpgsign", "false"]).bytes()?;
    git().args(["add", "-A"]).bytes()?;
    let author = git()
        .set("user.name", "driver demo")
        .set("user.email", "demo@localhost");
    author
        .args(["commit", "--quiet", "-m", "Describe split by its tests"])
        .bytes()?;
    Ok(project)
}
