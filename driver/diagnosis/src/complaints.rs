//! What a failed check's output says that it lacks.

use std::path::Path;
use std::process::Command;

use base::{pattern, text};
use checkpoints::job::Env;
use checkpoints::journal::CheckRun;
use checkpoints::settings::Confine;
use guard::scripts::{commands_of, scripts_of};
use repo::git::Entry;
use work::environment::keys;

use crate::case::Certainty::{Certain, Likely, Possible};
use crate::case::{Case, Obstacle};
use crate::intent::has_word;
use crate::needs::Caller;
use crate::survey::{Lack, name_of, resolve};

impl Case<'_> {
    /// `None` if nothing shows that more than the work is missing.
    pub fn complaint(&self, run: &CheckRun) -> Option<Obstacle> {
        let lines: Vec<&str> = run.output.lines().filter(|it| is_error(it)).collect();
        let last = lines.last().copied();
        let mut found = Vec::from_iter(self.garbled(run).or_else(|| self.too_slow(run)));
        found.extend(self.missing_workdir());
        for line in lines.iter().rev().copied() {
            found.extend(self.missing_program(line, run));
            found.extend(self.missing_module(line));
            found.extend(self.missing_variable(line));
            found.extend(self.missing_file(line));
            found.extend(self.unreachable(line));
            found.extend(self.not_executable(line, run));
            found.extend(self.confined(line, Some(line) == last));
        }
        Obstacle::gravest(found)
    }

    fn garbled(&self, run: &CheckRun) -> Option<Obstacle> {
        let complaint = pattern!(r"(?im)^sh: .*syntax error.*").find(&run.output)?;
        // `sh -n` parses the command, and runs none of it.
        let parsed = Command::new("sh").args(["-nc", self.line]).output().ok()?;
        let cause = format!("`sh` cannot read it: {}", quoted(complaint.as_str()));
        let fix = "mend the command, or run it with `bash -c '…'`";
        (!parsed.status.success()).then(|| Obstacle::new(Certain, cause, fix))
    }

    fn missing_workdir(&self) -> Option<Obstacle> {
        let start = &self.start;
        if start.file_name().is_none() || self.survey.entry(start).is_some() {
            return None;
        }
        (!self.intent().names_file(start)).then(|| {
            let cause = format!("it starts in {}, which the commit lacks", start.display());
            Obstacle::new(
                Possible,
                cause,
                "mend `workdir`, unless a unit is to make that folder",
            )
        })
    }

    fn too_slow(&self, run: &CheckRun) -> Option<Obstacle> {
        let hangs = "hang loop slow fast speed timeout deadlock perf terminat block";
        run.timed_out.then(|| {
            Obstacle::new(
                if self.intent().speaks_of(hangs) { Possible } else { Likely },
                format!("it has {}", run.how),
                "raise `verify_timeout_seconds`, or keep it from waiting for input or watching files",
            )
        })
    }

    fn missing_program(&self, line: &str, run: &CheckRun) -> Option<Obstacle> {
        let complaint = pattern!(
            r#"(?x) \d:\ ([^\s:/]+):\ (?:command\ )?not\ found$ | sh:\ ([^\s:/]+):\ (?:command\ )?not\ found$
            | ^make.*?:\ ([\w.+-]+):\ No\ such\ file | env:\ \W?([\w.+-]+)\W?:\ No\ such\ file
            | exec:\ "([\w.+-]+)":\ executable\ file\ not\ found | spawn(?:Sync)?\ ([\w.+-]+)\ ENOENT
            | ^error:\ (?:no\ such\ command:|linker)\ `([\w-]+)`"#
        );
        let name = complaint.captures(line)?.iter().skip(1).flatten().next()?;
        let name = name.as_str();
        let words = commands_of(self.line).concat();
        let caller = if words.iter().any(|word| word == name) {
            Caller::Check
        } else if words
            .iter()
            .any(|it| pattern!("^(p?npm|yarn)$").is_match(it))
        {
            Caller::Package(self.start.clone())
        } else {
            Caller::Script
        };
        let mut obstacle = self.without_program(name, &caller)?;
        // A script may go on after such a line, and fail for another reason.
        let has_ended_it = run.exit_code == Some(127)
            || run.output.contains("Error 127")
            || line.starts_with("error:");
        if !has_ended_it || self.line.contains("install") {
            obstacle.certainty = obstacle.certainty.min(Likely);
        }
        Some(obstacle)
    }

    fn missing_module(&self, line: &str) -> Option<Obstacle> {
        let complaint = pattern!(
            r"(?:Error|python[\d.]*): No module named '?(\w+)'?$|Cannot find (?:module|package) '((?:@[\w.-]+/)?\w[\w.-]*)"
        );
        let name = complaint.captures(line)?.iter().skip(1).flatten().next()?;
        self.without_module(name.as_str())
    }

    fn missing_variable(&self, line: &str) -> Option<Obstacle> {
        let complaint = pattern!(
            r"(?i)KeyError|not set|unset|unbound variable|environment variable|is required|must be set|NotPresent"
        );
        complaint.find(line)?;
        let settings = &self.survey.project.settings;
        let is_passed = |name: &str| match self.check.sandbox.as_ref().map(|it| &it.env) {
            Some(Env::Pass(names)) => names.iter().any(|it| it == name),
            Some(Env::Set(values)) => values.contains_key(name),
            None => true,
        };
        let judge = |name: &str| {
            let is_set = std::env::var_os(name).is_some();
            let is_in_settings = settings.env.get(name).is_some_and(Option::is_some);
            let is_key = keys::withheld(settings).iter().any(|key| key == name);
            let (certainty, why, setting) = if is_key && (is_set || is_in_settings) {
                (
                    Certain,
                    "is an agent's key, which checks do not get",
                    "the setting `expose`",
                )
            } else if is_set && !is_in_settings && !is_passed(name) {
                (Certain, "does not reach the sandbox", "the sandbox's `env`")
            } else if is_set || is_in_settings {
                return None;
            } else {
                (Likely, "is not set", "the setting `env`")
            };
            let is_named = self.intent().names(name);
            Some(Obstacle::new(
                if is_named { Possible } else { certainty },
                format!("the variable {name} {why}"),
                format!("name it in {setting}"),
            ))
        };
        let names = pattern!(r"\b[A-Z][A-Z\d]*(_[A-Z\d]+)+\b").find_iter(line);
        Obstacle::gravest(names.filter_map(|name| judge(name.as_str())))
    }

    /// Programs mention files that they can do without, so only a trial makes this certain.
    fn missing_file(&self, line: &str) -> Option<Obstacle> {
        says_missing(line).then_some(())?;
        let root = format!("{}/", self.survey.project.repo.root.display());
        let line = line.replace(&root, "");
        let judge = |path: &Path| {
            let lack = self.survey.lack(path)?;
            let mut obstacle = self.without_file(path, &lack);
            if !matches!(lack, Lack::Submodule(_)) {
                (!self.survey.may_be_shared(path)).then_some(())?;
                obstacle.certainty = obstacle.certainty.min(Likely);
            }
            Some(obstacle)
        };
        let words = pattern!(r"[\w@+-]*[./][\w.@/+-]*\w").find_iter(&line);
        let places =
            words.flat_map(|it| [&*self.start, Path::new("")].map(|at| resolve(at, it.as_str())));
        Obstacle::gravest(places.flatten().filter_map(|path| judge(&path)))
    }

    fn unreachable(&self, line: &str) -> Option<Obstacle> {
        let said = quoted(line);
        if line.starts_with("driver sandbox: refused") {
            let fix = "add the host to the sandbox's `network.allow`";
            return Some(Obstacle::new(Likely, said, fix));
        }
        if line.contains("'origin' does not appear to be a git repository") {
            let fix = "leave `git fetch` out: a workspace has your remote-tracking refs already";
            let is_its_own = pattern!(r"\bgit (fetch|pull)\b").is_match(self.line);
            let certainty = if is_its_own { Certain } else { Likely };
            return Some(Obstacle::new(certainty, "a workspace has no remote", fix));
        }
        if pattern!("(?i)address already in use|EADDRINUSE|database is locked").is_match(line) {
            let cause = format!("something else uses its port or database: {said}");
            let fix = "serve on $PORT, or name what checks share in `exclusive`";
            return Some(Obstacle::new(Likely, cause, fix));
        }
        pattern!(
            r"(?i)connection refused|ECONNREFUSED|(can(no|')t|could(n't| not)|failed to) connect to"
        )
        .find(line)?;
        let is_usual = pattern!(r"(?i)\b(5432|3306|6379|27017|5672|9200|11211)\b|docker daemon");
        let starts_it = pattern!(r"[^&>]&[^&>]|PORT|compose|docker run").is_match(self.line);
        let certainty = if is_usual.is_match(line) {
            let may_replace_it = "mock fake stub sqlite compose container offline memory start";
            if starts_it || self.intent().speaks_of(may_replace_it) {
                Likely
            } else {
                Certain
            }
        } else if starts_it
            || self
                .intent()
                .speaks_of("serv listen port endpoint http daemon")
        {
            return None;
        } else {
            Likely
        };
        let fix = match self.check.sandbox {
            Some(_) => "start it, and add its address to the sandbox's `network.allow`",
            None => {
                "start it, or give its address in `env`. If checks share it, name it in `exclusive`"
            }
        };
        let cause = format!("a service does not answer: {said}");
        Some(Obstacle::new(certainty, cause, fix))
    }

    fn not_executable(&self, line: &str, run: &CheckRun) -> Option<Obstacle> {
        (run.exit_code == Some(126)).then_some(())?;
        let script = scripts_of(self.line, &self.start)
            .into_iter()
            .find(|script| {
                let entry = self.survey.entry(script);
                has_word(line, &name_of(script)) && entry.is_some_and(|it| it.mode == Entry::FILE)
            })?;
        let may_mend_it =
            self.intent().names_file(&script) || self.intent().speaks_of("chmod exec");
        let script = text::shell_word(&script.to_string_lossy());
        Some(Obstacle::new(
            if may_mend_it { Possible } else { Certain },
            format!("{script} is committed without the permission to run it"),
            format!("run `git add --chmod=+x {script}`, and commit"),
        ))
    }

    /// A write that confinement refused. No trial can confirm this, since an unconfined check could
    /// write to the user's checkout.
    fn confined(&self, line: &str, is_last: bool) -> Option<Obstacle> {
        let project = &self.survey.project;
        if self.check.sandbox.is_some() || project.settings.confine == Confine::Chosen(false) {
            return None;
        }
        let is_barred = || {
            let mut above = project.repo.root.ancestors().skip(1);
            above.any(|folder| names_entry_of(line, folder))
        };
        let is_refusal = pattern!(r"(?i)read-only file system|resource busy|no new privileges")
            .is_match(line)
            || (pattern!("(?i)permission denied").is_match(line) && is_barred());
        let may_mend_it = self
            .intent()
            .speaks_of("sudo permission readonly privilege");
        is_refusal.then(|| {
            Obstacle::new(
                if is_last && !may_mend_it {
                    Certain
                } else {
                    Likely
                },
                format!("it does what a confined check may not: {}", quoted(line)),
                "have it write only to its own folder and $TMPDIR, or set `\"confine\": false`",
            )
        })
    }
}

/// Whether the line names a path right in `folder`. Landlock allows no new file above the checkout.
fn names_entry_of(line: &str, folder: &Path) -> bool {
    let folder = format!("{}/", folder.to_string_lossy().trim_end_matches('/'));
    line.match_indices(&folder).any(|(at, _)| {
        let is_start = !line[..at].ends_with(|c: char| c.is_alphanumeric() || ".]".contains(c));
        is_start && pattern!(r"^[\w.+-]+([^\w./+-]|$)").is_match(&line[at + folder.len()..])
    })
}

/// Leaves out warnings, skipped tests, and the names of tests that passed.
fn is_error(line: &str) -> bool {
    let is_harmless =
        pattern!(r"(?i)\bwarn(ing)?\b|\bskip|\bPASS(ED)?\b[: ]|^\s*(ok |✓|✔)|\.\.\. ok$");
    !line.trim().is_empty() && !is_harmless.is_match(line)
}

pub fn says_missing(line: &str) -> bool {
    let missing = pattern!(
        r"(?i)no such file|not found|ENOENT|not exist|no module named|missing|no matching files|(can(no|')t|could(n't| not)|failed to|unable to) (find|open|read|load|import|resolve|stat|access)"
    );
    missing.is_match(line)
}

fn quoted(line: &str) -> String {
    text::one_line(line, 200)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_of_a_folder_is_told_from_what_lies_deeper() {
        for (line, expected) in [
            (
                "touch: cannot touch '/home/me/x.log': Permission denied",
                true,
            ),
            ("sh: 1: cannot create /home/me/x: Permission denied", true),
            (
                "sh: 1: cannot create /home/me/a/x: Permission denied",
                false,
            ),
            (
                "sh: 1: cannot create /mnt/home/me/x: Permission denied",
                false,
            ),
        ] {
            assert_eq!(
                names_entry_of(line, Path::new("/home/me")),
                expected,
                "{line}"
            );
        }
    }
}
