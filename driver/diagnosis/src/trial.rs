//! Running a failed check again, in a workspace that has copies of the checkout's other files.

use std::path::{Path, PathBuf};

use anyhow::Result;
use base::cancel::Cancel;
use base::{files, pattern, text};
use checkpoints::journal::{CheckRun, Purpose};
use work::check::{self, CheckTarget};
use work::{WorkContext, blocking};

use crate::case::Certainty::{Likely, Possible};
use crate::case::{Case, Obstacle};
use crate::causes::is_build_output;
use crate::complaints::says_missing;
use crate::intent::has_word;
use crate::progress::new_ending;
use crate::survey::{Lack, Survey, name_of};

const MOST_EXTRAS: usize = 64;
const MOST_FILES: usize = 1000;
const MOST_BYTES: u64 = 32 << 20;

/// A file or folder that the checkout has, and the commit lacks or has in another form.
struct Extra {
    path: PathBuf,
    /// `None` for a tracked file with uncommitted changes.
    lack: Option<Lack>,
    files: Vec<PathBuf>,
}

/// Finds the files with which a check that has `failed` gets further. The checkout's files may hold
/// secrets, so they are used only with the checkout's own commit, and never in a sandbox.
pub async fn try_with_files(
    cx: &mut WorkContext,
    case: &Case<'_>,
    failed: &CheckRun,
    cancel: &Cancel,
) -> Result<Option<Obstacle>> {
    let is_checked_out = cx.project.repo.resolve("HEAD")? == Some(case.survey.commit);
    let check = case.check;
    if !is_checked_out || check.sandbox.is_some() || check.hidden.is_some() || failed.timed_out {
        return Ok(None);
    }
    let extras = blocking(|| extras(case.survey, failed))?;
    if extras.is_empty() {
        return Ok(None);
    }
    let mut run = async |extras: &[Extra]| run_with(cx, case, extras, cancel).await;
    let mut needed = &extras[..];
    let Some(mut best) = run(needed)
        .await?
        .filter(|it| is_further(failed, it, needed))
    else {
        return Ok(None);
    };
    match run(&[]).await? {
        Some(alone) if alone.passed => return Ok(Some(unsteady())),
        // The output differs even with no extra files, so the trial shows nothing.
        Some(alone) if !best.passed && is_further(failed, &alone, &[]) => return Ok(None),
        _ => {}
    }
    'halving: while needed.len() > 1 {
        let halves = needed.split_at(needed.len() / 2);
        for half in [halves.0, halves.1] {
            if let Some(tried) = run(half).await?
                && is_further(failed, &tried, half)
                && (tried.passed || !best.passed)
            {
                (needed, best) = (half, tried);
                continue 'halving;
            }
        }
        break;
    }
    Ok(Some(judge(case, needed, failed, &best)))
}

/// Runs the check with the extra files. `None` if `setup` fails with them.
async fn run_with(
    cx: &mut WorkContext,
    case: &Case<'_>,
    extras: &[Extra],
    cancel: &Cancel,
) -> Result<Option<CheckRun>> {
    let target = CheckTarget::of(cx, case.survey.commit, Purpose::Baseline)?;
    let usual = cx.workspace_config.copies.len();
    let more = extras.iter().flat_map(|it| it.files.iter().cloned());
    cx.workspace_config.copies.extend(more);
    let checked = check::execute(cx, case.check, &target, cancel).await;
    cx.workspace_config.copies.truncate(usual);
    Ok(checked?.ok())
}

/// A line that only says that one of the files was loaded is no progress.
fn is_further(failed: &CheckRun, tried: &CheckRun, extras: &[Extra]) -> bool {
    let is_news = |line: &&str| !extras.iter().any(|it| is_named_in(line, &it.path));
    tried.passed
        || tried.exit_code != failed.exit_code
        || new_ending(&failed.output, &tried.output)
            .iter()
            .any(is_news)
}

/// Whether `text` names the file, with or without its extension, which imports leave out.
fn is_named_in(text: &str, path: &Path) -> bool {
    has_word(
        text,
        &path.file_stem().unwrap_or_default().to_string_lossy(),
    )
}

fn judge(case: &Case, needed: &[Extra], failed: &CheckRun, tried: &CheckRun) -> Obstacle {
    let effect = if tried.passed {
        "passes"
    } else {
        "gets further"
    };
    let [
        Extra {
            path,
            lack: Some(lack),
            ..
        },
    ] = needed
    else {
        let paths = text::list(needed.iter().map(|it| it.path.display()));
        let is_ignored = |it: &Extra| matches!(it.lack, Some(Lack::Ignored(_)));
        return Obstacle::new(
            if needed.iter().all(is_ignored) {
                Likely
            } else {
                Possible
            },
            format!("it {effect} with what your checkout has of {paths}, which is not committed"),
            "commit what belongs in git, and name the rest in the setting `copy`",
        );
    };
    let complains = |run: &CheckRun| {
        let mut lines = run.output.lines();
        lines.any(|line| says_missing(line) && is_named_in(line, path))
    };
    let is_shown = match lack {
        // An untracked file that makes the check pass may be a draft of the work, or built from a
        // draft.
        Lack::Untracked if tried.passed => false,
        _ if is_build_output(path) && is_named_in(case.line, path) => false,
        _ => tried.passed || (complains(failed) && !complains(tried)),
    };
    let mut obstacle = case.without_file(path, lack);
    obstacle.cause += &format!(", and it {effect} with that");
    if !is_shown {
        obstacle.certainty = obstacle.certainty.min(Likely);
    }
    obstacle
}

fn unsteady() -> Obstacle {
    Obstacle::new(
        Likely,
        "it failed beside the other checks, and then passed alone",
        "name what they share in `exclusive`, or set `verify_retries` if it is flaky",
    )
}

/// The checkout's extra files. Those that the failure names come first.
fn extras(survey: &Survey, failed: &CheckRun) -> Result<Vec<Extra>> {
    let project = &survey.project;
    let others = "ls-files -z --others --directory --no-empty-directory";
    let mut paths = project.repo.git().words(others).paths()?;
    let is_cache = pattern!(r"^(__pycache__|\..*cache|target|\.DS_Store|\.idea|\.vscode)$");
    paths.retain(|path| !is_cache.is_match(&name_of(path)) && !survey.may_be_shared(path));
    let edited = project.dirty_paths(&project.job)?;
    paths.extend(edited.iter().cloned());
    paths.sort_by_cached_key(|path| !is_named_in(&failed.output, path));
    let extra = |path: PathBuf| {
        let path: PathBuf = path.components().collect();
        let lack = survey.lack(&path);
        (lack.is_some() || edited.contains(&path)).then_some(())?;
        let files = safe_to_copy(&project.repo.root, &path)?;
        Some(Extra { path, lack, files })
    };
    Ok(paths
        .into_iter()
        .take(MOST_EXTRAS)
        .filter_map(extra)
        .collect())
}

/// The files at or below `path`, if they are few. None may hold the checkout's own path, as a build
/// folder does, since its tool would then write to the checkout.
fn safe_to_copy(root: &Path, path: &Path) -> Option<Vec<PathBuf>> {
    let mut found = Vec::from_iter(files::list(root, path).take(MOST_FILES + 1));
    let own = root.join(path).metadata().ok().filter(|it| it.is_file());
    found.extend(own.map(|meta| (path.to_owned(), meta)));
    let bytes: u64 = found.iter().map(|(_, meta)| meta.len()).sum();
    if found.is_empty() || found.len() > MOST_FILES || bytes > MOST_BYTES {
        return None;
    }
    let root_path = root.to_string_lossy();
    let stays_away = |(file, _): (PathBuf, _)| {
        let content = std::fs::read(root.join(&file)).ok()?;
        (!String::from_utf8_lossy(&content).contains(&*root_path)).then_some(file)
    };
    found.into_iter().map(stays_away).collect()
}
