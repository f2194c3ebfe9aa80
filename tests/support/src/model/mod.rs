//! A scripted model on loopback, for the real agent CLIs to talk to.
//!
//! ```text
//! let server = ModelServer::start(|request| match request.turn() {
//!     0 => Reply::shell("echo hello > greeting.txt"),
//!     _ => Reply::Answer(json!({"status": "done", "summary": "Wrote the greeting"})),
//! });
//! command.env_clear().envs(server.claude_env());
//! ```

mod request;
mod wire;

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, thread};

use serde_json::{Value, json};

pub use request::{Request, Wire};

/// What the model does next.
#[derive(Clone, Debug)]
pub enum Reply {
    /// Ends the turn with this text.
    Text(String),
    /// Ends the turn with a structured answer, in the way that the CLI asked for.
    Answer(Value),
    /// Calls the CLI's own shell tool.
    Shell(String),
    /// Calls a tool by the CLI's name for it. An MCP tool is `mcp__SERVER__TOOL`.
    Tool { name: String, input: Value },
    Error {
        status: u16,
        headers: Vec<(String, String)>,
        body: Value,
    },
    /// Says nothing until the client goes away.
    Hang,
}

impl Reply {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    pub fn shell(command: impl Into<String>) -> Self {
        Self::Shell(command.into())
    }

    pub fn tool(name: &str, input: Value) -> Self {
        let name = name.to_owned();
        Self::Tool { name, input }
    }

    /// An error in a body that both providers' clients understand.
    pub fn error(status: u16, kind: &str, message: &str) -> Self {
        Self::Error {
            status,
            headers: Vec::new(),
            body: json!({"type": "error", "error": {"type": kind, "code": kind, "message": message}}),
        }
    }

    /// A subscription's allowance is used up. Claude Code reports the reset only when it signs in
    /// with `CLAUDE_CODE_OAUTH_TOKEN`; with an API key it sees a plain 429.
    pub fn usage_limit(resets_at: i64) -> Self {
        let headers = [
            ("status", "rejected".to_owned()),
            ("reset", resets_at.to_string()),
            ("representative-claim", "five_hour".to_owned()),
        ];
        Self::Error {
            status: 429,
            headers: headers
                .map(|(name, value)| (format!("anthropic-ratelimit-unified-{name}"), value))
                .into(),
            body: json!({"type": "error", "error": {
                "type": "usage_limit_reached", "message": "Usage limit reached",
                "plan_type": "plus", "resets_at": resets_at,
            }}),
        }
    }
}

/// Tokens that the server reported, in buckets that do not overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_write: u64,
    pub cache_read: u64,
}

impl Tokens {
    /// What the ledger calls `tokens`.
    pub fn without_cache_reads(&self) -> u64 {
        self.input + self.output + self.cache_write
    }
}

#[derive(Default)]
struct Record {
    requests: Vec<Request>,
    tokens: Tokens,
    replies: u64,
}

struct Shared {
    script: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    record: Mutex<Record>,
    stopped: AtomicBool,
}

/// Speaks Anthropic's Messages, and OpenAI's Responses and Chat Completions. Stops when dropped.
pub struct ModelServer {
    address: SocketAddr,
    shared: Arc<Shared>,
}

impl ModelServer {
    /// `script` is called on one thread for each request, so it may block.
    pub fn start(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port on loopback");
        let server = Self {
            address: listener.local_addr().expect("a bound port"),
            shared: Arc::new(Shared {
                script: Box::new(script),
                record: Mutex::default(),
                stopped: AtomicBool::new(false),
            }),
        };
        let shared = Arc::clone(&server.shared);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                if shared.stopped.load(Ordering::SeqCst) {
                    break;
                }
                let shared = Arc::clone(&shared);
                // An I/O error is a client that was killed, which tests do on purpose.
                thread::spawn(move || shared.serve(stream).ok());
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.record().requests.clone()
    }

    /// The sum over all replies so far.
    pub fn tokens(&self) -> Tokens {
        self.shared.record().tokens
    }

    /// Points Claude Code here. Give it a cleared environment and a fresh HOME as well.
    pub fn claude_env(&self) -> Vec<(&'static str, String)> {
        vec![
            ("ANTHROPIC_BASE_URL", self.url()),
            ("ANTHROPIC_API_KEY", "dummy".into()),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1".into()),
        ]
    }

    /// Points Codex here through the settings in a fresh `home`, and gives its variables.
    pub fn codex_env(&self, home: &Path) -> Vec<(&'static str, String)> {
        let settings = format!(
            r#"model = "gpt-5.5"
model_provider = "scripted"
analytics.enabled = false
features.plugins = false
# Its sandbox would put a .git in /tmp, above the folders of other tests.
sandbox_workspace_write.exclude_slash_tmp = true

[model_providers.scripted]
name = "scripted"
base_url = "{}/v1"
env_key = "CODEX_API_KEY"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 1
"#,
            self.url()
        );
        fs::create_dir_all(home.join(".codex"))
            .and_then(|()| fs::write(home.join(".codex/config.toml"), settings))
            .expect("a writable HOME");
        vec![("CODEX_API_KEY", "dummy".into())]
    }
}

impl Drop for ModelServer {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::SeqCst);
        // Wakes the thread that is waiting in accept.
        TcpStream::connect(self.address).ok();
    }
}

impl Shared {
    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().expect("no panic while recording")
    }

    fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        let Some(request) = Request::read(&stream)? else {
            return stream.write_all(wire::error(404, &[], &json!({})).as_bytes());
        };
        self.record().requests.push(request.clone());
        let response = match (self.script)(&request) {
            Reply::Hang => return io::copy(&mut stream, &mut io::sink()).map(drop),
            Reply::Error {
                status,
                headers,
                body,
            } => wire::error(status, &headers, &body),
            reply => {
                let (serial, tokens) = self.bill(request.wire);
                wire::stream(&request, reply, serial, tokens)
            }
        };
        stream.write_all(response.as_bytes())
    }

    /// Every reply and bucket differs, so a sum that drops, doubles or swaps one is wrong.
    fn bill(&self, wire: Wire) -> (u64, Tokens) {
        let mut record = self.record();
        record.replies += 1;
        let serial = record.replies;
        let tokens = Tokens {
            input: 100 + serial,
            output: 20 + 3 * serial,
            cache_write: if wire == Wire::Anthropic {
                50 + serial
            } else {
                0
            },
            cache_read: 1000 + 7 * serial,
        };
        record.tokens.input += tokens.input;
        record.tokens.output += tokens.output;
        record.tokens.cache_write += tokens.cache_write;
        record.tokens.cache_read += tokens.cache_read;
        (serial, tokens)
    }
}
