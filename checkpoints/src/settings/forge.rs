//! The setting `forge`.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What is left out is read from the remote's address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ForgeSettings {
    pub kind: Option<ForgeKind>,
    pub url: Option<String>,
    pub repository: Option<String>,
    /// The branch that pull requests are to be merged into.
    pub base: Option<String>,
    /// How often a pull request's reviews and red checks are taken in.
    pub max_rounds: u32,
}

impl Default for ForgeSettings {
    fn default() -> Self {
        Self {
            kind: None,
            url: None,
            repository: None,
            base: None,
            max_rounds: 10,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ForgeKind {
    GitHub,
    GitLab,
    #[serde(alias = "forgejo")]
    Gitea,
}

impl ForgeKind {
    pub const ALL: [Self; 3] = [Self::GitHub, Self::GitLab, Self::Gitea];

    /// The variables that may hold its token, in the order in which they are tried.
    pub fn token_variables(self) -> &'static [&'static str] {
        match self {
            Self::GitHub => &[
                "GH_TOKEN",
                "GITHUB_TOKEN",
                "GH_ENTERPRISE_TOKEN",
                "GITHUB_ENTERPRISE_TOKEN",
            ],
            Self::GitLab => &["GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN"],
            Self::Gitea => &["GITEA_TOKEN", "FORGEJO_TOKEN"],
        }
    }
}

impl fmt::Display for ForgeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
