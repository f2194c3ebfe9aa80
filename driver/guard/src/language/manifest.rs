//! Copying the keys that are about tests from one TOML manifest into another.

use toml_edit::{DocumentMut, Item};

/// `None` if both have the same values for `keys`, or if one cannot be parsed.
pub fn merge_toml(base: &str, donor: &str, keys: &[&[&str]]) -> Option<String> {
    let mut base = base.parse::<DocumentMut>().ok()?;
    let donor = donor.parse::<DocumentMut>().ok()?;
    let mut differs = false;
    for key in keys {
        // Read as a value, a table fits into any kind of parent, and carries no position from its
        // file.
        let find = |file: &DocumentMut| {
            let item = key.iter().try_fold(file.as_item(), |it, part| it.get(part));
            item?.clone().into_value().ok()
        };
        let own = find(&base);
        let given = find(&donor);
        if own.as_ref().map(ToString::to_string) == given.as_ref().map(ToString::to_string) {
            continue;
        }
        differs = true;
        let (last, parents) = key.split_last()?;
        let mut parent = base.as_item_mut().as_table_like_mut()?;
        for part in parents {
            let child = parent.entry(part).or_insert(toml_edit::table());
            parent = child.as_table_like_mut()?;
        }
        parent.remove(last);
        if let Some(value) = given {
            parent.insert(last, Item::Value(value));
        }
    }
    differs.then(|| base.to_string())
}
