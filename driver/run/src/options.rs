//! The flags of `driver run`, which `driver check` takes too.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base::checkout::Checkout;
use base::{clock, files, text};
use checkpoints::job::Seconds;
use checkpoints::settings::{Agent, Settings};
use job::locate::JobArg;
use job::names::first_branch;
use job::staleness::Tolerance;
use job::{Paths, Project};

use crate::extension::Extension;
use crate::fleet::url;

const LAST_CALL: &str = "last-call-v1";
const MOST_JOBS: i64 = 4096;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Options {
    #[command(flatten)]
    pub job: JobArg,
    /// Sessions at once [default: 4]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MOST_JOBS))]
    pub jobs: Option<u16>,
    #[arg(long, value_name = "NAME", value_parser = executors::agent::named, help = format!("The agent for every role: {} [default: claude]", executors::agent::choices()))]
    pub agent: Option<Agent>,
    /// A shell command as the agent for every role. It gets the prompt on stdin
    #[arg(long, value_name = "SHELL", conflicts_with = "agent", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub agent_cmd: Option<String>,
    /// The settings [default: driver.json beside the job, or at the repository's root]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The branch on which work lands, made if it is missing
    #[arg(long, value_name = "NAME")]
    pub branch: Option<String>,
    /// Do only this unit and what it needs. Can be repeated
    #[arg(long, value_name = "UNIT")]
    pub only: Vec<String>,
    /// Work in this checkout, one unit at a time, for jobs that live on untracked files
    #[arg(long)]
    pub in_place: bool,
    /// Adopt the branch as it is, although the checkpoint has it elsewhere
    #[arg(long)]
    pub accept_head: bool,
    /// Adopt the changes that were made to the job or its settings during a run
    #[arg(long)]
    pub accept_job: bool,
    /// Set by `driver run --fresh`.
    #[arg(skip)]
    pub fresh: bool,
    #[arg(skip)]
    pub extension: Option<Arc<dyn Extension>>,
    /// When its time began to count, if that was before the run.
    #[arg(skip)]
    pub began_ms: Option<u64>,
    /// Start although the gate is red. It binds from the first landing that passes it
    #[arg(long)]
    pub allow_red_gate: bool,
    /// Work in a clone that will be thrown away: lock the job on the remote, commit its files,
    /// and push after each landing
    #[arg(long, conflicts_with = "in_place", help_heading = "CI")]
    pub ci: bool,
    /// How long the lock outlives a run that is killed [default: 10m]
    #[arg(long = "claim-time", value_name = "TIME", requires = "ci", help_heading = "CI", value_parser = parse_lock_time)]
    pub lock_time: Option<Duration>,
    /// Write a Markdown summary of the run to this file
    #[arg(long, value_name = "FILE", requires = "ci", help_heading = "CI")]
    pub summary: Option<PathBuf>,
    /// Print JSON on stdout
    #[arg(long)]
    pub json: bool,
    /// The most agent sessions for the job, across runs
    #[arg(long, value_name = "N", help_heading = "Budgets")]
    pub max_sessions: Option<u64>,
    /// The most tokens for the job, cache reads included, across runs
    #[arg(long, value_name = "N", help_heading = "Budgets")]
    pub max_tokens: Option<u64>,
    /// The most dollars for the job, across runs
    #[arg(long, value_name = "USD", help_heading = "Budgets", value_parser = parse_dollars)]
    pub max_usd: Option<f64>,
    /// The longest that this run may take: seconds, or a span such as 45m or "7h 30m"
    #[arg(long, value_name = "TIME", help_heading = "Budgets", value_parser = clock::parse_span)]
    pub max_time: Option<Duration>,
    #[command(flatten)]
    pub fleet: crate::fleet::FleetFlags,
    /// Work on this machine, although the settings name a fleet
    #[arg(long, conflicts_with_all = ["temporal", "remote"], help_heading = "Fleet")]
    pub local: bool,
}

fn parse_dollars(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|usd: &f64| usd.is_finite() && *usd >= 0.0)
        .ok_or("give a number of dollars, such as 25 or 2.50")
}

fn parse_lock_time(text: &str) -> Result<Duration, String> {
    Some(clock::parse_span(text)?)
        .filter(|time| (1..=24 * 3600).contains(&time.as_secs()))
        .ok_or_else(|| "give a time between one second and 24 hours".into())
}

impl Options {
    /// Which differences from the checkpoint these flags let a run go on with.
    pub fn tolerance(&self) -> Tolerance {
        Tolerance {
            any: self.accept_head,
            new_commits: self.ci,
            dirt: false,
            rerun: Some(self.again(&["--accept-head"])),
        }
    }

    pub fn checkout(&self) -> Checkout {
        self.in_place.into()
    }

    /// Flags win over the settings.
    pub fn apply(&self, settings: &mut Settings) {
        let command = self.agent_cmd.clone().map(Agent::Command);
        if let Some(agent) = self.agent.clone().or(command) {
            for role in settings.roles.values_mut() {
                role.agent.clear();
            }
            settings.agent = vec![agent];
        }
        settings.jobs = self.jobs.map_or(settings.jobs, usize::from);
        if self.in_place {
            settings.jobs = 1;
            settings.verify_jobs = Some(1);
        }
        self.fleet.apply(settings);
        self.extension.iter().for_each(|it| it.apply(settings));
        if self.local {
            settings.temporal = None;
            settings.remote = None;
        }
        settings.branch = self.branch.clone().or(settings.branch.take());
        settings.max_sessions = self.max_sessions.or(settings.max_sessions);
        settings.max_tokens = self.max_tokens.or(settings.max_tokens);
        settings.max_usd = self.max_usd.or(settings.max_usd);
        let max_time = self.max_time.map(|time| Seconds(time.as_secs_f64()));
        settings.max_wall_clock_seconds = max_time.or(settings.max_wall_clock_seconds);
    }

    /// Stores this run's flags, so that other commands can print how to go on. A failure is ignored.
    pub fn remember(&self, paths: &Paths) {
        let without_job = Self {
            job: JobArg::default(),
            ..self.clone()
        };
        let _ = files::replace(&paths.state.join(LAST_CALL), without_job.again(&[]));
    }

    /// The command that runs `job`, a shell word, with the flags of its last run.
    pub fn as_last_time(paths: Option<&Paths>, job: &str) -> String {
        let last = paths.and_then(|it| std::fs::read_to_string(it.state.join(LAST_CALL)).ok());
        let flags = last.as_ref().and_then(|it| it.strip_prefix("driver run"));
        format!("driver run {job}{}", flags.unwrap_or_default())
    }

    /// As [`Self::as_last_time`], and with a branch of its own for a first run.
    pub fn next_run(project: &Project) -> String {
        let job = project.shown();
        let again = Self::as_last_time(project.paths().ok().as_ref(), &job);
        match again.ends_with(&job).then(|| first_branch(project)) {
            Some(Some(branch)) => format!("{again} --branch {}", text::shell_word(&branch)),
            _ => again,
        }
    }

    /// The command that goes on with this run, with `extra` at its end.
    pub fn again(&self, extra: &[&str]) -> String {
        let shown = |path: &PathBuf| path.to_string_lossy().into_owned();
        let max_seconds = self.max_time.map(|time| time.as_secs_f64());
        let valued = [
            ("-j", self.jobs.map(|jobs| jobs.to_string())),
            ("--agent", self.agent.as_ref().map(Agent::to_string)),
            ("--agent-cmd", self.agent_cmd.clone()),
            ("--config", self.config.as_ref().map(shown)),
            ("--branch", self.branch.clone()),
            ("--max-sessions", self.max_sessions.map(|it| it.to_string())),
            ("--max-tokens", self.max_tokens.map(|it| it.to_string())),
            ("--max-usd", self.max_usd.map(|it| it.to_string())),
            ("--max-time", max_seconds.map(|it| it.to_string())),
            ("--temporal", self.fleet.temporal.clone()),
            ("--remote", self.fleet.remote.as_deref().map(url::shown)),
            ("--queue", self.fleet.queue.clone()),
        ];
        let switches = [
            ("--in-place", self.in_place),
            ("--ci", self.ci),
            ("--local", self.local),
            ("--allow-red-gate", self.allow_red_gate),
        ];
        let job = self.job.job.as_ref().or(self.job.checkpoint.as_ref());
        let mut words = Vec::from_iter(job.map(shown));
        for (flag, value) in valued {
            if let Some(value) = value
                && !extra.contains(&flag)
            {
                words.extend([flag.to_owned(), value]);
            }
        }
        for (flag, is_set) in switches {
            words.extend(is_set.then(|| flag.to_owned()));
        }
        words.extend(self.extension.iter().flat_map(|it| it.flags()));
        words.extend(extra.iter().map(ToString::to_string));
        words.iter().fold("driver run".to_owned(), |command, word| {
            format!("{command} {}", text::shell_word(word))
        })
    }
}
