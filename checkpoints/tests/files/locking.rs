use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, SystemTime};

use shiftwork_checkpoints::job::Status;
use shiftwork_checkpoints::{Error, JobFile};

use crate::{Scratch, complete};

fn dead_pid() -> u32 {
    let mut child = Command::new("true").spawn().unwrap();
    child.wait().unwrap();
    child.id()
}

#[test]
fn sixteen_writers_lose_nothing_even_behind_a_dead_lock() {
    let scratch = Scratch::json(&complete());
    let dead = dead_pid();
    fs::write(
        scratch.folder.path().join("job.json.lock"),
        format!("{dead}\n"),
    )
    .unwrap();
    fs::write(
        scratch
            .folder
            .path()
            .join(format!("job.json.{dead}.0123abcd.tmp")),
        "{",
    )
    .unwrap();
    thread::scope(|scope| {
        for writer in 0..16 {
            let file = JobFile::new(scratch.file.source_path());
            scope.spawn(move || {
                for round in 0..4 {
                    let written = file.update(|_, editor| {
                        editor.add_do_not(&format!("{writer} {round}"));
                        Ok::<_, Error>(())
                    });
                    written.unwrap();
                }
            });
        }
    });
    assert_eq!(scratch.reload().job().handoff.do_not.len(), 64);
    assert_eq!(scratch.names(), ["job.json"]);
}

#[test]
fn the_lock_names_its_owner() {
    let scratch = Scratch::json(&complete());
    let read_lock = |_: &_, _: &mut _| {
        Ok::<_, Error>(fs::read_to_string(
            scratch.folder.path().join("job.json.lock"),
        ))
    };
    assert_eq!(
        scratch.file.update(read_lock).unwrap().0.unwrap(),
        format!("{}\n", std::process::id())
    );
}

#[test]
fn a_living_owner_is_waited_for_until_it_dies() {
    let scratch = Scratch::json(&complete());
    let mut owner = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    fs::write(
        scratch.folder.path().join("job.json.lock"),
        format!("{}\n", owner.id()),
    )
    .unwrap();
    let killed = AtomicBool::new(false);
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            scratch
                .file
                .update(|_, _| Ok::<_, Error>(killed.load(Ordering::SeqCst)))
        });
        thread::sleep(Duration::from_millis(100));
        killed.store(true, Ordering::SeqCst);
        owner.kill().unwrap();
        assert!(writer.join().unwrap().unwrap().0);
    });
    owner.wait().unwrap();
}

#[test]
fn an_old_lock_is_taken_over_whatever_it_holds() {
    for content in ["", "1\n", "not a pid"] {
        let scratch = Scratch::json(&complete());
        let lock = scratch.folder.path().join("job.json.lock");
        fs::write(&lock, content).unwrap();
        File::open(&lock)
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(31))
            .unwrap();
        scratch
            .edit(|editor| editor.set_status("a", Status::Done))
            .unwrap();
        assert_eq!(scratch.names(), ["job.json"]);
    }
}
