//! Container images made of this machine's own programs, so that tests pull nothing.
//! Use as `let Some(image) = images::busybox() else { return };`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::{claude, missing, program, project_root};

/// The address of the engine, for the `DOCKER_HOST` of a command with a cleared environment.
pub fn engine() -> Option<&'static str> {
    static HOST: LazyLock<Option<String>> = LazyLock::new(|| {
        try_docker(&["version"])?;
        try_docker(&["context", "inspect", "-f", "{{.Endpoints.docker.Host}}"])
    });
    HOST.as_deref().or_else(|| missing("a Docker engine"))
}

/// What `docker` prints, trimmed. Fails the test if it fails.
#[track_caller]
pub fn docker(args: &[&str]) -> String {
    output(Command::new("docker").args(args))
}

fn try_docker(args: &[&str]) -> Option<String> {
    let output = Command::new("docker").args(args).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    output.status.success().then_some(text)
}

/// A static `/bin/sh` and no other file.
pub fn only_sh() -> Option<String> {
    let image = Recipe::default().program("/bin/sh", &program("busybox")?);
    image.build("sh")
}

/// BusyBox, with an entrypoint that would fail every command if it were used.
pub fn busybox() -> Option<String> {
    let image = Recipe::busybox()?.change(r#"ENTRYPOINT ["/bin/false"]"#);
    image.build("busybox")
}

/// BusyBox and git.
pub fn git() -> Option<String> {
    Recipe::git()?.build("git")
}

/// BusyBox, git, bash and the tests' own copy of Claude Code.
pub fn claude_code() -> Option<String> {
    let image = Recipe::git()?.program("/bin/bash", &program("bash")?);
    image.program("/bin/claude", &claude()?).build("claude")
}

/// A minimal Debian, with a working apt. Making one takes root, so one that was pulled will do.
pub fn debian() -> Option<String> {
    const PULLED: &str = "debian:trixie-slim";
    // As in that image. It makes every later `apt-get install` quicker.
    const SLIM: &str = "force-unsafe-io\npath-exclude /usr/share/doc/*\n\
        path-exclude /usr/share/locale/*\npath-exclude /usr/share/man/*/*\n";
    if exists(PULLED) {
        return Some(PULLED.to_owned());
    }
    let debootstrap = program("debootstrap")?;
    if output(Command::new("id").arg("-u")) != "0" {
        return missing(&format!("root, or the image {PULLED},"));
    }
    // pip must trust what this machine trusts, or it fails behind an inspecting proxy.
    let trusted = fs::read("/etc/ssl/certs/ca-certificates.crt").unwrap_or_default();
    let changes = ["ENV PIP_CERT=/etc/trusted.crt".to_owned()];
    cached("debian", (&trusted, SLIM), &changes, |root| {
        fs::create_dir_all(root.join("etc/dpkg/dpkg.cfg.d"))?;
        fs::write(root.join("etc/dpkg/dpkg.cfg.d/slim"), SLIM)?;
        // Its mounts go with the namespace, even if it is killed.
        let mut command = Command::new("unshare");
        command.arg("--mount").arg(debootstrap);
        output(command.args(["--variant=minbase", "trixie"]).arg(root));
        for spent in ["var/cache/apt", "var/lib/apt/lists", "usr/share/locale"] {
            fs::remove_dir_all(root.join(spent))?;
        }
        fs::write(root.join("etc/trusted.crt"), &trusted)
    })
}

/// The content of an image.
#[derive(Default, Hash)]
pub struct Recipe {
    entries: BTreeMap<PathBuf, Entry>,
    changes: Vec<String>,
}

#[derive(Hash)]
enum Entry {
    /// Its size and time stand for its content.
    Copy(PathBuf, u64, Option<std::time::SystemTime>),
    Link(&'static str),
    Text(&'static str),
}

impl Recipe {
    pub fn busybox() -> Option<Self> {
        let busybox = program("busybox")?;
        let mut recipe = Self::default();
        for applet in output(Command::new(&busybox).arg("--list")).lines() {
            let path = Path::new("/bin").join(applet);
            recipe.entries.insert(path, Entry::Link("busybox"));
        }
        let passwd = Entry::Text("root:x:0:0:root:/root:/bin/sh\n");
        recipe.entries.insert("/etc/passwd".into(), passwd);
        Some(recipe.program("/bin/busybox", &busybox))
    }

    pub fn git() -> Option<Self> {
        // The `git` on the PATH may be a wrapper.
        let programs = output(Command::new(program("git")?).arg("--exec-path"));
        Some(Self::busybox()?.program("/bin/git", &Path::new(&programs).join("git")))
    }

    /// Adds a program, and the libraries that it loads.
    #[must_use]
    pub fn program(mut self, inside: &str, source: &Path) -> Self {
        let listing = Command::new("ldd").arg(source).output().expect("ldd runs");
        let listing = String::from_utf8_lossy(&listing.stdout);
        let libraries = listing.split_whitespace().filter(|it| it.starts_with('/'));
        let libraries = libraries.map(|library| (library, Path::new(library)));
        for (inside, source) in libraries.chain([(inside, source)]) {
            let metadata = fs::metadata(source).expect("the file exists");
            let entry = Entry::Copy(source.to_owned(), metadata.len(), metadata.modified().ok());
            self.entries.insert(inside.into(), entry);
        }
        self
    }

    /// Adds a Dockerfile instruction, such as `ENV A=b`.
    #[must_use]
    pub fn change(mut self, instruction: &str) -> Self {
        self.changes.push(instruction.to_owned());
        self
    }

    /// Adds an executable script.
    #[must_use]
    pub fn script(mut self, inside: &str, text: &'static str) -> Self {
        self.entries.insert(inside.into(), Entry::Text(text));
        self
    }

    /// Makes the image unless the engine has it, and returns its name.
    pub fn build(self, name: &str) -> Option<String> {
        cached(name, &self, &self.changes, |root| self.lay_out(root))
    }

    fn lay_out(&self, root: &Path) -> io::Result<()> {
        for (inside, entry) in &self.entries {
            let path = root.join(inside.strip_prefix("/").unwrap_or(inside));
            fs::create_dir_all(path.parent().unwrap_or(root))?;
            match entry {
                Entry::Copy(source, ..) => drop(fs::copy(source, path)?),
                Entry::Link(target) => symlink(target, path)?,
                Entry::Text(text) => {
                    fs::write(&path, text)?;
                    fs::set_permissions(path, fs::Permissions::from_mode(0o755))?;
                }
            }
        }
        Ok(())
    }
}

/// The image that `lay_out` fills a folder for, made once for each `key`.
fn cached(
    name: &str,
    key: impl Hash,
    changes: &[String],
    lay_out: impl FnOnce(&Path) -> io::Result<()>,
) -> Option<String> {
    engine()?;
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    let image = format!("driver-test-{name}:{:016x}", hasher.finish());
    let _turn = take_turn(name);
    if !exists(&image) {
        let root = project_root().join("target/test-images").join(name);
        fs::remove_dir_all(&root).ok();
        lay_out(&root).expect("the image's files are laid out");
        import(&root, changes, &image);
        fs::remove_dir_all(&root).ok();
    }
    Some(image)
}

/// Keeps other tests from making the image `name` until the file is dropped.
pub fn take_turn(name: &str) -> File {
    let folder = project_root().join("target/test-images");
    fs::create_dir_all(&folder).expect("target/ is writable");
    let turn = File::create(folder.join(format!("{name}.lock"))).expect("target/ is writable");
    turn.lock().expect("files can be locked");
    turn
}

fn exists(image: &str) -> bool {
    try_docker(&["image", "inspect", image]).is_some()
}

fn import(root: &Path, changes: &[String], image: &str) {
    let mut tar = Command::new("tar")
        .args(["--create", "--owner=0", "--group=0", "--mode=a+rX", "."])
        .current_dir(root)
        .stdout(Stdio::piped())
        .spawn()
        .expect("tar runs");
    let mut import = Command::new("docker");
    import.arg("import");
    for change in changes {
        import.args(["--change", change]);
    }
    let archive = tar.stdout.take().expect("it was piped");
    output(import.args(["-", image]).stdin(archive));
    assert!(tar.wait().is_ok_and(|status| status.success()));
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().expect("the program starts");
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{command:?}:\n{stdout}{stderr}");
    stdout.trim().to_owned()
}
