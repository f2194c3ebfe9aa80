//! What every other crate uses: errors with a fix, ids, files, secrets and printing.

pub mod atomic;
pub mod cancel;
pub mod cause;
pub mod checkout;
pub mod clock;
pub mod crash;
pub mod digest;
pub mod encoding;
pub mod exit;
pub mod failure;
pub mod files;
pub mod id;
pub mod json;
pub mod log;
pub mod oid;
mod pattern;
pub mod runtime;
pub mod secrets;
pub mod step;
pub mod terminal;
pub mod text;
