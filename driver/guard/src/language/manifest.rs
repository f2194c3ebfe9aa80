//! Copying the keys that are about tests from one TOML manifest into another.

use toml_edit::{DocumentMut, Item};

/// `None` if both have the same values for `keys`, or if one cannot be parsed.
pub fn merge_toml(base: &str, donor: &str, keys: &[&[&str]]) -> Option<String> {
    let mut base = base.parse::<DocumentMut>().ok()?;
    let donor = donor.parse::<DocumentMut>().ok()?;
    let mut differs = false;
    for key in keys {
        // As a value, a table can stand in any kind of parent, and has no place of its own in the file.
        let find = |file: &DocumentMut| {
            key.iter()
                .try_fold(file.as_item(), |item, part| item.get(part))?
                .clone()
                .into_value()
                .ok()
        };
        let own = find(&base);
        let given = find(&donor);
        if own.as_ref().map(ToString::to_string) == given.as_ref().map(ToString::to_string) {
            continue;
        }
        differs = true;
        let (last, parents) = key.split_last()?;
        let parent = parents.iter().try_fold(base.as_item_mut(), |item, part| {
            Some(
                item.as_table_like_mut()?
                    .entry(part)
                    .or_insert(toml_edit::table()),
            )
        });
        let parent = parent?.as_table_like_mut()?;
        parent.remove(last);
        if let Some(value) = given {
            parent.insert(last, Item::Value(value));
        }
    }
    differs.then(|| base.to_string())
}
