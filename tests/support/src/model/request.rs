//! One call to the model, as a script sees it.

use std::io::{self, BufRead, BufReader, Read};
use std::net::TcpStream;

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    Anthropic,
    OpenAi,
    /// OpenAI's older Chat Completions.
    Chat,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub wire: Wire,
    pub body: Value,
}

impl Request {
    /// `None` for anything but a call to the model.
    pub(super) fn read(stream: &TcpStream) -> io::Result<Option<Self>> {
        let mut reader = BufReader::new(stream);
        let mut head = Vec::new();
        for line in reader.by_ref().lines() {
            match line?.to_ascii_lowercase() {
                line if line.is_empty() => break,
                line => head.push(line),
            }
        }
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;

        let path = head.first().and_then(|line| line.split([' ', '?']).nth(1));
        let wire = match path {
            Some("/v1/messages") => Wire::Anthropic,
            Some("/v1/responses") => Wire::OpenAi,
            Some("/v1/chat/completions") => Wire::Chat,
            _ => return Ok(None),
        };
        let body = serde_json::from_slice(&body).ok();
        Ok(body.map(|body| Self { wire, body }))
    }

    pub fn model(&self) -> &str {
        self.body["model"].as_str().unwrap_or_default()
    }

    /// How many replies the model has given in this conversation: 0 for its first request.
    pub fn turn(&self) -> usize {
        let from_model = |item: &&Value| {
            item["role"] == "assistant"
                || item["type"] == "function_call"
                || item["type"] == "custom_tool_call"
        };
        self.items().iter().filter(from_model).count()
    }

    /// The text of the user's messages: the prompt, and what the CLI put around it.
    pub fn prompt(&self) -> String {
        let messages = self.items().iter().filter(|item| item["role"] == "user");
        let texts: Vec<_> = messages.map(|item| text(&item["content"])).collect();
        texts.join("\n")
    }

    /// What each tool call so far gave back, oldest first.
    pub fn tool_results(&self) -> Vec<String> {
        let blocks = self.items().iter().flat_map(|item| list(&item["content"]));
        let anthropic = blocks
            .filter(|block| block["type"] == "tool_result")
            .map(|block| &block["content"]);
        let open_ai = self.items().iter().filter_map(|item| item.get("output"));
        let chat = self.items().iter().filter(|item| item["role"] == "tool");
        let chat = chat.map(|item| &item["content"]);
        anthropic.chain(open_ai).chain(chat).map(text).collect()
    }

    pub fn offers_tool(&self, name: &str) -> bool {
        let tools = list(&self.body["tools"]);
        tools
            .iter()
            .any(|tool| tool["name"] == name || tool["function"]["name"] == name)
    }

    fn items(&self) -> &[Value] {
        list(match self.wire {
            Wire::Anthropic | Wire::Chat => &self.body["messages"],
            Wire::OpenAi => &self.body["input"],
        })
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(content: &Value) -> String {
    let blocks = list(content).iter().map(|block| &block["text"]);
    let texts: Vec<_> = blocks.chain([content]).filter_map(Value::as_str).collect();
    texts.join("\n")
}
