//! Reaching a fleet, and what is said when that cannot be done.

use std::fs;

use serde_json::json;
use test_support::{program, project_root};

use super::rig::{Fleet, Port};
use crate::harness::{HONEST, Repo, unit};

#[test]
fn a_bad_call_is_refused_before_anything_is_sent() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])])).agent(HONEST);
    let closed = Port::reserve();
    let address = closed.on_loopback();
    let fleet = ["--temporal", &address, "--remote", "../remote.git"];
    repo.run(&fleet[..2]).exits(2).says("give --remote GIT_URL");
    repo.driver(&["worker"])
        .exits(2)
        .says("give --remote GIT_URL");
    repo.run(&fleet[2..])
        .exits(2)
        .says("give --temporal HOST:PORT");
    let in_place = [&fleet[..], &["--in-place"]].concat();
    repo.run(&in_place).exits(2).says("with --local");
    let unreachable = format!("cannot use Temporal at {address}");
    repo.run(&fleet).exits(10).says(&unreachable);
    repo.write("below/.gitattributes", "*.bin filter=lfs\n");
    repo.run(&fleet).exits(2).says("Git LFS");
    assert!(repo.sessions().is_empty());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_wrong_remote_or_namespace_and_what_a_worker_lacks_are_named() {
    let Some(fleet) = Fleet::new() else { return };
    let repo = &fleet.repo;
    repo.units(json!([unit("a", &[])])).agent(HONEST);
    let missing = ["--remote", "../missing.git"];
    for command in [
        &["run", "job.json"][..],
        &["check", "job.json"],
        &["worker"],
    ] {
        let output = repo.driver(&[command, &missing].concat());
        output
            .exits(10)
            .says("cannot push to the fleet's remote ../missing.git");
    }
    let closed = Port::reserve();
    let with_password = format!("http://me:c2VjcmV0=@{}/x.git", closed.on_loopback());
    let output = repo.run(&["--remote", &with_password]).exits(10);
    output.says("connect").never_says("c2VjcmV0");
    let mut run = repo.driver_command(&["run", "job.json"]);
    let output = repo
        .start(run.env("TEMPORAL_NAMESPACE", "elsewhere"))
        .wait();
    output.exits(10).says("elsewhere");

    let _worker = fleet.worker("w", &[]);
    repo.git(&["init", "-q", "--bare", "../other.git"]);
    let output = repo.run(&["--remote", "../other.git"]).exits(10);
    output
        .says("on the worker w")
        .says("need the same --remote");
    repo.write(".env", "A=1")
        .settings(json!({"copy": [".env"]}));
    let output = repo.run(&["--accept-job"]).exits(10);
    output.says("`copy` names .env").says("--copy-from");
    assert!(repo.ledger().is_empty());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn check_finds_that_workers_lack_the_files_of_copy_and_an_acp_agent_works_there() {
    let Some(fleet) = Fleet::new() else { return };
    let repo = &fleet.repo;
    repo.write("agent.sh", include_str!("../agents/acp-agent.sh"))
        .commit("Add the agent");
    repo.write(".env", "A=1").units(json!([unit("a", &[])]));
    let agent = json!({"acp": "sh agent.sh 'ask unknown > a.txt; end'"});
    repo.settings(json!({"copy": [".env"], "agent": agent}));
    let check = || repo.driver(&["check"]);
    check().exits(0).says("no worker of the queue");

    let copies = repo.beside("copies");
    std::fs::create_dir(&copies).unwrap();
    let _worker = fleet.worker("w", &["--copy-from", copies.to_str().unwrap()]);
    let is_answered = |it: &crate::harness::Output| !it.all().contains("no worker of the queue");
    let answered = test_support::wait_for("a worker", || Some(check()).filter(is_answered));
    answered
        .exits(10)
        .says("`copy` names .env")
        .says("--copy-from");
    std::fs::write(copies.join(".env"), "A=2").unwrap();
    check().exits(0).says("0 warnings");
    assert_eq!(fleet.remote_git(&["for-each-ref", "refs/driver-fleet"]), "");
    repo.run(&[]).exits(0);
    assert!(repo.read("a.txt").contains("-32601"));
}

/// The development server has neither, so a proxy stands in front of it.
#[test]
#[ignore = "slow: run by tests/run --all"]
fn tls_with_a_client_certificate_and_an_api_key_come_from_the_usual_variables() {
    let (Some(openssl), Some(mut fleet)) = (program("openssl"), Fleet::new()) else {
        return;
    };
    let port = Port::reserve();
    let keys = fleet.repo.beside("keys");
    fs::create_dir(&keys).unwrap();
    fleet.repo.sh(&format!(
        "cd ../keys
         make() {{ name=$1; shift; {} req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
             -subj /CN=$name -keyout $name.key -out $name.pem \"$@\"; }}
         make ca
         for name in server client; do
             make $name -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
                 -addext subjectAltName=DNS:temporal.test
         done",
        openssl.display()
    ));
    let mut proxy = fleet.repo.command("python3");
    proxy.arg(project_root().join("tests/black_box/fleet/tls_proxy.py"));
    let proxy = fleet.repo.start(
        proxy
            .arg(&keys)
            .args([&port.number.to_string(), &fleet.address]),
    );
    proxy.await_text("listening");
    fleet.address = port.on_loopback();
    let repo = &mut fleet.repo;
    repo.units(json!([unit("a", &[])]))
        .agent(HONEST)
        .settings(json!({"temporal": fleet.address}));
    let file = |name: &str| keys.join(name).display().to_string();
    let variables = [
        ("TEMPORAL_TLS_SERVER_CA_CERT_PATH", file("ca.pem")),
        ("TEMPORAL_TLS_SERVER_NAME", "temporal.test".into()),
        ("TEMPORAL_TLS_CLIENT_CERT_PATH", file("client.pem")),
        ("TEMPORAL_TLS_CLIENT_KEY_PATH", file("client.key")),
    ];
    repo.env
        .extend(variables.map(|(name, value)| (name.to_owned(), value)));
    repo.run(&[]).exits(10).says("cannot use Temporal");
    repo.env.push(("TEMPORAL_API_KEY".into(), "a".repeat(32)));
    let _worker = fleet.worker("w", &[]);
    fleet.repo.run(&[]).exits(0);
    fleet.assert_finished(&["a"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_shallow_clone_is_told_to_get_its_history() {
    let Some(fleet) = Fleet::new() else { return };
    let repo = &fleet.repo;
    repo.write("more", "").commit("More");
    repo.sh("git rev-parse HEAD > .git/shallow");
    repo.units(json!([unit("a", &[])])).agent(HONEST);
    repo.run(&[]).exits(10).says("git fetch --unshallow");
}
