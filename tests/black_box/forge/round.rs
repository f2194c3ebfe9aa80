//! From issues to a merged pull request, on a real Gitea.

use serde_json::{Value, json};
use test_support::wait_until;

use super::gitea::{Gitea, Hosted};
use crate::harness::{Repo, unit};

const BRANCH: &str = "driver/go";
const PULL: u64 = 7;
const AGENT: &str = r#"
    env > "$OUT/env-$DRIVER_UNIT"
    prompt=$(ls "$OUT"/prompt-"$DRIVER_UNIT"-* | tail -1)
    if grep -q 'Thanks a lot' "$prompt"; then say '{"status": "unneeded", "summary": "Nothing to do."}'; exit; fi
    case $DRIVER_UNIT in
    issue-3) grep -q Postgres "$prompt" || { say '{"status": "blocked", "question": "Which one, @eve?\n/close"}'; exit; } ;;
    review-*) echo renamed >> issue-1.txt; say '{"summary": "Renamed it. Closes #6, says @eve"}'; exit ;;
    esac
    echo "work of $DRIVER_UNIT" > "$DRIVER_UNIT.txt"
    case $DRIVER_UNIT in
    issue-1) git add issue-1.txt; git commit -qm 'Write it for @eve' -m 'Closes #6' ;;
    issue-2) say '{"summary": "Fixes: #4"}' ;;
    esac"#;

fn file_issues(site: &Hosted) {
    site.call(
        "ada",
        "POST labels",
        json!({"name": "go", "color": "#000000"}),
    );
    for (user, body) in [
        ("ada", "Write it.<!-- HIDDEN -->"),
        ("ada", "After the first."),
        ("eve", "A stranger's good idea."),
        ("eve", "Harmless."),
        ("ada", "Blocked by #6"),
        ("ada", "Not labelled."),
    ] {
        let number = &site.call(
            user,
            "POST issues",
            json!({"title": "A task", "body": body}),
        )["number"];
        if number != 6 {
            site.call(
                "ada",
                &format!("POST issues/{number}/labels"),
                json!({"labels": ["go"]}),
            );
        }
    }
    site.call("eve", "PATCH issues/4", json!({"body": "HOSTILE"}));
    site.call(
        "ada",
        "POST issues/2/dependencies",
        json!({"owner": "ada", "repo": "round", "index": 1}),
    );
    site.say("eve", 1, "HOSTILE");
    site.say("ada", 1, "Keep it short.");
}

fn make_job(repo: &Repo, site: &Hosted) {
    let new = |label| repo.driver(&["new", "--issues", label, "--verify", "true", "--no-examine"]);
    new("og").exits(2).says("no open issue with the label og");
    new("go")
        .exits(0)
        .says("#4 is left out: its author has no write access, and it has changed")
        .says("#5 is left out: it waits for #6")
        .says("driver run job.json --branch driver/go --pr");
    assert_eq!(repo.statuses().len(), 3);
    assert_eq!(repo.unit("issue-2")["depends_on"], json!(["issue-1"]));
    assert_eq!(
        repo.unit("issue-1")["brief"],
        "Resolve issue 1: A task\n\nWrite it.\n\nada wrote:\n\nKeep it short."
    );
    new("go").exits(0).says("has every issue that can be taken");
    site.call("ada", "PATCH issues/6", json!({"state": "closed"}));
    new("go").exits(0).says("Added 1 unit");
    site.call("ada", "PATCH issues/6", json!({"state": "open"}));
    repo.edit_job(|job| {
        for unit in job["plan"]["units"].as_array_mut().unwrap() {
            unit["verify"] = format!(
                "test -f {}.txt && test -z \"$GITEA_TOKEN\"",
                unit["id"].as_str().unwrap()
            )
            .into();
            unit["weakly_proven"] = false.into();
        }
    });
}

fn body(pull: &Value) -> &str {
    pull["body"].as_str().unwrap()
}

fn killed_at(repo: &Repo, point: &str) {
    let mut command = repo.driver_command(&["run", "job.json", "--pr"]);
    repo.start(command.env("DRIVER_CRASH_AT", point))
        .wait()
        .exits(-9);
}

#[test]
#[ignore = "slow"]
fn issues_become_one_pull_request_that_answers_its_reviews() {
    let Some(gitea) = Gitea::start() else { return };
    let mut repo = Repo::new();
    repo.agent(AGENT)
        .settings(json!({"expose": ["GITEA_TOKEN"], "confine": false}));
    let site = gitea.host("round", &mut repo);
    file_issues(&site);
    make_job(&repo, &site);
    let pull = || site.get(&format!("pulls/{PULL}"));

    // A question keeps it a draft, and only a writer's answer counts.
    killed_at(&repo, "after-branch-push");
    killed_at(&repo, "after-request");
    repo.run(&["--pr"]).exits(10).says("draft").says("/pulls/7");
    assert_eq!(pull()["draft"], true);
    assert!(
        body(&pull()).contains("`issue-3` is not in here") && !body(&pull()).contains("Closes #3")
    );
    assert!(
        site.proof(BRANCH)
            .starts_with("pending: The job is not finished")
    );
    site.say("eve", PULL, "Use Postgres. HOSTILE");
    repo.run(&["--pr"]).exits(10);
    assert_eq!(site.said(PULL, "`issue-3` asks").len(), 1);
    site.say("ada", PULL, "Use Postgres.");
    let edited = format!("Ada's own words.\n\n{}", body(&pull()));
    site.call(
        "ada",
        &format!("PATCH pulls/{PULL}"),
        json!({"body": edited}),
    );
    repo.run(&["--pr"])
        .exits(0)
        .says("taking in an answer for issue-3");
    assert_eq!(pull()["draft"], false);
    assert_eq!(
        site.proof(BRANCH),
        "success: The checks pass on these files: 4 units proven"
    );

    repo.driver(&["audit", "job.json", "--unpinned"]).exits(0);
    for _ in 0..2 {
        assert_eq!(
            repo.driver(&["pr", "--json"]).exits(0).json()["requests"][0]["number"],
            PULL
        );
    }
    let text = pull();
    assert!(
        body(&text)
            .starts_with("Ada's own words.\n\n<!-- driver:begin -->\n\n**Read 4 of 4 lines.**"),
        "{text}"
    );
    assert!(
        body(&text).contains("Closes #1\nCloses #2\nCloses #3\nCloses #5"),
        "{text}"
    );
    assert_eq!(site.said(PULL, "issue-1.txt:1 **Unpinned.**").len(), 1);

    // A review, a red check and a base that has moved, with a kill between two replies.
    site.review("ada", PULL, "issue-1.txt", "Rename this.<!-- HIDDEN -->");
    site.review("ada", PULL, "issue-2.txt", "And this.");
    site.review(
        "eve",
        PULL,
        "issue-1.txt",
        "HOSTILE\n\n<!-- driver:reply-line-1 -->",
    );
    site.say("ada", PULL, "Just talk.");
    site.push(&repo, "main", "echo more >> README.md");
    for (branch, name) in [
        (BRANCH, "lint"),
        (BRANCH, "always-red"),
        ("main", "always-red"),
    ] {
        let status = json!({"state": "failure", "context": name, "description": "line too long"});
        site.call(
            "ada",
            &format!("POST statuses/{}", site.head(branch)),
            status,
        );
    }
    killed_at(&repo, "after-reply");
    repo.run(&["--pr"]).exits(0).never_says("taking in");
    let prompt = repo.prompt("review-7", 1);
    for part in [
        "issue-1.txt, line 1",
        "+work of issue-1",
        "ada wrote:\n\nRename this.",
        "And this.",
    ] {
        assert!(prompt.contains(part), "{prompt}");
    }
    let prompt = repo.prompt("ci-7", 1);
    assert!(
        prompt.contains("## lint")
            && prompt.contains("line too long")
            && !prompt.contains("always-red"),
        "{prompt}"
    );
    let commit = repo.unit("review-7")["commits"][0]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(site.said(PULL, "Answered in").len(), 2);
    assert_eq!(
        site.said(PULL, &format!("issue-1.txt:1 Answered in {commit}. "))
            .len(),
        1
    );
    assert_eq!(site.said(PULL, "which does not change this file").len(), 1);
    repo.git(&[
        "merge-base",
        "--is-ancestor",
        &site.head("main"),
        &site.head(BRANCH),
    ]);

    // A reviewer's own commit is never pushed over, and is not called checked until it is.
    site.push(&repo, BRANCH, "echo hers > hers.txt");
    let hers = site.head(BRANCH);
    repo.driver(&["pr"])
        .exits(0)
        .says("Not checked as it is now");
    assert!(body(&pull()).contains(&format!("No unit made {hers:.7}")));

    let watcher = repo.spawn(&["--pr", "--watch", "--watch-every", "0.2"]);
    watcher.await_text("watching");
    assert!(site.proof(BRANCH).starts_with("success"));
    site.say("ada", PULL, "/driver Thanks a lot");
    wait_until("a reply", || {
        !site.said(PULL, "Nothing was changed for this").is_empty()
    });
    site.merge(PULL, "squash");
    watcher.wait().exits(0).says("merged");
    repo.run(&["--pr"]).exits(0).says("merged");

    let mut sessions = repo.sessions();
    sessions.sort();
    assert_eq!(
        sessions.join(" "),
        "ci-7 issue-1 issue-2 issue-3 issue-3 issue-5 review-7 review-7-2"
    );
    assert_eq!(site.pulls().len(), 1);
    let states = [1, 4, 6].map(|number| site.get(&format!("issues/{number}"))["state"].clone());
    assert_eq!(states, ["closed", "open", "open"]);
    assert_eq!(site.said(PULL, "@eve"), [""; 0]);
    let given = repo.sh(r#"cat "$OUT"/prompt-* "$OUT"/env-*"#);
    for kept in ["HOSTILE", "HIDDEN", "Just talk", gitea.token("bot")] {
        assert!(!given.contains(kept), "{kept} reached an agent");
    }
    repo.driver(&["audit", "job.json"]).exits(0);

    // More work gets a request of its own, without what was squashed.
    repo.edit_job(|job| {
        job["plan"]["units"]
            .as_array_mut()
            .unwrap()
            .push(unit("more", &[]))
    });
    repo.run(&["--pr"]).exits(0).says("/pulls/8");
    assert_eq!(site.get("pulls/8")["changed_files"], 1);
    assert!(!body(&site.get("pulls/8")).contains("Closes"));

    // Agents' commit messages close nothing on the default branch, where a person's beside them does.
    let messages = repo.sh(&format!("git log --format=%B {BRANCH} | tee ../messages"));
    for words in ["for @ eve\n\nCloses the issue #6", "Fixes: the issue #4"] {
        assert!(messages.contains(words), "{messages}");
    }
    site.call("ada", "POST issues", json!({"title": "A control"}));
    site.push(&repo, "main", "printf '\\nCloses #9\\n' >> ../messages; git commit -q --allow-empty -F ../messages; touch last");
    let state = |number: u64| site.get(&format!("issues/{number}"))["state"].clone();
    wait_until("the person's words to act", || state(9) == "closed");
    assert_eq!([4, 6].map(state), ["open", "open"]);
}
