//! The host's end of a sandbox's connections: the one place that decides what may be reached.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::http::{ProxyRequest, read_head};
use super::upstream::Upstream;
use crate::allow::{HostRule, Target};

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
struct ProxyError(&'static str, String);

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
        let Some(request) = ProxyRequest::parse(&head) else {
            let text = "this proxy takes CONNECT, or a request for an http:// URL".to_owned();
            return refuse(client, ProxyError("400 Bad Request", text)).await;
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

    async fn connect(&self, target: &Target) -> Result<TcpStream, ProxyError> {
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

    fn refusal(&self, status: &'static str, text: String) -> ProxyError {
        let mut noted = self.noted.lock();
        if noted.len() < MAX_NOTES && noted.insert(text.clone()) {
            let _ = self.notes.send(text.clone());
        }
        ProxyError(status, text)
    }
}

async fn refuse(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    ProxyError(status, text): ProxyError,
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

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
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
        let (reply, notes) = ask(&server, Upstream::new(|_| None), &request).await;
        assert_eq!((&*reply, notes), ("HTTP/1.1 200 OK\r\n\r\nhello", vec![]));

        let request = format!(
            "POST http://{server}/a?b HTTP/1.1\r\nHost: other.invalid\r\n\
             Proxy-Connection: keep-alive\r\nX: y\r\n\r\nbody"
        );
        assert_eq!(
            ask(&server, Upstream::new(|_| None), &request).await.0,
            format!(
                "POST /a?b HTTP/1.1\r\nHost: {server}\r\nConnection: close\r\nX: y\r\n\r\nbody"
            )
        );
    }

    #[tokio::test]
    async fn another_port_is_refused_and_named() {
        let allowed = echo_server().await;
        let other = echo_server().await;
        for request in [
            format!("CONNECT {other} HTTP/1.1\r\n\r\n"),
            format!("GET http://{other}/ HTTP/1.1\r\nHost: {allowed}\r\n\r\n"),
            format!("GET http://{allowed}@{other}/ HTTP/1.1\r\n\r\n"),
        ] {
            let (reply, notes) = ask(&allowed, Upstream::new(|_| None), &request).await;
            assert!(reply.starts_with("HTTP/1.1 403"), "{reply}");
            assert!(notes[0].starts_with(&format!("refused {other}:")));
        }
    }

    #[tokio::test]
    async fn what_is_not_a_proxy_request_goes_nowhere() {
        let server = echo_server().await;
        for request in ["\r\n", "GET / HTTP/1.1\r\n\r\n", "CONNECT a HTTP/1.1\n\n"] {
            let (reply, _) = ask(&server, Upstream::new(|_| None), request).await;
            assert!(reply.starts_with("HTTP/1.1 400"), "{reply}");
        }
        let endless = format!(
            "CONNECT {server} HTTP/1.1\r\n{}\r\n",
            "X: y\r\n".repeat(20_000)
        );
        assert_eq!(ask(&server, Upstream::new(|_| None), &endless).await.0, "");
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
            String::from_utf8(head).unwrap()
        };
        let request = "CONNECT a.api.invalid:443 HTTP/1.1\r\n\r\n";
        let (head, (reply, _)) = tokio::join!(office, ask("*.api.invalid", upstream, request));
        assert_eq!(
            head,
            "CONNECT a.api.invalid:443 HTTP/1.1\r\nHost: a.api.invalid:443\r\n\
             Proxy-Authorization: Basic bWU6cEBzcw==\r\n\r\n"
        );
        assert_eq!(reply, "HTTP/1.1 200 OK\r\n\r\nhello");
    }
}
