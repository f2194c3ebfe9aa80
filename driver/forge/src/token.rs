//! The forge's token: from a variable, else from the forge's own CLI.

use std::io::Write;
use std::process::{Command, Stdio};

use base::exit::Refusal;
use base::secrets::{self, Secrets};
use checkpoints::settings::ForgeKind;

use crate::address::Address;

pub struct Token {
    pub value: String,
    /// The variable or the program that gave it.
    pub source: &'static str,
    cli: Option<Cli>,
}

impl Token {
    /// Whether its CLI has another one by now. A log-in by browser expires in the course of a night.
    pub fn renew(&mut self) -> bool {
        let fresh = self.cli.as_ref().and_then(Cli::ask);
        let Some(fresh) = fresh.filter(|it| *it != self.value) else {
            return false;
        };
        self.value = fresh;
        self.mask();
        true
    }

    fn mask(&self) {
        let variable = ("TOKEN".into(), self.value.as_str().into());
        secrets::learn(&Secrets::gather([variable], &[]));
    }
}

pub fn find(address: &Address) -> Result<Token, Refusal> {
    let cli = Cli::of(address);
    let missing = Refusal::needs_person(
        format!("there is no token for {}", address.host()),
        format!(
            "set {}, or run `{}`",
            address.kind.token_variables()[0],
            cli.login
        ),
    );
    let from_variable = |source: &'static str| {
        Some(Token {
            value: trimmed(&std::env::var(source).ok()?)?,
            source,
            cli: None,
        })
    };
    let from_cli = || {
        Some(Token {
            value: cli.ask()?,
            source: cli.program,
            cli: Some(cli),
        })
    };
    let found = variables(address).into_iter().find_map(from_variable);
    let found = found.or_else(from_cli).ok_or(missing)?;
    found.mask();
    if !found.value.bytes().all(|byte| byte.is_ascii_graphic()) {
        let reason = format!(
            "the token from {} has a space or another character that no token has",
            found.source
        );
        return Err(Refusal::bad_input(reason, "copy it again, by itself"));
    }
    Ok(found)
}

/// As for `gh`, a token for GitHub Enterprise Server comes first there, and is never sent to GitHub itself.
fn variables(address: &Address) -> Vec<&'static str> {
    let names = address.kind.token_variables().iter();
    let (enterprise, others): (Vec<&str>, _) =
        names.copied().partition(|it| it.contains("ENTERPRISE"));
    match address.github_cloud() {
        Some(_) => others,
        None => [enterprise, others].concat(),
    }
}

fn trimmed(value: &str) -> Option<String> {
    Some(value.trim().to_owned()).filter(|it| !it.is_empty())
}

struct Cli {
    program: &'static str,
    args: Vec<String>,
    login: &'static str,
    /// In git's protocol for credentials. Without one, the program just prints the token.
    question: Option<String>,
}

impl Cli {
    fn of(address: &Address) -> Self {
        let host = address.host();
        let question = Some(format!(
            "protocol={}\nhost={host}\n\n",
            address.url.scheme()
        ));
        let (program, args, login, question): (_, &[&str], _, _) = match address.kind {
            ForgeKind::GitHub => (
                "gh",
                &["auth", "token", "--hostname", host],
                "gh auth login",
                None,
            ),
            // `glab config get token` would give a token that has expired. The helper renews it.
            ForgeKind::GitLab => (
                "glab",
                &["auth", "git-credential", "get"],
                "glab auth login",
                question,
            ),
            ForgeKind::Gitea => (
                "tea",
                &["login", "helper", "get"],
                "tea login add",
                question,
            ),
        };
        Self {
            program,
            args: args.iter().map(ToString::to_string).collect(),
            login,
            question,
        }
    }

    fn ask(&self) -> Option<String> {
        let mut child = Command::new(self.program)
            .args(&self.args)
            // `glab` gives this variable for any host, and sessions are not kept from it.
            .env_remove("OAUTH_TOKEN")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .ok()?;
        let question = self.question.as_deref().unwrap_or_default();
        let _ = child.stdin.take()?.write_all(question.as_bytes());
        let output = child.wait_with_output().ok()?;
        let answer = String::from_utf8(output.stdout).ok();
        let answer = answer.filter(|_| output.status.success())?;
        let start = self.question.as_ref().map_or("", |_| "password=");
        trimmed(answer.lines().find_map(|line| line.strip_prefix(start))?)
    }
}

#[cfg(test)]
mod tests {
    use checkpoints::settings::ForgeSettings;

    use super::*;

    #[test]
    fn an_enterprise_token_is_for_an_enterprise_server_alone() {
        let names = |remote| {
            variables(&Address::find("origin", remote, &ForgeSettings::default()).unwrap())
        };
        assert_eq!(names("git@github.com:a/b"), ["GH_TOKEN", "GITHUB_TOKEN"]);
        assert_eq!(
            names("git@github.example.com:a/b")[0],
            "GH_ENTERPRISE_TOKEN"
        );
    }
}
