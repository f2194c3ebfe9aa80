//! What a check's units, and those before them, say that they will do.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use checkpoints::job::{Unit, Work};
use job::{Project, protect};

pub struct Intent {
    /// The units' text and the job's goal, as [`folded`] gives them.
    text: String,
    touches: Vec<String>,
    /// One of the units' dependencies runs a command, which may do more than its text says.
    waits_for_a_command: bool,
}

impl Intent {
    pub fn of(project: &Project, own: &[&Unit]) -> Self {
        let all = &project.job.units;
        let awaited = awaited(all, own);
        // One at a time, units run in the plan's order even with no `depends_on`.
        let own_ids: HashSet<&str> = own.iter().map(|unit| &*unit.id).collect();
        let last = all.iter().rposition(|unit| own_ids.contains(&*unit.id));
        let listed_before = all[..last.unwrap_or(0)].iter();
        let listed_before = listed_before.filter(|unit| !unit.status.is_terminal());
        let mut text = project.job.goal.clone();
        let mut touches = Vec::new();
        for unit in listed_before.chain(awaited.iter().chain(own).copied()) {
            let brief = project.file.brief(&project.repo.root, unit).ok().flatten();
            let source = unit.code.as_ref().map(|code| &code.source);
            let words = [brief.as_ref(), unit.run.as_ref(), source].into_iter();
            let touched = unit.touches.iter().flatten();
            touches.extend(touched.clone().cloned());
            for part in words
                .flatten()
                .chain([&unit.id, &unit.title])
                .chain(touched)
            {
                text.push('\n');
                text += part;
            }
        }
        Self {
            text: folded(&text),
            touches,
            waits_for_a_command: awaited.iter().any(|unit| unit.work() != Work::Agent),
        }
    }

    pub fn names(&self, name: &str) -> bool {
        has_word(&self.text, &folded(name))
    }

    /// Whether the units mention the file: by its name, its name without the extension, or a glob
    /// in `touches`.
    pub fn names_file(&self, path: &Path) -> bool {
        let stem = path.file_stem().filter(|stem| stem.len() > 2);
        let mut names = path.file_name().into_iter().chain(stem);
        names.any(|name| self.names(&name.to_string_lossy()))
            || protect::matches(&protect::glob_set(&self.touches), path)
    }

    /// Whether a word of the units' text starts with one of the space-separated `starts`.
    pub fn speaks_of(&self, starts: &str) -> bool {
        let mut words = self.text.split(|c: char| !c.is_alphanumeric());
        words.any(|word| starts.split(' ').any(|start| word.starts_with(start)))
    }

    pub fn may_install(&self) -> bool {
        self.waits_for_a_command || self.speaks_of("install")
    }
}

/// The unfinished units that `own` depend on, at any depth.
fn awaited<'a>(all: &'a [Unit], own: &[&Unit]) -> Vec<&'a Unit> {
    let open = all.iter().filter(|unit| !unit.status.is_terminal());
    let mut unseen: HashMap<&str, &Unit> = open.map(|unit| (&*unit.id, unit)).collect();
    let mut pending: Vec<&String> = own.iter().flat_map(|unit| &unit.depends_on).collect();
    let mut found = Vec::new();
    while let Some(id) = pending.pop() {
        if let Some(unit) = unseen.remove(id.as_str()) {
            pending.extend(&unit.depends_on);
            found.push(unit);
        }
    }
    found
}

/// Packages and modules spell one name with either a hyphen or an underscore.
pub fn folded(text: &str) -> String {
    text.to_lowercase().replace('-', "_")
}

pub fn has_word(text: &str, word: &str) -> bool {
    text.match_indices(word).any(|(at, _)| {
        !text[..at].ends_with(char::is_alphanumeric)
            && !text[at + word.len()..].starts_with(char::is_alphanumeric)
    })
}
