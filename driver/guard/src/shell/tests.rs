//! Rewritten checks, run in real shells.

use std::process::Command;

use super::Script;

/// `pytest` prints 30 lines and fails. `vitest` passes.
const RUNNERS: &str = "pytest() { seq 30; return 3; }; vitest() { seq 30; }\n";

/// In each POSIX shell that this machine has: whether it passed, and what it printed.
fn run(command: &str) -> Vec<(bool, String)> {
    let script = format!("{RUNNERS}{}", Script::of(command).text);
    let shells = [&["sh"][..], &["bash", "--posix"], &["busybox", "sh"]];
    let runs = shells.into_iter().filter_map(|shell| {
        let folder = tempfile::tempdir().unwrap();
        let mut child = Command::new(shell[0]);
        child.args(&shell[1..]).args(["-c", &script]);
        let ran = child.current_dir(&folder).output().ok()?;
        let errors = String::from_utf8_lossy(&ran.stderr);
        assert!(!errors.contains("yntax"), "{script}\n{errors}");
        Some((ran.status.success(), String::from_utf8(ran.stdout).unwrap()))
    });
    let runs: Vec<_> = runs.collect();
    assert!(!runs.is_empty());
    runs
}

#[test]
fn a_failure_that_the_shell_would_hide_fails_the_check() {
    for command in [
        "false\ntrue",
        "false; true",
        "false && true\ntrue",
        "! true\ntrue",
        "true # a comment\nfalse # another\ntrue\n",
        "pytest; echo \"status $?\"",
        "pytest | tail -5",
        "pytest 2>&1 | tee log | tail -1",
        "pytest | head -1",
        "pytest | grep -v 7",
        "pytest |\n  sed s/1/2/",
        "pytest | xargs echo",
        "pytest >log 2>&1; cat log",
        "pytest >/dev/null || false; true",
        "true && pytest | tail -1 && true",
        "echo 1 | false | cat",
        "(false; true) | tail -1",
        "{ false; true; } 2>&1 | cat",
        "(cd .; false; true) || exit 1",
        "for code in 1 0; do (exit $code); done",
        "if true; then false; true; fi",
        "if pytest | tail -1; then true; else false; fi",
        "case a in a) false; true;; esac",
        "step() { false; true; }; step",
        "sh -c 'false; true' && sh -c true",
        "sh -c \"false | tail -1\"",
        "cat <<END | false | cat\ntext; more\nEND\ntrue",
        "cat <<'END'\nit's | (\nEND\nfalse\ntrue",
        "trap 'echo $?' EXIT; false; trap 'echo $?' EXIT",
        "set -e; pytest | tail -1; true",
        "set +e; set -e; ! true; true",
        "{ seq 200000; false; } | head -1",
        "! vitest | tail -1",
        "pytest | grep -E '1|2' | tail -3",
        "vitest | grep absent | tail -3",
        "out=$(pytest 2>&1 | tail -3); echo \"$out\"",
        "echo \"$(pytest 2>&1)\"; true",
        "export OUT=$(pytest); echo \"$OUT\"",
        "eval 'pytest | tail'",
        "sh <<END\nfalse | tail\nEND",
        "sh <<'END'\ntest -z \"$PWD\"\ntrue\nEND\ntrue",
        "echo 1 | xargs -I{} sh -c 'false {} | tail'",
    ] {
        assert!(run(command).iter().all(|(passed, _)| !passed), "{command}");
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_failure_that_the_check_expects_or_handles_does_not() {
    for command in [
        "! pytest",
        "! pytest | tail -1",
        "pytest; test $? -ne 0",
        "pytest\n[ \"$?\" = 3 ]\ntrue",
        "pytest | tail -1; test $? -eq 3",
        "pytest >log; code=$?; cat log; test $code = 3",
        "pytest; if [ $? -eq 0 ]; then false; fi",
        "pytest; case $? in 3) true;; *) false;; esac",
        "pytest 2>&1 | grep -q 12",
        "pytest | tail -1 | grep -q 30 | cat",
        "pytest | tail -1 | grep 30",
        "vitest | grep 30 | cat",
        "x=1; sh <<END\ntest $x = 1\nEND\nsh -e <<'END' | grep -qx 2\nx=2; echo $x\nEND",
        "out=$(vitest 2>&1 | tail -1); test \"$out\" = 30",
        "export OUT=\"$(vitest | tail -1)\"; test \"$OUT\" = 30",
        "out=$(pytest || true); out=$(pytest) || true; echo \"$(pytest)\" || true; echo \"$(vitest)\"",
        "echo \"$(pytest)\" | grep -q 30; test \"$(pytest | tail -1)\" = 30",
        "eval 'x=1; false; true' || true; test $x = 1",
        "pytest | awk '/30/ {found=1} END {exit !found}'",
        "pytest || true; true",
        "yes | head -1",
        "set -e; yes | head -1; vitest | head -1",
        "vitest | grep -v . | cat",
        "! { false; false; }; true",
        "{ false; false; } || true",
        "false && exit 1; true",
        "false && { echo bad; exit 1; }; true",
        "for i in 1 2; do [ $i = 2 ] && break; true; done; true",
        "for i in 1 2; do false && exit 1; done; true",
        "for i in 1 2; do [ $i = 1 ] && found=1; done; test $found",
        "while false; true; do break; done; true",
        "false & wait; true",
        "set +e; false; true",
        "x=$(false | wc -l); test $x = 0; echo \"$((1 << 2)) ${x:-a;b} `echo ')'`\"",
        "x=1; cd /; test $x = 1 -a \"$PWD\" = /",
        "vitest >log 2>&1 && test \"$(cat log)\" = \"$(seq 30)\"",
        "for i in 1; do if true; then true; fi done",
        "sh -c 'echo \"it'\\''s\"; true' | grep -qx \"it's\"",
        "cat <<-END | tail -1 | grep -qx b\n\ta\n\tb\n\tEND\ntrue",
    ] {
        assert!(run(command).iter().all(|(passed, _)| *passed), "{command}");
    }
}

#[test]
fn a_runners_output_reaches_the_log_once_and_whole() {
    let whole: String = (1..=30).map(|line| format!("{line}\n")).collect();
    for command in [
        "vitest",
        "vitest 2>&1 | tail -3",
        "pytest | head -3",
        "vitest | grep -q 1",
        "vitest >/dev/null 2>&1",
        "vitest 2>/dev/null",
        "pytest >log 2>&1 || { tail log; exit 1; }",
        "(cd . && vitest) | tee log | tail -1",
        "seq 5 >/dev/null && vitest",
    ] {
        assert!(
            run(command).iter().all(|(_, log)| *log == whole),
            "{command}"
        );
        assert!(!Script::of(command).is_selective, "{command}");
    }
}

#[test]
fn only_what_is_done_with_the_runner_itself_limits_the_guard() {
    for (command, reads_output, is_selective) in [
        ("true >/dev/null && ls | wc -l && pytest", false, false),
        ("X=$(date) pytest -n $(nproc) | tee log", false, false),
        ("make check | tail", false, false),
        ("pytest -q | grep -c passed", true, false),
        ("go test > out && diff out want", true, false),
        ("test -z \"$(pytest -q)\"", true, true),
        ("./check > out && diff out want", true, true),
        ("(pytest | tail) | tee log", false, true),
        ("pytest $(git diff --name-only)", false, true),
        ("git diff --name-only | xargs pytest", false, true),
    ] {
        let script = Script::of(command);
        let found = (script.reads_output, script.is_selective);
        assert_eq!(found, (reads_output, is_selective), "{command}");
    }
}

#[test]
fn an_expected_failure_is_one_of_a_test_runner() {
    for (command, expected) in [
        ("! python3 -m unittest test_leap", true),
        ("test -f a && ! (cd a && npm test) | tail", true),
        ("cargo test leap; [ $? -ne 0 ]", true),
        ("pytest; test $? -eq 0", false),
        ("! pytest | grep -q Warning", false),
        ("! grep -r pytest src", false),
        ("! test -f tests/a.py", false),
    ] {
        assert_eq!(
            Script::of(command).expects_failing_test,
            expected,
            "{command}"
        );
    }
}

#[test]
fn no_text_makes_it_panic() {
    let pieces = [
        "(", ")", "$(", "'", "\"", "`", "\\", "\n", ";", "&&", "|", "é", " ", "<<", ">", "2>&1",
        "if ", "then ", "fi", "{ ", "}", "pytest ", "sh -c ", "[[ ", "case ", "#", "${", "! ",
        "f()", "tail",
    ];
    let mut seed = 1_u64;
    for _ in 0..5000 {
        let piece = |_| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            pieces[(seed >> 33) as usize % pieces.len()]
        };
        let source: String = (0..6).map(piece).collect();
        assert!(!Script::of(&source).text.is_empty());
    }
    assert!(Script::of(&"(".repeat(100_000)).text.starts_with("set -e"));
}
