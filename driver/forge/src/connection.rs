//! The forge and the git remote of one repository.

use std::time::Duration;

use anyhow::Result;
use base::cancel::Cancel;
use base::exit::Refusal;
use base::terminal;
use checkpoints::settings::{ForgeKind, ForgeSettings, Settings};
use repo::git::{Remote, Repo};

use crate::address::Address;
use crate::api::{self, Fault, Forge};
use crate::token;

/// The waits before a step is done again, while the forge is down.
const WAITS_SECONDS: [u64; 3] = [1, 3, 9];

pub struct Connection {
    pub forge: Box<dyn Forge>,
    pub settings: ForgeSettings,
    /// The token is that of a workflow, which GitHub does not let change any workflow.
    pub may_not_push_workflows: bool,
    pub cancel: Cancel,
    remote: String,
}

impl Connection {
    /// Finds the forge and the token. It calls nothing yet.
    pub fn new(repo: &Repo, settings: &Settings, cancel: &Cancel) -> Result<Self> {
        repo.withhold_forge_tokens();
        let no_remote = Refusal::bad_input(
            "this repository has no remote",
            "run `git remote add origin URL`",
        );
        let remote = repo
            .remote_for(settings.branch.as_deref())?
            .ok_or(no_remote)?;
        let settings = settings.forge.clone().unwrap_or_default();
        let written = repo
            .setting(&format!("remote.{remote}.url"))
            .unwrap_or_default();
        let address = Address::find(&remote, written, &settings).or_else(|refusal| {
            // `url.BASE.insteadOf` may stand for the site.
            let expanded = repo.git().args(["remote", "get-url", "--", &remote]).text();
            Address::find(&remote, &expanded.map_err(|_| refusal)?, &settings)
        })?;
        let token = token::find(&address)?;
        let is_workflow =
            std::env::var_os("GITHUB_ACTIONS").is_some() && token.value.starts_with("ghs_");
        Ok(Self {
            may_not_push_workflows: is_workflow && address.kind == ForgeKind::GitHub,
            forge: api::connect(&address, token, cancel.clone())?,
            settings,
            cancel: cancel.clone(),
            remote,
        })
    }

    pub fn remote<'a>(&'a self, repo: &'a Repo) -> Remote<'a> {
        Remote {
            repo,
            name: &self.remote,
        }
    }

    /// Does the whole step again while the forge is down. No single call is repeated, since a write
    /// may have taken effect although its answer was lost.
    pub fn persist<T>(&self, mut step: impl FnMut() -> Result<T>) -> Result<T> {
        for seconds in WAITS_SECONDS {
            match step() {
                Err(error) if passing(&error).is_some_and(|it| it.wait.is_none()) => {
                    terminal::err(&format!("warning: {}; trying again", reason(&error)));
                    api::pause(Duration::from_secs(seconds), &self.cancel)?;
                }
                done => return done,
            }
        }
        step()
    }
}

/// The forge's fault, if it is one that may pass.
pub fn passing(error: &anyhow::Error) -> Option<&Fault> {
    error.downcast_ref::<Fault>().filter(|it| it.may_pass())
}

/// An error without its fix.
pub fn reason(error: &anyhow::Error) -> String {
    let fault = error.downcast_ref::<Fault>();
    fault.map_or_else(|| error.to_string(), |it| it.refusal.reason.clone())
}

/// Gives a forge's fault its exit code, as it leaves this crate.
pub fn as_refusal(error: anyhow::Error) -> anyhow::Error {
    error
        .downcast::<Fault>()
        .map_or_else(|other| other, |fault| (*fault.refusal).into())
}

/// Does `work` on a thread of its own, since the HTTP client cannot be used within a runtime.
pub fn outside_runtime<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let ended = std::thread::scope(|scope| scope.spawn(work).join());
    ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
