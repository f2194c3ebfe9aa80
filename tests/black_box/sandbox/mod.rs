//! Sandboxes, on the real Docker engine.

mod confinement;
mod exec;
mod network;
mod rig;
