//! Agent CLIs: how to start one, and how to read what it prints.
//!
//! [`invocation`] gives the command line, and a [`Transcript`] turns the output into a
//! [`SessionReport`]. Each CLI's module in `cli/` translates its own lines into common events. Only a
//! [`Trial`] starts a process.

mod acp;
mod adapter;
mod claim;
mod cli;
mod error;
mod event;
mod growing_file;
mod health;
mod invocation;
mod login;
mod render;
mod report;
mod result_file;
mod text;
mod transcript;
mod trial;
mod usage;

pub use acp::AcpClient;
pub use adapter::Adapter;
pub use cli::{
    ADAPTERS, SETTINGS_SCHEMA, adapter, built_in, choices, claim_instructions, invocation, named,
    recorded, reports_cost,
};
pub use invocation::{AcpSpec, Invocation, MCP_SERVER_NAME, McpServer, Request, TranscriptSpec};
pub use render::{Entry, entries, render_line};
pub use report::{Claim, ClaimStatus, Ending, Exit, SessionReport};
pub use result_file::{MAX_RESULT_BYTES, read_result_file};
pub use transcript::Transcript;
pub use trial::{LoginProblem, Trial, unknown_version};
