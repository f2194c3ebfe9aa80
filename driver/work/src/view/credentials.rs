//! The paths and variables that a session is not given.

use repo::workspace::clone::holds_login;
use std::fs;
use std::path::{Path, PathBuf};

use checkpoints::settings::{Confine, Settings};
use executors::agent::{self, Invocation};
use serde_json::Value;

use crate::environment::Variables;

/// The log-ins of one service. Each list has its entries between spaces.
struct Service {
    /// `~` and a variable may start one, and `*` may end a part.
    paths: &'static str,
    /// `*` is a wildcard.
    variables: &'static str,
    /// The agent's own log-in needs this service if its command or settings have one of these words.
    signs: &'static str,
}

const SERVICES: [Service; 6] = [
    Service {
        paths: "~/.ssh $SSH_AUTH_SOCK /tmp/ssh-* ~/.1password ~/.gnupg $GNUPGHOME \
            $XDG_RUNTIME_DIR/gnupg $XDG_RUNTIME_DIR/gcr $XDG_RUNTIME_DIR/keyring/ssh \
            $XDG_RUNTIME_DIR/ssh-agent* $XDG_RUNTIME_DIR/openssh_agent ~/.password-store",
        variables: "SSH_AUTH_SOCK SSH_AGENT_PID SSH_ASKPASS SSH_PRIVATE_KEY GPG_AGENT_INFO \
            GPG_PRIVATE_KEY GPG_PASSPHRASE",
        signs: "",
    },
    Service {
        paths: "$XDG_CONFIG_HOME/gh $GH_CONFIG_DIR $XDG_CONFIG_HOME/hub",
        variables: "GH_*TOKEN *_GH_TOKEN GH_PAT *GITHUB_*TOKEN *GITHUB_PAT",
        signs: "copilot",
    },
    Service {
        paths: "$XDG_CONFIG_HOME/glab-cli $GLAB_CONFIG_DIR $XDG_CONFIG_HOME/tea \
            ~/.kube $KUBECONFIG ~/.oci ~/.fly/config.yml $XDG_CONFIG_HOME/doctl \
            $XDG_CONFIG_HOME/hcloud $XDG_CONFIG_HOME/.wrangler ~/.vault-token ~/.pypirc \
            ~/.terraform.d/credentials.tfrc.json ~/.pulumi/credentials.json",
        variables: "*GITLAB_*TOKEN *GITLAB_PAT GL_TOKEN AZURE_DEVOPS_*PAT CI_JOB_TOKEN CI_REPOSITORY_URL \
            CI_REGISTRY_PASSWORD CI_DEPLOY_PASSWORD CI_DEPENDENCY_PROXY_PASSWORD GITEA_*TOKEN \
            FORGEJO_*TOKEN BITBUCKET_*TOKEN BITBUCKET_*PASSWORD SYSTEM_ACCESSTOKEN ACTIONS_RUNTIME_TOKEN \
            ACTIONS_ID_TOKEN_REQUEST_TOKEN GIT_ASKPASS VSCODE_GIT_IPC_HANDLE KUBECONFIG VAULT_TOKEN \
            DIGITALOCEAN_ACCESS_TOKEN HCLOUD_TOKEN CLOUDFLARE_API_TOKEN FLY_API_TOKEN \
            HEROKU_API_KEY VERCEL_TOKEN NETLIFY_AUTH_TOKEN PULUMI_ACCESS_TOKEN TEMPORAL_API_KEY",
        signs: "",
    },
    Service {
        paths: "~/.aws $AWS_SHARED_CREDENTIALS_FILE $AWS_WEB_IDENTITY_TOKEN_FILE",
        variables: "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN \
            AWS_WEB_IDENTITY_TOKEN_FILE AWS_CONTAINER_CREDENTIALS_RELATIVE_URI \
            AWS_CONTAINER_CREDENTIALS_FULL_URI AWS_CONTAINER_AUTHORIZATION_TOKEN",
        signs: "bedrock",
    },
    Service {
        paths: "$XDG_CONFIG_HOME/gcloud $CLOUDSDK_CONFIG $GOOGLE_APPLICATION_CREDENTIALS ~/.boto",
        variables: "GOOGLE_APPLICATION_CREDENTIALS GOOGLE_CREDENTIALS CLOUDSDK_AUTH_ACCESS_TOKEN",
        signs: "vertex vertexai gca",
    },
    Service {
        paths: "~/.azure $AZURE_CONFIG_DIR $AZURE_FEDERATED_TOKEN_FILE",
        variables: "AZURE_CLIENT_SECRET AZURE_FEDERATED_TOKEN_FILE ARM_CLIENT_SECRET",
        signs: "foundry",
    },
];

/// A variable that one of these names is needed to fetch private dependencies. Each is looked for
/// in the checkout and in the home folder.
const REGISTRY_SETTINGS: &str =
    ".npmrc .yarnrc .yarnrc.yml bunfig.toml .m2/settings.xml nuget.config";
const FORGE_LOGINS: &str = "$XDG_CONFIG_HOME/gh/hosts.yml $GH_CONFIG_DIR/hosts.yml \
    $XDG_CONFIG_HOME/glab-cli/config.yml $GLAB_CONFIG_DIR/config.yml $XDG_CONFIG_HOME/tea/config.yml";
/// Git's own log-in is often the forge's token too.
const GIT_LOGINS: &str = "~/.git-credentials $XDG_CONFIG_HOME/git/credentials \
    ~/.git-credential-cache ~/.cache/git/credential";
const FORGES: [&str; 4] = ["github", "gitlab", "bitbucket.org", "codeberg.org"];

#[derive(Default)]
pub struct Hidden {
    pub variables: Vec<String>,
    /// They exist, and have no link in them.
    pub paths: Vec<PathBuf>,
    /// Files that are shown with this text, since they also hold what a build needs.
    pub rewritten: Vec<(PathBuf, String)>,
}

pub struct Finder<'a> {
    pub settings: &'a Settings,
    pub checkout: &'a Path,
    pub variables: &'a Variables,
}

impl Finder<'_> {
    /// A unit's own command was written by a person, and so keeps all but what `hide` names.
    pub fn hidden_from(&self, agent: Option<&Invocation>) -> Hidden {
        let settings = self.settings;
        let mut hidden = Hidden::default();
        if let Some(call) = agent.filter(|_| settings.confine != Confine::Chosen(false)) {
            self.add_services(call, &mut hidden);
        } else if settings.forge.is_some() {
            self.add_git_logins(&mut hidden);
        }
        for entry in &settings.hide {
            let is_meant = |name: &&String| matches(entry, name);
            hidden
                .variables
                .extend(self.variables.keys().filter(is_meant).cloned());
            hidden.paths.extend(self.expand(entry));
        }
        self.less_exposed(hidden)
    }

    /// Checks run the agent's code, so in a job that uses a forge they do without its log-ins.
    pub fn hidden_from_checks(&self) -> Hidden {
        let mut hidden = Hidden::default();
        if self.settings.forge.is_some() {
            self.add_git_logins(&mut hidden);
        }
        self.less_exposed(hidden)
    }

    /// `expose` does not give back the log-ins of forges' CLIs.
    fn less_exposed(&self, mut hidden: Hidden) -> Hidden {
        let settings = self.settings;
        let exposed = self.exposed();
        let is_exposed = |path: &PathBuf| exposed.iter().any(|it| path.starts_with(it));
        hidden
            .variables
            .retain(|name| !settings.expose.contains(name));
        hidden.paths.retain(|path| !is_exposed(path));
        hidden.paths.extend(self.forge_logins());
        hidden
            .rewritten
            .retain(|(path, _)| !is_exposed(path) && !hidden.paths.contains(path));
        hidden.paths.sort();
        hidden
            .paths
            .dedup_by(|later, earlier| later.starts_with(earlier));
        hidden
    }

    fn forge_logins(&self) -> Vec<PathBuf> {
        let paths = self
            .settings
            .forge
            .iter()
            .flat_map(|_| FORGE_LOGINS.split_whitespace());
        paths.flat_map(|path| self.expand(path)).collect()
    }

    /// The paths that `expose` names, itself or through a variable.
    pub fn exposed(&self) -> Vec<PathBuf> {
        let paths_of = |entry: &String| {
            let start = if self.variables.contains_key(entry) {
                "$"
            } else {
                ""
            };
            self.expand(&format!("{start}{entry}"))
        };
        self.settings.expose.iter().flat_map(paths_of).collect()
    }

    fn add_services(&self, call: &Invocation, hidden: &mut Hidden) {
        let adapter = agent::adapter(&call.watch.agent);
        let command = format!("{} {}", call.program.display(), call.args.join(" "));
        // A folder's name says nothing of the provider.
        let arguments = call
            .args
            .iter()
            .filter(|word| adapter.name.is_empty() || !word.starts_with('/'));
        let login = arguments.fold(self.login_settings(adapter.settings_files), |all, it| {
            all + " " + it
        });
        let login = login.to_lowercase();
        let login: Vec<&str> = login.split(|c: char| !c.is_alphanumeric()).collect();
        let registries = REGISTRY_SETTINGS.split_whitespace();
        let registries = registries.flat_map(|name| [name.to_owned(), format!("~/{name}")]);
        let named = command + &registries.map(|path| self.read(&path)).collect::<String>();
        let is_needed = |name: &&str| {
            named.contains(name)
                || adapter.credential_vars.contains(name)
                || self.settings.env.contains_key(*name)
                || call.env.contains_key(*name)
        };
        for service in SERVICES {
            if service
                .signs
                .split_whitespace()
                .any(|word| login.contains(&word))
            {
                continue;
            }
            let is_listed = |name: &&str| {
                service
                    .variables
                    .split_whitespace()
                    .any(|it| matches(it, name))
            };
            let variables = self.variables.keys().map(String::as_str).filter(is_listed);
            hidden
                .variables
                .extend(variables.filter(|name| !is_needed(name)).map(String::from));
            let paths = service.paths.split_whitespace();
            let paths =
                paths.filter(|path| !path.strip_prefix('$').is_some_and(|it| is_needed(&it)));
            hidden
                .paths
                .extend(paths.flat_map(|path| self.expand(path)));
        }
        // A variable that is set to the home folder or `/dev/null` must not hide those.
        let home = self.expand("~");
        hidden.paths.retain(|path| {
            !path.starts_with("/dev") && !home.iter().any(|home| home.starts_with(path))
        });
        self.add_git_logins(hidden);
        self.rewrite("~/.docker/config.json", without_registry_logins, hidden);
    }

    fn add_git_logins(&self, hidden: &mut Hidden) {
        let paths = GIT_LOGINS.split_whitespace().flat_map(|it| self.expand(it));
        hidden
            .paths
            .extend(paths.filter(|path| !path.starts_with("/dev")));
        self.rewrite("~/.gitconfig", without_git_logins, hidden);
        self.rewrite("$XDG_CONFIG_HOME/git/config", without_git_logins, hidden);
        self.rewrite("~/.netrc", without_forges, hidden);
    }

    fn rewrite(&self, name: &str, change: fn(&str) -> String, hidden: &mut Hidden) {
        let content = self.read(name);
        let changed = change(&content);
        let found = self.expand(name).into_iter().filter(|_| changed != content);
        hidden
            .rewritten
            .extend(found.map(|path| (path, changed.clone())));
    }

    /// All that may say which provider the agent uses: the names of the variables that are switched
    /// on, and its own settings.
    fn login_settings(&self, files: &[&str]) -> String {
        let is_on = |value: &str| !["", "0", "false"].contains(&value);
        let switches = (self.variables.iter())
            .filter(|(name, value)| name.contains("_USE_") && is_on(&value.to_string_lossy()))
            .map(|(name, _)| name.clone());
        let texts = switches.chain(files.iter().map(|path| self.read(path)));
        texts.collect::<Vec<_>>().join(" ")
    }

    fn read(&self, pattern: &str) -> String {
        let paths = self
            .expand(pattern)
            .into_iter()
            .filter(|path| path.is_file());
        paths.flat_map(fs::read_to_string).collect()
    }

    /// The real paths that exist of those that `pattern` means. A relative one is in the checkout.
    pub fn expand(&self, pattern: &str) -> Vec<PathBuf> {
        let (first, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
        let value = |name: &str| self.variables.get(name).filter(|it| !it.is_empty());
        let variable = if first == "~" {
            Some("HOME")
        } else {
            first.strip_prefix('$')
        };
        let (mut found, rest) = match variable {
            Some(name @ "XDG_CONFIG_HOME") if value(name).is_none() => {
                (self.expand("~/.config"), rest)
            }
            Some(name) => {
                let paths = value(name).into_iter().flat_map(std::env::split_paths);
                (paths.filter(|path| path.is_absolute()).collect(), rest)
            }
            None if first.is_empty() => (vec!["/".into()], rest),
            None => (vec![self.checkout.to_owned()], pattern),
        };
        for part in rest.split('/').filter(|part| !part.is_empty()) {
            let step = |folder: &PathBuf| {
                if !part.contains('*') {
                    return vec![folder.join(part)];
                }
                let mut entries = job::entries(folder);
                entries.retain(|it| {
                    matches(part, &it.file_name().unwrap_or_default().to_string_lossy())
                });
                entries
            };
            found = found.iter().flat_map(step).collect();
        }
        found.iter().flat_map(|path| path.canonicalize()).collect()
    }
}

/// Whether `name` is `glob`, in which `*` stands for any text.
fn matches(glob: &str, name: &str) -> bool {
    let Some((start, rest)) = glob.split_once('*') else {
        return glob == name;
    };
    name.strip_prefix(start).is_some_and(|name| {
        let mut ends = (0..=name.len()).filter_map(|at| name.get(at..));
        ends.any(|end| matches(rest, end))
    })
}

/// Git's settings, without the sections and keys that hold a log-in.
fn without_git_logins(config: &str) -> String {
    let mut is_in_login = false;
    let is_kept = |line: &&str| {
        let key = line.split('=').next().unwrap_or(line).trim().to_lowercase();
        if key.starts_with('[') {
            is_in_login = holds_login(&key);
        }
        !is_in_login && !holds_login(&key)
    };
    config.split_inclusive('\n').filter(is_kept).collect()
}

/// A `.netrc` that keeps the log-ins of package registries.
fn without_forges(netrc: &str) -> String {
    let mut kept = String::new();
    let mut is_kept = true;
    let lines = netrc
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let mut words = lines.flat_map(str::split_whitespace).peekable();
    while let Some(word) = words.next() {
        if word == "machine" || word == "default" {
            let host = words.peek().filter(|_| word == "machine");
            is_kept = host.is_some_and(|host| !FORGES.iter().any(|forge| host.contains(forge)));
            kept.push('\n');
        }
        if is_kept {
            kept += word;
            kept.push(' ');
        }
    }
    kept + "\n"
}

/// Docker's settings, which still say which engine to use.
fn without_registry_logins(config: &str) -> String {
    let mut config: serde_json::Map<String, Value> =
        serde_json::from_str(config).unwrap_or_default();
    config.retain(|key, _| !["auths", "credsStore", "credHelpers"].contains(&key.as_str()));
    Value::from(config).to_string()
}
