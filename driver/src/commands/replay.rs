//! `driver replay`: a browser skill as a plain command, so that it is supervised like any other.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use base::exit::Code;
use base::{files, terminal};
use executors::outcome::{Fault, FaultKind};
use futures::FutureExt;
use toolbox::skills::Skills;
use work::equipment::{self, refusal};
use work::launch::ReplayOrder;

use super::{block_on, stop_signal};

#[derive(clap::Args)]
pub struct Args {
    /// The file that describes the replay
    order: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let text = std::fs::read(&args.order)
        .with_context(|| format!("cannot read {}", args.order.display()))?;
    let order: ReplayOrder = serde_json::from_slice(&text)?;
    let skills = Skills::new(&equipment::for_agent(&order.checkout, &order.checkout)?);
    let replayed = block_on(async {
        let stop = stop_signal()?.map(|()| Fault::interrupted());
        skills
            .replay(order.replay, terminal::out, stop)
            .await
            .map_err(refusal)
    })?;
    terminal::out(replayed.summary.trim_end());
    if let Some(question) = replayed.question {
        files::write(&order.question_file, question)?;
        return Ok(Code::NeedsPerson.into());
    }
    if let Ok(fault) = serde_json::from_value::<Fault>(replayed.reply.clone())
        && fault.kind == FaultKind::Unavailable
    {
        files::write(&order.fault_file, serde_json::to_vec(&fault)?)?;
    }
    let passed = replayed.reply["ok"] == true;
    Ok(if passed { Code::Done } else { Code::Error }.into())
}
