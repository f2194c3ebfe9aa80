//! Finding the stores that a project reads.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::fact::Fact;
use crate::error::{Result, fault, require};
use crate::{files, text};

pub const STORE: &str = ".bantamkit/memory";

/// One folder of facts.
#[derive(Clone, Debug)]
pub struct Layer {
    pub label: String,
    pub root: PathBuf,
}

/// The readable facts of a layer, in the order of their files' names.
#[derive(Default)]
pub struct Contents {
    pub facts: Vec<Fact>,
    /// Each file that is not a fact, and why.
    pub broken: Vec<(PathBuf, String)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    extra_stores: Vec<PathBuf>,
}

impl Layer {
    fn new(label: impl Into<String>, root: PathBuf) -> Self {
        let label = label.into();
        Self { label, root }
    }

    /// The pinned store, else the nearest at or above `start`, else a new one in `project`.
    pub fn project(start: &Path, project: &Path, pinned: Option<&Path>) -> Result<Self> {
        if let Some(pinned) = pinned {
            require!(
                pinned.is_absolute() && pinned.is_dir(),
                ValidationError,
                "{} is {}; set it to the absolute path of a folder that exists",
                crate::places::MEMORY_VARIABLE,
                pinned.display()
            );
            return Ok(Self::new("project", pinned.to_owned()));
        }
        let mut candidates = start.ancestors().map(|folder| folder.join(STORE));
        let nearest = candidates.find(|store| store.is_dir());
        Ok(Self::new(
            "project",
            nearest.unwrap_or_else(|| project.join(STORE)),
        ))
    }

    /// The layers that are read after this one.
    pub fn followers(&self, home: Option<&Path>) -> Result<Vec<Self>> {
        let mut layers = self.extras()?;
        let profile = home.map(|home| home.join(STORE));
        if let Some(profile) =
            profile.filter(|it| it.canonicalize().ok() != self.root.canonicalize().ok())
        {
            layers.push(Self::new("profile", profile));
        }
        Ok(layers)
    }

    fn extras(&self) -> Result<Vec<Self>> {
        let file = self.root.with_file_name("config.yaml");
        if !file.exists() {
            return Ok(Vec::new());
        }
        let invalid = |why: String| fault!(ValidationError, "{}: {why}", file.display());
        let config: Config = text::yaml(&files::read_text(&file, 1 << 20)?).map_err(invalid)?;
        let layer = |entry: &PathBuf| {
            let root = file
                .parent()
                .unwrap_or(&file)
                .join(entry)
                .canonicalize()
                .ok();
            let root = root.filter(|root| root.is_dir()).ok_or_else(|| {
                invalid(format!(
                    "the extra store {} is not a folder; correct or remove it",
                    entry.display()
                ))
            })?;
            let owner = if root.ends_with(STORE) {
                root.ancestors().nth(2)
            } else {
                None
            };
            let label = format!("extra:{}", files::name_of(owner.unwrap_or(&root)));
            Ok(Self::new(label, root))
        };
        config.extra_stores.iter().map(layer).collect()
    }

    pub fn read(&self) -> Result<Contents> {
        let mut contents = Contents::default();
        for file in files::sorted_entries(&self.root.join("facts"))? {
            if !files::name_of(&file).ends_with(".md") {
                continue;
            }
            match Fact::read(&file) {
                Ok(fact) => contents.facts.push(fact),
                // Another process archived this file after the folder was listed.
                Err(_) if file.symlink_metadata().is_err() => {}
                Err(error) => contents.broken.push((file, error.message)),
            }
        }
        Ok(contents)
    }
}
