//! Why a file operation failed: the path that it was about, and whether the disk is full.

use std::io;
use std::path::Path;

/// Less free space than this counts as full: a program that fills a disk often removes its partial file.
const LEAST_ROOM: u64 = 1 << 20;

/// Whether the disk that holds `path`, or would hold it, is full, or nearly.
pub fn is_full(path: &Path) -> bool {
    let disk = path
        .ancestors()
        .find_map(|folder| rustix::fs::statvfs(folder).ok());
    disk.is_some_and(|disk| {
        let (blocks, files) = if rustix::process::geteuid().is_root() {
            (disk.f_bfree, disk.f_ffree)
        } else {
            (disk.f_bavail, disk.f_favail)
        };
        // A file system that does not count something gives 0 as its total.
        (disk.f_blocks > 0 && blocks.saturating_mul(disk.f_frsize) < LEAST_ROOM)
            || (disk.f_files > 0 && files == 0)
    })
}

/// Puts `path` into an error's message.
pub fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
