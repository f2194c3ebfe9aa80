//! Before a container starts, gives it an account and folders for the host's user.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bollard::query_parameters::{DownloadFromContainerOptions, UploadToContainerOptionsBuilder};
use executors::outcome::{Fault, FaultKind};
use futures::TryStreamExt;
use tar::EntryType;

use super::archive::{add_file, header, relative};
use super::docker_error::{engine_fault, status};
use super::engine::Engine;
use super::spec::{HOME, SandboxSpec};

/// Makes the folders on which caches are mounted inside a mount of the host. The engine would make
/// them as root, and the user could not remove them.
pub(super) fn make_mount_points(spec: &SandboxSpec) -> Result<(), Fault> {
    for (name, path) in spec.cache_paths() {
        let Some((mount, rest)) = spec.mount_at(&path) else {
            continue;
        };
        let mut folder = mount.source.clone();
        for part in rest {
            folder.push(part);
            // Earlier work may have left a link here, which must not be followed on the host.
            let is_folder = || folder.symlink_metadata().is_ok_and(|it| it.is_dir());
            if !(mount.writable && std::fs::create_dir(&folder).is_ok() || is_folder()) {
                return Err(Fault::new(
                    FaultKind::Failed,
                    format!("The cache {name:?} needs a folder at {}.", folder.display()),
                    "Remove the file or link that is there, or give the cache another path.",
                ));
            }
        }
    }
    Ok(())
}

/// Gives the user a name, a home, `/tmp` and the caches. The engine unpacks the archive as root,
/// so no process in the container ever needs a privilege.
pub(super) async fn add_account(
    engine: &Engine,
    container: &str,
    spec: &SandboxSpec,
) -> Result<(), Fault> {
    let passwd = match engine.uid {
        0 => None,
        _ => read_passwd(engine, container).await,
    };
    let options = UploadToContainerOptionsBuilder::new().path("/").build();
    let failed = engine_fault("make a home folder in the container");
    let archive = pack(engine, spec, passwd).map_err(|error| failed(error.into()))?;
    let body = bollard::body_full(archive.into());
    let upload = (engine.docker).upload_to_container(container, Some(options), body);
    upload.await.map_err(failed)
}

/// `None` where the image has something other than a plain file there.
async fn read_passwd(engine: &Engine, container: &str) -> Option<String> {
    let path = "/etc/passwd".to_owned();
    let options = DownloadFromContainerOptions { path };
    let download = (engine.docker).download_from_container(container, Some(options));
    let bytes = match download.map_ok(Vec::from).try_concat().await {
        Err(error) if status(&error) == Some(404) => {
            return Some(String::new());
        }
        result => result.ok()?,
    };
    let mut archive = tar::Archive::new(&*bytes);
    let mut entry = archive.entries().ok()?.next()?.ok()?;
    let mut text = String::new();
    entry.read_to_string(&mut text).ok()?;
    entry.header().entry_type().is_file().then_some(text)
}

fn pack(engine: &Engine, spec: &SandboxSpec, passwd: Option<String>) -> io::Result<Vec<u8>> {
    let mut tar = tar::Builder::new(Vec::new());
    let is_ours = |path: &Path| spec.mount_at(path).is_none();

    // Folders on the way to a cache or a mount would otherwise belong to root, in the home too.
    let mut owned: BTreeSet<PathBuf> = spec.cache_paths().map(|(_, path)| path).collect();
    let mut paths = owned.clone();
    paths.extend(spec.mounts.iter().map(|mount| mount.inside().to_owned()));
    paths.insert(HOME.into());
    let folders = paths.iter().flat_map(|path| path.ancestors());
    let in_home = folders.filter(|it| it.starts_with(HOME) && is_ours(it));
    owned.extend(in_home.map(PathBuf::from));
    if is_ours(Path::new("/tmp")) {
        let mut header = header(EntryType::Directory, 0o1777, 0);
        tar.append_data(&mut header, "tmp", io::empty())?;
    }
    for path in owned {
        let mut header = header(EntryType::Directory, 0o755, 0);
        header.set_uid(engine.uid.into());
        header.set_gid(engine.gid.into());
        tar.append_data(&mut header, relative(&path), io::empty())?;
    }
    if let Some(known) = passwd
        && is_ours(Path::new("/etc/passwd"))
    {
        // The first line for a uid wins, so the home folder is ours even if the image has that uid.
        let Engine { uid, gid, .. } = engine;
        let text = format!("sandbox:x:{uid}:{gid}:sandbox:{HOME}:/bin/sh\n{known}");
        add_file(&mut tar, "etc/passwd", text.as_bytes())?;
    }
    tar.into_inner()
}
