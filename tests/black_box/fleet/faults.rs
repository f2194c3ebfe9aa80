//! The promises, on three workers in containers that share no files with each other or the driver.

use std::fs::{self, OpenOptions};
use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use test_support::images::{Recipe, docker};
use test_support::wait_until;

use super::rig::{Fleet, Port, sorted};
use crate::harness::{Running, unit};

const UNITS: [&str; 4] = ["a", "b", "c", "last"];
const WORKERS: [&str; 3] = ["one", "two", "three"];
/// `board mark NAME TEXT` adds a line to `$OUT/NAME` of the test, and `board await NAME` waits for it.
const BOARD: &str = "#!/bin/sh\necho \"$*\" | nc $BOARD\n";
/// Each session costs 100 tokens, and waits for the test or for a file in its container.
const AGENT: &str = r#"
    board mark sessions "$DRIVER_UNIT"
    (board await "go-$DRIVER_UNIT" && touch "$TMPDIR/go") &
    until [ -e "$TMPDIR/go" ] || [ -e /go ]; do sleep 0.2; done
    hostname > "$DRIVER_UNIT.txt"
    echo '{"usage": {"tokens": 100, "cost_usd": 1}}' > "$DRIVER_RESULT"
"#;

struct Site {
    fleet: Fleet,
    _git: Running,
    _git_port: Port,
    network: Network,
    /// While it is set, the workers cannot connect to Temporal.
    is_cut_off: Arc<AtomicBool>,
}

/// With no way out. Its containers are named after it.
struct Network(String);

impl Network {
    fn container(&self, worker: &str) -> String {
        format!("{}-{worker}", self.0)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        let run = |args: &[&str]| std::process::Command::new("docker").args(args).output();
        for worker in WORKERS.map(|worker| self.container(worker)) {
            if let (true, Ok(log)) = (std::thread::panicking(), run(&["logs", &worker])) {
                eprintln!("{worker}:\n{}", String::from_utf8_lossy(&log.stderr));
            }
            run(&["rm", "--force", &worker]).ok();
        }
        run(&["network", "rm", &self.0]).ok();
    }
}

fn serve_board(host: &str, out: PathBuf) -> u16 {
    let listener = TcpListener::bind((host, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    let answer = |client: TcpStream, out: &Path| {
        let mut line = String::new();
        BufReader::new(&client).read_line(&mut line)?;
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["mark", name, text] => (OpenOptions::new().append(true).create(true))
                .open(out.join(name))?
                .write_all(format!("{text}\n").as_bytes())?,
            ["await", name] => {
                while out.exists() && !out.join(name).exists() {
                    std::thread::sleep(Duration::from_millis(50));
                }
            }
            _ => {}
        }
        std::io::Result::Ok(())
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let out = out.clone();
            std::thread::spawn(move || answer(client, &out));
        }
    });
    port
}

/// An address on `host` that leads to `target`. The development server works only on loopback.
fn relay(host: &str, target: String, is_cut_off: Arc<AtomicBool>) -> String {
    let listener = TcpListener::bind((host, 0)).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let pass = |from: &TcpStream, to: &TcpStream| {
        let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        to.set_nodelay(true).ok();
        std::thread::spawn(move || {
            std::io::copy(&mut from, &mut to).ok();
            to.shutdown(Shutdown::Both).ok();
        });
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            if !is_cut_off.load(Ordering::SeqCst)
                && let Ok(server) = TcpStream::connect(&target)
            {
                pass(&client, &server);
                pass(&server, &client);
            }
        }
    });
    address
}

impl Site {
    /// The first worker is killed when it gets to `crash_at`.
    fn new(name: &str, crash_at: &str) -> Option<Self> {
        let image = Recipe::git()?
            .program("/bin/driver", Path::new(env!("CARGO_BIN_EXE_driver")))
            .script("/bin/board", BOARD)
            .build("worker")?;
        let network = Network(format!("driver-test-{name}-{}", std::process::id()));
        docker(&["network", "create", "--internal", &network.0]);
        let subnet = "{{(index .IPAM.Config 0).Subnet}}";
        let subnet = docker(&["network", "inspect", &network.0, "-f", subnet]);
        let host = format!("{}.1", subnet.rsplit_once('.').unwrap().0);

        let mut fleet = Fleet::new()?;
        let repo = &fleet.repo;
        let git_port = Port::reserve();
        let port = git_port.number;
        // By its own path, since `git daemon` would leave it running when killed.
        let mut daemon = repo.command(Path::new(&repo.git(&["--exec-path"])).join("git-daemon"));
        daemon.args(["--export-all", "--enable=receive-pack", "--reuseaddr"]);
        daemon.args([format!("--listen={host}"), format!("--port={port}")]);
        daemon.arg(format!(
            "--base-path={}",
            repo.root.parent().unwrap().display()
        ));
        let git = repo.start(daemon.arg(repo.beside("remote.git")));
        wait_until("git's port", || TcpStream::connect((&*host, port)).is_ok());
        fleet.remote = format!("git://{host}:{port}/remote.git");
        let units = ["a", "b", "c"].map(|id| unit(id, &[]));
        let last = unit("last", &["a", "b", "c"]);
        repo.units(units.into_iter().chain([last]).collect())
            .settings(
                json!({"remote": fleet.remote, "agent": {"command": AGENT}, "max_retries": 1}),
            );

        let board = format!("BOARD={host} {}", serve_board(&host, repo.out("")));
        let is_cut_off = Arc::<AtomicBool>::default();
        let worker = format!(
            "mkdir -p /tmp; driver worker --temporal {} --remote {} --slots 1; exit",
            relay(&host, fleet.address.clone(), is_cut_off.clone()),
            fleet.remote
        );
        for (name, crash_at) in WORKERS.into_iter().zip([crash_at, "", ""]) {
            let (container, crash) = (
                network.container(name),
                format!("DRIVER_CRASH_AT={crash_at}"),
            );
            let place = [
                "--name",
                &container,
                "--hostname",
                name,
                "--network",
                &network.0,
            ];
            let rest = ["-e", &board, "-e", &crash, &image, "/bin/sh", "-c", &worker];
            docker(&[&["run", "--detach"], &place[..], &rest].concat());
        }
        Some(Self {
            fleet,
            _git: git,
            _git_port: git_port,
            network,
            is_cut_off,
        })
    }

    /// Starts the job, and waits until each worker has a session. Also gives the worker of `a`.
    fn begin(&self) -> (Running, String) {
        let run = self.fleet.repo.spawn(&[]);
        wait_until("three sessions", || self.fleet.repo.sessions().len() == 3);
        let workers = ["a", "b", "c"].map(|unit| self.fleet.await_session(unit));
        assert_eq!(sorted(workers.to_vec()), ["one", "three", "two"]);
        (run, workers[0].clone())
    }

    fn release(&self, units: &[&str]) {
        for unit in units {
            self.fleet.repo.release(&format!("go-{unit}"));
        }
    }

    #[track_caller]
    fn assert_finished(&self, sessions: &[&str], tokens: u64) {
        self.fleet.assert_finished(&UNITS);
        assert_eq!(sorted(self.fleet.repo.sessions()), sessions);
        assert_eq!(self.fleet.tokens(), tokens);
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_killed_driver_picks_up_finished_and_running_sessions() {
    let Some(site) = Site::new("driver", "") else {
        return;
    };
    let (fleet, (run, worker)) = (&site.fleet, site.begin());
    run.kill();
    site.release(&["a"]);
    fleet.await_answer("a");
    let run = fleet.repo.spawn(&[]);
    wait_until("a to land", || fleet.repo.has("a.txt"));
    site.release(&UNITS);
    run.wait().exits(0);
    site.assert_finished(&UNITS, 400);
    assert_eq!(fleet.ledger_of("a", "worker"), json!([worker]));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_worker_killed_in_mid_session_costs_no_attempt() {
    let Some(site) = Site::new("mid", "") else {
        return;
    };
    let (fleet, (run, worker)) = (&site.fleet, site.begin());
    docker(&["kill", &site.network.container(&worker)]);
    site.release(&UNITS);
    run.wait().exits(0).says(&format!("a: {worker} was lost"));
    site.assert_finished(&["a", "a", "b", "c", "last"], 400);
    assert_eq!(
        fleet.ledger_of("a", "outcome"),
        json!(["interrupted", "landed"])
    );
    assert_eq!(fleet.ledger_of("a", "attempt"), json!([1, 1]));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_worker_killed_just_after_its_push_has_its_work_landed() {
    let Some(site) = Site::new("push", "after-fleet-push") else {
        return;
    };
    let (run, _) = site.begin();
    site.release(&UNITS);
    run.wait().exits(0).never_says("was lost");
    let state = [
        "inspect",
        "-f",
        "{{.State.ExitCode}}",
        &site.network.container("one"),
    ];
    assert_eq!(docker(&state), "137");
    site.assert_finished(&UNITS, 400);
    let ledger = site.fleet.repo.ledger();
    assert!(
        ledger
            .iter()
            .any(|line| line["worker"] == "one" && line["outcome"] == "landed")
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_late_answer_is_counted_but_never_landed() {
    let Some(site) = Site::new("late", "") else {
        return;
    };
    let (fleet, (run, worker)) = (&site.fleet, site.begin());
    let (network, container) = (&site.network.0, site.network.container(&worker));
    docker(&["network", "disconnect", network, &container]);
    docker(&["exec", &container, "touch", "/go"]);
    site.release(&["a", "b", "c"]);
    wait_until("the last session", || {
        fleet.repo.sessions().contains(&"last".into())
    });
    let newer = fleet.repo.read("a.txt");
    assert_ne!(newer.trim(), worker);

    docker(&["network", "connect", network, &container]);
    let late = fleet.await_answer("a");
    let work = fleet.remote_git(&["show", &format!("{late}^2:a.txt")]);
    assert_eq!(work, worker);
    site.release(&["last"]);
    run.wait().exits(0);
    assert_eq!(fleet.repo.read("a.txt"), newer);
    site.assert_finished(&["a", "a", "b", "c", "last"], 500);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn sessions_outlive_a_server_that_is_down_for_longer_than_their_heartbeats_allow() {
    let Some(mut site) = Site::new("server", "") else {
        return;
    };
    let (run, _) = site.begin();
    site.fleet.kill_server();
    site.release(&["a"]);
    site.fleet.await_answer("a");
    run.await_text("does not answer");

    // No heartbeat may reach the new server before it has timed the sessions out.
    site.is_cut_off.store(true, Ordering::SeqCst);
    site.fleet.start_server();
    let await_sessions = |waiting: &[Value]| {
        for unit in ["b", "c"] {
            site.fleet.await_task(|it| {
                it["unit"] == unit && it["kind"] == "session" && waiting.contains(&it["waiting"])
            });
        }
    };
    await_sessions(&["free_worker".into(), "no_worker".into()]);
    site.is_cut_off.store(false, Ordering::SeqCst);
    await_sessions(&[Value::Null]);
    site.release(&UNITS);
    run.wait().exits(0).never_says("was lost");
    site.assert_finished(&UNITS, 400);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_server_that_comes_back_empty_has_no_finished_session_repeated() {
    let Some(mut site) = Site::new("empty", "") else {
        return;
    };
    let (run, _) = site.begin();
    site.fleet.kill_server();
    site.release(&UNITS);
    ["a", "b", "c"]
        .iter()
        .for_each(|unit| drop(site.fleet.await_answer(unit)));
    fs::remove_file(site.fleet.database()).unwrap();
    site.fleet.start_server();
    run.wait().exits(0);
    site.assert_finished(&UNITS, 400);
}
