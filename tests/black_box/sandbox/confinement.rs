//! What a contained command sees, and how it ends.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use rustix::process::Signal;
use sandbox::{Engine, Mount};
use serde_json::json;
use test_support::images::{self, docker};

use super::rig::{Rig, signal};

#[test]
fn an_image_with_only_sh_gets_input_output_and_status_through() {
    let Some(image) = images::only_sh() else {
        return;
    };
    let rig = Rig::new(json!({"image": image})).unprivileged();
    // It holds the keys that detach a terminal from a container.
    let input = "Zoë \x10\x11 line\n".repeat(20_000);
    let mut command = rig.contain(&["sh", "-c", "cat; echo >/tmp/a >~/a; echo oops >&2; exit 7"]);
    let ran = rig.run(command.stdin(fs::File::open(rig.write("input", &input)).unwrap()));
    assert_eq!((ran.code, &*ran.stderr), (Some(7), "oops\n"));
    assert!(ran.stdout == input && ran.fault.is_null());
}

#[test]
fn a_command_has_its_files_and_named_variables_and_no_privilege() {
    let Some(image) = images::busybox() else {
        return;
    };
    let mut rig = Rig::new(json!({"image": image, "env": ["NAMED", "UNSET"]})).unprivileged();
    let outside = rig.write("outside.txt", "private");
    let reference = rig.write("reference/a.txt", "to read");
    let mount = Mount::read_only(rig.path("reference")).at("/reference");
    rig.spec.mounts.push(mount);
    let script = format!(
        "cat /reference/a.txt; echo
         echo changed >/reference/a.txt || echo read-only
         cat {} || echo unseen
         echo $NAMED ${{UNSET-unset}} ${{UNNAMED-unset}}
         awk '/^(CapBnd|NoNewPrivs)/ {{ print $2 }}' /proc/self/status
         ls /sys/class/net | grep -x -e lo -e 'eth.*'
         test $$ != 1 && echo under an init
         mkdir -p deep/er && touch deep/er/file",
        outside.display()
    );
    let mut command = rig.contain(&["sh", "-c", &script]);
    let ran = rig.run(command.env("NAMED", "s3cret").env("UNNAMED", "leak"));
    assert_eq!(
        ran.stdout,
        "to read\nread-only\nunseen\ns3cret unset unset\n0000000000000000\n1\nlo\nunder an init\n"
    );
    assert_eq!(fs::read_to_string(reference).unwrap(), "to read");
    assert_eq!(
        rig.path("work/deep/er/file").metadata().unwrap().uid(),
        rig.uid()
    );
    assert!(
        !fs::read_to_string(rig.path("spec.json"))
            .unwrap()
            .contains("s3cret")
    );
}

#[test]
fn a_user_whom_the_image_does_not_know_has_a_home_git_and_warm_caches() {
    let Some(image) = images::git() else { return };
    let [home, target] = ["home", "target"].map(|it| format!("test-{}-{it}", std::process::id()));
    let caches = json!({&home: "~/.cache/tool", &target: "build/target"});
    let rig = Rig::new(json!({"image": image, "caches": caches})).unprivileged();
    let first = rig.sh("set -e; whoami >/dev/null; touch ~/.cache/other
         git config --global user.email a@example.com; git config --global user.name A
         git init -q; git commit -q --allow-empty -m made; git log --format=%s
         echo one >~/.cache/tool/a; echo two >build/target/b");
    let second = rig.sh("cat ~/.cache/tool/a build/target/b; ls ~/.cache");
    for name in [home, target] {
        docker(&[
            "volume",
            "rm",
            &format!("driver-cache-{}-{name}", rig.uid()),
        ]);
    }
    assert_eq!(
        (first.code, &*first.stdout),
        (Some(0), "made\n"),
        "{first:?}"
    );
    assert_eq!(second.stdout, "one\ntwo\ntool\n");
    assert_eq!(rig.path("work/build").metadata().unwrap().uid(), rig.uid());
}

#[test]
fn a_link_in_the_place_of_a_cache_is_not_followed() {
    let Some(image) = images::busybox() else {
        return;
    };
    let rig = Rig::new(json!({"image": image, "caches": {"unused": "build/target"}}));
    fs::create_dir(rig.path("outside")).unwrap();
    symlink(rig.path("outside"), rig.path("work/build")).unwrap();
    let ran = rig.sh("true");
    assert!(ran.stderr.contains("needs a folder at"), "{ran:?}");
    assert!(!rig.path("outside/target").exists());
}

#[test]
fn a_missing_program_image_or_engine_has_its_own_reason() {
    let Some(image) = images::busybox() else {
        return;
    };
    let mut rig = Rig::new(json!({"image": image}));
    let no_program = rig.run(&mut rig.contain(&["claude"]));
    assert!(
        rig.sh("claude").fault.is_null(),
        "a shell's 127 is no fault of the sandbox"
    );
    let nowhere = format!("unix://{}", rig.path("no.sock").display());
    let no_engine = rig.run(rig.contain(&["touch", "ran"]).env("DOCKER_HOST", nowhere));
    rig.spec.image = "driver-test-absent".into();
    let no_image = rig.sh("touch ran");

    for (ran, code, reason) in [
        (no_program, 127, "no program `claude`"),
        (no_engine, 125, "No Docker engine answers at unix://"),
        (no_image, 125, "driver-test-absent is not on the engine"),
    ] {
        assert_eq!(
            (ran.code, &ran.fault["kind"]),
            (Some(code), &json!("unavailable"))
        );
        assert!(
            ran.fault["reason"].as_str().unwrap().contains(reason),
            "{ran:?}"
        );
        assert!(ran.fault["fix"].is_string());
    }
    assert!(!rig.path("ran").exists() && !rig.path("work/ran").exists());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn sigterm_is_passed_on_and_a_deaf_command_is_removed_all_the_same() {
    let Some(image) = images::busybox() else {
        return;
    };
    let rig = Rig::new(json!({"image": image, "cpus": 0.5}));
    let child = rig.start("trap 'echo asked' TERM; echo ready; while :; do sleep 0.1; done");
    rig.wait_for_output("ready");
    let limits = "{{.HostConfig.Memory}} {{.HostConfig.NanoCpus}} {{.HostConfig.PidsLimit}}";
    let limits = docker(&["inspect", "-f", limits, &rig.containers()[0]]);
    assert_eq!(limits, "4294967296 500000000 2048");
    signal(&child, Signal::TERM);
    let ran = rig.finish(child);
    assert_eq!((ran.code, &*ran.stdout), (Some(143), "ready\nasked\n"));
    assert!(ran.fault.is_null());
}

#[tokio::test]
async fn what_a_killed_command_left_is_removed_unless_its_task_lives() {
    let Some(image) = images::busybox() else {
        return;
    };
    let rig = Rig::new(json!({"image": image}));
    let mut child = rig.start("echo ready; sleep 300");
    rig.wait_for_output("ready");
    child.kill().unwrap();
    child.wait().unwrap();

    let (engine, owner) = (Engine::connect().await.unwrap(), &rig.spec.owner);
    let another = format!("{owner}2");
    assert_eq!(engine.remove_containers(&another, |_| false).await, Ok(0));
    assert_eq!(
        engine.remove_containers(owner, |it| it == "task").await,
        Ok(0)
    );
    assert_eq!(engine.remove_containers(owner, |_| false).await, Ok(1));
    assert!(rig.containers().is_empty());
}
