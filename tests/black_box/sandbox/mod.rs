//! Sandboxes, on the real Docker engine.

#![allow(clippy::unwrap_used, reason = "a failed step fails its test")]

mod confinement;
mod network;
mod rig;
