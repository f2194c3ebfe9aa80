//! Names that differ only in case. On a Mac these tests meet a file system that ignores it. On Linux
//! they meet a repository that says so and workspaces that do not, as under WSL.

use super::{files, job};
use crate::harness::Repo;

fn ignoring_case(agent: &str) -> Repo {
    let repo = job(1, agent);
    repo.git(&["config", "core.ignoreCase", "true"]);
    repo
}

#[test]
fn a_rename_that_changes_only_the_case_lands() {
    let repo = ignoring_case(
        "mv button.js t; mv t Button.js; mv lib t; mv t Lib; echo new >Lib/y; touch a.txt",
    );
    repo.sh(
        "mkdir lib; echo b >button.js; echo x >lib/x; git add lib button.js; git commit -qm Add",
    );
    repo.run(&["--branch", "Main"])
        .exits(2)
        .says("differs from the branch main only in case");
    repo.run(&["--branch", "night"]).exits(0);
    assert_eq!(
        repo.git(&["ls-tree", "-r", "--name-only", "night"]),
        "Button.js\nLib/x\nLib/y\nREADME.md\na.txt"
    );
}

#[test]
fn tracked_names_that_differ_only_in_case_keep_their_own_contents() {
    let repo = ignoring_case("touch a.txt; git add -A; git commit -qm Work; echo more >>notes");
    repo.sh(r#"git switch -qc other
        export GIT_INDEX_FILE=.git/twins; git read-tree main
        for name in NOTES notes Docs/a docs/b; do
            git update-index --add --cacheinfo "100644,$(echo $name | git hash-object -w --stdin),$name"
        done
        git update-ref refs/heads/main "$(git commit-tree -p main -m Add "$(git write-tree)")""#);
    let output = repo.run(&["--branch", "main"]).exits(0);
    assert_eq!(files(&repo), "Docs/a NOTES README.md a.txt docs/b notes");
    assert_eq!(repo.git(&["show", "main:NOTES"]), "NOTES");
    if repo.has("readme.md") {
        output.says("one file with notes");
        assert_eq!(repo.git(&["show", "main:notes"]), "notes");
    } else {
        assert_eq!(repo.git(&["show", "main:notes"]), "notes\nmore");
    }
}
