//! Paths as the engine sees them. When the driver runs in one of the engine's own containers, its
//! files have other names on the engine's host.

use std::path::{Path, PathBuf};

use bollard::Docker;
use executors::outcome::Fault;

use super::docker_error::{engine_fault, status};

#[derive(Clone, Default)]
pub(super) struct HostPaths {
    /// The mounts of the driver's container, as (inside, on the host). `None` outside a container.
    mounts: Option<Vec<(PathBuf, PathBuf)>>,
}

impl HostPaths {
    pub async fn discover(docker: &Docker) -> Result<Self, Fault> {
        let mount_table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
        let mount_table = String::from_utf8_lossy(&mount_table);
        let Some(id) = own_container(&mount_table) else {
            return Ok(Self::default());
        };
        let container = match docker.inspect_container(id, None).await {
            // Another engine made our container. This one runs in it or beside it.
            Err(error) if status(&error) == Some(404) => return Ok(Self::default()),
            result => result.map_err(engine_fault("describe the driver's own container"))?,
        };
        let mounts = (container.mounts.into_iter().flatten())
            .filter_map(|mount| Some((mount.destination?.into(), mount.source?.into())));
        Ok(Self {
            mounts: Some(mounts.collect()),
        })
    }

    /// `path` must hold no symbolic link.
    pub fn translate(&self, path: &Path) -> Result<PathBuf, Fault> {
        let Some(mounts) = &self.mounts else {
            return Ok(path.to_owned());
        };
        let innermost = (mounts.iter())
            .filter_map(|(inside, source)| Some((path.strip_prefix(inside).ok()?, source)))
            .min_by_key(|(rest, _)| rest.components().count());
        match innermost {
            // A tmpfs has no source.
            Some((rest, source)) if source.is_absolute() => {
                Ok(source.components().chain(rest.components()).collect())
            }
            _ => Err(Fault::unavailable(
                format!(
                    "{} exists only in the driver's own container, so no sandbox can mount it.",
                    path.display()
                ),
                "Put it on a volume or a bind mount of that container.",
            )),
        }
    }
}

/// The engine mounts `/etc/hostname` from a folder that is named after the container.
fn own_container(mount_table: &str) -> Option<&str> {
    mount_table.lines().find_map(|line| {
        let mut fields = line.split(' ').skip(3);
        let source = fields.next()?;
        let target = fields.next()?;
        let is_id = |it: &&str| it.len() == 64 && it.bytes().all(|b| b.is_ascii_hexdigit());
        if target != "/etc/hostname" {
            return None;
        }
        source.rsplit('/').find(is_id)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_mount_gives_the_name() {
        let mounts = [
            ("/repo", "/home/a/app"),
            ("/repo/big", "/mnt/big"),
            ("/repo/tmp", ""),
        ];
        let paths = HostPaths {
            mounts: Some(mounts.map(|(a, b)| (a.into(), b.into())).into()),
        };
        for (inside, expected) in [
            ("/repo", Some("/home/a/app")),
            ("/repo/.git/objects", Some("/home/a/app/.git/objects")),
            ("/repo/big/x", Some("/mnt/big/x")),
            ("/repo/tmp/x", None),
            ("/repository", None),
        ] {
            let translated = paths.translate(Path::new(inside)).ok();
            assert_eq!(translated.as_ref().and_then(|it| it.to_str()), expected);
        }
    }

    #[test]
    fn a_host_that_runs_containers_is_not_in_one() {
        let id = "ab".repeat(32);
        let inside = format!("9 8 8:1 /var/lib/docker/containers/{id}/hostname /etc/hostname rw");
        assert_eq!(own_container(&inside), Some(&*id));
        let outside = format!("9 8 0:5 / /var/lib/docker/containers/{id}/mounts/shm rw");
        assert_eq!(own_container(&outside), None);
    }
}
