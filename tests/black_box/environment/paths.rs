//! Variables and links that lead into the checkout.

use serde_json::json;

use super::{export, judges_the_workspace, one_unit};
use crate::harness::Repo;

fn with_tool() -> Repo {
    let repo = Repo::new();
    repo.write_script("bin/tool", "echo old");
    repo.write(".gitignore", "/tools\n/target\n").commit("Add");
    repo
}

fn judges_the_tool(arrange: impl Fn(&mut Repo), check: &str) {
    let make = || {
        let mut repo = with_tool();
        arrange(&mut repo);
        repo
    };
    judges_the_workspace(make, check, "rm bin/tool", "sed -i s/old/new/ bin/tool");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_path_entry_leads_to_the_workspace_even_through_a_link() {
    let arrange = |repo: &mut Repo| {
        repo.sh(r#"ln -s "$ROOT" ../alias"#);
        export(repo, "PATH", "${ROOT%/*}/alias/bin:$PATH");
    };
    judges_the_tool(arrange, "tool");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_link_on_the_path_leads_to_the_workspace() {
    let arrange = |repo: &mut Repo| drop(repo.sh(r#"ln -s "$ROOT/bin/tool" ../bin/tool"#));
    judges_the_tool(arrange, "tool");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_committed_absolute_link_leads_to_the_workspace() {
    let arrange = |repo: &mut Repo| {
        repo.sh(r#"ln -s "$ROOT/bin/tool" run"#);
        repo.commit("Link");
    };
    judges_the_tool(arrange, "./run");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_path_within_any_variable_leads_to_the_workspace() {
    let arrange = |repo: &mut Repo| export(repo, "FLAGS", "-q --tool=$ROOT/bin/tool");
    judges_the_tool(arrange, r#""${FLAGS#*=}""#);
}

#[test]
fn the_users_tools_and_files_stay_in_reach_but_not_their_builds() {
    let mut repo = with_tool();
    for path in ["tools/lint", "bin/mine", "target/debug/built"] {
        repo.write_script(path, "true");
    }
    repo.write("tools/login", "me");
    export(
        &mut repo,
        "PATH",
        "$ROOT/tools:$ROOT/bin:$ROOT/target/debug:$PATH",
    );
    export(&mut repo, "LOGIN", "$ROOT/tools/login");
    export(&mut repo, "SIBLING", "$ROOT/../out");
    let check = r#"test -f a.txt && lint && mine && ! built && test -f "$LOGIN" -a -d "$SIBLING""#;
    one_unit(&repo, check, "touch a.txt");
    repo.run(&[]).exits(0);
}

#[test]
fn each_workspace_has_cargo_folders_of_its_own() {
    let mut repo = Repo::new();
    repo.sh(r#"mkdir ~/.cargo ../shared; printf '[build]\nbuild-dir = "cache"\n' > ~/.cargo/config.toml"#);
    export(&mut repo, "CARGO_TARGET_DIR", "${ROOT%/*}/shared");
    export(&mut repo, "PROGRAM", "$CARGO_TARGET_DIR/debug/app");
    let note = r#"printf '%s\n' "$CARGO_TARGET_DIR" "$CARGO_BUILD_BUILD_DIR" >> "$OUT/$1""#;
    repo.program("note", &format!("#!/bin/sh\n{note}"));
    let check = r#"test -f a.txt && note check && test "$PROGRAM" = "$CARGO_TARGET_DIR/debug/app""#;
    one_unit(&repo, check, "note session; touch a.txt");
    repo.run(&[]).exits(0);
    let of_session = repo.marks("session");
    for folder in repo.marks("check") {
        assert!(
            folder.starts_with(repo.beside("state").to_str().unwrap()),
            "{folder}"
        );
        assert!(!of_session.contains(&folder), "{folder}");
    }
}

#[test]
fn a_run_in_place_keeps_the_users_paths() {
    let mut repo = Repo::new();
    export(&mut repo, "CARGO_TARGET_DIR", "$OUT");
    one_unit(
        &repo,
        r#"test -f a.txt -a "$CARGO_TARGET_DIR" = "$OUT""#,
        "touch a.txt",
    );
    repo.run(&["--in-place"]).exits(0);
}

#[test]
fn the_setting_env_sets_and_removes_variables_for_setup_sessions_and_checks() {
    let mut repo = Repo::new();
    export(&mut repo, "GONE", "here");
    let has = r#"test "$MODE" = night -a "${GONE-unset}" = unset"#;
    one_unit(
        &repo,
        &format!("test -f a.txt && {has}"),
        &format!("{has} && touch a.txt"),
    );
    repo.settings(json!({"env": {"MODE": "night", "GONE": null}, "setup": has}));
    repo.run(&[]).exits(0);

    repo.settings(json!({"env": {"A=B": "c"}}));
    repo.run(&[])
        .says("driver.json:")
        .says("cannot set the variable \"A=B\"");
}

#[test]
fn setup_runs_again_in_another_environment() {
    let mut repo = Repo::new();
    let units = ["a", "b"].map(|id| {
        json!({"id": id, "brief": "Do it.", "verify": format!(r#"test -f {id} -a "$(cat made)" = "$MODE""#)})
    });
    repo.units(json!(units)).agent(r#"touch "$DRIVER_UNIT""#);
    repo.settings(json!({"setup": r#"echo "$MODE" > made"#, "max_retries": 1}));
    export(&mut repo, "MODE", "one");
    repo.run(&["--only", "a"]);
    export(&mut repo, "MODE", "two");
    repo.run(&[]).exits(0);
    assert_eq!(repo.landed("main"), ["a", "b"]);
}
