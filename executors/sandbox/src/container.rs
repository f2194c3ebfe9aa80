//! How a sandbox's containers are made.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use bollard::container::AttachContainerResults;
use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountType,
    MountVolumeOptions,
};
use bollard::query_parameters::AttachContainerOptions;
use executors::outcome::Fault;
use futures::future::join_all;

use super::docker_error::{engine_fault, status};
use super::engine::{Engine, OWNER_LABEL, TASK_LABEL};
use super::spec::{ContainerLimits, HOME, SandboxSpec};

/// The containers of one sandbox, so that all of them are removed however it ends.
pub(super) struct Containers<'a> {
    pub engine: &'a Engine,
    pub ids: Vec<String>,
}

impl Containers<'_> {
    pub async fn create(&mut self, body: ContainerCreateBody) -> Result<String, Fault> {
        let image = body.image.clone().unwrap_or_default();
        match self.engine.docker.create_container(None, body).await {
            Ok(created) => {
                self.ids.push(created.id.clone());
                Ok(created.id)
            }
            Err(error) if status(&error) == Some(404) => Err(Fault::unavailable(
                format!("The image {image} is not on the engine."),
                "Run the job again, which pulls or builds it.",
            )),
            Err(error) if status(&error) == Some(400) => {
                let mut fault = engine_fault("create the container")(error);
                fault.fix = "Correct the sandbox's settings, and check that the engine can \
                             see this machine's files."
                    .to_owned();
                Err(fault)
            }
            Err(error) => Err(engine_fault("create the container")(error)),
        }
    }

    /// Attach before the start, so that no output is missed.
    pub async fn attach(&self, id: &str) -> Result<AttachContainerResults, Fault> {
        let options = AttachContainerOptions {
            stream: true,
            stdin: true,
            stdout: true,
            stderr: true,
            ..Default::default()
        };
        let attached = self.engine.docker.attach_container(id, Some(options)).await;
        attached.map_err(engine_fault("attach to the container"))
    }

    pub async fn start(&self, id: &str) -> Result<(), Fault> {
        let started = self.engine.docker.start_container(id, None).await;
        started.map_err(engine_fault("start the container"))
    }

    pub async fn remove(self) -> Result<(), Fault> {
        let removals = self.ids.iter().map(|id| self.engine.remove_container(id));
        join_all(removals).await.into_iter().collect()
    }
}

/// What every container of ours has: labels, limits, the user's ids and no privileges.
pub(super) fn confined(
    engine: &Engine,
    spec: &SandboxSpec,
    limits: &ContainerLimits,
    network_mode: &str,
) -> ContainerCreateBody {
    let mut security = vec!["no-new-privileges".to_owned()];
    if engine.selinux {
        // SELinux labels are off, or the user's repository would have to be relabelled for good.
        security.push("label=disable".to_owned());
    }
    let memory = i64::try_from(limits.memory_bytes).unwrap_or(i64::MAX);
    let host_config = HostConfig {
        init: Some(true),
        cap_drop: Some(vec!["ALL".to_owned()]),
        security_opt: Some(security),
        // Under `userns-remap` the user's uid would otherwise not own the user's files.
        userns_mode: Some("host".to_owned()),
        memory: Some(memory),
        memory_swap: Some(memory),
        // The engine refuses a limit of more CPUs than it has.
        nano_cpus: Some((limits.cpus.min(engine.cpus) * 1e9) as i64),
        pids_limit: Some(limits.pids.into()),
        network_mode: Some(network_mode.to_owned()),
        // Output goes to the task's log. The engine need not keep or forward a second copy.
        log_config: Some(HostConfigLogConfig {
            typ: Some("none".to_owned()),
            config: None,
        }),
        ..Default::default()
    };
    ContainerCreateBody {
        user: Some(format!("{}:{}", engine.uid, engine.gid)),
        labels: Some(HashMap::from([
            (OWNER_LABEL.to_owned(), engine.owner_label(&spec.owner)),
            (TASK_LABEL.to_owned(), spec.task.clone()),
        ])),
        open_stdin: Some(true),
        stdin_once: Some(true),
        healthcheck: Some(HealthConfig {
            test: Some(vec!["NONE".to_owned()]),
            ..Default::default()
        }),
        host_config: Some(host_config),
        ..Default::default()
    }
}

/// The container in which the work runs, on the network of `relay` if there is one.
pub(super) fn workload(
    engine: &Engine,
    spec: &SandboxSpec,
    relay: Option<&str>,
) -> Result<ContainerCreateBody, Fault> {
    let network_mode = match relay {
        Some(id) => format!("container:{id}"),
        None => spec.network.mode().to_owned(),
    };
    let mut body = confined(engine, spec, &spec.limits, &network_mode);
    body.image = Some(spec.image.clone());
    // An entrypoint of ours sets aside both the image's entrypoint and its command.
    body.entrypoint = Some(spec.argv.clone());
    body.working_dir = Some(text(&spec.workdir)?);
    body.env = Some(environment(spec));
    body.host_config.get_or_insert_default().mounts = Some(mounts(engine, spec)?);
    Ok(body)
}

fn environment(spec: &SandboxSpec) -> Vec<String> {
    let mut variables = BTreeMap::from([("HOME".to_owned(), HOME.to_owned())]);
    for name in &spec.pass_env {
        let value = std::env::var(format!("{}{name}", super::PASS_PREFIX));
        let value = value.or_else(|_| std::env::var(name));
        variables.extend(value.map(|value| (name.clone(), value)));
    }
    variables.extend(spec.env.clone());
    variables.extend(spec.network.variables());
    let assignment = |(name, value)| format!("{name}={value}");
    variables.into_iter().map(assignment).collect()
}

fn mounts(engine: &Engine, spec: &SandboxSpec) -> Result<Vec<Mount>, Fault> {
    let mut mounts = Vec::new();
    for mount in &spec.mounts {
        let source = mount.source.canonicalize().map_err(|error| {
            let reason = format!("{} cannot be mounted: {error}.", mount.source.display());
            Fault::bad_call(reason, "Name a path that exists.")
        })?;
        mounts.push(Mount {
            typ: Some(MountType::BIND),
            source: Some(text(&engine.paths.translate(&source)?)?),
            target: Some(text(mount.inside())?),
            read_only: Some(!mount.writable),
            ..Default::default()
        });
    }
    for (name, path) in spec.cache_paths() {
        mounts.push(Mount {
            typ: Some(MountType::VOLUME),
            // Files in a cache belong to one user.
            source: Some(format!("driver-cache-{}-{name}", engine.uid)),
            target: Some(text(&path)?),
            volume_options: Some(MountVolumeOptions {
                // Copy nothing from the image into the cache, since the image's files there belong
                // to root.
                no_copy: Some(true),
                labels: Some(HashMap::from([("driver.cache".into(), name.to_owned())])),
                ..Default::default()
            }),
            ..Default::default()
        });
    }
    Ok(mounts)
}

fn text(path: &Path) -> Result<String, Fault> {
    path.to_str().map(String::from).ok_or_else(|| {
        let reason = format!("Docker cannot take the path {path:?}, which is not UTF-8.");
        Fault::bad_call(reason, "Rename it.")
    })
}
