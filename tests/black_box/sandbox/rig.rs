//! Runs `driver contain` on a folder of its own, and small servers for it to reach or not.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, getuid, kill_process};
use sandbox::{Mount, SandboxSpec};
use serde_json::Value;
use tempfile::TempDir;
use test_support::images::{self, docker};
use test_support::{sealed_path, wait_for, wait_until};

pub const DRIVER: &str = env!("CARGO_BIN_EXE_driver");
/// A user whom no test image knows.
pub const STRANGER: u32 = 4321;

pub struct Rig {
    folder: TempDir,
    pub spec: SandboxSpec,
    /// The uid and gid of `driver`, where they are not the test's own.
    user: Option<(u32, u32)>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// What was reported in the fault file, or null.
    pub fault: Value,
}

impl Rig {
    /// `settings` is the value of a `sandbox` key.
    pub fn new(settings: Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let image = settings["image"].as_str().unwrap().to_owned();
        let mut spec =
            SandboxSpec::new(&serde_json::from_value(settings).unwrap(), image, &[]).unwrap();
        spec.workdir = folder.path().join("work");
        fs::create_dir(&spec.workdir).unwrap();
        spec.mounts = vec![Mount::writable(&spec.workdir)];
        spec.owner = folder.path().display().to_string();
        spec.task = "task".into();
        spec.fault_file = Some(folder.path().join("fault.json"));
        Self {
            folder,
            spec,
            user: None,
        }
    }

    /// Where the tests run as root, runs `driver` as an ordinary user in the engine's group.
    pub fn unprivileged(mut self) -> Self {
        let socket = images::engine().unwrap().strip_prefix("unix://");
        if let Some(socket) = socket.filter(|_| getuid().is_root()) {
            self.user = Some((STRANGER, fs::metadata(socket).unwrap().gid()));
            for folder in [self.path(""), self.path("work")] {
                chown(folder, Some(STRANGER), None).unwrap();
            }
            // The build folder may be closed to that user.
            let copy = self.path("driver");
            (fs::hard_link(DRIVER, &copy).or_else(|_| fs::copy(DRIVER, &copy).map(drop))).unwrap();
        }
        self
    }

    pub fn uid(&self) -> u32 {
        self.user.map_or(getuid().as_raw(), |(uid, _)| uid)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file that anyone may change, so that only the sandbox can keep a program from it.
    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).unwrap();
        path
    }

    /// `driver`, with a cleared environment and its output in files.
    pub fn driver(&self) -> Command {
        let mut command = Command::new(self.user.map_or(DRIVER.into(), |_| self.path("driver")));
        if let Some((uid, gid)) = self.user {
            command.uid(uid).gid(gid);
        }
        command
            .env_clear()
            .env("PATH", sealed_path())
            .env("HOME", self.path("home"))
            .env("DOCKER_HOST", images::engine().unwrap())
            .current_dir(self.folder.path())
            .stdin(Stdio::null())
            .stdout(fs::File::create(self.path("stdout")).unwrap())
            .stderr(fs::File::create(self.path("stderr")).unwrap());
        command
    }

    pub fn contain(&self, argv: &[&str]) -> Command {
        let mut spec = self.spec.clone();
        spec.argv = argv.iter().map(|&word| word.into()).collect();
        fs::write(self.path("spec.json"), serde_json::to_vec(&spec).unwrap()).unwrap();
        fs::remove_file(self.path("fault.json")).ok();
        let mut command = self.driver();
        command.args(["contain", "spec.json"]);
        command
    }

    pub fn start(&self, script: &str) -> Child {
        self.contain(&["sh", "-c", script]).spawn().unwrap()
    }

    pub fn sh(&self, script: &str) -> Ran {
        self.finish(self.start(script))
    }

    pub fn run(&self, command: &mut Command) -> Ran {
        self.finish(command.spawn().unwrap())
    }

    pub fn wait_for_output(&self, text: &str) {
        wait_until(text, || self.read("stdout").contains(text));
    }

    /// Waits for the end, and checks that no container is left.
    pub fn finish(&self, mut child: Child) -> Ran {
        let status = wait_for("driver to end", || child.try_wait().unwrap());
        assert_eq!(self.containers(), [""; 0], "containers were left behind");
        Ran {
            code: status.code(),
            stdout: self.read("stdout"),
            stderr: self.read("stderr"),
            fault: serde_json::from_str(&self.read("fault.json")).unwrap_or_default(),
        }
    }

    pub fn containers(&self) -> Vec<String> {
        containers_with(&format!("label=driver.owner={}", self.spec.owner))
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("stderr of driver:\n{}", self.read("stderr"));
            let _ = Command::new("docker")
                .args(["rm", "-f"])
                .args(self.containers())
                .output();
        }
    }
}

pub fn containers_with(filter: &str) -> Vec<String> {
    let ids = docker(&["ps", "--all", "--quiet", "--filter", filter]);
    ids.lines().map(String::from).collect()
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// An HTTP server that records the head of each request.
pub struct Server {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    pub fn saying(host: &str, text: &'static str) -> Self {
        Self::start(host, move |_| ("200 OK".into(), text.into()))
    }

    /// `answer` gives the status, which headers may follow, and the body.
    pub fn start(host: &str, answer: impl Fn(&str) -> (String, Vec<u8>) + Send + 'static) -> Self {
        let listener = TcpListener::bind((host, 0)).unwrap();
        let server = Self {
            address: listener.local_addr().unwrap(),
            requests: Arc::default(),
        };
        let requests = Arc::clone(&server.requests);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                // The engine tries TLS on a registry first.
                if !reader
                    .fill_buf()
                    .is_ok_and(|it| it.first().is_some_and(u8::is_ascii_uppercase))
                {
                    continue;
                }
                let lines = reader.lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let head = head.join("\n");
                requests.lock().unwrap().push(head.clone());
                let (status, body) = answer(&head);
                let length = body.len();
                let reply = format!(
                    "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
                );
                let _ = stream.write_all(&[reply.as_bytes(), &body].concat());
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

/// The host's own address on the engine's default network.
pub fn bridge_address() -> String {
    let format = "{{(index .IPAM.Config 0).Subnet}}";
    let subnet = docker(&["network", "inspect", "bridge", "-f", format]);
    format!("{}.1", subnet.rsplit_once('.').unwrap().0)
}

/// A URL, not on loopback, that leads to the server at `url`.
pub fn on_bridge(url: &str) -> String {
    let target = url.trim_start_matches("http://").to_owned();
    let listener = TcpListener::bind((bridge_address(), 0)).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&target).unwrap();
            let back = (server.try_clone().unwrap(), client.try_clone().unwrap());
            for (mut from, mut to) in [(client, server), back] {
                std::thread::spawn(move || {
                    let _ = std::io::copy(&mut from, &mut to);
                    to.shutdown(std::net::Shutdown::Write)
                });
            }
        }
    });
    url
}
