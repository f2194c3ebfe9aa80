//! `driver mcp`, through raw JSON-RPC, the official clients and a real agent.

mod clients;
mod collecting;
mod contention;
pub mod differential;
mod exclusive;
mod executors;
mod http;
pub mod leases;
mod proofs;
mod protocol;
pub mod rig;
mod sessions;
mod shifts;
mod validate_json;
