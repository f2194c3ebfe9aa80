//! Writing a job: from a template, a task file, a glob, or a planner's session.

pub mod conventions;
pub mod document;
pub mod draft;
pub mod each;
pub mod import;
pub mod names;
mod placeholders;
pub mod planner;
pub mod summary;
pub mod target;
pub mod template;
