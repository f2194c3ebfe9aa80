//! What the page asks for.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::{RawQuery, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use base::exit::{self, Code, Refusal};
use base::{digest, secrets};
use report::live::{self, Place};
use serde_json::{Value, json};
use url::form_urlencoded;

use super::actions::Action;
use super::site::Site;

type Shared = State<Arc<Site>>;

pub fn all(site: Site) -> Router {
    Router::new()
        .route("/", get(page))
        .route("/view", get(view))
        .route("/transcript", get(transcript))
        .route("/act", post(act))
        .with_state(Arc::new(site))
}

async fn page(State(site): Shared) -> Response {
    answer(move || {
        // The script's first request meets the same fault, and shows it until it is mended.
        let view = site.view(Place::Overview).unwrap_or_default();
        Ok(Html(live::page(view)?).into_response())
    })
    .await
}

/// `seen` is the version that the browser has, which is not sent again.
async fn view(State(site): Shared, query: RawQuery) -> Response {
    let query = fields(query);
    answer(move || {
        let place = match query.get("unit").map(String::as_str) {
            None => Place::Overview,
            Some("") => Place::Units(None),
            unit => Place::Units(unit),
        };
        let html = site.view(place)?;
        let version = digest::short([&html]);
        let html = (query.get("seen") != Some(&version)).then_some(html);
        Ok(as_json(&json!({"version": version, "html": html})))
    })
    .await
}

async fn transcript(State(site): Shared, query: RawQuery) -> Response {
    let query = fields(query);
    answer(move || {
        let field = |name: &str| query.get(name).map_or("", String::as_str);
        let from = field("from").parse().ok();
        let piece = live::transcript(&site.paths, field("session"), field("agent"), from)?;
        Ok(as_json(&json!(piece)))
    })
    .await
}

async fn act(State(site): Shared, body: Bytes) -> Response {
    answer(move || {
        let action: Action = serde_json::from_slice(&body)
            .map_err(|error| Refusal::bad_input(format!("this is no action: {error}"), ""))?;
        Ok(as_json(&json!(action.carry_out(&site)?)))
    })
    .await
}

fn fields(RawQuery(query): RawQuery) -> HashMap<String, String> {
    let query = query.unwrap_or_default();
    form_urlencoded::parse(query.as_bytes())
        .into_owned()
        .collect()
}

fn as_json(value: &Value) -> Response {
    let kind = [(header::CONTENT_TYPE, "application/json")];
    (kind, value.to_string()).into_response()
}

/// Does `work` where it may block, and to its end even if the browser goes away.
async fn answer(work: impl FnOnce() -> Result<Response> + Send + 'static) -> Response {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|error| Err(error.into()))
        .unwrap_or_else(|error| {
            let status = match exit::code_of(&error) {
                Code::BadInput => StatusCode::BAD_REQUEST,
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            };
            (status, secrets::known().mask(&format!("{error:#}"))).into_response()
        })
}
