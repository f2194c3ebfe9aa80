//! Acting on a page as a person would, with real mouse and key events.
//!
//! Each action waits until it can be done, and is then done exactly once.

use std::path::PathBuf;

use executors::outcome::Fault;
use serde_json::{Value, json};

use super::document::{Document, data};
use super::keyboard::Chord;
use super::locator::Locator;
use super::observed::Download;
use super::page::{Page, Scope};
use super::waiting::{StepError, failure, until};

impl Page {
    /// Moves the mouse onto an element once that is visible, still and not covered.
    async fn aim(&self, locator: &Locator, to_click: bool) -> Result<(Document, Value), Fault> {
        until(self.limit, |attempt| async move {
            let Scope { document, frames } = self.scope().await?;
            let element = document.find_one(locator).await?;
            let arguments = [element.clone(), data(attempt), data(to_click)];
            let mut point = document.ask("aim", &arguments).await?;
            for (outer, iframe) in frames.into_iter().rev() {
                point = outer.ask("outward", &[iframe, data(point)]).await?;
            }
            let moved = json!({"type": "mouseMoved", "x": point["x"], "y": point["y"]});
            self.send("Input.dispatchMouseEvent", moved).await?;
            if to_click {
                document.ask("hovered", &[element]).await?;
            }
            Ok((document, point))
        })
        .await
    }

    pub async fn hover(&self, locator: &Locator) -> Result<(), Fault> {
        self.aim(locator, false).await.map(drop)
    }

    pub async fn click(&self, locator: &Locator, times: u8) -> Result<(), Fault> {
        let (document, point) = self.aim(locator, true).await?;
        for count in 1..=times {
            for (kind, buttons) in [("mousePressed", 1), ("mouseReleased", 0)] {
                let event = json!({
                    "type": kind, "x": point["x"], "y": point["y"],
                    "button": "left", "buttons": buttons, "clickCount": count,
                });
                self.send("Input.dispatchMouseEvent", event).await?;
            }
        }
        self.settle(&document).await
    }

    pub async fn fill(&self, locator: &Locator, text: &str) -> Result<(), Fault> {
        let (document, to_type) = self.operate(locator, "beginFill", text.into()).await?;
        if to_type == true {
            self.send("Input.insertText", json!({"text": text})).await?;
        }
        self.settle(&document).await
    }

    pub async fn press(&self, locator: Option<&Locator>, chords: &[Chord]) -> Result<(), Fault> {
        let document = match locator {
            Some(locator) => self.operate(locator, "focus", Value::Null).await?.0,
            None => until(self.limit, |_| self.scope()).await?.document,
        };
        let events: Vec<Value> = chords.iter().flat_map(Chord::events).collect();
        for event in events {
            self.send("Input.dispatchKeyEvent", event).await?;
        }
        self.settle(&document).await
    }

    pub async fn select(&self, locator: &Locator, options: &[String]) -> Result<(), Fault> {
        let (document, _) = self.operate(locator, "select", options.into()).await?;
        self.settle(&document).await
    }

    pub async fn check(&self, locator: &Locator, wanted: bool) -> Result<(), Fault> {
        let (_, checked) = self.operate(locator, "checked", Value::Null).await?;
        if checked == wanted {
            return Ok(());
        }
        self.click(locator, 1).await?;
        until(self.limit, |_| async {
            let state = async {
                let (document, control) = self.control(locator).await?;
                document.ask("checked", &[control]).await
            };
            match state.await {
                Ok(checked) if checked != wanted => Err(StepError::NotYet(
                    "the click has not changed the box".into(),
                )),
                // Ticking an item may well remove it from the page.
                Ok(_) | Err(StepError::NotYet(_)) => Ok(()),
                Err(failed) => Err(failed),
            }
        })
        .await
    }

    /// Gives files to a file input, which may be hidden, or to the chooser that a button opens.
    pub async fn upload(&self, locator: &Locator, files: &[PathBuf]) -> Result<(), Fault> {
        let (document, input) = until(self.limit, |_| async {
            let document = self.scope().await?.document;
            let found = document.find(locator).await?;
            let element = document
                .pick("anyOne", &[found, data(locator.strict)])
                .await?;
            let control = document.pick("control", &[element]).await?;
            let is_input = document
                .ask("isFileInput", std::slice::from_ref(&control))
                .await?;
            Ok((document, (is_input == true).then_some(control)))
        })
        .await?;
        let (session, mut params) = match input {
            Some(input) => (document.session.clone(), input),
            None => {
                self.cdp.observed().file_chooser = None;
                self.click(locator, 1).await?;
                let (session, node) = until(self.limit, |_| async {
                    let chooser = self.cdp.observed().file_chooser.take();
                    chooser.ok_or_else(|| StepError::NotYet("no file chooser has opened".into()))
                })
                .await?;
                (session, json!({"backendNodeId": node}))
            }
        };
        params["files"] = files.iter().map(|file| file.to_string_lossy()).collect();
        until(self.limit, |_| async {
            let given = self
                .cdp
                .call(&session, "DOM.setFileInputFiles", params.clone());
            given.await.map_err(StepError::fatal)
        })
        .await?;
        self.settle(&document).await
    }

    /// Clicks, and waits until the download that this starts is complete.
    pub async fn download(&self, locator: &Locator) -> Result<Download, Fault> {
        self.cdp.observed().download = None;
        self.click(locator, 1).await?;
        let begun = || async {
            self.top().await?;
            let download = self.cdp.observed().download.clone();
            download.ok_or_else(|| StepError::NotYet("no download has begun".into()))
        };
        until(self.limit, |_| begun()).await?;
        until(self.load_limit(), |_| async {
            let download = begun().await?;
            match download.state.as_str() {
                "completed" => Ok(download),
                "canceled" => {
                    let fix = "Check that the server sends the whole file.";
                    Err(failure("the download failed", fix).into())
                }
                _ => Err(StepError::NotYet("the download is not complete".into())),
            }
        })
        .await
    }
}
