//! Where an installed skill came from, and the hash that pins its content.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::bundle::ORIGIN_FILE;
use super::market::{Reputation, split_owner};
use crate::error::{Result, ensure, err};
use crate::files;

/// What other installers of the same market read and write.
const MARKET_FILE: &str = ".clawhub/origin.json";
const FORMAT_VERSION: u32 = 1;
const LIMIT_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Source {
    /// A folder or a ZIP file.
    Local { path: PathBuf },
    Git {
        url: String,
        reference: Option<String>,
        folder: Option<String>,
    },
    /// With `version` if the user asked for that one.
    Market {
        registry: String,
        slug: String,
        version: Option<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SkillOrigin {
    format_version: u32,
    pub source: Source,
    /// The market's version, or the commit.
    pub version: Option<String>,
    /// `None` for a skill that another program installed.
    pub sha256: Option<String>,
    /// The user named the hash, so an update leaves the skill alone.
    #[serde(default)]
    pub held: bool,
    #[serde(default, rename = "standing")]
    pub reputation: Reputation,
    /// The market's verdict, for the reply to an install.
    #[serde(skip)]
    pub trust: Value,
}

#[derive(Deserialize)]
struct MarketOrigin {
    slug: String,
    #[serde(rename = "ownerHandle")]
    owner: Option<String>,
    /// The market's own installer has the skill's version here, and its format's in `version`.
    #[serde(rename = "installedVersion")]
    installed_version: Option<String>,
    #[serde(default)]
    version: Value,
    registry: String,
}

impl Source {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Local { .. } => "local",
            Self::Git { .. } => "git",
            Self::Market { .. } => super::market::NAME,
        }
    }

    /// Two publishers may have one name in a market. With no publisher, a name stands for either.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let owner = |source: &Self| match source {
            Self::Market { slug, .. } => Some(split_owner(slug).1?.1.to_lowercase()),
            _ => None,
        };
        self.address() == other.address()
            && owner(self).zip(owner(other)).is_none_or(|(a, b)| a == b)
    }

    pub fn address(&self) -> String {
        match self {
            Self::Local { path } => path.display().to_string(),
            Self::Git { url, .. } => url.clone(),
            Self::Market { registry, .. } => registry.clone(),
        }
    }
}

impl SkillOrigin {
    pub fn new(source: Source) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            source,
            version: None,
            sha256: None,
            held: false,
            reputation: Reputation::default(),
            trust: Value::Null,
        }
    }

    /// `None` for a skill that was written or exported in place.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let files = [ORIGIN_FILE, MARKET_FILE].map(|name| folder.join(name));
        let Some(file) = files.into_iter().find(|it| it.exists()) else {
            return Ok(None);
        };
        let text = files::read_text(&file, LIMIT_BYTES)?;
        let shown = file.display();
        let damaged = |error| err!("{shown}: {error}; install the skill again");
        if file.ends_with(MARKET_FILE) {
            let stored: MarketOrigin = serde_json::from_str(&text).map_err(damaged)?;
            let mut origin = Self::new(Source::Market {
                registry: stored.registry,
                slug: Vec::from_iter(stored.owner.into_iter().chain([stored.slug])).join("/"),
                version: None,
            });
            origin.version = stored
                .installed_version
                .or(stored.version.as_str().map(String::from));
            return Ok(Some(origin));
        }
        let origin: Self = serde_json::from_str(&text).map_err(damaged)?;
        ensure!(
            origin.format_version == FORMAT_VERSION,
            "{shown} has a newer format; upgrade the driver"
        );
        Ok(Some(origin))
    }

    /// For a skill from a market, the content of that market's own file.
    pub fn market_record(&self) -> Option<Value> {
        let Source::Market { registry, slug, .. } = &self.source else {
            return None;
        };
        let market = self.source.label();
        Some(json!({"slug": slug, "version": self.version, "market": market, "registry": registry}))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        if let Some(record) = self.market_record() {
            files::replace(&folder.join(MARKET_FILE), record.to_string())?;
        }
        let text = serde_json::to_string_pretty(self).map_err(|error| err!("{error}"))?;
        files::replace(&folder.join(ORIGIN_FILE), text + "\n")
    }
}
