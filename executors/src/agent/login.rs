//! What can be told of a CLI's login without starting it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// What a session of the CLI would find.
pub(super) struct Surroundings {
    pub variables: BTreeMap<String, String>,
    /// The project's folder.
    pub root: PathBuf,
}

pub(super) enum Login {
    /// Nothing stands in for a stored login, so the CLI's own check decides.
    Stored,
    /// Another provider may be set up, which needs no login.
    Unknown,
    /// With the reason.
    Unusable(&'static str),
}

impl Surroundings {
    pub fn var(&self, name: &str) -> Option<&str> {
        let value = self.variables.get(name);
        value.map(String::as_str).filter(|it| !it.is_empty())
    }

    /// The folder that a variable names, else `usual` in the home folder.
    pub fn folder(&self, variable: &str, usual: &str) -> PathBuf {
        let home = Path::new(self.var("HOME").unwrap_or("/"));
        self.var(variable).map_or(home.join(usual), PathBuf::from)
    }
}

/// Empty for a file that cannot be read.
pub(super) fn text_of(path: &Path) -> String {
    let bytes = std::fs::read(path).unwrap_or_default();
    base::encoding::decode_lossy(&bytes).into_owned()
}
