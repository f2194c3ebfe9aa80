//! Our entry in a host's settings file, changed without disturbing the rest.

use anyhow::{Context, Result, bail, ensure};
use base::exit::Refusal;
use executors::agent::MCP_SERVER_NAME as NAME;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde_json::{Value, json};
use toml_edit::{DocumentMut, Item};

const BOM: char = '\u{feff}';

/// A file's text, and the key that holds its servers.
pub struct ConfigFile<'a> {
    path: &'a str,
    section: &'a str,
    text: &'a str,
}

impl<'a> ConfigFile<'a> {
    pub fn new(path: &'a str, section: &'a str, text: &'a str) -> Self {
        Self {
            path,
            section,
            text,
        }
    }

    pub fn entry(&self) -> Result<Option<Value>> {
        Ok(self.servers()?.and_then(|mut servers| servers.remove(NAME)))
    }

    pub fn has_section(&self) -> Result<bool> {
        Ok(self.servers()?.is_some())
    }

    pub fn is_empty(&self) -> bool {
        self.body()
            .chars()
            .all(|c| c.is_whitespace() || "{}".contains(c))
    }

    /// The text with `entry` added. There must be none yet.
    pub fn with(&self, entry: &Value) -> Result<String> {
        if self.is_toml() {
            return self.checked(self.add_toml(entry), Some(entry));
        }
        self.checked(self.add_json(entry), Some(entry))
    }

    /// The text without our entry and, if `and_section`, without the section that this empties.
    pub fn without(&self, and_section: bool) -> Result<String> {
        if self.is_toml() {
            return self.checked(self.remove_toml(), None);
        }
        let and_section = and_section && self.servers()?.is_some_and(|servers| servers.len() == 1);
        self.checked(self.remove_json(and_section), None)
    }

    fn is_toml(&self) -> bool {
        self.path.ends_with(".toml")
    }

    fn body(&self) -> &str {
        self.text.trim_start_matches(BOM)
    }

    fn servers(&self) -> Result<Option<serde_json::Map<String, Value>>> {
        let read = || {
            let mut document = if self.is_toml() {
                from_toml(self.toml()?.as_item())
            } else {
                self.json()?.to_serde_value().unwrap_or(json!({}))
            };
            let keys = document
                .as_object_mut()
                .context("it must be a JSON object")?;
            match keys.remove(self.section) {
                None => Ok(None),
                Some(Value::Object(servers)) => Ok(Some(servers)),
                Some(_) => bail!("`{}` must map names to servers", self.section),
            }
        };
        read().map_err(|error| self.refusal(&error))
    }

    /// Reads an edit back, since a key that stands twice can send it to the wrong place.
    fn checked(&self, body: Result<String>, entry: Option<&Value>) -> Result<String> {
        let bom = &self.text[..self.text.len() - self.body().len()];
        let check = || {
            let text = format!("{bom}{}", body?);
            let section = self.section;
            let found = ConfigFile::new(self.path, section, &text).entry()?;
            ensure!(
                found.as_ref() == entry,
                "`{section}` or `{NAME}` stands twice"
            );
            Ok(text)
        };
        check().map_err(|error| self.refusal(&error))
    }

    fn refusal(&self, error: &anyhow::Error) -> anyhow::Error {
        let reason = format!("{}: {}", self.path, format!("{error:#}").trim_end());
        Refusal::bad_input(reason, "correct the file, then run the command again").into()
    }

    fn json(&self) -> Result<CstRootNode> {
        let options = ParseOptions {
            allow_comments: true,
            allow_trailing_commas: true,
            allow_loose_object_property_names: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            ..ParseOptions::default()
        };
        Ok(CstRootNode::parse(self.body(), &options)?)
    }

    fn add_json(&self, entry: &Value) -> Result<String> {
        let root = self.json()?;
        let servers = root.object_value_or_set().object_value_or_set(self.section);
        servers.append(NAME, to_cst(entry));
        Ok(root.to_string())
    }

    fn remove_json(&self, and_section: bool) -> Result<String> {
        let root = self.json()?;
        let top = root.object_value_or_set();
        let servers = top.object_value_or_set(self.section);
        if let Some(ours) = servers.get(NAME) {
            ours.remove();
        }
        let has_comments = servers.to_string().contains('/');
        if and_section
            && !has_comments
            && let Some(section) = top.get(self.section)
        {
            section.remove();
        }
        Ok(root.to_string())
    }

    fn toml(&self) -> Result<DocumentMut> {
        Ok(self.body().parse()?)
    }

    /// The TOML library writes every line end as `\n`.
    fn with_own_line_ends(&self, text: &str) -> String {
        if self.text.contains("\r\n") {
            text.replace("\r\n", "\n").replace('\n', "\r\n")
        } else {
            text.to_owned()
        }
    }

    fn toml_table(&self, entry: &Value) -> String {
        let mut table = format!("[{}.{NAME}]\n", self.section);
        for (key, value) in entry.as_object().into_iter().flatten() {
            table += &format!("{key} = {}\n", to_toml(value));
        }
        self.with_own_line_ends(&table)
    }

    fn add_toml(&self, entry: &Value) -> Result<String> {
        let mut document = self.toml()?;
        // An inline table cannot be added to from further down.
        if let Some(servers) = document
            .get_mut(self.section)
            .and_then(Item::as_inline_table_mut)
        {
            servers.insert(NAME, to_toml(entry));
            return Ok(self.with_own_line_ends(&document.to_string()));
        }
        let gap = match self.body() {
            "" => "",
            body if body.ends_with('\n') => "\n",
            _ => "\n\n",
        };
        Ok([
            self.body(),
            &self.with_own_line_ends(gap),
            &self.toml_table(entry),
        ]
        .concat())
    }

    fn remove_toml(&self) -> Result<String> {
        // The library would take the comments above the table with it.
        let table = self.toml_table(&self.entry()?.unwrap_or_default());
        if let Some((before, after)) = self.body().rsplit_once(&table) {
            let line_end = self.with_own_line_ends("\n");
            // The blank line above the table goes with it.
            let shorter = before
                .strip_suffix(&line_end)
                .filter(|it| it.ends_with(&line_end));
            let text = [shorter.unwrap_or(before), after].concat();
            if let Ok(None) = ConfigFile::new(self.path, self.section, &text).entry() {
                return Ok(text);
            }
        }
        let mut document = self.toml()?;
        let servers = document
            .get_mut(self.section)
            .and_then(Item::as_table_like_mut);
        let ours = servers.and_then(|servers| servers.remove(NAME));
        let above = ours
            .as_ref()
            .and_then(|it| it.as_table()?.decor().prefix()?.as_str());
        if let Some(comments) = above.filter(|above| above.contains('#')) {
            let last = document.trailing().as_str().unwrap_or_default();
            document.set_trailing([last, comments].concat());
        }
        Ok(self.with_own_line_ends(&document.to_string()))
    }
}

/// Entries are made of text, lists and objects alone.
fn to_cst(value: &Value) -> CstInputValue {
    match value {
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_cst).collect()),
        Value::Object(keys) => {
            let keys = keys.iter().map(|(key, value)| (key.clone(), to_cst(value)));
            CstInputValue::Object(keys.collect())
        }
        text => text.as_str().unwrap_or_default().into(),
    }
}

fn to_toml(value: &Value) -> toml_edit::Value {
    match value {
        Value::Array(items) => items.iter().map(to_toml).collect(),
        Value::Object(keys) => keys
            .iter()
            .map(|(key, value)| (key, to_toml(value)))
            .collect(),
        text => text.as_str().unwrap_or_default().into(),
    }
}

/// Numbers and the like become `null`: enough to tell that an entry is not the one we wrote.
fn from_toml(item: &Item) -> Value {
    if let Some(table) = item.as_table_like() {
        Value::from_iter(table.iter().map(|(key, item)| (key, from_toml(item))))
    } else if let Some(items) = item.as_array() {
        items.iter().map(toml_edit::Value::as_str).collect()
    } else {
        item.as_str().into()
    }
}
