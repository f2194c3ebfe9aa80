//! One unit for each file that a glob matches.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use base::exit::Refusal;
use base::text;
use checkpoints::problem::quoted;
use globset::GlobBuilder;
use job::names::slug;
use repo::git;
use serde_json::json;

use super::conventions::glob_of;
use super::draft::{JobDraft, NewUnit};
use super::placeholders::{Parts, is_plain};
use super::target::Target;
use crate::names::{Ids, headline};

pub fn draft(glob: &str, brief: &str, verify: &str, target: &Target) -> Result<JobDraft> {
    let mut draft = JobDraft::default();
    let files = files(glob, target, &mut draft.notes)?;
    let own_check = Parts::of("").appear_in(verify);
    if !own_check {
        let note = "--verify has no {file}, so every unit has the same check";
        draft.notes.push(note.into());
    }
    let mut ids = Ids::default();
    for file in &files {
        let from_workdir = job::workdir::relative(Path::new(file), &target.conventions.workdir);
        let from_workdir = from_workdir.to_string_lossy();
        let parts = Parts::of(&from_workdir);
        let command = parts.fill_command(verify).map_err(|_| {
            Refusal::bad_input(
                format!("the name {} could be run as code by --verify", quoted(file)),
                "give {file} as a word of its own, as in: sh -c 'cat \"$1\"' sh {file}",
            )
        })?;
        let mut text = parts.fill_text(brief);
        if !brief.contains("{file}") {
            text.push_str(&format!("\n\nThe file: {from_workdir}"));
        }
        let plain = is_plain(file) && !file.starts_with('-');
        draft.units.push(json!(NewUnit {
            id: ids.unique(&if plain { file.clone() } else { slug(file) }),
            title: headline(&format!("{file}: {}", parts.fill_text(brief))),
            brief: text,
            verify: Some(command),
            weakly_proven: !own_check,
            touches: touches(verify, file),
            ..NewUnit::default()
        }));
    }
    draft.id = slug(brief);
    draft.goal = format!("For each file that matches {glob}: {brief}");
    Ok(draft)
}

/// The file, and what `--verify` expects beside it under another ending, as after a port.
fn touches(verify: &str, file: &str) -> Vec<String> {
    let parts = Parts::of(file);
    let words = verify.split(|c: char| c.is_whitespace() || "\"';&|()".contains(c));
    let is_sibling = |word: &&str| {
        let ending = word.strip_prefix("{dir}/{stem}.");
        ending.is_some_and(|ending| ending.chars().all(char::is_alphanumeric))
    };
    let mut paths = vec![file.to_owned()];
    for sibling in words.filter(is_sibling).map(|word| parts.fill_text(word)) {
        let sibling = sibling.strip_prefix("./").unwrap_or(&sibling).to_owned();
        if !paths.contains(&sibling) {
            paths.push(sibling);
        }
    }
    paths.iter().map(|path| glob_of(Path::new(path))).collect()
}

/// The matching files, relative to the repository's root. The glob starts at the current folder, as
/// a shell's would.
fn files(given: &str, target: &Target, notes: &mut Vec<String>) -> Result<Vec<String>> {
    let repo = target.repo()?;
    let mut folder = target.current_folder();
    let mut glob = given.trim_start_matches("./");
    while let Some(rest) = glob.strip_prefix("../")
        && folder.pop()
    {
        glob = rest;
    }
    let builder = GlobBuilder::new(glob).literal_separator(true).build();
    let bad_glob = |error: globset::Error| {
        Refusal::bad_input(error.to_string(), "write it like 'src/**/*.js', in quotes")
    };
    let matcher = builder.map_err(bad_glob)?.compile_matcher();
    let matching = |flags: &[&str]| -> Result<Vec<_>> {
        let listing = repo.git().args(["ls-files", "-z"]).args(flags).bytes()?;
        let mut paths: Vec<_> = git::records(&listing).map(git::path).collect();
        paths.retain(|path| {
            path.strip_prefix(&folder)
                .is_ok_and(|p| matcher.is_match(p))
        });
        paths.dedup();
        Ok(paths)
    };
    let mut files = Vec::new();
    let mut odd = Vec::new();
    for path in matching(&[])? {
        match path.to_str() {
            Some(name) if repo.root.join(name).is_file() => files.push(name.to_owned()),
            _ => odd.push(path),
        }
    }
    let untracked = matching(&["--others", "--exclude-standard"])?;
    if files.is_empty() {
        let fix = match untracked.len() {
            0 => "`*` stays within a folder and `**` crosses them, as in 'src/**/*.js'".into(),
            count => format!(
                "commit the {} that it matches",
                text::count(count, "new file")
            ),
        };
        let reason = format!("no tracked file matches {}", quoted(given));
        bail!(Refusal::bad_input(reason, fix));
    }
    let mut leave_out = |paths: Vec<PathBuf>, what: &str| {
        let names = text::list(paths.iter().map(|path| path.display()));
        notes.extend((!paths.is_empty()).then(|| format!("{what} were left out: {names}")));
    };
    leave_out(untracked, "files that git does not track");
    leave_out(
        odd,
        "deleted files, submodules and names that are not UTF-8",
    );
    Ok(files)
}
