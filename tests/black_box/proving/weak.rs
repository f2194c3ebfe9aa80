//! Weak units are counted apart wherever a job's end is told.

use serde_json::{Value, json};

use crate::harness::{HONEST, Repo, unit};
use crate::mcp::leases::server;

#[test]
fn every_account_of_a_job_counts_its_weak_units_apart() {
    let mut repo = Repo::new();
    repo.units(json!([{"id": "a", "brief": "Go.", "verify": "true"}, unit("b", &["a"])]));
    repo.agent(HONEST).commit("The job");
    repo.sh("git clone -q --bare . ../remote.git; git remote add origin ../remote.git");
    let outputs = repo.out("outputs").to_string_lossy().into_owned();
    let summary = repo.out("summary").to_string_lossy().into_owned();
    repo.env.push(("GITHUB_OUTPUT".into(), outputs));
    let ci = ["--ci", "--branch", "night", "--summary", &summary];

    let part = repo.run(&[&ci[..], &["--only", "a"]].concat()).exits(0);
    assert!(
        part.stdout
            .contains("Done: a and what it needs: 1 unit weak."),
        "{}",
        part.stdout
    );
    let counts = "1 unit proven, 1 weak";
    repo.run(&ci)
        .exits(0)
        .says(&format!("Done: {counts}. night is at"));
    assert!(repo.marks("summary")[0].contains(counts));
    assert!(
        repo.marks("outputs")
            .ends_with(&["proven=1", "weak=1", "cost_usd=0"].map(String::from))
    );
    repo.run(&ci).exits(0).says(&format!("with {counts}."));
    repo.driver(&["status"])
        .says(&format!("It is finished: {counts}."));
    let report = |format| {
        repo.driver(&["report", "--format", format, "-o", "-"])
            .exits(0)
    };
    let figures = |of: &Value| [of["proven"].clone(), of["weak"].clone()];
    assert_eq!(figures(&repo.status()["total"]), [1, 1]);
    let over_mcp = server(&repo, &[]).call("shiftwork_status", &json!({"checkpoint": "job.json"}));
    assert_eq!(figures(&over_mcp), [1, 1]);
    assert_eq!(figures(&report("json").json()["job"]), [1, 1]);
    assert_eq!(report("json").json()["job"]["standing"], "finished");
    for format in ["html", "md"] {
        report(format)
            .says("Finished, not all proven")
            .says("1 proven, 1 weak");
    }
}
