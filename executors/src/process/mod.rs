//! Finding and ending the processes that we started, and no others.

pub mod bubblewrap;
mod path;
mod table;
mod tree;

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal};
use serde::{Deserialize, Serialize};

pub use path::find_program;
pub use tree::ProcessTree;

/// How long a process gets between SIGTERM and SIGKILL.
pub const GRACE: Duration = Duration::from_secs(5);

/// A process id with its start time, since the system reuses ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    started: u64,
}

impl Identity {
    /// `None` if no such process is running.
    pub fn of(pid: u32) -> Option<Self> {
        table::row(pid).map(|row| row.identity)
    }

    pub fn current() -> Option<Self> {
        Self::of(std::process::id())
    }

    pub fn is_alive(self) -> bool {
        Self::of(self.pid) == Some(self)
    }

    /// Does nothing if the id now belongs to another process.
    pub fn signal(self, signal: Signal) {
        let pid = i32::try_from(self.pid).ok().and_then(Pid::from_raw);
        if let Some(pid) = pid
            && self.is_alive()
        {
            // The only failures are "gone already" and "not ours to signal".
            let _ = rustix::process::kill_process(pid, signal);
        }
    }
}

/// All live descendants of `roots`, whatever group or session they moved to.
pub fn descendants(roots: &[Identity]) -> Vec<Identity> {
    let rows = table::rows();
    let mut children: HashMap<u32, Vec<Identity>> = HashMap::new();
    for row in &rows {
        children.entry(row.parent).or_default().push(row.identity);
    }
    let mut parents: Vec<Identity> = rows
        .iter()
        .map(|row| row.identity)
        .filter(|identity| roots.contains(identity))
        .collect();
    let mut found = Vec::new();
    while let Some(parent) = parents.pop() {
        let below = children.remove(&parent.pid).unwrap_or_default();
        parents.extend(&below);
        found.extend(below);
    }
    found
}

/// Processes no older than `ancestor` that inherited `name=value`. This finds descendants whose
/// line of parents was broken.
pub fn processes_with_variable(ancestor: Identity, name: &str, value: &str) -> Vec<Identity> {
    let entry = format!("{name}={value}");
    table::rows()
        .into_iter()
        .map(|row| row.identity)
        .filter(|other| other.started >= ancestor.started && other.pid != std::process::id())
        .filter(|other| table::has_variable(other.pid, &entry))
        .collect()
}

/// The others in the session that `leader` began, while it lives. This finds orphans whose variables
/// cannot be read, as macOS may hide those of its own programs.
pub fn session_members(leader: Identity) -> Vec<Identity> {
    let mut all = Vec::from_iter(table::rows().into_iter().map(|row| row.identity));
    let is_alive = all.contains(&leader);
    all.retain(|it| is_alive && *it != leader && session_of(it.pid) == Some(leader.pid));
    all
}

/// It is 0 for a kernel thread, and where the session began outside this PID namespace.
#[expect(unsafe_code, reason = "rustix's `getsid` aborts on a session of 0")]
fn session_of(pid: u32) -> Option<u32> {
    // SAFETY: `getsid` takes any number, and touches no memory.
    let session = unsafe { libc::getsid(pid.try_into().ok()?) };
    session.try_into().ok()
}

/// Makes this process the parent of its orphaned descendants, so that a daemon cannot slip away.
/// Only Linux offers that.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}

/// Ends processes politely, then by force. `find` is asked again each round, since they may fork.
pub struct Sweep<F> {
    find: F,
    asked: HashSet<Identity>,
    force_at: Instant,
}

impl<F: FnMut() -> Vec<Identity>> Sweep<F> {
    pub fn new(grace: Duration, find: F) -> Self {
        Self {
            find,
            asked: HashSet::new(),
            force_at: Instant::now() + grace,
        }
    }

    /// Signals what is left. False once nothing is, or what is left survives SIGKILL.
    pub fn step(&mut self) -> bool {
        let mut left: HashSet<Identity> = (self.find)().into_iter().collect();
        // A process whose parent has just died may no longer be found through it.
        left.extend(self.asked.iter().filter(|process| process.is_alive()));
        let now = Instant::now();
        for process in &left {
            if now >= self.force_at {
                process.signal(Signal::KILL);
            } else if self.asked.insert(*process) {
                process.signal(Signal::TERM);
                process.signal(Signal::CONT);
            }
        }
        !left.is_empty() && now < self.force_at + Duration::from_secs(3)
    }

    /// Blocks until they are gone.
    pub fn finish(mut self) {
        while self.step() {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

/// Ends `root` and its descendants, and blocks until they are gone.
pub fn end_tree(root: Identity, grace: Duration) {
    let tree = || {
        let mut all = descendants(&[root]);
        all.extend(root.is_alive().then_some(root));
        all
    };
    Sweep::new(grace, tree).finish();
}

/// A loopback port that is free now, and that this process has not handed out lately.
pub fn free_port() -> io::Result<u16> {
    const REMEMBERED: usize = 512;
    static RECENT: Mutex<VecDeque<u16>> = Mutex::new(VecDeque::new());
    let mut recent = RECENT.lock();
    // Rejected ports stay bound, so that the system cannot offer them again.
    let mut rejected = Vec::new();
    loop {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        if !recent.contains(&port) {
            recent.truncate(REMEMBERED);
            recent.push_front(port);
            return Ok(port);
        }
        rejected.push(listener);
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_tree_ends_even_if_it_ignores_term() {
        let mut shell = Command::new("sh")
            .args(["-c", "trap '' TERM; sleep 600 & echo $!; wait"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(shell.stdout.take().unwrap())
            .read_line(&mut line)
            .unwrap();
        let sleeper = Identity::of(line.trim().parse().unwrap()).unwrap();
        let root = Identity::of(shell.id()).unwrap();
        assert_eq!(descendants(&[root]), [sleeper]);

        end_tree(root, Duration::from_millis(50));
        shell.wait().unwrap();
        assert!(!sleeper.is_alive());
    }

    #[test]
    fn an_orphan_is_found_by_its_session() {
        let script = "import os; os.setsid(); os.system('sleep 600 >&- & echo $!'); os.read(0, 1)";
        let mut leader = Command::new("python3")
            .args(["-c", script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(leader.stdout.take().unwrap()).lines();
        let orphan = Identity::of(lines.next().unwrap().unwrap().parse().unwrap()).unwrap();
        let identity = Identity::of(leader.id()).unwrap();
        let found = session_members(identity);
        leader.wait().unwrap();
        let found_afterwards = session_members(identity);
        orphan.signal(Signal::KILL);
        assert!(found.contains(&orphan) && !found.contains(&identity));
        assert!(!found.contains(&Identity::current().unwrap()));
        assert_eq!(found_afterwards, []);
    }

    #[test]
    fn a_reused_id_is_not_signalled() {
        let mut sleeper = Command::new("sleep").arg("600").spawn().unwrap();
        let real = Identity::of(sleeper.id()).unwrap();
        Identity {
            started: real.started - 1,
            ..real
        }
        .signal(Signal::KILL);
        real.signal(Signal::TERM);
        let signal = std::os::unix::process::ExitStatusExt::signal(&sleeper.wait().unwrap());
        assert_eq!(signal, Some(Signal::TERM.as_raw()));
    }
}
