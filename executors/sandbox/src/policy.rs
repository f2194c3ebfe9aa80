//! What a sandbox may reach, and the variables that send its programs to the proxy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::allow::HostRule;

/// Above the range from which Linux picks free ports, so it is never a unit's `PORT`.
pub(super) const PROXY_ADDRESS: &str = "127.0.0.1:61128";

/// The default reaches nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NetworkPolicy {
    /// The engine's default network, with no filter.
    pub open: bool,
    /// An entry on loopback means the host's loopback, in an open network too.
    pub allow: Vec<HostRule>,
}

impl NetworkPolicy {
    /// The variables that send a sandbox's programs to the proxy.
    pub(super) fn variables(&self) -> Vec<(String, String)> {
        if !self.is_filtered() {
            return Vec::new();
        }
        let proxy = format!("http://{PROXY_ADDRESS}");
        let mut variables = vec![("NODE_USE_ENV_PROXY".to_owned(), "1".to_owned())];
        for (name, value) in [
            ("http_proxy", &*proxy),
            ("https_proxy", &*proxy),
            ("no_proxy", "localhost,127.0.0.1,::1"),
        ] {
            variables.push((name.to_owned(), value.to_owned()));
            variables.push((name.to_uppercase(), value.to_owned()));
        }
        variables
    }

    /// The engine's name for the network.
    pub(super) fn mode(&self) -> &'static str {
        if self.open { "bridge" } else { "none" }
    }

    fn is_filtered(&self) -> bool {
        !self.open && !self.allow.is_empty()
    }

    /// Where the relay listens, each address once.
    pub(super) fn listeners(&self) -> Vec<String> {
        let forwarded: BTreeMap<_, _> = (self.allow.iter())
            .flat_map(HostRule::loopback_targets)
            .map(|target| (target.loopback(), target.to_string()))
            .collect();
        let proxy = self.is_filtered().then(|| PROXY_ADDRESS.to_owned());
        forwarded.into_values().chain(proxy).collect()
    }
}
