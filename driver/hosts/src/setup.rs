//! Working out what an install or an uninstall changes, before anything is written.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use anyhow::Result;
use base::terminal;
use serde_json::Value;

use super::changes::{Changes, remove_empty_folders, resolve};
use super::config::ConfigFile;
use super::record::{InstallRecord, Item, Undo, digest};
use super::{Host, HostProject, program};

pub struct Setup<'a> {
    project: &'a HostProject,
    record: InstallRecord,
    changes: Changes,
    /// Replace or remove what the user changed, too.
    force: bool,
    /// Files and entries that the user changed, and that are left as they are.
    pub conflicts: BTreeSet<String>,
    _lock: File,
}

/// A file, or our entry in one.
struct WantedItem {
    path: String,
    section: Option<String>,
    /// The entry, or the file's text.
    value: Value,
}

impl<'a> Setup<'a> {
    pub fn open(project: &'a HostProject, force: bool) -> Result<Self> {
        let lock = File::open(&project.root)?;
        // Some network file systems cannot lock a folder. Each write still checks that its file is unchanged.
        let _ = lock.lock();
        Ok(Self {
            project,
            record: InstallRecord::load(project)?,
            changes: Changes::default(),
            force,
            conflicts: BTreeSet::new(),
            _lock: lock,
        })
    }

    /// With no `mcp_args`, each host keeps those that it was installed with.
    pub fn install(&mut self, hosts: &[Host], mcp_args: &[String], verifies: bool) -> Result<()> {
        // The record is written first, so that a crash leaves nothing that it does not know of.
        self.changes.text(&self.project.record)?;
        let command = program::command()?;
        for &host in hosts {
            let mut args = match mcp_args {
                [] => self
                    .record
                    .entry_of(host)
                    .map_or(Vec::new(), Host::mcp_args_in),
                given => given.to_vec(),
            };
            args.retain(|arg| arg != "--verify");
            args.extend(verifies.then(|| "--verify".to_owned()));
            let wanted = self.wanted(host, &command, &args)?;
            // An older version may have had files that this one has not.
            self.release(&[host], |item| !wanted.iter().any(|it| it.is(item)))?;
            for wanted in wanted {
                self.place(host, wanted)?;
            }
        }
        Ok(())
    }

    pub fn uninstall(&mut self, hosts: &[Host]) -> Result<()> {
        self.release(hosts, |_| true)
    }

    /// Makes the changes, unless it is a dry run, and prints them. False if there were none.
    pub fn finish(mut self, dry_run: bool) -> Result<bool> {
        let root = &self.project.root;
        let shown = |path: &Path| Some(path.strip_prefix(root).ok()?.to_str()?.to_owned());
        let lines: Vec<String> = (self.changes.list())
            .filter_map(|(verb, path)| {
                if dry_run {
                    Some(format!("would {verb} {}", shown(path)?))
                } else {
                    Some(format!("{verb}d {}", shown(path)?))
                }
            })
            .collect();
        if !dry_run {
            let record = &mut self.record;
            record
                .folders
                .extend(self.changes.new_folders().filter_map(shown));
            let in_use = |folder: &String| {
                let mut paths = record.items.iter().map(|item| Path::new(&item.path));
                paths.any(|path| path.starts_with(folder))
            };
            let (kept, spare): (_, BTreeSet<_>) = record.folders.iter().cloned().partition(in_use);
            record.folders = kept;
            *self.changes.text(&self.project.record)? = record.text()?;
            self.changes.commit()?;
            let spare = spare.iter().filter_map(|folder| resolve(root, folder).ok());
            remove_empty_folders(spare.map(|folder| root.join(folder)).collect());
        }
        lines.iter().for_each(|line| terminal::out(line));
        Ok(!lines.is_empty())
    }

    fn wanted(&self, host: Host, command: &str, args: &[String]) -> Result<Vec<WantedItem>> {
        let root = &self.project.root;
        let layout = host.layout();
        let path = resolve(root, layout.config)?;
        // Hosts that share a file through a link get an entry without Cursor's variable.
        let shares_it = |other: &Host| {
            other.layout().section == layout.section
                && resolve(root, other.layout().config).is_ok_and(|theirs| theirs == path)
        };
        let mut sharers = Host::all().filter(shares_it);
        let form = sharers.find(|other| *other != Host::Cursor).unwrap_or(host);
        let mut wanted = vec![WantedItem {
            path,
            section: Some(layout.section.into()),
            value: form.entry(command, args),
        }];
        for (name, text) in super::skills_for(args) {
            wanted.push(WantedItem {
                path: resolve(root, &format!("{}/{name}", layout.skills))?,
                section: None,
                value: text.into(),
            });
        }
        Ok(wanted)
    }

    fn place(&mut self, host: Host, wanted: WantedItem) -> Result<()> {
        let content = match wanted.value.as_str() {
            Some(text) => digest(text).into(),
            None => wanted.value.clone(),
        };
        let found = self.found(&wanted.path, wanted.section.as_deref())?;
        let known = self.record.items.iter().position(|item| wanted.is(item));
        if found.as_ref() == Some(&content) {
            // An equal item that the record lacks is the user's, so `uninstall` must leave it.
            if let Some(index) = known {
                self.record.items[index].hosts.insert(host);
                self.record.items[index].content = content;
            }
            return Ok(());
        }
        let recorded = known.map(|index| &self.record.items[index].content);
        if found.is_some() && found.as_ref() != recorded && !self.force {
            self.conflict(&wanted.path, wanted.section.as_deref());
            return Ok(());
        }
        let mut hosts = BTreeSet::from([host]);
        if let Some(index) = known {
            let old = self.record.items.remove(index);
            self.take_out(&old)?;
            hosts.extend(old.hosts);
        }

        let path = self.project.root.join(&wanted.path);
        let before = self.changes.text(&path)?.clone();
        let text = before.as_deref().unwrap_or_default();
        let (after, made_section) = match &wanted.section {
            None => (wanted.value.as_str().unwrap_or_default().to_owned(), false),
            Some(section) => {
                let config = ConfigFile::new(&wanted.path, section, text);
                let cleared = match config.entry()? {
                    Some(_) => &config.without(false)?,
                    None => text,
                };
                let after = ConfigFile::new(&wanted.path, section, cleared).with(&wanted.value)?;
                (after, !config.has_section()?)
            }
        };
        self.record.items.push(Item {
            path: wanted.path,
            section: wanted.section,
            hosts,
            content,
            made_file: before.is_none(),
            made_section,
            undo: Undo::new(text, &after),
        });
        *self.changes.text(&path)? = Some(after);
        Ok(())
    }

    /// Takes `hosts` off the chosen items, and removes those that no host is left to use.
    fn release(&mut self, hosts: &[Host], chosen: impl Fn(&Item) -> bool) -> Result<()> {
        for index in (0..self.record.items.len()).rev() {
            let item = self.record.items[index].clone();
            if !chosen(&item) {
                continue;
            }
            if item.hosts.iter().any(|host| !hosts.contains(host)) {
                self.record.items[index]
                    .hosts
                    .retain(|host| !hosts.contains(host));
                continue;
            }
            let found = self.found(&item.path, item.section.as_deref())?;
            if found.is_some_and(|found| found != item.content) && !self.force {
                self.conflict(&item.path, item.section.as_deref());
                continue;
            }
            self.take_out(&item)?;
            self.record.items.remove(index);
        }
        Ok(())
    }

    fn take_out(&mut self, item: &Item) -> Result<()> {
        let root = &self.project.root;
        let path = root.join(resolve(root, &item.path)?);
        let Some(text) = self.changes.text(&path)?.clone() else {
            return Ok(());
        };
        let rest = match (item.undo.apply(&text), &item.section) {
            (Some(_), _) if item.made_file => None,
            (Some(original), _) => Some(original),
            (None, None) => None,
            (None, Some(section)) => {
                let config = ConfigFile::new(&item.path, section, &text);
                if config.entry()?.is_none() {
                    return Ok(());
                }
                let rest = config.without(item.made_section)?;
                let is_spare =
                    item.made_file && ConfigFile::new(&item.path, section, &rest).is_empty();
                (!is_spare).then_some(rest)
            }
        };
        *self.changes.text(&path)? = rest;
        Ok(())
    }

    /// What stands in an item's place now, in the form of [`Item::content`].
    fn found(&mut self, path: &str, section: Option<&str>) -> Result<Option<Value>> {
        let root = &self.project.root;
        let Some(text) = self.changes.text(&root.join(resolve(root, path)?))?.clone() else {
            return Ok(None);
        };
        match section {
            Some(section) => ConfigFile::new(path, section, &text).entry(),
            // git may have checked it out with other line ends.
            None => Ok(Some(digest(&text.replace("\r\n", "\n")).into())),
        }
    }

    fn conflict(&mut self, path: &str, section: Option<&str>) {
        self.conflicts.insert(match section {
            Some(section) => format!("{section}.driver in {path}"),
            None => path.to_owned(),
        });
    }
}

impl WantedItem {
    fn is(&self, item: &Item) -> bool {
        self.path == item.path && self.section == item.section
    }
}
