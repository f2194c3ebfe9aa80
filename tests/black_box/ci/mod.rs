//! `driver run --ci`, in clones of a bare remote that lies in the test's folder.

mod irreversible;
mod loops;
mod recurring;
mod remote;
mod services;

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::harness::{Output, Repo, Running};

/// A person's checkout, which pushes to the remote. Triggers work in clones beside it.
struct Forge {
    person: Repo,
}

impl Forge {
    /// Commits what `person` holds, and pushes it as `main`.
    fn of(person: Repo) -> Self {
        person.sh("git add -A; git commit -qm 'Add the job'
            git init -q --bare -b main ../remote.git
            git -C ../remote.git config receive.denyNonFastForwards true
            git remote add origin ../remote.git; git push -qu origin main");
        Self { person }
    }

    fn clone(&self, name: &str, flags: &str) -> PathBuf {
        self.person.sh(&format!(
            r#"cd ..; git clone -q {flags} "file://$PWD/remote.git" {name}"#
        ));
        self.person.beside(name)
    }

    fn command(&self, clone: &str, flags: &[&str]) -> Command {
        let mut command = self
            .person
            .driver_command(&["run", &self.person.job, "--ci"]);
        command.args(flags).current_dir(self.person.beside(clone));
        command
    }

    fn spawn(&self, clone: &str, flags: &[&str]) -> Running {
        self.person.start(&mut self.command(clone, flags))
    }

    /// A run in a new clone that is shallow and detached, as CI services make them.
    fn trigger(&self, clone: &str, flags: &[&str]) -> Running {
        self.clone(clone, "--depth 1");
        self.person.sh(&format!(
            "cd ../{clone}; git checkout -q --detach; git branch -qD main"
        ));
        self.spawn(clone, flags)
    }

    fn run(&self, clone: &str, flags: &[&str]) -> Output {
        self.trigger(clone, flags).wait()
    }

    /// git, in the remote.
    #[track_caller]
    fn git(&self, words: &str) -> String {
        self.person.sh(&format!("git -C ../remote.git {words}"))
    }

    fn landed(&self, branch: &str) -> Vec<String> {
        let format = "--format='%(trailers:key=Driver-Unit,valueonly)'";
        let log = self.git(&format!("log --reverse --topo-order {format} {branch}"));
        log.split_whitespace().map(String::from).collect()
    }

    #[track_caller]
    fn file(&self, branch: &str, path: &str) -> String {
        self.git(&format!("show {branch}:{path}"))
    }

    fn units(&self, branch: &str) -> Vec<Value> {
        let job: Value = serde_json::from_str(&self.file(branch, &self.person.job)).unwrap();
        job["plan"]["units"].as_array().unwrap().clone()
    }

    /// Each ledger line as `UNIT OUTCOME`, with its event in front if it has one.
    fn ledger(&self, branch: &str) -> Vec<String> {
        let ledger = self.file(branch, &format!("{}.log.jsonl", self.person.job));
        let words = |line: &str| {
            let line: Value = serde_json::from_str(line).unwrap();
            let words = ["event", "unit", "outcome"].map(|key| line[key].as_str());
            words.into_iter().flatten().collect::<Vec<_>>().join(" ")
        };
        ledger.lines().map(words).collect()
    }

    /// Every unit is done, by commits that are on the branch.
    #[track_caller]
    fn assert_finished(&self, branch: &str) {
        for unit in self.units(branch) {
            assert_eq!(unit["status"], "done", "{unit}");
            let commit = unit["commits"][0].as_str().unwrap();
            self.git(&format!("merge-base --is-ancestor {commit} {branch}"));
        }
    }
}
