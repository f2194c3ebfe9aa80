//! Keeping a command from writing to some folders, where there are no namespaces.

use std::path::PathBuf;

use anyhow::Result;

#[cfg(target_os = "linux")]
mod rules {
    use std::collections::BTreeSet;
    use std::path::{Path, PathBuf};

    use ::landlock::{
        ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
        RulesetCreatedAttr, RulesetError, path_beneath_rules,
    };

    /// Before version 2, no file could be moved to another folder.
    pub fn create() -> Result<RulesetCreated, RulesetError> {
        Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_write(ABI::V2))?
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(AccessFs::from_write(ABI::V3))?
            .create()
    }

    pub fn apply(
        denied: &[PathBuf],
        allowed: &[PathBuf],
        for_folders: &[PathBuf],
    ) -> Result<(), RulesetError> {
        let writable = around(denied).into_iter().chain(allowed.iter().cloned());
        let empty_folders = AccessFs::MakeDir | AccessFs::RemoveDir;
        create()?
            .add_rules(path_beneath_rules(writable, AccessFs::from_write(ABI::V3)))?
            .add_rules(path_beneath_rules(for_folders, empty_folders))?
            .restrict_self()
            .map(drop)
    }

    /// Landlock rules can only allow, and a rule covers all below its folder. So each entry of the
    /// folders above the denied ones gets a rule, and no new file can be made directly in those
    /// folders.
    fn around(denied: &[PathBuf]) -> Vec<PathBuf> {
        let above: BTreeSet<&Path> = denied
            .iter()
            .flat_map(|it| it.ancestors().skip(1))
            .collect();
        let entries = above.iter().flat_map(|folder| job::entries(folder));
        let is_free = |path: &PathBuf| {
            !path.is_symlink()
                && !above.contains(path.as_path())
                && !denied.iter().any(|it| path.starts_with(it))
        };
        entries.filter(is_free).collect()
    }
}

pub fn is_supported() -> bool {
    #[cfg(target_os = "linux")]
    return rules::create().is_ok();
    #[cfg(not(target_os = "linux"))]
    false
}

/// From now on, this thread and what it starts cannot write below `denied`, but for `allowed`.
/// Below `for_folders` it can still make, rename and remove folders.
pub fn restrict(denied: &[PathBuf], allowed: &[PathBuf], for_folders: &[PathBuf]) -> Result<()> {
    #[cfg(target_os = "linux")]
    return Ok(rules::apply(denied, allowed, for_folders)?);
    #[cfg(not(target_os = "linux"))]
    anyhow::bail!(
        "only Linux has Landlock, so {denied:?}, {allowed:?} and {for_folders:?} cannot be told apart"
    )
}
