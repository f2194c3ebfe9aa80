//! `examples/fleet/compose.yaml`, with the image of the project's Dockerfile.

use std::fs;
use std::process::Command;

use serde_json::json;
use test_support::{installed, missing, project_root};

use crate::harness::Repo;
use crate::sandbox::packaged;

struct Compose<'a> {
    repo: &'a Repo,
    words: &'static [&'static str],
    image: String,
}

impl Compose<'_> {
    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(self.words[0]);
        command.args(&self.words[1..]);
        command.args(["-p", &format!("driver-test-{}", std::process::id()), "-f"]);
        command.arg(project_root().join("examples/fleet/compose.yaml"));
        command
            .arg("-f")
            .arg(self.repo.beside("local.yaml"))
            .args(args);
        command
            .env("DRIVER_IMAGE", &self.image)
            .env("REPO", &self.repo.root);
        command.env_remove("ANTHROPIC_API_KEY");
        command
    }
}

impl Drop for Compose<'_> {
    fn drop(&mut self) {
        self.command(&["down", "--volumes", "--timeout", "1"])
            .output()
            .ok();
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_compose_file_runs_a_job() {
    let works = |words: &&[&str]| {
        let asked = Command::new(words[0])
            .args(&words[1..])
            .arg("version")
            .output();
        asked.is_ok_and(|output| output.status.success())
    };
    let words = [&["docker", "compose"][..], &["docker-compose"]]
        .into_iter()
        .find(works);
    let (Some(words), Some(temporal), Some(image)) = (
        words.or_else(|| missing("Docker Compose")),
        installed("temporal/bin/temporal"),
        packaged::build("runner"),
    ) else {
        return;
    };
    let repo = Repo::new();
    // Temporal's own image cannot be pulled everywhere, so its program is mounted in ours.
    let mount = format!("{}:/usr/local/bin/temporal:ro", temporal.display());
    let local = json!({
        "services": {"temporal": {"image": image, "volumes": [mount]}},
        "networks": {"default": {"internal": true}},
    });
    fs::write(repo.beside("local.yaml"), local.to_string()).unwrap();
    let unit =
        |id| json!({"id": id, "run": format!("touch {id}"), "verify": format!("test -f {id}")});
    repo.units(json!([unit("a"), unit("b")]));
    let compose = Compose {
        repo: &repo,
        words,
        image,
    };
    let run = |args: &[&str]| repo.start(&mut compose.command(args)).wait().exits(0);
    run(&["up", "-d", "--scale", "worker=3"]);
    run(&[
        "run",
        "--rm",
        "-T",
        "driver",
        "run",
        "job.json",
        "--remote",
        "git://git/fleet.git",
    ]);
    assert_eq!(super::rig::sorted(repo.landed("main")), ["a", "b"]);
    assert!(repo.ledger().iter().all(|line| line["worker"].is_string()));
}
