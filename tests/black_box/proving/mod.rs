//! What a pass is worth: no false "done", and "proven" only with evidence.

mod checks;
mod claims;
mod history;
mod no_work;
mod turns;
mod unpinned;
mod weak;
mod workdir;

use serde_json::json;

use crate::harness::Repo;

const SUITE: &str = "python3 -m unittest -v";
const TEST: &str = "import unittest, calc
class T(unittest.TestCase):
    def test_add(self): self.assertEqual(calc.add(1, 2), 3)
";
const WRONG: &str = "def add(a, b): return 0\n";
const RIGHT: &str = "def add(a, b): return a + b\n";

/// A project with one test, of this code. A unit gets one attempt.
fn project(code: &str) -> Repo {
    let repo = Repo::new();
    repo.write("calc.py", code).write("test_calc.py", TEST);
    repo.write(
        ".gitignore",
        "__pycache__\n.pytest_cache\n/job.json*\n/driver.json\n",
    )
    .commit("Add");
    repo.settings(json!({"max_retries": 1}));
    repo
}

fn checked_by(verify: &str) -> serde_json::Value {
    json!([{"id": "a", "brief": "Do it.", "verify": verify}])
}
