//! `driver state`: each result is the JSON that the tool of the same name gives.

use std::process::ExitCode;

use base::exit::Code;
use base::terminal;
use toolbox::state::{self, RunStates};
use work::equipment::{self, refusal};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List a procedure's source files, with their hash
    Prepare(state::Prepare),
    /// Make a definition that is bound to its sources
    Apply(state::Apply),
    /// Open a run of a definition
    Open(state::Open),
    /// Show a run's state, revision and drift
    Context(state::ContextCall),
    /// Change a run's state
    Update(state::UpdateCall),
    /// Announce an effect, before causing it
    Reserve(state::ReserveCall),
    /// Record what became of a reserved effect
    RecordResult(state::RecordResult),
    /// Record that a reserved effect's outcome is in doubt
    Unknown(state::Unknown),
    /// Give a run to another owner
    Handoff(state::HandoffCall),
    /// List the latest runs
    Status,
    /// Keep a long text under its hash
    ArtifactPut(state::PutArtifact),
    /// Read a page of an artifact
    ArtifactRead(state::ReadArtifact),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let state = RunStates::new(&equipment::here()?);
    let reply = match args.action {
        Action::Prepare(call) => state.prepare(call),
        Action::Apply(call) => state.apply(call),
        Action::Open(call) => state.open(call),
        Action::Context(call) => state.context(call),
        Action::Update(call) => state.update(call),
        Action::Reserve(call) => state.reserve(call),
        Action::RecordResult(call) => state.record_result(call),
        Action::Unknown(call) => state.unknown(call),
        Action::Handoff(call) => state.handoff(call),
        Action::Status => state.status(),
        Action::ArtifactPut(call) => state.put_artifact(call),
        Action::ArtifactRead(call) => state.read_artifact(call),
    };
    terminal::json(&reply.map_err(refusal)?);
    Ok(Code::Done.into())
}
