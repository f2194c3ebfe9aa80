//! How this program is installed, and so by what name a host can start it.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use base::exit::Refusal;
use executors::process::find_program;

fn this() -> std::io::Result<PathBuf> {
    env::current_exe()?.canonicalize()
}

pub(crate) fn is_this_program(path: &Path) -> bool {
    this().is_ok_and(|this| path.canonicalize().is_ok_and(|path| path == this))
}

fn virtualenv_of(program: &Path) -> Option<&Path> {
    let folder = program.ancestors().nth(2)?;
    folder.join("pyvenv.cfg").is_file().then_some(folder)
}

/// Whether `uvx` or `pipx run` has put the program in a virtualenv in its cache.
fn is_in_cache(program: &Path) -> bool {
    let mut above =
        (virtualenv_of(program).into_iter()).flat_map(|it| it.ancestors().skip(1).take(2));
    above.any(|folder| folder.join("CACHEDIR.TAG").is_file())
}

/// The user's own PATH, if `uvx` has put its virtualenv in front. That has an empty Python, which
/// checks and agents would get in place of the project's.
pub fn path_before_uvx() -> Option<OsString> {
    let path = env::var_os("PATH")?;
    let mut folders = env::split_paths(&path);
    let first = folders.next()?.canonicalize().ok()?;
    let this = this().ok()?;
    (this.parent() == Some(&first) && is_in_cache(&this)).then(|| env::join_paths(folders).ok())?
}

/// The bare name where that finds this program, so that the entry works for a whole team.
pub(crate) fn command() -> Result<String> {
    let this = this()?;
    if is_in_cache(&this) {
        bail!(Refusal::bad_input(
            format!(
                "{} is in a cache, where a host may not find it later",
                this.display()
            ),
            "install the driver with `uv tool install` or `pipx install`, and run this again"
        ));
    }
    // A virtualenv is on the PATH only in the shell that has activated it.
    let is_lasting = |found: PathBuf| is_this_program(&found) && virtualenv_of(&found).is_none();
    if find_program("driver").is_some_and(is_lasting) {
        return Ok("driver".into());
    }
    let path = this.to_str();
    Ok(path
        .context("this program's path is not UTF-8; put it on the PATH")?
        .into())
}
