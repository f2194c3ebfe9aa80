//! The folder in which sessions and checks start: refusing a bad one, and finding the way from one
//! to another.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use base::exit::Refusal;
use base::{files, text};
use checkpoints::graph::overlap;
use checkpoints::job::Unit;
use checkpoints::problem::{closest, quoted};
use checkpoints::settings::{FILE_NAME, SettingsFile};

use crate::Project;
use crate::staleness::{self, Tolerance};

/// What is wrong with a folder, and the fix.
type Fault = (&'static str, String);

/// Refuses settings whose `workdir` would start a command outside its workspace.
pub fn require_inside(file: &SettingsFile) -> Result<(), Refusal> {
    let folder = file.settings.workdir_for(None);
    fault_of_form(&folder).map_or(Ok(()), |fault| Err(refusal(&name_of(file), &folder, fault)))
}

/// The faults of the settings' `workdir`, and of those of these units.
pub fn problems(project: &Project, units: &[&Unit]) -> Vec<Refusal> {
    let job = project.file.source_path().display();
    let own = units.iter().filter(|unit| unit.workdir.is_some());
    let mut refusals = Vec::new();
    let mut seen = BTreeSet::new();
    for unit in [None].into_iter().chain(own.map(|unit| Some(*unit))) {
        let folder = project.settings.workdir_for(unit);
        // Later work may have removed a finished unit's folder.
        let is_needed = unit.is_none_or(|unit| !unit.status.is_terminal());
        let mut fault = fault_of_form(&folder);
        if fault.is_none() && is_needed && seen.insert(folder.clone()) {
            fault = fault_of_place(project, units, &folder);
        }
        let place = match unit {
            Some(unit) => format!("{job}: unit {}", unit.id),
            None => name_of(&project.settings_file),
        };
        refusals.extend(fault.map(|fault| refusal(&place, &folder, fault)));
    }
    refusals
}

fn name_of(file: &SettingsFile) -> String {
    let path = file.path.as_deref().unwrap_or(Path::new(FILE_NAME));
    path.display().to_string()
}

fn refusal(place: &str, folder: &Path, (what, fix): Fault) -> Refusal {
    let folder = quoted(&folder.to_string_lossy());
    Refusal::bad_input(format!("{place}: workdir: {folder} {what}"), fix)
}

fn is_root(folder: &Path) -> bool {
    folder.as_os_str().is_empty()
}

fn fault_of_form(folder: &Path) -> Option<Fault> {
    let has_nul = folder.to_string_lossy().contains('\0');
    let is_inside = is_root(folder) || (files::stays_inside(folder) && !has_nul);
    let fix = r#"give it from the repository's root and without "..", such as "packages/api""#;
    (!is_inside).then(|| ("is not a path inside the repository", fix.into()))
}

fn fault_of_place(project: &Project, units: &[&Unit], folder: &Path) -> Option<Fault> {
    let repo = &project.repo;
    if is_root(folder) {
        return None;
    } else if !can_be_made(&repo.root, folder) {
        let fix = "name a folder, by its own path";
        return Some(("is a file or a link, or lies below one", fix.into()));
    }
    let name = folder.to_string_lossy();
    let all = units.iter().copied().chain(&project.job.units);
    let mut touched = all.flat_map(|unit| unit.touches.iter().flatten());
    if is_tracked(project, folder) || touched.any(|path| overlap(path, &name)) {
        return None;
    } else if repo.root.join(folder).exists() {
        let fix = "commit its files, since workspaces hold only those that git tracks";
        return Some(("holds no tracked file", fix.into()));
    }
    let files = repo.tracked_under(Path::new(".")).unwrap_or_default();
    let folders = files.iter().flat_map(|file| file.ancestors().skip(1));
    let folders: BTreeSet<&str> = folders.filter_map(Path::to_str).collect();
    let ends_so = folders.iter().find(|it| Path::new(it).ends_with(folder));
    let fix = match ends_so.copied().or_else(|| closest(&name, folders.clone())) {
        Some(meant) => format!("did you mean {}?", quoted(meant)),
        None => "give it from the repository's root. If a unit is to make it, name it in that \
                 unit's `touches`"
            .into(),
    };
    Some(("does not exist", fix))
}

/// In the checkout, in a submodule, or on the job's branch.
fn is_tracked(project: &Project, folder: &Path) -> bool {
    let repo = &project.repo;
    let in_index = repo.tracked_under(folder).unwrap_or_default();
    if !in_index.is_empty() {
        return true;
    }
    // A job with no branch to work on is refused for that.
    let Ok((_, tip, _)) = staleness::branch(project, &project.job, &Tolerance::default()) else {
        return true;
    };
    let entry = |path: &Path| repo.objects.entry(tip, path).ok().flatten();
    entry(folder).is_some_and(|it| it.is_folder())
        || folder
            .ancestors()
            .flat_map(entry)
            .any(|it| it.is_submodule())
}

/// Whether `top` has this folder, with no link on the way.
pub fn is_in(top: &Path, folder: &Path) -> bool {
    fault_of_form(folder).is_none() && files::is_real_folder_in(top, folder)
}

/// Whether no file or link in `top` stands in the folder's way.
pub fn can_be_made(top: &Path, folder: &Path) -> bool {
    let exists = |part: &&Path| top.join(part).symlink_metadata().is_ok();
    let nearest = folder.ancestors().find(exists);
    fault_of_form(folder).is_none() && nearest.is_some_and(|part| is_in(top, part))
}

/// `path` as it is named from the folder `start`. Both are given from the repository's root.
pub fn relative(path: &Path, start: &Path) -> PathBuf {
    let shared = path.iter().zip(start).take_while(|(a, b)| a == b).count();
    let up = start.iter().skip(shared).map(|_| "..".as_ref());
    up.chain(path.iter().skip(shared)).collect()
}

/// A command for the folder `start` that runs `command` in `folder`.
pub fn command_from(start: &Path, folder: &Path, command: &str) -> String {
    if start == folder {
        return command.to_owned();
    }
    // Without the dot, `cd` would search `CDPATH`, or take a name for a flag.
    let way = Path::new(".").join(relative(folder, start));
    let way = text::shell_word(&way.to_string_lossy());
    format!("cd {way} && sh -c {}", text::shell_word(command))
}
