//! A stand-in for a forge's API, on loopback, beside a bare remote.
//!
//! It answers a GET with what is stored under its path, two items to a page. `HEAD` in a stored
//! path or reply stands for the remote's commit of [`BRANCH`]. A null in a list takes its place on a
//! page and is then left out, as GitLab does with a note that the token may not read.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::harness::Repo;

pub const BRANCH: &str = "driver/go";
pub const TOKEN: &str = "made-up-token-4711";
pub const TIME: &str = "2030-01-01T10:00:00Z";

/// Carries out a call other than a GET, such as `POST /pulls`, and gives the reply.
pub type Writer = fn(&mut State, &str, &Value) -> Value;

#[derive(Default)]
pub struct State {
    pub pages: HashMap<String, Value>,
    /// Each call with its query and its body.
    pub calls: Vec<(String, Value)>,
    /// Each is answered once, to the first call that starts like it.
    pub faults: Vec<Fault>,
    last_id: u64,
}

#[derive(Default)]
pub struct Fault {
    pub call: &'static str,
    /// With 200, the message is an error of GraphQL.
    pub status: u16,
    pub headers: String,
    pub message: &'static str,
    /// The call is carried out all the same.
    pub takes_effect: bool,
}

impl State {
    pub fn set(&mut self, path: &str, page: Value) {
        self.pages.insert(path.to_owned(), page);
    }

    pub fn page(&mut self, path: &str) -> &mut Value {
        self.pages
            .get_mut(path)
            .unwrap_or_else(|| panic!("nothing is stored at {path}"))
    }

    pub fn add(&mut self, path: &str, item: Value) -> Value {
        self.page(path).as_array_mut().unwrap().push(item.clone());
        item
    }

    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        100 + self.last_id
    }

    /// The bodies of the calls that start like this.
    pub fn sent(&self, call: &str) -> Vec<Value> {
        let same = self.calls.iter().filter(|(made, _)| made.starts_with(call));
        same.map(|(_, body)| body.clone()).collect()
    }
}

pub struct Mock {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Mock {
    /// Paths below `root` are named without it.
    pub fn start(repo: &mut Repo, kind: &str, root: &'static str, write: Writer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        repo.env
            .push((format!("{}_TOKEN", kind.to_uppercase()), TOKEN.into()));
        repo.settings(json!({"forge": {"kind": kind, "url": url, "repository": "ada/tools"}}))
            .commit("Set the driver up");
        repo.sh("git init -q --bare -b main ../remote.git; git remote add origin ../remote.git; git push -qu origin main");
        let state = Arc::new(Mutex::new(State::default()));
        let shared = Arc::clone(&state);
        let head = repo.beside("remote.git/refs/heads").join(BRANCH);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let head = std::fs::read_to_string(&head).unwrap_or("0".repeat(40));
                serve(
                    stream,
                    &mut shared.lock().unwrap(),
                    root,
                    head.trim(),
                    write,
                );
            }
        });
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn serve(mut stream: TcpStream, state: &mut State, root: &str, head: &str, write: Writer) {
    let mut reader = BufReader::new(&stream);
    let lines = Vec::from_iter(
        reader
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|it| !it.is_empty()),
    );
    let header = |name: &str| {
        lines
            .iter()
            .find_map(|it| it.strip_prefix(name)?.strip_prefix(": "))
    };
    let mut body = vec![0; header("content-length").map_or(0, |it| it.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();
    let body = serde_json::from_slice(&body).unwrap_or_default();
    let call = lines[0]
        .trim_end_matches(" HTTP/1.1")
        .replacen(root, "", 1)
        .replace(head, "HEAD");
    let fault = state
        .faults
        .iter()
        .position(|it| call.starts_with(it.call))
        .map(|at| state.faults.remove(at));
    // Logs are on another host, which is this one by another name.
    let is_elsewhere = header("host").is_some_and(|it| it.starts_with("localhost"));
    let expected = format!("Bearer {TOKEN}");
    let (status, headers, reply) = match fault {
        _ if header("authorization") != Some(&*expected).filter(|_| !is_elsewhere) => {
            (401, String::new(), json!({"message": "Bad credentials"}))
        }
        Some(fault) => {
            if fault.takes_effect {
                write(state, &call, &body);
            }
            let mut reply = json!({"message": fault.message});
            if fault.status == 200 {
                reply = json!({"errors": [reply]});
            }
            (fault.status, fault.headers, reply)
        }
        None if call.starts_with("GET ") => get(state, &call[4..]),
        None => {
            let creates = call.starts_with("POST ") && !call.ends_with("/graphql");
            (
                200 + u16::from(creates),
                String::new(),
                write(state, &call, &body),
            )
        }
    };
    state.calls.push((call, body));
    let reply = reply
        .as_str()
        .map_or_else(|| reply.to_string().replace("HEAD", head), String::from);
    let _ = write!(
        stream,
        "HTTP/1.1 {status} \r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n{reply}",
        reply.len()
    );
}

fn get(state: &State, target: &str) -> (u16, String, Value) {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    // Any other commit has no checks.
    let other = || {
        state.pages.get(
            &regex::Regex::new("[0-9a-f]{40}")
                .unwrap()
                .replace(path, "OTHER")
                .into_owned(),
        )
    };
    let number = query
        .rsplit_once("&page=")
        .map(|it| it.1.parse::<usize>().unwrap());
    match (state.pages.get(path).or_else(other), number) {
        (None, _) => (404, String::new(), json!({"message": "Not Found"})),
        (Some(Value::Array(all)), Some(number)) => {
            let link = format!("Link: <{path}?page={}>; rel=\"next\"\r\n", number + 1);
            let page = all.chunks(2).nth(number - 1).unwrap_or_default();
            let page = Vec::from_iter(page.iter().filter(|it| !it.is_null()));
            (
                200,
                if all.len() > 2 * number {
                    link
                } else {
                    String::new()
                },
                json!(page),
            )
        }
        (Some(page), _) => (200, String::new(), page.clone()),
    }
}

/// The page of a GraphQL connection that the call asks for, with one node to a page.
pub fn connection(nodes: &Value, call: &Value) -> Value {
    let all = nodes.as_array().unwrap();
    let start = call["variables"]["after"]
        .as_str()
        .map_or(0, |it| it.parse().unwrap());
    let node = all.get(start);
    let info = json!({"hasNextPage": start + 1 < all.len(), "endCursor": node.map(|_| (start + 1).to_string())});
    json!({"pageInfo": info, "nodes": Vec::from_iter(node)})
}

/// Writes one line for each unit, and one more for a review.
pub const AGENT: &str = r#"case $DRIVER_UNIT in review-*) echo renamed >> issue-1.txt ;; *) echo "work of $DRIVER_UNIT" > "$DRIVER_UNIT.txt" ;; esac"#;

/// Makes the job of issues 1, 2 and 3, and leaves it with a pull request that has comments on its lines.
pub fn open_request(repo: &Repo) {
    repo.driver(&["new", "--issues", "go", "--verify", "true", "--no-examine"])
        .exits(0)
        .says("#4 is left out: its author has no write access, and it has changed")
        .says("#5 is left out");
    assert_eq!(repo.statuses().len(), 3);
    assert_eq!(
        repo.unit("issue-1")["depends_on"],
        json!(["issue-2", "issue-3"])
    );
    repo.edit_job(|job| {
        for unit in job["plan"]["units"].as_array_mut().unwrap() {
            unit["verify"] = format!("test -f {}.txt", unit["id"].as_str().unwrap()).into();
        }
    });
    repo.run(&["--pr", "--max-sessions", "1"])
        .exits(20)
        .says("draft")
        .says("--branch driver/go --pr");
    repo.run(&["--pr"]).exits(0).says("ready");
    repo.driver(&["audit", "job.json", "--unpinned"]).exits(0);
    repo.driver(&["pr"]).exits(0);
}
