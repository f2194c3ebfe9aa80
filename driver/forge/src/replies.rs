//! What the driver says on a pull request: replies to reviews, and units' questions.

use std::path::Path;

use anyhow::Result;
use checkpoints::decision::Feedback;
use checkpoints::job::Status;
use job::overview::Row;

use crate::api::{Request, Thread};
use crate::conversation::{self, Conversation, Question};
use crate::layers;
use crate::outgoing::{self, code, fenced};
use crate::survey::Survey;

const WORDS_BYTES: usize = 4000;

/// Gives each thread that the unit of `row` was made for its one reply, once there is something to say.
pub fn answer(
    survey: &Survey,
    request: &Request,
    conversation: &Conversation,
    feedback: &Feedback,
    row: &Row,
) -> Result<()> {
    let forge = survey.trust.forge;
    for thread in &conversation.threads {
        let Some(last) = thread
            .comments
            .iter()
            .rfind(|it| feedback.comments.contains(&it.id))
        else {
            continue;
        };
        let key = conversation::reply_key(last);
        if conversation.has_said(&key) {
            continue;
        }
        let Some(words) = outcome(survey, request, Some(thread), row)? else {
            continue;
        };
        if thread.reply_to.is_some() {
            forge.reply(request, thread, &outgoing::marked(&words, &key))?;
        } else {
            forge.comment(
                request,
                &outgoing::marked(&format!("On {}: {words}", last.url), &key),
            )?;
        }
        base::crash::point("after-reply");
    }
    // A check that is mended says so by turning green.
    let key = format!("checks-{}", feedback.round);
    if !feedback.checks.is_empty()
        && row.unit.status == Status::Dropped
        && !conversation.has_said(&key)
        && let Some(words) = outcome(survey, request, None, row)?
    {
        let names = code(&feedback.checks.join(", "), 300);
        forge.comment(
            request,
            &outgoing::marked(&format!("On the failure of {names}: {words}"), &key),
        )?;
    }
    Ok(())
}

/// `None` while the unit is open, or its work is not pushed.
fn outcome(
    survey: &Survey,
    request: &Request,
    thread: Option<&Thread>,
    row: &Row,
) -> Result<Option<String>> {
    let unit = row.unit;
    let attempt = row
        .sessions
        .iter()
        .rfind(|it| it.role == unit.role && it.step.is_attempt());
    let said = attempt.and_then(|it| it.said.question.as_ref().or(it.said.summary.as_ref()));
    let said = said.map(|it| {
        format!(
            "\n\nThe agent says, unchecked:\n\n{}",
            fenced(it, WORDS_BYTES)
        )
    });
    let said = said.unwrap_or_default();
    if unit.status == Status::Dropped {
        return Ok(Some(format!("Nothing was changed for this.{said}")));
    }
    let layer = survey
        .stack
        .layers
        .iter()
        .find(|it| it.units.contains(&unit.id));
    let (Some(layer), Some(landed)) = (layer, layers::landed_commit(unit)) else {
        return Ok(None);
    };
    let commit = if survey.facts.leads_to(landed, layer.head)? {
        landed
    } else {
        layer.head
    };
    let mut words = format!("Answered in {commit}");
    if let Some(other) = layer
        .request
        .as_ref()
        .filter(|it| it.number != request.number)
    {
        words += &format!(" of {}", other.url);
    }
    if let Some(place) = thread.and_then(|it| it.place.as_ref()) {
        let objects = &survey.facts.project.repo.objects;
        let mut is_changed = false;
        for own in unit.commits.iter().filter_map(|it| it.parse().ok()) {
            is_changed |= objects
                .changes_in(own)?
                .iter()
                .any(|it| it.path == Path::new(&place.path));
        }
        if !is_changed {
            words += ", which does not change this file";
        }
    }
    let proof = if row.is_proven() {
        "one of them fails without the change"
    } else {
        "the change is not proven, so read it"
    };
    Ok(Some(format!(
        "{words}. The job's checks passed with it, and {proof}.{said}"
    )))
}

pub fn ask(survey: &Survey, request: &Request, question: &Question) -> Result<()> {
    let (who, how) = match question.unit {
        Some(unit) => (
            code(unit, 200),
            format!(
                " If several questions are open, start it with {}.",
                code(&format!("{unit}:"), 200)
            ),
        ),
        None => ("The job".to_owned(), String::new()),
    };
    let words = format!(
        "{who} asks:\n\n{}\n\nAnswer in a comment.{how}",
        fenced(question.text, WORDS_BYTES)
    );
    survey
        .trust
        .forge
        .comment(request, &outgoing::marked(&words, &question.key))
}
