//! New files that git ignores. An agent's own run of the check sees them and the driver's does
//! not, so a retry must be told.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::files;
use checkpoints::journal::LeftOut;

use super::{Collector, Taken, junk};

const WHY: &str = "git ignores it";
const MOST_NAMED: usize = 20;
/// Enough of an ignored folder's files to tell whether a tool made it.
const MOST_PER_FOLDER: usize = 50;

pub fn is_ignored(file: &LeftOut) -> bool {
    file.why.starts_with(WHY)
}

impl Collector<'_> {
    /// Those of the `ignored` files that may be source, each with the reason and the fix.
    pub(super) fn ignored_files(
        &self,
        taken: &Taken,
        ignored: Vec<PathBuf>,
    ) -> Result<Vec<(PathBuf, String)>> {
        let tree = &self.workspace.tree;
        let given = self.unwanted(taken);
        let is_new = |path: &Path| !given.iter().any(|it| path.starts_with(it));
        let mut found = BTreeSet::new();
        for path in ignored.into_iter().filter(|path| is_new(path)) {
            let inside = files::list(&tree.folder, &path).take(MOST_PER_FOLDER);
            found.extend(inside.map(|(file, _)| file));
            found.extend(tree.folder.join(&path).is_file().then_some(path));
        }
        let sized = Vec::from_iter(found.iter().map(|path| (path.clone(), 0)));
        let junk = self.junk(taken.committed.base).among(&sized)?;
        found.retain(|path| {
            is_new(path)
                && !junk::is_compiled(path)
                && !junk.iter().any(|(it, _)| path.starts_with(it))
        });
        let rules = tree.ignoring_rules(found.iter().take(MOST_NAMED))?;
        let explain = |(path, rule)| {
            let fix = "If the work needs it, write it again and commit it with `git add -f`";
            (path, format!("{WHY}, by the rule `{rule}`. {fix}"))
        };
        Ok(rules.into_iter().map(explain).collect())
    }
}
