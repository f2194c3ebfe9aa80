//! What agents may call beside the job: run state, skills, memory and documents.
//!
//! This crate is internal to `shiftwork-driver`: its items may change in any release.
