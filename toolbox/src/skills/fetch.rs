//! Parsing a skill's source (a path, a git URL or a market's name), and fetching it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use base::text::clip;

use super::Skills;
use super::bundle::{LIMIT_BYTES, SkillBundle};
use super::origin::{SkillOrigin, Source};
use crate::error::{At, Result, ensure, err};
use crate::{PathScope, child, files};

const GIT_TIME_LIMIT: Duration = Duration::from_secs(120);

impl Skills {
    /// A path that exists wins. Then `URL[@REF][#FOLDER]`, `git:OWNER/REPO[@REF]`, `SLUG[@VERSION]`.
    pub(super) fn source_of(&self, given: &str) -> Result<Source> {
        ensure!(
            !given.trim().is_empty(),
            "name a folder, a git URL or a skill of the market"
        );
        let path = match (given.strip_prefix("~/"), &self.places.user_home) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => PathBuf::from(given),
        };
        if given.starts_with(['.', '/', '~']) || self.places.reach.folder().join(&path).exists() {
            let path = self.places.reach.resolve(path)?;
            return Ok(Source::Local { path });
        }
        if given.contains(':') {
            return Ok(git_source(given));
        }
        let (slug, version) = split_off(given.trim_start_matches('@'), '@');
        Ok(Source::Market {
            registry: self.places.market.clone(),
            slug: slug.to_owned(),
            version,
        })
    }

    pub(super) fn fetch(&self, source: &Source) -> Result<(SkillBundle, SkillOrigin)> {
        let mut origin = SkillOrigin::new(source.clone());
        let bundle = match source {
            Source::Local { path } => match self.places.reach.resolve(path)? {
                folder if folder.is_dir() => SkillBundle::from_folder(&folder)?,
                archive => SkillBundle::from_zip(&files::read(&archive, LIMIT_BYTES)?)?,
            },
            Source::Git {
                url,
                reference,
                folder,
            } => {
                let (archive, commit) =
                    self.archive_from_git(url, reference.as_deref(), folder.as_deref())?;
                origin.version = Some(commit);
                SkillBundle::from_zip(&archive)?
            }
            Source::Market {
                registry,
                slug,
                version,
            } => {
                let market = self.market(registry)?;
                let listing = market.listing(slug)?;
                origin.version = version.clone().or(listing.version);
                origin.reputation = listing.reputation;
                origin.trust = market.trust(slug, origin.version.as_deref())?;
                let download = market.download(slug, origin.version.as_deref())?;
                origin.version = download.commit.or(origin.version);
                download.bundle
            }
        };
        if let Source::Git { url, .. } = &mut origin.source {
            *url = without_login(url);
        }
        let bundle = bundle.into_skill()?;
        origin.sha256 = Some(bundle.sha256());
        Ok((bundle, origin))
    }

    /// Nothing is checked out, so the repository's links and attributes never act on this machine.
    fn archive_from_git(
        &self,
        url: &str,
        reference: Option<&str>,
        folder: Option<&str>,
    ) -> Result<(Vec<u8>, String)> {
        if let (Some(path), PathScope::Within(_)) =
            (url.strip_prefix("file://"), &self.places.reach)
        {
            ensure!(
                path.starts_with('/') && !path.contains('%'),
                "write the file URL with a plain, absolute path"
            );
            self.places.reach.resolve(path)?;
        }
        ensure!(
            url.contains(':') && !url.starts_with(['/', '.']),
            "{url:?} is not a git URL"
        );
        let scratch = tempfile::tempdir().at(Path::new("TMPDIR"))?;
        let git = |fixed: &str, given: &[&str]| {
            git(
                scratch.path(),
                fixed.split(' ').chain(given.iter().copied()),
            )
        };
        git("init --quiet --bare --template=", &[])?;
        let reference = reference.unwrap_or("HEAD");
        git("fetch --quiet --depth=1 --no-tags --", &[url, reference])?;
        let commit = git("rev-parse FETCH_HEAD^{commit}", &[])?;
        let commit = String::from_utf8_lossy(&commit).trim().to_owned();
        let tree = format!("{commit}:{}", folder.unwrap_or_default());
        let archive = git("-c core.autocrlf=false archive --format=zip", &[&tree])?;
        Ok((archive, commit))
    }
}

/// An origin is stored in the project, and may be committed. Over HTTP, a token may be the user's name.
pub(super) fn without_login(address: &str) -> String {
    match url::Url::parse(address) {
        Ok(mut url) if url.scheme().starts_with("http") && url.authority().contains('@') => {
            let _ = (url.set_username(""), url.set_password(None));
            url.into()
        }
        _ => address.to_owned(),
    }
}

fn split_off(text: &str, mark: char) -> (&str, Option<String>) {
    text.split_once(mark)
        .map_or((text, None), |(before, after)| {
            (before, Some(after.to_owned()))
        })
}

pub fn git_source(given: &str) -> Source {
    let (address, folder) = split_off(given, '#');
    let address = match address.strip_prefix("git:") {
        Some(rest) if rest.starts_with("//") => address.to_owned(),
        Some(url) if url.contains(':') => url.to_owned(),
        Some(path) if path.starts_with('/') => format!("file://{path}"),
        Some(repository) => format!("https://github.com/{repository}"),
        None => address.to_owned(),
    };
    // An `@` before the path belongs to a user's name.
    let path_start = match address.find("://") {
        Some(at) => address[at + 3..]
            .find('/')
            .map_or(address.len(), |slash| at + 3 + slash),
        None => address.find(':').unwrap_or(0),
    };
    let (path, reference) = split_off(&address[path_start..], '@');
    Source::Git {
        url: format!("{}{path}", &address[..path_start]),
        reference,
        folder,
    }
}

/// Runs git in the bare repository at `folder`, and gives what it printed.
fn git<'a>(folder: &Path, arguments: impl Iterator<Item = &'a str>) -> Result<Vec<u8>> {
    let output = folder.join("stdout");
    let errors = folder.join("stderr");
    let mut command = Command::new("git");
    command
        .args(arguments)
        .current_dir(folder)
        .env("GIT_DIR", folder)
        .env("GIT_TERMINAL_PROMPT", "0")
        .env("GIT_ALLOW_PROTOCOL", "https:http:ssh:git:file")
        .env_remove("GIT_WORK_TREE")
        .env_remove("GIT_INDEX_FILE")
        .stdin(Stdio::null())
        .stdout(File::create(&output).at(&output)?)
        .stderr(File::create(&errors).at(&errors)?);
    let status = (child::run_within(&mut command, GIT_TIME_LIMIT))
        .map_err(|error| err!(Unavailable, "git cannot be run ({error}); install it"))?
        .ok_or_else(|| {
            err!(
                Unavailable,
                "git did not finish within {GIT_TIME_LIMIT:?}; check the connection"
            )
        })?;
    ensure!(
        status.success(),
        Unavailable,
        "git failed: {}\nCheck the URL, the ref and your access to the repository.",
        clip(fs::read_to_string(&errors).unwrap_or_default().trim(), 1000)
    );
    files::read(&output, LIMIT_BYTES)
}

/// The name that a skill from this source is installed under.
pub fn name_for(source: &Source) -> String {
    let path = match source {
        Source::Local { path } => files::name_of(path),
        Source::Git { url, folder, .. } => folder.as_ref().unwrap_or(url),
        Source::Market { slug, .. } => slug,
    };
    let mut parts = path.trim_end_matches('/').rsplit(['/', ':']);
    let name = parts.next().unwrap_or_default().trim_end_matches(".git");
    name.trim_end_matches(".zip").replace(' ', "-")
}
