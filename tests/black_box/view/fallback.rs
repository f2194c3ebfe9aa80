//! Where namespaces are missing.

use serde_json::json;

use super::{User, job, run_as};

fn landlock_keeps_the_checkout_whole(user: User) {
    let work = r#"for write in 'echo new > README.md' 'echo new > new.txt' 'rm README.md' 'mv .git moved' 'echo x >> .git/config'; do
            if (cd "$ROOT"; eval "$write"); then exit 1; fi
        done
        test -z "${GH_TOKEN:-}"; test "${#TMPDIR}" -le 40
        touch ~/cache "$TMPDIR/scratch" a.txt; mkdir folder; mv a.txt folder; git add -A; git commit -qm Work"#;
    let Some(mut repo) = job("test -f folder/a.txt", work) else {
        return;
    };
    repo.env.push(("GH_TOKEN".into(), "made-up".into()));
    repo.take_bubblewrap_away();
    let Some(run) = run_as(user, &repo) else {
        return;
    };
    let said = run.exits(0).says("sessions can read your checkout").all();
    assert_eq!(
        said.matches("bubblewrap does not work here").count(),
        1,
        "{said}"
    );
    assert_eq!(repo.read("README.md"), "A project.\n");
}

#[test]
fn landlock_keeps_the_checkout_of_root_whole() {
    landlock_keeps_the_checkout_whole(User::Root);
}

#[test]
fn landlock_keeps_the_checkout_of_an_ordinary_user_whole() {
    landlock_keeps_the_checkout_whole(User::Ordinary);
}

#[test]
fn confine_true_refuses_before_any_session() {
    let Some(repo) = job("test -f a.txt", "touch a.txt") else {
        return;
    };
    repo.settings(json!({"confine": true}));
    repo.run(&["--in-place"])
        .exits(10)
        .says("leave that flag out");
    repo.take_bubblewrap_away();
    for command in ["check", "run"] {
        let refused = repo.driver(&[command, "job.json"]);
        refused
            .exits(10)
            .says("`confine` is true, but bubblewrap does not work here");
    }
    assert!(repo.sessions().is_empty());
    repo.settings(json!({"confine": false}))
        .run(&[])
        .exits(0)
        .never_says("bubblewrap");
}

#[test]
fn a_checkout_that_is_the_home_folder_stays_in_sight() {
    let Some(mut repo) = job("test -f a.txt", "cp ~/login a.txt") else {
        return;
    };
    repo.write("login", "").sh("cp ~/.gitconfig .");
    repo.env
        .push(("HOME".into(), repo.root.display().to_string()));
    repo.run(&[])
        .exits(0)
        .says("the checkout holds your home folder");
}
