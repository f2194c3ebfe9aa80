//! Jobs on a fleet, with a real Temporal server.

#[cfg(feature = "temporal")]
mod compose;
#[cfg(feature = "temporal")]
mod faults;
#[cfg(feature = "temporal")]
mod holding;
#[cfg(feature = "temporal")]
mod jobs;
#[cfg(feature = "temporal")]
mod rig;
#[cfg(feature = "temporal")]
mod setup;
#[cfg(feature = "temporal")]
mod steering;

#[cfg(not(feature = "temporal"))]
#[test]
fn a_build_without_the_feature_says_how_to_get_it() {
    use crate::harness::{HONEST, Repo, unit};

    let repo = Repo::new();
    repo.units(serde_json::json!([unit("a", &[])]))
        .agent(HONEST);
    for command in [&["run", "job.json"][..], &["worker"]] {
        let flags = ["--temporal", "127.0.0.1:1", "--remote", "remote.git"];
        let output = repo.driver(&[command, &flags].concat());
        output.exits(2).says("--features temporal");
    }
    assert!(repo.sessions().is_empty());
}
