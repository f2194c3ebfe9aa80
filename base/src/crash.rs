//! Named instants at which a test can have a debug build killed.

/// `DRIVER_CRASH_AT=NAME` kills the process, as `kill -9` would, when it first gets to `NAME`.
pub fn point(name: &str) {
    if cfg!(debug_assertions)
        && std::env::var_os("DRIVER_CRASH_AT").is_some_and(|wanted| wanted == name)
    {
        let _ =
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }
}
