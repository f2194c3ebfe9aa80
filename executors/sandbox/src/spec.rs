//! The description of one run of a sandbox.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use checkpoints::job::{self, Sandbox};
use executors::outcome::Fault;
use serde::{Deserialize, Serialize};

use super::policy::NetworkPolicy;

/// The home folder in every sandbox. It is writable, and goes with the container.
pub const HOME: &str = "/home/sandbox";

/// A variable of `pass_env` is first looked for under this prefix, where one such as `HOME` or
/// `DOCKER_HOST` does not act on the process that runs the sandbox.
pub const PASS_PREFIX: &str = "DRIVER_SANDBOX_ENV_";

const VERSION: u32 = 1;
const DEFAULT_LIMITS: ContainerLimits = ContainerLimits {
    memory_bytes: 4 << 30,
    cpus: 4.0,
    pids: 2048,
};
/// The least that the engine accepts.
const MIN_MEMORY_BYTES: u64 = 6 << 20;
const MIN_CPUS: f64 = 0.01;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SandboxSpec {
    version: u32,
    /// What [`Engine::ensure_image`](super::Engine::ensure_image) returned.
    pub image: String,
    /// The program is looked up on the image's PATH.
    pub argv: Vec<String>,
    /// A path in the container.
    pub workdir: PathBuf,
    pub mounts: Vec<Mount>,
    pub env: BTreeMap<String, String>,
    /// Variables whose values come from the process that runs the sandbox, so that no secret is
    /// written to a file. `env` wins over them.
    pub pass_env: Vec<String>,
    pub network: NetworkPolicy,
    pub limits: ContainerLimits,
    /// The path of each named volume: absolute, below `~`, or relative to `workdir`.
    pub caches: BTreeMap<String, String>,
    /// Labels, for [`Engine::remove_containers`](super::Engine::remove_containers).
    pub owner: String,
    pub task: String,
    /// A port of the sandbox's loopback, which appears under the same number on the host's. It
    /// accepts connections before anything listens inside, so wait for a reply, not for a connect.
    pub publish: Option<u16>,
    /// Where `driver contain` reports a [`Fault`]. Keep it out of every writable mount.
    pub fault_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// A file or folder, as this process sees it.
    pub source: PathBuf,
    /// Its path in the container, if that is not `source`.
    pub target: Option<PathBuf>,
    #[serde(default)]
    pub writable: bool,
}

impl Mount {
    pub fn read_only(source: impl Into<PathBuf>) -> Self {
        Self {
            source: source.into(),
            target: None,
            writable: false,
        }
    }

    pub fn writable(source: impl Into<PathBuf>) -> Self {
        Self {
            writable: true,
            ..Self::read_only(source)
        }
    }

    #[must_use]
    pub fn at(mut self, target: impl Into<PathBuf>) -> Self {
        self.target = Some(target.into());
        self
    }

    pub(super) fn inside(&self) -> &Path {
        self.target.as_ref().unwrap_or(&self.source)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ContainerLimits {
    /// With no swap on top.
    pub memory_bytes: u64,
    pub cpus: f64,
    /// Processes and threads together.
    pub pids: u32,
}

impl SandboxSpec {
    /// The settings of `sandbox`, with nothing yet to run or mount.
    ///
    /// `default_hosts` are hosts or URLs that the work cannot do without, such as an agent's model
    /// API. They are allowed beside the sandbox's own, unless it says `"network": false`.
    pub fn new(sandbox: &Sandbox, image: String, default_hosts: &[String]) -> Result<Self, Fault> {
        let (open, hosts) = match &sandbox.network {
            None => (false, default_hosts.to_vec()),
            Some(job::Network::Enabled(false)) => (false, Vec::new()),
            Some(job::Network::Enabled(true)) => (true, default_hosts.to_vec()),
            Some(job::Network::Allow { allow }) => (false, [default_hosts, allow].concat()),
        };
        let allow = hosts.iter().map(|host| host.parse());
        let (env, pass_env) = match sandbox.env.clone() {
            job::Env::Set(values) => (values, Vec::new()),
            job::Env::Pass(names) => (BTreeMap::new(), names),
        };

        let spec = Self {
            version: VERSION,
            image,
            argv: vec!["sh".to_owned()],
            workdir: HOME.into(),
            mounts: Vec::new(),
            env,
            pass_env,
            network: NetworkPolicy {
                open,
                allow: allow.collect::<Result<_, _>>()?,
            },
            limits: ContainerLimits {
                memory_bytes: sandbox
                    .memory
                    .map_or(DEFAULT_LIMITS.memory_bytes, |it| it.0),
                cpus: sandbox.cpus.unwrap_or(DEFAULT_LIMITS.cpus),
                pids: sandbox.pids.unwrap_or(DEFAULT_LIMITS.pids),
            },
            caches: sandbox.caches.clone(),
            owner: String::new(),
            task: String::new(),
            publish: None,
            fault_file: None,
        };
        spec.check()?;
        Ok(spec)
    }

    pub fn read(path: &Path) -> Result<Self, Fault> {
        let read = std::fs::read(path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
        read.map_err(|error| {
            let path = path.display();
            let reason = format!("{path} is not a sandbox's description: {error}.");
            Fault::bad_call(reason, "Let `driver run` write it.")
        })
    }

    /// Refuses what the engine would refuse less clearly, or would take to mean "no limit".
    pub(super) fn check(&self) -> Result<(), Fault> {
        if self.version != VERSION {
            let reason = "Another version of the driver described this sandbox.";
            return Err(Fault::bad_call(
                reason,
                "Run the job again with one version.",
            ));
        }
        if self.argv.is_empty() {
            let reason = "The sandbox has nothing to run.";
            return Err(Fault::bad_call(reason, "Give a command."));
        }
        for (is_enough, key, least) in [
            (self.limits.memory_bytes >= MIN_MEMORY_BYTES, "memory", "6m"),
            (self.limits.cpus >= MIN_CPUS, "cpus", "0.01"),
            (self.limits.pids >= 2, "pids", "2"),
        ] {
            if !is_enough {
                let reason = format!("A sandbox's `{key}` is at least {least}.");
                return Err(Fault::bad_call(
                    reason,
                    "Give a higher limit, or leave it out.",
                ));
            }
        }
        let mut names = self.env.keys().chain(&self.pass_env);
        if let Some(name) = names.find(|name| name.is_empty() || name.contains(['=', '\0'])) {
            let reason = format!("{name:?} is not the name of a variable.");
            let fix = "Give the sandbox's `env` a list of names, or an object of names and values.";
            return Err(Fault::bad_call(reason, fix));
        }
        for (name, path) in self.cache_paths() {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
            if name.is_empty() || !name.chars().all(is_plain) {
                let fix = "Use letters, digits, `_`, `.` and `-`.";
                return Err(Fault::bad_call(
                    format!("{name:?} cannot name a cache."),
                    fix,
                ));
            }
            let climbs = path.components().any(|it| it == Component::ParentDir);
            if climbs || self.workdir.starts_with(&path) {
                let reason = format!("The cache {name:?} cannot be at {:?}.", self.caches[name]);
                let fix =
                    "Give it a folder of its own, with no `..`, such as `~/.cache` or `target`.";
                return Err(Fault::bad_call(reason, fix));
            }
        }
        Ok(())
    }

    /// Each cache's name and its absolute path in the container.
    pub(super) fn cache_paths(&self) -> impl Iterator<Item = (&str, PathBuf)> {
        self.caches.iter().map(|(name, path)| {
            let path = match Path::new(path).strip_prefix("~") {
                Ok(below) => Path::new(HOME).join(below),
                Err(_) => self.workdir.join(path),
            };
            (name.as_str(), path.components().collect())
        })
    }

    /// The innermost mount that holds `path` of the container, and the way from there to it.
    pub(super) fn mount_at<'a>(&self, path: &'a Path) -> Option<(&Mount, &'a Path)> {
        (self.mounts.iter())
            .filter_map(|mount| Some((mount, path.strip_prefix(mount.inside()).ok()?)))
            .min_by_key(|(_, rest)| rest.components().count())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec(key: &str, value: Value) -> Result<SandboxSpec, Fault> {
        let sandbox = serde_json::from_value(json!({"image": "a", key: value})).unwrap();
        SandboxSpec::new(&sandbox, "a".into(), &["https://model.example/v1".into()])
    }

    #[test]
    fn the_default_hosts_are_allowed_unless_the_network_is_off() {
        let model = "model.example:443";
        for (network, open, allow) in [
            (json!(null), false, json!([model])),
            (json!(false), false, json!([])),
            (json!(true), true, json!([model])),
            (
                json!({"allow": ["*.a.example"]}),
                false,
                json!([model, "*.a.example"]),
            ),
        ] {
            let network = spec("network", network).unwrap().network;
            assert_eq!(json!(network), json!({"open": open, "allow": allow}));
        }
    }

    #[test]
    fn settings_that_cannot_work_are_refused_by_name() {
        for (key, value, named) in [
            ("memory", json!(0), "`memory`"),
            ("cpus", json!(0), "`cpus`"),
            ("pids", json!(0), "`pids`"),
            ("env", json!(["A=b"]), "A=b"),
            ("network", json!({"allow": ["*"]}), "\"*\""),
            ("caches", json!({"/etc": "x"}), "/etc"),
            ("caches", json!({"up": "../x"}), "../x"),
            ("caches", json!({"root": "/"}), "root"),
            ("caches", json!({"here": "."}), "here"),
        ] {
            let fault = spec(key, value).unwrap_err();
            assert!(fault.reason.contains(named), "{fault}");
        }
    }
}
