//! Getting a sandbox's image onto the engine.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::{self, BufWriter};
use std::path::Path;

use bollard::models::CreateImageInfo;
use bollard::query_parameters::{BuildImageOptions, CreateImageOptions};
use checkpoints::job::{Dockerfile, Image};
use executors::outcome::Fault;
use futures::TryStreamExt;
use sha2::{Digest, Sha256};

use super::archive;
use super::build_context::{BuildContext, DOCKERFILE};
use super::docker_error::{describe, engine_fault, status};
use super::engine::Engine;

/// How much of a failed build's output its fault carries.
const BUILD_LOG_LINES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageEvent<'a> {
    /// Bytes of the layers that have been announced so far. It starts at 0 of 0.
    Pulling { done: u64, total: u64 },
    /// A line of a build's output.
    Building(&'a str),
}

type Reporter<'a> = &'a mut (dyn FnMut(ImageEvent<'_>) + Send);

impl Engine {
    /// Pulls or builds `image` unless the engine has it, and returns its id. A Dockerfile's paths
    /// are relative to `root`.
    pub async fn ensure_image(
        &self,
        image: &Image,
        root: &Path,
        progress: Reporter<'_>,
    ) -> Result<String, Fault> {
        match image {
            Image::Name(name) => self.ensure_pulled(name, progress).await,
            Image::Build(recipe) => self.ensure_built(recipe, root, progress).await,
        }
    }

    /// `None` if the engine does not have it.
    pub async fn image_id(&self, name: &str) -> Result<Option<String>, Fault> {
        // The name becomes part of a URL's path.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-:@".contains(c);
        let is_part =
            |part: &str| part.starts_with(char::is_alphanumeric) && part.chars().all(is_plain);
        let misnamed = || {
            let reason = format!("{name:?} is not the name of an image.");
            Fault::bad_call(reason, "Write it in lower case, as `python:3.12-slim`.")
        };
        if !name.split('/').all(is_part) {
            return Err(misnamed());
        }
        match self.docker.inspect_image(name).await {
            Ok(image) => Ok(image.id),
            Err(error) if status(&error) == Some(404) => Ok(None),
            Err(error) if status(&error) == Some(400) => Err(misnamed()),
            Err(error) => Err(engine_fault("look the image up")(error)),
        }
    }

    pub(super) async fn ensure_pulled(
        &self,
        name: &str,
        progress: Reporter<'_>,
    ) -> Result<String, Fault> {
        if let Some(id) = self.image_id(name).await? {
            return Ok(id);
        }
        // With no tag, the engine would pull every tag there is.
        let has_tag = name.rfind(':') > name.rfind('/');
        let options = CreateImageOptions {
            from_image: Some(name.to_owned()),
            tag: (!has_tag).then(|| "latest".to_owned()),
            ..Default::default()
        };
        let mut layers = Layers::default();
        progress(layers.progress());
        let mut events =
            (self.docker).create_image(Some(options), None, self.config.login_for(name));
        let failed = |error| pull_fault(name, &describe(&error));
        while let Some(event) = events.try_next().await.map_err(failed)? {
            layers.update(event);
            progress(layers.progress());
        }
        let id = self.image_id(name).await?;
        id.ok_or_else(|| pull_fault(name, "the connection ended early"))
    }

    async fn ensure_built(
        &self,
        recipe: &Dockerfile,
        root: &Path,
        progress: Reporter<'_>,
    ) -> Result<String, Fault> {
        let unreadable = |error: io::Error| {
            let reason = format!("The sandbox's image cannot be built: {error}.");
            let fix = "Correct that file, or the image's `dockerfile` and `context`.";
            Fault::bad_call(reason, fix)
        };
        let dockerfile = root.join(&recipe.dockerfile);
        let folder = match &recipe.context {
            Some(context) => root.join(context),
            None => dockerfile.parent().unwrap_or(root).to_owned(),
        };
        let context = BuildContext::read(&dockerfile, &folder).map_err(unreadable)?;
        let arguments = Sha256::new_with_prefix(serde_json::json!(recipe.args).to_string());
        let digest = context.pack(arguments).map_err(unreadable)?.finalize();
        let name = format!("driver-sandbox:{digest:.32x}");
        if let Some(id) = self.image_id(&name).await? {
            return Ok(id);
        }

        let packed = tempfile::tempfile().and_then(|file| context.pack(BufWriter::new(file)));
        let chunks = packed.and_then(|file| archive::chunks(file.into_inner()?));
        let body = bollard::body_try_stream(chunks.map_err(unreadable)?);
        let options = BuildImageOptions {
            dockerfile: DOCKERFILE.to_owned(),
            t: Some(name.clone()),
            buildargs: Some(recipe.args.clone().into_iter().collect()),
            rm: true,
            forcerm: true,
            ..Default::default()
        };
        let logins: HashMap<_, _> = (context.base_images().iter())
            .chain(recipe.args.values())
            .filter_map(|image| self.config.login_for(image))
            .filter_map(|login| Some((login.serveraddress.clone()?, login)))
            .collect();
        let mut events = self.docker.build_image(options, Some(logins), Some(body));
        let mut log = VecDeque::new();
        let cause = loop {
            let text = match events.try_next().await {
                Ok(Some(event)) => event.stream.unwrap_or_default(),
                Ok(None) => match self.image_id(&name).await? {
                    Some(id) => return Ok(id),
                    None => break "the build ended early".to_owned(),
                },
                Err(error) => break describe(&error),
            };
            // The builder paints what a step wrote to stderr red.
            let text = text.replace("\x1b[91m", "").replace("\x1b[0m", "");
            for line in text.lines().filter(|line| !line.trim().is_empty()) {
                progress(ImageEvent::Building(line));
                log.push_back(line.to_owned());
                log.drain(..log.len().saturating_sub(BUILD_LOG_LINES));
            }
        };
        let fault = Fault::unavailable(
            format!("{} did not build: {cause}.", recipe.dockerfile),
            "Correct it. If it needs BuildKit, run `docker build` and give the image's name.",
        );
        log.push_back(cause);
        Err(fault.caused_by(Vec::from(log).join("\n")))
    }
}

/// How far each layer of a pull has come, in bytes done and bytes in all.
#[derive(Default)]
struct Layers(BTreeMap<String, (u64, u64)>);

impl Layers {
    fn update(&mut self, event: CreateImageInfo) {
        let (done, total) = self.0.entry(event.id.unwrap_or_default()).or_default();
        let bytes = |count: Option<i64>| count.unwrap_or(0).unsigned_abs();
        match (event.status.as_deref(), event.progress_detail) {
            (Some("Downloading"), Some(it)) => {
                *done = bytes(it.current);
                *total = bytes(it.total);
            }
            (Some("Download complete" | "Pull complete"), _) => *done = *total,
            _ => {}
        }
    }

    fn progress(&self) -> ImageEvent<'static> {
        ImageEvent::Pulling {
            done: self.0.values().map(|layer| layer.0).sum(),
            total: self.0.values().map(|layer| layer.1).sum(),
        }
    }
}

fn pull_fault(name: &str, cause: &str) -> Fault {
    let lower = cause.replace(name, "").to_lowercase();
    let says = |phrases: &str| phrases.split('|').any(|phrase| lower.contains(phrase));
    let fault = |problem: &str, fix: &str| {
        let reason = format!("The image {name} is not on the engine, and {problem}.");
        Fault::unavailable(reason, fix).caused_by(cause)
    };
    if says("no space left") {
        let fix = "Free some space, as with `docker system prune`.";
        fault("the disk is too full for it", fix)
    } else if says("denied|unauthorized|auth credentials|forbidden") {
        let fix = "Check the image's name, or run `docker login`.";
        fault("its registry does not have it or wants a login", fix)
    } else if says("not found|manifest unknown|no matching manifest|invalid reference") {
        let fix = "Check the image's name and tag, or build it.";
        fault("its registry does not have it", fix)
    } else {
        let fix = "Check the engine's connection to the registry, or load or build the image.";
        fault("could not be pulled", fix).retryable()
    }
}
