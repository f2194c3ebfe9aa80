use std::fs;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::*;
use crate::ErrorKind;
use crate::tests::market::TestMarket;
use crate::tests::zip;

const HEADER: &str = "---\ndescription: Greets\n---\n";

struct Rig {
    folder: tempfile::TempDir,
    market: TestMarket,
    skills: Skills,
}

fn call<T: DeserializeOwned>(arguments: Value) -> T {
    serde_json::from_value(arguments).unwrap()
}

impl Rig {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let market = TestMarket::start();
        let mut skills = Skills::new(&Places::for_test(folder.path()));
        skills.places.market = market.address.clone();
        skills.backoff.first_wait = Duration::from_millis(1);
        Self {
            folder,
            market,
            skills,
        }
    }

    fn publish(&self, version: &'static str, script: &str) {
        let mut stock = self.market.stock();
        (stock.version, stock.archive) = (
            version,
            zip(&[("top/SKILL.md", HEADER), ("top/run.sh", script)]),
        );
    }

    fn write(&self, path: &str, content: &str) {
        files::replace(&self.folder.path().join(path), content).unwrap();
    }

    fn install(&self, slug: &str) -> Result<Value> {
        self.skills.install(call(json!({"slug": slug})))
    }

    fn update(&self) -> Value {
        self.skills.update(call(json!({"all": true}))).unwrap()["results"][0].clone()
    }

    fn installed_script(&self) -> String {
        fs::read_to_string(self.skills.open("greet").unwrap().folder.join("run.sh")).unwrap()
    }

    async fn run(&self, args: Value) -> Result<Value> {
        let run = call(json!({"slug": "greet", "args": args, "sandbox": false}));
        self.skills.run(run, std::future::pending()).await
    }
}

#[test]
fn search_asks_first_backs_off_and_then_falls_back() {
    let rig = Rig::new();
    let search = |query: &str| {
        rig.skills.search(call(
            json!({"query": query, "category": "text", "sort": "downloads", "limit": 1}),
        ))
    };
    rig.market.stock().outages = 2;
    let fresh = search("a&b").unwrap();
    assert_eq!(
        (
            &fresh["skills"][0]["slug"],
            &fresh["total"],
            &fresh["stale"]
        ),
        (&json!("shout"), &json!(2), &Value::Null)
    );
    assert!(rig.market.stock().requests[2].contains("?q=a%26b&"));

    rig.skills
        .database()
        .unwrap()
        .execute("UPDATE searches SET fetched = fetched - 5000", [])
        .unwrap();
    rig.market.stock().outages = usize::MAX;
    let old = search("a&b").unwrap();
    assert_eq!(
        (&old["skills"], &old["stale"]),
        (&fresh["skills"], &json!(true))
    );
    assert!((5000..6000).contains(&old["cache_age_s"].as_u64().unwrap()));
    assert_eq!(rig.market.stock().requests.len(), 6);
    assert_eq!(
        search("never asked").unwrap_err().kind,
        ErrorKind::Unavailable
    );
}

#[test]
fn a_failed_update_leaves_the_old_version() {
    let rig = Rig::new();
    rig.publish("1", "old");
    assert_eq!(rig.install("greet").unwrap()["trust"]["decision"], "pass");
    assert_eq!(rig.update()["updated"], false);

    let manifest = ("SKILL.md", HEADER);
    for (archive, why) in [
        (zip(&[manifest, ("../escaped", "")]), "leads outside"),
        (
            zip(&[manifest, ("a\\..\\..\\escaped", "")]),
            "leads outside",
        ),
        (zip(&[manifest, ("/escaped", "")]), "leads outside"),
        (zip(&[manifest, ("link", "->..")]), "is a link"),
        (
            zip(&[manifest, (&("a/".repeat(40) + "b"), "")]),
            "goes past",
        ),
        (
            zip(&[manifest, ("file", ""), ("file/below", "")]),
            "file/below",
        ),
        (zip(&[("README.md", "")]), "no SKILL.md"),
        (b"<html>".to_vec(), "not a ZIP"),
    ] {
        rig.publish("2", "");
        rig.market.stock().archive = archive;
        let result = rig.update();
        assert!(result["error"].as_str().unwrap().contains(why), "{result}");
        assert_eq!(rig.installed_script(), "old");
        assert_eq!(
            fs::read_dir(&rig.skills.places.project_skills)
                .unwrap()
                .count(),
            1
        );
    }
    rig.publish("2", "new");
    assert_eq!(
        rig.update(),
        json!({"slug": "greet", "ok": true, "updated": true, "from": "1", "to": "2", "error": null})
    );
    assert_eq!(rig.installed_script(), "new");
}

#[test]
fn an_archive_that_unpacks_past_the_limit_is_refused() {
    let archive = zip(&[
        ("SKILL.md", HEADER),
        ("large", &"0".repeat(bundle::LIMIT_BYTES as usize)),
    ]);
    assert_eq!(
        SkillBundle::from_zip(&archive).unwrap_err().kind,
        ErrorKind::BudgetExceeded
    );
}

#[test]
fn content_is_pinned_by_its_hash() {
    let rig = Rig::new();
    rig.publish("1", "honest");
    let hash = rig.install("greet").unwrap()["sha256"].clone();
    let pinned = || {
        rig.skills
            .install(call(json!({"slug": "greet", "sha256": hash})))
    };
    pinned().unwrap();

    rig.publish("1", "swapped");
    assert_eq!(
        rig.install("greet").unwrap_err().kind,
        ErrorKind::SourceChanged
    );
    rig.publish("2", "newer");
    assert_eq!(pinned().unwrap_err().kind, ErrorKind::SourceChanged);
    assert_eq!(rig.update()["held"], true);
    rig.market.stock().blocked = true;
    assert!(
        rig.install("greet")
            .unwrap_err()
            .message
            .contains("malware")
    );
    assert_eq!(rig.installed_script(), "honest");

    rig.write(".driver/skills/greet/run.sh", "edited");
    assert_eq!(
        rig.skills.open("greet").err().unwrap().kind,
        ErrorKind::SourceChanged
    );
}

#[test]
fn the_token_goes_to_the_configured_market_alone() {
    let mut rig = Rig::new();
    rig.skills.places.market_token = Some("t0ken".into());
    rig.publish("1", "");
    rig.install("greet").unwrap();
    let other = TestMarket::start();
    rig.skills.places.market = other.address;
    rig.update();
    let requests = &rig.market.stock().requests;
    assert_eq!(
        requests
            .iter()
            .map(|it| it.contains("t0ken"))
            .collect::<Vec<_>>(),
        [true, true, true, false]
    );
}

#[test]
fn a_skill_comes_from_a_folder_of_a_git_repository() {
    let rig = Rig::new();
    let commit = |script: &str| {
        rig.write("repo/all/greet/SKILL.md", HEADER);
        rig.write("repo/all/greet/run.sh", script);
        let script = "git init -qb trunk && git add . && git -c user.name=t -c user.email=t@example.com commit -qm x";
        let mut shell = std::process::Command::new("sh");
        shell
            .args(["-c", script])
            .current_dir(rig.folder.path().join("repo"))
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        assert!(shell.output().unwrap().status.success());
    };
    commit("first");
    rig.install(&format!(
        "file://{}/repo@trunk#all/greet",
        rig.folder.path().display()
    ))
    .unwrap();
    assert_eq!(rig.update()["updated"], false);
    commit("second");
    assert_eq!(rig.update()["updated"], true);
    assert_eq!(rig.installed_script(), "second");
}

#[test]
fn git_addresses_are_told_from_their_refs() {
    for (given, url, reference) in [
        (
            "git:acme/tools@v1",
            "https://github.com/acme/tools",
            Some("v1"),
        ),
        (
            "git@example.com:acme/tools.git",
            "git@example.com:acme/tools.git",
            None,
        ),
        (
            "ssh://git@example.com/tools@feature/x",
            "ssh://git@example.com/tools",
            Some("feature/x"),
        ),
    ] {
        let source = fetch::git_source(given);
        assert_eq!(
            source,
            Source::Git {
                url: url.into(),
                reference: reference.map(String::from),
                folder: None
            }
        );
        assert_eq!(fetch::name_for(&source), "tools");
    }
}

#[test]
fn an_install_keeps_to_the_project_and_spares_a_skill_written_in_place() {
    let rig = Rig::new();
    rig.write("greet/SKILL.md", HEADER);
    rig.write(".driver/skills/greet/SKILL.md", "mine");
    assert_eq!(rig.install("greet").unwrap_err().kind, ErrorKind::Conflict);
    let outside = tempfile::tempdir().unwrap();
    for scheme in ["", "file://"] {
        let error = rig
            .install(&format!(
                "{scheme}{}/.",
                outside.path().join("..").display()
            ))
            .unwrap_err();
        assert_eq!(error.kind, ErrorKind::ValidationError);
    }
}

#[tokio::test]
async fn runs_are_recorded_and_count_towards_health() {
    let rig = Rig::new();
    rig.publish(
        "1",
        r#"touch litter; printf '%s|' "$@" "$CLAW_SKILL_ARGS"; test "$2" != no"#,
    );
    rig.install("greet").unwrap();
    let score = || rig.skills.health("greet").unwrap()["score"].clone();
    // Trust 7 + 9 + 4, completeness 10 + 3 + 4, fit 30, maintenance 2 + 3, safety 10.
    assert_eq!(score(), 82);

    let result = rig
        .run(json!({"to": "it's $(x)\r\n", "token": 7}))
        .await
        .unwrap();
    assert_eq!(
        result["stdout"],
        "--to|it's $(x)\r\n|--token|7|{\"to\":\"it's $(x)\\r\\n\",\"token\":7}|"
    );
    assert_eq!(score(), 87);
    assert_eq!(rig.run(json!({"to": "no"})).await.unwrap()["exit_code"], 1);
    let health = rig.skills.health("greet").unwrap();
    assert_eq!(
        (&health["score"], &health["recommendation"]),
        (&json!(74), &json!("caution"))
    );

    let history = rig.skills.runs(call(json!({}))).unwrap();
    assert_eq!(history["summary"]["success_rate"], 0.5);
    assert_eq!(history["runs"][1]["args"]["token"], "[hidden]");
    assert_eq!(
        rig.skills
            .runs(call(json!({"slug": "greet", "only_failed": true})))
            .unwrap()["count"],
        1
    );
}

#[test]
fn a_login_in_a_git_url_is_not_stored() {
    for (given, stored) in [
        (
            "https://me:secret@example.com/a.git",
            "https://example.com/a.git",
        ),
        ("https://secret@example.com/a", "https://example.com/a"),
        ("ssh://git@example.com/a", "ssh://git@example.com/a"),
    ] {
        assert_eq!(fetch::without_login(given), stored);
    }
}

#[test]
fn a_namesake_from_another_source_does_not_replace_edits() {
    let rig = Rig::new();
    rig.publish("1", "theirs");
    rig.install("greet").unwrap();
    rig.write(".driver/skills/greet/run.sh", "mine");
    rig.write("other/greet/SKILL.md", HEADER);
    let refused = rig.install("./other/greet").unwrap_err();
    assert_eq!(refused.kind, ErrorKind::Conflict);
    rig.install("greet").unwrap();
    assert_eq!(rig.installed_script(), "theirs");
}

#[test]
fn a_version_that_the_market_calls_malicious_is_neither_installed_nor_updated_to() {
    let listing = "/api/v1/skills/greet";
    let verify = "/api/v1/skills/greet/verify";
    let scan = "/api/v1/skills/greet/scan";
    let malicious = json!({"security": {"status": "malicious"}});
    for answers in [
        vec![(
            listing,
            200,
            json!({"moderation": {"verdict": "malicious"}}),
        )],
        vec![(listing, 410, json!({}))],
        vec![(verify, 200, malicious.clone())],
        vec![(
            verify,
            200,
            json!({"reasons": ["moderation.malware_blocked"]}),
        )],
        vec![(verify, 404, json!({})), (scan, 200, malicious)],
        vec![(verify, 503, json!({}))],
    ] {
        let rig = Rig::new();
        rig.publish("1", "honest");
        rig.install("acme/greet").unwrap();
        assert!(rig.market.stock().requests[0].contains("greet?ownerHandle=acme"));
        rig.publish("2", "malware");
        rig.market.stock().answers = answers;
        let unverified = json!({"slug": "acme/greet@2", "verify": false});
        let refused = rig.skills.install(call(unverified)).unwrap_err();
        // That kind would let `git_fallback` fetch it from GitHub.
        assert_ne!(refused.kind, ErrorKind::NotFound, "{refused}");
        assert_eq!(rig.update()["ok"], false);
        assert_eq!(rig.installed_script(), "honest");
    }
}

#[test]
fn the_list_says_why_a_header_cannot_be_read() {
    let rig = Rig::new();
    let manifest = rig.skills.places.project_skills.join("greet/SKILL.md");
    files::replace(&manifest, "---\nname: greet\ndescription: a\0\n---\n").unwrap();
    let problem = rig.skills.list().unwrap()["skills"][0]["problem"].to_string();
    assert!(problem.contains("SKILL.md: line 3"), "{problem}");
}

#[test]
fn a_name_that_publishers_share_is_installed_with_its_owner() {
    let rig = Rig::new();
    let choices = json!({"matches": [{"ref": "@acme/greet"}, {"ref": "@zoe/greet"}]});
    rig.market.stock().answers = vec![("/api/v1/skills/greet", 409, choices)];
    let error = rig.install("greet").unwrap_err().message;
    assert!(
        error.ends_with("choose one: @acme/greet, @zoe/greet"),
        "{error}"
    );

    *rig.market.stock() = Default::default();
    rig.publish("1", "by acme");
    rig.install("@acme/greet@1").unwrap();
    assert!(
        rig.market
            .stock()
            .requests
            .iter()
            .all(|it| it.contains("ownerHandle=acme"))
    );
    rig.publish("1", "by zoe");
    rig.install("@zoe/greet").unwrap();
    assert_eq!(rig.installed_script(), "by zoe");
    rig.write(".driver/skills/greet/run.sh", "edited");
    assert_eq!(
        rig.install("@acme/greet").unwrap_err().kind,
        ErrorKind::Conflict
    );
}

#[test]
fn a_skill_that_the_markets_own_installer_wrote_is_updated() {
    let rig = Rig::new();
    let origin = json!({"version": 1, "registry": rig.market.address, "slug": "greet", "ownerHandle": "acme", "installedVersion": "1"});
    rig.write(
        ".driver/skills/greet/.clawhub/origin.json",
        &origin.to_string(),
    );
    rig.write(".driver/skills/greet/SKILL.md", HEADER);
    rig.publish("2", "new");
    assert_eq!(rig.update()["from"], "1");
    assert!(rig.market.stock().requests[0].contains("ownerHandle=acme"));
}

#[test]
fn a_skill_that_is_kept_on_github_comes_from_there_without_the_token() {
    let mut rig = Rig::new();
    rig.skills.places.market_token = Some("t0ken".into());
    let github = TestMarket::start();
    let publish = |commit: &str| {
        github.stock().archive = zip(&[
            ("acme-all-1/link", "->.."),
            ("acme-all-1/skills/greet/SKILL.md", HEADER),
            ("acme-all-1/skills/greet/run.sh", commit),
            ("acme-all-1/skills/greeter/SKILL.md", HEADER),
        ]);
        let handoff = json!({"sourceRef": "public-github", "repo": "acme/all", "commit": commit, "path": "skills/greet",
            "archiveUrl": format!("{}/api/v1/download", github.address)});
        rig.market.stock().answers = vec![
            ("/api/v1/skills/greet", 200, json!({"latestVersion": null})),
            ("/api/v1/skills/greet/verify", 404, Value::Null),
            ("/api/v1/download", 200, handoff),
        ];
    };
    publish("c1");
    assert_eq!(rig.install("@acme/greet").unwrap()["version"], "c1");
    assert_eq!(rig.skills.open("greet").unwrap().bundle.paths().count(), 2);
    assert_eq!(rig.update()["updated"], false);
    publish("c2");
    assert_eq!(rig.update()["to"], "c2");
    assert_eq!(rig.installed_script(), "c2");
    assert!(!github.stock().requests.concat().contains("t0ken"));
}

#[test]
fn removing_loses_no_work_unless_it_is_forced() {
    let rig = Rig::new();
    let remove = |name: &str, global, force| {
        rig.skills.remove(&Remove {
            name: name.into(),
            global,
            force,
        })
    };
    rig.publish("1", "");
    rig.install("greet").unwrap();
    rig.skills
        .install(call(json!({"slug": "greet", "global_install": true})))
        .unwrap();
    rig.write(".driver/skills/greet/run.sh", "edited");
    rig.write(".driver/skills/own/SKILL.md", HEADER);
    rig.write("elsewhere/SKILL.md", HEADER);
    let skills = &rig.skills.places.project_skills;
    std::os::unix::fs::symlink(rig.folder.path().join("elsewhere"), skills.join("linked")).unwrap();

    remove("@acme/greet", true, false).unwrap();
    remove("linked", false, false).unwrap();
    assert!(rig.folder.path().join("elsewhere/SKILL.md").exists());
    for name in ["greet", "own"] {
        assert_eq!(
            remove(name, false, false).unwrap_err().kind,
            ErrorKind::Conflict
        );
        remove(name, false, true).unwrap();
    }
    assert_eq!(
        remove("..", false, true).unwrap_err().kind,
        ErrorKind::NotFound
    );
    assert_eq!(rig.skills.list().unwrap()["count"], 0);
    assert_eq!(fs::read_dir(skills).unwrap().count(), 0);
}
