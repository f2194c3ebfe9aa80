//! The scripts of `examples/ci`, in clones such as the services make, with a real Gitea as the forge.

use std::fs;

use serde_json::Value;
use test_support::project_root;

use super::gitea::Gitea;
use crate::harness::Repo;
use crate::packaging::Releases;

const BRANCH: &str = "driver/nightly";

fn example(name: &str) -> String {
    fs::read_to_string(project_root().join("examples/ci").join(name)).unwrap()
}

#[test]
#[ignore = "slow"]
fn each_examples_script_opens_a_pull_request_and_answers_its_review() {
    let Some(gitea) = Gitea::start() else { return };
    let [github, gitlab]: [Value; 2] =
        ["github.yml", "gitlab.yml"].map(|it| serde_saphyr::from_str(&example(it)).unwrap());
    let steps = github["jobs"]["work"]["steps"].as_array().unwrap();
    let inputs = &steps.last().unwrap()["with"];
    let action = fs::read_to_string(project_root().join("action.yml")).unwrap();
    let action: Value = serde_saphyr::from_str(&action).unwrap();
    let action = [0, 1].map(|step| action["runs"]["steps"][step]["run"].as_str().unwrap());
    let pipeline = gitlab["driver"]["script"][0].as_str().unwrap();
    for (name, script, variable) in [
        ("hub", &*action.join("\n"), "GH_TOKEN"),
        ("lab", pipeline, "GITLAB_TOKEN"),
    ] {
        let mut repo = Repo::new();
        repo.write("job.json", &example("job.json"));
        repo.agent(r#"env >> "$OUT/env"; cat docs/index.md >> docs/guide.md; say '{"usage": {"cost_usd": 0.5}}'"#);
        let Some(releases) = Releases::serve(&repo) else {
            return;
        };
        releases.publish(&repo, r#"exec "$DRIVER" "$@""#);
        if name == "lab" {
            repo.program("driver", "#!/bin/sh\nexec \"$DRIVER\" \"$@\"\n");
        }
        let site = gitea.host(name, &mut repo);
        let url = site.url();
        let trigger = || {
            repo.sh(&format!(
                "cd ..; rm -rf runner state; git clone -q --depth 1 {url} runner"
            ));
            if name == "lab" {
                // As GitLab's runner does, with a token that cannot push.
                let own = url.replace(
                    "://",
                    &format!("://gitlab-ci-token:{}@", gitea.token("eve")),
                );
                repo.sh(&format!("cd ../runner; git config url.{own}.insteadOf {url}; git checkout -q --detach; git branch -qD main"));
            }
            let mut command = repo.command("bash");
            command
                .args(["-ec", script])
                .current_dir(repo.beside("runner"));
            command
                .env(variable, gitea.token("bot"))
                .env("CI_PROJECT_URL", &url)
                .env("CI_SERVER_URL", gitea.url())
                .env("GITHUB_SERVER_URL", gitea.url())
                .env("GITHUB_ACTION_PATH", project_root())
                .env("GITHUB_PATH", repo.out("path"))
                .env("RUNNER_TEMP", repo.out(""))
                .envs([("RELEASE", ""), ("REPOSITORY", &releases.url)])
                .env("JOB", inputs["job"].as_str().unwrap())
                .env("ARGS", inputs["args"].as_str().unwrap());
            repo.start(&mut command).wait().exits(0)
        };
        trigger().says("ready");
        assert_eq!(
            site.proof(BRANCH),
            "success: The checks pass on these files: 2 units proven"
        );

        site.review("ada", 1, "docs/guide.md", "Say more.");
        site.push(&repo, "main", "echo more >> README.md");
        trigger().says("taking in 1 comment");
        let head = site.head(BRANCH);
        trigger().never_says("taking in");
        assert_eq!(site.head(BRANCH), head);
        assert!(site.proof(BRANCH).starts_with("success"));
        assert_eq!(site.said(1, "Answered in").len(), 1);

        site.merge(1, "squash");
        trigger();
        assert_eq!(site.pulls().len(), 1);
        assert_eq!(repo.sessions(), ["guide", "review-1"]);
        let seen = repo.sh(r#"cat "$OUT/env" ../runner/.git/config"#);
        assert!(!seen.contains(gitea.token("bot")));
    }
}
