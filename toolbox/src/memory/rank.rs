//! Ranking facts for a query with SQLite's full-text search.
//!
//! The index is built in memory for each query. A store is small by its budget, and other
//! programs write its files, so an index on disk would save little and could be out of date.

use std::collections::BTreeSet;

use rusqlite::Connection;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::fact::Fact;
use crate::error::Result;

const MAX_QUERY_TERMS: usize = 256;

/// Words that nearly every English body holds.
const FILLER: &str = "a an and are as at be but by can do does for from has have how i if in into \
    is it its not of on or our s so that the their then there this to was we were what when where \
    which who why will with you your";

/// The indexes of the facts that match, best first. Ties keep their order.
pub fn matches(facts: &[&Fact], query: &str) -> Result<Vec<usize>> {
    let terms = query_terms(query);
    if terms.is_empty() {
        return Ok(Vec::new());
    }
    search(&index(facts)?, &terms)
}

/// The query's words that none of the facts has, in any of their forms.
pub fn absent_words(facts: &[&Fact], query: &str) -> Result<Vec<String>> {
    let db = index(facts)?;
    let mut absent = Vec::new();
    // Pairs of characters from a script without spaces are no words.
    for term in query_terms(query)
        .into_iter()
        .filter(|it| !it.contains(is_unspaced))
    {
        if search(&db, std::slice::from_ref(&term))?.is_empty() {
            absent.push(term);
        }
    }
    Ok(absent)
}

fn index(facts: &[&Fact]) -> Result<Connection> {
    let db = Connection::open_in_memory()?;
    db.execute_batch(
        "CREATE VIRTUAL TABLE facts USING fts5(name, description, body, content = '',
             tokenize = \"porter unicode61 remove_diacritics 2 categories 'L* N* M*'\");
         BEGIN",
    )?;
    let mut insert =
        db.prepare("INSERT INTO facts(rowid, name, description, body) VALUES (?, ?, ?, ?)")?;
    for (row, fact) in (0_i64..).zip(facts) {
        let texts = [&fact.name, &fact.description, &fact.body];
        let [name, description, body] = texts.map(|text| terms(text, Side::Fact).join(" "));
        insert.execute((row, name, description, body))?;
        // BM25 gives no weight to a word that half of the rows have, which in a store of two facts
        // is every word. An empty row for each fact keeps the word that tells them apart ahead.
        insert.execute((-1 - row, "", "", ""))?;
    }
    drop(insert);
    Ok(db)
}

/// Finds any of the terms. They hold no punctuation, so none can be read as an operator.
fn search(db: &Connection, terms: &[String]) -> Result<Vec<usize>> {
    let expression = Vec::from_iter(terms.iter().map(|term| format!("\"{term}\""))).join(" OR ");
    let mut search = db.prepare_cached(
        "SELECT rowid FROM facts WHERE facts MATCH ? ORDER BY bm25(facts, 4, 3, 1), rowid",
    )?;
    let rows = search.query_map([expression], |row| Ok(row.get::<_, u32>(0)? as usize))?;
    Ok(rows.collect::<rusqlite::Result<_>>()?)
}

fn query_terms(query: &str) -> Vec<String> {
    let mut terms = terms(query, Side::Query);
    let is_filler = |term: &String| FILLER.split(' ').any(|word| word == term);
    if !terms.iter().all(is_filler) {
        terms.retain(|term| !is_filler(term));
    }
    let mut seen = BTreeSet::new();
    terms.retain(|term| seen.insert(term.clone()));
    terms.truncate(MAX_QUERY_TERMS);
    terms
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Fact,
    Query,
}

/// Words; and for scripts that put no spaces between words, each pair of neighbouring characters.
fn terms(text: &str, side: Side) -> Vec<String> {
    let plain = text.nfkd().filter(|&c| !is_accent(c)).nfc();
    let fold = |c| if c == 'ς' { 'σ' } else { c };
    let text: Vec<char> = plain.flat_map(char::to_lowercase).map(fold).collect();
    let words = text.split(|&c| !c.is_alphanumeric() && !is_combining_mark(c));
    let mut terms = Vec::new();
    for run in words.flat_map(|word| word.chunk_by(|&a, &b| is_unspaced(a) == is_unspaced(b))) {
        if !is_unspaced(run[0]) {
            terms.push(String::from_iter(run));
            continue;
        }
        terms.extend(run.windows(2).map(String::from_iter));
        // A single character is often a whole word, so it must be findable.
        if side == Side::Fact || run.len() == 1 {
            terms.extend(run.iter().map(char::to_string));
        }
    }
    terms
}

/// Marks that writers often leave out. Those of Indic scripts and of Kana make another word.
fn is_accent(c: char) -> bool {
    is_combining_mark(c) && matches!(c, '\u{0300}'..='\u{036f}' | '\u{0590}'..='\u{06ff}')
}

/// Hangul has spaces, but joins its particles to the word before them.
fn is_unspaced(c: char) -> bool {
    matches!(c,
        '\u{0e00}'..='\u{109f}' // Thai, Lao, Tibetan, Myanmar
        | '\u{1780}'..='\u{17ff}' // Khmer
        | '\u{3005}'..='\u{31ff}' // Kana, Bopomofo
        | '\u{3400}'..='\u{9fff}' | '\u{20000}'..='\u{323af}' // Han
        | '\u{ac00}'..='\u{d7a3}' // Hangul
    )
}
