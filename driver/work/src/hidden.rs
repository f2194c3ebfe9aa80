//! Keeping hidden tests from sessions, and what a session may learn from a run of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use base::{digest, text};
use checkpoints::job::Status;
use checkpoints::journal::{CheckRun, Session};
use checkpoints::settings::Settings;
use guard::{DeclaredTests, TestResults, collision};
use job::Project;
use job::checks::Check;
use job::hidden::HiddenFiles;
use parking_lot::Mutex;
use repo::git::Oid;
use repo::workspace::Workspace;

use super::{Use, WorkContext, blocking, test_results};

const MOST_NAMED: usize = 50;
const LONGEST_NAME_BYTES: usize = 200;
/// Later sessions read what these toolsets store.
const NOT_FOR_EXAMINERS: [&str; 3] = ["memory", "state", "skills"];

/// The contents of hidden files, by their paths.
pub type Texts = BTreeMap<PathBuf, String>;

/// The folders of the job's `hidden_tests`.
pub struct Folders {
    pub(crate) real_paths: Vec<PathBuf>,
    /// Each is read once, so that not even an unconfined session can change what judges it.
    read: Mutex<HashMap<String, Arc<HiddenFiles>>>,
}

impl Folders {
    pub(crate) fn new(project: &Project) -> Self {
        Self {
            real_paths: job::hidden::folders(project),
            read: Mutex::default(),
        }
    }

    /// For a machine that does not have the folder.
    pub fn supply(&self, named: &str, files: HiddenFiles) {
        self.read.lock().insert(named.to_owned(), Arc::new(files));
    }

    fn get(&self, project: &Project, named: &str) -> Result<Arc<HiddenFiles>> {
        let mut read = self.read.lock();
        if let Some(known) = read.get(named) {
            return Ok(Arc::clone(known));
        }
        let files = Arc::new(HiddenFiles::read(project, named)?);
        read.insert(named.to_owned(), Arc::clone(&files));
        Ok(files)
    }
}

/// For a run, before its first session.
pub fn read_all(cx: &WorkContext) -> Result<()> {
    let units = cx.project.job.units.iter();
    let kept = units.filter(|unit| unit.status != Status::Dropped);
    kept.flat_map(|unit| &unit.hidden_tests)
        .try_for_each(|it| cx.hidden_folders.get(&cx.project, &it.files).map(drop))
}

/// The files that are laid over the tree for this check alone, if it has any.
pub fn files_of(cx: &WorkContext, check: &Check) -> Result<Option<Arc<HiddenFiles>>> {
    let read = |named| cx.hidden_folders.get(&cx.project, named);
    check.hidden.as_deref().map(read).transpose()
}

/// Removes the hidden tests from a workspace, for machines on which one workspace can read another.
/// It then holds the files of `commit`, and its build caches.
pub(crate) fn remove_from(workspace: &Workspace, commit: Oid) {
    if !workspace.is_in_place()
        && let Err(error) = blocking(|| workspace.scrub(commit))
    {
        tracing::warn!("hidden tests stay in a workspace: {error:#}");
    }
}

/// The toolsets that the session's role is given, and that the session may have.
pub(crate) fn toolsets_of(settings: &Settings, session: &Session) -> Vec<String> {
    let mut toolsets = settings.role(session.role).tools.clone();
    if Use::of(session) == Use::Examiner {
        toolsets.retain(|name| !NOT_FOR_EXAMINERS.contains(&name.as_str()));
    }
    toolsets
}

/// Takes the tests' values out of a run's output and out of its tests' ids, both of which may be
/// quoted to a session. Its log stays whole, for the user.
pub(crate) fn conceal(cx: &WorkContext, run: &mut CheckRun, files: &HiddenFiles) -> Result<()> {
    let texts = files.texts();
    if run.has_test_results {
        let mut results = test_results::load(cx, run).unwrap_or_default().results;
        let names = tellable_names(&texts, &results);
        for (id, test) in std::mem::take(&mut results.tests) {
            let name = Some(test.stem()).filter(|it| names.contains(*it));
            // The guard pairs the tests of two runs by their ids.
            let number = digest::short([&files.digest, &id]);
            let id = format!("{} ({number})", name.unwrap_or("a test"));
            results.tests.insert(id, test);
        }
        test_results::replace(cx, run, &results)?;
    }
    run.output = if run.passed {
        String::new()
    } else {
        screen(cx, run, &texts)
    };
    Ok(())
}

/// What a retry is told in place of a failed run's output: the names of the tests that fail, and
/// none of their values.
pub fn screen(cx: &WorkContext, run: &CheckRun, hidden_texts: &Texts) -> String {
    let results = test_results::load(cx, run).unwrap_or_default().results;
    let mut told = summary(&results, run.timed_out, hidden_texts);
    // The guard looks for such words before it takes a failure for evidence.
    if collision::is_suggested_by(&run.output) {
        told += "\nTheir output says that something was already in use.";
    }
    told
}

fn summary(results: &TestResults, timed_out: bool, hidden_texts: &Texts) -> String {
    let stems: BTreeSet<&str> = results.failures().map(|(_, test)| test.stem()).collect();
    let names = tellable_names(hidden_texts, results);
    let (named, unnamed): (Vec<&str>, Vec<&str>) =
        (stems.into_iter()).partition(|name| names.contains(*name));
    let mut lines = Vec::new();
    if !named.is_empty() {
        lines.push("These hidden tests fail:".to_owned());
        let shown = named.iter().take(MOST_NAMED);
        lines.extend(shown.map(|name| format!("- {}", text::one_line(name, LONGEST_NAME_BYTES))));
        if named.len() > MOST_NAMED || !unnamed.is_empty() {
            lines.push("- and others".to_owned());
        }
    }
    if !results.unloadable.is_empty() {
        lines.push("The hidden tests, or some of them, do not build or load.".to_owned());
    }
    if timed_out {
        lines.push("The hidden tests ran out of time.".to_owned());
    }
    if lines.is_empty() {
        lines.push("The hidden tests fail. It is not known which of them.".to_owned());
    }
    lines.join("\n")
}

/// The code under test can print a line that reads as a failure, with one of its inputs for a name.
/// So where the hidden files declare tests in a known form, only those names count.
fn tellable_names(hidden_texts: &Texts, results: &TestResults) -> BTreeSet<String> {
    let mut declared = DeclaredTests::default();
    for (path, text) in hidden_texts {
        declared.add_text(&path.to_string_lossy(), text);
    }
    if declared.names().next().is_some() {
        return declared.names().map(String::from).collect();
    }
    let stands_there = |name: &&str| {
        name.contains(char::is_alphabetic) && hidden_texts.values().any(|it| has_words(it, name))
    };
    let stems = results.tests.values().map(|test| test.stem());
    stems.filter(stands_there).map(String::from).collect()
}

/// Whether `words` stands in `text`, and not as a part of longer words.
fn has_words(text: &str, words: &str) -> bool {
    let is_in_word = |it: char| it.is_alphanumeric() || it == '_';
    text.match_indices(words).any(|(at, _)| {
        !text[..at].ends_with(is_in_word) && !text[at + words.len()..].starts_with(is_in_word)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(output: &str, hidden: &str) -> String {
        let results = guard::command::results_of("check", output, true);
        summary(
            &results,
            false,
            &[("test_t.py".into(), hidden.to_owned())].into(),
        )
    }

    #[test]
    fn a_failure_is_told_by_its_declared_name_alone() {
        let hidden = "@pytest.mark.parametrize('word', ['quokka'])\n\
            def test_plural(word):\n    assert plural(word) == 'quokkas'\n";
        let output = "FAILED t.py::test_plural[quokka] - assert 'x' == 'quokkas'\n\
            FAILED printed.py::quokka\n1 failed in 0.1s\n";
        assert_eq!(
            told(output, hidden),
            "These hidden tests fail:\n- test_plural\n- and others"
        );
    }

    #[test]
    fn without_declarations_a_name_must_stand_in_the_files() {
        let hidden = "check 'adds big numbers' 4711 4712";
        let output = "1..4\nnot ok 1 - adds big numbers\nnot ok 2 - 4711\nnot ok 3 - got 9\nnot ok 4 - umber\n";
        assert_eq!(
            told(output, hidden),
            "These hidden tests fail:\n- adds big numbers\n- and others"
        );
    }

    #[test]
    fn other_output_is_not_told() {
        let unloadable = told("ERROR quokka.py - ImportError: quokka\n", "quokka");
        assert!(unloadable.contains("do not build or load"), "{unloadable}");
        let unread = told("wanted quokka\n", "quokka");
        assert!(unread.contains("not known which"), "{unread}");
        assert!(!(unloadable + &unread).contains("quokka"));
    }
}
