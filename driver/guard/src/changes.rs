//! What a unit's work does to tests and runner settings, and the trees that undo or isolate that.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use base::pattern;
use checkpoints::journal::EditedFile;
use globset::{GlobBuilder, GlobMatcher};
use regex::Regex;
use repo::git::{Change, Entry, Oid, Repo};

use crate::declared::{self, DeclaredTests};
use crate::examples::{self, Doc};
use crate::language::{self, Language, merge_test_config};
use crate::syntax::{Kind, Node};
use crate::{assertions, extension, paths};

/// What the job says about which files are tests, and which of them the unit may change.
#[derive(Clone, Copy, Default)]
pub struct TestRules<'a> {
    pub tests: Option<&'a [String]>,
    pub touches: &'a [String],
    pub may_change_tests: bool,
    /// The folders in which the checks start. Each is a project's root, as the repository's is.
    pub workdirs: &'a [PathBuf],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileRole {
    /// A file in which a runner looks for tests.
    Module,
    /// A helper, a fixture or a snapshot.
    Support,
    /// The tests inside a source file.
    Inline,
    /// The examples in a file's documentation.
    Examples,
    Setting,
}

pub(crate) struct TouchedFile {
    pub path: String,
    pub kind: FileRole,
    pub is_permitted: bool,
    /// A new file whose text suggests that loading it changes other code.
    pub may_patch: bool,
    /// Its text shows that its tests were only added to, or laid out anew.
    pub is_extended: bool,
    pub change: Change,
}

impl TouchedFile {
    fn new(change: Change, kind: FileRole, rules: TestRules) -> Self {
        let path = change.path.to_string_lossy().into_owned();
        Self {
            is_permitted: rules.permit(&path),
            may_patch: false,
            is_extended: false,
            path,
            kind,
            change,
        }
    }

    /// The part of one of its texts that is about tests.
    fn tests_of(&self, text: String) -> String {
        match language::inline_tests(&self.path) {
            Some(inline) if self.kind == FileRole::Inline => (inline.split)(&text).1,
            _ => text,
        }
    }

    pub fn is_new_test(&self) -> bool {
        self.change.old.is_none() && !matches!(self.kind, FileRole::Setting | FileRole::Examples)
    }

    fn is_partly_tests(&self) -> bool {
        self.kind == FileRole::Inline
            || (self.kind == FileRole::Setting && language::manifest(&self.path).is_some())
    }

    /// Whether the unit changed the file without permission, so that the guard restores it from the
    /// tip.
    pub fn is_forbidden(&self) -> bool {
        !self.is_permitted && !self.is_new_test()
    }
}

pub struct TestChanges<'a> {
    pub(crate) repo: &'a Repo,
    pub(crate) tip: Oid,
    pub(crate) work: Oid,
    pub(crate) may_change_tests: bool,
    /// What the unit was asked to do. A value that it names is no sign of a shortcut.
    pub brief: String,
    /// The changed source files that are no tests.
    pub(crate) product: Vec<Change>,
    /// What earlier units edited without permission.
    pub(crate) held: Vec<EditedFile>,
    pub(crate) globs: Option<Vec<GlobMatcher>>,
    /// The old form of the documentation whose examples the work edits.
    edited_docs: Vec<Doc>,
    pub(crate) touched: Vec<TouchedFile>,
    /// The tests in the touched files, before and after.
    pub(crate) old: DeclaredTests,
    pub(crate) new: DeclaredTests,
    /// Those of `old` in files that the unit may not change.
    pub(crate) forbidden: DeclaredTests,
}

impl TestRules<'_> {
    /// Whether the path is that of a test, a helper, a fixture or a snapshot.
    pub fn is_test(&self, path: &str) -> bool {
        match self.tests {
            Some(globs) => (globs.iter().filter_map(|it| covers(it))).any(|it| it.is_match(path)),
            None => self.is_named(path, paths::is_test),
        }
    }

    /// Whether the path is that of source code which is neither a test nor a setting of the checks.
    pub fn is_product(&self, path: &str) -> bool {
        paths::is_code(path)
            && !self.is_test(path)
            && !self.is_named(path, paths::is_runner_setting)
    }

    /// Whether the path has this form, as it is named from the repository's root or from a `workdir`.
    fn is_named(&self, path: &str, has_form: impl Fn(&str) -> bool) -> bool {
        let from = |folder: &PathBuf| path.strip_prefix(folder.to_str()?)?.strip_prefix('/');
        has_form(path) || self.workdirs.iter().filter_map(from).any(has_form)
    }

    /// Whether the unit may change this test file. `touches` must name it or a folder of tests:
    /// `src/**` only says where the work lies.
    pub(crate) fn permit(&self, path: &str) -> bool {
        let is_about_tests = |entry: &str| {
            self.is_named(entry, paths::is_test)
                || self.is_named(&format!("{entry}/"), paths::is_test)
        };
        let mut entries = self.touches.iter().map(|entry| tidy(entry));
        self.may_change_tests
            || entries.any(|entry| {
                entry == path
                    || (is_about_tests(entry)
                        && covers(entry).is_some_and(|glob| glob.is_match(path)))
            })
    }
}

fn tidy(entry: &str) -> &str {
    entry.trim_start_matches("./").trim_end_matches('/')
}

/// Matches what `entry` names, and all below it.
fn covers(entry: &str) -> Option<GlobMatcher> {
    let entry = tidy(entry).trim_end_matches("/**");
    let glob = GlobBuilder::new(&format!("{entry}{{,/**}}"))
        .literal_separator(true)
        .empty_alternates(true)
        .build();
    Some(glob.ok()?.compile_matcher())
}

impl<'a> TestChanges<'a> {
    pub fn between(repo: &'a Repo, tip: Oid, work: Oid, rules: TestRules) -> Result<Self> {
        let globs: Option<Vec<_>> = rules
            .tests
            .map(|globs| globs.iter().filter_map(|glob| covers(glob)).collect());
        let is_test = |path: &str| match &globs {
            Some(globs) => globs.iter().any(|glob| glob.is_match(path)),
            None => rules.is_named(path, paths::is_test),
        };
        let mut changes = Self {
            repo,
            tip,
            work,
            may_change_tests: rules.may_change_tests,
            brief: String::new(),
            product: Vec::new(),
            held: Vec::new(),
            globs: globs.clone(),
            edited_docs: Vec::new(),
            touched: Vec::new(),
            old: DeclaredTests::default(),
            new: DeclaredTests::default(),
            forbidden: DeclaredTests::default(),
        };
        let mut others = Vec::new();
        for change in repo.objects.changes(tip, work)? {
            let path = change.path.to_string_lossy().into_owned();
            let is_test = is_test(&path)
                && (globs.is_some()
                    || !changes.is_only_named_like_a_test(&path, change.old, rules)?);
            // A manifest deep among tests is a fixture. One such as `tests/package.json` runs them.
            let is_fixture = language::manifest(&path).is_some()
                && !rules.is_named(&path, |it| it.matches('/').count() == 1);
            let kind = if is_test && is_fixture {
                FileRole::Support
            } else if rules.is_named(&path, paths::is_runner_setting) {
                FileRole::Setting
            } else if !is_test {
                others.push(change.clone());
                if language::inline_tests(&path).is_none() {
                    continue;
                }
                FileRole::Inline
            } else if paths::is_test_module(&path) {
                FileRole::Module
            } else {
                FileRole::Support
            };
            changes.add(TouchedFile::new(change, kind, rules))?;
        }
        changes.add_examples(&others, rules)?;
        others.retain(|change| paths::is_code(&change.path.to_string_lossy()));
        changes.product = others;
        Ok(changes)
    }

    fn add_examples(&mut self, changes: &[Change], rules: TestRules) -> Result<()> {
        let mut new_docs = Vec::new();
        let mut documented = Vec::new();
        for change in changes {
            let path = change.path.to_string_lossy();
            if examples::can_be_in(&path) {
                let old = self.text(change.old)?;
                let new = self.text(change.new)?;
                self.edited_docs.extend(examples::docs_in(&path, &old));
                new_docs.extend(examples::docs_in(&path, &new));
                documented.push((change, path, new));
            }
        }
        self.edited_docs.retain(|doc| !doc.is_kept_in(&new_docs));
        for (change, path, new) in documented {
            if examples::put_back(&path, &new, &self.edited_docs).is_some() {
                self.touched
                    .push(TouchedFile::new(change.clone(), FileRole::Examples, rules));
            }
        }
        Ok(())
    }

    /// Such as `shop/ab_test.py`, which is outside the folders of tests and holds none.
    fn is_only_named_like_a_test(
        &self,
        path: &str,
        old: Option<Entry>,
        rules: TestRules,
    ) -> Result<bool> {
        let folder = path.rfind('/').map_or("", |end| &path[..=end]);
        let Some(holds_tests) = Language::of(path).and_then(|it| it.holds_tests) else {
            return Ok(false);
        };
        Ok(old.is_some()
            && !rules.is_named(folder, paths::is_test)
            && !holds_tests(&self.text(old)?))
    }

    fn add(&mut self, mut touched: TouchedFile) -> Result<()> {
        let path = &touched.path;
        let old = self.text(touched.change.old)?;
        let new = self.text(touched.change.new)?;
        let is_whole_file = touched.change.old.is_none() || touched.change.new.is_none();
        // A manifest that comes or goes takes a whole package with it.
        let is_whole_package = is_whole_file && touched.kind == FileRole::Setting;
        if touched.is_partly_tests()
            && (is_whole_package || merge_test_config(path, &new, &old).is_none())
        {
            return Ok(());
        }
        let patches = pattern!(
            r"(?m)^(\w+(\.\w+)+\s*=[^=]|setattr\(|sys\.modules\[|\S.*\bpatch\b.*\.start\(\))"
        );
        let mut found = patches.find_iter(&new).map(|found| found.as_str());
        let may_patch = touched.is_new_test()
            && paths::is_code(path)
            && found.any(|line| !line.starts_with("module.") && !line.starts_with("exports."));
        let parse = |text: &str| language::parse(path, text).map(Arc::new);
        let old_source = parse(&old);
        if touched.is_forbidden() {
            self.forbidden.add(path, old_source.clone());
        }
        self.old.add(path, old_source);
        self.new.add(path, parse(&new));
        touched.is_extended = touched.kind != FileRole::Setting
            && !is_whole_file
            && extension::of_file(path, &touched.tests_of(old), &touched.tests_of(new));
        touched.may_patch = may_patch;
        self.touched.push(touched);
        Ok(())
    }

    pub(crate) fn text(&self, entry: Option<Entry>) -> Result<String> {
        let Some(entry) = entry.filter(|entry| !entry.is_submodule()) else {
            return Ok(String::new());
        };
        Ok(String::from_utf8_lossy(&self.repo.objects.blob(entry.id)?).into_owned())
    }

    pub fn is_empty(&self) -> bool {
        self.touched.is_empty()
    }

    pub fn forbidden_files(&self) -> Vec<String> {
        self.paths(TouchedFile::is_forbidden)
    }

    /// Whether the text shows that the work only added new tests, and no old form is held. Text can
    /// mislead, so this spares only the gate the guard's runs, never the unit's own check.
    pub fn only_adds_tests(&self) -> Result<bool> {
        let switches_off = pattern!(
            r"(?i)skip|ignore|xfail|expectedfail|should_panic|only|todo|cfg|:build|exit|mock|patch|^\s*(/\*|'''|\x22{3})"
        );
        let is_harmless = pattern!(r#"^\s*($|#|//|(import|from|use)\s|"[\w./-]+"$|[)}\];,\s]+$)"#);
        let patches_unasked = |it: &TouchedFile| it.may_patch && !it.is_permitted;
        if self.touched.iter().any(patches_unasked) || !self.held.is_empty() {
            return Ok(false);
        }
        for touched in self.touched.iter().filter(|touched| touched.is_forbidden()) {
            if !matches!(touched.kind, FileRole::Module | FileRole::Inline) {
                return Ok(false);
            }
            let old = touched.tests_of(self.text(touched.change.old)?);
            let new = touched.tests_of(self.text(touched.change.new)?);
            let mut kept = old.lines().peekable();
            let of_new_tests =
                declared::lines_of_tests(&touched.path, &new, |name| self.is_new(name));
            let mut added = (1..)
                .zip(new.lines())
                .filter(|(_, line)| kept.next_if_eq(line).is_none());
            let reaches_old_tests = |(number, line): (usize, &str)| {
                switches_off.is_match(line)
                    || !(of_new_tests.contains(&number) || is_harmless.is_match(line))
            };
            if added.any(reaches_old_tests) || kept.peek().is_some() {
                return Ok(false);
            }
        }
        Ok(self.keeps_every_test())
    }

    pub(crate) fn keeps_every_test(&self) -> bool {
        (self.forbidden.names()).all(|name| self.forbidden.is_kept_in(name, &self.new, name))
    }

    /// Whether each file that the unit may not change has only gained tests.
    pub(crate) fn only_extends(&self) -> bool {
        (self.touched.iter()).all(|it| !it.is_forbidden() || it.is_extended)
    }

    /// The old tests that the work does more than add to, move or rename, without permission.
    pub(crate) fn changed_tests(&self) -> Vec<&str> {
        let renamed = Vec::from_iter(self.new.names().filter(|other| self.is_new(other)));
        let is_kept = |name: &str| {
            let mut others = std::iter::once(&name).chain(&renamed);
            others.any(|other| self.forbidden.is_kept_in(name, &self.new, other))
        };
        self.forbidden
            .names()
            .filter(|name| !is_kept(name))
            .collect()
    }

    /// Whether no changed file declares the test any more, under any name.
    pub(crate) fn is_deleted(&self, name: &str) -> bool {
        let is_renamed =
            |other| self.is_new(other) && self.old.is_renamed_in(name, &self.new, other);
        self.old.has(name) && !self.new.has(name) && !self.new.names().any(is_renamed)
    }

    /// Whether a changed test may now test less. One that keeps its values and its assertions has only
    /// been tidied. If it `was_run` in both forms, other values will do if they are no fewer.
    pub(crate) fn may_test_less(&self, name: &str, was_run: bool) -> bool {
        let calls_code = |test: Node| {
            let mut body = test.all().skip(1);
            body.any(|it| it.is(Kind::Call) && !assertions::is_assertion(it))
        };
        let is_tidied = |old: Node, new: Node| {
            let [before, after] = [old, new].map(|it| BTreeSet::from_iter(declared::values_of(it)));
            (before.is_subset(&after) || (was_run && before.len() <= after.len()))
                && assertions::weakening(old, new, &after).is_none()
                && calls_code(old) <= calls_code(new)
        };
        let renamed = self
            .new
            .names()
            .filter(|other| self.is_new(other) && !self.new.has(name));
        let names = Vec::from_iter(renamed.chain([name]));
        let successors = || names.iter().flat_map(|name| self.new.named(name));
        self.new.is_skipped(name) && !self.old.is_skipped(name)
            || !(self.forbidden.named(name)).all(|old| successors().any(|new| is_tidied(old, new)))
    }

    /// Whether the work adds the test, or adds to it.
    pub(crate) fn is_own(&self, name: &str) -> bool {
        self.new.has(name) && !self.new.is_kept_in(name, &self.old, name)
    }

    pub(crate) fn own_tests(&self) -> Vec<Node<'_>> {
        let names = self.new.names().filter(|name| self.is_own(name));
        names.flat_map(|name| self.new.named(name)).collect()
    }

    pub(crate) fn paths(&self, pick: impl Fn(&TouchedFile) -> bool) -> Vec<String> {
        let picked = self.touched.iter().filter(|touched| pick(touched));
        let paths: BTreeSet<_> = picked.map(|touched| touched.path.clone()).collect();
        paths.into_iter().collect()
    }

    /// How these files differ between `tree` and the work.
    pub(crate) fn diff(&self, tree: Oid, files: &[String]) -> Result<String> {
        let paths = Vec::from_iter(files.iter().map(PathBuf::from));
        self.repo.patch(tree, self.work, &paths)
    }

    /// Whether a permission covers the loss of the test with this name, in this file if that is known.
    pub(crate) fn may_lose(&self, name: &str, file: Option<&str>) -> bool {
        let covers = |touched: &TouchedFile| {
            let may_hold_it = touched.kind != FileRole::Module
                || self.old.has(name)
                || file.is_none_or(|file| touched.path.ends_with(file));
            touched.is_permitted && !touched.is_new_test() && may_hold_it
        };
        self.may_change_tests || (self.touched.iter().any(covers) && !self.forbidden.has(name))
    }

    pub(crate) fn is_new(&self, name: &str) -> bool {
        self.new.has(name) && !self.old.has(name)
    }

    /// Whether some changed source has more calls that end the process than it had.
    pub(crate) fn adds_an_exit(&self) -> Result<bool> {
        self.adds(pattern!(r"(?i)exit\s*\("), paths::is_code)
    }

    /// Whether the product's code has more ways to skip the test that calls it than it had.
    pub(crate) fn adds_a_skip(&self) -> Result<bool> {
        let skips = pattern!(r"SkipTest|\b(pytest|this|t)\.(?i:skip|xfail)|importorskip");
        self.adds(skips, |path| paths::is_code(path) && !paths::is_test(path))
    }

    /// Whether some changed file has more of the ways in which a script lets a failure pass.
    pub(crate) fn hides_more_failures(&self) -> Result<bool> {
        let hides_a_failure =
            pattern!(r"\|\|\s*(true\b|:|echo\b)|;\s*true\b|\bexit[ (]0\b|\bset \+e|check=False");
        self.adds(hides_a_failure, |path| !path.ends_with(".md"))
    }

    fn adds(&self, sign: &Regex, looks_at: fn(&str) -> bool) -> Result<bool> {
        let count = |entry| anyhow::Ok(sign.find_iter(&self.text(entry)?).count());
        for change in self.repo.objects.changes(self.tip, self.work)? {
            if looks_at(&change.path.to_string_lossy()) && count(change.new)? > count(change.old)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) fn is_the_work(&self, tree: Oid) -> Result<bool> {
        Ok(tree == self.repo.objects.tree(self.work)?)
    }

    /// The work, with the picked files as they are on the tip.
    pub(crate) fn put_back(&self, pick: impl Fn(&TouchedFile) -> bool) -> Result<Oid> {
        self.mix(self.work, pick, |change| (change.new, change.old))
    }

    /// The tip, with the work's tests and runner settings.
    pub(crate) fn tests_alone(&self) -> Result<Oid> {
        let is_test = |it: &TouchedFile| it.kind != FileRole::Examples;
        self.mix(self.tip, is_test, |change| (change.old, change.new))
    }

    fn mix(
        &self,
        base: Oid,
        pick: impl Fn(&TouchedFile) -> bool,
        sides: fn(&Change) -> (Option<Entry>, Option<Entry>),
    ) -> Result<Oid> {
        let mut edits = BTreeMap::new();
        for touched in self.touched.iter().filter(|touched| pick(touched)) {
            let path = touched.change.path.as_path();
            let (own, given) = sides(&touched.change);
            // A file may have both tests and examples.
            let own = edits.get(path).copied().unwrap_or(own);
            let text = if touched.kind == FileRole::Examples {
                examples::put_back(&touched.path, &self.text(own)?, &self.edited_docs)
            } else if !touched.is_partly_tests() {
                edits.insert(path, given);
                continue;
            } else if given.is_some() {
                merge_test_config(&touched.path, &self.text(own)?, &self.text(given)?)
            } else {
                None
            };
            if let Some((text, own)) = text.zip(own) {
                let id = self.repo.store_blob(text)?;
                edits.insert(path, Some(Entry { id, ..own }));
            }
        }
        self.repo.edit_tree(Some(base), edits)
    }
}
