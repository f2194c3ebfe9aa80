//! The heads of the HTTP messages that the proxy reads. What follows a head is passed on untouched.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use url::Url;

use crate::allow::Target;

const MAX_HEAD_BYTES: u64 = 64 * 1024;
pub(super) const MAX_HEADERS: usize = 256;

/// Reads an HTTP message up to and including its first empty line.
pub(super) async fn read_head(
    reader: &mut BufReader<impl AsyncRead + Unpin>,
) -> io::Result<Vec<u8>> {
    let mut reader = reader.take(MAX_HEAD_BYTES);
    let mut head = Vec::new();
    loop {
        let start = head.len();
        reader.read_until(b'\n', &mut head).await?;
        match &head[start..] {
            b"\n" | b"\r\n" => return Ok(head),
            [] => return Err(io::Error::other("an HTTP head is cut short or too long")),
            _ => {}
        }
    }
}

/// A request to the proxy.
pub(super) struct ProxyRequest {
    pub target: Target,
    /// `None` for CONNECT.
    pub head_for_server: Option<Vec<u8>>,
}

impl ProxyRequest {
    pub fn parse(head: &[u8]) -> Option<Self> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        request.parse(head).ok()?;
        let method = request.method?;
        let place = request.path?;
        let version = request.version?;
        if method == "CONNECT" {
            return Some(Self {
                target: Target::parse(place)?,
                head_for_server: None,
            });
        }
        let url = Url::parse(place).ok().filter(|u| u.scheme() == "http")?;
        let path = &url[url::Position::BeforePath..url::Position::AfterQuery];
        let host = &url[url::Position::BeforeHost..url::Position::AfterPort];
        // Without `close`, the client would send its request for another host down this connection.
        let mut rewritten =
            format!("{method} {path} HTTP/1.{version}\r\nHost: {host}\r\nConnection: close\r\n")
                .into_bytes();
        for header in request.headers {
            let name = header.name.to_ascii_lowercase();
            if !matches!(&*name, "host" | "connection" | "keep-alive")
                && !name.starts_with("proxy-")
            {
                rewritten.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
            }
        }
        rewritten.extend(b"\r\n");
        Some(Self {
            target: Target::of_url(&url)?,
            head_for_server: Some(rewritten),
        })
    }
}
