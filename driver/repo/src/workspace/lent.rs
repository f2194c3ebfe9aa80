//! Links to the parts of the user's git folder that a clone uses. Inside the view (a process's
//! private mounts) the clone hides that folder, so each part is mounted at its link's path.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use base::{digest, files};

use super::Tree;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

impl Access {
    fn prefix(self) -> &'static str {
        match self {
            Self::Read => "ro-",
            Self::Write => "rw-",
        }
    }
}

/// A link, and where it leads.
pub struct Lent {
    pub link: PathBuf,
    pub target: PathBuf,
    pub access: Access,
}

impl Tree<'_> {
    pub fn lent_folder(&self) -> PathBuf {
        self.index.with_file_name("lent")
    }

    /// The name under which `target` is lent, whether or not it has been.
    pub fn lent_name(&self, target: &Path, access: Access) -> PathBuf {
        let name = digest::short([target.as_os_str().as_bytes()]);
        self.lent_folder().join(access.prefix().to_owned() + &name)
    }

    /// Gives a path that leads to `target` both inside and outside the view.
    pub fn lend(&self, target: &Path, access: Access) -> Result<PathBuf> {
        let link = self.lent_name(target, access);
        if fs::read_link(&link).ok().as_deref() != Some(target) {
            files::make_folder(&self.lent_folder())?;
            files::remove(&link)?;
            symlink(target, &link)
                .with_context(|| format!("cannot make the link {}", link.display()))?;
        }
        Ok(link)
    }

    /// All that this tree and its submodules were lent, and that exists.
    pub fn lent(&self) -> Vec<Lent> {
        let read = |entry: fs::DirEntry| {
            let link = entry.path();
            let is_writable =
                (entry.file_name().as_bytes()).starts_with(Access::Write.prefix().as_bytes());
            Some(Lent {
                target: link.canonicalize().ok()?,
                access: if is_writable {
                    Access::Write
                } else {
                    Access::Read
                },
                link,
            })
        };
        let entries = fs::read_dir(self.lent_folder()).into_iter().flatten();
        entries.flatten().filter_map(read).collect()
    }
}
