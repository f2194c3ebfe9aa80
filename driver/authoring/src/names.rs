//! Ids and titles, made from longer text.

use std::collections::HashMap;

use base::text;
use unicode_normalization::UnicodeNormalization;

const LONGEST_SLUG: usize = 40;
const LONGEST_TITLE: usize = 120;

/// The first words of `text`, in lower case and joined by hyphens. Never empty.
pub fn slug(text: &str) -> String {
    let lower = String::from_iter(text.nfc()).to_lowercase();
    let mut slug = String::new();
    for word in lower
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
    {
        if slug.is_empty() {
            slug.extend(word.chars().take(LONGEST_SLUG));
        } else if slug.chars().count() + word.chars().count() < LONGEST_SLUG {
            slug.extend(["-", word]);
        } else {
            break;
        }
    }
    if slug.is_empty() { "task".into() } else { slug }
}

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
