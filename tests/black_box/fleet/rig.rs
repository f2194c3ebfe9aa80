//! A Temporal server and a git remote of the test's own, and workers as processes.

use std::fs;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use test_support::{installed, wait_for, wait_until};

use crate::harness::{Output, Repo, Running};

/// Short, so that a lost worker is soon given up.
const WORKER_TIMEOUT_SECONDS: u64 = 6;
/// The development server chooses its inner ports itself, and ends if one is taken before it listens.
const SERVER_STARTS: usize = 3;

/// A TCP port that no other test can take, even while nothing listens on it.
pub struct Port {
    pub number: u16,
    /// The UDP port of the same number is the lock, since it is freed however the test ends.
    _lock: UdpSocket,
}

impl Port {
    /// From below the range out of which the system hands out ports by itself.
    pub fn reserve() -> Self {
        let reserve = |number| {
            let _lock = UdpSocket::bind(("127.0.0.1", number)).ok()?;
            TcpListener::bind(("127.0.0.1", number)).ok()?;
            Some(Self { number, _lock })
        };
        // A worker that outlives its test must not find the next test's server at the same port.
        let first = 20_000 + (std::process::id() % 10_000) as u16;
        (first..32_768).find_map(reserve).expect("a free port")
    }

    pub fn on_loopback(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}

pub struct Fleet {
    /// First, since it stops the job as it is dropped, which takes the server.
    pub repo: Repo,
    pub address: String,
    /// As the driver and the workers name it.
    pub remote: String,
    program: PathBuf,
    server: Option<Running>,
    _port: Port,
}

impl Fleet {
    /// On loopback, with a folder as its remote.
    pub fn new() -> Option<Self> {
        let (program, repo) = (installed("temporal/bin/temporal")?, Repo::new());
        let remote = repo.beside("remote.git").display().to_string();
        repo.git(&["init", "-q", "--bare", &remote]);
        let port = Port::reserve();
        let mut fleet = Self {
            address: port.on_loopback(),
            repo,
            remote,
            program,
            server: None,
            _port: port,
        };
        fleet.start_server();
        fleet.repo.settings(json!({
            "temporal": fleet.address,
            "remote": fleet.remote,
            "worker_timeout_seconds": WORKER_TIMEOUT_SECONDS,
        }));
        Some(fleet)
    }

    fn temporal(&self) -> Command {
        let mut command = self.repo.command(&self.program);
        command.env("TEMPORAL_VERSION_CHECK_DISABLED", "1");
        command
    }

    pub fn start_server(&mut self) {
        let (host, port) = self.address.split_once(':').unwrap();
        let mut command = self.temporal();
        command.args([
            "server",
            "start-dev",
            "--headless",
            "--ip",
            host,
            "--port",
            port,
        ]);
        command.args(["--log-level", "error", "--sqlite-pragma", "synchronous=off"]);
        command.arg("--db-filename").arg(self.database());
        for _ in 0..SERVER_STARTS {
            let mut server = self.repo.start(&mut command);
            wait_until("Temporal", || server.has_ended() || self.answers());
            if !server.has_ended() {
                self.server = Some(server);
                return;
            }
            let Output { code, stderr, .. } = server.wait();
            eprintln!("Temporal ended with {code} as it started:\n{stderr}");
        }
        panic!("Temporal does not start");
    }

    fn answers(&self) -> bool {
        TcpStream::connect(&self.address).is_ok() && self.ask(&["workflow", "count"]).is_some()
    }

    pub fn kill_server(&mut self) {
        self.server.take().unwrap().kill();
    }

    pub fn database(&self) -> PathBuf {
        self.repo.beside("temporal.sqlite")
    }

    /// What Temporal's own command line prints.
    pub fn ask(&self, args: &[&str]) -> Option<String> {
        let mut command = self.temporal();
        let output = command
            .args(args)
            .args(["--address", &self.address])
            .output()
            .unwrap();
        (output.status.success()).then(|| String::from_utf8(output.stdout).unwrap())
    }

    /// With its own home, in a folder with no settings.
    pub fn worker_command(&self, name: &str, flags: &[&str]) -> Command {
        let home = self.repo.beside(name);
        fs::create_dir_all(&home).unwrap();
        let mut command = self.repo.driver_command(&["worker", "--name", name]);
        command.args(["--remote", &self.remote]).args(flags);
        command
            .env("TEMPORAL_ADDRESS", &self.address)
            .env("WORKER", name);
        command
            .env("HOME", &home)
            .env("DRIVER_HOME", home.join("state"));
        command.current_dir(home);
        command
    }

    pub fn start(&self, command: &mut Command) -> Running {
        let worker = self.repo.start(command);
        worker.await_text("at once from the queue");
        worker
    }

    pub fn worker(&self, name: &str, flags: &[&str]) -> Running {
        self.start(&mut self.worker_command(name, flags))
    }

    pub fn remote_git(&self, args: &[&str]) -> String {
        let folder = self.repo.beside("remote.git");
        self.repo
            .git(&[&["-C", folder.to_str().unwrap()], args].concat())
    }

    /// Waits until a worker has pushed the answer to a session of this unit, and gives its commit.
    pub fn await_answer(&self, unit: &str) -> String {
        let format = "--format=%(objectname) %(subject)";
        wait_for("an answer on the remote", || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            let refs = self.remote_git(&["for-each-ref", format]);
            let sign = format!(" Answer {unit}/attempt");
            (refs.lines()).find_map(|line| Some(line.split_once(&sign)?.0.to_owned()))
        })
    }

    /// Waits until `status --json` shows a task for which `holds` is true.
    pub fn await_task(&self, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for("a task in the status", || {
            std::thread::sleep(std::time::Duration::from_millis(300));
            let status = self.repo.status();
            status["fleet"]
                .as_array()?
                .iter()
                .find(|it| holds(it))
                .cloned()
        })
    }

    /// Waits until the driver has heard from this unit's session, and gives its worker.
    pub fn await_session(&self, unit: &str) -> String {
        let task = self.await_task(|task| {
            task["unit"] == unit && task["kind"] == "session" && task["worker"].is_string()
        });
        task["worker"].as_str().unwrap().to_owned()
    }

    /// Each of these units has landed once, and the remote is clean.
    #[track_caller]
    pub fn assert_finished(&self, units: &[&str]) {
        assert_eq!(sorted(self.repo.landed("main")), units);
        assert_eq!(self.remote_git(&["for-each-ref"]), "");
    }

    pub fn ledger_of(&self, unit: &str, key: &str) -> Value {
        let lines = self.repo.ledger().into_iter();
        let own = lines.filter(|line| line["unit"] == unit);
        own.map(|line| line[key].clone()).collect()
    }

    pub fn tokens(&self) -> Value {
        self.repo.status()["total"]["tokens"].clone()
    }
}

pub fn sorted(mut words: Vec<String>) -> Vec<String> {
    words.sort();
    words
}
