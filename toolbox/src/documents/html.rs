//! HTML: a row for each block of text.

use base::encoding::{decode, decode_lossy};
use html5gum::{Token, Tokenizer, naive_next_state};

use super::model::{Builder, Document, counted, push_text};
use super::numbering::numeral;

const BLOCKS: &str = "address article aside blockquote body br caption dd details div dl dt fieldset \
    figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr legend li main nav ol option p pre \
    section summary table title tr ul";
const UNSEEN: [&str; 5] = ["script", "style", "template", "noscript", "iframe"];
const MEDIA: [&str; 8] = [
    "img", "svg", "video", "audio", "object", "embed", "iframe", "canvas",
];

/// Markdown often opens with a tag or a comment too, so a fragment must also end with a tag.
pub fn is_html(bytes: &[u8]) -> bool {
    let start = decode_lossy(&bytes[..bytes.len().min(4096)]).to_ascii_lowercase();
    let mut rest = start.trim_start();
    while let Some((_, after)) = [("<!--", "-->"), ("<?", ">")]
        .iter()
        .find_map(|(open, close)| rest.strip_prefix(open)?.split_once(close))
    {
        rest = after.trim_start();
    }
    let opening = rest
        .strip_prefix('<')
        .and_then(|it| it.split([' ', '>', '\n', '\r', '\t']).next());
    match opening {
        Some("html" | "head" | "body" | "meta" | "title") => true,
        Some("!doctype") => rest["<!doctype".len()..].trim_start().starts_with("html"),
        Some(tag) => {
            BLOCKS.split(' ').any(|it| it == tag)
                && bytes.trim_ascii_end().ends_with(b">")
                && !bytes.trim_ascii_end().ends_with(b"-->")
                && !start.contains("\n#")
        }
        None => false,
    }
}

/// Gathers the text between tags into rows.
#[derive(Default)]
struct RowWriter {
    builder: Builder,
    row: String,
    unseen_depth: usize,
    in_pre: bool,
    in_cell: bool,
    cells: usize,
    struck_depth: usize,
    /// For each open list that is numbered, its next number and their format.
    lists: Vec<Option<(usize, &'static str)>>,
    /// The number of a list item whose text has not begun.
    label: Option<String>,
}

pub fn read(bytes: &[u8]) -> Result<Document, String> {
    let text = decode(bytes).map_err(|error| error.to_string())?;

    let mut writer = RowWriter::default();
    let mut media = 0;
    let mut tokens = Tokenizer::new(&*text);
    while let Some(Ok(token)) = tokens.next() {
        match token {
            Token::StartTag(tag) => {
                let name = String::from_utf8_lossy(&tag.name);
                media += usize::from(MEDIA.contains(&&*name));
                writer.tag(&name, true);
                writer.count(&name, |key| {
                    Some(String::from_utf8_lossy(tag.attributes.get(key.as_bytes())?).into())
                });
                match naive_next_state(&tag.name) {
                    // As in XHTML. Else all that follows would be taken for its content.
                    Some(_) if tag.self_closing => writer.tag(&name, false),
                    Some(state) => tokens.set_state(state),
                    None => {}
                }
            }
            Token::EndTag(tag) => writer.tag(&String::from_utf8_lossy(&tag.name), false),
            Token::String(text) if writer.unseen_depth == 0 => {
                writer.text(&String::from_utf8_lossy(&text))
            }
            _ => {}
        }
    }
    writer.end_row();
    let media = counted("media", media, "images, frames or other embedded objects");
    writer.builder.omissions.extend(media);
    Ok(writer.builder.finish("html"))
}

impl RowWriter {
    fn tag(&mut self, name: &str, opens: bool) {
        if !opens && matches!(name, "ol" | "ul") {
            self.lists.pop();
            self.label = None;
        }
        match name {
            _ if UNSEEN.contains(&name) && opens => self.unseen_depth += 1,
            _ if UNSEEN.contains(&name) => self.unseen_depth = self.unseen_depth.saturating_sub(1),
            "s" | "strike" | "del" if opens => self.struck_depth += 1,
            "s" | "strike" | "del" => self.struck_depth = self.struck_depth.saturating_sub(1),
            "td" | "th" => {
                self.in_cell = opens;
                if opens {
                    self.row.truncate(self.row.trim_end_matches(' ').len());
                    self.row.extend((self.cells > 0).then_some('\t'));
                    self.cells += 1;
                }
            }
            "tr" | "table" => {
                self.end_row();
                self.in_cell = false;
                self.cells = 0;
            }
            _ if !BLOCKS.split(' ').any(|block| block == name) => {}
            // A table's row stays one row, whatever its cells hold.
            _ if self.in_cell => self.space(),
            _ => {
                self.end_row();
                if name == "pre" {
                    self.in_pre = opens;
                }
            }
        }
    }

    /// Numbers the items of ordered lists.
    fn count(&mut self, name: &str, attribute: impl Fn(&str) -> Option<String>) {
        let number = |key| attribute(key)?.trim().parse().ok();
        match (name, self.lists.last_mut()) {
            ("ul", _) => self.lists.push(None),
            ("ol", _) => {
                let format = match attribute("type").as_deref() {
                    Some("a") => "lowerLetter",
                    Some("A") => "upperLetter",
                    Some("i") => "lowerRoman",
                    Some("I") => "upperRoman",
                    _ => "decimal",
                };
                self.lists
                    .push(Some((number("start").unwrap_or(1), format)));
            }
            ("li", Some(Some((next, format)))) => {
                let own: usize = number("value").unwrap_or(*next);
                *next = own.saturating_add(1);
                self.label = Some(numeral(own, format) + ". ");
            }
            _ => {}
        }
    }

    fn text(&mut self, text: &str) {
        for c in text.chars() {
            match c {
                '\n' if self.in_pre => self.end_row(),
                _ if c.is_whitespace() && !self.in_pre => self.space(),
                _ => {
                    self.row.extend(self.label.take());
                    push_text(
                        &mut self.row,
                        c.encode_utf8(&mut [0; 4]),
                        self.struck_depth > 0,
                    );
                }
            }
        }
    }

    fn space(&mut self) {
        if self.row.ends_with(|c: char| !c.is_whitespace()) {
            self.row.push(' ');
        }
    }

    fn end_row(&mut self) {
        if !self.row.trim().is_empty() {
            self.builder.push(self.row.trim_end());
        }
        self.row.clear();
    }
}
