//! The MCP server. A toolset is a function that lists its tools; only `protocol` knows rmcp.

mod executors;
mod flags;
mod health;
mod json_schema;
mod project;
mod protocol;
mod server;
mod session;
mod shiftwork;
mod tool;
mod toolbox;
mod validate_json;

pub use flags::Flags;
pub use project::ProjectRoot;
pub use protocol::{serve_http, serve_stdio};
pub use server::Server;
pub use session::serve_session;
pub use validate_json::validate_one;
