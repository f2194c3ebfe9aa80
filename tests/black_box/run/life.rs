//! The life of a unit when all goes well, or as well as retries can make it.

use serde_json::json;

use crate::harness::{HONEST, Repo, unit};

#[test]
fn a_graph_lands_and_its_books_are_true() {
    let repo = Repo::new();
    repo.units(json!([
        unit("a", &[]),
        unit("b", &["a"]),
        unit("c", &["a"]),
        unit("d", &["b", "c"])
    ]));
    repo.agent(
        r#"[ $DRIVER_UNIT = a ] || test -f a.txt || exit 1
        echo done > $DRIVER_UNIT.txt
        say '{"summary": "Wrote '$DRIVER_UNIT'", "notes": "note of '$DRIVER_UNIT'", "do_not": ["trap"],
              "usage": {"tokens": 100, "cache_read_tokens": 7, "cost_usd": 0.25, "model": "m"}}'"#,
    );
    repo.run(&[]).exits(0).says("4 units proven").says("$1.00");

    assert_eq!(repo.statuses(), ["done"; 4]);
    let (job, landed) = (repo.checkpoint(), repo.landed("main"));
    assert_eq!((landed.len(), &*landed[0], &*landed[3]), (4, "a", "d"));
    assert_eq!(repo.unit("d")["commits"], json!([repo.head()]));
    assert_eq!(
        job["state"]["repo"],
        json!({"branch": "main", "head_sha": repo.head(), "dirty": false})
    );
    assert_eq!(job["handoff"]["do_not"], json!(["trap"]));
    assert_eq!(job["handoff"]["notes"], "[d] note of d");
    assert_eq!(job["history"].as_array().unwrap().len(), 4);
    assert_eq!(repo.read("d.txt"), "done\n");
    assert_eq!(repo.git(&["status", "--porcelain", "-uno"]), "");
    assert_eq!(repo.git(&["for-each-ref", "refs/driver"]), "");
    assert_eq!(repo.ledger().len(), 4);
    for line in repo.ledger() {
        let figures = ["tokens", "cache_read_tokens", "cost_usd", "model", "status"]
            .map(|key| line[key].clone());
        assert_eq!(json!(figures), json!([100, 7, 0.25, "m", "done"]));
    }
    let prompt = repo.prompt("d", 1);
    assert!(
        prompt.contains("note of b") && prompt.contains("note of c") && prompt.contains("- trap"),
        "{prompt}"
    );
    assert!(!prompt.contains("note of a"), "{prompt}");
}

#[test]
fn a_finished_job_stays_finished_until_a_unit_is_added() {
    let repo = Repo::new();
    repo.units(json!([unit("a", &[])]))
        .agent(HONEST)
        .run(&[])
        .exits(0);
    repo.sh("git rm -q a.txt; git commit -qm Later");
    repo.run(&[]).exits(0).says("was finished");
    assert_eq!(repo.sessions(), ["a"]);

    repo.edit_job(|job| {
        job["plan"]["units"]
            .as_array_mut()
            .unwrap()
            .push(unit("b", &[]))
    });
    repo.run(&[]).exits(10).says("stale");
}
