//! `driver ui`: its server, its page in a real Chromium, and the facts that it adds to the report.

mod facts;
mod page;
mod server;

use serde_json::{Value, json};

use crate::harness::{Repo, Running};

/// A `driver ui`, which ends when this is dropped.
struct Served {
    url: String,
    _server: Running,
}

impl Served {
    fn start(repo: &Repo, flags: &[&str]) -> Self {
        let server = repo.start(repo.driver_command(&["ui", "job.json"]).args(flags));
        let announced: Value = serde_json::from_str(&server.await_line()).unwrap();
        Self {
            url: announced["url"].as_str().unwrap().to_owned(),
            _server: server,
        }
    }

    /// Takes `steps` in the page, and gives the values of their scripts.
    #[track_caller]
    fn browse(&self, repo: &Repo, size: [u32; 2], steps: Value) -> Vec<Value> {
        let mut actions = vec![
            json!({"timeout": 60_000}),
            json!({"viewport": size}),
            json!({"goto": self.url}),
        ];
        actions.extend_from_slice(steps.as_array().unwrap());
        let actions = json!(actions).to_string();
        let browsed = repo.driver(&["exec", "browser", "--actions", &actions]);
        let results = browsed.exits(0).json()["results"].take();
        let values = results.as_array().unwrap().iter();
        values.filter_map(|it| it.get("value").cloned()).collect()
    }
}
