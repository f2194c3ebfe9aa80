//! Office packages: ZIP files of XML.

use std::io::{self, Cursor, Read, Write};

use quick_xml::Reader;
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::Event;
use zip::ZipArchive;

use super::model::counted;

const UNPACKED_LIMIT_BYTES: u64 = 256 << 20;

pub struct Package<'a> {
    archive: ZipArchive<Cursor<&'a [u8]>>,
    pub names: Vec<String>,
    unpacked_bytes: u64,
}

pub enum XmlNode<'a> {
    Open(&'a str),
    Close(&'a str),
    Text(&'a str),
}

fn damaged(member: &str, cause: impl std::fmt::Display) -> String {
    format!("its member {member} is damaged ({cause})")
}

impl<'a> Package<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self, String> {
        let archive = ZipArchive::new(Cursor::new(bytes))
            .map_err(|error| format!("it is a damaged ZIP file ({error})"))?;
        Ok(Self {
            names: archive.file_names().flatten().map(String::from).collect(),
            archive,
            unpacked_bytes: 0,
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.iter().any(|it| it == name)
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
        for name in self.names.clone() {
            self.unpack(&name, &mut io::sink())?;
        }
        Ok(())
    }

    /// Counts the bytes that really come out, since a member's declared size may be a lie.
    fn unpack(&mut self, name: &str, output: &mut impl Write) -> Result<(), String> {
        let member = self.archive.by_name(name);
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

    /// Shows each node of an XML member to `visit`, with names stripped of their prefixes.
    pub fn walk(&mut self, name: &str, mut visit: impl FnMut(XmlNode)) -> Result<(), String> {
        let mut bytes = Vec::new();
        self.unpack(name, &mut bytes)?;
        let xml = base::encoding::decode(&bytes).map_err(|error| damaged(name, error))?;
        let mut reader = Reader::from_str(&xml);
        reader.config_mut().expand_empty_elements = true;
        let mut depth = 0_usize;
        loop {
            match reader.read_event().map_err(|error| damaged(name, error))? {
                Event::Start(element) => {
                    depth += 1;
                    visit(XmlNode::Open(element.local_name().into_inner()));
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
}
