//! How a session is going, judged from its events alone.

use super::event::Event;
use super::fault::{Fault, Kind, Reset};

/// A first refusal may only mean that a token has to be renewed.
const REFUSALS: u32 = 2;
/// Compaction has had two tries by then, with no work between them.
const OVERFLOWS: u32 = 3;
/// The driver waits better than a CLI does: it frees the slot and holds the other sessions back.
const MAX_WAIT_SECONDS: f64 = 90.0;

#[derive(Default)]
pub(super) struct Verdict {
    /// What the CLI's last end event said.
    end: Option<Result<(), Fault>>,
    /// An error that the CLI was retrying, with no answer from the model since.
    retrying: Option<Fault>,
    /// The provider's last rejection. It explains a later failure even if other output came between.
    rejected: Option<Fault>,
    answered_since_rejection: bool,
    refusals: u32,
    overflows: u32,
    given_up: Option<Fault>,
}

impl Verdict {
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
                    .take_if(|fault| fault.kind == Kind::RateLimited);
            }
            Event::Retrying(fault) => self.retry(fault),
            Event::Rejected(fault) => {
                self.rejected = Some(self.with_known_reset(fault));
                self.answered_since_rejection = false;
            }
            Event::Failed(fault) => self.end = Some(Err(self.with_known_reset(fault))),
            Event::Finished { .. } => self.end = Some(Ok(())),
            _ => {}
        }
    }

    pub fn give_up(&mut self, fault: Fault) {
        self.given_up.get_or_insert(fault);
    }

    pub fn hopeless(&self) -> bool {
        self.given_up.is_some()
    }

    pub fn concluded(&self) -> bool {
        self.end.is_some() || (self.rejected.is_some() && !self.answered_since_rejection)
    }

    /// `None` when the stream broke off and nothing in it says why.
    pub fn outcome(&self) -> Option<Result<(), Fault>> {
        let fault = match &self.end {
            // A compaction's summary ends with the same event as real work, so it is no success.
            Some(Ok(())) if self.overflows >= OVERFLOWS => self.given_up.as_ref(),
            Some(Ok(())) if self.answered_since_rejection => None,
            Some(Ok(())) => self.rejected.as_ref(),
            Some(Err(fault)) if fault.kind != Kind::Failed => Some(fault),
            Some(Err(fault)) => Some(self.cause().unwrap_or(fault)),
            None => Some(self.cause()?),
        };
        Some(fault.cloned().map_or(Ok(()), Err))
    }

    fn cause(&self) -> Option<&Fault> {
        let causes = [&self.rejected, &self.given_up, &self.retrying];
        causes.into_iter().flatten().next()
    }

    fn answered(&mut self) {
        self.retrying = None;
        self.refusals = 0;
        self.answered_since_rejection = true;
        // Once the model has answered, an earlier transient error cannot explain a later failure.
        (self.rejected).take_if(|fault| !matches!(fault.kind, Kind::RateLimited | Kind::Refused));
    }

    fn retry(&mut self, fault: &Fault) {
        let useless = match (fault.kind, fault.reset) {
            (Kind::Refused, _) => {
                self.refusals = self.refusals.saturating_add(1);
                self.refusals >= REFUSALS
            }
            (Kind::OutOfRoom, _) => {
                self.overflows = self.overflows.saturating_add(1);
                self.overflows >= OVERFLOWS
            }
            (Kind::RateLimited, Some(Reset::AfterSeconds(wait))) => wait > MAX_WAIT_SECONDS,
            _ => false,
        };
        if useless {
            self.give_up(fault.clone());
        }
        self.retrying = Some(fault.clone());
    }

    /// The line that has a limit's reset comes before the one that has its message.
    fn with_known_reset(&self, fault: &Fault) -> Fault {
        let known = (self.rejected.iter().chain(&self.retrying))
            .filter(|earlier| earlier.kind == fault.kind)
            .find_map(|earlier| earlier.reset);
        fault.clone().with_reset(known)
    }
}
