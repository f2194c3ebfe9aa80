//! A Gitea of the test's own, on loopback.
//!
//! `ada` owns the repositories. The driver has the token of `bot`, who may write but is no admin.
//! `eve` is a stranger.

use std::collections::HashMap;
use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;
use test_support::{installed, sealed_path, wait_until};

use crate::harness::Repo;

const NOBODY: u32 = 65534;

pub struct Gitea {
    server: Child,
    port: u16,
    tokens: HashMap<&'static str, String>,
    _folder: TempDir,
}

impl Gitea {
    pub fn start() -> Option<Self> {
        let program = installed("gitea/bin/gitea")?;
        let folder = TempDir::with_prefix("gitea-").unwrap();
        let home = folder.path();
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let settings = format!(
            "[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = http://127.0.0.1:{port}/\nDISABLE_SSH = true\nOFFLINE_MODE = true
            [database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = WAL\nSQLITE_TIMEOUT = 60000
            [security]\nINSTALL_LOCK = true
            [api]\nMAX_RESPONSE_ITEMS = 3
            [indexer]\nISSUE_INDEXER_TYPE = db
            [cron.update_checker]\nENABLED = false
            [log]\nLEVEL = error\n"
        );
        let file = home.join("app.ini");
        fs::write(&file, settings).unwrap();
        // Gitea refuses to run as root.
        let is_root = rustix::process::geteuid().is_root();
        for path in [home, &file].into_iter().filter(|_| is_root) {
            std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let gitea = |words: &str| {
            let mut command = Command::new(&program);
            command
                .args(words.split(' '))
                .arg("--config")
                .arg(&file)
                .current_dir(home)
                .env_clear();
            command.env(
                "PATH",
                std::env::join_paths([program.parent().unwrap(), sealed_path()]).unwrap(),
            );
            command
                .envs([("HOME", home), ("GITEA_WORK_DIR", home)])
                .env("USER", "gitea")
                .stdin(Stdio::null());
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        let printed = |words: &str| {
            let output = gitea(words).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        printed("migrate");
        let tokens = ["ada", "bot", "eve"].map(|name| {
            let flags = "--password pass-word-1 --must-change-password=false --access-token";
            let created = printed(&format!(
                "admin user create --username {name} --email {name}@example.com {flags}"
            ));
            (name, created.split_whitespace().last().unwrap().to_owned())
        });
        let server = gitea("web").stdout(Stdio::null()).spawn().unwrap();
        let site = Self {
            server,
            port,
            tokens: tokens.into(),
            _folder: folder,
        };
        wait_until("Gitea", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Some(site)
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn token(&self, user: &str) -> &str {
        &self.tokens[user]
    }

    /// `call` is a method and a path in the API. Gives the status too.
    fn send(&self, user: &str, call: &str, body: &Value) -> (u16, Value) {
        let (method, path) = call.split_once(' ').unwrap();
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        let headers = format!(
            "Authorization: token {}\r\nContent-Type: application/json\r\nContent-Length: {}",
            self.token(user),
            body.len()
        );
        write!(
            stream,
            "{method} /api/v1/{path} HTTP/1.0\r\nHost: 127.0.0.1:{}\r\n{headers}\r\n\r\n{body}",
            self.port
        )
        .unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        let body = serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1);
        (reply[9..12].parse().unwrap(), body.unwrap_or_default())
    }

    /// Makes a repository of all that `repo` holds, and gives that the remote, the setting and the token.
    pub fn host(&self, name: &'static str, repo: &mut Repo) -> Hosted<'_> {
        assert_eq!(
            self.send(
                "ada",
                "POST user/repos",
                &json!({"name": name, "default_branch": "main"})
            )
            .0,
            201
        );
        let hosted = Hosted { site: self, name };
        hosted.call(
            "ada",
            "PUT collaborators/bot",
            json!({"permission": "write"}),
        );
        repo.env
            .push(("GITEA_TOKEN".into(), self.token("bot").into()));
        repo.settings(json!({"forge": {"kind": "gitea"}}))
            .commit("Set the driver up");
        repo.git(&[
            "config",
            "credential.helper",
            "!printf 'username=bot\\npassword=%s\\n' \"$GITEA_TOKEN\" #",
        ]);
        repo.git(&["remote", "add", "origin", &hosted.url()]);
        repo.git(&["push", "-qu", "origin", "main"]);
        // Gitea takes note of a push a moment later.
        wait_until("the first push", || hosted.get("")["empty"] == false);
        hosted
    }
}

impl Drop for Gitea {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

pub struct Hosted<'a> {
    site: &'a Gitea,
    name: &'static str,
}

impl Hosted<'_> {
    pub fn url(&self) -> String {
        format!("{}/ada/{}", self.site.url(), self.name)
    }

    fn send(&self, user: &str, call: &str, body: &Value) -> (u16, Value) {
        let call = call.replacen(' ', &format!(" repos/ada/{}/", self.name), 1);
        self.site.send(user, call.trim_end_matches('/'), body)
    }

    /// `call` is a method and a path below the repository's.
    #[track_caller]
    pub fn call(&self, user: &str, call: &str, body: Value) -> Value {
        let (status, reply) = self.send(user, call, &body);
        assert!(status < 300, "{call}: {status} {reply}");
        reply
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("ada", &format!("GET {path}"), Value::Null)
    }

    fn list(&self, path: &str) -> Vec<Value> {
        let page = |number| {
            self.get(&format!("{path}page={number}"))
                .as_array()
                .unwrap()
                .clone()
        };
        (1..)
            .map(page)
            .take_while(|it| !it.is_empty())
            .flatten()
            .collect()
    }

    /// Oldest first.
    pub fn pulls(&self) -> Vec<Value> {
        self.list("pulls?state=all&sort=oldest&")
    }

    pub fn say(&self, user: &str, number: u64, words: &str) {
        self.call(
            user,
            &format!("POST issues/{number}/comments"),
            json!({"body": words}),
        );
    }

    pub fn review(&self, user: &str, number: u64, path: &str, words: &str) {
        let comments = json!([{"path": path, "new_position": 1, "body": words}]);
        self.call(
            user,
            &format!("POST pulls/{number}/reviews"),
            json!({"event": "COMMENT", "comments": comments}),
        );
    }

    /// The driver's comments with these words. One on a line starts with `PATH:LINE`.
    pub fn said(&self, number: u64, words: &str) -> Vec<String> {
        let mut all = self
            .get(&format!("issues/{number}/comments"))
            .as_array()
            .unwrap()
            .clone();
        for review in self.list(&format!("pulls/{number}/reviews?")) {
            let comments = self.get(&format!("pulls/{number}/reviews/{}/comments", review["id"]));
            all.extend(comments.as_array().unwrap().iter().cloned());
        }
        let shown = |comment: &Value| {
            let place = comment["path"]
                .as_str()
                .map(|path| format!("{path}:{} ", comment["position"]));
            place.unwrap_or_default() + comment["body"].as_str().unwrap()
        };
        let own = all.iter().filter(|it| it["user"]["login"] == "bot");
        own.map(shown).filter(|it| it.contains(words)).collect()
    }

    pub fn head(&self, branch: &str) -> String {
        let found = self.get(&format!("git/refs/heads/{branch}"));
        found.get(0).unwrap_or(&found)["object"]["sha"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// The driver's status on the branch, as `STATE: WORDS`.
    pub fn proof(&self, branch: &str) -> String {
        let all = self.get(&format!("commits/{}/status", self.head(branch)));
        let own = all["statuses"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["context"] == "driver/proof");
        ["status", "description"]
            .map(|key| own.unwrap()[key].as_str().unwrap())
            .join(": ")
    }

    /// Gitea works out a moment after each push whether a request can be merged.
    pub fn merge(&self, number: u64, how: &str) {
        let call = format!("POST pulls/{number}/merge");
        wait_until(&call, || {
            self.send("ada", &call, &json!({"Do": how})).0 == 200
        });
    }

    /// A commit by `ada`, from a clone of her own, of what `script` changes.
    pub fn push(&self, repo: &Repo, branch: &str, script: &str) {
        let url = self
            .url()
            .replace("://", &format!("://ada:{}@", self.site.token("ada")));
        repo.sh(&format!(
            "cd ..; rm -rf hers; git clone -qb {branch} {url} hers; cd hers; {script}; git add -A; git commit -qm 'By Ada'; git push -q"
        ));
    }
}
