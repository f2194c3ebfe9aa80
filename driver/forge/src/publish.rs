//! Bringing the remote and the forge in line with a survey.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use base::{crash, terminal};
use job::account;
use job::overview::Overview;
use serde::Serialize;

use crate::api::{Check, CheckResult, Fault, Proposal, Request, State};
use crate::conversation::{self, Conversation};
use crate::description::{Description, STATUS};
use crate::layers::Layer;
use crate::survey::Survey;
use crate::{intake, line_notes, outgoing, replies};

/// A pull request, as the user is told of it.
#[derive(Clone, PartialEq, Serialize)]
pub struct Shown {
    pub number: u64,
    pub url: String,
    pub state: State,
    pub draft: bool,
    pub branch: String,
    pub base: String,
    /// The words of its commit status, while it is open.
    pub proof: Option<String>,
}

impl Shown {
    pub fn of(request: &Request) -> Self {
        Self {
            number: request.number,
            url: request.url.clone(),
            state: request.state,
            draft: request.is_draft,
            branch: request.branch.clone(),
            base: request.base.clone(),
            proof: None,
        }
    }
}

/// Gives the requests that are merged, and then the open ones from the lowest up.
pub fn publish(survey: &mut Survey) -> Result<Vec<Shown>> {
    survey.require_none_closed()?;
    push(survey)?;
    crash::point("after-branch-push");
    let project = survey.facts.project;
    let report = report::gather(project)?;
    let sessions = account::ledger_sessions(&project.file)?;
    let overview = Overview::new(&project.job, &sessions);
    let strayed = &survey.stack.strayed;
    for Request { url, base, .. } in strayed {
        terminal::err(&format!(
            "warning: {url} was merged into {base}, from where its work does not get to {}. It needs a new request",
            survey.facts.base
        ));
    }
    let is_past = |it: &&Request| {
        let is_last = survey.facts.request(&it.branch).map(|last| last.number) == Some(it.number);
        let counts = if survey.is_stacked {
            is_last && strayed.iter().all(|other| other.number != it.number)
        } else {
            survey.stack.layers.is_empty()
        };
        it.state == State::Merged && counts
    };
    let mut shown = Vec::from_iter(survey.facts.requests.iter().filter(is_past).map(Shown::of));
    let mut conversations = BTreeMap::new();
    for place in 0..survey.stack.layers.len() {
        let layer = &survey.stack.layers[place];
        let description = Description::new(survey, layer, &report, &overview)?;
        let request = propose(survey, layer, &description)?;
        crash::point("after-request");
        set_status(survey, layer, &description)?;
        let conversation = Conversation::read(&survey.trust, &request)?;
        annotate(survey, layer, &request, &description, &conversation)?;
        shown.push(Shown {
            proof: Some(description.verdict()),
            ..Shown::of(&request)
        });
        conversations.insert(request.number, conversation);
        survey.stack.layers[place].request = Some(request);
    }
    speak(survey, &overview, conversations)?;
    Ok(shown)
}

/// All branches move, or none. Only a stack's are forced, and only from the commit that was surveyed.
fn push(survey: &Survey) -> Result<()> {
    let remote = survey.connection.remote(&survey.facts.project.repo);
    let mut refs = Vec::new();
    let mut leases = Vec::new();
    for layer in survey
        .stack
        .layers
        .iter()
        .filter(|it| it.pushed != Some(it.head))
    {
        let name = format!("refs/heads/{}", layer.branch);
        leases.extend(
            layer
                .pushed
                .filter(|_| survey.is_stacked)
                .map(|seen| (name.clone(), seen)),
        );
        refs.push((name, layer.head));
    }
    if !refs.is_empty()
        && let Err(words) = remote.push_with_leases(&refs, &leases, true)?
    {
        bail!(remote.refusal("push to", &words));
    }
    Ok(())
}

fn propose(survey: &Survey, layer: &Layer, description: &Description) -> Result<Request> {
    let forge = survey.trust.forge;
    let proposal = Proposal {
        branch: layer.branch.clone(),
        base: layer.base.clone(),
        title: description.title(),
        body: description.body(layer.request.as_ref().map_or("", |it| &it.body)),
        is_draft: !description.is_finished(),
    };
    let request = match &layer.request {
        Some(request) => forge.update(request, &proposal).map(|()| request.clone())?,
        None => forge.open(&proposal)?,
    };
    Ok(Request {
        head: layer.head,
        base: proposal.base,
        is_draft: proposal.is_draft,
        ..request
    })
}

fn set_status(survey: &Survey, layer: &Layer, description: &Description) -> Result<()> {
    let forge = survey.trust.forge;
    let status = Check {
        name: STATUS.into(),
        result: if description.is_checked {
            CheckResult::Passed
        } else {
            CheckResult::Undecided
        },
        description: description.verdict(),
        job: None,
    };
    let is_same = |it: &Check| {
        (&it.name, it.result, &it.description) == (&status.name, status.result, &status.description)
    };
    if !forge.checks(layer.head, None)?.iter().any(is_same) {
        forge.set_status(layer.head, &layer.branch, &status)?;
    }
    Ok(())
}

fn annotate(
    survey: &Survey,
    layer: &Layer,
    request: &Request,
    description: &Description,
    conversation: &Conversation,
) -> Result<()> {
    let notes = line_notes::missing(
        survey.facts.project,
        layer,
        &description.units,
        conversation,
    )?;
    if notes.is_empty() {
        return Ok(());
    }
    let summary = outgoing::marked("No check vouches for these lines.", "lines");
    // A forge refuses a line that it does not show, as in a very large or a renamed file.
    if Fault::unless(
        &[400, 422],
        survey
            .trust
            .forge
            .annotate(request, layer.head, &summary, &notes),
    )?
    .is_none()
    {
        terminal::err(&format!(
            "warning: {} takes no comments on the lines to read. Its text lists them",
            request.url
        ));
    }
    Ok(())
}

/// Replies, asks, and says where replaced requests go on. `conversations` are those read so far.
fn speak(
    survey: &Survey,
    overview: &Overview,
    mut conversations: BTreeMap<u64, Conversation>,
) -> Result<()> {
    let job = &survey.facts.project.job;
    let taken = intake::taken(job);
    let open = Vec::from_iter(
        survey
            .stack
            .layers
            .iter()
            .filter_map(|it| it.request.as_ref()),
    );
    let is_replaced = |request: &Request| {
        survey
            .stack
            .replaced
            .iter()
            .any(|it| it.number == request.number)
    };
    let others = survey
        .facts
        .requests
        .iter()
        .filter(|it| open.iter().all(|own| own.number != it.number));
    let others = others
        .filter(|it| is_replaced(it) || taken.iter().any(|(_, taken)| taken.request == it.number));
    for request in open.iter().copied().chain(others) {
        let conversation = match conversations.remove(&request.number) {
            Some(known) => known,
            None => Conversation::read(&survey.trust, request)?,
        };
        for (decision, feedback) in taken.iter().filter(|it| it.1.request == request.number) {
            if let Some(row) = overview
                .rows
                .iter()
                .find(|row| Some(&row.unit.id) == decision.unit.as_ref())
            {
                replies::answer(survey, request, &conversation, feedback, row)?;
            }
        }
        if let Some(heir) = open
            .first()
            .filter(|_| is_replaced(request) && !conversation.has_said("replaced"))
        {
            let words = format!(
                "The stack conflicted with its base. {} holds this work too, with that resolved, so this request can be closed.",
                heir.url
            );
            survey
                .trust
                .forge
                .comment(request, &outgoing::marked(&words, "replaced"))?;
        }
        conversations.insert(request.number, conversation);
    }
    let Some(top) = open.last() else {
        return Ok(());
    };
    let is_asked = |key: &str| {
        open.iter()
            .any(|it| conversations[&it.number].has_said(key))
    };
    let mut questions = conversation::questions(job);
    questions.retain(|it| !is_asked(&it.key));
    questions
        .iter()
        .try_for_each(|question| replies::ask(survey, top, question))
}
