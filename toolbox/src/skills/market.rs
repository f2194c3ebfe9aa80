//! A skill market's HTTP API.

use std::io::Read;
use std::time::Duration;

use executors::outcome::Backoff;
use reqwest::blocking::Client;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::{Host, Url};

use super::bundle;
use crate::error::{Error, ErrorKind, Result, fault, require};

pub const NAME: &str = "clawhub";
const JSON_LIMIT_BYTES: u64 = 8 << 20;
const JSON_TIME_LIMIT: Duration = Duration::from_secs(20);
const DOWNLOAD_TIME_LIMIT: Duration = Duration::from_secs(120);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub struct Market {
    base: Url,
    token: Option<String>,
    backoff: Backoff,
    client: Client,
}

/// What the market said of a skill when it was installed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reputation {
    pub verified: bool,
    pub moderation_clean: bool,
    pub downloads: Option<u64>,
    pub stars: Option<u64>,
    /// Seconds since the epoch.
    pub updated_at: Option<f64>,
    pub license: Option<String>,
}

pub struct Listing {
    pub version: Option<String>,
    pub standing: Reputation,
}

impl Market {
    pub fn new(base: &str, token: Option<String>, backoff: Backoff) -> Result<Self> {
        let base = (Url::parse(base)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https")))
        .ok_or_else(|| {
            fault!(
                ValidationError,
                "the market {base:?} is not an HTTP address; correct DRIVER_SKILL_MARKET"
            )
        })?;
        let is_local = match base.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        let is_secure = base.scheme() == "https";
        #[expect(deprecated, reason = "the other provider needs cmake to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = Client::builder()
            .https_only(is_secure)
            .user_agent(concat!("driver/", env!("CARGO_PKG_VERSION")));
        if is_local {
            builder = builder.no_proxy();
        }
        if is_local && !is_secure {
            // Plain HTTP on loopback works on a machine that has no certificates.
            builder = builder.tls_certs_only([]);
        }
        let client = builder.build().map_err(|error| {
            fault!(
                ValidationError,
                "HTTPS cannot be set up ({:#}); install ca-certificates, or correct SSL_CERT_FILE",
                anyhow::Error::from(error)
            )
        })?;
        Ok(Self {
            base,
            token: if is_secure || is_local { token } else { None },
            backoff,
            client,
        })
    }

    fn url(&self, path: &[&str], query: &[(&str, &str)]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }

    /// Tries again, waiting longer each time, while the fault is one that may pass.
    fn get(&self, url: &Url, limit_bytes: u64, time_limit: Duration) -> Result<Vec<u8>> {
        let mut made = 1;
        let mut wait = self.backoff.first_wait;
        loop {
            match self.get_once(url, limit_bytes, time_limit, &mut wait) {
                Err(error) if error.kind == ErrorKind::Unavailable => {
                    require!(
                        made < self.backoff.attempts,
                        Unavailable,
                        "{error}, in {made} attempts; check the connection and try again"
                    );
                }
                result => return result,
            }
            std::thread::sleep(wait.min(LONGEST_WAIT));
            (made, wait) = (made + 1, wait.saturating_mul(2));
        }
    }

    /// Raises `wait` to what the market asks for.
    fn get_once(
        &self,
        url: &Url,
        limit_bytes: u64,
        time_limit: Duration,
        wait: &mut Duration,
    ) -> Result<Vec<u8>> {
        let market = self.base.origin().ascii_serialization();
        let unreachable = |error: anyhow::Error| {
            let cause = error.root_cause();
            fault!(Unavailable, "the market {market} is unreachable ({cause})")
        };
        let mut request = self.client.get(url.clone()).timeout(time_limit);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let response = request.send().map_err(|error| unreachable(error.into()))?;
        let asked = response
            .headers()
            .get("retry-after")
            .and_then(|it| it.to_str().ok()?.parse().ok());
        *wait = Duration::from_secs(asked.unwrap_or(0)).max(*wait);
        let status = response.status().as_u16();
        let (kind, advice) = match status {
            200..300 => {
                let mut body = Vec::new();
                let read = response.take(limit_bytes + 1).read_to_end(&mut body);
                read.map_err(|error| unreachable(error.into()))?;
                require!(
                    body.len() as u64 <= limit_bytes,
                    BudgetExceeded,
                    "the market {market} sent more than {limit_bytes} bytes"
                );
                return Ok(body);
            }
            408 | 429 | 500.. => (ErrorKind::Unavailable, ""),
            401 | 403 => (
                ErrorKind::ValidationError,
                "; set CLAWHUB_TOKEN to a token that it accepts",
            ),
            404 => (ErrorKind::NotFound, "; check the skill's name and version"),
            409 => (
                ErrorKind::ValidationError,
                "; several publishers have that name, so give OWNER/NAME",
            ),
            // Not `NotFound`, after which an install may go on to GitHub.
            _ => (ErrorKind::ValidationError, "; it withholds that skill"),
        };
        Err(Error::new(
            kind,
            format!(
                "the market {market} answered {} with HTTP {status}{advice}",
                url.path()
            ),
        ))
    }

    fn get_json(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Value> {
        let url = self.url(&[&["api", "v1"], path].concat(), query);
        let reply =
            serde_json::from_slice(&self.get(&url, JSON_LIMIT_BYTES, JSON_TIME_LIMIT)?).ok();
        reply.filter(Value::is_object).ok_or_else(|| {
            fault!(
                Unavailable,
                "the market's answer to {} is not a JSON object",
                url.path()
            )
        })
    }

    /// With no words to search for, the market's own list.
    pub fn search(&self, query: &str, limit: usize) -> Result<Vec<Value>> {
        let limit = limit.to_string();
        let (reply, key) = match query.trim() {
            "" => (self.get_json(&["skills"], &[("limit", &limit)])?, "items"),
            _ => (
                self.get_json(
                    &["search"],
                    &[
                        ("q", query),
                        ("limit", &limit),
                        ("nonSuspiciousOnly", "true"),
                    ],
                )?,
                "results",
            ),
        };
        let rows = reply[key]
            .as_array()
            .ok_or_else(|| fault!(Unavailable, "the market's answer has no list of `{key}`"))?;
        Ok(rows.iter().filter_map(|row| self.hit(row)).collect())
    }

    fn hit(&self, row: &Value) -> Option<Value> {
        let first = |pointers: &[&str]| {
            pointers
                .iter()
                .find_map(|it| row.pointer(it).filter(|it| !it.is_null()))
        };
        let slug = row["slug"].as_str()?;
        let owner = first(&["/ownerHandle", "/owner/handle"]);
        let page: Vec<&str> = owner
            .and_then(Value::as_str)
            .into_iter()
            .chain([slug])
            .collect();
        Some(json!({
            "slug": slug,
            "displayName": row["displayName"],
            "summary": row["summary"],
            "version": first(&["/version", "/latestVersion/version"]),
            "owner": owner,
            "score": row["score"],
            "verified": row["verified"],
            "downloads": first(&["/downloads", "/installs", "/stats/downloads"]),
            "stars": first(&["/stars", "/stats/stars"]),
            "updatedAt": row["updatedAt"],
            "category": row["category"],
            "source": NAME,
            "url": self.url(&page, &[]).as_str(),
        }))
    }

    /// What the market has at `path` below a skill.
    fn about(&self, slug: &str, path: &[&str], query: &[(&str, &str)]) -> Result<Value> {
        let (name, owner) = split_owner(slug);
        let query: Vec<_> = query.iter().copied().chain(owner).collect();
        self.get_json(&[&["skills", name], path].concat(), &query)
    }

    /// The market's verdict on a version, if it is not that of malware. The listing speaks only of
    /// the latest version. If the market cannot answer, nothing is installed.
    pub fn trust(&self, slug: &str, version: Option<&str>) -> Result<Value> {
        let which = version.map_or(("tag", "latest"), |it| ("version", it));
        let is_absent = |error: &Error| error.kind == ErrorKind::NotFound;
        let answer = match self.about(slug, &["verify"], &[which]) {
            Err(error) if is_absent(&error) => self.about(slug, &["scan"], &[which]),
            answer => answer,
        };
        let verdict = match answer {
            Err(error) if is_absent(&error) => {
                return Ok(json!({"ok": false, "error": error.message}));
            }
            answer => answer?,
        };
        refuse_malware(slug, &verdict)?;
        Ok(json!({
            "ok": verdict["ok"] == true,
            "decision": verdict["decision"],
            "reasons": verdict["reasons"],
            "security_status": verdict["security"]["status"],
            "publisher": verdict["publisherHandle"],
        }))
    }

    pub fn listing(&self, slug: &str) -> Result<Listing> {
        let reply = self.about(slug, &[], &[])?;
        let skill = &reply["skill"];
        let latest = &reply["latestVersion"];
        let moderation = &reply["moderation"];
        refuse_malware(slug, &reply)?;
        let text = |value: &Value| value.as_str().map(String::from);
        let standing = Reputation {
            verified: skill["verified"] == true,
            moderation_clean: moderation["verdict"] == "clean",
            downloads: skill["stats"]["downloads"].as_u64(),
            stars: skill["stats"]["stars"].as_u64(),
            updated_at: skill["updatedAt"]
                .as_f64()
                .map(|time| if time > 1e12 { time / 1000.0 } else { time }),
            license: text(&latest["license"]),
        };
        Ok(Listing {
            version: text(&latest["version"]),
            standing,
        })
    }

    pub fn download(&self, slug: &str, version: Option<&str>) -> Result<Vec<u8>> {
        let (name, owner) = split_owner(slug);
        let query: Vec<_> = [("slug", name)]
            .into_iter()
            .chain(owner)
            .chain(version.map(|it| ("version", it)))
            .collect();
        self.get(
            &self.url(&["api", "v1", "download"], &query),
            bundle::LIMIT_BYTES,
            DOWNLOAD_TIME_LIMIT,
        )
    }
}

/// The name in `OWNER/NAME`, and the part of a query that names its owner.
fn split_owner(slug: &str) -> (&str, Option<(&str, &str)>) {
    match slug.split_once('/') {
        Some((owner, name)) => (name, Some(("ownerHandle", owner))),
        None => (slug, None),
    }
}

/// A listing, a verification and a scan each flag malware in a different field.
fn refuse_malware(slug: &str, answer: &Value) -> Result<()> {
    let mut reasons = answer["reasons"].as_array().into_iter().flatten();
    let is_malware = answer["moderation"]["isMalwareBlocked"] == true
        || answer["moderation"]["verdict"] == "malicious"
        || answer["security"]["status"] == "malicious"
        || answer["security"]["verdict"] == "malicious"
        || reasons.any(|reason| reason == "moderation.malware_blocked");
    require!(
        !is_malware,
        ValidationError,
        "the market calls {slug} malware, so it is not installed; do not use it"
    );
    Ok(())
}
