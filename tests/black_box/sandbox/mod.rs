//! Sandboxes, on the real Docker engine.

mod confinement;
mod exec;
mod jobs;
mod network;
pub mod packaged;
mod rig;
