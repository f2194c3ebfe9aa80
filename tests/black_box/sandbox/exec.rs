//! `driver exec sandbox`, and how it finds an engine and an image.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use test_support::images::{self, docker};
use test_support::program;

use super::rig::{Rig, Server, containers_with};

fn rig() -> Option<(Rig, String)> {
    let image = images::busybox()?;
    Some((Rig::new(json!({"image": image})), image))
}

fn exec(rig: &Rig, args: &[&str]) -> Command {
    let mut command = rig.driver();
    command.args(["exec", "sandbox"]).args(args);
    command
}

fn result(rig: &Rig, command: &mut Command) -> Value {
    let ran = rig.run(command);
    let mut result: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(result["ok"], ran.code == Some(0));
    assert_eq!(result["ok"], result["fix"].is_null(), "{result}");
    result["progress"] = ran.stderr.into();
    result
}

#[track_caller]
fn assert_says(result: &Value, key: &str, text: &str) {
    let said = result[key].as_str().unwrap_or_default();
    assert!(said.contains(text), "no {text:?} in `{key}` of {result:#}");
}

#[test]
fn the_result_has_the_output_and_the_folder_has_the_work() {
    let Some((rig, image)) = rig() else { return };
    let script = "pwd; echo $A$B >made; echo note >&2";
    let args = [
        script,
        "--image",
        &image,
        "--workdir",
        "work",
        "-e",
        "A",
        "-e",
        "B=b",
    ];
    assert_eq!(
        result(&rig, exec(&rig, &args).env("A", "a")),
        json!({"ok": true, "timed_out": false, "attempts": 1, "exit_code": 0, "stdout": "/work\n",
               "stderr": "note\n", "truncated": false, "sandboxed": true, "image": image,
               "network": false, "progress": ""})
    );
    assert_eq!(fs::read_to_string(rig.path("work/made")).unwrap(), "ab\n");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_command_that_times_out_is_removed_and_not_run_again() {
    let Some((rig, image)) = rig() else { return };
    let script = "hostname | tee -a runs; exec sleep 300";
    let args = [
        script,
        "--image",
        &image,
        "--workdir",
        "work",
        "--timeout",
        "2",
    ];
    let result = result(&rig, &mut exec(&rig, &args));
    assert_says(&result, "reason", "time limit of 2s");
    let runs = fs::read_to_string(rig.path("work/runs")).unwrap();
    assert_eq!(
        (&result["timed_out"], &result["stdout"]),
        (&json!(true), &json!(runs))
    );
    assert_eq!(runs.lines().count(), 1);
    assert!(containers_with(&format!("id={}", runs.trim())).is_empty());
}

#[test]
fn the_engine_is_chosen_as_docker_chooses_it_and_there_is_no_other_way_to_run() {
    let Some((rig, image)) = rig() else { return };
    let config = rig.path("home/.docker").display().to_string();
    let nowhere = format!("unix://{}", rig.path("no.sock").display());
    for (name, host) in [("real", images::engine().unwrap()), ("stopped", &nowhere)] {
        let endpoint = format!("host={host}");
        docker(&[
            "--config", &config, "context", "create", name, "--docker", &endpoint,
        ]);
    }
    rig.write(
        "home/.docker/config.json",
        r#"{"currentContext": "stopped"}"#,
    );
    let run = |variables: &[(&str, &str)]| {
        let mut command = exec(&rig, &["touch ran", "--image", &image, "--workdir", "work"]);
        result(
            &rig,
            command.env_remove("DOCKER_HOST").envs(variables.to_vec()),
        )
    };

    assert_says(
        &run(&[]),
        "reason",
        &format!("No Docker engine answers at {nowhere}"),
    );
    assert_says(
        &run(&[("DOCKER_CONTEXT", "typo")]),
        "reason",
        "\"typo\" does not exist",
    );
    let both = [("DOCKER_CONTEXT", "real"), ("DOCKER_HOST", &nowhere)];
    assert_says(&run(&both), "fix", "Start Docker");
    assert!(!rig.path("ran").exists() && !rig.path("work/ran").exists());
    assert_eq!(run(&both[..1])["ok"], true);
    assert!(rig.path("work/ran").exists());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_dockerfile_is_built_again_only_when_its_content_changes() {
    let Some((rig, image)) = rig() else { return };
    let label = format!("test={}", rig.spec.owner);
    rig.write(
        "app/Dockerfile",
        &format!("FROM {image}\nCOPY . /app\nLABEL {label}\n"),
    );
    rig.write("app/.dockerignore", "*.log\nDockerfile\n");
    let run = |file: &str, text: &str| {
        rig.write(file, text);
        let args = ["--dockerfile", "app/Dockerfile", "ls -A /app; cat /app/a"];
        result(&rig, &mut exec(&rig, &args))
    };

    let first = run("app/a", "one");
    assert_says(&first, "progress", "COPY . /app");
    let cached = run("app/ignored.log", "noise");
    let changed = run("app/a", "two");
    let broken = run("app/Dockerfile", &format!("FROM {image}\nCOPY absent /\n"));
    docker(&[
        "image",
        "prune",
        "--all",
        "--force",
        "--filter",
        &format!("label={label}"),
    ]);

    assert_eq!([&first["stdout"], &cached["stdout"]], ["a\none"; 2]);
    assert_eq!([&cached["progress"], &changed["stdout"]], ["", "a\ntwo"]);
    assert_says(&broken, "reason", "app/Dockerfile did not build");
    assert_says(&broken, "error", "COPY absent");
}

/// A registry that has `tool:latest` for the user `me`. It is busy the first time it is asked.
fn registry(rig: &Rig) -> Server {
    fs::create_dir(rig.path("bin")).unwrap();
    fs::copy(program("busybox").unwrap(), rig.path("bin/sh")).unwrap();
    rig.write("bin/unique", &rig.spec.owner);
    let tar = Command::new("tar")
        .args(["-c", "bin"])
        .current_dir(rig.path(""))
        .output();
    let layer = tar.unwrap().stdout;
    let digest = |bytes: &[u8]| format!("sha256:{:x}", Sha256::digest(bytes));
    let architecture = docker(&["version", "-f", "{{.Server.Arch}}"]);
    let config = json!({"architecture": architecture, "os": "linux", "config": {},
                        "rootfs": {"type": "layers", "diff_ids": [digest(&layer)]}});
    let config = config.to_string().into_bytes();
    let blob = |kind: &str, bytes: &[u8]| {
        json!({"mediaType": format!("application/vnd.oci.image.{kind}"),
               "size": bytes.len(), "digest": digest(bytes)})
    };
    let kind = "application/vnd.oci.image.manifest.v1+json";
    let manifest = json!({"schemaVersion": 2, "mediaType": kind,
        "config": blob("config.v1+json", &config), "layers": [blob("layer.v1.tar", &layer)]});
    let manifest = manifest.to_string().into_bytes();
    let files = [manifest, config, layer].map(|bytes| (digest(&bytes), bytes));

    let asked_before = AtomicBool::new(false);
    Server::start("127.0.0.1", move |head| {
        let path = head.split(' ').nth(1).unwrap_or_default();
        let path = path.replace("tool/manifests/latest", &files[0].0);
        let error = |status: &str, code: &str| {
            let body = json!({"errors": [{"code": code, "message": code.to_lowercase().replace('_', " ")}]});
            let head = format!("{status}\r\nContent-Type: application/json");
            (head, body.to_string().into_bytes())
        };
        if !head.contains("Basic bWU6cHc=") {
            return error(
                "401 No\r\nWWW-Authenticate: Basic realm=\"test\"",
                "UNAUTHORIZED",
            );
        }
        match files.iter().find(|(digest, _)| path.ends_with(digest)) {
            None => error("404 No", "MANIFEST_UNKNOWN"),
            Some(_) if head.starts_with("GET") && !asked_before.swap(true, Ordering::SeqCst) => {
                error("503 Busy", "UNAVAILABLE")
            }
            Some((digest, bytes)) => {
                let headers = format!("Content-Type: {kind}\r\nDocker-Content-Digest: {digest}");
                (format!("200 OK\r\n{headers}"), bytes.clone())
            }
        }
    })
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_missing_image_is_pulled_with_the_users_login_and_only_passing_faults_are_retried() {
    let Some((rig, _)) = rig() else { return };
    let registry = registry(&rig);
    let run = |name: &str| {
        let image = format!("{}/{name}", registry.address);
        result(&rig, &mut exec(&rig, &["echo pulled", "--image", &image]))
    };

    let anonymous = run("tool");
    assert_says(&anonymous, "fix", "docker login");
    let login = json!({"auths": {registry.address.to_string(): {"auth": "bWU6cHc="}}});
    rig.write("home/.docker/config.json", &login.to_string());
    let unknown = run("tool:absent");
    assert_says(&unknown, "reason", "its registry does not have it.");
    assert_eq!([&anonymous["attempts"], &unknown["attempts"]], [1, 1]);

    let pulled = run("tool");
    assert_says(&pulled, "stdout", "pulled");
    let requests = registry.requests().len();
    let again = run("tool");
    docker(&["rmi", &format!("{}/tool", registry.address)]);
    assert_says(&pulled, "progress", "pulling the image");
    assert_eq!([&pulled["attempts"], &again["attempts"]], [2, 1]);
    assert_eq!(registry.requests().len(), requests);
}

#[test]
fn a_bad_call_is_refused_with_its_cause() {
    let Some((rig, image)) = rig() else { return };
    for (args, cause) in [
        (
            ["--image", "../containers/x", "true"],
            "not the name of an image",
        ),
        (["--allow", "a b", "true"], "\"a b\""),
        (["--workdir", "absent", "true"], "absent is not a folder"),
        (["--memory", "1k", "true"], "at least 6m"),
        (["--dockerfile", "absent", "true"], "absent: No such file"),
        (["--image", &image, " "], "is empty"),
    ] {
        let mut command = exec(&rig, &args);
        if !["--image", "--dockerfile"].contains(&args[0]) {
            command.args(["--image", &image]);
        }
        let result = result(&rig, &mut command);
        assert_says(&result, "kind", "bad_call");
        assert_says(&result, "reason", cause);
    }
}
