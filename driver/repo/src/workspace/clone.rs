//! The `.git` that agents and checks see: a private clone that cannot push, made anew for each use
//! and never trusted afterwards.

use crate::git::Repo;
use std::fmt::Write;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::files;

use super::tree::{Tree, ignore_rules};
use super::{ReachableObjects, UsersRefs};
use crate::git::{self, Oid, quote};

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
const COPIED_TO_SANDBOX: [&str; 4] = ["user.name", "user.email", "core.autocrlf", "core.filemode"];

/// The branch that a check is on if the job's branch is a trunk.
const CHECK_BRANCH: &str = "driver-check";
/// A push URL that always fails, and that explains why when git prints it.
const NO_PUSH: &str = "/dev/null/a workspace cannot push";

const PACK: &str = "pack-objects --quiet --revs --stdout --window=0";

pub struct ClonePlan<'a> {
    pub branch: &'a str,
    pub head: Oid,
    /// For a sandbox: the clone holds the commits from here to `head` and nothing else of the
    /// user's. Otherwise it borrows their objects.
    pub sealed_at: Option<Oid>,
    /// Untracked paths that no `git add` should pick up.
    pub left_out: &'a [PathBuf],
    pub refs: &'a UsersRefs,
    /// What it borrows, if not all of them.
    pub reachable: Option<&'a ReachableObjects>,
    /// Where `branch` stays if it is a trunk, so that `git diff main...HEAD` shows the work.
    pub trunk_at: Option<Oid>,
}

pub fn make(tree: &Tree, plan: &ClonePlan) -> Result<()> {
    let repo = tree.repo;
    let dot_git = tree.folder.join(".git");
    files::remove(&dot_git)?;
    files::make_folder(&dot_git.join("objects/info"))?;
    let write = |name: &str, content: &[u8]| {
        files::write(&files::make_room(&dot_git, Path::new(name))?, content)
    };
    let sealed = (plan.sealed_at).map(|oldest| plan.refs.sealed(plan.branch, oldest));
    for (name, content) in sealed.as_ref().unwrap_or(plan.refs).files() {
        write(&name, content.as_bytes())?;
    }
    let mut branch = format!("refs/heads/{}", plan.branch);
    if let Some(start) = plan.trunk_at.filter(|_| plan.refs.is_trunk(plan.branch)) {
        write(&branch, format!("{start}\n").as_bytes())?;
        branch = format!("refs/heads/{CHECK_BRANCH}");
    }
    write("HEAD", format!("ref: {branch}\n").as_bytes())?;
    write(&branch, format!("{}\n", plan.head).as_bytes())?;
    write("config", config(tree, plan.sealed_at.is_some()).as_bytes())?;
    let mut excluded = fs::read(repo.common_dir.join("info/exclude")).unwrap_or_default();
    excluded.extend(ignore_rules(plan.left_out));
    write("info/exclude", &excluded)?;
    tree.copy_index(&dot_git.join("index"))?;

    match plan.sealed_at {
        Some(base) => seal(tree, &dot_git, base, plan.head),
        None => borrow(tree, &dot_git, plan),
    }
}

/// Lets the clone read the user's objects, and gives it their hooks and git-crypt's keys.
fn borrow(tree: &Tree, dot_git: &Path, plan: &ClonePlan) -> Result<()> {
    let repo = tree.repo;
    let head = plan.head;
    if let Some(reachable) = plan.reachable {
        let staged = Some(tree.staged()?).filter(|it| repo.objects.tree(head).ok() != Some(*it));
        let wanted = [Some(head), staged, plan.trunk_at].into_iter().flatten();
        reachable.supply(repo, plan.refs, wanted, &dot_git.join("objects"))?;
        tree.lend_stores(&reachable.objects())?;
    } else {
        tree.lend_stores(&repo.common_dir.join("objects"))?;
    }
    files::write(
        &dot_git.join("objects/info/alternates"),
        tree.lent_objects().as_os_str().as_bytes(),
    )?;
    let copy = |source: &Path, top: &Path, name: &Path| {
        if source.is_file() && name.extension().is_none_or(|end| end != "sample") {
            files::copy(source, &files::make_room(top, name)?)?;
        }
        anyhow::Ok(())
    };
    for name in ["shallow", "info/attributes"].map(Path::new) {
        copy(&repo.common_dir.join(name), dot_git, name)?;
    }
    // Some versions of git-crypt keep the keys for each worktree, and others for all.
    for git_dir in [&repo.common_dir, &repo.git_dir] {
        for (name, _) in files::list(git_dir, Path::new("git-crypt/keys")) {
            copy(&git_dir.join(&name), dot_git, &name)?;
        }
    }
    // Hooks are copied, since tools such as `git lfs` write to their folder.
    let hooks = Some(repo.hooks_dir()).filter(|it| it.starts_with(&repo.common_dir));
    let hooks = hooks.unwrap_or_else(|| repo.common_dir.join("hooks"));
    for entry in fs::read_dir(&hooks).into_iter().flatten().flatten() {
        let top = PathBuf::from(entry.file_name());
        let inside = files::list(&hooks, &top).map(|(name, _)| name);
        for name in inside.chain([top.clone()]) {
            copy(&hooks.join(&name), dot_git, &Path::new("hooks").join(&name))?;
        }
    }
    for name in repo.untracked_hooks() {
        if repo.objects.entry(head, name)?.is_none() {
            copy(&repo.root.join(name), files::folder_of(dot_git), name)?;
        }
    }
    Ok(())
}

/// Copies only the commits from `base` to `head`, and the staged files, into the clone.
fn seal(tree: &Tree, dot_git: &Path, base: Oid, head: Oid) -> Result<()> {
    // A merge among them must not bring in the history of its other side.
    let mut oldest = vec![base.to_string()];
    if base != head {
        let ask = tree.repo.git().words("rev-list --boundary");
        let listing = ask.arg(format!("{base}..{head}")).arg("--").text()?;
        let ends = listing.lines().filter_map(|line| line.strip_prefix('-'));
        oldest.extend(ends.filter(|id| *id != base.to_string()).map(String::from));
    }
    let mut wanted = String::from_iter(oldest.iter().map(|id| format!("--shallow {id}\n")));
    wanted += &format!("{head}\n{}\n", tree.staged()?);
    let git = tree.repo.git().words(PACK).arg("--compression=1");
    let pack = git.input(wanted).bytes()?;
    files::write(&dot_git.join("shallow"), oldest.join("\n") + "\n")?;
    let git = tree.repo.git().env("GIT_DIR", dot_git);
    git.words("index-pack --stdin").input(pack).run()
}

fn config(tree: &Tree, sealed: bool) -> String {
    let repo = tree.repo;
    let is_copied = |key: &str| {
        if sealed {
            COPIED_TO_SANDBOX.contains(&key)
        } else {
            !NOT_COPIED.iter().any(|start| key.starts_with(start))
        }
    };
    let users = repo
        .config
        .iter()
        .filter(|(key, _)| is_copied(key) && !holds_login(key));
    let mut settings = Vec::from_iter(users.map(|(key, value)| (&**key, &**value)));
    // The driver signs what lands, so a session needs no key.
    settings.push(("commit.gpgsign", "false"));
    settings.extend([("gc.auto", "0"), ("maintenance.auto", "false")]);
    settings.extend(repo.fallback_identity());
    let ignores_case = tree.ignores_case().to_string();
    settings.push(("core.ignorecase", &ignores_case));
    let hooks = hooks_path(repo).to_string_lossy().into_owned();
    let promisors = promisors(repo);
    if !sealed {
        // With the user's own store, `git lfs prune` would delete what only their stash holds.
        settings.push(("lfs.storage", "lfs"));
        settings.extend(promisors.iter().map(|(key, value)| (&**key, &**value)));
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

/// As `github.token` does, or `url.https://me:TOKEN@host/.insteadof`.
pub fn holds_login(key: &str) -> bool {
    let address = key
        .split_once("://")
        .and_then(|(_, rest)| rest.split('/').next());
    let is_login = address.is_some_and(|it| it.contains('@') && !it.starts_with("git@"));
    is_login
        || ["token", "password", "pass", "extraheader"]
            .iter()
            .any(|end| key.ends_with(end))
}

/// The user's hooks as the workspace has them, since their checkout may be out of its sight.
fn hooks_path(repo: &Repo) -> PathBuf {
    if repo.hooks_dir().starts_with(&repo.common_dir) {
        return ".git/hooks".into();
    }
    repo.hooks_in_checkout().unwrap_or_else(|| repo.hooks_dir())
}

/// For a partial clone: settings that let git fetch the objects that the user lacks, and not push.
fn promisors(repo: &Repo) -> Vec<(String, String)> {
    let mut settings = Vec::new();
    for name in repo.promisor_remotes() {
        let Some(url) = repo.setting(&format!("remote.{name}.url")) else {
            continue;
        };
        let url = match url.split_once("://") {
            // What comes before the host may be a token.
            Some((scheme @ ("http" | "https"), rest)) => {
                let host_end = rest.find('/').unwrap_or(rest.len());
                let host_start = rest[..host_end].rfind('@').map_or(0, |at| at + 1);
                format!("{scheme}://{}", &rest[host_start..])
            }
            _ if url.contains(':') => url.to_owned(),
            _ => repo.root.join(url).to_string_lossy().into_owned(),
        };
        let key = |key| format!("remote.objects-of-{name}.{key}");
        settings.extend([
            (key("promisor"), "true".into()),
            (key("pushurl"), NO_PUSH.into()),
            (format!("url.{NO_PUSH}.pushinsteadof"), url.clone()),
            (key("url"), url),
        ]);
    }
    settings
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
pub fn import(tree: &Tree, head: Oid, known: Oid) -> Result<bool> {
    let Tree { repo, folder, .. } = tree;
    let objects = folder.join(".git/objects");
    if head == known || !files::is_real_folder_in(folder, Path::new(".git/objects/info")) {
        return Ok(repo.objects.has_commit(head));
    }
    // An agent could point the alternates file at any repository on this machine. The one that
    // `borrow` wrote stays, since the session may still be running.
    let borrowed = read(&objects, "info/alternates").map(PathBuf::from);
    if borrowed != Some(tree.lent_objects()) {
        files::remove(&objects.join("info/alternates"))?;
    }
    let pack = repo
        .git()
        .reading_too(&objects)
        .words(PACK)
        .input(format!("{head}\n^{known}\n"))
        .output()?;
    if pack.success {
        tree.import_lfs()?;
        repo.git()
            .words("unpack-objects -q")
            .input(pack.stdout)
            .bytes()?;
    }
    Ok(pack.success && repo.objects.has_commit(head) && can_read(repo, &objects, known, head)?)
}

/// Whether the clone's own store has the commits up to `head`. Otherwise it has only named them,
/// and they may be hidden tests that the next session would get as its earlier work.
fn can_read(repo: &Repo, objects: &Path, known: Oid, head: Oid) -> Result<bool> {
    let commits = repo.commits_between(known, head)?;
    let ids = String::from_iter(commits.iter().map(|id| format!("{id}\n")));
    let git = repo.git().env("GIT_OBJECT_DIRECTORY", objects);
    let found = git.words("cat-file --batch-check").input(ids).text()?;
    Ok(!found.contains("missing"))
}
