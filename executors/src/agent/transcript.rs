//! Reading a session's output as it comes, in bounded memory.

use checkpoints::settings::Agent;
use checkpoints::usage::Usage;
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;

use super::adapter::Adapter;
use super::claim;
use super::cli::{Chats, Rollouts, adapter};
use super::error::{AgentError, AgentErrorKind, Reset};
use super::event::{self, Event};
use super::health::SessionHealth;
use super::invocation::TranscriptSpec;
use super::report::{Claim, ClaimStatus, Ending, Exit, SessionReport};
use super::result_file::{MAX_LINE_BYTES, ResultFile, StatedStatus};
use super::text::{first_line, plain};
use super::usage::UsageCounter;
use crate::tail::Tail;

const MAX_MESSAGE_BYTES: usize = 512 << 10;
const MAX_NAME_BYTES: usize = 120;
/// How much of the output a failure quotes.
const TAIL_CHARS: usize = 4000;
const MAX_DENIED_TOOLS: usize = 20;
/// How long extra usage is assumed to last when the CLI does not say.
const OVERAGE_SECONDS: i64 = 3600;

#[derive(Default)]
pub struct Transcript {
    watch: TranscriptSpec,
    counter: UsageCounter,
    health: SessionHealth,
    rollouts: Option<Rollouts>,
    chats: Option<Chats>,
    /// The sum of what the CLI has recorded beside its output, sub-agents included.
    recorded: Usage,
    model: Option<String>,
    activity: String,
    /// What the model has said since its last tool call.
    message: String,
    answer: Option<Claim>,
    tool_uses: u64,
    /// Rounds of tool calls: those made together count once.
    turns: u32,
    in_round: bool,
    denied_tools: Vec<String>,
    overage: Option<Option<i64>>,
    /// Only the lines that are not events.
    stdout: Tail,
    stderr: Tail,
}

impl Transcript {
    pub fn new(watch: TranscriptSpec) -> Self {
        Self {
            chats: watch.gemini_chats.clone().map(Chats::new),
            watch,
            ..Self::default()
        }
    }

    /// Gives false for a line to leave out of the log: a fragment that a later line repeats whole.
    /// Fragments would fill the log, and a secret that is split between two cannot be masked.
    #[must_use = "says whether the line belongs in the log"]
    pub fn stdout_line(&mut self, line: &[u8]) -> bool {
        let parsed = (!self.is_command()).then(|| event::parse(line)).flatten();
        let Some(parsed) = parsed else {
            push_line(&mut self.stdout, line);
            return true;
        };
        let events = (self.adapter().events)(&parsed);
        let is_fragment = matches!(events[..], [Event::Fragment]);
        events.into_iter().for_each(|event| self.take(event));
        !is_fragment
    }

    pub fn stderr_line(&mut self, line: &[u8]) {
        push_line(&mut self.stderr, line);
        if let Some(error) = (self.adapter().retry_on_stderr)(line) {
            self.take(Event::Retrying(error));
        }
    }

    /// Catches up with usage that the CLI records beside its output. Call it about once a second.
    pub fn refresh(&mut self) {
        if let Some(chats) = &mut self.chats {
            self.recorded = chats.read_on();
        }
        if let Some((model, total)) = self.rollouts.as_mut().map(Rollouts::read_on) {
            self.recorded = total;
            self.take(Event::Model(&model));
        }
    }

    /// The usage so far. Some CLIs give the cost, or everything, only at the end.
    pub fn usage(&self) -> Usage {
        let printed = self.counter.usage();
        if self.recorded.all_tokens() > printed.all_tokens() {
            return self.recorded;
        }
        printed
    }

    /// For an agent that never came as far as its prompt, which is no fault of the unit's.
    pub fn never_began(&mut self) {
        let output = Self::output_tail([&self.stderr, &self.stdout]);
        let last_lines = Vec::from_iter(output.lines().rev().take(5));
        let output = Vec::from_iter(last_lines.into_iter().rev()).join("\n");
        let message = format!("it did not open a session of the Agent Client Protocol\n{output}");
        let error = AgentError::new(AgentErrorKind::Refused, &message);
        self.health.give_up(error);
    }

    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// One short line on what it is doing; empty before it has done anything.
    pub fn activity(&self) -> String {
        if !self.is_command() {
            return self.activity.clone();
        }
        let output = Self::output_tail([&self.stdout, &self.stderr]);
        first_line(output.lines().last().unwrap_or_default(), MAX_NAME_BYTES)
    }

    /// It has given its result. This turns false again if the CLI goes on, as after a compaction.
    pub fn concluded(&self) -> bool {
        self.health.concluded()
    }

    /// Going on is useless: end the process. [`finish`](Self::finish) says why.
    pub fn wants_stop(&self) -> bool {
        self.health.has_given_up()
    }

    /// `result_file` is what [`read_result_file`](super::read_result_file) gave.
    pub fn finish(
        mut self,
        exit: Exit,
        result_file: Option<&[u8]>,
        now: &ZonedDateTime,
    ) -> SessionReport {
        let stated = result_file.and_then(ResultFile::parse);
        if self.is_command() {
            return self.command_report(exit, stated.unwrap_or_default(), now);
        }
        self.refresh();
        let now = if self.watch.sandboxed {
            &now.with_time_zone(TimeZone::UTC)
        } else {
            now
        };
        let outcome = match self.error(exit) {
            Some(error) => Err(error),
            None => self.claim(stated).map_err(|why| AgentError::failed(&why)),
        };
        let (claim, ending) = match outcome {
            Ok(claim) => (claim, Ending::Finished),
            Err(error) => (Claim::default(), error.into_ending(now)),
        };
        let default_reset = now.timestamp().as_second() + OVERAGE_SECONDS;
        SessionReport {
            ending,
            claim,
            usage: self.usage(),
            model: self.model,
            tool_uses: self.tool_uses,
            denied_tools: self.denied_tools,
            overage_until: self.overage.map(|until| until.unwrap_or(default_reset)),
        }
    }

    fn adapter(&self) -> &'static Adapter {
        adapter(&self.watch.agent)
    }

    fn is_command(&self) -> bool {
        matches!(self.watch.agent, Agent::Command(_))
    }

    fn take(&mut self, event: Event) {
        self.health.see(&event);
        match event {
            Event::Thread(id) => {
                self.rollouts =
                    (self.watch.codex_home.as_deref()).map(|home| Rollouts::new(home, id));
            }
            Event::Model(name) if !name.is_empty() => {
                self.model = Some(first_line(name, MAX_NAME_BYTES));
            }
            Event::Text(text) | Event::FinalText(text) if !text.is_empty() => {
                self.message.clear();
                self.say(text);
            }
            Event::TextPiece(text) => self.say(text),
            Event::ToolCall { name, detail } => self.call_tool(name, detail),
            Event::ToolResult(_) => self.in_round = false,
            Event::Denied(tool) => {
                let tool = first_line(tool, MAX_NAME_BYTES);
                if self.denied_tools.len() < MAX_DENIED_TOOLS && !self.denied_tools.contains(&tool)
                {
                    self.denied_tools.push(tool);
                }
            }
            Event::Note(note) => self.show(note),
            Event::Retrying(error) => self.show(&format!("retrying: {}", error.message)),
            Event::Call { id, lane, usage } => self.counter.call(id, lane, usage),
            Event::Total(usage) => self.counter.total(usage),
            Event::Overage { until } => self.overage = Some(until),
            Event::Finished {
                answer: Some(answer),
            } => self.answer = claim::in_value(answer),
            _ => {}
        }
    }

    fn show(&mut self, activity: &str) {
        self.activity = first_line(activity, MAX_NAME_BYTES);
    }

    /// A long message keeps its start, for the summary, and its end, for the claim.
    fn say(&mut self, text: &str) {
        let changes_activity = self.message.len() < 8 * MAX_LINE_BYTES;
        self.message.push_str(text);
        if self.message.len() > MAX_MESSAGE_BYTES {
            let head = self.message.floor_char_boundary(2 * MAX_LINE_BYTES);
            let tail = self.message.len() - MAX_MESSAGE_BYTES / 2;
            let tail = self.message.floor_char_boundary(tail);
            self.message.replace_range(head..tail, "");
            self.message.shrink_to(MAX_MESSAGE_BYTES);
        }
        if changes_activity {
            self.activity = first_line(&self.message, MAX_NAME_BYTES);
        }
    }

    fn call_tool(&mut self, name: &str, detail: &str) {
        self.message.clear();
        self.tool_uses += 1;
        self.show(&format!("{name} {}", first_line(detail, MAX_NAME_BYTES)));
        self.turns = self.turns.saturating_add(u32::from(!self.in_round));
        self.in_round = true;
        if let Some(max) = self.watch.max_turns.filter(|max| self.turns > *max) {
            let message = format!("Reached maximum number of turns ({max})");
            self.health.give_up(AgentError::out_of_room(&message));
        }
    }

    /// `None` if the agent ended its turn.
    fn error(&self, exit: Exit) -> Option<AgentError> {
        let agent = &self.watch.agent;
        let error = match self.health.outcome() {
            Some(outcome) => outcome.err()?,
            None if self.adapter().may_omit_end_event
                && exit == Exit::Code(0)
                && !self.message.is_empty() =>
            {
                return None;
            }
            None => {
                let output = Self::output_tail([&self.stderr, &self.stdout]);
                let message = format!("{agent} ended with {exit} and no result\n{output}");
                AgentError {
                    kind: AgentErrorKind::Failed,
                    message: message.trim_end().to_owned(),
                    reset: None,
                }
            }
        };
        Some((self.adapter().classify_by_exit)(error, exit))
    }

    fn claim(&mut self, file: Option<ResultFile>) -> Result<Claim, String> {
        let (said, prose) = claim::ending_message(&self.message).unzip();
        let prose = prose.unwrap_or(&self.message).trim();
        let mut answer = self.answer.take();
        if answer.is_none() && self.adapter().answers_in_last_message && prose.is_empty() {
            answer.clone_from(&said);
        }
        let mut claim = match (answer, file) {
            (Some(answer), _) => answer,
            (None, Some(file)) => match file.problem() {
                Some(problem) => said.ok_or(problem)?,
                None => file.claim,
            },
            (None, None) => said.unwrap_or_default(),
        };
        if claim.summary.is_none() && !prose.is_empty() {
            claim.summary = Some(first_line(prose, MAX_LINE_BYTES));
        }
        Ok(claim)
    }

    fn command_report(&self, exit: Exit, stated: ResultFile, now: &ZonedDateTime) -> SessionReport {
        let ending = if stated.status == Some(StatedStatus::RateLimited) {
            let message = stated.claim.summary.as_deref().unwrap_or("rate limited");
            AgentError::new(AgentErrorKind::RateLimited, message)
                .with_reset(stated.retry_after_seconds.map(Reset::AfterSeconds))
                .into_ending(now)
        } else if matches!(
            stated.claim.status,
            ClaimStatus::Blocked | ClaimStatus::Disputed
        ) {
            Ending::Finished
        } else if exit != Exit::Code(0) {
            let output = Self::output_tail([&self.stderr, &self.stdout]);
            let message = format!("{output}\n{}", stated.problem().unwrap_or_default());
            let message = message.trim().to_owned();
            Ending::Failed { message }
        } else {
            (stated.problem()).map_or(Ending::Finished, |message| Ending::Failed { message })
        };
        SessionReport {
            ending,
            claim: stated.claim,
            usage: stated.usage,
            model: stated.model,
            ..SessionReport::default()
        }
    }

    fn output_tail(streams: [&Tail; 2]) -> String {
        let text = |tail: &Tail| plain(&tail.last_chars(TAIL_CHARS).0).trim().to_owned();
        let mut tails = streams.into_iter().map(text);
        tails.find(|tail| !tail.is_empty()).unwrap_or_default()
    }
}

fn push_line(tail: &mut Tail, line: &[u8]) {
    tail.push(line.trim_ascii_end());
    tail.push(b"\n");
}
