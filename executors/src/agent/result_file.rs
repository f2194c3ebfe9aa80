//! The file named by `DRIVER_RESULT`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use checkpoints::journal::ExamChecks;
use checkpoints::usage::Usage;
use rustix::fs::{Mode, OFlags};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::event::Lenient;
use super::report::{Claim, ClaimStatus};
use super::text::{clip, first_line};

pub const MAX_RESULT_BYTES: usize = 1 << 20;
pub(super) const MAX_LINE_BYTES: usize = 300;
const MAX_TEXT_BYTES: usize = 8000;
const MAX_ITEM_BYTES: usize = 2000;
const MAX_ITEMS: usize = 50;

/// Reads enough of the file for [`Transcript::finish`](super::Transcript::finish). The agent owns
/// that path, so a pipe or a link there counts as no file.
pub fn read_result_file(path: &Path) -> Option<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    file.metadata().ok().filter(|metadata| metadata.is_file())?;
    let mut bytes = Vec::new();
    let mut head = file.take(MAX_RESULT_BYTES as u64 + 1);
    head.read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// The fields of the result file that could be read, and the problems with the others.
#[derive(Default)]
pub(super) struct ResultFile {
    pub claim: Claim,
    pub status: Option<StatedStatus>,
    pub retry_after_seconds: Option<f64>,
    pub usage: Usage,
    pub model: Option<String>,
    problems: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StatedStatus {
    RateLimited,
    #[serde(untagged)]
    Claim(ClaimStatus),
}

/// One of an enum's names, in any case.
fn keyword<T: DeserializeOwned>(value: &Value) -> Option<T> {
    serde_json::from_value(value.as_str()?.trim().to_ascii_lowercase().into()).ok()
}

impl ResultFile {
    /// `None` for a blank file.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let problem = match base::encoding::decode(bytes) {
            _ if bytes.len() > MAX_RESULT_BYTES => "it is larger than 1 MiB".to_owned(),
            Err(error) => error.to_string(),
            Ok(text) if text.trim().is_empty() => return None,
            Ok(text) => match serde_json::from_str(&text) {
                Ok(Value::Object(object)) => return Some(Self::read(&object)),
                Ok(_) => "it must be a JSON object".to_owned(),
                Err(error) => format!("it is not JSON: {error}"),
            },
        };
        Some(Self {
            problems: vec![problem],
            ..Self::default()
        })
    }

    pub fn problem(&self) -> Option<String> {
        let problems = self.problems.join("; ");
        (!problems.is_empty()).then(|| format!("the file in DRIVER_RESULT is wrong: {problems}"))
    }

    pub fn read(object: &Map<String, Value>) -> Self {
        let mut problems = Vec::new();
        let mut fields = Fields(object, "", &mut problems);
        let status = fields.get(
            "status",
            "done, blocked, unneeded, disputed or rate_limited",
            keyword,
        );
        let summary = fields.text("summary");
        let claim = Claim {
            status: match status {
                Some(StatedStatus::Claim(status)) => status,
                _ => ClaimStatus::Done,
            },
            summary: summary.map(|summary| first_line(&summary, MAX_LINE_BYTES)),
            notes: fields.text("notes"),
            do_not: fields.list("do_not"),
            question: fields.text("question"),
            units: (fields.get("units", "a list", Value::as_array))
                .map(|units| units.iter().map(without_nulls).collect())
                .unwrap_or_default(),
            findings: fields.list("findings"),
            verdict: (fields.text("verdict"))
                .and_then(|_| fields.get("verdict", "approve or object", keyword)),
            exam: ExamChecks {
                verify: fields.text("verify"),
                hidden: fields.list("hidden"),
                hidden_verify: fields.text("hidden_verify"),
            },
        };
        let retry_after_seconds = fields.amount("retry_after_seconds");
        let (usage, model) = match fields.get("usage", "an object", Value::as_object) {
            Some(usage) => Fields(usage, "usage.", &mut problems).usage(),
            None => Default::default(),
        };
        Self {
            claim,
            status,
            retry_after_seconds,
            usage,
            model,
            problems,
        }
    }
}

/// An object, the prefix of its keys in messages, and the problems so far.
struct Fields<'a, 'p>(&'a Map<String, Value>, &'static str, &'p mut Vec<String>);

impl<'a> Fields<'a, '_> {
    fn get<T>(&mut self, key: &str, what: &str, read: fn(&'a Value) -> Option<T>) -> Option<T> {
        let Self(object, prefix, problems) = self;
        let value = object.get(key).filter(|value| !value.is_null())?;
        read(value).or_else(|| {
            let found = clip(&value.to_string(), 60);
            problems.push(format!("`{prefix}{key}` must be {what}, not {found}"));
            None
        })
    }

    fn text(&mut self, key: &str) -> Option<String> {
        let text = self.get(key, "text", |value| Some(texts(value)?.join("\n")))?;
        (!text.is_empty()).then(|| clip(&text, MAX_TEXT_BYTES))
    }

    /// An object in the list is kept as its JSON text, so that no reviewer's finding is lost.
    fn list(&mut self, key: &str) -> Vec<String> {
        let items = self.get(key, "a list of texts", texts).unwrap_or_default();
        let kept = items.iter().take(MAX_ITEMS);
        kept.map(|item| clip(item, MAX_ITEM_BYTES)).collect()
    }

    fn amount(&mut self, key: &str) -> Option<f64> {
        self.get(key, "a number that is not negative", Value::dollars)
    }

    fn usage(mut self) -> (Usage, Option<String>) {
        let mut count = |key| self.amount(key).map(|count| count as u64);
        let output_tokens = count("output_tokens").unwrap_or(0);
        let cache_write_tokens = count("cache_write_tokens").unwrap_or(0);
        let input_tokens = count("input_tokens").unwrap_or(0);
        // `tokens` is the sum of those three. What they do not explain counts as input.
        let rest = |all: u64| all.saturating_sub(output_tokens.saturating_add(cache_write_tokens));
        let usage = Usage {
            input_tokens: count("tokens").map_or(input_tokens, rest),
            output_tokens,
            cache_write_tokens,
            cache_read_tokens: count("cache_read_tokens").unwrap_or(0),
            cost_usd: self.amount("cost_usd"),
        };
        let model = self.text("model");
        (usage, model.map(|model| first_line(&model, MAX_LINE_BYTES)))
    }
}

/// One text or a list of them, without the blank ones.
fn texts(value: &Value) -> Option<Vec<String>> {
    let items = match value {
        Value::String(_) => std::slice::from_ref(value),
        _ => value.as_array()?,
    };
    let mut texts = Vec::new();
    for item in items {
        match item {
            Value::Null => {}
            Value::String(text) if text.trim().is_empty() => {}
            Value::String(text) => texts.push(text.trim().to_owned()),
            Value::Object(_) => texts.push(item.to_string()),
            _ => return None,
        }
    }
    Some(texts)
}

fn without_nulls(unit: &Value) -> Value {
    let mut unit = unit.clone();
    if let Some(fields) = unit.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    unit
}
