//! DOCX: a row for each paragraph, and for each row of a table.

use std::collections::HashMap;

use super::model::{Builder, Document, counted, push_text};
use super::numbering::Numbering;
use super::package::{Attributes, Package, XmlNode};

/// Styles may be based on each other in a loop.
const MAX_STYLE_DEPTH: usize = 32;

pub fn read(package: &mut Package, main: &str) -> Result<Document, String> {
    let mut builder = Builder::default();
    let styles = read_styles(package)?;
    let mut numbering = Numbering::read(package)?;
    let mut read_part = |package: &mut Package, member: &str, builder: &mut Builder| {
        let mut writer = RowWriter::default();
        package.walk(member, |node| {
            writer.visit(node, &styles, &mut numbering, builder)
        })?;
        let omitted = [
            (writer.deletions, "tracked deletions"),
            (writer.hidden, "pieces of hidden text"),
            (writer.symbols, "characters of symbol fonts"),
        ];
        let omitted = omitted
            .into_iter()
            .filter_map(|(count, what)| counted("unmapped-text", count, what));
        builder.part().omissions.extend(omitted);
        Ok::<(), String>(())
    };
    read_part(package, main, &mut builder)?;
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

/// What a style, a paragraph or a run sets. What it leaves open comes from its `style`.
#[derive(Clone, Default)]
struct Format {
    style: Option<String>,
    list: Option<String>,
    depth: Option<usize>,
    strike: Option<bool>,
    double_strike: Option<bool>,
    hidden: Option<bool>,
    /// `^` for a superscript, `_` for a subscript, and empty for the baseline.
    script: Option<&'static str>,
}

type Styles = HashMap<String, Format>;

impl Format {
    fn set(&mut self, name: &str, attributes: Attributes) {
        match name {
            "pStyle" | "rStyle" | "basedOn" => self.style = attributes.get("val"),
            "numId" => self.list = attributes.get("val"),
            "ilvl" => self.depth = attributes.number("val"),
            "strike" => self.strike = Some(attributes.is_on()),
            "dstrike" => self.double_strike = Some(attributes.is_on()),
            "vertAlign" => {
                self.script = Some(match attributes.get("val").as_deref() {
                    Some("superscript") => "^",
                    Some("subscript") => "_",
                    _ => "",
                });
            }
            "vanish" => self.hidden = Some(attributes.is_on()),
            _ => {}
        }
    }

    /// Its own value, or else that of the nearest style that sets one.
    fn find<T>(&self, styles: &Styles, value: impl Fn(&Self) -> Option<T>) -> Option<T> {
        let lineage = std::iter::successors(Some(self), |it| styles.get(it.style.as_ref()?));
        lineage.take(MAX_STYLE_DEPTH).find_map(value)
    }
}

fn read_styles(package: &mut Package) -> Result<Styles, String> {
    let mut styles = Styles::new();
    let mut id = None;
    let mut format = Format::default();
    package.walk("word/styles.xml", |node| match node {
        XmlNode::Open("style", attributes) => {
            id = attributes.get("styleId");
            format = Format::default();
        }
        XmlNode::Open(name, attributes) => format.set(name, attributes),
        XmlNode::Close("style") => styles.extend(id.take().map(|id| (id, format.clone()))),
        _ => {}
    })?;
    Ok(styles)
}

#[derive(Default)]
struct RowWriter {
    row: String,
    /// A text box has paragraphs inside a paragraph.
    paragraphs: Vec<Format>,
    run: Format,
    /// While a paragraph's properties are read, the format of its closing mark.
    mark: Option<Format>,
    in_mark: bool,
    in_text: bool,
    moved_depth: usize,
    cell_depth: usize,
    deletions: usize,
    hidden: usize,
    symbols: usize,
    /// The script of the latest text and where it ends in `row`, since Word splits runs anywhere.
    last_script: (&'static str, usize),
}

impl RowWriter {
    fn visit(
        &mut self,
        node: XmlNode,
        styles: &Styles,
        numbering: &mut Numbering,
        builder: &mut Builder,
    ) {
        match node {
            XmlNode::Open("pPr", _) => self.mark = Some(Format::default()),
            XmlNode::Close("pPr") => self.start_paragraph(styles, numbering),
            _ if self.mark.is_some() => self.visit_properties(node),
            XmlNode::Open("moveFrom", _) => self.moved_depth += 1,
            XmlNode::Close("moveFrom") => self.moved_depth = self.moved_depth.saturating_sub(1),
            _ if self.moved_depth > 0 => {}
            XmlNode::Open("p", _) => self.paragraphs.push(Format::default()),
            XmlNode::Open("r", _) => self.run = Format::default(),
            XmlNode::Open("t" | "sym", _) if self.has(styles, |it| it.hidden) => self.hidden += 1,
            XmlNode::Open("t", _) => self.in_text = true,
            XmlNode::Close("t") => self.in_text = false,
            XmlNode::Text(text) if self.in_text => self.text(text, styles),
            XmlNode::Open("delText", _) => self.deletions += 1,
            XmlNode::Open("sym", attributes) => match symbol(attributes) {
                Some(text) => self.text(text, styles),
                None => self.symbols += 1,
            },
            XmlNode::Open("noBreakHyphen", _) => self.text("-", styles),
            XmlNode::Open("tab", _) if self.cell_depth == 0 => self.row.push('\t'),
            XmlNode::Open("tab" | "br" | "cr", _) => self.row.push(' '),
            XmlNode::Open("tc", _) => self.cell_depth += 1,
            XmlNode::Open(name, attributes) => self.run.set(name, attributes),
            XmlNode::Close("tc") => {
                self.cell_depth -= 1;
                self.row.truncate(self.row.trim_end_matches(' ').len());
                self.row.push(if self.cell_depth == 0 { '\t' } else { ' ' });
            }
            XmlNode::Close(name @ ("p" | "tr")) => {
                self.paragraphs.pop_if(|_| name == "p");
                self.end_block(builder);
            }
            _ => {}
        }
    }

    fn visit_properties(&mut self, node: XmlNode) {
        let (Some(mark), Some(paragraph)) = (&mut self.mark, self.paragraphs.last_mut()) else {
            return;
        };
        match node {
            XmlNode::Open("rPr", _) => self.in_mark = true,
            XmlNode::Close("rPr") => self.in_mark = false,
            XmlNode::Open("del" | "moveFrom", _) if self.in_mark => mark.hidden = Some(true),
            XmlNode::Open(name, attributes) if self.in_mark => mark.set(name, attributes),
            XmlNode::Open(name, attributes) => paragraph.set(name, attributes),
            _ => {}
        }
    }

    /// A paragraph whose mark is hidden or deleted takes no number.
    fn start_paragraph(&mut self, styles: &Styles, numbering: &mut Numbering) {
        self.run = self.mark.take().unwrap_or_default();
        if self.moved_depth == 0
            && !self.has(styles, |it| it.hidden)
            && let Some(paragraph) = self.paragraphs.last()
            && let Some(list) = paragraph.find(styles, |it| it.list.clone())
            && let depth = paragraph.find(styles, |it| it.depth)
            && let Some(label) =
                numbering.next(&list, depth, paragraph.style.as_deref().unwrap_or_default())
        {
            let label = if self.cell_depth > 0 {
                label.trim_start()
            } else {
                &label
            };
            self.row.extend([label, " "]);
        }
    }

    /// Whether the run, or else its paragraph, has a property.
    fn has(&self, styles: &Styles, property: fn(&Format) -> Option<bool>) -> bool {
        let mut formats = [&self.run].into_iter().chain(self.paragraphs.last());
        formats.find_map(|it| it.find(styles, property)) == Some(true)
    }

    fn text(&mut self, text: &str, styles: &Styles) {
        let is_struck = self.has(styles, |it| it.strike) || self.has(styles, |it| it.double_strike);
        let script = {
            let mut formats = [&self.run].into_iter().chain(self.paragraphs.last());
            formats.find_map(|it| it.find(styles, |it| it.script))
        };
        let script = script.filter(|_| !text.trim().is_empty()).unwrap_or("");
        if self.last_script != (script, self.row.len()) {
            push_text(&mut self.row, script, is_struck);
        }
        push_text(&mut self.row, text, is_struck);
        self.last_script = (script, self.row.len());
    }

    fn end_block(&mut self, builder: &mut Builder) {
        if self.cell_depth > 0 {
            self.row.extend((!self.row.ends_with(' ')).then_some(' '));
            return;
        }
        let row = std::mem::take(&mut self.row);
        self.last_script = ("", 0);
        match row.trim() {
            "•" => {}
            // A bullet keeps the indent that shows its depth.
            text if text.starts_with('•') => builder.push(row.trim_end()),
            _ => builder.push_trimmed(&row),
        }
    }
}

/// A symbol's code means something only in its font, and is written with or without `F000` added.
fn symbol(attributes: Attributes) -> Option<&'static str> {
    let code = u16::from_str_radix(&attributes.get("char")?, 16).ok()?;
    match (attributes.get("font")?.as_str(), code | 0xF000) {
        ("Wingdings", 0xF0FE) => Some("☑"),
        ("Wingdings", 0xF0A8) => Some("☐"),
        ("Wingdings", 0xF0FC) => Some("✓"),
        _ => None,
    }
}
