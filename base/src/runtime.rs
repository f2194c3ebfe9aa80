//! The async part of a short command.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Runs a command's async part. Commands that need none start faster without a runtime.
pub fn block_on<T>(future: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(future);
    // A pending read of stdin cannot be cancelled, and would hold a normal shutdown up.
    runtime.shutdown_background();
    result
}

/// Catches the signals from now on, and completes at the first.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}
