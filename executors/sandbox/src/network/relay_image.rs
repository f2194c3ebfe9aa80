//! The image that the relay runs in. It is made of this program and its libraries, so nothing is
//! pulled, and the sandbox's own image needs to hold nothing.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use bollard::query_parameters::{CreateImageOptions, ListImagesOptionsBuilder, RemoveImageOptions};
use executors::outcome::Fault;
use futures::TryStreamExt;

use crate::archive;
use crate::docker_config::variable;
use crate::docker_error::engine_fault;
use crate::engine::Engine;

/// Names an image with `driver` on its PATH, for where the engine cannot run this build of it.
const IMAGE_VARIABLE: &str = "DRIVER_RELAY_IMAGE";
pub(super) const FIX: &str = "Set DRIVER_RELAY_IMAGE to the driver's own container image, or use \
                              `\"network\": true`.";
const REPOSITORY: &str = "driver-relay";
/// This path still names this program after an upgrade has replaced its file.
const PROGRAM: &str = "/proc/self/exe";
/// Images of other builds are left alone for this long, since those builds may be at work.
const KEPT_SECONDS: i64 = 24 * 60 * 60;

pub(super) async fn ensure(engine: &Engine) -> Result<String, Fault> {
    if let Some(name) = variable(IMAGE_VARIABLE) {
        return engine.ensure_pulled(&name, &mut |_| {}).await;
    }
    let unusable = |error: io::Error| {
        let reason = "This build of the driver cannot be run in a container as the network relay.";
        Fault::unavailable(reason, FIX).caused_by(error)
    };
    let program = File::open(PROGRAM).map_err(unusable)?;
    let metadata = program.metadata().map_err(unusable)?;
    let version = env!("CARGO_PKG_VERSION");
    let tag = format!("{version}-{:x}-{:x}", metadata.len(), metadata.mtime());
    let name = format!("{REPOSITORY}:{tag}");
    if let Some(id) = engine.image_id(&name).await? {
        return Ok(id);
    }
    // Sandboxes that start together make the image once.
    let _turn = tokio::task::spawn_blocking(move || program.lock().map(|()| program)).await;
    if let Some(id) = engine.image_id(&name).await? {
        return Ok(id);
    }
    let options = CreateImageOptions {
        from_src: Some("-".into()),
        repo: Some(REPOSITORY.into()),
        tag: Some(tag),
        ..Default::default()
    };
    let files = bollard::body_try_stream(pack().and_then(archive::chunks).map_err(unusable)?);
    remove_old_images(engine).await;
    let import = engine.docker.create_image(Some(options), Some(files), None);
    import
        .try_for_each(async |_| Ok(()))
        .await
        .map_err(engine_fault("store the network relay's image"))?;
    Ok(name)
}

fn pack() -> io::Result<File> {
    let mut tar = tar::Builder::new(tempfile::tempfile()?);
    let program = (PathBuf::from("/bin/driver"), PathBuf::from(PROGRAM));
    for (inside, source) in [program].into_iter().chain(libraries()?) {
        let file = File::open(source)?;
        let mut header = archive::header(tar::EntryType::Regular, 0o755, file.metadata()?.len());
        tar.append_data(&mut header, archive::relative(&inside), file)?;
    }
    tar.into_inner()
}

/// The loader and the libraries of this program: where each goes in the image, and where it is.
fn libraries() -> io::Result<Vec<(PathBuf, PathBuf)>> {
    if cfg!(target_feature = "crt-static") {
        return Ok(Vec::new());
    }
    // The loader lists the libraries in place of running the program, which is all that `ldd` does.
    let listing = Command::new(PROGRAM)
        .arg("--version")
        .env("LD_TRACE_LOADED_OBJECTS", "1")
        .env_remove("LD_PRELOAD")
        .output()?;
    let listing = String::from_utf8_lossy(&listing.stdout);
    let library = |line: &str| {
        let (line, _address) = line.trim().rsplit_once(" (")?;
        let (name, path) = line.split_once(" => ").unwrap_or((line, line));
        // The loader's name is absolute, so it keeps its place.
        path.starts_with('/')
            .then(|| (Path::new("/lib").join(name), path.into()))
    };
    Ok(listing.lines().filter_map(library).collect())
}

/// Tidying only: a failure costs disk space, and the engine keeps an image that is in use.
async fn remove_old_images(engine: &Engine) {
    let filters = HashMap::from([("reference", vec![REPOSITORY])]);
    let options = ListImagesOptionsBuilder::new().filters(&filters).build();
    let images = engine.docker.list_images(Some(options)).await;
    let limit = jiff::Timestamp::now().as_second() - KEPT_SECONDS;
    for image in images.into_iter().flatten().filter(|it| it.created < limit) {
        let options = None::<RemoveImageOptions>;
        let _ = engine.docker.remove_image(&image.id, options, None).await;
    }
}
