//! What a pull request says of work that is suspect or missing.

use serde_json::json;

use super::github;
use super::mock::BRANCH;
use crate::harness::{Repo, unit};

const TEST: &str = "import unittest
from calc import double


class Double(unittest.TestCase):
    def test_it(self):
        self.assertEqual(double(12345), 24690)
";
const AGENT: &str = r#"[ "$DRIVER_ROLE" = reviewer ] ||
    printf 'def double(n):\n    if n == 12345:\n        return 24690\n    return 0\n' > calc.py"#;

#[test]
#[ignore = "slow"]
fn a_long_text_fits_and_still_leads_with_the_suspect_work() {
    let mut repo = Repo::new();
    repo.write("test_calc.py", TEST)
        .write("calc.py", "def double(n):\n    return 0\n");
    repo.agent(AGENT);
    let mock = github::start(&mut repo);
    let mut units = Vec::from_iter((0..300).map(|number| unit(&format!("{number:070}"), &["a"])));
    units.push(json!({"id": "a", "issue": 1, "brief": "Make double work.", "verify": "python3 -B -m unittest -v"}));
    repo.units(json!(units));
    repo.run(&["--pr", "--only", "a", "--branch", BRANCH])
        .says("1 unit suspect");
    let theirs = "Ada's words. ".repeat(4000);
    mock.state().page("/pulls")[0]["body"] = theirs.as_str().into();
    repo.driver(&["pr"]).exits(0);

    let mut state = mock.state();
    let notes = state.sent("POST /pulls/9/reviews");
    let note = &notes[0]["comments"][0];
    assert_eq!(
        (notes.len(), &note["path"], &note["line"]),
        (1, &json!("calc.py"), &json!(2))
    );
    assert!(note["body"].as_str().unwrap().starts_with("**Suspect.**"));
    let body = state.page("/pulls")[0]["body"].as_str().unwrap().to_owned();
    assert!(body.len() <= 65_536 && body.starts_with(theirs.trim_end()));
    for part in [
        "### Not proven\n\n- `a` in",
        ", suspect: `calc.py:2",
        "more, which `driver report` lists",
        "Closes #1",
    ] {
        assert!(
            body.contains(part),
            "{part} is not in {}",
            &body[theirs.len()..]
        );
    }
}
