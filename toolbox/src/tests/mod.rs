//! What the tests of several toolsets share.

pub mod market;

use std::io::{Cursor, Write};
use std::path::Path;

use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::{PathScope, Places};

impl Places {
    pub(crate) fn for_test(project: &Path) -> Self {
        let reach = PathScope::Within(project.to_owned());
        let places = Self::new(project, reach, "/absent".into(), project.join("home"));
        Self {
            market: "no market".to_owned(),
            ..places
        }
    }
}

/// A member whose content starts with `->` is a symbolic link.
pub fn zip(members: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, content) in members {
        if let Some(target) = content.strip_prefix("->") {
            archive.add_symlink(*name, target, options).unwrap();
        } else {
            archive.start_file(*name, options).unwrap();
            archive.write_all(content.as_bytes()).unwrap();
        }
    }
    archive.finish().unwrap().into_inner()
}
