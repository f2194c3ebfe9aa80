//! GitHub, as a mock. Its calls and replies follow GitHub's OpenAPI description and GraphQL schema,
//! with only the fields that the driver reads.

use serde_json::{Value, json};

use super::mock::{self, AGENT, BRANCH, Fault, Mock, State, TIME};
use crate::harness::Repo;

const BOT: &str = "github-actions[bot]";
const LATER: &str = "2030-01-01T11:00:00Z";

fn user(login: &str) -> Value {
    json!({"id": login.len(), "login": login})
}

pub fn comment(state: &mut State, login: &str, body: &Value) -> Value {
    let id = state.new_id();
    json!({"id": id, "user": user(login), "body": body, "html_url": format!("https://github.com/ada/tools/pull/9#c{id}")})
}

fn line_comment(state: &mut State, login: &str, body: &Value, first: Option<u64>) -> Value {
    let mut item = comment(state, login, body);
    let place = json!({"path": "issue-1.txt", "line": 1, "side": "RIGHT", "diff_hunk": "@@ -0,0 +1 @@\n+work of issue-1", "pull_request_review_id": 1});
    item.as_object_mut()
        .unwrap()
        .extend(place.as_object().unwrap().clone());
    if let Some(first) = first {
        item["in_reply_to_id"] = first.into();
    }
    state.add("/pulls/9/comments", item)
}

fn graphql(state: &mut State, body: &Value) -> Value {
    let query = body["query"].as_str().unwrap();
    if query.contains("lastEditedAt") {
        let edited = Some(LATER).filter(|_| body["variables"]["number"] == 4);
        return json!({"repository": {"issue": {"lastEditedAt": edited}}});
    } else if query.contains("reviewThreads") {
        let threads = mock::connection(state.page("threads"), body);
        return json!({"repository": {"pullRequest": {"reviewThreads": threads}}});
    }
    assert_eq!(body["variables"]["id"], "PR_9");
    let names = ["convertPullRequestToDraft", "markPullRequestReadyForReview"];
    let name = names.into_iter().find(|it| query.contains(it)).unwrap();
    state.page("/pulls")[0]["draft"] = (name == names[0]).into();
    json!({name: {"clientMutationId": null}})
}

fn write(state: &mut State, call: &str, body: &Value) -> Value {
    match call {
        "POST /api/graphql" => json!({"data": graphql(state, body)}),
        "POST /pulls" => {
            let end = |key: &str| json!({"ref": body[key], "sha": "HEAD", "repo": {"id": 1}});
            let pull = json!({
                "number": 9, "node_id": "PR_9", "html_url": "https://github.com/ada/tools/pull/9", "user": user(BOT),
                "state": "open", "title": body["title"], "body": body["body"], "draft": body["draft"],
                "head": end("head"), "base": end("base"), "merged_at": null, "merge_commit_sha": null,
            });
            state.add("/pulls", pull)
        }
        "PATCH /pulls/9" => {
            state.page("/pulls")[0]["body"] = body["body"].clone();
            state.page("/pulls")[0].clone()
        }
        "POST /statuses/HEAD" => {
            state.page("/commits/HEAD/status")["statuses"] = json!([body]);
            body.clone()
        }
        "POST /issues/9/comments" => {
            let item = comment(state, BOT, &body["body"]);
            state.add("/issues/9/comments", item)
        }
        "POST /pulls/9/reviews" => {
            for note in body["comments"].as_array().unwrap() {
                line_comment(state, BOT, &note["body"], None);
            }
            let mut review = comment(state, BOT, &body["body"]);
            review["state"] = "COMMENTED".into();
            state.add("/pulls/9/reviews", review)
        }
        _ => {
            let first = call
                .strip_prefix("POST /pulls/9/comments/")
                .and_then(|it| it.strip_suffix("/replies"));
            line_comment(
                state,
                BOT,
                &body["body"],
                Some(first.expect(call).parse().unwrap()),
            )
        }
    }
}

pub fn start(repo: &mut Repo) -> Mock {
    start_with(repo, write)
}

pub fn start_with(repo: &mut Repo, write: mock::Writer) -> Mock {
    let mock = Mock::start(repo, "github", "/api/v3/repos/ada/tools", write);
    let mut state = mock.state();
    state.set("", json!({"default_branch": "main"}));
    state.set("/api/v3/user", user("ada"));
    state.set(
        "/collaborators/ada/permission",
        json!({"permission": "write"}),
    );
    state.set(
        "/collaborators/eve/permission",
        json!({"permission": "read"}),
    );
    for path in [
        "/pulls",
        "/pulls/9/comments",
        "/pulls/9/reviews",
        "/issues/9/comments",
        "threads",
    ] {
        state.set(path, json!([]));
    }
    for commit in ["HEAD", "OTHER"] {
        state.set(
            &format!("/commits/{commit}/status"),
            json!({"statuses": []}),
        );
        state.set(
            &format!("/commits/{commit}/check-runs"),
            json!({"check_runs": []}),
        );
    }
    drop(state);
    mock
}

fn file_issues(mock: &Mock) {
    let issue = |number: u64, login: &str, repository: &str| {
        json!({
            "number": number, "title": "A task", "body": null, "state": "open", "user": user(login), "updated_at": TIME,
            "labels": [{"name": "Go"}], "repository_url": format!("{}/api/v3/repos/ada/{repository}", mock.url),
            "html_url": format!("https://github.com/ada/{repository}/issues/{number}"),
        })
    };
    let mut listed = Vec::from_iter(
        (1..)
            .zip(["ada", "ada", "eve", "eve", "ada", "ada"])
            .map(|(number, login)| issue(number, login, "tools")),
    );
    listed[5]["pull_request"] = json!({});
    let mut state = mock.state();
    for number in 1..=5 {
        let labelled = json!({"event": "labeled", "label": {"name": "Go"}, "actor": user("ada"), "created_at": TIME});
        state.set(&format!("/issues/{number}/events"), json!([labelled]));
        state.set(&format!("/issues/{number}/comments"), json!([]));
    }
    state.set("/issues/1/dependencies/blocked_by", json!([listed[1]]));
    state.set("/issues/1/sub_issues", json!([listed[2]]));
    state.set(
        "/issues/5/dependencies/blocked_by",
        json!([issue(2, "ada", "other")]),
    );
    state.set("/issues", json!(listed));
}

#[test]
#[ignore = "slow"]
fn a_round_on_github() {
    let mut repo = Repo::new();
    repo.agent(AGENT);
    let mock = start(&mut repo);
    file_issues(&mock);
    mock::open_request(&repo);
    let mut state = mock.state();
    let opened = state.sent("POST /pulls").remove(0);
    assert_eq!(
        [&opened["head"], &opened["base"], &opened["draft"]],
        [&json!(BRANCH), &json!("main"), &json!(true)]
    );
    assert_eq!(state.page("/pulls")[0]["draft"], false);
    assert_eq!(
        state.sent("POST /statuses").last().unwrap()["state"],
        "success"
    );
    assert_eq!(state.page("/pulls/9/comments").as_array().unwrap().len(), 3);

    let first = line_comment(&mut state, "eve", &json!("HOSTILE"), None)["id"].as_u64();
    line_comment(&mut state, "ada", &json!("Rename this."), first);
    let resolved = line_comment(&mut state, "ada", &json!("SETTLED"), None)["id"].to_string();
    for (id, is_resolved) in [(first.unwrap().to_string(), false), (resolved, true)] {
        state.add(
            "threads",
            json!({"isResolved": is_resolved, "comments": {"nodes": [{"fullDatabaseId": id}]}}),
        );
    }
    state.faults.push(Fault {
        call: "POST /api/graphql",
        status: 200,
        headers: "x-ratelimit-remaining: 0\r\nx-ratelimit-reset: 1\r\n".into(),
        message: "API rate limit exceeded",
        ..Fault::default()
    });
    for (login, verdict, words) in [
        ("ada", "CHANGES_REQUESTED", "Too long."),
        ("ada", "PENDING", "SETTLED"),
        ("helper[bot]", "COMMENTED", "HOSTILE"),
    ] {
        let mut review = comment(&mut state, login, &json!(words));
        review["state"] = verdict.into();
        state.add("/pulls/9/reviews", review);
    }
    let run = |id, name| json!({"id": id, "name": name, "conclusion": "failure", "output": {"title": null}, "app": {"slug": "github-actions"}});
    state.set(
        "/commits/HEAD/check-runs",
        json!({"check_runs": [run(5, "lint"), run(6, "work")]}),
    );
    state.faults.push(Fault {
        call: "GET /actions/jobs/5/logs",
        status: 302,
        headers: format!(
            "Location: {}/log\r\n",
            mock.url.replace("127.0.0.1", "localhost")
        ),
        ..Fault::default()
    });
    state.set("/log", json!(format!("{TIME} \u{1b}[31mline too long\n{TIME} ##[error]exit code 1\n{TIME} Post job cleanup.\n")));
    drop(state);
    repo.env.push(("GITHUB_JOB".into(), "work".into()));
    repo.run(&["--pr"])
        .exits(0)
        .says("for the rate limit")
        .says("taking in 2 comments")
        .says("the failure of lint on");
    mock.state()
        .set("/commits/HEAD/check-runs", json!({"check_runs": []}));
    repo.run(&["--pr"]).exits(0).never_says("taking in");

    let prompt = repo.prompt("review-9", 1);
    assert!(
        ["issue-1.txt, line 1", "Rename this.", "Too long."]
            .iter()
            .all(|it| prompt.contains(it)),
        "{prompt}"
    );
    assert!(
        !prompt.contains("HOSTILE") && !prompt.contains("SETTLED"),
        "{prompt}"
    );
    assert!(
        repo.prompt("ci-9", 1)
            .contains("\nline too long\n##[error]exit code 1\n```")
    );
    let state = mock.state();
    assert_eq!(
        state
            .sent(&format!(
                "POST /pulls/9/comments/{}/replies",
                first.unwrap()
            ))
            .len(),
        1
    );
    assert_eq!(state.sent("POST /issues/9/comments").len(), 1);
    assert_eq!(state.sent("POST /pulls/9/reviews").len(), 1);
}
