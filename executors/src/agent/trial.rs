//! Whether an agent can work on this machine, found without a call to its model.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use base::exit::Refusal;
use base::{pattern, text};
use checkpoints::job::Role;
use checkpoints::settings::{Agent, AgentProgram, Settings};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::time::timeout;

use super::acp::AcpClient;
use super::adapter::Adapter;
use super::cli::{adapter, invocation};
use super::invocation::Request;
use super::login::{Login, Surroundings};
use super::report::{Ending, Exit};
use super::transcript::Transcript;
use crate::process::{self, Identity, ProcessTree, find_program};

const LIMIT: Duration = Duration::from_secs(60);

pub struct Trial<'a> {
    agent: &'a Agent,
    adapter: &'static Adapter,
    settings: &'a Settings,
    user: AgentProgram,
    program: PathBuf,
    surroundings: Surroundings,
}

pub struct LoginProblem {
    pub refusal: Refusal,
    /// False where a provider of the user's own choosing may need no login.
    pub is_certain: bool,
}

struct Answer {
    success: bool,
    stdout: String,
    stderr: String,
}

/// The first number of the version in what `--version` printed. A development build has none.
fn major_version(printed: &str) -> Option<u64> {
    let line = printed.trim().lines().next()?;
    let found = pattern!(r"^[A-Za-z -]*(\d+)\.\d+\.\d+").captures(line)?;
    found[1].parse().ok().filter(|_| !line.contains("0.0.0"))
}

/// For a CLI whose `--version` printed this.
pub fn unknown_version(agent: &Agent, settings: &Settings, printed: &str) -> Option<Refusal> {
    let known = adapter(agent).majors;
    let is_accepted = (settings.agents.get(agent.name())).is_some_and(|it| it.any_version);
    let major = major_version(printed).filter(|it| !is_accepted && !known.contains(it))?;
    let known = Vec::from_iter(known.iter().map(|major| format!("{major}.x"))).join(" or ");
    Some(Refusal::needs_person(
        format!("{agent} is at version {major}.x, whose flags and output the driver does not know"),
        format!(
            "install {known}, or a newer driver; to try it as it is, set agents.{agent}.any_version"
        ),
    ))
}

impl<'a> Trial<'a> {
    /// `program` is the CLI's, and `root` the project's folder.
    pub fn new(agent: &'a Agent, program: PathBuf, settings: &'a Settings, root: &Path) -> Self {
        let user = settings.agents.get(agent.name()).cloned();
        let user = user.unwrap_or_default();
        let mut variables: BTreeMap<String, String> = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .collect();
        for (name, value) in &settings.env {
            variables.remove(name);
            variables.extend(value.clone().map(|value| (name.clone(), value)));
        }
        variables.extend(user.env.clone());
        let root = root.to_owned();
        Self {
            agent,
            adapter: adapter(agent),
            settings,
            user,
            program: find_program(&program).unwrap_or(program),
            surroundings: Surroundings { variables, root },
        }
    }

    /// What no session would show before it had cost an attempt: an unknown version, or a sandbox
    /// of the CLI's own that cannot start. Otherwise the version, if the CLI gives one.
    pub async fn fitness(&self) -> Result<Option<String>, Refusal> {
        if !matches!(self.agent, Agent::Cli(_)) {
            return Ok(None);
        }
        let version = self.ask(&["--version"], None).await;
        let version = version.filter(|it| it.success).map(|it| it.stdout);
        let printed = version.as_deref().unwrap_or_default();
        if let Some(refusal) = unknown_version(self.agent, self.settings, printed) {
            return Err(refusal);
        }
        let is_off = self.settings.dangerously_skip_permissions
            || (self.user.args.iter()).any(|it| it.contains("danger") || it.contains("landlock"));
        if let Some(args) = self.adapter.sandbox_check.filter(|_| !is_off)
            && let Some(answer) = self.ask(args, None).await.filter(|it| !it.success)
            && let Some(line) = answer.stderr.lines().rfind(|it| it.contains("bwrap"))
        {
            let (agent, line) = (self.agent, text::one_line(line, 300));
            return Err(Refusal::needs_person(
                format!("{agent} cannot run a command here, since its own sandbox fails: {line}"),
                "allow user namespaces, or use `sandbox`; in a container that is the boundary already, set dangerously_skip_permissions",
            ));
        }
        Ok(version.map(|it| text::one_line(it.trim().lines().next().unwrap_or_default(), 200)))
    }

    /// Whether a key is valid is known only to its provider.
    pub async fn login(&self) -> Option<LoginProblem> {
        let (agent, adapter) = (self.agent, self.adapter);
        if let Agent::Acp(script) = agent {
            return self.handshake(script).await;
        }
        let problem = |reason: &str, is_certain| LoginProblem {
            refusal: Refusal::needs_person(format!("{agent} {reason}"), adapter.login),
            is_certain,
        };
        let is_certain = match (adapter.examine_login)(&self.surroundings) {
            Login::Unusable(reason) => return Some(problem(reason, true)),
            Login::Stored => self.user.args.is_empty(),
            Login::Unknown => false,
        };
        let mut keys = adapter.credential_vars.iter();
        if keys.any(|name| self.surroundings.var(name).is_some()) {
            return None;
        }
        // The project's own settings may give it a key.
        let root = &self.surroundings.root;
        let answer = self.ask(adapter.login_check?, Some(root)).await?;
        (!answer.success).then(|| problem("is not logged in", is_certain))
    }

    fn command(&self, folder: &Path) -> Command {
        let mut command = Command::new(&self.program);
        command.current_dir(folder).env_clear();
        command.envs(&self.surroundings.variables);
        command
    }

    /// Starts it in `folder`, or else in an empty one. `None` if it gives no answer.
    async fn ask(&self, args: &[&str], folder: Option<&Path>) -> Option<Answer> {
        let empty = tempfile::tempdir().ok()?;
        let mut command = self.command(folder.unwrap_or(empty.path()));
        let mut tree = ProcessTree::spawn(command.args(args).stdin(Stdio::null())).ok()?;
        let status = timeout(LIMIT, tree.child.wait()).await;
        tree.end(Duration::ZERO).await;
        let [stdout, stderr] = [&tree.stdout, &tree.stderr]
            .map(|stream| String::from_utf8_lossy(stream.tail().bytes()).into_owned());
        Some(Answer {
            success: status.ok()?.ok()?.success(),
            stdout,
            stderr,
        })
    }

    /// Opens a session in an empty folder, since agents leave files where they start.
    async fn handshake(&self, script: &str) -> Option<LoginProblem> {
        let folder = tempfile::tempdir().ok()?;
        let request = Request {
            role: Role::Implementer,
            model: None,
            allowed_tools: None,
            max_turns: None,
            max_usd: None,
            skip_permissions: false,
            sandboxed: false,
            workspace: folder.path(),
            scratch: folder.path(),
            mcp: None,
            user: Some(&self.user),
        };
        let call = invocation(self.agent, &request).ok()?;
        let mut client = AcpClient::new(call.watch.acp.as_ref()?, Path::new(""), None);
        let stderr = tempfile::NamedTempFile::new().ok()?;
        let mut command = self.command(folder.path());
        command.args(&call.args).stderr(stderr.reopen().ok()?);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().ok()?;
        let root = child.id().and_then(Identity::of);
        let (mut stdin, mut stdout) = child.stdin.take().zip(child.stdout.take())?;
        let talk = async {
            let mut chunk = vec![0; 64 << 10];
            while !client.is_over() {
                let _ = stdin.write_all(&std::mem::take(&mut client.outgoing)).await;
                match stdout.read(&mut chunk).await {
                    Ok(length @ 1..) => client.stdout(&chunk[..length]),
                    _ => break,
                }
            }
        };
        let _ = timeout(LIMIT, talk).await;
        let end = move || root.map(|root| process::end_tree(root, process::GRACE));
        let _ = tokio::task::spawn_blocking(end).await;

        let mut transcript = Transcript::new(call.watch);
        for line in client.take_records(true).split(|byte| *byte == b'\n') {
            let _ = transcript.stdout_line(line);
        }
        transcript.stderr_line(&std::fs::read(stderr.path()).unwrap_or_default());
        if client.is_in_handshake() {
            transcript.never_began();
        }
        let report = transcript.finish(Exit::Code(0), None, &jiff::ZonedDateTime::now());
        let Ending::Refused { message } = report.ending else {
            return None;
        };
        let needs_a_workspace =
            pattern!(r#"DRIVER_|(^|[\s"'=])[\w.-]+(/|\.(py|js|mjs|ts|sh|json|toml|ya?ml)\b)"#);
        Some(LoginProblem {
            refusal: Refusal::needs_person(
                format!("the agent `{}`: {message}", text::one_line(script, 100)),
                "sign in with the agent's own command, or mend the setting `agent`",
            ),
            is_certain: !needs_a_workspace.is_match(script),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_major_version_is_read_as_each_cli_prints_it() {
        for (printed, major) in [
            ("2.1.358 (Claude Code)\n", Some(2)),
            ("codex-cli 0.169.0\n", Some(0)),
            ("opencode v2.0.12\n", Some(2)),
            ("0.0.0-dev-202601200242", None),
            (r#"{"type":"system","version":"9.1.0"}"#, None),
            ("", None),
        ] {
            assert_eq!(major_version(printed), major, "{printed}");
        }
    }
}
