//! `driver status`: where a job stands, now or as it changes.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use base::{clock, terminal, text};
use checkpoints::journal::{Journal, Stage};
use checkpoints::{JobFile, report};
use job::lease::Leases;
use job::locate::{self, JobArg};
use job::overview::decided::Decided;
use job::overview::{self, Overview};
use job::refs::HELD;
use job::{LoadFor, Paths, Project, account, remarks, rewritten};
use run::ending::{LAST_STOP, Stop};
use run::fleet::sent::{self, Sent};
use run::lock::Holder;
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: JobArg,
    /// Print the reply of `shiftwork_status`, with each unit's figures and the run's state
    #[arg(long)]
    json: bool,
    /// Show it anew whenever it changes, until no driver is running the job
    #[arg(long)]
    watch: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let path = args.job.path()?;
    let screen = console::Term::stdout();
    let mut shown = String::new();
    loop {
        let (text, is_running) = look(&path, args.json)?;
        if text != shown {
            if args.watch && screen.is_term() && !args.json {
                screen.clear_screen()?;
            }
            terminal::out(&text);
            shown = text;
        }
        if !args.watch || !is_running {
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

/// Works with no repository and no journal too: the job file and its ledger are enough.
fn look(path: &Path, as_json: bool) -> Result<(String, bool)> {
    let file = JobFile::new(path);
    let repo = locate::repository(&file).ok();
    let paths = repo.as_ref().and_then(|repo| Paths::of(&file, repo).ok());
    // Look for the driver before reading, so that a run that ends meanwhile is shown once more,
    // with its end.
    let holder = paths.as_ref().and_then(Holder::of);
    let snapshot = file.load().map_err(job::refusal)?;
    let job = snapshot.job();
    let journal = paths
        .as_ref()
        .and_then(|it| Journal::open_existing(&it.journal()).ok()?);
    let mut sessions =
        account::sessions(&file, journal.as_ref()).or_else(|_| account::sessions(&file, None))?;
    let mut doing = Vec::new();
    for session in sessions.iter_mut().filter(|it| it.stage == Stage::Started) {
        let Some(paths) = &paths else { break };
        if let Some(activity) = ::report::progress::catch_up(paths, session) {
            let unit = text::cell(&session.unit, 40);
            let activity = text::cell(&activity, 100);
            doing.extend((!activity.is_empty()).then(|| format!("{unit}: {activity}")));
        }
    }
    let remote_tasks = paths.as_ref().map(Sent::all).unwrap_or_default();
    let mut overview = Overview::new(job, &sessions);
    if let Some(paths) = &paths {
        overview.show_leases(&Leases::read(paths)?);
    }
    let last_stop = (journal.as_ref()).and_then(|it| it.fact::<Stop>(LAST_STOP).ok()?);
    let mut paused = Vec::new();
    if let (Some(journal), Some(_)) = (&journal, holder) {
        paused = journal.waits().unwrap_or_default();
        paused.retain(|wait| wait.is_provider && wait.until_ms > clock::now_ms());
    }
    let prefix = (paths.as_ref()).and_then(|paths| job::refs::recorded(paths, &job.id));
    let held_ref = prefix.unwrap_or_else(|| job::refs::by_id(&job.id)) + HELD;
    let branch = job.state.repo.as_ref().map(|state| state.branch.as_str());
    let is_held = repo.as_ref().is_some_and(|repo| {
        let resolve = |name: &str| repo.resolve(name).ok()?;
        let tip = resolve(&format!("refs/heads/{}", branch.unwrap_or_default()));
        let has = |held| tip.is_some_and(|tip| repo.is_ancestor(held, tip).unwrap_or(false));
        resolve(&held_ref).is_some_and(|held| !has(held))
    });
    let was_rewritten = repo.iter().any(|it| rewritten::has_lost_its_end(it, job));
    let project = Project::open(path, None, LoadFor::Read, |_| {});
    let decided =
        (project.as_ref()).map_or_else(|_| Decided::default(), |it| Decided::of(it, &sessions));
    let finished = if was_rewritten || decided.has_unrecorded_revert() {
        None
    } else {
        remarks::finished_at(job)
    };
    let questions = overview::questions(job);

    if as_json {
        let mut reply = report::status(job);
        let more = json!({
            "job": job.id,
            "branch": branch,
            "finished": finished.is_some(),
            "running": holder.map(|holder| json!({"pid": holder.process.pid, "since_ms": holder.since_ms})),
            "waiting_ref": is_held.then_some(&held_ref),
            "paused": paused.iter().map(|wait| json!({"agent": wait.what, "until_ms": wait.until_ms})).collect::<Vec<_>>(),
            "questions": questions.iter().map(|(unit, text)| json!({"unit": unit, "text": text})).collect::<Vec<_>>(),
            "total": overview.total_json(),
            "last_stop": last_stop,
            "decisions": decided.decisions,
            "base_moved": decided.base_moved,
            "fleet": sent::json(&remote_tasks),
        });
        more.as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| reply[key] = value.clone());
        reply["details"] = overview.units_json();
        return Ok((reply.to_string(), holder.is_some()));
    }
    let shown = text::shell_word(&path.to_string_lossy());
    let name = text::cell(&job.id, 100);
    let on_branch = branch.map_or(String::new(), |branch| format!(" on {branch}"));
    let mut lines = vec![format!("{name}{on_branch}\n\n{}\n", overview.table())];
    lines.extend(decided.lines());
    lines.extend(doing);
    lines.extend(sent::lines(&remote_tasks));
    for wait in &paused {
        let until = clock::moment(wait.until_ms);
        lines.push(format!("{} is paused until {until}.", wait.what));
    }
    for (unit, question) in &questions {
        let which = match unit {
            Some(unit) if questions.len() > 1 => format!(" --unit {}", text::shell_word(unit)),
            _ => String::new(),
        };
        let asker = unit.unwrap_or("The job");
        lines.push(format!("{asker} asks: {question}"));
        lines.push(format!("  driver answer {shown}{which} 'your answer'"));
    }
    lines.extend(is_held.then(|| {
        format!("Checked work is not on the branch yet. Bring it in with: git merge {held_ref}")
    }));
    let again = match &project {
        Ok(project) => run::Options::next_run(project),
        Err(_) => run::Options::as_last_time(paths.as_ref(), &shown),
    };
    let with_workers = remote_tasks.iter().filter(|sent| sent.is_held()).count();
    lines.push(match (holder, finished, last_stop) {
        (Some(holder), ..) => format!("A driver is running it: process {}, since {}.", holder.process.pid, clock::moment(holder.since_ms)),
        (None, Some(commit), _) => format!("It is finished: {}. {commit:.7} passed every check.", overview.proofs()),
        _ if was_rewritten => format!("It was finished, but its branch no longer has that commit.\nNext: {again} --accept-head"),
        _ if sessions.iter().filter(|it| it.stage == Stage::Started).count() > with_workers => format!("Its driver was killed. `{again}` picks the sessions up, and `driver stop {shown}` ends them."),
        (None, None, Some(stop)) if stop.exit_code != 0 => {
            format!("The last run stopped at {} with exit {}: {}.\nNext: {}", clock::moment(stop.at_ms), stop.exit_code, stop.summary, stop.next.unwrap_or_default())
        }
        _ => format!("Next: {again}"),
    });
    Ok((lines.join("\n"), holder.is_some()))
}
