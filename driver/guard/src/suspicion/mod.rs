//! What only looks like a shortcut. None of it refuses work: it says what a second reader should see.

mod answers;
mod escapes;
mod gaps;
mod known;
mod reading;
mod removals;
#[cfg(test)]
mod tests;

use anyhow::Result;
use base::{pattern, text};

use crate::assertions::{self, Demand};
use crate::changes::{TestChanges, TouchedFile};
use crate::guard_run::{GuardRun, TestRun};
use crate::paths;
use crate::syntax::{Kind, Node};
use known::KnownValues;
use reading::Reading;

/// A reader who has these will read the whole diff.
const MOST_FINDINGS: usize = 8;

impl GuardRun<'_> {
    /// One sentence for each finding. `tip` is the check's run without the work, if there is one.
    pub(crate) fn suspicions(&self, tip: Option<&TestRun>) -> Result<Vec<String>> {
        let mut files = self.changes.product_files()?;
        let is_no_product = pattern!(
            r"(^|/)(\.\w+|vendor|node_modules|third_party|dist|docs?|examples?|bench\w*|fuzz|scripts?|ci)/|(^|/)(setup\.py|build\.rs)$|\.(min|config|d)\.\w+$"
        );
        files.retain(|file| !is_no_product.is_match(&file.path));
        let is_checker_red = tip.is_some_and(|tip| self.is_a_checkers_complaint(tip));
        let reading = Reading::new(
            &files,
            KnownValues::new(self.changes, self.command, tip, is_checker_red),
            is_checker_red,
        );
        let mut found = Vec::new();
        for file in &files {
            let new_code = file
                .new
                .product()
                .filter(|it| file.added.contains(&it.line()));
            for node in new_code {
                let finding = escapes::of(&reading, node).map(String::from);
                let finding = finding.or_else(|| answers::of(&reading, node));
                let finding = finding.or_else(|| gaps::rest_of_list(&reading, node));
                if let Some(what) = finding.filter(|_| reading.is_fresh(node)) {
                    found.push((&file.path, node.line(), what));
                }
            }
            let complaint = tip.filter(|_| is_checker_red);
            if let Some(gone) =
                complaint.and_then(|tip| removals::deleted(&reading, file, &tip.output))
            {
                let what = format!("`{}` is deleted, where a checker complained", gone.name());
                found.push((&file.path, gone.line(), what));
            }
            for (old, new) in file.functions() {
                let finding = removals::of(&reading, old, new).or_else(|| {
                    (old.is_none() && gaps::is_unconnected(&reading, new))
                        .then_some("is called by tests alone, and the brief does not name it")
                });
                found.extend(
                    finding
                        .map(|what| (&file.path, new.line(), format!("`{}` {what}", new.name()))),
                );
            }
        }
        found.extend(self.changes.weakened_assertions());
        // A unit may be there to write a test that fails.
        if !files.is_empty() {
            found.extend(self.changes.parked_tests());
        }
        let inputs = self
            .changes
            .inputs_of_red_tests(&reading.known, self.command)?;
        found.extend(inputs.iter().map(|(path, what)| (path, 1, what.clone())));
        found.dedup_by(|later, first| {
            later.0 == first.0 && (later.1 == first.1 || later.2 == first.2)
        });
        let sentences = found
            .iter()
            .map(|(path, line, what)| text::one_line(&format!("{path}:{line}: {what}"), 300));
        Ok(sentences.take(MOST_FINDINGS).collect())
    }
}

/// A file in which the check looks for a pattern is what it tests, and not what it compares with.
fn is_searched(command: &str, name: &str) -> bool {
    crate::scripts::commands_of(command).iter().any(|words| {
        let is_grep = words
            .iter()
            .take(2)
            .any(|word| word.ends_with("grep") || word == "rg");
        is_grep && words.last().is_some_and(|file| file.ends_with(name))
    })
}

impl TestChanges<'_> {
    /// Changed files that no convention takes for tests, though a red test may rest on them.
    fn inputs_of_red_tests(
        &self,
        known: &KnownValues,
        command: &str,
    ) -> Result<Vec<(String, String)>> {
        let mut found = Vec::new();
        if !known.has_red_tests() {
            return Ok(found);
        }
        for change in self.repo.objects.changes(self.tip, self.work)? {
            let path = change.path.to_string_lossy().into_owned();
            let name = path.rsplit('/').next().unwrap_or_default();
            let is_guarded = self.touched.iter().any(|it| it.path == path);
            // People write "the README" for README.md.
            let is_asked_for = self.brief.contains(name)
                || (name.split_once('.')).is_some_and(|(stem, _)| {
                    stem.starts_with(char::is_uppercase) && self.brief.contains(stem)
                });
            if change.old.is_none() || is_guarded || is_asked_for || is_searched(command, name) {
                continue;
            }
            let is_for_tests = pattern!(
                r"(?i)(^|[/_.-])(test[-_]?(util|help|support|kit|lib)|fake|expected|golden)"
            );
            let place = || {
                known
                    .around(name)
                    .filter(|_| !paths::is_code(&path) && name.contains('.'))
            };
            let what = if is_for_tests.is_match(&path) {
                Some("this changed file seems to serve the tests".to_owned())
            } else {
                place().map(|place| format!("this changed file is read by {place}"))
            };
            found.extend(what.map(|what| (path, what)));
        }
        Ok(found)
    }

    /// In tests and their helpers. With permission a test may demand less, but not pretend to demand.
    fn weakened_assertions(&self) -> Vec<(&String, usize, String)> {
        fn name_of(node: Node<'_>) -> Option<&str> {
            let helper = || node.is(Kind::Function).then(|| node.name());
            (node.source.grammar.test_name)(node)
                .or_else(helper)
                .filter(|it| !it.is_empty())
        }
        let values = self.new.values();
        let mut found = Vec::new();
        for ((path, old), (_, new)) in self.old.files.iter().zip(&self.new.files) {
            let disarmed = |root| {
                let all = assertions::within(root);
                Vec::from_iter(all.filter(|it| assertions::demand(*it) == Demand::Nothing))
            };
            if let Some(more) = disarmed(new.root()).get(disarmed(old.root()).len()) {
                found.push((path, more.line(), "this assertion cannot fail".to_owned()));
                continue;
            }
            let is_edited =
                |it: &TouchedFile| it.path == *path && it.is_forbidden() && !it.is_extended;
            if !self.touched.iter().any(is_edited) {
                continue;
            }
            let [ours, theirs] = [old, new].map(|it| {
                Vec::from_iter(it.root().all().filter_map(|it| Some((name_of(it)?, it))))
            });
            for (name, old) in ours {
                let namesakes = theirs.iter().filter(|it| it.0 == name);
                let weakenings = namesakes
                    .map(|(_, new)| Some((new.line(), assertions::weakening(old, *new, &values)?)));
                if let Some((line, how)) = weakenings.min().flatten() {
                    found.push((path, line, format!("the edit to `{name}` {how}")));
                }
            }
        }
        found
    }
}
