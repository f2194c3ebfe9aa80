//! Stands for the transport in a build without it. No [`Link`] can exist.

use std::sync::Arc;

use anyhow::Result;

use super::protocol::{Ending, Standing, Ticket};
use super::worker::Worker;
use crate::exit::Refusal;

pub enum Link {}

pub enum Fault {
    Unreachable,
    Refused(String),
}

fn absent() -> Refusal {
    Refusal::bad_input(
        "this build of the driver cannot work with a fleet",
        "install it with `cargo install --locked --features temporal --path .`, or use the Docker image",
    )
}

pub fn require() -> Result<(), Refusal> {
    Err(absent())
}

impl Link {
    pub async fn connect(_: Option<&str>) -> Result<Self> {
        Err(absent().into())
    }

    pub fn address(&self) -> &str {
        match *self {}
    }

    pub fn refusal(&self, _: &str) -> Refusal {
        match *self {}
    }

    pub async fn start(&self, _: &Ticket) -> Result<(), Fault> {
        match *self {}
    }

    pub async fn ending(&self, _: &Ticket) -> Result<Ending, Fault> {
        match *self {}
    }

    pub async fn standing(&self, _: &Ticket) -> Result<Standing, Fault> {
        match *self {}
    }

    pub async fn cancel(&self, _: &Ticket) -> Result<(), Fault> {
        match *self {}
    }

    pub async fn terminate(&self, _: &Ticket) -> Result<(), Fault> {
        match *self {}
    }

    pub async fn has_listener(&self, _: &Ticket) -> Result<bool, Fault> {
        match *self {}
    }

    pub async fn serve(&self, _: Arc<Worker>) -> Result<()> {
        match *self {}
    }
}
