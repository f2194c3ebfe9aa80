//! GitLab, as a mock. Its calls and replies follow GitLab's API manual, with only the fields that the
//! driver reads.

use serde_json::{Value, json};

use super::mock::{self, AGENT, BRANCH, Fault, Mock, State, TIME, TOKEN};
use crate::harness::{Repo, unit};

const DISCUSSIONS: &str = "/merge_requests/9/discussions";
const STATUSES: &str = "/repository/commits/HEAD/statuses";

fn user(name: &str) -> Value {
    json!({"id": (["bot", "ada", "eve"].iter().position(|it| *it == name)), "username": name})
}

fn note(state: &mut State, name: &str, body: &Value) -> Value {
    json!({"id": state.new_id(), "author": user(name), "body": body, "system": false, "created_at": TIME})
}

fn discuss(state: &mut State, name: &str, body: &Value, position: Option<&Value>) -> Value {
    let mut first = note(state, name, body);
    if let Some(position) = position {
        first["position"] = position.clone();
    }
    let id = format!("d{}", first["id"]);
    state.add(
        DISCUSSIONS,
        json!({"id": id, "individual_note": position.is_none(), "notes": [first]}),
    )
}

fn write(state: &mut State, call: &str, body: &Value) -> Value {
    match call {
        "POST /api/graphql" => {
            let children = if body["variables"]["iid"] == "1" {
                state.page("children").clone()
            } else {
                json!([])
            };
            json!({"data": {"project": {"workItems": {"nodes": [{"widgets": [{}, {"children": mock::connection(&children, body)}]}]}}}})
        }
        "POST /merge_requests" => {
            let mut request = json!({
                "iid": 9, "web_url": "https://gitlab.com/ada/tools/-/merge_requests/9", "author": user("bot"), "state": "opened",
                "sha": "HEAD", "source_project_id": 1, "target_project_id": 1,
            });
            request
                .as_object_mut()
                .unwrap()
                .extend(body.as_object().unwrap().clone());
            state.add("/merge_requests", request);
            write(state, "PUT /merge_requests/9", body)
        }
        "PUT /merge_requests/9" => {
            let request = &mut state.page("/merge_requests")[0];
            request
                .as_object_mut()
                .unwrap()
                .extend(body.as_object().unwrap().clone());
            request["draft"] = request["title"]
                .as_str()
                .unwrap()
                .starts_with("Draft:")
                .into();
            request.clone()
        }
        "POST /statuses/HEAD" => {
            let status = json!({"id": state.new_id(), "name": body["context"], "status": body["state"], "ref": body["ref"], "description": body["description"]});
            state.add(STATUSES, status)
        }
        "POST /merge_requests/9/notes" => discuss(state, "bot", &body["body"], None),
        "POST /merge_requests/9/discussions" => {
            discuss(state, "bot", &body["body"], Some(&body["position"]))
        }
        _ => {
            let reply = note(state, "bot", &body["body"]);
            let mut all = state.page(DISCUSSIONS).as_array_mut().unwrap().iter_mut();
            let thread = all.find(|it| {
                call == format!("POST {DISCUSSIONS}/{}/notes", it["id"].as_str().unwrap())
            });
            thread.expect(call)["notes"]
                .as_array_mut()
                .unwrap()
                .push(reply.clone());
            reply
        }
    }
}

fn start(repo: &mut Repo) -> Mock {
    let mock = Mock::start(repo, "gitlab", "/api/v4/projects/ada%2Ftools", write);
    let url = |number| format!("{}/ada/tools/-/issues/{number}", mock.url);
    let mut state = mock.state();
    state.set("", json!({"default_branch": "main"}));
    state.set("/api/v4/user", user("bot"));
    state.set(
        "/members/all/1",
        json!({"state": "active", "access_level": 30}),
    );
    state.set(
        "/members/all/2",
        json!({"state": "active", "access_level": 20}),
    );
    for path in [
        "/issues",
        "/merge_requests",
        "/merge_requests/9/pipelines",
        DISCUSSIONS,
        STATUSES,
        "/repository/commits/OTHER/statuses",
    ] {
        state.set(path, json!([]));
    }
    let refs = json!({"base_sha": repo.head(), "start_sha": repo.head(), "head_sha": "HEAD"});
    state.set("/merge_requests/9", json!({"diff_refs": refs}));
    state.set(
        "/merge_requests/9/diffs",
        json!([{"old_path": "renamed.txt", "new_path": "issue-1.txt"}]),
    );
    for (number, name) in (1..).zip(["ada", "ada", "eve", "eve", "ada", "ada"]) {
        let issue = json!({"iid": number, "title": "A task", "description": null, "author": user(name), "updated_at": TIME, "labels": ["go"], "confidential": number == 5});
        state.add("/issues", issue);
        let labelled = json!({"action": "add", "label": {"name": "go"}, "user": user("ada"), "created_at": TIME});
        state.set(
            &format!("/issues/{number}/resource_label_events"),
            json!([labelled]),
        );
        state.set(&format!("/issues/{number}/notes"), json!([]));
        state.set(&format!("/issues/{number}/links"), json!([]));
    }
    for (number, words) in [
        (4, "marked the checklist item **A** as completed"),
        (6, "changed the description"),
    ] {
        let mut edit = note(&mut state, "eve", &json!(words));
        edit["system"] = true.into();
        state.set(
            &format!("/issues/{number}/notes"),
            json!([null, null, edit]),
        );
    }
    for (number, kind) in [(2, "is_blocked_by"), (4, "relates_to")] {
        state.add(
            "/issues/1/links",
            json!({"iid": number, "state": "opened", "link_type": kind, "web_url": url(number)}),
        );
    }
    state.set(
        "children",
        json!([{"iid": "7", "state": "CLOSED", "webUrl": url(7)}, {"iid": "3", "state": "OPEN", "webUrl": url(3)}]),
    );
    drop(state);
    mock
}

#[test]
#[ignore = "slow"]
fn a_round_on_gitlab() {
    let mut repo = Repo::new();
    repo.agent(AGENT);
    let mock = start(&mut repo);
    mock::open_request(&repo);
    let head = repo.git(&["rev-parse", BRANCH]);
    let mut state = mock.state();
    assert_eq!(
        state.sent("POST /merge_requests")[0]["title"],
        "Draft: Resolve the issues labelled go"
    );
    assert_eq!(
        state.page("/merge_requests")[0]["title"],
        "Resolve the issues labelled go"
    );
    let status = state.sent("POST /statuses").pop().unwrap();
    assert_eq!([&status["state"], &status["ref"]], ["success", BRANCH]);
    let position = &state.sent(&format!("POST {DISCUSSIONS}"))[0]["position"];
    assert_eq!(
        [&position["head_sha"], &position["new_line"]],
        [&json!(head), &json!(1)]
    );
    let notes = state.sent(&format!("POST {DISCUSSIONS}"));
    let renamed = notes
        .iter()
        .find(|it| it["position"]["new_path"] == "issue-1.txt");
    assert_eq!(renamed.unwrap()["position"]["old_path"], "renamed.txt");

    let position =
        json!({"new_path": "issue-1.txt", "new_line": 1, "old_line": null, "head_sha": head});
    let thread = discuss(&mut state, "ada", &json!("Rename this."), Some(&position));
    discuss(&mut state, "eve", &json!("HOSTILE"), Some(&position));
    for key in ["resolved", "internal"] {
        discuss(&mut state, "ada", &json!("SETTLED"), Some(&position));
        state
            .page(DISCUSSIONS)
            .as_array_mut()
            .unwrap()
            .last_mut()
            .unwrap()["notes"][0][key] = true.into();
    }
    for (id, name, status) in [
        (5, "lint", "failed"),
        (6, "optional", "failed"),
        (7, "retried", "failed"),
        (8, "retried", "success"),
    ] {
        state.add(
            STATUSES,
            json!({"id": id, "name": name, "status": status, "allow_failure": name == "optional"}),
        );
    }
    state.set("/jobs/5/trace", json!("line too long\n"));
    drop(state);
    repo.run(&["--pr"])
        .exits(0)
        .says("taking in 1 comment")
        .says("the failure of lint on");
    mock.state().set(STATUSES, json!([]));
    repo.run(&["--pr"]).exits(0).never_says("taking in");

    let prompt = repo.prompt("review-9", 1);
    assert!(
        prompt.contains("issue-1.txt, line 1") && prompt.contains("+work of issue-1"),
        "{prompt}"
    );
    assert!(repo.prompt("ci-9", 1).contains("line too long"));
    let replies = mock.state().sent(&format!(
        "POST {DISCUSSIONS}/{}/notes",
        thread["id"].as_str().unwrap()
    ));
    assert_eq!(replies.len(), 1);
}

#[test]
#[ignore = "slow"]
fn gitlabs_pipelines_for_a_request_are_joined_and_taken_in_once() {
    let mut repo = Repo::new();
    repo.agent(AGENT);
    let mock = start(&mut repo);
    repo.write_job(
        &json!({"job": {"id": "go", "goal": "Go"}, "plan": {"units": [unit("a", &[])]}}),
    );
    // As `glab` does once a log-in by browser has expired, it gives another token.
    repo.env.clear();
    let asked = repo.out("asked");
    repo.program("glab", &format!(
        "#!/bin/sh\necho 'capability[]=authtype'; if mkdir '{}'; then echo password=expired-0815; else echo password={TOKEN}; fi\n",
        asked.display()
    ));
    let detached = "refs/merge-requests/9/head";
    mock.state().add(
        STATUSES,
        json!({"id": 1, "name": "build", "status": "running", "ref": detached}),
    );
    repo.run(&["--pr"]).exits(0).never_says(TOKEN);

    let mut state = mock.state();
    assert_eq!(state.sent("POST /statuses")[0]["ref"], detached);
    let merged =
        json!({"id": 3, "sha": "abc", "ref": "refs/merge-requests/9/merge", "status": "failed"});
    let own = json!({"id": 4, "sha": "HEAD", "ref": BRANCH, "status": "success"});
    state.set("/merge_requests/9/pipelines", json!([own, merged]));
    state.set(
        "/repository/commits/abc",
        json!({"parent_ids": [repo.git(&["rev-parse", "main"]), repo.git(&["rev-parse", BRANCH])]}),
    );
    state.set(
        "/pipelines/3/jobs",
        json!([{"id": 5, "name": "lint", "status": "failed", "allow_failure": false}]),
    );
    state.faults.push(Fault {
        call: "GET /merge_requests?",
        status: 429,
        headers: "RateLimit-Remaining: 0\r\nRateLimit-Reset: 1\r\n".into(),
        ..Fault::default()
    });
    drop(state);
    repo.run(&["--pr"])
        .exits(0)
        .says("for the rate limit")
        .says("the failure of lint on");
    repo.run(&["--pr"]).exits(0).never_says("taking in");
    assert_eq!(repo.sessions(), ["a", "ci-9"]);
}
