//! The `.git` that agents and checks see: a private clone with no remote, made anew for each use
//! and never trusted afterwards.

use std::fmt::Write;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::files;

use super::tree::{Tree, ignore_rules};
use crate::git::{self, Git, Oid, Repo};

/// Settings that describe the user's own checkout or remotes, or that git reads by itself.
const NOT_COPIED: [&str; 17] = [
    "branch.",
    "core.bare",
    "core.fsmonitor",
    "core.hookspath",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "core.splitindex",
    "core.worktree",
    "credential.",
    "extensions.",
    "http.",
    "include.",
    "includeif.",
    "index.",
    "remote.",
    "safe.",
    "submodule.",
];
const COPIED_TO_SANDBOX: [&str; 5] = [
    "user.name",
    "user.email",
    "core.autocrlf",
    "core.filemode",
    "core.ignorecase",
];

const PACK: &str = "pack-objects --quiet --revs --stdout --window=0";

pub struct ClonePlan<'a> {
    pub branch: &'a str,
    pub head: Oid,
    /// For a sandbox: the clone holds the commits from here to `head` and nothing else of the
    /// user's. Otherwise it borrows all their objects.
    pub sealed_at: Option<Oid>,
    /// Untracked paths that no `git add` should pick up.
    pub left_out: &'a [PathBuf],
    /// The lines of a `packed-refs` file.
    pub tags: &'a str,
}

pub fn make(tree: &Tree, plan: &ClonePlan) -> Result<()> {
    let repo = tree.repo;
    let dot_git = tree.folder.join(".git");
    files::remove(&dot_git)?;
    files::make_folder(&dot_git.join("objects/info"))?;
    let write = |name: &str, content: &[u8]| {
        files::write(&files::make_room(&dot_git, Path::new(name))?, content)
    };
    let branch = format!("refs/heads/{}", plan.branch);
    write("HEAD", format!("ref: {branch}\n").as_bytes())?;
    write(&branch, format!("{}\n", plan.head).as_bytes())?;
    write("config", config(repo, plan.sealed_at.is_some()).as_bytes())?;
    let mut excluded = fs::read(repo.common_dir.join("info/exclude")).unwrap_or_default();
    excluded.extend(ignore_rules(plan.left_out));
    write("info/exclude", &excluded)?;
    tree.copy_index(&dot_git.join("index"))?;

    match plan.sealed_at {
        Some(base) => seal(tree, &dot_git, base, plan.head),
        None => borrow(repo, &dot_git, plan.tags),
    }
}

/// Lets the clone read all of the user's objects, and gives it their tags and hooks.
fn borrow(repo: &Repo, dot_git: &Path, tags: &str) -> Result<()> {
    files::write(
        &dot_git.join("objects/info/alternates"),
        repo.common_dir.join("objects").as_os_str().as_bytes(),
    )?;
    if !tags.is_empty() {
        files::write(&dot_git.join("packed-refs"), tags)?;
    }
    // Hooks are copied, since tools such as `git lfs` write to their folder.
    let hooks = fs::read_dir(repo.common_dir.join("hooks")).into_iter();
    let hooks = (hooks.flatten().flatten()).map(|hook| Path::new("hooks").join(hook.file_name()));
    for name in hooks.chain(["shallow".into(), "info/attributes".into()]) {
        let source = repo.common_dir.join(&name);
        if source.is_file() && name.extension().is_none_or(|end| end != "sample") {
            files::copy(&source, &files::make_room(dot_git, &name)?)?;
        }
    }
    Ok(())
}

/// Copies only the commits from `base` to `head`, and the staged files, into the clone.
fn seal(tree: &Tree, dot_git: &Path, base: Oid, head: Oid) -> Result<()> {
    let wanted = format!("--shallow {base}\n{head}\n{}\n", tree.staged()?);
    let git = tree.repo.git().words(PACK).arg("--compression=1");
    let pack = git.input(wanted).bytes()?;
    files::write(&dot_git.join("shallow"), format!("{base}\n"))?;
    let git = tree.repo.git().env("GIT_DIR", dot_git);
    git.words("index-pack --stdin").input(pack).run()
}

fn config(repo: &Repo, sealed: bool) -> String {
    let is_copied = |key: &str| {
        if sealed {
            COPIED_TO_SANDBOX.contains(&key)
        } else {
            !NOT_COPIED.iter().any(|start| key.starts_with(start))
        }
    };
    let users = repo.config.iter().filter(|(key, _)| is_copied(key));
    let mut settings = Vec::from_iter(users.map(|(key, value)| (&**key, &**value)));
    // The driver signs what lands, so a session needs no key.
    settings.push(("commit.gpgsign", "false"));
    settings.extend([("gc.auto", "0"), ("maintenance.auto", "false")]);
    settings.extend(repo.fallback_identity());
    let lfs = repo.lfs_storage().to_string_lossy().into_owned();
    let hooks = repo.hooks_dir().to_string_lossy().into_owned();
    if !sealed {
        settings.push(("lfs.storage", &lfs));
        if repo.setting("core.hookspath").is_some() {
            settings.push(("core.hookspath", &hooks));
        }
    }
    let mut text = String::from("[core]\n\trepositoryformatversion = 0\n\tbare = false\n");
    for (key, value) in settings {
        let Some((group, name)) = key.rsplit_once('.') else {
            continue;
        };
        let group = match group.split_once('.') {
            Some((section, subsection)) => format!("{section} {}", quote(subsection)),
            None => group.to_owned(),
        };
        let _ = writeln!(text, "[{group}]\n\t{name} = {}", quote(value));
    }
    text
}

/// In the C style that git reads.
fn quote(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"");
    format!("\"{}\"", escaped.replace('\n', "\\n"))
}

/// A small plain file of the clone. A link or a pipe in its place counts as missing.
fn read(dot_git: &Path, name: &str) -> Option<String> {
    let path = dot_git.join(name);
    path.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
    std::io::read_to_string(fs::File::open(path).ok()?.take(16 << 20)).ok()
}

/// Where the agent left HEAD, read without running git there.
pub fn head(folder: &Path) -> Option<Oid> {
    head_in(&own_git(folder)?)
}

pub fn head_in(git_dir: &Path) -> Option<Oid> {
    resolve(git_dir, &read(git_dir, "HEAD")?)
}

/// The git folder of a repository that the agent made at `folder`, if that lies below `top`.
pub fn git_dir_of(folder: &Path, top: &Path) -> Option<PathBuf> {
    let named = || Some(folder.join(read(folder, ".git")?.strip_prefix("gitdir: ")?.trim_end()));
    let git_dir = own_git(folder).or_else(named)?.canonicalize().ok()?;
    git_dir
        .starts_with(top.canonicalize().ok()?)
        .then_some(git_dir)
}

/// The commits that a clone has seen on its remotes: their branches, and the tags that it was
/// cloned with. A tag that was made later lies in a file of its own.
pub fn remote_tips(git_dir: &Path) -> Vec<Oid> {
    let packed = read(git_dir, "packed-refs").unwrap_or_default();
    let packed = packed.lines().filter_map(|line| {
        let (id, name) = line.split_once(' ')?;
        let is_theirs = name.starts_with("refs/remotes/") || name.starts_with("refs/tags/");
        is_theirs.then(|| id.to_owned())
    });
    let loose = files::list(git_dir, Path::new("refs/remotes"));
    let loose = loose.filter_map(|(path, _)| read(git_dir, path.to_str()?));
    let fetched = read(git_dir, "FETCH_HEAD").unwrap_or_default();
    let fetched = fetched
        .lines()
        .filter_map(|line| line.get(..40))
        .map(String::from);
    let ids = packed.chain(loose).chain(fetched);
    ids.filter_map(|id| git::oid(id.as_bytes()).ok()).collect()
}

/// Lets a git command read the objects in this folder too.
pub(super) fn also_reading<'a>(git: Git<'a>, objects: &Path) -> Git<'a> {
    let quoted = quote(&objects.to_string_lossy());
    git.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", quoted)
}

/// The agent's latest stash.
pub fn stash(folder: &Path) -> Option<Oid> {
    resolve(&own_git(folder)?, "ref: refs/stash")
}

fn own_git(folder: &Path) -> Option<PathBuf> {
    Some(folder.join(".git")).filter(|path| files::is_real_folder(path))
}

/// `value` is an id, or names a ref as HEAD does.
fn resolve(dot_git: &Path, value: &str) -> Option<Oid> {
    let Some(name) = value.strip_prefix("ref: ").map(str::trim) else {
        return git::oid(value.as_bytes()).ok();
    };
    if !name.starts_with("refs/") || name.contains("..") {
        return None;
    }
    let packed = || {
        let refs = read(dot_git, "packed-refs")?;
        let mut pairs = refs.lines().filter_map(|line| line.split_once(' '));
        Some(pairs.find(|(_, found)| *found == name)?.0.to_owned())
    };
    git::oid(read(dot_git, name).or_else(packed)?.as_bytes()).ok()
}

/// What the agent began and did not finish.
pub fn unfinished_operation(dot_git: &Path) -> Option<&'static str> {
    let signs = [
        ("MERGE_HEAD", "merge"),
        ("rebase-merge", "rebase"),
        ("rebase-apply", "rebase"),
        ("CHERRY_PICK_HEAD", "cherry-pick"),
        ("REVERT_HEAD", "revert"),
    ];
    signs
        .into_iter()
        .find(|(name, _)| dot_git.join(name).exists())
        .map(|(_, operation)| operation)
}

/// Brings the commits up to `head` into the user's repository. False if they cannot be read.
pub fn import(repo: &Repo, folder: &Path, head: Oid, known: Oid) -> Result<bool> {
    let objects = folder.join(".git/objects");
    if head == known || !files::is_real_folder_in(folder, Path::new(".git/objects/info")) {
        return Ok(repo.objects.has_commit(head));
    }
    // An agent could point the alternates file at any repository on this machine. The one that
    // `borrow` wrote stays, since the session may still be running.
    let borrowed = read(&objects, "info/alternates").map(PathBuf::from);
    if borrowed != Some(repo.common_dir.join("objects")) {
        files::remove(&objects.join("info/alternates"))?;
    }
    let pack = also_reading(repo.git(), &objects)
        .words(PACK)
        .input(format!("{head}\n^{known}\n"))
        .output()?;
    if pack.success {
        repo.git()
            .words("unpack-objects -q")
            .input(pack.stdout)
            .bytes()?;
    }
    Ok(pack.success && repo.objects.has_commit(head))
}
