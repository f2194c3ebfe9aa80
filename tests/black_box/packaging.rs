//! What a release is made of: the wheel, the archive, the install script, the action and workflows.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use sha2::{Digest, Sha256};
use test_support::{installed, program, project_root};

use crate::harness::{Output, Repo};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn target() -> String {
    let system = if cfg!(target_os = "macos") {
        "apple-darwin"
    } else {
        "unknown-linux-gnu"
    };
    format!("{}-{system}", std::env::consts::ARCH)
}

/// A repository's page of releases on loopback. This version is its only one, and the latest.
pub struct Releases {
    pub url: String,
    folder: PathBuf,
}

impl Releases {
    /// Serves the files in `dist`, beside the repository of `user`, who gets curl.
    pub fn serve(user: &Repo) -> Option<Self> {
        symlink(program("curl")?, user.beside("bin/curl")).unwrap();
        let folder = user.beside("dist");
        fs::create_dir_all(&folder).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/team/driver", listener.local_addr().unwrap());
        let served = folder.clone();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                let path = request[0].split(' ').nth(1).unwrap();
                let name = ["latest/download".into(), format!("download/v{VERSION}")]
                    .iter()
                    .find_map(|it| path.strip_prefix(&format!("/team/driver/releases/{it}/")));
                let body = name.and_then(|name| fs::read(served.join(name)).ok());
                let status = if body.is_some() { 200 } else { 404 };
                let body = body.unwrap_or_default();
                let head = format!(
                    "HTTP/1.0 {status} -\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                );
                let _ = client.write_all(&[head.as_bytes(), &body].concat());
            }
        });
        Some(Self { url, folder })
    }

    /// Publishes an archive whose `driver` is this script.
    pub fn publish(&self, user: &Repo, script: &str) {
        let name = format!("shiftwork-driver-{}", target());
        user.write_script(&format!("../parts/{name}/bin/driver"), script);
        user.sh(&format!(
            "tar -czf ../dist/{name}.tar.gz -C ../parts {name}"
        ));
        let sum = Sha256::digest(fs::read(self.archive()).unwrap());
        fs::write(
            self.folder.join("SHA256SUMS"),
            format!("{sum:x}  {name}.tar.gz\n"),
        )
        .unwrap();
    }

    fn archive(&self) -> PathBuf {
        self.folder
            .join(format!("shiftwork-driver-{}.tar.gz", target()))
    }
}

fn install(user: &Repo, script: &Path, args: &[&str]) -> Output {
    user.start(user.command("sh").arg(script).args(args)).wait()
}

#[test]
fn the_install_script_replaces_the_driver_only_with_a_sound_one() {
    let user = Repo::new();
    let Some(releases) = Releases::serve(&user) else {
        return;
    };
    let script = project_root().join("packaging/install.sh");
    let url = format!("{}.git", releases.url);
    let with = |args: &[&str]| install(&user, &script, &[&["--repository", &url], args].concat());
    releases.publish(&user, "echo driver one");
    with(&[])
        .exits(0)
        .says("Installed driver one")
        .says("to your PATH");

    releases.publish(&user, "exit 1");
    with(&[]).exits(1).says("does not run here");
    releases.publish(&user, "echo driver two");
    let sound = fs::read(releases.archive()).unwrap();
    fs::write(releases.archive(), [&sound[..], b"\0"].concat()).unwrap();
    with(&[]).exits(1).says("does not have the checksum");
    fs::write(releases.archive(), sound).unwrap();
    with(&["--release", "v0.0.0"])
        .exits(1)
        .says("cannot download");
    with(&["--prefix"]).exits(1).says("needs a value");
    with(&["--prefix", "README.md"])
        .exits(1)
        .says("cannot write in");
    let plain = releases.url.replace("//", "//localhost@");
    with(&["--repository", &plain]).exits(1).says("https://");
    install(&user, &script, &[])
        .exits(1)
        .says("--repository URL");
    assert_eq!(
        user.sh("cd ~/.local/bin; ls; ./driver"),
        "driver\ndriver one"
    );

    with(&["--release", VERSION]).exits(0);
    assert_eq!(user.sh("~/.local/bin/driver; ls $TMPDIR"), "driver two");
    fs::write(releases.folder.join("SHA256SUMS"), "").unwrap();
    with(&[]).exits(1).says("has no build for");
}

#[test]
fn the_action_expands_nothing_and_fails_only_when_a_person_is_needed() {
    let repo = Repo::new();
    let driver = r#"printf '<%s>' "$@"; exit "$CODE""#;
    repo.write_script("../out/driver/bin/driver", driver);
    for (code, result) in [(0, 0), (20, 0), (40, 0), (10, 10), (30, 30)] {
        let mut step = repo.command("bash");
        step.arg(project_root().join("packaging/action.sh"))
            .arg("run");
        step.env("RUNNER_TEMP", repo.out(""))
            .env("CODE", code.to_string());
        step.env("GITHUB_SERVER_URL", "https://example.com");
        step.envs([
            ("JOB", "my job.json"),
            ("ARGS", "--max-time '5h 20m'\n$HOME *"),
        ]);
        assert_eq!(
            repo.start(&mut step).wait().exits(result).stdout,
            "<run><my job.json><--ci><--max-time><5h 20m><$HOME><*>"
        );
    }
}

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{text}");
    text
}

/// `DRIVER_TEST_DIST` names the output of a release build, to be tested in place of a debug build.
#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_wheel_runs_the_demo_and_the_archive_installs() {
    let user = Repo::new();
    let (Some(releases), Some(tools)) = (Releases::serve(&user), installed("maturin")) else {
        return;
    };
    if let Some(dist) = std::env::var_os("DRIVER_TEST_DIST") {
        succeeds(
            Command::new("cp")
                .arg("-R")
                .arg(Path::new(&dist).join("."))
                .arg(&releases.folder),
        );
    } else {
        let script = r#". tests/share-build.sh "$1" && packaging/build --debug "$1/dist""#;
        let mut build = Command::new("bash");
        build
            .args(["-c", script, "bash"])
            .arg(user.root.parent().unwrap());
        succeeds(
            build
                .current_dir(project_root())
                .env("DRIVER_BUILD_TOOLS", &tools),
        );
    }
    let tried = succeeds(Command::new(project_root().join("packaging/try")).arg(&releases.folder));
    assert!(tried.contains(&format!("driver {VERSION} (")), "{tried}");
    assert!(tried.contains("6 units proven"), "{tried}");

    // Under `uvx`, a check gets the user's Python, and no host is pointed at the cache.
    let uv = tools.join("bin/uv").display().to_string();
    let uvx = format!("{uv} tool run -q --offline --from ../dist/*.whl driver");
    let own_python = format!(
        r#"test "$(command -v python3)" = {}"#,
        user.sh("command -v python3")
    );
    user.units(
        json!([{"id": "a", "run": "touch a", "verify": format!("test -f a && {own_python}")}]),
    );
    user.sh(&format!(
        "{uvx} run job.json; {uvx} install --host claude-code 2>&1 | grep -q 'is in a cache'
        UV_TOOL_BIN_DIR=../tools {uv} tool install -q --offline ../dist/*.whl
        PATH=$PWD/../tools:$PATH driver install --host claude-code; grep -q '\"command\": \"driver\"' .mcp.json"
    ));

    user.sh("cd ../dist; sha256sum -c SHA256SUMS");
    let script = releases.folder.join("install.sh");
    install(
        &user,
        &script,
        &["--repository", &releases.url, "--prefix", "my tools"],
    )
    .exits(0);
    user.sh("cd 'my tools'; bin/driver worker --help
        grep -q 'driver run' share/man/man1/driver.1
        bash -n share/bash-completion/completions/driver
        grep -q '#compdef driver' share/zsh/site-functions/_driver
        grep -q 'complete -c driver' share/fish/vendor_completions.d/driver.fish
        grep -q temporal.api.workflowservice bin/driver");

    // Where `cargo binstall` looks for the binary.
    let manifest = fs::read_to_string(project_root().join("Cargo.toml")).unwrap();
    let template = |key: &str| {
        let line = manifest
            .lines()
            .find_map(|line| line.strip_prefix(key))
            .unwrap();
        line.replace("{ repo }", &releases.url)
            .replace("{ name }", "shiftwork-driver")
            .replace("{ version }", VERSION)
            .replace("{ target }", &target())
            .replace("{ bin }", "driver")
    };
    let (url, member) = (template("pkg-url = "), template("bin-dir = "));
    user.sh(&format!("curl -fsS {url} | tar -tzf - {member}"));
}

#[test]
fn the_version_names_the_commit() {
    let mut git = Command::new("git");
    let head = git
        .args(["rev-parse", "HEAD"])
        .current_dir(project_root())
        .output()
        .unwrap();
    let expected = match String::from_utf8_lossy(&head.stdout).get(..10) {
        Some(commit) => format!("driver {VERSION} ({commit})\n"),
        None => format!("driver {VERSION}\n"),
    };
    assert_eq!(Repo::new().driver(&["--version"]).exits(0).stdout, expected);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn linters_accept_the_action_and_every_workflow() {
    let linters = ["actionlint/bin/actionlint", "schemas/bin/check-jsonschema"].map(installed);
    let ([Some(actionlint), Some(schemas)], Some(shellcheck)) = (linters, program("shellcheck"))
    else {
        return;
    };
    let repo = Repo::new();
    symlink(shellcheck, repo.beside("bin/shellcheck")).unwrap();
    let read = |path: &str| fs::read_to_string(project_root().join(path)).unwrap();
    for path in [
        "action.yml",
        ".github/workflows/ci.yml",
        ".github/workflows/release.yml",
    ] {
        repo.write(path, &read(path));
    }
    // actionlint checks the inputs of an action only if it is local.
    let example = read("examples/ci/github.yml");
    let local = example.replace(&format!("OWNER/driver@v{VERSION}"), "./");
    assert_ne!(local, example);
    repo.write(".github/workflows/example.yml", &local);
    repo.write("gitlab.yml", &read("examples/ci/gitlab.yml"));
    repo.start(&mut repo.command(actionlint)).wait().exits(0);
    for (schema, file) in [
        ("github-actions", "action.yml"),
        ("gitlab-ci", "gitlab.yml"),
    ] {
        let mut check = repo.command(&schemas);
        check.args(["--builtin-schema", schema, file]);
        repo.start(&mut check).wait().exits(0);
    }
}
