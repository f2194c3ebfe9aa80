//! The actions of one step.

use crate::{Action, Ticket};

/// Collects a step's actions, and numbers those that will be answered.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outbox {
    pub actions: Vec<Action>,
    issued: u64,
}

impl Outbox {
    pub fn ask(&mut self, action: impl FnOnce(Ticket) -> Action) -> Ticket {
        self.issued += 1;
        self.actions.push(action(Ticket(self.issued)));
        Ticket(self.issued)
    }

    pub fn cancel(&mut self, ticket: Option<Ticket>) {
        self.actions
            .extend(ticket.map(|ticket| Action::Cancel { ticket }));
    }
}
