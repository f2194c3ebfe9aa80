//! A review sends work back while it has rounds left and a fix can be made, and else asks a person.

use shiftwork_scheduler::{Impasse, UnitId, Verdict};

use crate::world::World;

pub(super) fn verdict_on_rejection(
    world: &World,
    review: UnitId,
    fix_refused: Option<&String>,
) -> Verdict {
    let mut rounds = 0;
    for row in world.rows_of(review) {
        match row.verdict {
            Some(Verdict::SentBack) => rounds += 1,
            Some(
                Verdict::Landed { .. } | Verdict::Dropped | Verdict::Asked | Verdict::Escalated(_),
            ) => rounds = 0,
            _ => {}
        }
    }
    if rounds >= world.config.max_review_rounds {
        Verdict::Escalated(Impasse::OutOfRounds(rounds))
    } else if world.occupant == Some(review) {
        Verdict::Escalated(Impasse::CheckoutOccupied)
    } else if let Some(why) = fix_refused {
        Verdict::Escalated(Impasse::FixRefused(why.clone()))
    } else {
        Verdict::SentBack
    }
}
