//! Agents of the Agent Client Protocol, and CLIs that cannot work.

mod acp;
mod acp_real;
mod unfit;
