//! Carrying out one action after another, and saying what came of each.

use std::path::{Path, PathBuf};
use std::{fs, io};

use base::text::clip;
use executors::outcome::{Fault, FaultKind};
use serde_json::{Value, json};
use url::Url;

use super::BrowserSpec;
use super::action::{Action, Assertion, with_port};
use super::network::Origins;
use super::page::Page;
use super::waiting::{StepError, failure, until};

pub(super) struct Steps<'a> {
    pub spec: &'a BrowserSpec,
    pub page: Page,
    pub origins: Origins,
    /// The served app, or else the last whole address that was visited.
    pub base: Option<Url>,
    pub downloads: tempfile::TempDir,
}

impl Steps<'_> {
    /// Returns the step's entry in `results`.
    pub async fn perform(
        &mut self,
        number: usize,
        written: &Value,
        action: &Action,
    ) -> Result<Value, Fault> {
        let mut result = written.clone();
        for (_, value) in result.as_object_mut().into_iter().flatten() {
            // The result names only the element, since the typed text may be a password.
            if let Some(first) = value.get(0) {
                *value = first.clone();
            }
        }
        let page = &mut self.page;
        match action {
            Action::Goto(address, status) => self.goto(address, *status).await?,
            Action::Click(locator, times) => page.click(locator, *times).await?,
            Action::Hover(locator) => page.hover(locator).await?,
            Action::Fill(locator, text) => page.fill(locator, text).await?,
            Action::Press(locator, chords) => page.press(locator.as_ref(), chords).await?,
            Action::Select(locator, options) => page.select(locator, options).await?,
            Action::Check(locator, wanted) => page.check(locator, *wanted).await?,
            Action::Upload(locator, files) => {
                let files = files.iter().map(|file| existing_file(self.spec, file));
                let files: Vec<PathBuf> = files.collect::<Result<_, _>>()?;
                page.upload(locator, &files).await?;
            }
            Action::Download(locator, path) => {
                let download = page.download(locator).await?;
                let name = Path::new(&download.suggested_name).file_name();
                let name = name.unwrap_or("download".as_ref()).to_string_lossy();
                let source = self.downloads.path().join(&download.guid);
                let saved = self.save(path.as_deref(), &name, |to| fs::copy(source, to).map(drop));
                result["path"] = saved?.to_string_lossy().into();
            }
            Action::Dialog(answer) => page.cdp.observed().answers.push_back(answer.clone()),
            Action::Frame(None) => page.frames.clear(),
            Action::Frame(Some(locator)) => {
                page.frames.push(locator.clone());
                until(page.limit, |_| page.scope()).await?;
                page.loaded().await?;
            }
            Action::Tab(tab) => page.switch_to(*tab).await?,
            Action::Viewport(width, height) => page.resize((*width, *height)).await?,
            Action::Timeout(limit) => page.limit = *limit,
            Action::Sleep(time) => tokio::time::sleep(*time).await,
            Action::Extract(locator) => {
                let read = |_| async {
                    let texts = page.survey(locator, "texts").await?;
                    require(texts != json!([]), "no element matches").map(|()| texts)
                };
                result["text"] = until(page.limit, read).await?;
            }
            Action::Eval(script) => {
                let (document, value) = until(page.limit, |_| async {
                    let document = page.scope().await?.document;
                    let value = document.evaluate(script).await?;
                    Ok((document, value))
                })
                .await?;
                page.settle(&document).await?;
                result = json!({"eval": true, "value": value});
            }
            Action::Screenshot(path) => {
                let name = format!("step-{number}.png");
                let saved = self.screenshot(path.as_deref(), &name).await?;
                result["screenshot"] = saved.to_string_lossy().into();
            }
            Action::Expect(assertion) => until(page.limit, |_| self.holds(assertion)).await?,
        }
        result["ok"] = true.into();
        Ok(result)
    }

    /// Fails if the page has died, or if a step's answer to a dialog was never used.
    pub async fn finish(&self) -> Result<(), Fault> {
        until(self.page.limit, |_| async {
            if let Err(StepError::Failed(fault)) = self.page.top().await {
                return Err(fault.into());
            }
            let unused =
                "a `dialog` answer is still unused: it goes before the step that opens the dialog";
            require(self.page.cdp.observed().answers.is_empty(), unused)
        })
        .await
    }

    async fn goto(&mut self, address: &str, expected: Option<u64>) -> Result<(), Fault> {
        let url = self.resolve(address)?;
        if !self.origins.allows(&url) {
            let reason = format!("the origin of {url} is not allowed");
            return Err(failure(&reason, "Add it to the allowed origins."));
        }
        let status = self.page.goto(&url).await?;
        if self.spec.serve.is_none() {
            self.base = Some(url.clone());
        }
        match (status, expected) {
            (None | Some(..400), None) => Ok(()),
            _ if status == expected => Ok(()),
            _ => {
                let got = status.map_or("no HTTP status".into(), |status| format!("HTTP {status}"));
                Err(failure(
                    &format!("the page at {url} answered with {got}"),
                    r#"Correct the app or the address. To expect a status, write {"goto": [URL, STATUS]}."#,
                ))
            }
        }
    }

    fn resolve(&self, address: &str) -> Result<Url, Fault> {
        let port = self.base.as_ref().and_then(Url::port).or(self.spec.port);
        let address = port.map_or(address.to_owned(), |port| with_port(address, port));
        let url = Url::options().base_url(self.base.as_ref()).parse(&address);
        url.map_err(|error| {
            let reason = format!("{address:?} is not an address: {error}");
            failure(&reason, "Write a whole address, or add `serve`.")
        })
    }

    async fn holds(&self, assertion: &Assertion) -> Result<(), StepError> {
        let page = &self.page;
        match assertion {
            Assertion::Text(locator, matcher) => {
                let texts = page.survey(locator, "shownTexts").await?;
                let texts = texts.as_array().into_iter().flatten();
                let texts: Vec<&str> = texts.filter_map(Value::as_str).collect();
                let found = sample(&texts, "no visible element");
                let reason = format!("expected {matcher}, but found {found}");
                require(texts.iter().any(|text| matcher.accepts(text)), reason)
            }
            Assertion::Address(address) => {
                let expected = self.resolve(address)?;
                let found = page.address().await?;
                let reason = format!("expected the address {expected}, but found {found}");
                require(is_at(&expected, &found), reason)
            }
            Assertion::AddressLike(matcher) => {
                let found = page.address().await?;
                let reason = format!("expected {matcher} as the address, but found {found}");
                require(matcher.accepts(&found), reason)
            }
            Assertion::Count(locator, expected) => {
                let found = page.survey(locator, "count").await?;
                let reason = format!("expected a count of {expected}, but found {found}");
                require(found == *expected, reason)
            }
            Assertion::Visible(locator, expected) => {
                match page.survey(locator, "visible").await?[0].as_str() {
                    Some(element) => require(*expected, format!("{element} is still visible")),
                    None => require(!expected, "no visible element matches"),
                }
            }
            Assertion::Dialog(matcher) => {
                page.top().await?;
                let dialogs = &mut page.cdp.observed().dialogs;
                let seen: Vec<&str> = dialogs.iter().map(String::as_str).collect();
                let found = sample(&seen, "none");
                let reason = format!("expected a dialog with {matcher}, but found {found}");
                let matched = dialogs.iter().position(|message| matcher.accepts(message));
                require(matched.and_then(|at| dialogs.remove(at)).is_some(), reason)
            }
            Assertion::NoErrors => self.no_errors().await,
        }
    }

    async fn no_errors(&self) -> Result<(), StepError> {
        // The page's answer comes after every event that it has sent so far.
        self.page.top().await?.ask("turn", &[]).await?;
        let observed = self.page.cdp.observed();
        let errors = [&observed.console_errors, &observed.failed_requests].map(|n| n.lines());
        match errors.concat().first() {
            Some(first) => Err(StepError::failed(
                &format!("the page had errors, the first being: {first}"),
                "Correct the console errors and failed requests that are listed.",
            )),
            None => Ok(()),
        }
    }

    pub async fn screenshot(&self, path: Option<&Path>, name: &str) -> Result<PathBuf, Fault> {
        let png = until(self.page.limit, |_| self.page.screenshot()).await?;
        self.save(path, name, |to| fs::write(to, png))
    }

    /// Writes to the `path` that the step gave, or else to `name` among the run's artifacts.
    fn save(
        &self,
        path: Option<&Path>,
        name: &str,
        write: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<PathBuf, Fault> {
        let (target, kind) = match path {
            Some(path) => (locate(self.spec, path)?, FaultKind::Failed),
            None => (self.spec.artifacts.join(name), FaultKind::Unavailable),
        };
        let saved = std::path::absolute(&target).and_then(|target| {
            fs::create_dir_all(target.parent().unwrap_or(&target))?;
            write(&target).map(|()| target)
        });
        saved.map_err(|error| {
            let reason = format!("Cannot write {}: {error}.", target.display());
            let fix = "Check the path, and that the browser runs on this machine.";
            Fault::new(kind, reason, fix)
        })
    }
}

/// Asks for another attempt unless the condition holds.
fn require(holds: bool, reason: impl Into<String>) -> Result<(), StepError> {
    holds.then_some(()).ok_or(StepError::NotYet(reason.into()))
}

/// A path that is written as inside the working folder must be inside it. The files there are the
/// work under test, and a link among them must not steer us to the user's own.
fn locate(spec: &BrowserSpec, written: &Path) -> Result<PathBuf, Fault> {
    let folder = Path::new(".").join(&spec.workdir);
    let path = folder.join(written);
    if written.is_absolute() || written.starts_with("..") {
        return Ok(path);
    }
    let existing = path
        .ancestors()
        .find(|part| part.symlink_metadata().is_ok());
    match (existing.map(Path::canonicalize), folder.canonicalize()) {
        (Some(Ok(real)), Ok(folder)) if real.starts_with(&folder) => Ok(path),
        _ => {
            let written = written.display();
            let reason = format!("the path {written} leads out of the working folder");
            let fix = "Remove the link on that path, or write an absolute path.";
            Err(failure(&reason, fix))
        }
    }
}

fn existing_file(spec: &BrowserSpec, file: &str) -> Result<PathBuf, Fault> {
    let path = locate(spec, Path::new(file))?.canonicalize().ok();
    path.filter(|path| path.is_file()).ok_or_else(|| {
        let reason = format!("there is no file {file:?} to upload");
        failure(&reason, "Give its path from the working folder.")
    })
}

/// The query and the fragment count only where the expected address has them.
fn is_at(expected: &Url, found: &str) -> bool {
    Url::parse(found).is_ok_and(|mut found| {
        if expected.query().is_none() {
            found.set_query(None);
        }
        if expected.fragment().is_none() {
            found.set_fragment(None);
        }
        found == *expected
    })
}

fn sample(texts: &[&str], nothing: &str) -> String {
    let quoted = |text: &&str| format!("{:?}", clip(text, 200));
    let first: Vec<String> = texts.iter().take(3).map(quoted).collect();
    match texts.len() {
        0 => nothing.to_owned(),
        1..=3 => first.join(", "),
        all => format!("{} and {} more", first.join(", "), all - 3),
    }
}
