//! `driver exec browser`.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use base::terminal;
use browser::BrowserSpec;
use executors::outcome::{ExecResult, Fault};
use serde::{Deserialize, de};
use serde_json::{Map, Value};

use super::{bad_call, out_of_resources, read_input, stop_signal, time_limit};

#[derive(clap::Args)]
pub struct Args {
    /// A file with a list of actions, or with {"serve", "actions"}. Without it or --actions, stdin
    /// is read
    file: Option<PathBuf>,
    /// The same, given in place
    #[arg(long, value_name = "JSON", conflicts_with = "file")]
    actions: Option<String>,
    /// A shell command that serves the app on $PORT
    #[arg(long, value_name = "SHELL")]
    serve: Option<String>,
    /// The time limit for the whole run: seconds, or a duration such as 5m
    #[arg(long, default_value = "600", value_parser = time_limit)]
    timeout: Duration,
    /// The folder in which the app is served and paths start [default: the current one]
    #[arg(long, value_name = "FOLDER")]
    workdir: Option<PathBuf>,
    /// Where screenshots and downloads go [default: a new temporary folder]
    #[arg(long, value_name = "FOLDER")]
    artifacts: Option<PathBuf>,
    /// The browser's program [default: Chromium or Chrome on the PATH]
    #[arg(long, value_name = "PATH")]
    chromium: Option<PathBuf>,
    /// Attach to a running browser, such as http://127.0.0.1:9222
    #[arg(long, value_name = "URL", conflicts_with_all = ["chromium", "headed"])]
    cdp_url: Option<String>,
    /// Let pages reach only this origin and the served app; may be repeated
    #[arg(long, value_name = "ORIGIN")]
    allow_origin: Option<Vec<String>>,
    /// Show the browser's window
    #[arg(long)]
    headed: bool,
}

pub async fn run(args: Args) -> Result<ExecResult, Fault> {
    let (text, name) = match args.actions {
        Some(text) => (text, "--actions".to_owned()),
        None => read_input(args.file.as_deref())?,
    };
    let steps = parse(&text).map_err(|problem| {
        let fix =
            r#"Write a list such as [{"goto": "https://example.com"}], or {"serve", "actions"}."#;
        bad_call(format!("Cannot read the steps in {name}: {problem}."), fix)
    })?;
    let (artifacts, temporary) = match args.artifacts {
        Some(folder) => (folder, false),
        None => {
            let folder = tempfile::TempDir::with_prefix("driver-browser-");
            (folder.map_err(out_of_resources)?.keep(), true)
        }
    };
    let serve = args.serve.or(steps.serve);
    let spec = BrowserSpec {
        actions: steps.actions.into_iter().map(|it| it.0.into()).collect(),
        serve: serve.map(|command| vec!["sh".into(), "-c".into(), command]),
        port: None,
        workdir: args.workdir.unwrap_or_default(),
        artifacts,
        chromium: args.chromium,
        cdp_url: args.cdp_url,
        allowed_origins: args.allow_origin,
        headed: args.headed,
    };
    let signal = stop_signal()?;
    let stop = async {
        match tokio::time::timeout(args.timeout, signal).await {
            Ok(()) => Fault::interrupted(),
            Err(_) => Fault::timed_out(args.timeout),
        }
    };
    let report = browser::run(&spec, terminal::err, stop).await;
    if temporary {
        // Removing the folder fails, as it should, if anything was saved in it.
        let _ = std::fs::remove_dir(&spec.artifacts);
    }
    Ok(report.into())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a list or an object")]
struct Steps {
    serve: Option<String>,
    actions: Vec<Action>,
}

fn parse(text: &str) -> serde_json::Result<Steps> {
    if !text.trim_start().starts_with('[') {
        return serde_json::from_str(text);
    }
    Ok(Steps {
        serve: None,
        actions: serde_json::from_str(text)?,
    })
}

/// A plain `Value` keeps the last of two equal keys, which would skip a step in silence.
#[derive(Default)]
struct Action(Map<String, Value>);

impl<'de> Deserialize<'de> for Action {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Action {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an action")
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut keys: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = keys.next_entry::<String, Value>()? {
            if self.0.insert(key.clone(), value).is_some() {
                return Err(de::Error::custom(format!("duplicate key {key:?}")));
            }
        }
        Ok(self)
    }
}
