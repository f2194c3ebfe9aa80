//! `driver exec browser` and `driver browse`, on real Chromium against the app in `site/`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use executors::process::{Identity, descendants, free_port};
use rustix::process::Signal;
use serde_json::{Value, json};
use test_support::{program, project_root, wait_until};

use crate::exec::{Bench, result_of};

/// Generous, since the machine may be very busy.
fn patient() -> Value {
    json!({"timeout": 90_000})
}

pub fn serve_command() -> String {
    let app = project_root().join("tests/black_box/site/app.py");
    format!("python3 '{}'", app.display())
}

fn bench() -> Option<Bench> {
    program("chromium")
        .and(program("python3"))
        .map(|_| Bench::new())
}

fn browser(bench: &Bench, actions: &Value) -> Command {
    let mut command = bench.driver(&["exec", "browser", "--artifacts", "artifacts"]);
    command.args([
        "--serve",
        &serve_command(),
        "--actions",
        &actions.to_string(),
    ]);
    command
}

#[track_caller]
fn passes(command: &mut Command) -> Value {
    let (code, result) = result_of(command);
    assert_eq!((code, &result["ok"]), (0, &json!(true)), "{result:#}");
    result
}

fn is_png(path: &Path) -> bool {
    fs::read(path).unwrap().starts_with(b"\x89PNG")
}

/// Starts a run, and returns once its page is open and it waits for an element that never comes.
fn start_waiting(bench: &Bench) -> Child {
    let actions = json!([{"goto": "/slow"}, patient(), {"wait": "#never"}]);
    let log = fs::File::create(bench.path("log")).unwrap();
    let mut command = browser(bench, &actions);
    // A killed run cannot remove the folder in /tmp that a long TMPDIR calls for.
    command.env("TMPDIR", bench.path(""));
    let child = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
    wait_until("the page", || bench.read("log").contains("  2. "));
    child
}

fn command_line(process: Identity) -> String {
    let line = fs::read(format!("/proc/{}/cmdline", process.pid));
    String::from_utf8_lossy(&line.unwrap_or_default()).into_owned()
}

/// The processes below `child` whose command line has `flag`.
fn with_flag(child: &Child, flag: &str) -> Vec<Identity> {
    let mut found = descendants(&[Identity::of(child.id()).unwrap()]);
    found.retain(|process| command_line(*process).contains(flag));
    assert!(!found.is_empty(), "no process has {flag}");
    found
}

fn finish(child: Child) -> (Option<i32>, Value) {
    let output = child.wait_with_output().unwrap();
    (
        output.status.code(),
        serde_json::from_slice(&output.stdout).unwrap(),
    )
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn every_action_works_on_a_real_page() {
    let Some(bench) = bench() else { return };
    fs::write(bench.path("one.txt"), "first file").unwrap();
    fs::write(bench.path("two.txt"), "second file").unwrap();
    let awkward = r#"Zoë "'); </script> ${x} \ 🍵"#;
    let actions = r##"[
        {"timeout": 90000}, {"goto": "/"}, {"extract": "li"},
        {"eval": "({sum: 1 + await 2, half: 'a'})"}, {"screenshot": true},
        {"expect": ["title", "Order form"]},
        {"fill": [{"label": "Name"}, AWKWARD]}, {"expect": ["#name", {"equals": AWKWARD}]},
        {"fill": ["#name", ""]}, {"expect": ["#name", ""]},
        {"fill": [{"label": "Day"}, "2030-01-31"]}, {"expect": ["#day", "2030-01-31"]},
        {"fill": ["#notes", "new"]}, {"expect": ["#notes", {"equals": "new"}]},
        {"type": [{"placeholder": "search"}, "a1"]}, {"press": "Control+a"}, {"press": "Shift+b"},
        {"expect": ["#keys", "[a][1][Control][a][Shift][B]"]}, {"expect": ["#search", {"equals": "B"}]},
        {"select": [{"label": "Size", "exact": true}, "Large"]}, {"expect": ["#out", "size l"]},
        {"check": {"label": "I agree"}}, {"check": "#agree"}, {"uncheck": "#gift"},
        {"expect_count": ["#agree:checked, #gift:not(:checked)", 2]},
        {"upload": ["#file", "one.txt"]}, {"expect": ["#out", "first file"]},
        {"upload": ["text=Attach", "two.txt"]}, {"expect": ["#out", "second file"]},
        {"download": [{"role": "link", "name": "Export"}, "out/order.csv"]}, {"download": "text=Export"},
        {"click": "#delete"}, {"expect": ["#out", "kept"]}, {"expect_dialog": "Really delete?"},
        {"dialog": "accept"}, {"click": "#delete"}, {"expect": ["#out", "deleted"]},
        {"dialog": ["accept", "Sencha"]}, {"click": "#rename"}, {"expect": ["#out", "Sencha"]},
        {"hover": "#twice"}, {"expect": ["#out", "hovered"]},
        {"double_click": "#twice"}, {"expect": ["#out", "twice"]},
        {"click": {"role": "button", "name": "Add", "within": {"test_id": "black"}}},
        {"expect": ["#out", "black"]},
        {"click": {"text": "Add", "nth": 0}}, {"expect": ["//p[@id='out']", "green"]},
        {"click": "tea-card .brew"}, {"expect": ["tea-card", "Brewing"]},
        {"expect_visible": {"role": "button", "name": "Brewing"}}, {"expect_hidden": "#secret"},
        {"click": "#begin"}, {"click": {"text": "Pay now"}}, {"expect": ["#out", "paid"]},
        {"frame": "#near"}, {"fill": ["#card", 41]}, {"click": "button"},
        {"expect": ["#out", "41 at 127.0.0.1"]}, {"frame": null},
        {"frame": "#far"}, {"fill": [{"label": "Card"}, "42"]}, {"click": {"role": "button"}},
        {"expect": ["#out", "42 at localhost"]}, {"eval": "() => location.hostname"}, {"frame": null},
        {"frame": "#inert"}, {"check": "input"}, {"expect_count": [":checked", 1]}, {"frame": null},
        {"click": "text=Terms"}, {"tab": 1}, {"expect": ["h1", "Arrived"]}, {"tab": 0},
        {"viewport": [400, 600]}, {"eval": "function () { return innerWidth }"}, {"wait": 1},
        {"fill": ["#name", "Ada"]}, {"press": ["#name", "Enter"]}, {"eval": "location.search"},
        {"expect_url": "/slow"}, {"expect_url": {"matches": "name=Ada$"}}, {"expect_no_errors": true},
        {"goto": ["http://127.0.0.1:$PORT/broken", 500]}
    ]"##;
    let actions = actions.replace("AWKWARD", &json!(awkward).to_string());
    let result = passes(&mut browser(&bench, &actions.parse().unwrap()));

    let results = result["results"].as_array().unwrap();
    assert_eq!(results[1], json!({"goto": "/", "ok": true}));
    assert_eq!(results[2]["text"], json!(["Green Add", "Black Add"]));
    assert_eq!(results[6], json!({"fill": {"label": "Name"}, "ok": true}));
    let values: Value = results
        .iter()
        .filter_map(|r| r.get("value").cloned())
        .collect();
    assert_eq!(
        values,
        json!([{"sum": 3, "half": "a"}, "localhost", 400, "?name=Ada"])
    );
    assert!(is_png(Path::new(
        result["screenshot_path"].as_str().unwrap()
    )));
    assert_eq!(bench.read("out/order.csv"), "tea,3");
    assert_eq!(bench.read("artifacts/order.csv"), "tea,3");
    bench.assert_nothing_is_left();
}

#[test]
fn a_failure_ends_the_log_with_all_that_a_retry_needs() {
    let Some(bench) = bench() else { return };
    let spec = json!({
        "serve": ["sh", "-c", serve_command()],
        "artifacts": "artifacts",
        "actions": [{"goto": "/faulty.html"}, {"timeout": 100}, {"expect": ["h1", "Ready"]}, {"wait": 1}],
    });
    fs::write(bench.path("spec.json"), spec.to_string()).unwrap();
    let port = free_port().unwrap();
    let mut command = bench.driver(&["browse", "spec.json"]);
    let output = command.env("PORT", port.to_string()).output().unwrap();

    let log = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1), "{log}");
    for expected in [
        r#"FAILED at step 3: {"expect":["h1","Ready"]}"#,
        r#"expected "Ready", but found "Loading""#,
        "no stock: {tea: 0} \\u{1b}[2J \u{fffd}",
        "Uncaught ReferenceError: undefinedFunction is not defined",
        &format!("GET http://127.0.0.1:{port}/missing.png: HTTP 404"),
    ] {
        assert!(log.contains(expected), "{expected} is not in:\n{log}");
    }
    assert!(!log.contains("  4. "), "{log}");
    assert!(is_png(Path::new(
        log.rsplit_once("Screenshot: ").unwrap().1.trim()
    )));
    bench.assert_nothing_is_left();
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn two_browsers_at_once_each_see_only_their_own() {
    let Some(bench) = bench() else { return };
    let run = |name: &str, other: &str| {
        // Cookies ignore ports, so a shared profile would show the other's.
        let actions = json!([
            patient(), {"goto": "/name.html"}, {"eval": format!("document.cookie = '{name}=1'")},
            {"screenshot": format!("{name}.png")},
            {"eval": "async () => { while (!(await fetch('/both')).ok) await new Promise((go) => setTimeout(go, 100)); }"},
            {"extract": "h1"}, {"eval": "document.cookie"},
        ]);
        let both = format!(
            "mkdir {name}; cd {name}; echo '<h1>{name}</h1>' >name.html; ln -s ../{other}.png both"
        );
        let serve = format!("{both}; exec python3 -m http.server -b 127.0.0.1 $PORT");
        let actions = actions.to_string();
        let result = passes(&mut bench.driver(&[
            "exec",
            "browser",
            "--serve",
            &serve,
            "--actions",
            &actions,
        ]));
        assert_eq!(result["results"][5]["text"], json!([name]));
        assert_eq!(result["results"][6]["value"], format!("{name}=1"));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| run("left", "right"));
        run("right", "left");
    });
    bench.assert_nothing_is_left();
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_crash_of_the_browser_or_the_page_is_a_clear_failure() {
    for (flag, reason) in [
        ("--no-startup-window", "The browser crashed or was closed."),
        ("--type=renderer", "The page crashed."),
    ] {
        let Some(bench) = bench() else { return };
        let child = start_waiting(&bench);
        for process in with_flag(&child, flag) {
            process.signal(Signal::KILL);
        }
        let (code, result) = finish(child);
        assert_eq!((code, &result["reason"]), (Some(1), &json!(reason)));
        assert_eq!(result["step"], 3);
        bench.assert_nothing_is_left();
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn signals_leave_no_browser_behind() {
    let Some(bench) = bench() else { return };
    let child = start_waiting(&bench);
    let all = with_flag(&child, "");
    Identity::of(child.id()).unwrap().signal(Signal::TERM);
    assert_eq!(finish(child).1["kind"], "interrupted");
    assert!(!all.iter().any(|process| process.is_alive()));
    bench.assert_nothing_is_left();

    let mut child = start_waiting(&bench);
    let (chromium, app) = (with_flag(&child, "chromium"), with_flag(&child, "app.py"));
    child.kill().unwrap();
    child.wait().unwrap();
    app.iter().for_each(|process| process.signal(Signal::KILL));
    wait_until("Chromium to exit", || {
        !chromium.iter().any(|process| process.is_alive())
    });
}

/// A browser that the user started, with one tab.
struct UsersBrowser {
    child: Child,
    address: String,
}

impl UsersBrowser {
    fn start(bench: &Bench) -> Self {
        let mut child = Command::new("chromium")
            .args([
                "--headless",
                "--no-sandbox",
                "--remote-debugging-port=0",
                "--no-proxy-server",
            ])
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .arg(format!(
                "--user-data-dir={}",
                bench.path("profile").display()
            ))
            .arg("data:text/html,<title>Mine</title>")
            .env("HOME", bench.path(""))
            .env("TMPDIR", bench.path(""))
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let address = lines.find_map(|line| {
            let line = line.unwrap();
            Some(format!(
                "http://{}",
                line.split_once("ws://")?.1.split('/').next()?
            ))
        });
        std::thread::spawn(move || lines.count());
        Self {
            child,
            address: address.unwrap(),
        }
    }

    fn run(&self, bench: &Bench, actions: &Value) -> (i32, Value) {
        result_of(browser(bench, actions).args(["--cdp-url", &self.address]))
    }
}

impl Drop for UsersBrowser {
    fn drop(&mut self) {
        if let Some(root) = Identity::of(self.child.id()) {
            executors::process::end_tree(root, executors::process::GRACE);
        }
        self.child.wait().unwrap();
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn attaching_uses_a_context_of_its_own_and_leaves_the_browser_as_it_was() {
    let Some(bench) = bench() else { return };
    let users = UsersBrowser::start(&bench);
    let actions = json!([patient(), {"goto": "/slow"}, {"eval": "document.cookie"}, {"eval": "document.cookie = 'a=1'"}]);
    for _ in 0..2 {
        let (_, result) = users.run(&bench, &actions);
        assert_eq!(result["results"][2]["value"], "", "{result:#}");
    }
    let list = format!("{}/json/list", users.address);
    let (_, result) = users.run(
        &bench,
        &json!([patient(), {"goto": list}, {"extract": "pre"}]),
    );
    let targets: Vec<Value> =
        serde_json::from_str(result["results"][2]["text"][0].as_str().unwrap()).unwrap();
    let tabs = targets
        .iter()
        .filter(|target| target["type"] == "page" && target["url"] != list);
    assert_eq!(tabs.map(|tab| &tab["title"]).collect::<Vec<_>>(), ["Mine"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn every_check_can_fail_and_says_why() {
    let Some(bench) = bench() else { return };
    let users = UsersBrowser::start(&bench);
    let elsewhere = tempfile::NamedTempFile::new().unwrap();
    std::os::unix::fs::symlink(elsewhere.path(), bench.path("link")).unwrap();
    let cover = json!({"eval": "document.body.insertAdjacentHTML('beforeend', '<div id=veil style=\"position:fixed;inset:0\">')"});
    let spin =
        json!({"eval": "void begin.animate({translate: ['0', '900px']}, {duration: 90000})"});
    for (steps, reason) in [
        (
            json!([{"expect": ["#secret", "Hidden words"]}]),
            "found no visible element",
        ),
        (json!([{"expect_url": "/home"}]), "/home, but found"),
        (
            json!([{"expect_count": ["li", 3]}]),
            "a count of 3, but found 2",
        ),
        (json!([{"expect_visible": "#secret"}]), "no visible element"),
        (json!([{"expect_hidden": "h1"}]), "is still visible"),
        (json!([{"expect_dialog": "Sure?"}]), "but found none"),
        (json!([{"dialog": "accept"}]), "still unused"),
        (
            json!([{"goto": "/faulty.html"}, {"expect_no_errors": true}]),
            "no stock",
        ),
        (json!([{"goto": "/broken"}]), "HTTP 500"),
        (json!([{"click": {"text": "Add"}}]), "2 elements match"),
        (json!([{"click": "p:bad("}]), "not a valid selector"),
        (json!([cover, {"click": "#begin"}]), "covered by <div#veil>"),
        (json!([spin, {"click": "#begin"}]), "still moving"),
        (
            json!([{"eval": "begin.disabled = true"}, {"click": "#begin"}]),
            "is disabled",
        ),
        (json!([{"fill": ["h1", "x"]}]), "does not take text"),
        (
            json!([{"select": ["#size", "Huge"]}]),
            r#"among ["Small","Large"]"#,
        ),
        (json!([{"upload": ["#file", "absent.txt"]}]), "no file"),
        (json!([{"upload": ["#file", "link"]}]), "leads out"),
        (json!([{"screenshot": "link"}]), "leads out"),
        (json!([{"download": "h1"}]), "no download"),
        (json!([{"frame": "h1"}]), "not a frame"),
        (json!([{"tab": 1}]), "tab 1 is not open"),
        (
            json!([{"eval": "Promise.reject(new Error('refused'))"}]),
            "Error: refused",
        ),
        (json!([{"eval": "for (;;);"}]), "stopped answering"),
    ] {
        let mut actions = vec![json!({"goto": "/"}), json!({"timeout": 100})];
        actions.extend(steps.as_array().unwrap().clone());
        let (code, result) = users.run(&bench, &actions.into());
        let said = result["reason"].as_str().unwrap_or_default();
        assert!(code == 1 && said.contains(reason), "{steps}: {result:#}");
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn pages_reach_only_the_allowed_origins() {
    let Some(bench) = bench() else { return };
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    other.set_nonblocking(true).unwrap();
    let other_address = other.local_addr().unwrap();
    let port = free_port().unwrap();
    let allowed = format!("http://localhost:{port}");
    let reach = format!(
        "Promise.all([
            ...['{allowed}/slow', 'http://{other_address}/'].map((url) =>
                fetch(url, {{mode: 'no-cors'}}).then(() => 'reached', () => 'blocked')),
            new Promise((done) => new WebSocket('ws://{other_address}/').onerror = () => done('blocked'))])"
    );
    let spec = json!({
        "serve": ["sh", "-c", serve_command()], "port": port, "allowed_origins": [allowed],
        "actions": [patient(), {"goto": "/slow"}, {"eval": reach}, {"goto": format!("http://{other_address}/")}],
    });
    fs::write(bench.path("spec.json"), spec.to_string()).unwrap();
    let output = bench.driver(&["browse", "spec.json"]).output().unwrap();

    let log = String::from_utf8(output.stdout).unwrap();
    assert!(log.contains(r#"["reached","blocked","blocked"]"#), "{log}");
    assert!(
        log.contains("FAILED at step 4") && log.contains("is not allowed."),
        "{log}"
    );
    assert!(other.accept().is_err(), "the other server was reached");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_app_that_cannot_start_is_a_failure_with_its_output() {
    let Some(bench) = bench() else { return };
    let steps = r#"{"serve": "echo no such module >&2; exit 3", "actions": [{"goto": "/"}]}"#;
    let (code, result) = result_of(&mut bench.driver(&["exec", "browser", "--actions", steps]));
    assert_eq!((code, &result["kind"]), (1, &json!("failed")));
    assert_eq!(result["app_output"], "no such module");
    bench.assert_nothing_is_left();
}

#[test]
fn a_missing_chromium_is_not_a_failed_step() {
    let bench = Bench::new();
    let spec =
        json!({"chromium": "./absent", "serve": ["touch", "served"], "actions": [{"goto": "/"}]});
    fs::write(bench.path("spec.json"), spec.to_string()).unwrap();
    let output = bench.driver(&["browse", "spec.json"]).output().unwrap();
    assert_eq!(output.status.code(), Some(browser::EXIT_UNAVAILABLE.into()));
    assert!(String::from_utf8_lossy(&output.stdout).contains("Install Chromium"));
    assert!(!bench.path("served").exists());
}
