//! Virtualenvs and editable installs, with the files that the installers write.

use serde_json::json;

use super::{export, judges_the_workspace, one_unit};
use crate::harness::Repo;

const CHECK: &str = "python3 -c 'import calc.word; print(calc.word.WORD)'";
const SITE: &str = r#"$(python3 -c 'import site; print(site.getsitepackages()[0])')"#;
const PATH_FILE: &str = r#"echo "$ROOT/src" > _calc.pth"#;

fn project() -> Repo {
    let repo = Repo::new();
    repo.write(".gitignore", ".venv/\n_version.py\n*.so\n__pycache__/\n")
        .write("src/calc/__init__.py", "")
        .write("src/calc/word.py", "WORD = 'old'\n")
        .write("src/calc/fast.c", "")
        .commit("Add the package");
    repo
}

/// With a virtualenv at `place` on the PATH, in whose packages `install` has run.
fn installed(place: &str, install: &str) -> Repo {
    let mut repo = project();
    repo.sh(&format!(r#"python3 -m venv --without-pip "{place}""#));
    export(&mut repo, "PATH", &format!("{place}/bin:$PATH"));
    repo.sh(&format!("cd \"{SITE}\"\n{install}"));
    repo
}

fn active(install: &str) -> Repo {
    let mut repo = installed("$ROOT/.venv", install);
    export(&mut repo, "VIRTUAL_ENV", "$ROOT/.venv");
    repo
}

fn judges_the_package(make: impl Fn() -> Repo, check: &str) {
    let good = "sed -i s/old/new/ src/calc/word.py";
    judges_the_workspace(make, check, "rm src/calc/word.py", good);
}

#[test]
fn a_path_file_leads_to_the_workspace() {
    judges_the_package(|| active(PATH_FILE), CHECK);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_finder_of_setuptools_leads_to_the_workspace_in_a_virtualenv_that_is_only_on_the_path() {
    let install = r#"echo 'import __editable___calc_finder' > __editable__.calc.pth
cat > __editable___calc_finder.py <<END
import importlib.util, sys
MAPPING = {'calc': '$ROOT/src/calc'}
class Finder:
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + '/__init__.py')
sys.meta_path.append(Finder)
END"#;
    judges_the_package(|| installed("$HOME/venv", install), CHECK);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_linked_package_leads_to_the_workspace() {
    judges_the_package(|| active(r#"ln -s "$ROOT/src/calc" calc"#), CHECK);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_installed_copy_of_the_project_does_not_stand_in() {
    let install = r#"cp -r "$ROOT/src/calc" .; mkdir calc-1.dist-info
        echo "{\"url\": \"file://$ROOT\", \"dir_info\": {}}" > calc-1.dist-info/direct_url.json"#;
    judges_the_package(|| active(install), CHECK);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_install_for_the_user_leads_to_the_workspace() {
    let make = || {
        let repo = project();
        let site = "site=$(python3 -m site --user-site)";
        repo.sh(&format!(
            r#"{site}; mkdir -p "$site"; cd "$site"; {PATH_FILE}"#
        ));
        repo
    };
    judges_the_package(make, CHECK);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_python_that_only_the_check_names_imports_the_workspace_and_its_own_sitecustomize() {
    let make = || {
        let mut repo = installed("$HOME/venv", PATH_FILE);
        repo.env.clear();
        repo.sh(
            "mkdir ~/own; echo 'import builtins; builtins.show = print' > ~/own/sitecustomize.py",
        );
        repo.sh(r#"cd ~/venv/lib/*/site-packages; echo "import sys; sys.path.insert(1, '$HOME/own')" > own.pth"#);
        repo
    };
    judges_the_package(
        make,
        "~/venv/bin/python -c 'import calc.word; show(calc.word.WORD)'",
    );
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn pythonpath_leads_to_the_workspace() {
    let make = || {
        let mut repo = project();
        export(&mut repo, "PYTHONPATH", "$ROOT/src");
        repo
    };
    judges_the_package(make, CHECK);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_script_that_names_the_users_python_runs_in_the_workspaces() {
    let install = format!(
        r#"{PATH_FILE}; echo 'def say(it): print(it)' > runner.py; cd "$ROOT/.venv/bin"
cat > say <<END
#!/bin/sh
'''exec' "$PWD/python" "\$0" "\$@"
' '''
import calc.word, runner
runner.say(calc.word.WORD)
END
chmod +x say"#
    );
    judges_the_package(|| active(&install), "say");
    judges_the_package(|| active(&install), ".venv/bin/say");
}

#[test]
fn generated_files_are_there_until_their_source_changes_and_never_land() {
    let repo = active(PATH_FILE);
    repo.write("src/calc/_version.py", "")
        .write("src/calc/fast.so", "");
    let check =
        "python3 -c 'import calc._version' && test -s src/calc/fast.c -a ! -e src/calc/fast.so";
    one_unit(
        &repo,
        check,
        "test -e src/calc/fast.so && echo 'int i;' > src/calc/fast.c",
    );
    repo.run(&[]).exits(0);
    assert_eq!(
        repo.git(&["diff", "--name-only", "HEAD~"]),
        "src/calc/fast.c"
    );

    // The checkout now has the new source, beside the old build.
    repo.edit_job(|job| {
        let verify = "test -f b.txt -a -e src/calc/_version.py -a ! -e src/calc/fast.so";
        let units = job["plan"]["units"].as_array_mut().unwrap();
        units.push(json!({"id": "b", "brief": "Do it.", "verify": verify}));
    });
    repo.agent("touch b.txt").run(&[]).exits(0);
}

#[test]
fn what_setup_or_a_session_installs_stays_in_its_workspace() {
    let repo = active(PATH_FILE);
    let listing = "find .venv -name __pycache__ -prune -o -type f -exec cksum {} + | sort";
    let before = repo.sh(listing);
    let check = "test -f a.txt && python3 -c 'import by_setup' && ! python3 -c 'import by_agent'";
    one_unit(
        &repo,
        check,
        &format!(r#"touch "{SITE}/by_agent.py" a.txt"#),
    );
    let setup = r#"cd "$VIRTUAL_ENV"/lib/*/site-packages && touch by_setup.py && echo > _calc.pth"#;
    repo.settings(json!({"setup": setup}));
    repo.run(&[]).exits(0);
    assert_eq!(repo.sh(listing), before);
}
