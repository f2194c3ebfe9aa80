//! What a sandbox can reach. Every address here is that of a server of the test's own.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;
use serde_json::json;
use test_support::images;
use test_support::model::{ModelServer, Reply};
use test_support::wait_for;

use super::rig::{Rig, Server, bridge_address, on_bridge, signal};

#[test]
fn only_allowed_hosts_and_ports_are_reached_and_refusals_are_named() {
    let Some(image) = images::busybox() else {
        return;
    };
    let hosts = ["127.0.0.1".to_owned(), bridge_address()];
    let allowed = hosts.each_ref().map(|it| Server::saying(it, "allowed\n"));
    let others = hosts.each_ref().map(|it| Server::saying(it, "other\n"));
    let [local, remote] = allowed.each_ref().map(|it| it.address);
    let [other_local, other_remote] = others.each_ref().map(|it| it.address);
    let rig = Rig::new(json!({"image": image, "network": {"allow": [local, remote]}}));
    let ran = rig.sh(&format!(
        "direct() {{ wget -Y off -qO- http://$1/ || echo no; }}
         proxied() {{ wget -Y on -qO- http://$1/ || echo no; }}
         direct {local}; proxied {remote}; direct {remote}
         for other in {other_local} {other_remote}; do direct $other; proxied $other; done"
    ));
    assert_eq!(
        ran.stdout, "allowed\nallowed\nno\nno\nno\nno\nno\n",
        "{ran:?}"
    );
    for other in others {
        assert!(
            ran.stderr
                .contains(&format!("driver sandbox: refused {}", other.address))
        );
        assert!(other.requests().is_empty());
    }
}

#[test]
fn the_network_is_off_until_it_is_asked_for() {
    let Some(image) = images::busybox() else {
        return;
    };
    let server = Server::saying(&bridge_address(), "reached");
    for (network, expected) in [(json!(null), ""), (json!(true), "reached")] {
        let rig = Rig::new(json!({"image": image, "network": network}));
        let ran = rig.sh(&format!("wget -qO- http://{}/", server.address));
        assert_eq!(ran.stdout, expected, "{ran:?}");
    }
}

#[test]
fn a_published_port_leads_into_a_sandbox_that_has_no_network() {
    let Some(image) = images::busybox() else {
        return;
    };
    let mut rig = Rig::new(json!({"image": image})).unprivileged();
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    rig.spec.publish = Some(address.port());
    let page = "a long page\n".repeat(300_000);
    rig.write("work/index.html", &page);
    let child = rig.start(&format!("exec httpd -f -p {address}"));
    let reply = wait_for("the page", || {
        let (mut stream, mut reply) = (TcpStream::connect(address).ok()?, String::new());
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").ok()?;
        stream.read_to_string(&mut reply).ok()?;
        Some(reply).filter(|reply| !reply.is_empty())
    });
    signal(&child, Signal::TERM);
    rig.finish(child);
    assert!(reply.ends_with(&page));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn claude_code_reaches_its_model_but_no_other_server_or_file() {
    let Some(image) = images::claude_code() else {
        return;
    };
    // On loopback the model is reached by a forwarded port, and elsewhere through the proxy.
    for through_proxy in [false, true] {
        let mut rig = Rig::new(json!({"image": image})).unprivileged();
        let outside = rig.write("outside.txt", "private");
        let other = Server::saying(&bridge_address(), "private");
        let script = format!(
            "(cat {}; wget -Y on -qO- http://{1}/; wget -Y off -qO- http://{1}/; echo tried) >seen",
            outside.display(),
            other.address
        );
        let model = ModelServer::start(move |request| match request.turn() {
            0 => Reply::shell(&script),
            _ => Reply::text("All done"),
        });
        let url = if through_proxy {
            on_bridge(&model.url())
        } else {
            model.url()
        };
        rig.spec.network.allow = vec![url.parse().unwrap()];
        rig.spec.pass_env = model.claude_env().iter().map(|it| it.0.into()).collect();

        let mut command = rig.contain(&["claude", "-p", "--allowedTools", "Bash"]);
        command
            .envs(model.claude_env())
            .env("ANTHROPIC_BASE_URL", url);
        let ran = rig.run(command.stdin(fs::File::open(rig.write("prompt", "Look")).unwrap()));

        assert_eq!(
            (ran.code, ran.stdout.trim()),
            (Some(0), "All done"),
            "{ran:?}"
        );
        assert_eq!(
            fs::read_to_string(rig.path("work/seen")).unwrap(),
            "tried\n"
        );
        assert!(ran.stderr.contains(&format!("refused {}", other.address)));
        assert!(other.requests().is_empty());
    }
}
