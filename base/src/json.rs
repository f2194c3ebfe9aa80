//! Small operations on JSON values.

use serde_json::Value;

/// The items of an array. Any other value has none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The strings of a value that is one string or a list of them.
pub fn strings(value: &Value) -> impl Iterator<Item = &str> {
    items(value).iter().chain([value]).filter_map(Value::as_str)
}

/// The keys and indexes of a JSON Pointer.
pub fn pointer_steps(pointer: &str) -> Vec<String> {
    let unescape = |step: &str| step.replace("~1", "/").replace("~0", "~");
    pointer.split('/').skip(1).map(unescape).collect()
}

/// Whether arrays and objects nest deeper than `limit`.
pub fn exceeds_depth(value: &Value, limit: usize) -> bool {
    let too_deep = |child| exceeds_depth(child, limit - 1);
    match value {
        Value::Array(items) => limit == 0 || items.iter().any(too_deep),
        Value::Object(entries) => limit == 0 || entries.values().any(too_deep),
        _ => false,
    }
}

/// Calls `visit` on every value that is neither an array nor an object.
pub fn for_each_scalar(value: &mut Value, visit: &impl Fn(&mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|it| for_each_scalar(it, visit)),
        Value::Object(map) => map.values_mut().for_each(|it| for_each_scalar(it, visit)),
        scalar => visit(scalar),
    }
}

/// Rewrites every string but the keys.
pub fn rewrite_strings(value: &mut Value, rewrite: impl Fn(&str) -> String) {
    for_each_scalar(value, &|scalar| {
        if let Value::String(text) = scalar {
            *text = rewrite(text);
        }
    });
}
