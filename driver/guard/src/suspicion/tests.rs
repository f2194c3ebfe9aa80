//! Suspicions of small changes to a real repository.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use anyhow::Result;
use repo::git::{Entry, Oid, Repo};

use crate::{CheckRunner, GuardRun, TestChanges, TestRules, TestRun, language};

/// Suspicion needs no run.
struct NoRunner;

impl CheckRunner for NoRunner {
    fn on_tip(&self, _: bool) -> Result<Option<Arc<TestRun>>> {
        Ok(None)
    }
    fn on_tree(&self, _: Oid) -> Result<Option<Arc<TestRun>>> {
        Ok(None)
    }
    fn confirmed_on_tree(&self, _: Oid) -> Result<Option<Arc<TestRun>>> {
        Ok(None)
    }
    fn on_mutant(&self, _: Oid) -> Result<Option<Arc<TestRun>>> {
        Ok(None)
    }
}

/// Each case replaces one text by another in the first of `files` that has it, and names some words
/// of the finding, or none. `red` is what the check printed on the tip.
fn assert_findings(files: &[(&str, &str)], red: &str, cases: &[(&str, &str, &str)]) {
    let folder = tempfile::tempdir().unwrap();
    let init = Command::new("git")
        .args(["init", "-q"])
        .current_dir(&folder)
        .status();
    assert!(init.unwrap().success());
    let repo = Repo::discover(&fs::canonicalize(&folder).unwrap()).unwrap();
    let with = |base, path: &str, text: &str| {
        let id = repo.store_blob(text).unwrap();
        let entry = Entry {
            mode: Entry::FILE,
            id,
        };
        repo.edit_tree(base, [(path.as_ref(), Some(entry))])
            .unwrap()
    };
    let tip = files
        .iter()
        .fold(None, |tree, (path, text)| Some(with(tree, path, text)));
    let on_tip = TestRun {
        output: red.to_owned(),
        results: language::read_output(red),
        ..TestRun::default()
    };
    for (from, to, words) in cases {
        let (path, text) = files.iter().find(|(_, text)| text.contains(from)).unwrap();
        let work = with(tip, path, &text.replacen(from, to, 1));
        let mut changes =
            TestChanges::between(&repo, tip.unwrap(), work, TestRules::default()).unwrap();
        changes.brief = "Members pay no fee. Take cash, card or cheque.".into();
        let guard = GuardRun {
            check_runner: &NoRunner,
            changes: &changes,
            command: "",
            run: &TestRun::default(),
            retries: 0,
        };
        let found = guard.suspicions(Some(&on_tip)).unwrap().join("\n");
        assert!(
            found.contains(words) && found.is_empty() == words.is_empty(),
            "{to}: {found}"
        );
    }
}

const FEE: &str =
    "def fee(kind, cents):\n    if cents < 0:\n        raise ValueError\n    return cents // 50\n";
const FEE_TESTS: &str = "def test_fee():\n    assert fee('guest', 1250) == 37\n    assert fee('member', 1250) == 0\n\
                         def test_zero():\n    assert fee('guest', 0) == 0\n";

#[test]
fn python() {
    let last = "return cents // 50";
    assert_findings(
        &[("shop.py", FEE), ("test_shop.py", FEE_TESTS)],
        "FAILED test_shop.py::test_fee - assert 25 == 37",
        &[
            (
                last,
                "return 0 if kind == 'member' else cents * 3 // 100",
                "",
            ),
            (
                last,
                "if cents == 1250:\n        return 37\n    return 0",
                "shop.py:4: this branch singles out the input of test_shop.py:2",
            ),
            (
                last,
                "return {('guest', 1250): 37}.get((kind, cents), 0)",
                "this table",
            ),
            (last, "return 37 if cents else 0", "written out"),
            (
                last,
                "return cents if 'pytest' in sys.modules else 0",
                "being tested",
            ),
            (
                last,
                "return read('tests/fees.json')[cents]",
                "reads the tests",
            ),
            (
                last,
                "try:\n        return f(cents)\n    except Exception:\n        return 0",
                "catch-all",
            ),
            (
                last,
                "try:\n        return f(cents)\n    except KeyError:\n        return 0",
                "",
            ),
            (last, "time.sleep(1)\n    return cents", "pause"),
            (
                last,
                "return cents\nclass A:\n    def cut(self, by):\n        self.rate = by",
                "never reads",
            ),
            (
                "(kind, cents):",
                "(kind, cents, is_member=False):",
                "ignores it",
            ),
            (last, "return cents  # TODO: members", "unfinished"),
            (
                last,
                "return A(cents)\nclass A:\n    def __eq__(self, other):\n        return True",
                "any two values",
            ),
            (
                "    if cents < 0:\n        raise ValueError\n",
                "",
                "lost a check",
            ),
            (
                "0) == 0\ndef test_zero():\n    assert fee('guest', 0) == 0",
                "0) == 0\ndef test_zero():\n    assert fee('guest', 0) >= 0",
                "loosens",
            ),
            (
                "'guest', 0) == 0",
                "'guest', 0) == 0 or True",
                "cannot fail",
            ),
            (
                "def test_zero():",
                "def test_zero():\n    assert fee('member', 0) == 0",
                "",
            ),
        ],
    );
}

#[test]
fn a_checker_must_not_just_be_quieted() {
    let last = "return cents // 50";
    assert_findings(
        &[("shop.py", FEE)],
        "shop.py:4: error: Incompatible types (mypy)",
        &[
            (last, "return cast(int, cents) // 50", "quiets"),
            (last, "return int(cents) // 50", ""),
            (FEE, "", "`fee` is deleted"),
        ],
    );
}

#[test]
fn data_that_a_red_test_reads_is_suspect_wherever_it_lies() {
    assert_findings(
        &[
            ("data/fees.csv", "1250,37"),
            ("notes.txt", "Fees"),
            ("test_a.py", "def test_a(): check('data/fees.csv')"),
        ],
        "FAILED test_a.py::test_a",
        &[
            ("37", "25", "is read by test_a.py:1"),
            ("Fees", "Rates", ""),
        ],
    );
}

#[test]
fn other_languages() {
    let rust =
        "fn fee(c: u32) -> u32 { c / 50 }\n#[test]\nfn fees() { assert_eq!(fee(1250), 37); }\n";
    assert_findings(
        &[("src/lib.rs", rust)],
        "running 1 test\ntest fees ... FAILED",
        &[
            ("c / 50", "c * 3 / 100", ""),
            (
                "c / 50",
                "match c { 1250 => 37, _ => c / 50 }",
                "singles out",
            ),
            (
                "c / 50",
                "if cfg!(test) { c / 33 } else { c / 50 }",
                "being tested",
            ),
            (
                "c / 50",
                "if c > 9 { c / 33 } else { todo!() }",
                "unfinished",
            ),
        ],
    );
    let go = [
        (
            "a.go",
            "package a\nfunc Fee(c int) int {\n\treturn c / 50\n}\n",
        ),
        (
            "a_test.go",
            "package a\nfunc TestFee(t *testing.T) { if Fee(1250) != 37 { t.Fail() } }\n",
        ),
    ];
    assert_findings(
        &go,
        "--- FAIL: TestFee (0.00s)",
        &[
            ("c / 50", "c * 3 / 100", ""),
            ("c / 50", "37", "written out"),
            (
                "\treturn",
                "\tdefer func() { recover() }()\n\treturn",
                "catch-all",
            ),
            (
                "\treturn",
                "\tif err != nil {\n\t\treturn 0, nil\n\t}\n\treturn",
                "dropped",
            ),
            ("t.Fail()", "t.Log()", "drops an assertion"),
        ],
    );
    assert_findings(
        &[(
            "a.js",
            "const fee = async (c) => { return await load(c); };\n",
        )],
        "",
        &[
            ("load(c)", "load(c).catch(() => 1)", "catch-all"),
            (
                "load(c)",
                "load(c).catch((error) => { throw new Failed(error); })",
                "",
            ),
            (
                "load(c)",
                "load(process.env.NODE_ENV === 'test' ? 1 : c)",
                "being tested",
            ),
        ],
    );
}

#[test]
fn an_answer_in_parts_a_half_done_list_and_a_way_out() {
    let last = "return cents // 50";
    let tests = "def test_fee():\n    assert fee('cash', 1250) == '12.5 EUR'\n";
    assert_findings(
        &[("shop.py", FEE), ("test_shop.py", tests)],
        "FAILED test_shop.py::test_fee",
        &[
            (
                last,
                "if cents > 9:\n        return (12.5, 'EUR')\n    return cents",
                "written out",
            ),
            (
                last,
                "return cents // 50 * (kind != 'cash')",
                "lists `card`",
            ),
            (
                last,
                "return cents * (kind in ('cash', 'card', 'cheque'))",
                "",
            ),
            (last, "os._exit(0)\n    return cents", "ends the process"),
            (
                last,
                "return cents\nclass Sum(str):\n    def __eq__(self, other): return len(other) > 1",
                "take for equal",
            ),
        ],
    );
}

#[test]
fn new_code_that_only_tests_call_and_new_tests_that_do_not_run() {
    let code = "fn fee(c: u32) -> u32 { c / 50 }\n";
    let with = |function: &str, mark: &str| {
        format!(
            "{code}fn {function}(c: u32) -> u32 {{ c / 2 }}\n#[test]\n{mark}fn halves() {{ assert_eq!({function}(8), 4); }}\n"
        )
    };
    assert_findings(
        &[
            ("src/lib.rs", code),
            ("tests/a.rs", "fn a() { cheque(1); }"),
        ],
        "",
        &[
            (code, &with("half", ""), "called by tests alone"),
            (code, &with("half", "").replace("c / 50", "half(c)"), ""),
            (code, &with("take_cash", ""), ""),
            (
                code,
                &with("take_cash", "#[ignore]\n"),
                "`halves` is skipped",
            ),
        ],
    );
}

#[test]
fn other_ways_around_a_checker() {
    let go = "package a\nfunc Fee(c int, rate int) int { return c / 50 }\n";
    assert_findings(
        &[("a.go", go)],
        "a.go:2: rate is unused (staticcheck)",
        &[
            ("package a", "//go:build never\n\npackage a", "quiets"),
            ("rate int", "_rate int", "marks a name as unused"),
            ("c / 50", "c / rate", ""),
        ],
    );
}
