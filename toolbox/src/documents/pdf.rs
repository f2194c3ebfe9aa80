//! PDF: a part for each page. There is no OCR.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pdf_extract::{Document as Pdf, PlainTextOutput, output_doc_page};

use super::model::{Builder, Document, counted, omission};

pub fn read(bytes: &[u8]) -> Result<Document, String> {
    let mut pdf = Pdf::load_mem(bytes).map_err(|error| format!("it is a damaged PDF ({error})"))?;
    if pdf.is_encrypted() && pdf.decrypt("").is_err() {
        return Err("it is a PDF that needs a password; save a copy without one".to_owned());
    }
    let pages = pdf.get_pages();
    if pages.is_empty() {
        return Err("it is a PDF in which no page can be found".to_owned());
    }
    let mut builder = Builder::default();
    for (number, id) in pages {
        if builder.is_full {
            break;
        }
        builder.start_part(&format!("page {number}"));
        let mut text = String::new();
        // The library panics on fonts and operators that it does not know. Other pages may be fine.
        let extract = || output_doc_page(&pdf, &mut PlainTextOutput::new(&mut text), number);
        let is_whole = matches!(catch_unwind(AssertUnwindSafe(extract)), Ok(Ok(())));
        let is_unmapped = |c: char| c == '\u{fffd}' || (c.is_control() && !c.is_whitespace());
        for line in text.lines() {
            builder.push_trimmed(&line.replace(is_unmapped, ""));
        }
        let unread = match (is_whole, builder.part().rows.len()) {
            (false, _) => Some("the page is damaged or uses a feature that is not supported"),
            (true, 0) => Some("no text was found; the page may be a scan or a drawing"),
            _ => None,
        };
        let images = pdf.get_page_images(id).map_or(0, |images| images.len());
        let unmapped = text.matches(is_unmapped).count();
        let unmapped = counted("unmapped-text", unmapped, "glyphs with no known character");
        let omissions = &mut builder.part().omissions;
        omissions.extend(unread.map(|why| omission("unread-page", why)));
        omissions.extend(unmapped);
        omissions.extend(counted("media", images, "images"));
    }
    Ok(builder.finish("pdf"))
}
