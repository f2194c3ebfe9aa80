//! `driver exec`: its one JSON result, and snippets.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use executors::process::{Identity, processes_with_variable};
use rustix::process::Signal;
use serde_json::{Value, json};
use test_support::{images, program, sealed_path, wait_until};

/// A working folder, with a home and a TMPDIR of its own.
pub struct Bench(tempfile::TempDir);

impl Bench {
    pub fn new() -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        fs::create_dir(bench.tmp()).unwrap();
        bench
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Longer than a socket's path may be.
    fn tmp(&self) -> PathBuf {
        self.path(&"long name ".repeat(12))
    }

    pub fn driver(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_driver"));
        command
            .args(args)
            .current_dir(self.0.path())
            .stdin(Stdio::null())
            .env_clear()
            .env("PATH", sealed_path())
            .env("HOME", self.0.path())
            .env("TMPDIR", self.tmp());
        command
    }

    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        let home = self.0.path().to_str().unwrap();
        assert_eq!(
            processes_with_variable(Identity::current().unwrap(), "HOME", home),
            []
        );
        let names = |folder| {
            fs::read_dir(folder)
                .unwrap()
                .map(|file| file.unwrap().file_name())
        };
        let profiles =
            names(self.path("")).filter(|name| name.to_string_lossy().starts_with("browser-"));
        let files: Vec<_> = names(self.tmp()).chain(profiles).collect();
        assert!(files.is_empty(), "{files:?}");
    }
}

/// The exit code and the result. Stdout must be one JSON value, and a failure must explain itself.
#[track_caller]
pub fn result_of(command: &mut Command) -> (i32, Value) {
    let output = command.output().unwrap();
    let result: Value = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|error| panic!("{error}: {output:?}"));
    assert_eq!(result["ok"], output.status.success());
    for key in ["reason", "fix"] {
        assert_eq!(
            result[key].is_string(),
            !output.status.success(),
            "{result:#}"
        );
    }
    (output.status.code().unwrap(), result)
}

#[test]
fn snippets_run_in_four_languages_and_find_the_folders_modules() {
    let bench = Bench::new();
    for (lang, interpreter, module, definition, source) in [
        (
            "py",
            "python3",
            "tea.py",
            "name = 'Zoë'",
            "import tea\r\nprint(tea.name)",
        ),
        (
            "js",
            "node",
            "tea.js",
            "exports.name = 'Zoë'",
            "console.log(require('./tea').name)",
        ),
        (
            "shell",
            "sh",
            "tea.sh",
            "name=Zoë",
            "cat\r\n. ./tea.sh\r\necho \"$name\"\r\n",
        ),
        (
            "ruby",
            "ruby",
            "tea.rb",
            "NAME = 'Zoë'",
            "require 'tea'\rputs NAME",
        ),
    ] {
        if program(interpreter).is_some() {
            fs::write(bench.path(module), definition).unwrap();
            let (_, result) =
                result_of(&mut bench.driver(&["exec", "code", "--lang", lang, source]));
            assert_eq!(result["stdout"], "Zoë\n", "{result:#}");
        }
    }
    bench.assert_nothing_is_left();
}

#[test]
fn a_failing_snippet_runs_once_and_keeps_the_end_of_its_output() {
    let bench = Bench::new();
    let source = "echo ran >>runs; seq 200000; echo connection reset >&2; exit 7";
    fs::write(bench.path("snippet"), source).unwrap();
    let mut command = bench.driver(&["exec", "code", "--lang", "sh"]);
    let (code, result) = result_of(command.stdin(fs::File::open(bench.path("snippet")).unwrap()));
    assert_eq!((code, &result["exit_code"]), (1, &json!(7)));
    let stdout = result["stdout"].as_str().unwrap();
    assert!(stdout.len() == 20_000 && stdout.ends_with("\n200000\n"));
    assert_eq!(result["stderr"], "connection reset\n");
    assert_eq!(bench.read("runs"), "ran\n");
}

#[test]
fn no_process_outlives_a_snippet() {
    let bench = Bench::new();
    let daemons = r#"(setsid sleep 600 &); (env -i HOME="$HOME" "$(command -v sleep)" 600 &)"#;
    assert_eq!(
        result_of(&mut bench.driver(&["exec", "code", "-l", "sh", daemons])).0,
        0
    );
    bench.assert_nothing_is_left();

    let stubborn = "trap '' TERM; sleep 600 & touch started; wait";
    let (code, result) =
        result_of(&mut bench.driver(&["exec", "code", "-l", "sh", "--timeout", "0.3", stubborn]));
    assert_eq!(
        (code, &result["timed_out"], &result["attempts"]),
        (1, &json!(true), &json!(1))
    );
    bench.assert_nothing_is_left();

    let mut command = bench.driver(&[
        "exec",
        "code",
        "-l",
        "sh",
        "echo so far; touch waiting; sleep 600",
    ]);
    let child = command.stdout(Stdio::piped()).spawn().unwrap();
    wait_until("the snippet", || bench.path("waiting").exists());
    Identity::of(child.id()).unwrap().signal(Signal::TERM);
    let result: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(
        [&result["kind"], &result["stdout"]],
        ["interrupted", "so far\n"]
    );
    bench.assert_nothing_is_left();
}

#[test]
fn a_snippet_runs_in_an_image_that_has_only_sh() {
    let Some(image) = images::only_sh() else {
        return;
    };
    let bench = Bench::new();
    let run = |lang, source| {
        let mut command = bench.driver(&["exec", "code", "--workdir", ".", "--image", &image]);
        command.env("DOCKER_HOST", images::engine().unwrap());
        result_of(command.args(["--lang", lang, source])).1
    };
    let result = run(
        "shell",
        "  printf '%s\\n' \"$PWD\" 'a\\b ë' >where\necho done",
    );
    assert_eq!(
        (&result["stdout"], &result["sandboxed"]),
        (&json!("done\n"), &json!(true))
    );
    assert_eq!(bench.read("where"), "/work\na\\b ë\n");
    assert_eq!(
        run("ruby", "puts 1")["stderr"],
        "there is no ruby on the PATH\n"
    );
}

#[test]
fn a_missing_interpreter_is_named() {
    let bench = Bench::new();
    let mut command = bench.driver(&["exec", "code", "--lang", "ruby", "puts 1"]);
    let (code, result) = result_of(command.env("PATH", bench.path("empty")));
    assert_eq!((code, &result["kind"]), (1, &json!("unavailable")));
    assert_eq!(result["reason"], "There is no ruby on the PATH.");
}

#[test]
fn a_bad_call_also_gets_one_json_result() {
    let bench = Bench::new();
    let blank = r#"[{"goto": "about:blank"}]"#;
    for (args, reason) in [
        (&[][..], "no executor"),
        (&["teleport"], "teleport"),
        (&["code", "1"], "--lang"),
        (&["code", "--lang", "cobol", "1"], "cobol"),
        (&["code", "--lang", "sh"], "empty"),
        (
            &["code", "--lang", "sh", "--timeout", "soon", "true"],
            "soon",
        ),
        (&["code", "--lang", "sh", "--file", "absent"], "absent"),
        (&["code", "--lang", "sh", "--file", "/dev/zero"], "4 MiB"),
        (
            &["code", "--lang", "sh", "--workdir", "absent", "true"],
            "absent",
        ),
        (&["code", "--lang", "sh", "--network", "true"], "--image"),
        (
            &["browser", "--actions", r#"[{"wait": 1, "wait": 2}]"#],
            "duplicate key",
        ),
        (&["browser", "--actions", "[{"], "--actions"),
        (&["browser", "--actions", r#"{"steps": []}"#], "steps"),
        (&["browser", "--actions", r#"[{"clik": "a"}]"#], "clik"),
        (
            &["browser", "--actions", blank, "--workdir", "absent"],
            "absent",
        ),
        (
            &["browser", "--actions", blank, "--allow-origin", "*"],
            "not an origin",
        ),
    ] {
        let (code, result) = result_of(bench.driver(&["exec"]).args(args));
        let said = result["reason"].as_str().unwrap();
        assert!(code == 2 && said.contains(reason), "{args:?}: {result:#}");
    }
    bench.assert_nothing_is_left();
}
