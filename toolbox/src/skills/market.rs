//! A skill market's HTTP API.

use std::time::Duration;

use base::files::read_at_most;
use base::json::{items, strings};
use base::text;
use executors::outcome::Backoff;
use reqwest::blocking::Client;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::{Host, Url};

use super::bundle::{self, SkillBundle};
use crate::error::{Error, ErrorKind, Result, bail, ensure, err};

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

/// What a download gives.
pub struct Download {
    pub bundle: SkillBundle,
    /// For a skill that is kept on GitHub, which has no version.
    pub commit: Option<String>,
}

/// The market's answer in place of a skill that is kept on GitHub.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Handoff {
    commit: String,
    path: String,
    archive_url: String,
}

pub struct Listing {
    pub version: Option<String>,
    pub reputation: Reputation,
}

impl Market {
    pub fn new(base: &str, token: Option<String>, backoff: Backoff) -> Result<Self> {
        let base = match Url::parse(base) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => url,
            _ => bail!("the market {base:?} is not an HTTP address; correct DRIVER_SKILL_MARKET"),
        };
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
            err!(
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
                    ensure!(
                        made < self.backoff.attempts,
                        Unavailable,
                        "{error}, in {made} attempts; check the connection and try again"
                    );
                }
                result => return result,
            }
            std::thread::sleep(wait.min(LONGEST_WAIT));
            made += 1;
            wait = wait.saturating_mul(2);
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
        let is_market = url.origin() == self.base.origin();
        let role = if is_market { "market" } else { "skill's host" };
        let host = format!("the {role} {}", url.origin().ascii_serialization());
        let unreachable = |error: anyhow::Error| {
            let cause = error.root_cause();
            err!(Unavailable, "{host} is unreachable ({cause})")
        };
        let mut request = self.client.get(url.clone()).timeout(time_limit);
        if is_market && let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let response = request.send().map_err(|error| unreachable(error.into()))?;
        let asked = response.headers().get("retry-after");
        let asked = asked.and_then(|it| it.to_str().ok()?.parse().ok());
        *wait = Duration::from_secs(asked.unwrap_or(0)).max(*wait);
        let status = response.status().as_u16();
        let answer = format!("{host} answered {} with HTTP {status}", url.path());
        match status {
            200..300 => read_at_most(response, limit_bytes).map_err(|error| match error.kind() {
                std::io::ErrorKind::FileTooLarge => {
                    err!(BudgetExceeded, "the answer of {host} {error}")
                }
                _ => unreachable(error.into()),
            }),
            408 | 429 | 500.. => bail!(Unavailable, "{answer}"),
            _ if !is_market => bail!("{answer}; try later, or install the skill by its git URL"),
            401 | 403 => bail!("{answer}; set CLAWHUB_TOKEN to a token that it accepts"),
            404 => bail!(NotFound, "{answer}; check the skill's name and version"),
            // Not `NotFound`, after which an install may go on to GitHub.
            _ => {
                let body = read_at_most(response, JSON_LIMIT_BYTES).unwrap_or_default();
                bail!("{answer}; {}", why_withheld(&body))
            }
        }
    }

    fn get_json(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Value> {
        let url = self.url(&[&["api", "v1"], path].concat(), query);
        let body = self.get(&url, JSON_LIMIT_BYTES, JSON_TIME_LIMIT)?;
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        ensure!(
            reply.is_object(),
            Unavailable,
            "the market's answer to {} is not a JSON object",
            url.path()
        );
        Ok(reply)
    }

    /// With no words to search for, the market's own list.
    pub fn search(&self, query: &str, limit: usize) -> Result<Vec<Value>> {
        let limit = limit.to_string();
        let filters = [
            ("q", query),
            ("limit", &limit),
            ("nonSuspiciousOnly", "true"),
        ];
        let (reply, key) = match query.trim() {
            "" => (self.get_json(&["skills"], &[("limit", &limit)])?, "items"),
            _ => (self.get_json(&["search"], &filters)?, "results"),
        };
        let rows = reply[key]
            .as_array()
            .ok_or_else(|| err!(Unavailable, "the market's answer has no list of `{key}`"))?;
        Ok(rows.iter().filter_map(|row| self.hit(row)).collect())
    }

    fn hit(&self, row: &Value) -> Option<Value> {
        let first = |pointers: &[&str]| {
            let mut values = pointers.iter().filter_map(|it| row.pointer(it));
            values.find(|it| !it.is_null())
        };
        let slug = row["slug"].as_str()?;
        let owner = first(&["/ownerHandle", "/owner/handle"]);
        let page = Vec::from_iter(owner.and_then(Value::as_str).into_iter().chain([slug]));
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
        let reputation = Reputation {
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
            reputation,
        })
    }

    pub fn download(&self, slug: &str, version: Option<&str>) -> Result<Download> {
        let (name, owner) = split_owner(slug);
        let mut query = vec![("slug", name)];
        query.extend(owner);
        query.extend(version.map(|it| ("version", it)));
        let url = self.url(&["api", "v1", "download"], &query);
        let get = |url| self.get(url, bundle::LIMIT_BYTES, DOWNLOAD_TIME_LIMIT);
        let body = get(&url)?;
        if !body.trim_ascii_start().starts_with(b"{") {
            let bundle = SkillBundle::from_zip(&body)?;
            return Ok(Download {
                bundle,
                commit: None,
            });
        }
        let unusable =
            |why: String| err!("the market gave neither {slug} nor its place on GitHub ({why})");
        let handoff: Handoff =
            serde_json::from_slice(&body).map_err(|it| unusable(it.to_string()))?;
        let archive = Url::parse(&handoff.archive_url).map_err(|it| unusable(it.to_string()))?;
        Ok(Download {
            bundle: SkillBundle::from_repository_zip(&get(&archive)?, &handoff.path)?,
            commit: Some(handoff.commit),
        })
    }
}

/// The publishers that share a name, or else the market's own words.
fn why_withheld(body: &[u8]) -> String {
    let reply: Value = serde_json::from_slice(body).unwrap_or_default();
    let names = text::list(
        items(&reply["matches"])
            .iter()
            .filter_map(|it| it["ref"].as_str()),
    );
    let said = text::one_line(&String::from_utf8_lossy(body), 300);
    if !names.is_empty() {
        format!("several publishers have that name, so choose one: {names}")
    } else if said.contains("ownerHandle") {
        "several publishers have that name, so give @OWNER/NAME".to_owned()
    } else {
        format!("it withholds that skill: {said}")
    }
}

/// The name in `OWNER/NAME`, and the part of a query that names its owner.
pub fn split_owner(slug: &str) -> (&str, Option<(&str, &str)>) {
    match slug.split_once('/') {
        Some((owner, name)) => (name, Some(("ownerHandle", owner))),
        None => (slug, None),
    }
}

/// A listing, a verification and a scan each flag malware in a different field.
fn refuse_malware(slug: &str, answer: &Value) -> Result<()> {
    let is_malware = answer["moderation"]["isMalwareBlocked"] == true
        || answer["moderation"]["verdict"] == "malicious"
        || answer["security"]["status"] == "malicious"
        || answer["security"]["verdict"] == "malicious"
        || strings(&answer["reasons"]).any(|reason| reason == "moderation.malware_blocked");
    ensure!(
        !is_malware,
        "the market calls {slug} malware, so it is not installed; do not use it"
    );
    Ok(())
}
