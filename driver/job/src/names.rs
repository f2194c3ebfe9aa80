//! Names for ids and branches, made from longer text.

use std::collections::HashSet;

use repo::git::Repo;
use unicode_normalization::UnicodeNormalization;

use crate::Project;

const LONGEST_SLUG: usize = 40;

/// The first words of `text`, in lower case and joined by hyphens. Never empty.
pub fn slug(text: &str) -> String {
    let lower = String::from_iter(text.nfc()).to_lowercase();
    let mut slug = String::new();
    for word in lower
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
    {
        if slug.is_empty() {
            slug.extend(word.chars().take(LONGEST_SLUG));
        } else if slug.chars().count() + word.chars().count() < LONGEST_SLUG {
            slug.extend(["-", word]);
        } else {
            break;
        }
    }
    if slug.is_empty() { "task".into() } else { slug }
}

/// A new branch for a job that has none yet and no work done, so that a suggested command never
/// lands a night's work on whichever branch is checked out.
pub fn first_branch(project: &Project) -> Option<String> {
    let Project {
        repo,
        job,
        settings,
        ..
    } = project;
    let has_work = job.units.iter().any(|unit| !unit.commits.is_empty());
    let has_branch = settings.branch.is_some() || job.state.repo.is_some();
    (!has_work && !has_branch).then(|| unused_branch(Some(repo), &job.id))
}

/// A name for a job's branch that neither the repository nor a remote has.
pub fn unused_branch(repo: Option<&Repo>, job: &str) -> String {
    let refs = repo.iter().flat_map(|repo| {
        ["refs/heads", "refs/remotes"].map(|it| repo.refs_under(it).unwrap_or_default())
    });
    let names = refs.flatten().filter_map(|(name, _)| {
        let remote = || Some(name.strip_prefix("refs/remotes/")?.split_once('/')?.1);
        name.strip_prefix("refs/heads/")
            .or_else(remote)
            .map(String::from)
    });
    let taken: HashSet<String> = names.collect();
    // Git cannot have a branch below another's name.
    let gap = if taken.contains("driver") { '-' } else { '/' };
    let wanted = format!("driver{gap}{}", slug(job));
    let mut name = wanted.clone();
    for number in 2.. {
        if !taken.contains(&name) {
            break;
        }
        name = format!("{wanted}-{number}");
    }
    name
}
