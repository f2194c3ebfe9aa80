//! Checking the globs of a job and of its settings.

use crate::problem::quoted;

pub(crate) const GLOB_FIX: &str = "close each [ and {, or put a backslash before it";

pub(crate) fn bad_globs(globs: &[String]) -> impl Iterator<Item = (usize, String)> {
    globs.iter().enumerate().filter_map(|(place, glob)| {
        let error = globset::Glob::new(glob).err()?;
        let why = format!("a bad glob {}: {}", quoted(glob), error.kind());
        Some((place, why))
    })
}
