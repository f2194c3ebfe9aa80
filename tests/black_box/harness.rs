//! A scratch repository, and the binary run in it with a sealed environment.
//!
//! Agents and checks are shell scripts. `$OUT` is a folder outside the repository in which they
//! can leave marks, and wait for the test's: `await NAME` blocks until `$OUT/NAME` exists.
//! The driver redirects `$ROOT` to the workspace, so a check that means the checkout reads
//! `$DRIVER_TEST_ROOT`, and needs `"confine": false`. For the scripted agent the two are the same.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use tempfile::TempDir;
use test_support::{sealed_path, wait_for, wait_until};

/// Starts every scripted agent: it notes the session, and keeps its prompt.
const AGENT_PRELUDE: &str = r#"
export ROOT="$DRIVER_TEST_ROOT"
echo "$DRIVER_UNIT" >> "$OUT/sessions"
cat > "$OUT/prompt-$(printf %s "$DRIVER_UNIT" | tr / _)-$(grep -cxF -- "$DRIVER_UNIT" "$OUT/sessions")"
say() { printf %s "$1" > "$DRIVER_RESULT"; }
"#;
/// Gives up once the test's folder is gone, so that a failed test leaves nothing running.
const AWAIT: &str =
    "#!/bin/sh\nwhile [ ! -e \"$OUT/$1\" ]; do [ -d \"$OUT\" ] || exit 1; sleep 0.02; done\n";

pub struct Repo {
    scratch: TempDir,
    pub root: PathBuf,
    /// From the root. `job.json` unless a test moves it.
    pub job: String,
    /// Added to the environment of all that is started here.
    pub env: Vec<(String, String)>,
    started: AtomicUsize,
}

impl Repo {
    /// On `main`, with one commit, in a folder with a space in its name.
    pub fn new() -> Self {
        let repo = Self::without_commit();
        repo.write("README.md", "A project.\n").commit("Start");
        repo
    }

    pub fn without_commit() -> Self {
        let scratch = TempDir::with_prefix("driver-").unwrap();
        let root = scratch.path().canonicalize().unwrap().join("my project");
        let repo = Self {
            scratch,
            root,
            job: "job.json".into(),
            env: Vec::new(),
            started: AtomicUsize::new(0),
        };
        for folder in [
            &repo.root,
            &repo.beside("home"),
            &repo.beside("out"),
            &repo.beside("tmp"),
        ] {
            fs::create_dir_all(folder).unwrap();
        }
        fs::write(
            repo.beside("home/.gitconfig"),
            "[user]\nname = Tester\nemail = tester@localhost\n",
        )
        .unwrap();
        repo.program("await", AWAIT);
        repo.git(&["init", "-q", "-b", "main"]);
        repo
    }

    /// A path in the test's folder, outside the repository.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.root.with_file_name(name)
    }

    /// A path in `$OUT`.
    pub fn out(&self, name: &str) -> PathBuf {
        self.beside("out").join(name)
    }

    /// Puts a script on the PATH.
    pub fn program(&self, name: &str, script: &str) {
        write_program(&self.beside("bin").join(name), script);
    }

    /// As on a machine without namespaces.
    pub fn take_bubblewrap_away(&self) {
        self.program(
            "bwrap",
            "#!/bin/sh\necho 'bwrap: No permission' >&2\nexit 1\n",
        );
    }

    pub fn write(&self, path: &str, text: &str) -> &Self {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    pub fn write_script(&self, path: &str, body: &str) -> &Self {
        write_program(&self.root.join(path), &format!("#!/bin/sh\n{body}\n"));
        self
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn has(&self, path: &str) -> bool {
        self.root.join(path).exists()
    }

    /// Commits all that git does not ignore.
    pub fn commit(&self, message: &str) -> &Self {
        self.git(&["add", "-A"]);
        self.git(&["commit", "-q", "-m", message]);
        self
    }

    /// Writes the job, with these units.
    pub fn units(&self, units: Value) -> &Self {
        self.write_job(
            &json!({"job": {"id": "night", "goal": "Finish the work"}, "plan": {"units": units}}),
        )
    }

    pub fn write_job(&self, job: &Value) -> &Self {
        // Renamed into place, as editors do.
        let draft = format!("{}.draft.tmp", self.job);
        self.write(&draft, &format!("{job:#}\n"));
        fs::rename(self.root.join(draft), self.root.join(&self.job)).unwrap();
        self
    }

    pub fn edit_job(&self, edit: impl FnOnce(&mut Value)) -> &Self {
        let mut job = self.checkpoint();
        edit(&mut job);
        self.write_job(&job)
    }

    /// Adds these keys to `driver.json`.
    pub fn settings(&self, keys: Value) -> &Self {
        let mut all = if self.has("driver.json") {
            serde_json::from_str(&self.read("driver.json")).unwrap()
        } else {
            json!({})
        };
        keys.as_object()
            .unwrap()
            .iter()
            .for_each(|(key, value)| all[key] = value.clone());
        self.write("driver.json", &format!("{all:#}\n"))
    }

    /// Makes a shell script the agent. `say JSON` writes its result. One that names `$ROOT` plays the
    /// user, or a session on a machine that cannot confine it, and so is left unconfined.
    pub fn agent(&self, script: &str) -> &Self {
        if script.contains("$ROOT") {
            self.settings(json!({"confine": false}));
        }
        self.program("agent", &format!("#!/bin/sh\n{AGENT_PRELUDE}\n{script}\n"));
        self.settings(json!({"agent": {"command": "exec agent"}}))
    }

    /// Any program, in the repository, with a cleared environment.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .current_dir(&self.root)
            .env_clear()
            .stdin(Stdio::null());
        command.env(
            "PATH",
            std::env::join_paths([&self.beside("bin"), sealed_path()]).unwrap(),
        );
        command.envs(
            [
                ("HOME", "home"),
                ("DRIVER_HOME", "state"),
                ("OUT", "out"),
                ("TMPDIR", "tmp"),
            ]
            .map(|(name, folder)| (name, self.beside(folder))),
        );
        command.envs([
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("LANG", "C.UTF-8"),
            ("DRIVER", env!("CARGO_BIN_EXE_driver")),
        ]);
        command
            .env("ROOT", &self.root)
            .env("DRIVER_TEST_ROOT", &self.root)
            .envs(self.env.iter().cloned());
        command
    }

    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        self.start(self.command("git").args(args))
            .wait()
            .exits(0)
            .stdout
            .trim_end()
            .to_owned()
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.start(self.command("sh").args(["-ec", script]))
            .wait()
            .exits(0)
            .stdout
            .trim_end()
            .to_owned()
    }

    pub fn driver_command(&self, args: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_driver"));
        command.args(args);
        command
    }

    /// Its output goes to files, which a process that outlives it cannot hold us up with.
    pub fn start(&self, command: &mut Command) -> Running {
        let number = self.started.fetch_add(1, Ordering::Relaxed);
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|name| self.scratch.path().join(format!("{name}-{number}")));
        let child = command
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap())
            .spawn()
            .unwrap();
        Running {
            child,
            stdout,
            stderr,
        }
    }

    pub fn driver(&self, args: &[&str]) -> Output {
        self.start(&mut self.driver_command(args)).wait()
    }

    /// `driver run JOB FLAGS`, in the background.
    pub fn spawn(&self, flags: &[&str]) -> Running {
        self.start(self.driver_command(&["run", &self.job]).args(flags))
    }

    pub fn run(&self, flags: &[&str]) -> Output {
        self.spawn(flags).wait()
    }

    pub fn status(&self) -> Value {
        self.driver(&["status", &self.job, "--json"])
            .exits(0)
            .json()
    }

    pub fn checkpoint(&self) -> Value {
        serde_json::from_str(&self.read(&self.job)).unwrap()
    }

    #[track_caller]
    pub fn unit(&self, id: &str) -> Value {
        let job = self.checkpoint();
        let found = job["plan"]["units"]
            .as_array()
            .unwrap()
            .iter()
            .find(|unit| unit["id"] == id);
        found
            .unwrap_or_else(|| panic!("no unit {id} in {job:#}"))
            .clone()
    }

    /// Each unit's status, in the plan's order.
    pub fn statuses(&self) -> Vec<String> {
        let job = self.checkpoint();
        job["plan"]["units"]
            .as_array()
            .unwrap()
            .iter()
            .map(|unit| unit["status"].as_str().unwrap_or("todo").to_owned())
            .collect()
    }

    /// The ledger's accounting lines.
    pub fn ledger(&self) -> Vec<Value> {
        let text = fs::read_to_string(self.root.join(format!("{}.log.jsonl", self.job)))
            .unwrap_or_default();
        text.lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|line| line.get("event").is_none())
            .collect()
    }

    /// The units of the scripted agent's sessions, in the order in which they started.
    pub fn sessions(&self) -> Vec<String> {
        self.marks("sessions")
    }

    /// The lines of a file in `$OUT`.
    pub fn marks(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.out(name))
            .unwrap_or_default()
            .lines()
            .map(String::from)
            .collect()
    }

    /// The prompt of the unit's `number`th session, from 1.
    #[track_caller]
    pub fn prompt(&self, unit: &str, number: usize) -> String {
        fs::read_to_string(self.out(&format!("prompt-{unit}-{number}"))).unwrap()
    }

    /// Lets scripts that `await NAME` go on.
    pub fn release(&self, name: &str) {
        fs::write(self.out(name), "").unwrap();
    }

    /// Waits until a script has made `$OUT/NAME`.
    #[track_caller]
    pub fn await_mark(&self, name: &str) {
        wait_until(name, || self.out(name).exists());
    }

    pub fn head(&self) -> String {
        self.git(&["rev-parse", "main"])
    }

    /// The units whose trailers are on `branch`, oldest first.
    pub fn landed(&self, branch: &str) -> Vec<String> {
        let log = self.git(&[
            "log",
            "--reverse",
            "--format=%(trailers:key=Driver-Unit,valueonly)",
            branch,
        ]);
        log.lines()
            .filter(|line| !line.is_empty())
            .map(String::from)
            .collect()
    }

    /// The folder with the job's journal and logs.
    pub fn state(&self) -> PathBuf {
        fs::read_dir(self.root.join(".git/driver"))
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path()
    }
}

impl Drop for Repo {
    /// Sessions outlive a killed driver, and must not outlive the test.
    fn drop(&mut self) {
        if self.has(".git/driver") {
            let _ = self
                .driver_command(&["stop", &self.job])
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status();
        }
    }
}

/// Through a child, since a file that this process has open for writing cannot be run by the
/// children of its other threads.
fn write_program(path: &Path, script: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let written = Command::new("/bin/sh")
        .args(["-c", r#"printf %s "$1" > "$0""#])
        .arg(path)
        .arg(script)
        .status();
    assert!(written.unwrap().success());
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// An agent's unit that is proven once `ID.txt` exists.
pub fn unit(id: &str, depends_on: &[&str]) -> Value {
    json!({"id": id, "brief": format!("Write {id}.txt."), "depends_on": depends_on, "verify": format!("test -f '{id}.txt'")})
}

/// The agent that does such a unit.
pub const HONEST: &str = r#"echo done > "$DRIVER_UNIT.txt""#;

pub struct Running {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until it has printed `text` on stderr.
    #[track_caller]
    pub fn await_text(&self, text: &str) {
        wait_until(text, || {
            fs::read_to_string(&self.stderr).unwrap().contains(text)
        });
    }

    /// Waits for its first line on stdout.
    #[track_caller]
    pub fn await_line(&self) -> String {
        wait_for("a line", || {
            let printed = fs::read_to_string(&self.stdout).unwrap();
            Some(printed.split_once('\n')?.0.to_owned())
        })
    }

    #[track_caller]
    pub fn wait(mut self) -> Output {
        let status = wait_for("a command to end", || self.child.try_wait().unwrap());
        let [stdout, stderr] = [&self.stdout, &self.stderr]
            .map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned());
        Output {
            code: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            stdout,
            stderr,
        }
    }

    /// `kill -9`.
    pub fn kill(self) -> Output {
        self.signal(Signal::KILL);
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            let _ = self.child.kill();
            let _ = self.child.wait();
            eprintln!(
                "it had printed:\n{}",
                fs::read_to_string(&self.stderr).unwrap_or_default()
            );
        }
    }
}

pub struct Output {
    /// Negative for a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn all(&self) -> String {
        format!("{}{}", self.stderr, self.stdout)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}", self.all());
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.all().contains(text),
            "{text:?} is not in:\n{}",
            self.all()
        );
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(
            !self.all().contains(text),
            "{text:?} is in:\n{}",
            self.all()
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {}", self.all()))
    }

    /// The lines of `--json`.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}
