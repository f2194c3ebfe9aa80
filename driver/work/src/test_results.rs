//! Reading which tests a check ran, from its JUnit reports or its log, and storing that beside the
//! log.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use base::files;
use checkpoints::journal::CheckRun;
use executors::supervisor::is_log_whole;
use guard::results::junit;
use guard::{TestResults, TestRun, command};
use job::checks::Check;
use job::protect::glob_set;

use super::WorkContext;

const LARGEST_REPORT: u64 = 64 << 20;

/// The JUnit reports that a check may write, and those that were there before it ran.
pub struct Reports<'a> {
    top: &'a Path,
    workdir: &'a Path,
    globs: Vec<String>,
    earlier: BTreeMap<PathBuf, Option<SystemTime>>,
}

impl<'a> Reports<'a> {
    pub fn before(command: &str, check: &'a Check, top: &'a Path) -> Self {
        let named = check.report.clone();
        let mut reports = Self {
            top,
            workdir: &check.workdir,
            globs: named.map_or_else(|| command::reports(command), |glob| vec![glob]),
            earlier: BTreeMap::new(),
        };
        reports.earlier = reports.find();
        reports
    }

    /// Each glob is tried from the check's folder and from those above it, since a tool may write to
    /// the root of its monorepo. Only files that the check writes are read, so none is mistaken.
    fn find(&self) -> BTreeMap<PathBuf, Option<SystemTime>> {
        let mut found = Vec::new();
        let bases = self.workdir.ancestors();
        for (base, glob) in bases.flat_map(|base| self.globs.iter().map(move |it| (base, it))) {
            let glob = glob.trim_start_matches("./").trim_start_matches("../");
            let wildcard = glob.find(['*', '?', '[', '{']);
            let fixed = &glob[..wildcard.unwrap_or(glob.len())];
            let folder = Path::new(fixed.rsplit_once('/').map_or("", |(folder, _)| folder));
            // A sandbox must not have the host read a file outside its workspace.
            if fixed.starts_with('/')
                || fixed.split('/').any(|part| part == "..")
                || !job::workdir::is_in(self.top, base)
                || !files::is_real_folder_in(&self.top.join(base), folder)
            {
                continue;
            }
            let start = self.top.join(base);
            if wildcard.is_some() {
                let matcher = glob_set(&[glob.to_owned()]);
                let listed = files::list(&start, folder).filter(|(it, _)| matcher.is_match(it));
                found.extend(listed.map(|(path, meta)| (base.join(path), meta)));
            } else if let Ok(meta) = start.join(fixed).symlink_metadata() {
                found.push((base.join(fixed), meta));
            }
        }
        found.retain(|(_, meta)| meta.is_file() && meta.len() <= LARGEST_REPORT);
        let with_time = |(path, meta): (_, fs::Metadata)| (path, meta.modified().ok());
        found.into_iter().map(with_time).collect()
    }

    /// `None` unless the check wrote some, and all of those can be read.
    fn read(&self, cx: &WorkContext) -> Option<TestResults> {
        let mut reports = Vec::new();
        for (path, time) in self.find() {
            if self.earlier.get(&path) != Some(&time) {
                let bytes = fs::read(self.top.join(path)).ok()?;
                let text = cx.secrets.mask(&String::from_utf8_lossy(&bytes));
                reports.push(junit::read(&text)?);
            }
        }
        reports.into_iter().reduce(TestResults::merge)
    }
}

fn file_of(cx: &WorkContext, id: &str) -> PathBuf {
    cx.paths.log(id).with_extension("census-v1")
}

/// Reads the reports if there are any, else the log. False if neither tells of any test.
pub fn store(cx: &WorkContext, id: &str, command: &str, reports: &Reports) -> Result<bool> {
    let results = reports.read(cx).unwrap_or_else(|| {
        let log = fs::read(cx.paths.log(id)).unwrap_or_default();
        let is_whole = is_log_whole(log.len(), cx.project.settings.max_log_bytes);
        command::results_of(command, &String::from_utf8_lossy(&log), is_whole)
    });
    if results != TestResults::default() {
        files::write(&file_of(cx, id), serde_json::to_vec(&results)?)?;
    }
    Ok(results != TestResults::default())
}

pub(crate) fn replace(cx: &WorkContext, run: &CheckRun, results: &TestResults) -> Result<()> {
    files::write(&file_of(cx, &run.id), serde_json::to_vec(results)?)
}

/// `None` if its results have been pruned with the logs.
pub fn load(cx: &WorkContext, run: &CheckRun) -> Option<TestRun> {
    let results = if run.has_test_results {
        serde_json::from_slice(&fs::read(file_of(cx, &run.id)).ok()?).ok()?
    } else {
        TestResults::default()
    };
    Some(TestRun {
        passed: run.passed,
        timed_out: run.timed_out,
        output: run.output.clone(),
        results,
    })
}

pub fn forget(cx: &WorkContext, run: &CheckRun) -> Result<()> {
    files::remove(&file_of(cx, &run.id))
}

pub fn is_kept(cx: &WorkContext, run: &CheckRun) -> bool {
    !run.has_test_results || file_of(cx, &run.id).exists()
}
