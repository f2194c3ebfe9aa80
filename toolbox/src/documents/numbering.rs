//! The numbers and bullets of a DOCX's lists, which Word computes and does not store.

use std::collections::{HashMap, HashSet};

use super::package::{Package, XmlNode};

const LEVELS: usize = 9;

#[derive(Clone, Default)]
struct Level {
    start: usize,
    format: String,
    /// Such as `%1.%2)`.
    pattern: String,
    /// Every number in the pattern is decimal, whatever its own level's format.
    is_legal: bool,
    /// Only the levels before this one restart it.
    restart: Option<usize>,
    paragraph_style: Option<String>,
}

/// An `abstractNum`, or a `num` with what it overrides of its `abstractNum`.
#[derive(Default)]
struct Definition {
    levels: HashMap<usize, Level>,
    starts: HashMap<usize, usize>,
    shared_id: String,
    /// The list style that has the levels in its place.
    style_link: Option<String>,
}

#[derive(Default)]
pub struct Numbering {
    shared: HashMap<String, Definition>,
    lists: HashMap<String, Definition>,
    shared_id_of_style: HashMap<String, String>,
    /// Lists of one shared definition count on from each other.
    counters: HashMap<String, [Option<usize>; LEVELS]>,
    begun: HashSet<(String, usize)>,
}

impl Numbering {
    pub fn read(package: &mut Package) -> Result<Self, String> {
        let mut numbering = Self::default();
        let mut id = String::new();
        let mut definition = Definition::default();
        let mut depth = 0;
        let mut level = Level::default();
        package.walk("word/numbering.xml", |node| match node {
            XmlNode::Open(name, attributes) => {
                let value = || attributes.get("val").unwrap_or_default();
                match name {
                    "abstractNum" => id = attributes.get("abstractNumId").unwrap_or_default(),
                    "num" => id = attributes.get("numId").unwrap_or_default(),
                    "abstractNumId" => definition.shared_id = value(),
                    "numStyleLink" => definition.style_link = Some(value()),
                    "styleLink" => drop(numbering.shared_id_of_style.insert(value(), id.clone())),
                    "lvl" | "lvlOverride" => depth = attributes.number("ilvl").unwrap_or(depth),
                    "startOverride" => definition
                        .starts
                        .extend(attributes.number("val").map(|it| (depth, it))),
                    "start" => level.start = attributes.number("val").unwrap_or(0),
                    "numFmt" => level.format = attributes.get("format").unwrap_or_else(value),
                    "lvlText" => level.pattern = value(),
                    "isLgl" => level.is_legal = attributes.is_on(),
                    "lvlRestart" => level.restart = attributes.number("val"),
                    "pStyle" => level.paragraph_style = Some(value()),
                    _ => {}
                }
            }
            XmlNode::Close("lvl") => {
                drop(definition.levels.insert(depth, std::mem::take(&mut level)))
            }
            XmlNode::Close("abstractNum") => drop(
                numbering
                    .shared
                    .insert(id.clone(), std::mem::take(&mut definition)),
            ),
            XmlNode::Close("num") => drop(
                numbering
                    .lists
                    .insert(id.clone(), std::mem::take(&mut definition)),
            ),
            _ => {}
        })?;
        Ok(numbering)
    }

    /// Counts a paragraph of a list, and gives what stands before its text.
    pub fn next(&mut self, list_id: &str, depth: Option<usize>, style: &str) -> Option<String> {
        let list = self.lists.get(list_id)?;
        let linked = self.shared.get(&list.shared_id)?.style_link.as_ref();
        let shared_id = linked
            .and_then(|it| self.shared_id_of_style.get(it))
            .unwrap_or(&list.shared_id);
        let shared = self.shared.get(shared_id)?;
        let level_at = |depth: usize| list.levels.get(&depth).or(shared.levels.get(&depth));
        let is_styled = |&depth: &usize| {
            level_at(depth).is_some_and(|it| it.paragraph_style.as_deref() == Some(style))
        };
        let depth = depth.or_else(|| (0..LEVELS).find(is_styled)).unwrap_or(0);
        let level = level_at(depth).filter(|_| depth < LEVELS)?;

        let counters = self.counters.entry(shared_id.clone()).or_default();
        let start = |depth| {
            list.starts
                .get(&depth)
                .copied()
                .or(level_at(depth).map(|it| it.start))
                .unwrap_or(1)
        };
        if self.begun.insert((list_id.to_owned(), depth)) && list.starts.contains_key(&depth) {
            counters[depth] = None;
        }
        for (at, counter) in counters.iter_mut().enumerate() {
            if at < depth {
                counter.get_or_insert(start(at));
            } else if at == depth {
                *counter = Some(counter.map_or(start(at), |it| it.saturating_add(1)));
            } else if level_at(at)
                .and_then(|it| it.restart)
                .is_none_or(|limit| depth < limit)
            {
                *counter = None;
            }
        }
        if level.format == "bullet" {
            // A bullet's own character means something only in its font.
            let bullet = if level.pattern.trim().is_empty() {
                ""
            } else {
                "•"
            };
            return Some("  ".repeat(depth) + bullet);
        }
        let mut label = level.pattern.clone();
        for (at, counter) in counters.iter().enumerate() {
            let format = level_at(at)
                .filter(|_| !level.is_legal)
                .map_or("", |it| &it.format);
            label = label.replace(
                &format!("%{}", at + 1),
                &numeral(counter.unwrap_or(start(at)), format),
            );
        }
        Some(label)
    }
}

/// Formats of other scripts are given in decimal.
pub fn numeral(number: usize, format: &str) -> String {
    let is_small = (1..4000).contains(&number);
    match format {
        "none" | "bullet" => String::new(),
        "decimalZero" => format!("{number:02}"),
        // A custom format is given by an example, such as `001, 002, 003, ...`.
        _ if format.starts_with('0') => format!(
            "{number:0width$}",
            width = format.find(',').unwrap_or(0).min(9)
        ),
        "lowerLetter" if is_small => {
            let letter = char::from(b'a' + ((number - 1) % 26) as u8);
            letter.to_string().repeat(number.div_ceil(26))
        }
        "lowerRoman" if is_small => roman(number),
        "upperLetter" => numeral(number, "lowerLetter").to_uppercase(),
        "upperRoman" => numeral(number, "lowerRoman").to_uppercase(),
        _ => number.to_string(),
    }
}

fn roman(mut number: usize) -> String {
    let values = [1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1];
    let mut text = String::new();
    for (value, letters) in values
        .into_iter()
        .zip("m cm d cd c xc l xl x ix v iv i".split(' '))
    {
        text += &letters.repeat(number / value);
        number %= value;
    }
    text
}
