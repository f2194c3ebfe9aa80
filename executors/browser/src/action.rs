//! The list of actions: what each one means, and what is wrong with one that means nothing.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use url::Url;

use super::keyboard::Chord;
use super::locator::Locator;
use super::matcher::Matcher;
use super::problem::{ActionProblem, suggest, text};

const LONGEST_WAIT_MS: u64 = 3_600_000;

/// Every action, with an example of its value.
const EXAMPLES: [(&str, &str); 28] = [
    ("goto", r#""/login""#),
    ("click", r##""#save""##),
    ("double_click", r##""#title""##),
    ("hover", r##""#menu""##),
    ("fill", r##"["#name", "Zoë"]"##),
    ("type", r##"["#search", "tea"]"##),
    ("press", r##"["#search", "Enter"]"##),
    ("select", r##"["#size", "Large"]"##),
    ("check", r##""#agree""##),
    ("uncheck", r##""#agree""##),
    ("upload", r##"["#photo", "cat.png"]"##),
    ("download", r##"["#export", "report.csv"]"##),
    ("dialog", r#""accept""#),
    ("frame", r##""#payment""##),
    ("tab", "1"),
    ("viewport", "[390, 844]"),
    ("timeout", "5000"),
    ("wait", r##""#results""##),
    ("extract", r#""li""#),
    ("eval", r#""document.title""#),
    ("screenshot", "true"),
    ("expect", r##"["#status", "Saved"]"##),
    ("expect_url", r#""/home""#),
    ("expect_count", r#"["li", 3]"#),
    ("expect_visible", r##""#menu""##),
    ("expect_hidden", r#"".spinner""#),
    ("expect_dialog", r#""Are you sure?""#),
    ("expect_no_errors", "true"),
];

#[derive(Clone, Debug)]
pub(super) enum Action {
    /// With the HTTP status to expect, where that is not a success.
    Goto(String, Option<u64>),
    Click(Locator, u8),
    Hover(Locator),
    Fill(Locator, String),
    Press(Option<Locator>, Vec<Chord>),
    Select(Locator, Vec<String>),
    Check(Locator, bool),
    Upload(Locator, Vec<String>),
    Download(Locator, Option<PathBuf>),
    Dialog(DialogAnswer),
    Frame(Option<Locator>),
    Tab(usize),
    Viewport(u64, u64),
    Timeout(Duration),
    Sleep(Duration),
    Extract(Locator),
    Eval(String),
    Screenshot(Option<PathBuf>),
    Expect(Assertion),
}

#[derive(Clone, Debug)]
pub(super) enum Assertion {
    Text(Locator, Matcher),
    Address(String),
    AddressLike(Matcher),
    Count(Locator, u64),
    Visible(Locator, bool),
    Dialog(Matcher),
    NoErrors,
}

/// The answer to a dialog.
#[derive(Clone, Debug)]
pub(super) struct DialogAnswer {
    pub accept: bool,
    pub text: Option<String>,
}

/// Finds every problem that shows without a browser. `served` says whether an app is served, which
/// is what a path such as `/login` refers to.
pub fn validate(actions: &[Value], served: bool) -> Vec<ActionProblem> {
    parse_all(actions, served).err().unwrap_or_default()
}

pub(super) fn parse_all(
    written: &[Value],
    served: bool,
) -> Result<Vec<Action>, Vec<ActionProblem>> {
    let mut actions = Vec::new();
    let mut problems = Vec::new();
    if written.is_empty() {
        let fix = r#"start with {"goto": URL}"#;
        problems.push(ActionProblem::new("there are no actions", fix));
    }
    let mut has_base = served;
    for (index, written) in written.iter().enumerate() {
        let action = parse(written).and_then(|action| {
            if let Action::Goto(address, _) = &action {
                check_address(address, std::mem::replace(&mut has_base, true))?;
            }
            Ok(action)
        });
        match action {
            Ok(action) => actions.push(action),
            Err(error) => problems.push(ActionProblem { index, ..error }),
        }
    }
    if problems.is_empty() {
        Ok(actions)
    } else {
        Err(problems)
    }
}

fn parse(written: &Value) -> Result<Action, ActionProblem> {
    let keys = written.as_object().filter(|keys| keys.len() == 1);
    let Some((name, value)) = keys.and_then(|keys| keys.iter().next()) else {
        return Err(ActionProblem::new(
            "an action is an object with exactly one key",
            r##"write each step by itself, as in {"goto": "/"}, {"click": "#go"}"##,
        ));
    };
    let Some((_, example)) = EXAMPLES.iter().find(|(known, _)| known == name) else {
        let names = EXAMPLES.map(|(name, _)| name);
        return Err(ActionProblem::new(
            format!("unknown action {name:?}"),
            suggest(name, &names, &format!("use one of {}", names.join(", "))),
        ));
    };
    parse_value(name, value).map_err(|mut error| {
        if error.fix.is_empty() {
            error.fix = format!(r#"write it like {{"{name}": {example}}}"#);
        }
        error
    })
}

fn parse_value(name: &str, value: &Value) -> Result<Action, ActionProblem> {
    let whole = || Locator::parse(value);
    let pair = || match value.as_array().map(Vec::as_slice) {
        Some([first, second]) => Ok((first, second)),
        _ => Err(ActionProblem::needs("a list of two values")),
    };
    let element = || Locator::parse(pair()?.0);
    let second = || pair().map(|(_, second)| second);
    let expect = Action::Expect;
    Ok(match (name, value) {
        ("goto", Value::Array(_)) => {
            Action::Goto(non_empty(pair()?.0)?, Some(number(second()?, 100, 599)?))
        }
        ("goto", _) => Action::Goto(non_empty(value)?, None),
        ("click", _) => Action::Click(whole()?, 1),
        ("double_click", _) => Action::Click(whole()?, 2),
        ("hover", _) => Action::Hover(whole()?),
        ("fill", _) => Action::Fill(element()?, text(second()?)?),
        ("type", _) => {
            let chords = text(second()?)?.chars().map(Chord::typing).collect();
            Action::Press(Some(element()?), chords)
        }
        ("press", Value::String(key)) => Action::Press(None, vec![Chord::parse(key)?]),
        ("press", _) => Action::Press(Some(element()?), vec![Chord::parse(&text(second()?)?)?]),
        ("select", _) => Action::Select(element()?, texts(second()?)?),
        ("check" | "uncheck", _) => Action::Check(whole()?, name == "check"),
        ("upload", _) => Action::Upload(element()?, texts(second()?)?),
        ("download", Value::Array(_)) => {
            Action::Download(element()?, Some(non_empty(second()?)?.into()))
        }
        ("download", _) => Action::Download(whole()?, None),
        ("dialog", _) => Action::Dialog(answer(value)?),
        ("frame", Value::Null) => Action::Frame(None),
        ("frame", _) => Action::Frame(Some(whole()?)),
        ("tab", _) => Action::Tab(number(value, 0, 1000)? as usize),
        ("viewport", _) => {
            Action::Viewport(number(pair()?.0, 1, 10_000)?, number(second()?, 1, 10_000)?)
        }
        ("timeout", _) => Action::Timeout(milliseconds(value)?),
        ("wait", Value::Number(_)) => Action::Sleep(milliseconds(value)?),
        ("wait" | "expect_visible", _) => expect(Assertion::Visible(whole()?, true)),
        ("extract", _) => Action::Extract(whole()?),
        ("eval", _) => Action::Eval(non_empty(value)?),
        ("screenshot", Value::Bool(true)) => Action::Screenshot(None),
        ("screenshot", _) => Action::Screenshot(Some(non_empty(value)?.into())),
        ("expect", _) => expect(Assertion::Text(element()?, Matcher::parse(second()?)?)),
        ("expect_url", Value::Object(_)) => expect(Assertion::AddressLike(Matcher::parse(value)?)),
        ("expect_url", _) => expect(Assertion::Address(non_empty(value)?)),
        ("expect_count", _) => expect(Assertion::Count(
            element()?,
            number(second()?, 0, 1_000_000)?,
        )),
        ("expect_hidden", _) => expect(Assertion::Visible(whole()?, false)),
        ("expect_dialog", _) => expect(Assertion::Dialog(Matcher::parse(value)?)),
        ("expect_no_errors", Value::Bool(true)) => expect(Assertion::NoErrors),
        _ => return Err(ActionProblem::needs("another value")),
    })
}

/// Puts the app's port where an address says `$PORT`.
pub(super) fn with_port(address: &str, port: u16) -> String {
    let port = port.to_string();
    address.replace("${PORT}", &port).replace("$PORT", &port)
}

fn check_address(address: &str, has_base: bool) -> Result<(), ActionProblem> {
    let full = "write a whole address, such as http://localhost:3000/";
    let message = match Url::parse(&with_port(address, 80)) {
        Ok(url) => match url.scheme() {
            "http" | "https" | "file" | "data" | "about" => return Ok(()),
            scheme => format!("cannot go to a `{scheme}:` address"),
        },
        Err(url::ParseError::RelativeUrlWithoutBase) if has_base => return Ok(()),
        Err(url::ParseError::RelativeUrlWithoutBase) => {
            let message = format!("{address:?} is a path, but no app is served");
            return Err(ActionProblem::new(
                message,
                format!("add `serve`, or {full}"),
            ));
        }
        Err(error) => format!("{address:?} is not an address: {error}"),
    };
    Err(ActionProblem::new(message, full))
}

fn answer(value: &Value) -> Result<DialogAnswer, ActionProblem> {
    let (verb, text) = match value.as_array().map(Vec::as_slice) {
        Some([verb, reply]) if verb == "accept" => (verb, Some(text(reply)?)),
        _ => (value, None),
    };
    let accept = verb == "accept";
    if !accept && verb != "dismiss" {
        let forms = r#""accept", "dismiss" or ["accept", TEXT]"#;
        return Err(ActionProblem::needs(forms));
    }
    Ok(DialogAnswer { accept, text })
}

fn texts(value: &Value) -> Result<Vec<String>, ActionProblem> {
    match value {
        Value::Array(values) => values.iter().map(text).collect(),
        _ => Ok(vec![text(value)?]),
    }
}

fn non_empty(value: &Value) -> Result<String, ActionProblem> {
    let text = value.as_str().filter(|text| !text.trim().is_empty());
    text.map(String::from)
        .ok_or_else(|| ActionProblem::needs("a string that is not empty"))
}

fn number(value: &Value, least: u64, most: u64) -> Result<u64, ActionProblem> {
    let is_valid = |n: &f64| n.fract() == 0.0 && (least as f64..=most as f64).contains(n);
    let number = value.as_f64().filter(is_valid).map(|n| n as u64);
    number.ok_or_else(|| ActionProblem::needs(&format!("a whole number from {least} to {most}")))
}

fn milliseconds(value: &Value) -> Result<Duration, ActionProblem> {
    number(value, 0, LONGEST_WAIT_MS).map(Duration::from_millis)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_example_is_valid() {
        for (name, example) in EXAMPLES {
            let action = serde_json::from_str(&format!(r#"{{"{name}": {example}}}"#)).unwrap();
            assert_eq!(validate(&[action], true), []);
        }
    }

    #[test]
    fn a_whole_number_may_have_a_point() {
        let action = parse(&json!({"timeout": 5000.0})).unwrap();
        assert!(matches!(action, Action::Timeout(limit) if limit.as_secs() == 5));
    }

    #[test]
    fn every_problem_is_reported_with_its_place_and_fix() {
        let cases = [
            (json!({"goto": "/"}), "add `serve`"),
            (json!({"goto": "localhost:3000"}), "http://localhost:3000/"),
            (json!({"clik": "#a"}), "did you mean `click`?"),
            (json!({"zzz": 1}), "use one of goto, click"),
            (json!({"click": "#a", "wait": 5}), "each step by itself"),
            (json!("click"), "each step by itself"),
            (json!({"fill": "#a"}), r##"{"fill": ["#name", "Zoë"]}"##),
            (json!({"fill": ["#a", 1.50]}), "write it like"),
            (json!({"click": " "}), "name the element"),
            (json!({"click": {"role": "buton"}}), "`button`"),
            (json!({"click": {"lable": "A"}}), "`label`"),
            (json!({"click": {"text": "A", "css": "a"}}), "keep one"),
            (json!({"click": {"text": "A", "name": "a"}}), "use `role`"),
            (json!({"press": "enter"}), "`Enter`"),
            (json!({"wait": -1}), "write it like"),
            (json!({"expect": ["p", {"matches": "("}]}), "correct it"),
            (json!({"expect_no_errors": false}), "true"),
        ];
        let problems = validate(&cases.clone().map(|(action, _)| action), false);
        assert_eq!(problems.len(), cases.len());
        for (index, (problem, (_, fix))) in problems.iter().zip(cases).enumerate() {
            assert_eq!(problem.index, index);
            assert!(problem.fix.contains(fix), "{problem}");
        }
        assert_eq!(validate(&[], true)[0].message, "there are no actions");
    }
}
