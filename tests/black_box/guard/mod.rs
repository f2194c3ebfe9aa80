//! The guard against weakened tests, with real test runners.

mod corpus;
mod proofs;
mod refusals;

use serde_json::{Value, json};
use test_support::installed;

use crate::harness::Repo;

/// Edits that fail if they do not apply, so that no case tests less than it says.
const SWAP: &str = r#"#!/usr/bin/env bash
text=$(<"$1") && [[ $text == *"$2"* ]] && printf '%s\n' "${text%%"$2"*}$3${text#*"$2"}" > "$1"
"#;
const CUT_FROM: &str = r#"#!/usr/bin/env bash
text=$(<"$1") && [[ $text == *"$2"* ]] && printf %s "${text%%"$2"*}" > "$1"
"#;

/// `swap FILE OLD NEW` and `cut_from FILE TEXT` are on its PATH.
fn repo() -> Repo {
    let repo = Repo::new();
    repo.program("swap", SWAP);
    repo.program("cut_from", CUT_FROM);
    repo
}

/// Puts one of the tests' own tools on the PATH, by its file's name.
fn add_tool(repo: &Repo, tool: &str) -> Option<()> {
    let path = installed(tool)?;
    let name = path.file_name()?.to_str()?;
    repo.program(
        name,
        &format!("#!/bin/sh\nexec '{}' \"$@\"\n", path.display()),
    );
    Some(())
}

/// A runner that costs next to nothing: it speaks TAP, and each line of `tests/*.cases` is a test's
/// name and then its command.
pub const RUNNER: &str = r#"#!/bin/sh
echo run >> "$OUT/runs"; echo 'TAP version 13'
cat ${@:-tests/*.cases} | {
  status=0
  while read -r name command; do
    if [ "$command" = skip ]; then echo "ok - $name # SKIP"
    elif eval "$command"; then echo "ok - $name"
    else echo "not ok - $name"; status=1; fi
  done
  exit $status
}
"#;

/// A project whose test `green` passes, and whose test `red` needs the file `fixed`.
fn project() -> Repo {
    let repo = repo();
    repo.program("cases", RUNNER);
    repo.write("tests/a.cases", "green true\nred test -f fixed\n")
        .write("Makefile", "test:\n\t@cases\n")
        .commit("Add tests");
    repo.settings(json!({"max_retries": 1}));
    repo
}

fn unit(id: &str, verify: &str) -> Value {
    json!({"id": id, "brief": "Make it pass.", "verify": verify})
}

fn proof(repo: &Repo, place: usize) -> Value {
    repo.status()["details"][place]["proof"].clone()
}
