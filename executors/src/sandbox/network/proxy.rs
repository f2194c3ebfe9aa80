//! The host's end of a sandbox's connections: the one place that decides what may be reached.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use url::Url;

use super::allow::{HostRule, Target};
use super::upstream::Upstream;

const MAX_HEAD_BYTES: u64 = 64 * 1024;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Keeps a scan of many hosts from filling the log.
const MAX_NOTES: usize = 100;

pub(super) struct Proxy {
    rules: Vec<HostRule>,
    upstream: Upstream,
    notes: mpsc::UnboundedSender<String>,
    noted: Mutex<HashSet<String>>,
}

/// Why a connection was not made: an HTTP status, and a line for the client and the log.
struct Refusal(&'static str, String);

impl Proxy {
    pub fn new(
        rules: Vec<HostRule>,
        upstream: Upstream,
        notes: mpsc::UnboundedSender<String>,
    ) -> Self {
        Self {
            rules,
            upstream,
            notes,
            noted: Mutex::default(),
        }
    }

    /// Joins a connection that was made straight to a forwarded port to its target.
    pub async fn forward(
        &self,
        target: &Target,
        mut client: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<()> {
        if let Ok(mut server) = self.connect(target).await {
            tokio::io::copy_bidirectional(&mut client, &mut server).await?;
        }
        Ok(())
    }

    /// Serves one connection as an HTTP proxy. Whatever follows its first request goes to the
    /// same target.
    pub async fn serve(&self, client: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let mut client = BufReader::new(client);
        let head = read_head(&mut client).await?;
        let Some(request) = Request::parse(&head) else {
            let text = "this proxy takes CONNECT, or a request for an http:// URL".to_owned();
            return refuse(client, Refusal("400 Bad Request", text)).await;
        };
        let mut server = match self.connect(&request.target).await {
            Ok(server) => server,
            Err(refusal) => return refuse(client, refusal).await,
        };
        match request.head_for_server {
            Some(head) => server.write_all(&head).await?,
            None => client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?,
        }
        tokio::io::copy_bidirectional(&mut client, &mut server).await?;
        Ok(())
    }

    async fn connect(&self, target: &Target) -> Result<TcpStream, Refusal> {
        // Checked before the name is looked up, since a look-up can carry data out as well.
        if !self.rules.iter().any(|rule| rule.allows(target)) {
            let text = format!("refused {target}: add it to `network.allow` if the work needs it");
            return Err(self.refusal("403 Forbidden", text));
        }
        tokio::time::timeout(CONNECT_TIMEOUT, self.dial(target))
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()))
            .map_err(|error| {
                self.refusal("502 Bad Gateway", format!("cannot reach {target}: {error}"))
            })
    }

    async fn dial(&self, target: &Target) -> io::Result<TcpStream> {
        if let Some(stream) = self.upstream.connect(target).await? {
            return Ok(stream);
        }
        let addresses: Vec<SocketAddr> = tokio::net::lookup_host(target.to_string())
            .await?
            .filter(|address| target.may_resolve_to(address.ip()))
            .collect();
        if addresses.is_empty() {
            return Err(io::Error::other(
                "it is a loopback or link-local address, which must be allowed by its number",
            ));
        }
        let stream = TcpStream::connect(&*addresses).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    fn refusal(&self, status: &'static str, text: String) -> Refusal {
        let mut noted = self.noted.lock();
        if noted.len() < MAX_NOTES && noted.insert(text.clone()) {
            let _ = self.notes.send(text.clone());
        }
        Refusal(status, text)
    }
}

async fn refuse(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    Refusal(status, text): Refusal,
) -> io::Result<()> {
    let body = format!("driver sandbox: {text}\n");
    let reply = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n{body}",
        body.len()
    );
    client.write_all(reply.as_bytes()).await?;
    client.shutdown().await?;
    // A client that is still sending its body would see a reset in place of the reply.
    tokio::io::copy(&mut client, &mut tokio::io::sink()).await?;
    Ok(())
}

/// Reads an HTTP message's lines up to the empty one, without their line ends.
pub(super) async fn read_head(
    reader: &mut BufReader<impl AsyncRead + Unpin>,
) -> io::Result<Vec<Vec<u8>>> {
    let mut reader = reader.take(MAX_HEAD_BYTES);
    let mut lines = Vec::new();
    loop {
        let mut line = Vec::new();
        reader.read_until(b'\n', &mut line).await?;
        if !line.ends_with(b"\n") {
            return Err(io::Error::other("an HTTP head is cut short or too long"));
        }
        match line.trim_ascii_end() {
            [] => return Ok(lines),
            line => lines.push(line.to_vec()),
        }
    }
}

struct Request {
    target: Target,
    /// `None` for CONNECT.
    head_for_server: Option<Vec<u8>>,
}

impl Request {
    fn parse(head: &[Vec<u8>]) -> Option<Self> {
        let (first, headers) = head.split_first()?;
        let words: Vec<&str> = str::from_utf8(first).ok()?.split(' ').collect();
        let [method, place, version] = words[..] else {
            return None;
        };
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
            format!("{method} {path} {version}\r\nHost: {host}\r\nConnection: close\r\n")
                .into_bytes();
        for header in headers {
            let name = header.to_ascii_lowercase();
            let replaced = ["host:", "connection:", "keep-alive:", "proxy-"];
            if !replaced.iter().any(|it| name.starts_with(it.as_bytes())) {
                rewritten.extend([header, &b"\r\n"[..]].concat());
            }
        }
        rewritten.extend(b"\r\n");
        Some(Self {
            target: Target::of_url(&url)?,
            head_for_server: Some(rewritten),
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    /// A server that sends back what it was sent. Returns its address.
    async fn echo_server() -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let (mut reader, mut writer) = stream.split();
                tokio::io::copy(&mut reader, &mut writer).await.unwrap();
            }
        });
        address
    }

    /// The reply to `request`, and the notes for the log.
    async fn ask(allowed: &str, upstream: Upstream, request: &str) -> (String, Vec<String>) {
        let (sender, mut notes) = mpsc::unbounded_channel();
        let proxy = Proxy::new(vec![allowed.parse().unwrap()], upstream, sender);
        let (mut client, served) = tokio::io::duplex(1 << 20);
        client.write_all(request.as_bytes()).await.unwrap();
        client.shutdown().await.unwrap();
        let _ = proxy.serve(served).await;
        let mut reply = String::new();
        client.read_to_string(&mut reply).await.unwrap();
        (
            reply,
            std::iter::from_fn(|| notes.try_recv().ok()).collect(),
        )
    }

    #[tokio::test]
    async fn an_allowed_host_is_reached_by_connect_and_by_url() {
        let server = echo_server().await;
        let request = format!("CONNECT {server} HTTP/1.1\r\n\r\nhello");
        let (reply, notes) = ask(&server, Upstream::default(), &request).await;
        assert_eq!((&*reply, notes), ("HTTP/1.1 200 OK\r\n\r\nhello", vec![]));

        let request = format!(
            "POST http://{server}/a?b HTTP/1.1\r\nHost: other.invalid\r\n\
             Proxy-Connection: keep-alive\r\nX: y\r\n\r\nbody"
        );
        assert_eq!(
            ask(&server, Upstream::default(), &request).await.0,
            format!(
                "POST /a?b HTTP/1.1\r\nHost: {server}\r\nConnection: close\r\nX: y\r\n\r\nbody"
            )
        );
    }

    #[tokio::test]
    async fn another_port_is_refused_and_named() {
        let (allowed, other) = (echo_server().await, echo_server().await);
        for request in [
            format!("CONNECT {other} HTTP/1.1\r\n\r\n"),
            format!("GET http://{other}/ HTTP/1.1\r\nHost: {allowed}\r\n\r\n"),
            format!("GET http://{allowed}@{other}/ HTTP/1.1\r\n\r\n"),
        ] {
            let (reply, notes) = ask(&allowed, Upstream::default(), &request).await;
            assert!(reply.starts_with("HTTP/1.1 403"), "{reply}");
            assert!(notes[0].starts_with(&format!("refused {other}:")));
        }
    }

    #[tokio::test]
    async fn what_is_not_a_proxy_request_goes_nowhere() {
        let server = echo_server().await;
        for request in ["\r\n", "GET / HTTP/1.1\r\n\r\n", "CONNECT a HTTP/1.1\n\n"] {
            let (reply, _) = ask(&server, Upstream::default(), request).await;
            assert!(reply.starts_with("HTTP/1.1 400"), "{reply}");
        }
        let endless = format!(
            "CONNECT {server} HTTP/1.1\r\n{}\r\n",
            "X: y\r\n".repeat(20_000)
        );
        assert_eq!(ask(&server, Upstream::default(), &endless).await.0, "");
    }

    #[tokio::test]
    async fn the_proxy_of_the_host_carries_what_is_allowed() {
        let office = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("http://me:p%40ss@{}", office.local_addr().unwrap());
        let upstream = Upstream::new(|name| (name == "https_proxy").then(|| address.clone()));
        let office = async {
            let mut stream = BufReader::new(office.accept().await.unwrap().0);
            let head = read_head(&mut stream).await.unwrap();
            let reply = b"HTTP/1.1 200 OK\r\n\r\nhello";
            stream.write_all(reply).await.unwrap();
            String::from_utf8(head.join(&b'\n')).unwrap()
        };
        let request = "CONNECT a.api.invalid:443 HTTP/1.1\r\n\r\n";
        let (head, (reply, _)) = tokio::join!(office, ask("*.api.invalid", upstream, request));
        assert_eq!(
            head,
            "CONNECT a.api.invalid:443 HTTP/1.1\nHost: a.api.invalid:443\n\
             Proxy-Authorization: Basic bWU6cEBzcw=="
        );
        assert_eq!(reply, "HTTP/1.1 200 OK\r\n\r\nhello");
    }
}
