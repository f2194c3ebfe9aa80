//! Tests of the languages' readers and manifests.
//!
//! The outputs are shortened from real runs, but for Vitest's, which follows the source of its
//! reporters.

use serde_json::Value;
use toml_edit::DocumentMut;

use super::*;
use crate::results::{Test, junit};

/// The count, each test's name with `+`, `-` or `~` for skipped, and `!` with what did not load.
fn show(results: &TestResults) -> String {
    let mark = |test: &Test| ["+", "~", "-"][test.outcome as usize];
    let mut items: Vec<_> = results
        .tests
        .values()
        .map(|test| format!("{}{}", mark(test), test.name))
        .collect();
    items.extend(results.unloadable.iter().map(|target| format!("!{target}")));
    items.sort();
    format!("{:?} {}", results.ran, items.join(", "))
}

#[track_caller]
fn assert_reads(output: &str, expected: &str) {
    assert_eq!(show(&read_output(output)), expected);
    let dressed: String = output
        .lines()
        .map(|line| format!("\x1b[32m{line}\x1b[0m\r\n"))
        .collect();
    assert_eq!(
        show(&read_output(&dressed)),
        expected,
        "with colours and CRLF"
    );
    for (end, _) in output.char_indices() {
        read_output(&output[..end]);
    }
}

#[test]
fn cargo_test() {
    let output = "     Running unittests src/lib.rs (target/debug/deps/calc-c6626fb655a8d231)
running 4 tests
test slow ... ignored, takes a minute
test bad ... FAILED
test panics - should panic ... ok
test tests::adds ... ok
failures:
    bad

test result: FAILED. 2 passed; 1 failed; 1 ignored; 0 measured; 0 filtered out; finished in 0.00s
   Doc-tests calc
test src/lib.rs - m::sub (line 15) ... ok
test result: ok. 1 passed; 0 failed; 0 ignored; 0 measured; 0 filtered out; finished in 0.00s";
    assert_reads(output, "Some(4) +adds, +doctest sub, +panics, -bad, ~slow");
    let quiet = "running 2 tests\n.F\nfailures:\n    tests::bad\n\ntest result: FAILED. 1 passed; 1 failed; 0 ignored";
    assert_reads(quiet, "Some(2) -bad");
    let unbuilt = "error: could not compile `calc` (test \"x\") due to 1 previous error";
    assert_reads(
        &format!("error[E0425]: cannot find function\n{unbuilt}"),
        "None !calc (test \"x\")",
    );
    assert_reads(&format!("error: unused variable\n{unbuilt}"), "None ");
}

#[test]
fn nextest() {
    let output = "        PASS [   0.023s] (1/3) calc tests::adds
        FAIL [   0.026s] (2/3) calc bad
    test bad ... FAILED
    test result: FAILED. 0 passed; 1 failed; 0 ignored; 0 measured; 3 filtered out; finished in 0.01s
  TRY 1 FAIL [   0.026s] calc::api shaky
  TRY 2 PASS [   0.026s] calc::api shaky
     Summary [   0.057s] 3 tests run: 2 passed (1 flaky), 1 failed, 1 skipped
        FAIL [   0.026s] (2/3) calc bad";
    assert_reads(output, "Some(3) +adds, +shaky, -bad");
}

#[test]
fn pytest() {
    let output = "test_a.py::test_s SKIPPED (unconditional skip)    [ 50%]
PASSED test_a.py::test_p[c::d]
PASSED test_a.py::T::test_sub
XFAIL test_a.py::test_x - why
FAILED test_a.py::test_p[a - b] - AssertionError: assert [1] != [1]
SUBFAILED(i=2) test_a.py::T::test_sub - AssertionError: 2 != 1
ERROR test_b.py
2 failed, 2 passed, 1 skipped, 1 xfailed, 1 error, 1 subtests passed in 0.09s";
    assert_reads(
        output,
        "Some(3) !test_b.py, +test_p[c::d], -test_p[a - b], -test_sub, ~test_s, ~test_x",
    );
    assert_reads("...\n===== 3 passed, 1 warning in 0.01s =====", "Some(3) ");
    assert_reads("F..\nFAILED a.py::test_a - assert 0", "None -test_a");
}

#[test]
fn unittest() {
    let output = "test_k (test_a.T.test_k) ... skipped 'no'
test_noisy (test_a.T.test_noisy) ... hello
ok
test_sub (test_a.T.test_sub) ...
test_u (test_a.T)
Doc line. ... ok
test_b (unittest.loader._FailedTest.test_b) ... ERROR
ERROR: test_b (unittest.loader._FailedTest.test_b)
FAIL: test_sub (test_a.T.test_sub) (i=2)
Ran 5 tests in 0.001s

FAILED (failures=1, errors=1, skipped=1)";
    assert_reads(
        output,
        "Some(3) !test_b, +test_noisy, +test_u, -test_sub, ~test_k",
    );
}

#[test]
fn go_test() {
    let output = "=== RUN   TestA
--- FAIL: TestA (0.00s)
    --- PASS: TestA/x_y (0.00s)
    --- FAIL: TestA/z (0.00s)
--- SKIP: TestS (0.00s)
FAIL\tm\t0.004s
FAIL\tm/b [build failed]";
    assert_reads(output, "Some(2) !m/b, +TestA/x_y, -TestA/z, ~TestS");
    assert_reads("ok  \tm\t0.004s", "None ");
    let json = r#"{"Action":"output","Package":"m","Test":"TestA","Output":"=== RUN   TestA\n"}
{"Action":"output","Package":"m","Test":"TestA","Output":"--- PASS: TestA (0.00s)\n"}
{"Action":"pass","Package":"m","Test":"TestA","Elapsed":0}"#;
    assert_reads(json, "Some(1) +TestA");
}

#[test]
fn jest() {
    let output = "FAIL ./a.test.js (5.1 s)
  ✓ top (34 ms)
  math
    ✕ fails # hard (4 ms)
    ○ skipped later

  ● math › fails # hard
FAIL ./b.test.js
  ● Test suite failed to run
Tests:       1 failed, 1 skipped, 1 passed, 3 total";
    assert_reads(output, "Some(2) !b.test.js, +top, -fails # hard, ~later");
}

#[test]
fn a_line_break_in_a_jest_title_doubles_no_test() {
    let output = "FAIL ./a.test.js\n  math\n    ✓ reads a\nb (3 ms)\n    ✕ fails\n\n  ● math › fails\n\
                  Tests:       1 failed, 1 passed, 2 total";
    assert_reads(output, "Some(2) +reads a, -fails");
}

#[test]
fn vitest() {
    let output = " ✓ src/a.test.ts > math > adds 1ms
 × src/a.test.ts > math > subtracts 3ms
 ↓ src/a.test.ts > later
 ↓ src/a.test.ts:7 > at night 0ms [too dark]
 □ src/a.test.ts > some day
 ✓ src/a.test.ts:9:3 > shaky 4ms (retry x2) 12 MB heap used
 ✓ src/c.test.ts (4 tests) 2ms
 FAIL  src/b.test.ts [ src/b.test.ts ]
 FAIL  src/a.test.ts > math > subtracts
 Test Files  2 failed | 1 passed (3)
      Tests  1 failed | 5 passed | 1 skipped (7)";
    assert_reads(
        output,
        "Some(6) !src/b.test.ts, +adds, +shaky, -subtracts, ~at night, ~later, ~some day",
    );
}

#[test]
fn mocha() {
    let output = "  math\n    ✔ adds (80ms)\n    1) subtracts\n\n  1 passing (9ms)\n  1 failing\n\n  1) math\n       subtracts:";
    assert_reads(output, "Some(2) +adds, -subtracts");
}

#[test]
fn node_spec() {
    let output = "▶ math
  ✔ adds (0.893683ms)
  ✖ fails (0.411524ms)
  ﹣ later (0.251856ms) # SKIP
✖ math (3.529905ms)
✖ /tmp/my js/b.test.js (102.530894ms)
ℹ tests 4
✖ failing tests:
✖ fails (0.411524ms)";
    assert_reads(output, "Some(2) !b.test.js, +adds, -fails, ~later");
}

#[test]
fn tap() {
    let output = "TAP version 13
    ok 1 - same
    not ok 2 - fails \\# hard
      ---
      error: |-
        not ok 9 - quoted
      ...
    ok 3 - later # SKIP
    1..3
not ok 1 - math
ok 2 same
not ok 3 - some day # TODO
1..3";
    assert_reads(
        output,
        "Some(3) +same, +same, -fails # hard, ~later, ~some day",
    );
}

#[test]
fn junit_xml() {
    let xml = r#"<?xml version="1.0"?><testsuites><testsuite name="s">
        <testcase classname="a" name="p[&lt;]"/><testcase name="bad"><failure>x</failure></testcase>
        <testcase classname="a" name="later"><skipped/></testcase>
        <testcase name="test_b"><error message="collection failure"/></testcase></testsuite></testsuites>"#;
    for dressed in [
        xml.to_owned(),
        format!("\u{feff}{}", xml.replace('\n', "\r\n")),
    ] {
        assert_eq!(
            show(&junit::read(&dressed).unwrap()),
            "Some(2) !test_b, +p[<], -bad, ~later"
        );
    }
    for (end, _) in xml.char_indices() {
        assert_eq!(junit::read(&xml[..end]), None, "a torn report lacks tests");
    }
}

#[test]
fn other_programs_are_no_runners() {
    assert!(read_output("ok\n  ✓ built in 120ms\nfailures:\n    none\nPASS lint\nmain (x.y) ... ok\n3 files checked in 0.2s").is_empty());
}

#[test]
fn dependencies_are_no_runner_settings() {
    assert_eq!(
        merge_test_config(
            "Cargo.toml",
            "[package]\n[dependencies]\na = '1'\n",
            "[package]\n"
        ),
        None
    );
    assert_eq!(
        merge_test_config(
            "a/package.json",
            r#"{"dependencies": {"a": "1"}, "scripts": {"new": "jest"}}"#,
            "{}"
        ),
        None
    );
    assert_eq!(merge_test_config("package.json", "{", "{}"), None);
}

#[test]
fn runner_settings_go_back_and_the_rest_stays() {
    let old = "[tool.pytest.ini_options]\naddopts = '-x' # why\n";
    let merged = merge_test_config("pyproject.toml", "[project]\nname = 'new'\n", old).unwrap();
    let merged: DocumentMut = merged.parse().unwrap();
    assert_eq!(
        merged["tool"]["pytest"]["ini_options"]["addopts"].as_str(),
        Some("-x")
    );
    assert_eq!(merged["project"]["name"].as_str(), Some("new"));

    let new = "[package]\nautotests = false\n[dependencies]\na = '1'\n[[test]]\nname = 'b'\n";
    let merged: DocumentMut =
        merge_test_config("Cargo.toml", new, "[package]\n[[test]]\nname = 'a'\n")
            .unwrap()
            .parse()
            .unwrap();
    assert_eq!(merged["test"][0]["name"].as_str(), Some("a"));
    assert!(merged["package"].get("autotests").is_none() && merged.contains_key("dependencies"));

    let new =
        r#"{"scripts": {"test": "true", "pretest": "rm -r test", "build": "new"}, "jest": {}}"#;
    let merged = merge_test_config(
        "package.json",
        new,
        r#"{"scripts": {"test": "jest", "build": "old"}}"#,
    )
    .unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&merged).unwrap(),
        serde_json::json!({"scripts": {"test": "jest", "build": "new"}})
    );
}

#[test]
fn manifests_and_lock_files_are_known_in_any_folder() {
    let node_locks = node::NODE_LOCKS.map(|(name, ..)| name);
    let others = [
        "a/go.sum",
        "a/b/requirements-dev.txt",
        "build.gradle.kts",
        "mix.lock",
    ];
    for path in node_locks.into_iter().chain(others) {
        assert!(is_dependency_file(Path::new(path)), "{path}");
    }
    for path in ["src/lock.rs", "requirements/notes.txt", "package.json/a"] {
        assert!(!is_dependency_file(Path::new(path)), "{path}");
    }
}
