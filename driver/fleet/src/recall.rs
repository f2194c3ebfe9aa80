//! Ending tasks that no driver is following.

use std::collections::HashMap;

use anyhow::Result;
use base::cancel::Cancel;
use base::files;

use super::protocol::{SentKind, WorkflowState};
use super::sent::Sent;
use super::temporal_client::TemporalClient;

/// Ends tasks that no driver is following, and gives how many sessions that ended. What they
/// did stays on the remote, for the next run.
pub async fn recall(all: &[Sent]) -> Result<usize> {
    let mut temporal_clients = HashMap::new();
    for sent in all {
        if !temporal_clients.contains_key(&sent.address) {
            let temporal_client = TemporalClient::connect(Some(&sent.address)).await?;
            temporal_clients.insert(sent.address.clone(), temporal_client);
        }
    }
    let now = Cancel::default();
    now.cancel();
    let end = async |sent: &Sent| {
        let temporal_client = &temporal_clients[&sent.address];
        let state = temporal_client.state(&sent.ticket).await?;
        let has_ended = matches!(
            state,
            WorkflowState::Closed { .. } | WorkflowState::Forgotten
        );
        let is_session = sent.ticket.kind == SentKind::Session;
        if is_session {
            temporal_client.follow(sent, |_| {}, &now).await?;
        } else {
            temporal_client.abandon(&sent.ticket).await;
            files::remove(&sent.folder)?;
        }
        anyhow::Ok(usize::from(!has_ended && is_session))
    };
    let ended = futures::future::join_all(all.iter().map(end)).await;
    ended.into_iter().sum()
}
