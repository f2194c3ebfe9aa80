//! Finding facts: for an agent's query, and for a unit's prompt.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Deserialize;

use super::fact::{self, Fact};
use super::{FactOutcome, Memory, rank, skipped, word};
use crate::error::Result;
use crate::text::shorten;

const USUAL_HITS: usize = 3;
const MOST_HITS: usize = 5;
/// With less room than this, a fact would be cut to a stub.
const USEFUL_BYTES: usize = 160;

#[derive(Debug, Default, Deserialize, JsonSchema, clap::Args)]
pub struct Recall {
    /// Words to look for, or a fact's name
    pub query: String,
    /// How many facts at most, from 3 to 5
    #[arg(short)]
    pub k: Option<i64>,
    /// Only facts with this outcome
    #[arg(long)]
    pub outcome: Option<FactOutcome>,
}

struct Known<'a> {
    /// 0 is the project.
    depth: usize,
    layer: &'a str,
    fact: Fact,
}

impl Known<'_> {
    fn text(&self) -> String {
        let Fact {
            name,
            kind,
            description,
            body,
            ..
        } = &self.fact;
        format!("[{}] [{name}] ({kind}) {description}\n{body}", self.layer)
    }
}

impl Memory {
    pub fn recall(&self, recall: Recall) -> Result<String> {
        let (mut known, notes) = self.read_layers()?;
        let query = recall.query.trim();
        let is_name = query.contains('-')
            && query
                .bytes()
                .all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        if let Some(named) = known.iter().find(|it| is_name && it.fact.name == query) {
            self.mark_recalled(&[named]);
            return Ok(named.text() + &notes);
        }
        let is_empty = known.is_empty() && notes.is_empty();
        if let Some(outcome) = recall.outcome.map(word) {
            known.retain(|it| it.fact.outcome.as_ref() == Some(&outcome));
        }
        let wanted = recall.k.and_then(|k| usize::try_from(k).ok()).unwrap_or(0);
        let mut hits = best(&known, query, wanted.clamp(USUAL_HITS, MOST_HITS))?;
        hits.sort_by_key(|hit| hit.depth);
        self.mark_recalled(&hits);

        let mut blocks: Vec<String> = hits.iter().map(|hit| hit.text()).collect();
        if is_empty {
            blocks.push(format!(
                "no memories are saved yet in {}.",
                self.project.root.display()
            ));
        } else if hits.is_empty() {
            blocks.push("no memories matched; other words may.".to_owned());
        }
        if is_name {
            blocks.insert(
                0,
                format!("no fact is named '{query}', so its words were searched for."),
            );
        }
        Ok(blocks.join("\n\n") + &notes)
    }

    /// The best few facts for a brief, in at most `budget_bytes`. This writes nothing: that a fact
    /// was offered does not show that it was of use.
    pub fn facts_for(&self, brief: &str, budget_bytes: usize) -> Result<String> {
        let (known, _) = self.read_layers()?;
        let mut text = String::new();
        for hit in best(&known, brief, MOST_HITS)? {
            // No one fact may crowd all the others out.
            let room = budget_bytes
                .saturating_sub(text.len() + 2)
                .min(budget_bytes / 2);
            let whole = hit.text();
            if room >= whole.len().min(USEFUL_BYTES) {
                text.push_str(&shorten(&whole, room));
                text.push_str("\n\n");
            }
        }
        Ok(text.trim_end().to_owned())
    }

    /// Every fact that an earlier layer does not hide, and a line for each thing that is unreadable.
    fn read_layers(&self) -> Result<(Vec<Known<'_>>, String)> {
        let mut known = Vec::new();
        let mut notes = String::new();
        let mut names = HashSet::new();
        for (depth, layer) in [&self.project].into_iter().chain(&self.others).enumerate() {
            match layer.read() {
                Ok(contents) => {
                    notes.push_str(&skipped(&contents.broken));
                    let visible = contents
                        .facts
                        .into_iter()
                        .filter(|it| names.insert(it.name.clone()));
                    let layer = &layer.label;
                    known.extend(visible.map(|fact| Known { depth, layer, fact }));
                }
                Err(error) if depth == 0 => return Err(error),
                Err(error) => notes.push_str(&format!(
                    "\nthe layer {} could not be read: {error}",
                    layer.label
                )),
            }
        }
        Ok((known, notes))
    }

    /// A store that cannot be written can still be read, so failures are passed over.
    fn mark_recalled(&self, hits: &[&Known]) {
        let today = Some(fact::today());
        for hit in hits
            .iter()
            .filter(|it| it.depth == 0 && it.fact.last_recalled != today)
        {
            let _ = self.lock().and_then(|_lock| hit.fact.mark_recalled());
        }
    }
}

fn best<'a>(known: &'a [Known<'a>], query: &str, count: usize) -> Result<Vec<&'a Known<'a>>> {
    let facts: Vec<&Fact> = known.iter().map(|it| &it.fact).collect();
    let order = rank::matches(&facts, query)?;
    Ok(order.into_iter().take(count).map(|at| &known[at]).collect())
}
