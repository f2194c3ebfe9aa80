//! What a skill's `SKILL.md` says about it.

use base::json::strings;
use executors::process::find_program;
use serde::Deserialize;
use serde_json::Value;

use super::bundle::{MANIFEST, SkillBundle};
use crate::text;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct SkillManifest {
    pub description: Option<String>,
    pub version: Option<String>,
    pub license: Option<String>,
    /// The script that runs when none is named.
    pub entry: Option<String>,
    requires: Value,
    metadata: Value,
    capabilities: Value,
    /// Why the header says nothing, if it cannot be read.
    #[serde(skip)]
    pub problem: Option<String>,
}

impl SkillManifest {
    /// Agent CLIs accept headers that are not quite YAML, so that is no reason to refuse a skill.
    pub fn of(bundle: &SkillBundle) -> Self {
        let read = || {
            let bytes = bundle.get(MANIFEST).map_or(&[][..], |file| &file.content);
            let content =
                base::encoding::decode(bytes).map_err(|error| format!("{MANIFEST}: {error}"))?;
            let content = base::text::unix_line_ends(&content);
            let (header, _) = text::front_matter(&content).unwrap_or_default();
            text::yaml_header(header)
                .map_err(|why| format!("the header of {MANIFEST} is not valid YAML ({why})"))
        };
        read().unwrap_or_else(|problem| Self {
            problem: Some(problem),
            ..Self::default()
        })
    }

    /// Markets keep requirements under their own name in `metadata`.
    fn required(&self, what: &str) -> Vec<&str> {
        let nested = ["openclaw", "clawdbot"].map(|market| &self.metadata[market]["requires"]);
        let all = [&self.requires].into_iter().chain(nested);
        all.flat_map(|it| strings(&it[what])).collect()
    }

    pub fn missing_programs(&self) -> Vec<&str> {
        let mut programs = self.required("bins");
        programs.retain(|name| find_program(name).is_none());
        programs
    }

    /// What it declares that it does, or else what its requirements suggest.
    pub fn capabilities(&self) -> Vec<&str> {
        let declared: Vec<&str> = strings(&self.capabilities).collect();
        if !declared.is_empty() {
            return declared;
        }
        let programs = self.required("bins");
        let needs = |any_of: &str| any_of.split(' ').any(|it| programs.contains(&it));
        let network = !self.required("env").is_empty() || needs("git curl wget");
        let exec = needs("docker bash sh powershell node python python3");
        let mut inferred = Vec::from_iter(network.then_some("network"));
        inferred.extend(exec.then_some("exec"));
        inferred.push("filesystem");
        inferred
    }
}
