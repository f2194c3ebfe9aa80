//! `driver run`, on real repositories.

mod life;
