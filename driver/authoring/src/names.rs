//! Ids and titles, made from longer text.

use std::collections::HashMap;

use base::text;

const LONGEST_TITLE: usize = 120;

/// The ids given out, each with the last number that was put after it.
#[derive(Default)]
pub struct Ids(HashMap<String, usize>);

impl Ids {
    /// `wanted`, with a number after it if it is taken.
    pub fn unique(&mut self, wanted: &str) -> String {
        let mut id = wanted.to_owned();
        let mut number = self.0.get(wanted).copied().unwrap_or(1);
        while self.0.contains_key(&id) {
            number += 1;
            id = format!("{wanted}-{number}");
        }
        self.0.insert(id.clone(), 1);
        self.0.insert(wanted.to_owned(), number);
        id
    }
}

/// The first line of `words`, cut to the length of a title.
pub fn headline(words: &str) -> String {
    text::one_line(
        words.trim().lines().next().unwrap_or_default(),
        LONGEST_TITLE,
    )
}
