//! Finding a git checkout without starting git.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// The top of the checkout that holds `folder`.
pub fn around(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|folder| is_top(folder))
}

/// A `.git` alone is not enough: Codex's sandbox puts an empty one in each folder that it may write,
/// `/tmp` included, and leaves it there if it is killed.
pub fn is_top(folder: &Path) -> bool {
    let dot_git = folder.join(".git");
    if !dot_git.is_file() {
        return dot_git.join("HEAD").symlink_metadata().is_ok();
    }
    let mut start = [0; 7];
    let read = File::open(dot_git).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == *b"gitdir:"
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_empty_placeholder_is_passed_over() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path();
        for name in [".git", "folder/.git", "file", "worktree"] {
            fs::create_dir_all(top.join(name)).unwrap();
        }
        fs::write(top.join(".git/HEAD"), "ref: refs/heads/main\n").unwrap();
        fs::write(top.join("file/.git"), "").unwrap();
        fs::write(top.join("worktree/.git"), "gitdir: ../.git/worktrees/w\n").unwrap();
        for name in ["", "folder", "file", "absent"] {
            assert_eq!(around(&top.join(name)), Some(top), "{name}");
        }
        let worktree = top.join("worktree");
        assert_eq!(around(&worktree.join("src")), Some(worktree.as_path()));
    }
}
