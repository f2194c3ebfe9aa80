//! The tab and the frame that steps act on.

use std::path::Path;
use std::time::Duration;

use base64::Engine;
use executors::outcome::Fault;
use serde_json::{Value, json};
use tokio::time::timeout;
use url::Url;

use super::cdp::Cdp;
use super::document::{Document, Handle, data};
use super::locator::Locator;
use super::observed::explain;
use super::protocol::{BROWSER, CallError};
use super::waiting::{HANG_LIMIT, StepError, failure, hung, until};

const DEFAULT_LIMIT: Duration = Duration::from_secs(15);
/// Development servers compile a page when it is first asked for.
const SHORTEST_LOAD_LIMIT: Duration = Duration::from_secs(60);
/// Chromium cannot draw a taller image.
const TALLEST_SCREENSHOT: f64 = 16_384.0;

pub(super) struct Page {
    pub cdp: Cdp,
    /// The locator of each `<iframe>` on the way in.
    pub frames: Vec<Locator>,
    /// How long a step waits.
    pub limit: Duration,
    tab: usize,
    viewport: (u64, u64),
}

/// The document that steps act on, and the frames around it, outermost first.
pub(super) struct Scope {
    pub document: Document,
    pub frames: Vec<(Document, Handle)>,
}

impl Page {
    /// Opens a tab in a new browser context, which Chromium discards when the connection closes.
    pub async fn open(cdp: Cdp, mut settings: Value, downloads: &Path) -> Result<Self, Fault> {
        settings["disposeOnDetach"] = true.into();
        let browser = |method, params| cdp.call(BROWSER, method, params);
        let created = browser("Target.createBrowserContext", settings).await?;
        let context = created["browserContextId"].as_str().unwrap_or_default();
        cdp.observed().context = context.to_owned();
        let behaviour = json!({
            "browserContextId": context, "behavior": "allowAndName",
            "downloadPath": downloads.to_string_lossy(), "eventsEnabled": true,
        });
        browser("Browser.setDownloadBehavior", behaviour).await?;
        browser("Target.setDiscoverTargets", json!({"discover": true})).await?;
        let blank = json!({"url": "about:blank", "browserContextId": context});
        browser("Target.createTarget", blank).await?;
        let mut page = Self {
            cdp,
            frames: Vec::new(),
            limit: DEFAULT_LIMIT,
            tab: 0,
            viewport: (1280, 720),
        };
        page.switch_to(0).await?;
        Ok(page)
    }

    pub async fn close(&self) {
        let context = json!({"browserContextId": self.cdp.observed().context});
        let closing = self
            .cdp
            .call(BROWSER, "Target.disposeBrowserContext", context);
        let _ = timeout(Duration::from_secs(3), closing).await;
    }

    /// The current tab's session and main frame.
    fn tab(&self) -> Result<(String, String), StepError> {
        if !self.cdp.is_connected() {
            return Err(CallError::Disconnected.into());
        }
        let observed = self.cdp.observed();
        let absent = || StepError::NotYet(format!("tab {} is not open", self.tab));
        let target = observed.tabs.get(self.tab).ok_or_else(absent)?;
        let session = observed.sessions.get(target).ok_or_else(absent)?;
        Ok((session.clone(), target.clone()))
    }

    pub async fn top(&self) -> Result<Document, StepError> {
        let (session, frame) = self.tab()?;
        Document::open(&self.cdp, &session, &frame).await
    }

    /// Looked up afresh for each attempt, since any frame on the way may have been replaced.
    pub async fn scope(&self) -> Result<Scope, StepError> {
        let mut document = self.top().await?;
        document.release().await?;
        let mut frames = Vec::new();
        for locator in &self.frames {
            let iframe = document.find_one(locator).await?;
            // A frame from another site is not drawn while it is out of sight.
            document
                .ask("reveal", std::slice::from_ref(&iframe))
                .await?;
            let inner = document.enter(&iframe).await?;
            frames.push((std::mem::replace(&mut document, inner), iframe));
        }
        Ok(Scope { document, frames })
    }

    /// Runs an operation of `page.js` on all the elements that match now.
    pub async fn survey(&self, locator: &Locator, operation: &str) -> Result<Value, StepError> {
        let document = self.scope().await?.document;
        let found = document.find(locator).await?;
        document.ask(operation, &[found]).await
    }

    /// Sends one call to the tab, and does not repeat it.
    pub async fn send(&self, method: &'static str, params: Value) -> Result<Value, Fault> {
        let (session, _) = until(self.limit, |_| async { self.tab() }).await?;
        let answer = self.cdp.call(&session, method, params);
        let answer = timeout(self.limit + HANG_LIMIT, answer).await;
        match answer.map_err(|_| hung())? {
            // A click may close its own tab.
            Err(CallError::Refused(_)) if self.tab().is_err() => Ok(Value::Null),
            answer => Ok(answer?),
        }
    }

    pub fn load_limit(&self) -> Duration {
        self.limit.max(SHORTEST_LOAD_LIMIT)
    }

    /// Goes to `url` and waits for its `load` event. Returns the HTTP status, if there is one.
    pub async fn goto(&mut self, url: &Url) -> Result<Option<u64>, Fault> {
        self.frames.clear();
        let (session, frame) = until(self.limit, |_| async { self.tab() }).await?;
        self.cdp.observed().statuses.remove(&frame);
        let params = json!({"url": url.as_str()});
        let going = self.cdp.call(&session, "Page.navigate", params);
        let failed =
            |why: String| failure(&why, "Check the address, and that its server is running.");
        let limit = self.load_limit();
        let went = timeout(limit, going).await;
        let went =
            went.map_err(|_| failed(format!("there was no answer from {url} in {limit:?}")))??;
        match went["errorText"].as_str() {
            // An error status with an empty body: the status says more.
            None | Some("" | "net::ERR_HTTP_RESPONSE_CODE_FAILURE") => {}
            Some(error) => return Err(failed(format!("cannot open {url}: {}", explain(error)))),
        }
        self.loaded().await?;
        Ok(self.cdp.observed().statuses.get(&frame).copied())
    }

    pub async fn loaded(&self) -> Result<(), Fault> {
        let ask = |_| async { self.scope().await?.document.ask("loaded", &[]).await };
        until(self.load_limit(), ask).await.map(drop)
    }

    /// Waits for a page load that the last input began, so that the next step sees the new page.
    pub async fn settle(&self, document: &Document) -> Result<(), Fault> {
        // A form is submitted in a later task of the page's event loop, so let that loop turn once.
        match timeout(self.load_limit(), document.ask("turn", &[])).await {
            Ok(Err(StepError::Failed(fault))) => return Err(fault),
            Ok(_) => {}
            Err(_) => return Err(hung()),
        }
        let is_loading = || {
            self.tab().is_ok_and(|(session, main)| {
                let observed = self.cdp.observed();
                !observed.ended.contains_key(&session)
                    && (observed.loading.contains(&main)
                        || observed.loading.contains(&document.frame))
            })
        };
        // If the load never ends, the next step fails with its own message.
        let _ = timeout(self.limit, async {
            while is_loading() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        })
        .await;
        Ok(())
    }

    pub async fn switch_to(&mut self, tab: usize) -> Result<(), Fault> {
        self.tab = tab;
        self.frames.clear();
        self.send("Page.bringToFront", json!({})).await?;
        self.resize(self.viewport).await?;
        self.loaded().await
    }

    pub async fn resize(&mut self, (width, height): (u64, u64)) -> Result<(), Fault> {
        self.viewport = (width, height);
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        let sent = self.send("Emulation.setDeviceMetricsOverride", size).await;
        sent.map(drop)
    }

    pub async fn address(&self) -> Result<String, StepError> {
        let address = self.top().await?.ask("address", &[]).await?;
        Ok(address.as_str().unwrap_or_default().to_owned())
    }

    /// A PNG of the whole page.
    pub async fn screenshot(&self) -> Result<Vec<u8>, StepError> {
        let top = self.top().await?;
        let metrics = top.call("Page.getLayoutMetrics", json!({})).await?;
        let side = |name: &str| {
            let length = metrics["cssContentSize"][name].as_f64();
            length.unwrap_or_default().clamp(1.0, TALLEST_SCREENSHOT)
        };
        let area =
            json!({"x": 0, "y": 0, "width": side("width"), "height": side("height"), "scale": 1});
        let params = json!({"clip": area, "captureBeyondViewport": true});
        let shot = top.call("Page.captureScreenshot", params).await?;
        base64::engine::general_purpose::STANDARD
            .decode(shot["data"].as_str().unwrap_or_default())
            .map_err(|error| StepError::NotYet(format!("the screenshot is damaged: {error}")))
    }

    /// The visible form control that `locator` names, directly or by its label.
    pub async fn control(&self, locator: &Locator) -> Result<(Document, Handle), StepError> {
        let document = self.scope().await?.document;
        let element = document.find_one(locator).await?;
        let control = document.pick("control", &[element]).await?;
        Ok((document, control))
    }

    /// Waits until an operation of `page.js` succeeds on a form control.
    pub async fn operate(
        &self,
        locator: &Locator,
        operation: &str,
        argument: Value,
    ) -> Result<(Document, Value), Fault> {
        until(self.limit, |_| async {
            let (document, control) = self.control(locator).await?;
            let value = document.ask(operation, &[control, data(&argument)]).await?;
            Ok((document, value))
        })
        .await
    }
}
