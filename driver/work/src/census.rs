//! Taking the census of a check's run, and keeping it beside the run's log.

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
use job::protect::glob_set;

use super::WorkContext;

const LARGEST_REPORT: u64 = 64 << 20;

/// The JUnit reports that a check may write, and those that were there before it ran.
pub struct Reports<'a> {
    top: &'a Path,
    globs: Vec<String>,
    earlier: BTreeMap<PathBuf, Option<SystemTime>>,
}

impl<'a> Reports<'a> {
    pub fn before(command: &str, named: Option<&str>, top: &'a Path) -> Self {
        let globs = named.map_or_else(|| command::reports(command), |glob| vec![glob.to_owned()]);
        let mut reports = Self {
            top,
            globs,
            earlier: BTreeMap::new(),
        };
        reports.earlier = reports.find();
        reports
    }

    fn find(&self) -> BTreeMap<PathBuf, Option<SystemTime>> {
        let mut found = BTreeMap::new();
        for glob in &self.globs {
            let fixed = glob
                .split(['*', '?', '[', '{'])
                .next()
                .unwrap_or_default()
                .trim_start_matches("./");
            // A sandbox must not have the host read a file outside its workspace.
            if fixed.starts_with('/') || fixed.split('/').any(|part| part == "..") {
                continue;
            }
            let matcher = glob_set(std::slice::from_ref(glob));
            let folder = Path::new(fixed.rsplit_once('/').map_or("", |(folder, _)| folder));
            let is_plain = !glob.contains(['*', '?', '[', '{']);
            if !folder.as_os_str().is_empty() && !files::is_real_folder_in(self.top, folder) {
                continue;
            }
            match self
                .top
                .join(fixed)
                .symlink_metadata()
                .ok()
                .filter(|meta| is_plain && meta.is_file())
            {
                Some(meta) => found.extend([(PathBuf::from(fixed), meta)]),
                None if is_plain => {}
                None => found.extend(
                    files::list(self.top, folder).filter(|(path, _)| matcher.is_match(path)),
                ),
            }
        }
        let is_report =
            |(_, meta): &(PathBuf, fs::Metadata)| meta.is_file() && meta.len() <= LARGEST_REPORT;
        found
            .into_iter()
            .filter(is_report)
            .map(|(path, meta)| (path, meta.modified().ok()))
            .collect()
    }

    /// `None` unless the check wrote some, and all of those can be read.
    fn read(&self, cx: &WorkContext) -> Option<TestResults> {
        let written = self
            .find()
            .into_iter()
            .filter(|(path, time)| self.earlier.get(path) != Some(time));
        let read = |(path, _)| {
            junit::read(&cx.secrets.mask(&String::from_utf8_lossy(
                &fs::read(self.top.join::<PathBuf>(path)).ok()?,
            )))
        };
        written
            .map(read)
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .reduce(TestResults::merge)
    }
}

fn file_of(cx: &WorkContext, id: &str) -> PathBuf {
    cx.paths.log(id).with_extension("census-v1")
}

/// From the reports if there are any, else from the log. False if it found nothing.
pub fn take(cx: &WorkContext, id: &str, command: &str, reports: &Reports) -> Result<bool> {
    let census = reports.read(cx).unwrap_or_else(|| {
        let log = fs::read(cx.paths.log(id)).unwrap_or_default();
        let is_whole = is_log_whole(log.len(), cx.project.settings.max_log_bytes);
        command::results_of(command, &String::from_utf8_lossy(&log), is_whole)
    });
    if census != TestResults::default() {
        files::write(&file_of(cx, id), serde_json::to_vec(&census)?)?;
    }
    Ok(census != TestResults::default())
}

/// `None` if its census has been pruned with the logs.
pub fn with(cx: &WorkContext, run: &CheckRun) -> Option<TestRun> {
    let census = if run.has_census {
        serde_json::from_slice(&fs::read(file_of(cx, &run.id)).ok()?).ok()?
    } else {
        TestResults::default()
    };
    Some(TestRun {
        passed: run.passed,
        timed_out: run.timed_out,
        output: run.output.clone(),
        results: census,
    })
}

pub fn is_kept(cx: &WorkContext, run: &CheckRun) -> bool {
    !run.has_census || file_of(cx, &run.id).exists()
}
