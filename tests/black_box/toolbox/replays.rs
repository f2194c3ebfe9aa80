//! Exporting a browser unit and replaying it, in real Chromium against shops of our own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use test_support::{images, program, wait_until};

use crate::harness::Repo;

/// Serves a form on loopback. An order for `lost` is taken, but not confirmed.
struct Shop {
    origin: String,
    paths: Arc<Mutex<Vec<String>>>,
}

impl Shop {
    fn open(extra_html: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let paths = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&paths);
        let answer = move |mut stream: std::net::TcpStream| {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head.first()?.split(' ').nth(1)?;
            seen.lock().unwrap().push(path.to_owned());
            let page = match path
                .strip_prefix("/order?name=")
                .and_then(|it| it.split('&').next())
            {
                Some("lost") => "<h1>Gateway timeout</h1>".to_owned(),
                Some(name) => format!("<h1>Thanks, {name}</h1>"),
                None => format!(
                    "<form action=/order><input name=name id=name><input name=pin id=pin><button>Buy</button></form>{extra_html}"
                ),
            };
            write!(
                stream,
                "HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{page}"
            )
            .ok()
        };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let answer = answer.clone();
                std::thread::spawn(move || answer(stream));
            }
        });
        Self { origin, paths }
    }

    fn requests(&self, prefix: &str) -> usize {
        self.paths
            .lock()
            .unwrap()
            .iter()
            .filter(|path| path.starts_with(prefix))
            .count()
    }
}

/// A repository with the skill `order`, exported from a unit that has passed.
fn exported(shop: &Shop) -> Repo {
    let repo = Repo::new();
    let actions = json!([
        {"timeout": 90_000}, {"goto": shop.origin}, {"fill": ["#name", "Zoe"]}, {"fill": ["#pin", "s3cret"]},
        {"click": "button"}, {"wait": "h1"}, {"expect": ["h1", "Thanks, Zoe"]},
    ]);
    repo.units(json!([{"id": "order", "browser": {"actions": actions}, "verify": "true"}]));
    let export = || repo.driver(&["skill", "export", "job.json", "order"]);
    export().exits(2).says("has not passed");
    repo.run(&[]).exits(0);
    let click = |target: &str| {
        repo.edit_job(|job| {
            job["plan"]["units"][0]["browser"]["actions"][4]["click"] = json!(target)
        });
    };
    click("#another");
    export().exits(2).says("not those that passed");
    click("button");
    export().exits(0).says("consequential steps: 5");
    export().exits(2).says("never overwrites");
    repo
}

fn inputs(name: &str) -> Value {
    json!({"name": name, "pin": "0ther-pin"})
}

fn attempt_in(text: &str) -> &str {
    text.split_whitespace()
        .find(|word| word.starts_with("attempt-"))
        .unwrap()
        .trim_end_matches('`')
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_replay_takes_new_inputs_stays_on_its_origin_and_is_not_repeated_after_a_kill() {
    let Some(_) = program("chromium") else { return };
    let elsewhere = Shop::open(String::new());
    let shop = Shop::open(format!("<img src={}/pixel>", elsewhere.origin));
    let repo = exported(&shop);
    assert_eq!(
        elsewhere.requests("/pixel"),
        1,
        "the unit itself was free to go there"
    );

    let replay = |name: &str| {
        repo.start(&mut repo.driver_command(&[
            "skill",
            "run",
            "order",
            "--json",
            "--args",
            &inputs(name).to_string(),
        ]))
    };
    replay("Ana").wait().exits(0).never_says("0ther-pin");
    assert_eq!(
        (
            shop.requests("/order?name=Ana&pin=0ther-pin"),
            elsewhere.requests("/pixel")
        ),
        (1, 1)
    );
    repo.driver(&["skill", "runs", "--json"])
        .exits(0)
        .says("Ana")
        .never_says("0ther-pin");

    let doomed = replay("lost");
    wait_until("the order", || shop.requests("/order?name=lost") == 1);
    let left =
        executors::process::descendants(&[executors::process::Identity::of(doomed.pid()).unwrap()]);
    doomed.kill();
    left.iter()
        .for_each(|process| process.signal(rustix::process::Signal::KILL));
    let refused = replay("lost").wait().exits(10).json();
    assert_eq!(
        (&refused["replayed"], shop.requests("/order?name=lost")),
        (&json!(false), 1)
    );

    repo.driver(&[
        "skill",
        "reconcile",
        refused["attempt_id"].as_str().unwrap(),
        "--not-done",
    ])
    .exits(0);
    let allowed = replay("lost");
    wait_until("the second order", || {
        shop.requests("/order?name=lost") == 2
    });
    allowed.signal(rustix::process::Signal::TERM);
    allowed.wait().exits(10).never_says("Run it again");
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_unit_asks_about_an_unknown_outcome_and_never_orders_twice() {
    let Some(_) = program("chromium") else { return };
    let shop = Shop::open(String::new());
    let mut repo = exported(&shop);
    repo.job = "again.json".into();
    let order = |name: &str, verify: &str| json!({"id": name, "skill": {"name": "order", "args": inputs(name)}, "verify": verify});
    let fails_once = r#"test -s "$DRIVER_TEST_ROOT/again.json.log.jsonl""#;
    repo.settings(json!({"confine": false}));
    repo.units(json!([order("Ana", fails_once)]))
        .run(&[])
        .exits(0);
    assert_eq!(
        (repo.ledger().len(), shop.requests("/order?name=Ana")),
        (2, 1)
    );

    repo.edit_job(|job| {
        job["plan"]["units"]
            .as_array_mut()
            .unwrap()
            .push(order("lost", "true"))
    });
    let run = repo.spawn(&[]);
    wait_until("the order", || shop.requests("/order?name=lost") == 1);
    repo.driver(&["stop", "again.json"]).exits(0);
    run.wait();
    repo.driver(&["retry", "again.json", "lost"]);
    repo.run(&[]).exits(10);
    let question = repo.checkpoint()["handoff"]["open_questions"][0].to_string();
    repo.driver(&["skill", "reconcile", attempt_in(&question), "--done"])
        .exits(0);
    repo.driver(&["retry", "again.json", "lost"]).exits(0);
    repo.run(&[]).exits(0);
    assert_eq!(shop.requests("/order?name=lost"), 1);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_procedures_app_is_served_in_a_sandbox() {
    let (Some(_), Some(image), Some(engine)) =
        (program("chromium"), images::busybox(), images::engine())
    else {
        return;
    };
    let mut repo = Repo::new();
    repo.env.extend([
        ("DOCKER_HOST".into(), engine.into()),
        ("DRIVER_SKILL_IMAGE".into(), image.clone()),
    ]);
    // Only a sandbox has this home folder.
    let serve = r#"mkdir -p ~/site && echo "<h1>$HOME</h1>" > ~/site/index.html && httpd -f -p "$PORT" -h ~/site"#;
    let actions = json!([{"timeout": 90_000}, {"goto": "/"}, {"expect": ["h1", "/home/sandbox"]}]);
    repo.units(json!([{"id": "look", "browser": {"serve": serve, "actions": actions}, "sandbox": {"image": image}, "verify": "true"}]));
    repo.run(&[]).exits(0);
    repo.driver(&["skill", "export", "look"]).exits(0);
    repo.driver(&["skill", "run", "look"]).exits(0);
    repo.job = "again.json".into();
    repo.units(json!([{"id": "replay", "skill": {"name": "look"}, "verify": "true"}]))
        .run(&[])
        .exits(0);
}
