//! Finding the job file, and its repository.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use base::exit::Refusal;
use base::text;
use checkpoints::JobFile;
use repo::git::Repo;

/// A job is a small index, so a larger file is not worth opening on a guess.
const LARGEST_GUESS: u64 = 64 << 20;
const ENDINGS: [&str; 4] = ["json", "jsonc", "yaml", "yml"];

#[derive(clap::Args, Clone, Debug, Default)]
pub struct JobArg {
    /// The job file. It can be left out if this folder, or its `.shiftwork`, holds just one
    pub job: Option<PathBuf>,
    /// Another way to name the job file
    #[arg(long, value_name = "FILE", conflicts_with = "job")]
    pub checkpoint: Option<PathBuf>,
}

impl JobArg {
    pub fn named(path: PathBuf) -> Self {
        Self {
            job: Some(path),
            checkpoint: None,
        }
    }

    pub fn path(&self) -> Result<PathBuf> {
        let named = self.job.clone().or(self.checkpoint.clone());
        named.map(source_of).map_or_else(only_job, Ok)
    }
}

/// The hand-written file, if `path` is its checkpoint. Both must have one lock and one ledger.
pub fn source_of(path: PathBuf) -> PathBuf {
    let stem = (path.to_str()).and_then(|path| path.strip_suffix(".checkpoint.json"));
    let sources = stem
        .into_iter()
        .flat_map(|stem| ENDINGS.map(|end| format!("{stem}.{end}")));
    let is_kept_there = |source: &PathBuf| {
        let job = JobFile::new(source).read();
        job.is_ok_and(|job| job.checkpoint_path() == path)
    };
    let source = sources.map(PathBuf::from).find(is_kept_there);
    source.unwrap_or(path)
}

/// Splits `[JOB] WORD...`, as in `driver retry [JOB] UNIT...`.
pub fn job_and_words(first: String, mut rest: Vec<String>) -> Result<(PathBuf, Vec<String>)> {
    let path = Path::new(&first);
    let has_ending = ENDINGS
        .iter()
        .any(|it| path.extension() == Some(it.as_ref()));
    if !rest.is_empty() && (has_ending || path.is_file()) {
        return Ok((source_of(first.into()), rest));
    }
    let (job, word) = job_and_word(first, None)?;
    rest.insert(0, word);
    Ok((job, rest))
}

/// Splits `[JOB] WORD`, as in `driver drop [JOB] UNIT`.
pub fn job_and_word(first: String, second: Option<String>) -> Result<(PathBuf, String)> {
    match second {
        Some(word) => Ok((source_of(first.into()), word)),
        None if looks_like_a_job(Path::new(&first)) => {
            let reason = format!("{first} is the job, and the argument after it is missing");
            bail!(Refusal::bad_input(reason, "see --help"))
        }
        None => Ok((only_job()?, first)),
    }
}

/// A faulty job is a job too: its faults are what the user needs to hear.
fn looks_like_a_job(path: &Path) -> bool {
    let has_keys = |bytes: Vec<u8>| {
        let text = String::from_utf8_lossy(&bytes).replace('\0', "");
        ["plan", "units", "goal"].iter().all(|it| text.contains(it))
    };
    let ending = path.extension().unwrap_or_default();
    ENDINGS.iter().any(|known| ending == *known)
        && fs::metadata(path).is_ok_and(|meta| meta.is_file() && meta.len() <= LARGEST_GUESS)
        && fs::read(path).is_ok_and(has_keys)
}

fn only_job() -> Result<PathBuf> {
    let entries = [".", ".shiftwork"].into_iter().flat_map(fs::read_dir);
    let paths = entries.flatten().flatten().map(|entry| entry.path());
    let paths = paths.map(|path| path.strip_prefix(".").unwrap_or(&path).to_owned());
    let found: Vec<PathBuf> = paths.filter(|path| looks_like_a_job(path)).collect();
    let files: Vec<JobFile> = found.iter().map(JobFile::new).collect();
    let is_sidecar = |path: &PathBuf| files.iter().any(|file| file.sidecar_path() == path);
    let mut jobs: Vec<&PathBuf> = found.iter().filter(|path| !is_sidecar(path)).collect();
    if jobs.len() > 1 && jobs.iter().any(|path| JobFile::new(path).read().is_ok()) {
        jobs.retain(|path| JobFile::new(path).read().is_ok());
    }
    jobs.sort();
    match jobs[..] {
        [job] => Ok(job.clone()),
        [] => bail!(Refusal::bad_input(
            "there is no job file in this folder",
            "name one, or write one with `driver new`"
        )),
        _ => {
            let names = text::list(jobs.iter().map(|path| path.display()));
            let reason = format!("there are several jobs here: {names}");
            bail!(Refusal::bad_input(reason, "name the one that you mean"))
        }
    }
}

/// The repository that holds the job file, else the one that holds the current folder.
pub fn repository(file: &JobFile) -> Result<Repo> {
    Repo::discover(file.folder()).or_else(|error| Repo::discover(Path::new(".")).map_err(|_| error))
}

/// `path` with the links in its folder resolved.
pub fn absolute(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let resolved = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    resolved().unwrap_or(path)
}

/// `path` with all its links resolved. The file itself need not exist.
pub fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| absolute(path))
}
