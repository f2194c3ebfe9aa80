//! The MCP server. A toolset is a function that lists its tools; only `protocol` knows rmcp.

mod equipment;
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
mod validate_json;

pub use flags::{Flags, toolsets};
pub use project::ProjectRoot;
pub use protocol::{loopback_address, serve_http, serve_stdio};
pub use server::{Server, toolset_names};
pub use session::serve_session;
pub use validate_json::validate_one;
