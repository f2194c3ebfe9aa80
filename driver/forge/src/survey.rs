//! Looking at the job, the remote and the forge, to say which pull requests there should be. Nothing
//! is pushed or posted here.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use base::exit::Refusal;
use jiff::Timestamp;
use job::names::slug;
use job::{Project, account, base_branch, remarks};
use repo::git::{Depth, Oid, Remote};

use crate::api::{Request, State};
use crate::connection::Connection;
use crate::layers::{self, Facts, Layer};
use crate::stack::{self, Stack};
use crate::trust::Trust;

/// Clocks differ, so requests are looked for from this long before the job's first session.
const MARGIN_MS: u64 = 24 * 3600 * 1000;

pub struct Survey<'a> {
    pub connection: &'a Connection,
    pub trust: Trust<'a>,
    pub facts: Facts<'a>,
    /// Without `--stack`, it has one layer at most.
    pub stack: Stack,
    pub is_stacked: bool,
}

/// The branch for a job that would otherwise land on the base itself.
pub fn own_branch(project: &Project) -> String {
    format!("driver/{}", slug(&project.job.id))
}

impl<'a> Survey<'a> {
    /// `None` if the job has no branch yet. `stack` is the number of units in a layer.
    pub fn take(
        connection: &'a Connection,
        project: &'a Project,
        stack: Option<usize>,
    ) -> Result<Option<Self>> {
        let Project { repo, job, .. } = project;
        let recorded = job.state.repo.as_ref().map(|state| &state.branch);
        let Some(local) = project.settings.branch.as_ref().or(recorded) else {
            return Ok(None);
        };
        let Some(tip) = repo.resolve(&format!("refs/heads/{local}"))? else {
            return Ok(None);
        };
        let remote = connection.remote(repo);
        let default = connection.forge.default_branch()?;
        let listed = remote.refs(&["refs/heads/*"])?.into_iter();
        let branches = BTreeMap::from_iter(
            listed
                .filter_map(|(name, id)| Some((name.strip_prefix("refs/heads/")?.to_owned(), id))),
        );
        let made_from = base_branch::find(repo, job, local)?.map(|base| {
            let name = base.name.strip_prefix(&format!("{}/", remote.name));
            name.unwrap_or(&base.name).to_owned()
        });
        let made_from = made_from.filter(|name| branches.contains_key(name));
        let mut base = connection
            .settings
            .base
            .clone()
            .or(made_from)
            .unwrap_or(default.clone());
        let branch = if [&base, &default].contains(&local) {
            own_branch(project)
        } else {
            local.clone()
        };
        if repo.is_shallow() {
            remote.fetch(&format!("refs/heads/{default}"), Depth::All)?;
        }

        let trust = Trust::new(&*connection.forge);
        let prefix = stack::prefix(&branch);
        let has_layers = branches.keys().any(|it| it.starts_with(&prefix));
        let mut size = stack.or(has_layers.then_some(1));
        let mut names = vec![branch.clone()];
        let mut requests = own_requests(&trust, project, &names)?;
        let mut cuts = Vec::new();
        if let Some(open) = requests.iter().find(|it| it.state == State::Open) {
            if size.is_some() {
                bail!(Refusal::needs_person(
                    format!(
                        "{} offers all of {branch}, and a stack would offer it again",
                        open.url
                    ),
                    format!(
                        "close it first, or go on without --stack and with no branch under {prefix}"
                    )
                ));
            }
            base.clone_from(&open.base);
        } else {
            cuts = stack::cuts(project, &branch, tip)?;
            let of_cuts = Vec::from_iter(cuts.iter().map(|it| it.branch.clone()));
            let stacked = own_requests(&trust, project, &of_cuts)?;
            // A stack whose branches were deleted as they were merged is still one.
            let last = requests.last().map(|it| it.number);
            if stacked
                .iter()
                .any(|it| it.state == State::Merged && Some(it.number) > last)
            {
                size = size.or(Some(1));
            }
            if size.is_some() {
                names.extend(of_cuts);
                requests.extend(stacked);
                requests.sort_by_key(|it| it.number);
            }
        }
        let Some(&base_head) = branches.get(&base) else {
            let fix = "push it, or name another as \"base\" in the setting forge";
            bail!(Refusal::needs_person(
                format!("{} has no branch {base} to merge into", remote.name),
                fix
            ));
        };
        for name in names.iter().chain([&base]) {
            if let Some(commit) = branches.get(name) {
                track(remote, name, *commit)?;
            }
        }
        let facts = Facts {
            project,
            own_files: project.own_files(&job.units),
            branch,
            tip,
            base,
            base_head,
            branches,
            requests,
        };
        let stack = match size {
            Some(size) => {
                let mut own = Vec::new();
                for cut in cuts {
                    if !cut.is_of_the_base(&facts)? {
                        own.push(cut);
                    }
                }
                Stack::plan(&facts, &own, size)?
            }
            None => whole(&facts)?,
        };
        Ok(Some(Self {
            connection,
            trust,
            facts,
            stack,
            is_stacked: size.is_some(),
        }))
    }

    /// Whether someone has pushed commits to the job's branch that it lacks here.
    pub fn lacks_pushed_commits(&self) -> Result<bool> {
        match self.stack.layers.first().and_then(|it| it.pushed) {
            Some(pushed) if !self.is_stacked => Ok(!self.facts.leads_to(pushed, self.facts.tip)?),
            _ => Ok(false),
        }
    }

    /// A person has turned the work down, so it is neither offered again nor built on.
    pub fn require_none_closed(&self) -> Result<()> {
        let Some(Request { url, branch, .. }) = &self.stack.closed else {
            return Ok(());
        };
        bail!(Refusal::needs_person(
            format!("{url} was closed without being merged, and {branch} still holds its work"),
            "reopen it, or start the job anew with --fresh on another --branch"
        ))
    }
}

/// Brings the branch's commits, and moves the remote-tracking ref as `git fetch` would.
fn track(remote: Remote, branch: &str, commit: Oid) -> Result<()> {
    let tracking = format!("refs/remotes/{}/{branch}", remote.name);
    if remote.repo.resolve(&tracking)? == Some(commit) {
        return Ok(());
    }
    remote.fetch(&format!("+refs/heads/{branch}:{tracking}"), Depth::New)
}

/// Anyone can open a request from a public repository's branch, and then write its text.
fn own_requests(trust: &Trust, project: &Project, branches: &[String]) -> Result<Vec<Request>> {
    let sessions = account::ledger_sessions(&project.file)?;
    let began_ms = sessions
        .iter()
        .map(|it| it.started_ms)
        .min()
        .unwrap_or_else(base::clock::now_ms);
    let since = Timestamp::from_millisecond(began_ms.saturating_sub(MARGIN_MS).try_into()?)?;
    let mut own = Vec::new();
    for request in trust.forge.requests(branches, since)? {
        if !branches.contains(&request.branch) {
            continue;
        }
        if trust.may_be_driver(&request.author)? {
            own.push(request);
        } else if request.state == State::Open {
            let reason = format!(
                "{} was opened from {} by someone without write access",
                request.url, request.branch
            );
            bail!(Refusal::needs_person(reason, "close it"));
        }
    }
    own.sort_by_key(|it| it.number);
    Ok(own)
}

/// One request for all of the branch.
fn whole(facts: &Facts) -> Result<Stack> {
    let Project { repo, job, .. } = facts.project;
    let Some(mut start) = repo.merge_base(facts.tip, facts.base_head)? else {
        let reason = format!("the job's branch shares no history with {}", facts.base);
        bail!(Refusal::needs_person(
            reason,
            "name its \"base\" in the setting forge"
        ));
    };
    let mut stack = Stack::default();
    let mut open = None;
    match facts.request(&facts.branch) {
        Some(request) if request.state == State::Open => open = Some(request.clone()),
        Some(request) if facts.leads_to(request.head, facts.base_head)? => {}
        Some(request)
            if request.state == State::Merged
                && facts.leads_to(facts.tip, request.head).unwrap_or(false) =>
        {
            return Ok(stack);
        }
        Some(request) if !facts.leads_to(request.head, facts.tip)? => {}
        Some(request) if request.state == State::Merged => start = request.head,
        closed => stack.closed = closed.cloned(),
    }
    // Under `--ci` the job's own files are on the branch, which is enough to ask a question on.
    let can_ask = !job.handoff.open_questions.is_empty()
        && !repo.objects.changes(start, facts.tip)?.is_empty();
    let has_work = facts.differ(start, facts.tip)?
        && !base_branch::is_merged(repo, facts.tip, facts.base_head)?;
    if stack.closed.is_some() || !(open.is_some() || has_work || can_ask) {
        return Ok(stack);
    }
    let pushed = facts.branches.get(&facts.branch).copied();
    let head = match pushed {
        Some(pushed) if repo.is_ancestor(facts.tip, pushed)? => pushed,
        _ => facts.tip,
    };
    let landings = layers::landings(facts.project, repo.commits_between(start, facts.tip)?);
    stack.layers.push(Layer {
        branch: facts.branch.clone(),
        base: facts.base.clone(),
        base_head: facts.base_head,
        head,
        pushed,
        landed: landings.last().map(|it| it.0),
        units: landings
            .iter()
            .flat_map(|it| &it.1)
            .map(|unit| unit.id.clone())
            .collect(),
        checked: remarks::finished_at(job).and_then(|end| end.parse().ok()),
        doubt: None,
        request: open,
    });
    Ok(stack)
}
