//! A skill market on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

#[derive(Default)]
pub struct MarketContents {
    pub version: &'static str,
    pub archive: Vec<u8>,
    pub blocked: bool,
    /// Answers that replace the usual ones, by path.
    pub answers: Vec<(&'static str, u16, Value)>,
    /// How many of the next requests get a 503.
    pub outages: usize,
    /// The head of each request.
    pub requests: Vec<String>,
}

pub struct TestMarket {
    pub address: String,
    stock: Arc<Mutex<MarketContents>>,
}

impl TestMarket {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let stock = Arc::new(Mutex::new(MarketContents::default()));
        let served = Arc::clone(&stock);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let (status, body) = served.lock().answer(head.join("\n"));
                let head = format!(
                    "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                );
                let _ = stream.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        Self { address, stock }
    }

    pub fn stock(&self) -> MutexGuard<'_, MarketContents> {
        self.stock.lock()
    }
}

impl MarketContents {
    fn answer(&mut self, head: String) -> (u16, Vec<u8>) {
        let path = head.split([' ', '?']).nth(1).unwrap_or_default().to_owned();
        self.requests.push(head);
        if self.outages > 0 {
            self.outages -= 1;
            return (503, Vec::new());
        }
        if let Some((_, status, body)) = self.answers.iter().find(|(it, ..)| *it == path) {
            return (*status, body.to_string().into_bytes());
        }
        let reply = match path.as_str() {
            "/api/v1/download" => return (200, self.archive.clone()),
            "/api/v1/search" => json!({"results": [
                {"slug": "greet", "ownerHandle": "acme", "downloads": 5, "category": "text"},
                {"slug": "shout", "downloads": 900, "category": "text"},
                {"slug": "plot", "downloads": 70, "category": "data"},
            ]}),
            "/api/v1/skills/greet" => json!({
                "skill": {"stats": {"downloads": 5000}, "updatedAt": 1_500_000_000_000_u64},
                "latestVersion": {"version": self.version, "license": "MIT"},
                "moderation": {"isMalwareBlocked": self.blocked, "verdict": "clean"},
            }),
            "/api/v1/skills/greet/verify" => json!({"ok": true, "decision": "pass"}),
            _ => return (404, Vec::new()),
        };
        (200, reply.to_string().into_bytes())
    }
}
