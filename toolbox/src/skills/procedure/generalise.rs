//! Turning the values in a unit's steps into inputs.

use std::str::FromStr;

use serde_json::{Value, json};

use super::inputs::{ProcedureInput, Sensitivity, TEXT, Type, URL, percent_encoded};
use crate::error::{Result, ensure};
use crate::skills::plain_text;
use crate::text::is_secret_field;

const TYPES: &str = "a type is text, number, boolean, date, secret, or choices such as small|large";
const TYPING: [&str; 3] = ["fill", "type", "select"];

/// An input, with the value that the unit used for it.
#[derive(Clone, Debug)]
pub struct Example {
    input: ProcedureInput,
    value: String,
    /// For an input that was inferred, the index of the step that types it.
    step: Option<usize>,
}

impl Example {
    fn new(name: String, value: &str, step: Option<usize>) -> Self {
        let input = ProcedureInput {
            name,
            r#type: Type::Text,
            required: true,
            default: None,
            sensitivity: Sensitivity::NonSensitive,
            purpose: String::new(),
            enum_values: Vec::new(),
        };
        Self {
            input,
            value: value.to_owned(),
            step,
        }
    }
}

/// `NAME[:TYPE]=VALUE`
impl FromStr for Example {
    type Err = String;

    fn from_str(given: &str) -> Result<Self, String> {
        let (head, value) = (given.split_once('=').filter(|(_, value)| !value.is_empty()))
            .ok_or("write NAME=VALUE or NAME:TYPE=VALUE, with the value that the unit used")?;
        let (name, kind) = head.split_once(':').unwrap_or((head, "text"));
        let is_allowed = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
        if name.is_empty() || !name.chars().all(is_allowed) {
            return Err("a name takes letters, digits, hyphens and underscores".to_owned());
        }
        let mut example = Self::new(name.to_owned(), value, None);
        let input = &mut example.input;
        match kind {
            "text" => {}
            "number" => input.r#type = Type::Number,
            "boolean" => input.r#type = Type::Boolean,
            "date" => input.r#type = Type::Date,
            "secret" => input.sensitivity = Sensitivity::PrivateRuntimeOnly,
            _ if kind.contains('|') => {
                input.r#type = Type::Enum;
                input.enum_values = kind.split('|').map(String::from).collect();
            }
            _ => return Err(TYPES.to_owned()),
        }
        if input.accepts(value) {
            Ok(example)
        } else {
            Err(format!("the value is not {}", input.expectation()))
        }
    }
}

/// The steps with placeholders in them, and the inputs that fill those: the named ones, which a run must
/// give, and one for every other value that is typed, which defaults to that value.
pub fn generalise(
    actions: &[Value],
    mut examples: Vec<Example>,
) -> Result<(Vec<Value>, Vec<ProcedureInput>)> {
    for (index, action) in actions.iter().enumerate() {
        examples.extend(inferred(index, action, &examples));
    }
    let steps = actions.iter().enumerate();
    let templates = Vec::from_iter(steps.map(|(index, it)| template(index, it, &examples)));
    let mut inputs: Vec<ProcedureInput> = Vec::new();
    for Example {
        mut input, value, ..
    } in examples
    {
        let name = &input.name;
        let piece = json!({"input": input.name}).to_string();
        ensure!(
            inputs.iter().all(|it| it.name != *name),
            "two inputs are named {name}"
        );
        let steps = (1_u32..).zip(&templates);
        let users = steps.filter(|(_, step)| step.to_string().contains(&piece));
        let numbers = Vec::from_iter(users.map(|(number, _)| number.to_string()));
        ensure!(
            !numbers.is_empty(),
            "no step types, visits or expects the value of the input {name}"
        );
        ensure!(
            !input.is_secret() || !templates.iter().any(|step| holds_word(step, &value)),
            "the secret {name} is also in a selector or a script, and would be exported with it"
        );
        input.purpose = format!("used in step {}", numbers.join(", "));
        inputs.push(input);
    }
    Ok((templates, inputs))
}

fn inferred(index: usize, action: &Value, known: &[Example]) -> Option<Example> {
    let pair = TYPING.iter().find_map(|verb| action.get(verb))?;
    let value = plain_text(&pair[1]);
    // A password is often typed twice.
    let is_known = |it: &Example| it.value == value && (it.step.is_none() || it.input.is_secret());
    let is_text = pair[1].is_string() || pair[1].is_number();
    if !is_text || value.is_empty() || known.iter().any(is_known) {
        return None;
    }
    let stem = field_name(&pair[0]);
    let mut names = std::iter::once(stem.clone()).chain((2..).map(|n| format!("{stem}_{n}")));
    let name = names.find(|name| known.iter().all(|it| it.input.name != *name))?;
    let mut example = Example::new(name, &value, Some(index));
    let input = &mut example.input;
    if is_secret_field(&pair[0].to_string()) {
        input.sensitivity = Sensitivity::PrivateRuntimeOnly;
        return Some(example);
    }
    // A leading zero or plus marks a code or a telephone number.
    let is_amount = serde_json::from_str::<serde_json::Number>(&value).is_ok();
    input.r#type = if is_amount { Type::Number } else { Type::Date };
    if !input.accepts(&value) {
        input.r#type = Type::Text;
    }
    input.required = false;
    input.default = Some(value);
    Some(example)
}

/// `#first-name`, `input[name="first-name"]` and `{"label": "First name"}` are all `first_name`.
fn field_name(locator: &Value) -> String {
    let keys = ["name", "label", "placeholder", "test_id", "text", "css"];
    let named = keys.iter().find_map(|key| locator[key].as_str());
    let text = named.or(locator.as_str()).unwrap_or_default();
    let last = text.rsplit(['#', '=', '.', '>']).next().unwrap_or_default();
    let words = last.split(|c: char| !c.is_alphanumeric());
    match Vec::from_iter(words.filter(|it| !it.is_empty())) {
        words if words.is_empty() => "value".to_owned(),
        words => words.join("_").to_lowercase(),
    }
}

fn template(index: usize, action: &Value, examples: &[Example]) -> Value {
    let mut action = action.clone();
    let Some((verb, argument)) = action.as_object_mut().and_then(|it| it.iter_mut().next()) else {
        return action;
    };
    let named: Vec<&Example> = examples.iter().filter(|it| it.step.is_none()).collect();
    // A page can only echo what has been typed into it, and most likely the latest of it.
    let is_typed = |it: &&Example| it.step.is_none_or(|step| step <= index);
    let so_far = Vec::from_iter(examples.iter().rev().filter(is_typed));
    let mut arguments = match argument {
        Value::Array(pair) => pair.iter_mut(),
        single => std::slice::from_mut(single).iter_mut(),
    };
    match (verb.as_str(), arguments.next()) {
        ("goto", Some(address)) => replace_words(address, URL, &named),
        ("expect_url", Some(address @ Value::String(_))) => replace_words(address, URL, &so_far),
        ("expect_dialog", Some(expected)) => replace_expected(expected, &so_far),
        (_, Some(Value::Object(locator))) => {
            for (key, label) in locator {
                if key == "text" || key == "name" {
                    replace_whole(label, &named);
                }
            }
        }
        _ => {}
    }
    match (verb.as_str(), arguments.next()) {
        ("expect", Some(expected)) => replace_expected(expected, &so_far),
        ("dialog", Some(answer)) => replace_whole(answer, &so_far),
        (verb, Some(typed)) if TYPING.contains(&verb) => replace_whole(typed, &so_far),
        _ => {}
    }
    action
}

fn replace_whole(slot: &mut Value, examples: &[&Example]) {
    if let Some(example) = examples.iter().find(|it| it.value == plain_text(slot)) {
        *slot = json!({TEXT: [{"input": example.input.name}]});
    }
}

/// A pattern is left alone, since a value would be read as a pattern there.
fn replace_expected(expected: &mut Value, examples: &[&Example]) {
    match expected {
        Value::Object(form) => (form.iter_mut().filter(|(key, _)| *key != "matches"))
            .for_each(|(_, text)| replace_words(text, TEXT, examples)),
        text => replace_words(text, TEXT, examples),
    }
}

fn is_word_at(text: &str, at: usize, word: &str) -> bool {
    !text[..at].ends_with(char::is_alphanumeric)
        && text[at..]
            .strip_prefix(word)
            .is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
}

fn holds_word(step: &Value, word: &str) -> bool {
    match step {
        Value::String(text) => text
            .match_indices(word)
            .any(|(at, _)| is_word_at(text, at, word)),
        Value::Array(items) => items.iter().any(|it| holds_word(it, word)),
        Value::Object(map) => map
            .iter()
            .any(|(key, it)| key != "input" && holds_word(it, word)),
        _ => false,
    }
}

fn replace_words(slot: &mut Value, kind: &str, examples: &[&Example]) {
    let text = plain_text(slot);
    let spelled = |spell: fn(&str) -> String| {
        examples
            .iter()
            .map(move |it| (spell(&it.value), &*it.input.name))
    };
    let mut spellings = Vec::from_iter(spelled(str::to_owned));
    let mut at = 0;
    if kind == URL {
        spellings.extend(spelled(percent_encoded));
        // The origin is never an input.
        at = text.find("://").map_or(0, |end| {
            text[end + 3..]
                .find(['/', '?'])
                .map_or(text.len(), |it| end + 3 + it)
        });
    }
    spellings.sort_by_key(|(spelling, _)| std::cmp::Reverse(spelling.len()));
    let mut pieces = Vec::new();
    let mut literal_start = 0;
    while let Some(next) = text[at..].chars().next() {
        match spellings.iter().find(|(it, _)| is_word_at(&text, at, it)) {
            Some((spelling, name)) => {
                pieces.extend([json!(text[literal_start..at]), json!({"input": name})]);
                at += spelling.len();
                literal_start = at;
            }
            None => at += next.len_utf8(),
        }
    }
    if !pieces.is_empty() {
        pieces.push(json!(text[literal_start..]));
        pieces.retain(|piece| piece != "");
        *slot = json!({kind: pieces});
    }
}
