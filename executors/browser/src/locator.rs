//! How a step names an element.

use base::pattern;
use serde::Serialize;
use serde_json::{Map, Value};

use super::problem::{ActionProblem, suggest};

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
    pub fn parse(written: &Value) -> Result<Self, ActionProblem> {
        let locator = match written {
            Value::String(selector) => Self::from_selector(selector.trim())?,
            Value::Object(keys) => Self::from_object(keys)?,
            _ => {
                return Err(ActionProblem::new(
                    "an element is named by a selector or an object",
                    r##"write "#id", or {"role": "button", "name": "Save"}"##,
                ));
            }
        };
        if locator.value.trim().is_empty() {
            let fix = "name the element to look for";
            return Err(ActionProblem::new("the locator is empty", fix));
        }
        let role = locator.value.as_str();
        let roles: Vec<_> = ROLES.split(' ').collect();
        if locator.by == "role" && !roles.contains(&role) {
            let fix = suggest(role, &roles, "use a role such as button, link or textbox");
            return Err(ActionProblem::new(
                format!("{role:?} is not an ARIA role"),
                fix,
            ));
        }
        Ok(locator)
    }

    /// Reads CSS, and the `engine=body` selectors that Playwright made common.
    fn from_selector(selector: &str) -> Result<Self, ActionProblem> {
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

    fn from_role_selector(body: &str) -> Result<Self, ActionProblem> {
        let shape = pattern!(r#"^(\w+)(?:\[name=(?:"([^"]*)"|'([^']*)')\])?$"#);
        let parts = shape.captures(body).ok_or_else(|| {
            let fix = r#"write {"role": "button", "name": "Save"}"#;
            ActionProblem::new(format!("cannot read the role selector {body:?}"), fix)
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

    fn from_object(keys: &Map<String, Value>) -> Result<Self, ActionProblem> {
        let mut locator = Self {
            strict: true,
            ..Self::default()
        };
        let one_kind = || {
            ActionProblem::new(
                format!("a locator needs exactly one of {}", KINDS.join(", ")),
                "keep one of them, and narrow it with `within` or `nth`",
            )
        };
        for (key, value) in keys {
            let wrong = |kind: &str| {
                ActionProblem::new(format!("`{key}` must be {kind}"), "correct its value")
            };
            let text = || value.as_str().map(String::from).ok_or(wrong("a string"));
            match key.as_str() {
                "name" => locator.name = Some(text()?),
                "exact" => locator.exact = value.as_bool().ok_or(wrong("true or false"))?,
                "nth" => locator.nth = Some(value.as_i64().ok_or(wrong("a whole number"))?),
                "within" => locator.within = Some(Box::new(Self::parse(value)?)),
                _ => {
                    let Some(kind) = KINDS.into_iter().find(|kind| kind == key) else {
                        let known = [&KINDS[..], &OPTIONS].concat();
                        let fix = suggest(key, &known, &format!("use {}", known.join(", ")));
                        let message = format!("{key:?} is not a key of a locator");
                        return Err(ActionProblem::new(message, fix));
                    };
                    if !std::mem::replace(&mut locator.by, kind).is_empty() {
                        return Err(one_kind());
                    }
                    locator.value = text()?;
                }
            }
        }
        match locator.by {
            "" => Err(one_kind()),
            by if by != "role" && locator.name.is_some() => Err(ActionProblem::new(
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
