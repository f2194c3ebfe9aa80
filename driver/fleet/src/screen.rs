//! Keeping the driver's secrets off the fleet's remote, and out of what workers send back.

use anyhow::{Result, bail};
use base::exit::Refusal;
use base::secrets::Secrets;
use base::text;
use checkpoints::journal::{LeftOut, Outcome, Session};
use job::hidden::HiddenFiles;
use repo::workspace::job_files;
use serde::Serialize;
use serde_json::Value;
use work::collect::leaks::{self, Leaks};
use work::collect::refused;
use work::{WorkContext, kept};

/// An order or the settings, without the variables that hold secrets. A secret anywhere else, as
/// in a command, stops the run: with a mask in its place, the command would do something else.
pub fn for_workers(cx: &WorkContext, record: &impl Serialize) -> Result<Value> {
    let mut document = serde_json::to_value(record)?;
    for env in job::secrets::env_tables(&mut document) {
        env.retain(|name, value| {
            let value = value.as_str().unwrap_or_default();
            Secrets::gather([(name.into(), value.into())], &[]).mask(value) == value
                && cx.secrets.mask_strong(value) == value
        });
    }
    let text = document.to_string();
    let mut leaks = Leaks::since_head(&cx.project.repo, &cx.secrets)?;
    if let Some(place) = leaks.places(text.as_bytes())?.first() {
        let line_start = text[..place.start].rfind('"').map_or(0, |quote| quote + 1);
        let shown = text::one_line(&cx.secrets.mask(&text[line_start..place.end]), 200);
        bail!(Refusal::needs_person(
            format!(
                "the job or its settings hold a secret, which the fleet's remote must not get: {shown}"
            ),
            "use a variable in its place, and set that on each worker",
        ));
    }
    Ok(document)
}

/// A hidden test with a secret stops the run too: without that test, the rest could pass.
pub fn hidden_tests(cx: &WorkContext, hidden: &HiddenFiles) -> Result<()> {
    let mut leaks = Leaks::since_head(&cx.project.repo, &cx.secrets)?;
    for (path, file) in &hidden.files {
        if leaks.is_in(&file.content)? {
            let path = path.display();
            bail!(Refusal::needs_person(
                format!(
                    "the hidden test {path} holds a secret, which the fleet's remote must not get"
                ),
                "use a variable in its place, and set that on each worker",
            ));
        }
    }
    Ok(())
}

/// A worker keeps out the secrets that it knows. This takes out those that only the driver does.
pub fn from_worker(cx: &WorkContext, session: &mut Session) -> Result<()> {
    let repo = &cx.project.repo;
    session.said = cx.secrets.mask_all(std::mem::take(&mut session.said));
    let Some(kept) = &mut session.work else {
        return Ok(());
    };
    let work = kept::commits_of(kept);
    let mut leaks = Leaks::new(repo, &cx.secrets, work.base);
    let mut notes = kept::notes_of(repo, Some(kept))?;
    let mut secret = leaks.among(&notes)?;
    if !secret.is_empty() {
        notes.retain(|change| !secret.contains(&change.path));
        kept.notes = job_files::pack(repo, &notes)?;
    }
    let commits = repo.commits_between(work.base, work.head)?;
    if leaks.first_commit(&commits)?.is_some() {
        secret.extend(leaks.among(&repo.objects.changes(work.base, work.head)?)?);
        let tree = repo.restore(work.head, &secret, work.base)?;
        let message = repo.objects.commit(work.head)?.message;
        let head = repo.commit(tree, Some(work.base), &cx.secrets.mask_strong(&message))?;
        kept.committed = kept.base;
        kept.head = head;
    }
    let paths = secret
        .iter()
        .map(|path| cx.secrets.mask(&path.to_string_lossy()));
    let paths: Vec<String> = paths.collect();
    kept.left_out.extend(paths.iter().map(|path| LeftOut {
        path: path.clone(),
        why: leaks::WHY.into(),
    }));
    if !paths.is_empty() && session.outcome == Outcome::Unproven {
        let summary = format!("it put a secret in {}", text::list(paths));
        session.outcome = Outcome::Failed;
        session.failure = Some(refused(summary, leaks::ADVICE));
    }
    Ok(())
}
