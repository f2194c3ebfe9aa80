//! What the `docker` command keeps in its settings folder: contexts and registry logins.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bollard::auth::DockerCredentials;
use executors::outcome::Fault;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
/// The name under which a login to Docker Hub is kept.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DockerConfig {
    #[serde(skip)]
    folder: PathBuf,
    current_context: Option<String>,
    auths: Option<HashMap<String, Value>>,
    creds_store: Option<String>,
    cred_helpers: Option<HashMap<String, String>>,
}

impl DockerConfig {
    pub fn load() -> Result<Self, Fault> {
        let folder = variable("DOCKER_CONFIG").map(PathBuf::from);
        let folder = folder.or_else(|| Some(std::env::home_dir()?.join(".docker")));
        let Some(folder) = folder else {
            return Ok(Self::default());
        };
        let file = folder.join("config.json");
        // Like `docker`, treat an unreadable file as missing.
        let text = std::fs::read(&file).unwrap_or_default();
        let config = match text.trim_ascii() {
            [] => Self::default(),
            text => serde_json::from_slice(text).map_err(|error| damaged(&file, error))?,
        };
        Ok(Self { folder, ..config })
    }

    /// The engine's address, chosen as `docker` chooses it.
    pub fn host(&self) -> Result<String, Fault> {
        if let Some(host) = variable("DOCKER_HOST") {
            return Ok(host);
        }
        let context = variable("DOCKER_CONTEXT").or_else(|| self.current_context.clone());
        match context.as_deref() {
            None | Some("" | "default") => Ok(DEFAULT_HOST.to_owned()),
            Some(context) => self.context_host(context),
        }
    }

    fn context_host(&self, context: &str) -> Result<String, Fault> {
        let digest = Sha256::digest(context);
        let file = (self.folder).join(format!("contexts/meta/{digest:x}/meta.json"));
        let text = std::fs::read(&file).map_err(|error| {
            let reason = format!("The Docker context {context:?} does not exist.");
            let fix = "Choose one that `docker context ls` shows, or set DOCKER_HOST.";
            Fault::unavailable(reason, fix).caused_by(error)
        })?;
        let meta: Value = serde_json::from_slice(&text).map_err(|error| damaged(&file, error))?;
        let host = meta["Endpoints"]["docker"]["Host"].as_str();
        host.map(String::from)
            .ok_or_else(|| damaged(&file, "it names no engine"))
    }

    /// The user's login to the registry of `image`. With none, the pull is anonymous.
    pub fn login_for(&self, image: &str) -> Option<DockerCredentials> {
        let registry = registry_of(image);
        let helper = self.cred_helpers.as_ref().and_then(|it| it.get(registry));
        let login = match helper.or(self.creds_store.as_ref()) {
            Some(helper) if !helper.is_empty() => ask_helper(helper, registry).ok()?,
            _ => self.stored_login(registry)?,
        };
        Some(DockerCredentials {
            serveraddress: Some(registry.to_owned()),
            ..login
        })
    }

    fn stored_login(&self, registry: &str) -> Option<DockerCredentials> {
        let auths = self.auths.as_ref()?;
        let entry = (auths.get(registry)).or_else(|| auths.get(&format!("https://{registry}")))?;
        let pair = BASE64_STANDARD.decode(entry["auth"].as_str()?).ok()?;
        let (username, password) = str::from_utf8(&pair).ok()?.split_once(':')?;
        Some(DockerCredentials {
            username: Some(username.to_owned()),
            password: Some(password.to_owned()),
            identitytoken: entry["identitytoken"].as_str().map(String::from),
            ..Default::default()
        })
    }
}

fn ask_helper(helper: &str, registry: &str) -> io::Result<DockerCredentials> {
    let mut child = Command::new(format!("docker-credential-{helper}"))
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let sent = child.stdin.take().map(|mut it| write!(it, "{registry}"));
    let reply: Value = serde_json::from_slice(&child.wait_with_output()?.stdout)?;
    sent.transpose()?;
    let secret = reply["Secret"].as_str().map(String::from);
    let mut login = DockerCredentials::default();
    match reply["Username"].as_str() {
        Some("<token>") => login.identitytoken = secret,
        name => {
            login.username = name.map(String::from);
            login.password = secret;
        }
    }
    Ok(login)
}

fn registry_of(image: &str) -> &str {
    match image.split_once('/') {
        Some(("docker.io" | "index.docker.io", _)) => DOCKER_HUB,
        Some((first, _)) if first == "localhost" || first.contains(['.', ':']) => first,
        _ => DOCKER_HUB,
    }
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn damaged(file: &Path, error: impl std::fmt::Display) -> Fault {
    let file = file.display();
    let reason = format!("Docker's settings in {file} cannot be read: {error}.");
    Fault::unavailable(reason, "Mend or remove that file.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        let config: DockerConfig = serde_json::from_value(serde_json::json!({"auths": {
            DOCKER_HUB: {"auth": BASE64_STANDARD.encode("hub:a")},
            "registry.example:5000": {"auth": BASE64_STANDARD.encode("office:b:c")},
        }}))
        .unwrap();
        for (image, expected) in [
            ("python:3.12", Some("hub a")),
            ("team/app", Some("hub a")),
            ("docker.io/team/app", Some("hub a")),
            ("registry.example:5000/app:1", Some("office b:c")),
            ("registry.example/app", None),
            ("localhost/app", None),
        ] {
            let login = config.login_for(image);
            let login = login.map(|it| [it.username.unwrap(), it.password.unwrap()].join(" "));
            assert_eq!(login.as_deref(), expected, "{image}");
        }
    }
}
