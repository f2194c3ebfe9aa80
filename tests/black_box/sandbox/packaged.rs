//! The image that the project's Dockerfile makes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use test_support::images::{self, Recipe, docker};
use test_support::model::{ModelServer, Reply};
use test_support::{project_root, wait_until};

use super::rig::{DRIVER, STRANGER, Server, bridge_address, on_bridge};

/// Stands in for a compilation, which would take longer than all the tests together.
const CARGO: &str = r#"#!/bin/sh
set -e
test "$*" = "build --release --locked --features temporal --bin driver"
ls Cargo.lock driver/src/main.rs assets/schemas
test ! -e target && test ! -e .git
mkdir -p target/release && cp /prebuilt target/release/driver
"#;

pub fn build(target: &str) -> Option<String> {
    images::engine()?;
    let base = format!("BASE_IMAGE={}", images::debian()?);
    let builder = Recipe::busybox()?.script("/bin/cargo", CARGO);
    let builder = builder
        .program("/prebuilt", Path::new(DRIVER))
        .build("builder")?;
    let builder = format!("BUILDER_IMAGE={builder}");
    // Builds that ran side by side would not share their layers.
    let _turn = images::take_turn("packaged");
    let arguments = [
        "--build-arg",
        &base,
        "--build-arg",
        &builder,
        "--target",
        target,
    ];
    let context = project_root().to_str().unwrap();
    Some(docker(
        &[&["build", "--quiet", context], &arguments[..]].concat(),
    ))
}

/// A repository with one commit. It belongs to a stranger where the test may give it away.
struct Checkout(TempDir);

impl Checkout {
    fn new(job: &Value) -> Self {
        let checkout = Self(tempfile::tempdir().unwrap());
        fs::write(checkout.0.path().join("job.json"), job.to_string()).unwrap();
        checkout.sh(&format!(
            "git init -q && git config user.name A && git config user.email a@example.com
             git commit -q --allow-empty -m start
             test $(id -u) != 0 || chown -R {STRANGER}:{STRANGER} ."
        ));
        checkout
    }

    fn of_units(units: Value) -> Self {
        Self::new(&json!({"job": {"id": "packaged", "goal": "Work"}, "plan": {"units": units}}))
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(self.0.path());
        command.env_clear().env("PATH", test_support::sealed_path());
        let output = command
            .env("SUDO_UID", STRANGER.to_string())
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn owner(&self) -> u32 {
        self.0.path().metadata().unwrap().uid()
    }

    /// Starts `driver run job.json` in `image`.
    fn start(&self, image: &str, options: &[&str]) -> Container {
        let mount = format!("{}:/repo", self.0.path().display());
        let run = ["run", "--detach", "-v", &mount];
        Container(docker(
            &[&run, options, &[image, "run", "job.json"]].concat(),
        ))
    }

    fn has(&self, name: &str) -> bool {
        self.0.path().join(name).exists()
    }
}

struct Container(String);

impl Container {
    #[track_caller]
    fn exits(self, code: &str) {
        let state =
            |key: &str| docker(&["inspect", "-f", &format!("{{{{.State.{key}}}}}"), &self.0]);
        wait_until("the container to end", || state("Running") == "false");
        assert_eq!(state("ExitCode"), code);
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{:#?}",
                Command::new("docker").args(["logs", &self.0]).output()
            );
        }
        let mut remove = Command::new("docker");
        let _ = remove
            .args(["rm", "-fv", &self.0])
            .stdout(Stdio::null())
            .status();
    }
}

fn socket_mount() -> String {
    let socket = images::engine().unwrap().trim_start_matches("unix://");
    format!("--volume={socket}:/var/run/docker.sock")
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_example_runs_as_the_owner_of_the_repository() {
    let Some(image) = build("runner") else { return };
    let job = fs::read(project_root().join("examples/container/job.json")).unwrap();
    let job = serde_json::from_slice(&job).unwrap();
    for give_user in [false, true] {
        let checkout = Checkout::new(&job);
        let owner = checkout.owner();
        let user = format!("--user={owner}");
        checkout
            .start(&image, &[&*user][..give_user.into()])
            .exits("0");
        assert_eq!(
            checkout.sh("git show HEAD:NOTICE"),
            format!("Written by uid {owner}\n")
        );
        assert_eq!(checkout.sh(&format!("find . ! -uid {owner}")), "");
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn no_way_into_the_image_is_root_and_no_unit_can_become_it() {
    let Some(image) = build("runner") else { return };
    let user = docker(&["inspect", "-f", "{{.Config.User}}", &image]);
    assert_eq!(user, "65532:65532");
    let bypassed = docker(&["run", "--rm", "--entrypoint=id", &image, "-u"]);
    assert_eq!(bypassed, "65532");

    let checkout = Checkout::of_units(json!([{
        "id": "look", "verify": "test -s seen",
        "run": "echo $LD_LIBRARY_PATH $DRIVER_EXPORTS $(grep NoNewPrivs /proc/self/status) >seen
                test ! -x /usr/local/libexec/driver-setpriv",
    }]));
    let restricted = "--security-opt=no-new-privileges";
    checkout.start(&image, &[restricted]).exits("2");
    let variable = "--env=LD_LIBRARY_PATH=/it's";
    checkout.start(&image, &[variable]).exits("0");
    assert_eq!(checkout.sh("git show HEAD:seen"), "/it's NoNewPrivs: 1\n");
    let owner = format!("--user={}", checkout.owner());
    let options = [restricted, "--cap-drop=ALL", &owner];
    checkout.start(&image, &options).exits("0");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_stopped_or_killed_container_is_resumed_by_the_next() {
    let Some(image) = build("runner") else { return };
    for (end, code) in [("stop", "143"), ("kill", "137")] {
        let checkout = Checkout::of_units(json!([
            {"id": "first", "run": "echo ran >>/repo/runs; touch a", "verify": "test -f a"},
            {"id": "second", "depends_on": ["first"], "verify": "test -f b",
             "run": "test -f /repo/waiting && exec touch b; touch /repo/waiting; sleep 300"},
        ]));
        // The units leave their marks in the checkout.
        checkout.sh(r#"echo '{"confine": false}' > driver.json"#);
        let container = checkout.start(&image, &[]);
        wait_until("the second unit", || checkout.has("waiting"));
        let status = "awk '/^(Name|Uid|CapBnd|NoNewPrivs)/ { print $2 }' /proc/1/status";
        assert_eq!(
            docker(&["exec", &container.0, "sh", "-c", status]),
            format!("tini\n{}\n0000000000000000\n1", checkout.owner())
        );
        assert_eq!(docker(&["exec", &container.0, "id", "-u"]), "65532");
        docker(&[
            "exec",
            &container.0,
            "driver-entrypoint",
            "status",
            "job.json",
        ]);
        docker(&[end, &container.0]);
        container.exits(code);

        checkout.start(&image, &[]).exits("0");
        assert_eq!(
            checkout.sh("git ls-tree --name-only HEAD; cat runs"),
            "a\nb\nran\n"
        );
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn sandboxes_start_from_inside_it_and_two_runners_leave_each_other_alone() {
    let (Some(image), Some(busybox)) = (build("runner"), images::busybox()) else {
        return;
    };
    let [allowed, other] = ["allowed", "other"].map(|it| Server::saying(&bridge_address(), it));
    let (to_allowed, to_other) = (allowed.address, other.address);
    let job = |command: String| {
        Checkout::of_units(json!([{
            "id": "fetch", "run": command,
            "verify": "test $(cat page) = allowed && test ! -e /var/run/docker.sock",
            "sandbox": {"image": busybox, "network": {"allow": [to_allowed]}},
        }]))
    };
    // Both are `/repo/job.json` to their drivers. The first waits until the second has finished.
    let fetch = format!("wget -qO page {to_allowed}/; wget -qO- {to_other}/ >>page; true");
    let first = job(format!(
        "until wget -qO- {to_allowed}/wait && test -f go; do sleep 1; done; {fetch}"
    ));
    let second = job(fetch);
    let waiting = first.start(&image, &[&socket_mount()]);
    wait_until("the first sandbox", || !allowed.requests().is_empty());
    second.start(&image, &[&socket_mount()]).exits("0");

    let release = "for work in $(find /var/lib/driver -name .git); do touch $work/../go; done";
    docker(&[
        "exec",
        "--user",
        &first.owner().to_string(),
        &waiting.0,
        "sh",
        "-c",
        release,
    ]);
    waiting.exits("0");
    for checkout in [first, second] {
        assert_eq!(checkout.sh("git show HEAD:page"), "allowed");
        assert_eq!(
            checkout.sh("grep -c '\"duration_ms\"' job*.log.jsonl"),
            "1\n"
        );
    }
    assert!(other.requests().is_empty());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_full_image_has_claude_code_write_a_page_and_chromium_prove_it() {
    let Some(image) = build("full") else { return };
    let user = docker(&["inspect", "-f", "{{.Config.User}}", &image]);
    assert_eq!(user, "65532:65532");
    let model = ModelServer::start(|request| match request.turn() {
        0 => Reply::shell(
            "echo '<h1></h1><script>document.querySelector(`h1`).append(6*7)</script>' >index.html",
        ),
        _ => Reply::Answer(json!({"status": "done", "summary": "Wrote the page"})),
    });
    let serve = r#"perl -MIO::Socket::INET -e '
        $server = IO::Socket::INET->new(Listen => 9, LocalAddr => "127.0.0.1:$ENV{PORT}");
        while ($client = $server->accept) {
            next if fork;
            1 while <$client> =~ /\S/;
            print $client "HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n", `cat index.html`;
            shutdown $client, 2;
            exit;
        }'"#;
    let checkout = Checkout::of_units(json!([{
        "id": "page", "brief": "Write the page.",
        "verify_browser": {"serve": serve, "actions": [{"goto": "/"}, {"expect": ["h1", "42"]}]},
    }]));
    let mut variables = model.claude_env();
    variables.push(("ANTHROPIC_BASE_URL", on_bridge(&model.url())));
    let options: Vec<_> = (variables.iter())
        .map(|(name, value)| format!("--env={name}={value}"))
        .collect();
    let options: Vec<_> = options.iter().map(String::as_str).collect();
    checkout.start(&image, &options).exits("0");
    assert!(checkout.sh("git show HEAD:index.html").contains("6*7"));
}
