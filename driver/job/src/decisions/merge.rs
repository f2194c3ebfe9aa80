//! Git's part of a revert or a sync.

use std::path::Path;

use anyhow::{Result, bail};
use base::exit::Refusal;
use base::text;
use checkpoints::decision::{Action, Decision, UnitWork};
use repo::git::{CommitRange, Entry, Merged, Oid, Repo};
use similar::{Algorithm, DiffTag};

use crate::{Project, base_branch, rewritten};

/// The files of `onto` once the decision is carried out there.
pub fn onto(project: &Project, decision: &Decision, onto: Oid) -> Result<Merged> {
    let repo = &project.repo;
    let Action::Sync { base, commit } = &decision.action else {
        return undo_all(repo, &decision.taken_out, onto);
    };
    require(repo, *commit)?;
    let Some(fork) = base_branch::fork_point(repo, onto, *commit)? else {
        bail!(Refusal::needs_person(
            format!("{base} shares no history with the job's branch"),
            "name another with --onto; in a shallow clone, run `git fetch --unshallow`"
        ));
    };
    let mut head = *commit;
    // Git goes by history, which knows nothing of a squash.
    if !repo.is_ancestor(fork, head)? {
        head = repo.commit(repo.objects.tree(head)?, [fork], "The base, after a squash")?;
    }
    let theirs = CommitRange { base: fork, head };
    repo.merge_keeping_both(theirs, onto, |path| project.is_generated(path))
}

fn require(repo: &Repo, commit: Oid) -> Result<(), Refusal> {
    if repo.objects.has_commit(commit) {
        return Ok(());
    }
    Err(Refusal::needs_person(
        format!("this clone lacks {commit:.7}, which a revert or a sync needs"),
        "fetch it, or drop that unit",
    ))
}

/// `works` are newest first.
pub fn undo_all(repo: &Repo, works: &[UnitWork], onto: Oid) -> Result<Merged> {
    let mut tree = repo.objects.tree(onto)?;
    let mut conflicts = Vec::new();
    for work in works {
        let undone = undo(repo, work, tree)?;
        tree = undone.tree;
        conflicts.extend(undone.conflicts);
    }
    conflicts.sort();
    conflicts.dedup();
    Ok(Merged { tree, conflicts })
}

/// `onto`, a commit or a tree, without one unit's work.
pub fn undo(repo: &Repo, work: &UnitWork, onto: Oid) -> Result<Merged> {
    require(repo, work.base)?;
    require(repo, work.head)?;
    let reversed = CommitRange {
        base: work.head,
        head: repo.commit(repo.objects.tree(work.base)?, [work.head], "Undo")?,
    };
    let Merged { tree, conflicts } = repo.merge(reversed, onto)?;
    let mut resolved = Vec::new();
    let mut left = Vec::new();
    for path in &conflicts {
        match file_without_additions(repo, work, onto, path)? {
            Some(entry) => resolved.push((path.as_path(), Some(entry))),
            None => left.push(path.clone()),
        }
    }
    Ok(Merged {
        tree: repo.edit_tree(Some(tree), resolved)?,
        conflicts: left,
    })
}

fn file_without_additions(
    repo: &Repo,
    work: &UnitWork,
    onto: Oid,
    path: &Path,
) -> Result<Option<Entry>> {
    let read = |commit| {
        let entry = repo.objects.entry(commit, path).ok()??;
        let text = String::from_utf8(repo.objects.small_blob(entry.id)?).ok()?;
        Some((entry, text))
    };
    let [Some((_, before)), Some((_, after)), Some((entry, now))] =
        [work.base, work.head, onto].map(read)
    else {
        return Ok(None);
    };
    let Some(text) = without_additions(&before, &after, &now) else {
        return Ok(None);
    };
    let id = repo.store_blob(text)?;
    Ok(Some(Entry { id, ..entry }))
}

/// `now` without the lines that `after` added to `before`. Git takes it for a conflict if later work
/// has added lines right beside them, as in a changelog. `None` unless `after` only added lines, and
/// each block of them is in `now` just once.
fn without_additions(before: &str, after: &str, now: &str) -> Option<String> {
    let [before, after, mut lines] =
        [before, after, now].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    for op in similar::capture_diff_slices(Algorithm::Myers, &before, &after) {
        let block = match op.tag() {
            DiffTag::Equal => continue,
            DiffTag::Insert => after.get(op.new_range())?,
            DiffTag::Delete | DiffTag::Replace => return None,
        };
        let places = lines.windows(block.len()).enumerate();
        let places = places.filter_map(|(at, found)| (found == block).then_some(at));
        let [at] = Vec::from_iter(places)[..] else {
            return None;
        };
        lines.drain(at..at + block.len());
    }
    Some(lines.concat())
}

/// The parents of the commit that carries the decision out on `onto`.
pub fn parents(repo: &Repo, decision: &Decision, onto: Oid) -> Result<Vec<Oid>> {
    Ok(match decision.action {
        Action::Sync { commit, .. } if !repo.is_ancestor(commit, onto)? => vec![onto, commit],
        _ => vec![onto],
    })
}

fn start_message(decision: &Decision) -> String {
    let summary = text::one_line(&decision.summary(), 200);
    format!("Begin the {summary}\n\nDecision: {}\n", decision.id)
}

/// The commit that an agent starts from: git's part, conflict markers and all. It never lands. On
/// top of it, the rules for a session's work apply to the agent's own changes alone.
pub fn start(project: &Project, decision: &Decision, tip: Oid) -> Result<Oid> {
    let repo = &project.repo;
    let tree = onto(project, decision, tip)?.tree;
    let parents = parents(repo, decision, tip)?;
    repo.commit(tree, parents, &start_message(decision))
}

/// The tip that `commit` was made on, if [`start`] made it.
pub fn started_on(repo: &Repo, decision: &Decision, commit: Oid) -> Option<Oid> {
    let commit = repo.objects.commit(commit).ok()?;
    let is_start = commit.message == start_message(decision);
    commit.parents.first().copied().filter(|_| is_start)
}

/// What shows that `commit` does not carry the decision out, if anything does.
pub fn shortfall(repo: &Repo, decision: &Decision, commit: Oid) -> Result<Option<String>> {
    if let Action::Sync {
        base,
        commit: of_base,
    } = &decision.action
    {
        let has_it = repo.is_ancestor(*of_base, commit)?;
        return Ok((!has_it).then(|| format!("it lacks {base} at {of_base:.7}")));
    }
    for UnitWork { unit, base, head } in &decision.taken_out {
        let is_here = repo.objects.has_commit(*base) && repo.objects.has_commit(*head);
        let work = CommitRange {
            base: *base,
            head: *head,
        };
        if is_here
            && repo.objects.tree(*base)? != repo.objects.tree(*head)?
            && rewritten::holds(repo, commit, work)?
        {
            return Ok(Some(format!("all the work of {unit} is still there")));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::without_additions;

    #[test]
    fn added_lines_are_taken_from_among_later_ones_only_where_that_is_unambiguous() {
        let without = |after, now| without_additions("top\r\n", after, now);
        let added = "top\r\n- a\r\n";
        assert_eq!(
            without(added, "top\r\n- b\r\n- a\r\n- c\r\n").as_deref(),
            Some("top\r\n- b\r\n- c\r\n")
        );
        assert_eq!(without(added, "top\r\n- a, reworded\r\n"), None);
        assert_eq!(without(added, "top\r\n- a\r\n- a\r\n"), None);
        assert_eq!(without("new top\r\n", "new top\r\n- b\r\n"), None);
    }
}
