//! The run that `driver mcp --verify` starts: it proves and lands what was handed in, and starts
//! no session.

use std::path::Path;

use anyhow::Result;
use job::locate::JobArg;

use super::ending::{self, Stop};
use super::lock::{Lock, Phase};
use super::system::Signals;
use super::{Options, load, work};

pub fn options(job: &Path) -> Options {
    Options {
        job: JobArg {
            job: Some(job.to_owned()),
            checkpoint: None,
        },
        hand_ins_only: true,
        ..Options::default()
    }
}

pub async fn prove(job: &Path) -> Result<Stop> {
    let options = options(job);
    let signals = Signals::listen()?;
    let run = async {
        let project = load(&options)?;
        let paths = project.paths()?;
        let mut lock = Lock::take(&paths, Phase::Preparing)?
            .map_err(|holder| holder.refusal(&project.shown()))?;
        work(&project, &paths, &mut lock, &options, &signals, None).await
    };
    Ok(run
        .await
        .unwrap_or_else(|error| Stop::because(vec![ending::refusal_of(&error)], &options)))
}
