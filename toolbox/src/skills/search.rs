//! Searching the market, with its last answers to fall back on.

use rusqlite::{OptionalExtension, params};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Skills, market};
use crate::arguments::constant;
use crate::database::now;
use crate::error::{ErrorKind, Result, ensure};

const MAX_RESULTS: usize = 200;
const KEPT_SEARCHES: i64 = 500;

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Sort {
    Relevance,
    Downloads,
    Stars,
    Latest,
}

#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct Search {
    /// Words to look for
    pub query: String,
    /// Skills on a page
    #[arg(long, default_value_t = 12)]
    #[serde(default = "constant::<12>")]
    pub limit: usize,
    /// The page, from 1
    #[arg(long, default_value_t = 1)]
    #[serde(default = "constant::<1>")]
    pub page: usize,
    /// Only skills of this category
    #[arg(long)]
    pub category: Option<String>,
    /// The order
    #[arg(long)]
    pub sort: Option<Sort>,
}

impl Skills {
    pub fn search(&self, search: Search) -> Result<Value> {
        let Search { limit, page, .. } = search;
        ensure!(
            (1..=MAX_RESULTS).contains(&limit.saturating_mul(page)),
            "limit and page start at 1, and reach the first {MAX_RESULTS} results"
        );
        let key = match search.sort {
            None | Some(Sort::Relevance) => None,
            Some(Sort::Downloads) => Some("downloads"),
            Some(Sort::Stars) => Some("stars"),
            Some(Sort::Latest) => Some("updatedAt"),
        };
        // The market neither filters nor sorts, so that is done here, on all that it will give.
        let wanted = match (&search.category, key) {
            (None, None) => limit * page,
            _ => MAX_RESULTS,
        };
        let mut reply = json!({"ok": true, "market": market::NAME, "query": search.query});
        let mut skills = self.fresh_or_cached(&search.query, wanted, &mut reply)?;
        if let Some(category) = search.category {
            skills.retain(|skill| skill["category"] == category);
        }
        skills.sort_by_key(|skill| std::cmp::Reverse(key.and_then(|key| skill[key].as_u64())));
        reply["total"] = json!(skills.len());
        let shown = skills.chunks(limit).nth(page - 1).unwrap_or_default();
        reply["count"] = json!(shown.len());
        reply["page"] = json!(page);
        reply["pageSize"] = json!(limit);
        reply["skills"] = json!(shown);
        Ok(reply)
    }

    /// Notes in `reply` when the answer is an old one.
    fn fresh_or_cached(&self, query: &str, wanted: usize, reply: &mut Value) -> Result<Vec<Value>> {
        let market = &self.places.market;
        let db = self.database()?;
        let key = query.trim().to_lowercase();
        let error = match self.market(market)?.search(query, wanted) {
            Ok(skills) => {
                let row = params![market, key, json!(skills).to_string(), now()];
                db.execute("REPLACE INTO searches VALUES (?, ?, ?, ?)", row)?;
                let prune = "DELETE FROM searches WHERE rowid <= last_insert_rowid() - ?";
                db.execute(prune, [KEPT_SEARCHES])?;
                return Ok(skills);
            }
            Err(error) if error.kind == ErrorKind::Unavailable => error,
            Err(error) => return Err(error),
        };
        let sql = "SELECT skills, fetched FROM searches WHERE market = ? AND query = ?";
        let kept: Option<(String, f64)> = db
            .query_row(sql, [market, &key], |row| row.try_into())
            .optional()?;
        let Some((Ok(skills), fetched)) =
            kept.map(|(text, time)| (serde_json::from_str(&text), time))
        else {
            return Err(error);
        };
        reply["from_cache"] = json!(true);
        reply["stale"] = json!(true);
        reply["cache_age_s"] = json!((now() - fetched).max(0.0) as u64);
        reply["cache_note"] = json!(error.message);
        Ok(skills)
    }
}
