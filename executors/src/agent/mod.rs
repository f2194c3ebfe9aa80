//! Agent CLIs: how to start one, and how to read what it prints.
//!
//! [`invocation`] gives the command line, and a [`Transcript`] turns the output into a
//! [`SessionReport`]. Each CLI's module in `cli/` translates its own lines into common events; nothing here starts
//! a process.

mod adapter;
mod claim;
mod cli;
mod error;
mod event;
mod health;
mod invocation;
mod render;
mod report;
mod result_file;
mod text;
mod transcript;
mod usage;

pub use adapter::Adapter;
pub use cli::{
    ADAPTERS, SETTINGS_SCHEMA, adapter, built_in, choices, claim_instructions, invocation, named,
};
pub use invocation::{Invocation, MCP_SERVER_NAME, McpServer, Request, TranscriptSpec};
pub use render::{Entry, entries, render_line};
pub use report::{Claim, ClaimStatus, Ending, Exit, SessionReport};
pub use result_file::{MAX_RESULT_BYTES, read_result_file};
pub use transcript::Transcript;
