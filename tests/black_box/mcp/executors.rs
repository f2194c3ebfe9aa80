//! The `executors` toolset.

use serde_json::{Value, json};
use test_support::{images, wait_until};

use super::rig::{Client, DRIVER, Project, request};

fn server(project: &Project, env: &[(&str, &str)]) -> Client {
    let mut command = project.command(DRIVER);
    command
        .args(["mcp", "--tools", "executors"])
        .envs(env.iter().copied());
    Client::start(&mut command).initialized()
}

#[test]
fn the_toolset_comes_alone_and_runs_snippets_in_the_project() {
    let project = Project::new();
    project.write("below/name", "Zoë");
    let mut server = server(&project, &[]);
    let tools = server.request("tools/list", json!({}))["result"]["tools"].take();
    let names: Value = (0..3).map(|n| tools[n]["name"].clone()).collect();
    assert_eq!(names, json!(["sandbox_exec", "browser", "runtime"]));
    assert_eq!(tools[2]["annotations"]["openWorldHint"], true);
    let skills = server.request("resources/list", json!({}));
    assert_eq!(skills["result"]["resources"], json!([]));

    let code = json!({"lang": "sh", "code": "cat name; exit 3", "workdir": "below"});
    let ran = server.call("runtime", &code);
    assert_eq!(
        json!([ran["ok"], ran["exit_code"], ran["stdout"]]),
        json!([false, 3, "Zoë"])
    );
    let slow = json!({"lang": "sh", "code": "sleep 600", "timeout_s": 0.1});
    assert_eq!(server.call("runtime", &slow)["timed_out"], true);
    let odd = json!({"lang": "--help", "code": "true"});
    assert_eq!(server.call("runtime", &odd)["kind"], "bad_call");
}

#[test]
fn no_path_leaves_the_project() {
    let project = Project::new();
    std::os::unix::fs::symlink(project.home(), project.root().join("link")).unwrap();
    let mut server = server(&project, &[]);
    let step = |action| ("browser", json!({"actions": [action]}));
    for (tool, arguments) in [
        (
            "runtime",
            json!({"lang": "sh", "code": "true", "workdir": ".."}),
        ),
        (
            "sandbox_exec",
            json!({"command": "true", "workdir": "link"}),
        ),
        step(json!({"screenshot": "../home/shot.png"})),
        step(json!({"download": ["a", project.home().join("file")]})),
        step(json!({"upload": ["input", ["inside", "link/file"]]})),
        step(json!({"goto": format!("FILE://{}", project.home().display())})),
    ] {
        let reply = server.call(tool, &arguments);
        let reason = reply["reason"].as_str().unwrap();
        assert!(reason.contains("outside the project's root"), "{reply}");
    }
}

#[test]
fn a_call_that_is_taken_back_ends_its_process() {
    let project = Project::new();
    let mut server = server(&project, &[]);
    let code = json!({"lang": "sh", "code": "echo $$ > pid; exec sleep 600"});
    let call = json!({"name": "runtime", "arguments": code});
    server.send(request(50, "tools/call", call));
    wait_until("the snippet", || project.read("pid").ends_with('\n'));
    let cancel =
        json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 50}});
    server.send(cancel.to_string());
    let pid = rustix::process::Pid::from_raw(project.read("pid").trim().parse().unwrap()).unwrap();
    wait_until("its end", || {
        rustix::process::test_kill_process(pid).is_err()
    });
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_command_runs_in_a_sandbox_on_its_folder() {
    let (Some(image), Some(engine)) = (images::only_sh(), images::engine()) else {
        return;
    };
    let project = Project::new();
    project.write("below/in", "");
    let command = "test -e in && ! test -e /etc/os-release && echo made > out";
    let call = json!({"command": command, "image": image, "workdir": "below"});
    let ran = server(&project, &[("DOCKER_HOST", engine)]).call("sandbox_exec", &call);
    assert_eq!(
        json!([ran["ok"], ran["sandboxed"], ran["network"]]),
        json!([true, true, false]),
        "{ran}"
    );
    assert_eq!(project.read("below/out"), "made\n");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_browser_reads_a_page_of_the_project() {
    if test_support::program("chromium").is_none() {
        return;
    }
    let project = Project::new();
    project.write("page.html", "<h1>Tea</h1>");
    let page = format!("file://{}/page.html", project.root().display());
    let actions = json!([{"goto": page}, {"extract": "h1"}, {"screenshot": "shot.png"}]);
    let ran = server(&project, &[]).call("browser", &json!({"actions": actions}));
    assert_eq!(ran["results"][1]["text"], json!(["Tea"]), "{ran}");
    assert!(project.root().join("shot.png").is_file());
}
