//! How a step names an element.

use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;
use serde_json::{Map, Value};

use super::problem::{ParseError, suggest};

const KINDS: [&str; 7] = [
    "css",
    "text",
    "role",
    "label",
    "placeholder",
    "test_id",
    "xpath",
];
const OPTIONS: [&str; 4] = ["name", "exact", "nth", "within"];

/// The roles of WAI-ARIA that an element can have.
const ROLES: &str = "alert alertdialog application article banner blockquote button caption cell \
    checkbox code columnheader combobox complementary contentinfo definition deletion dialog \
    document emphasis feed figure form generic grid gridcell group heading image img insertion \
    link list listbox listitem log main mark marquee math menu menubar menuitem menuitemcheckbox \
    menuitemradio meter navigation note option paragraph progressbar radio radiogroup region row \
    rowgroup rowheader scrollbar search searchbox separator slider spinbutton status strong \
    subscript superscript switch tab table tablist tabpanel term textbox time timer toolbar \
    tooltip tree treegrid treeitem";

/// Serialised, it is an argument of `page.js`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub(super) struct Locator {
    /// One of [`KINDS`].
    pub by: &'static str,
    pub value: String,
    /// The accessible name that goes with a role.
    pub name: Option<String>,
    pub exact: bool,
    pub nth: Option<i64>,
    /// Whether a step that needs one element refuses several, rather than take the first.
    pub strict: bool,
    #[serde(skip)]
    pub within: Option<Box<Locator>>,
}

impl Locator {
    pub fn parse(written: &Value) -> Result<Self, ParseError> {
        let locator = match written {
            Value::String(selector) => Self::from_selector(selector.trim())?,
            Value::Object(keys) => Self::from_object(keys)?,
            _ => {
                return Err(ParseError::new(
                    "an element is named by a selector or an object",
                    r##"write "#id", or {"role": "button", "name": "Save"}"##,
                ));
            }
        };
        if locator.value.trim().is_empty() {
            return Err(ParseError::new(
                "the locator is empty",
                "name the element to look for",
            ));
        }
        if locator.by == "role" && !ROLES.split(' ').any(|role| role == locator.value) {
            return Err(ParseError::new(
                format!("{:?} is not an ARIA role", locator.value),
                suggest(&locator.value, ROLES.split(' '))
                    .unwrap_or_else(|| "use a role such as button, link or textbox".into()),
            ));
        }
        Ok(locator)
    }

    /// Reads CSS, and the `engine=body` selectors that Playwright made common.
    fn from_selector(selector: &str) -> Result<Self, ParseError> {
        let prefixed = selector.split_once('=').and_then(|(engine, body)| {
            Some((KINDS.into_iter().find(|kind| *kind == engine)?, body))
        });
        let (by, body) = match prefixed {
            Some(prefixed) => prefixed,
            None if selector.trim_start_matches('(').starts_with("//") => ("xpath", selector),
            None => ("css", selector),
        };
        if by == "role" {
            return Self::from_role_selector(body);
        }
        let quoted = ['"', '\'']
            .into_iter()
            .find_map(|quote| body.strip_prefix(quote)?.strip_suffix(quote));
        Ok(Self {
            by,
            value: quoted.unwrap_or(body).to_owned(),
            exact: quoted.is_some(),
            ..Self::default()
        })
    }

    fn from_role_selector(body: &str) -> Result<Self, ParseError> {
        static SHAPE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"^(\w+)(?:\[name=(?:"([^"]*)"|'([^']*)')\])?$"#).expect("a valid pattern")
        });
        let parts = SHAPE.captures(body).ok_or_else(|| {
            ParseError::new(
                format!("cannot read the role selector {body:?}"),
                r#"write {"role": "button", "name": "Save"}"#,
            )
        })?;
        let name = parts.get(2).or(parts.get(3));
        Ok(Self {
            by: "role",
            value: parts[1].to_owned(),
            name: name.map(|name| name.as_str().to_owned()),
            exact: true,
            ..Self::default()
        })
    }

    fn from_object(keys: &Map<String, Value>) -> Result<Self, ParseError> {
        let mut locator = Self {
            strict: true,
            ..Self::default()
        };
        let one_kind = || {
            ParseError::new(
                format!("a locator needs exactly one of {}", KINDS.join(", ")),
                "keep one of them, and narrow it with `within` or `nth`",
            )
        };
        for (key, value) in keys {
            let wrong = |kind: &str| {
                ParseError::new(format!("`{key}` must be {kind}"), "correct its value")
            };
            let text = || value.as_str().map(String::from).ok_or(wrong("a string"));
            match key.as_str() {
                "name" => locator.name = Some(text()?),
                "exact" => locator.exact = value.as_bool().ok_or(wrong("true or false"))?,
                "nth" => locator.nth = Some(value.as_i64().ok_or(wrong("a whole number"))?),
                "within" => locator.within = Some(Box::new(Self::parse(value)?)),
                _ => match KINDS.into_iter().find(|kind| kind == key) {
                    Some(_) if !locator.by.is_empty() => return Err(one_kind()),
                    Some(kind) => (locator.by, locator.value) = (kind, text()?),
                    None => {
                        let known = [&KINDS[..], &OPTIONS].concat();
                        return Err(ParseError::new(
                            format!("{key:?} is not a key of a locator"),
                            suggest(key, known.iter().copied())
                                .unwrap_or_else(|| format!("use {}", known.join(", "))),
                        ));
                    }
                },
            }
        }
        match locator.by {
            "" => Err(one_kind()),
            by if by != "role" && locator.name.is_some() => Err(ParseError::new(
                "`name` only goes with `role`",
                "use `role` with it, or leave it out",
            )),
            _ => Ok(locator),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn selectors_are_css_unless_they_name_an_engine() {
        for (selector, expected) in [
            ("input[name=text]", ("css", "input[name=text]", false)),
            ("text=a=b", ("text", "a=b", false)),
            ("text=\"Save\"", ("text", "Save", true)),
            ("(//li)[2]", ("xpath", "(//li)[2]", false)),
            ("role=button[name='Go']", ("role", "button", true)),
        ] {
            let found = Locator::parse(&json!(selector)).unwrap();
            assert_eq!((found.by, found.value.as_str(), found.exact), expected);
        }
    }
}
