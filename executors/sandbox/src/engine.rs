//! The connection to a Docker engine.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use bollard::Docker;
use bollard::errors::Error;
use bollard::query_parameters::{ListContainersOptionsBuilder, RemoveContainerOptions};
use executors::outcome::Fault;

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
        let mut dead = self.containers_of(owner, None).await?;
        dead.retain(|(_, task)| !is_live(task));
        for (id, _) in &dead {
            self.remove_container(id).await?;
        }
        Ok(dead.len())
    }

    /// The id and the task of each container of `owner` in `state`, or in any.
    async fn containers_of(
        &self,
        owner: &str,
        state: Option<&str>,
    ) -> Result<Vec<(String, String)>, Fault> {
        let label = format!("{OWNER_LABEL}={}", self.owner_label(owner));
        let mut filters = HashMap::from([("label", vec![&*label])]);
        filters.extend(state.map(|state| ("status", vec![state])));
        let options = ListContainersOptionsBuilder::new()
            .all(true)
            .filters(&filters);
        let listed = self.docker.list_containers(Some(options.build())).await;
        let listed = listed.map_err(engine_fault("list containers"))?.into_iter();
        let id_and_task = listed.filter_map(|it| Some((it.id?, it.labels?.remove(TASK_LABEL)?)));
        Ok(id_and_task.collect())
    }

    /// An owner that is a path goes by its name on the engine's host. Drivers in two containers
    /// each have a `/repo`, and must not take each other's sandboxes for their own.
    pub(super) fn owner_label(&self, owner: &str) -> String {
        let on_host = self.paths.translate(Path::new(owner));
        on_host.map_or(owner.to_owned(), |path| path.to_string_lossy().into())
    }

    /// Freezes the containers of one task, or lets them go on.
    pub async fn set_paused(&self, owner: &str, task: &str, paused: bool) -> Result<(), Fault> {
        let state = if paused { "running" } else { "paused" };
        let listed = self.containers_of(owner, Some(state)).await?;
        for (id, _) in listed.iter().filter(|(_, its_task)| its_task == task) {
            if paused {
                self.docker.pause_container(id).await
            } else {
                self.docker.unpause_container(id).await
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
        return Err(Fault::unavailable(
            format!("The Docker engine at {host} is not on a Unix socket or plain TCP."),
            "A sandbox mounts this machine's files: use an engine here, or run the driver there.",
        ));
    }
    Docker::connect_with_host(host).map_err(|error| no_engine(host, &error))
}

fn no_engine(host: &str, error: &Error) -> Fault {
    let cause = describe(error);
    if cause.contains("Permission denied") {
        let reason = format!("This user may not use the Docker engine at {host}.");
        let fix = "Add the user to the group that owns the socket, or use rootless Docker.";
        return Fault::unavailable(reason, fix).caused_by(cause);
    }
    let reason = format!("No Docker engine answers at {host}.");
    let fix = "Start Docker, or point DOCKER_HOST or a Docker context at an engine that runs.";
    let fault = Fault::unavailable(reason, fix).caused_by(cause);
    match error {
        Error::SocketNotFoundError(_) | Error::RequestTimeoutError => fault,
        // The engine may still be starting.
        _ => fault.retryable(),
    }
}
