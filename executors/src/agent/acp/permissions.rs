//! Holding an agent's tool calls to `allowed_tools`.

use std::collections::VecDeque;

use base::pattern;
use serde_json::Value;

use crate::agent::event::{Lenient, detail_of};
use crate::agent::invocation::tool_rule;

/// A call is updated several times, but only while it is among the latest.
const OPEN_CALLS: usize = 64;
/// The mode in which an agent itself refuses to change anything.
pub(super) const READ_ONLY: &str = "read-only";
/// Agents run these without asking, as Claude Code does.
const READING_COMMANDS: &str = "basename,cat,cd,cut,diff,dirname,du,echo,file,git blame,git diff,\
    git grep,git log,git ls-files,git rev-parse,git show,git status,grep,head,ls,pwd,rg,stat,tail,\
    true,uname,wc,which,whoami";

/// A permission request may name only the call's id, so what earlier updates said is kept.
#[derive(Default)]
pub(super) struct ToolCalls(VecDeque<ToolCall>);

#[derive(Default)]
pub(super) struct ToolCall {
    id: String,
    kind: String,
    title: String,
    command: String,
    subject: String,
    /// The reply to its request for permission, if it made one.
    pub was_granted: Option<bool>,
}

impl ToolCalls {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn update(&mut self, update: &Value) -> &mut ToolCall {
        let id = update["toolCallId"].text();
        let known = self.0.iter().rposition(|call| call.id == id);
        let place = known.unwrap_or_else(|| {
            if self.0.len() == OPEN_CALLS {
                self.0.pop_front();
            }
            self.0.push_back(ToolCall::default());
            self.0.len() - 1
        });
        let call = &mut self.0[place];
        let input = &update["rawInput"];
        let command = match &input["command"] {
            Value::Array(words) => match &Vec::from_iter(words.iter().map(Lenient::text))[..] {
                [shell, "-c" | "-lc", script] if shell.ends_with("sh") => (*script).to_owned(),
                words => words.join(" "),
            },
            command => command.text().to_owned(),
        };
        let path = update["locations"][0]["path"].as_str();
        for (field, value) in [
            (&mut call.id, id),
            (&mut call.kind, update["kind"].text()),
            (&mut call.title, update["title"].text()),
            (&mut call.command, &command),
            (&mut call.subject, path.unwrap_or(detail_of(input))),
        ] {
            if !value.is_empty() {
                value.clone_into(field);
            }
        }
        call
    }
}

impl ToolCall {
    pub fn name(&self) -> &str {
        match &*self.kind {
            "" | "other" => &self.title,
            kind => kind,
        }
    }

    pub fn detail(&self) -> &str {
        let known = [&self.command, &self.subject, &self.title];
        let found = known.into_iter().find(|it| !it.is_empty());
        found.map_or("", |it| it)
    }

    /// The names in `allowed_tools` of which any allows it.
    fn tools(&self) -> &'static [&'static str] {
        match &*self.kind {
            "read" => &["Read"],
            "search" => &["Grep", "Glob"],
            "edit" | "delete" | "move" => &["Edit", "Write"],
            "execute" => &["Bash"],
            "fetch" => &["WebFetch", "WebSearch"],
            _ => &[],
        }
    }

    /// Its name for `allowed_tools`.
    pub fn tool(&self) -> &str {
        self.tools().first().copied().unwrap_or(&self.title)
    }

    pub fn is_allowed(&self, rules: &[String]) -> bool {
        let own_server = pattern!(r"^(mcp[_.:]+)?driver(_+|[.:/])\w+$|\(driver MCP Server\)$");
        if self.kind == "execute" {
            let listed = rules.iter().map(|rule| tool_rule(rule));
            let patterns = listed.filter(|(tool, _)| *tool == "Bash");
            let patterns = Vec::from_iter(patterns.map(|(_, it)| it.unwrap_or("*")));
            patterns.contains(&"*")
                || self.each_command(|command| {
                    only_reads(command) || patterns.iter().any(|it| matches(it, command))
                })
        } else if self.tools().is_empty() {
            // Only here is the title a tool's name. That of an edit may be a file's.
            let is_own = self.kind == "think" || own_server.is_match(&self.title);
            (is_own && self.command.is_empty()) || allows_any(rules, &[self.title.as_str()])
        } else {
            allows_any(rules, self.tools())
        }
    }

    /// Whether, at this status, it may have changed something that the rules do not allow it to.
    /// `failed` is also how agents mark a call that was rejected, or that their mode kept them from.
    pub fn has_broken(&self, rules: &[String], status: &str, can_run: bool) -> bool {
        let has_run = match (self.tools().first().copied(), status) {
            (Some("Edit" | "Bash"), "completed") => self.was_granted != Some(true),
            (Some("Bash"), "failed") => can_run && self.was_granted.is_none(),
            _ => false,
        };
        has_run && !self.is_allowed(rules)
    }

    /// False for a line that may run or write more than its commands show.
    fn each_command(&self, is_allowed: impl Fn(&str) -> bool) -> bool {
        let harmless = pattern!(r"\d?>(&\d|\s*/dev/null)(\s|$)");
        let line = harmless.replace_all(&self.command, "$2");
        let mut commands = line.split([';', '&', '|', '\n']).map(str::trim);
        !line.trim().is_empty()
            && !pattern!(r"[`>]|[$<]\(").is_match(&line)
            && commands.all(|command| command.is_empty() || is_allowed(command))
    }
}

/// A pattern such as `Edit(docs/**)` grants nothing, since a call need not name all its files.
fn allows_any(rules: &[String], tools: &[&str]) -> bool {
    let mut listed = rules.iter().map(|rule| tool_rule(rule));
    listed.any(|(tool, only)| tools.contains(&tool) && matches!(only, None | Some("*" | "**")))
}

fn only_reads(command: &str) -> bool {
    // Options that write a file or run a program, also when shortened, joined or left to the shell.
    let acts = pattern!(r"[\s{,$](--(out|op|pre\b|hostname-bin)|-\w*O)|\s-+\w*[${]");
    let mut names = READING_COMMANDS.split(',');
    names.any(|name| matches(&format!("{name} *"), command))
        && !acts.is_match(&command.replace(['\'', '"', '\\'], ""))
}

/// `git *` and `git:*` both match `git` with any arguments, or none.
fn matches(pattern: &str, command: &str) -> bool {
    let start = pattern.strip_suffix(":*").or(pattern.strip_suffix(" *"));
    let literal = regex::escape(start.unwrap_or(pattern)).replace(r"\*", ".*");
    let arguments = start.map_or("", |_| "( .*)?");
    regex::Regex::new(&format!("^{literal}{arguments}$")).is_ok_and(|it| it.is_match(command))
}

/// Most agents start in a mode that edits without asking. This is one that does not, for rules
/// that allow no edits.
pub(super) fn mode(rules: &[String], offered: &[Value]) -> Option<&'static str> {
    let fitting: &[&str] = if allows_any(rules, &["Edit", "Write"]) {
        &[]
    } else if rules.iter().any(|rule| tool_rule(rule).0 == "Bash") {
        &["ask"]
    } else {
        &["ask", READ_ONLY]
    };
    let is_offered = |id: &&str| offered.iter().any(|mode| mode["id"] == *id);
    fitting.iter().copied().find(is_offered)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_command_of_a_line_must_be_allowed() {
        let rules = ["Read", "Bash(git *)", "Bash(npm test:*)", "Bash(make)"].map(String::from);
        for (command, is_allowed) in [
            (json!("git commit -m x && npm test 2>&1 | tail -3"), true),
            (json!(["bash", "-lc", "git"]), true),
            (json!("make 2>/dev/null"), true),
            (json!("make install"), false),
            (json!("gitk"), false),
            (json!("git status; rm a"), false),
            (json!("git status\nrm a"), false),
            (json!("git log $(rm a)"), false),
            (json!("cat a > b"), false),
            (json!("cat a >/dev/null.b"), false),
            (json!(null), false),
        ] {
            let update = json!({"kind": "execute", "rawInput": {"command": command}});
            let found = ToolCalls::default().update(&update).is_allowed(&rules);
            assert_eq!(found, is_allowed, "{command}");
        }
    }

    #[test]
    fn neither_a_title_nor_a_pattern_nor_an_option_widens_the_rules() {
        let rules = ["Read", "Edit(docs/**)"].map(String::from);
        let titled = |kind: &str, title: &str| json!({"kind": kind, "title": title});
        let run = |command: &str| json!({"kind": "execute", "rawInput": {"command": command}});
        for (update, is_allowed) in [
            (titled("other", "mcp_driver_memory_save"), true),
            (titled("read", "a"), true),
            (titled("edit", "driver.py"), false),
            (titled("execute", "driver/main"), false),
            (titled("edit", "Read"), false),
            (titled("edit", "docs/a.md"), false),
            (run("git log --oneline --pretty=%s | grep -o a"), true),
            (run("git grep -nOtouch x"), false),
            (run("git grep --op=touch x"), false),
            (run("tree -ao out"), false),
            (run("git diff '--output=x'"), false),
            (run(r#"git diff --o\ut"put" x"#), false),
            (run("rg a\t--pre touch"), false),
        ] {
            let found = ToolCalls::default().update(&update).is_allowed(&rules);
            assert_eq!(found, is_allowed, "{update}");
        }
        assert_eq!(mode(&rules, &[json!({"id": "ask"})]), Some("ask"));
    }

    #[test]
    fn a_forbidden_call_breaks_the_rules_if_it_may_have_run() {
        for (kind, was_granted, status, can_run, has_broken) in [
            ("execute", None, "failed", true, true),
            ("execute", None, "failed", false, false),
            ("execute", None, "pending", true, false),
            ("execute", Some(false), "failed", true, false),
            ("edit", None, "failed", true, false),
            ("edit", None, "completed", false, true),
            ("edit", Some(false), "completed", true, true),
            ("edit", Some(true), "completed", true, false),
        ] {
            let mut calls = ToolCalls::default();
            let call = calls.update(&json!({"kind": kind, "rawInput": {"command": "touch a"}}));
            call.was_granted = was_granted;
            let found = call.has_broken(&["Read".into()], status, can_run);
            assert_eq!(found, has_broken, "{kind} {was_granted:?} {status}");
        }
    }
}
