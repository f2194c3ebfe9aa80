//! Finding Chromium, and starting it with a profile of its own.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use executors::outcome::Fault;
use executors::process::{ProcessTree, find_program};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::network::BLOCKING_PROXY;

const START_LIMIT: Duration = Duration::from_secs(60);

const PROGRAMS: [&str; 9] = [
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "chrome",
    "chrome-headless-shell",
    "microsoft-edge",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
];

const FLAGS: &[&str] = &[
    "--remote-debugging-port=0",
    "--remote-debugging-pipe",
    "--no-startup-window",
    "--no-first-run",
    "--no-default-browser-check",
    "--enable-automation",
    "--password-store=basic",
    "--use-mock-keychain",
    "--mute-audio",
    "--hide-scrollbars",
    "--force-color-profile=srgb",
    // Containers have a small /dev/shm.
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-back-forward-cache",
    "--disable-breakpad",
    "--disable-component-update",
    "--disable-component-extensions-with-background-pages",
    "--disable-default-apps",
    "--disable-extensions",
    "--disable-hang-monitor",
    "--disable-ipc-flooding-protection",
    "--disable-popup-blocking",
    "--disable-sync",
    "--disable-features=AutofillServerCommunication,HttpsUpgrades,MediaRouter,OptimizationHints,\
     PaintHolding,PreconnectToSearch,Translate",
];

/// Chromium reads its debugging pipe on descriptor 3, and exits when that closes. We never write
/// to it: it only ends the browser if we are killed.
const EXIT_WITH_PARENT: &str = r#"exec "$@" 3<&0 4>/dev/null </dev/null"#;

/// Finds the browser that `setting` names, or else a usual one.
pub fn find_chromium(setting: Option<&Path>) -> Result<PathBuf, Fault> {
    let found = match setting {
        Some(setting) => find_program(setting),
        None => PROGRAMS.into_iter().find_map(find_program),
    };
    found.ok_or_else(|| {
        let reason = match setting {
            Some(path) => format!("The Chromium at {} is not a program.", path.display()),
            None => "There is no Chromium or Chrome on the PATH.".to_owned(),
        };
        let fix = "Install Chromium, give its path as `chromium`, or attach to one with `cdp_url`.";
        Fault::unavailable(reason, fix)
    })
}

pub(super) struct Chromium {
    // Declared first, so that the browser is ended before its folders are removed.
    tree: ProcessTree,
    _folders: [Option<TempDir>; 2],
    /// Its DevTools WebSocket.
    pub address: String,
    pub sandboxed: bool,
}

impl Chromium {
    pub async fn launch(program: &Path, headed: bool) -> Result<Self, Fault> {
        // Chromium's own sandbox refuses root, and most containers lack the namespaces it needs.
        if !rustix::process::geteuid().is_root() {
            match Self::start(program, headed, true).await {
                Err(fault) if blames_sandbox(&fault) => {}
                result => return result,
            }
        }
        Self::start(program, headed, false).await
    }

    async fn start(program: &Path, headed: bool, sandboxed: bool) -> Result<Self, Fault> {
        let broken = |error: &dyn std::fmt::Display| {
            let reason = format!("{} did not start.", program.display());
            let fix = "Check that it runs with `--headless`, and that TMPDIR is writable.";
            Fault::unavailable(reason, fix).caused_by(error)
        };
        let profile = TempDir::with_prefix("browser-").map_err(|error| broken(&error))?;
        // Chromium puts a socket 50 bytes below its TMPDIR, and a socket's path may have 104.
        let short = (profile.path().as_os_str().len() > 50)
            .then(|| TempDir::with_prefix_in("browser-", "/tmp"))
            .transpose()
            .map_err(|error| broken(&error))?;
        let mut command = tokio::process::Command::new("/bin/sh");
        command
            .args(["-c", EXIT_WITH_PARENT, "sh"])
            .arg(program)
            .args(FLAGS)
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .arg(format!("--proxy-server={BLOCKING_PROXY}"))
            .arg(format!(
                "--host-resolver-rules=MAP {BLOCKING_PROXY} ~NOTFOUND"
            ))
            .args((!headed).then_some("--headless"))
            .args((!sandboxed).then_some("--no-sandbox"))
            .env("TMPDIR", short.as_ref().unwrap_or(&profile).path())
            .env("XDG_CONFIG_HOME", profile.path())
            .stdin(Stdio::piped());
        let mut tree = ProcessTree::spawn(&mut command).map_err(|error| broken(&error))?;
        let deadline = Instant::now() + START_LIMIT;
        loop {
            let (output, _) = tree.stderr.tail().last_chars(20_000);
            let announced = output.split_once("DevTools listening on ");
            if let Some((address, _)) = announced.and_then(|(_, rest)| rest.split_once('\n')) {
                return Ok(Self {
                    address: address.trim().to_owned(),
                    _folders: [Some(profile), short],
                    tree,
                    sandboxed,
                });
            }
            if let Some(status) = tree.exit_status() {
                tree.end(Duration::ZERO).await;
                let (output, _) = tree.stderr.tail().last_chars(4000);
                return Err(broken(&format!("{status}\n{}", output.trim())).retryable());
            }
            if Instant::now() >= deadline {
                return Err(broken(&format!("it was not ready in {START_LIMIT:?}")));
            }
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// Its profile is thrown away, so there is nothing to shut down gently.
    pub async fn end(mut self) {
        self.tree.end(Duration::ZERO).await;
    }
}

fn blames_sandbox(fault: &Fault) -> bool {
    let output = fault.error.as_deref().unwrap_or_default();
    output.contains("sandbox") || output.contains("namespace")
}

/// The WebSocket of the running browser at `address`, which is `ws://…` or `http://HOST:PORT`.
pub(super) async fn socket_of(address: &str) -> Result<String, Fault> {
    if address.starts_with("ws://") {
        return Ok(address.to_owned());
    }
    if !address.starts_with("http://") {
        return Err(Fault::bad_call(
            "The CDP address does not start with http:// or ws://.",
            "Write it like http://127.0.0.1:9222, and reach a TLS endpoint through a tunnel.",
        ));
    }
    let ask = async {
        let version = format!("{}/json/version", address.trim_end_matches('/'));
        let reply = super::serve::get(&version, Duration::from_secs(20)).await?;
        let about: serde_json::Value = serde_json::from_slice(&reply.bytes().await?)?;
        let socket = about["webSocketDebuggerUrl"].as_str().map(String::from);
        socket.ok_or_else(|| anyhow::anyhow!("its answer names no WebSocket"))
    };
    ask.await.map_err(unreachable)
}

pub(super) fn unreachable(error: impl std::fmt::Display) -> Fault {
    let reason = "No browser answers at the CDP address.";
    let fix = "Start Chromium with --remote-debugging-port, and check the address.";
    Fault::unavailable(reason, fix).caused_by(error).retryable()
}
