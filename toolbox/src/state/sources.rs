//! The inventory of the files that a definition is made from.

use std::path::{Path, PathBuf};

use base::{digest, pattern};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::json;
use crate::error::{Result, ensure, err};
use crate::files;

const MAX_FILES: usize = 128;
const FILE_LIMIT_BYTES: u64 = 96_000;
const TOTAL_LIMIT_BYTES: usize = 512_000;
const NARROW_IT: &str = "name a smaller source, or list files in .skillstateignore";

const SUFFIXES: [&str; 6] = [".md", ".py", ".toml", ".yaml", ".yml", ".json"];
const SKIPPED_FOLDERS: &str = ".git .venv venv node_modules __pycache__ dist build .skillstate \
    .pytest_cache .ruff_cache research generate-skill-state";
const SKIPPED_FILES: &str = "credentials.json auth.json secrets.json package-lock.json uv.lock";
/// Marks a file that generation wrote, which must not become a source in turn.
pub const GENERATED_MARK: &str = "skillstate_generated: true";

#[derive(Debug, Serialize)]
pub struct Inventory {
    pub source: String,
    pub files: Vec<SourceFile>,
    pub manifest: Vec<Fingerprint>,
    pub source_hash: String,
}

#[derive(Debug, Serialize)]
pub struct SourceFile {
    #[serde(flatten)]
    pub fingerprint: Fingerprint,
    pub text: String,
    symbols: Vec<Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fingerprint {
    pub path: String,
    sha256: String,
}

impl Fingerprint {
    pub fn still_holds(&self, project: &Path) -> bool {
        let bytes = files::read_below(project, &self.path, FILE_LIMIT_BYTES);
        bytes.is_ok_and(|bytes| digest::sha256(bytes) == self.sha256)
    }
}

pub fn scan(project: &Path, source: &str) -> Result<Inventory> {
    let start = files::below(project, source)?;
    ensure!(
        start.exists(),
        NotFound,
        "the source {source} does not exist"
    );
    let mut walk = Walk {
        project,
        ignored: ignore_rules(project)?,
        found: Vec::new(),
    };
    walk.visit(&start)?;

    let mut sources = Vec::new();
    let mut total_bytes = 0;
    for path in &walk.found {
        let bytes = files::read_below(project, path, FILE_LIMIT_BYTES)?;
        total_bytes += bytes.len();
        ensure!(
            total_bytes <= TOTAL_LIMIT_BYTES,
            BudgetExceeded,
            "the sources take more than {TOTAL_LIMIT_BYTES} bytes; {NARROW_IT}"
        );
        sources.extend(SourceFile::new(relative(project, path), &bytes)?);
    }
    ensure!(
        !sources.is_empty(),
        "{source} has no source that can be used: a file that is not ignored and ends in one of {}",
        SUFFIXES.join(" ")
    );
    let manifest = Vec::from_iter(sources.iter().map(|file| file.fingerprint.clone()));
    Ok(Inventory {
        source: relative(project, &start),
        files: sources,
        source_hash: digest::sha256(json::canonical("manifest", &manifest, json::LIMIT_BYTES)?),
        manifest,
    })
}

pub fn relative(project: &Path, path: &Path) -> String {
    match path.strip_prefix(project).unwrap_or(path).to_string_lossy() {
        text if text.is_empty() => ".".to_owned(),
        text => text.into_owned(),
    }
}

fn ignore_rules(project: &Path) -> Result<Gitignore> {
    let mut rules = GitignoreBuilder::new(project);
    for name in [".gitignore", ".skillstateignore"] {
        let file = files::below(project, name)?;
        if file.is_file() {
            for line in files::read_text_below(project, &file, 128_000)?.lines() {
                // Git passes over a pattern that it cannot read, too.
                let _ = rules.add_line(None, line);
            }
        }
    }
    rules
        .build()
        .map_err(|error| err!("the ignore files cannot be used: {error}"))
}

struct Walk<'a> {
    project: &'a Path,
    ignored: Gitignore,
    found: Vec<PathBuf>,
}

impl Walk<'_> {
    /// A folder's files come before its folders: the order is part of the hash.
    fn visit(&mut self, path: &Path) -> Result<()> {
        let inner = path.strip_prefix(self.project).unwrap_or(path);
        let is_folder = path.is_dir();
        let is_skipped = |part| SKIPPED_FOLDERS.split(' ').any(|name| part == name);
        let rule = || self.ignored.matched_path_or_any_parents(inner, is_folder);
        if inner.iter().any(is_skipped) || (path != self.project && rule().is_ignore()) {
            return Ok(());
        }
        if is_folder {
            let mut entries = files::sorted_entries(path)?;
            entries.retain(|entry| !(entry.is_symlink() && entry.is_dir()));
            entries.sort_by_cached_key(|entry| entry.is_dir());
            return entries.iter().try_for_each(|entry| self.visit(entry));
        }
        let name = files::name_of(path).to_lowercase();
        if SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
            && !name.starts_with(".env")
            && !SKIPPED_FILES.split(' ').any(|skipped| name == skipped)
        {
            self.found.push(path.to_owned());
        }
        ensure!(
            self.found.len() <= MAX_FILES,
            BudgetExceeded,
            "there are more than {MAX_FILES} source files; {NARROW_IT}"
        );
        Ok(())
    }
}

impl SourceFile {
    /// `None` for a file that holds only what generation wrote.
    fn new(path: String, bytes: &[u8]) -> Result<Option<Self>> {
        let managed_block = pattern!("(?s)<!-- skillstate:begin -->.*?<!-- skillstate:end -->");
        let secret = pattern!(
            r#"(?i)(?<key>\b(?:password|secret|api[-_]?key|access[-_]?token)\s*[=:]\s*)['"][^\n'"]+['"]"#
        );
        let mut text = base::encoding::decode(bytes)
            .map_err(|error| err!("{path}: {error}"))?
            .into_owned();
        if matches!(files::name_of(Path::new(&path)), "AGENTS.md" | "CLAUDE.md") {
            text = managed_block.replace_all(&text, "").into_owned();
            if text.trim().is_empty() {
                return Ok(None);
            }
        }
        if String::from_iter(text.chars().take(2000)).contains(GENERATED_MARK) {
            return Ok(None);
        }
        let symbols = path.ends_with(".py").then(|| python_symbols(&text));
        Ok(Some(Self {
            symbols: symbols.unwrap_or_default(),
            text: secret.replace_all(&text, "$key\"[REDACTED]\"").into_owned(),
            fingerprint: Fingerprint {
                path,
                sha256: digest::sha256(bytes),
            },
        }))
    }
}

/// Classes and functions, outermost first. Lines are matched, not parsed: it is only a hint.
fn python_symbols(text: &str) -> Vec<Value> {
    let definition = pattern!(r"^(\s*)(class|def|async\s+def)\s+(\w+)\s*[(:\[]");
    let mut symbols = Vec::new();
    for (line, content) in (1..).zip(text.lines()) {
        if let Some(found) = definition.captures(content) {
            let kind = match &found[2] {
                "class" => "ClassDef",
                "def" => "FunctionDef",
                _ => "AsyncFunctionDef",
            };
            let symbol = json!({"name": found[3], "line": line, "kind": kind});
            symbols.push((found[1].len(), symbol));
        }
    }
    symbols.sort_by_key(|(indent, _)| *indent);
    symbols.into_iter().map(|(_, symbol)| symbol).collect()
}
