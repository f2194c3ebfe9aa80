//! Review comments on the lines that are suspect, or that no check depends on.

use std::path::{Path, PathBuf};

use anyhow::Result;
use base::{digest, pattern};
use job::Project;
use repo::git::Oid;
use report::model::UnitReport;

use crate::api::LineNote;
use crate::conversation::Conversation;
use crate::layers::Layer;
use crate::outgoing;

/// For a request, over all runs. Its text lists the others.
const MOST: usize = 20;
const SUSPECT: &str = "line-suspect-";
const UNPINNED: &str = "line-unpinned-";

/// What the comment with this marker said, for an agent.
pub fn meaning(marker: &str) -> Option<&'static str> {
    match marker {
        _ if marker.starts_with(SUSPECT) => {
            Some("The driver had noted that this looks like a shortcut.")
        }
        _ if marker.starts_with(UNPINNED) => {
            Some("The driver had noted that no check depends on these lines.")
        }
        _ => None,
    }
}

struct Finding {
    kind: &'static str,
    path: String,
    /// In the unit's own commit.
    line: usize,
    words: String,
}

fn suspect(unit: &UnitReport) -> Vec<Finding> {
    let read = |finding: &String| {
        let found = pattern!(r"^(.+?):(\d+):? (.+)").captures(finding)?;
        Some(Finding {
            kind: SUSPECT,
            path: found[1].to_owned(),
            line: found[2].parse().ok()?,
            words: format!(
                "**Suspect.** This looks like a shortcut, and no second reader has cleared it: {}",
                outgoing::code(&found[3], 300)
            ),
        })
    };
    unit.suspect.iter().filter_map(read).collect()
}

fn unpinned(unit: &UnitReport) -> Vec<Finding> {
    let files = unit.lines.iter().flat_map(|it| &it.files);
    let ranges = files.flat_map(|file| file.unpinned.added.iter().map(move |range| (file, *range)));
    let finding = ranges.map(|(file, [first, last])| {
        let lines = match last - first {
            0 => "this line is".to_owned(),
            more => format!("the {} lines from here are", more + 1),
        };
        Finding {
            kind: UNPINNED,
            path: file.path.clone(),
            line: first,
            words: format!(
                "**Unpinned.** The checks still pass when {lines} taken back or made wrong."
            ),
        }
    });
    finding.collect()
}

/// The notes that the request lacks, suspect lines first.
pub fn missing(
    project: &Project,
    layer: &Layer,
    units: &[&UnitReport],
    conversation: &Conversation,
) -> Result<Vec<LineNote>> {
    let room = MOST.saturating_sub(conversation.count_said("line-"));
    let mut notes = Vec::new();
    for find in [suspect, unpinned] {
        for unit in units {
            let Some(commit) = unit.commits.last().and_then(|it| it.parse().ok()) else {
                continue;
            };
            for finding in find(unit) {
                let key = format!(
                    "{}{}",
                    finding.kind,
                    digest::short([&unit.id, &finding.path, &finding.line.to_string()])
                );
                if notes.len() < room
                    && !conversation.has_said(&key)
                    && let Some(line) = place_now(project, layer, commit, &finding)?
                {
                    let body = outgoing::marked(&finding.words, &key);
                    notes.push(LineNote {
                        path: finding.path,
                        line,
                        body,
                    });
                }
            }
        }
    }
    Ok(notes)
}

/// Later units may have moved the line, and a forge takes comments only on lines of the diff.
fn place_now(
    project: &Project,
    layer: &Layer,
    commit: Oid,
    finding: &Finding,
) -> Result<Option<usize>> {
    let repo = &project.repo;
    let entry = repo.objects.entry(commit, Path::new(&finding.path))?;
    let (Some(entry), Some(fork)) = (entry, repo.merge_base(layer.head, layer.base_head)?) else {
        return Ok(None);
    };
    let file = repo.objects.small_blob(entry.id).unwrap_or_default();
    let file = String::from_utf8_lossy(&file);
    let written = file.lines().nth(finding.line.saturating_sub(1));
    let patch = repo.patch(fork, layer.head, &[PathBuf::from(&finding.path)])?;
    let same = numbered(&patch, false)
        .filter(|(_, line)| written.is_some() && line.strip_prefix('+') == written);
    Ok(same
        .filter_map(|it| it.0)
        .min_by_key(|number| number.abs_diff(finding.line)))
}

/// The lines of one file's patch from its first hunk on, each with its number in the new text, or in the
/// old, if it is there.
pub fn numbered(patch: &str, is_old: bool) -> impl Iterator<Item = (Option<usize>, &str)> {
    let (side, absent) = if is_old { (1, '+') } else { (2, '-') };
    let mut next = 0;
    patch
        .lines()
        .skip_while(|line| !line.starts_with("@@"))
        .map(move |line| {
            if let Some(header) = pattern!(r"^@@ -(\d+)\S* \+(\d+)").captures(line) {
                next = header[side].parse().unwrap_or(0);
                (None, line)
            } else if line.starts_with([absent, '\\']) {
                (None, line)
            } else {
                next += 1;
                (Some(next - 1), line)
            }
        })
}
