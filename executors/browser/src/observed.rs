//! What the browser has told us about the run's own tabs.

use std::collections::{HashMap, HashSet, VecDeque};

use base::text::clip;
use serde_json::{Value, json};

use super::action::DialogAnswer;
use super::protocol::{BROWSER, Call, CallError, Event};
use super::report::Notes;

#[derive(Default)]
pub(super) struct BrowserState {
    /// The run's browser context. Tabs outside it are never touched.
    pub context: String,
    /// Target ids, in the order of opening. A tab's id is also its main frame's.
    pub tabs: Vec<String>,
    /// The session of each tab, and of each frame that has a process of its own.
    pub sessions: HashMap<String, String>,
    /// Sessions that will not answer again.
    pub ended: HashMap<String, CallError>,
    /// The page's own script context, by session and frame.
    pub main_worlds: HashMap<(String, String), i64>,
    /// Frames that are on their way to another document.
    pub loading: HashSet<String>,
    /// The HTTP status of each frame's latest document.
    pub statuses: HashMap<String, u64>,
    /// The method and address of each request in flight.
    requests: HashMap<String, String>,
    pub console_errors: Notes,
    pub failed_requests: Notes,
    pub answers: VecDeque<DialogAnswer>,
    /// The messages of dialogs that no assertion has matched yet.
    pub dialogs: VecDeque<String>,
    /// Events that no step asked about, for the log.
    pub remarks: Notes,
    pub download: Option<Download>,
    /// The session and node of the file input whose chooser was opened.
    pub file_chooser: Option<(String, Value)>,
}

#[derive(Clone)]
pub(super) struct Download {
    /// The name of its file in the download folder.
    pub guid: String,
    pub suggested_name: String,
    pub state: String,
}

impl BrowserState {
    /// Takes an event in, and returns the calls that it needs in reply.
    pub fn apply(&mut self, event: &Event) -> Vec<Call> {
        let params = &event.params;
        let text = |pointer: &str| {
            let text = params.pointer(pointer).and_then(Value::as_str);
            text.unwrap_or_default().to_owned()
        };
        let session = event.session.clone();
        match event.method.as_str() {
            "Target.targetCreated"
                if text("/targetInfo/type") == "page"
                    && text("/targetInfo/browserContextId") == self.context =>
            {
                self.tabs.push(text("/targetInfo/targetId"));
                let params = json!({"targetId": text("/targetInfo/targetId"), "flatten": true});
                return vec![Call::new(BROWSER, "Target.attachToTarget", params)];
            }
            "Target.attachedToTarget" => {
                self.sessions
                    .insert(text("/targetInfo/targetId"), text("/sessionId"));
                return subscribe(&text("/sessionId"));
            }
            "Target.detachedFromTarget" => {
                let gone = text("/sessionId");
                self.sessions.retain(|_, session| *session != gone);
                self.ended
                    .insert(gone, CallError::Refused("the page was closed".into()));
            }
            "Inspector.targetCrashed" => {
                self.ended.insert(session, CallError::Crashed);
            }
            "Runtime.executionContextCreated"
                if params["context"]["auxData"]["isDefault"] == true =>
            {
                let world = params["context"]["id"].as_i64().unwrap_or_default();
                self.main_worlds
                    .insert((session, text("/context/auxData/frameId")), world);
            }
            "Page.frameRequestedNavigation"
                if text("/disposition") == "currentTab" && text("/url").starts_with("http") =>
            {
                self.loading.insert(text("/frameId"));
            }
            "Page.frameStartedLoading" => {
                self.loading.insert(text("/frameId"));
            }
            "Page.frameStoppedLoading" | "Page.frameDetached" | "Page.navigatedWithinDocument" => {
                self.loading.remove(&text("/frameId"));
            }
            "Page.javascriptDialogOpening" => return vec![self.answer_dialog(event)],
            "Page.fileChooserOpened" => {
                self.file_chooser = Some((session, params["backendNodeId"].clone()));
            }
            "Browser.downloadWillBegin" => {
                self.download = Some(Download {
                    guid: text("/guid"),
                    suggested_name: text("/suggestedFilename"),
                    state: String::new(),
                });
            }
            "Browser.downloadProgress" => {
                if let Some(download) = self.download.as_mut().filter(|d| d.guid == text("/guid")) {
                    download.state = text("/state");
                }
            }
            "Runtime.consoleAPICalled" if matches!(&*text("/type"), "error" | "assert") => {
                let arguments = params["args"].as_array().into_iter().flatten();
                let words: Vec<String> = arguments.map(describe).collect();
                self.console_errors.push(&words.join(" "));
            }
            "Runtime.exceptionThrown" => {
                let thrown = describe_exception(&params["exceptionDetails"]);
                self.console_errors.push(&format!("Uncaught {thrown}"));
            }
            // Failed requests have a list of their own.
            "Log.entryAdded"
                if text("/entry/level") == "error"
                    && text("/entry/source") != "worker"
                    && !text("/entry/text").starts_with("Failed to load resource") =>
            {
                self.console_errors.push(&text("/entry/text"));
            }
            // The browser asks for an icon by itself, and many apps have none.
            "Network.requestWillBeSent" if !text("/request/url").ends_with("/favicon.ico") => {
                let url = text("/request/url");
                let request = format!("{} {}", text("/request/method"), clip(&url, 200));
                self.requests.insert(text("/requestId"), request);
            }
            "Network.responseReceived" => {
                let status = params["response"]["status"].as_u64().unwrap_or_default();
                if text("/type") == "Document" {
                    self.statuses.insert(text("/frameId"), status);
                }
                if status >= 400 {
                    self.request_failed(&text("/requestId"), &format!("HTTP {status}"));
                }
            }
            "Network.loadingFailed" if params["canceled"] != true => {
                self.request_failed(&text("/requestId"), &explain(&text("/errorText")));
            }
            "Network.loadingFailed" | "Network.loadingFinished" => {
                self.requests.remove(&text("/requestId"));
            }
            _ => {}
        }
        Vec::new()
    }

    fn request_failed(&mut self, id: &str, why: &str) {
        if let Some(request) = self.requests.remove(id) {
            self.failed_requests.push(&format!("{request}: {why}"));
        }
    }

    /// A dialog stops the page, so each is answered at once.
    fn answer_dialog(&mut self, event: &Event) -> Call {
        const REMEMBERED: usize = 100;
        let field = |name: &str| event.params[name].as_str().unwrap_or_default();
        let answer = self.answers.pop_front().unwrap_or(DialogAnswer {
            accept: matches!(field("type"), "alert" | "beforeunload"),
            text: None,
        });
        let verb = if answer.accept {
            "accepted"
        } else {
            "dismissed"
        };
        let kind = field("type");
        let message = field("message");
        self.remarks
            .push(&format!("{verb} the {kind} dialog {message:?}"));
        if self.dialogs.len() == REMEMBERED {
            self.dialogs.pop_front();
        }
        self.dialogs.push_back(message.to_owned());
        let text = answer.text.as_deref().unwrap_or(field("defaultPrompt"));
        let params = json!({"accept": answer.accept, "promptText": text});
        Call::new(&event.session, "Page.handleJavaScriptDialog", params)
    }
}

/// Subscribes to a new tab, frame or worker, and then lets it run. A worker refuses the calls that
/// are meant for pages, which does no harm.
fn subscribe(session: &str) -> Vec<Call> {
    let attach = json!({"autoAttach": true, "waitForDebuggerOnStart": true, "flatten": true});
    let enabled = json!({"enabled": true});
    [
        ("Inspector.enable", json!({})),
        ("Page.enable", json!({})),
        ("Runtime.enable", json!({})),
        ("Log.enable", json!({})),
        ("Network.enable", json!({})),
        ("Page.setInterceptFileChooserDialog", enabled.clone()),
        ("Emulation.setFocusEmulationEnabled", enabled),
        ("Target.setAutoAttach", attach),
        ("Runtime.runIfWaitingForDebugger", json!({})),
    ]
    .map(|(method, params)| Call::new(session, method, params))
    .into()
}

/// Adds what a network error means here, where that is not plain.
pub(super) fn explain(error: &str) -> String {
    match error {
        "net::ERR_PROXY_CONNECTION_FAILED" => {
            format!("{error} (its origin is not allowed, or the proxy is down)")
        }
        _ => error.to_owned(),
    }
}

pub(super) fn describe_exception(details: &Value) -> String {
    match details.get("exception") {
        Some(exception) => describe(exception),
        None => details["text"].as_str().unwrap_or_default().to_owned(),
    }
}

/// One of the page's values, as the console would show it.
fn describe(object: &Value) -> String {
    let properties = object["preview"]["properties"].as_array();
    match (&object["value"], object["description"].as_str(), properties) {
        (Value::String(text), ..) => text.clone(),
        (_, Some("Object"), Some(properties)) => {
            let field = |property: &Value, key: &str| property[key].as_str().map(String::from);
            let show = |p| Some(format!("{}: {}", field(p, "name")?, field(p, "value")?));
            let shown: Vec<String> = properties.iter().filter_map(show).collect();
            format!("{{{}}}", shown.join(", "))
        }
        (_, Some(description), _) => description.to_owned(),
        _ if object["type"] == "undefined" => "undefined".to_owned(),
        (value, ..) => value.to_string(),
    }
}
