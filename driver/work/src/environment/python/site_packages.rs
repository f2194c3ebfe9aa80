//! A folder of installed packages, and what in it leads to the checkout.

use std::fs;
use std::path::{Path, PathBuf};

use base::digest;
use serde_json::Value;

use crate::environment::checkout::UsersFiles;
use crate::environment::disk;
use crate::environment::redirect::Redirect;
use crate::environment::search_paths::links_into;

pub struct SitePackages {
    pub folder: PathBuf,
    names: Vec<PathBuf>,
    pub path_files: Vec<PathFile>,
    /// Packages that are links into the checkout, as `flit install --symlink` makes them.
    pub links: Vec<PathBuf>,
    /// The source folders of packages that were copied here from the checkout, by `pip install .`.
    pub copied_from: Vec<PathBuf>,
    /// The folders of the checkout that any package here came from, relative to its root.
    pub sources: Vec<PathBuf>,
}

/// A `.pth` file, by which every kind of editable install works.
pub struct PathFile {
    pub name: String,
    pub paths: Vec<PathBuf>,
    /// The lines that Python runs.
    pub code: Vec<String>,
    /// The name and text of each module that those import and that names the checkout.
    pub finders: Vec<(String, String)>,
}

impl SitePackages {
    pub fn read(folder: &Path, checkout: &UsersFiles) -> Self {
        let mut names = disk::names_in(folder);
        names.retain(|name| name != Path::new("__pycache__"));
        let ending_in = |ending: &'static str| {
            let names = names.iter().filter_map(|name| name.to_str());
            names.filter(move |name| name.ends_with(ending) && !name.starts_with('.'))
        };
        let path_files: Vec<PathFile> = ending_in(".pth")
            .map(|name| PathFile::read(folder, name, checkout))
            .collect();
        let links = links_into(checkout, folder);
        let mut sources: Vec<PathBuf> = links.iter().map(|link| folder.join(link)).collect();
        sources.extend(path_files.iter().flat_map(|file| file.paths.clone()));
        let mut copied_from = Vec::new();
        for record in ending_in(".dist-info").map(|name| folder.join(name)) {
            let Some((source, is_editable)) = source_of(&record) else {
                continue;
            };
            let is_project = |it| !checkout.is_users_own(&it);
            if !is_editable && checkout.locate(&source).is_some_and(is_project) {
                let below = Some(source.join("src")).filter(|it| it.is_dir());
                copied_from.push(below.unwrap_or(source.clone()));
            }
            sources.push(source);
        }
        let sources = sources.iter().flat_map(|path| path.canonicalize());
        let sources = sources.filter_map(|path| checkout.locate(&path));
        Self {
            folder: folder.to_owned(),
            sources: (sources.map(|inside| inside.relative))
                .filter(|relative| checkout.tracks(relative))
                .collect(),
            names,
            path_files,
            links,
            copied_from,
        }
    }

    pub fn digest(&self) -> String {
        let of_file = |it: &PathFile| format!("{:?} {:?} {:?}", it.paths, it.code, it.finders);
        let names = format!("{:?} {:?}", self.folder, self.names);
        digest::of(self.path_files.iter().map(of_file).chain([names]))
    }
}

/// The folder that a package was installed from, and whether it is editable, as PEP 610 has it.
fn source_of(record: &Path) -> Option<(PathBuf, bool)> {
    let bytes = fs::read(record.join("direct_url.json")).ok()?;
    let origin: Value = serde_json::from_slice(&bytes).ok()?;
    let is_editable = origin.get("dir_info")?["editable"] == true;
    let url = url::Url::parse(origin["url"].as_str()?).ok()?;
    Some((url.to_file_path().ok()?, is_editable))
}

impl PathFile {
    fn read(site: &Path, name: &str, checkout: &UsersFiles) -> Self {
        let text = fs::read_to_string(site.join(name)).unwrap_or_default();
        let (code, paths): (Vec<&str>, Vec<&str>) = (text.lines().map(str::trim_end))
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .partition(|line| line.starts_with("import ") || line.starts_with("import\t"));
        let mut modules: Vec<&str> = (code.iter())
            .flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_'))
            .collect();
        modules.sort_unstable();
        modules.dedup();
        let elsewhere = Redirect::new(checkout, Path::new("/dev/null"));
        let finder = |module: &str| {
            let name = format!("{module}.py");
            let text = fs::read_to_string(site.join(&name)).ok()?;
            (elsewhere.text(&text) != text).then_some((name, text))
        };
        Self {
            name: name.to_owned(),
            paths: paths.into_iter().map(|line| site.join(line)).collect(),
            finders: modules.into_iter().filter_map(finder).collect(),
            code: code.into_iter().map(String::from).collect(),
        }
    }
}
