//! Running a command in a Docker container that sees only what it is given.
//!
//! [`Engine::ensure_image`] gets the image, a [`SandboxSpec`] describes one run, and
//! [`Engine::contain`] carries it out. `driver contain` is that last step as a plain command.

mod allow;
mod archive;
mod build_context;
mod container;
mod docker_config;
mod docker_error;
mod engine;
mod host_paths;
mod image;
mod network;
mod one_shot;
mod policy;
mod run;
mod spec;
mod user;

pub use allow::HostRule;
pub use engine::Engine;
pub use image::ImageEvent;
pub use network::serve_relay;
pub use one_shot::{OneShot, WORKDIR};
pub use policy::NetworkPolicy;
pub use run::{ContainerExit, Io, Stream};
pub use spec::{ContainerLimits, HOME, Mount, PASS_PREFIX, SandboxSpec};
