//! What a skill's `SKILL.md` says about it.

use executors::process::find_program;
use serde::Deserialize;
use serde_json::Value;

use super::bundle::{Bundle, MANIFEST};
use crate::text;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Manifest {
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

fn words(value: &Value) -> impl Iterator<Item = &str> {
    let items = value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str)
}

impl Manifest {
    /// Agent CLIs accept headers that are not quite YAML, so that is no reason to refuse a skill.
    pub fn of(bundle: &Bundle) -> Self {
        let content = bundle
            .get(MANIFEST)
            .map(|file| text::with_plain_line_ends(&base::encoding::decode_lossy(&file.content)));
        let header = content
            .as_deref()
            .and_then(text::front_matter)
            .map_or("", |(header, _)| header);
        text::yaml_header(header).unwrap_or_else(|why| Self {
            problem: Some(format!(
                "the header of {MANIFEST} is not valid YAML ({why})"
            )),
            ..Self::default()
        })
    }

    /// Markets keep requirements under their own name in `metadata`.
    fn required(&self, what: &str) -> Vec<&str> {
        let nested = ["openclaw", "clawdbot"].map(|market| &self.metadata[market]["requires"]);
        [&self.requires]
            .into_iter()
            .chain(nested)
            .flat_map(|it| words(&it[what]))
            .collect()
    }

    pub fn missing_programs(&self) -> Vec<&str> {
        self.required("bins")
            .into_iter()
            .filter(|name| find_program(name).is_none())
            .collect()
    }

    /// What it declares that it does, or else what its requirements suggest.
    pub fn capabilities(&self) -> Vec<&str> {
        let declared: Vec<&str> = words(&self.capabilities).collect();
        if !declared.is_empty() {
            return declared;
        }
        let needs =
            |programs: &[&str]| self.required("bins").iter().any(|it| programs.contains(it));
        let network = !self.required("env").is_empty() || needs(&["git", "curl", "wget"]);
        let exec = needs(&[
            "docker",
            "bash",
            "sh",
            "powershell",
            "node",
            "python",
            "python3",
        ]);
        let all = [("network", network), ("exec", exec), ("filesystem", true)];
        all.into_iter()
            .filter_map(|(name, has)| has.then_some(name))
            .collect()
    }
}
