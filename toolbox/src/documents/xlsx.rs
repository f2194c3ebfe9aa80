//! XLSX: a part for each sheet, with values as they are stored and gaps kept.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use quick_xml::events::BytesStart;

use super::model::{Builder, Document, Omission};
use super::package::{Node, Package, attribute};

pub const WORKBOOK: &str = "xl/workbook.xml";
const MAX_COLUMNS: usize = 16_384;

pub fn read(package: &mut Package) -> Result<Document, String> {
    let (sheets, first_year) = sheets(package)?;
    let (strings, date_styles) = (shared_strings(package)?, date_styles(package)?);
    let mut builder = Builder::default();
    for (name, member) in sheets {
        builder.start_part(&name);
        let mut sheet = Sheet {
            strings: &strings,
            date_styles: &date_styles,
            ..Sheet::default()
        };
        package.walk(&member, |node| sheet.visit(node, &mut builder))?;
        builder.omit_from_part(sheet.omissions(first_year));
    }
    builder.omit(package.media("xl"));
    builder.omit(Omission::counted(
        "unmapped-text",
        package.count(&["xl/comments"]),
        "sheets' comments",
    ));
    Ok(builder.finish("xlsx"))
}

/// Each sheet's name and member, and the year from which dates are counted.
fn sheets(package: &mut Package) -> Result<(Vec<(String, String)>, u32), String> {
    let mut members = HashMap::new();
    package.walk("xl/_rels/workbook.xml.rels", |node| {
        if let Node::Open("Relationship", it) = node {
            let target = attribute(it, "Target").unwrap_or_default();
            let member = target
                .strip_prefix('/')
                .map_or_else(|| format!("xl/{target}"), String::from);
            members.insert(attribute(it, "Id"), member);
        }
    })?;
    let (mut sheets, mut first_year) = (Vec::new(), 1900);
    package.walk(WORKBOOK, |node| match node {
        Node::Open("sheet", it) => {
            sheets.extend(attribute(it, "name").zip(members.remove(&attribute(it, "id"))))
        }
        Node::Open("workbookPr", it)
            if matches!(attribute(it, "date1904").as_deref(), Some("1" | "true")) =>
        {
            first_year = 1904
        }
        _ => {}
    })?;
    Ok((sheets, first_year))
}

/// Gathers a string's or a cell's text, without formulas and phonetic hints.
#[derive(Default)]
struct Content {
    text: String,
    in_value: bool,
    in_hint: bool,
}

impl Content {
    fn visit(&mut self, node: &Node) {
        match node {
            Node::Open("t" | "v", _) => self.in_value = true,
            Node::Close("t" | "v") => self.in_value = false,
            Node::Open("rPh", _) => self.in_hint = true,
            Node::Close("rPh") => self.in_hint = false,
            Node::Text(text) if self.in_value && !self.in_hint => self.text.push_str(text),
            _ => {}
        }
    }

    fn take(&mut self) -> String {
        std::mem::take(&mut self.text)
            .replace("_x000D_", "")
            .replace('\t', " ")
    }
}

fn shared_strings(package: &mut Package) -> Result<Vec<String>, String> {
    const MEMBER: &str = "xl/sharedStrings.xml";
    let (mut strings, mut content) = (Vec::new(), Content::default());
    if package.has(MEMBER) {
        package.walk(MEMBER, |node| match node {
            Node::Close("si") => strings.push(content.take()),
            other => content.visit(&other),
        })?;
    }
    Ok(strings)
}

/// For each cell style, whether it shows a number as a date or a time.
fn date_styles(package: &mut Package) -> Result<Vec<bool>, String> {
    const MEMBER: &str = "xl/styles.xml";
    let (mut custom, mut styles, mut in_cell_styles) = (HashMap::new(), Vec::new(), false);
    let format_id = |it: &BytesStart| {
        attribute(it, "numFmtId")
            .and_then(|id| id.parse::<u32>().ok())
            .unwrap_or(0)
    };
    if package.has(MEMBER) {
        package.walk(MEMBER, |node| match node {
            Node::Open("numFmt", it) => {
                custom.insert(
                    format_id(it),
                    is_date_format(&attribute(it, "formatCode").unwrap_or_default()),
                );
            }
            Node::Open("cellXfs", _) => in_cell_styles = true,
            Node::Close("cellXfs") => in_cell_styles = false,
            Node::Open("xf", it) if in_cell_styles => {
                let id = format_id(it);
                styles.push(
                    custom
                        .get(&id)
                        .copied()
                        .unwrap_or(matches!(id, 14..=22 | 27..=36 | 45..=47 | 50..=58)),
                );
            }
            _ => {}
        })?;
    }
    Ok(styles)
}

fn is_date_format(code: &str) -> bool {
    let mut rest = code.chars();
    while let Some(c) = rest.next() {
        match c.to_ascii_lowercase() {
            '"' => drop(rest.find(|&c| c == '"')),
            '[' => drop(rest.find(|&c| c == ']')),
            '\\' | '_' | '*' => drop(rest.next()),
            'y' | 'm' | 'd' | 'h' | 's' => return true,
            _ => {}
        }
    }
    false
}

#[derive(Default)]
struct Sheet<'a> {
    strings: &'a [String],
    date_styles: &'a [bool],
    content: Content,
    cell: Cell,
    next_column: usize,
    cells: BTreeMap<usize, String>,
    rows: usize,
    blank_rows: usize,
    date_columns: BTreeSet<usize>,
    unplaced: usize,
    duplicates: usize,
    uncomputed: usize,
}

#[derive(Default)]
struct Cell {
    column: Option<usize>,
    kind: Option<String>,
    style: usize,
    has_formula: bool,
}

impl Sheet<'_> {
    fn visit(&mut self, node: Node, builder: &mut Builder) {
        let number = |it, name| attribute(it, name).and_then(|text| text.parse::<usize>().ok());
        match node {
            Node::Open("row", it) => {
                self.next_column = 0;
                self.cell = Cell::default();
                self.rows = number(it, "r")
                    .unwrap_or(0)
                    .max(self.rows.saturating_add(1));
            }
            Node::Open("c", it) => {
                self.content.take();
                self.cell = Cell {
                    column: attribute(it, "r")
                        .map_or(Some(self.next_column), |place| column_of(&place)),
                    kind: attribute(it, "t").filter(|kind| kind != "n"),
                    style: number(it, "s").unwrap_or(0),
                    has_formula: false,
                };
            }
            Node::Open("f", _) => self.cell.has_formula = true,
            Node::Close("c") => self.end_cell(),
            Node::Close("row") if !self.cells.is_empty() => self.end_row(builder),
            other => self.content.visit(&other),
        }
    }

    fn end_cell(&mut self) {
        let stored = self.content.take();
        let value = match self.cell.kind.as_deref() {
            _ if stored.is_empty() => Some(stored),
            Some("s") => stored
                .trim()
                .parse()
                .ok()
                .and_then(|at: usize| self.strings.get(at))
                .cloned(),
            Some("b") => Some(if stored == "0" { "FALSE" } else { "TRUE" }.to_owned()),
            _ => Some(stored),
        };
        let Some((column, value)) = self.cell.column.filter(|it| *it < MAX_COLUMNS).zip(value)
        else {
            self.unplaced += 1;
            return;
        };
        self.next_column = column + 1;
        if value.is_empty() {
            self.uncomputed += usize::from(self.cell.has_formula && self.cell.kind.is_none());
            return;
        }
        if self.cell.kind.is_none() && self.date_styles.get(self.cell.style) == Some(&true) {
            self.date_columns.insert(column);
        }
        self.duplicates += usize::from(self.cells.insert(column, value).is_some());
    }

    /// Blank rows above it are kept, so that row N is the spreadsheet's row N + 1.
    fn end_row(&mut self, builder: &mut Builder) {
        while builder.rows_in_part() + 1 < self.rows && !builder.is_full() {
            builder.push("");
            self.blank_rows += 1;
        }
        let (mut row, mut reached) = (String::new(), 0);
        for (column, value) in std::mem::take(&mut self.cells) {
            row.extend(std::iter::repeat_n('\t', column - reached));
            row.push_str(&value);
            reached = column;
        }
        builder.push(&row);
    }

    fn omissions(&self, first_year: u32) -> impl Iterator<Item = Omission> + use<> {
        let columns: Vec<String> = self
            .date_columns
            .iter()
            .map(|it| column_name(*it))
            .collect();
        let day_zero = if first_year == 1904 {
            "1904-01-01"
        } else {
            "1899-12-30"
        };
        let dates = format!(
            "dates and times in column {} are shown as stored, in days since {day_zero}",
            columns.join(", ")
        );
        [
            (!columns.is_empty()).then(|| Omission::new("number-format", dates)),
            Omission::counted(
                "blank-rows",
                self.blank_rows,
                "rows have no value and are shown empty",
            ),
            Omission::counted(
                "unplaced-cell",
                self.unplaced,
                "cells with a damaged place or text",
            ),
            Omission::counted(
                "duplicate-cell",
                self.duplicates,
                "cells that a later one replaced",
            ),
            Omission::counted(
                "unmapped-text",
                self.uncomputed,
                "formulas with no stored result",
            ),
        ]
        .into_iter()
        .flatten()
    }
}

/// `B7` is in column 1.
fn column_of(place: &str) -> Option<usize> {
    let letters = place.trim_end_matches(|c: char| c.is_ascii_digit()).bytes();
    let mut digits = letters.map(|b| {
        b.is_ascii_alphabetic()
            .then(|| usize::from(b.to_ascii_uppercase() - b'A') + 1)
    });
    digits
        .try_fold(0_usize, |sum, digit| {
            sum.checked_mul(26)?.checked_add(digit?)
        })?
        .checked_sub(1)
}

fn column_name(column: usize) -> String {
    let letter = char::from(b'A' + (column % 26) as u8);
    match column / 26 {
        0 => letter.to_string(),
        before => format!("{}{letter}", column_name(before - 1)),
    }
}
