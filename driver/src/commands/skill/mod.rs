//! `driver skill`

mod show;

use std::process::ExitCode;

use base::exit::Code;
use base::terminal;
use job::locate;
use serde_json::Value;
use toolbox::skills::{self, Skills};
use work::equipment::{self, refusal};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print the result as JSON, as the tools give it
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Search the skill market
    Search(skills::Search),
    /// Install a skill, pinned by the hash of its content
    Install(skills::Install),
    /// Delete a skill, and the record of its runs
    Remove(skills::Remove),
    /// List the project's and the user's skills
    List,
    /// Run a skill's script, or replay its browser procedure
    Run(skills::SkillRun),
    /// Show the latest runs
    Runs(skills::Runs),
    /// Install newer versions from where skills came from
    Update(skills::Update),
    /// Score a skill from 0 to 100, with the reasons
    Health {
        /// An installed skill
        name: String,
    },
    /// Turn a browser unit that has passed into a skill that replays it
    #[command(override_usage = "driver skill export [OPTIONS] [JOB] <UNIT>")]
    Export {
        /// The job file, which can be left out if there is just one; then the unit
        #[arg(value_name = "JOB")]
        first: String,
        #[arg(value_name = "UNIT", hide = true)]
        second: Option<String>,
        #[command(flatten)]
        export: skills::Export,
    },
    /// Say what became of a replay whose outcome is unknown
    Reconcile(skills::Reconcile),
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let skills = Skills::new(&equipment::here()?);
    let (reply, show): (_, fn(&Value)) = match args.action {
        Action::Search(search) => (skills.search(search), show::search),
        Action::Install(install) => (skills.install(install), show::install),
        Action::Remove(remove) => (skills.remove(&remove), show::remove),
        Action::List => (skills.list(), show::list),
        Action::Run(run) => (equipment::run_skill(&skills, run)?, show::run),
        Action::Runs(runs) => (skills.runs(runs), show::runs),
        Action::Update(update) => (skills.update(update), show::update),
        Action::Health { name } => (skills.health(&name), show::health),
        Action::Export {
            first,
            second,
            export,
        } => {
            let (job, unit) = locate::job_and_word(first, second)?;
            (
                skills.export(&export, &equipment::export::passed(&job, &unit)?),
                show::export,
            )
        }
        Action::Reconcile(reconcile) => (skills.reconcile(&reconcile), show::reconcile),
    };
    if args.json {
        terminal::json(&skills::reply(reply.clone()));
    }
    let reply = reply.map_err(refusal)?;
    if !args.json {
        show(&reply);
    }
    let code = match &reply["ok"] {
        _ if reply["unknown_outcome"].is_string() => Code::NeedsPerson,
        Value::Bool(false) => Code::Error,
        _ => Code::Done,
    };
    Ok(code.into())
}
