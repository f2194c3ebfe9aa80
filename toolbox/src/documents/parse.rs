//! Telling documents apart, and parsing them where a crash or a hang does no harm.

use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};

use super::model::{Builder, Document};
use super::package::Package;
use super::{docx, html, pdf, xlsx};
use crate::child;

pub const FILE_LIMIT_BYTES: u64 = 64 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(60);
const MEMORY_LIMIT_BYTES: u64 = 2 << 30;

/// The arguments with which the driver calls [`serve_parser`].
const PARSER_COMMAND: [&str; 2] = ["document", "parse"];

enum Format {
    Text,
    Html,
    Package,
    Pdf,
}

fn format_of(bytes: &[u8]) -> Result<Format, String> {
    const UNREAD: [(&[u8], &str); 7] = [
        (
            b"\xd0\xcf\x11\xe0",
            "an old or password-protected Office file; save it as DOCX or XLSX, with no password",
        ),
        (b"{\\rtf", "RTF; save it as DOCX"),
        (b"\x89PNG", "a PNG image"),
        (b"\xff\xd8\xff", "a JPEG image"),
        (b"GIF8", "a GIF image"),
        (b"\x1f\x8b", "a gzip archive; unpack it first"),
        (b"\x7fELF", "a program"),
    ];
    if let Some((_, what)) = UNREAD.iter().find(|(magic, _)| bytes.starts_with(magic)) {
        return Err(format!("it is {what}"));
    }
    // Some servers and mailers put a few bytes before a PDF's own start.
    let has = |part: &[u8], mark: &[u8]| part.windows(mark.len()).any(|it| it == mark);
    let head = &bytes[..bytes.len().min(1024)];
    let tail = &bytes[bytes.len().saturating_sub(1024)..];
    Ok(match bytes {
        [] => return Err("it is empty".to_owned()),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Format::Package,
        _ if bytes.starts_with(b"%PDF-") || (has(head, b"%PDF-") && has(tail, b"startxref")) => {
            Format::Pdf
        }
        _ if html::is_html(bytes) => Format::Html,
        _ => Format::Text,
    })
}

/// Whether these bytes are plain text, which any reader can take as it is.
pub fn is_plain(bytes: &[u8]) -> bool {
    bytes.is_empty() || matches!(format_of(bytes), Ok(Format::Text))
}

pub fn parse_here(bytes: &[u8]) -> Result<Document, String> {
    match format_of(bytes)? {
        Format::Text => read_text(bytes),
        Format::Html => html::read(bytes),
        Format::Package => read_office(bytes),
        Format::Pdf => pdf::read(bytes),
    }
}

/// A row for each line.
fn read_text(bytes: &[u8]) -> Result<Document, String> {
    let text = base::encoding::decode(bytes).map_err(|error| error.to_string())?;
    let mut builder = Builder::default();
    let lines = text.lines().map(|line| line.trim_end_matches('\r'));
    for row in lines.flat_map(|line| line.split('\r')) {
        builder.push(row);
    }
    Ok(builder.finish("text"))
}

fn read_office(bytes: &[u8]) -> Result<Document, String> {
    let mut package = Package::open(bytes)?;
    // Word for the web numbers its main part.
    let is_main = |name: &&String| name.starts_with("word/document") && name.ends_with(".xml");
    if let Some(main) = package.names.iter().find(is_main).cloned() {
        return docx::read(&mut package, &main);
    }
    // Some exporters leave out the folder `xl`.
    let places = ["xl/workbook.xml", "workbook.xml"];
    match places.into_iter().find(|it| package.has(it)) {
        Some(main) => xlsx::read(&mut package, main, bytes),
        None => Err("it is a ZIP file, but neither DOCX nor XLSX".to_owned()),
    }
}

/// The child's side: a file's bytes on stdin, and the document or the refusal as JSON on stdout.
pub fn serve_parser() -> io::Result<()> {
    // The limit on processor time still holds when the parent has been killed.
    let limits = [
        (Resource::As, MEMORY_LIMIT_BYTES),
        (Resource::Cpu, TIME_LIMIT.as_secs() + 5),
        (Resource::Core, 0),
    ];
    for (resource, limit) in limits {
        let current = Some(limit);
        let maximum = current;
        // A lower limit may be in force already.
        let _ = setrlimit(resource, Rlimit { current, maximum });
    }
    let mut bytes = Vec::new();
    io::stdin().take(FILE_LIMIT_BYTES).read_to_end(&mut bytes)?;
    io::stdout().write_all(&serde_json::to_vec(&parse_here(&bytes))?)
}

pub fn parse(driver: &Path, bytes: &[u8]) -> Result<Document, String> {
    match format_of(bytes)? {
        Format::Text => read_text(bytes),
        _ => parse_in_child(Command::new(driver).args(PARSER_COMMAND), bytes, TIME_LIMIT),
    }
}

pub fn parse_in_child(
    command: &mut Command,
    bytes: &[u8],
    time_limit: Duration,
) -> Result<Document, String> {
    let mut run = || {
        let mut input = tempfile::tempfile()?;
        let mut output = tempfile::tempfile()?;
        input.write_all(bytes)?;
        input.rewind()?;
        command.stdin(input).stdout(output.try_clone()?);
        let status = child::run_within(command.stderr(Stdio::null()), time_limit)?;
        output.rewind()?;
        io::Result::Ok(status.map(|_| io::BufReader::new(output)))
    };
    let output = run()
        .map_err(|error| format!("its reader could not be run ({error})"))?
        .ok_or(format!(
            "it was not read within {time_limit:?}, so it is damaged or too complex"
        ))?;
    let crashed = "it is damaged, or needs more memory than its reader may use";
    serde_json::from_reader(output).map_err(|_| crashed)?
}
