//! Office packages: ZIP files of XML.

use std::io::{self, Cursor, Read, Write};

use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use zip::ZipArchive;

use super::model::counted;

const UNPACKED_LIMIT_BYTES: u64 = 256 << 20;

pub struct Package<'a> {
    archive: ZipArchive<Cursor<&'a [u8]>>,
    /// In the archive's order, with `/` for the `\` that Windows tools write.
    pub names: Vec<String>,
    unpacked_bytes: u64,
}

pub enum XmlNode<'a> {
    Open(&'a str, Attributes<'a>),
    Close(&'a str),
    Text(&'a str),
}

#[derive(Clone, Copy)]
pub struct Attributes<'a>(&'a BytesStart<'a>);

impl Attributes<'_> {
    /// By its name without a prefix.
    pub fn get(self, name: &str) -> Option<String> {
        let mut all = self.0.attributes().flatten();
        let found = all.find(|it| it.key.local_name().into_inner() == name)?;
        Some(
            found
                .normalized_value(XmlVersion::Implicit1_0)
                .ok()?
                .into_owned(),
        )
    }

    pub fn number(self, name: &str) -> Option<usize> {
        self.get(name)?.parse().ok()
    }

    pub fn flag(self, name: &str) -> Option<bool> {
        Some(!matches!(self.get(name)?.as_str(), "0" | "false" | "off"))
    }

    /// An element such as `<strike/>` turns its property on, unless its value says otherwise.
    pub fn is_on(self) -> bool {
        self.flag("val").unwrap_or(true)
    }
}

fn damaged(member: &str, cause: impl std::fmt::Display) -> String {
    format!("its member {member} is damaged ({cause})")
}

impl<'a> Package<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self, String> {
        let archive = ZipArchive::new(Cursor::new(bytes))
            .map_err(|error| format!("it is a damaged ZIP file ({error})"))?;
        Ok(Self {
            names: archive
                .file_names()
                .map(|name| name.unwrap_or_default().replace('\\', "/"))
                .collect(),
            archive,
            unpacked_bytes: 0,
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.index_of(name).is_some()
    }

    fn index_of(&self, name: &str) -> Option<usize> {
        self.names
            .iter()
            .position(|it| it.eq_ignore_ascii_case(name))
    }

    pub fn count(&self, prefixes: &[&str]) -> usize {
        let is_file = |name: &&String| !name.ends_with('/') && !name.ends_with(".rels");
        let is_wanted = |name: &&String| prefixes.iter().any(|prefix| name.starts_with(prefix));
        self.names.iter().filter(is_file).filter(is_wanted).count()
    }

    pub fn media(&self, top: &str) -> Option<String> {
        let folders = ["media/", "embeddings/", "charts/chart"].map(|it| format!("{top}/{it}"));
        let count = self.count(&folders.each_ref().map(String::as_str));
        counted("media", count, "images, charts or embedded files")
    }

    /// Refuses a ZIP bomb before a library, which has no limit of its own, reads the package.
    pub fn check_unpacked_size(&mut self) -> Result<(), String> {
        for index in 0..self.names.len() {
            self.unpack(index, &mut io::sink())?;
        }
        self.unpacked_bytes = 0;
        Ok(())
    }

    /// Counts the bytes that really come out, since a member's declared size may be a lie.
    fn unpack(&mut self, index: usize, output: &mut impl Write) -> Result<(), String> {
        let name = &self.names[index];
        let member = self.archive.by_index(index);
        let member = member.map_err(|error| damaged(name, error))?;
        let allowed = UNPACKED_LIMIT_BYTES - self.unpacked_bytes;
        let mut size = member.size();
        if size <= allowed {
            size = io::copy(&mut member.take(allowed + 1), output)
                .map_err(|error| damaged(name, error))?;
        }
        if size > allowed {
            let limit = UNPACKED_LIMIT_BYTES >> 20;
            return Err(format!("it unpacks to more than {limit} MiB"));
        }
        self.unpacked_bytes += size;
        Ok(())
    }

    /// Shows each node of an XML member, if it is there, with names stripped of their prefixes. Former
    /// formatting, in elements such as `rPrChange`, is passed over, as is the copy of each text box.
    pub fn walk(&mut self, name: &str, mut visit: impl FnMut(XmlNode)) -> Result<(), String> {
        let Some(index) = self.index_of(name) else {
            return Ok(());
        };
        let mut bytes = Vec::new();
        self.unpack(index, &mut bytes)?;
        let is_skipped = |name: &str| name.ends_with("PrChange") || name == "Fallback";
        let mut depth = 0_usize;
        walk_all(name, &bytes, |node| match node {
            XmlNode::Open(name, _) if is_skipped(name) => depth += 1,
            XmlNode::Close(name) if is_skipped(name) => depth -= 1,
            _ if depth > 0 => {}
            node => visit(node),
        })
    }
}

fn walk_all(name: &str, bytes: &[u8], mut visit: impl FnMut(XmlNode)) -> Result<(), String> {
    let xml = base::encoding::decode(bytes).map_err(|error| damaged(name, error))?;
    let mut reader = Reader::from_str(&xml);
    reader.config_mut().expand_empty_elements = true;
    let mut depth = 0_usize;
    loop {
        match reader.read_event().map_err(|error| damaged(name, error))? {
            Event::Start(element) => {
                depth += 1;
                visit(XmlNode::Open(
                    element.local_name().into_inner(),
                    Attributes(&element),
                ));
            }
            Event::End(element) => {
                depth = depth.saturating_sub(1);
                visit(XmlNode::Close(element.local_name().into_inner()));
            }
            Event::Text(text) => visit(XmlNode::Text(&text.xml10_content())),
            Event::CData(text) => visit(XmlNode::Text(&text)),
            Event::GeneralRef(entity) => match entity.resolve_char_ref() {
                Ok(Some(c)) => visit(XmlNode::Text(c.encode_utf8(&mut [0; 4]))),
                _ => visit(XmlNode::Text(
                    resolve_xml_entity(&entity).unwrap_or("\u{fffd}"),
                )),
            },
            Event::Eof if depth == 0 => return Ok(()),
            Event::Eof => return Err(damaged(name, "it stops in the middle")),
            _ => {}
        }
    }
}
