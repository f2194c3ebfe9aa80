//! Reading the engine's errors.

use bollard::errors::Error;
use executors::outcome::Fault;

/// The fault for an engine that could not do `action`.
pub(super) fn engine_fault(action: &str) -> impl Fn(Error) -> Fault {
    move |error| {
        let cause = describe(&error);
        let clause = cause.trim_end_matches('.');
        let fix = "Check that the engine works and has disk space, with `docker info`.";
        Fault::unavailable(format!("Docker could not {action}: {clause}."), fix).caused_by(cause)
    }
}

pub(super) fn status(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// The engine's own words, or else the innermost cause.
pub(super) fn describe(error: &Error) -> String {
    match error {
        Error::DockerResponseServerError { message: text, .. }
        | Error::DockerStreamError { error: text } => text.trim().to_owned(),
        _ => {
            let mut cause: &dyn std::error::Error = error;
            while let Some(inner) = cause.source() {
                cause = inner;
            }
            cause.to_string()
        }
    }
}
