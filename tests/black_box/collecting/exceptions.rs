//! Files that `.gitignore` or `protect` keeps out, and the ways to let one in.

use serde_json::json;

use crate::harness::{Repo, unit};

#[test]
fn an_ignored_source_file_is_named_to_the_retry() {
    let repo = Repo::new();
    repo.write(".gitignore", "lib/\nnode_modules\n*.pyc\n")
        .commit("Ignore");
    repo.units(json!([{"id": "a", "brief": "Go.", "verify": "sh web/lib/util.sh"}]));
    repo.agent(
        "mkdir -p web/lib node_modules; touch web/lib/util.sh node_modules/x.js litter.pyc
         [ $DRIVER_ATTEMPT = 1 ] || { git add -f web; git commit -qm Forced; }",
    );
    let output = repo.run(&[]).exits(0);
    output
        .says("git ignores web/lib/util.sh")
        .never_says("left out");
    let told = repo.prompt("a", 2);
    assert!(told.contains("web/lib/util.sh: git ignores it, by the rule `lib/`"));
    assert!(!told.contains("x.js") && !told.contains("litter"), "{told}");
    assert!(repo.has("web/lib/util.sh"));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn only_a_persons_exact_path_in_touches_lifts_protect() {
    for (touches, planner, changed, code) in [
        ("./ci/run", None, "ci/run", 0),
        ("ci/run", None, "ci/run ci/other", 30),
        ("ci/*", None, "ci/run", 30),
        ("ci", None, "ci/run", 30),
        ("ci/run", Some("planner"), "ci/run", 30),
        ("driver.json", None, "driver.json", 30),
    ] {
        let repo = Repo::new();
        repo.write("ci/run", "").commit("CI");
        let mut only = unit("a", &[]);
        only["touches"] = json!([touches, "a.txt"]);
        if let Some(planner) = planner {
            only["planned_by"] = json!(planner);
        }
        repo.units(json!([only]))
            .settings(json!({"protect": ["ci/**"], "max_retries": 1}))
            .agent(&format!("echo new | tee a.txt {changed}"));
        let output = repo.run(&[]).exits(code);
        assert_eq!(output.all().contains("the protected"), code != 0);
        assert!(code != 0 || repo.prompt("a", 1).contains("protected files: ci/run"));
    }
}
