//! `--stack`, on a real Gitea.

use serde_json::json;

use super::gitea::{Gitea, Hosted};
use crate::harness::{Repo, unit};

/// Each unit rewrites `all.txt`, so that a layer conflicts with the squash of the one below it.
const AGENT: &str = r#"
    case $DRIVER_UNIT in
    sync*) echo resolved > all.txt ;;
    review-*) echo renamed >> b.txt ;;
    *) echo done > "$DRIVER_UNIT.txt"; echo "$DRIVER_UNIT" > all.txt ;;
    esac"#;

fn finished<'a>(gitea: &'a Gitea, name: &'static str) -> (Repo, Hosted<'a>) {
    let mut repo = Repo::new();
    repo.agent(AGENT);
    let site = gitea.host(name, &mut repo);
    repo.units(json!([
        unit("a", &[]),
        unit("b", &["a"]),
        unit("c", &["b"])
    ]));
    repo.run(&["--branch", "night"]).exits(0);
    (repo, site)
}

fn branch(site: &Hosted, number: u64) -> String {
    site.get(&format!("pulls/{number}"))["head"]["label"]
        .as_str()
        .unwrap()
        .to_owned()
}

/// The request's base, and the files that it changes there.
fn layer(repo: &Repo, site: &Hosted, number: u64) -> (String, String) {
    let base = site.get(&format!("pulls/{number}"))["base"]["ref"]
        .as_str()
        .unwrap()
        .to_owned();
    let range = format!("origin/{base}...origin/{}", branch(site, number));
    (
        base,
        repo.sh(&format!(
            "git fetch -q; git diff --name-only {range} | xargs"
        )),
    )
}

#[test]
#[ignore = "slow"]
fn a_stack_follows_its_merges_and_its_conflicts() {
    let Some(gitea) = Gitea::start() else { return };
    layers_merge_one_by_one(&gitea);
    a_conflict_and_a_closed_request(&gitea);
}

fn layers_merge_one_by_one(gitea: &Gitea) {
    let (repo, site) = finished(gitea, "merges");
    let mut command = repo.driver_command(&["pr", "--stack"]);
    repo.start(command.env("DRIVER_CRASH_AT", "after-request"))
        .wait()
        .exits(-9);
    repo.driver(&["pr"]).exits(0);
    assert_eq!(site.pulls().len(), 3);
    assert_eq!(site.head(&branch(&site, 2)), repo.unit("b")["commits"][0]);
    assert_eq!(
        layer(&repo, &site, 2),
        (branch(&site, 1), "all.txt b.txt".into())
    );

    // The files above a squash are still those that were proven.
    site.merge(1, "squash");
    site.review("ada", 2, "b.txt", "Rename this.");
    repo.run(&["--pr"]).exits(0).never_says("of origin/main");
    assert_eq!(
        layer(&repo, &site, 2),
        ("main".into(), "all.txt b.txt".into())
    );
    assert_eq!(layer(&repo, &site, 4), (branch(&site, 3), "b.txt".into()));
    assert_eq!(
        site.proof(&branch(&site, 3)),
        "success: The last unit's check passes on these files: 1 unit proven"
    );
    assert_eq!(site.said(2, "/pulls/4").len(), 1);
    let heads = || [2, 3, 4].map(|number| site.head(&branch(&site, number)));
    let before = heads();
    repo.driver(&["pr", "--stack"]).exits(0);
    assert_eq!(heads(), before);

    // On a base that has other work too they are not, and a reviewer's commit goes along.
    site.push(&repo, "main", "echo more >> README.md");
    site.push(&repo, &branch(&site, 3), "echo hers > hers.txt");
    site.merge(2, "rebase");
    repo.driver(&["pr", "--stack"]).exits(0);
    assert_eq!(
        layer(&repo, &site, 3),
        ("main".into(), "all.txt c.txt hers.txt".into())
    );
    assert!(
        site.proof(&branch(&site, 4))
            .starts_with("pending: Not checked as it is now")
    );
    site.merge(3, "merge");
    repo.driver(&["pr", "--stack"]).exits(0);
    assert_eq!(layer(&repo, &site, 4), ("main".into(), "b.txt".into()));
    site.merge(4, "squash");
    repo.run(&["--pr", "--stack", "--watch"])
        .exits(0)
        .never_says("ready");
    assert_eq!(
        repo.sh("git fetch -q; git diff --name-only night origin/main | xargs"),
        "README.md hers.txt"
    );
    assert_eq!(repo.sessions(), ["a", "b", "c", "review-2"]);
}

fn a_conflict_and_a_closed_request(gitea: &Gitea) {
    let (repo, site) = finished(gitea, "conflicts");
    site.call(
        "ada",
        "POST branch_protections",
        json!({"rule_name": "night"}),
    );
    repo.driver(&["pr"])
        .exits(10)
        .says("the branch is protected");
    repo.driver(&["pr", "--stack", "2"]).exits(0);
    assert_eq!(
        layer(&repo, &site, 1),
        ("main".into(), "a.txt all.txt b.txt".into())
    );

    site.call("ada", "PATCH pulls/2", json!({"state": "closed"}));
    repo.run(&["--pr"])
        .exits(10)
        .says("/pulls/2 was closed without being merged");
    assert_eq!(site.pulls().len(), 2);
    site.call("ada", "PATCH pulls/2", json!({"state": "open"}));

    site.push(&repo, "main", "echo hers > all.txt");
    repo.run(&["--pr"])
        .exits(0)
        .says("taking in 1 commit of origin/main");
    assert_eq!(
        layer(&repo, &site, 3),
        ("main".into(), "a.txt all.txt b.txt c.txt".into())
    );
    assert_eq!(site.said(1, "/pulls/3 holds this work too").len(), 1);
    site.merge(3, "squash");
    repo.run(&["--pr"]).exits(0).never_says("taking in");
    assert_eq!(site.pulls().len(), 3);
}
