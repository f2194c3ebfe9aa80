//! Getting an answer to the remote. A session is paid for, so a worker holds on to it for as long as
//! its order stands.

use std::time::Duration;

use anyhow::{Result, bail};
use repo::git::Oid;
use tokio::time::{Instant, sleep};
use work::blocking;

use super::desk::Seat;
use super::{Errand, Worker};
use crate::depot;
use crate::protocol::Kind;

pub const RETRY_AFTER: Duration = Duration::from_secs(2);

/// What the errand's ref on the remote holds.
enum Place {
    Order,
    Answer(Oid),
    Unknown,
}

fn look(worker: &Worker, errand: &Errand, seat: &Seat) -> Result<Place> {
    let name = errand.ticket.reference();
    let Ok(refs) = blocking(|| depot::list(&seat.store.repo, &worker.remote, &name)) else {
        return Ok(Place::Unknown);
    };
    match refs.get(&name) {
        None => bail!("its order was withdrawn"),
        Some(id) if id.to_string() == errand.ticket.order => Ok(Place::Order),
        Some(id) => Ok(Place::Answer(*id)),
    }
}

/// Moves the ref only from the order, so the first answer stands and a withdrawn order gets none.
fn try_push(worker: &Worker, errand: &Errand, seat: &Seat, answer: Oid) -> Result<()> {
    let name = errand.ticket.reference();
    let lease = [format!("--force-with-lease={name}:{}", errand.ticket.order)];
    let refspec = [format!("{answer}:{name}")];
    blocking(|| depot::push(&seat.store.repo, &worker.remote, &lease, &refspec))
}

/// Gives the answer that stands.
pub async fn push(worker: &Worker, errand: &Errand, seat: &Seat, answer: Oid) -> Result<Oid> {
    let ticket = &errand.ticket;
    let (mut last_wanted, mut has_told) = (Instant::now(), false);
    let error = loop {
        let Err(error) = try_push(worker, errand, seat, answer) else {
            return Ok(answer);
        };
        match look(worker, errand, seat)? {
            Place::Answer(other) => return Ok(other),
            Place::Order => {}
            Place::Unknown => {
                if errand.cancel.check().is_ok() {
                    last_wanted = Instant::now();
                }
                if !std::mem::replace(&mut has_told, true) {
                    worker.say(&format!(
                        "{}: waiting for the remote: {error:#}",
                        ticket.name
                    ));
                }
            }
        }
        if last_wanted.elapsed() >= ticket.patience {
            break error;
        }
        sleep(RETRY_AFTER).await;
    };
    match ticket.kind == Kind::Session && errand.beat().has_begun {
        true => hold(worker, errand, seat, &error, Some(answer)).await,
        false => Err(error),
    }
}

/// Tells the driver why there is no answer yet, and keeps the session's desk as it is. With no
/// `answer` to push, that waits for the worker's next start.
pub async fn hold(
    worker: &Worker,
    errand: &Errand,
    seat: &Seat,
    why: &anyhow::Error,
    answer: Option<Oid>,
) -> Result<Oid> {
    worker.reply_held(errand, why);
    loop {
        // Well within the time that a driver waits for a held answer.
        sleep(errand.ticket.patience / 3).await;
        if let Some(answer) = answer.filter(|it| try_push(worker, errand, seat, *it).is_ok()) {
            worker.say(&format!("{} was pushed after all", errand.ticket.name));
            return Ok(answer);
        }
        if let Place::Answer(other) = look(worker, errand, seat)? {
            return Ok(other);
        }
    }
}
