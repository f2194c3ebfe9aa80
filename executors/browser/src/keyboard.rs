//! Key presses, as the events that a real keyboard would cause.

use chromiumoxide::keys::{USKEYBOARD_LAYOUT, get_key_definition};
use serde_json::{Value, json};

use super::problem::{ActionProblem, suggest};

/// Each with its bit in the protocol's `modifiers`.
const MODIFIERS: [(&str, u8); 4] = [("Alt", 1), ("Control", 2), ("Meta", 4), ("Shift", SHIFT)];
const SHIFT: u8 = 8;

/// A key, and the modifiers that are held around it.
#[derive(Clone, Debug)]
pub(super) struct Chord {
    held: Vec<(&'static str, u8)>,
    key: String,
}

impl Chord {
    /// Reads `Enter`, `a` or `Control+Shift+K`.
    pub fn parse(written: &str) -> Result<Self, ActionProblem> {
        let mut held = Vec::new();
        let mut rest = written;
        while let Some((name, after)) = rest.split_once('+').filter(|(name, _)| !name.is_empty()) {
            let name = if name == "Ctrl" { "Control" } else { name };
            let modifier = MODIFIERS.into_iter().find(|(known, _)| *known == name);
            let message = format!("{name:?} is not a modifier key");
            let fix = "use Alt, Control, Meta or Shift";
            held.push(modifier.ok_or(ActionProblem::new(message, fix))?);
            rest = after;
        }
        let key = if rest == "Space" { " " } else { rest };
        if key.chars().count() != 1 && get_key_definition(key).is_none() {
            let keys = Vec::from_iter(USKEYBOARD_LAYOUT.iter().map(|known| known.key));
            let fix = suggest(
                key,
                &keys,
                "name one key, such as Enter; `type` enters text",
            );
            return Err(ActionProblem::new(format!("{key:?} is not a key"), fix));
        }
        let key = key.to_owned();
        Ok(Self { held, key })
    }

    pub fn typing(character: char) -> Self {
        Self {
            held: Vec::new(),
            key: match character {
                '\n' => "Enter".to_owned(),
                '\t' => "Tab".to_owned(),
                _ => character.to_string(),
            },
        }
    }

    /// The parameters of each `Input.dispatchKeyEvent`, in order.
    pub fn events(&self) -> Vec<Value> {
        let mut events = Vec::new();
        let mut modifiers = 0;
        for (name, bit) in &self.held {
            modifiers |= bit;
            events.push(event("keyDown", name, modifiers));
        }
        let key = match self.key.len() {
            1 if modifiers == SHIFT => self.key.to_ascii_uppercase(),
            _ => self.key.clone(),
        };
        let mut down = event("keyDown", &key, modifiers);
        if modifiers & !SHIFT == 0 {
            match key.as_str() {
                "Enter" => down["text"] = "\r".into(),
                key if key.chars().count() == 1 => down["text"] = key.into(),
                _ => {}
            }
        }
        events.extend([down, event("keyUp", &key, modifiers)]);
        for (name, bit) in self.held.iter().rev() {
            modifiers &= !bit;
            events.push(event("keyUp", name, modifiers));
        }
        events
    }
}

fn event(kind: &str, key: &str, modifiers: u8) -> Value {
    let mut event = json!({"type": kind, "key": key, "modifiers": modifiers});
    // The layout lists some keys under the number pad first.
    let known = USKEYBOARD_LAYOUT
        .iter()
        .filter(|known| known.key == key)
        .min_by_key(|known| known.code.starts_with("Numpad"));
    if let Some(known) = known {
        event["code"] = known.code.into();
        event["windowsVirtualKeyCode"] = known.key_code.into();
    }
    event
}
