//! The proxy that the host itself must use, as `HTTPS_PROXY` and `NO_PROXY` say.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use url::Url;

use super::allow::Target;
use super::proxy::read_head;

#[derive(Default)]
pub(super) struct Upstream {
    http: Option<String>,
    https: Option<String>,
    bypass: String,
}

impl Upstream {
    pub fn new(variable: impl Fn(&str) -> Option<String>) -> Self {
        let either_case = |name: &str| {
            let value = variable(name).or_else(|| variable(&name.to_uppercase()));
            value.filter(|value| !value.is_empty())
        };
        Self {
            http: either_case("http_proxy"),
            https: either_case("https_proxy"),
            bypass: either_case("no_proxy").unwrap_or_default().to_lowercase(),
        }
    }

    /// A connection to `target` through the proxy, or `None` where none applies.
    pub async fn connect(&self, target: &Target) -> io::Result<Option<TcpStream>> {
        let Some(address) = self.proxy_for(target) else {
            return Ok(None);
        };
        let unusable = || io::Error::other("the host's proxy is not an http:// URL");
        let url = match address.split_once("://") {
            Some(("http", rest)) => Url::parse(&format!("http://{rest}")),
            Some(_) => return Err(unusable()),
            None => Url::parse(&format!("http://{address}")),
        };
        let url = url.map_err(|_| unusable())?;
        let proxy = Target::of_url(&url).ok_or_else(unusable)?;

        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
        if !url.username().is_empty() {
            let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let login = BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<u8>>());
            request += &format!("Proxy-Authorization: Basic {login}\r\n");
        }
        request += "\r\n";
        let mut stream = TcpStream::connect(proxy.to_string()).await?;
        stream.write_all(request.as_bytes()).await?;
        // A byte at a time: what follows the head belongs to the target.
        let head = read_head(&mut BufReader::with_capacity(1, &mut stream)).await?;
        let status = String::from_utf8_lossy(head.first().map_or(&[], Vec::as_slice));
        match status.split(' ').nth(1) {
            Some("200") => Ok(Some(stream)),
            _ => Err(io::Error::other(format!(
                "the host's proxy answered {status:?}"
            ))),
        }
    }

    fn proxy_for(&self, target: &Target) -> Option<&str> {
        let host = format!(".{}", target.host);
        let mut bypassed = self.bypass.split(',').map(str::trim);
        let covers = |entry: &str| {
            let suffix = format!(".{}", entry.trim_start_matches(['*', '.']));
            entry == "*" || host.ends_with(&suffix)
        };
        if target.loopback().is_some() || bypassed.any(covers) {
            return None;
        }
        match target.port {
            80 => self.http.as_deref(),
            _ => self.https.as_deref(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_and_no_proxy_go_direct() {
        let upstream = Upstream::new(|name| match name {
            "HTTPS_PROXY" => Some("proxy.invalid:3128".into()),
            "no_proxy" => Some("office.invalid, .lab.invalid".into()),
            _ => None,
        });
        for (target, proxied) in [
            ("api.invalid:443", true),
            ("backoffice.invalid:443", true),
            ("api.invalid:80", false),
            ("office.invalid:443", false),
            ("a.lab.invalid:443", false),
            ("localhost:4000", false),
        ] {
            let proxy = upstream.proxy_for(&Target::parse(target).unwrap());
            assert_eq!(proxy.is_some(), proxied, "{target}");
        }
    }
}
