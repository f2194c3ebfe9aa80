//! Second names for the stores of objects that a clone reads. Inside the view the clone stands in
//! the place of the user's git folder, so the view mounts each store at its second name.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use base::{digest, files};

use super::Tree;

impl Tree<'_> {
    pub fn lent_folder(&self) -> PathBuf {
        self.index.with_file_name("lent")
    }

    /// The path by which the clone reads the user's objects.
    pub(super) fn lent_objects(&self) -> PathBuf {
        let name = digest::short([self.repo.common_dir.as_os_str().as_bytes()]);
        self.lent_folder().join(name).join("objects")
    }

    /// Git LFS looks for files that it lacks in an `lfs` beside the borrowed objects.
    pub(super) fn lend_stores(&self, borrowed: &Path) -> Result<()> {
        let objects = self.lent_objects();
        files::make_folder(files::folder_of(&objects))?;
        link(&self.repo.lfs_storage(), &objects.with_file_name("lfs"))?;
        link(borrowed, &objects)
    }

    /// Each link of this tree and its submodules, with the store that it leads to.
    pub fn lent(&self) -> Vec<(PathBuf, PathBuf)> {
        let repositories = fs::read_dir(self.lent_folder())
            .into_iter()
            .flatten()
            .flatten();
        let links = repositories.flat_map(|it| ["objects", "lfs"].map(|name| it.path().join(name)));
        links
            .filter_map(|link| Some((link.clone(), link.canonicalize().ok()?)))
            .collect()
    }

    /// Adds the LFS files of the clone's own commits to the user's store.
    pub(super) fn import_lfs(&self) -> Result<()> {
        let own = Path::new(".git/lfs/objects");
        for (path, _) in files::list(&self.folder, own) {
            let place = self
                .repo
                .lfs_storage()
                .join("objects")
                .join(path.strip_prefix(own)?);
            let source = self.folder.join(&path);
            // A file's name is its hash, and the clone is not trusted.
            if !place.exists() && path.ends_with(digest::of_file(&source)?) {
                files::make_folder(files::folder_of(&place))?;
                let draft = tempfile::NamedTempFile::new_in(self.repo.lfs_storage())?;
                files::copy(&source, draft.path())?;
                draft.persist(&place)?;
            }
        }
        Ok(())
    }
}

fn link(target: &Path, link: &Path) -> Result<()> {
    if fs::read_link(link).is_ok_and(|old| old == target) {
        return Ok(());
    }
    files::remove(link)?;
    symlink(target, link).with_context(|| format!("cannot make the link {}", link.display()))
}
