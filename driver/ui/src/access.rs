//! Who may use the page, and what a browser may do with it.
//!
//! The token travels in the address and in a header, never in a cookie: a browser would send that to
//! every port of this machine, also to an app that an agent wrote.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use report::live;
use sha2::digest::Output;
use sha2::{Digest, Sha256};
use url::{Url, form_urlencoded};

/// On any port, since `ssh -L` may give the page another.
const LOOPBACK: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

pub struct Access {
    /// Digests are compared, so the time that it takes tells nothing of the token.
    token: Output<Sha256>,
    tunnels: Vec<String>,
    content_policy: String,
}

/// The name in `box.example`, `box.example:8443` or `https://box.example/`.
pub fn host_name(text: &str) -> Result<String, &'static str> {
    let (_, address) = text.split_once("://").unwrap_or(("", text));
    let url = Url::parse(&format!("http://{address}")).ok();
    let name = url.as_ref().and_then(Url::host_str);
    name.filter(|name| !name.contains('*'))
        .map(String::from)
        .ok_or("give one host name, such as box.example.net")
}

impl Access {
    pub fn new(token: &str, tunnels: Vec<String>) -> Self {
        Self {
            token: Sha256::digest(token),
            tunnels,
            content_policy: live::content_policy(&Sha256::digest(live::SCRIPT)),
        }
    }

    fn check(&self, request: &Request) -> Result<(), (StatusCode, String)> {
        let sent = |name| {
            let value = request.headers().get(name)?;
            Some(value.to_str().unwrap_or_default())
        };
        let host = sent(header::HOST).unwrap_or_default();
        let name = host_name(host).unwrap_or_default();
        if !LOOPBACK.contains(&&*name) && !self.tunnels.contains(&name) {
            return Err(unknown_host(&name));
        }
        // A tunnel may put the server's own address into `Host`, but leaves `Origin` as it is.
        if let Some(origin) = sent(header::ORIGIN)
            && origin.split_once("://").is_none_or(|(_, it)| it != host)
        {
            let name = host_name(origin).unwrap_or_default();
            if LOOPBACK.contains(&&*name) || !self.tunnels.contains(&name) {
                return Err(unknown_host(origin));
            }
        }
        let in_header = sent(header::AUTHORIZATION).and_then(|it| it.strip_prefix("Bearer "));
        let query = request.uri().query().unwrap_or_default();
        let in_address = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "token");
        let token = in_header.or(in_address.as_ref().map(|(_, token)| &**token));
        if token.is_none_or(|token| Sha256::digest(token) != self.token) {
            let fix =
                "Open the whole address that `driver ui` printed. Its token is new at each start.";
            return Err((StatusCode::UNAUTHORIZED, fix.into()));
        }
        Ok(())
    }
}

fn unknown_host(name: &str) -> (StatusCode, String) {
    let fix = "If that is your own tunnel, give its name to `driver ui` with --allow-host.";
    let reason = format!("This page is not served to {name:?}. {fix}");
    (StatusCode::FORBIDDEN, reason)
}

/// Whether a browser will show the reply itself. The page's script shows plain text.
fn wants_page(request: &Request) -> bool {
    let accepted = request.headers().get(header::ACCEPT);
    accepted.is_some_and(|it| it.as_bytes().starts_with(b"text/html"))
}

pub async fn guard(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let mut response = match access.check(&request) {
        Ok(()) => next.run(request).await,
        Err((status, reason)) if wants_page(&request) => match live::refusal(&reason) {
            Ok(page) => (status, Html(page)).into_response(),
            Err(_) => (status, reason).into_response(),
        },
        Err(refusal) => refusal.into_response(),
    };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, &*access.content_policy),
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    let headers = headers
        .into_iter()
        .filter_map(|(name, value)| Some((name, HeaderValue::from_str(value).ok()?)));
    response.headers_mut().extend(headers);
    response
}
