//! Keeps the manual true: its reference is this command line's help, and its examples are valid.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use checkpoints::JobFile;
use checkpoints::settings::SettingsFile;
use clap::{Arg, Command, CommandFactory, Parser};
use guard::scripts::commands_of;
use pulldown_cmark::{CodeBlockKind, Event, Tag, TagEnd};
use serde_json::Value;

use super::Cli;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const UPDATE: &str = "DRIVER_UPDATE_MANUAL";

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap();
    let all = docs.map(|entry| entry.unwrap().path());
    let top = [
        "README.md",
        "ARCHITECTURE.md",
        "CONTRIBUTING.md",
        "CHANGELOG.md",
    ];
    all.chain(top.map(|name| Path::new(ROOT).join(name)))
        .filter(|path| path.extension().is_some_and(|end| end == "md"))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

/// The manual's code blocks in this language, each with its page.
fn blocks(language: &str) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for (path, text) in pages() {
        let mut events = pulldown_cmark::Parser::new(&text);
        while let Some(event) = events.next() {
            if matches!(&event, Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(name))) if **name == *language)
            {
                found.push((path.clone(), text_until(&mut events, TagEnd::CodeBlock)));
            }
        }
    }
    found
}

fn text_until<'a>(events: &mut impl Iterator<Item = Event<'a>>, end: TagEnd) -> String {
    let inner = events.take_while(|event| *event != Event::End(end));
    inner
        .filter_map(|event| match event {
            Event::Text(text) | Event::Code(text) => Some(text.to_string()),
            _ => None,
        })
        .collect()
}

fn row(arg: &Arg) -> String {
    let names = arg.get_value_names().unwrap_or_default().join(" ");
    let value = Some(names).filter(|_| arg.get_action().takes_values());
    let short = arg.get_short().map(|short| format!("-{short},"));
    let long = arg.get_long().map(|long| format!("--{long}"));
    let usage: Vec<String> = short.into_iter().chain(long).chain(value).collect();
    let mut help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    if arg.get_action().takes_values() {
        let choices = arg.get_possible_values();
        let choices: Vec<&str> = choices.iter().map(|choice| choice.get_name()).collect();
        if !choices.is_empty() {
            help += &format!(" [one of: {}]", choices.join(", "));
        }
        for default in arg.get_default_values() {
            help += &format!(" [default: {}]", default.display());
        }
    }
    format!("| `{}` | {} |", usage.join(" "), help.replace('|', "\\|"))
}

fn describe(parent: &Command, page: &mut String) {
    for command in parent.get_subcommands().filter(|it| !it.is_hide_set()) {
        let name = command.get_bin_name().unwrap();
        let about = command.get_about().unwrap();
        write!(page, "\n## {name}\n\n{about}.\n").unwrap();
        let args = command.get_arguments();
        let shown = args.filter(|arg| !arg.is_hide_set() && arg.get_id() != "help");
        let rows: Vec<String> = shown.map(row).collect();
        if name == "driver check" {
            page.push_str("\nIt takes the job and the flags of `driver run`.\n");
        } else if !rows.is_empty() {
            write!(page, "\n| | |\n| --- | --- |\n{}\n", rows.join("\n")).unwrap();
        }
        describe(command, page);
    }
}

#[test]
fn the_reference_is_the_command_lines_own_help() {
    let mut driver = Cli::command().disable_help_subcommand(true);
    driver.build();
    let mut page = "# Commands\n\nThis is what `--help` says of each command. \
        [Exit codes](running.md#exit-codes) are the same for all.\n"
        .to_owned();
    describe(&driver, &mut page);
    let path = Path::new(ROOT).join("docs/commands.md");
    if std::env::var_os(UPDATE).is_some() {
        fs::write(&path, &page).unwrap();
    }
    let is_current = fs::read_to_string(path).unwrap() == page;
    assert!(is_current, "run this test with {UPDATE}=1");
}

#[test]
fn every_command_in_the_manual_is_accepted() {
    let mut count = 0;
    let mut faults = Vec::new();
    for (page, block) in blocks("sh") {
        for mut words in commands_of(&block.replace("\\\n", " ")) {
            let redirects = |word: &String| word.starts_with(['>', '<']) || word == "2>";
            words.truncate(words.iter().position(redirects).unwrap_or(words.len()));
            if words.first().is_some_and(|word| word == "driver") {
                count += 1;
                let fault = Cli::try_parse_from(&words).err();
                let fault = fault.filter(clap::Error::use_stderr);
                faults.extend(fault.map(|it| format!("{}: {words:?}: {it}", page.display())));
            }
        }
    }
    assert!(count > 30 && faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_job_and_all_settings_in_the_manual_load() {
    let schema = include_str!("../../../assets/schemas/settings.schema.json");
    let schema: Value = serde_json::from_str(schema).unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("example.json");
    let mut count = 0;
    for (page, block) in blocks("json") {
        let Ok(Value::Object(keys)) = serde_json::from_str(&block) else {
            continue;
        };
        fs::write(&path, &block).unwrap();
        let is_setting = |key: &String| schema["properties"].get(key).is_some();
        let loaded = match keys.keys().next() {
            Some(key) if key == "job" && keys.contains_key("plan") => {
                JobFile::new(&path).load().map(drop)
            }
            Some(key) if is_setting(key) => {
                SettingsFile::load(&path, &executors::agent::SETTINGS_SCHEMA).map(drop)
            }
            _ => continue,
        };
        loaded.unwrap_or_else(|problems| panic!("{}: {problems}", page.display()));
        count += 1;
    }
    assert!(count > 5);
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let anchors = |text: &str| {
        let mut events = pulldown_cmark::Parser::new(text);
        let mut found = Vec::new();
        while let Some(event) = events.next() {
            if let Event::Start(Tag::Heading { level, .. }) = event {
                let mut title = text_until(&mut events, TagEnd::Heading(level)).to_lowercase();
                title.retain(|c| c.is_alphanumeric() || " -_".contains(c));
                found.push(title.replace(' ', "-"));
            }
        }
        found
    };
    let mut broken = Vec::new();
    for (page, text) in pages() {
        for event in pulldown_cmark::Parser::new(&text) {
            let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
            else {
                continue;
            };
            let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target = match file {
                "" => page.clone(),
                file => page.with_file_name(file),
            };
            let has_anchor = || {
                anchors(&fs::read_to_string(&target).unwrap())
                    .iter()
                    .any(|it| it == anchor)
            };
            let leads = target.exists() && (anchor.is_empty() || has_anchor());
            if !leads && !file.starts_with("https:") {
                broken.push(format!("{}: {dest_url}", page.display()));
            }
        }
    }
    assert_eq!(broken, Vec::<String>::new());
}
