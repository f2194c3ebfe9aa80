//! Finding facts: for an agent's query, and for a unit's prompt.

use std::collections::HashSet;

use base::text::{clip, list};
use schemars::JsonSchema;
use serde::Deserialize;

use super::fact::{self, Fact};
use super::layers::LayerFacts;
use super::{FactOutcome, Memory, rank, word};
use crate::error::Result;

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

struct LayeredFact<'a> {
    /// 0 is the project.
    depth: usize,
    layer: &'a str,
    fact: Fact,
}

impl LayeredFact<'_> {
    fn line(&self) -> String {
        let fact = &self.fact;
        format!(
            "[{}] [{}] ({}) {}",
            self.layer, fact.name, fact.kind, fact.description
        )
    }

    fn text(&self) -> String {
        format!("{}\n{}", self.line(), self.fact.body)
    }
}

impl Memory {
    /// A line for each fact that a search could find.
    pub fn list(&self) -> Result<String> {
        let (known, notes) = self.read_layers()?;
        if known.is_empty() {
            return Ok(self.nothing_saved() + &notes);
        }
        Ok(Vec::from_iter(known.iter().map(LayeredFact::line)).join("\n") + &notes)
    }

    fn nothing_saved(&self) -> String {
        format!("no memories are saved yet in {}.", self.folder().display())
    }

    pub fn recall(&self, recall: Recall) -> Result<String> {
        let (mut known, notes) = self.read_layers()?;
        let query = recall.query.trim();
        let is_name = query.contains('-') && fact::has_name_characters(query);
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
            blocks.push(self.nothing_saved());
        } else if hits.is_empty() {
            blocks.push("no memories matched; other words may.".to_owned());
        } else {
            // One shared word makes a hit, so a fact on staging can come back for production.
            let found = Vec::from_iter(hits.iter().map(|hit| &hit.fact));
            let absent = list(rank::absent_words(&found, query)?);
            blocks.extend(
                (!absent.is_empty()).then(|| format!("none of these facts mentions: {absent}")),
            );
        }
        if is_name {
            let note = format!("no fact is named '{query}', so its words were searched for.");
            blocks.insert(0, note);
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
                text.push_str(&clip(&whole, room.saturating_sub('…'.len_utf8())));
                text.push_str("\n\n");
            }
        }
        Ok(text.trim_end().to_owned())
    }

    /// Every fact that an earlier layer does not hide, and a line for each thing that is unreadable.
    fn read_layers(&self) -> Result<(Vec<LayeredFact<'_>>, String)> {
        let mut known = Vec::new();
        let mut notes = String::new();
        let mut names = HashSet::new();
        for (depth, layer) in [&self.project].into_iter().chain(&self.others).enumerate() {
            let contents = layer.read();
            let layer = &layer.label;
            match contents {
                Ok(LayerFacts { mut facts, skipped }) => {
                    notes += &skipped;
                    facts.retain(|it| names.insert(it.name.clone()));
                    known.extend(
                        facts
                            .into_iter()
                            .map(|fact| LayeredFact { depth, layer, fact }),
                    );
                }
                Err(error) if depth == 0 => return Err(error),
                Err(error) => notes += &format!("\nthe layer {layer} could not be read: {error}"),
            }
        }
        Ok((known, notes))
    }

    /// A store that cannot be written can still be read, so failures are passed over.
    fn mark_recalled(&self, hits: &[&LayeredFact]) {
        let today = Some(fact::today());
        let is_due = |it: &&&LayeredFact| it.depth == 0 && it.fact.last_recalled != today;
        for hit in hits.iter().filter(is_due) {
            let _ = self.lock().and_then(|_lock| hit.fact.mark_recalled());
        }
    }
}

fn best<'a>(
    known: &'a [LayeredFact<'a>],
    query: &str,
    count: usize,
) -> Result<Vec<&'a LayeredFact<'a>>> {
    let facts: Vec<&Fact> = known.iter().map(|it| &it.fact).collect();
    let order = rank::matches(&facts, query)?;
    Ok(order.into_iter().take(count).map(|at| &known[at]).collect())
}
