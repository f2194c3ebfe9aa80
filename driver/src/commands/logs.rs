//! `driver logs`: a unit's sessions and checks, as a transcript.

use std::collections::HashSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use base::exit::Refusal;
use base::{clock, terminal, text};
use checkpoints::journal::{CheckRun, Journal, Outcome, Purpose, Session, Stage};
use checkpoints::settings::Agent;
use executors::agent::render_line;
use executors::supervisor::Task;
use job::{Paths, Project, account, locate};
use report::log::{self, PLAIN};
use run::lock::Holder;

const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(override_usage = "driver logs [JOB] UNIT [OPTIONS]")]
pub struct Args {
    /// The job file. It can be left out if this folder holds just one
    job: String,
    /// The unit whose sessions and checks are shown
    unit: Option<String>,
    /// Go on showing what happens, until the unit is settled or nothing is running
    #[arg(short, long)]
    follow: bool,
    /// Show only this session, counted from 1
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    session: Option<u32>,
    /// Show each session's prompt too
    #[arg(long)]
    prompt: bool,
    /// Show an agent's output as it was printed
    #[arg(long)]
    raw: bool,
}

/// Prints a unit's sessions and checks, and remembers how far it has come.
struct Transcript<'a> {
    args: &'a Args,
    paths: Paths,
    /// The sessions and checks that have been printed in full.
    told: HashSet<String>,
    /// The session that is being printed, and how many bytes of its log are done.
    place: Option<(String, u64)>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (path, id) = locate::job_and_word(args.job.clone(), args.unit.clone())?;
    let project = Project::open(&path, None, job::LoadFor::Read, |_| {})?;
    project.unit(&id)?;
    let mut transcript = Transcript {
        args: &args,
        paths: project.paths()?,
        told: HashSet::new(),
        place: None,
    };
    let mut journal = None;
    loop {
        // Look for the driver before reading, so that whatever ends meanwhile is read once more.
        let has_driver = Holder::of(&transcript.paths).is_some();
        let is_settled = project.file.read().is_ok_and(|snapshot| {
            let status = snapshot.job().unit(&id).map(|unit| unit.status);
            status.is_none_or(|it| it.is_terminal() || it == checkpoints::job::Status::Blocked)
        });
        if journal.is_none() {
            journal = Journal::open_existing(&transcript.paths.journal())?;
        }
        let mut sessions = match &journal {
            Some(journal) if args.follow => journal.sessions_of(&id)?,
            journal => account::sessions(&project.file, journal.as_ref())?,
        };
        sessions.retain(|session| session.unit == id);
        let is_running =
            |session: &Session| Task::adopt(transcript.paths.task(&session.id)).is_running();
        let goes_on = (has_driver && !is_settled) || sessions.last().is_some_and(is_running);
        let wanted = args.session.map(|number| number as usize);
        for (session, number) in sessions.iter().zip(1..) {
            if wanted.is_none_or(|wanted| wanted == number) {
                transcript.tell(session, number, journal.as_ref())?;
            }
        }
        let is_told =
            wanted.is_some() && sessions.iter().any(|it| transcript.told.contains(&it.id));
        if args.follow && goes_on && !is_told {
            std::thread::sleep(LOOK_EVERY);
            continue;
        }
        let had = text::count(sessions.len(), "session");
        if let Some(wanted) = wanted.filter(|wanted| *wanted > sessions.len()) {
            let reason = format!("{id} has had {had}, so it has no session {wanted}");
            bail!(Refusal::bad_input(reason, "leave --session out"));
        } else if sessions.is_empty() {
            terminal::err(&format!("{id} has had no session yet."));
        }
        return Ok(ExitCode::SUCCESS);
    }
}

impl Transcript<'_> {
    fn tell(&mut self, session: &Session, number: usize, journal: Option<&Journal>) -> Result<()> {
        // Another tool's sessions have no id.
        if !session.id.is_empty() && self.told.contains(&session.id) {
            return Ok(());
        }
        let offset = match self.place.take() {
            Some((id, offset)) if id == session.id && !id.is_empty() => offset,
            _ => {
                self.introduce(session, number);
                0
            }
        };
        let agent = if self.args.raw {
            PLAIN
        } else {
            log::agent(session.agent.as_deref())
        };
        let offset = self.copy_log(&session.id, offset, &agent, session.stage > Stage::Started);
        self.place = Some((session.id.clone(), offset.unwrap_or(0)));
        if session.stage == Stage::Started {
            return Ok(());
        }
        let report = format!("report of {} {number}", session.id);
        if self.told.insert(report) {
            if offset.is_none() {
                terminal::out("[its output is not kept on this machine]");
            }
            said(session).iter().for_each(|line| terminal::out(line));
        }
        for check in journal.map_or(Ok(Vec::new()), Journal::checks)? {
            if check.session.as_ref() == Some(&session.id)
                && matches!(check.purpose, Purpose::Verify | Purpose::Gate)
                && self.told.insert(check.id.clone())
            {
                self.tell_check(&check);
            }
        }
        if session.stage >= Stage::Closed {
            terminal::out(&format!("{}\n", verdict(session)));
            self.told.insert(session.id.clone());
        }
        Ok(())
    }

    fn introduce(&self, session: &Session, number: usize) {
        let who = [&session.agent, &session.model].into_iter().flatten();
        let who: String = who.map(|name| format!(", {name}")).collect();
        terminal::out(&format!(
            "== {}, session {number} (attempt {}{who}), {}",
            text::cell(&session.unit, 100),
            session.attempt,
            clock::moment(session.started_ms)
        ));
        if self.args.prompt
            && let Ok(prompt) = std::fs::read_to_string(self.paths.prompt(&session.id))
        {
            let prompt = text::indent(&prompt);
            terminal::out(&format!("-- its prompt\n{prompt}\n-- its output"));
        }
    }

    /// Prints the log's whole lines from `offset`, and gives where they end. `None` if it is gone.
    fn copy_log(&self, id: &str, offset: u64, agent: &Agent, has_ended: bool) -> Option<u64> {
        log::each_line(&self.paths.log(id), offset..u64::MAX, has_ended, |line| {
            render_line(agent, line).inspect(|text| terminal::out(text));
        })
    }

    fn tell_check(&self, check: &CheckRun) {
        let is_gate = check.purpose == Purpose::Gate;
        let name = if is_gate { "gate" } else { "check" };
        terminal::out(&format!("-- the driver's {name}: {}", check.command));
        if self.copy_log(&check.id, 0, &PLAIN, true).is_none() && !check.output.is_empty() {
            terminal::out(&check.output);
        }
        let time = clock::span(check.duration_ms);
        terminal::out(&if check.passed {
            format!("-- passed, after {time}")
        } else {
            format!("-- failed: {}, after {time}", check.how)
        });
    }
}

fn said(session: &Session) -> Vec<String> {
    let said = &session.said;
    let units: Vec<String> = (said.units.iter())
        .map(|unit| {
            let [id, brief, verify] =
                ["id", "brief", "verify"].map(|key| unit[key].as_str().unwrap_or("?"));
            format!("{id}: {} (verify: {verify})", text::one_line(brief, 300))
        })
        .collect();
    let parts: [(&str, &[String]); 6] = [
        ("summary", said.summary.as_slice()),
        ("notes", said.notes.as_slice()),
        ("do not", &said.do_not),
        ("finding", &said.findings),
        ("proposed", &units),
        ("question", said.question.as_slice()),
    ];
    let lines = parts.iter().flat_map(|(name, all)| {
        all.iter()
            .map(move |text| text::indent(&format!("{name}: {text}")))
    });
    let mut lines: Vec<String> = lines.collect();
    if !lines.is_empty() {
        lines.insert(0, "-- the agent said".into());
    }
    lines
}

fn verdict(session: &Session) -> String {
    let what = match (session.outcome, &session.failure, &session.landing) {
        (Outcome::Failed, Some(failure), _) => format!("failed: {}", failure.summary),
        (Outcome::Landed, _, Some(it)) if it.commits.is_empty() => {
            format!("passed on {:.7}", it.commit)
        }
        (Outcome::Landed, _, Some(it)) => format!("landed as {:.7}", it.commit),
        (outcome, ..) => outcome.as_str().replace('_', " "),
    };
    let mut figures = vec![clock::span(session.duration_ms)];
    let tokens = session.usage.all_tokens();
    figures.extend((tokens > 0).then(|| format!("{} tokens", text::tokens(tokens))));
    let cost = session.usage.cost_usd.filter(|usd| *usd > 0.0);
    figures.extend(cost.map(text::dollars));
    format!("== {what} ({})", figures.join(", "))
}
