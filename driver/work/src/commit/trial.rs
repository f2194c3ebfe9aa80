//! Trying a commit on the branch's tip, where no session is to blame if it is refused.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, bail};
use base::cancel::Cancel;
use base::exit::Refusal;
use base::text;
use checkpoints::job::Unit;
use executors::agent::Exit;
use repo::git::{COMMIT_HOOKS, Oid, Repo, trailers};
use repo::workspace::{Contents, Workspace};

use super::hooks::{Hooks, PRE_COMMIT, Writer};
use super::message::Wording;
use crate::launch::Ran;
use crate::setup::{self, SetupFailed};
use crate::{Use, WorkContext, blocking};

/// A formatter that fails because it has just mended the files gets a second run.
const PRE_COMMIT_TWICE: &str = r#"git hook run --ignore-missing pre-commit && exit
status=$?; staged=$(git write-tree); git add -A
[ "$staged" != "$(git write-tree)" ] || exit $status
git hook run --ignore-missing pre-commit"#;
const SWITCH_BRANCH: &str = "git update-ref refs/heads/feature/trial HEAD && \
    git symbolic-ref HEAD refs/heads/feature/trial";
/// What shells, git, pre-commit, lint-staged, Python and Node print for a program that is missing.
const MISSING_PROGRAM: [&str; 8] = [
    ": not found\n",
    ": command not found",
    "` not found",
    "fatal: cannot exec",
    "error: cannot run",
    "(ENOENT)",
    "No module named",
    "Cannot find module",
];
const MOST_SAMPLES: usize = 40;

/// Fails with a [`Refusal`] if the driver could not commit the work of these units on `tip`.
pub async fn try_rules(cx: &WorkContext, units: &[&Unit], tip: Oid, cancel: &Cancel) -> Result<()> {
    let repo = &cx.project.repo;
    let settings = &cx.project.settings;
    let mut units = units.to_vec();
    units.retain(|unit| !unit.status.is_terminal());
    if !units.is_empty() {
        blocking(|| try_identity(repo, tip))?;
    }
    // No hook runs for a sandboxed unit, and each worker of a fleet tries its own.
    units.retain(|unit| settings.sandbox_for(unit).is_none());
    if units.is_empty() || settings.has_fleet() || !COMMIT_HOOKS.iter().any(|it| repo.has_hook(it))
    {
        return Ok(());
    }
    let slot = cx.pool(Use::Check, false).take().await;
    let trial = Trial {
        cx,
        workspace: cx.workspace(&slot),
        tip,
        cancel,
    };
    if repo.has_hook("pre-commit") {
        trial.pre_commit().await?;
    }
    if repo.has_hook("commit-msg") || repo.has_hook("prepare-commit-msg") {
        trial.messages(&units).await?;
    }
    Ok(())
}

fn try_identity(repo: &Repo, tip: Oid) -> Result<()> {
    let made = repo.commit(repo.objects.tree(tip)?, [tip], "A trial");
    made.map(drop).map_err(|error| {
        let fix = "see that `git commit` works here: check user.name, user.email, GIT_AUTHOR_* and GIT_COMMITTER_*";
        Refusal::needs_person(format!("git cannot make a commit: {error}"), fix).into()
    })
}

fn cannot_start(ran: &Ran) -> bool {
    let output = format!("{}\n", ran.output);
    matches!(ran.ended.exit, Ok(Exit::Code(126 | 127)))
        || (!ran.passed && MISSING_PROGRAM.iter().any(|sign| output.contains(sign)))
}

fn refusal(what: &str, ran: &Ran, fix: impl Into<String>) -> Refusal {
    let reason = format!("{what}: {}\n{}", ran.how, text::indent(&ran.output));
    Refusal::needs_person(reason.trim_end(), fix)
}

fn start_refusal(hook: &str, ran: &Ran) -> Refusal {
    let fix = "install what it needs, or have `setup` do so; `copy` can give it an ignored file";
    refusal(&format!("the {hook} hook cannot start"), ran, fix)
}

struct Trial<'a> {
    cx: &'a WorkContext,
    workspace: Workspace<'a>,
    tip: Oid,
    cancel: &'a Cancel,
}

impl Trial<'_> {
    /// The tip's files, staged on `base`.
    async fn stage(&self, base: Oid) -> Result<Hooks<'_>> {
        let Self { cx, workspace, .. } = self;
        if workspace.is_in_place() {
            workspace.clear_scratch()?;
            blocking(|| workspace.tree.track(self.tip))?;
        } else {
            let contents = Contents {
                head: self.tip,
                files: self.tip,
                job_files: &blocking(|| cx.job_files_now())?,
                sealed_at: None,
                trunk_at: None,
            };
            blocking(|| workspace.reset_for_check(&contents, false))?;
            let set_up = setup::run(cx, workspace, &contents, None, self.cancel).await;
            set_up.map_err(SetupFailed::explain)?;
        }
        blocking(|| Hooks::stage(cx, workspace, base, self.cancel))
    }

    /// Hooks start a tool only for staged files of its kind, so sample files are staged first. Old
    /// files may break a newer rule, so a hook that refuses the samples is tried on an empty
    /// commit.
    async fn pre_commit(&self) -> Result<()> {
        let may_be_red = self.cx.allows_red_hook;
        let is_apart = !self.workspace.is_in_place();
        if is_apart {
            let base = blocking(|| without_samples(&self.cx.project.repo, self.tip))?;
            let ran = self.stage(base).await?.run(PRE_COMMIT_TWICE).await?;
            if ran.passed {
                return Ok(());
            } else if cannot_start(&ran) && !may_be_red {
                bail!(start_refusal("pre-commit", &ran));
            }
        }
        let hooks = self.stage(self.tip).await?;
        let script = if is_apart {
            PRE_COMMIT_TWICE
        } else {
            PRE_COMMIT
        };
        let ran = hooks.run(script).await?;
        if ran.passed {
            return Ok(());
        }
        let elsewhere = format!("{SWITCH_BRANCH} && {PRE_COMMIT}");
        if is_apart && ran.ended.cut.is_none() && hooks.run(&elsewhere).await?.passed {
            let branch = &self.cx.workspace_config.branch;
            let what = format!("the pre-commit hook refuses every commit to {branch}");
            bail!(refusal(&what, &ran, "name another branch with --branch"));
        } else if may_be_red {
            return Ok(());
        } else if cannot_start(&ran) {
            bail!(start_refusal("pre-commit", &ran));
        }
        let fix = "mend it, or, if the units' work is to satisfy it, run with --allow-red-gate";
        bail!(refusal(
            "the pre-commit hook refuses a commit with no work in it",
            &ran,
            fix
        ))
    }

    async fn messages(&self, units: &[&Unit]) -> Result<()> {
        let project = &self.cx.project;
        let hooks = self.stage(self.tip).await?;
        // Every unit can fall back on the generic messages, so if the hooks accept one, no unit
        // needs a trial.
        let generic = Wording::of(project, units[0]).generic();
        if hooks.choose(&generic, Writer::Driver).await?.is_ok() {
            return Ok(());
        }
        for unit in units {
            let messages = Wording::of(project, unit).for_the_rest(None);
            let Err(ran) = hooks.choose(&messages, Writer::Driver).await? else {
                continue;
            };
            if cannot_start(&ran) {
                bail!(start_refusal("commit-msg", &ran));
            }
            let subject = messages[0].lines().next().unwrap_or_default();
            let what = format!("a git hook refuses the commit message {subject:?}");
            bail!(refusal(&what, &ran, self.fix_for(&hooks, &messages).await?));
        }
        Ok(())
    }

    /// A sign-off is a person's legal statement, so the driver offers one and never adds it unasked.
    async fn fix_for(&self, hooks: &Hooks<'_>, refused: &[String]) -> Result<String> {
        let project = &self.cx.project;
        let sign_off = format!(
            "Signed-off-by: {}",
            blocking(|| project.repo.committer_name())?
        );
        let signed = Vec::from_iter(refused.iter().map(|it| trailers::add(it, &sign_off)));
        let Ok(accepted) = hooks.choose(&signed, Writer::Driver).await? else {
            return Ok(
                "set `commit_message` to a template that it accepts, such as \"ABC-1: {title}\""
                    .into(),
            );
        };
        let plain = if accepted.starts_with(refused[0].trim_end())
            && !project.repo.uses_conventional_commits()
        {
            "{title}"
        } else {
            "chore: {title}"
        };
        let template = project.settings.commit_message.as_deref().unwrap_or(plain);
        let template = trailers::add(template, &sign_off);
        Ok(format!(
            "it wants a sign-off. If you give yours for the agents' work, set \"commit_message\": {}",
            serde_json::json!(template.trim_end())
        ))
    }
}

/// A commit that lacks one of the tip's files of each kind, and those that the tip changed.
fn without_samples(repo: &Repo, tip: Oid) -> Result<Oid> {
    let paths_of = |changes: Vec<repo::git::Change>| {
        let is_file = |it: repo::git::Entry| !it.is_link() && !it.is_submodule();
        let files = changes
            .into_iter()
            .filter(move |it| it.new.is_some_and(is_file));
        files.map(|it| it.path)
    };
    let mut kinds = HashSet::new();
    let is_new_kind = |path: &PathBuf| kinds.insert(path.extension().map(ToOwned::to_owned));
    let all = paths_of(repo.objects.changes(None, tip)?);
    let mut samples = Vec::from_iter(all.filter(is_new_kind).take(MOST_SAMPLES));
    // A shallow clone lacks the tip's parent.
    let latest = repo.objects.changes_in(tip).unwrap_or_default();
    samples.extend(paths_of(latest).take(MOST_SAMPLES));
    let tree = repo.edit_tree(Some(tip), samples.iter().map(|path| (&**path, None)))?;
    repo.commit(tree, [tip], "A trial of the hooks")
}
