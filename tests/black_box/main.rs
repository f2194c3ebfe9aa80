//! Black-box tests of the `driver` binary.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod agents;
mod audit;
mod browser;
mod ci;
mod code;
mod collecting;
mod decisions;
mod doctor;
mod environment;
mod examiner;
mod exec;
mod exec_browser;
mod fleet;
mod forge;
mod guard;
mod guide;
mod harness;
mod hidden_tests;
mod hosts;
mod log;
mod mcp;
mod night;
mod packaging;
mod proving;
mod report;
mod run;
mod sandbox;
mod snapshots;
mod structure;
mod toolbox;
mod ui;
mod view;
mod writing;
