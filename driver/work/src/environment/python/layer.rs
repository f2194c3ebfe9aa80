//! Writing a workspace's virtualenv. `python -m venv` would take far longer than these few files.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use base::files;
use base::text::shell_word;
use repo::workspace::Workspace;
use serde_json::json;

use super::{CONFIG, Interpreter, Python};
use crate::environment::disk;
use crate::environment::node::copy_folder;
use crate::environment::redirect::Redirect;
use crate::environment::search_paths::write_launcher;

/// Python reads these files in the order of their names, so what is installed later comes first.
const PATH_FILE: &str = "zzz-driver.pth";
/// How installers start a script whose interpreter's path is too long or odd for `#!`.
const SHELL_HEADER: &str = "#!/bin/sh\n'''exec' ";
const LONGEST_SHEBANG: usize = 120;

impl Python {
    pub fn make_layer(&self, workspace: &Workspace, redirect: &Redirect) -> Result<()> {
        let layer = self.layer(workspace);
        let interpreter = &self.interpreter;
        let library = layer.join(&interpreter.library);
        files::make_folder(&library)?;
        disk::link(Path::new("lib"), &layer.join("lib64"))?;
        let config = format!(
            "home = {}\ninclude-system-site-packages = false\nversion = {}\n",
            interpreter.home()?.display(),
            interpreter.version
        );
        files::write(&layer.join(CONFIG), config)?;
        // The user's packages are still read from the user's virtualenv, so only checkout paths are
        // redirected here.
        let to_workspace = Redirect::new(redirect.checkout, redirect.workspace);
        self.write_packages(&library, &to_workspace)?;
        self.write_programs(&layer, redirect)
    }

    /// Python ignores the `.pth` files of a folder that is only on `sys.path`, so the layer's own
    /// `.pth` file repeats what the user's do.
    fn write_packages(&self, library: &Path, redirect: &Redirect) -> Result<()> {
        let mut projects = Vec::new();
        let mut others = Vec::new();
        let mut code = Vec::new();
        for site in &self.sites {
            others.push(site.folder.clone());
            let moved = |it: &PathBuf| redirect.path(it).unwrap_or_else(|| it.clone());
            projects.extend(site.copied_from.iter().map(moved));
            for name in &site.links {
                if let Some(target) = redirect.path(&site.folder.join(name)) {
                    disk::link(&target, &files::make_room(library, name)?)?;
                }
            }
            for file in &site.path_files {
                let mut is_moved = !file.finders.is_empty();
                for path in &file.paths {
                    match self.moved_entry(path, library, redirect)? {
                        Some(moved) => {
                            is_moved = true;
                            projects.push(moved);
                        }
                        None => others.push(path.clone()),
                    }
                }
                for (name, text) in &file.finders {
                    files::write(&library.join(name), redirect.text(text))?;
                }
                let lines: Vec<String> = file.code.iter().map(|it| redirect.text(it)).collect();
                if is_moved || lines != file.code {
                    code.extend(lines);
                } else if !lines.is_empty() {
                    // Such a line may look for its package beside its own file.
                    let arguments = json!([site.folder.to_string_lossy(), file.name]);
                    code.push(format!("import site; site.addpackage(*{arguments}, None)"));
                }
            }
        }
        let paths = projects.iter().chain(&others);
        let lines: Vec<String> = (paths.map(|it| it.display().to_string()).chain(code)).collect();
        files::write(&library.join(PATH_FILE), lines.join("\n") + "\n")
    }

    /// What takes the place of a folder that a `.pth` file names.
    fn moved_entry(
        &self,
        path: &Path,
        library: &Path,
        redirect: &Redirect,
    ) -> Result<Option<PathBuf>> {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let name = real.file_name().unwrap_or_default();
        let Some(moved) = redirect.path(path) else {
            return Ok(None);
        };
        if self.interpreter.is_virtualenv() && real.starts_with(&self.interpreter.prefix) {
            return Ok(None);
        }
        // The strict mode of setuptools installs an ignored folder of links to the sources.
        if name.to_string_lossy().starts_with("__editable__.") && real.is_dir() {
            copy_folder(&real, &library.join(name), redirect)?;
            return Ok(Some(library.join(name)));
        }
        Ok(Some(moved))
    }

    fn write_programs(&self, layer: &Path, redirect: &Redirect) -> Result<()> {
        let interpreter = &self.interpreter;
        let bin = layer.join("bin");
        files::make_folder(&bin)?;
        for name in &interpreter.names {
            disk::link(&interpreter.executable.canonicalize()?, &bin.join(name))?;
        }
        let activate = format!(
            "export VIRTUAL_ENV={}\nexport PATH=\"$VIRTUAL_ENV/bin:$PATH\"\ndeactivate() {{ :; }}\n",
            shell_word(&layer.to_string_lossy())
        );
        files::write(&bin.join("activate"), activate)?;
        let header = header_for(&bin.join("python").to_string_lossy());
        let free_place = |program: &Path| {
            let place = bin.join(program.file_name()?);
            place.symlink_metadata().is_err().then_some(place)
        };
        for script in &self.scripts {
            if let Some(place) = free_place(script)
                && let Ok(text) = fs::read_to_string(script)
                && let Some((_, body)) = split_header(&text)
            {
                disk::write_program(&place, format!("{header}{}", redirect.text(body)))?;
            }
        }
        if !interpreter.is_virtualenv() {
            return Ok(());
        }
        // The programs are not linked, since an installer might write through a link to the user's
        // program.
        let users_bin = interpreter.prefix.join("bin");
        for name in disk::names_in(&users_bin) {
            let program = executors::process::find_program(users_bin.join(&name));
            if let Some((program, place)) = program.zip(free_place(&name)) {
                write_launcher(&place, &program)?;
            }
        }
        Ok(())
    }
}

fn header_for(python: &str) -> String {
    if python.len() <= LONGEST_SHEBANG && !python.contains(char::is_whitespace) {
        return format!("#!{python}\n");
    }
    let python = shell_word(python);
    format!("{SHELL_HEADER}{python} \"$0\" \"$@\"\n' '''\n")
}

/// The interpreter that a script names, and the rest of its text.
fn split_header(script: &str) -> Option<(String, &str)> {
    if let Some(rest) = script.strip_prefix(SHELL_HEADER) {
        let (line, rest) = rest.split_once('\n')?;
        let program = shlex::split(line)?.into_iter().next()?;
        return Some((program, rest.split_once('\n')?.1));
    }
    let (line, rest) = script.strip_prefix("#!")?.split_once('\n')?;
    Some((line.split(" -").next()?.trim().to_owned(), rest))
}

/// The programs that would start the user's interpreter, whatever the `PATH` says.
pub fn scripts_of(interpreter: &Interpreter) -> Vec<PathBuf> {
    let real = interpreter.executable.canonicalize().ok();
    let starts_it = |script: &PathBuf| {
        let mut start = Vec::new();
        let mut file = File::open(script).ok()?.take(1024);
        file.read_to_end(&mut start).ok()?;
        let (program, _) = split_header(&String::from_utf8_lossy(&start))?;
        // uv's relocatable scripts start the `python` beside them.
        let is_beside = program.starts_with("$(dirname");
        let program = Path::new(&program);
        let is_same = || {
            let folder = program.parent().and_then(|it| it.canonicalize().ok());
            folder.is_some_and(|folder| interpreter.scripts.contains(&folder))
                && program.canonicalize().ok() == real
        };
        Some(is_beside || is_same())
    };
    let programs = |folder: &PathBuf| {
        let names = disk::names_in(folder).into_iter();
        names.map(|name| folder.join(name)).collect::<Vec<_>>()
    };
    (interpreter.scripts.iter().flat_map(programs))
        .filter(|script| script.is_file() && starts_it(script) == Some(true))
        .collect()
}
