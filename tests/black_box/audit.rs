//! `driver audit`, from a fresh clone and the job file alone.

use serde_json::{Value, json};

use crate::harness::{HONEST, Output, Repo, unit};

/// Audits a copy of the job, changed by `edit`, in a new clone.
fn audit(repo: &Repo, flags: &[&str], edit: impl FnOnce(&mut Value)) -> Output {
    let mut job = repo.checkpoint();
    edit(&mut job);
    std::fs::write(repo.beside("copy.json"), job.to_string()).unwrap();
    repo.sh("rm -rf ../clone; git clone -q --no-local . ../clone");
    let mut command = repo.driver_command(&["audit", "../copy.json"]);
    repo.start(command.args(flags).current_dir(repo.beside("clone")))
        .wait()
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_honest_night_passes_and_each_kind_of_tampering_fails() {
    let repo = Repo::new();
    let mut early = unit("a", &[]);
    (early["verify"], early["recheck"]) = (json!("test -f a.txt && ! test -f b.txt"), json!(false));
    let idle = json!({"id": "idle", "run": "true", "verify": "test -f b.txt", "depends_on": ["b"]});
    let dropped = json!({"id": "c", "brief": "No.", "verify": "false", "status": "dropped"});
    repo.units(json!([early, unit("b", &["a"]), idle, dropped]));
    repo.agent(&format!("git commit -q --allow-empty -m Begin; {HONEST}"));
    repo.run(&["--branch", "night"]).exits(0);

    let honest = audit(&repo, &[], |_| {}).exits(0).says("3 units confirmed");
    honest.says("c: it is dropped").says("the final commit");
    assert_eq!(repo.sh("git -C ../clone status --porcelain"), "");

    let with = |index: usize, key: &'static str, value: Value| {
        let found = audit(&repo, &["--json"], |job| {
            job["plan"]["units"][index][key] = value
        })
        .exits(10)
        .json();
        (found["units"][index].clone(), found["unaccounted"].clone())
    };
    let (finding, _) = with(1, "verify", json!("echo because; false"));
    assert_eq!(
        (
            &finding["verdict"],
            finding["output"].as_str().unwrap().trim()
        ),
        (&json!("mismatch"), "because")
    );
    assert_eq!(
        with(
            1,
            "commits",
            json!(["0123456789abcdef0123456789abcdef01234567"])
        )
        .0["verdict"],
        "unchecked"
    );
    assert_eq!(with(2, "commits", json!([])).0["verdict"], "unchecked");
    let (_, unaccounted) = with(0, "status", json!("todo"));
    assert_eq!(
        unaccounted.as_array().unwrap().last().unwrap()["claims_unit"],
        "a"
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_commit_among_the_landings_is_listed_and_a_later_one_is_only_named() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[]), unit("b", &["a"])]))
        .agent(HONEST);
    repo.run(&["--only", "a"]).exits(0);
    repo.commit("Keep the books");
    repo.sh("echo x > slipped; git add slipped; git commit -qm 'Slip in'");
    repo.run(&["--accept-head"]).exits(0);
    repo.sh("echo x > later; git add later; git commit -qm Afterwards");
    let subjects = |list: &Value| -> Vec<Value> {
        list.as_array()
            .unwrap()
            .iter()
            .map(|stray| stray["subject"].clone())
            .collect()
    };
    let found = repo
        .driver(&["audit", "job.json", "--json"])
        .exits(10)
        .json();
    assert_eq!(
        (subjects(&found["unaccounted"]), subjects(&found["later"])),
        (vec![json!("Slip in")], vec![json!("Afterwards")])
    );
    let found = audit(&repo, &["--json", "--to", "HEAD"], |_| {})
        .exits(10)
        .json();
    assert_eq!(subjects(&found["unaccounted"]), ["Slip in", "Afterwards"]);

    repo.git(&["reset", "-q", "--soft", "HEAD~2"]);
    repo.driver(&["audit", "job.json"])
        .exits(10)
        .says("b: its commit is not on main");
}

#[test]
fn an_audit_of_nothing_does_not_pass() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])]));
    repo.driver(&["audit", "job.json"])
        .exits(10)
        .says("no unit that is done");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn what_the_auditors_machine_lacks_is_no_mismatch() {
    let repo = Repo::new();
    repo.settings(json!({"copy": [".env"]}))
        .commit("Settings")
        .write(".env", "");
    repo.units(json!([{"id": "a", "run": "touch a", "verify": "test -f a -a -f .env"}]));
    repo.run(&[]).exits(0);
    let verdict = |found: Output| found.exits(10).json()["units"][0]["verdict"].clone();
    let in_a_clone = audit(&repo, &["--json"], |_| {}).says("lacks .env");
    assert_eq!(verdict(in_a_clone), "unchecked");
    repo.edit_job(|job| job["plan"]["units"][0]["verify"] = json!("no-such-runner"));
    let without_it = repo
        .driver(&["audit", "--json"])
        .says("a program is missing");
    assert_eq!(verdict(without_it), "unchecked");
}
