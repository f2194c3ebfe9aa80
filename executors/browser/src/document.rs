//! One document of a page, and the elements in it.

use base::pattern;
use futures::future::join_all;
use serde_json::{Value, json};

use super::cdp::Cdp;
use super::locator::Locator;
use super::matcher::squeeze;
use super::observed::describe_exception;
use super::protocol::CallError;
use super::waiting::StepError;

const SCRIPT: &str = include_str!("page.js");
/// The name of our isolated world, and of the group that holds our references into it.
const WORLD_NAME: &str = "driver";

/// A document in a frame. Once the frame navigates, calls fail with [`StepError::NotYet`].
#[derive(Clone)]
pub(super) struct Document {
    cdp: Cdp,
    pub session: String,
    pub frame: String,
    world: Value,
}

/// A reference to an element, or to a list of them, in the form of a call's argument.
pub(super) type Handle = Value;

/// Plain data, in the form of a call's argument.
pub(super) fn data(value: impl serde::Serialize) -> Value {
    json!({"value": value})
}

impl Document {
    pub async fn open(cdp: &Cdp, session: &str, frame: &str) -> Result<Self, StepError> {
        let params = json!({"frameId": frame, "worldName": WORLD_NAME});
        let created = cdp
            .call(session, "Page.createIsolatedWorld", params)
            .await?;
        Ok(Self {
            cdp: cdp.clone(),
            session: session.to_owned(),
            frame: frame.to_owned(),
            world: created["executionContextId"].clone(),
        })
    }

    /// The document inside an `<iframe>` of this one.
    pub async fn enter(&self, iframe: &Handle) -> Result<Self, StepError> {
        let described = self.call("DOM.describeNode", iframe.clone()).await?;
        let Some(frame) = described["node"]["frameId"].as_str() else {
            return Err(StepError::failed(
                "the element is not a frame",
                "Name an <iframe> in the `frame` action.",
            ));
        };
        let own_session = self.cdp.observed().sessions.get(frame).cloned();
        let session = own_session.as_ref().unwrap_or(&self.session);
        Self::open(&self.cdp, session, frame).await
    }

    pub async fn call(&self, method: &'static str, params: Value) -> Result<Value, CallError> {
        self.cdp.call(&self.session, method, params).await
    }

    /// Lets the page free the elements that earlier calls referred to.
    pub async fn release(&self) -> Result<(), StepError> {
        let group = json!({"objectGroup": WORLD_NAME});
        self.call("Runtime.releaseObjectGroup", group).await?;
        Ok(())
    }

    /// Runs an operation of `page.js` that returns data.
    pub async fn ask(&self, operation: &str, arguments: &[Value]) -> Result<Value, StepError> {
        let reply = self.run(operation, arguments, true).await?;
        value_of(&reply["value"]).cloned()
    }

    /// Runs an operation of `page.js` that returns elements.
    pub async fn pick(&self, operation: &str, arguments: &[Value]) -> Result<Handle, StepError> {
        let reply = self.run(operation, arguments, false).await?;
        let params = json!({"objectId": reply["objectId"], "ownProperties": true});
        let properties = self.call("Runtime.getProperties", params).await?;
        let mut fields = json!({});
        for property in properties["result"].as_array().into_iter().flatten() {
            let name = property["name"].as_str();
            let value = &property["value"];
            fields[name.unwrap_or_default()] = match value.get("objectId") {
                Some(id) => json!({"objectId": id}),
                None => value["value"].clone(),
            };
        }
        value_of(&fields).cloned()
    }

    async fn run(
        &self,
        operation: &str,
        rest: &[Value],
        by_value: bool,
    ) -> Result<Value, StepError> {
        let params = json!({
            "functionDeclaration": SCRIPT,
            "executionContextId": self.world,
            "arguments": ([&[data(operation)], rest].concat()),
            "awaitPromise": true,
            "returnByValue": by_value,
            "objectGroup": WORLD_NAME,
        });
        let mut reply = self.call("Runtime.callFunctionOn", params).await?;
        match reply.get("exceptionDetails") {
            Some(details) => Err(StepError::NotYet(describe_exception(details))),
            None => Ok(reply["result"].take()),
        }
    }

    /// The list of all elements that match now.
    pub async fn find(&self, locator: &Locator) -> Result<Handle, StepError> {
        let chain: Vec<_> = std::iter::successors(Some(locator), |l| l.within.as_deref()).collect();
        let mut found = data(Value::Null);
        for locator in chain.into_iter().rev() {
            let mut arguments = vec![data(locator), found];
            if locator.by == "role" {
                arguments.extend(self.with_role(locator).await?);
            }
            found = self.pick("find", &arguments).await?;
        }
        Ok(found)
    }

    /// The visible element that a step acts on.
    pub async fn find_one(&self, locator: &Locator) -> Result<Handle, StepError> {
        let found = self.find(locator).await?;
        self.pick("visibleOne", &[found, data(locator.strict)])
            .await
    }

    /// Roles and names come from the browser's accessibility tree, as a screen reader gets them.
    async fn with_role(&self, locator: &Locator) -> Result<Vec<Handle>, StepError> {
        let root =
            json!({"expression": "document", "contextId": self.world, "objectGroup": WORLD_NAME});
        let root = self.call("Runtime.evaluate", root).await?;
        let role = if locator.value == "img" {
            "image"
        } else {
            &locator.value
        };
        let query = json!({"objectId": root["result"]["objectId"], "role": role});
        let tree = self.call("Accessibility.queryAXTree", query).await?;
        let has_name = |node: &Value| {
            let name = squeeze(node["name"]["value"].as_str().unwrap_or_default());
            match locator.name.as_deref().map(squeeze) {
                Some(wanted) if locator.exact => name == wanted,
                Some(wanted) => name.to_lowercase().contains(&wanted.to_lowercase()),
                None => true,
            }
        };
        let nodes = tree["nodes"].as_array().map_or(&[][..], Vec::as_slice);
        let mut resolving = Vec::new();
        for node in nodes {
            if node["ignored"] != true && node["backendDOMNodeId"].is_number() && has_name(node) {
                let params = json!({
                    "backendNodeId": node["backendDOMNodeId"],
                    "executionContextId": self.world,
                    "objectGroup": WORLD_NAME,
                });
                resolving.push(self.call("DOM.resolveNode", params));
            }
        }
        let resolved = join_all(resolving).await.into_iter();
        resolved
            .map(|node| Ok(json!({"objectId": node?["object"]["objectId"]})))
            .collect()
    }

    /// Runs the job's own script among the page's scripts. If it gives a function, that is called.
    pub async fn evaluate(&self, script: &str) -> Result<Value, StepError> {
        let key = (self.session.clone(), self.frame.clone());
        let world = self.cdp.observed().main_worlds.get(&key).copied();
        let world =
            world.ok_or_else(|| StepError::NotYet("the page has no script context".into()))?;
        // A function without a name is an expression only in brackets.
        let script = if pattern!(r"^\s*(async )*function\s*\(").is_match(script) {
            format!("({script}\n)")
        } else {
            script.to_owned()
        };
        let params = json!({
            "expression": script, "contextId": world, "objectGroup": WORLD_NAME,
            "replMode": true, "awaitPromise": true, "userGesture": true,
        });
        let mut result = self.script_result("Runtime.evaluate", params).await?;
        if let Some(object) = result.get("objectId") {
            let params = json!({
                "functionDeclaration":
                    "async function () { return JSON.stringify(await (typeof this == 'function' ? this() : this)) }",
                "objectId": object, "awaitPromise": true, "returnByValue": true, "userGesture": true,
            });
            result = self.script_result("Runtime.callFunctionOn", params).await?;
            let json = result["value"].as_str().unwrap_or("null");
            return serde_json::from_str(json).map_err(|error| {
                let reason = format!("the script's value cannot be read: {error}");
                StepError::failed(&reason, "Return a simpler value.")
            });
        }
        Ok(result["value"].take())
    }

    /// The script may have had its effect, so no failure here asks for another try.
    async fn script_result(&self, method: &'static str, params: Value) -> Result<Value, StepError> {
        let reply = self.call(method, params).await;
        let mut reply = reply.map_err(StepError::fatal)?;
        match reply.get("exceptionDetails") {
            Some(details) => Err(StepError::failed(
                &format!("the script threw {}", describe_exception(details)),
                "Correct the script, or the page that it checks.",
            )),
            None => Ok(reply["result"].take()),
        }
    }
}

fn value_of(reply: &Value) -> Result<&Value, StepError> {
    match (reply["wait"].as_str(), reply["fail"].as_str()) {
        (Some(reason), _) => Err(StepError::NotYet(reason.to_owned())),
        (_, Some(reason)) => Err(StepError::failed(
            reason,
            reply["fix"].as_str().unwrap_or_default(),
        )),
        _ => Ok(&reply["value"]),
    }
}
