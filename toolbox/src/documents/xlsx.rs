//! XLSX: a part for each sheet, with values as their cells show them and gaps kept.

use std::collections::BTreeMap;
use std::io::Cursor;

use calamine::{DataRef, Reader, SheetVisible, Style, Xlsx, XlsxError};
use ssfmt::ast::{DatePart, FormatPart};
use ssfmt::{DateSystem, FormatOptions, NumberFormat};

use super::model::{Builder, Document, counted, push_text};
use super::package::Package;
use super::xlsx_layout::{Layout, Layouts};

pub fn read(package: &mut Package, main: &str, bytes: &[u8]) -> Result<Document, String> {
    package.check_unpacked_size()?;
    let mut workbook = Xlsx::new(Cursor::new(bytes))
        .map_err(|error| format!("it is a damaged workbook ({error})"))?;
    let mut builder = Builder::default();
    let layouts = Layouts::read(package, main)?;
    for about in workbook.sheets_metadata().to_vec() {
        let name = &about.name;
        let damaged = |error| format!("its sheet {name:?} is damaged ({error})");
        builder.start_part(name);
        builder.part().is_hidden = about.visible != SheetVisible::Visible;
        let mut sheet = Sheet {
            layout: layouts.of_sheet(package, name).map_err(damaged)?,
            ..Sheet::default()
        };
        read_sheet(&mut workbook, name, &mut sheet, &mut builder)
            .map_err(|it| damaged(it.to_string()))?;
        builder.part().omissions = sheet.omissions();
    }
    builder.omissions.extend(package.media("xl"));
    let comments = package.count(&["xl/comments"]);
    let comments = counted("unmapped-text", comments, "sheets' comments");
    builder.omissions.extend(comments);
    Ok(builder.finish("xlsx"))
}

/// Reads cell by cell: a whole range would allocate every empty cell between two far corners.
fn read_sheet(
    workbook: &mut Xlsx<Cursor<&[u8]>>,
    name: &str,
    sheet: &mut Sheet,
    builder: &mut Builder,
) -> Result<(), XlsxError> {
    let mut options = FormatOptions::default();
    if workbook.has_1904_epoch() {
        options.date_system = DateSystem::Date1904;
    }
    let mut cells = match workbook.worksheet_cells_reader(name) {
        // A chart has a sheet, but no cells.
        Err(XlsxError::NotAWorksheet(_)) => return Ok(()),
        cells => cells?,
    };
    let mut formats = BTreeMap::new();
    loop {
        match cells.next_cell_with_style_id() {
            Ok(Some((cell, style))) => {
                let format = formats
                    .entry(style)
                    .or_insert_with(|| CellFormat::of(cells.styles().get(style)));
                let (row, column) = cell.get_position();
                sheet.add(
                    row as usize,
                    column as usize,
                    &format.show(cell.get_value(), &options),
                    builder,
                );
            }
            Ok(None) => break,
            Err(error @ (XlsxError::Xml(_) | XlsxError::XmlEof(_) | XlsxError::Io(_))) => {
                return Err(error);
            }
            Err(_) => sheet.unplaced += 1,
        }
    }
    sheet.end_row(builder);
    Ok(())
}

struct CellFormat {
    /// `None` for General, and for a code that cannot be read.
    number: Option<NumberFormat>,
    is_struck: bool,
}

impl CellFormat {
    fn of(style: Option<&Style>) -> Self {
        let stored = style.and_then(|it| it.number_format.as_ref());
        let code = stored.map(|it| match (it.format_id, it.format_code.as_str()) {
            // These built-in dates have a code only in East Asian locales.
            (Some(27..=36 | 50..=58), "General") => "yyyy-mm-dd",
            (_, code) => code,
        });
        let code = code.filter(|it| !it.eq_ignore_ascii_case("General") && *it != "@");
        Self {
            number: code
                .and_then(|it| NumberFormat::parse(it).ok())
                .and_then(with_iso_date),
            is_struck: style
                .and_then(|it| it.font.as_ref())
                .is_some_and(|it| it.strikethrough),
        }
    }

    fn show(&self, value: &DataRef, options: &FormatOptions) -> String {
        let number = |number: f64| {
            // ssfmt gives wrong digits for larger numbers, and no text for a date out of range.
            let format = self.number.as_ref().filter(|_| number.abs() < 1e15);
            let shown = format.and_then(|it| it.try_format(number, options).ok());
            let shown = shown.filter(|it| !it.trim().is_empty());
            // A spreadsheet shows 15 digits, which hides the noise of binary fractions.
            let general = || {
                format!("{number:.14e}")
                    .parse()
                    .unwrap_or(number)
                    .to_string()
            };
            shown.map_or_else(general, |it| {
                Vec::from_iter(it.split_whitespace()).join(" ")
            })
        };
        let text = match value {
            DataRef::Float(value) => number(*value),
            // ssfmt rounds the last half second of a day to 00:00, but keeps the day.
            DataRef::DateTime(value) if value.as_f64().fract() * 86_400.0 >= 86_399.5 => {
                number(value.as_f64().ceil())
            }
            DataRef::DateTime(value) => number(value.as_f64()),
            DataRef::Int(value) if self.number.is_some() => number(*value as f64),
            DataRef::Bool(value) => value.to_string().to_uppercase(),
            other => calamine::Data::from(other.clone()).to_string(),
        };
        let mut shown = String::new();
        push_text(&mut shown, &text, self.is_struck);
        shown
    }
}

/// `3/4/26` is read differently from one country to the next, so a day is given as `2026-03-04`.
fn with_iso_date(format: NumberFormat) -> Option<NumberFormat> {
    use DatePart::{Day, Day2, Hour, Hour2, Month, Month2, Second, Second2, Year2, Year4};
    let has = |wanted: &[DatePart]| {
        let mut parts = format.sections().iter().take(1).flat_map(|it| &it.parts);
        parts.any(|part| matches!(part, FormatPart::DatePart(it) if wanted.contains(it)))
    };
    if !has(&[Day, Day2]) || !has(&[Month, Month2, Year2, Year4]) {
        return Some(format);
    }
    let time = match (has(&[Hour, Hour2]), has(&[Second, Second2])) {
        (_, true) => " hh:mm:ss",
        (true, false) => " hh:mm",
        (false, false) => "",
    };
    NumberFormat::parse(&format!("yyyy-mm-dd{time}")).ok()
}

/// The row that is being read, and counts of what the sheet's rows leave out.
#[derive(Default)]
struct Sheet {
    row: usize,
    cells: BTreeMap<usize, String>,
    blank_rows: usize,
    unplaced: usize,
    duplicates: usize,
    layout: Layout,
}

impl Sheet {
    fn add(&mut self, row: usize, column: usize, text: &str, builder: &mut Builder) {
        if row != self.row {
            self.end_row(builder);
            self.row = row;
        }
        let text = self
            .layout
            .partly_struck
            .get(&(row, column))
            .map_or(text, String::as_str);
        let mut text = text.replace('\r', "").replace('\t', " ");
        if !text.is_empty() {
            if self.layout.hidden_columns.contains(&column) {
                text.insert_str(0, "[hidden column] ");
            }
            self.duplicates += usize::from(self.cells.insert(column, text).is_some());
        }
    }

    /// Blank rows above it are kept, so that row N is the spreadsheet's row N + 1.
    fn end_row(&mut self, builder: &mut Builder) {
        if self.cells.is_empty() {
            return;
        }
        while builder.part().rows.len() < self.row && !builder.is_full {
            builder.push("");
            self.blank_rows += 1;
        }
        let mut row = String::new();
        if self.layout.hidden_rows.contains(&self.row) {
            row.push_str("[hidden row] ");
        }
        let mut reached = 0;
        for (column, value) in std::mem::take(&mut self.cells) {
            row.extend(std::iter::repeat_n('\t', column - reached));
            row.push_str(&value);
            reached = column;
        }
        builder.push(&row);
    }

    fn omissions(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut add = |subject, what, count| lines.extend(counted(subject, count, what));
        add(
            "blank-rows",
            "rows have no value and are shown empty",
            self.blank_rows,
        );
        add(
            "unplaced-cell",
            "cells with a damaged place or text",
            self.unplaced,
        );
        add(
            "duplicate-cell",
            "cells that a later one replaced",
            self.duplicates,
        );
        add(
            "unmapped-text",
            "formulas with no stored result",
            self.layout.uncomputed,
        );
        lines
    }
}
