//! Explaining a missing program, module or file: whether a unit may be meant to create it, and
//! otherwise which setting provides it.

use std::fs;
use std::path::{Path, PathBuf};

use base::{pattern, text};
use guard::scripts::commands_of;

use crate::case::Certainty::{Certain, Likely, Possible};
use crate::case::{Case, Certainty, Obstacle};
use crate::needs::{self, Caller, Need};
use crate::survey::{Lack, name_of};

impl Case<'_> {
    /// The obstacle that an unmet need is. `None` if the check fails only because the work is not
    /// done yet.
    pub(crate) fn without(&self, need: &Need) -> Option<Obstacle> {
        match need {
            Need::Program(name, caller) => self.without_program(name, caller),
            Need::Module { name, .. } => self.without_module(name),
            Need::File { path, is_code } => match self.survey.lack(path) {
                Some(lack) => {
                    let mut obstacle = self.without_file(path, &lack);
                    // If the check only asks for an untracked file, that file may be the user's
                    // draft of the work.
                    if lack == Lack::Untracked && !is_code && commands_of(self.line).len() == 1 {
                        obstacle.certainty = Possible;
                    }
                    Some(obstacle)
                }
                None if *is_code => self.in_another_folder(path),
                None => None,
            },
            Need::Manifest(folder, name) => self.without_manifest(folder, name),
        }
    }

    pub(crate) fn without_program(&self, name: &str, caller: &Caller) -> Option<Obstacle> {
        if pattern!(r"^(\[\[|source|pushd|popd|declare|shopt)$").is_match(name) {
            let cause = format!("it runs in `sh`, and only bash knows `{name}`");
            let certainty = if *caller == Caller::Check {
                Certain
            } else {
                Likely
            };
            return Some(Obstacle::new(certainty, cause, "run it with `bash -c '…'`"));
        }
        let is_declared = self.survey.declares(name);
        let is_foreign = is_declared || needs::is_known_program(name);
        let may_arrive = self.may_get_packages()
            || self.finds_programs_in_the_repository()
            || matches!(caller, Caller::Package(_));
        let certainty = match (is_foreign, self.intent().names(name)) {
            (false, true) if may_arrive => return None,
            (false, true) => Possible,
            _ if is_declared && !self.intent().may_install() => Certain,
            (false, _) if *caller != Caller::Check => Likely,
            _ if may_arrive => Likely,
            _ => Certain,
        };
        let cause = match self.check.sandbox {
            Some(_) => format!("the sandbox's image has no program `{name}`"),
            None => format!("the program `{name}` is not installed, or not on the PATH"),
        };
        let has_it = |folder: &Path| {
            ["bin", ".bin"]
                .iter()
                .any(|it| folder.join(it).join(name).exists())
        };
        Some(Obstacle::new(certainty, cause, self.how_to_get(has_it)))
    }

    /// A module that is not known as a third party's is assumed to be what the unit will write.
    pub(crate) fn without_module(&self, name: &str) -> Option<Obstacle> {
        let is_own = |path: &PathBuf| path.with_extension("").iter().any(|part| part == name);
        let certainty = if self.survey.declares(name) {
            if self.survey.tracked().iter().any(is_own) {
                return None;
            }
            if self.intent().may_install() {
                Likely
            } else {
                Certain
            }
        } else if needs::is_known_module(name) {
            if self.may_get_packages() {
                Likely
            } else {
                Certain
            }
        } else {
            return None;
        };
        let cause = format!("the module `{name}` is not installed");
        let has_it = |folder: &Path| {
            let versions = fs::read_dir(folder.join("lib"))
                .into_iter()
                .flatten()
                .flatten();
            let mut places = versions.map(|it| it.path().join("site-packages").join(name));
            places.any(|it| it.exists() || it.with_extension("py").exists())
        };
        Some(Obstacle::new(certainty, cause, self.how_to_get(has_it)))
    }

    /// `setup` runs again on a unit's change to a manifest, and installs what that adds.
    fn may_get_packages(&self) -> bool {
        self.survey.project.settings.setup.is_some() || self.intent().may_install()
    }

    fn finds_programs_in_the_repository(&self) -> bool {
        let project = &self.survey.project;
        let chosen = project.settings.env.get("PATH").cloned().flatten();
        let path = chosen.map(Into::into).or(std::env::var_os("PATH"));
        let is_inside = |it: PathBuf| it.is_relative() || it.starts_with(&project.repo.root);
        self.line.contains("PATH")
            || std::env::split_paths(&path.unwrap_or_default()).any(is_inside)
    }

    /// The fix for a missing package. `has_it` says whether a virtualenv or a `node_modules` of the
    /// checkout has it.
    fn how_to_get(&self, has_it: impl Fn(&Path) -> bool) -> String {
        let start = self.survey.project.repo.root.join(&self.start);
        let folders = fs::read_dir(start).into_iter().flatten().flatten();
        let mut folders = folders.map(|it| it.path()).filter(|it| has_it(it));
        let is_venv = |folder: &Path| folder.join("pyvenv.cfg").exists();
        if self.check.sandbox.is_none()
            && let Some(folder) = folders.find(|it| is_venv(it) || it.ends_with("node_modules"))
        {
            let name = name_of(&folder);
            return if is_venv(&folder) {
                format!(
                    "your virtualenv {name} has it: run `. {name}/bin/activate` before the driver"
                )
            } else {
                "your node_modules has it: call it through `npx`, or a script of package.json"
                    .into()
            };
        }
        let place = match self.check.sandbox {
            Some(_) => "add it to the sandbox's `image`",
            None => "install it",
        };
        format!(
            "{place}, or have `setup` install it. If a unit is to install it, say so in its brief"
        )
    }

    pub(crate) fn without_file(&self, path: &Path, lack: &Lack) -> Obstacle {
        let shown = path.display();
        let is_named = self.intent().names_file(path);
        let unless_named = |lower| if is_named { lower } else { Certain };
        match lack {
            Lack::Untracked => Obstacle::new(
                unless_named(Possible),
                format!("your checkout has {shown}, which is not committed"),
                "commit it, or name it in the setting `copy`. If a unit is to make it, name it in its brief",
            ),
            Lack::Ignored(top) => {
                let is_folder = self.survey.project.repo.root.join(top).is_dir();
                let name = top.display();
                let fix = if is_build_output(top) {
                    "have the check build it, so that it is made from the unit's code".into()
                } else if is_folder && self.check.sandbox.is_none() {
                    format!(
                        "add \"{name}\" to the setting `share` or `copy`, or have `setup` make it"
                    )
                } else {
                    format!("add \"{name}\" to the setting `copy`, or have `setup` make it")
                };
                // A unit may teach `setup` to make the file, or stop ignoring it.
                let may_arrive = self.intent().names(".gitignore")
                    || (self.survey.may_be_shared(path) && self.intent().may_install());
                Obstacle::new(
                    if may_arrive {
                        Likely
                    } else {
                        unless_named(Likely)
                    },
                    format!("your checkout has {shown}, which git ignores"),
                    fix,
                )
            }
            Lack::Submodule(top) => Obstacle::new(
                if self.intent().speaks_of("submodule") {
                    Likely
                } else {
                    Certain
                },
                format!("the submodule {} is not checked out", top.display()),
                "run `git submodule update --init --recursive`",
            ),
            Lack::Outside => Obstacle::new(
                Certain,
                format!(
                    "{shown} lies outside the repository, and the workspace is at another path"
                ),
                "name it by its full path, or let `confine` use bubblewrap; a sandbox needs it in its image",
            ),
        }
    }

    /// For a script or a test that is not where the check looks for it.
    fn in_another_folder(&self, path: &Path) -> Option<Obstacle> {
        let named = path.strip_prefix(&self.start).ok()?;
        if self.survey.entry(path).is_some() {
            return None;
        }
        let folders = self.survey.folders_with(&self.start, named);
        (!folders.is_empty() && !self.intent().names_file(path))
            .then(|| self.wrong_folder(named, &folders, Possible))
    }

    fn without_manifest(&self, folder: &Path, name: &str) -> Option<Obstacle> {
        let has_it = |it: &Path| {
            let mut names = [name, "go.work"].into_iter();
            names.any(|name| self.survey.entry(&it.join(name)).is_some())
        };
        if folder != self.start || folder.ancestors().any(has_it) {
            return None;
        }
        let folders = self.survey.folders_with(folder, Path::new(name));
        if folders.is_empty() || self.intent().names_file(&folder.join(name)) {
            return None;
        }
        let may_be_new = "workspace monorepo root move top scaffold init bootstrap project crate";
        let certainty = if self.intent().speaks_of(may_be_new) {
            Possible
        } else {
            Certain
        };
        Some(self.wrong_folder(Path::new(name), &folders, certainty))
    }

    fn wrong_folder(&self, file: &Path, folders: &[&Path], certainty: Certainty) -> Obstacle {
        let list = text::list(folders.iter().map(|it| it.display()));
        let cause = format!(
            "{} is not in the folder where it starts, but in {list}",
            file.display()
        );
        let fix = match folders {
            [_] => format!("set `workdir` to \"{list}\""),
            _ => "set `workdir` to one of those".into(),
        };
        Obstacle::new(certainty, cause, fix)
    }
}

pub fn is_build_output(top: &Path) -> bool {
    ["target", "dist", "build", "out"]
        .iter()
        .any(|name| top.ends_with(name))
}
