//! Black-box tests of the `driver` binary.

mod exec;
mod exec_browser;
mod sandbox;
