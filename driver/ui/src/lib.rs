//! The server of `driver ui`. The page is the `report` crate's, and each decision is carried out by
//! the command that a user would type.

mod access;
mod actions;
mod routes;
mod site;

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::Result;
use axum::middleware::from_fn_with_state;
use axum::serve::ListenerExt;
use base::exit::Refusal;
use serde_json::json;
use tokio::net::TcpListener;

use access::Access;
pub use access::host_name;
pub use site::Site;

/// Prints the page's address, and serves until it is dropped. `tunnels` are host names that lead here.
pub async fn serve(site: Site, port: u16, tunnels: Vec<String>) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.map_err(|error| {
        Refusal::bad_input(
            format!("cannot listen on port {port}: {error}"),
            "choose another port, or leave --port out for a free one",
        )
    })?;
    let token = uuid::Uuid::new_v4().simple().to_string();
    let url = format!("http://{}/?token={token}", listener.local_addr()?);
    let access = Arc::new(Access::new(&token, tunnels));
    let router = routes::all(site).layer(from_fn_with_state(access, access::guard));
    // Not through `terminal`, which masks a token in a URL.
    writeln!(io::stdout(), "{}", json!({"url": url}))?;
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    Ok(axum::serve(listener, router).await?)
}
