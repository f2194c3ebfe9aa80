//! Whose words count: only those of people who may write to the repository.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;

use anyhow::Result;

use crate::api::{Forge, Issue, User};

/// Remembers the forge's answers for one step, so that a right that is taken away is soon noticed.
pub struct Trust<'a> {
    pub forge: &'a dyn Forge,
    writers: RefCell<HashMap<String, bool>>,
    own_login: OnceCell<Option<String>>,
}

impl<'a> Trust<'a> {
    pub fn new(forge: &'a dyn Forge) -> Self {
        Self {
            forge,
            writers: RefCell::default(),
            own_login: OnceCell::new(),
        }
    }

    pub fn may_write(&self, user: &User) -> Result<bool> {
        if let Some(known) = self.writers.borrow().get(&user.login) {
            return Ok(*known);
        }
        let may = !user.login.is_empty() && !is_app(user) && self.forge.may_write(user)?;
        self.writers.borrow_mut().insert(user.login.clone(), may);
        Ok(may)
    }

    /// Whether a driver may be behind this account, here or in CI, so that its markers are believed.
    pub fn may_be_driver(&self, user: &User) -> Result<bool> {
        if is_app(user) {
            return Ok(true);
        } else if self.own_login.get().is_none() {
            let _ = self.own_login.set(self.forge.own_login()?);
        }
        let is_own = self.own_login.get().and_then(Option::as_ref) == Some(&user.login);
        Ok(is_own || self.may_write(user)?)
    }

    /// Why the issue's words may not reach an agent, if they may not.
    pub fn objection(&self, issue: &Issue, label: &str) -> Result<Option<&'static str>> {
        if issue.is_confidential {
            return Ok(Some("it is confidential, and a job's file is not"));
        } else if self.may_write(&issue.author)? {
            return self.objection_to_edits(issue, label);
        }
        let history = self.forge.history(issue, label)?;
        Ok(match history.labelled {
            Some((by, at)) if self.may_write(&by)? => history
                .edited
                .filter(|edited| *edited >= at)
                .map(|_| "its author has no write access, and it has changed since it was labelled. Read it, and label it anew"),
            _ => Some("neither its author nor whoever labelled it has write access. Read it, and label it anew"),
        })
    }

    /// A writer's issue that anybody else has edited needs a writer's label after that.
    fn objection_to_edits(&self, issue: &Issue, label: &str) -> Result<Option<&'static str>> {
        let mut latest = None;
        for (by, at) in self.forge.edits(issue)? {
            if !self.may_write(&by)? {
                latest = latest.max(Some(at));
            }
        }
        let Some(edited) = latest else {
            return Ok(None);
        };
        Ok(match self.forge.history(issue, label)?.labelled {
            Some((by, at)) if at > edited && self.may_write(&by)? => None,
            _ => Some("someone without write access has edited it. Read it, and label it anew"),
        })
    }
}

/// A GitHub App, which an admin has installed. It may repeat anybody's words, so it is no writer.
fn is_app(user: &User) -> bool {
    user.login.ends_with("[bot]")
}
