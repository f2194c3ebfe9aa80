//! Ending tasks that no driver is following.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use base::cancel::Cancel;
use base::files;

use super::courier::Courier;
use super::protocol::Kind;
use super::sent::Sent;

/// Ends errands that no driver is following, and gives how many sessions that ended. What they
/// did stays on the remote, for the next run.
pub async fn recall(all: &[Sent]) -> Result<usize> {
    let mut couriers = HashMap::new();
    for sent in all {
        if !couriers.contains_key(&sent.address) {
            let courier = Courier::connect(Some(&sent.address)).await?;
            couriers.insert(sent.address.clone(), Arc::new(courier));
        }
    }
    let now = Cancel::default();
    now.cancel();
    let end = async |sent: &Sent| {
        let courier = &couriers[&sent.address];
        let was_out = courier.is_out(&sent.ticket).await?;
        let is_session = sent.ticket.kind == Kind::Session;
        if is_session {
            courier.follow(sent, |_| {}, &now).await?;
        } else {
            courier.abandon(&sent.ticket).await;
            files::remove(&sent.folder)?;
        }
        anyhow::Ok(usize::from(was_out && is_session))
    };
    let ended = futures::future::join_all(all.iter().map(end)).await;
    ended.into_iter().sum()
}
