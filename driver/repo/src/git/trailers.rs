//! The `Driver-Job` and `Driver-Unit` trailers, by which git alone tells what has landed.

const JOB: &str = "Driver-Job";
const UNIT: &str = "Driver-Unit";
/// How many commits the unit landed, this one included. Left out when it is the only one.
const COMMITS: &str = "Driver-Commits";

fn value_of<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let (name, value) = line.split_once(':')?;
    name.trim()
        .eq_ignore_ascii_case(key)
        .then_some(value.trim())
}

/// An id that would not survive as a trailer's value is written as a JSON string.
fn encode(id: &str) -> String {
    let is_plain = id == id.trim() && !id.starts_with('"') && !id.contains(char::is_control);
    if is_plain {
        id.to_owned()
    } else {
        serde_json::Value::from(id).to_string()
    }
}

/// `message` without any such trailer, since only the driver may write one.
pub fn without(message: &str) -> String {
    let keys = [JOB, UNIT, COMMITS];
    let is_kept = |line: &&str| keys.iter().all(|key| value_of(line, key).is_none());
    message.split_inclusive('\n').filter(is_kept).collect()
}

/// The text of a message, and its last paragraph if git takes that for trailers.
pub fn split(message: &str) -> (&str, &str) {
    let message = message.trim_end();
    let is_trailer = |line: &str| {
        line.split_once(": ")
            .is_some_and(|(key, _)| !key.contains(' '))
    };
    // Beside a sign-off, git allows other lines too.
    let are_trailers = |last: &str| {
        last.lines().all(is_trailer) || last.lines().any(|it| it.starts_with("Signed-off-by: "))
    };
    let parts = message.rsplit_once("\n\n");
    parts
        .filter(|(_, last)| are_trailers(last))
        .unwrap_or((message, ""))
}

/// What goes between a message and a new trailer.
fn gap_after(message: &str) -> &'static str {
    if split(message).1.is_empty() {
        "\n\n"
    } else {
        "\n"
    }
}

/// `message` with those lines of `trailers` that it lacks.
pub fn add(message: &str, trailers: &str) -> String {
    let mut message = message.to_owned();
    for line in trailers.lines() {
        if !split(&message).1.lines().any(|it| it == line) {
            message = format!("{}{}{line}\n", message.trim_end(), gap_after(&message));
        }
    }
    message
}

/// `message` with the trailers of a unit that lands as `commits` commits.
pub fn with(message: &str, job: &str, unit: &str, commits: usize) -> String {
    let message = without(message);
    let message = Some(message.trim_end())
        .filter(|text| !text.is_empty())
        .unwrap_or("Finish a unit");
    let gap = gap_after(message);
    let count = if commits > 1 {
        format!("{COMMITS}: {commits}\n")
    } else {
        String::new()
    };
    format!(
        "{message}{gap}{count}{JOB}: {}\n{UNIT}: {}\n",
        encode(job),
        encode(unit)
    )
}

/// The units of `job` that a commit with this message lands: one, unless someone has squashed several.
pub fn units_of(message: &str, job: &str) -> Vec<String> {
    let decode = |value: &str| {
        if value.starts_with('"') {
            serde_json::from_str(value).ok()
        } else {
            Some(value.to_owned())
        }
    };
    let mut is_ours = false;
    let mut units = Vec::new();
    for line in message.lines() {
        if let Some(named) = value_of(line, JOB) {
            is_ours = decode(named).as_deref() == Some(job);
        } else if is_ours {
            units.extend(value_of(line, UNIT).and_then(decode));
        }
    }
    units
}

pub fn unit_of(message: &str, job: &str) -> Option<String> {
    units_of(message, job).pop()
}

pub fn commit_count(message: &str) -> usize {
    let mut lines = message.lines().rev();
    let count = lines.find_map(|line| value_of(line, COMMITS)?.parse().ok());
    count.unwrap_or(1).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_id_comes_back() {
        for id in [
            "a",
            "a b",
            "../x",
            " padded ",
            "two\nDriver-Unit: lines",
            "\"quoted\"",
            "Zoë: 1",
        ] {
            assert_eq!(
                unit_of(&with("Subject", id, id, 1), id).as_deref(),
                Some(id)
            );
        }
        assert_eq!(unit_of(&with("Subject", "one", "a", 1), "other"), None);
    }

    #[test]
    fn forged_trailers_go_and_others_stay_in_one_block() {
        assert_eq!(
            with("Fix\n\nChange-Id: 1\ndriver-unit: other\n", "j", "u", 1),
            "Fix\n\nChange-Id: 1\nDriver-Job: j\nDriver-Unit: u\n"
        );
    }
}
