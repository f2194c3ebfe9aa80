//! The id of a git commit, tree or blob.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Stored as 40 hex digits. The default, [`Oid::NONE`], is stored as an empty string.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Oid(pub [u8; 20]);

impl Oid {
    /// All zeros, which is git's own way to say "no object".
    pub const NONE: Self = Self([0; 20]);

    pub fn or(self, other: Self) -> Self {
        if self == Self::NONE { other } else { self }
    }
}

impl FromStr for Oid {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_hex = text.bytes().all(|byte| byte.is_ascii_hexdigit());
        ensure!(is_hex && text.len() == 40, "{text:?} is not an object id");
        let mut id = Self::NONE;
        for (place, byte) in id.0.iter_mut().enumerate() {
            *byte = u8::from_str_radix(&text[2 * place..][..2], 16)?;
        }
        Ok(id)
    }
}

impl fmt::Display for Oid {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // `pad` honours a precision, so that `{id:.7}` abbreviates it.
        out.pad(&self.0.map(|byte| format!("{byte:02x}")).concat())
    }
}

impl fmt::Debug for Oid {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl Serialize for Oid {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if *self == Self::NONE {
            return out.serialize_str("");
        }
        out.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Oid {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match String::deserialize(input)?.as_str() {
            "" => Ok(Self::NONE),
            text => text.parse().map_err(serde::de::Error::custom),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_precision_abbreviates_an_id() {
        let id = Oid([0xab; 20]);
        assert_eq!(format!("{id:.7}"), "abababa");
        assert_eq!(id.to_string(), "ab".repeat(20));
    }
}
