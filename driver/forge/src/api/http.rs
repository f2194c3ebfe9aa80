//! Calls to a forge: the token, pages, redirects, rate limits, and what each failure means.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use base::cancel::Cancel;
use base::exit::Refusal;
use base::{clock, terminal, text};
use checkpoints::settings::ForgeKind;
use parking_lot::Mutex;
use reqwest::blocking::Client;
use reqwest::header::HeaderMap;
use reqwest::{Method, redirect};
use serde_json::Value;
use url::{Host, Url};

use crate::address::Address;
use crate::token::Token;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const MOST_BYTES: u64 = 64 << 20;
const MOST_PAGES: usize = 200;
/// Redirects, new tokens and waits for a rate limit, together.
const MOST_TRIES: u32 = 6;
/// No status of HTTP. It stands for the errors of a GraphQL call, which come with the status 200.
pub const REFUSED: u16 = 0;
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);
/// GitHub asks for a minute if it names no time, doubled at each try, and for a second between writes.
const USUAL_WAIT: Duration = Duration::from_secs(60);
const BETWEEN_WRITES: Duration = Duration::from_secs(1);

/// A call that failed.
#[derive(Debug, thiserror::Error)]
#[error("{refusal}")]
pub struct Fault {
    pub refusal: Box<Refusal>,
    /// `None` if no answer came.
    pub status: Option<u16>,
    /// The rate limit lasts so long yet.
    pub wait: Option<Duration>,
}

impl Fault {
    /// Whether the same call may work later. A write that fails like this may have taken effect.
    pub fn may_pass(&self) -> bool {
        self.wait.is_some() || self.status.is_none_or(|status| status >= 500)
    }

    /// `None` in place of a failure with one of these statuses.
    pub fn unless<T>(statuses: &[u16], result: Result<T>) -> Result<Option<T>> {
        let is_listed =
            |it: &Self| it.wait.is_none() && it.status.is_some_and(|it| statuses.contains(&it));
        match result {
            Err(error) if error.downcast_ref().is_some_and(is_listed) => Ok(None),
            other => other.map(Some),
        }
    }
}

/// Sleeps, unless the run is stopped first.
pub fn pause(time: Duration, cancel: &Cancel) -> Result<()> {
    let began = Instant::now();
    while let Some(left) = time.checked_sub(began.elapsed()) {
        cancel.check()?;
        std::thread::sleep(left.min(Duration::from_millis(50)));
    }
    Ok(())
}

struct Reply {
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Reply {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn message(&self) -> String {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let parts =
            ["message", "error", "error_description", "errors"].map(|key| match &body[key] {
                Value::Null => String::new(),
                Value::String(words) => words.clone(),
                other => other.to_string(),
            });
        text::one_line(&parts.join(" "), 600)
    }

    /// How long to wait after so many `tries`, if this says that a rate limit is reached.
    fn rate_limit(&self, tries: u32) -> Option<Duration> {
        let number = |name: &str| self.header(name)?.parse::<u64>().ok();
        let of_limit =
            |name| number(&format!("x-ratelimit-{name}")).or(number(&format!("ratelimit-{name}")));
        let asked = number("retry-after");
        let is_spent = of_limit("remaining") == Some(0);
        let says_so = || base::pattern!("(?i)rate[ _]limit").is_match(&self.message());
        let is_limit = || asked.is_some() || is_spent || says_so();
        if self.status != 429 && !(matches!(self.status, 403 | REFUSED) && is_limit()) {
            return None;
        }
        let reset = of_limit("reset").filter(|_| is_spent);
        let until_reset =
            reset.map(|at| at.saturating_sub(clock::now_ms() / 1000).saturating_add(1));
        let usual = USUAL_WAIT * 2_u32.pow(tries - 1);
        Some(asked.or(until_reset).map_or(usual, Duration::from_secs))
    }

    fn has_errors(&self) -> bool {
        serde_json::from_slice::<Value>(&self.body).is_ok_and(|it| it["errors"].get(0).is_some())
    }
}

pub struct Http {
    client: Client,
    kind: ForgeKind,
    host: String,
    token: Mutex<Token>,
    is_local: bool,
    cancel: Cancel,
    /// GitHub does not count a call whose answer has not changed, so that watching costs little.
    seen: Mutex<HashMap<Url, Arc<Reply>>>,
    last_write: Mutex<Option<Instant>>,
}

impl Http {
    pub fn new(address: &Address, token: Token, cancel: Cancel) -> Result<Self> {
        let is_local = match address.url.host() {
            Some(Host::Ipv4(ip)) => ip.is_loopback(),
            Some(Host::Ipv6(ip)) => ip.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        let is_secure = address.url.scheme() == "https";
        #[expect(deprecated, reason = "the other provider needs cmake to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = Client::builder()
            .https_only(is_secure)
            // reqwest would turn a redirected POST into a GET, which would seem to have worked.
            .redirect(redirect::Policy::none())
            .timeout(TIME_LIMIT)
            .user_agent(concat!("driver/", env!("CARGO_PKG_VERSION")));
        if is_local {
            builder = builder.no_proxy();
        }
        if is_local && !is_secure {
            builder = builder.tls_certs_only([]);
        }
        Ok(Self {
            client: builder.build().context(
                "HTTPS cannot be set up; install ca-certificates, or correct SSL_CERT_FILE",
            )?,
            kind: address.kind,
            host: address.host().to_owned(),
            token: Mutex::new(token),
            is_local,
            cancel,
            seen: Mutex::default(),
            last_write: Mutex::default(),
        })
    }

    pub fn get(&self, url: &str) -> Result<Value> {
        self.json(&*self.call(Method::GET, url, None)?)
    }

    /// `None` for a log that has expired, or that the token may not read.
    pub fn log(&self, url: &str) -> Result<Option<String>> {
        let reply = Fault::unless(&[403, 404, 410], self.call(Method::GET, url, None))?;
        Ok(reply.map(|it| String::from_utf8_lossy(&it.body).into_owned()))
    }

    pub fn post(&self, url: &str, body: Value) -> Result<Value> {
        self.write(Method::POST, url, body)
    }

    pub fn write(&self, method: Method, url: &str, body: Value) -> Result<Value> {
        if self.kind == ForgeKind::GitHub && !self.is_local {
            let last = self.last_write.lock().replace(Instant::now());
            let left = last.map(|at| BETWEEN_WRITES.saturating_sub(at.elapsed()));
            pause(left.unwrap_or_default(), &self.cancel)?;
            *self.last_write.lock() = Some(Instant::now());
        }
        self.json(&*self.call(method, url, Some(&body))?)
    }

    /// The `data` of a GraphQL call.
    pub fn graphql(&self, url: &str, query: &str, variables: Value) -> Result<Value> {
        let body = serde_json::json!({"query": query, "variables": variables});
        let answer = self.json(&*self.call(Method::POST, url, Some(&body))?)?;
        Ok(answer["data"].clone())
    }

    /// The nodes of every page of the connection that `find` finds. The query takes `$after`.
    pub fn nodes(
        &self,
        url: &str,
        query: &str,
        mut variables: Value,
        find: fn(&Value) -> &Value,
    ) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        for _ in 0..MOST_PAGES {
            let data = self.graphql(url, query, variables.clone())?;
            let page = find(&data);
            all.extend_from_slice(base::json::items(&page["nodes"]));
            if page["pageInfo"]["hasNextPage"] != true {
                return Ok(all);
            }
            variables["after"] = page["pageInfo"]["endCursor"].clone();
        }
        bail!(self.too_long())
    }

    /// The items of every page.
    pub fn list(&self, url: &str) -> Result<Vec<Value>> {
        self.pages(url, "", |_| true)
    }

    /// The items at `pointer` of each page, for as long as `goes_on` accepts a page's last one.
    pub fn pages(
        &self,
        url: &str,
        pointer: &str,
        goes_on: impl Fn(&Value) -> bool,
    ) -> Result<Vec<Value>> {
        let is_gitea = self.kind == ForgeKind::Gitea;
        let size = if is_gitea { "limit=50" } else { "per_page=100" };
        let joint = if url.contains('?') { '&' } else { '?' };
        let mut all: Vec<Value> = Vec::new();
        for page in 1..=MOST_PAGES {
            let reply = self.call(
                Method::GET,
                &format!("{url}{joint}{size}&page={page}"),
                None,
            )?;
            let items = match self.json(&reply)?.pointer_mut(pointer).map(Value::take) {
                Some(Value::Array(items)) => items,
                Some(Value::Null) => Vec::new(),
                _ => bail!(self.strange()),
            };
            // GitLab hides notes after it has cut the pages, so an empty one need not be the last.
            // Some of Gitea's lists name no next page, and some are not paged at all.
            let has_next = match reply.header("link") {
                Some(link) => link.contains("rel=\"next\""),
                None => is_gitea || reply.header("x-next-page").is_some_and(|it| !it.is_empty()),
            };
            if is_gitea && all.ends_with(&items) {
                return Ok(all);
            }
            all.extend(items);
            if !has_next || !all.last().is_none_or(&goes_on) {
                return Ok(all);
            }
        }
        bail!(self.too_long())
    }

    fn too_long(&self) -> Refusal {
        let reason = format!("a list on {} has more than {MOST_PAGES} pages", self.host);
        Refusal::needs_person(reason, "use a narrower label, or a new pull request")
    }

    fn json(&self, reply: &Reply) -> Result<Value> {
        serde_json::from_slice(&reply.body).map_err(|_| self.strange().into())
    }

    fn strange(&self) -> Refusal {
        let reason = format!(
            "{} does not answer as the API of {} does",
            self.host, self.kind
        );
        Refusal::needs_person(reason, "correct the kind and the url in the setting forge")
    }

    fn call(&self, method: Method, url: &str, body: Option<&Value>) -> Result<Arc<Reply>> {
        let first = Url::parse(url)?;
        let mut url = first.clone();
        let mut tries = 0;
        loop {
            tries += 1;
            self.cancel.check()?;
            let known = self
                .seen
                .lock()
                .get(&url)
                .filter(|_| method == Method::GET)
                .cloned();
            // Logs are kept on other hosts, which must not get the token.
            let is_own = url.origin() == first.origin();
            let mut reply = self.send(&method, &url, body, is_own, known.as_deref())?;
            if reply.status == 200
                && first.path().ends_with("/graphql")
                && method == Method::POST
                && reply.has_errors()
            {
                reply.status = REFUSED;
            }
            let wait = reply.rate_limit(tries);
            let moved = reply.header("location").and_then(|to| url.join(to).ok());
            let may_follow = |to: &Url| {
                method == Method::GET
                    || (matches!(reply.status, 307 | 308) && to.origin() == first.origin())
            };
            match (reply.status, known, wait) {
                (304, Some(known), _) => return Ok(known),
                (200..300, ..) => {
                    let reply = Arc::new(reply);
                    if method == Method::GET && is_own && reply.header("etag").is_some() {
                        self.seen.lock().insert(url, Arc::clone(&reply));
                    }
                    return Ok(reply);
                }
                (401, ..) if is_own && tries < MOST_TRIES && self.token.lock().renew() => {}
                (.., Some(wait)) if wait <= LONGEST_WAIT && tries < MOST_TRIES => {
                    let time = clock::span(clock::millis(wait));
                    terminal::err(&format!(
                        "{:>8} {time} for the rate limit of {}",
                        "waiting", self.host
                    ));
                    pause(wait, &self.cancel)?;
                }
                (status, ..) => match moved.filter(may_follow) {
                    Some(to) if (300..400).contains(&status) && tries < MOST_TRIES => url = to,
                    _ => bail!(self.fault(&method, &first, &reply, wait)),
                },
            }
        }
    }

    fn send(
        &self,
        method: &Method,
        url: &Url,
        body: Option<&Value>,
        is_own: bool,
        known: Option<&Reply>,
    ) -> Result<Reply, Fault> {
        let mut request = self.client.request(method.clone(), url.clone());
        if is_own {
            request = request.bearer_auth(&self.token.lock().value);
        }
        if is_own && self.kind == ForgeKind::GitHub {
            // The next version drops `merge_commit_sha`, by which a stack stays put after a squash.
            request = request
                .header("accept", "application/vnd.github+json")
                .header("x-github-api-version", "2022-11-28");
        }
        if let Some(tag) = known.and_then(|it| it.header("etag")) {
            request = request.header("if-none-match", tag);
        }
        if let Some(body) = body {
            request = request
                .header("content-type", "application/json")
                .body(body.to_string());
        }
        let exchange = || {
            let response = request.send()?;
            let status = response.status().as_u16();
            let headers = response.headers().clone();
            let mut body = Vec::new();
            response.take(MOST_BYTES).read_to_end(&mut body)?;
            anyhow::Ok(Reply {
                status,
                headers,
                body,
            })
        };
        exchange().map_err(|error| Fault {
            refusal: Box::new(Refusal::needs_person(
                format!("{} cannot be reached: {}", self.host, error.root_cause()),
                "check the network, and give the same command again: nothing is done twice",
            )),
            status: None,
            wait: None,
        })
    }

    fn fault(&self, method: &Method, url: &Url, reply: &Reply, wait: Option<Duration>) -> Fault {
        let Self { host, .. } = self;
        let status = reply.status;
        let answer = format!(
            "{host} answers {status} to {method} {} {}",
            url.path(),
            reply.message()
        );
        let answer = answer.trim_end();
        let source = self.token.lock().source;
        let again = "give the same command again";
        let (reason, fix) = match (status, wait) {
            (_, Some(wait)) => {
                let until = clock::moment(clock::now_ms().saturating_add(clock::millis(wait)));
                (
                    format!("the token has reached the rate limit of {host}"),
                    format!("{again} after {until}"),
                )
            }
            (300..=399, _) => (
                format!("the repository has moved: {answer}"),
                "correct the remote's address, or the setting forge".into(),
            ),
            (401, _) => (
                format!("{host} does not accept the token from {source}"),
                "renew it".into(),
            ),
            (REFUSED, _) => (
                format!("{host} refuses a GraphQL call: {}", reply.message()),
                self.rights(),
            ),
            (403, _) => (answer.into(), self.rights()),
            (404, _) => (
                answer.into(),
                format!("check the repository's name, and {}", self.rights()),
            ),
            (500.., _) => (
                format!("the forge is down: {answer}"),
                format!("{again} later: nothing is done twice"),
            ),
            _ => (
                answer.into(),
                format!("mend that on the forge, and {again}"),
            ),
        };
        Fault {
            refusal: Box::new(Refusal::needs_person(reason, fix)),
            status: Some(status),
            wait,
        }
    }

    fn rights(&self) -> String {
        let rights = match self.kind {
            ForgeKind::GitHub => {
                "write access to contents, pull requests and commit statuses, and read access to issues, checks and actions. For a workflow, also allow Actions to create pull requests"
            }
            ForgeKind::GitLab => "the scope api, and the role Developer",
            ForgeKind::Gitea => "the scopes write:repository, write:issue and read:user",
        };
        format!("give the token from {} {rights}", self.token.lock().source)
    }
}
