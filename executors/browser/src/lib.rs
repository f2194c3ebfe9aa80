//! Steps in a real browser, against an app that is served for the run.

mod action;
mod cdp;
mod chromium;
mod document;
mod input;
mod keyboard;
mod locator;
mod matcher;
mod network;
mod observed;
mod page;
mod problem;
mod protocol;
mod report;
mod serve;
mod steps;
mod waiting;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use base::text::clip;
use executors::outcome::{Backoff, Fault, FaultKind, require_folder};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::timeout;

pub use action::validate;
pub use chromium::find_chromium;
pub use network::sandbox_origins;
pub use problem::ActionProblem;
pub use report::BrowserReport;

use self::action::{Action, Assertion};
use self::cdp::Cdp;
use self::chromium::Chromium;
use self::network::Origins;
use self::page::Page;
use self::report::printable;
use self::serve::App;
use self::steps::Steps;

/// The exit status of `driver browse` when the fault is the machine's and not the page's.
pub const EXIT_UNAVAILABLE: u8 = 69;

/// One run of the browser.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BrowserSpec {
    pub actions: Vec<Value>,
    /// The program and arguments that serve the app on `$PORT`.
    pub serve: Option<Vec<String>>,
    /// The app's port. The default is a free one.
    pub port: Option<u16>,
    /// Where `serve` runs and the steps' paths start. The default is the current folder.
    pub workdir: PathBuf,
    /// The folder for screenshots and downloads that have no path of their own; made on first use.
    pub artifacts: PathBuf,
    pub chromium: Option<PathBuf>,
    /// A running browser to attach to, in place of starting one.
    pub cdp_url: Option<String>,
    /// If set, pages can reach only these origins and the served app.
    pub allowed_origins: Option<Vec<String>>,
    /// Show the browser's window.
    pub headed: bool,
}

/// Runs the steps until one fails, or until `stop` gives a reason to end early. `log` gets a line
/// for each step. Everything that was started has ended when this returns.
pub async fn run(
    spec: &BrowserSpec,
    log: impl FnMut(&str) + Send,
    stop: impl Future<Output = Fault>,
) -> BrowserReport {
    run_guarded(spec, log, None, stop).await
}

/// Is given a step's index just before the step acts, and can stop the run there. A click or a key
/// press is announced only once its element is visible.
pub type BeforeStep<'a> = &'a mut (dyn FnMut(usize) -> Result<(), Fault> + Send);

/// [`run`], for a caller that must know which steps may have had an effect.
pub async fn run_guarded<'a>(
    spec: &'a BrowserSpec,
    log: impl FnMut(&str) + Send,
    guard: Option<BeforeStep<'a>>,
    stop: impl Future<Output = Fault>,
) -> BrowserReport {
    let mut run = BrowserRun {
        spec,
        log,
        guard,
        report: BrowserReport::default(),
        app: None,
        chromium: None,
        steps: None,
    };
    let fault = tokio::select! {
        // A signal that reaches the browser as well must not pass for a crash.
        biased;
        fault = stop => Some(fault),
        result = run.all_steps() => result.err(),
    };
    run.finish(fault).await
}

/// Holds what has been started, so that it can be ended however the steps end.
struct BrowserRun<'a, L> {
    spec: &'a BrowserSpec,
    log: L,
    guard: Option<BeforeStep<'a>>,
    report: BrowserReport,
    app: Option<App>,
    chromium: Option<Chromium>,
    steps: Option<Steps<'a>>,
}

impl<'a, L: FnMut(&str)> BrowserRun<'a, L> {
    async fn all_steps(&mut self) -> Result<(), Fault> {
        let spec = self.spec;
        let actions = action::parse_all(&spec.actions, spec.serve.is_some()).map_err(|all| {
            let first = &all[0];
            let reason = format!("actions[{}]: {}", first.index, first.message);
            let fault = Fault::bad_call(reason, &first.fix);
            self.report.problems = all;
            fault
        })?;
        let steps = self.start().await?;
        let steps = self.steps.insert(steps);
        for (index, action) in actions.iter().enumerate() {
            let number = index + 1;
            let written = &spec.actions[index];
            self.report.step = Some((number, written.clone()));
            let began = Instant::now();
            if let Some(guard) = &mut self.guard {
                if let Action::Click(element, _) | Action::Press(Some(element), _) = action {
                    let visible = Action::Expect(Assertion::Visible(element.clone(), true));
                    steps.perform(number, written, &visible).await?;
                }
                guard(index)?;
            }
            let result = steps.perform(number, written, action).await;
            let verdict = if result.is_ok() { "ok" } else { "FAILED" };
            let step = clip(&written.to_string(), 200).into_owned();
            let took = began.elapsed().as_millis();
            let mut say = |line: String| (self.log)(&printable(&line));
            say(format!("{number:>3}. {step} {verdict} ({took} ms)"));
            let remarks = std::mem::take(&mut steps.page.cdp.observed().remarks);
            for remark in remarks.lines() {
                say(format!("     {remark}"));
            }
            let result = result?;
            for key in ["text", "value", "path", "screenshot"] {
                if let Some(value) = result.get(key) {
                    say(format!("     {key}: {}", clip(&value.to_string(), 2000)));
                }
            }
            if let Some(path) = result["screenshot"].as_str() {
                self.report.screenshot = Some(path.into());
            }
            self.report.results.push(result);
        }
        steps.finish().await
    }

    async fn start(&mut self) -> Result<Steps<'a>, Fault> {
        let spec = self.spec;
        let mut origins = Origins::parse(spec.allowed_origins.as_deref())?;
        let workdir = PathBuf::from(".").join(&spec.workdir);
        require_folder(&workdir)?;
        // Start the browser first, so that a missing one fails the run before the app has any effect.
        let (connected, attempts) = Backoff::default().retry(|| connect(spec)).await;
        self.report.attempts = attempts;
        let (chromium, cdp) = connected?;
        self.chromium = chromium;
        if self.chromium.as_ref().is_some_and(|c| !c.sandboxed) {
            (self.log)(
                "Chromium runs without its own sandbox, which this user or machine cannot use.",
            );
        }
        let mut base = None;
        if let Some(argv) = &spec.serve {
            let app = self.app.insert(App::start(argv, spec.port, &workdir)?);
            let address = base.insert(app.ready().await?);
            (self.log)(&format!("The app answers at {address}"));
            origins.add(address);
        }
        let unusable = |error: &dyn std::fmt::Display| {
            let fix = "Use a recent Chromium, and check that TMPDIR is writable.";
            Fault::unavailable("The browser did not open a tab.", fix).caused_by(error)
        };
        let downloads = tempfile::TempDir::with_prefix("downloads-").map_err(|e| unusable(&e))?;
        let proxy = origins.proxy_settings(self.chromium.is_some());
        let opening = Page::open(cdp, proxy, downloads.path());
        let page = timeout(Duration::from_secs(120), opening).await;
        let page = page.map_err(|error| unusable(&error))?;
        Ok(Steps {
            page: page.map_err(|fault| unusable(&fault.reason))?,
            spec,
            origins,
            base,
            downloads,
        })
    }

    async fn finish(self, fault: Option<Fault>) -> BrowserReport {
        let mut report = self.report;
        if let Some(steps) = &self.steps {
            // After a signal, only a few seconds are left to clean up in.
            let limit = Duration::from_secs(match fault.as_ref().map(|fault| fault.kind) {
                Some(FaultKind::Interrupted) => 1,
                _ => 15,
            });
            let evidence = async {
                report.url = steps.page.address().await.ok();
                if fault.is_some() && report.url.is_some() {
                    report.screenshot = steps.screenshot(None, "failure.png").await.ok();
                }
            };
            let _ = timeout(limit, evidence).await;
            let observed = steps.page.cdp.observed();
            report.console_errors = observed.console_errors.lines();
            report.failed_requests = observed.failed_requests.lines();
        }
        match (self.chromium, &self.steps) {
            (Some(chromium), _) => chromium.end().await,
            (None, Some(steps)) => steps.page.close().await,
            (None, None) => {}
        }
        if let Some(app) = self.app {
            report.app_output = app.end().await;
        }
        report.fault = fault;
        report
    }
}

async fn connect(spec: &BrowserSpec) -> Result<(Option<Chromium>, Cdp), Fault> {
    let (chromium, address) = match &spec.cdp_url {
        Some(address) => (None, chromium::socket_of(address).await?),
        None => {
            let program = find_chromium(spec.chromium.as_deref())?;
            let chromium = Chromium::launch(&program, spec.headed).await?;
            let address = chromium.address.clone();
            (Some(chromium), address)
        }
    };
    let connecting = timeout(Duration::from_secs(30), Cdp::connect(&address));
    let cdp = connecting.await.map_err(chromium::unreachable)?;
    Ok((chromium, cdp.map_err(chromium::unreachable)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_run_can_be_spawned_and_refuses_an_unknown_action_before_it_starts_anything() {
        let spec = BrowserSpec {
            actions: vec![serde_json::json!({"teleport": "#a"})],
            chromium: Some("/absent".into()),
            ..BrowserSpec::default()
        };
        let running = tokio::spawn(async move { run(&spec, |_| (), std::future::pending()).await });
        let fault = running.await.unwrap().fault.unwrap();
        assert_eq!(fault.kind, FaultKind::BadCall);
    }
}
