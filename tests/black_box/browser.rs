//! `browser` units and `verify_browser` in a job, on real Chromium.

use std::fs;
use std::net::TcpListener;

use executors::process::{Identity, processes_with_variable};
use serde_json::{Value, json};
use test_support::{images, program, project_root, wait_until};

use crate::harness::Repo;

const SERVE: &str = "python3 -m http.server --bind 127.0.0.1 $PORT";

fn repo() -> Option<Repo> {
    program("chromium").and(program("python3"))?;
    Some(Repo::new())
}

pub fn use_docker(repo: &mut Repo) {
    repo.env
        .push(("DOCKER_HOST".into(), images::engine().unwrap().into()));
}

#[track_caller]
pub fn assert_no_container_is_left(repo: &Repo) {
    let mounts = images::docker(&["ps", "--all", "--no-trunc", "--format", "{{.Mounts}}"]);
    assert!(!mounts.contains(repo.beside("state").to_str().unwrap()));
}

#[track_caller]
pub fn assert_no_process_is_left(repo: &Repo) {
    let root = repo.root.to_str().unwrap();
    wait_until("its processes to end", || {
        processes_with_variable(Identity::current().unwrap(), "DRIVER_TEST_ROOT", root).is_empty()
    });
}

/// A repository that holds one of the examples.
pub fn example(name: &str) -> Repo {
    let mut repo = Repo::new();
    let folder = project_root().join("examples").join(name);
    repo.sh(&format!("cp -R '{}/.' .", folder.display()));
    repo.commit("Add the example");
    repo.job = "job.yaml".into();
    repo
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_example_proves_a_page_and_then_downloads_from_it() {
    if program("chromium").and(program("python3")).is_none() {
        return;
    }
    let repo = example("browser");
    repo.run(&[]).exits(0);
    assert_eq!(repo.landed("main"), ["add-tea", "price-list"]);
    assert_eq!(
        repo.git(&["show", "main:prices.csv"]),
        "Assam,4\nSencha,6\nOolong,7"
    );
    let changed = repo.git(&["diff", "--name-only", "main~2", "main"]);
    assert_eq!(changed, "prices.csv\nshop.png\nsite/teas.json");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_broken_page_is_refused_and_the_retry_is_told_why() {
    let Some(repo) = repo() else { return };
    let actions = json!([{"goto": "/"}, {"timeout": 100}, {"expect": ["h1", "Hello"]}]);
    repo.units(json!([{"id": "page", "brief": "Greet.", "verify_browser": {"serve": SERVE, "actions": actions}}]));
    repo.agent(
        r#"echo '<h1></h1><script src="greet.js"></script><script>greet()</script>' > index.html
        [ $DRIVER_ATTEMPT = 1 ] && exit
        cp "$(sed -n 's/.*Screenshot: //p' "$OUT/prompt-page-2" | head -n 1)" "$OUT/seen.png"
        echo 'function greet() { document.querySelector("h1").append("Hello") }' > greet.js"#,
    );
    repo.run(&[]).exits(0);

    assert_eq!(repo.sessions(), ["page", "page"]);
    assert_eq!(repo.landed("main"), ["page"]);
    let prompt = repo.prompt("page", 2);
    for expected in [
        "FAILED at step 3",
        "greet is not defined",
        "/greet.js: HTTP 404",
    ] {
        assert!(prompt.contains(expected), "{expected} is not in:\n{prompt}");
    }
    let screenshot = fs::read(repo.out("seen.png")).unwrap();
    assert!(screenshot.starts_with(b"\x89PNG"));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn parallel_units_each_see_their_own_app() {
    let Some(repo) = repo() else { return };
    let unit = |id: &str, other: &str| {
        let serve = format!(
            r#"echo $PORT > "$OUT/{id}"; await {other}; cd "$TMPDIR"; echo '<h1>{id}</h1>' > index.html; {SERVE}"#
        );
        let actions =
            json!([{"goto": "/"}, {"expect": ["h1", id]}, {"screenshot": format!("{id}.png")}]);
        json!({"id": id, "browser": {"serve": serve, "actions": actions}, "verify": format!("test -s {id}.png")})
    };
    repo.units(json!([unit("left", "right"), unit("right", "left")]));
    repo.run(&["-j", "2"]).exits(0);

    assert_eq!(repo.ledger().len(), 2);
    let ports = ["left", "right"].map(|id| repo.marks(id).remove(0));
    assert_ne!(ports[0], ports[1]);
    assert_no_process_is_left(&repo);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_app_of_a_sandboxed_unit_is_served_from_its_sandbox() {
    let (Some(mut repo), Some(image)) = (repo(), images::busybox()) else {
        return;
    };
    use_docker(&mut repo);
    let serve = "test -f /.dockerenv && exec httpd -f -p 127.0.0.1:$PORT";
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    other.set_nonblocking(true).unwrap();
    let reach = format!(
        "fetch('http://{}/').catch(() => 0)",
        other.local_addr().unwrap()
    );
    let actions = json!([{"goto": "/"}, {"expect": ["h1", "Boxed"]}, {"eval": reach}]);
    repo.units(json!([{
        "id": "page", "run": "echo '<h1>Boxed</h1>' > index.html", "sandbox": {"image": image},
        "verify_browser": {"serve": serve, "actions": actions},
    }]));
    repo.run(&[]).exits(0);
    assert_eq!(repo.landed("main"), ["page"]);
    assert!(
        other.accept().is_err(),
        "the page reached a server of the host"
    );
    assert_no_container_is_left(&repo);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_browser_unit_is_ended_at_its_time_limit() {
    let Some(repo) = repo() else { return };
    let steps = json!({"serve": SERVE, "actions": [{"goto": "/"}, {"wait": 600_000}]});
    repo.units(json!([{"id": "idle", "browser": steps, "verify": "true"}]))
        .settings(json!({"session_timeout_seconds": 5, "max_retries": 1}));
    repo.run(&[]).exits(30).says("session_timeout_seconds");
    assert_no_process_is_left(&repo);
}

fn page_unit(action: Value) -> Value {
    json!([{"id": "page", "brief": "Do it.", "verify_browser": {"serve": SERVE, "actions": [action]}}])
}

#[test]
fn an_unknown_action_or_a_missing_browser_stops_the_job_before_any_session() {
    let repo = Repo::new();
    repo.agent("true").settings(json!({"chromium": "/absent"}));
    repo.units(page_unit(json!({"gotto": "/"})));
    repo.run(&[])
        .exits(2)
        .says("verify_browser.actions[0]")
        .says("`goto`");
    repo.units(page_unit(json!({"goto": "/"})));
    repo.run(&[]).exits(10).says("Install Chromium");
    assert_eq!(repo.sessions(), [""; 0]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_browser_that_does_not_start_costs_no_attempt() {
    let Some(repo) = repo() else { return };
    repo.program("broken", "#!/bin/sh\necho libnss3 is missing >&2; exit 127");
    repo.units(page_unit(json!({"goto": "/"})))
        .agent("echo hello > index.html")
        .settings(json!({"chromium": repo.beside("bin/broken"), "max_retries": 1}));
    repo.run(&[]).exits(10).says("libnss3 is missing");

    repo.program("broken", "#!/bin/sh\nexec chromium \"$@\"");
    repo.run(&[]).exits(0);
    assert_eq!(repo.sessions(), ["page"]);
}
