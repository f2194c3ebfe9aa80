//! The entries of `network.allow`, and what each one lets through.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use executors::outcome::Fault;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

/// What an entry with no port stands for.
const WEB_PORTS: [u16; 2] = [80, 443];

/// A host and a port that a sandbox asks for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Target {
    pub host: Host,
    pub port: u16,
}

impl Target {
    /// Reads `host:port`.
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = split_port(text)?;
        Some(Self {
            host: parse_host(host)?,
            port: port?,
        })
    }

    pub fn of_url(url: &Url) -> Option<Self> {
        Some(Self {
            host: parse_host(url.host_str()?)?,
            port: url.port_or_known_default()?,
        })
    }

    /// The address, if the target says by itself that it is on loopback.
    pub fn loopback(&self) -> Option<SocketAddr> {
        let address = match &self.host {
            Host::Domain(name) if name == "localhost" => Ipv4Addr::LOCALHOST.into(),
            Host::Domain(_) => return None,
            Host::Ipv4(address) => IpAddr::from(*address),
            Host::Ipv6(address) => IpAddr::from(*address),
        };
        address
            .is_loopback()
            .then_some(SocketAddr::new(address, self.port))
    }

    /// Whether the target may lead to `address`. Whoever controls a name can point it at this
    /// machine or at a cloud's metadata service, so those must be allowed by their address.
    pub fn may_resolve_to(&self, address: IpAddr) -> bool {
        if !matches!(self.host, Host::Domain(_)) || self.loopback().is_some() {
            return true;
        }
        match address.to_canonical() {
            IpAddr::V4(v4) => !(v4.is_loopback() || v4.is_link_local() || v4.is_unspecified()),
            IpAddr::V6(v6) => {
                !(v6.is_loopback() || v6.is_unicast_link_local() || v6.is_unspecified())
            }
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// One entry: `host`, `host:port`, `*.suffix` or `*.suffix:port`. A URL stands for its host and
/// port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostRule {
    host: Host,
    subdomains: bool,
    port: Option<u16>,
}

impl HostRule {
    pub(super) fn allows(&self, target: &Target) -> bool {
        let host_fits = match (&self.host, &target.host) {
            (Host::Domain(suffix), Host::Domain(name)) if self.subdomains => name
                .strip_suffix(suffix)
                .is_some_and(|rest| rest.ends_with('.')),
            (allowed, asked) => allowed == asked,
        };
        host_fits && self.ports().contains(&target.port)
    }

    /// The ports of the host's loopback that this entry opens.
    pub(super) fn loopback_targets(&self) -> impl Iterator<Item = Target> {
        let targets = self.ports().iter().map(|&port| Target {
            host: self.host.clone(),
            port,
        });
        targets.filter(|target| !self.subdomains && target.loopback().is_some())
    }

    fn ports(&self) -> &[u16] {
        (self.port.as_ref()).map_or(&WEB_PORTS, std::slice::from_ref)
    }

    fn parse(text: &str) -> Option<Self> {
        if text.contains("://") {
            return Self::parse(&Target::of_url(&text.parse().ok()?)?.to_string());
        }
        let (host, port) = split_port(text)?;
        let suffix = host.strip_prefix("*.");
        let host = parse_host(suffix.unwrap_or(host))?;
        let subdomains = suffix.is_some();
        (!subdomains || matches!(host, Host::Domain(_))).then_some(Self {
            host,
            subdomains,
            port,
        })
    }
}

impl FromStr for HostRule {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        Self::parse(text).ok_or_else(|| {
            Fault::bad_call(
                format!("{text:?} is not a host that `network.allow` can hold."),
                "Write it as `example.com`, `example.com:8443` or `*.example.com`.",
            )
        })
    }
}

impl TryFrom<String> for HostRule {
    type Error = Fault;

    fn try_from(text: String) -> Result<Self, Fault> {
        text.parse()
    }
}

impl From<HostRule> for String {
    fn from(rule: HostRule) -> Self {
        let star = if rule.subdomains { "*." } else { "" };
        match rule.port {
            Some(port) => format!("{star}{}:{port}", rule.host),
            None => format!("{star}{}", rule.host),
        }
    }
}

fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => {
            Some((host, Some(port.parse().ok().filter(|&port| port != 0)?)))
        }
        _ => Some((text, None)),
    }
}

/// Gives every spelling of a host one form, so that what is compared is what is dialled.
fn parse_host(text: &str) -> Option<Host> {
    let host = Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()?;
    let is_label = |label: &str| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        !label.is_empty() && label.bytes().all(is_plain)
    };
    match &host {
        Host::Domain(name) if !name.split('.').all(is_label) => None,
        _ => Some(host),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_lets_through_its_host_and_port_alone() {
        for (entry, target, expected) in [
            ("api.example", "api.example:443", true),
            ("api.example", "API.Example.:80", true),
            ("api.example", "api.example:22", false),
            ("api.example", "x.api.example:443", false),
            ("api.example", "api.example.other.example:443", false),
            ("api.example:8443", "api.example:8443", true),
            ("api.example:8443", "api.example:443", false),
            ("*.api.example", "a.b.api.example:443", true),
            ("*.api.example", "api.example:443", false),
            ("*.api.example", "myapi.example:443", false),
            ("https://api.example/v1", "api.example:443", true),
            ("https://api.example/v1", "api.example:80", false),
            ("http://127.0.0.1:4000", "127.0.0.1:4000", true),
            ("http://127.0.0.1:4000", "127.0.0.1:4001", false),
            ("[::1]:4000", "[0::1]:4000", true),
            ("[::1]", "[::1]:443", true),
        ] {
            let rule: HostRule = entry.parse().unwrap();
            let allowed = rule.allows(&Target::parse(target).unwrap());
            assert_eq!(allowed, expected, "{entry} and {target}");
            assert_eq!(String::from(rule.clone()).parse(), Ok(rule));
        }
    }

    #[test]
    fn malformed_entries_are_refused() {
        for entry in [
            "",
            "*",
            "*.",
            "a.*.b",
            "a b",
            "a/b",
            "a:",
            "a:0",
            "a:65536",
            "u@a",
            "a..b",
            "::1",
            "*.192.0.2.1",
            "file:///a",
        ] {
            assert!(entry.parse::<HostRule>().is_err(), "{entry:?}");
        }
    }

    #[test]
    fn a_name_may_not_lead_back_to_this_machine() {
        for (target, address, expected) in [
            ("api.example:443", "192.0.2.1", true),
            ("api.example:443", "127.0.0.1", false),
            ("api.example:443", "::ffff:127.0.0.1", false),
            ("api.example:443", "0.0.0.0", false),
            ("api.example:443", "169.254.1.1", false),
            ("api.example:443", "fe80::1", false),
            ("localhost:443", "::1", true),
            ("127.0.0.1:443", "127.0.0.1", true),
        ] {
            let target = Target::parse(target).unwrap();
            let allowed = target.may_resolve_to(address.parse().unwrap());
            assert_eq!(allowed, expected, "{target} and {address}");
        }
    }
}
