//! Keeping a checkout's index and files true to its HEAD while the driver moves a branch.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use base::files::FileStamp;
use base::{terminal, text};
use executors::disk;
use executors::process::find_program;
use tempfile::TempDir;

use super::command::{Output, Script};
use super::{Change, Oid, Repo, path};

const SCRIPT: Script = Script {
    name: "fast-forward",
    text: include_str!("fast-forward.sh"),
};
/// Exit codes of the script that mean that it has changed nothing.
const INDEX_IS_LOCKED: i32 = 10;
const HEAD_HAS_CHANGED: i32 = 11;
const REFUSED: i32 = 12;
/// `git read-tree` has refused before it wrote any file, or has failed while it wrote them.
const FILES_NOT_MOVED: i32 = 13;

/// The work has landed before `post-merge` runs, so this hook gets less time than others.
const POST_MERGE_LIMIT: Duration = Duration::from_secs(5 * 60);
/// A `git switch` that was under way during a move has ended within this time.
const SWITCH_TIME: Duration = Duration::from_secs(3);

pub(super) struct Worktree {
    folder: PathBuf,
    git_dir: PathBuf,
}

/// What came of one try to move a branch.
pub(super) enum Try {
    Moved,
    /// Another git was in the way, and may be gone in a moment.
    Busy(String),
    Refused(String),
}

/// A move of a branch that may have raced with a `git switch`.
pub(super) struct RecentMove {
    checkout: Worktree,
    from: Oid,
    to: Oid,
    head_stamp: HeadStamp,
    at: Instant,
}

type HeadStamp = [FileStamp; 2];

impl Worktree {
    fn head_stamp(&self) -> HeadStamp {
        ["HEAD", "reftable/tables.list"]
            .map(|name| FileStamp::of(self.git_dir.join(name).symlink_metadata()))
    }

    fn stamps(&self, changes: &[Change]) -> Vec<FileStamp> {
        let stamp = |it: &Change| FileStamp::of(self.folder.join(&it.path).symlink_metadata());
        changes.iter().map(stamp).collect()
    }
}

impl Repo {
    fn worktree_at(&self, folder: &Path) -> Result<Worktree> {
        let git_dir = if folder == self.root {
            self.git_dir.clone()
        } else {
            let git = self.git().in_folder(folder);
            let found = git.words("rev-parse --absolute-git-dir").bytes()?;
            path(found.trim_ascii_end())
        };
        Ok(Worktree {
            folder: folder.to_owned(),
            git_dir,
        })
    }

    /// Moves a branch that is checked out in `folder`. No edit or file of the user's is touched.
    pub(super) fn fast_forward(
        &self,
        folder: &Path,
        branch: &str,
        from: Oid,
        to: Oid,
    ) -> Result<Try> {
        let checkout = self.worktree_at(folder)?;
        let changes = self.objects.changes(from, to)?;
        if let Some(why) = self.obstacle(&checkout, &changes)? {
            return Ok(Try::Refused(why));
        }
        let name = format!("refs/heads/{branch}");
        let backups = self.link_backups(&checkout, &changes);
        let began = SystemTime::now();
        let head = format!("{from}\n{name}");
        let ran = self.move_files(&checkout, &changes, &head, [from, to], &name);
        if let Ok(output) = &ran {
            match output.code {
                Some(INDEX_IS_LOCKED | REFUSED)
                    if output.is_machines_fault() || disk::is_full(folder) =>
                {
                    bail!("git cannot move {branch}: {}", output.stderr)
                }
                Some(INDEX_IS_LOCKED) => {
                    let lock = checkout.git_dir.join("index.lock");
                    let why = "cannot be made: another git may be running";
                    return Ok(Try::Busy(format!("{} {why}", lock.display())));
                }
                Some(HEAD_HAS_CHANGED) => return Ok(Try::Busy("HEAD keeps changing".into())),
                Some(REFUSED) => return Ok(Try::Refused(output.stderr.clone())),
                _ => {}
            }
        }
        if ran.as_ref().is_ok_and(|output| output.success) || self.locate(branch)?.0 == to {
            self.run_post_merge(&checkout, from);
            return Ok(Try::Moved);
        }
        self.undo_fast_forward(branch, to, began, backups.as_ref().map(TempDir::path))?;
        let output = ran?;
        if output.is_machines_fault() || disk::is_full(folder) {
            bail!("git cannot move {branch}: {}", output.stderr);
        }
        Ok(Try::Refused(output.stderr))
    }

    /// Runs the script. `head` is what `git rev-parse HEAD --symbolic-full-name HEAD` must print.
    fn move_files(
        &self,
        checkout: &Worktree,
        changes: &[Change],
        head: &str,
        commits: [Oid; 2],
        reference: &str,
    ) -> Result<Output> {
        let before = checkout.stamps(changes);
        let run = |refresh: bool| {
            let git = self.committer().with_hooks().in_folder(&checkout.folder);
            let git = git.through(SCRIPT).arg(checkout.git_dir.join("index"));
            let git = git.arg(head).ids(commits);
            git.args([reference, &refresh.to_string()]).output()
        };
        let has_refused = |output: &Output| {
            output.code == Some(FILES_NOT_MOVED) && checkout.stamps(changes) == before
        };
        let mut output = run(false)?;
        // A file that was only touched counts as edited until the index is refreshed.
        if has_refused(&output) {
            output = run(true)?;
        }
        if has_refused(&output) {
            output.code = Some(REFUSED);
        }
        Ok(output)
    }

    /// Why the checkout cannot take these changes, in the cases that `git read-tree` does not
    /// refuse: a merge is half done, or an ignored file would be overwritten.
    fn obstacle(&self, checkout: &Worktree, changes: &[Change]) -> Result<Option<String>> {
        let signs = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"];
        if let Some(sign) = signs.iter().find(|it| checkout.git_dir.join(it).exists()) {
            return Ok(Some(format!("a commit is half done ({sign} exists)")));
        }
        let mut occupied = HashSet::new();
        for change in changes {
            if change.old.is_some() || change.new.is_some_and(|new| new.is_submodule()) {
                continue;
            }
            for place in change.path.ancestors() {
                let found = checkout.folder.join(place).symlink_metadata();
                if found.is_ok_and(|found| place == change.path || !found.is_dir()) {
                    occupied.insert(place);
                }
            }
        }
        if occupied.is_empty() {
            return Ok(None);
        }
        let git = self.git().in_folder(&checkout.folder);
        let git = git.words("--literal-pathspecs ls-files -z --others --");
        let untracked = git.args(occupied).paths()?;
        let files = text::list(untracked.iter().map(|path| path.display()));
        let why = format!("files that git does not track would be overwritten: {files}");
        Ok((!untracked.is_empty()).then_some(why))
    }

    /// Hard links to the files that a move replaces. Git removes a file before it asks a filter for
    /// the new one, and a filter that hangs or fails cannot give the old one back either.
    fn link_backups(&self, checkout: &Worktree, changes: &[Change]) -> Option<TempDir> {
        let has_filter = |(key, _): &(String, _)| key.starts_with("filter.");
        if !self.config.iter().any(has_filter) {
            return None;
        }
        let backups = TempDir::with_prefix_in("driver-backups-", &checkout.git_dir).ok()?;
        for change in changes.iter().filter(|change| change.old.is_some()) {
            let backup = backups.path().join(&change.path);
            let _ = fs::create_dir_all(backup.parent()?);
            let _ = fs::hard_link(checkout.folder.join(&change.path), backup);
        }
        Some(backups)
    }

    /// As after `git merge`, the hook finds the old commit in `ORIG_HEAD`, and cannot fail the move.
    fn run_post_merge(&self, checkout: &Worktree, from: Oid) {
        let hooks = self.hooks_dir();
        let in_checkout = hooks.strip_prefix(&self.root).unwrap_or(&hooks);
        let places = [checkout.folder.join(in_checkout), hooks.clone()];
        let has_hook = |folder: &PathBuf| find_program(folder.join("post-merge")).is_some();
        if !places.iter().any(has_hook) && !self.has_configured_hook("post-merge") {
            return;
        }
        let git = || self.committer().in_folder(&checkout.folder);
        let noted = git().words("update-ref ORIG_HEAD").ids([from]).bytes();
        let hook = git().with_hooks().within(POST_MERGE_LIMIT);
        let hook = hook.words("hook run --ignore-missing post-merge -- 0");
        if let Err(error) = noted.and_then(|_| hook.bytes()) {
            terminal::err(&format!("warning: {error}"));
        }
    }

    /// Call it before a try, and give the result to [`Self::remember`] if that moves the branch.
    pub(super) fn begin_move(&self, folder: &Path, from: Oid, to: Oid) -> Result<RecentMove> {
        let checkout = self.worktree_at(folder)?;
        Ok(RecentMove {
            head_stamp: checkout.head_stamp(),
            checkout,
            from,
            to,
            at: Instant::now(),
        })
    }

    pub(super) fn remember(&self, mut moved: RecentMove) {
        moved.at = Instant::now();
        self.recent_moves.lock().push(moved);
    }

    /// `git switch` writes the index and then HEAD, with no lock in between. If a move fell into
    /// that gap, the index has the wrong side of it. Costs a `stat` unless HEAD has just changed.
    pub fn mend_crossed_switch(&self) -> Result<()> {
        let mut moves = self.recent_moves.lock();
        let mut crossed = Vec::new();
        for (place, moved) in moves.iter_mut().enumerate() {
            let stamp = moved.checkout.head_stamp();
            if std::mem::replace(&mut moved.head_stamp, stamp) != stamp {
                crossed.push(place);
            }
        }
        // Moves are applied oldest first, and taken back newest first.
        let forward = crossed.iter().map(|place| (*place, true));
        let backward = crossed.iter().rev().map(|place| (*place, false));
        for (place, is_forward) in forward.chain(backward) {
            if !self.mend(&moves[place], is_forward)? {
                moves[place].head_stamp = HeadStamp::default();
            }
        }
        moves.retain(|moved| moved.at.elapsed() < SWITCH_TIME);
        Ok(())
    }

    /// Gives the index the side of `moved` that HEAD is on. False if another git was in the way.
    fn mend(&self, moved: &RecentMove, is_forward: bool) -> Result<bool> {
        let checkout = &moved.checkout;
        let git = || self.git().in_folder(&checkout.folder);
        let ask = "rev-parse HEAD --symbolic-full-name HEAD";
        let Ok(head) = git().words(ask).text() else {
            return Ok(true);
        };
        let commit = super::oid(head.lines().next().unwrap_or_default().as_bytes())?;
        let staged = self.staged_against(&checkout.folder, commit)?;
        if staged.is_empty() {
            return Ok(true);
        }
        let [stale, right] = if is_forward {
            [moved.from, moved.to]
        } else {
            [moved.to, moved.from]
        };
        let changes = self.objects.changes(stale, right)?;
        // A switch that raced with the move leaves all of its paths staged. If only some are, the
        // user staged them.
        if !changes.iter().all(|change| staged.contains(&change.path))
            || self.is_ancestor(moved.to, commit)? != is_forward
            || self.obstacle(checkout, &changes)?.is_some()
        {
            return Ok(true);
        }
        let code = self
            .move_files(checkout, &changes, &head, [stale, right], "")?
            .code;
        Ok(!matches!(code, Some(INDEX_IS_LOCKED | HEAD_HAS_CHANGED)))
    }
}
