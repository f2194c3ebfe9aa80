//! Waiting for the verdict on a hand-in. Whichever run has the job gives it; if there is none, one
//! is started for the purpose, as a process that outlives this server.

use std::fs::File;
use std::io::Seek;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use base::exit::Code;
use base::text;
use checkpoints::journal::{Session, Stage};
use job::lease::{Lease, Leases};
use job::{checks, locate};
use run::ending::Stop;
use run::lock::Holder;
use work::own_program;

use super::leasing::LeaseService;
use crate::tool::Call;

const LOOK_EVERY: Duration = Duration::from_millis(40);
/// How long the reply waits for the run to let go of the job. It may have more to check.
const LINGER: Duration = Duration::from_secs(5);

/// The session, once the ledger and the checkpoint have its verdict.
pub fn wait_for(service: &LeaseService, hand_in: &Session, call: &Call) -> Result<Session> {
    let mut checking_run = None::<CheckingRun>;
    let mut journal = None;
    let mut said = String::new();
    loop {
        // Asked before the journal is read, so that a verdict written just before the run ended is not missed.
        let stop = checking_run
            .as_mut()
            .map(CheckingRun::stop)
            .transpose()?
            .flatten();
        if journal.is_none() {
            journal = service.journal()?;
        }
        let sessions = journal.as_ref().map(|it| it.sessions_of(&hand_in.unit));
        let mut sessions = sessions.transpose()?.into_iter().flatten();
        let news = match sessions.find(|session| session.id == hand_in.id) {
            Some(session) if session.stage == Stage::Recorded => {
                checking_run.into_iter().for_each(CheckingRun::linger);
                return Ok(session);
            }
            Some(_) => progress(service, hand_in),
            None => "waiting for the merge queue".to_owned(),
        };
        if news != said {
            call.progress.tell(&news);
            said = news;
        }
        match stop {
            Some(stop) if stop.exit_code != Code::Busy as u8 => bail!(
                "the work is handed in, but could not be checked yet. Clock out again once this is mended:\n{}",
                Stop { next: None, ..stop }.words()
            ),
            Some(_) => checking_run = None,
            None if checking_run.is_some() => {}
            None if Holder::of(&service.paths).is_none() => {
                checking_run = Some(CheckingRun::start(service)?)
            }
            None => withdraw_if_moot(service, hand_in)?,
        }
        call.cancel.check()?;
        std::thread::sleep(LOOK_EVERY);
    }
}

fn progress(service: &LeaseService, hand_in: &Session) -> String {
    let project = &service.project;
    let own = project.job.unit(&hand_in.unit).into_iter();
    let all = own
        .flat_map(|unit| checks::of_unit(unit, &project.settings))
        .chain(checks::gate(&project.job.units, &project.settings));
    let named = all.map(|check| format!("`{}`", text::one_line(&check.describe(), 200)));
    format!("checking it with {}", text::list(named))
}

/// A run does not take work for a unit that a person has dropped meanwhile.
fn withdraw_if_moot(service: &LeaseService, hand_in: &Session) -> Result<()> {
    let snapshot = service.project.file.read().map_err(job::refusal)?;
    let unit = snapshot.job().unit(&hand_in.unit);
    let waits = |lease: &Lease| lease.hand_in.as_ref() == Some(hand_in);
    if unit.is_none_or(|unit| unit.status.is_terminal())
        && Leases::read(&service.paths)?.lent.values().any(waits)
    {
        Leases::end(&service.paths, |_, lease| waits(lease))?;
        bail!("the unit was finished or dropped meanwhile, so this work is not needed");
    }
    Ok(())
}

struct CheckingRun {
    child: Option<Child>,
    output: File,
}

impl CheckingRun {
    fn start(service: &LeaseService) -> Result<Self> {
        let output = tempfile::tempfile().context("cannot make a temporary file")?;
        let child = Command::new(own_program()?)
            .args(["mcp", "--check-hand-ins"])
            .arg(locate::absolute(service.project.file.source_path()))
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start a run to check the work")?;
        Ok(Self {
            child: Some(child),
            output,
        })
    }

    /// Why it stopped, once it has.
    fn stop(&mut self) -> Result<Option<Stop>> {
        let ended = self.child.as_mut().map(Child::try_wait).transpose()?;
        let Some(status) = ended.flatten() else {
            return Ok(None);
        };
        self.child = None;
        self.output.rewind()?;
        let stop = serde_json::from_reader(std::io::BufReader::new(&self.output));
        Ok(Some(stop.unwrap_or_else(|_| Stop {
            exit_code: Code::Error as u8,
            summary: format!("the run ended with {status}"),
            ..Stop::default()
        })))
    }

    fn linger(mut self) {
        let began = Instant::now();
        while self.child.is_some() && self.stop().is_ok() && began.elapsed() < LINGER {
            std::thread::sleep(LOOK_EVERY / 4);
        }
    }
}

impl Drop for CheckingRun {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            std::thread::spawn(move || child.wait());
        }
    }
}
