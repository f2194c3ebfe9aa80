//! The one place where the git program is started.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{ErrorKind, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base::exit::Refusal;
use base::text;
use executors::process::{Identity, find_program};

use super::watch::{self, Waited};
use super::{Entry, Oid};

/// A hook, a filter or a signing program that waits for a person must not block the run.
const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);

/// Set when the driver is itself started by git; they would aim any git at the user's repository.
pub const REPOSITORY_VARIABLES: [&str; 9] = [
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_PREFIX",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_QUARANTINE_PATH",
];

const SETTINGS: [&str; 8] = [
    "gc.auto=0",
    "maintenance.auto=false",
    "core.fsmonitor=false",
    "submodule.recurse=false",
    // By default git syncs neither loose objects nor refs, but the journal names both.
    "core.fsync=committed,reference",
    "core.fsyncMethod=batch",
    // The user's `git gc`, or another job, may hold these locks for longer than git waits by default.
    "core.filesRefLockTimeout=3000",
    "core.packedRefsTimeout=10000",
];

pub struct Git<'a> {
    command: Command,
    args: Vec<OsString>,
    input: Option<Vec<u8>>,
    pub(super) lock: Option<&'a File>,
    runs_hooks: bool,
    pub(super) hidden_from_hooks: &'a [String],
    pub(super) forge_tokens: &'a [&'static str],
    /// The names of hooks that settings define, which `core.hooksPath` does not turn off.
    pub(super) configured_hooks: Vec<&'a str>,
    time_limit: Option<Duration>,
    script: Option<Script>,
}

/// Shell text that runs in git's place.
pub(super) struct Script {
    /// Stands for git's verb in messages.
    pub name: &'static str,
    pub text: &'static str,
}

impl Script {
    fn around(&self, git: &Command, args: &[OsString]) -> Command {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", self.text, self.name]).args(args);
        shell.arg(git.get_program()).args(git.get_args());
        for (name, value) in git.get_envs() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        shell
    }
}

#[derive(Default)]
pub struct Output {
    pub success: bool,
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Output {
    /// Whether git failed because the disk is full or cannot be written. Its exit code does not say
    /// so.
    pub fn is_machines_fault(&self) -> bool {
        let signs = [
            "No space left",
            "Read-only file system",
            "quota exceeded",
            "insufficient permission",
        ];
        !self.success && signs.iter().any(|sign| self.stderr.contains(sign))
    }
}

impl<'a> Git<'a> {
    pub fn new(folder: &Path) -> Self {
        // Each unit starts some twenty, and a long PATH would be searched for each.
        static PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| find_program("git"));
        let mut command = Command::new(PROGRAM.as_deref().unwrap_or("git".as_ref()));
        command
            .arg("-C")
            .arg(folder)
            .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        for name in REPOSITORY_VARIABLES {
            command.env_remove(name);
        }
        command.envs([
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("LANGUAGE", "en"),
        ]);
        Self {
            command,
            args: Vec::new(),
            input: None,
            lock: None,
            runs_hooks: false,
            hidden_from_hooks: &[],
            forge_tokens: &[],
            configured_hooks: Vec::new(),
            time_limit: None,
            script: None,
        }
    }

    /// Hooks are off unless asked for: a relative `core.hooksPath` would find an agent's files.
    pub fn with_hooks(mut self) -> Self {
        self.runs_hooks = true;
        let keys = self.hidden_from_hooks.iter().map(String::as_str);
        for name in keys.chain(self.forge_tokens.iter().copied()) {
            self.command.env_remove(name);
        }
        self
    }

    /// Past this limit the command counts as failed, for the caller to judge. Without it, a command
    /// that outlasts [`TIME_LIMIT`] stops the run.
    pub fn within(mut self, time_limit: Duration) -> Self {
        self.time_limit = Some(time_limit);
        self
    }

    /// Runs `script` with the variables, the time limit and the lock that git would have. It gets
    /// the arguments, and after them git with its options.
    pub(super) fn through(mut self, script: Script) -> Self {
        self.script = Some(script);
        self
    }

    pub fn in_folder(mut self, folder: &Path) -> Self {
        self.command.arg("-C").arg(folder);
        self
    }

    pub fn set(mut self, key: &str, value: impl AsRef<OsStr>) -> Self {
        let mut setting = OsString::from(format!("{key}="));
        setting.push(value);
        self.command.arg("-c").arg(setting);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Lets it read the objects in this folder too.
    pub(crate) fn reading_too(self, objects: &Path) -> Self {
        let quoted = super::quote(&objects.to_string_lossy());
        self.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", quoted)
    }

    /// Uses an index of our own, which is plain and whole whatever the user's is.
    pub fn with_index(self, index: &Path) -> Self {
        self.env("GIT_INDEX_FILE", index)
            .set("core.sparseCheckout", "false")
            .set("core.splitIndex", "false")
            .set("index.sparse", "false")
            .set("core.ignoreStat", "false")
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Adds the words of a fixed command line, such as `"ls-files -z"`.
    pub fn words(self, line: &'static str) -> Self {
        self.args(line.split(' '))
    }

    pub fn ids(self, ids: impl IntoIterator<Item = Oid>) -> Self {
        self.args(ids.into_iter().map(|id| id.to_string()))
    }

    pub fn input(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.input = Some(input.into());
        self
    }

    /// Runs it. A failure of git's own is in the output, for the caller to judge.
    pub fn output(mut self) -> Result<Output> {
        // Files, not pipes: a daemon that a hook or gpg starts would keep a pipe open for ever.
        let stdout = scratch()?;
        let stderr = scratch()?;
        let stdin = match (&self.input, self.lock) {
            (Some(input), _) => {
                let mut file = scratch()?;
                file.write_all(input)?;
                file.rewind()?;
                file.into()
            }
            (None, Some(lock)) => lock.try_clone()?.into(),
            (None, None) => Stdio::null(),
        };
        if !self.runs_hooks {
            self.command.args(["-c", "core.hooksPath=/dev/null"]);
            for name in &self.configured_hooks {
                self.command
                    .args(["-c", &format!("hook.{name}.enabled=false")]);
            }
        }
        match &self.script {
            Some(script) => self.command = script.around(&self.command, &self.args),
            None => drop(self.command.args(&self.args)),
        }
        self.command
            // Out of the terminal's group, so that Ctrl-C cannot cut a landing in half.
            .process_group(0)
            .stdin(stdin)
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?);
        let child = match self.command.spawn() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!(Refusal::needs_person(
                    "git is not on the PATH",
                    "install git"
                ))
            }
            started => started.context("cannot start git")?,
        };
        if self.runs_hooks
            && let (Some(mut lock), Some(git)) = (self.lock, Identity::of(child.id()))
        {
            // If the driver is killed, nothing ends a hook that hangs. The next run finds the
            // process in the lock file.
            let _ = lock.write_all(format!("{}\n", serde_json::json!(git)).as_bytes());
        }
        let began = std::time::Instant::now();
        let time_limit = self.time_limit.unwrap_or(TIME_LIMIT);
        let status = match watch::wait(child, &self.name(), time_limit)? {
            Waited::Ended(status) => status,
            Waited::TimedOut(words) if self.time_limit.is_none() => {
                let fix = "mend the hook, filter or signer, so that it waits for nobody";
                bail!(Refusal::needs_person(words, fix))
            }
            Waited::TimedOut(stderr) => {
                return Ok(Output {
                    stderr,
                    ..Output::default()
                });
            }
        };
        let mut stderr =
            base::secrets::known().mask(String::from_utf8_lossy(&content(stderr)?).trim());
        if stderr.is_empty() && !status.success() {
            stderr = status.to_string();
        }
        // The arguments are not logged: they may be many, or hold a URL with a password.
        tracing::debug!(code = status.code(), took = ?began.elapsed(), stderr = %text::one_line(&stderr, 500), "{}", self.name());
        Ok(Output {
            success: status.success(),
            code: status.code(),
            stdout: content(stdout)?,
            stderr,
        })
    }

    /// Such as `git push` or `git hook run post-merge`.
    fn name(&self) -> String {
        if let Some(script) = &self.script {
            return format!("git {}", script.name);
        }
        let words = self.args.iter().map(|arg| arg.to_string_lossy());
        let words: Vec<_> = words
            .filter(|word| !word.starts_with('-'))
            .take(3)
            .collect();
        match &words[..] {
            [verb, ..] if verb != "hook" => format!("git {verb}"),
            _ => format!("git {}", words.join(" ")),
        }
    }

    /// Runs it, and takes a failure as an error.
    pub fn bytes(self) -> Result<Vec<u8>> {
        let name = self.name();
        let output = self.output()?;
        if !output.success {
            bail!("{name} failed: {}", output.stderr);
        }
        Ok(output.stdout)
    }

    pub fn run(self) -> Result<()> {
        self.bytes().map(drop)
    }

    /// For a command that answers a question by its exit code.
    pub fn succeeds(self) -> Result<bool> {
        Ok(self.output()?.success)
    }

    /// For a command that lists paths with `-z`.
    pub fn paths(self) -> Result<Vec<PathBuf>> {
        Ok(super::records(&self.bytes()?).map(super::path).collect())
    }

    /// Sets these entries in the index. [`Entry::NONE`] removes one.
    pub(crate) fn update_index<P: AsRef<Path>>(
        self,
        entries: impl IntoIterator<Item = (P, Entry)>,
    ) -> Result<()> {
        let mut script = Vec::new();
        for (path, Entry { mode, id }) in entries {
            script.extend(format!("{mode:o} {id}\t").bytes());
            script.extend(path.as_ref().as_os_str().as_encoded_bytes());
            script.push(0);
        }
        self.words("update-index -z --index-info")
            .input(script)
            .run()
    }

    pub fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?)
            .trim_end()
            .to_owned())
    }

    pub fn id(self) -> Result<Oid> {
        super::oid(&self.bytes()?)
    }
}

/// A file for git's input or output. On Linux it is in memory, so that git's errors can be read
/// even when the disk is full.
fn scratch() -> Result<File> {
    #[cfg(target_os = "linux")]
    if let Ok(file) = rustix::fs::memfd_create("git", rustix::fs::MemfdFlags::CLOEXEC) {
        return Ok(file.into());
    }
    tempfile::tempfile()
        .with_context(|| format!("cannot write in {}", std::env::temp_dir().display()))
}

fn content(mut file: File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}
