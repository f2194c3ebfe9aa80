//! A store that either side writes is read by the other, against the real bantamkit.

use std::process::Stdio;

use serde_json::{Value, json};

use super::{driver, passed, ran, serve, text};
use crate::mcp::rig::{Client, Project};

const INDEX: &str = ".bantamkit/memory/index.md";

fn bantamkit(project: &Project) -> Option<Client> {
    Some(Client::start(&mut project.bantamkit_command()?).initialized())
}

fn fact(name: &str, description: &str) -> Value {
    json!({"type": "project", "name": name, "description": description, "body": " Text\n---\nmore: é \n"})
}

/// Facts that YAML can get wrong, and saves that are refused.
fn saves() -> Vec<Value> {
    let mut linked = fact("Linked Fact", "deploy: which port 'staging' uses # really");
    (linked["links"], linked["outcome"], linked["status"]) = (
        json!(["Some_Other", "no", "a\nb"]),
        json!("error"),
        json!("done"),
    );
    vec![
        linked.clone(),
        fact("2026-01-01", "null"),
        fact("on-off", "部署前必须备份 😀 \u{ffff}"),
        fact("long-one", &"folded words, [and] {more} ".repeat(9)),
        fact("long-one", "- replaced"),
        fact("linked-fact-port", "deploy which port staging uses really"),
        linked,
        fact("-bad", "name"),
        fact("two-lines", "a\nb"),
        json!({"type": "user", "name": "x", "description": "y", "body": "", "outcome": "error"}),
    ]
}

/// Saves until the index is full, then compacts. Gives the start of each reply.
fn fill_and_compact(client: &mut Client) -> Vec<String> {
    let large = (0..9).map(|n| fact(&format!("large{n}"), &n.to_string().repeat(3000)));
    let mut replies: Vec<String> = saves()
        .into_iter()
        .chain(large)
        .map(|it| text(client, "memory_save", &it))
        .collect();
    for query in ["linked-fact", "2026-01-01", "on-off", "long-one"] {
        text(client, "memory_recall", &json!({"query": query}));
    }
    replies.extend([(); 2].map(|()| text(client, "memory_compact", &json!({}))));
    let start = |reply: &String| {
        let words = if reply.starts_with("error:") { 1 } else { 2 };
        reply
            .split_whitespace()
            .take(words)
            .collect::<Vec<_>>()
            .join(" ")
            .replace(':', "")
    };
    replies.iter().map(start).collect()
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn stores_are_shared_with_bantamkit() {
    let projects = [Project::new(), Project::new()];
    let [Some(mut first), Some(mut second)] = projects.each_ref().map(bantamkit) else {
        return;
    };
    let [mut ours, mut ours_on_theirs] = projects.each_ref().map(|it| serve(it, "memory"));

    let replies = fill_and_compact(&mut ours);
    assert_eq!(replies, fill_and_compact(&mut second));
    for expected in [
        "saved 'linked-fact'",
        "similar memory",
        "error",
        "nothing archived",
    ] {
        assert!(replies.iter().any(|it| it == expected), "{replies:?}");
    }
    assert_eq!(projects[0].read(INDEX), projects[1].read(INDEX));
    assert_eq!(projects[0].read(".bantamkit/.gitignore"), "*\n");

    let names: Vec<String> = projects[0]
        .read(INDEX)
        .lines()
        .map(|line| line[4..].split(']').next().unwrap().to_owned())
        .collect();
    assert!(names.len() >= 6, "{names:?}");
    for name in names {
        let clients = [&mut ours, &mut first, &mut ours_on_theirs, &mut second];
        let replies = clients.map(|client| text(client, "memory_recall", &json!({"query": name})));
        assert!(
            replies[0].starts_with(&format!("[project] [{name}]")),
            "{}",
            replies[0]
        );
        assert!(replies.iter().all(|it| *it == replies[0]), "{replies:#?}");
    }
}

#[test]
fn processes_that_save_at_once_lose_nothing() {
    let project = Project::new();
    let save = |name: &str, description: &str| {
        driver(&project, &["memory", "save", name, description, "Сервер"])
    };
    let writers: Vec<_> = (0..12)
        .map(|n| {
            save(&format!("n{n}"), &format!("d{n}"))
                .stdout(Stdio::null())
                .spawn()
                .unwrap()
        })
        .collect();
    assert!(
        writers
            .into_iter()
            .all(|mut it| it.wait().unwrap().success())
    );
    assert_eq!(project.read(INDEX).lines().count(), 12);
    assert_eq!(
        passed(&mut driver(
            &project,
            &["memory", "recall", "сервер", "-k", "9"]
        ))
        .matches("[project]")
        .count(),
        5
    );
    assert_eq!(ran(&mut save("n1-d1", "d1")).0, 2);
    let memory = |arguments: &[&str]| driver(&project, &[&["memory"], arguments].concat());
    passed(&mut memory(&["forget", "n1"]));
    assert_eq!(ran(&mut memory(&["forget", "n1"])).0, 2);
    assert_eq!(passed(&mut memory(&["list"])).lines().count(), 11);
}
