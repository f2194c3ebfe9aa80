//! What sets the roles apart: a planner changes the plan, a reviewer sends work back, and every
//! failure leaves a lesson.

pub mod briefing;
pub mod change;
pub mod judges;
pub mod lessons;
pub mod models;
pub mod proposal;
pub mod review;
