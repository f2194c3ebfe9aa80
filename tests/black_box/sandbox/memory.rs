//! A contained command that runs out of memory.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{Sender, channel};
use std::thread;

use serde_json::json;
use test_support::{images, missing};

use super::rig::Rig;

const HOG: &str = "dd if=/dev/zero of=/dev/null bs=200M count=1";

#[test]
#[ignore = "slow: run by tests/run --all"]
fn running_out_of_memory_has_its_own_reason() {
    let Some(image) = images::busybox() else {
        return;
    };
    let rig = Rig::new(json!({"image": image, "memory": "32m"}));
    let ran = rig.sh(HOG);
    assert_eq!(
        (ran.code, &ran.fault["kind"]),
        (Some(137), &json!("out_of_memory"))
    );
    assert!(ran.stderr.contains("32 MiB") && ran.stderr.contains("`memory`"));
    // The same status for another cause is the program's own affair.
    assert!(rig.sh("kill -9 $$").fault.is_null());
}

/// Passes the engine's answers on, but for `OOMKilled`, and tells of each that it has blanked.
fn pass_on_without_the_flag(mut engine: UnixStream, mut client: UnixStream, seen: &Sender<()>) {
    const KEY: &[u8] = br#""OOMKilled":"#;
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = engine.read(&mut buffer) {
        let answer = &mut buffer[..length];
        if let Some(at) = answer.windows(KEY.len()).position(|word| word == KEY) {
            let value = &mut answer[at + KEY.len()..];
            if value.starts_with(b"true") {
                value[..4].copy_from_slice(b"null");
            }
            seen.send(()).ok();
        }
        if client.write_all(answer).is_err() {
            break;
        }
    }
    client.shutdown(Shutdown::Both).ok();
}

/// The engine misses the flag only now and then, when the kernel's notice comes after the exit.
#[test]
fn it_has_that_reason_when_the_engine_misses_the_flag() {
    let Some(image) = images::busybox() else {
        return;
    };
    let socket = images::engine().unwrap().strip_prefix("unix://");
    let Some(socket) = socket.or_else(|| missing("an engine on a Unix socket")) else {
        return;
    };
    let rig = Rig::new(json!({"image": image, "memory": "32m"}));
    let (relay, (seen, flags)) = (rig.path("engine.sock"), channel());
    let listener = UnixListener::bind(&relay).unwrap();
    thread::spawn(move || {
        for mut client in listener.incoming().map_while(Result::ok) {
            let (mut engine, seen) = (UnixStream::connect(socket).unwrap(), seen.clone());
            let (from, to) = (engine.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || pass_on_without_the_flag(from, to, &seen));
            thread::spawn(move || {
                io::copy(&mut client, &mut engine).ok();
                engine.shutdown(Shutdown::Write).ok();
            });
        }
    });
    let mut hog = rig.contain(&["sh", "-c", HOG]);
    let ran = rig.run(hog.env("DOCKER_HOST", format!("unix://{}", relay.display())));
    assert!(flags.try_recv().is_ok(), "no flag came by: {ran:?}");
    assert_eq!(ran.fault["kind"], "out_of_memory", "{ran:?}");
}
