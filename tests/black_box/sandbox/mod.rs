//! Sandboxes, on the real Docker engine.

mod checking;
mod confinement;
mod exec;
mod jobs;
mod memory;
mod network;
pub mod packaged;
mod rig;
