//! A pull request's title, its text and its commit status.

use std::collections::BTreeSet;

use anyhow::Result;
use base::text;
use checkpoints::job::Status;
use job::overview::proofs::Proofs;
use job::overview::{Overview, Row};
use job::remarks;
use repo::git::Oid;
use report::model::{ConcernKind, Report, UnitReport};

use crate::layers::{self, Layer};
use crate::outgoing::{self, cell, code};
use crate::survey::Survey;

/// The name of the driver's commit status.
pub const STATUS: &str = "driver/proof";
/// GitHub takes 65,536 characters, and the others more.
const MOST_BYTES: usize = 65_000;
const BEGIN: &str = "<!-- driver:begin -->";
const END: &str = "<!-- driver:end -->";
const REVERTED: &str =
    "This holds work that has been reverted. Merge it only together with the revert";
const FOOTER: &str = "`driver run --pr` takes in reviews, and comments that start with `/driver`, from people with write access.";

pub struct Description<'a> {
    survey: &'a Survey<'a>,
    layer: &'a Layer,
    report: &'a Report,
    overview: &'a Overview<'a>,
    pub units: Vec<&'a UnitReport>,
    /// The head has just the files on which the checks passed.
    pub is_checked: bool,
    /// Those are the files on which the job was finished, so that all of its checks ran there.
    is_final: bool,
    doubt: Option<&'static str>,
    /// Commits that change more than the job's own files, and that no unit made.
    foreign: Vec<String>,
}

impl<'a> Description<'a> {
    pub fn new(
        survey: &'a Survey,
        layer: &'a Layer,
        report: &'a Report,
        overview: &'a Overview,
    ) -> Result<Self> {
        let facts = &survey.facts;
        let repo = &facts.project.repo;
        let job = &*facts.project.job;
        let mut made =
            BTreeSet::from_iter(job.units.iter().flat_map(|it| it.commits.iter().cloned()));
        let mut reverted = Vec::new();
        for (work, unit) in layers::reverted(job) {
            reverted.push(&unit.id);
            if repo.objects.has_commit(work.head) {
                let commits = repo.commits_between(work.base, work.head)?;
                made.extend(commits.iter().chain([&work.head]).map(ToString::to_string));
            }
        }
        let mut foreign = Vec::new();
        for commit in repo.commits_between(layer.base_head, layer.head)? {
            let info = repo.objects.commit(commit)?;
            // A layer that was rebased has copies of the units' commits.
            let is_copy = survey.is_stacked && Some(layer.head) != layer.landed;
            if let [parent] = info.parents[..]
                && !is_copy
                && !made.contains(&commit.to_string())
                && facts.differ(parent, commit)?
            {
                foreign.push(format!("{commit:.7}"));
            }
        }
        let unit = |id: &String| {
            report
                .units
                .iter()
                .find(|it| it.id == *id && !it.done_before && !reverted.contains(&id))
        };
        let has_files_of = |commit: Option<Oid>| {
            commit.map_or(Ok(false), |it| {
                facts.differ(it, layer.head).map(|differs| !differs)
            })
        };
        let is_final = has_files_of(remarks::finished_at(job).and_then(|it| it.parse().ok()))?;
        let has_reverted = layer.units.iter().any(|id| reverted.contains(&id));
        let doubt = has_reverted
            .then_some(REVERTED)
            .or(layer.doubt)
            .filter(|_| !is_final);
        Ok(Self {
            survey,
            layer,
            report,
            overview,
            units: layer.units.iter().filter_map(unit).collect(),
            is_checked: is_final || (doubt.is_none() && has_files_of(layer.checked)?),
            is_final,
            doubt,
            foreign,
        })
    }

    pub fn is_finished(&self) -> bool {
        let job = &self.survey.facts.project.job;
        remarks::finished_at(job).is_some() && job.handoff.open_questions.is_empty()
    }

    pub fn title(&self) -> String {
        let words = match &self.units[..] {
            [first, rest @ ..] if self.survey.is_stacked && !rest.is_empty() => format!(
                "{}, and {} more",
                text::one_line(&first.title, 150),
                rest.len()
            ),
            [only] if self.survey.is_stacked => only.title.clone(),
            _ => self.report.job.goal.clone(),
        };
        outgoing::defused(&text::one_line(&words, 170), usize::MAX)
    }

    fn rows(&self) -> impl Iterator<Item = &'a Row<'a>> {
        self.overview
            .rows
            .iter()
            .filter(|row| self.layer.units.contains(&row.unit.id) && !row.is_done_before())
    }

    /// A unit may be excused from the gate.
    fn has_passed_gate(&self) -> bool {
        self.rows().all(|row| row.unit.gate != Some(false))
    }

    /// One sentence, of at most the 140 characters that GitHub takes.
    pub fn verdict(&self) -> String {
        let proofs = Proofs::of(self.rows());
        if let Some(doubt) = self.doubt {
            return doubt.to_owned();
        }
        let ran = match self.survey.facts.project.settings.gate {
            _ if self.is_final => "The checks pass",
            Some(_) if self.has_passed_gate() => "The last unit's check and the gate pass",
            _ => "The last unit's check passes",
        };
        let words = match self.layer.checked {
            Some(_) if self.is_checked => format!("{ran} on these files: {proofs}"),
            Some(commit) => format!("Not checked as it is now. At {commit:.7}: {proofs}"),
            None => format!("The job is not finished. So far: {proofs}"),
        };
        text::one_line(&words, 136)
    }

    /// `old` with the driver's part written anew. What people have added around that stays.
    pub fn body(&self, old: &str) -> String {
        let old = text::unix_line_ends(old);
        let (before, rest) = old.split_once(BEGIN).unwrap_or((&old, ""));
        let after = rest.split_once(END).unwrap_or_default().1;
        let mut most = 256;
        loop {
            let parts = [
                before.trim_end(),
                BEGIN,
                &self.text(most),
                END,
                after.trim_start(),
            ];
            let body = parts.join("\n\n").trim().to_owned();
            if body.len() <= MOST_BYTES || most == 0 {
                return body;
            }
            most /= 2;
        }
    }

    /// No list has more than `most` items.
    fn text(&self, most: usize) -> String {
        let section = |heading: &str, mut items: Vec<String>| {
            let more = items.len().saturating_sub(most);
            items.truncate(most);
            items.extend(
                (more > 0).then(|| format!("\nAnd {more} more, which `driver report` lists.")),
            );
            if items.is_empty() {
                String::new()
            } else {
                format!("{heading}\n{}", items.join("\n"))
            }
        };
        let parts = [
            self.reading(),
            section("### Not proven\n", self.gaps()),
            section("### Look here first\n", self.concerns(false)),
            self.closing(),
            self.place_in_stack(),
            section(
                "| Unit | Proof | Check | Lines |\n| --- | --- | --- | ---: |",
                self.table(),
            ),
            format!(
                "The job's cost so far: {}. {FOOTER}",
                self.overview.total.cost()
            ),
        ];
        Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty())).join("\n\n")
    }

    fn reading(&self) -> String {
        let to_read: usize = self.units.iter().map(|it| it.lines_to_read()).sum();
        let counted = |unit: &&UnitReport| match &unit.lines {
            Some(lines) => lines
                .files
                .iter()
                .map(|it| it.pinned.count() + it.unpinned.count() + it.unmeasured.count())
                .sum(),
            None => unit.lines_to_read(),
        };
        let all: usize = self.units.iter().map(counted).sum();
        let lines = text::count(all, "line");
        let others = if to_read < all {
            " A check depends on each of the others."
        } else {
            ""
        };
        let advice = format!(
            "**Read {to_read} of {lines}.**{others} Tests, comments and dependency files are not counted.\n\n"
        );
        format!(
            "{}**{}.**",
            if all > 0 { &advice } else { "" },
            self.verdict()
        )
    }

    fn gaps(&self) -> Vec<String> {
        let mut gaps = self.concerns(true);
        if !self.foreign.is_empty() {
            gaps.insert(0, format!("- No unit made {}.", text::list(&self.foreign)));
        }
        let is_top = self
            .survey
            .stack
            .layers
            .last()
            .is_some_and(|it| it.branch == self.layer.branch);
        for row in self.overview.rows.iter().filter(|_| is_top) {
            let unit = row.unit;
            let is_withdrawn = unit.status == Status::Dropped && unit.decision.is_some();
            let is_missing = unit.status != Status::Done || unit.commits.is_empty();
            if is_missing && !is_withdrawn && !row.is_done_before() {
                let note = Some(row.note())
                    .filter(|it| !it.is_empty())
                    .map(|it| format!(": {}", code(&it, 200)));
                gaps.push(format!(
                    "- {} is not in here, since it is {}{}",
                    code(&unit.id, 80),
                    row.label(),
                    note.unwrap_or_default()
                ));
            }
        }
        gaps
    }

    /// Those that say that a unit is not proven, or else the others.
    fn concerns(&self, are_gaps: bool) -> Vec<String> {
        let own = self
            .report
            .look_here_first
            .iter()
            .filter(|it| self.layer.units.contains(&it.unit));
        let chosen = own.filter(|it| {
            matches!(it.kind, ConcernKind::Suspect | ConcernKind::WeaklyProven) == are_gaps
        });
        let lines = chosen.map(|concern| {
            let kind = serde_json::json!(concern.kind)
                .as_str()
                .unwrap_or_default()
                .replace('_', " ");
            let detail = if concern.detail.is_empty() {
                String::new()
            } else {
                format!(": {}", code(&concern.detail, 300))
            };
            // Line numbers are those of the unit's own commit.
            let unit = self.units.iter().find(|it| it.id == concern.unit);
            let commit = unit
                .and_then(|it| it.commits.last())
                .map_or("", String::as_str);
            format!(
                "- {} in {commit:.7}, {kind}{detail}",
                code(&concern.unit, 80)
            )
        });
        lines.collect()
    }

    fn closing(&self) -> String {
        let issues = BTreeSet::from_iter(self.rows().filter_map(|row| row.unit.issue));
        // An issue that several units share is closed by the last of them.
        let job = &self.survey.facts.project.job;
        let later = self
            .survey
            .stack
            .layers
            .iter()
            .skip_while(|it| it.branch != self.layer.branch)
            .skip(1);
        let above = BTreeSet::from_iter(later.flat_map(|it| &it.units));
        let unsettled = job.units.iter().filter(|it| {
            it.decision.is_none() && (it.status != Status::Done || above.contains(&it.id))
        });
        let unsettled = BTreeSet::from_iter(unsettled.filter_map(|it| it.issue));
        Vec::from_iter(
            issues
                .difference(&unsettled)
                .map(|number| format!("Closes #{number}")),
        )
        .join("\n")
    }

    fn place_in_stack(&self) -> String {
        let layers = &self.survey.stack.layers;
        let lower = layers.iter().find(|it| it.branch == self.layer.base);
        lower.map_or_else(String::new, |it| {
            format!(
                "This is part of a stack. Merge the request from {} first.",
                code(&it.branch, 200)
            )
        })
    }

    fn table(&self) -> Vec<String> {
        let line = |unit: &&UnitReport| {
            let proof = match unit {
                _ if !unit.suspect.is_empty() => "suspect",
                _ if unit.is_proven => "proven",
                _ if unit.weakly_proven => "weak",
                _ => "checked",
            };
            let title = if unit.title == unit.id {
                String::new()
            } else {
                cell(&unit.title, 80)
            };
            // A revert or a sync has `true`, which would read as no check at all.
            let checks = unit.verify.iter().flat_map(|it| it.lines());
            let checks = Vec::from_iter(checks.filter(|it| *it != "true")).join("; ");
            let check = Some(checks).filter(|it| !it.is_empty());
            let check = check.map(|it| cell(&it, 80)).unwrap_or_default();
            let lines = unit
                .diff
                .as_ref()
                .map(|it| format!("+{} −{}", it.added, it.removed));
            format!(
                "| {} {title} | {proof} | {check} | {} |",
                cell(&unit.id, 80),
                lines.unwrap_or_default()
            )
        };
        self.units.iter().map(line).collect()
    }
}
