//! A forge that is down, limits or refuses, as GitHub's manual describes that.

use serde_json::json;

use super::github;
use super::mock::{BRANCH, Fault, Mock, TOKEN};
use crate::harness::{HONEST, Repo, unit};

fn job() -> (Repo, Mock) {
    let mut repo = Repo::new();
    repo.agent(HONEST);
    let mock = github::start(&mut repo);
    repo.write_job(&json!({"job": {"id": "go", "goal": "Fixes #3 for @eve"}, "plan": {"units": [unit("a", &[])]}}));
    (repo, mock)
}

fn fail(mock: &Mock, call: &'static str, status: u16, headers: &str, message: &'static str) {
    let headers = headers.lines().map(|line| format!("{line}\r\n")).collect();
    let takes_effect = status == 502;
    mock.state().faults.push(Fault {
        call,
        status,
        headers,
        message,
        takes_effect,
    });
}

#[test]
fn a_bad_token_or_branch_is_refused_before_any_session() {
    let (mut repo, _mock) = job();
    repo.driver(&["pr"])
        .exits(2)
        .says("the job has no branch here yet");
    repo.run(&["--ci", "--pr", "--branch", "main"])
        .exits(2)
        .says("leave nothing to review");
    repo.env.clear();
    repo.run(&["--pr"])
        .exits(10)
        .says("set GH_TOKEN, or run `gh auth login`");
    repo.program("gh", "#!/bin/sh\necho another-token-0815\n");
    repo.run(&["--pr"])
        .exits(10)
        .says("does not accept the token from gh");
    assert_eq!(repo.sessions(), [""; 0]);
}

#[test]
#[ignore = "slow"]
fn no_fault_makes_a_second_request_comment_or_session() {
    let (mut repo, mock) = job();
    // The token is the CLI's, and the job has landed on main, which is never pushed.
    repo.env.clear();
    repo.program("gh", &format!("#!/bin/sh\necho {TOKEN}\n"));
    let start = repo.head();
    repo.run(&[]).exits(0);

    let words = "refusing to allow a GitHub App to create or update workflow .github/workflows/a.yml without workflows permission";
    repo.sh(&format!("cd ../remote.git/hooks; printf '#!/bin/sh\necho {words}; exit 1' > pre-receive; chmod +x pre-receive"));
    repo.driver(&["pr"])
        .exits(10)
        .says("push with a token that has the scope workflow");
    repo.sh("rm ../remote.git/hooks/pre-receive");
    fail(
        &mock,
        "GET /pulls",
        403,
        "x-ratelimit-remaining: 0\nx-ratelimit-reset: 99999999999",
        "API rate limit exceeded",
    );
    repo.driver(&["pr"])
        .exits(10)
        .says("has reached the rate limit");
    fail(
        &mock,
        "POST /pulls",
        403,
        "",
        "GitHub Actions is not permitted to create or approve pull requests.",
    );
    repo.driver(&["pr"])
        .exits(10)
        .says("allow Actions to create pull requests");
    fail(
        &mock,
        "POST /pulls",
        301,
        "location: /elsewhere",
        "Moved Permanently",
    );
    repo.driver(&["pr"])
        .exits(10)
        .says("the repository has moved");
    fail(
        &mock,
        "GET /pulls",
        403,
        "retry-after: 1",
        "You have exceeded a secondary rate limit",
    );
    fail(&mock, "POST /pulls", 502, "", "Server Error");
    repo.driver(&["pr"])
        .exits(0)
        .says("for the rate limit")
        .says("the forge is down");
    assert_eq!(
        repo.sh("git -C ../remote.git rev-parse main driver/go | xargs"),
        format!("{start} {}", repo.head())
    );
    let pulls = mock.state().page("/pulls").clone();
    assert_eq!(pulls.as_array().unwrap().len(), 1);
    assert_eq!(pulls[0]["title"], "Fixes #\u{200b}3 for @\u{200b}eve");

    let forge =
        json!({"kind": "github", "url": mock.url, "repository": "ada/tools", "max_rounds": 1});
    repo.settings(json!({"forge": forge}));
    let ask = |words: &str| {
        let mut state = mock.state();
        let comment = github::comment(&mut state, "ada", &json!(words));
        state.add("/issues/9/comments", comment);
    };
    ask("/driver One more thing.");
    fail(&mock, "POST /issues/9/comments", 502, "", "Server Error");
    repo.run(&["--pr"]).exits(0);
    ask("/driver And another.");
    for _ in 0..2 {
        repo.run(&["--pr", "--watch"])
            .exits(10)
            .says("has more feedback, after 1 round");
    }
    assert_eq!(mock.state().sent("POST /issues/9/comments").len(), 2);
    assert_eq!(repo.sessions(), ["a", "review-9"]);

    mock.state().set("/issues/9/comments", json!([]));
    let watcher = repo.spawn(&["--pr", "--watch"]);
    watcher.await_text("watching");
    repo.driver(&["stop"]).exits(0).says("Stopped the run");
    watcher.wait().exits(143);
    repo.run(&["--pr", "--watch", "--max-time", "1"])
        .exits(20)
        .says("has used its time");

    mock.state().page("/pulls")[0]["user"]["login"] = "eve".into();
    repo.driver(&["pr"]).exits(10).says(&format!(
        "was opened from {BRANCH} by someone without write access"
    ));
    mock.state().page("/pulls")[0] = pulls[0].clone();
    mock.state().page("/pulls")[0]["state"] = "closed".into();
    repo.driver(&["pr"])
        .exits(10)
        .says("was closed without being merged");
}
