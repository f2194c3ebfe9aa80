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
}

pub fn find(address: &Address) -> Result<Token, Refusal> {
    let host = address.host();
    let (cli, args, login): (_, &[&str], _) = match address.kind {
        ForgeKind::GitHub => (
            "gh",
            &["auth", "token", "--hostname", host],
            "gh auth login",
        ),
        ForgeKind::GitLab => (
            "glab",
            &["config", "get", "token", "--host", host],
            "glab auth login",
        ),
        ForgeKind::Gitea => ("tea", &["login", "helper", "get"], "tea login add"),
    };
    let token = |source, value: String| {
        let value = value.trim().to_owned();
        (!value.is_empty()).then_some(Token { value, source })
    };
    let names = address.kind.token_variables();
    let found = names
        .iter()
        .find_map(|name| token(*name, std::env::var(name).ok()?));
    let found = found
        .or_else(|| token(cli, ask(cli, args, address)?))
        .ok_or_else(|| {
            let fix = format!("set {}, or run `{login}`", names[0]);
            Refusal::needs_person(format!("there is no token for {host}"), fix)
        })?;
    secrets::learn(&Secrets::gather(
        [("TOKEN".into(), found.value.as_str().into())],
        &[],
    ));
    if !found.value.bytes().all(|byte| byte.is_ascii_graphic()) {
        let reason = format!(
            "the token from {} has a space or another character that no token has",
            found.source
        );
        return Err(Refusal::bad_input(reason, "copy it again, by itself"));
    }
    Ok(found)
}

/// `tea` speaks git's protocol for credentials. The others ignore their input, and print the token.
fn ask(cli: &str, args: &[&str], address: &Address) -> Option<String> {
    let mut command = Command::new(cli);
    command
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.spawn().ok()?;
    let question = format!(
        "protocol={}\nhost={}\n\n",
        address.url.scheme(),
        address.host()
    );
    let _ = child.stdin.take()?.write_all(question.as_bytes());
    let output = child
        .wait_with_output()
        .ok()
        .filter(|it| it.status.success())?;
    let answer = String::from_utf8(output.stdout).ok()?;
    let password = answer
        .lines()
        .find_map(|line| line.strip_prefix("password="));
    password.or(answer.lines().next()).map(String::from)
}
