//! A PATH on which no agent CLI can be found.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::project_root;
use crate::tools::on_path;

const PROGRAMS: &str = "\
    [ awk base64 basename bash cat chmod chown cksum cmp comm cp cut date dd df diff dirname du echo \
    env expr false find flock getconf grep gzip head hostname id kill ln ls mkdir mkfifo mktemp \
    mv nice nohup od paste printenv printf ps pwd readlink realpath rm rmdir sed seq setsid sh \
    sha256sum sleep sort stat stty sync tail tar tee test timeout touch tr true truncate tty \
    uname uniq wc which whoami xargs yes \
    git git-lfs git-receive-pack git-upload-pack ssh-keygen \
    bwrap chromium make ninja node python3 ruby tmux";

/// A folder of links to ordinary programs, to use as the whole PATH of what a test starts.
pub fn sealed_path() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = project_root().join("target/sealed-path");
        fs::create_dir_all(&folder).expect("target/ is writable");
        for name in PROGRAMS.split_whitespace() {
            link(name, &folder.join(name));
        }
        folder
    });
    &FOLDER
}

fn link(name: &str, link: &Path) {
    if link.exists() {
        return;
    }
    let Some(target) = locate(name) else { return };
    if fs::read_link(link).is_ok_and(|old| !old.exists()) {
        // Its program has moved. Another test may be mending it too.
        fs::remove_file(link).ok();
    }
    if let Err(error) = symlink(target, link) {
        assert_eq!(error.kind(), ErrorKind::AlreadyExists, "linking {name}");
    }
}

/// Interpreters are asked where they are: a version manager's shim needs the user's environment.
fn locate(name: &str) -> Option<PathBuf> {
    let ask = match name {
        "python3" => ["-c", "import sys; print(sys.executable)"],
        "node" => ["-p", "process.execPath"],
        "ruby" => ["-e", "puts RbConfig.ruby"],
        _ => return on_path(name),
    };
    let output = Command::new(name).args(ask).output().ok()?;
    let path = PathBuf::from(String::from_utf8(output.stdout).ok()?.trim_end());
    path.is_file().then_some(path)
}
