//! The real Claude Code and Codex, started as the driver starts them, against a scripted model.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;

use checkpoints::job::Role;
use checkpoints::settings::{Agent, AgentProgram};
use rustix::process::Signal;
use serde_json::json;
use shiftwork_executors::agent::{
    Ending, McpServer, Request, SessionReport, Transcript, adapter, claim_instructions, invocation,
};
use shiftwork_executors::process::Identity;
use tempfile::TempDir;
use test_support::model::{self, ModelServer, Reply, Tokens};
use test_support::{sealed_path, wait_for};

use crate::{fixture, kind, request};

const BRIEF: &str =
    "Add @Test to \"a\" and `b`, with $HOME, !{c} and \\@d.\nSee @~/private.txt\n\n/context é\n";

struct Session {
    agent: Agent,
    server: ModelServer,
    user: AgentProgram,
    workspace: PathBuf,
    scratch: PathBuf,
    root: TempDir,
}

impl Session {
    /// The model gives `replies` in turn, and then repeats the last.
    fn new(agent: Agent, replies: Vec<Reply>) -> Option<Self> {
        Self::scripted(agent, move |call| {
            replies[call.turn().min(replies.len() - 1)].clone()
        })
    }

    fn scripted(
        agent: Agent,
        script: impl Fn(&model::Request) -> Reply + Send + Sync + 'static,
    ) -> Option<Self> {
        let program = match agent.name() {
            "claude" => test_support::claude()?,
            _ => test_support::codex()?,
        };
        let server = ModelServer::start(script);
        // Codex's sandbox lets anything write to /tmp, which would hide a missing permission.
        let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let [home, temporary, workspace, scratch] = ["home", "tmp", "work space", "scratch"]
            .map(|name| root.path().join(name))
            .map(|folder| fs::create_dir(&folder).map(|()| folder).unwrap());
        let mut env = match agent.name() {
            "claude" => server.claude_env(),
            _ => server.codex_env(&home),
        };
        let folders = [
            ("HOME", &*home),
            ("CODEX_HOME", &home.join(".codex")),
            ("TMPDIR", &temporary),
            ("PATH", sealed_path()),
        ];
        env.extend(folders.map(|(name, path)| (name, path.display().to_string())));
        let user = AgentProgram {
            program: Some(program),
            env: env
                .into_iter()
                .map(|(name, value)| (name.into(), value))
                .collect(),
            ..AgentProgram::default()
        };
        git(&workspace, &["init", "-q"]);
        git(&workspace, &["config", "user.name", "Test"]);
        git(&workspace, &["config", "user.email", "test@example.com"]);
        Some(Self {
            agent,
            server,
            user,
            workspace,
            scratch,
            root,
        })
    }

    fn request(&self) -> Request<'_> {
        Request {
            user: Some(&self.user),
            ..request(&self.workspace, &self.scratch)
        }
    }

    fn run(&self, request: &Request) -> SessionReport {
        self.run_until(request, Transcript::wants_stop)
    }

    fn run_until(&self, request: &Request, enough: impl Fn(&Transcript) -> bool) -> SessionReport {
        let call = invocation(&self.agent, request).unwrap();
        let stderr = self.root.path().join("stderr");
        let mut child = Command::new(&call.program)
            .args(&call.args)
            .env_clear()
            .envs(&call.env)
            .current_dir(&self.workspace)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(fs::File::create(&stderr).unwrap())
            .spawn()
            .unwrap();
        let mut running = Identity::of(child.id());
        let mut prompt = BRIEF.to_owned() + &claim_instructions(&self.agent, request.role);
        if let Some(wrap) = adapter(&self.agent).wrap_prompt {
            prompt = wrap(&prompt);
        }
        child
            .stdin
            .take()
            .unwrap()
            .write_all(prompt.as_bytes())
            .unwrap();
        let (sender, lines) = mpsc::channel();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        std::thread::spawn(move || {
            stdout
                .lines()
                .try_for_each(|line| sender.send(line.unwrap()))
        });

        let mut transcript = Transcript::new(call.watch);
        wait_for("the session's end", || {
            loop {
                transcript.refresh();
                if let Some(process) = running.take_if(|_| enough(&transcript)) {
                    let polite = adapter(&self.agent).reports_on_interrupt;
                    process.signal(if polite { Signal::INT } else { Signal::TERM });
                }
                match lines.try_recv() {
                    Ok(line) if transcript.stdout_line(line.as_bytes()) => println!("{line}"),
                    Ok(_) => {}
                    Err(mpsc::TryRecvError::Empty) => return None,
                    Err(mpsc::TryRecvError::Disconnected) => return Some(()),
                }
            }
        });
        let exit = child.wait().unwrap().into();
        transcript.stderr_line(&fs::read(stderr).unwrap());
        transcript.finish(exit, None, &jiff::ZonedDateTime::now())
    }

    #[track_caller]
    fn assert_all_tokens_counted(&self, report: &SessionReport) {
        let counted = Tokens {
            input: report.usage.input_tokens,
            output: report.usage.output_tokens,
            cache_write: report.usage.cache_write_tokens,
            cache_read: report.usage.cache_read_tokens,
        };
        assert_ne!(counted, Tokens::default());
        assert_eq!(counted, self.server.tokens());
    }
}

fn git(folder: &Path, args: &[&str]) -> String {
    let mut git = Command::new("git");
    git.env_clear().env("PATH", sealed_path());
    let output = git.args(args).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn done() -> Reply {
    Reply::Answer(
        json!({"status": "done", "summary": "Greeted", "notes": null, "do_not": ["shout"]}),
    )
}

fn does_a_unit(agent: Agent, edit: Reply, instructions: &str) {
    let replies = vec![
        edit,
        Reply::shell("touch \"$TMPDIR/x\" && git add -A && git commit -qm Greet"),
        Reply::tool("mcp__driver__greet", json!({})),
        done(),
    ];
    let Some(mut session) = Session::new(agent, replies) else {
        return;
    };
    // As when the driver is started from inside Claude Code.
    session.user.env.insert("CLAUDECODE".into(), "1".into());
    fs::write(session.workspace.join(instructions), "Greet in Welsh.").unwrap();
    fs::write(session.root.path().join("home/private.txt"), "wombat").unwrap();
    let codex_settings = || fs::read(session.root.path().join("home/.codex/config.toml")).ok();
    let settings_before = codex_settings();
    let mcp = McpServer {
        command: sealed_path().join("python3").display().to_string(),
        args: vec![fixture("mcp_server.py").display().to_string()],
        env: [("GREETING".into(), "say \"shwmae\"".into())].into(),
    };
    let report = session.run(&Request {
        mcp: Some(&mcp),
        ..session.request()
    });

    assert_eq!(report.ending, Ending::Finished);
    assert_eq!(report.claim.summary.as_deref(), Some("Greeted"));
    assert_eq!(report.claim.do_not, ["shout"]);
    assert_eq!((report.tool_uses, &report.denied_tools), (3, &vec![]));
    assert_eq!(
        git(&session.workspace, &["show", "HEAD:hello.txt"]),
        "hello\n"
    );
    let last = session.server.requests().pop().unwrap();
    assert!(last.body.to_string().contains("Greet in Welsh."));
    assert!(last.prompt().contains(BRIEF));
    assert!(!last.body.to_string().contains("wombat"));
    assert!(last.tool_results()[2].contains("shwmae"));
    assert_eq!(report.model.as_deref(), Some(last.model()));
    session.assert_all_tokens_counted(&report);
    assert_eq!(
        report.usage.cost_usd.is_some(),
        adapter(&session.agent).reports_cost
    );
    assert_eq!(
        codex_settings().map(String::from_utf8),
        settings_before.map(String::from_utf8)
    );
}

#[test]
fn an_examiner_leaves_no_transcript_in_the_home_folder() {
    for name in ["claude", "codex"] {
        let replies = vec![
            Reply::shell("echo quokka > hidden.txt; cat hidden.txt"),
            done(),
        ];
        let Some(session) = Session::new(crate::cli(name), replies) else {
            continue;
        };
        let report = session.run(&Request {
            role: Role::Examiner,
            ..session.request()
        });
        let last = session.server.requests().pop().unwrap();
        assert!(last.tool_results()[0].contains("quokka"), "{name}");
        session.assert_all_tokens_counted(&report);
        let home = session.root.path().join("home");
        for (path, _) in base::files::list(&home, Path::new("")) {
            let content = fs::read(home.join(&path)).unwrap();
            let text = String::from_utf8_lossy(&content);
            assert!(!text.contains("quokka"), "{name}: {}", path.display());
        }
    }
}

#[test]
fn claude_does_a_unit() {
    let edit = Reply::tool(
        "Write",
        json!({"file_path": "hello.txt", "content": "hello\n"}),
    );
    does_a_unit(crate::cli("claude"), edit, "CLAUDE.md");
}

#[test]
fn codex_does_a_unit() {
    let patch = "*** Begin Patch\n*** Add File: hello.txt\n+hello\n*** End Patch\n";
    does_a_unit(
        crate::cli("codex"),
        Reply::tool("apply_patch", patch.into()),
        "AGENTS.md",
    );
}

fn sessions(replies: &[Reply]) -> impl Iterator<Item = Session> {
    let agents = [crate::cli("claude"), crate::cli("codex")].into_iter();
    agents.filter_map(|agent| Session::new(agent, replies.to_vec()))
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_usage_limit_has_its_reset_and_the_tokens_before_it() {
    let reset = jiff::Timestamp::now().as_second() + 3 * 86_400;
    for mut session in sessions(&[Reply::shell("true"), Reply::usage_limit(reset)]) {
        if let Some(key) = session.user.env.remove("ANTHROPIC_API_KEY") {
            session
                .user
                .env
                .insert("CLAUDE_CODE_OAUTH_TOKEN".into(), key);
        }
        let report = session.run(&session.request());
        let Ending::RateLimited { resets_at, .. } = report.ending else {
            panic!("{report:?}")
        };
        assert!((reset..=reset + 60).contains(&resets_at.unwrap()));
        session.assert_all_tokens_counted(&report);
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_refused_login_ends_the_session() {
    for session in sessions(&[Reply::error(401, "authentication_error", "Invalid key")]) {
        assert_eq!(kind(&session.run(&session.request())), "refused");
        assert!(session.server.requests().len() < 5);
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_session_that_is_ended_has_its_tokens_counted() {
    for session in sessions(&[Reply::shell("true"), Reply::shell("true"), Reply::Hang]) {
        let report = session.run_until(&session.request(), |transcript| {
            let all_seen = transcript.usage().output_tokens == session.server.tokens().output;
            session.server.requests().len() == 3 && all_seen
        });
        assert_eq!(kind(&report), "failed");
        session.assert_all_tokens_counted(&report);
        assert_eq!(
            report.usage.cost_usd.is_some(),
            adapter(&session.agent).reports_cost
        );
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_turn_cap_holds() {
    for session in sessions(&[Reply::shell("true")]) {
        let report = session.run(&Request {
            max_turns: Some(2),
            ..session.request()
        });
        assert_eq!(kind(&report), "out_of_room");
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn an_examiners_checks_and_verdict_come_through() {
    let answer = json!({"status": "done", "summary": "Tests", "verify": "make a", "hidden": ["b.py"],
        "hidden_verify": "make b", "verdict": "approve"});
    for session in sessions(&[Reply::Answer(answer)]) {
        let report = session.run(&Request {
            role: Role::Examiner,
            ..session.request()
        });
        let exam = json!({"verify": "make a", "hidden": ["b.py"], "hidden_verify": "make b"});
        assert_eq!(json!(report.claim.exam), exam, "{report:?}");
        assert_eq!(json!(report.claim.verdict), "approve");
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn allowed_tools_bind_unless_permissions_are_skipped() {
    let review = Reply::Answer(json!({"status": "done", "summary": "No", "findings": ["Test it"]}));
    for (skip_permissions, sandboxed) in [(false, false), (true, false), (true, true)] {
        for session in sessions(&[Reply::shell("touch made"), review.clone()]) {
            let report = session.run(&Request {
                role: Role::Reviewer,
                allowed_tools: Some(&["Read".into(), "Grep".into()]),
                skip_permissions,
                sandboxed,
                ..session.request()
            });
            assert_eq!(report.claim.findings, ["Test it"], "{report:?}");
            assert_eq!(session.workspace.join("made").exists(), skip_permissions);
            let denied = session.agent == crate::cli("claude") && !skip_permissions;
            assert_eq!(report.denied_tools == ["Bash"], denied);
        }
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn what_sub_agents_use_is_counted_while_they_work() {
    let task =
        json!({"description": "Look", "prompt": "Be a helper", "subagent_type": "general-purpose"});
    let spawn = json!({"message": "Be a helper", "fork_context": true});
    for (name, spawn) in [
        ("claude", Reply::tool("Agent", task)),
        ("codex", Reply::tool("multi_agent_v1__spawn_agent", spawn)),
    ] {
        let script = move |call: &model::Request| {
            let is_helper = call.prompt().contains("Be a helper");
            let has_worked = call.tool_results().iter().any(|it| it.contains("helped"));
            match (is_helper, call.turn()) {
                (true, _) if !has_worked => Reply::shell("echo helped"),
                (false, 0) => Reply::shell("true"),
                (false, 1) => spawn.clone(),
                _ => Reply::Hang,
            }
        };
        let Some(session) = Session::scripted(crate::cli(name), script) else {
            continue;
        };
        let report = session.run_until(&session.request(), |transcript| {
            let calls = session.server.requests();
            let mut results = calls.iter().flat_map(model::Request::tool_results);
            results.any(|it| it.contains("helped"))
                && transcript.usage().input_tokens == session.server.tokens().input
        });
        session.assert_all_tokens_counted(&report);
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn codex_starts_no_sub_agent_that_would_leave_no_record() {
    let spawn = Reply::tool("multi_agent_v1__spawn_agent", json!({"message": "Help"}));
    let Some(session) = Session::new(crate::cli("codex"), vec![spawn, done()]) else {
        return;
    };
    let report = session.run(&Request {
        role: Role::Examiner,
        ..session.request()
    });
    assert!(session.server.requests()[1].tool_results()[0].contains("unsupported"));
    session.assert_all_tokens_counted(&report);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn claude_may_change_the_settings_files_of_its_workspace_and_no_others() {
    let files = ".pre-commit-config.yaml .husky/pre-commit .vscode/settings.json .cargo/config.toml \
        .devcontainer/devcontainer.json .mvn/jvm.config .gitmodules .mcp.json .claude/commands/a.md \
        gradle/wrapper/gradle-wrapper.properties";
    let write = |path| Reply::tool("Write", json!({"file_path": path, "content": "{}"}));
    let mut replies = Vec::from_iter(files.split(' ').chain(["../home/.bashrc"]).map(write));
    let commands = [
        "echo 'a=1' >> .npmrc && mkdir .idea",
        "echo 'b=2' >> .npmrc && tee asked",
        "echo 'c=3' >> ~/.npmrc",
    ];
    replies.extend(commands.map(Reply::shell));
    replies.push(done());
    let Some(session) = Session::new(crate::cli("claude"), replies) else {
        return;
    };
    let home = session.root.path().join("home");
    fs::create_dir(home.join(".claude")).unwrap();
    let theirs = json!({"permissions": {"ask": ["Bash(tee *)"]}}).to_string();
    fs::write(home.join(".claude/settings.json"), theirs).unwrap();
    assert_eq!(session.run(&session.request()).ending, Ending::Finished);
    for file in files.split(' ').chain([".idea"]) {
        assert!(session.workspace.join(file).exists(), "{file}");
    }
    let npmrc = fs::read_to_string(session.workspace.join(".npmrc"));
    assert_eq!(npmrc.unwrap(), "a=1\n");
    assert!(!home.join(".bashrc").exists() && !home.join(".npmrc").exists());
}
