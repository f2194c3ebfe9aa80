//! A specification that is not plain text: HTML, DOCX, XLSX or PDF.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use base::exit::Refusal;
use base::terminal;
use checkpoints::ForeignFile;
use toolbox::documents::{DocumentCache, Documents, FILE_LIMIT_BYTES, is_plain};
use work::equipment::{self, refusal};

/// The document's text. `None` for plain text, and for an unreadable file, which the importer reports.
pub fn read(path: &Path) -> Result<Option<ForeignFile>> {
    let fits = fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() <= FILE_LIMIT_BYTES);
    if !fits || fs::read(path).map_or(true, |bytes| is_plain(&bytes)) {
        return Ok(None);
    }
    let places = equipment::here()?;
    let session = DocumentCache::default();
    let documents = Documents::new(&places, &session);
    let (_, document) = documents.load(path).map_err(refusal)?;
    ensure!(
        document.has_text(),
        Refusal::bad_input(
            format!("{} has no text", path.display()),
            "if it is a scan, run OCR on it first"
        )
    );
    // Warn of the omitted parts before the planner is paid to work without them.
    for line in document.left_out() {
        terminal::err(&format!("warning: {}: {line}", path.display()));
    }
    Ok(Some(ForeignFile::new(path, &document.titled_text())))
}
