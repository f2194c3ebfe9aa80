//! Finding and reading `driver.json`.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Settings;
use crate::globs::{GLOB_FIX, bad_globs};
use crate::problem::{Kind, Problems, RawProblem};
use crate::read::{self, Parsed};
use crate::schema::Schema;

pub const FILE_NAME: &str = "driver.json";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SettingsFile {
    /// `None` when there is no file, and the settings are the defaults.
    pub path: Option<PathBuf>,
    pub settings: Settings,
}

impl SettingsFile {
    /// Reads `explicit`, else the file beside the job, else the one at the repository's root.
    pub fn discover(
        explicit: Option<&Path>,
        job: &Path,
        root: Option<&Path>,
        schema: &Schema,
    ) -> Result<Self, Problems> {
        let usual = [
            Some(job.with_file_name(FILE_NAME)),
            root.map(|root| root.join(FILE_NAME)),
        ];
        // A dangling link counts as found, so that it is reported and the defaults are not used in silence.
        let found = || {
            usual
                .into_iter()
                .flatten()
                .find(|path| path != job && path.symlink_metadata().is_ok())
        };
        match explicit.map(Path::to_owned).or_else(found) {
            Some(path) => Self::load(&path, schema),
            None => Ok(Self::default()),
        }
    }

    /// `schema` is made by [`Schema::settings`], from the names of the agent CLIs.
    pub fn load(path: &Path, schema: &Schema) -> Result<Self, Problems> {
        let Parsed {
            source,
            mut document,
            mut faults,
        } = read::parse(path, read::read_bytes(path)?, schema)?;
        for map in ["/agents", "/roles", "/prices"] {
            if let Some(Value::Object(entries)) = document.pointer_mut(map) {
                entries.retain(|key, _| !key.starts_with('_'));
            }
        }
        let settings: Settings = read::typed(&document, &[]).unwrap_or_else(|fault| {
            if faults.is_empty() {
                faults.push(fault);
            }
            Settings::default()
        });
        for (key, globs) in [
            ("protect", settings.protect.as_slice()),
            ("tests", settings.tests.as_deref().unwrap_or_default()),
            ("tests_report", settings.tests_report.as_slice()),
        ] {
            faults.extend(bad_globs(globs).map(|(place, why)| {
                let message = format!("\"{key}\" has {why}");
                RawProblem::at(Kind::Schema, &[key, &place.to_string()], message, GLOB_FIX)
            }));
        }
        for glob in settings.regenerate.keys() {
            faults.extend(bad_globs(std::slice::from_ref(glob)).map(|(_, why)| {
                let message = format!("\"regenerate\" has {why}");
                RawProblem::at(Kind::Schema, &["regenerate", glob], message, GLOB_FIX)
            }));
        }
        for (name, agent) in &settings.agents {
            for (key, pattern) in [
                ("limit_pattern", &agent.limit_pattern),
                ("refused_pattern", &agent.refused_pattern),
            ] {
                let why = match pattern.as_deref().map(regex::Regex::new) {
                    Some(Err(error)) => error.to_string(),
                    Some(Ok(regex)) if regex.is_match("") => "it matches every line".into(),
                    _ => continue,
                };
                let why = why.rsplit("error: ").next().unwrap_or_default();
                let message = format!("\"{key}\" cannot be used: {why}");
                let fix = "give a regular expression, such as \"quota|status=429\"";
                faults.push(RawProblem::at(
                    Kind::Schema,
                    &["agents", name, key],
                    message,
                    fix,
                ));
            }
        }
        for (name, value) in &settings.env {
            let has_nul = value.as_ref().is_some_and(|value| value.contains('\0'));
            if name.is_empty() || name.contains(['=', '\0']) || has_nul {
                let message = format!("\"env\" cannot set the variable {name:?}");
                let fix = "give a name without \"=\", and a value without a NUL character";
                faults.push(RawProblem::at(Kind::Schema, &["env", name], message, fix));
            }
        }
        source.locate(faults).into_result()?;
        Ok(Self {
            path: Some(path.to_owned()),
            settings,
        })
    }
}
