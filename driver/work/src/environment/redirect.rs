//! Turning the user's paths into one workspace's.

use std::path::{Path, PathBuf};

use super::checkout::{UsersFiles, enter};

/// In a text, a path may end at one of these, or hold it.
const SOFT_ENDS: [char; 7] = [' ', '\'', '"', ',', ';', ')', '?'];
const HARD_ENDS: [char; 3] = [':', '\n', '\r'];
const MOST_SOFT_ENDS: usize = 8;

pub struct Redirect<'a> {
    pub checkout: &'a UsersFiles,
    /// Where its processes see the workspace. In the view, that is the checkout's own path.
    pub workspace: &'a Path,
    /// The real paths of the user's virtualenvs and build folders, each with the workspace's own.
    moves: Vec<(PathBuf, PathBuf)>,
}

impl<'a> Redirect<'a> {
    pub fn new(checkout: &'a UsersFiles, workspace: &'a Path) -> Self {
        Self {
            checkout,
            workspace,
            moves: Vec::new(),
        }
    }

    pub fn add_move(&mut self, from: &Path, to: PathBuf) {
        self.moves.extend(from.canonicalize().map(|it| (it, to)));
    }

    /// Whether this path, which has no link in it, lies in any folder that may be replaced.
    pub fn covers(&self, real: &Path) -> bool {
        self.checkout.holds(real) || self.moves.iter().any(|(from, _)| real.starts_with(from))
    }

    /// What takes the place of `path`. `None` if it stays as it is.
    pub fn path(&self, path: &Path) -> Option<PathBuf> {
        if path.starts_with(self.workspace) {
            return None;
        }
        for (from, to) in &self.moves {
            if let Some(real) = enter(path, |real| real.starts_with(from)) {
                return Some(joined(to, real.strip_prefix(from).ok()?));
            }
        }
        // A file of the user's own may be a link to one of the project's.
        let real = || self.in_workspace(&path.canonicalize().ok()?);
        self.in_workspace(path).or_else(real)
    }

    fn in_workspace(&self, path: &Path) -> Option<PathBuf> {
        let inside = self.checkout.locate(path)?;
        let moved = joined(self.workspace, &inside.relative);
        (moved.exists() || !self.checkout.is_users_own(&inside)).then_some(moved)
    }

    /// Redirects each absolute path in a text, such as `--require /src/app/hook.js`.
    pub fn text(&self, text: &str) -> String {
        let mut result = String::new();
        let mut copied = 0;
        for (start, _) in text.match_indices('/') {
            if start >= copied
                && starts_path(&text[..start], &text[start..])
                && let Some((length, moved)) = self.path_at(&text[start..])
            {
                result.push_str(&text[copied..start]);
                result.push_str(&moved.to_string_lossy());
                copied = start + length;
            }
        }
        result + &text[copied..]
    }

    /// The length and the new form of the path that `text` starts with. Where it might end in
    /// several places, the longest that exists is meant.
    fn path_at(&self, text: &str) -> Option<(usize, PathBuf)> {
        let readings = readings(text);
        let existing = readings.iter().rposition(|it| Path::new(it).exists());
        readings[existing.unwrap_or(0)..]
            .iter()
            .find_map(|path| Some((path.len(), self.path(Path::new(path))?)))
    }
}

/// Each way in which the path that `text` starts with may end, the shortest first.
fn readings(text: &str) -> Vec<&str> {
    let line = text.split(HARD_ENDS).next().unwrap_or_default();
    let ends = line.match_indices(SOFT_ENDS).map(|(end, _)| end);
    (ends.take(MOST_SOFT_ENDS).chain([line.len()]))
        .map(|end| line[..end].trim_end_matches('/'))
        .collect()
}

/// The absolute paths in a text that exist.
pub fn existing_paths(text: &str) -> Vec<PathBuf> {
    let starts = text
        .match_indices('/')
        .map(|(start, _)| text.split_at(start));
    let rests = starts.filter(|(before, rest)| starts_path(before, rest));
    let longest = |rest| {
        readings(rest)
            .into_iter()
            .rfind(|it| Path::new(it).exists())
    };
    rests
        .filter_map(|(_, rest)| longest(rest))
        .map(PathBuf::from)
        .collect()
}

/// `text`, with each path into `folder` made relative. A folder such as `/app` may be a part of
/// other paths too.
pub fn relative_to(folder: &Path, text: &str) -> String {
    let folder = folder.to_string_lossy();
    let mut result = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(&*folder) {
        let end = start + folder.len();
        let rest = text[end..].strip_prefix('.').unwrap_or(&text[end..]);
        let goes_on = rest.starts_with(|c: char| c.is_alphanumeric() || "_-".contains(c));
        // A screenshot among the driver's logs is no file of the workspace.
        let is_log = text[end..].starts_with("/.git/driver/");
        if start < copied || goes_on || is_log || !starts_path(&text[copied..start], &text[start..])
        {
            continue;
        }
        result.push_str(&text[copied..start]);
        copied = end;
        if text[end..].starts_with('/') {
            copied += 1;
        } else {
            result.push('.');
        }
    }
    result + &text[copied..]
}

/// Without the slash that `join` leaves for an empty path.
fn joined(folder: &Path, relative: &Path) -> PathBuf {
    folder.components().chain(relative.components()).collect()
}

/// Whether the slash that `rest` starts with is the first of an absolute path.
fn starts_path(before: &str, rest: &str) -> bool {
    let is_host = before.ends_with(":/");
    let is_in_word = before.ends_with(|c: char| c.is_alphanumeric() || "._-~}".contains(c));
    // As in `-I/usr/include`.
    let word = before.rsplit(' ').next().unwrap_or_default();
    let follows_flag = word.len() == 2 && word.starts_with('-');
    !rest.starts_with("//") && !is_host && (!is_in_word || follows_flag)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_are_made_relative() {
        let text = "/app/a.py:1 in /app, not src/app/b.py, /usr/app or /apple (/app/c)";
        let expected = "a.py:1 in ., not src/app/b.py, /usr/app or /apple (c)";
        assert_eq!(relative_to(Path::new("/app"), text), expected);
    }
}
