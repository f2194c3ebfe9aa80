//! `driver demo`, from this build and from installed ones.

use std::path::Path;
use std::process::Command;

use test_support::{installed, project_root};

use crate::harness::Repo;

fn runs_the_demo(driver: &Path) -> Repo {
    let mut place = Repo::new();
    let output = place
        .start(place.command(driver).args(["demo", "--dir", "../demo"]))
        .wait();
    output
        .exits(0)
        .says("The agent is scripted")
        .says("share, attempt 1")
        .says("6 units proven");
    place.root = place.beside("demo/project");
    assert_eq!(
        place.sh("python3 -m split trip.txt"),
        "flat-3 pays flat-1 39.58\nflat-2 pays flat-1 27.08"
    );
    assert_eq!(place.ledger().len(), 7);
    place
}

#[test]
fn the_demo_builds_a_working_program() {
    let demo = runs_the_demo(Path::new(env!("CARGO_BIN_EXE_driver")));
    let Some(mypy) = installed("python/bin/mypy") else {
        return;
    };
    demo.start(demo.command(mypy).args(["--strict", "split", "tests"]))
        .wait()
        .exits(0);
}

#[test]
fn the_demo_uses_the_agent_that_it_is_given() {
    Repo::new()
        .driver(&["demo", "--agent", "claude"])
        .exits(10)
        .says("claude was not found")
        .never_says("scripted");
}

/// One test, since both builds share the project's target folder to spare building every
/// dependency again.
#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_demo_runs_when_installed_from_the_packages_or_from_git() {
    let scratch = tempfile::tempdir().unwrap();
    let script = Command::new(project_root().join("tests/install-twice"))
        .arg(scratch.path())
        .output()
        .unwrap();
    assert!(
        script.status.success(),
        "{}",
        String::from_utf8_lossy(&script.stderr)
    );
    for source in ["packages", "git"] {
        let driver = scratch.path().join(source).join("bin/driver");
        let place = runs_the_demo(&driver);
        let version = place.start(place.command(driver).arg("--version")).wait();
        version.says(&place.driver(&["--version"]).stdout);
    }
}
