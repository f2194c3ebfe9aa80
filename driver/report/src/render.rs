//! Filling the templates of `assets/report`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::Result;
use base::{clock, terminal, text};
use base64::prelude::{BASE64_STANDARD, Engine};
use checkpoints::job::Status;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, Value, escape_formatter};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use super::graph::Layout;
use super::markdown;
use super::model::{Concern, Report, UnitReport};
use super::timeline::Chart;

/// GitHub's limit for the text of a pull request.
const LONGEST_MARKDOWN: usize = 65_536;
const MOST_IMAGE_BYTES: u64 = 20 << 20;

macro_rules! templates {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../assets/report/", $name)))),*]
    };
}

const TEMPLATES: &[(&str, &str)] = templates![
    "file.html",
    "report.html",
    "unit.html",
    "parts.html",
    "report.css",
    "report.md",
    "words.jinja",
    "live/page.html",
    "live/refusal.html",
    "live/view.html",
    "live/units.html",
    "live/controls.html",
    "live/dialogs.html",
    "live/transcript.html",
    "live/live.css"
];

/// The report, with what the templates cannot work out for themselves.
#[derive(Serialize)]
pub(crate) struct Page<'a> {
    report: &'a Report,
    release: &'static str,
    /// Each unit's index, which makes its anchor.
    places: BTreeMap<&'a str, usize>,
    /// Units by state.
    counts: BTreeMap<&'a str, usize>,
    /// How each unit is drawn: by its state, but weak work never as proven work is.
    looks: Vec<&'a str>,
    look_counts: BTreeMap<&'a str, usize>,
    /// Such as `3 units proven, 1 weak`.
    proofs: String,
    /// The run does nothing until a pause ends.
    is_paused: bool,
    lines: Lines,
    /// Concerns by kind, and by unit.
    groups: Vec<&'a [Concern]>,
    pub flags: Vec<Vec<&'a Concern>>,
    layout: Layout,
    chart: Option<Chart<'a>>,
    /// The length of a list in Markdown.
    most: usize,
}

#[derive(Serialize)]
struct Lines {
    added: usize,
    removed: usize,
    files: usize,
}

impl<'a> Page<'a> {
    pub fn of(report: &'a Report) -> Self {
        let units = &report.units;
        let places: BTreeMap<&str, usize> = units.iter().map(|unit| &*unit.id).zip(0..).collect();
        let is_busy = |unit: &UnitReport| matches!(unit.state, "running" | "proving");
        let look = |unit: &UnitReport| {
            if unit.weakly_proven {
                "weak"
            } else {
                unit.state
            }
        };
        let mut flags = vec![Vec::new(); units.len()];
        for concern in &report.look_here_first {
            if let Some(&place) = places.get(&*concern.unit) {
                flags[place].push(concern);
            }
        }
        let landed = units.iter().filter(|unit| unit.status == Status::Done);
        let files = landed
            .filter_map(|unit| unit.diff.as_ref())
            .flat_map(|diff| &diff.files);
        Self {
            report,
            release: env!("CARGO_PKG_VERSION"),
            places,
            counts: tally(units.iter().map(|unit| unit.state)),
            looks: units.iter().map(look).collect(),
            look_counts: tally(units.iter().map(look)),
            proofs: report.job.proofs.to_string(),
            is_paused: !report.paused.is_empty() && !units.iter().any(is_busy),
            lines: Lines {
                added: files.clone().map(|file| file.added).sum(),
                removed: files.clone().map(|file| file.removed).sum(),
                files: files.map(|file| &file.path).collect::<BTreeSet<_>>().len(),
            },
            groups: report
                .look_here_first
                .chunk_by(|a, b| a.kind == b.kind)
                .collect(),
            flags,
            layout: Layout::of(units),
            chart: Chart::of(&report.timeline),
            most: 256,
        }
    }
}

fn tally<'a>(names: impl Iterator<Item = &'a str>) -> BTreeMap<&'a str, usize> {
    let mut counts = BTreeMap::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}

pub fn html(report: &Report) -> Result<String> {
    Ok(templates()?
        .get_template("file.html")?
        .render(Serde(Page::of(report)))?)
}

/// Lists are shortened until it fits a pull request.
pub fn markdown(report: &Report) -> Result<String> {
    let templates = templates()?;
    let mut page = Page::of(report);
    loop {
        let text = templates.get_template("report.md")?.render(Serde(&page))?;
        if text.len() < LONGEST_MARKDOWN || page.most == 1 {
            return Ok(text);
        }
        page.most /= 2;
    }
}

pub(crate) fn templates() -> Result<Environment<'static>> {
    let mut all = Environment::new();
    all.set_syntax(SyntaxConfig::builder().trim_blocks(true).build()?);
    all.set_auto_escape_callback(|name| match name {
        "report.md" => AutoEscape::Custom("markdown".into()),
        _ => AutoEscape::Html,
    });
    // Every value passes here, so no template can forget to keep text as text.
    let secrets = base::secrets::known();
    all.set_formatter(
        move |out, state, value| match (state.auto_escape(), value.as_str()) {
            (AutoEscape::Custom(_), Some(text)) if !value.is_safe() => {
                Ok(out.write_str(&markdown::escaped(text))?)
            }
            (AutoEscape::Custom(_), _) => Ok(write!(out, "{value}")?),
            (_, Some(text)) if !value.is_safe() => {
                let masked = secrets.mask_strong(text);
                escape_formatter(out, state, &Value::from(&*terminal::inert(&masked)))
            }
            _ => escape_formatter(out, state, value),
        },
    );
    all.add_filter("amount", text::tokens);
    all.add_filter("dollars", text::dollars);
    all.add_filter("in_url", |words: &str| {
        utf8_percent_encode(words, NON_ALPHANUMERIC).to_string()
    });
    all.add_filter("grouped", grouped);
    all.add_filter("duration", clock::span);
    all.add_filter("counted", text::count);
    all.add_filter("clip", |words: &str, bytes| {
        text::clip(words, bytes).into_owned()
    });
    all.add_filter("fit", fit);
    // Plain text and code by turns. A text whose backticks do not pair up is all plain.
    all.add_filter("pieces", |words: &str| {
        let pieces: Vec<String> = words.split('`').map(String::from).collect();
        let mut code = pieces.iter().skip(1).step_by(2);
        let is_paired = pieces.len() % 2 == 1 && code.all(|it| !it.is_empty());
        if is_paired {
            pieces
        } else {
            vec![words.to_owned()]
        }
    });
    all.add_filter("words", |name: &str| name.replace('_', " "));
    all.add_filter("time", clock::formatted);
    all.add_filter("code", |words: &str| {
        Value::from_safe_string(markdown::code(words))
    });
    all.add_filter("cell", |words: &str| {
        Value::from_safe_string(markdown::cell(words))
    });
    all.add_filter("fenced", |words: &str, language: &str| {
        Value::from_safe_string(markdown::fenced(words, language))
    });
    let room = Mutex::new(MOST_IMAGE_BYTES);
    all.add_filter("embedded", move |path: &str| {
        embedded(path, &mut room.lock())
    });
    for &(name, source) in TEMPLATES {
        all.add_template(name, source)?;
    }
    Ok(all)
}

/// Leaves out the middle, since long names often differ only at their ends.
fn fit(name: &str, width: usize) -> String {
    let name = terminal::inert(name);
    if console::measure_text_width(&name) <= width {
        return name.to_string();
    }
    let backwards = |text: &str| String::from_iter(text.chars().rev());
    let end = backwards(&console::truncate_str(&backwards(&name), width / 2, ""));
    let start = console::truncate_str(&name, width - width / 2, "…");
    format!("{start}{end}")
}

/// `3,200`.
fn grouped(number: usize) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// A `data:` address, if the file is a picture and there is room for it.
fn embedded(path: &str, room: &mut u64) -> Option<Value> {
    *room = room.checked_sub(fs::metadata(path).ok()?.len())?;
    let bytes = fs::read(path).ok()?;
    let format = match bytes[..] {
        [0x89, b'P', b'N', b'G', ..] => "png",
        [0xff, 0xd8, ..] => "jpeg",
        _ => return None,
    };
    let data = BASE64_STANDARD.encode(bytes);
    Some(Value::from_safe_string(format!(
        "data:image/{format};base64,{data}"
    )))
}
