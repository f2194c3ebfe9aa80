//! `driver memory`: saves and recalls facts about the project.

use std::process::ExitCode;

use base::exit::Code;
use base::terminal;
use toolbox::memory::{Compact, Memory, Recall, Save};
use work::equipment::{self, refusal};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Save a fact in the project's store
    Save(Save),
    /// Find the facts that fit some words best
    Recall(Recall),
    /// List the facts of every layer
    List,
    /// Move a fact to the archive, where no search finds it
    Forget {
        /// A fact of the project
        name: String,
    },
    /// Archive the stalest facts, to make room in the index
    Compact(Compact),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let memory = Memory::open(&equipment::here()?).map_err(refusal)?;
    let reply = match args.action {
        Action::Save(save) => memory.save(save),
        Action::Recall(recall) => memory.recall(recall),
        Action::List => memory.list(),
        Action::Forget { name } => memory.forget(&name),
        Action::Compact(compact) => memory.compact(compact),
    };
    let reply = reply.map_err(refusal)?;
    terminal::out(&reply);
    if reply.starts_with(Memory::DUPLICATE) {
        return Ok(Code::BadInput.into());
    }
    Ok(Code::Done.into())
}
