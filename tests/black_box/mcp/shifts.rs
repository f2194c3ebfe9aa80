//! What the shift-work tools do beyond bantamkit.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::rig::{Client, DRIVER, JOB, Project, assert_refused, checkpoint, finished};

fn git(project: &Project, arguments: &str) -> String {
    let identity = [
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.invalid",
    ];
    let output = project
        .command("git")
        .args(identity)
        .args(arguments.split(' '))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

#[test]
fn a_short_yaml_job_is_worked_through_its_sidecar() {
    let source = "job: {id: j, goal: g, agreements: [Be brief]}\nplan:\n  units:\n  \
                  - {id: a, brief: Do it, touches: [f]}\n  - {id: b, run: make, touches: [f], irreversible: publish}\n";
    let project = Project::new();
    project.write("job.yaml", source);
    let (mut server, job) = (project.driver(), json!({"checkpoint": "job.yaml"}));
    assert_eq!(
        server.call("shiftwork_plan", &job)["held"],
        json!([{"id": "b", "batch": 0, "by": "a", "path": "f"}])
    );
    assert_eq!(
        server.call("shiftwork_clock_in", &job),
        json!({
            "result": "brief", "role": "implementer", "invariants": [], "agreements": ["Be brief"], "do_not": [], "files": [],
            "unit": {"id": "a", "brief": "Do it", "touches": ["f"], "title": "a", "status": "todo", "role": "implementer", "depends_on": []},
            "handoff": {"open_questions": [], "do_not": []},
        })
    );
    let mut done = finished("a");
    done["checkpoint"] = "job.yaml".into();
    assert_eq!(server.call("shiftwork_clock_out", &done)["cursor"], "b");
    assert_eq!(
        server.call("shiftwork_clock_in", &job)["result"],
        "escalate"
    );
    assert_eq!(project.read("job.yaml"), source);
    (done["checkpoint"], done["unit_id"]) = ("job.checkpoint.json".into(), "b".into());
    done["status"] = "todo".into();
    assert_eq!(server.call("shiftwork_clock_out", &done)["result"], "ok");
    assert_eq!(
        project
            .read("job.yaml.log.jsonl")
            .matches("\"tokens\"")
            .count(),
        2
    );
    assert_eq!(
        project.driver().call("shiftwork_status", &job)["units"],
        json!({"done": 1, "todo": 1})
    );
}

#[test]
fn clock_in_says_how_the_checkout_differs() {
    let project = Project::new();
    project.write("code.txt", "one");
    git(&project, "init -q -b main");
    git(&project, "add .");
    git(&project, "commit -qm one");
    let mut job = checkpoint(2);
    job["state"]["repo"]["head_sha"] = git(&project, "rev-parse --short HEAD").into();
    project.write(JOB, job.to_string());
    project.write("brief.md", "Do it");
    git(&project, "add .");
    git(&project, "commit -qm job");
    let mut server = project.driver();
    server.clock_out("u0");
    project.write("untracked.txt", "");
    assert_eq!(
        server.clock_in(None).get("stale"),
        None,
        "the job's own files do not count"
    );

    project.write("new.txt", "");
    git(&project, "checkout -qb other");
    git(&project, "add new.txt");
    git(&project, "commit -qm two");
    project.write("code.txt", "changed");
    let reply = server.clock_in(None);
    let (stale, head) = (&reply["stale"], git(&project, "rev-parse HEAD"));
    assert_eq!(
        (&reply["result"], &stale["expected"]),
        (&json!("brief"), &job["state"]["repo"])
    );
    assert_eq!(
        stale["actual"],
        json!({"branch": "other", "head_sha": head, "dirty": true})
    );
    let endings = [
        r#""other", not "main""#,
        &format!("it has gained 1 commit:\n    {head:.7} two"),
        "uncommitted changes: code.txt",
    ];
    for (place, ending) in endings.iter().enumerate() {
        assert!(
            stale["differences"][place]
                .as_str()
                .unwrap()
                .ends_with(ending),
            "{stale}"
        );
    }

    project.write(JOB, checkpoint(1).to_string());
    assert!(
        server.clock_in(None)["stale"]
            .to_string()
            .contains("has no such commit")
    );
}

#[test]
fn paths_cannot_leave_the_project() {
    let project = Project::with_job(&checkpoint(1));
    let (root, outside) = (project.root(), project.home().join(JOB));
    fs::copy(root.join(JOB), &outside).unwrap();
    symlink(&outside, root.join("link.json")).unwrap();
    symlink(project.home(), root.join("folder")).unwrap();
    symlink(JOB, root.join("inner.json")).unwrap();
    symlink(project.home().join("new"), root.join("job.json.log.jsonl")).unwrap();
    let mut server = project.driver();
    for path in [
        outside.to_str().unwrap(),
        "../home/job.json",
        "../none.json",
        "link.json",
        "folder/job.json",
        JOB,
    ] {
        let mut done = finished("u0");
        done["checkpoint"] = path.into();
        assert_refused(
            &server.call("shiftwork_clock_out", &done),
            "outside the project's root",
        );
        assert_refused(
            &server.call("shiftwork_clock_in", &json!({"checkpoint": path})),
            "outside the project's root",
        );
    }
    assert_eq!(fs::read_dir(project.home()).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(outside).unwrap(), project.read(JOB));
    assert_eq!(
        server.call(
            "shiftwork_status",
            &json!({"checkpoint": root.join("inner.json")})
        )["result"],
        "status"
    );
}

#[test]
fn the_root_is_the_checkout_unless_it_is_named() {
    let project = Project::with_job(&checkpoint(1));
    project.write("below/file", "");
    let status = |arguments: &[&str], path: &str| {
        let mut command = project.command(DRIVER);
        let server = Client::start(
            command
                .args(arguments)
                .current_dir(project.root().join("below")),
        );
        server
            .initialized()
            .call("shiftwork_status", &json!({"checkpoint": path}))
    };
    std::fs::create_dir(project.root().join(".git")).unwrap();
    assert_refused(&status(&["mcp"], "../job.json"), "outside");
    git(&project, "init -q");
    assert_eq!(status(&["mcp"], "../job.json")["result"], "status");
    assert_eq!(status(&["mcp", "--root", ".."], JOB)["result"], "status");
    assert_refused(&status(&["mcp", "--root", "."], "../job.json"), "outside");
}

#[test]
fn a_ledger_that_cannot_be_written_leaves_the_checkpoint_alone() {
    let project = Project::with_job(&checkpoint(1));
    project.write("job.json.log.jsonl/in-the-way", "");
    let mut server = project.driver();
    assert_eq!(server.clock_in(None)["result"], "brief");
    assert_refused(&server.clock_out("u0"), "log unwritable");
    assert_eq!(
        (project.job(), fs::read_dir(project.root()).unwrap().count()),
        (checkpoint(1), 2)
    );
}

#[test]
fn code_fences_in_a_note_are_stored_so_that_bantamkit_can_read_on() {
    let project = Project::with_job(&checkpoint(2));
    let mut done = finished("u0");
    done["handoff_patch"]["notes"] = "```sh\nmake\n```".into();
    assert_eq!(
        project.driver().call("shiftwork_clock_out", &done)["result"],
        "ok"
    );
    let Some(mut bantamkit) = project.bantamkit() else {
        return;
    };
    assert_eq!(
        bantamkit.clock_in(None)["handoff"]["notes"],
        done["handoff_patch"]["notes"]
    );
}
