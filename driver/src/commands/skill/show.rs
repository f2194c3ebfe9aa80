//! The skill tools' replies, for a person.

use base::terminal::{err, out};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.split_whitespace().collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}

fn warn(opening: &str, detail: impl std::fmt::Display) {
    err(&format!("warning: {opening}{detail}"));
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn joined(value: &Value) -> String {
    items(value).iter().map(text).collect::<Vec<_>>().join(", ")
}

fn table<const N: usize>(rows: &Value, if_empty: &str, cells: impl Fn(&Value) -> [String; N]) {
    let rows: Vec<[String; N]> = items(rows).iter().map(cells).collect();
    if rows.is_empty() {
        err(if_empty);
    }
    for line in base::text::table(&rows, &[]).lines() {
        out(line);
    }
}

pub fn search(reply: &Value) {
    if let Some(age) = reply["cache_age_s"].as_i64() {
        let age = SignedDuration::from_secs(age);
        let opening = format!("these results are {age:#} old, since ");
        warn(&opening, text(&reply["cache_note"]));
    }
    table(&reply["skills"], "No skill matches.", |it| {
        let [slug, version, summary] = ["slug", "version", "summary"].map(|key| text(&it[key]));
        let owner = it["owner"].as_str().map(|owner| format!("@{owner}/"));
        [owner.unwrap_or_default() + &slug, version, summary]
    });
}

pub fn install(reply: &Value) {
    let path = text(&reply["skill_md_path"]);
    out(&format!("installed {}", path.trim_end_matches("/SKILL.md")));
    out(&format!("sha256 {}", text(&reply["sha256"])));
    let missing = joined(&reply["missing_bins"]);
    if !missing.is_empty() {
        warn("it needs programs that are not on the PATH: ", missing);
    }
    if reply["trust"]["ok"] == false {
        warn("the market does not vouch for it: ", &reply["trust"]);
    }
    if let Some(warning) = reply["warning"].as_str() {
        warn("", warning);
    }
}

pub fn remove(reply: &Value) {
    out(&format!("removed {}", text(&reply["path"])));
}

pub fn list(reply: &Value) {
    table(&reply["skills"], "No skills are installed.", |it| {
        let note = it["problem"].as_str().map_or("description", |_| "problem");
        ["name", "version", note].map(|key| text(&it[key]))
    });
}

pub fn run(reply: &Value) {
    let stream =
        |key: &str| Some(reply[key].as_str()?.trim_end_matches('\n')).filter(|it| !it.is_empty());
    stream("stdout").into_iter().for_each(out);
    items(&reply["results"])
        .iter()
        .for_each(|step| out(&step.to_string()));
    stream("stderr").into_iter().for_each(err);
    if reply["ok"] == false {
        let fix = stream("unknown_outcome")
            .or(stream("fix"))
            .unwrap_or_default();
        err(&format!("error: {}\n  fix: {fix}", text(&reply["reason"])));
    }
    if reply["sandboxed"] == true && reply["kind"] == "unavailable" {
        err("  --image names another image, and --no-sandbox runs the skill on this machine.");
    }
}

pub fn runs(reply: &Value) {
    table(&reply["runs"], "There are no runs.", |run| {
        let time = Timestamp::from_second(run["ts"].as_f64().unwrap_or_default() as i64)
            .unwrap_or_default();
        let result = run["error"].as_str().unwrap_or("ok").to_owned();
        [
            time.to_string(),
            text(&run["slug"]),
            text(&run["entry"]),
            format!("{} ms", run["duration_ms"]),
            result,
        ]
    });
}

pub fn update(reply: &Value) {
    table(
        &reply["results"],
        "No skill has a source to update from.",
        |it| {
            let result = match &it["updated"] {
                Value::Bool(true) => {
                    format!("updated from {} to {}", text(&it["from"]), text(&it["to"]))
                }
                Value::Bool(false) if it["held"] == true => "held at its hash".to_owned(),
                Value::Bool(false) => "up to date".to_owned(),
                _ => format!("error: {}", text(&it["error"])),
            };
            [text(&it["slug"]), result]
        },
    );
}

pub fn health(reply: &Value) {
    out(&format!(
        "{} of 100, grade {}: {}",
        reply["score"],
        text(&reply["grade"]),
        text(&reply["recommendation"]).replace('_', " ")
    ));
    table(&reply["dimensions"], "", |it| {
        [
            text(&it["name"]),
            format!("{}/{}", it["score"], it["max"]),
            joined(&it["reasons"]),
        ]
    });
    out(reply["reliability"]["note"]
        .as_str()
        .unwrap_or("It has not been run yet."));
    items(&reply["blockers"])
        .iter()
        .for_each(|it| out(&format!("blocker: {}", text(it))));
}

pub fn export(reply: &Value) {
    out(&format!("exported {}", text(&reply["skill_directory"])));
    table(&reply["inputs"], "It has no inputs.", |it| {
        let default = it["default"]
            .as_str()
            .map_or("required".to_owned(), |it| format!("default {it:?}"));
        [
            format!("input {}", text(&it["name"])),
            text(&it["type"]),
            default,
        ]
    });
    for (label, key) in [
        ("allowed origins", "allowed_origins"),
        ("consequential steps", "consequential_steps"),
    ] {
        if !items(&reply[key]).is_empty() {
            out(&format!("{label}: {}", joined(&reply[key])));
        }
    }
}

pub fn reconcile(reply: &Value) {
    let [attempt, status] = ["attempt_id", "status"].map(|key| text(&reply[key]));
    out(&format!("{attempt} is recorded as {status}"));
}
