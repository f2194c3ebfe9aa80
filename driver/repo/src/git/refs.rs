//! Listing refs, and setting those that are the driver's own.

use std::fs::{self, File};
use std::io::{self, Write};

use anyhow::Result;
use base::files;
use checkpoints::journal::Durability;

use super::{Oid, Repo};

impl Repo {
    /// Points refs of the driver's own at commits, or deletes them.
    pub fn set_refs(&self, refs: impl IntoIterator<Item = (String, Option<Oid>)>) -> Result<()> {
        self.write_refs(&Vec::from_iter(refs), Durability::Synced)
    }

    pub(super) fn write_refs(
        &self,
        refs: &[(String, Option<Oid>)],
        durability: Durability,
    ) -> Result<()> {
        let mut script = String::new();
        for (name, target) in refs {
            // Only one driver works on a job, so a lock on the job's ref was left by a killed
            // driver.
            let _ = fs::remove_file(self.common_dir.join(format!("{name}.lock")));
            script += &target.map_or_else(
                || format!("delete {name}\n"),
                |target| format!("update {name} {target}\n"),
            );
        }
        let is_synced = durability == Durability::Synced;
        match refs {
            [] => Ok(()),
            [(name, Some(id))] if self.write_loose_ref(name, *id, is_synced).is_ok() => Ok(()),
            _ => {
                let mut git = self.committer();
                if !is_synced {
                    git = git.set("core.fsync", "none");
                }
                git.words("update-ref --stdin").input(script).run()
            }
        }
    }

    /// Writes a ref as git does, under its lock, which spares each unit two processes. It fails
    /// wherever git would do more: in a reftable, in a repository that a group shares, and for a
    /// name or an object that git might refuse.
    fn write_loose_ref(&self, name: &str, id: Oid, is_synced: bool) -> io::Result<()> {
        let is_plain = |part: &str| {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            !part.is_empty() && part.bytes().all(is_allowed)
        };
        let special = ["extensions.refstorage", "core.sharedrepository"];
        if special.iter().any(|key| self.setting(key).is_some())
            || !name.split('/').all(is_plain)
            || !self.objects.has(id)
        {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let file = self.common_dir.join(name);
        let lock = file.with_extension("lock");
        fs::create_dir_all(files::folder_of(&file))?;
        let mut draft = File::create_new(&lock)?;
        let mut write = || {
            draft.write_all(format!("{id}\n").as_bytes())?;
            if is_synced {
                draft.sync_all()?;
            }
            fs::rename(&lock, &file)
        };
        write().inspect_err(|_| drop(fs::remove_file(&lock)))
    }

    pub fn refs_under(&self, prefix: &str) -> Result<Vec<(String, Oid)>> {
        let ask = ["for-each-ref", "--format=%(objectname) %(refname)", prefix];
        parse_refs(&self.git().args(ask).text()?)
    }
}

/// Reads lines of an id and a ref's name.
pub(super) fn parse_refs<T: FromIterator<(String, Oid)>>(listing: &str) -> Result<T> {
    let pairs = listing
        .lines()
        .filter_map(|line| line.split_once([' ', '\t']));
    pairs
        .map(|(id, name)| Ok((name.to_owned(), id.parse()?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::super::Git;
    use super::*;

    fn repository(flags: &[&str]) -> Result<(tempfile::TempDir, Repo, [Oid; 2])> {
        let folder = tempfile::tempdir()?;
        Git::new(folder.path()).words("init -q").args(flags).run()?;
        let repo = Repo::discover(folder.path())?;
        let tree = repo.git().arg("write-tree").id()?;
        let commits = [repo.commit(tree, [], "One")?, repo.commit(tree, [], "Two")?];
        Ok((folder, repo, commits))
    }

    #[test]
    fn git_reads_a_ref_that_replaces_a_packed_one_and_keeps_its_commit() -> Result<()> {
        let (_folder, repo, [one, two]) = repository(&[])?;
        let name = "refs/driver/job/work/unit";
        repo.set_refs([(name.into(), Some(one))])?;
        repo.git().words("pack-refs --all").run()?;
        repo.set_refs([(name.into(), Some(two))])?;
        repo.git().words("gc -q --prune=now").run()?;
        repo.git().words("fsck --strict").run()?;
        assert_eq!(repo.refs_under("refs/driver")?, [(name.into(), two)]);
        Ok(())
    }

    #[test]
    fn no_ref_is_made_that_git_would_refuse() -> Result<()> {
        let (_folder, repo, [one, _]) = repository(&[])?;
        let missing = "1".repeat(40).parse()?;
        for (name, id) in [("refs/driver/a..b", one), ("refs/driver/a", missing)] {
            assert!(repo.set_refs([(name.into(), Some(id))]).is_err(), "{name}");
            assert!(!repo.common_dir.join(name).exists(), "{name}");
        }
        Ok(())
    }

    #[test]
    fn a_group_can_write_the_refs_of_a_repository_that_it_shares() -> Result<()> {
        let (_folder, repo, [one, _]) = repository(&["--shared=group"])?;
        repo.set_refs([("refs/driver/job/a".into(), Some(one))])?;
        let folder = repo.common_dir.join("refs/driver/job").metadata()?;
        assert_eq!(folder.permissions().mode() & 0o070, 0o070);
        Ok(())
    }
}
