//! How a unit is done when no agent does it, and where it runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Code {
    pub lang: String,
    pub source: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Browser {
    /// A command that serves the site while the actions run.
    pub serve: Option<String>,
    /// Objects of one key each, which the browser executor interprets.
    pub actions: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Skill {
    pub name: String,
    /// One of its scripts, if it has several.
    pub entry: Option<String>,
    #[serde(default)]
    pub args: serde_json::Map<String, Value>,
}

/// The value of a `sandbox` key: `false` opts out of a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum SandboxChoice {
    #[serde(with = "only_false")]
    Off,
    On(Box<Sandbox>),
}

impl SandboxChoice {
    pub fn sandbox(&self) -> Option<&Sandbox> {
        match self {
            Self::Off => None,
            Self::On(sandbox) => Some(sandbox),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sandbox {
    pub image: Image,
    /// `None` leaves the choice to the executor.
    pub network: Option<Network>,
    pub memory: Option<Memory>,
    pub cpus: Option<f64>,
    pub pids: Option<u32>,
    #[serde(default)]
    pub env: Env,
    /// The path in the container of each named volume.
    #[serde(default)]
    pub caches: BTreeMap<String, String>,
}

impl Sandbox {
    /// A sandbox of the named image, with nothing else set.
    pub fn new(image: impl Into<String>) -> Self {
        Self {
            image: Image::Name(image.into()),
            network: None,
            memory: None,
            cpus: None,
            pids: None,
            env: Env::default(),
            caches: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Image {
    Name(String),
    Build(Dockerfile),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dockerfile {
    pub dockerfile: String,
    pub context: Option<String>,
    #[serde(default)]
    pub args: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Network {
    Enabled(bool),
    Allow { allow: Vec<String> },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Env {
    /// Names whose values come from the driver's own environment.
    Pass(Vec<String>),
    Set(BTreeMap<String, String>),
}

impl Default for Env {
    fn default() -> Self {
        Self::Pass(Vec::new())
    }
}

/// A number of bytes, written as a number or as Docker does: `512m`, `1.5g`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Memory(pub u64);

impl std::str::FromStr for Memory {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        let number = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let shift = match &lower[number.len()..] {
            "" | "b" => Some(0),
            "k" | "kb" | "ki" | "kib" => Some(10),
            "m" | "mb" | "mi" | "mib" => Some(20),
            "g" | "gb" | "gi" | "gib" => Some(30),
            "t" | "tb" | "ti" | "tib" => Some(40),
            _ => None,
        };
        match (number.trim_end().parse::<f64>(), shift) {
            (Ok(amount), Some(shift)) if amount > 0.0 => {
                Ok(Self((amount * (1u64 << shift) as f64).ceil() as u64))
            }
            _ => Err(format!("{text:?} is not a size such as 512m or 2g")),
        }
    }
}

impl TryFrom<Value> for Memory {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::String(text) => text.parse(),
            other => (other.as_u64().map(Self)).ok_or_else(|| format!("{other} is not a size")),
        }
    }
}

mod only_false {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bool(false)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(), D::Error> {
        if bool::deserialize(deserializer)? {
            Err(D::Error::custom("a sandbox needs an image"))
        } else {
            Ok(())
        }
    }
}

/// Reads a blank command as none: it would succeed in a shell, so it must never count as a check.
pub(crate) fn command<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.filter(|text| !text.trim().is_empty()))
}
