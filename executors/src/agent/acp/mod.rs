//! The client's side of the Agent Client Protocol, version 1. It does no I/O.
//!
//! The agent's messages are not logged as they come: its text arrives in pieces that could split a
//! secret, and a tool call in several updates. The client writes whole records in their place, which
//! `cli/acp.rs` reads as it would a CLI's output.

mod client;
mod failure;
mod permissions;
mod records;

pub use client::AcpClient;
