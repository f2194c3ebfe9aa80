//! The git remote that a fleet shares. Only refs below [`NAMESPACE`] are ever written there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use base::exit::Refusal;
use base::text;
use job::Project;
use parking_lot::Mutex;
use repo::git::{self, Git, Oid, Repo};
pub use run::fleet::url::{from_here, shown};
use tokio::sync::oneshot;

use super::protocol::NAMESPACE;

const LIST_LIMIT: Duration = Duration::from_secs(60);
/// Keeps a command line within every system's limit.
const MOST_REFS: usize = 500;

fn run(git: Git, verb: &str, url: &str) -> Result<String> {
    let output = git.output()?;
    if output.success {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let words = text::indent(&output.stderr.replace(url, &shown(url)));
    let fix = if words.contains("shallow update not allowed") {
        "run `git fetch --unshallow`, or use a remote that has this clone's history".into()
    } else {
        format!(
            "check the URL and the network, and that this machine may fetch and push {NAMESPACE}/*"
        )
    };
    let reason = format!("cannot {verb} the fleet's remote {}:\n{words}", shown(url));
    Err(Refusal::needs_person(reason, fix).into())
}

/// A pattern may end in `*`.
pub fn list(repo: &Repo, url: &str, pattern: &str) -> Result<BTreeMap<String, Oid>> {
    let ask = repo.git().within(LIST_LIMIT);
    let ask = ask.args(["ls-remote", "--refs", "--", url, pattern]);
    run(ask, "read", url)?
        .lines()
        .filter_map(|line| line.split_once('\t'))
        .map(|(id, name)| Ok((name.to_owned(), git::oid(id.as_bytes())?)))
        .collect()
}

pub fn fetch(repo: &Repo, url: &str, flags: &[String], refspecs: &[String]) -> Result<()> {
    let fetch = (repo.git().set("core.logAllRefUpdates", "false"))
        .args(["fetch", "--quiet", "--no-tags", "--no-write-fetch-head"])
        .args(["--no-recurse-submodules", "--no-auto-maintenance"])
        .args(flags)
        .args(["--", url])
        .args(refspecs);
    run(fetch, "fetch from", url).map(drop)
}

pub fn push(repo: &Repo, url: &str, flags: &[String], refspecs: &[String]) -> Result<()> {
    refspecs.chunks(MOST_REFS).try_for_each(|refspecs| {
        // Only a remote's name may go into a key: a URL can hold a password, and a `=`.
        let mirror = format!("remote.{url}.mirror");
        let git = match repo.setting(&mirror) {
            Some(_) => repo.git().set(&mirror, "false"),
            None => repo.git(),
        };
        let push = git
            .args(["push", "--quiet", "--no-follow-tags", "--no-signed"])
            .arg("--recurse-submodules=no")
            .args(flags)
            .args(["--", url])
            .args(refspecs);
        run(push, "push to", url).map(drop)
    })
}

/// Signs in as for a push, and changes nothing.
pub fn probe(repo: &Repo, url: &str) -> Result<()> {
    let refspec = format!(":{NAMESPACE}/probe");
    push(repo, url, &["--dry-run".into()], &[refspec])
}

type Waiter<T> = (T, oneshot::Sender<Result<(), Refusal>>);

/// Requests that come while one git command runs share the next, so a slow remote delays tasks but does not
/// limit their rate.
struct Batches<T> {
    waiting: Mutex<Vec<Waiter<T>>>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl<T: Send + 'static> Batches<T> {
    fn new() -> Self {
        Self {
            waiting: Mutex::default(),
            turn: Arc::default(),
        }
    }

    async fn join(
        &self,
        item: T,
        work: impl FnOnce(Vec<T>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (sender, mut result) = oneshot::channel();
        self.waiting.lock().push((item, sender));
        let turn = tokio::select! {
            biased;
            result = &mut result => return Ok(result??),
            turn = Arc::clone(&self.turn).lock_owned() => turn,
        };
        let (items, senders): (Vec<_>, Vec<_>) = self.waiting.lock().drain(..).unzip();
        if !items.is_empty() {
            tokio::task::spawn_blocking(move || {
                let result = work(items).map_err(|error| run::ending::refusal_of(&error));
                for sender in senders {
                    let _ = sender.send(result.clone());
                }
                drop(turn);
            });
        }
        Ok(result.await??)
    }
}

/// The driver's use of the remote.
pub struct GitRemote {
    project: Arc<Project>,
    pub url: String,
    pushes: Batches<(String, Oid)>,
    fetches: Batches<(String, Oid)>,
    /// Deleted with the next push.
    spent: Arc<Mutex<Vec<String>>>,
}

impl GitRemote {
    pub fn new(project: Arc<Project>, url: &str) -> Self {
        Self {
            project,
            url: url.to_owned(),
            pushes: Batches::new(),
            fetches: Batches::new(),
            spent: Arc::default(),
        }
    }

    /// `base` follows the orders, so that git always knows which history the remote has.
    pub async fn send(&self, name: String, order: Oid, base: String) -> Result<()> {
        let project = Arc::clone(&self.project);
        let url = self.url.clone();
        let spent = Arc::clone(&self.spent);
        let work = move |orders: Vec<(String, Oid)>| {
            let spent = std::mem::take(&mut *spent.lock());
            let latest = orders.last().map(|(_, order)| (base, *order));
            let moves =
                (orders.into_iter().chain(latest)).map(|(name, id)| format!("+{id}:{name}"));
            let deletions = spent.iter().map(|name| format!(":{name}"));
            let refspecs: Vec<_> = moves.chain(deletions).collect();
            push(&project.repo, &url, &[], &refspecs)
        };
        self.pushes.join((name, order), work).await
    }

    /// Fetches the answer that has replaced `order`.
    pub async fn receive(&self, name: &str, order: Oid, answer: Oid) -> Result<()> {
        let repo = &self.project.repo;
        let project = Arc::clone(&self.project);
        let url = self.url.clone();
        let work = move |wanted: Vec<(String, Oid)>| {
            wanted.chunks(MOST_REFS).try_for_each(|wanted| {
                let (names, orders): (Vec<_>, Vec<_>) = wanted.iter().cloned().unzip();
                // No local ref names the orders, so git must be told that it has them, or it would
                // fetch them back.
                let known = (orders.into_iter())
                    .filter(|order| project.repo.objects.has_commit(*order))
                    .map(|order| format!("--negotiation-tip={order}"));
                fetch(&project.repo, &url, &known.collect::<Vec<_>>(), &names)
            })
        };
        let wanted = (name.to_owned(), order);
        let batched = self.fetches.join(wanted.clone(), work.clone()).await;
        if batched.is_err() {
            // One missing ref fails its whole batch.
            tokio::task::spawn_blocking(move || work(vec![wanted])).await??;
        }
        anyhow::ensure!(
            repo.objects.has_commit(answer),
            "{name} on the fleet's remote is not the answer that its worker pushed"
        );
        Ok(())
    }

    pub async fn list(&self, pattern: String) -> Result<BTreeMap<String, Oid>> {
        let project = Arc::clone(&self.project);
        let url = self.url.clone();
        tokio::task::spawn_blocking(move || list(&project.repo, &url, &pattern)).await?
    }

    pub fn discard(&self, name: String) {
        self.spent.lock().push(name);
    }

    pub fn delete(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let refspecs: Vec<_> = names.into_iter().map(|name| format!(":{name}")).collect();
        push(&self.project.repo, &self.url, &[], &refspecs)
    }
}
