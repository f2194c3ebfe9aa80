//! New folders of dependencies or build output, and huge new files, which stay out of what lands.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use checkpoints::job::Unit;
use job::protect::glob_set;
use repo::git::{Change, Oid, Repo};

/// GitHub warns of a larger file, and refuses a push with one of twice the size.
pub const LARGEST_NEW_FILE: u64 = 50 << 20;
const FOLDER: &str = "a folder of dependencies or build output";
const TOO_LARGE: &str = "a new file of over 50 MiB";

/// Only tools make folders of these names.
const TOOLS_FOLDERS: &str = "node_modules bower_components .pnpm-store .npm .next .nuxt .svelte-kit \
    .turbo .parcel-cache .nyc_output .venv site-packages __pycache__ .pytest_cache .mypy_cache \
    .ruff_cache .hypothesis .tox .nox .eggs htmlcov .gradle .terraform .dart_tool .zig-cache \
    zig-out dist-newstyle .stack-work CMakeFiles";
/// A tool leaves one of these in its folder, whatever that is called.
const MARKER_FILES: &str = "pyvenv.cfg CACHEDIR.TAG CMakeCache.txt .rustc_info.json conda-meta \
    meson-private project.assets.json";
/// Folders that may as well hold source, each with the paths that show that a tool made it.
const AMBIGUOUS_FOLDERS: [(&str, &str); 10] = [
    (
        "target",
        "../Cargo.toml ../pom.xml ../build.sbt debug release",
    ),
    (
        "build",
        "../build.gradle ../build.gradle.kts ../pubspec.yaml asset-manifest.json",
    ),
    ("dist", "../package.json ../pyproject.toml ../setup.py"),
    (
        "_build",
        "../mix.exs ../dune-project ../rebar.config ../conf.py",
    ),
    ("deps", "../mix.exs"),
    (".build", "../Package.swift"),
    ("vendor", "composer/installed.json"),
    ("bundle", "../../Gemfile"),
    ("venv", "bin/python bin/activate lib"),
    (
        "coverage",
        "lcov.info lcov-report coverage-final.json .resultset.json",
    ),
];
/// A folder of one of these names is a tool's if at least half of its files end in [`COMPILED`].
const OUTPUT_FOLDERS: &str = "build _build target dist out obj bin";
const COMPILED: &str =
    "o d a so dylib obj lib dll exe pdb class jar pyc whl gz rlib rmeta beam map";

fn is_among(list: &str, word: &std::ffi::OsStr) -> bool {
    list.split(' ').any(|it| word == it)
}

pub fn is_compiled(file: &Path) -> bool {
    file.extension().is_some_and(|end| is_among(COMPILED, end))
}

pub struct Junk<'a> {
    pub repo: &'a Repo,
    pub unit: &'a Unit,
    /// What this commit tracks is never junk.
    pub base: Oid,
    /// The workspace.
    pub top: &'a Path,
}

impl Junk<'_> {
    /// What is to stay out of these changes to `base`, each with the reason.
    pub fn in_changes(&self, changes: &[Change]) -> Result<Vec<(PathBuf, &'static str)>> {
        let mut new_files = Vec::new();
        let mut listing = String::new();
        for change in changes.iter().filter(|change| change.old.is_none()) {
            let Some(new) = change.new.filter(|new| !new.is_submodule()) else {
                continue;
            };
            new_files.push((change.path.clone(), 0));
            listing += &format!("{}\n", new.id);
        }
        if !new_files.is_empty() {
            let ask = "cat-file --batch-check=%(objectsize)";
            let sizes = self.repo.git().words(ask).input(listing).text()?;
            for (file, size) in new_files.iter_mut().zip(sizes.lines()) {
                file.1 = size.parse().unwrap_or(0);
            }
        }
        self.among(&new_files)
    }

    /// What is to stay out of these new files, which come with their sizes.
    pub fn among(&self, new_files: &[(PathBuf, u64)]) -> Result<Vec<(PathBuf, &'static str)>> {
        // By folder: its files, and how many of those are compiled. A parent sorts first.
        let mut folders: BTreeMap<&Path, (usize, usize)> = BTreeMap::new();
        for (path, _) in new_files {
            let is_compiled = is_compiled(path);
            for folder in path.ancestors().skip(1) {
                let (all, compiled) = folders.entry(folder).or_default();
                *all += 1;
                *compiled += usize::from(is_compiled);
            }
        }
        let files: HashSet<&Path> = new_files.iter().map(|(path, _)| path.as_path()).collect();
        let mut found: Vec<(PathBuf, &str)> = Vec::new();
        let mut decided: Option<&Path> = None;
        for (&folder, &(all, compiled)) in &folders {
            if decided.is_some_and(|decided| folder.starts_with(decided))
                || !self.is_made_by_tool(folder, &files, 2 * compiled >= all)
            {
                continue;
            }
            decided = Some(folder);
            let is_tracked = self.repo.objects.entry(self.base, folder)?.is_some();
            if !is_tracked && !self.names_folder(folder) {
                found.push((folder.to_owned(), FOLDER));
            }
        }
        for (path, size) in new_files {
            if *size > LARGEST_NEW_FILE
                && !found.iter().any(|(folder, _)| path.starts_with(folder))
                && !is_named(self.unit, path)
            {
                found.push((path.clone(), TOO_LARGE));
            }
        }
        Ok(found)
    }

    fn is_made_by_tool(
        &self,
        folder: &Path,
        files: &HashSet<&Path>,
        is_mostly_compiled: bool,
    ) -> bool {
        let Some(name) = folder.file_name() else {
            return false;
        };
        let has_any = |signs: &str| {
            let mut paths = signs.split(' ').map(|sign| folder.join(sign));
            paths.any(|path| files.contains(&*path) || self.top.join(&path).exists())
        };
        is_among(TOOLS_FOLDERS, name)
            || folder.extension().is_some_and(|end| end == "egg-info")
            || (is_mostly_compiled && is_among(OUTPUT_FOLDERS, name))
            || AMBIGUOUS_FOLDERS
                .iter()
                .any(|(it, signs)| name == *it && has_any(signs))
            || (name == "build" && has_any("lib") && has_any("../setup.py ../pyproject.toml"))
            || has_any(MARKER_FILES)
    }

    /// Whether a person's `touches` names the folder. `web/**` does not name `web/node_modules`,
    /// though it matches it.
    fn names_folder(&self, folder: &Path) -> bool {
        persons_touches(self.unit).iter().any(|glob| {
            let mut starts = Path::new(glob).ancestors();
            starts.any(|start| {
                let glob = start.to_string_lossy().into_owned();
                start.file_name() == folder.file_name() && glob_set(&[glob]).is_match(folder)
            })
        })
    }
}

/// The unit's `touches`, unless a planner wrote it: only a person can allow an exception.
pub fn persons_touches(unit: &Unit) -> &[String] {
    match &unit.touches {
        Some(globs) if unit.planned_by.is_none() => globs,
        _ => &[],
    }
}

/// Whether a person's `touches` names the file by more than a wildcard, or names its own folder.
fn is_named(unit: &Unit, file: &Path) -> bool {
    persons_touches(unit).iter().any(|glob| {
        let named = glob.trim_end_matches(['*', '/']);
        let matcher = glob_set(&[named.to_owned()]);
        !named.is_empty() && file.ancestors().take(2).any(|it| matcher.is_match(it))
    })
}

/// Whether a person's `touches` has this very path.
pub fn is_named_exactly(unit: &Unit, file: &Path) -> bool {
    persons_touches(unit)
        .iter()
        .any(|named| Path::new(named.trim_start_matches("./")) == file)
}
