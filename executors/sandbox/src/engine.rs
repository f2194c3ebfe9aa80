//! The connection to a Docker engine.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error;
use bollard::query_parameters::{ListContainersOptions, RemoveContainerOptions};
use executors::outcome::{Fault, FaultKind};

use super::docker_config::{DockerConfig, variable};
use super::docker_error::{describe, engine_fault, status};
use super::host_paths::HostPaths;

pub(super) const OWNER_LABEL: &str = "driver.owner";
pub(super) const TASK_LABEL: &str = "driver.task";

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// A build answers only once its whole context has arrived.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(600);

/// An engine that has answered.
#[derive(Clone)]
pub struct Engine {
    pub(super) docker: Docker,
    pub(super) config: DockerConfig,
    pub(super) paths: HostPaths,
    pub(super) cpus: f64,
    /// The ids inside a container under which files belong to the user outside it.
    pub(super) uid: u32,
    pub(super) gid: u32,
    pub(super) selinux: bool,
    version: String,
}

impl Engine {
    /// Connects to the engine that `docker` would use.
    pub async fn connect() -> Result<Self, Fault> {
        let config = DockerConfig::load()?;
        let host = config.host()?;
        let docker = client(&host)?.with_timeout(ANSWER_TIMEOUT);
        let info = docker.info().await;
        let info = info.map_err(|error| no_engine(&host, &error))?;
        let options = info.security_options.unwrap_or_default();
        let has = |name: &str| options.iter().any(|option| option.starts_with(name));
        let (uid, gid) = if has("name=rootless") {
            (0, 0)
        } else {
            use rustix::process::{getegid, geteuid};
            (geteuid().as_raw(), getegid().as_raw())
        };
        Ok(Self {
            paths: HostPaths::discover(&docker).await?,
            docker: docker.with_timeout(REQUEST_TIMEOUT),
            config,
            cpus: info.ncpu.unwrap_or(1) as f64,
            uid,
            gid,
            selinux: has("name=selinux"),
            version: info.server_version.unwrap_or_default(),
        })
    }

    pub fn version(&self) -> &str {
        &self.version
    }

    /// Removes `owner`'s containers, but for those whose task `is_live` accepts. Returns how many
    /// went. A sandbox makes no network, and its only volumes are caches, so this is all that a
    /// killed `driver contain` can leave.
    pub async fn remove_containers(
        &self,
        owner: &str,
        is_live: impl Fn(&str) -> bool,
    ) -> Result<usize, Fault> {
        let label = format!("{OWNER_LABEL}={}", self.owner_label(owner));
        let options = ListContainersOptions {
            all: true,
            filters: Some(HashMap::from([("label".to_owned(), vec![label])])),
            ..Default::default()
        };
        let listed = self.docker.list_containers(Some(options)).await;
        let mut removed = 0;
        for container in listed.map_err(engine_fault("list containers"))? {
            let task = container.labels.as_ref().and_then(|it| it.get(TASK_LABEL));
            if let (Some(id), Some(task)) = (&container.id, task)
                && !is_live(task)
            {
                self.remove_container(id).await?;
                removed += 1;
            }
        }
        Ok(removed)
    }

    /// An owner that is a path goes by its name on the engine's host. Drivers in two containers
    /// each have a `/repo`, and must not take each other's sandboxes for their own.
    pub(super) fn owner_label(&self, owner: &str) -> String {
        let on_host = self.paths.translate(Path::new(owner));
        on_host.map_or(owner.to_owned(), |path| path.to_string_lossy().into())
    }

    /// Freezes the containers of one task, or lets them go on.
    pub async fn set_paused(&self, owner: &str, task: &str, paused: bool) -> Result<(), Fault> {
        let labels = vec![
            format!("{OWNER_LABEL}={}", self.owner_label(owner)),
            format!("{TASK_LABEL}={task}"),
        ];
        let state = if paused { "running" } else { "paused" };
        let options = ListContainersOptions {
            filters: Some(HashMap::from([
                ("label".to_owned(), labels),
                ("status".to_owned(), vec![state.to_owned()]),
            ])),
            ..Default::default()
        };
        let listed = self.docker.list_containers(Some(options)).await;
        let listed = listed.map_err(engine_fault("list containers"))?;
        for id in listed.iter().filter_map(|container| container.id.as_ref()) {
            match paused {
                true => self.docker.pause_container(id).await,
                false => self.docker.unpause_container(id).await,
            }
            .map_err(engine_fault("pause or resume a container"))?;
        }
        Ok(())
    }

    pub(super) async fn remove_container(&self, id: &str) -> Result<(), Fault> {
        let options = RemoveContainerOptions {
            force: true,
            // The image's own unnamed volumes. Caches have names, and stay.
            v: true,
            link: false,
        };
        match self.docker.remove_container(id, Some(options)).await {
            // It is gone, or someone else is removing it.
            Err(error) if matches!(status(&error), Some(404 | 409)) => Ok(()),
            result => result.map_err(engine_fault("remove a container")),
        }
    }
}

fn client(host: &str) -> Result<Docker, Fault> {
    let wants_tls = host.starts_with("tcp://") && variable("DOCKER_TLS_VERIFY").is_some();
    let schemes = ["unix://", "tcp://", "http://"];
    if wants_tls || !schemes.iter().any(|scheme| host.starts_with(scheme)) {
        return Err(Fault::new(
            FaultKind::Unavailable,
            format!("The Docker engine at {host} is not on a Unix socket or plain TCP."),
            "A sandbox mounts this machine's files: use an engine here, or run the driver there.",
        ));
    }
    Docker::connect_with_host(host).map_err(|error| no_engine(host, &error))
}

fn no_engine(host: &str, error: &Error) -> Fault {
    let cause = describe(error);
    let fault =
        |reason: String, fix| Fault::new(FaultKind::Unavailable, reason, fix).caused_by(&cause);
    if cause.contains("Permission denied") {
        return fault(
            format!("This user may not use the Docker engine at {host}."),
            "Add the user to the group that owns the socket, or use rootless Docker.",
        );
    }
    let fault = fault(
        format!("No Docker engine answers at {host}."),
        "Start Docker, or point DOCKER_HOST or a Docker context at an engine that runs.",
    );
    match error {
        Error::SocketNotFoundError(_) | Error::RequestTimeoutError => fault,
        // It may be starting.
        _ => fault.retryable(),
    }
}
