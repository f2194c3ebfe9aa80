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
    Retry {
        unit: String,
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
    Revert {
        unit: String,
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
            Self::Retry { unit, text } => {
                let hint = (!text.trim().is_empty()).then(|| format!("--hint={text}"));
                driver(site, "retry", hint, [unit])
            }
            Self::Drop { unit } => driver(site, "drop", [], [unit]),
            Self::Stop => driver(site, "stop", [], []),
            Self::Run { command } => run_as_shown(site, &command),
            Self::Revert { unit } => driver(site, "revert", [], [unit]),
            Self::Redo { unit, commit, text } => {
                let hint = site.review(&unit, &commit, |review| review.hint(&text))?;
                let outcome = driver(site, "redo", [format!("--hint={hint}")], [unit.clone()])?;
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
    outcome_of(driver.arg("--").arg(&site.job).args(words))
}

fn run_as_shown(site: &Site, shown: &str) -> Result<Outcome> {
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
    outcome_of(driver.args(rest))
}

fn outcome_of(command: &mut Command) -> Result<Outcome> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.context("cannot start the command")?;
    let printed = [output.stderr, output.stdout].concat();
    Ok(Outcome {
        exit_code: output.status.code().unwrap_or(-1),
        output: String::from_utf8_lossy(&printed).trim().to_owned(),
    })
}
