//! How a session is going, judged from its events alone.

use super::error::{AgentError, AgentErrorKind, Reset};
use super::event::Event;

/// A first refusal may only mean that a token has to be renewed.
const REFUSALS: u32 = 2;
/// By the third context overflow, compaction has had two tries with no work between them.
const OVERFLOWS: u32 = 3;
/// The longest retry delay that is left to a CLI. The driver waits better: it frees the slot and
/// holds the other sessions back.
const MAX_WAIT_SECONDS: f64 = 90.0;

#[derive(Default)]
pub(super) struct SessionHealth {
    /// What the CLI's last end event said.
    end: Option<Result<(), AgentError>>,
    /// An error that the CLI was retrying, with no answer from the model since.
    retrying: Option<AgentError>,
    /// The provider's last rejection. It explains a later failure even if other output came between.
    rejected: Option<AgentError>,
    answered_since_rejection: bool,
    refusals: u32,
    overflows: u32,
    given_up: Option<AgentError>,
}

impl SessionHealth {
    pub fn see(&mut self, event: &Event) {
        match event {
            Event::Started => self.end = None,
            Event::Text(_) | Event::TextPiece(_) | Event::Fragment => self.answered(),
            Event::ToolCall { .. } => {
                self.answered();
                self.overflows = 0;
                self.end = None;
            }
            Event::Allowed | Event::Overage { .. } => {
                self.rejected
                    .take_if(|error| error.kind == AgentErrorKind::RateLimited);
            }
            Event::Retrying(error) => self.retry(error),
            Event::Rejected(error) => {
                self.rejected = Some(self.with_known_reset(error));
                self.answered_since_rejection = false;
            }
            Event::Failed(error) => self.end = Some(Err(self.with_known_reset(error))),
            Event::Finished { .. } => self.end = Some(Ok(())),
            _ => {}
        }
    }

    pub fn give_up(&mut self, error: AgentError) {
        self.given_up.get_or_insert(error);
    }

    pub fn has_given_up(&self) -> bool {
        self.given_up.is_some()
    }

    pub fn concluded(&self) -> bool {
        self.end.is_some() || (self.rejected.is_some() && !self.answered_since_rejection)
    }

    /// `None` when the stream broke off and nothing in it says why.
    pub fn outcome(&self) -> Option<Result<(), AgentError>> {
        let error = match &self.end {
            // A compaction's summary ends with the same event as real work, so it is no success.
            Some(Ok(())) if self.overflows >= OVERFLOWS => self.given_up.as_ref(),
            Some(Ok(())) if self.answered_since_rejection => None,
            Some(Ok(())) => self.rejected.as_ref(),
            Some(Err(error)) if error.kind != AgentErrorKind::Failed => Some(error),
            Some(Err(error)) => Some(self.cause().unwrap_or(error)),
            None => Some(self.cause()?),
        };
        Some(error.cloned().map_or(Ok(()), Err))
    }

    fn cause(&self) -> Option<&AgentError> {
        let causes = [&self.rejected, &self.given_up, &self.retrying];
        causes.into_iter().flatten().next()
    }

    fn answered(&mut self) {
        self.retrying = None;
        self.refusals = 0;
        self.answered_since_rejection = true;
        // Once the model has answered, an earlier transient error cannot explain a later failure.
        let lasting = [AgentErrorKind::RateLimited, AgentErrorKind::Refused];
        (self.rejected).take_if(|error| !lasting.contains(&error.kind));
    }

    fn retry(&mut self, error: &AgentError) {
        let useless = match (error.kind, error.reset) {
            (AgentErrorKind::Refused, _) => {
                self.refusals = self.refusals.saturating_add(1);
                self.refusals >= REFUSALS
            }
            (AgentErrorKind::OutOfRoom, _) => {
                self.overflows = self.overflows.saturating_add(1);
                self.overflows >= OVERFLOWS
            }
            (AgentErrorKind::RateLimited, Some(Reset::AfterSeconds(wait))) => {
                wait > MAX_WAIT_SECONDS
            }
            _ => false,
        };
        if useless {
            self.give_up(error.clone());
        }
        self.retrying = Some(error.clone());
    }

    /// Adds the limit's reset time, which came on an earlier line than its message.
    fn with_known_reset(&self, error: &AgentError) -> AgentError {
        let known = (self.rejected.iter().chain(&self.retrying))
            .filter(|earlier| earlier.kind == error.kind)
            .find_map(|earlier| earlier.reset);
        error.clone().with_reset(known)
    }
}
