//! Finding the stores that a project reads.

use std::path::{Path, PathBuf};

use base::files::folder_of;
use serde::Deserialize;

use super::fact::Fact;
use crate::error::{Result, ensure, err};
use crate::{Places, files, text};

pub const STORE: &str = ".bantamkit/memory";

/// One folder of facts.
#[derive(Clone, Debug)]
pub struct Layer {
    pub label: String,
    pub root: PathBuf,
}

/// The readable facts of a layer, in the order of their files' names.
#[derive(Default)]
pub struct LayerFacts {
    pub facts: Vec<Fact>,
    /// A line break and a note for each file that is not a fact.
    pub skipped: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LayersFile {
    extra_stores: Vec<PathBuf>,
}

impl Layer {
    fn new(label: impl Into<String>, root: PathBuf) -> Self {
        let label = label.into();
        Self { label, root }
    }

    /// The store that the environment names, else the nearest at or above the current folder, else
    /// a new one in the project.
    pub fn project(places: &Places) -> Result<Self> {
        if let Some(pinned) = &places.memory {
            ensure!(
                pinned.is_absolute() && pinned.is_dir(),
                "{} is {}; set it to the absolute path of a folder that exists",
                crate::places::MEMORY_VARIABLE,
                pinned.display()
            );
            return Ok(Self::new("project", pinned.to_owned()));
        }
        let mut candidates = places.reach.folder().ancestors().map(|it| it.join(STORE));
        let nearest = candidates.find(|store| store.is_dir());
        let root = nearest.unwrap_or_else(|| places.project.join(STORE));
        Ok(Self::new("project", root))
    }

    /// The layers that are read after this one.
    pub fn later_layers(&self, home: Option<&Path>) -> Result<Vec<Self>> {
        let mut layers = self.extras()?;
        if let Some(profile) = home.map(|home| home.join(STORE))
            && profile.canonicalize().ok() != self.root.canonicalize().ok()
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
        let shown = file.display();
        let config: LayersFile =
            text::yaml(&files::read_text(&file, 1 << 20)?).map_err(|why| err!("{shown}: {why}"))?;
        let layer = |entry: &PathBuf| {
            let root = folder_of(&file)
                .join(entry)
                .canonicalize()
                .unwrap_or_default();
            ensure!(
                root.is_dir(),
                "{shown}: the extra store {} is not a folder; correct or remove it",
                entry.display()
            );
            // A project's store is named after the project.
            let levels_up = if root.ends_with(STORE) { 2 } else { 0 };
            let name = root.ancestors().nth(levels_up).map_or("", files::name_of);
            Ok(Self::new(format!("extra:{name}"), root))
        };
        config.extra_stores.iter().map(layer).collect()
    }

    pub fn read(&self) -> Result<LayerFacts> {
        let mut contents = LayerFacts::default();
        for file in files::sorted_entries(&self.root.join("facts"))? {
            if !files::name_of(&file).ends_with(".md") {
                continue;
            }
            match Fact::read(&file) {
                Ok(fact) => contents.facts.push(fact),
                // Another process archived this file after the folder was listed.
                Err(_) if file.symlink_metadata().is_err() => {}
                Err(error) => contents.skipped += &format!("\nskipped: {error}"),
            }
        }
        Ok(contents)
    }
}
