//! Snippets of Python, JavaScript, shell or Ruby.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::str::FromStr;
use std::time::Duration;

use crate::outcome::{Backoff, ExecResult, Fault, FaultKind, require_folder};
use crate::process::{ProcessTree, find_program};

/// How long a snippet's processes get between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnippetLanguage {
    Python,
    Node,
    /// Bash where there is one, else `sh`.
    Shell,
    Bash,
    Sh,
    Ruby,
}

impl FromStr for SnippetLanguage {
    type Err = Fault;

    fn from_str(name: &str) -> Result<Self, Fault> {
        Ok(match name.trim().to_ascii_lowercase().as_str() {
            "python" | "python3" | "py" => Self::Python,
            "node" | "javascript" | "js" => Self::Node,
            "shell" => Self::Shell,
            "bash" => Self::Bash,
            "sh" => Self::Sh,
            "ruby" | "rb" => Self::Ruby,
            _ => {
                return Err(Fault::new(
                    FaultKind::BadCall,
                    format!("The language {name:?} is not known."),
                    "Use python, node, shell, bash, sh or ruby.",
                ));
            }
        })
    }
}

impl SnippetLanguage {
    /// The interpreter's names, best first.
    fn programs(self) -> &'static [&'static str] {
        match self {
            Self::Python => &["python3", "python"],
            Self::Node => &["node", "nodejs"],
            Self::Shell => &["bash", "sh"],
            Self::Bash => &["bash"],
            Self::Sh => &["sh"],
            Self::Ruby => &["ruby"],
        }
    }

    /// Finds the interpreter on the host's `PATH`.
    pub fn interpreter(self) -> Result<PathBuf, Fault> {
        self.programs()
            .iter()
            .find_map(find_program)
            .ok_or_else(|| {
                let name = self.programs().join(" or ");
                Fault::new(
                    FaultKind::Unavailable,
                    format!("There is no {name} on the PATH."),
                    format!("Install {name}, or use a sandbox whose image has it."),
                )
            })
    }

    /// A shell script that runs the snippet whose path is `$1`.
    ///
    /// Python and Node look for modules beside a script, but a snippet's modules are in the
    /// working folder. Read from stdin, they look there.
    pub fn launcher(self) -> String {
        let arguments = match self {
            Self::Python => r#"-X utf8 -u - <"$1""#,
            Self::Node => r#"- <"$1""#,
            Self::Ruby => r#"-Eutf-8 -I. "$1""#,
            Self::Shell | Self::Bash | Self::Sh => r#""$1""#,
        };
        let programs = self.programs();
        format!(
            r#"for p in {}; do command -v "$p" >/dev/null && exec "$p" {arguments}; done; echo "there is no {} on the PATH" >&2; exit 127"#,
            programs.join(" "),
            programs.join(" or "),
        )
    }

    /// Mends the line ends that the interpreter would trip over.
    pub fn normalise(self, source: &str) -> String {
        match self {
            _ if !source.contains('\n') => source.replace('\r', "\n"),
            Self::Shell | Self::Bash | Self::Sh => source.replace("\r\n", "\n"),
            // These read Windows line ends as plain ones by themselves.
            Self::Python | Self::Node | Self::Ruby => source.to_owned(),
        }
    }

    /// Writes `source` into `scratch`, and returns the command that runs it. The command needs only
    /// `sh`, so it also works in a sandbox that mounts `scratch` at the same path.
    pub fn command(self, source: &str, scratch: &Path) -> io::Result<Vec<String>> {
        let file = std::path::absolute(scratch)?.join("snippet");
        std::fs::write(&file, self.normalise(source))?;
        let file = file.into_os_string().into_string().map_err(|path| {
            io::Error::other(format!("the path {} is not UTF-8", path.display()))
        })?;
        let launcher = self.launcher();
        Ok(["sh", "-c", &launcher, "sh", &file]
            .map(String::from)
            .into())
    }
}

/// One snippet to run.
#[derive(Clone, Debug)]
pub struct Snippet {
    pub language: SnippetLanguage,
    pub source: String,
    pub timeout: Duration,
    /// The default is the current folder on the host, and an empty one in a sandbox.
    pub workdir: Option<PathBuf>,
}

impl Snippet {
    /// Runs it on the host until it exits, its time is up or `stop` completes. Everything that it
    /// started is then ended.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> ExecResult {
        let prepared = self.language.interpreter().and_then(|_| self.prepare());
        let (_scratch, argv) = match prepared {
            Ok(prepared) => prepared,
            Err(fault) => return fault.into(),
        };
        let (started, attempts) = Backoff::default()
            .retry(|| std::future::ready(self.start(&argv)))
            .await;
        let mut tree = match started {
            Ok(tree) => tree,
            Err(fault) => return ExecResult::from(fault).with_attempts(attempts),
        };
        let outcome = tokio::select! {
            status = tree.child.wait() => match status {
                Ok(status) => ExecResult::exited(
                    status.code().unwrap_or(128 + status.signal().unwrap_or_default()),
                ),
                Err(error) => cannot_run(&error).into(),
            },
            () = tokio::time::sleep(self.timeout) => Fault::timed_out(self.timeout).into(),
            () = stop => Fault::interrupted().into(),
        };
        tree.end(GRACE).await;
        outcome
            .with_output(&tree.stdout.tail(), &tree.stderr.tail())
            .with_attempts(attempts)
            .with("sandboxed", false)
    }

    fn folder(&self) -> &Path {
        self.workdir.as_deref().unwrap_or(Path::new("."))
    }

    fn prepare(&self) -> Result<(tempfile::TempDir, Vec<String>), Fault> {
        require_folder(self.folder())?;
        let scratch = tempfile::tempdir().map_err(|error| cannot_run(&error))?;
        let argv = self.language.command(&self.source, scratch.path());
        Ok((scratch, argv.map_err(|error| cannot_run(&error))?))
    }

    fn start(&self, argv: &[String]) -> Result<ProcessTree, Fault> {
        let mut command = tokio::process::Command::new(&argv[0]);
        command
            .args(&argv[1..])
            .current_dir(self.folder())
            .stdin(Stdio::null());
        ProcessTree::spawn(&mut command).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory => {
                cannot_run(&error).retryable()
            }
            _ => cannot_run(&error),
        })
    }
}

fn cannot_run(error: &io::Error) -> Fault {
    Fault::new(
        FaultKind::Unavailable,
        "The snippet could not be run.",
        "Check that TMPDIR is writable, that `sh` is on the PATH, and that memory and disk are not full.",
    )
    .caused_by(error)
}
