//! The messages of the DevTools protocol.

use chromiumoxide::types::{EventMessage, Method, MethodId};
use serde::Deserialize;
use serde_json::Value;

/// The session id that addresses the browser itself, and no tab.
pub(super) const BROWSER: &str = "";

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum CallError {
    #[error("the browser crashed or was closed")]
    Disconnected,
    #[error("the page crashed")]
    Crashed,
    /// Most often, the document went away during the call.
    #[error("{0}")]
    Refused(String),
}

pub(super) struct Call {
    pub session: String,
    pub method: &'static str,
    pub params: Value,
}

impl Call {
    pub fn new(session: &str, method: &'static str, params: Value) -> Self {
        Self {
            session: session.to_owned(),
            method,
            params,
        }
    }
}

#[derive(Debug, Deserialize)]
pub(super) struct Event {
    pub method: String,
    #[serde(default, rename = "sessionId")]
    pub session: String,
    #[serde(default)]
    pub params: Value,
}

impl Method for Event {
    fn identifier(&self) -> MethodId {
        self.method.clone().into()
    }
}

impl EventMessage for Event {
    fn session_id(&self) -> Option<&str> {
        Some(&self.session)
    }
}
