//! Dependencies, build output and huge files.

use serde_json::json;

use super::{files, job};
use crate::harness::HONEST;

const MAKE: &str = r#"make() { for f; do mkdir -p "$(dirname $f)"; touch $f; done; }"#;

#[test]
#[ignore = "slow: run by tests/run --all"]
fn junk_stays_out_of_every_commit_and_the_retry_is_told() {
    for then in ["true", "git add -A; git commit -qm All"] {
        let agent = format!(
            "[ $DRIVER_ATTEMPT = 1 ] || {{ {HONEST}; exit; }}; {MAKE}
            make web/app.js web/node_modules/x/i.js py/pyvenv.cfg py/lib/x.py out/main.o
            truncate -s 51M dump.bin; {then}"
        );
        let repo = job(2, &agent);
        repo.edit_job(|job| job["plan"]["units"][0]["touches"] = json!(["web/**", "**"]));
        let said = repo.run(&[]).exits(0).all();
        let ever = repo.sh("git log --format= --name-only main | sort");
        assert_eq!(ever, "README.md\na.txt\nweb/app.js");
        for name in ["web/node_modules", "dump.bin"] {
            assert!(said.contains(name) && repo.prompt("a", 2).contains(name));
        }
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn source_lands_whatever_its_folder_is_called() {
    let agent = format!(
        "{HONEST}; {MAKE}; make build/ci.sh vendor/lib.c src/target/x86.rs node_modules/new/i.js
        make fixtures/node_modules/x.js; truncate -s 51M model.bin"
    );
    let repo = job(1, &agent);
    repo.write("node_modules/old.js", "");
    repo.sh("git add node_modules; git commit -qm Tracked");
    let touches = json!(["fixtures/node_modules/**", "model.bin"]);
    repo.edit_job(|job| job["plan"]["units"][0]["touches"] = touches);
    repo.run(&[]).exits(0).never_says("left out");
    assert_eq!(
        files(&repo),
        "README.md a.txt build/ci.sh fixtures/node_modules/x.js model.bin \
         node_modules/new/i.js node_modules/old.js src/target/x86.rs vendor/lib.c"
    );
}
