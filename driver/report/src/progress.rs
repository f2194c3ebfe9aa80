//! The figures of a session that has not ended, which the journal has only afterwards.

use base::clock;
use checkpoints::journal::Session;
use executors::supervisor::Task;
use job::Paths;
use run::fleet::sent::Sent;

/// Gives `session` its usage, model and time so far. If it runs on this machine, says what it is doing.
pub fn catch_up(paths: &Paths, session: &mut Session) -> Option<String> {
    let folder = paths.task(&session.id);
    let sent = Sent::read(&folder);
    let task = Task::adopt(folder);
    let progress = sent.map_or_else(|| task.progress(), |sent| sent.progress());
    session.usage = progress.usage;
    session.duration_ms = progress.elapsed_ms;
    session.model = progress.model.or(session.model.take());
    task.is_running().then(|| {
        session.duration_ms = clock::now_ms().saturating_sub(session.started_ms);
        progress.activity
    })
}
