//! Finding the real programs that tests run. Use as `let Some(x) = claude() else { return };`.

use std::env;
use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;

use crate::project_root;

/// A file below the tools folder, such as `bantamkit/bin/python`.
pub fn installed(relative: &str) -> Option<PathBuf> {
    let folder = env::var_os("DRIVER_TEST_TOOLS")
        .map_or_else(|| project_root().join("target/test-tools"), PathBuf::from);
    let path = folder.join(relative);
    path.exists().then_some(path).or_else(|| missing(relative))
}

/// The tests' own copy of Claude Code, never the user's.
pub fn claude() -> Option<PathBuf> {
    installed("claude/claude_agent_sdk/_bundled/claude")
}

/// The tests' own copy of Codex, never the user's.
pub fn codex() -> Option<PathBuf> {
    installed("codex/codex_cli_bin/bin/codex")
}

/// A program and its arguments, which run this Python code in bantamkit's environment.
pub fn bantamkit(code: &str) -> Option<(PathBuf, [String; 2])> {
    // bantamkit counts the start of a second interpreter against its 500 ms for a schema's
    // patterns, so on a busy machine it would refuse every file.
    let patient = "import bantamkit.contract; bantamkit.contract.PATTERN_BUDGET_MS *= 10";
    let arguments = ["-c".into(), format!("{patient}\n{code}")];
    Some((installed("bantamkit/bin/python")?, arguments))
}

/// An ordinary program on the inherited PATH, such as `chromium`.
pub fn program(name: &str) -> Option<PathBuf> {
    assert!(
        !["claude", "codex", "gemini", "opencode"].contains(&name),
        "tests must not reach an agent through the inherited PATH"
    );
    on_path(name).or_else(|| missing(name))
}

/// Fails the test when `CI` is set. Elsewhere says that it is skipped, and gives `None`.
pub fn missing<T>(what: &str) -> Option<T> {
    let problem = format!("{what} is missing; run tests/run --setup");
    assert!(env::var_os("CI").is_none(), "{problem}");
    announce_skip(&problem);
    None
}

/// Other people's sample files, which are kept beside the repository and are optional even in CI.
pub fn shared(relative: &str) -> Option<PathBuf> {
    let path = project_root().parent()?.join("shared").join(relative);
    if !path.exists() {
        announce_skip(&format!("the optional samples {relative} are not here"));
        return None;
    }
    Some(path)
}

fn announce_skip(reason: &str) {
    let thread = std::thread::current();
    let line = format!("SKIPPED {}: {reason}\n", thread.name().unwrap_or("a test"));
    // The test harness captures `eprintln!`, but not a write to the handle.
    let written = match env::var_os("DRIVER_TEST_SKIPS") {
        Some(list) => OpenOptions::new()
            .append(true)
            .open(list)
            .and_then(|mut file| file.write_all(line.as_bytes())),
        None => std::io::stderr().write_all(line.as_bytes()),
    };
    written.expect("a skip must be seen");
}

pub(crate) fn on_path(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    let mut candidates = env::split_paths(&path).map(|folder| folder.join(name));
    candidates.find(|file| file.is_file())
}
