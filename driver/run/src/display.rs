//! What the user sees during a run: live lines on a terminal, plain lines in a pipe, or JSON.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::time::Duration;

use base::{clock, terminal, text};
use checkpoints::journal::{Outcome, Step};
use checkpoints::settings::Agent;
use console::{Color, style};
use indicatif::{MultiProgress, ProgressBar, ProgressState, ProgressStyle};
use repo::git::{Oid, short};
use serde::Serialize;
use serde_json::json;

/// Past this, a terminal would scroll. The rest are counted in the bar.
const MOST_LIVE_LINES: usize = 16;
const FAILURE_LINES: usize = 6;

/// With `--json`, each is one line, named by its `event` key.
#[derive(Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Notice<'a> {
    RunStarted {
        job: &'a str,
        branch: &'a str,
        units: usize,
        to_do: usize,
        jobs: usize,
    },
    SessionStarted {
        unit: &'a str,
        step: Step,
        attempt: u32,
        agent: Option<&'a str>,
        model: Option<&'a str>,
        resumed: bool,
    },
    SessionEnded {
        unit: &'a str,
        outcome: Outcome,
        duration_ms: u64,
        tokens: u64,
        cache_read_tokens: u64,
        cost_usd: Option<f64>,
        #[serde(skip)]
        has_work: bool,
    },
    Landed {
        unit: &'a str,
        commit: Oid,
        changed: bool,
        weak: bool,
        suspect: bool,
    },
    /// A session has passed its unit on to another step.
    HandedOn {
        unit: &'a str,
        outcome: Outcome,
        message: &'a str,
    },
    Failed {
        unit: &'a str,
        attempt: u32,
        reason: &'a str,
        output: &'a str,
        will_retry: bool,
        costs_attempt: bool,
        lost_race: bool,
    },
    Asked {
        unit: &'a str,
        question: &'a str,
    },
    Paused {
        agent: &'a str,
        until_ms: u64,
        reason: &'a str,
    },
    Waiting {
        reference: &'a str,
    },
    Rechecking {
        commit: Oid,
        checks: usize,
    },
    Note {
        message: &'a str,
    },
    Warning {
        message: &'a str,
    },
}

impl Notice<'_> {
    /// A label and a line, or nothing if it is not worth one.
    fn wording(&self) -> Option<(&'static str, Color, String)> {
        use Color::{Cyan, Green, Red, Yellow};
        Some(match *self {
            Self::RunStarted {
                job,
                branch,
                units,
                to_do,
                jobs,
            } => {
                let units = text::count(units, "unit");
                let line = format!("{job} on {branch}: {to_do} of {units} to do, {jobs} at a time");
                ("running", Cyan, line)
            }
            Self::SessionStarted {
                unit,
                step,
                attempt,
                agent,
                model,
                resumed,
            } => {
                let attempt = match step {
                    Step::Exam => Some("examiner".into()),
                    Step::Ruling => Some("second examiner".into()),
                    Step::Reading => Some("second reader".into()),
                    _ => (attempt > 1).then(|| format!("attempt {attempt}")),
                };
                let agent = agent.filter(|name| *name != Agent::Command(String::new()).name());
                let details: Vec<_> = [attempt.as_deref(), agent, model]
                    .into_iter()
                    .flatten()
                    .collect();
                let mut line = unit.to_owned();
                if !details.is_empty() {
                    line += &format!(" ({})", details.join(", "));
                }
                (if resumed { "resumed" } else { "started" }, Cyan, line)
            }
            Self::SessionEnded {
                unit,
                outcome,
                has_work,
                ..
            } => match outcome {
                Outcome::Interrupted if has_work => {
                    ("stopped", Yellow, format!("{unit}; its work is kept"))
                }
                Outcome::Interrupted => ("stopped", Yellow, unit.to_owned()),
                Outcome::OutOfRoom => {
                    let why = "ran out of turns or context; a fresh session goes on from its work";
                    ("full", Yellow, format!("{unit} {why}"))
                }
                _ => return None,
            },
            Self::Landed {
                unit,
                commit,
                changed,
                weak,
                suspect,
            } => {
                let colour = if weak { Yellow } else { Green };
                let caveat = match (suspect, weak) {
                    (true, _) => " (suspect)",
                    (_, true) => " (weak)",
                    _ => "",
                };
                let commit = short(commit);
                if changed {
                    ("landed", colour, format!("{unit} as {commit}{caveat}"))
                } else {
                    let line =
                        format!("{unit} on {commit}, with no change to tracked files{caveat}");
                    ("passed", colour, line)
                }
            }
            Self::Failed {
                unit,
                attempt,
                reason,
                output,
                will_retry,
                costs_attempt,
                lost_race,
            } => {
                if lost_race {
                    let line =
                        format!("{unit} with work that landed first, at no attempt: {reason}");
                    return Some(("clashed", Yellow, line));
                }
                let which = match (costs_attempt, will_retry) {
                    (false, _) => "its kept work".to_owned(),
                    (true, true) => format!("attempt {attempt}"),
                    (true, false) => format!("attempt {attempt} and last"),
                };
                let mut line = format!("{unit}, {which}: {reason}");
                let printed: Vec<_> = output.lines().filter(|it| !it.trim().is_empty()).collect();
                for printed in &printed[printed.len().saturating_sub(FAILURE_LINES)..] {
                    line += &format!("\n{:9}| {}", "", text::clip(printed, 200));
                }
                ("failed", Red, line)
            }
            Self::HandedOn {
                unit,
                outcome,
                message,
            } => {
                let is_doubt = matches!(outcome, Outcome::Suspect | Outcome::Disputed);
                let colour = if is_doubt { Yellow } else { Cyan };
                (outcome.as_str(), colour, format!("{unit}: {message}"))
            }
            Self::Asked { unit, question } => {
                // The run's last words have all of it.
                let question = question.lines().next().unwrap_or_default();
                ("question", Yellow, format!("from {unit}: {question}"))
            }
            Self::Paused {
                agent,
                until_ms,
                reason,
            } => {
                let until = clock::moment(until_ms);
                ("paused", Yellow, format!("{agent} until {until}: {reason}"))
            }
            Self::Waiting { reference } => ("waiting", Yellow, format!("for {reference}")),
            Self::Rechecking { commit, checks } => {
                let checks = text::count(checks, "check");
                ("recheck", Cyan, format!("{checks} on {}", short(commit)))
            }
            Self::Note { message } => ("note", Cyan, message.to_owned()),
            Self::Warning { message } => ("warning", Yellow, message.to_owned()),
        })
    }
}

pub struct Display {
    json: bool,
    live: Option<Live>,
}

struct Live {
    all: MultiProgress,
    total: ProgressBar,
    lines: HashMap<String, ProgressBar>,
}

impl Display {
    pub fn new(json: bool) -> Self {
        Self { json, live: None }
    }

    /// From now on there are live lines, if stderr is a terminal.
    pub fn go_live(&mut self) {
        let all = MultiProgress::new();
        if !self.json && std::io::stderr().is_terminal() && !all.is_hidden() {
            let total = all.add(ProgressBar::new(0).with_style(bar_style(
                "{bar:24.green/dim} {pos}/{len} units  {time}  {wide_msg}",
            )));
            total.enable_steady_tick(Duration::from_secs(1));
            self.live = Some(Live {
                all,
                total,
                lines: HashMap::new(),
            });
        }
    }

    pub fn finish(&mut self) {
        if let Some(live) = self.live.take() {
            live.lines.values().for_each(ProgressBar::finish_and_clear);
            live.total.finish_and_clear();
        }
    }

    pub fn tell(&self, notice: &Notice) {
        if self.json {
            return event(json!(notice));
        }
        let Some((label, colour, line)) = notice.wording() else {
            return;
        };
        let line = terminal::inert(&line);
        match &self.live {
            Some(live) => drop(live.all.println(format!(
                "{} {line}",
                style(format!("{label:>8}")).fg(colour).bold().for_stderr()
            ))),
            None => terminal::err(&format!("{label:>8} {line}")),
        }
    }

    pub fn note(&self, message: &str) {
        self.tell(&Notice::Note { message });
    }

    pub fn warn(&self, message: &str) {
        self.tell(&Notice::Warning { message });
    }

    pub fn is_live(&self) -> bool {
        self.live.is_some()
    }

    /// What a unit is doing now, and its tokens if they are known.
    pub fn show_unit(&mut self, unit: &str, doing: &str, tokens: u64) {
        let Some(live) = &mut self.live else { return };
        if !live.lines.contains_key(unit) && live.lines.len() < MOST_LIVE_LINES {
            let line = ProgressBar::new_spinner().with_style(bar_style(
                "{spinner:.cyan} {prefix:18!.bold} {time:>7}  {wide_msg}",
            ));
            let line = live
                .all
                .insert_before(&live.total, line.with_prefix(text::cell(unit, 60)));
            line.enable_steady_tick(Duration::from_millis(250));
            live.lines.insert(unit.to_owned(), line);
        }
        let tokens = if tokens > 0 {
            format!("{} tokens", text::tokens(tokens))
        } else {
            String::new()
        };
        if let Some(line) = live.lines.get(unit) {
            line.set_message(format!(
                "{}  {}",
                style(format!("{tokens:>13}")).dim().for_stderr(),
                text::cell(doing, 200)
            ));
        }
    }

    pub fn hide_unit(&mut self, unit: &str) {
        if let Some(live) = &mut self.live
            && let Some(line) = live.lines.remove(unit)
        {
            line.finish_and_clear();
            live.all.remove(&line);
        }
    }

    pub fn show_total(&self, finished: usize, all: usize, words: String) {
        if let Some(live) = &self.live {
            live.total.set_length(all as u64);
            live.total.set_position(finished as u64);
            live.total.set_message(words);
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.finish();
    }
}

fn bar_style(template: &str) -> ProgressStyle {
    let time = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let seconds = state.elapsed().as_secs();
        let _ = if seconds < 10 {
            write!(out, "{seconds}s")
        } else {
            out.write_str(&clock::span(seconds * 1000))
        };
    };
    ProgressStyle::with_template(template)
        .unwrap_or_else(|_| ProgressStyle::default_bar())
        .with_key("time", time)
}

/// Prints one event of `--json`, with the time.
pub fn event(mut value: serde_json::Value) {
    value["ts"] = jiff::Timestamp::now()
        .strftime("%Y-%m-%dT%H:%M:%S%.3fZ")
        .to_string()
        .into();
    terminal::json(&value);
}
