//! `driver pr`, and the rounds of `driver run --pr`: take in, work, publish, and perhaps watch.

use std::fmt;
use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use base::cancel::Cancel;
use base::exit::{Code, Refusal};
use base::{clock, files, terminal};
use checkpoints::journal::{Journal, UserCommand};
use checkpoints::settings::Settings;
use job::base_branch::TRUNKS;
use job::{LoadFor, Project};
use parking_lot::Mutex;
use run::display::{self, Display};
use run::lock::{Lock, Phase};
use run::system::Signals;
use run::{Extension, Options, ending};
use serde_json::json;

use crate::api::{self, State};
use crate::connection::{self, Connection, as_refusal, outside_runtime};
use crate::intake::{self, Intake};
use crate::publish::{self, Shown};
use crate::survey::{self, Survey};

const USUAL_PERIOD: Duration = Duration::from_secs(60);
const LOOK_AT_THE_JOB_EVERY: Duration = Duration::from_millis(500);

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Pull requests")]
pub struct Flags {
    /// Take in the reviews, red checks and base of the job's pull request, and open or update it afterwards
    #[arg(long, conflicts_with_all = ["in_place", "dry_run"])]
    pub pr: bool,
    /// One pull request for each unit, or for each N units
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "1", requires = "pr", value_parser = clap::value_parser!(u16).range(1..))]
    pub stack: Option<u16>,
    /// Go on until the pull request is merged or closed, or a budget is spent
    #[arg(long, requires = "pr")]
    pub watch: bool,
    /// How often --watch looks at the forge [default: 1m]
    #[arg(long, value_name = "TIME", requires = "watch", value_parser = clock::parse_span)]
    pub watch_every: Option<Duration>,
}

/// `driver pr`.
pub fn publish(project: &Project, stack: Option<u16>, as_json: bool) -> Result<()> {
    let connection = Connection::new(&project.repo, &project.settings, &Cancel::default())?;
    let _turn = take_turn(project)?;
    let step = || {
        let Some(mut survey) = Survey::take(&connection, project, stack.map(usize::from))? else {
            let fix = format!(
                "run `driver run {} --pr`, or check its branch out",
                project.shown()
            );
            bail!(Refusal::bad_input("the job has no branch here yet", fix));
        };
        Ok((publish_from(&mut survey)?, require_an_offer(&survey)))
    };
    let (shown, offer) = connection.persist(step).map_err(as_refusal)?;
    if as_json {
        terminal::json(&json!({"requests": shown}));
    } else {
        terminal::out(&lines(&shown));
    }
    offer
}

/// Every request may be merged while the base still lacks work, for which a conflict allows no layer.
fn require_an_offer(survey: &Survey) -> Result<()> {
    let Survey { stack, facts, .. } = survey;
    if stack.has_conflict && stack.layers.is_empty() {
        let work = stack.strayed.first().map_or(&facts.branch, |it| &it.url);
        bail!(Refusal::needs_person(
            format!(
                "work of {work} is not in {}, and conflicts with it",
                facts.base
            ),
            format!(
                "run `driver run {} --pr`, and let its sync land",
                facts.project.shown()
            )
        ));
    }
    Ok(())
}

/// Two drivers that looked at the same moment would both post what is missing.
fn take_turn(project: &Project) -> Result<File> {
    let folder = project.paths()?.state;
    files::make_folder(&folder)?;
    let path = folder.join("forge.lock");
    let locked = File::create(&path).and_then(|file| file.lock().map(|()| file));
    locked.with_context(|| format!("cannot lock {}", path.display()))
}

fn publish_from(survey: &mut Survey) -> Result<Vec<Shown>> {
    let facts = &survey.facts;
    let fix = format!(
        "run `driver run {} --pr`, which merges that and checks it",
        facts.project.shown()
    );
    if survey.lacks_pushed_commits()?
        && survey
            .stack
            .layers
            .iter()
            .any(|it| it.pushed != Some(it.head))
    {
        let reason = format!(
            "{} has commits on the remote that it lacks here, and is never forced",
            facts.branch
        );
        bail!(Refusal::needs_person(reason, fix));
    } else if survey.stack.has_conflict && !survey.stack.layers.is_empty() {
        terminal::err(&format!(
            "warning: the stack conflicts with {}; {fix}",
            facts.base
        ));
    }
    publish::publish(survey)
}

fn lines(shown: &[Shown]) -> String {
    if shown.is_empty() {
        return "The job has no work that its base lacks, so there is no pull request.".into();
    }
    let line = |it: &Shown| {
        let state = match it.state {
            State::Open if it.draft => "draft",
            State::Open => "ready",
            State::Merged => "merged",
            State::Closed => "closed",
        };
        format!(
            "{state:>8} {}  {}",
            it.url,
            it.proof.as_deref().unwrap_or_default()
        )
        .trim_end()
        .to_owned()
    };
    Vec::from_iter(shown.iter().map(line)).join("\n")
}

/// What `--pr` adds to a run.
struct Rounds {
    connection: Connection,
    flags: Flags,
    options: Options,
    /// How the last run's intake went. `None` if the run did not get past it.
    intake: Mutex<Option<Taken>>,
    /// What the user was last told.
    shown: Mutex<Option<Vec<Shown>>>,
}

struct Taken {
    bound: Option<Refusal>,
}

impl fmt::Debug for Rounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.flags.fmt(f)
    }
}

enum Next {
    Run,
    Wait(Duration),
    End,
}

fn open(options: &Options) -> Result<Project> {
    let adjust = |settings: &mut Settings| {
        options.apply(settings);
        settings.forge.get_or_insert_default();
    };
    Project::open(
        &options.job.path()?,
        options.config.as_deref(),
        LoadFor::Read,
        adjust,
    )
}

/// `driver run --pr`. Gives the exit code.
pub async fn run(options: &Options, flags: &Flags) -> Result<u8> {
    let signals = Signals::listen()?;
    let ended = rounds(options, flags, &signals.stop)
        .await
        .map_err(as_refusal);
    match (ended, signals.received()) {
        (Err(_), Some(signal)) => Err(ending::signalled(signal).into()),
        (ended, _) => ended,
    }
}

async fn rounds(options: &Options, flags: &Flags, cancel: &Cancel) -> Result<u8> {
    let began_ms = clock::now_ms();
    let rounds = Arc::new(outside_runtime(|| Rounds::new(options, flags, cancel))?);
    let limit = open(options)?
        .settings
        .max_wall_clock_seconds
        .map(|it| clock::millis(it.duration()));
    let mut options = Options {
        extension: Some(Arc::clone(&rounds) as Arc<dyn Extension>),
        // All rounds share the time.
        began_ms: Some(began_ms),
        ..rounds.options.clone()
    };
    let mut dropping = Vec::new();
    loop {
        let code = run::run(&options).await?;
        let is_over = ![Code::Done, Code::NeedsPerson, Code::Budget, Code::Exhausted]
            .iter()
            .any(|it| *it as u8 == code);
        let Some(taken) = rounds.intake.lock().take().filter(|_| !is_over) else {
            return Ok(code);
        };
        let may_go_on = code != Code::Budget as u8;
        let unneeded = intake::unneeded(&open(&options)?)?;
        if unneeded.is_empty() || unneeded == dropping || !may_go_on {
            let may_watch = flags.watch && may_go_on && taken.bound.is_none();
            let deadline = limit.map(|limit| (began_ms.saturating_add(limit), limit));
            if !outside_runtime(|| rounds.publish_and_watch(may_go_on, may_watch, deadline))? {
                return taken.bound.map_or(Ok(code), |bound| Err(bound.into()));
            }
        }
        dropping = unneeded;
        options.fresh = false;
    }
}

impl Rounds {
    /// Refuses a wrong token or branch before any session. A forge that is down refuses nothing.
    fn new(options: &Options, flags: &Flags, cancel: &Cancel) -> Result<Self> {
        let project = open(options)?;
        let connection = Connection::new(&project.repo, &project.settings, cancel)?;
        let default = match connection.forge.default_branch() {
            Err(error) if connection::passing(&error).is_some() => None,
            asked => Some(asked?),
        };
        let is_base = |name: &str| {
            [&default, &connection.settings.base]
                .iter()
                .any(|it| it.as_deref() == Some(name))
        };
        let is_shared = |name: &String| is_base(name) || TRUNKS.contains(&name.as_str());
        let recorded = project.job.state.repo.as_ref().map(|it| it.branch.clone());
        let branch = match (project.settings.branch.clone(), recorded) {
            (Some(named), _) if options.ci && is_shared(&named) => bail!(Refusal::bad_input(
                format!("--ci would push the work to {named} itself, and leave nothing to review"),
                "name another branch with --branch"
            )),
            (Some(named), _) => Some(named),
            (None, Some(recorded)) => Some(recorded).filter(|it| !(options.ci && is_shared(it))),
            (None, None) => project.repo.current_branch()?.filter(|it| !is_shared(it)),
        };
        Ok(Self {
            options: Options {
                branch: Some(branch.unwrap_or_else(|| survey::own_branch(&project))),
                ..options.clone()
            },
            connection,
            flags: flags.clone(),
            intake: Mutex::default(),
            shown: Mutex::default(),
        })
    }

    fn survey<'a>(&'a self, project: &'a Project) -> Result<Option<Survey<'a>>> {
        Survey::take(&self.connection, project, self.flags.stack.map(usize::from))
    }

    /// True if there is more work. `deadline` is when the time is up, and how long it was, in milliseconds.
    fn publish_and_watch(
        &self,
        may_go_on: bool,
        may_watch: bool,
        deadline: Option<(u64, u64)>,
    ) -> Result<bool> {
        let period = self.flags.watch_every.unwrap_or(USUAL_PERIOD);
        // While it watches, this is the job's run to `driver status`, `stop` and `answer`.
        let mut lock = None;
        loop {
            let project = open(&self.options)?;
            let stamp = project.file.stamp();
            let next = match self
                .connection
                .persist(|| self.look(&project, may_go_on, may_watch))
            {
                Ok(next) => next,
                Err(error) => {
                    // Once a request is being watched, git's trouble with the remote may pass too.
                    let is_remotes = lock.is_some() && error.to_string().starts_with("cannot read");
                    let fault = connection::passing(&error);
                    if !may_watch || (fault.is_none() && !is_remotes) {
                        return Err(error);
                    }
                    Display::new(self.options.json).warn(&connection::reason(&error));
                    Next::Wait(fault.and_then(|it| it.wait).unwrap_or_default())
                }
            };
            let wait = match next {
                Next::Run => return Ok(true),
                Next::End => return Ok(false),
                Next::Wait(wait) => wait.max(period),
            };
            let paths = project.paths()?;
            if lock.is_none() {
                lock = Some(
                    Lock::take(&paths, Phase::Running)?
                        .map_err(|holder| holder.refusal(&project.shown()))?,
                );
                terminal::err(&format!(
                    "{:>8} for reviews, checks and the base",
                    "watching"
                ));
            }
            let journal = Journal::open(&paths.journal())?;
            let since = Instant::now();
            while let Some(left) = wait.checked_sub(since.elapsed()) {
                if let Some((_, limit)) = deadline.filter(|(end, _)| clock::now_ms() >= *end) {
                    bail!(ending::out_of_time(limit));
                }
                api::pause(left.min(LOOK_AT_THE_JOB_EVERY), &self.connection.cancel)?;
                if !journal.commands()?.is_empty() || project.file.stamp() != stamp {
                    return Ok(true);
                }
            }
        }
    }

    fn look(&self, project: &Project, may_go_on: bool, may_watch: bool) -> Result<Next> {
        let _turn = take_turn(project)?;
        let Some(mut survey) = self.survey(project)? else {
            return Ok(Next::End);
        };
        let has_news = |survey: &Survey| {
            let intake = Intake::gather(survey)?;
            anyhow::Ok(!intake.commands.is_empty() || (may_watch && intake.bound.is_some()))
        };
        if let Some(closed) = survey.stack.closed.as_ref().filter(|_| self.flags.watch) {
            self.show(vec![Shown::of(closed)]);
            return Ok(Next::End);
        } else if may_go_on && survey.lacks_pushed_commits()? && has_news(&survey)? {
            return Ok(Next::Run);
        }
        self.show(publish_from(&mut survey)?);
        let is_all_merged = survey.stack.layers.is_empty() && !survey.stack.has_conflict;
        if !may_watch {
            require_an_offer(&survey)?;
        }
        Ok(if !may_watch || is_all_merged {
            Next::End
        } else if has_news(&survey)? {
            Next::Run
        } else {
            Next::Wait(Duration::ZERO)
        })
    }

    fn show(&self, shown: Vec<Shown>) {
        let mut last = self.shown.lock();
        if last.as_ref() == Some(&shown) {
            return;
        } else if self.options.json {
            display::event(json!({"event": "pull_requests", "requests": shown}));
        } else {
            terminal::out(&lines(&shown));
        }
        *last = Some(shown);
    }

    fn take_in(&self) -> Result<Vec<UserCommand>> {
        let project = open(&self.options)?;
        let display = Display::new(self.options.json);
        let gather = || match self.survey(&project)? {
            Some(survey) => survey
                .require_none_closed()
                .and_then(|()| Intake::gather(&survey)),
            None => Ok(Intake::default()),
        };
        let mut intake = match self.connection.persist(gather) {
            Err(error) if connection::passing(&error).is_some() => {
                display.warn(&format!(
                    "{}; the job goes on without its feedback",
                    connection::reason(&error)
                ));
                Intake::default()
            }
            gathered => gathered?,
        };
        for line in &intake.news {
            display.note(&format!("taking in {line}"));
        }
        let drops = intake::unneeded(&project)?.into_iter();
        intake
            .commands
            .extend(drops.map(|unit| UserCommand::Drop { unit }));
        *self.intake.lock() = Some(Taken {
            bound: intake.bound,
        });
        Ok(intake.commands)
    }
}

impl Extension for Rounds {
    fn flags(&self) -> Vec<String> {
        let mut words = vec!["--pr".to_owned()];
        words.extend(self.flags.stack.map(|size| format!("--stack={size}")));
        words.extend(self.flags.watch.then(|| "--watch".to_owned()));
        words
    }

    fn apply(&self, settings: &mut Settings) {
        settings.forge.get_or_insert_default();
        // One such commit would block every later push.
        settings.protect.extend(
            self.connection
                .may_not_push_workflows
                .then(|| ".github/workflows/**".to_owned()),
        );
    }

    fn commands(&self) -> Result<Vec<UserCommand>> {
        outside_runtime(|| self.take_in()).map_err(as_refusal)
    }
}
