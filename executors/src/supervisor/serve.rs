//! The supervisor process: it runs one command on one thread, asleep in `poll` unless something happens.

use std::ffi::OsString;
use std::fs::{DirBuilder, File};
use std::io::{self, PipeReader, Read};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use base::atomic::{Draft, Mode};
use base::clock::{self, Stopwatch};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Signal, WaitOptions};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use super::capture::{Capture, ReadResult, Stream};
use super::dialogue::Dialogue;
use super::{
    Companion, Cut, ENDED, Ended, HIDDEN_PREFIX, PROCESSES, PROGRESS, Processes, Progress,
    REPLACING_PREFIX, SPEC, TASK_VARIABLE, TaskSpec, encode, load, name_of, store,
};
use crate::agent::{self, AcpClient, Exit, Transcript};
use crate::disk;
use crate::process::{self, Identity, Sweep, bubblewrap};

/// How long an agent that has given its result may stay, saying nothing.
const LINGER: Duration = Duration::from_secs(5);
/// How long an agent gets to report its cost after SIGINT, or after its turn is cancelled.
const COST_REPORT_WAIT: Duration = Duration::from_secs(2);
/// New activity alone is reported no more often than this. New usage is reported at once.
const REPORT_EVERY: Duration = Duration::from_millis(500);
const ENDED_BYTES: usize = 64 << 10;
const LOWEST_PRIORITY: i32 = 19;
const SWEEP_EVERY: Duration = Duration::from_millis(20);

/// Runs the task in `folder` to its end. Stdin is the task's lock, and stdout a pipe that gets a
/// byte whenever there is new progress.
pub fn serve(folder: &Path) -> io::Result<()> {
    let asked = Arc::new(AtomicBool::new(false));
    let (wake_reader, wake_writer) = UnixStream::pair()?;
    wake_reader.set_nonblocking(true)?;
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&asked))?;
    }
    for signal in [SIGTERM, SIGINT, SIGHUP, SIGCHLD] {
        signal_hook::low_level::pipe::register(signal, wake_writer.try_clone()?)?;
    }
    // Away from the terminal, whose signals are for the driver to pass on.
    let _ = rustix::process::setsid();
    let _ = rustix::io::ioctl_fionbio(rustix::stdio::stdout(), true);
    process::adopt_orphans();

    let spec: TaskSpec = load(folder, SPEC)
        .ok_or_else(|| io::Error::other("the task has no readable description"))?;
    let supervisor = Identity::current()
        .ok_or_else(|| io::Error::other("the table of processes cannot be read"))?;
    // Space for a session's result is reserved, so that a disk that fills up cannot lose it.
    let reserved = vec![b' '; if spec.outlives_driver { ENDED_BYTES } else { 0 }];
    let ended_file = Draft::new(&folder.join(ENDED), &reserved, Mode::Bits(0o666))?;
    let child = None;
    store(folder, PROCESSES, &Processes { supervisor, child })?;
    // Open the pipe before the command can replace it, and for writing too, so that reads never see
    // its end.
    let open = |it: &Companion| File::options().read(true).write(true).open(&it.bell);
    let bell = spec.companion.as_ref().map(open).transpose()?;
    if spec.is_background {
        let _ = rustix::process::setpriority_process(None, LOWEST_PRIORITY);
    }
    let supervise = || {
        let (dialogue, stdin) = Dialogue::open(&spec)?.unzip();
        let capture = Capture::new(&spec, dialogue)?;
        let bell = bell.as_ref().map(File::try_clone).transpose()?;
        let started = Instant::now();
        let ended = match spawn(&spec, folder, stdin) {
            Err(error) => Ended {
                exit: Err(error.to_string()),
                cut: None,
                duration_ms: 0,
                excerpt: String::new(),
                report: None,
            },
            Ok((pid, streams)) => {
                let child = Identity::of(pid);
                // The child is running, so it is supervised to its end even if this write fails.
                let _ = store(folder, PROCESSES, &Processes { supervisor, child });
                let watch = Supervisor {
                    folder,
                    spec: &spec,
                    capture,
                    streams,
                    wake_reader: &wake_reader,
                    bell,
                    pid,
                    exit: None,
                    stopwatch: Stopwatch::start(),
                    ran_for: Duration::ZERO,
                    silent_for: Duration::ZERO,
                    has_slept: false,
                    reported: Progress::default(),
                    reported_at: started,
                };
                watch.until_the_end(supervisor, child, &asked)
            }
        };
        spec.remove_tmp();
        io::Result::Ok(ended)
    };
    let ended = bubblewrap::with_retries(supervise, |ended| {
        ended.as_ref().is_ok_and(|it| has_not_begun(&spec, it))
    })?;
    let mut ended_file = ended_file.rewritten(&encode(&ended)?)?;
    if spec.outlives_driver {
        ended_file = ended_file.synced()?;
    }
    ended_file.replace()
}

/// Whether the command's view could not be made this time. A session is started again only if
/// nothing else has printed, since it may have effects.
fn has_not_begun(spec: &TaskSpec, ended: &Ended) -> bool {
    spec.is_wrapped
        && ended.cut.is_none()
        && ended.exit != Ok(Exit::Code(0))
        && bubblewrap::has_lost_a_mount(&ended.excerpt)
        && !(spec.outlives_driver && ended.excerpt.trim().contains('\n'))
}

/// Each variable of [`REPLACING_PREFIX`]: its name with and without that, and its value.
fn replacements() -> impl Iterator<Item = (String, String, OsString)> {
    std::env::vars_os().filter_map(|(prefixed, value)| {
        let prefixed = prefixed.into_string().ok()?;
        let name = prefixed.strip_prefix(REPLACING_PREFIX)?.to_owned();
        Some((prefixed, name, value))
    })
}

/// `stdin` replaces the spec's file.
fn spawn(
    spec: &TaskSpec,
    folder: &Path,
    stdin: Option<PipeReader>,
) -> io::Result<(u32, Vec<Stream>)> {
    let (program, args) = spec
        .argv
        .split_first()
        .ok_or_else(|| io::Error::other("there is no command"))?;
    let (out, out_end) = io::pipe()?;
    let mut streams = vec![Stream::new(out, false)?];
    // One pipe keeps a command's two streams in order. An agent's stdout is data, and stays apart.
    let err_end = match spec.agent {
        None => out_end.try_clone()?,
        Some(_) => {
            let (err, err_end) = io::pipe()?;
            streams.push(Stream::new(err, true)?);
            err_end
        }
    };
    let stdin = match (stdin, &spec.stdin) {
        (Some(pipe), _) => pipe.into(),
        (None, Some(file)) => File::open(file)?.into(),
        (None, None) => Stdio::null(),
    };
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with(HIDDEN_PREFIX) {
            command.env_remove(name);
        }
    }
    for (prefixed, name, value) in replacements() {
        command.env_remove(prefixed).env(name, value);
    }
    for name in &spec.withheld {
        command.env_remove(name);
    }
    // Where it cannot be made, the inherited folder will do.
    if let Some(tmp) = &spec.tmp
        && DirBuilder::new().mode(0o700).create(tmp).is_ok()
    {
        command.env("TMPDIR", tmp);
    }
    let start: PathBuf = spec.folder.iter().chain(&spec.workdir).collect();
    let child = command
        .args(args)
        .current_dir(&start)
        .env("PWD", &start)
        .env(TASK_VARIABLE, name_of(folder))
        .stdin(stdin)
        .stdout(out_end)
        .stderr(err_end)
        // A script's `kill 0` must not reach the supervisor.
        .process_group(0)
        .spawn()?;
    Ok((child.id(), streams))
}

/// It is reaped and ended like any other descendant.
fn start_companion(companion: &Companion, folder: &Path) -> io::Result<()> {
    let Some((program, args)) = companion.argv.split_first() else {
        return Ok(());
    };
    std::fs::create_dir_all(&companion.tmp)?;
    let mut command = Command::new(program);
    for (prefixed, ..) in replacements() {
        command.env_remove(prefixed);
    }
    command
        .args(args)
        .env("TMPDIR", &companion.tmp)
        .env(TASK_VARIABLE, name_of(folder))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .spawn()
        .map(drop)
}

struct Supervisor<'a> {
    folder: &'a Path,
    spec: &'a TaskSpec,
    capture: Capture,
    streams: Vec<Stream>,
    wake_reader: &'a UnixStream,
    /// The named pipe that starts the companion. `None` once it has been written to.
    bell: Option<File>,
    pid: u32,
    exit: Option<Exit>,
    stopwatch: Stopwatch,
    /// Like `silent_for`, it leaves out the time that the machine was asleep.
    ran_for: Duration,
    silent_for: Duration,
    /// Since the last report.
    has_slept: bool,
    reported: Progress,
    reported_at: Instant,
}

impl Supervisor<'_> {
    fn until_the_end(
        mut self,
        supervisor: Identity,
        child: Option<Identity>,
        asked: &AtomicBool,
    ) -> Ended {
        let mut cut = self.until_it_must_end(asked);
        self.bell = None;
        // An agent that gave its result before it was stopped counts as having ended by itself.
        if self.says(Transcript::concluded) {
            cut = None;
        }
        let agent = self.spec.agent.as_ref();
        if let (Some(child), Some(agent), None) = (child, agent, self.exit)
            && agent::adapter(&agent.watch.agent).reports_on_interrupt
            && !self.says(Transcript::concluded)
        {
            let below = self.spec.is_wrapped.then(|| process::descendants(&[child]));
            let real = below.and_then(|below| below.first().copied());
            real.unwrap_or(child).signal(Signal::INT);
            let until = Instant::now() + COST_REPORT_WAIT;
            while self.exit.is_none() && Instant::now() < until {
                self.wait(SWEEP_EVERY, false);
            }
        }
        if (self.capture.dialogue.as_mut()).is_some_and(|it| it.client.cancel()) {
            let until = Instant::now() + COST_REPORT_WAIT;
            while self.exit.is_none() && !self.client(AcpClient::is_over) && Instant::now() < until
            {
                self.wait(SWEEP_EVERY, false);
            }
        }
        let is_in_handshake = self.client(AcpClient::is_in_handshake);
        self.end_descendants(supervisor);

        let exit = self.exit.unwrap_or(Exit::Signal(Signal::KILL.as_raw()));
        let has_failed =
            cut.is_some() || (exit != Exit::Code(0) && !self.says(Transcript::concluded));
        if has_failed && disk::is_full(&self.spec.folder) {
            cut = Some(Cut::FullDisk);
        }
        if let Some(transcript) = &mut self.capture.transcript
            && is_in_handshake
            && !matches!(cut, Some(Cut::Asked | Cut::FullDisk))
        {
            transcript.never_began();
        }
        let duration_ms = self.elapsed_ms();
        let Capture {
            log,
            transcript,
            secrets,
            ..
        } = self.capture;
        let report = transcript.zip(agent).map(|(transcript, agent)| {
            let stated = agent::read_result_file(&agent.result_file);
            secrets.mask_all(transcript.finish(
                exit,
                stated.as_deref(),
                &jiff::ZonedDateTime::now(),
            ))
        });
        Ended {
            exit: Ok(exit),
            cut,
            duration_ms,
            excerpt: log.finish(),
            report,
        }
    }

    fn says(&self, question: fn(&Transcript) -> bool) -> bool {
        self.capture.transcript.as_ref().is_some_and(question)
    }

    fn client(&self, question: fn(&AcpClient) -> bool) -> bool {
        (self.capture.dialogue.as_ref()).is_some_and(|it| question(&it.client))
    }

    fn until_it_must_end(&mut self, asked: &AtomicBool) -> Option<Cut> {
        loop {
            let time_left = self.spec.time_limit.saturating_sub(self.ran_for);
            let silence_limit = self
                .says(Transcript::concluded)
                .then_some(LINGER)
                .or(self.spec.silence_limit);
            let silence_left =
                silence_limit.map_or(Duration::MAX, |limit| limit.saturating_sub(self.silent_for));
            if self.exit.is_some()
                || self.says(Transcript::wants_stop)
                || self.client(AcpClient::has_given_up)
            {
                return None;
            } else if asked.load(Ordering::Relaxed) {
                return Some(Cut::Asked);
            } else if time_left.is_zero() {
                return Some(Cut::TimeLimit);
            } else if silence_left.is_zero() {
                return Some(Cut::Silence);
            }
            let next_look = if self.report() {
                REPORT_EVERY
            } else {
                2 * REPORT_EVERY
            };
            if self.wait(
                time_left.min(silence_left).min(next_look),
                !self.spec.outlives_driver,
            ) {
                asked.store(true, Ordering::Relaxed);
            }
        }
    }

    /// Sleeps until there is output or a signal, and deals with both. True if the driver has gone.
    fn wait(&mut self, at_most: Duration, watches_driver: bool) -> bool {
        let driver = rustix::stdio::stdout();
        let mut watched = vec![PollFd::new(&self.wake_reader, PollFlags::IN)];
        watched.extend(
            self.bell
                .iter()
                .map(|bell| PollFd::new(bell, PollFlags::IN)),
        );
        watched.extend(
            self.streams
                .iter()
                .map(|stream| PollFd::new(&stream.pipe, PollFlags::IN)),
        );
        let full_stdin = self.capture.dialogue.as_mut().and_then(Dialogue::write_on);
        watched.extend(full_stdin.map(|pipe| PollFd::new(pipe, PollFlags::OUT)));
        // macOS reports a closed pipe only if asked.
        watched.extend(watches_driver.then(|| PollFd::new(&driver, PollFlags::HUP)));
        let _ = rustix::event::poll(&mut watched, Timespec::try_from(at_most).ok().as_ref());
        let lap = self.stopwatch.lap(at_most);
        self.ran_for += lap.awake;
        self.silent_for += lap.awake;
        self.has_slept |= !lap.asleep.is_zero();
        let driver_has_gone = watches_driver
            && watched
                .last()
                .is_some_and(|pipe| !pipe.revents().is_empty());
        if let Some(companion) = &self.spec.companion
            && self.bell.is_some()
            && !watched[1].revents().is_empty()
        {
            self.bell = None;
            if let Err(error) = start_companion(companion, self.folder) {
                eprintln!("cannot start {:?}: {error}", companion.argv);
            }
        }
        if self.wake_reader.read(&mut [0; 64]).is_ok() {
            self.reap();
        }
        if self.read_streams() {
            self.silent_for = Duration::ZERO;
        }
        driver_has_gone
    }

    fn read_streams(&mut self) -> bool {
        let mut has_read = false;
        self.streams.retain_mut(|stream| {
            let flow = self.capture.read(stream);
            has_read |= flow == ReadResult::Data;
            flow != ReadResult::Closed
        });
        has_read
    }

    /// False once this process has no children left.
    fn reap(&mut self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status)))
                    if pid.as_raw_nonzero().get().unsigned_abs() == self.pid =>
                {
                    self.exit = Some(ExitStatus::from_raw(status.as_raw()).into());
                }
                Ok(Some(_)) | Err(rustix::io::Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    fn end_descendants(&mut self, supervisor: Identity) {
        let adopts = cfg!(target_os = "linux");
        let name = name_of(self.folder);
        let mut sweep = Sweep::new(process::GRACE, || {
            let strays = if adopts {
                Vec::new()
            } else {
                let marked = process::processes_with_variable(supervisor, TASK_VARIABLE, &name);
                [marked, process::session_members(supervisor)].concat()
            };
            [process::descendants(&[supervisor]), strays].concat()
        });
        while (self.reap() || !adopts) && sweep.step() {
            let until = Instant::now() + SWEEP_EVERY;
            while Instant::now() < until {
                self.wait(SWEEP_EVERY, false);
            }
        }
        self.reap();
        // A pipe holds little; the bound is for a writer that we were not allowed to end.
        for _ in 0..64 {
            if !self.read_streams() {
                break;
            }
        }
        self.streams
            .iter_mut()
            .for_each(|stream| self.capture.flush(stream));
    }

    /// True if something is left to report later.
    fn report(&mut self) -> bool {
        if let Some(transcript) = &mut self.capture.transcript {
            transcript.refresh();
        }
        let progress = self.capture.progress();
        if progress == self.reported && !self.has_slept {
            return false;
        } else if progress.usage == self.reported.usage && self.reported_at.elapsed() < REPORT_EVERY
        {
            return true;
        }
        let timed = Progress {
            elapsed_ms: self.elapsed_ms(),
            ..progress.clone()
        };
        if store(self.folder, PROGRESS, &timed).is_ok() {
            let _ = rustix::io::write(rustix::stdio::stdout(), b".");
        }
        self.has_slept = false;
        (self.reported, self.reported_at) = (progress, Instant::now());
        false
    }

    fn elapsed_ms(&self) -> u64 {
        clock::millis(self.ran_for)
    }
}
