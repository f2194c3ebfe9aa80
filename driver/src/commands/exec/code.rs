//! `driver exec code`.

use std::path::PathBuf;
use std::time::Duration;

use checkpoints::job::{Network, Sandbox};
use executors::code::Snippet;
use executors::outcome::{ExecResult, Fault};
use sandbox::OneShot;
use work::image_progress::ImageProgress;

use super::{bad_call, read_input, stop_signal, time_limit};

#[derive(clap::Args)]
pub struct Args {
    /// python, node, shell, bash, sh or ruby
    #[arg(short, long)]
    lang: String,
    /// The snippet. Without it or --file, stdin is read
    source: Option<String>,
    /// A file that holds the snippet
    #[arg(short, long, conflicts_with = "source")]
    file: Option<PathBuf>,
    /// The time limit: seconds, or a duration such as 5m
    #[arg(long, default_value = "60", value_parser = time_limit)]
    timeout: Duration,
    /// The folder to run in [default: the current one]. With --image, it is mounted at /work
    #[arg(long, value_name = "FOLDER")]
    workdir: Option<PathBuf>,
    /// Run in a Docker sandbox of this image, and not on the host
    #[arg(long)]
    image: Option<String>,
    /// Let the sandbox use the network
    #[arg(long, requires = "image")]
    network: bool,
}

pub async fn run(args: Args) -> Result<ExecResult, Fault> {
    let language = args.lang.parse()?;
    let source = match args.source {
        Some(source) if source != "-" => source,
        _ => read_input(args.file.as_deref())?.0,
    };
    if source.trim().is_empty() {
        let fix = "Give it as an argument, with --file, or on stdin.";
        return Err(bad_call("The snippet is empty.", fix));
    }
    let snippet = Snippet {
        language,
        source,
        timeout: args.timeout,
        workdir: args.workdir,
    };
    let Some(image) = args.image else {
        return Ok(snippet.run(stop_signal()?).await);
    };
    let mut progress = ImageProgress::new(&image);
    let one_shot = OneShot::of_snippet(
        snippet,
        Sandbox {
            network: Some(Network::Enabled(args.network)),
            ..Sandbox::new(image)
        },
    );
    let running = one_shot.run(|step| progress.show(step), stop_signal()?);
    Ok(running.await)
}
