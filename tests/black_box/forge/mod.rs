//! Issues, pull requests and reviews: against a real Gitea, and against mocks of GitHub and GitLab.

mod description;
mod faults;
mod gitea;
mod github;
mod gitlab;
mod hooks;
mod layers;
mod mock;
mod round;
mod stack;
mod workflows;
