//! Ids and titles, made from longer text.

use std::collections::HashSet;

use base::text;

const LONGEST_SLUG: usize = 40;
const LONGEST_TITLE: usize = 120;

/// The first words of `text`, in lower case and joined by hyphens. Never empty.
pub fn slug(text: &str) -> String {
    let lower = text.to_lowercase();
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

/// `wanted`, with a number after it if it is taken.
pub fn unique(wanted: &str, taken: &mut HashSet<String>) -> String {
    let mut id = wanted.to_owned();
    let mut number = 1;
    while !taken.insert(id.clone()) {
        number += 1;
        id = format!("{wanted}-{number}");
    }
    id
}

/// The first line of `words`, cut to the length of a title.
pub fn headline(words: &str) -> String {
    text::one_line(
        words.trim().lines().next().unwrap_or_default(),
        LONGEST_TITLE,
    )
}
