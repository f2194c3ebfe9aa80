//! What is new on the job's pull requests, as commands for the run: answers, reviews, red checks and
//! a base that has moved.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;
use base::exit::Refusal;
use base::text;
use checkpoints::decision::{Action, Decision, Feedback};
use checkpoints::job::{Job, Unit};
use checkpoints::journal::{Order, UserCommand};
use job::overview::Questions;
use job::{Project, account, checks, decisions};

use crate::api::{Check, CheckResult, Comment, Place, Request, Thread};
use crate::briefs::{self, Remark};
use crate::conversation::{self, Conversation, marker};
use crate::layers::Layer;
use crate::survey::Survey;
use crate::{description, line_notes, outgoing};

const ANSWER_BYTES: usize = 16 << 10;
/// The others wait for the next round.
const MOST_THREADS: usize = 50;

#[derive(Default)]
pub struct Intake {
    pub commands: Vec<UserCommand>,
    /// A line on each command.
    pub news: Vec<String>,
    /// There is more, but a request has had all its rounds.
    pub bound: Option<Refusal>,
}

/// All that the job has taken in, oldest first.
pub fn taken(job: &Job) -> Vec<(Decision, Feedback)> {
    let with_feedback = |decision: Decision| match decision.action.clone() {
        Action::Feedback(feedback) => Some((decision, feedback)),
        _ => None,
    };
    decisions::all(job).filter_map(with_feedback).collect()
}

/// The units for feedback in which the agent found nothing to change. The reviewer is told so, and
/// no question is left to keep the job from finishing.
pub fn unneeded(project: &Project) -> Result<Vec<String>> {
    let sessions = account::ledger_sessions(&project.file)?;
    let questions = Questions::new(&project.job, &sessions);
    let units = taken(&project.job)
        .into_iter()
        .filter_map(|(decision, _)| decision.unit);
    Ok(units.filter(|unit| questions.is_unneeded(unit)).collect())
}

fn is_open(job: &Job, decision: &Decision) -> bool {
    let unit = decision.unit.as_ref().and_then(|id| job.unit(id));
    unit.is_some_and(|it| !it.status.is_terminal())
}

impl Intake {
    pub fn gather(survey: &Survey) -> Result<Self> {
        let job = &*survey.facts.project.job;
        let taken = taken(job);
        let mut intake = Self::default();
        let mut failing = HashSet::new();
        let mut has_request = false;
        let layers = survey
            .stack
            .layers
            .iter()
            .filter_map(|it| Some((it.request.as_ref()?, Some(it))));
        for (request, layer) in layers.chain(survey.stack.replaced.iter().map(|it| (it, None))) {
            has_request = true;
            let conversation = Conversation::read(&survey.trust, request)?;
            intake.take_answers(job, &conversation);
            let earlier = Vec::from_iter(
                taken
                    .iter()
                    .map(|it| &it.1)
                    .filter(|it| it.request == request.number),
            );
            let remarks = new_remarks(survey, request, &conversation, &earlier)?;
            let mut red =
                layer.map_or(Ok(Vec::new()), |it| red_checks(survey, it, request, &taken))?;
            // A check that fails on a layer fails on those above it too.
            red.retain(|check| failing.insert(check.name.clone()));
            let round = earlier.iter().map(|it| it.round).max().unwrap_or(0) + 1;
            if remarks.is_empty() && red.is_empty() {
                continue;
            } else if round > survey.connection.settings.max_rounds {
                intake.stop_at_bound(survey, request, &conversation)?;
                continue;
            }
            let blank = Feedback {
                request: request.number,
                round,
                ..Feedback::default()
            };
            intake.take_review(survey, &blank, &remarks)?;
            intake.take_checks(survey, request, blank, red)?;
        }
        // More work after a squash would otherwise offer the merged commits again.
        let goes_on = !survey.facts.requests.is_empty()
            && job.units.iter().any(|it| !it.status.is_terminal());
        if has_request || goes_on || survey.lacks_pushed_commits()? || survey.stack.has_conflict {
            intake.take_base(survey)?;
        }
        Ok(intake)
    }

    fn take_answers(&mut self, job: &Job, conversation: &Conversation) {
        let questions = conversation::questions(job);
        for question in &questions {
            if let Some(answer) = conversation.answer(question, questions.len() == 1, job) {
                self.news.push(format!(
                    "an answer for {}",
                    question.unit.unwrap_or("the job")
                ));
                self.commands.push(UserCommand::Answer {
                    question: question.stored.to_owned(),
                    text: text::clip(&answer, ANSWER_BYTES).into_owned(),
                });
            }
        }
    }

    fn take_review(&mut self, survey: &Survey, blank: &Feedback, remarks: &[Remark]) -> Result<()> {
        let comments = Vec::from_iter(remarks.iter().flat_map(|it| &it.new));
        let Some(first) = comments.first() else {
            return Ok(());
        };
        let feedback = Feedback {
            comments: comments.iter().map(|it| it.id.clone()).collect(),
            ..blank.clone()
        };
        let unit = Unit {
            id: format!("review-{}", blank.request),
            title: "Address review comments".into(),
            brief: Some(briefs::of_review(remarks)),
            ..checked_like_the_job(survey.facts.project)
        };
        self.news.push(format!(
            "{} on pull request {}",
            text::count(comments.len(), "comment"),
            blank.request
        ));
        self.order(survey, feedback, &first.author.login, unit)
    }

    fn take_checks(
        &mut self,
        survey: &Survey,
        request: &Request,
        blank: Feedback,
        red: Vec<Check>,
    ) -> Result<()> {
        if red.is_empty() {
            return Ok(());
        }
        let names = Vec::from_iter(red.iter().map(|it| it.name.clone()));
        let mut logs = Vec::new();
        for check in red {
            let is_read = logs.len() < briefs::MOST_LOGS;
            let log = if is_read {
                survey.trust.forge.log(request.head, &check)?
            } else {
                None
            };
            logs.push((check, log));
        }
        let unit = Unit {
            id: format!("ci-{}", request.number),
            title: "Fix the failing CI checks".into(),
            brief: Some(briefs::of_checks(&logs)),
            ..checked_like_the_job(survey.facts.project)
        };
        self.news.push(format!(
            "the failure of {} on pull request {}",
            text::list(&names),
            request.number
        ));
        self.order(
            survey,
            Feedback {
                checks: names,
                ..blank
            },
            "CI",
            unit,
        )
    }

    fn order(&mut self, survey: &Survey, feedback: Feedback, by: &str, unit: Unit) -> Result<()> {
        let facts = &survey.facts;
        let decision = Decision {
            unit: Some(unit.id.clone()),
            ..decisions::new(
                &facts.project.repo,
                Action::Feedback(feedback),
                Some(by),
                facts.tip,
            )?
        };
        let order = Box::new(Order {
            decision,
            unit: Some(unit),
        });
        self.commands.push(UserCommand::Decide { order });
        Ok(())
    }

    /// A stack is synced only for a conflict: its layers are proven as they are, and a merge of the
    /// base would stand above them all.
    fn take_base(&mut self, survey: &Survey) -> Result<()> {
        let facts = &survey.facts;
        let Project { repo, job, .. } = facts.project;
        let has_moved = match repo.merge_base(facts.tip, facts.base_head)? {
            Some(fork) if !survey.is_stacked => facts.differ(fork, facts.base_head)?,
            _ => survey.stack.has_conflict,
        };
        let branch = if survey.lacks_pushed_commits()? {
            &facts.branch
        } else if has_moved {
            &facts.base
        } else {
            return Ok(());
        };
        let name = format!("{}/{branch}", survey.connection.remote(repo).name);
        let wanted = repo.resolve(&name)?;
        // One that was dropped is not tried again until there is more.
        let is_settled = |it: Decision| matches!(it.action, Action::Sync { commit, .. } if Some(commit) == wanted || is_open(job, &it));
        if !decisions::all(job).any(is_settled)
            && let (preview, Some(order)) = decide::sync::order(facts.project, Some(&name), None)?
        {
            self.news.push(format!(
                "{} of {name}",
                text::count(preview.commits, "commit")
            ));
            self.commands.push(UserCommand::Decide {
                order: Box::new(order),
            });
        }
        Ok(())
    }

    fn stop_at_bound(
        &mut self,
        survey: &Survey,
        request: &Request,
        conversation: &Conversation,
    ) -> Result<()> {
        let most = survey.connection.settings.max_rounds;
        let rounds = text::count(most as usize, "round");
        let key = format!("bound-{most}");
        if !conversation.has_said(&key) {
            let words = format!(
                "The driver has done {rounds} of feedback here, and takes in no more until `max_rounds` in its setting `forge` is raised."
            );
            survey
                .trust
                .forge
                .comment(request, &outgoing::marked(&words, &key))?;
        }
        self.bound = Some(Refusal::needs_person(
            format!("{} has more feedback, after {rounds} of it", request.url),
            "deal with it yourself, or raise \"max_rounds\" in the setting forge",
        ));
        Ok(())
    }
}

/// A unit that runs where the job's own do. Like any that changes landed work, it must pass all of
/// their checks, so it needs none of its own beyond the first of those.
fn checked_like_the_job(project: &Project) -> Unit {
    let units = Vec::from_iter(&project.job.units);
    let mut unit = decide::merge_unit(project, String::new(), String::new(), String::new());
    let all = checks::at_the_end(&units, &project.settings, |it| it.status);
    if let Some((check, _)) = all
        .iter()
        .find(|(check, owners)| !owners.is_empty() && !check.line().is_empty())
    {
        checks::give_to(&mut unit, &[check], &project.settings);
    }
    unit
}

fn new_remarks<'a>(
    survey: &Survey,
    request: &Request,
    conversation: &'a Conversation,
    earlier: &[&Feedback],
) -> Result<Vec<Remark<'a>>> {
    // The replies count too, since a new round of the job has forgotten what the last took in.
    let is_dealt_with = |comment: &Comment| {
        conversation.has_said(&conversation::reply_key(comment))
            || earlier.iter().any(|it| it.comments.contains(&comment.id))
    };
    let mut remarks = Vec::new();
    for Thread {
        comments,
        place,
        is_review,
        ..
    } in conversation.threads.iter().filter(|it| !it.is_resolved)
    {
        let start = comments.first().and_then(marker);
        let is_answer = start.is_some_and(|key| key.starts_with("question-"));
        let asks_for_work =
            comments.iter().any(conversation::is_call) || (*is_review && !is_answer);
        let mut earlier = Vec::from_iter(comments.iter().filter(|it| marker(it).is_none()));
        let new = earlier.split_off(
            earlier
                .iter()
                .rposition(|it| is_dealt_with(it))
                .map_or(0, |at| at + 1),
        );
        if asks_for_work && !new.is_empty() && remarks.len() < MOST_THREADS {
            remarks.push(Remark {
                place: place.as_ref(),
                diff: place
                    .as_ref()
                    .map_or(Ok(String::new()), |it| diff_at(survey, request, it))?,
                note: start.and_then(line_notes::meaning),
                earlier,
                new,
            });
        }
    }
    Ok(remarks)
}

/// The diff up to the line, from git where the forge gives none.
fn diff_at(survey: &Survey, request: &Request, place: &Place) -> Result<String> {
    let repo = &survey.facts.project.repo;
    let seen = place
        .commit
        .into_iter()
        .chain([request.head])
        .find(|it| repo.objects.has_commit(*it));
    let Some(seen) = seen.filter(|_| place.diff.is_empty()) else {
        return Ok(place.diff.clone());
    };
    let Some(fork) = repo.merge_base(seen, survey.facts.base_head)? else {
        return Ok(String::new());
    };
    let patch = repo.patch(fork, seen, &[PathBuf::from(&place.path)])?;
    let lines = Vec::from_iter(line_notes::numbered(&patch, place.is_deleted));
    let end = lines
        .iter()
        .position(|(number, _)| number.is_some() && number.map(|it| it as u64) >= place.line);
    let shown = &lines[..end
        .filter(|_| place.line.is_some())
        .map_or(lines.len(), |at| at + 1)];
    Ok(Vec::from_iter(shown.iter().map(|it| it.1)).join("\n"))
}

/// The checks that fail on the layer's work as it is now, and that no unit has been made for.
fn red_checks(
    survey: &Survey,
    layer: &Layer,
    request: &Request,
    taken: &[(Decision, Feedback)],
) -> Result<Vec<Check>> {
    let facts = &survey.facts;
    let forge = survey.trust.forge;
    let Some(landed) = layer.landed else {
        return Ok(Vec::new());
    };
    if facts.differ(request.head, layer.head)? {
        return Ok(Vec::new());
    }
    let is_red = |check: &Check| check.result == CheckResult::Failed;
    let mut red = forge.checks(request.head, Some(request))?;
    red.retain(|check| is_red(check) && !is_own(&check.name));
    for (decision, feedback) in taken {
        if is_open(&facts.project.job, decision)
            || facts.leads_to(landed, decision.tip).unwrap_or(false)
        {
            red.retain(|check| !feedback.checks.contains(&check.name));
        }
    }
    if !red.is_empty() {
        // What fails without the work too is not this job's to mend.
        let on_base = forge.checks(facts.base_head, None)?;
        red.retain(|check| !on_base.iter().any(|it| it.name == check.name && is_red(it)));
    }
    Ok(red)
}

/// The driver's status, or the CI job that runs the driver, which is red whenever a person is needed.
fn is_own(check: &str) -> bool {
    let jobs = ["GITHUB_JOB", "CI_JOB_NAME"].map(|name| std::env::var(name).ok());
    let is_job = |job: &String| check == job || check.contains(&format!("/ {job} ("));
    check == description::STATUS || jobs.iter().flatten().any(is_job)
}
