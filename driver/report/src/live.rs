//! The report as `driver ui` shows it: one view at a time, made anew for each request.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use checkpoints::job::Status;
use checkpoints::journal::Journal;
use executors::agent::entries;
use executors::supervisor::Task;
use job::{Paths, Project, decisions};
use minijinja::value::Serde;
use minijinja::{Value, context};
use run::fleet::sent::Sent;
use serde::Serialize;

pub use super::changes::Summaries;
use super::log;
use super::model::{Concern, ConcernKind, Report};
use super::render::{Page, templates};
use super::review::{Review, Reviews};
use super::units::Outline;

/// The page's only script.
pub const SCRIPT: &str = include_str!("../assets/report/live/live.js");
/// How much of a log one request reads.
const PIECE_BYTES: u64 = 512 << 10;

/// Where in the page the user is.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    Overview,
    /// The list of units, with this one open.
    Units(Option<&'a str>),
}

/// What the templates know only in the live page.
#[derive(Serialize)]
struct Live<'a> {
    tab: &'static str,
    /// The index of the open unit.
    focus: Option<usize>,
    /// Of the open unit, as are the next two.
    is_proven: bool,
    may_revert: bool,
    may_redo: bool,
    /// Landed units whose revert has not landed yet.
    leaving: BTreeSet<&'a str>,
    /// Indexes of units, those that need the most reading first.
    order: Vec<usize>,
    /// One for each unit, as is the next list.
    to_read: Vec<usize>,
    reviews: Vec<Review>,
    /// How many units' lines are missing from the figures.
    uncounted: usize,
    /// The questions that `driver answer` takes next: the first of each unit, and of the job.
    answerable: BTreeMap<&'a str, bool>,
    /// The command that starts a run.
    start: &'a str,
}

/// The inside of the page.
pub fn view(
    project: &Project,
    summaries: &mut Summaries,
    place: Place,
    start: &str,
) -> Result<String> {
    let (tab, focus) = match place {
        Place::Overview => ("overview", None),
        Place::Units(focus) => ("units", focus),
    };
    let mut report = outline(project, summaries, focus)?;
    for need in &mut report.needs_you {
        // A command that only goes on with the job must do as the button beside it does.
        if start.starts_with(&format!("{} ", need.command)) {
            start.clone_into(&mut need.command);
        }
    }
    let page = Page::of(&report);
    let units = &report.units;
    let to_read = Vec::from_iter(units.iter().map(|unit| unit.lines_to_read()));
    let mut order = Vec::from_iter(0..units.len());
    order.sort_by_key(|&index| urgency(&page.flags[index], to_read[index]));
    let journal = Journal::open_existing(&project.paths()?.journal())?;
    let mut reviews = Reviews::load(journal.as_ref())?;
    let reviews = units.iter().map(|unit| match unit.status {
        Status::Done => reviews.take(&unit.id, unit.commits.last().map_or("", |it| it)),
        _ => Review::default(),
    });
    let asked = report.needs_you.iter().rev();
    let asked = asked.filter_map(|need| Some((&need.unit, need.question.as_deref()?)));
    let first_questions = asked.collect::<HashMap<_, _>>().into_values();
    let leaving = decisions::leaving(&Vec::from_iter(&project.job.units), |it| it.status);
    let open_unit = focus.and_then(|id| project.job.unit(id));
    let focus = units.iter().position(|unit| Some(&*unit.id) == focus);
    let live = Live {
        tab,
        focus,
        is_proven: focus.is_some_and(|index| units[index].is_proven),
        may_revert: open_unit.is_some_and(|unit| unit.merge().is_none()),
        may_redo: open_unit
            .is_some_and(|it| decisions::obstacle_to_redo(&project.job, it).is_none()),
        leaving: leaving.into_iter().collect(),
        order,
        to_read,
        reviews: reviews.collect(),
        uncounted: summaries.put_off,
        answerable: first_questions.map(|question| (question, true)).collect(),
        start,
    };
    let values = context!(live => Value::from(Serde(live)), ..Serde(page));
    Ok(templates()?
        .get_template("live/view.html")?
        .render(values)?)
}

/// The commands that the report tells the user to run.
pub fn advised_commands(project: &Project, summaries: &mut Summaries) -> Result<Vec<String>> {
    let needs = outline(project, summaries, None)?.needs_you.into_iter();
    let without_question = needs.filter(|need| need.question.is_none());
    Ok(without_question.map(|need| need.command).collect())
}

fn outline(project: &Project, summaries: &mut Summaries, focus: Option<&str>) -> Result<Report> {
    summaries.begin_outline();
    super::gather_as(project, Some(Outline { summaries, focus }))
}

/// Work that may not have been done at all comes first, and then the work with most lines to read.
fn urgency(flags: &[&Concern], to_read: usize) -> impl Ord + use<> {
    let gravest = flags.iter().map(|flag| flag.kind).min();
    let doubt = gravest.map_or(ConcernKind::Unpinned, |it| it.min(ConcernKind::Unpinned));
    (doubt, Reverse(to_read), Reverse(flags.len()))
}

/// The whole page, around a [`view`].
pub fn page(view: String) -> Result<String> {
    let values = context!(
        view => Value::from_safe_string(view),
        script => Value::from_safe_string(SCRIPT.to_owned()),
    );
    Ok(templates()?
        .get_template("live/page.html")?
        .render(values)?)
}

/// The page for a browser that is not let in.
pub fn refusal(reason: &str) -> Result<String> {
    Ok(templates()?
        .get_template("live/refusal.html")?
        .render(context!(reason))?)
}

/// What the page may load and run: its own script, known by `script_sha256`, and nothing else.
pub fn content_policy(script_sha256: &[u8]) -> String {
    format!(
        "default-src 'none'; script-src 'sha256-{}'; style-src 'unsafe-inline'; img-src data:; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
        BASE64_STANDARD.encode(script_sha256)
    )
}

/// A part of a session's transcript.
#[derive(Serialize)]
pub struct Piece {
    html: String,
    /// Where the next piece starts.
    next: u64,
    has_more: bool,
    /// What to show while the transcript is empty.
    placeholder: String,
}

/// From the offset `from` in the session's log, or with `None` its last lines.
pub fn transcript(paths: &Paths, session: &str, agent: &str, from: Option<u64>) -> Result<Piece> {
    let path = paths.log(session);
    let is_running = Task::adopt(paths.task(session)).is_running();
    let length = path.metadata().map_or(0, |it| it.len());
    let start = from.unwrap_or(length.saturating_sub(PIECE_BYTES / 8));
    let mut starts_mid_line = from.is_none() && start > 0;
    let agent = log::agent(Some(agent));
    let mut all = Vec::new();
    let end = start.saturating_add(PIECE_BYTES);
    let next = log::each_line(&path, start..end, !is_running, |line| {
        if !std::mem::take(&mut starts_mid_line) {
            all.extend(entries(&agent, line));
        }
    });
    let placeholder = match (Sent::read(&paths.task(session)), next) {
        (Some(sent), _) => format!("On a worker. {}", sent.progress().activity),
        _ if is_running => "It has printed nothing yet.".into(),
        (None, Some(_)) => "It printed nothing.".into(),
        (None, None) => "Its output is not kept on this machine.".into(),
    };
    let values = context!(entries => Value::from(Serde(all)));
    let templates = templates()?;
    Ok(Piece {
        html: templates
            .get_template("live/transcript.html")?
            .render(values)?,
        next: next.unwrap_or(start),
        has_more: next.is_some_and(|next| next >= end),
        placeholder,
    })
}
