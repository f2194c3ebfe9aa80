//! Tar archives, which is how the engine takes files.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use futures::Stream;

const CHUNK_BYTES: u64 = 1 << 20;

/// A header with no owner and no time, so that equal content gives equal bytes.
pub(super) fn header(kind: tar::EntryType, mode: u32, size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

pub(super) fn add_file(
    tar: &mut tar::Builder<impl Write>,
    name: &str,
    content: &[u8],
) -> io::Result<()> {
    let mut header = header(tar::EntryType::Regular, 0o644, content.len() as u64);
    tar.append_data(&mut header, name, content)
}

/// The name of an absolute path in an archive of the root.
pub(super) fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

/// The whole of `file`, to be sent without holding it in memory.
pub(super) fn chunks<Chunk: From<Vec<u8>>>(
    mut file: File,
) -> io::Result<impl Stream<Item = io::Result<Chunk>>> {
    file.rewind()?;
    Ok(futures::stream::iter(std::iter::from_fn(move || {
        let mut chunk = Vec::new();
        match (&file).take(CHUNK_BYTES).read_to_end(&mut chunk) {
            Ok(0) => None,
            read => Some(read.map(|_| chunk.into())),
        }
    })))
}
