//! Telling a piece of work to end early. It still cleans up, and still answers.

use std::ops::Deref;

use tokio_util::sync::CancellationToken;

#[derive(Clone, Default)]
pub struct Cancel(CancellationToken);

/// The error of work that was cancelled before it had a result.
#[derive(Debug, thiserror::Error)]
#[error("it was stopped")]
pub struct Cancelled;

impl Cancel {
    /// One that is cancelled with this one, and can be cancelled alone.
    pub fn child(&self) -> Self {
        Self(self.0.child_token())
    }

    pub fn check(&self) -> Result<(), Cancelled> {
        if self.is_cancelled() {
            return Err(Cancelled);
        }
        Ok(())
    }
}

impl Deref for Cancel {
    type Target = CancellationToken;

    fn deref(&self) -> &CancellationToken {
        &self.0
    }
}
