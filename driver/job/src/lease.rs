//! Leases: units that are lent to agents which no run has started.
//!
//! MCP servers and the run share one table, under a kernel lock. A server never checks or lands
//! anything: it leaves the work in the table as a hand-in, and a run takes that for a session that
//! has just ended.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use base::exit::Refusal;
use base::id::new_id;
use base::{clock, files};
use checkpoints::job::Unit;
use checkpoints::journal::{Outcome, Session};
use executors::process::Identity;
use repo::git::Oid;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Paths;

/// Where a session's work was done. Stored sessions hold this as their agent's name, which only
/// this type reads and writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Run,
    Lease,
    /// Its commits were made on the branch itself, in the user's checkout.
    Checkout,
}

impl Origin {
    pub fn of(session: &Session) -> Self {
        let named = [Self::Lease, Self::Checkout]
            .into_iter()
            .find(|it| it.agent() == session.agent);
        named.unwrap_or(Self::Run)
    }

    fn agent(self) -> Option<String> {
        match self {
            Self::Run => None,
            Self::Lease => Some("mcp".into()),
            Self::Checkout => Some("mcp-checkout".into()),
        }
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Leases {
    /// By unit.
    pub lent: BTreeMap<String, Lease>,
    /// By unit: where the checkout was before work on it began there.
    pub began_at: BTreeMap<String, String>,
    /// By unit: its last clock-out under a lease, or with work to prove.
    pub clock_outs: BTreeMap<String, ClockOut>,
    /// The sessions that a run had when it last started one. The journal has them only later.
    run: Option<(Identity, Vec<String>)>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lease {
    /// Its holder shows this at clock-out.
    pub id: String,
    pub expires_ms: u64,
    /// `None` until its workspace is ready, and for work in the checkout.
    #[serde(rename = "site")]
    pub workspace: Option<LeaseWorkspace>,
    pub hand_in: Option<Session>,
    /// Its holder has clocked out unfinished, and the ledger has that shift already.
    pub is_accounted_for: bool,
}

/// What tells a repeated clock-out from a new one, once its lease has ended.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClockOut {
    /// A digest of the call's arguments.
    pub call: String,
    /// Empty if nothing was handed in.
    pub session: String,
    pub lease: String,
    pub is_answered: bool,
}

/// The workspace of a lease.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LeaseWorkspace {
    /// Holds the workspace, and the driver's own files for it.
    pub folder: PathBuf,
    #[serde(rename = "workspace")]
    pub path: PathBuf,
    pub sandboxed: bool,
    pub tip: Oid,
    pub first_head: Oid,
    pub started_ms: u64,
}

impl LeaseWorkspace {
    /// In a new folder each time, since the holder of a lapsed lease may still write to the old
    /// one.
    pub fn new(paths: &Paths) -> Self {
        Self {
            folder: paths.workspaces.join(format!("lease-{}", new_id())),
            ..Self::default()
        }
    }

    pub fn remove(&self) -> Result<()> {
        files::remove(&self.folder)
    }
}

/// What a run finds when it is about to start a unit.
pub enum Turn {
    Free,
    Lent { until_ms: u64 },
    HandedIn(Box<Session>, Option<LeaseWorkspace>),
}

impl Lease {
    pub fn is_in_force(&self) -> bool {
        self.expires_ms > clock::now_ms()
    }

    /// Whether nobody else may begin the unit.
    pub fn holds(&self) -> bool {
        self.is_in_force() || self.hand_in.is_some()
    }
}

impl Leases {
    fn path(paths: &Paths) -> PathBuf {
        paths.state.join("leases-v1.json")
    }

    /// Whether this entry of a job's folder of workspaces is a lease's, in the table or not.
    pub fn is_workspace(folder: &Path) -> bool {
        let name = folder.file_name().unwrap_or_default();
        name.as_encoded_bytes().starts_with(b"lease-")
    }

    pub fn read(paths: &Paths) -> Result<Self> {
        let path = Self::path(paths);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        match serde_json::from_slice(&bytes) {
            Ok(leases) => Ok(leases),
            // A run's own notes are not synced, so a power cut may leave the file blank.
            Err(_) if bytes.iter().all(|byte| *byte == 0) => Ok(Self::default()),
            Err(error) => bail!(Refusal::needs_person(
                format!("{} is damaged: {error}", path.display()),
                format!(
                    "delete it, which ends all leases; their work stays under {}",
                    paths.workspaces.display()
                )
            )),
        }
    }

    /// `change` must be quick, since every other server and the run wait for it.
    pub fn update<T>(paths: &Paths, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        files::make_folder(&paths.state)?;
        let path = Self::path(paths);
        let cannot_write = || format!("cannot write {}", path.display());
        let lock = File::create(paths.state.join("leases.lock")).with_context(cannot_write)?;
        lock.lock().with_context(cannot_write)?;
        let changed = Self::read(paths).and_then(|before| {
            let mut after = before.clone();
            let value = change(&mut after)?;
            if after != before {
                files::replace(&path, serde_json::to_vec(&after)?)?;
                if !after.lent.is_empty() {
                    let synced = File::open(&path).and_then(|file| file.sync_data());
                    synced.with_context(cannot_write)?;
                }
            }
            Ok(value)
        });
        // A child that is forked meanwhile shares the descriptor, so closing it is not enough.
        let _ = lock.unlock();
        changed
    }

    /// Gives the leases that were in force when the machine fell asleep that time back.
    pub fn extend_by_sleep(paths: &Paths, slept_ms: u64) -> Result<()> {
        let fell_asleep = clock::now_ms().saturating_sub(slept_ms);
        Self::update(paths, |leases| {
            for lease in leases.lent.values_mut() {
                if lease.expires_ms > fell_asleep {
                    lease.expires_ms = lease.expires_ms.saturating_add(slept_ms);
                }
            }
            Ok(())
        })
    }

    /// The unit's lease, if it is still the one with this id.
    pub fn get_mut(&mut self, unit: &str, id: &str) -> Option<&mut Lease> {
        self.lent.get_mut(unit).filter(|lease| lease.id == id)
    }

    /// Removes the leases that `is_over` picks, and their workspaces.
    pub fn end(paths: &Paths, is_over: impl Fn(&str, &Lease) -> bool) -> Result<()> {
        let ended: Vec<_> = Self::update(paths, |leases| {
            let over = leases
                .lent
                .extract_if(.., |unit, lease| is_over(unit, lease));
            Ok(over.filter_map(|(_, lease)| lease.workspace).collect())
        })?;
        ended.iter().try_for_each(LeaseWorkspace::remove)
    }

    pub fn units_of_run(&self) -> &[String] {
        match &self.run {
            Some((process, units)) if process.is_alive() => units,
            _ => &[],
        }
    }

    /// Takes the unit for this process's run, beside its `running` ones, unless it is lent out.
    /// What a lapsed lease has left counts as unfinished work that is handed in.
    pub fn take_for_run(&mut self, unit: &Unit, mut running: Vec<String>) -> Turn {
        let turn = match self.lent.get_mut(&unit.id) {
            Some(Lease {
                hand_in: Some(session),
                workspace,
                ..
            }) => Turn::HandedIn(Box::new(session.clone()), workspace.clone()),
            Some(lease) if lease.is_in_force() => {
                return Turn::Lent {
                    until_ms: lease.expires_ms,
                };
            }
            Some(lease) if lease.workspace.is_some() => {
                let mut session = session_on(unit, lease.workspace.as_ref());
                session.outcome = Outcome::Interrupted;
                if lease.is_accounted_for {
                    session.agent = None;
                    session.usage.cost_usd = Some(0.0);
                }
                lease.id = new_id();
                lease.hand_in = Some(session.clone());
                Turn::HandedIn(Box::new(session), lease.workspace.clone())
            }
            _ => {
                self.lent.remove(&unit.id);
                Turn::Free
            }
        };
        running.push(unit.id.clone());
        self.run = Identity::current().map(|process| (process, running));
        turn
    }

    /// Those that hold their unit, as replies list them.
    pub fn json(&self) -> Value {
        let held = self.lent.iter().filter(|(_, lease)| lease.holds());
        held.map(|(unit, lease)| {
            json!({
                "unit": unit,
                "handed_in": lease.hand_in.is_some(),
                "expires_ms": lease.is_in_force().then_some(lease.expires_ms),
                "workspace": lease.workspace.as_ref().map(|workspace| workspace.path.to_string_lossy()),
            })
        })
        .collect()
    }
}

/// A new session for work at `workspace`, or else in the checkout. Its agent has said nothing yet.
pub fn session_on(unit: &Unit, workspace: Option<&LeaseWorkspace>) -> Session {
    let origin = workspace.map_or(Origin::Checkout, |_| Origin::Lease);
    let workspace = workspace.cloned().unwrap_or_default();
    Session {
        id: new_id(),
        unit: unit.id.clone(),
        role: unit.role,
        agent: origin.agent(),
        sandboxed: workspace.sandboxed,
        tip: workspace.tip,
        first_head: workspace.first_head,
        started_ms: workspace.started_ms,
        ..Session::default()
    }
}

/// For commits that are on the branch already: the commit whose tests they may not weaken.
pub fn judged_against(session: &Session) -> Option<Oid> {
    (Origin::of(session) == Origin::Checkout && session.tip != Oid::NONE).then_some(session.tip)
}
