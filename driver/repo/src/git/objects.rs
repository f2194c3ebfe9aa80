//! Reading objects by id. Only the object store is opened, so the user's ref format, index and
//! extensions do not matter.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base::oid::Oid;
use git2::{ObjectType, Odb, Repository};
use parking_lot::{Mutex, MutexGuard};

const TREE: i32 = 0o040000;
const LINK: i32 = 0o120000;
const SUBMODULE: i32 = 0o160000;

pub struct Objects(Mutex<Repository>);

/// What a tree holds at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub mode: i32,
    pub id: Oid,
}

impl Entry {
    /// Stands for a deleted file.
    pub const NONE: Self = Self {
        mode: 0,
        id: Oid::NONE,
    };
    pub const FILE: i32 = 0o100644;
    pub const PROGRAM: i32 = 0o100755;

    pub fn is_submodule(self) -> bool {
        self.mode == SUBMODULE
    }

    pub fn is_link(self) -> bool {
        self.mode == LINK
    }

    pub fn is_folder(self) -> bool {
        self.mode == TREE
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub path: PathBuf,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

pub struct CommitInfo {
    pub parents: Vec<Oid>,
    pub message: String,
    /// Name, email and date, as git's variables take them.
    pub author: [String; 3],
}

impl Objects {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        let name = folder.to_str();
        let name = name.with_context(|| format!("{} is not a UTF-8 path", folder.display()))?;
        let store = Odb::new()?;
        store.add_disk_alternate(name)?;
        Ok(Self(Mutex::new(Repository::from_odb(store)?)))
    }

    fn store(&self) -> MutexGuard<'_, Repository> {
        self.0.lock()
    }

    pub fn has_commit(&self, id: Oid) -> bool {
        self.store().find_commit(to_git2(id)).is_ok()
    }

    pub fn has(&self, id: Oid) -> bool {
        self.store()
            .odb()
            .is_ok_and(|store| store.exists(to_git2(id)))
    }

    pub fn commit(&self, id: Oid) -> Result<CommitInfo> {
        let store = self.store();
        let commit = store.find_commit(to_git2(id))?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let author = commit.author();
        let when = author.when();
        let offset = when.offset_minutes().abs();
        let zone = format!("{}{:02}{:02}", when.sign(), offset / 60, offset % 60);
        let date = format!("@{} {zone}", when.seconds());
        Ok(CommitInfo {
            parents: commit.parent_ids().map(from_git2).collect(),
            message: text(commit.message_bytes()),
            author: [text(author.name_bytes()), text(author.email_bytes()), date],
        })
    }

    /// The tree of a commit, or the tree itself.
    pub fn tree(&self, id: Oid) -> Result<Oid> {
        let store = self.store();
        let tree = store.find_object(to_git2(id), None)?.peel_to_tree()?;
        Ok(from_git2(tree.id()))
    }

    pub fn blob(&self, id: Oid) -> Result<Vec<u8>> {
        Ok(self.store().find_blob(to_git2(id))?.content().to_vec())
    }

    /// A blob's content. `None` if it is missing, or too large to be worth reading as text.
    pub fn small_blob(&self, id: Oid) -> Option<Vec<u8>> {
        let (size, _) = self.store().odb().ok()?.read_header(to_git2(id)).ok()?;
        (size <= 4 << 20).then(|| self.blob(id).ok()).flatten()
    }

    pub fn entry(&self, commit_or_tree: Oid, path: &Path) -> Result<Option<Entry>> {
        let store = self.store();
        let tree = store
            .find_object(to_git2(commit_or_tree), None)?
            .peel_to_tree()?;
        Ok(tree.get_path(path).ok().as_ref().map(entry_of))
    }

    /// What lies right in this tree, by name.
    pub fn entries(&self, tree: Oid) -> Result<HashMap<OsString, Entry>> {
        let store = self.store();
        let tree = store.find_tree(to_git2(tree))?;
        let named = |it: git2::TreeEntry| (super::path(it.name_bytes()).into(), entry_of(&it));
        Ok(tree.iter().map(named).collect())
    }

    /// Every folder of a commit or tree, but for its root and its submodules.
    pub fn folders(&self, commit_or_tree: Oid) -> Result<Vec<PathBuf>> {
        let mut pending = vec![(PathBuf::new(), to_git2(self.tree(commit_or_tree)?))];
        let store = self.store();
        let mut folders = Vec::new();
        while let Some((folder, tree)) = pending.pop() {
            for entry in &store.find_tree(tree)? {
                if entry_of(&entry).is_folder() {
                    let path = folder.join(super::path(entry.name_bytes()));
                    folders.push(path.clone());
                    pending.push((path, entry.id()));
                }
            }
        }
        Ok(folders)
    }

    /// What a commit changes against its first parent.
    pub fn changes_in(&self, commit: Oid) -> Result<Vec<Change>> {
        self.changes(self.commit(commit)?.parents.first().copied(), commit)
    }

    /// The files that differ between two commits or trees, by path. `None` is the empty tree.
    /// Equal subtrees are not opened, so the cost follows the change and not the repository.
    pub fn changes(&self, from: impl Into<Option<Oid>>, to: Oid) -> Result<Vec<Change>> {
        let from = from.into().map(|from| self.tree(from)).transpose()?;
        let mut folders = vec![(PathBuf::new(), [from, Some(self.tree(to)?)])];
        let store = self.store();
        let mut changes = Vec::new();
        while let Some((folder, trees)) = folders.pop() {
            if trees[0] == trees[1] {
                continue;
            }
            let mut names: BTreeMap<Vec<u8>, [Option<Entry>; 2]> = BTreeMap::new();
            for (side, tree) in trees.into_iter().enumerate() {
                let Some(tree) = tree else { continue };
                for entry in &store.find_tree(to_git2(tree))? {
                    let sides = names.entry(entry.name_bytes().to_vec()).or_default();
                    sides[side] = Some(entry_of(&entry));
                }
            }
            for (name, sides) in names.into_iter().filter(|(_, [old, new])| old != new) {
                let path = folder.join(super::path(&name));
                let [old, new] = sides.map(|side| side.filter(|entry| !entry.is_folder()));
                if old != new {
                    changes.push(Change {
                        path: path.clone(),
                        old,
                        new,
                    });
                }
                let subtrees = sides.map(|side| side.filter(|it| it.is_folder()).map(|it| it.id));
                folders.push((path, subtrees));
            }
        }
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(changes)
    }
}

/// The id that a file's bytes would have as a blob.
pub fn hash_file(file: &Path) -> Option<Oid> {
    git2::Oid::hash_file(ObjectType::Blob, file)
        .ok()
        .map(from_git2)
}

fn to_git2(id: Oid) -> git2::Oid {
    git2::Oid::from_bytes(&id.0).unwrap_or(git2::Oid::ZERO_SHA1)
}

fn from_git2(id: git2::Oid) -> Oid {
    Oid(id.as_bytes().try_into().unwrap_or_default())
}

fn entry_of(entry: &git2::TreeEntry) -> Entry {
    Entry {
        mode: entry.filemode(),
        id: from_git2(entry.id()),
    }
}
