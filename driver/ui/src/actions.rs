//! What the user does in the page. A decision is a command of this binary, so the page and the
//! terminal cannot disagree.

use std::ffi::OsStr;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use base::exit::Refusal;
use report::review::Comment;
use serde::{Deserialize, Serialize};

use super::site::Site;

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action {
    /// With no unit, the question is the whole job's.
    Answer {
        unit: Option<String>,
        text: String,
    },
    /// The `command` that the page shows may name more units, which failed in the same way.
    Retry {
        unit: String,
        command: Option<String>,
        text: String,
    },
    Drop {
        unit: String,
    },
    Stop,
    /// A command that the page shows, such as the one that starts a run.
    Run {
        command: String,
    },
    /// Without a `choice`, it only tells which other units are affected, if any are.
    Revert {
        unit: String,
        choice: Option<Choice>,
    },
    /// Sends `text` back with the comments on the unit's lines.
    Redo {
        unit: String,
        commit: String,
        text: String,
    },
    Mark {
        unit: String,
        commit: String,
        is_read: bool,
    },
    Comment {
        unit: String,
        commit: String,
        #[serde(flatten)]
        comment: Comment,
    },
}

/// What becomes of the units that a revert affects.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    Cascade,
    Keep,
}

#[derive(Default, Serialize)]
pub struct Outcome {
    exit_code: i32,
    /// What the command printed.
    output: String,
}

impl Action {
    pub fn carry_out(self, site: &Site) -> Result<Outcome> {
        match self {
            Self::Answer { unit, text } => {
                let asker = unit.map(|unit| format!("--unit={unit}"));
                driver(site, "answer", asker, [text])
            }
            Self::Retry {
                unit,
                command,
                text,
            } => {
                let hint = (!text.trim().is_empty()).then(|| format!("--hint={text}"));
                match command {
                    Some(command) => run_as_shown(site, &command, hint),
                    None => driver(site, "retry", hint, [unit]),
                }
            }
            Self::Drop { unit } => driver(site, "drop", [], [unit]),
            Self::Stop => driver(site, "stop", [], []),
            Self::Run { command } => run_as_shown(site, &command, None),
            Self::Revert { unit, choice } => {
                let mut flags = site.decision_flags()?;
                flags.extend(choice.map(|choice| match choice {
                    Choice::Cascade => "--cascade".into(),
                    Choice::Keep => "--keep".into(),
                }));
                driver(site, "revert", flags, [unit])
            }
            Self::Redo { unit, commit, text } => {
                let hint = site.review(&unit, &commit, |review| review.hint(&text))?;
                let mut flags = site.decision_flags()?;
                flags.push(format!("--hint={hint}"));
                let outcome = driver(site, "redo", flags, [unit.clone()])?;
                if outcome.exit_code == 0 {
                    site.review(&unit, &commit, |review| review.comments.clear())?;
                }
                Ok(outcome)
            }
            Self::Mark {
                unit,
                commit,
                is_read,
            } => {
                site.review(&unit, &commit, |review| review.is_read = is_read)?;
                Ok(Outcome::default())
            }
            Self::Comment {
                unit,
                commit,
                comment,
            } => {
                site.review(&unit, &commit, |review| review.comment(comment))?;
                Ok(Outcome::default())
            }
        }
    }
}

/// `driver COMMAND FLAGS -- JOB WORDS`. No shell reads it, and no word is taken for a flag.
fn driver(
    site: &Site,
    command: &str,
    flags: impl IntoIterator<Item = String>,
    words: impl IntoIterator<Item = String>,
) -> Result<Outcome> {
    let mut driver = Command::new(work::own_program()?);
    driver.arg(command).args(flags);
    driver.arg("--").arg(&site.job).args(words);
    outcome_of(driver)
}

fn run_as_shown(site: &Site, shown: &str, flag: Option<String>) -> Result<Outcome> {
    let words = shlex::split(shown).filter(|words| words.first().is_some_and(|it| it == "driver"));
    let (Some([_, command, _job, rest @ ..]), true) = (words.as_deref(), site.offers(shown)?)
    else {
        bail!(Refusal::bad_input(
            "the page does not offer that command now",
            "close this, and see how the job stands"
        ));
    };
    // The last run may have named the job from another folder.
    let mut driver = Command::new(work::own_program()?);
    driver.args([OsStr::new(command), site.job.as_os_str()]);
    driver.args((command == "run").then_some("--detach"));
    if command == "sync" {
        driver.args(site.decision_flags()?);
    }
    driver.args(flag).args(rest);
    outcome_of(driver)
}

/// Both streams share a file, so that they read in order, as in a terminal.
fn outcome_of(mut command: Command) -> Result<Outcome> {
    let file = tempfile::NamedTempFile::new()?;
    command.stdin(Stdio::null());
    command.stdout(file.as_file().try_clone()?);
    command.stderr(file.as_file().try_clone()?);
    let status = command.status().context("cannot start the command")?;
    let printed = std::fs::read(file.path())?;
    Ok(Outcome {
        exit_code: status.code().unwrap_or(-1),
        output: String::from_utf8_lossy(&printed).trim().to_owned(),
    })
}
