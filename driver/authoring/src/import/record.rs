//! Reading a JSON object of a task file key by key, so that whatever is left can be kept too.

use std::collections::BTreeSet;

use job::names::slug;
use serde_json::{Map, Value};

const BOOKKEEPING: &str = "\
    createdat updatedat startedat closedat completedat deletedat compactedat created updated \
    lastmodified generatedat createdby owner assignee contenthash databaseid sourcerepo \
    parentid parenttaskid dependencycount dependentcount commentcount compactionlevel \
    originalsize taskcount completedcount totaltasks recommendedsubtasks expansionprompt schema \
    createddate updateddate ordinal";

/// What stands for a title in a task that has no `title`, `name` or `description`.
const OTHER_TITLES: &str =
    "task story userStory user_story feature summary requirement text content";

/// A value that cannot be understood.
#[derive(Debug)]
pub struct BadValue {
    /// A JSON pointer.
    pub at: String,
    pub what: String,
    pub fix: String,
}

impl BadValue {
    pub fn new(at: &str, what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            at: at.into(),
            what: what.into(),
            fix: fix.into(),
        }
    }
}

/// A JSON object whose keys are taken out as they are read. Null counts as absent.
pub struct Record {
    pub at: String,
    fields: Map<String, Value>,
}

impl Record {
    pub fn new(at: String, value: Value) -> Result<Self, BadValue> {
        let Value::Object(mut fields) = value else {
            let what = "an object was expected";
            return Err(BadValue::new(&at, what, "write it as { ... }"));
        };
        fields.retain(|_, value| !value.is_null());
        Ok(Self { at, fields })
    }

    pub fn has(&self, key: &str) -> bool {
        self.fields.contains_key(key)
    }

    pub fn fields(&self) -> &Map<String, Value> {
        &self.fields
    }

    /// A record at the same place, with only that key.
    pub fn split_off(&mut self, key: &str) -> Self {
        Self {
            at: self.at.clone(),
            fields: self.fields.shift_remove_entry(key).into_iter().collect(),
        }
    }

    /// The object under a key.
    pub fn record(&mut self, key: &str) -> Result<Self, BadValue> {
        let value = self.fields.shift_remove(key).unwrap_or_default();
        Self::new(format!("{}/{key}", self.at), value)
    }

    fn misfit(&self, key: &str, expected: &str) -> BadValue {
        let at = format!("{}/{key}", self.at);
        let what = format!("`{key}` cannot be read");
        BadValue::new(&at, what, format!("write {expected}"))
    }

    /// Any value, as text. Blank counts as absent.
    pub fn text(&mut self, key: &str) -> Option<String> {
        let text = prose(&self.fields.shift_remove(key)?);
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    pub fn flag(&mut self, key: &str) -> Result<Option<bool>, BadValue> {
        match self.text(key).map(|word| word.to_lowercase()).as_deref() {
            None => Ok(None),
            Some("true" | "yes" | "1") => Ok(Some(true)),
            Some("false" | "no" | "0") => Ok(Some(false)),
            Some(_) => Err(self.misfit(key, "true or false")),
        }
    }

    /// Lower is more urgent: a number, `P1`, or a word such as `high`. Any other value is not read.
    pub fn rank(&mut self, key: &str) -> Option<f64> {
        let word = prose(self.fields.get(key)?).trim().to_lowercase();
        let named = ["critical", "high", "medium", "low"]
            .iter()
            .position(|name| *name == word);
        let number = word.trim_start_matches('p').parse().ok();
        let rank = number.or(named.map(|rank| rank as f64))?;
        self.fields.shift_remove(key);
        Some(rank)
    }

    pub fn ids(&mut self, key: &str) -> Result<Vec<String>, BadValue> {
        let items = match self.fields.shift_remove(key) {
            Some(Value::Array(items)) => items,
            one => one.into_iter().collect(),
        };
        if items
            .iter()
            .any(|id| id.is_object() || id.is_array() || id.is_boolean())
        {
            return Err(self.misfit(key, "a list of ids"));
        }
        let ids = items.iter().map(|id| prose(id).trim().to_owned());
        Ok(ids.filter(|id| !id.is_empty()).collect())
    }

    /// A list of objects, or a map from their ids to them. An item that is bare text is taken as its title.
    pub fn records(&mut self, key: &str) -> Result<Vec<Self>, BadValue> {
        let items = match self.fields.shift_remove(key) {
            None => Vec::new(),
            Some(Value::Array(items)) => items,
            Some(Value::Object(items)) if items.values().all(Value::is_object) => {
                let record = |(id, item): (String, Value)| {
                    let mut record = Self::new(format!("{}/{key}/{id}", self.at), item)?;
                    record.fields.entry("id").or_insert(id.into());
                    Ok(record)
                };
                return items.into_iter().map(record).collect();
            }
            Some(_) => return Err(self.misfit(key, "a list, as [ ... ]")),
        };
        let record = |(index, item): (usize, Value)| {
            let item = match item {
                Value::String(title) => serde_json::json!({ "title": title }),
                other => other,
            };
            Self::new(format!("{}/{key}/{index}", self.at), item)
        };
        let items = items.into_iter().enumerate();
        items
            .filter(|(_, item)| !item.is_null())
            .map(record)
            .collect()
    }

    /// The title, and a brief that holds it, the description and every key not yet read.
    pub fn into_brief(
        mut self,
        bookkeeping: &mut BTreeSet<String>,
    ) -> Result<(String, String), BadValue> {
        let title = self.text("title").or_else(|| self.text("name"));
        let mut opening: Vec<String> = title.into_iter().chain(self.text("description")).collect();
        if opening.is_empty() {
            opening.extend(OTHER_TITLES.split(' ').find_map(|key| self.text(key)));
        }
        let Some(title) = opening.first().cloned() else {
            let what = "this task has no title or description";
            return Err(BadValue::new(
                &self.at,
                what,
                "give it a `title`, or add --plan to have a planner read the file",
            ));
        };
        let paragraphs = [opening, self.rest(bookkeeping)].concat();
        Ok((title, paragraphs.join("\n\n")))
    }

    /// The keys not yet read, as paragraphs. The names of those left out go to `bookkeeping`.
    pub fn rest(self, bookkeeping: &mut BTreeSet<String>) -> Vec<String> {
        let mut paragraphs = Vec::new();
        for (key, value) in self.fields {
            let bare = slug(&key).replace('-', "");
            let text = prose(&value);
            if BOOKKEEPING.split_whitespace().any(|word| word == bare) {
                bookkeeping.insert(key);
            } else if !text.trim().is_empty() {
                let gap = if text.contains('\n') || value.is_array() {
                    '\n'
                } else {
                    ' '
                };
                paragraphs.push(format!("{}:{gap}{}", label(&key), text.trim()));
            }
        }
        paragraphs
    }
}

/// `acceptanceCriteria` and `acceptance_criteria` both give `Acceptance criteria`.
fn label(key: &str) -> String {
    let mut label = String::new();
    let mut after_lower = false;
    for c in key.chars() {
        match c {
            '_' => label.push(' '),
            _ if label.is_empty() => label.extend(c.to_uppercase()),
            _ if c.is_ascii_uppercase() && after_lower => {
                label.extend([' ', c.to_ascii_lowercase()])
            }
            _ => label.push(c),
        }
        after_lower = c.is_lowercase();
    }
    label
}

fn prose(value: &Value) -> String {
    let bullet = |text: String| format!("- {}", text.trim().replace('\n', "\n  "));
    let lines: Vec<String> = match value {
        Value::Null => return String::new(),
        Value::String(text) => return text.clone(),
        // Formatted as a float, so that 3 and 3.0 give the same id.
        Value::Number(n) if n.is_f64() => return n.as_f64().unwrap_or_default().to_string(),
        Value::Number(_) | Value::Bool(_) => return value.to_string(),
        Value::Array(items) => (items.iter().filter(|item| !item.is_null()))
            .map(|item| bullet(prose(item)))
            .collect(),
        Value::Object(fields) => (fields.iter().filter(|(_, value)| !value.is_null()))
            .map(|(key, value)| format!("{key}: {}", prose(value)))
            .collect(),
    };
    lines.join("\n")
}
