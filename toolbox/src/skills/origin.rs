//! Where an installed skill came from, and the hash that pins its content.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::bundle::ORIGIN_FILE;
use super::market::Reputation;
use crate::error::{Result, fault, require};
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
pub struct Origin {
    format_version: u32,
    pub source: Source,
    /// The market's version, or the commit.
    pub version: Option<String>,
    /// `None` for a skill that another program installed.
    pub sha256: Option<String>,
    /// The user named the hash, so an update leaves the skill alone.
    #[serde(default)]
    pub held: bool,
    #[serde(default)]
    pub standing: Reputation,
    /// The market's verdict, for the reply to an install.
    #[serde(skip)]
    pub trust: Value,
}

#[derive(Deserialize)]
struct MarketOrigin {
    slug: String,
    version: Option<String>,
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

    pub fn address(&self) -> String {
        match self {
            Self::Local { path } => path.display().to_string(),
            Self::Git { url: address, .. }
            | Self::Market {
                registry: address, ..
            } => address.clone(),
        }
    }
}

impl Origin {
    pub fn new(source: Source, version: Option<String>, sha256: Option<String>) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            source,
            version,
            sha256,
            held: false,
            standing: Reputation::default(),
            trust: Value::Null,
        }
    }

    /// `None` for a skill that was written or exported in place.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let Some(file) = [ORIGIN_FILE, MARKET_FILE]
            .map(|name| folder.join(name))
            .into_iter()
            .find(|it| it.exists())
        else {
            return Ok(None);
        };
        let text = files::read_text(&file, LIMIT_BYTES)?;
        let shown = file.display();
        let damaged = |error| fault!(ValidationError, "{shown}: {error}; install the skill again");
        if file.ends_with(MARKET_FILE) {
            let MarketOrigin {
                slug,
                version,
                registry,
            } = serde_json::from_str(&text).map_err(damaged)?;
            return Ok(Some(Self::new(
                Source::Market {
                    registry,
                    slug,
                    version: None,
                },
                version,
                None,
            )));
        }
        let origin: Self = serde_json::from_str(&text).map_err(damaged)?;
        require!(
            origin.format_version == FORMAT_VERSION,
            ValidationError,
            "{shown} has a newer format; upgrade the driver"
        );
        Ok(Some(origin))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        if let Source::Market { registry, slug, .. } = &self.source {
            let origin = json!({"slug": slug, "version": self.version, "market": self.source.label(), "registry": registry});
            files::replace(&folder.join(MARKET_FILE), origin.to_string())?;
        }
        let text = serde_json::to_string_pretty(self)
            .map_err(|error| fault!(ValidationError, "{error}"))?;
        files::replace(&folder.join(ORIGIN_FILE), text + "\n")
    }
}
