//! Installing, updating and removing. A skill is written beside its place, and then swapped in.

use std::fs;
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::bundle::{MANIFEST, SkillBundle};
use super::manifest::SkillManifest;
use super::origin::{SkillOrigin, Source};
use super::{Skills, check_name, fetch};
use crate::arguments::yes;
use crate::error::{At, ErrorKind, Result, bail, ensure};
use crate::files;

const STAGING_PREFIX: &str = ".staging-";

#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct Install {
    /// A folder, a ZIP file, a git URL[@REF][#FOLDER], or a market's SLUG[@VERSION]
    #[arg(value_name = "SOURCE")]
    pub slug: String,
    /// Refuse content with any other hash, and hold the skill at this one
    #[arg(long, value_name = "HASH")]
    pub sha256: Option<String>,
    /// Report missing programs and the market's verdict
    #[arg(long = "no-verify", action = clap::ArgAction::SetFalse, help = "Do not report missing programs or the market's verdict")]
    #[serde(default = "yes")]
    pub verify: bool,
    /// Install for the user, and not for this project alone
    #[arg(long = "global")]
    #[serde(default)]
    pub global_install: bool,
    /// Take OWNER/REPO from GitHub if the market does not have it
    #[arg(long)]
    #[serde(default)]
    pub git_fallback: bool,
}

#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct Update {
    /// An installed skill
    #[arg(value_name = "NAME")]
    pub slug: Option<String>,
    /// Every skill that has a source
    #[arg(long)]
    #[serde(default)]
    pub all: bool,
}

#[derive(Debug, Default, clap::Args)]
pub struct Remove {
    /// An installed skill
    pub name: String,
    /// Remove the user's skill, even if the project has one of that name
    #[arg(long)]
    pub global: bool,
    /// Remove it even if it was written or edited in place, and so cannot be installed again
    #[arg(long)]
    pub force: bool,
}

impl Skills {
    pub fn install(&self, install: Install) -> Result<Value> {
        let source = self.source_of(&install.slug)?;
        let name = fetch::name_for(&source);
        check_name(&name)?;
        let may_fall_back = install.git_fallback && matches!(source, Source::Market { .. });
        let (bundle, mut origin) = match self.fetch(&source) {
            Err(error) if may_fall_back && error.kind == ErrorKind::NotFound => self.fetch(
                &fetch::git_source(&format!("git:{}", install.slug.trim_start_matches('@'))),
            )?,
            fetched => fetched?,
        };
        let root = if install.global_install {
            &self.places.user_skills
        } else {
            &self.places.project_skills
        };
        let folder = root.join(&name);
        let sha256 = bundle.sha256();
        match &install.sha256 {
            Some(wanted) => ensure!(
                wanted.trim_start_matches("sha256:").to_lowercase() == sha256,
                SourceChanged,
                "the content has the hash {sha256}, not {wanted}, so nothing was installed"
            ),
            None => refuse_rewritten_release(&folder, &origin)?,
        }
        origin.held = install.sha256.is_some();

        ensure!(
            !folder.exists()
                || has_origin(&folder)
                || SkillBundle::from_folder(&folder)?.sha256() == sha256,
            Conflict,
            "{} was written there, not installed, and would be lost; move it away first",
            folder.display()
        );
        refuse_losing_edits(&folder, &origin)?;
        swap_in(&bundle, &origin, &folder)?;

        let mut reply = json!({
            "ok": true,
            "installed": install.slug,
            "name": name,
            "source": origin.source.label(),
            "skill_md_path": folder.join(MANIFEST).to_string_lossy(),
            "sha256": sha256,
            "version": origin.version,
        });
        if let Some(record) = origin.market_record() {
            reply["market"] = json!(origin.source.label());
            reply["origin"] = record;
            if install.verify {
                reply["trust"] = origin.trust.clone();
            }
        }
        if install.verify {
            let manifest = SkillManifest::of(&bundle);
            reply["verified"] =
                json!(manifest.missing_programs().is_empty() && manifest.problem.is_none());
            reply["missing_bins"] = json!(manifest.missing_programs());
            if let Some(problem) = manifest.problem {
                reply["warning"] = json!(problem);
            }
        }
        Ok(reply)
    }

    pub fn remove(&self, remove: &Remove) -> Result<Value> {
        let mut folder = self.folder(&remove.name)?;
        if remove.global {
            folder = self.places.user_skills.join(files::name_of(&folder));
        }
        let is_link = folder.symlink_metadata().at(&folder)?.is_symlink();
        let is_as_installed =
            |skill: super::Skill| skill.origin.is_some() && skill.check_pin().is_ok();
        ensure!(
            remove.force || is_link || super::Skill::read(&folder).is_ok_and(is_as_installed),
            Conflict,
            "{} was written or edited there, and would be lost; add --force to remove it all the same",
            folder.display()
        );
        // One rename, so that a kill leaves no half of a skill.
        with_staging(&folder, |staging| {
            fs::rename(&folder, staging.join("old")).at(&folder)
        })?;
        let path = folder.to_string_lossy();
        self.database()?
            .execute("DELETE FROM runs WHERE folder = ?", [&path])?;
        Ok(json!({"ok": true, "removed": files::name_of(&folder), "path": path}))
    }

    pub fn update(&self, update: Update) -> Result<Value> {
        let folders = match &update.slug {
            _ if update.all => {
                Vec::from_iter(self.folders()?.into_iter().filter(|it| has_origin(it)))
            }
            Some(name) => vec![self.folder(name)?],
            None => bail!("name a skill, or ask for all"),
        };
        let mut results = Vec::new();
        for folder in folders {
            let failed = |error: crate::Error| json!({"ok": false, "error": error.message});
            let mut result = self.update_one(&folder).unwrap_or_else(failed);
            result["slug"] = json!(files::name_of(&folder));
            results.push(result);
        }
        let ok = results.iter().all(|it| it["ok"] == true);
        Ok(json!({"ok": ok, "checked": results.len(), "results": results}))
    }

    fn update_one(&self, folder: &Path) -> Result<Value> {
        let installed = super::Skill::read(folder)?;
        let Some(old) = &installed.origin else {
            bail!(
                NotFound,
                "it was not installed from a source, so there is none to update from"
            );
        };
        let unchanged =
            json!({"ok": true, "updated": false, "version": old.version, "held": old.held});
        if old.held {
            return Ok(unchanged);
        }
        if let Source::Market {
            registry,
            slug,
            version,
        } = &old.source
            && old.version.is_some()
            && (self.market(registry)?.listing(slug)?.version == old.version || version.is_some())
        {
            return Ok(unchanged);
        }
        installed.check_pin()?;
        let (bundle, new) = self.fetch(&old.source)?;
        if (&new.sha256, &new.version) == (&old.sha256, &old.version) {
            return Ok(unchanged);
        }
        swap_in(&bundle, &new, folder)?;
        let label = |origin: &SkillOrigin| origin.version.clone().or_else(|| origin.sha256.clone());
        Ok(
            json!({"ok": true, "updated": true, "from": label(old), "to": label(&new), "error": null}),
        )
    }
}

/// A damaged record of its origin counts too.
fn has_origin(folder: &Path) -> bool {
    !matches!(SkillOrigin::read(folder), Ok(None))
}

/// Reinstalling from the same source is allowed, since that is how a user discards their edits.
fn refuse_losing_edits(folder: &Path, new: &SkillOrigin) -> Result<()> {
    let Ok(skill) = super::Skill::read(folder) else {
        return Ok(());
    };
    let is_another = (skill.origin.iter()).any(|old| !old.source.is_same_as(&new.source));
    ensure!(
        !is_another || skill.check_pin().is_ok(),
        Conflict,
        "{} is from another source, and has edits that would be lost; move it away first",
        folder.display()
    );
    Ok(())
}

/// Refuses a market version whose content differs from what that version held before.
fn refuse_rewritten_release(folder: &Path, new: &SkillOrigin) -> Result<()> {
    let (Ok(Some(old)), Source::Market { .. }) = (SkillOrigin::read(folder), &new.source) else {
        return Ok(());
    };
    let is_same_release =
        old.source.is_same_as(&new.source) && old.version.is_some() && old.version == new.version;
    ensure!(
        !is_same_release || old.sha256.is_none() || old.sha256 == new.sha256,
        SourceChanged,
        "the market now has other content under the installed version, so nothing was changed; if you trust it, name its sha256, {}",
        new.sha256.as_deref().unwrap_or_default()
    );
    Ok(())
}

/// Writes the bundle beside `folder`, and has `place` move it there.
pub fn staged(
    bundle: &SkillBundle,
    folder: &Path,
    place: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    with_staging(folder, |staging| {
        let new = staging.join("new");
        bundle.write(&new)?;
        place(&new)
    })
}

/// Gives `change` a folder beside `folder`, which is deleted afterwards.
fn with_staging(folder: &Path, change: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let root = folder.parent().unwrap_or(folder);
    fs::create_dir_all(root).at(root)?;
    let _lock = files::lock_folder(root)?;
    // Under the lock, any staging folder was left by a killed install.
    for path in files::sorted_entries(root)? {
        if files::name_of(&path).starts_with(STAGING_PREFIX) {
            let _ = fs::remove_dir_all(path);
        }
    }
    let staging = tempfile::TempDir::with_prefix_in(STAGING_PREFIX, root).at(root)?;
    change(staging.path())
}

fn swap_in(bundle: &SkillBundle, origin: &SkillOrigin, folder: &Path) -> Result<()> {
    staged(bundle, folder, |new| {
        origin.write(new)?;
        if folder.symlink_metadata().is_err() {
            return fs::rename(new, folder).at(folder);
        }
        if renameat_with(CWD, new, CWD, folder, RenameFlags::EXCHANGE).is_ok() {
            return Ok(());
        }
        // This file system cannot exchange two names in one step.
        let old = new.with_file_name("old");
        fs::rename(folder, &old).at(folder)?;
        fs::rename(new, folder)
            .inspect_err(|_| drop(fs::rename(&old, folder)))
            .at(folder)
    })
}
