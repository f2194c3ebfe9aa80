//! `driver run`, on real repositories.

mod asking;
mod cheats;
mod checking;
mod claude;
mod commit_rules;
mod demo;
mod diagnosis;
mod files;
mod git_refs;
mod git_setups;
mod hopeless;
mod in_place;
mod life;
mod merging;
mod output;
mod outside;
mod races;
mod retrying;
mod staleness;
mod workspaces;
