//! Reading text, HTML, DOCX, XLSX and PDF in pages.

mod docx;
mod graph;
mod html;
mod model;
mod numbering;
mod package;
mod page;
mod parse;
mod pdf;

#[cfg(test)]
mod tests;
mod xlsx;
mod xlsx_layout;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::digest;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use self::graph::FileGraph;
pub use self::model::Document;
use self::page::Window;
pub use self::parse::{FILE_LIMIT_BYTES, is_plain, serve_parser};
use crate::Places;
use crate::error::{Result, bail, err};

const MAX_LISTED_DOCUMENTS: usize = 20;
const MAX_SEARCHED_FILES: usize = 20_000;

#[derive(Debug, Default, Deserialize, JsonSchema, clap::Args)]
pub struct List {
    /// A file to describe, or a folder in which to find PDF, DOCX and XLSX files
    pub path: Option<PathBuf>,
}

#[derive(Debug, Deserialize, JsonSchema, clap::Args)]
pub struct Read {
    /// A file's path; by default the first that is listed
    pub document: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    pub window: Window,
    /// Send the page even if it was sent before
    #[arg(skip)]
    #[serde(default)]
    pub again: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct ReadPath {
    path: PathBuf,
    #[serde(flatten)]
    window: Window,
    /// Send the page even if it was sent before
    #[serde(default)]
    again: bool,
}

pub struct Documents<'a> {
    places: &'a Places,
    session: &'a DocumentCache,
}

/// What is remembered from one call to the next.
#[derive(Default)]
pub struct DocumentCache {
    graph: Mutex<FileGraph>,
    /// The last document, by its file's hash, so that paging parses it once.
    last: Mutex<Option<(String, Arc<Document>)>>,
}

impl DocumentCache {
    pub fn file_graph(&self, places: &Places) -> String {
        self.graph.lock().report(&places.reach)
    }
}

impl<'a> Documents<'a> {
    pub fn new(places: &'a Places, session: &'a DocumentCache) -> Self {
        Self { places, session }
    }

    /// The whole document, and its file's hash.
    pub fn load(&self, path: &Path) -> Result<(String, Arc<Document>)> {
        let bytes = self.places.reach.read(path, FILE_LIMIT_BYTES)?;
        let hash = digest::sha256(&bytes);
        let last = self.session.last.lock().clone();
        if let Some(last) = last.filter(|(last, _)| *last == hash) {
            return Ok(last);
        }
        let document = parse::parse(&self.places.driver, &bytes)
            .map_err(|why| err!("{} cannot be read: {why}", path.display()))?;
        let mut last = self.session.last.lock();
        Ok(last.insert((hash, Arc::new(document))).clone())
    }

    pub fn list(&self, list: List) -> Result<String> {
        let describe = |path: &Path| Ok(self.load(path)?.1.manifest(&path.to_string_lossy()).text);
        let paths = match list.path {
            Some(path) if !self.places.reach.resolve(&path)?.is_dir() => return describe(&path),
            Some(folder) => self.find(&folder),
            None => self.default_documents(),
        };
        if paths.is_empty() {
            return Ok(
                "no documents were found; name any text, HTML, DOCX, XLSX or PDF file to read it"
                    .to_owned(),
            );
        }
        let listed = paths.iter().take(MAX_LISTED_DOCUMENTS);
        let mut lines: Vec<String> = listed
            .map(|path| describe(path).unwrap_or_else(|error| error.message))
            .collect();
        if let left @ 1.. = paths.len() - lines.len() {
            lines.push(format!(
                "{left} more documents are not listed; name a folder or a file"
            ));
        }
        Ok(lines.join("\n"))
    }

    /// The task's own documents, or else the project's.
    fn default_documents(&self) -> Vec<PathBuf> {
        match self.places.documents.as_slice() {
            [] => self.find(Path::new("")),
            attached => attached.to_vec(),
        }
    }

    /// Goes by names, since opening every file of a project would be slow.
    fn find(&self, folder: &Path) -> Vec<PathBuf> {
        let base = self.places.reach.folder();
        let mut walk = ignore::WalkBuilder::new(base.join(folder));
        let entries = walk.sort_by_file_name(Ord::cmp).build().flatten();
        let is_document = |path: &PathBuf| {
            let suffix = path.extension().unwrap_or_default().to_ascii_lowercase();
            matches!(suffix.to_str(), Some("pdf" | "docx" | "xlsx"))
        };
        entries
            .take(MAX_SEARCHED_FILES)
            .map(ignore::DirEntry::into_path)
            .filter(|path| is_document(path) && self.places.reach.resolve(path).is_ok())
            .map(|path| path.strip_prefix(base).unwrap_or(&path).to_owned())
            .collect()
    }

    pub fn read(&self, read: Read) -> Result<String> {
        let Some(path) = read
            .document
            .or_else(|| self.default_documents().into_iter().next())
        else {
            bail!(NotFound, "no document was found; name one by its path");
        };
        self.send(&path, "document_read", Some(&read.window), read.again)
    }

    /// The manifest if no part is named, else a page.
    pub fn read_path(&self, read: ReadPath) -> Result<String> {
        let window = read.window.part.is_some().then_some(&read.window);
        self.send(&read.path, "bantamkit_read", window, read.again)
    }

    /// The page in `window`, or else the manifest, unless the session has been sent it before.
    fn send(
        &self,
        path: &Path,
        tool: &'static str,
        window: Option<&Window>,
        again: bool,
    ) -> Result<String> {
        let (hash, document) = self.load(path)?;
        let path = self.places.reach.resolve(path)?;
        let top = self.places.reach.resolve(".")?;
        let name = path.strip_prefix(top).unwrap_or(&path).to_string_lossy();
        let page = match window {
            Some(window) => document.page(&name, window)?,
            None => document.manifest(&name),
        };
        let mut graph = self.session.graph.lock();
        Ok(graph.entry(&path, &name, tool).record(hash, page, again))
    }
}
