//! The proxy that the host itself must use, as `HTTPS_PROXY` and `NO_PROXY` say.

use std::io;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::http::{MAX_HEADERS, read_head};
use crate::allow::Target;

pub(super) struct Upstream(Matcher);

impl Upstream {
    pub fn new(variable: impl Fn(&str) -> Option<String>) -> Self {
        let either_case = |name: &str| {
            let value = variable(name).or_else(|| variable(&name.to_uppercase()));
            value.unwrap_or_default()
        };
        let matcher = Matcher::builder()
            .http(either_case("http_proxy"))
            .https(either_case("https_proxy"))
            // The matcher knows `.example.com`, but not the common `*.example.com`.
            .no(either_case("no_proxy").to_lowercase().replace("*.", "."));
        Self(matcher.build())
    }

    /// A connection to `target` through the proxy, or `None` where none applies.
    pub async fn connect(&self, target: &Target) -> io::Result<Option<TcpStream>> {
        let Some(proxy) = self.proxy_for(target) else {
            return Ok(None);
        };
        let uri = proxy.uri();
        let (Some("http"), Some(host)) = (uri.scheme_str(), uri.host()) else {
            return Err(io::Error::other("the host's proxy is not an http:// URL"));
        };
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
        if let Some(login) = proxy.basic_auth().and_then(|login| login.to_str().ok()) {
            request += &format!("Proxy-Authorization: {login}\r\n");
        }
        request += "\r\n";
        let port = uri.port_u16().unwrap_or(80);
        let mut stream = TcpStream::connect(format!("{host}:{port}")).await?;
        stream.write_all(request.as_bytes()).await?;
        // A byte at a time: what follows the head belongs to the target.
        let head = read_head(&mut BufReader::with_capacity(1, &mut stream)).await?;
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        response.parse(&head).map_err(io::Error::other)?;
        match response.code.unwrap_or_default() {
            200 => Ok(Some(stream)),
            code => Err(io::Error::other(format!(
                "the host's proxy answered with HTTP {code}"
            ))),
        }
    }

    fn proxy_for(&self, target: &Target) -> Option<Intercept> {
        if target.loopback().is_some() {
            return None;
        }
        let scheme = if target.port == 80 { "http" } else { "https" };
        self.0
            .intercept(&format!("{scheme}://{target}").parse().ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_and_no_proxy_go_direct() {
        let upstream = Upstream::new(|name| match name {
            "HTTPS_PROXY" => Some("proxy.invalid:3128".into()),
            "no_proxy" => Some("office.invalid, .lab.invalid,*.x.invalid".into()),
            _ => None,
        });
        for (target, proxied) in [
            ("api.invalid:443", true),
            ("backoffice.invalid:443", true),
            ("api.invalid:80", false),
            ("office.invalid:443", false),
            ("a.lab.invalid:443", false),
            ("a.x.invalid:443", false),
            ("localhost:4000", false),
        ] {
            let proxy = upstream.proxy_for(&Target::parse(target).unwrap());
            assert_eq!(proxy.is_some(), proxied, "{target}");
        }
    }
}
