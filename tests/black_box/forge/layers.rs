//! A stack that is merged out of turn, fails its recheck or is reverted, on the mock of GitHub.

use serde_json::{Value, json};

use super::github;
use super::mock::{Mock, State, TIME};
use crate::harness::{HONEST, Repo, unit};

/// Keeps any number of requests, numbered from 1.
fn write(state: &mut State, call: &str, body: &Value) -> Value {
    if call == "POST /pulls" {
        let number = state.page("/pulls").as_array().unwrap().len() + 1;
        for path in ["pulls/N/comments", "pulls/N/reviews", "issues/N/comments"] {
            state.set(
                &format!("/{}", path.replace('N', &number.to_string())),
                json!([]),
            );
        }
        let end = |key: &str| json!({"ref": body[key], "sha": "HEAD", "repo": {"id": 1}});
        let pull = json!({
            "number": number, "html_url": format!("https://github.com/ada/tools/pull/{number}"),
            "user": {"id": 3, "login": "ada"}, "state": "open", "title": body["title"], "body": body["body"],
            "draft": body["draft"], "head": end("head"), "base": end("base"),
        });
        return state.add("/pulls", pull);
    } else if let Some(number) = call.strip_prefix("PATCH /pulls/") {
        let pull = &mut state.page("/pulls")[number.parse::<usize>().unwrap() - 1];
        if body["body"].is_string() {
            pull["body"] = body["body"].clone();
        }
        if body["base"].is_string() {
            pull["base"]["ref"] = body["base"].clone();
        }
    }
    json!({"data": {}})
}

struct Site {
    repo: Repo,
    mock: Mock,
}

impl Site {
    fn new(agent: &str) -> Self {
        let mut repo = Repo::new();
        repo.agent(agent);
        let mock = github::start_with(&mut repo, write);
        let mut units = json!([unit("a", &[]), unit("b", &["a"])]);
        units[1]["issue"] = 20.into();
        repo.units(units);
        Self { repo, mock }
    }

    fn add_unit(&self, id: &str) {
        self.repo.edit_job(|job| {
            job["plan"]["units"]
                .as_array_mut()
                .unwrap()
                .push(unit(id, &[]))
        });
    }

    fn count(&self) -> usize {
        self.mock
            .state()
            .sent("POST /pulls")
            .iter()
            .filter(|it| it["head"].is_string())
            .count()
    }

    fn field(&self, number: usize, pointer: &str) -> String {
        let pull = self.mock.state().page("/pulls")[number - 1].clone();
        pull.pointer(pointer).unwrap().as_str().unwrap().to_owned()
    }

    fn commit(&self, number: usize, end: &str) -> String {
        let branch = self.field(number, &format!("/{end}/ref"));
        self.repo
            .sh(&format!("git -C ../remote.git rev-parse {branch}"))
    }

    /// The request's base, and the files that it changes there.
    fn offer(&self, number: usize) -> String {
        let range = format!(
            "{}...{}",
            self.commit(number, "base"),
            self.commit(number, "head")
        );
        let files = self.repo.sh(&format!(
            "git -C ../remote.git diff --name-only {range} | xargs"
        ));
        format!("{}: {files}", self.field(number, "/base/ref"))
    }

    fn status(&self, number: usize) -> String {
        let call = format!("POST /statuses/{}", self.commit(number, "head"));
        let last = self.mock.state().sent(&call).pop().unwrap();
        ["state", "description"]
            .map(|key| last[key].as_str().unwrap())
            .join(": ")
    }

    fn merge(&self, number: usize, is_squash: bool) {
        let (head, base) = (self.commit(number, "head"), self.field(number, "/base/ref"));
        let second = if is_squash {
            String::new()
        } else {
            format!("-p {head}")
        };
        let merge = self.repo.sh(&format!(
            "cd ../remote.git
            tree=$(git merge-tree --write-tree {base} {head})
            made=$(git -c user.name=Ada -c user.email=ada@example.com commit-tree -m Merged -p {base} {second} $tree)
            git update-ref refs/heads/{base} $made; echo $made"
        ));
        let mut state = self.mock.state();
        let pull = &mut state.page("/pulls")[number - 1];
        pull["state"] = "closed".into();
        pull["merged_at"] = TIME.into();
        pull["merge_commit_sha"] = merge.into();
        pull["head"]["sha"] = head.into();
    }
}

#[test]
#[ignore = "slow"]
fn work_that_was_merged_into_a_dead_branch_is_offered_again() {
    let site = Site::new(HONEST);
    site.repo.run(&["--pr", "--stack"]).exits(0);
    site.merge(1, true);
    site.merge(2, false);
    // As Gitea does, the forge gives the branch's latest commit as the merged request's head.
    let moved = site.commit(1, "head");
    site.mock.state().page("/pulls")[0]["head"]["sha"] = moved.into();
    site.repo.sh("git fetch -q");
    site.repo
        .run(&["--pr"])
        .exits(0)
        .says("/pull/2 was merged into")
        .never_says("merged https://github.com/ada/tools/pull/2");
    assert_eq!(site.offer(3), "main: b.txt");
    site.merge(3, true);
    site.repo
        .run(&["--pr", "--watch"])
        .exits(0)
        .never_says("was merged into");
    assert_eq!(site.count(), 3);
}

#[test]
#[ignore = "slow"]
fn a_stack_that_is_merged_from_the_top_and_deleted_is_not_offered_again() {
    let site = Site::new(HONEST);
    site.repo.run(&["--pr", "--stack"]).exits(0);
    site.merge(2, true);
    site.merge(1, true);
    for number in [1, 2] {
        let branch = site.field(number, "/head/ref");
        site.repo
            .sh(&format!("git -C ../remote.git branch -D {branch}"));
    }
    site.add_unit("c");
    site.repo
        .run(&["--pr"])
        .exits(0)
        .never_says("was merged into");
    assert_eq!(site.count(), 3);
    assert_eq!(site.offer(3), "main: c.txt");
    assert!(!site.field(3, "/body").contains("Closes"));
}

#[test]
#[ignore = "slow"]
fn a_layer_on_which_the_recheck_failed_is_never_green() {
    let site = Site::new(
        "case $DRIVER_UNIT in b) echo done > b.txt; rm a.txt ;; *) echo done > a.txt ;; esac",
    );
    let failed = "pending: The job's recheck failed on these files";
    site.repo
        .run(&["--pr", "--stack", "--max-sessions", "2"])
        .exits(20);
    assert_eq!(
        site.status(1),
        "success: The last unit's check passes on these files: 1 unit proven"
    );
    assert_eq!(site.status(2), failed);
    site.repo.run(&["--pr"]).exits(0);
    assert_eq!(site.status(2), failed);
    assert!(
        site.status(3)
            .starts_with("success: The checks pass on these files")
    );
}

#[test]
#[ignore = "slow"]
fn a_reverted_layer_is_pending_and_has_its_revert_on_top() {
    let site = Site::new(HONEST);
    site.repo.run(&["--pr", "--stack"]).exits(0);
    assert!(site.field(2, "/body").contains("Closes #20"));
    site.repo.driver(&["revert", "job.json", "b"]).exits(0);
    site.repo.run(&["--pr"]).exits(0).says("/pull/2");
    assert!(
        site.status(2)
            .starts_with("pending: This holds work that has been reverted")
    );
    assert!(!site.field(2, "/body").contains("Closes"));
    assert_eq!(
        site.offer(3),
        format!("{}: b.txt", site.field(2, "/head/ref"))
    );
    assert!(!site.field(3, "/body").contains("No unit made"));
}

#[test]
#[ignore = "slow"]
fn a_stack_waits_until_the_request_for_all_the_work_is_closed() {
    let site = Site::new(HONEST);
    site.repo.run(&["--pr"]).exits(0);
    site.repo
        .driver(&["pr", "--stack"])
        .exits(10)
        .says("/pull/1 offers all")
        .says("close it first");
    assert_eq!(site.count(), 1);
    site.mock.state().page("/pulls")[0]["state"] = "closed".into();
    site.repo.driver(&["pr", "--stack"]).exits(0);
    assert_eq!(site.count(), 3);
}

#[test]
#[ignore = "slow"]
fn a_stack_starts_after_a_request_for_all_the_work_that_was_squashed() {
    // With `--pr` the base is synced first. Without it, the new layer must be rebased.
    for flags in [&["--pr", "--stack"][..], &[]] {
        let site = Site::new(
            r#"echo done > "$DRIVER_UNIT.txt"; [ "$DRIVER_UNIT" != b ] || echo b > a.txt"#,
        );
        site.repo.run(&["--pr"]).exits(0);
        site.merge(1, true);
        site.repo.driver(&["pr", "--stack"]).exits(0).says("merged");
        assert_eq!(site.count(), 1);
        site.add_unit("c");
        site.repo.run(flags).exits(0);
        // As Gitea does after a push, the forge gives a head that was never merged.
        site.mock.state().page("/pulls")[0]["head"]["sha"] =
            site.repo.unit("c")["commits"][0].clone();
        site.repo.driver(&["pr", "--stack"]).exits(0);
        assert_eq!((site.count(), site.offer(2)), (2, "main: c.txt".into()));
        assert!(site.status(2).starts_with("success"));
    }
}

#[test]
#[ignore = "slow"]
fn strayed_work_that_conflicts_needs_a_person_until_a_sync_lands() {
    let site = Site::new(
        r#"case $DRIVER_UNIT in
        sync*) if [ -e "$OUT/go" ]; then echo ours > b.txt; else say '{"status": "blocked", "question": "Whose?"}'; fi ;;
        *) echo done > "$DRIVER_UNIT.txt" ;;
        esac"#,
    );
    site.repo.run(&["--pr", "--stack"]).exits(0);
    site.repo.sh("cd ..; git clone -q remote.git hers; cd hers; echo hers > b.txt; git add -A; git commit -qm 'By Ada'; git push -q");
    site.merge(1, true);
    site.merge(2, true);
    site.repo.sh(&format!(
        "git -C ../remote.git branch -D {}",
        site.field(2, "/head/ref")
    ));
    let lost = "/pull/2 is not in main, and conflicts with it";
    site.repo.driver(&["pr"]).exits(10).says(lost);
    site.repo.run(&["--pr"]).exits(10).says(lost);
    assert_eq!(site.count(), 2);

    site.repo.sh(r#"touch "$OUT/go""#);
    site.repo.driver(&["answer", "job.json", "Ours"]).exits(0);
    site.repo.run(&["--pr"]).exits(0);
    assert_eq!(site.offer(3), "main: b.txt");
    site.merge(3, true);
    site.repo
        .run(&["--pr"])
        .exits(0)
        .never_says("was merged into");
    assert_eq!(site.count(), 3);
}

#[test]
#[ignore = "slow"]
fn a_layer_that_ends_in_a_revert_made_with_git_is_pending() {
    let site = Site::new(HONEST);
    site.repo.run(&["--pr", "--stack"]).exits(0);
    site.repo
        .sh("git checkout -q driver/night; git revert --no-edit HEAD");
    site.add_unit("c");
    site.repo.run(&["--pr"]).exits(0);
    assert!(
        site.status(2)
            .starts_with("pending: This holds work that has been reverted")
    );
    assert_eq!(
        site.status(3),
        "pending: Not checked: it ends in a revert that was made with git"
    );
    assert_eq!(
        site.offer(3),
        format!("{}: b.txt", site.field(2, "/head/ref"))
    );
    assert_eq!(
        site.offer(4),
        format!("{}: c.txt", site.field(3, "/head/ref"))
    );
    assert!(site.status(4).starts_with("success"));
}
