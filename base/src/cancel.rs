//! Telling a piece of work to end early. It still cleans up, and still answers.

use tokio::sync::watch;

#[derive(Clone)]
pub struct Cancel(watch::Sender<bool>);

/// The error of work that was cancelled before it had a result.
#[derive(Debug)]
pub struct Cancelled;

impl std::fmt::Display for Cancelled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("it was stopped")
    }
}

impl std::error::Error for Cancelled {}

impl Default for Cancel {
    fn default() -> Self {
        Self(watch::Sender::new(false))
    }
}

impl Cancel {
    pub fn fire(&self) {
        self.0.send_replace(true);
    }

    pub fn check(&self) -> Result<(), Cancelled> {
        if *self.0.borrow() {
            Err(Cancelled)
        } else {
            Ok(())
        }
    }

    pub async fn fired(&self) {
        let _ = self.0.subscribe().wait_for(|fired| *fired).await;
    }
}
