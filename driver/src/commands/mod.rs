//! The command line: one module for each command.

mod audit;
mod browse;
mod check;
mod clean;
mod completions;
mod confine;
mod contain;
mod decisions;
mod demo;
mod doctor;
mod document;
pub mod exec;
mod install;
mod logs;
mod man;
#[cfg(test)]
mod manual;
pub mod mcp;
mod memory;
mod new;
pub mod plan;
mod pr;
mod replay;
mod report;
mod run;
mod schema;
mod skill;
mod state;
mod status;
mod steer;
mod stop;
pub mod supervise;
mod ui;
mod uninstall;
mod worker;

use std::process::ExitCode;

use base::runtime::{block_on, stop_signal};
use clap::{Parser, Subcommand};

/// Works through a graph of coding tasks with agents, and proves each one before it lands.
#[derive(Parser)]
#[command(name = "driver", version = env!("DRIVER_VERSION"))]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a job from a goal, a task file, issues, a glob or a template
    New(new::Args),
    /// Run a job, or resume it
    Run(run::Args),
    /// Find, at no cost, all that would stop a run, and checks that look wrong
    Check(check::Args),
    /// Show a job's batches and its critical path
    Plan(plan::Args),
    /// Show where a job stands
    Status(status::Args),
    /// Show a unit's sessions and checks as a transcript
    Logs(logs::Args),
    /// Write the morning report: what needs you, what to look at, and what it cost
    Report(report::Args),
    /// Serve the report as a live page, in which to watch, steer and review a job
    Ui(ui::Args),
    /// Push the job's work, and open or update its pull request, or a stack of them
    Pr(pr::Args),
    /// Run each unit's check again at its commit, and find commits that no unit made
    Audit(audit::Args),
    /// Answer an open question
    Answer(steer::AnswerArgs),
    /// Give blocked units a fresh set of attempts
    Retry(steer::RetryArgs),
    /// Give a unit up
    Drop(steer::DropArgs),
    /// Take landed units out with a new commit, and drop them
    Revert(decisions::RevertArgs),
    /// Have a fresh session change a landed unit's work, as your remark asks
    Redo(decisions::RedoArgs),
    /// Bring the base branch in, and check everything again
    Sync(decisions::SyncArgs),
    /// End a run, or the sessions that a killed one left. All work is kept
    Stop(stop::Args),
    /// Do the sessions and checks that drivers send to a fleet
    Worker(worker::Args),
    /// Remove the workspaces and logs that finished jobs left
    Clean(clean::Args),
    /// Run a small job in a scratch repository, with a scripted agent
    Demo(demo::Args),
    /// Print the JSON Schema of the job file or of the settings
    Schema(schema::Args),
    /// Add the MCP server and its skills to this project's settings for agents' hosts
    Install(install::Args),
    /// Take back what `install` added
    Uninstall(uninstall::Args),
    /// Check git, the agent CLIs, Docker, Chromium and each installed MCP entry
    Doctor(doctor::Args),
    /// Run one executor by itself, and print its result as JSON
    Exec(exec::Args),
    /// Serve jobs to agents over the Model Context Protocol
    Mcp(::mcp::Flags),
    /// Find, install, run and export skills
    Skill(skill::Args),
    /// Save and recall facts about this project
    Memory(memory::Args),
    /// Keep the state of work that spans sessions
    State(state::Args),
    /// Read text, HTML, DOCX, XLSX and PDF files
    Document(document::Args),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Args),
    /// Print the manual page, for `man -l -`
    Man,
    #[command(hide = true)]
    Browse(browse::Args),
    #[command(hide = true)]
    Replay(replay::Args),
    #[command(hide = true)]
    Contain(contain::Args),
    #[command(hide = true)]
    Confine(confine::Args),
}

impl Cli {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::New(args) => new::run(args),
            Command::Run(args) => run::run(args),
            Command::Check(args) => check::run(args),
            Command::Plan(args) => plan::run(args),
            Command::Status(args) => status::run(args),
            Command::Logs(args) => logs::run(args),
            Command::Report(args) => report::run(args),
            Command::Ui(args) => ui::run(args),
            Command::Pr(args) => pr::run(args),
            Command::Audit(args) => audit::run(args),
            Command::Answer(args) => steer::answer(args),
            Command::Retry(args) => steer::retry(args),
            Command::Drop(args) => steer::drop(args),
            Command::Revert(args) => decisions::revert(args),
            Command::Redo(args) => decisions::redo(args),
            Command::Sync(args) => decisions::sync(args),
            Command::Stop(args) => stop::run(args),
            Command::Worker(args) => worker::run(args),
            Command::Clean(args) => clean::run(args),
            Command::Demo(args) => demo::run(args),
            Command::Schema(args) => schema::run(args),
            Command::Install(args) => install::run(args),
            Command::Uninstall(args) => uninstall::run(args),
            Command::Doctor(args) => doctor::run(args),
            Command::Exec(args) => exec::run(args),
            Command::Mcp(args) => mcp::run(args),
            Command::Skill(args) => skill::run(args),
            Command::Memory(args) => memory::run(args),
            Command::State(args) => state::run(args),
            Command::Document(args) => document::run(args),
            Command::Completions(args) => completions::run(args),
            Command::Man => man::run(),
            Command::Browse(args) => browse::run(args),
            Command::Replay(args) => replay::run(args),
            Command::Confine(args) => confine::run(args),
            Command::Contain(args) => contain::run(args),
        }
    }
}

/// What clap found wrong with a command line, on one line and without the usage.
fn complaint(error: &clap::Error) -> String {
    let message = error.to_string();
    let first = message.split("\n\n").next().unwrap_or_default();
    base::text::one_line(first.trim_start_matches("error: "), 1000)
}
