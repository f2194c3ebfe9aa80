//! Skills: folders with a `SKILL.md`, for agents to read or for the driver to run.

mod bundle;
mod fetch;
mod health;
mod history;
mod install;
mod manifest;
mod market;
mod origin;
mod procedure;
mod run;
mod script;
mod search;
mod task;

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use base::text::clip;
use executors::outcome::Backoff;
use rusqlite::Connection;
use serde_json::{Value, json};

use self::bundle::{MANIFEST, SkillBundle};
pub use self::history::{RunRecord, Runs};
pub use self::install::{Install, Remove, Update};
use self::manifest::SkillManifest;
use self::market::Market;
use self::origin::{SkillOrigin, Source};
pub use self::procedure::{Export, Passed, Reconcile, Replay, Replayed};
pub use self::run::SkillRun;
pub use self::search::Search;
pub use self::task::SkillTask;
use crate::error::{Result, ensure, err};
use crate::{Places, database, files};

/// Clients of these tools expect to be told which implementation answered.
const BACKEND: &str = "native";

const SCHEMA: &str = "
    CREATE TABLE searches (
        market TEXT NOT NULL, query TEXT NOT NULL, skills TEXT NOT NULL, fetched REAL NOT NULL,
        UNIQUE (market, query));
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY, time REAL NOT NULL, folder TEXT NOT NULL, entry TEXT NOT NULL,
        args TEXT NOT NULL, duration_ms INTEGER NOT NULL, error TEXT);
    CREATE INDEX runs_by_folder ON runs (folder);
    CREATE TABLE processes (id TEXT PRIMARY KEY, sha256 TEXT NOT NULL);
    CREATE TABLE attempts (
        id TEXT PRIMARY KEY, time REAL NOT NULL, process TEXT NOT NULL, effect TEXT NOT NULL,
        once TEXT, step INTEGER, status TEXT NOT NULL);
    CREATE INDEX attempts_by_effect ON attempts (effect);";

/// The project's skills, and behind them the user's.
pub struct Skills {
    places: Places,
    backoff: Backoff,
}

/// A skill as it was read from its folder.
pub struct Skill {
    pub folder: PathBuf,
    bundle: SkillBundle,
    manifest: SkillManifest,
    origin: Option<SkillOrigin>,
}

/// A result in the shape that the skill tools reply with, a refusal included.
pub fn reply(result: Result<Value>) -> Value {
    let mut reply = result
        .unwrap_or_else(|error| json!({"ok": false, "error": error.message, "kind": error.kind}));
    reply["backend"] = json!(BACKEND);
    reply
}

fn check_name(name: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    ensure!(
        name.len() <= 128
            && name.starts_with(char::is_alphanumeric)
            && name.chars().all(is_allowed),
        "{:?} cannot be a skill's name; use letters, digits, hyphens, underscores and dots",
        clip(name, 80)
    );
    Ok(())
}

/// A string as it is, and anything else as JSON.
fn plain_text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), String::from)
}

impl Skill {
    fn read(folder: &Path) -> Result<Self> {
        let bundle = SkillBundle::from_folder(folder).and_then(SkillBundle::into_skill);
        let bundle = bundle.map_err(|error| crate::Error {
            message: format!("the skill {}: {error}", files::name_of(folder)),
            ..error
        })?;
        Ok(Self {
            folder: folder.to_owned(),
            manifest: SkillManifest::of(&bundle),
            origin: SkillOrigin::read(folder)?,
            bundle,
        })
    }

    pub fn name(&self) -> &str {
        files::name_of(&self.folder)
    }

    pub fn description(&self) -> &str {
        self.manifest.description.as_deref().unwrap_or_default()
    }

    fn pin(&self) -> Option<&str> {
        self.origin.as_ref()?.sha256.as_deref()
    }

    fn check_pin(&self) -> Result<()> {
        ensure!(
            self.pin().is_none_or(|pin| pin == self.bundle.sha256()),
            SourceChanged,
            "{} has changed since it was installed; install it again, or delete its {} to keep it as your own",
            self.folder.display(),
            bundle::ORIGIN_FILE
        );
        Ok(())
    }

    /// Writes the files, as they were read, into a folder that has none of them.
    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        self.bundle.write(folder)
    }
}

impl Skills {
    pub fn new(places: &Places) -> Self {
        Self {
            places: places.clone(),
            backoff: Backoff::default(),
        }
    }

    fn database(&self) -> Result<Connection> {
        let path = self.places.driver_home.join("toolbox/skills.sqlite3");
        database::open(&path, SCHEMA)
    }

    /// The token is for the configured market alone.
    fn market(&self, address: &str) -> Result<Market> {
        let token = if address == self.places.market {
            self.places.market_token.clone()
        } else {
            None
        };
        Market::new(address, token, self.backoff)
    }

    /// Every skill's folder, by name. A project's skill hides the user's of the same name.
    fn folders(&self) -> Result<Vec<PathBuf>> {
        let mut folders = files::sorted_entries(&self.places.project_skills)?;
        folders.extend(files::sorted_entries(&self.places.user_skills)?);
        folders.retain(|folder| folder.is_dir() && check_name(files::name_of(folder)).is_ok());
        folders.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
        folders.dedup_by(|a, b| a.file_name() == b.file_name());
        Ok(folders)
    }

    /// A market's `OWNER/NAME` stands for `NAME`.
    fn folder(&self, slug: &str) -> Result<PathBuf> {
        let name = slug.rsplit('/').next().unwrap_or(slug);
        (self.folders()?.into_iter().find(|folder| files::name_of(folder) == name)).ok_or_else(|| {
            err!(NotFound, "no skill named {:?} is installed; see `driver skill list` and `driver skill install`", clip(name, 80))
        })
    }

    /// A skill that is fit to use: its content is what was installed.
    pub fn open(&self, name: &str) -> Result<Skill> {
        let skill = Skill::read(&self.folder(name)?)?;
        skill.check_pin()?;
        Ok(skill)
    }

    pub fn list(&self) -> Result<Value> {
        let skills: Vec<Value> = self.folders()?.iter().map(|folder| entry(folder)).collect();
        let workspace = self.places.project_skills.to_string_lossy();
        Ok(json!({"ok": true, "workspace": workspace, "count": skills.len(), "skills": skills}))
    }
}

fn entry(folder: &Path) -> Value {
    let name = files::name_of(folder);
    let skill = Skill::read(folder);
    let problem = match &skill {
        Ok(skill) => match skill.check_pin() {
            Ok(()) => skill.manifest.problem.clone(),
            Err(error) => Some(error.message),
        },
        Err(error) => Some(error.message.clone()),
    };
    let skill = skill.ok();
    let origin = skill.as_ref().and_then(|it| it.origin.as_ref());
    let (slug, market) = match origin.map(|it| &it.source) {
        Some(Source::Market { slug, .. }) => (slug.as_str(), Some(market::NAME)),
        _ => (name, None),
    };
    json!({
        "name": name,
        "slug": slug,
        "version": origin.and_then(|it| it.version.as_ref()),
        "market": market,
        "source": origin.map(|it| it.source.address()),
        "has_skill_md": skill.is_some() || folder.join(MANIFEST).is_file(),
        "path": folder.to_string_lossy(),
        "description": skill.as_ref().map(|it| clip(it.description(), 300)),
        "sha256": skill.as_ref().and_then(Skill::pin),
        "problem": problem,
    })
}
