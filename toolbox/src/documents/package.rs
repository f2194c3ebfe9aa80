//! Office packages: ZIP files of XML.

use std::io::{Cursor, Read};

use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use zip::ZipArchive;

use super::model::{Document, Omission};
use super::{docx, plain, xlsx};

const UNPACKED_LIMIT_BYTES: u64 = 256 << 20;

pub struct Package<'a> {
    archive: ZipArchive<Cursor<&'a [u8]>>,
    pub names: Vec<String>,
    unpacked_bytes: u64,
}

pub enum Node<'a> {
    Open(&'a str, &'a BytesStart<'a>),
    Close(&'a str),
    Text(&'a str),
}

pub fn read(bytes: &[u8]) -> Result<Document, String> {
    let archive = ZipArchive::new(Cursor::new(bytes))
        .map_err(|error| format!("it is a damaged ZIP file ({error})"))?;
    let names = archive.file_names().flatten().map(String::from).collect();
    let mut package = Package {
        archive,
        names,
        unpacked_bytes: 0,
    };
    // Word for the web numbers its main part.
    let word = package
        .names
        .iter()
        .find(|it| it.starts_with("word/document") && it.ends_with(".xml"));
    match word.cloned() {
        Some(main) => docx::read(&mut package, &main),
        None if package.has(xlsx::WORKBOOK) => xlsx::read(&mut package),
        None => Err("it is a ZIP file, but neither DOCX nor XLSX".to_owned()),
    }
}

/// An attribute's value, whatever its prefix.
pub fn attribute(element: &BytesStart, name: &str) -> Option<String> {
    let found = element
        .attributes()
        .flatten()
        .find(|it| it.key.local_name().into_inner() == name)?;
    Some(
        found
            .normalized_value(XmlVersion::Implicit1_0)
            .ok()?
            .into_owned(),
    )
}

impl Package<'_> {
    pub fn has(&self, name: &str) -> bool {
        self.names.iter().any(|it| it == name)
    }

    pub fn count(&self, prefixes: &[&str]) -> usize {
        let files = self
            .names
            .iter()
            .filter(|name| !name.ends_with('/') && !name.ends_with(".rels"));
        files
            .filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
            .count()
    }

    pub fn media(&self, top: &str) -> Option<Omission> {
        let folders = ["media/", "embeddings/", "charts/chart"].map(|it| format!("{top}/{it}"));
        let count = self.count(&folders.each_ref().map(String::as_str));
        Omission::counted("media", count, "images, charts or embedded files")
    }

    /// Shows each node of an XML member to `visit`, with names stripped of their prefixes.
    pub fn walk(&mut self, name: &str, mut visit: impl FnMut(Node)) -> Result<(), String> {
        let damaged =
            |error: &dyn std::fmt::Display| format!("its member {name} is damaged ({error})");
        let member = self
            .archive
            .by_name(name)
            .map_err(|error| damaged(&error))?;
        let room = UNPACKED_LIMIT_BYTES - self.unpacked_bytes;
        let mut bytes = Vec::new();
        let declared = member.size();
        if declared <= room {
            member
                .take(room + 1)
                .read_to_end(&mut bytes)
                .map_err(|error| damaged(&error))?;
        }
        if declared.max(bytes.len() as u64) > room {
            return Err(format!(
                "it unpacks to more than {} MiB",
                UNPACKED_LIMIT_BYTES >> 20
            ));
        }
        self.unpacked_bytes += bytes.len() as u64;

        let xml = plain::decode(&bytes, None).text;
        let mut reader = Reader::from_str(&xml);
        reader.config_mut().expand_empty_elements = true;
        let mut depth = 0_usize;
        loop {
            match reader.read_event().map_err(|error| damaged(&error))? {
                Event::Start(element) => {
                    depth += 1;
                    visit(Node::Open(element.local_name().into_inner(), &element));
                }
                Event::End(element) => {
                    depth = depth.saturating_sub(1);
                    visit(Node::Close(element.local_name().into_inner()));
                }
                Event::Text(text) => visit(Node::Text(&text.xml10_content())),
                Event::CData(text) => visit(Node::Text(&text)),
                Event::GeneralRef(entity) => match entity.resolve_char_ref() {
                    Ok(Some(c)) => visit(Node::Text(c.encode_utf8(&mut [0; 4]))),
                    _ => visit(Node::Text(
                        resolve_xml_entity(&entity).unwrap_or("\u{fffd}"),
                    )),
                },
                Event::Eof if depth == 0 => return Ok(()),
                Event::Eof => return Err(damaged(&"it stops in the middle")),
                _ => {}
            }
        }
    }
}
