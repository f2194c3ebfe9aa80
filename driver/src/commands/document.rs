//! `driver document`: reads the text of documents.

use std::path::PathBuf;
use std::process::ExitCode;

use base::exit::Code;
use base::terminal;
use toolbox::documents::{self, DocumentCache, Documents, List, Read};
use work::equipment::{self, refusal};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show documents' parts, and what they leave out
    List(List),
    /// Show one page of a document
    Read(Read),
    /// Print all of a document's text, and on stderr what is left out
    Text {
        /// A text, HTML, DOCX, XLSX or PDF file
        document: PathBuf,
    },
    #[command(hide = true)]
    Parse,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Action::Parse = args.action {
        documents::serve_parser()?;
        return Ok(Code::Done.into());
    }
    let places = equipment::here()?;
    let session = DocumentCache::default();
    let documents = Documents::new(&places, &session);
    match args.action {
        Action::List(list) => terminal::out(&documents.list(list).map_err(refusal)?),
        Action::Read(read) => terminal::out(&documents.read(read).map_err(refusal)?),
        Action::Text { document } => {
            let (_, document) = documents.load(&document).map_err(refusal)?;
            terminal::out(document.text().trim_end_matches('\n'));
            document.left_out().iter().for_each(|it| terminal::err(it));
        }
        Action::Parse => {}
    }
    Ok(Code::Done.into())
}
