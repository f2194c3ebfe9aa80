//! The files that a Dockerfile is built from.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use executors::disk::at;
use globset::{GlobBuilder, GlobMatcher};
use tar::EntryType;

use super::archive::{add_file, header};

/// The Dockerfile's name in the archive, since it need not lie in the context.
pub(super) const DOCKERFILE: &str = ".driver.Dockerfile";

pub(super) struct BuildContext {
    dockerfile: Vec<u8>,
    folder: PathBuf,
    /// Sorted, and relative to `folder`.
    entries: Vec<PathBuf>,
}

impl BuildContext {
    pub fn read(dockerfile_path: &Path, folder: &Path) -> io::Result<Self> {
        let mut context = Self {
            dockerfile: read_file(dockerfile_path)?,
            folder: folder.to_owned(),
            entries: Vec::new(),
        };
        // An image that copies nothing stays cached however the repository changes.
        if context.copies_files() {
            let mut beside = dockerfile_path.as_os_str().to_owned();
            beside.push(".dockerignore");
            let candidates = [beside.into(), folder.join(".dockerignore")];
            let ignore = match candidates.iter().find(|path| path.exists()) {
                Some(path) => Ignore::parse(&read_file(path)?).map_err(at(path))?,
                None => Ignore::parse(b"")?,
            };
            context.collect(Path::new(""), &ignore)?;
        }
        Ok(context)
    }

    /// Writes the archive. Equal content gives equal bytes, whatever the times and owners.
    pub fn pack<W: Write>(&self, output: W) -> io::Result<W> {
        let mut tar = tar::Builder::new(output);
        // The engine drops the Dockerfile from the context when this file names it.
        let ignore = format!("{DOCKERFILE}\n.dockerignore\n");
        add_file(&mut tar, DOCKERFILE, &self.dockerfile)?;
        add_file(&mut tar, ".dockerignore", ignore.as_bytes())?;
        for name in &self.entries {
            let path = self.folder.join(name);
            append(&mut tar, name, &path).map_err(at(&path))?;
        }
        tar.into_inner()
    }

    /// The images that `FROM` lines name.
    pub fn base_images(&self) -> Vec<String> {
        let base = |line: &str| {
            let mut words = line.split_whitespace();
            words.next().filter(|it| it.eq_ignore_ascii_case("FROM"))?;
            words.find(|it| !it.starts_with("--")).map(String::from)
        };
        let text = String::from_utf8_lossy(&self.dockerfile);
        text.lines().filter_map(base).collect()
    }

    fn copies_files(&self) -> bool {
        let text = String::from_utf8_lossy(&self.dockerfile).to_uppercase();
        let mut instructions = text
            .lines()
            .filter_map(|line| line.split_whitespace().next());
        instructions.any(|word| matches!(word.trim_end_matches('\\'), "COPY" | "ADD" | "ONBUILD"))
    }

    fn collect(&mut self, folder: &Path, ignore: &Ignore) -> io::Result<()> {
        let path = self.folder.join(folder);
        let entries = fs::read_dir(&path).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut entries = entries.map_err(at(&path))?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let name = folder.join(entry.file_name());
            let excluded = ignore.excludes(&name) || name == Path::new(".dockerignore");
            if !excluded {
                self.entries.push(name.clone());
            }
            if entry.file_type()?.is_dir() && (!excluded || ignore.has_exception_below(&name)) {
                self.collect(&name, ignore)?;
            }
        }
        Ok(())
    }
}

fn append(tar: &mut tar::Builder<impl Write>, name: &Path, path: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    let mode = metadata.permissions().mode() & 0o777;
    let size = metadata.len();
    if metadata.is_symlink() {
        let target = fs::read_link(path)?;
        tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), name, target)
    } else if metadata.is_dir() {
        let mut header = header(EntryType::Directory, mode, 0);
        tar.append_data(&mut header, name, io::empty())
    } else if metadata.is_file() {
        let content = File::open(path)?.take(size);
        tar.append_data(&mut header(EntryType::Regular, mode, size), name, content)
    } else {
        Ok(())
    }
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    // A pipe or a device might never end.
    if !fs::metadata(path).map_err(at(path))?.is_file() {
        return Err(at(path)(io::Error::other("not a file")));
    }
    fs::read(path).map_err(at(path))
}

/// The patterns of a `.dockerignore`. The last one that matches a path, or a folder above it, wins.
struct Ignore(Vec<Pattern>);

struct Pattern {
    glob: GlobMatcher,
    is_exception: bool,
    /// The leading components that hold no wildcard.
    fixed_start: PathBuf,
}

impl Ignore {
    fn parse(bytes: &[u8]) -> io::Result<Self> {
        // A line that is misread would put a secret in the image, so any line end counts.
        let text = base::encoding::decode(bytes)?.replace("\r\n", "\n");
        // The driver's own journal is in `.git`, and would defeat the cache on every run.
        let lines = [".git"].into_iter().chain(text.split(['\n', '\r']));
        let mut patterns = Vec::new();
        for (number, line) in lines.enumerate().filter(|(_, it)| !it.starts_with('#')) {
            let line = line.trim();
            let exception = line.strip_prefix('!');
            let mut parts = Vec::new();
            for part in exception.unwrap_or(line).trim().split('/') {
                match part {
                    "" | "." => {}
                    ".." => drop(parts.pop()),
                    _ => parts.push(part),
                }
            }
            if parts.is_empty() {
                continue;
            }
            // Braces mean nothing to Docker, and `**.go` matches at any depth.
            let mut pattern = parts.join("/").replace('{', "[{]").replace('}', "[}]");
            if pattern.starts_with("**") && parts[0] != "**" {
                pattern.replace_range(..2, "**/*");
            }
            let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
            let glob = glob.map_err(|error| io::Error::other(format!("line {number}: {error}")))?;
            let is_fixed = |part: &&str| !part.contains(['*', '?', '[', '\\']);
            patterns.push(Pattern {
                glob: glob.compile_matcher(),
                is_exception: exception.is_some(),
                fixed_start: parts.into_iter().take_while(is_fixed).collect(),
            });
        }
        Ok(Self(patterns))
    }

    fn excludes(&self, path: &Path) -> bool {
        let covers = |pattern: &&Pattern| {
            let mut paths = path.ancestors().filter(|it| !it.as_os_str().is_empty());
            paths.any(|path| pattern.glob.is_match(path))
        };
        let last = self.0.iter().rfind(covers);
        last.is_some_and(|it| !it.is_exception)
    }

    fn has_exception_below(&self, folder: &Path) -> bool {
        let mut exceptions = self.0.iter().filter(|pattern| pattern.is_exception);
        exceptions
            .any(|it| it.fixed_start.starts_with(folder) || folder.starts_with(&it.fixed_start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_to_docker() {
        for (text, path, excluded) in [
            ("target", "target/debug/a", true),
            ("target", "sub/target", false),
            ("/target/", "target", true),
            ("./a/../target", "target", true),
            ("*.log", "a.log", true),
            ("*.log", "sub/a.log", false),
            ("**/*.log", "sub/deep/a.log", true),
            ("**.log", "sub/a.log", true),
            ("*.md\n!README.md", "README.md", false),
            ("!README.md\n*.md", "README.md", true),
            ("*\r\n!src\r\n", "src/main.rs", false),
            ("\u{feff}.env", ".env", true),
            ("a\r.env\r", ".env", true),
            ("#a", "#a", false),
            ("{a,b}", "a", false),
            ("", ".git/config", true),
            ("!.git", ".git/config", false),
        ] {
            let ignore = Ignore::parse(text.as_bytes()).unwrap();
            assert_eq!(
                ignore.excludes(Path::new(path)),
                excluded,
                "{text:?} {path}"
            );
        }
        let error = Ignore::parse(b"fine\n[").err().unwrap();
        assert!(error.to_string().starts_with("line 2:"));
    }

    #[test]
    fn the_archive_changes_only_with_what_the_build_can_see() {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
            let context = BuildContext::read(&folder.path().join("Dockerfile"), folder.path());
            context.unwrap().pack(Vec::new()).unwrap()
        };
        assert!(write("Dockerfile", "FROM a\nRUN true") == write("a.txt", "never copied"));

        write("Dockerfile", "FROM a\ncopy . /app");
        let first = write(".dockerignore", "logs\n!logs/keep");
        assert!(first == write("logs/today", "ignored"));
        assert!(first == write("a.txt", "never copied"));
        assert!(first != write("logs/keep", "an exception"));
    }
}
