//! The run that `driver mcp --verify` starts: it proves and lands what was handed in, and starts
//! no session.

use std::path::Path;

use anyhow::Result;
use job::locate::JobArg;

use super::ending::Stop;
use super::system::Signals;
use super::{Options, Run, load, start};

pub fn options(job: &Path) -> Options {
    Options {
        job: JobArg {
            job: Some(job.to_owned()),
            checkpoint: None,
        },

        ..Options::default()
    }
}

pub async fn prove(job: &Path) -> Result<Stop> {
    let options = options(job);
    let signals = Signals::listen()?;
    let run = async {
        let mut run = Run::lock(load(&options)?, &options, &signals)?;
        run.work(start::for_hand_ins).await
    };
    Ok(run
        .await
        .unwrap_or_else(|error| Stop::of_error(&error, &options)))
}
