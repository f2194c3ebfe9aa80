//! The schemas that `validate_json` answers with `valid: false`, as bantamkit does.

use checkpoints::problem::quoted;
use serde_json::{Map, Value};

/// Keywords whose value is a schema, or a list of schemas.
const HOLD_SCHEMAS: &str = "additionalItems additionalProperties allOf anyOf contains else if items not oneOf \
                            prefixItems propertyNames then unevaluatedItems unevaluatedProperties";
/// Keywords whose value maps names to schemas.
const NAME_SCHEMAS: &str =
    "$defs definitions dependencies dependentSchemas patternProperties properties";

pub fn find(schema: &Value, is_draft_4: bool) -> Option<String> {
    let parts = subschemas(schema);
    let texts = |keyword: &'static str| {
        parts
            .iter()
            .filter_map(move |part| part.get(keyword)?.as_str())
    };
    if texts("$schema").any(|uri| uri.contains("json-schema.org/draft-03/schema")) {
        return Some(
            "the schema is of draft 3, which is not supported; use draft 4 or later".into(),
        );
    }
    let mut references = texts("$ref").chain(texts("$dynamicRef"));
    if let Some(outside) = references
        .clone()
        .find(|target| !target.is_empty() && !target.starts_with('#'))
    {
        let outside = quoted(outside);
        return Some(format!(
            "the reference {outside} cannot be resolved: only those that start with # are followed"
        ));
    }
    let id = if is_draft_4 { "id" } else { "$id" };
    let has_references = references
        .next()
        .or(texts("$recursiveRef").next())
        .is_some();
    if has_references && parts.iter().skip(1).any(|part| part[id].is_string()) {
        return Some(format!(
            "references are not supported in a schema that has a nested \"{id}\""
        ));
    }
    let keyed = parts
        .iter()
        .filter_map(|part| part["patternProperties"].as_object())
        .flat_map(Map::keys);
    texts("pattern")
        .chain(keyed.map(String::as_str))
        .find_map(|pattern| {
            let feature = unportable_feature(pattern)?;
            Some(format!(
                "the pattern {} is not supported: it uses {feature}",
                quoted(pattern)
            ))
        })
}

/// The schema itself, then every schema inside it.
fn subschemas(schema: &Value) -> Vec<&Value> {
    let (mut found, mut next) = (vec![schema], 0);
    while let Some(&part) = found.get(next) {
        next += 1;
        for (keyword, value) in part.as_object().into_iter().flatten() {
            let is_among = |keywords: &str| keywords.split(' ').any(|known| known == keyword);
            match value {
                Value::Array(items) if is_among(HOLD_SCHEMAS) => found.extend(items),
                Value::Object(_) if is_among(HOLD_SCHEMAS) => found.push(value),
                Value::Object(named) if is_among(NAME_SCHEMAS) => found.extend(named.values()),
                _ => {}
            }
        }
    }
    found
}

fn unportable_feature(pattern: &str) -> Option<&'static str> {
    let (mut rest, mut in_class) = (pattern.as_bytes(), false);
    loop {
        let length = match rest {
            [] => return None,
            [b'\\', b'N', ..] => return Some("a named character"),
            [b'\\', b'1'..=b'9', ..] | [b'(', b'?', b'P', b'=', ..] if !in_class => {
                return Some("a backreference");
            }
            [b'\\', b'p' | b'P', b'{', name @ ..] => {
                4 + name.iter().position(|&byte| byte == b'}')?
            }
            [b'\\', _, ..] => 2,
            [bracket @ (b'[' | b']'), ..] => {
                in_class = *bracket == b'[';
                1
            }
            _ if in_class => 1,
            [b'(', b'?', b'<', b'=' | b'!', ..] => return Some("look-behind"),
            [b'(', b'?', b'>', ..] => return Some("an atomic group"),
            [b'(', b'?', b'(', ..] => return Some("a conditional group"),
            [b'(', b'?', b'a' | b'i' | b'm' | b's' | b'x' | b'-', ..] => {
                return Some("inline flags");
            }
            [b'*' | b'+' | b'?', b'+', ..] | [b'0'..=b'9' | b',', b'}', b'+', ..] => {
                return Some("a possessive quantifier");
            }
            _ => 1,
        };
        rest = &rest[length..];
    }
}
