//! `driver install` and `driver uninstall`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use test_support::model::{ModelServer, Reply};
use test_support::sealed_path;

pub const DRIVER: &str = env!("CARGO_BIN_EXE_driver");
pub const ALL: &str = "--host=claude-code,codex,gemini,cursor,vscode,antigravity";

/// A repository, beside a home and a folder that is first on the PATH.
pub struct Project(tempfile::TempDir);

impl Project {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        for folder in ["my project", "home", "bin"] {
            fs::create_dir(project.0.path().join(folder)).unwrap();
        }
        let init = project.command("git").args(["init", "-q"]).status();
        assert!(init.unwrap().success());
        for (name, text) in files {
            project.write(name, text);
        }
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("my project").join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    #[track_caller]
    pub fn edit(&self, name: &str, from: &str, to: &str) {
        let text = self.read(name);
        assert!(text.contains(from), "{text}");
        self.write(name, &text.replacen(from, to, 1));
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let outer = self.0.path();
        let path = std::env::join_paths([&outer.join("bin"), sealed_path()]).unwrap();
        let mut command = Command::new(program);
        command
            .current_dir(self.path(""))
            .env_clear()
            .env("PATH", path)
            .env("HOME", outer.join("home"))
            .env("GIT_CEILING_DIRECTORIES", outer);
        command
    }

    #[track_caller]
    pub fn driver(&self, args: &[&str], code: i32) -> String {
        output_of(self.command(DRIVER).args(args), code)
    }

    /// Every file and folder, the git folder's too.
    fn snapshot(&self) -> BTreeMap<PathBuf, Option<String>> {
        let mut all = BTreeMap::new();
        let mut folders = vec![self.0.path().to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).unwrap().flatten() {
                if entry.file_type().unwrap().is_dir() {
                    folders.push(entry.path());
                }
                all.insert(entry.path(), fs::read_to_string(entry.path()).ok());
            }
        }
        all
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }
}

/// Stdout and then stderr.
#[track_caller]
pub fn output_of(command: &mut Command, code: i32) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{text}");
    text
}

const LIVED_IN: [(&str, &str); 6] = [
    (
        ".mcp.json",
        r#"{"mcpServers":{"db":{"command":"db","env":{"KEY":"hunter2"}}},"n":1.50}"#,
    ),
    (
        ".codex/config.toml",
        "# mine\r\nmodel = 'x'  # why\r\n\r\n[mcp_servers.db]\r\ncommand = \"db\"\r\n# the end",
    ),
    (
        ".gemini/settings.json",
        "\u{feff}{\r\n\t\"theme\": \"Zoë\" // mine\r\n}\r\n",
    ),
    (".cursor/mcp.json", ""),
    (
        ".vscode/mcp.json",
        "// mine\n{\n    \"servers\": {\n        /* db */ \"db\": {},\n    },\n}\n",
    ),
    (".agents/mcp_config.json", "{\"mcpServers\": {}}\n"),
];

#[test]
fn each_host_gets_its_own_format_and_a_fresh_project_is_left_as_it_was() {
    let project = Project::new(&[]);
    let before = project.snapshot();
    assert!(
        project
            .driver(&["install", ALL, "--dry-run"], 0)
            .contains("would create .mcp.json")
    );
    assert_eq!(project.snapshot(), before);

    project.driver(&["install", ALL], 0);
    let program = fs::canonicalize(DRIVER).unwrap();
    let servers =
        json!({"mcpServers": {"driver": {"command": program, "args": ["mcp", "--verify"]}}});
    for name in [
        ".mcp.json",
        ".gemini/settings.json",
        ".agents/mcp_config.json",
    ] {
        assert_eq!(project.json(name), servers);
    }
    let args = &project.json(".cursor/mcp.json")["mcpServers"]["driver"]["args"];
    assert_eq!(
        *args,
        json!(["mcp", "--verify", "--root", "${workspaceFolder}"])
    );
    let entry = json!({"type": "stdio", "command": program, "args": ["mcp", "--verify"]});
    assert_eq!(
        project.json(".vscode/mcp.json"),
        json!({"servers": {"driver": entry}})
    );
    let table =
        format!("[mcp_servers.driver]\ncommand = {program:?}\nargs = [\"mcp\", \"--verify\"]\n");
    assert_eq!(project.read(".codex/config.toml"), table);

    project.driver(&["uninstall"], 0);
    assert_eq!(project.snapshot(), before);
}

#[test]
fn existing_settings_are_kept_and_come_back_byte_for_byte() {
    let project = Project::new(&LIVED_IN);
    let secret = project.path(".mcp.json");
    fs::set_permissions(&secret, fs::Permissions::from_mode(0o600)).unwrap();
    let before = project.snapshot();
    project.driver(&["install"], 0);
    for (name, old) in LIVED_IN {
        let new = project.read(name);
        assert!(new.contains("driver"), "{name}");
        let mut rest = new.chars();
        assert!(
            old.chars().all(|c| rest.any(|it| it == c)),
            "{name} lost text: {new}"
        );
        assert_eq!(
            old.contains('\r'),
            new.matches('\n').count() == new.matches("\r\n").count()
        );
    }
    assert_eq!(
        secret.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );

    let installed = project.snapshot();
    assert!(
        project
            .driver(&["install"], 0)
            .contains("codex: up to date")
    );
    assert_eq!(project.snapshot(), installed);
    // The program has come onto the PATH, so each entry is written again.
    symlink(DRIVER, project.path("../bin/driver")).unwrap();
    project.driver(&["install"], 0);
    assert_eq!(
        project.json(".mcp.json")["mcpServers"]["driver"]["command"],
        "driver"
    );
    fs::remove_file(project.path("../bin/driver")).unwrap();

    project.driver(&["uninstall"], 0);
    assert_eq!(project.snapshot(), before);
}

#[test]
fn edits_beside_our_entry_survive_an_uninstall() {
    let project = Project::new(&LIVED_IN[1..]);
    let toml = ".codex/config.toml";
    project.driver(&["install", ALL], 0);
    project.edit(toml, "'x'", "'y'");
    project.edit(".vscode/mcp.json", "// mine", "// still mine");
    project.edit(".mcp.json", "{", "{\"other\": 1,");
    project.driver(&["uninstall"], 0);
    assert_eq!(
        project.read(toml),
        LIVED_IN[1].1.replace("'x'", "'y'") + "\r\n"
    );
    assert_eq!(
        project.read(".vscode/mcp.json"),
        LIVED_IN[4].1.replace("mine", "still mine")
    );
    assert_eq!(project.json(".mcp.json"), json!({"other": 1}));
}

#[test]
fn what_the_user_changed_is_neither_overwritten_nor_removed() {
    let project = Project::new(&[]);
    project.driver(&["install", "--host=claude-code,codex"], 0);
    project.edit(".mcp.json", "\"mcp\"", "\"mcp\", \"--tools=memory\"");
    let edited = project.snapshot();
    assert!(
        project
            .driver(&["install", ALL], 10)
            .contains("mcpServers.driver in .mcp.json")
    );
    assert_eq!(project.snapshot(), edited);

    assert!(project.driver(&["uninstall"], 10).contains("--force"));
    assert!(project.read(".mcp.json").contains("--verify"));
    assert!(!project.path(".codex").exists());
    project.driver(&["uninstall", "--force"], 0);
    assert!(!project.path(".mcp.json").exists());
}

#[test]
fn an_entry_that_was_replaced_by_force_comes_back() {
    let project = Project::new(&[
        (
            ".mcp.json",
            r#"{"mcpServers": {"driver": {"command": "theirs"}}}"#,
        ),
        (
            ".codex/config.toml",
            "mcp_servers = { driver = { command = 'theirs' } }\n",
        ),
    ]);
    let before = project.snapshot();
    project.driver(&["install"], 10);
    project.driver(&["install", "--force"], 0);
    assert!(!(project.read(".mcp.json") + &project.read(".codex/config.toml")).contains("theirs"));
    project.driver(&["uninstall"], 0);
    assert_eq!(project.snapshot(), before);
}

#[test]
fn a_comment_above_a_replaced_table_stays() {
    let theirs = "# Ask the team first\n[mcp_servers.driver]\ncommand = 'theirs'\n";
    let project = Project::new(&[(".codex/config.toml", theirs)]);
    project.driver(&["install", "--force"], 0);
    let now = project.read(".codex/config.toml");
    assert!(
        now.contains("# Ask the team first\n") && !now.contains("theirs"),
        "{now}"
    );
}

#[test]
fn a_bad_file_is_named_and_nothing_is_written() {
    let deep = "[".repeat(100_000);
    for (name, text, says) in [
        (".vscode/mcp.json", "{\n\"servers\": {\"a\": }", "line 2"),
        (".vscode/mcp.json", "[]", "must be a JSON object"),
        (".vscode/mcp.json", r#"{"servers": []}"#, "must map names"),
        (
            ".vscode/mcp.json",
            r#"{"servers": {}, "servers": {}}"#,
            "stands twice",
        ),
        (".vscode/mcp.json", &deep, "line 1"),
        (".vscode/mcp.json", &" ".repeat(2 << 20), "larger than"),
        (".codex/config.toml", "a = 1\nb = ", "line 2"),
        (".cursor", "a file", "Not a directory"),
        (".git/driver-install.json", "{", "damaged"),
        (".git/driver-install.json", r#"{"version": 2}"#, "newer"),
    ] {
        let project = Project::new(&[(name, text)]);
        let before = project.snapshot();
        let said = project.driver(&["install", ALL], 2);
        assert!(
            [name, says, "fix:"].iter().all(|it| said.contains(it)),
            "{said}"
        );
        assert_eq!(project.snapshot(), before);
    }
}

#[test]
fn a_failed_write_rolls_the_others_back() {
    let large = format!("// {}\n{{}}", "x".repeat(500_000));
    let project = Project::new(&[LIVED_IN[0], (".vscode/mcp.json", &large)]);
    let before = project.snapshot();
    let mut limited = project.command("sh");
    limited.args([
        "-c",
        "trap '' XFSZ; ulimit -f 200; exec \"$@\"",
        "sh",
        DRIVER,
        "install",
        ALL,
    ]);
    let said = output_of(&mut limited, 1);
    assert!(
        said.contains("nothing was changed") && said.contains(".vscode/mcp.json"),
        "{said}"
    );
    assert_eq!(project.snapshot(), before);
}

#[test]
fn links_are_followed_inside_the_project_only() {
    let project = Project::new(&[
        (".mcp.json", "{}"),
        (".cursor/rules", ""),
        ("../home/x", "{}"),
    ]);
    symlink("../.mcp.json", project.path(".cursor/mcp.json")).unwrap();
    project.driver(&["install"], 0);
    project.driver(&["uninstall", "--host=cursor"], 0);
    assert!(project.path(".cursor/mcp.json").is_symlink());
    assert_eq!(
        project.json(".mcp.json")["mcpServers"]["driver"]["args"],
        json!(["mcp", "--verify"])
    );

    symlink("../home", project.path(".gemini")).unwrap();
    assert!(
        project
            .driver(&["install", "--host=gemini"], 2)
            .contains("out of the project")
    );
}

#[test]
fn hosts_are_detected_and_the_root_is_found() {
    let project = Project::new(&[("src/main.c", "")]);
    assert!(project.driver(&["install"], 2).contains("--host"));
    project.write("../home/.cursor/argv.json", "");
    symlink(sealed_path().join("true"), project.path("../bin/code")).unwrap();
    let mut below = project.command(DRIVER);
    let said = output_of(below.arg("install").current_dir(project.path("src")), 0);
    let hosts = said
        .lines()
        .filter_map(|line| Some(line.split_once(": ")?.0));
    assert_eq!(hosts.collect::<Vec<_>>(), ["cursor", "vscode"]);
    assert!(project.path(".vscode/mcp.json").exists());
}

#[test]
fn a_folder_outside_git_works_too() {
    let project = Project::new(&[]);
    fs::remove_dir_all(project.path(".git")).unwrap();
    project.driver(&["install", ALL], 0);
    project.driver(&["uninstall"], 0);
    assert_eq!(Path::read_dir(&project.path("")).unwrap().count(), 0);
}

#[test]
fn a_shared_skill_stays_for_the_last_host_and_an_edited_one_for_good() {
    let project = Project::new(&[]);
    let skill = ".agents/skills/shiftwork/SKILL.md";
    project.driver(&["install", "--host=codex,gemini"], 0);
    project.driver(&["uninstall", "--host=codex"], 0);
    project.edit(skill, "name: shiftwork", "name: mine");
    assert!(
        project
            .driver(&["install", "--host=gemini"], 10)
            .contains(skill)
    );
    assert!(project.driver(&["uninstall"], 10).contains(skill));
    assert!(project.read(skill).contains("name: mine"));
    assert!(!project.path(".agents/skills/shiftwork-planning").exists());
}

#[test]
fn arguments_for_the_server_stay_until_others_are_given() {
    let project = Project::new(&[]);
    project.driver(&["install", ALL, "--", "--verify", "--tools=memory"], 0);
    let installed = project.snapshot();
    project.driver(&["install"], 0);
    assert_eq!(project.snapshot(), installed);

    project.driver(&["install", "--", "--tools=shiftwork"], 0);
    let args = &project.json(".mcp.json")["mcpServers"]["driver"]["args"];
    assert_eq!(*args, json!(["mcp", "--tools=shiftwork", "--verify"]));

    project.driver(&["install", "--no-verify"], 0);
    let args = &project.json(".mcp.json")["mcpServers"]["driver"]["args"];
    assert_eq!(*args, json!(["mcp", "--tools=shiftwork"]));
}

#[test]
fn arguments_for_the_server_are_checked_first() {
    let project = Project::new(&[("CLAUDE.md", "")]);
    assert!(
        project
            .driver(&["install", "--", "--tools=nope"], 2)
            .contains("nope")
    );
    assert!(
        project
            .driver(&["install", "--", "--http=8000"], 2)
            .contains("stdio")
    );
    project.driver(&["install", "--", "--tools=shiftwork"], 0);
    let args = &project.json(".mcp.json")["mcpServers"]["driver"]["args"];
    assert_eq!(*args, json!(["mcp", "--tools=shiftwork", "--verify"]));
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_real_hosts_load_the_server_and_the_skill() {
    let (Some(claude), Some(codex)) = (test_support::claude(), test_support::codex()) else {
        return;
    };
    let project = Project::new(&[]);
    project.driver(&["install", "--host=claude-code,codex"], 0);
    // Otherwise Codex may call the model before the server is up.
    project.edit(".codex/config.toml", "args =", "required = true\nargs =");
    let server = ModelServer::start(|request| match request.turn() {
        0 => Reply::tool("mcp__driver__work_plan", json!({"nodes": [{"id": "only"}]})),
        _ => Reply::text("Done."),
    });
    let mut claude = project.command(claude);
    claude
        .envs(server.claude_env())
        .args(["-p", "Plan.", "--allowedTools", "mcp__driver"]);
    let mut codex = project.command(codex);
    codex.envs(server.codex_env(&project.path("../home")));
    let (settings, root) = (
        "../home/.codex/config.toml",
        project.path("").canonicalize().unwrap(),
    );
    let trust = format!("[projects.{root:?}]\ntrust_level = \"trusted\"\n");
    project.write(settings, &(project.read(settings) + &trust));
    codex.args(["exec", "Plan."]);
    for mut host in [claude, codex] {
        output_of(&mut host, 0);
        let last = server.requests().pop().unwrap();
        assert!(
            last.body
                .to_string()
                .contains("Work one unit of a shift-work job"),
            "{host:?}"
        );
        let results = last.tool_results();
        assert!(results[0].contains("batches"), "{host:?}: {results:?}");
    }
}
