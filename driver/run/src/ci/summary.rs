//! What a run tells the CI service: a Markdown summary, and step outputs.
//!
//! All text of a job or an agent is set as code, in which no link, mention or HTML has effect.

use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result};
use base::{clock, files, terminal, text};
use job::account::{self, Tally};
use job::overview::{Overview, Row};
use job::remarks;
use repo::git::Oid;
use scheduler::Resource;
use scheduler::UnitState;
use work::template::fenced;

use super::Reached;
use crate::Options;
use crate::ending::Stop;

/// With these, a summary fits a pull request's body, of which GitHub takes 65,536 characters.
const MOST_ROWS: usize = 100;
const CELL_BYTES: usize = 160;
const REASONS_BYTES: usize = 16 << 10;

pub fn write(stop: &Stop, reached: Option<&Reached>, options: &Options) -> Result<()> {
    let head = reached.and_then(|reached| reached.head);
    let known = reached.and_then(|Reached { project, .. }| {
        let sessions = account::sessions(&project.file, None).ok()?;
        Some((project.file.read().ok()?.shared_job(), sessions))
    });
    let overview = known
        .as_ref()
        .map(|(job, sessions)| Overview::new(job, sessions));
    let job = known.as_ref().map(|(job, _)| job);
    let markdown = markdown(stop, job.map(|job| job.id.as_str()), overview.as_ref());
    let is_finished = job.is_some_and(|job| remarks::finished_at(job).is_some());
    let mut outputs = vec![
        ("exit_code", stop.exit_code.to_string()),
        ("finished", (stop.exit_code == 0 && is_finished).to_string()),
        ("branch", options.branch.clone().unwrap_or_default()),
        ("head", head.iter().map(Oid::to_string).collect()),
    ];
    if let Some(overview) = &overview {
        outputs.extend([
            ("units", overview.rows.len().to_string()),
            ("done", overview.count(UnitState::Done).to_string()),
            ("proven", overview.proofs().proven.to_string()),
            ("weak", overview.proofs().weak.to_string()),
            ("cost_usd", overview.total.known_usd().to_string()),
        ]);
    }
    let outputs: String = outputs
        .iter()
        .map(|(name, value)| format!("{name}={}\n", text::cell(value, 1000)))
        .collect();
    for (variable, content) in [
        ("GITHUB_OUTPUT", &outputs),
        ("GITHUB_STEP_SUMMARY", &markdown),
    ] {
        if let Some(path) = std::env::var_os(variable).filter(|path| !path.is_empty()) {
            let file = File::options().append(true).create(true).open(&path);
            file.and_then(|mut file| file.write_all(content.as_bytes()))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    let Some(path) = &options.summary else {
        return Ok(());
    };
    files::write(path, markdown)
}

fn markdown(stop: &Stop, job: Option<&str>, overview: Option<&Overview>) -> String {
    let verdict = match (stop.exit_code, overview) {
        (0, Some(overview)) => format!("done, {}", overview.proofs()),
        (0, None) => "done".into(),
        _ => stop.summary.clone(),
    };
    let words = stop.words();
    let mut lines = vec![
        format!("## {}: {verdict}\n", job.map_or("The job".into(), code)),
        fenced(&terminal::inert(&text::clip(&words, REASONS_BYTES))) + "\n",
    ];
    if overview.is_some_and(|it| it.rows.iter().any(Row::needs_person)) {
        lines.push("Give such a command in a checkout of the job's branch, then commit the job's files and push.\n".into());
    }
    if let Some(overview) = overview {
        let mut rows: Vec<&Row> = overview.rows.iter().collect();
        if rows.len() > MOST_ROWS {
            rows.sort_by_key(|row| !row.needs_person());
        }
        lines.push("| unit | status | attempts | time | tokens | cost | note |".into());
        lines.push("| --- | --- | ---: | ---: | ---: | ---: | --- |".into());
        lines.extend(rows.iter().take(MOST_ROWS).map(|row| {
            let id = code(&row.unit.id);
            let state = row.label();
            let figures = figures(&row.tally);
            let note = code(&row.note());
            format!("| {id} | {state} | {figures} | {note} |")
        }));
        let left_out = (rows.len() > MOST_ROWS)
            .then(|| format!("{} not listed", text::count(rows.len() - MOST_ROWS, "unit")));
        lines.push(format!(
            "| **total** | {} of {} done: {} | {} | {} |\n",
            overview.count(UnitState::Done),
            rows.len() - overview.count(UnitState::Dropped),
            overview.proofs(),
            figures(&overview.total),
            left_out.unwrap_or_default()
        ));
    }
    if overview.is_some_and(|it| it.proofs().weak > 0) {
        lines.push("A weak unit passes its check, but no check was seen to fail without its work. Read its change.\n".into());
    }
    lines.join("\n")
}

fn figures(tally: &Tally) -> String {
    let time = clock::span(tally.spend[Resource::SessionMillis]);
    let tokens = text::tokens(tally.spend[Resource::AllTokens]);
    format!("{} | {time} | {tokens} | {}", tally.attempts, tally.cost())
}

/// A code span that `words` cannot leave. A bar would end a table's cell even there.
fn code(words: &str) -> String {
    let words = text::cell(words, CELL_BYTES)
        .replace('`', "'")
        .replace('|', "¦");
    if words.is_empty() {
        words
    } else {
        format!("`{words}`")
    }
}
