//! One command in a throwaway sandbox, outside any job.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::{Duration, SystemTime};

use checkpoints::job::{Image, Network, Sandbox};
use executors::code::Snippet;
use executors::outcome::{Backoff, ExecResult, Fault, require_folder};
use executors::tail::Tail;
use parking_lot::Mutex;

use super::engine::Engine;
use super::image::ImageEvent;
use super::run::{ContainerExit, Io, Stream};
use super::spec::{Mount, SandboxSpec};

const OWNER: &str = "exec";
/// Where the caller's folder appears.
pub const WORKDIR: &str = "/work";
/// How long past its time limit a sandbox must be before another run takes it for abandoned.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

pub struct OneShot {
    pub sandbox: Sandbox,
    pub argv: Vec<String>,
    /// A folder to mount, writable, at `/work`.
    pub workdir: Option<PathBuf>,
    /// What else of the host it sees.
    pub mounts: Vec<Mount>,
    pub stdin: Vec<u8>,
    /// For the command alone: getting the image does not count.
    pub time_limit: Duration,
}

impl OneShot {
    /// Runs a snippet in a sandbox, whose image needs only `sh` and the interpreter.
    pub fn of_snippet(snippet: Snippet, sandbox: Sandbox) -> Self {
        const RECEIVE: &str = r#"while IFS= read -r line; do printf '%s\n' "$line"; done >"$1""#;
        let script = format!("{RECEIVE}; {}", snippet.language.launcher());
        Self {
            sandbox,
            argv: ["sh", "-c", &script, "sh", "/tmp/snippet"]
                .map(String::from)
                .into(),
            workdir: snippet.workdir,
            mounts: Vec::new(),
            stdin: (snippet.language.normalise(&snippet.source) + "\n").into_bytes(),
            time_limit: snippet.timeout,
        }
    }

    /// Reaching the engine and pulling the image are tried again. The command runs at most once.
    pub async fn run(
        &self,
        progress: impl FnMut(ImageEvent<'_>) + Send,
        stop: impl Future<Output = ()>,
    ) -> ExecResult {
        let mut stop = pin!(stop);
        let progress = Mutex::new(progress);
        let (prepared, attempts) = tokio::select! {
            prepared = Backoff::default().retry(|| self.prepare(&progress)) => prepared,
            () = &mut stop => (Err(Fault::interrupted()), 1),
        };
        let outcome = match prepared {
            Ok((engine, spec)) => self.contain(&engine, &spec, stop).await,
            Err(fault) => fault.into(),
        };
        let image = match &self.sandbox.image {
            Image::Name(name) => name,
            Image::Build(recipe) => &recipe.dockerfile,
        };
        let network = self.sandbox.network.as_ref();
        let network = network.unwrap_or(&Network::Enabled(false));
        outcome
            .with_attempts(attempts)
            .with("sandboxed", true)
            .with("image", image.as_str())
            .with("network", serde_json::json!(network))
    }

    async fn prepare(
        &self,
        progress: &Mutex<impl FnMut(ImageEvent<'_>) + Send>,
    ) -> Result<(Engine, SandboxSpec), Fault> {
        let mut spec = SandboxSpec::new(&self.sandbox, String::new(), &[])?;
        spec.argv.clone_from(&self.argv);
        spec.mounts.clone_from(&self.mounts);
        if let Some(folder) = &self.workdir {
            require_folder(folder)?;
            spec.mounts.push(Mount::writable(folder).at(WORKDIR));
            spec.workdir = WORKDIR.into();
        }
        let engine = Engine::connect().await?;
        let mut report = |step: ImageEvent<'_>| progress.lock()(step);
        spec.image =
            (engine.ensure_image(&self.sandbox.image, Path::new("."), &mut report)).await?;

        // No job's run tidies up after a killed caller, so the task's name holds the time at which
        // its container may be removed.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let is_live = |task: &str| task.parse().is_ok_and(|expiry: u64| expiry > now.as_secs());
        let _ = engine.remove_containers(OWNER, is_live).await;
        let expiry = (now + ABANDONED_AFTER).saturating_add(self.time_limit);
        spec.owner = OWNER.to_owned();
        spec.task = expiry.as_secs().to_string();
        Ok((engine, spec))
    }

    async fn contain(
        &self,
        engine: &Engine,
        spec: &SandboxSpec,
        stop: impl Future<Output = ()>,
    ) -> ExecResult {
        let mut stdout = Tail::default();
        let mut stderr = Tail::default();
        let io = Io {
            stdin: &*self.stdin,
            output: &mut |stream, bytes: &[u8]| match stream {
                Stream::Stdout => stdout.push(bytes),
                Stream::Stderr => stderr.push(bytes),
            },
            time_limit: Some(self.time_limit),
            stop,
        };
        let outcome = match engine.contain(spec, io).await {
            ContainerExit::Exited(code) => ExecResult::exited(code),
            ContainerExit::Faulted(code, fault) => ExecResult::from(fault).with("exit_code", code),
        };
        outcome.with_output(&stdout, &stderr)
    }
}
