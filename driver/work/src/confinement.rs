//! How far this machine can keep a process from the user's checkout.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, bail};
use base::checkout::Checkout;
use base::exit::Refusal;
use base::{files, text};
use checkpoints::settings::Confine;
use executors::process::bubblewrap::{has_lost_a_mount, with_retries};
use executors::process::find_program;
use job::Project;

use crate::landlock;

/// Bubblewrap's first arguments. It starts from an empty file system.
pub const KEEP_THE_REST: [&str; 3] = ["--dev-bind", "/", "/"];
const SWITCH_OFF: &str = r#"set "confine": false"#;

#[derive(Clone, Debug)]
pub enum Confinement {
    /// Bubblewrap gives each process a private view of the files, with the workspace at the
    /// checkout's path.
    View {
        bubblewrap: PathBuf,
        /// Overlays need bubblewrap 0.11, and a file system that takes them.
        has_overlays: bool,
    },
    /// There is no view, but the checkout cannot be written to.
    Landlock(Missing),
    Unavailable(Missing),
    /// The user has turned confinement off.
    Off,
}

/// Why there is no view, and how to get one.
#[derive(Clone, Debug)]
pub struct Missing {
    reason: String,
    fix: String,
}

fn missing(reason: impl Into<String>, fix: impl Into<String>) -> Missing {
    Missing {
        reason: reason.into(),
        fix: fix.into(),
    }
}

impl Confinement {
    /// The best confinement that works here. It is tried in `workspaces`, since it depends on their
    /// file system.
    pub fn choose(project: &Project, checkout: Checkout, workspaces: &Path) -> Self {
        let chosen = project.settings.confine;
        if chosen == Confine::Chosen(false) {
            return Self::Off;
        } else if checkout == Checkout::InPlace {
            let why = missing("--in-place works in your checkout", "leave that flag out");
            return match chosen {
                Confine::Auto => Self::Off,
                Confine::Chosen(_) => Self::Unavailable(why),
            };
        } else if let Some(why) = obstacle(project) {
            return Self::Unavailable(why);
        }
        match try_bubblewrap(&project.repo.root, workspaces) {
            Ok(view) => view,
            Err(why) if landlock::is_supported() => Self::Landlock(why),
            Err(why) => Self::Unavailable(why),
        }
    }

    pub fn has_view(&self) -> bool {
        matches!(self, Self::View { .. })
    }

    pub fn has_overlays(&self) -> bool {
        matches!(
            self,
            Self::View {
                has_overlays: true,
                ..
            }
        )
    }

    /// Refuses to go on without the view, if the settings ask for it.
    pub fn require(&self, chosen: Confine) -> Result<()> {
        if let (Self::Landlock(why) | Self::Unavailable(why), Confine::Chosen(true)) =
            (self, chosen)
        {
            bail!(Refusal::needs_person(
                format!("`confine` is true, but {}", why.reason),
                format!(r#"{}, or set "confine": "auto""#, why.fix)
            ));
        }
        Ok(())
    }

    /// What the user should know if there is no view.
    pub fn notice(&self) -> Option<String> {
        let (why, can) = match self {
            Self::View { .. } | Self::Off => return None,
            Self::Landlock(why) => (why, "read your checkout and"),
            Self::Unavailable(why) => (why, "change your checkout, and read"),
        };
        Some(format!(
            "sessions can {can} your credential files, because {}. To confine them, {}; to work without, {SWITCH_OFF}",
            why.reason, why.fix
        ))
    }
}

/// What would break under any confinement.
fn obstacle(project: &Project) -> Option<Missing> {
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    if home.is_some_and(|home| home.starts_with(&project.repo.root)) {
        let fix = "run the job in a clone elsewhere";
        return Some(missing("the checkout holds your home folder", fix));
    }
    let settings = &project.settings;
    let of_units = (project.job.units.iter())
        .filter(|unit| settings.sandbox_for(unit).is_none())
        .flat_map(|unit| [&unit.verify, &unit.run]);
    let lines = of_units.chain([&settings.setup, &settings.verify, &settings.gate]);
    let mut commands = lines
        .flatten()
        .flat_map(|line| guard::scripts::commands_of(line));
    let needs_sudo = !rustix::process::geteuid().is_root()
        && commands.any(|words| words.first().is_some_and(|first| first == "sudo"));
    needs_sudo.then(|| {
        let fix = "run that command yourself, before the job";
        missing("a command of the job needs sudo", fix)
    })
}

fn try_bubblewrap(checkout: &Path, workspaces: &Path) -> Result<Confinement, Missing> {
    if !cfg!(target_os = "linux") {
        return Err(missing(
            "only Linux has mount namespaces",
            "give them a `sandbox`",
        ));
    }
    let Some(bubblewrap) = find_program("bwrap") else {
        let fix = "install the package bubblewrap";
        return Err(missing("bubblewrap is not installed", fix));
    };
    let fails = |error: &dyn std::fmt::Display| {
        let said = text::one_line(&error.to_string(), 200);
        missing(
            format!("bubblewrap does not work here ({said})"),
            namespace_fix(),
        )
    };
    let scratch = tempfile::tempdir_in(workspaces).map_err(|error| fails(&error))?;
    let [upper, work, place] = ["upper", "work", "place"].map(|name| scratch.path().join(name));
    let start = |mounts: &[OsString]| -> Result<()> {
        [&upper, &work, &place]
            .into_iter()
            .try_for_each(|it| files::make_folder(it))?;
        let mut command = Command::new(&bubblewrap);
        command
            .args(KEEP_THE_REST)
            .args(mounts)
            .args(["/bin/sh", "-c", ":"]);
        command.stdin(Stdio::null());
        let output = with_retries(
            || command.output(),
            |ran| (ran.iter()).any(|it| has_lost_a_mount(&String::from_utf8_lossy(&it.stderr))),
        )?;
        anyhow::ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(())
    };
    let overlay = [
        Path::new("--overlay-src"),
        checkout,
        Path::new("--overlay"),
        &upper,
        &work,
        &place,
    ];
    let has_overlays = start(&overlay.map(OsString::from)).is_ok();
    let started = if has_overlays {
        Ok(())
    } else {
        start(&["--tmpfs".into(), place.clone().into()])
    };
    // An overlay leaves a folder that its owner may not enter.
    let _ = files::remove(scratch.path());
    started.map_err(|error| fails(&error))?;
    Ok(Confinement::View {
        bubblewrap,
        has_overlays,
    })
}

fn namespace_fix() -> &'static str {
    let rule = std::fs::read_to_string("/proc/sys/kernel/apparmor_restrict_unprivileged_userns");
    if rule.is_ok_and(|value| value.trim() == "1") {
        "run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`, or give bwrap an AppArmor profile"
    } else {
        "allow user and mount namespaces on this machine or in this container"
    }
}
