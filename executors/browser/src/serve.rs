//! The app under test: started on a port of its own, and ended afterwards.

use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use executors::outcome::{Fault, FaultKind};
use executors::process::{ProcessTree, free_port};
use tokio::time::{Instant, sleep};
use url::Url;

const START_LIMIT: Duration = Duration::from_secs(180);
const GRACE: Duration = Duration::from_secs(3);

pub(super) struct App {
    tree: ProcessTree,
    port: u16,
}

impl App {
    pub fn start(argv: &[String], port: Option<u16>, workdir: &Path) -> Result<Self, Fault> {
        let cannot = |error: std::io::Error| {
            let fix = "Check that its program exists, and that its port is free.";
            Fault::unavailable("The `serve` command could not be started.", fix).caused_by(error)
        };
        let Some((program, arguments)) = argv.split_first() else {
            let fix = "Give a command that serves the app on $PORT.";
            return Err(Fault::bad_call("`serve` is empty.", fix));
        };
        let port = match port {
            // Refuse a port that is in use: another server would answer in place of the app.
            Some(port) => TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map(|_| port),
            None => free_port(),
        };
        let port = port.map_err(cannot)?;
        let mut command = tokio::process::Command::new(program);
        command
            .args(arguments)
            .current_dir(workdir)
            .env("PORT", port.to_string())
            // Development servers open a window unless told not to, and some exit when stdin ends.
            .env("BROWSER", "none")
            .stdin(Stdio::piped());
        let tree = ProcessTree::spawn(&mut command).map_err(cannot)?;
        Ok(Self { tree, port })
    }

    /// Waits until it answers, and returns its address.
    pub async fn ready(&mut self) -> Result<Url, Fault> {
        let port = self.port;
        let mut deadline = Instant::now() + START_LIMIT;
        let reason = loop {
            // An app that listens on "localhost" may have only the IPv6 address. Where both work,
            // the choice must not depend on which was tried first after it came up.
            if let Some(by_name) = answers("localhost", port, deadline).await {
                let by_number = answers("127.0.0.1", port, deadline).await;
                return Ok(by_number.unwrap_or(by_name));
            }
            let now = Instant::now();
            match self.tree.exit_status() {
                // The command may have left the server running in the background.
                Some(status) if status.success() && now < deadline => {
                    deadline = deadline.min(now + Duration::from_secs(15));
                }
                Some(status) => {
                    break format!("The app ended ({status}) before it answered on port {port}.");
                }
                None if now >= deadline => {
                    break format!("The app did not answer on port {port} within {START_LIMIT:?}.");
                }
                None => {}
            }
            sleep(Duration::from_millis(50)).await;
        };
        let fix = "Read the app's output; `serve` must keep running, and listen on $PORT.";
        Err(Fault::new(FaultKind::Failed, reason, fix))
    }

    /// Ends it, and returns the last of its output.
    pub async fn end(mut self) -> String {
        self.tree.end(GRACE).await;
        let streams = [&self.tree.stdout, &self.tree.stderr];
        let tails = streams.map(|stream| stream.tail().last_chars(1000).0.trim().to_owned());
        tails.join("\n").trim().to_owned()
    }
}

async fn answers(host: &str, port: u16, deadline: Instant) -> Option<Url> {
    let limit = deadline.saturating_duration_since(Instant::now());
    let reply = get(&format!("http://{host}:{port}/"), limit).await.ok()?;
    // A proxy gives these while the app behind it is starting.
    let is_starting = (502..=504).contains(&reply.status().as_u16());
    (!is_starting).then(|| reply.url().clone())
}

/// One request, sent directly and with no redirect followed.
pub(super) async fn get(url: &str, limit: Duration) -> reqwest::Result<reqwest::Response> {
    let loopback = [
        (Ipv4Addr::LOCALHOST, 0).into(),
        (Ipv6Addr::LOCALHOST, 0).into(),
    ];
    // reqwest panics without a TLS provider, even for plain HTTP.
    #[expect(deprecated, reason = "the other provider needs cmake to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = reqwest::Client::builder()
        .tls_certs_only([])
        .resolve_to_addrs("localhost", &loopback)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(limit)
        .build()?;
    client.get(url).send().await
}
