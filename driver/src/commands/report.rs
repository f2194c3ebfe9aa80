//! `driver report`: writes the morning report.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use base::exit::Refusal;
use base::{files, terminal};
use job::locate::{self, JobArg};
use job::{LoadFor, Project};
use report::render;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArg,
    /// html for a browser, md for a pull request, json for tools [default: by the ending of -o, else html]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// The file to write, or - for stdout [default: JOB.report.html; stdout for md and json]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The settings [default: driver.json beside the job, or at the repository's root]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Html,
    #[value(alias = "markdown")]
    Md,
    Json,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let job = args.job.path()?;
    let project = Project::open(&job, args.config.as_deref(), LoadFor::Read, |_| {})?;
    let by_ending =
        || clap::ValueEnum::from_str(args.output.as_ref()?.extension()?.to_str()?, true).ok();
    let format = args.format.or_else(by_ending).unwrap_or(Format::Html);
    let usual = (format == Format::Html).then(|| job.with_extension("report.html"));
    let output = args.output.or(usual).filter(|path| path != Path::new("-"));
    if let Some(path) = &output {
        refuse_own_file(&project, path)?;
    }

    let report = report::gather(&project)?;
    let text = match format {
        Format::Html => render::html(&report)?,
        Format::Md => render::markdown(&report)?,
        Format::Json => serde_json::to_string(&report)?,
    };
    let text = format!("{}\n", base::secrets::known().mask_strong(text.trim()));
    let Some(path) = output else {
        return match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        };
    };
    path.parent().map(files::make_folder).transpose()?;
    files::write(&path, text)?;
    terminal::out(&path.to_string_lossy());
    Ok(ExitCode::SUCCESS)
}

fn refuse_own_file(project: &Project, path: &Path) -> Result<()> {
    let file = &project.file;
    let own = project.own_files(&project.job.units);
    let in_repository = own.iter().map(|own| project.repo.root.join(own));
    let anywhere = [
        file.source_path(),
        file.sidecar_path(),
        file.ledger().path(),
    ];
    let mut all = in_repository.chain(anywhere.map(PathBuf::from));
    if all.any(|own| locate::real(&own) == locate::real(path)) {
        let reason = format!("{} is one of the job's own files", path.display());
        bail!(Refusal::bad_input(reason, "give -o another name"));
    }
    Ok(())
}
