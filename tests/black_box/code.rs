//! `code` units in a job, on the host and in a sandbox.

use std::path::Path;

use serde_json::{Value, json};
use test_support::images::{self, Recipe};
use test_support::{program, sealed_path};

use crate::browser::{assert_no_container_is_left, assert_no_process_is_left, example, use_docker};
use crate::harness::Repo;

fn has_interpreters() -> bool {
    ["python3", "node", "ruby"]
        .into_iter()
        .all(|name| program(name).is_some())
}

fn snippet(lang: &str, source: &str) -> Value {
    json!({"id": lang, "code": {"lang": lang, "source": source}, "verify": format!("test -f {lang}.txt")})
}

/// An image with this machine's interpreters, and as little of their libraries as they start with.
fn interpreters(repo: &Repo) -> Option<String> {
    let mut recipe = Recipe::busybox()?.change("ENV RUBYOPT=--disable-gems");
    for name in ["node", "ruby"] {
        recipe = recipe.program(&format!("/bin/{name}"), &sealed_path().join(name));
    }
    let listing = repo.sh(
        "python3 -ISX utf8 -c 'import os, sys; print(os.path.realpath(sys.executable)); \
         print(*(m.__file__ for m in sys.modules.values() if getattr(m, \"__file__\", 0)), sep=\"\\n\")'",
    );
    let python = Path::new(listing.lines().next()?);
    for file in listing.lines() {
        recipe = recipe.program(file, Path::new(file));
    }
    let folder = python.parent()?.display();
    recipe
        .program(&format!("{folder}/python3"), python)
        .change(&format!("ENV PATH={folder}:/bin"))
        .build("interpreters")
}

#[test]
fn the_example_runs_four_languages_on_the_host() {
    if !has_interpreters() {
        return;
    }
    let repo = example("code");
    repo.run(&[]).exits(0);
    assert_eq!(repo.landed("main").len(), 4);
    assert_eq!(
        repo.read("report.md"),
        "# Assam sells best\n\n| Tea | Grams |\n| --- | --- |\n| Assam | 300 |\n| Sencha | 100 |\n"
    );
    let changed = repo.git(&["diff", "--name-only", "main~4", "main"]);
    assert_eq!(changed, "headline.md\nreport.md\ntable.md\ntotals.json");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn four_languages_run_in_a_sandbox() {
    let mut repo = Repo::new();
    let Some(image) = has_interpreters().then(|| interpreters(&repo)).flatten() else {
        return;
    };
    use_docker(&mut repo);
    repo.settings(json!({"sandbox": {"image": image}}))
        .units(json!([
            snippet(
                "python",
                "import os\nopen('python.txt', 'w').write(os.environ['HOME'])"
            ),
            snippet(
                "node",
                "require('fs').writeFileSync('node.txt', process.env.HOME)"
            ),
            snippet("ruby", "File.write('ruby.txt', ENV['HOME'])"),
            snippet("shell", r#"printf %s "$HOME" > shell.txt"#),
        ]));
    repo.run(&[]).exits(0);
    for lang in ["python", "node", "ruby", "shell"] {
        assert_eq!(repo.read(&format!("{lang}.txt")), sandbox::HOME);
    }
}

fn ends_at_the_time_limit(repo: &Repo) {
    repo.units(json!([snippet(
        "sh",
        "touch sh.txt; (setsid sleep 600 &); sleep 600"
    )]))
    .settings(json!({"session_timeout_seconds": 2, "max_retries": 1}));
    repo.run(&[]).exits(30).says("session_timeout_seconds");
    assert_eq!(repo.landed("main"), [""; 0]);
    assert_no_process_is_left(repo);
}

#[test]
fn a_snippet_is_ended_at_its_time_limit() {
    ends_at_the_time_limit(&Repo::new());
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_sandboxed_snippet_is_ended_at_its_time_limit() {
    let Some(image) = images::busybox() else {
        return;
    };
    let mut repo = Repo::new();
    use_docker(&mut repo);
    ends_at_the_time_limit(repo.settings(json!({"sandbox": {"image": image}})));
    assert_no_container_is_left(&repo);
}

#[test]
fn a_failing_snippet_shows_its_error_and_an_unknown_language_is_refused() {
    let repo = Repo::new();
    repo.units(json!([snippet("cobol", "STOP RUN.")]));
    repo.run(&[]).exits(2).says("cobol");
    repo.units(json!([snippet(
        "sh",
        "touch sh.txt; echo no such table >&2; exit 3"
    )]));
    repo.run(&[]).exits(30).says("no such table");
    assert_eq!(repo.landed("main"), [""; 0]);
}
