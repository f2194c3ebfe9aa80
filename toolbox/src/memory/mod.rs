//! Facts that outlive a session, in the files and layers that bantamkit uses.

mod fact;
mod layers;
mod rank;
mod recall;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use self::fact::Fact;
use self::layers::Layer;
pub use self::recall::Recall;
use crate::error::{At, Result, ensure};
use crate::{Places, files};

const INDEX_BUDGET_BYTES: usize = 24_000;
const BODY_LIMIT_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum FactKind {
    User,
    Feedback,
    #[default]
    Project,
    Reference,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum FactOutcome {
    Error,
    Success,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum FactStatus {
    Active,
    Done,
}

/// An enum value's name, as files store it.
fn word(choice: impl clap::ValueEnum) -> String {
    let value = choice.to_possible_value();
    value.map(|it| it.get_name().to_owned()).unwrap_or_default()
}

#[derive(Debug, Default, Deserialize, JsonSchema, clap::Args)]
pub struct Save {
    /// Lower-case words with hyphens. The same name replaces the fact
    pub name: String,
    /// One line that says when the fact matters
    pub description: String,
    /// The fact itself
    pub body: String,
    /// What the fact is about
    #[arg(long = "type", value_name = "TYPE", default_value = "project")]
    #[serde(rename = "type")]
    pub kind: FactKind,
    /// Names of related facts
    #[arg(long = "link", value_name = "NAME")]
    pub links: Option<Vec<String>>,
    /// How it went; for feedback and project facts
    #[arg(long)]
    pub outcome: Option<FactOutcome>,
    /// `done` marks finished work
    #[arg(long)]
    pub status: Option<FactStatus>,
}

#[derive(Debug, Default, Deserialize, JsonSchema, clap::Args)]
pub struct Compact {
    /// Bytes of the index to leave free
    #[arg(long)]
    pub reserve: Option<i64>,
}

/// A project's memory. Only the project's own layer is ever written.
#[derive(Debug)]
pub struct Memory {
    project: Layer,
    others: Vec<Layer>,
    index_budget_bytes: usize,
}

impl Memory {
    /// How the reply starts when a save is refused as a duplicate.
    pub const DUPLICATE: &str = "similar memory";

    pub fn open(places: &Places) -> Result<Self> {
        let project = Layer::project(places)?;
        Ok(Self {
            others: project.later_layers(places.user_home.as_deref())?,
            project,
            index_budget_bytes: INDEX_BUDGET_BYTES,
        })
    }

    /// For a job: the store is made if it is missing, and is never the user's profile just because
    /// the project lies in their home folder.
    pub fn of_project(places: &Places) -> Result<Self> {
        let mut memory = Self::open(places)?;
        let profile = places.user_home.as_ref().map(|it| it.join(layers::STORE));
        if profile.as_deref() == Some(memory.folder()) && places.memory.is_none() {
            memory.project.root = places.project.join(layers::STORE);
        }
        memory.create()?;
        Self::open(places)
    }

    pub fn folder(&self) -> &Path {
        &self.project.root
    }

    fn create(&self) -> Result<&Path> {
        let root = &self.project.root;
        if let Some(holder) = root.parent().filter(|it| it.ends_with(".bantamkit")) {
            files::make_untracked_folder(holder)?;
        }
        for folder in [root.join("facts"), root.join("archive")] {
            fs::create_dir_all(&folder).at(&folder)?;
        }
        Ok(root)
    }

    fn lock(&self) -> Result<File> {
        files::lock_folder(self.create()?)
    }

    pub fn save(&self, save: Save) -> Result<String> {
        let given_name = save.name.clone();
        let mut fact = save.into_fact(&self.project.root)?;
        let _lock = self.lock()?;
        let mut stored = self.project.read()?;
        let mut notes = stored.skipped;
        let replaces = stored.facts.iter().any(|old| old.name == fact.name);
        let duplicate = stored.facts.iter().find(|other| {
            if other.name == fact.name {
                // Only an exact name replaces a fact. One that matches after normalising may be a duplicate.
                given_name != fact.name
            } else {
                !replaces && other.repeats(&fact)
            }
        });
        if let Some(Fact { name, .. }) = duplicate {
            return Ok(format!(
                "{} '{name}' is stored, so nothing was saved. To change it, save under exactly that name.{notes}",
                Self::DUPLICATE
            ));
        }
        if let Some(at) = stored.facts.iter().position(|old| old.name == fact.name) {
            let old = stored.facts.remove(at);
            fact.created = old.created;
            fact.file = old.file;
        } else {
            ensure!(
                fact.file.symlink_metadata().is_err(),
                Conflict,
                "{} holds something else, so nothing was saved; mend or move that file",
                fact.file.display()
            );
            let alike = stored.facts.iter().filter(|other| other.resembles(&fact));
            let alike = base::text::list(alike.map(|other| format!("'{}'", other.name)));
            if !alike.is_empty() {
                notes += &format!(
                    "\nalso kept, with like words: {alike}. If one is out of date, save over it or forget it."
                );
            }
        }
        let at = stored.facts.partition_point(|other| other.file < fact.file);
        stored.facts.insert(at, fact);
        let index = index(&stored.facts);
        let budget = self.index_budget_bytes;
        ensure!(
            index.len() <= budget,
            BudgetExceeded,
            "the memory index would take {} of its {budget} bytes, so nothing was saved; make room with memory_compact (`driver memory compact`)",
            index.len()
        );
        stored.facts[at].write()?;
        files::replace(&self.project.root.join("index.md"), index)?;
        Ok(format!("saved '{}'{notes}", stored.facts[at].name))
    }

    /// Moves a fact of the project to the archive, where no search finds it.
    pub fn forget(&self, name: &str) -> Result<String> {
        let name = name.trim();
        let _lock = self.folder().is_dir().then(|| self.lock()).transpose()?;
        let mut facts = self.project.read()?.facts;
        let is_exact = facts.iter().any(|it| it.name == name);
        let name = if is_exact {
            name.to_owned()
        } else {
            tidy(name)
        };
        let forgotten = Vec::from_iter(facts.extract_if(.., |it| it.name == name));
        let mut others = self.others.iter().filter_map(|layer| layer.read().ok());
        let elsewhere = others.find_map(|layer| layer.facts.into_iter().find(|it| it.name == name));
        let elsewhere = elsewhere.map(|fact| {
            format!(
                "another layer has a fact of that name; to forget it, delete {}",
                fact.file.display()
            )
        });
        ensure!(
            !forgotten.is_empty(),
            NotFound,
            "the project has no fact named {:?}; {}",
            base::text::clip(&name, 128),
            elsewhere.as_deref().unwrap_or("see `driver memory list`")
        );
        let archive = self.project.root.join("archive");
        for fact in forgotten {
            move_to_archive(&fact.file, &archive)?;
        }
        files::replace(&self.project.root.join("index.md"), index(&facts))?;
        let note = elsewhere.map(|it| format!("\n{it}")).unwrap_or_default();
        Ok(format!(
            "forgot '{name}'; its file is now in {}{note}",
            archive.display()
        ))
    }

    pub fn compact(&self, compact: Compact) -> Result<String> {
        let _lock = self.lock()?;
        let stored = self.project.read()?;
        let notes = stored.skipped;
        ensure!(
            notes.is_empty(),
            "nothing was archived; mend these first:{notes}"
        );
        let mut facts = stored.facts;
        let before = index(&facts).len();
        let budget = self.index_budget_bytes;
        let longest_line = facts.iter().map(|fact| fact.index_line().len()).max();
        let reserve = match compact.reserve {
            Some(bytes) => usize::try_from(bytes).unwrap_or(0),
            // Compact to nine tenths of the budget, with room for one more fact.
            None => budget - (90 * budget - 1) / 100 + longest_line.unwrap_or(0),
        };
        let target = budget - reserve.min(budget / 2);

        facts.sort_by_cached_key(|fact| {
            let lasting = matches!(&*fact.kind, "user" | "feedback");
            let last_used = fact.last_recalled.as_ref().unwrap_or(&fact.created);
            std::cmp::Reverse((lasting, last_used.clone(), fact.name.clone()))
        });
        let archive = self.project.root.join("archive");
        let mut size = before;
        let mut moved = Vec::new();
        while let Some(fact) = facts.pop_if(|_| size > target) {
            move_to_archive(&fact.file, &archive)?;
            size -= fact.index_line().len();
            moved.push(format!(
                "- {} ({}) — {}",
                fact.name, fact.kind, fact.description
            ));
        }
        facts.sort_by(|a, b| a.file.cmp(&b.file));
        files::replace(&self.project.root.join("index.md"), index(&facts))?;
        Ok(match moved.len() {
            0 => format!(
                "nothing archived: the index takes {size} of {budget} bytes, within the target of {target}."
            ),
            count => format!(
                "archived {count} to {}; the index fell from {before} to {size} of {budget} bytes:\n{}",
                archive.display(),
                moved.join("\n")
            ),
        })
    }
}

impl Save {
    fn into_fact(self, store: &Path) -> Result<Fact> {
        let name = tidy(&self.name);
        let description = self.description.trim();
        ensure!(
            (1..=128).contains(&name.len())
                && !name.starts_with('-')
                && fact::has_name_characters(&name),
            "{:?} is not a valid name; use up to 128 of a-z, 0-9 and hyphens",
            base::text::clip(&name, 80)
        );
        ensure!(
            !description.is_empty() && !description.contains(fact::breaks_a_line),
            "the description must be one line of text; put the rest in the body"
        );
        ensure!(
            self.outcome.is_none() || matches!(self.kind, FactKind::Feedback | FactKind::Project),
            "only feedback and project facts have an outcome"
        );
        let links: Vec<String> = self.links.iter().flatten().map(|link| tidy(link)).collect();
        ensure!(
            self.body.len() + links.iter().map(|link| link.len() + 1).sum::<usize>()
                <= BODY_LIMIT_BYTES,
            BudgetExceeded,
            "a fact may take {BODY_LIMIT_BYTES} bytes; keep long text in a file and save its path"
        );
        Ok(Fact {
            file: store.join(format!("facts/{name}.md")),
            name,
            description: description.to_owned(),
            kind: word(self.kind),
            created: fact::today(),
            last_recalled: None,
            links,
            outcome: self.outcome.map(word),
            done: self.status == Some(FactStatus::Done),
            body: self.body.trim().to_owned(),
        })
    }
}

fn tidy(name: &str) -> String {
    name.trim().to_lowercase().replace(['_', ' '], "-")
}

fn index(facts: &[Fact]) -> String {
    facts.iter().map(Fact::index_line).collect()
}

/// An older fact of the same name stays, as `NAME.md.1` and so on.
fn move_to_archive(file: &Path, archive: &Path) -> Result<()> {
    let place = archive.join(files::name_of(file));
    if place.exists() {
        let mut spares = (1_u32..).map(|n| place.with_added_extension(n.to_string()));
        let spare = spares.find(|it| !it.exists()).unwrap_or_default();
        fs::rename(&place, spare).at(&place)?;
    }
    fs::rename(file, &place).at(&place)
}
