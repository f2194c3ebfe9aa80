//! DOCX: a row for each paragraph, and for each row of a table.

use super::model::{Builder, Document, counted};
use super::package::{Package, XmlNode};

pub fn read(package: &mut Package, main: &str) -> Result<Document, String> {
    let mut builder = Builder::default();
    let deletions = read_part(package, main, &mut builder)?;
    let deletions = counted("unmapped-text", deletions, "tracked deletions");
    builder.part().omissions.extend(deletions);
    for name in ["footnotes", "endnotes", "comments"] {
        let member = format!("word/{name}.xml");
        if package.has(&member) {
            builder.start_part(name);
            read_part(package, &member, &mut builder)?;
        }
    }
    builder.omissions.extend(package.media("word"));
    let margins = package.count(&["word/header", "word/footer"]);
    let margins = counted("unmapped-text", margins, "page headers and footers");
    builder.omissions.extend(margins);
    let mut document = builder.finish("docx");
    document
        .parts
        .retain(|part| part.name == "document" || !part.rows.is_empty());
    Ok(document)
}

/// Gives the number of tracked deletions, which it leaves out.
fn read_part(package: &mut Package, member: &str, builder: &mut Builder) -> Result<usize, String> {
    // Tab stops, a second copy of each text box, and text that has moved away.
    let is_skipped = |name: &str| matches!(name, "pPr" | "Fallback" | "moveFrom");
    let mut row = String::new();
    let mut in_text = false;
    let mut skipped_depth = 0_usize;
    let mut cell_depth = 0_usize;
    let mut deletions = 0;
    package.walk(member, |node| match node {
        XmlNode::Open(name) if is_skipped(name) => skipped_depth += 1,
        XmlNode::Close(name) if is_skipped(name) => skipped_depth -= 1,
        _ if skipped_depth > 0 => {}
        XmlNode::Open("t") => in_text = true,
        XmlNode::Close("t") => in_text = false,
        XmlNode::Text(text) if in_text => row.push_str(text),
        XmlNode::Open("delText") => deletions += 1,
        XmlNode::Open("noBreakHyphen") => row.push('-'),
        XmlNode::Open("tab") if cell_depth == 0 => row.push('\t'),
        XmlNode::Open("tab" | "br" | "cr") => row.push(' '),
        XmlNode::Open("tc") => cell_depth += 1,
        XmlNode::Close("tc") => {
            cell_depth -= 1;
            row.truncate(row.trim_end_matches(' ').len());
            row.push(if cell_depth == 0 { '\t' } else { ' ' });
        }
        XmlNode::Close("p") if cell_depth > 0 => row.push(' '),
        XmlNode::Close("p" | "tr") if cell_depth == 0 => {
            builder.push_trimmed(&std::mem::take(&mut row))
        }
        _ => {}
    })?;
    Ok(deletions)
}
