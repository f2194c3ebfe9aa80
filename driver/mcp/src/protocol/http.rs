//! Streamable HTTP, for clients on this machine that know the token.

use std::fs::File;
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use base::exit::Refusal;
use base::terminal;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::json;
use sha2::digest::Output;
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use super::{MAX_REQUEST_BYTES, Service};
use crate::server::Server;

const TOKEN_VARIABLE: &str = "DRIVER_MCP_TOKEN";

/// `127.0.0.1:8080`, `[::1]:8080`, `localhost:8080`, `:8080` or `8080`.
pub fn loopback_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text
        .strip_prefix("localhost:")
        .or(text.strip_prefix(':'))
        .unwrap_or(text);
    let address = port
        .parse()
        .map(|port| (Ipv4Addr::LOCALHOST, port).into())
        .or_else(|_| text.parse::<SocketAddr>());
    match address {
        Ok(address) if address.ip().is_loopback() => Ok(address),
        Ok(_) => Err(
            "the server binds to loopback only; use 127.0.0.1:PORT, and a tunnel to reach it from afar",
        ),
        Err(_) => Err("give a port, or an address such as 127.0.0.1:8080"),
    }
}

/// Prints the URL, and the token if it made one up, and serves until it is dropped.
pub async fn serve_http(server: Server, address: SocketAddr) -> Result<()> {
    let given = given_token()?;
    let token = given.clone().map_or_else(new_token, Ok)?;
    let listener = TcpListener::bind(address).await.map_err(|error| {
        Refusal::bad_input(
            format!("cannot listen on {address}: {error}"),
            "choose another port, or 0 for a free one",
        )
    })?;
    let address = listener.local_addr()?;
    let own = address.to_string();
    let (own_host, _port) = own.rsplit_once(':').unwrap_or_default();
    let hosts = ["localhost", "127.0.0.1", "[::1]", own_host];
    // No sessions are kept, so a client that vanishes leaves nothing behind.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_REQUEST_BYTES)
        .with_allowed_hosts(hosts)
        .with_allowed_origins(hosts.map(|host| format!("http://{host}:{}", address.port())));
    let service = Service(Arc::new(server));
    let service = StreamableHttpService::new(
        move || Ok(service.clone()),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    let router = Router::new()
        .route_service("/mcp", service)
        .layer(from_fn_with_state(Sha256::digest(&token), authorize));

    let mut announcement = json!({"url": format!("http://{address}/mcp")});
    if given.is_none() {
        announcement["token"] = token.into();
    }
    terminal::json(&announcement);
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    Ok(axum::serve(listener, router).await?)
}

fn given_token() -> Result<Option<String>, Refusal> {
    let Some(token) = std::env::var_os(TOKEN_VARIABLE) else {
        return Ok(None);
    };
    let token = token.to_string_lossy().trim().to_owned();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        let reason = format!("{TOKEN_VARIABLE} is empty, or holds what a header cannot");
        return Err(Refusal::bad_input(
            reason,
            "set it to printable ASCII without spaces, or unset it to get a new token",
        ));
    }
    Ok(Some(token))
}

fn new_token() -> Result<String> {
    let mut random = [0; 32];
    (File::open("/dev/urandom").and_then(|mut source| source.read_exact(&mut random)))
        .context("cannot make a token")?;
    Ok(random.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Digests are compared, so the time that it takes tells nothing of the token.
async fn authorize(
    State(expected): State<Output<Sha256>>,
    request: Request,
    next: Next,
) -> Response {
    let given = request.headers().get(header::AUTHORIZATION);
    if let Some((scheme, token)) = given.and_then(|it| it.to_str().ok()?.split_once(' '))
        && scheme.eq_ignore_ascii_case("bearer")
        && Sha256::digest(token.trim()) == expected
    {
        return next.run(request).await;
    }
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    let fix = "send the header Authorization: Bearer TOKEN\n";
    (StatusCode::UNAUTHORIZED, challenge, fix).into_response()
}
