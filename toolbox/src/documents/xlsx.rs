//! XLSX: a part for each sheet, with values as they are stored and gaps kept.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Cursor;

use calamine::{Data, Reader, Xlsx, XlsxCellFormulaMetadataRecord as Cell, XlsxError};

use super::model::{Builder, Document, counted, omission};
use super::package::Package;

pub const WORKBOOK: &str = "xl/workbook.xml";

pub fn read(package: &mut Package, bytes: &[u8]) -> Result<Document, String> {
    package.check_unpacked_size()?;
    let mut workbook = Xlsx::new(Cursor::new(bytes))
        .map_err(|error| format!("it is a damaged workbook ({error})"))?;
    let mut builder = Builder::default();
    for name in workbook.sheet_names() {
        builder.start_part(&name);
        let sheet = read_sheet(&mut workbook, &name, &mut builder)
            .map_err(|error| format!("its sheet {name:?} is damaged ({error})"))?;
        builder.part().omissions = sheet.omissions(workbook.has_1904_epoch());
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
    builder: &mut Builder,
) -> Result<Sheet, XlsxError> {
    let mut sheet = Sheet::default();
    let mut cells = match workbook.worksheet_cells_reader(name) {
        // A chart has a sheet, but no cells.
        Err(XlsxError::NotAWorksheet(_)) => return Ok(sheet),
        cells => cells?,
    };
    loop {
        match cells.next_cell_with_formula_metadata() {
            Ok(Some(cell)) => sheet.add(cell, builder),
            Ok(None) => break,
            Err(error @ (XlsxError::Xml(_) | XlsxError::XmlEof(_) | XlsxError::Io(_))) => {
                return Err(error);
            }
            Err(_) => sheet.unplaced += 1,
        }
    }
    sheet.end_row(builder);
    Ok(sheet)
}

/// The row that is being read, and counts of what the sheet's rows leave out.
#[derive(Default)]
struct Sheet {
    row: usize,
    cells: BTreeMap<usize, String>,
    blank_rows: usize,
    date_columns: BTreeSet<usize>,
    unplaced: usize,
    duplicates: usize,
    uncomputed: usize,
}

impl Sheet {
    fn add(&mut self, cell: Cell, builder: &mut Builder) {
        let row = cell.pos.0 as usize;
        let column = cell.pos.1 as usize;
        if row != self.row {
            self.end_row(builder);
            self.row = row;
        }
        let value = Data::from(cell.value);
        match value {
            Data::Empty => self.uncomputed += usize::from(cell.formula.is_some()),
            Data::DateTime(_) => drop(self.date_columns.insert(column)),
            _ => {}
        }
        let text = match value {
            Data::Bool(_) => value.to_string().to_uppercase(),
            _ => value.to_string().replace('\r', "").replace('\t', " "),
        };
        if !text.is_empty() {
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
        let mut reached = 0;
        for (column, value) in std::mem::take(&mut self.cells) {
            row.extend(std::iter::repeat_n('\t', column - reached));
            row.push_str(&value);
            reached = column;
        }
        builder.push(&row);
    }

    fn omissions(&self, is_1904: bool) -> Vec<String> {
        let mut lines = Vec::new();
        if !self.date_columns.is_empty() {
            let columns = Vec::from_iter(self.date_columns.iter().copied().map(column_name));
            let day_zero = if is_1904 { "1904-01-01" } else { "1899-12-30" };
            let dates = format!(
                "dates and times in column {} are shown as stored, in days since {day_zero}",
                columns.join(", ")
            );
            lines.push(omission("number-format", &dates));
        }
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
            self.uncomputed,
        );
        lines
    }
}

fn column_name(column: usize) -> String {
    let letter = char::from(b'A' + (column % 26) as u8);
    match column / 26 {
        0 => letter.to_string(),
        before => format!("{}{letter}", column_name(before - 1)),
    }
}
