//! A check that fails for want of the work, and one that cannot work in a workspace.

use serde_json::{Value, json};
use test_support::installed;

use crate::harness::{HONEST, Repo, unit};

/// One unit for each check, whose brief names nothing.
fn job(repo: &Repo, checks: &[&str]) {
    let unit = |(n, verify)| json!({"id": format!("u{n}"), "brief": "Go.", "verify": verify});
    repo.units(checks.iter().enumerate().map(unit).collect());
    repo.agent(HONEST);
}

/// The result of each check, and all that was said of them.
fn checked(repo: &Repo, code: i32) -> (Vec<String>, String) {
    let before = repo.git(&["status", "--porcelain", "--ignored"]);
    let found = repo.driver(&["check", "--json"]).exits(code).json();
    assert_eq!(repo.git(&["status", "--porcelain", "--ignored"]), before);
    let list = |key: &str| found[key].as_array().unwrap().iter();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let problems = list("problems").flat_map(|it| [&it["reason"], &it["fix"]]);
    let words: Vec<_> = problems.chain(list("warnings")).map(text).collect();
    let results = list("checks").map(|it| text(&it["result"]));
    (results.collect(), words.join("\n"))
}

/// Each row is a check, its result, and words that explain that.
#[track_caller]
fn finds(repo: &Repo, rows: &[(&str, &str, &str)]) {
    job(repo, &Vec::from_iter(rows.iter().map(|row| row.0)));
    let is_refused = rows.iter().any(|row| row.1 == "cannot_work");
    let (results, words) = checked(repo, if is_refused { 10 } else { 0 });
    assert_eq!(results.len(), rows.len(), "{words}");
    for ((check, expected, cause), result) in rows.iter().zip(results) {
        assert_eq!(result, *expected, "{check}:\n{words}");
        assert!(words.contains(cause), "{cause:?} is not in:\n{words}");
    }
}

#[test]
fn what_is_not_installed_is_named() {
    let mut repo = Repo::new();
    repo.write("requirements.txt", "left-pad==1.0\n")
        .write(
            "web/package.json",
            r#"{"devDependencies": {"is-odd": "^3"}}"#,
        )
        .write("check.sh", "true\n")
        .commit("Start");
    repo.env.push(("OPENAI_API_KEY".into(), "dummy".into()));
    let key = r#"python3 -c 'import os; os.environ["OPENAI_API_KEY"]'"#;
    let unset = r#"python3 -c 'import os; os.environ["DATABASE_URL"]'"#;
    finds(
        &repo,
        &[
            (
                "test -f new && no-such-tool",
                "cannot_work",
                "`no-such-tool` is not installed",
            ),
            (
                "python3 -S -m pytest",
                "cannot_work",
                "module `pytest` is not installed",
            ),
            (
                "python3 -c 'import left_pad'",
                "cannot_work",
                "module `left_pad`",
            ),
            (
                "node -e 'require(`is-odd`)'",
                "cannot_work",
                "module `is-odd`",
            ),
            ("test -f new && (", "cannot_work", "`sh` cannot read it"),
            ("./check.sh", "cannot_work", "git add --chmod=+x check.sh"),
            (key, "cannot_work", "the setting `expose`"),
            (unset, "may_not_work", "DATABASE_URL is not set"),
        ],
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_file_that_a_check_lacks_is_found_by_trial() {
    let repo = Repo::new();
    repo.write(".gitignore", ".env\n*_pb2.py\nfixtures/\n*.log\n")
        .write("silent.py", "import os\nexit(not os.path.exists('.env'))\n")
        .write(
            "generated.py",
            "import api_pb2\nassert False, 'no work yet'\n",
        )
        .write(
            "optional.py",
            "import os\nos.path.exists('.env') or print('.env not found')\nassert 0\n",
        )
        .commit("Start");
    for path in [
        ".env",
        "api_pb2.py",
        "fixtures/a.json",
        "a.log",
        "b.log",
        "test_mine.py",
    ] {
        repo.write(path, "");
    }
    repo.write("README.md", "Edited.\n");
    finds(
        &repo,
        &[
            (
                "python3 silent.py",
                "cannot_work",
                "has .env, which git ignores, and it passes",
            ),
            (
                "python3 generated.py",
                "cannot_work",
                "add \"api_pb2.py\" to the setting `copy`",
            ),
            (
                "test -f new && cat fixtures/a.json",
                "cannot_work",
                "\"fixtures\" to the setting `share`",
            ),
            (
                "python3 test_mine.py",
                "cannot_work",
                "test_mine.py, which is not committed",
            ),
            (
                "grep Edited README.md",
                "may_not_work",
                "passes with what your checkout has of README.md",
            ),
            ("python3 optional.py", "may_not_work", ""),
            ("test -f new", "needs_work", ""),
        ],
    );
    repo.settings(json!({"copy": [".env", "api_pb2.py"]}));
    finds(
        &repo,
        &[
            ("python3 silent.py", "passes", ""),
            ("python3 generated.py", "needs_work", ""),
        ],
    );
}

#[test]
fn a_folder_that_leads_back_to_the_checkout_is_not_tried() {
    let repo = Repo::new();
    repo.write(".gitignore", "gen/\n").commit("Ignore");
    let leads_back = format!("touch '{}/written' \"$OUT/ran\"", repo.root.display());
    repo.write("gen/make.sh", &leads_back);
    finds(
        &repo,
        &[("for f in g*/*.sh; do sh $f; done", "needs_work", "")],
    );
    assert!(!repo.out("ran").exists());
}

#[test]
fn the_wrong_folder_and_an_empty_submodule_are_named() {
    let Some(go) = installed("go/bin/go") else {
        return;
    };
    let repo = Repo::new();
    repo.program("go", &format!("#!/bin/sh\nexec '{}' \"$@\"", go.display()));
    repo.write("api/go.mod", "module api\n").commit("Start");
    repo.sh("mkdir lib; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),lib; git commit -qm Sub");
    finds(
        &repo,
        &[
            ("go test ./...", "cannot_work", "set `workdir` to \"api\""),
            (
                "if true; then cat lib/a.h; fi",
                "cannot_work",
                "git submodule update --init",
            ),
        ],
    );
    repo.write("api/.gitignore", ".env")
        .commit("Ignore")
        .write("api/.env", "");
    repo.settings(json!({"workdir": "api"}));
    finds(
        &repo,
        &[
            ("cat .env", "cannot_work", "add \"api/.env\""),
            ("test -f go.mod -a -f new", "needs_work", ""),
        ],
    );
}

#[test]
fn services_time_limits_and_confinement_are_named() {
    let repo = Repo::new();
    // The socket is the check's own, and does not listen.
    let own_socket = "import socket; s = socket.socket(); s.bind(('127.0.0.1', 0))";
    let refused = format!("python3 -c \"{own_socket}; socket.create_connection(s.getsockname())\"");
    let taken = format!("python3 -c \"{own_socket}; socket.socket().bind(s.getsockname())\"");
    let says = |line| format!("echo '{line}'; false");
    let postgres = says("Error: connect ECONNREFUSED 127.0.0.1:5432");
    let read_only = says("rm: cannot remove x: Read-only file system");
    finds(
        &repo,
        &[
            (&refused, "may_not_work", "a service does not answer"),
            (&taken, "may_not_work", "serve on $PORT"),
            ("git fetch origin", "cannot_work", "has no remote"),
            (&postgres, "cannot_work", "127.0.0.1:5432"),
            (&read_only, "cannot_work", "\"confine\": false"),
        ],
    );
    repo.settings(json!({"verify_timeout_seconds": 1}));
    finds(
        &repo,
        &[(
            "await never",
            "may_not_work",
            "raise `verify_timeout_seconds`",
        )],
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn what_a_unit_is_to_make_is_never_held_against_it() {
    let repo = Repo::new();
    repo.write(".gitignore", "dist/\n")
        .write("api/tests/test_new.py", "")
        .write("examples/demo/package.json", "{}")
        .commit("Start");
    repo.write("dist/app", "stale")
        .write("draft.py", "print(1)");
    let mut units = json!([
        {"id": "tool", "brief": "Write the greet command.", "verify": "test -f bin/greet"},
        {"id": "path", "brief": "Go.", "verify": "./bin/other --help"},
        {"id": "module", "brief": "Go.", "verify": "python3 -m calc && python3 -c 'import calc'"},
        {"id": "test", "brief": "Add tests/test_new.py.", "verify": "python3 tests/test_new.py"},
        {"id": "use", "brief": "Go.", "depends_on": ["tool"], "verify": "greet | grep hello"},
        {"id": "guarded", "brief": "Go.", "verify": "command -v lint && lint || test -f new"},
        {"id": "draft", "brief": "Write draft.py.", "verify": "python3 draft.py | grep 2"},
        {"id": "built", "brief": "Go.", "verify": "sh build.sh && test -f dist/app"},
    ]);
    units.as_array_mut().unwrap().swap(0, 4);
    repo.units(units)
        .settings(json!({"setup": "true", "max_retries": 1}));
    repo.agent("false");
    let (results, words) = checked(&repo, 0);
    let mut expected = ["needs_work"; 8];
    expected[6] = "may_not_work";
    assert_eq!(results, expected, "{words}");
    repo.run(&[]).exits(30);
    assert_eq!(repo.sessions().len(), 7, "all but the one that waits");
}

#[test]
fn a_run_stops_before_any_session_and_runs_no_check_for_that() {
    let repo = Repo::new();
    repo.write(".gitignore", ".env\n")
        .write(
            "package.json",
            r#"{"scripts": {"test": "jest"}, "devDependencies": {"jest": "^29"}}"#,
        )
        .commit("Start")
        .write(".env", "");
    repo.program("npm", "#!/bin/sh\ntouch \"$OUT/ran\"");
    job(
        &repo,
        &[
            "test -f .env && test -f u0.txt",
            "npm test",
            "source x",
            "test -f u3.txt",
        ],
    );
    repo.run(&[])
        .exits(10)
        .says("the check of u0, `test -f .env && test -f u0.txt`, cannot work in a workspace")
        .says("add \".env\" to the setting `copy`")
        .says("`jest` is not installed")
        .says("only bash knows `source`");
    assert!(repo.sessions().is_empty() && !repo.out("ran").exists());
    repo.run(&["--only", "u3"]).exits(0);
    repo.settings(json!({"setup": "touch .env"}));
    repo.run(&["--only", "u0"]).exits(0);
}

#[test]
fn a_red_gate_names_its_cause() {
    let repo = Repo::new();
    repo.write(".gitignore", ".env\n")
        .commit("Ignore")
        .write(".env", "");
    repo.units(json!([unit("a", &[])])).agent(HONEST);
    repo.settings(json!({"gate": "no-such-tool"}))
        .run(&[])
        .exits(10)
        .says("cause: the program `no-such-tool` is not installed");
    repo.settings(json!({"gate": "test -f .env"}))
        .driver(&["check"])
        .exits(10)
        .says("add \".env\" to the setting `copy`");
}

#[test]
fn a_virtualenv_that_is_not_active_is_named_and_a_build_folder_is_not() {
    let repo = Repo::new();
    repo.write(".gitignore", "py/\ntarget/\n").commit("Ignore");
    repo.write("py/pyvenv.cfg", "")
        .write("py/lib/python3/site-packages/pytest/__init__.py", "")
        .write("target/debug/app", "");
    finds(
        &repo,
        &[
            ("python3 -S -m pytest", "cannot_work", ". py/bin/activate"),
            (
                "echo 'error: no test target named `limits`: not found'; false",
                "needs_work",
                "",
            ),
        ],
    );
}

#[test]
fn settings_that_do_nothing_are_warned_of_and_a_failed_setup_counts_once() {
    let repo = Repo::new();
    repo.write("py/pyvenv.cfg", "");
    let weak = json!({"id": "weak", "brief": "Go.", "verify": "true", "weakly_proven": true});
    repo.units(json!([weak, unit("a", &[])])).agent(HONEST);
    repo.settings(json!({"copy": ["py"], "share": ["data"]}))
        .driver(&["check"])
        .exits(0)
        .says("`copy` takes the virtualenv py")
        .says("`share` names data")
        .never_says("proves nothing");
    repo.settings(json!({"setup": "echo $$; false", "gate": "true"}))
        .driver(&["check"])
        .exits(10)
        .says("1 problem ");
}
