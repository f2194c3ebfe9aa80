//! What calamine does not tell of a sheet: what is hidden, partly struck out, or not computed.

use std::collections::{HashMap, HashSet};

use super::model::push_text;
use super::package::{Package, XmlNode};

const MAX_COLUMNS: usize = 1 << 14;

/// Rows and columns count from 0.
#[derive(Default)]
pub struct Layout {
    pub hidden_rows: HashSet<usize>,
    pub hidden_columns: HashSet<usize>,
    /// The marked text of each cell in which some words are struck out.
    pub partly_struck: HashMap<(usize, usize), String>,
    pub uncomputed: usize,
}

pub struct Layouts {
    members: HashMap<String, String>,
    /// By their index among the shared strings.
    struck_strings: HashMap<usize, String>,
}

impl Layouts {
    /// `main` is the workbook's own member.
    pub fn read(package: &mut Package, main: &str) -> Result<Self, String> {
        let (folder, file) = main.split_at(main.rfind('/').map_or(0, |slash| slash + 1));
        let mut targets = HashMap::new();
        package.walk(&format!("{folder}_rels/{file}.rels"), |node| {
            if let XmlNode::Open("Relationship", it) = node {
                targets.extend(it.get("Id").zip(it.get("Target")));
            }
        })?;
        let mut members = HashMap::new();
        package.walk(main, |node| {
            if let XmlNode::Open("sheet", it) = node
                && let Some(target) = it.get("id").and_then(|id| targets.get(&id))
            {
                let inside = target.trim_start_matches('/').trim_start_matches(folder);
                members.extend(
                    it.get("name")
                        .map(|name| (name, format!("{folder}{inside}"))),
                );
            }
        })?;
        let mut struck_strings = HashMap::new();
        let mut text = RichText::default();
        let mut count = 0;
        package.walk(&format!("{folder}sharedStrings.xml"), |node| match node {
            XmlNode::Close("si") => {
                struck_strings.extend(text.take_if_struck().map(|it| (count, it)));
                count += 1;
            }
            node => text.visit(node),
        })?;
        Ok(Self {
            members,
            struck_strings,
        })
    }

    pub fn of_sheet(&self, package: &mut Package, name: &str) -> Result<Layout, String> {
        let mut layout = Layout::default();
        let mut next_row = 0;
        let mut next_column = 0;
        let mut kind = String::new();
        let mut has_formula = false;
        let mut value: Option<String> = None;
        let mut in_value = false;
        let mut text = RichText::default();
        let member = self.members.get(name).map_or("", String::as_str);
        package.walk(member, |node| match node {
            XmlNode::Open("col", it) if it.flag("hidden") == Some(true) => {
                let [first, last] = ["min", "max"].map(|key| it.number(key).unwrap_or(0));
                layout
                    .hidden_columns
                    .extend(first.saturating_sub(1)..last.min(MAX_COLUMNS));
            }
            XmlNode::Open("row", it) => {
                next_row = it
                    .number("r")
                    .unwrap_or(next_row + 1)
                    .clamp(1, u32::MAX as usize);
                next_column = 0;
                layout
                    .hidden_rows
                    .extend((it.flag("hidden") == Some(true)).then_some(next_row - 1));
            }
            XmlNode::Open("c", it) => {
                next_column = it.get("r").map_or(next_column + 1, |it| column_number(&it));
                kind = it.get("t").unwrap_or_default();
                has_formula = false;
                value = None;
            }
            XmlNode::Open("f", _) => has_formula = true,
            XmlNode::Open("v", _) => {
                in_value = true;
                // A formula may well give empty text.
                value = (kind == "str").then(String::new);
            }
            XmlNode::Close("v") => in_value = false,
            XmlNode::Text(piece) if in_value => value.get_or_insert_default().push_str(piece),
            XmlNode::Close("c") => {
                layout.uncomputed +=
                    usize::from(has_formula && value.is_none() && kind != "inlineStr");
                let index = value
                    .as_ref()
                    .filter(|_| kind == "s")
                    .and_then(|it| it.parse().ok());
                let shared = index.and_then(|index: usize| self.struck_strings.get(&index));
                let place = (next_row.saturating_sub(1), next_column.saturating_sub(1));
                let struck = text.take_if_struck().or(shared.cloned());
                layout.partly_struck.extend(struck.map(|it| (place, it)));
            }
            node => text.visit(node),
        })?;
        Ok(layout)
    }
}

/// 2 for `B7`.
fn column_number(reference: &str) -> usize {
    let letters = reference
        .bytes()
        .take_while(u8::is_ascii_alphabetic)
        .take(3);
    letters.fold(0, |number, letter| {
        number * 26 + usize::from(letter.to_ascii_uppercase() - b'@')
    })
}

/// A string whose runs have fonts of their own.
#[derive(Default)]
struct RichText {
    text: String,
    has_struck: bool,
    is_struck: bool,
    in_text: bool,
    in_phonetics: bool,
}

impl RichText {
    fn visit(&mut self, node: XmlNode) {
        match node {
            XmlNode::Open("r", _) => self.is_struck = false,
            XmlNode::Open("strike", it) => self.is_struck = it.is_on(),
            XmlNode::Open("rPh", _) => self.in_phonetics = true,
            XmlNode::Open("t", _) => self.in_text = !self.in_phonetics,
            XmlNode::Close("t") => self.in_text = false,
            XmlNode::Text(text) if self.in_text => {
                self.has_struck |= self.is_struck;
                push_text(&mut self.text, text, self.is_struck);
            }
            _ => {}
        }
    }

    fn take_if_struck(&mut self) -> Option<String> {
        let read = std::mem::take(self);
        read.has_struck.then_some(read.text)
    }
}
