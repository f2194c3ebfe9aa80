//! What has been said on a pull request, by the driver and by people with write access.

use std::collections::HashSet;

use anyhow::Result;
use base::digest;
use checkpoints::job::Job;
use job::{overview, remarks};

use crate::api::{Comment, Request, Thread};
use crate::trust::Trust;
use crate::{incoming, outgoing};

/// Starts a plain comment that asks for work.
const CALL: &str = "/driver";

pub struct Conversation {
    /// Without anybody else's comments, and without empty ones.
    pub threads: Vec<Thread>,
    markers: HashSet<String>,
}

/// An open question of the job.
pub struct Question<'a> {
    /// As the job file has it.
    pub stored: &'a str,
    pub unit: Option<&'a str>,
    pub text: &'a str,
    /// The marker of the comment that asks it.
    pub key: String,
}

pub fn questions(job: &Job) -> Vec<Question<'_>> {
    let answers = remarks::all_guidance(job);
    let stored = job.handoff.open_questions.iter().map(|it| it.text());
    let all = stored
        .zip(overview::questions(job))
        .map(|(stored, (unit, text))| {
            // The same words after an answer are a new question.
            let answered = answers
                .iter()
                .filter(|it| it.unit.as_deref() == unit)
                .count();
            let key = format!(
                "question-{}",
                digest::short([stored, &answered.to_string()])
            );
            Question {
                stored,
                unit,
                text,
                key,
            }
        });
    all.collect()
}

pub fn reply_key(comment: &Comment) -> String {
    format!("reply-{}", comment.id)
}

/// `None` for a person's comment.
pub fn marker(comment: &Comment) -> Option<&str> {
    outgoing::marker_of(&comment.body)
}

pub fn is_call(comment: &Comment) -> bool {
    comment
        .body
        .split_whitespace()
        .next()
        .is_some_and(|word| word.trim_end_matches([':', ',']) == CALL)
}

impl Conversation {
    pub fn read(trust: &Trust, request: &Request) -> Result<Self> {
        let mut threads = trust.forge.threads(request)?;
        for thread in &mut threads {
            for comment in std::mem::take(&mut thread.comments) {
                let counts = match marker(&comment) {
                    Some(_) => trust.may_be_driver(&comment.author)?,
                    None => {
                        !incoming::visible(&comment.body).is_empty()
                            && trust.may_write(&comment.author)?
                    }
                };
                thread.comments.extend(counts.then_some(comment));
            }
        }
        let all = threads.iter().flat_map(|it| &it.comments);
        let markers = all.filter_map(marker).map(String::from).collect();
        Ok(Self { threads, markers })
    }

    pub fn has_said(&self, key: &str) -> bool {
        self.markers.contains(key)
    }

    pub fn count_said(&self, prefix: &str) -> usize {
        self.markers
            .iter()
            .filter(|key| key.starts_with(prefix))
            .count()
    }

    /// The replies to the question's comment. Else the later comments that start with its unit's id,
    /// or any later ones if it `is_only`.
    pub fn answer(&self, question: &Question, is_only: bool, job: &Job) -> Option<String> {
        let is_it = |comment: &&Comment| marker(comment) == Some(&question.key);
        let (own, asked) = self
            .threads
            .iter()
            .find_map(|it| Some((it, it.comments.iter().find(is_it)?)))?;
        let words = |comment: &Comment| incoming::visible(&comment.body);
        let mut found = Vec::from_iter(
            own.comments
                .iter()
                .filter(|it| marker(it).is_none())
                .map(words),
        );
        let has_replies = !found.is_empty();
        // Plain comments are listed in the order in which they were made.
        let talk = self
            .threads
            .iter()
            .filter(|it| !has_replies && (!it.is_review || std::ptr::eq(*it, own)))
            .flat_map(|it| &it.comments);
        let later = talk
            .skip_while(|it| it.id != asked.id)
            .filter(|it| marker(it).is_none() && !is_call(it));
        let mut is_addressed = false;
        for said in later.map(words) {
            let to = said
                .split_once(':')
                .map(|it| it.0.trim().trim_matches('`'))
                .filter(|id| job.unit(id).is_some());
            if to.is_some() && to == question.unit {
                is_addressed = true;
                found.push(said);
            } else if to.is_none() && (is_only || question.unit.is_none()) {
                found.push(said);
            } else if to.is_some() && !is_addressed {
                // Another question was open until here, so what came before may be about that.
                found.clear();
            }
        }
        (!found.is_empty()).then(|| found.join("\n\n"))
    }
}
