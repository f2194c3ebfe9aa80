//! Agent CLIs: how to start one, and how to read what it prints.
//!
//! [`invocation`] gives the command line, and a [`Transcript`] turns the output into a
//! [`Report`]. Each CLI's module translates its own lines into common events; nothing here starts
//! a process.

mod claim;
mod claude;
mod codex;
mod event;
mod fault;
mod gemini;
mod invocation;
mod opencode;
mod profile;
mod render;
mod report;
mod result_file;
mod tally;
mod text;
mod transcript;
mod verdict;

pub use claim::claim_instructions;
pub use invocation::{Invocation, MCP_SERVER_NAME, McpServer, Request, Watch, invocation};
pub use profile::{Profile, profile};
pub use render::render_line;
pub use report::{Claim, ClaimStatus, Ending, Report};
pub use result_file::{MAX_RESULT_BYTES, read_result_file};
pub use transcript::{Exit, Transcript};
