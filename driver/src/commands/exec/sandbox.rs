//! `driver exec sandbox`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use checkpoints::job::{Dockerfile, Env, Image, Memory, Network, Sandbox};
use executors::outcome::{ExecResult, Fault};
use sandbox::OneShot;
use work::image_progress::ImageProgress;

use super::{bad_call, read_input, stop_signal, time_limit};

#[derive(clap::Args)]
pub struct Args {
    /// A command for `sh -c`. Without it, stdin is read
    command: Option<String>,
    /// The image, which is pulled if it is missing
    #[arg(long, default_value = "python:3.12-slim")]
    image: String,
    /// Build the image from this file and its folder
    #[arg(long, value_name = "FILE", conflicts_with = "image")]
    dockerfile: Option<String>,
    /// The time limit: seconds, or a duration such as 5m
    #[arg(long, default_value = "120", value_parser = time_limit)]
    timeout: Duration,
    /// Allow the whole network
    #[arg(long)]
    network: bool,
    /// Allow one host: HOST, HOST:PORT or *.SUFFIX. May be repeated
    #[arg(long, value_name = "HOST", conflicts_with = "network")]
    allow: Vec<String>,
    /// A folder to mount, writable, at /work
    #[arg(long, value_name = "FOLDER")]
    workdir: Option<PathBuf>,
    /// Pass a variable in, or set it. May be repeated
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// The memory limit [default: 4g]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Memory>,
    /// The CPU limit [default: 4]
    #[arg(long)]
    cpus: Option<f64>,
    /// The limit on processes and threads [default: 2048]
    #[arg(long)]
    pids: Option<u32>,
}

pub async fn run(args: Args) -> Result<ExecResult, Fault> {
    let command = match args.command {
        Some(command) if command != "-" => command,
        _ => read_input(None)?.0,
    };
    if command.trim().is_empty() {
        let fix = "Give it as an argument, or on stdin.";
        return Err(bad_call("The command is empty.", fix));
    }
    let mut progress = ImageProgress::new(&args.image);
    let image = match args.dockerfile {
        Some(dockerfile) => Image::Build(Dockerfile {
            dockerfile,
            context: None,
            args: BTreeMap::new(),
        }),
        None => Image::Name(args.image),
    };
    let network = match args.allow {
        allow if allow.is_empty() => Network::Enabled(args.network),
        allow => Network::Allow { allow },
    };
    let variable = |text: &String| match text.split_once('=') {
        Some((name, value)) => Some((name.to_owned(), value.to_owned())),
        None => Some((text.clone(), std::env::var(text).ok()?)),
    };
    let one_shot = OneShot {
        sandbox: Sandbox {
            image,
            network: Some(network),
            memory: args.memory,
            cpus: args.cpus,
            pids: args.pids,
            env: Env::Set(args.env.iter().filter_map(variable).collect()),
            caches: BTreeMap::new(),
        },
        argv: vec!["sh".into(), "-c".into(), command],
        workdir: args.workdir,
        mounts: Vec::new(),
        stdin: Vec::new(),
        time_limit: args.timeout,
    };
    Ok(one_shot
        .run(|step| progress.show(step), stop_signal()?)
        .await)
}
