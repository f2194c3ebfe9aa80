use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;
use test_support::{PATIENCE, wait_until};

use super::rig::{DRIVER, Project, checkpoint, finished, request};

fn send(address: &str, headers: &str, length: usize, body: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let fixed = "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\nConnection: close";
    let message = format!(
        "POST /mcp HTTP/1.1\r\n{headers}\r\n{fixed}\r\nContent-Length: {length}\r\n\r\n{body}"
    );
    // The server may refuse before it has read everything.
    let _ = stream.write_all(message.as_bytes());
    stream
}

fn status(address: &str, headers: &str, body: &str) -> String {
    let mut start = [0; 12];
    send(address, headers, body.len(), body)
        .read_exact(&mut start)
        .unwrap();
    String::from_utf8_lossy(&start[9..]).into_owned()
}

#[test]
fn only_a_local_client_with_the_token_gets_in_and_none_can_end_the_server() {
    let project = Project::with_job(&checkpoint(2));
    let (mut server, announced) = project.http(None);
    let address = announced["url"]
        .as_str()
        .unwrap()
        .trim_start_matches("http://")
        .trim_end_matches("/mcp");
    let (host, bearer) = (
        format!("Host: {address}"),
        format!(
            "Authorization: Bearer {}",
            announced["token"].as_str().unwrap()
        ),
    );
    let good = format!("{host}\r\n{bearer}");
    let clock_out = |unit| {
        request(
            1,
            "tools/call",
            json!({"name": "shiftwork_clock_out", "arguments": finished(unit)}),
        )
    };
    let first = clock_out("u0");
    for (headers, expected) in [
        (host.clone(), "401"),
        (format!("{good}0"), "401"),
        (format!("Host: other.invalid\r\n{bearer}"), "403"),
        (format!("{good}\r\nOrigin: http://other.invalid"), "403"),
        (format!("{good}\r\nOrigin: http://localhost:1"), "403"),
        (format!("{good}\r\nOrigin: null"), "403"),
    ] {
        assert_eq!(status(address, &headers, &first), expected, "{headers}");
    }
    assert!(status(address, &good, "{not JSON").starts_with('4'));
    assert_eq!(status(address, &good, &" ".repeat((16 << 20) + 1)), "413");
    drop(send(address, &good, first.len(), &first[..50]));
    assert_eq!(project.job(), checkpoint(2));

    assert_eq!(
        status(
            address,
            &format!("{good}\r\nOrigin: http://{address}"),
            &first
        ),
        "200"
    );
    assert_eq!(project.job()["plan"]["cursor"], "u1");

    // The client goes while its clock-out is under way, or not yet begun: all of it happens, or none.
    let second = clock_out("u1");
    drop(send(address, &good, second.len(), &second));
    assert_eq!(
        status(address, &good, &request(2, "tools/list", json!({}))),
        "200"
    );
    let pid = rustix::process::Pid::from_child(&server.process);
    rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    wait_until("the server to stop", || {
        server.process.try_wait().unwrap().is_some()
    });
    assert_eq!(server.process.wait().unwrap().code(), Some(143));
    assert_eq!(
        project.ledger().len(),
        project.job()["history"].as_array().unwrap().len()
    );
    assert_eq!(std::fs::read_dir(project.root()).unwrap().count(), 2);
}

#[test]
fn a_given_token_is_not_printed_and_an_empty_one_is_refused() {
    let project = Project::new();
    assert_eq!(project.http(Some("secret")).1.get("token"), None);
    let output = project
        .command(DRIVER)
        .args(["mcp", "--http", "0"])
        .env("DRIVER_MCP_TOKEN", "")
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(2));
}
