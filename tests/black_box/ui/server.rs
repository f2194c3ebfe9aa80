//! Who the server answers, and what it refuses to do.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::json;
use test_support::PATIENCE;

use super::Served;
use crate::harness::{HONEST, Repo, unit};

/// The whole reply to a request such as `GET /`.
fn send(address: &str, request: &str, headers: &str, body: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let length = body.len();
    let head = format!("{request} HTTP/1.1\r\n{headers}\r\nConnection: close");
    let message = format!("{head}\r\nContent-Length: {length}\r\n\r\n{body}");
    stream.write_all(message.as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn only_the_users_own_browser_gets_in_and_a_broken_job_does_not_end_the_server() {
    let secret = "s3cr3t/9fA7kQ2xLm4Zp8Vw";
    let mut repo = Repo::new();
    repo.env.push(("SERVICE_TOKEN".into(), secret.into()));
    let mut first = unit("-a", &[]);
    first["verify"] = format!("test -n {secret}").into();
    repo.units(json!([first])).agent(HONEST);
    let served = Served::start(&repo, &["--allow-host", "https://Box.example/"]);
    let address = served.url.strip_prefix("http://").unwrap();
    let (address, token) = address.split_once("/?token=").unwrap();
    let port = address.strip_prefix("127.0.0.1:").unwrap();
    let bearer = format!("Authorization: Bearer {token}");
    let own = format!("Host: {address}\r\n{bearer}");

    let drop = json!({"action": "drop", "unit": "-a"}).to_string();
    for (headers, status) in [
        (format!("Host: {address}"), "401"),
        (format!("{own}0"), "401"),
        (format!("Host: other.invalid:{port}\r\n{bearer}"), "403"),
        (format!("{own}\r\nOrigin: http://other.invalid"), "403"),
        (format!("{own}\r\nOrigin: http://127.0.0.1:1"), "403"),
        (format!("{own}\r\nOrigin: null"), "403"),
    ] {
        let requests = ["GET /", "GET /view", "GET /transcript"].map(|it| (it, ""));
        for (request, body) in requests.into_iter().chain([("POST /act", &*drop)]) {
            let reply = send(address, request, &headers, body);
            assert_eq!(&reply[9..12], status, "{request} with {headers}");
        }
    }
    assert_eq!(repo.statuses(), ["todo"]);
    let browser = format!("Host: {address}\r\nAccept: text/html");
    let refusal = send(address, "GET /?token=old", &browser, "");
    assert_eq!(&refusal[9..12], "401");
    assert!(refusal.contains("<code>driver ui</code> printed"));

    for tunnel in [
        "Host: localhost:9000\r\nOrigin: http://localhost:9000",
        "Host: box.example\r\nOrigin: https://box.example",
        &format!("Host: {address}\r\nOrigin: https://box.example"),
    ] {
        let page = send(address, &format!("GET /?token={token}"), tunnel, "");
        assert!(page.contains("Finish the work"), "{tunnel}: {page}");
        assert!(page.contains("content-security-policy: default-src 'none'"));
    }
    let view = || send(address, "GET /view?unit=-a", &own, "");
    assert!(view().contains("test -n [masked]"), "{}", view());

    let command = "driver run job.json --agent-cmd true";
    let unoffered = json!({"action": "run", "command": command}).to_string();
    assert!(send(address, "POST /act", &own, &unoffered).contains("does not offer"));
    assert!(send(address, "POST /act", &own, "{").starts_with("HTTP/1.1 400"));

    let job = repo.read("job.json");
    repo.write("job.json", "{\"job\": ");
    assert!(view().contains("job.json:1:"), "{}", view());
    repo.write("job.json", &job);
    assert!(send(address, "POST /act", &own, &drop).contains("-a is dropped"));
    assert_eq!(repo.statuses(), ["dropped"]);

    repo.driver(&["ui", "--port", port])
        .exits(2)
        .says("choose another port");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_pause_is_shown_while_its_run_lasts_and_a_killed_run_goes_on_with_its_flags() {
    let repo = Repo::new();
    let limited = json!({"status": "rate_limited", "retry_after_seconds": 3000});
    repo.units(json!([unit("a", &[])]))
        .agent(&format!("say '{limited}'"));
    let served = Served::start(&repo, &[]);
    let address = served.url.strip_prefix("http://").unwrap();
    let (address, query) = address.split_once('/').unwrap();
    let host = format!("Host: {address}");
    let page = || send(address, &format!("GET /{query}"), &host, "");
    let report = || repo.driver(&["report", "--format", "json"]).json();

    let run = repo.start(&mut repo.driver_command(&["run", "job.json", "--max-sessions", "7"]));
    test_support::wait_until("the pause", || report()["paused"] != json!([]));
    assert_eq!(report()["paused"][0]["agent"], "command");
    test_support::wait_until("the page says so", || page().contains(": Paused\""));
    assert!(page().contains("is paused until"));

    run.signal(Signal::KILL);
    run.wait();
    assert!(!page().contains("is paused until"));
    assert_eq!(
        report()["needs_you"][0]["command"],
        "driver run job.json --max-sessions 7"
    );
}
