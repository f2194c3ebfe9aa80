use tempfile::TempDir;

use super::*;
use crate::ErrorKind;

fn project() -> (TempDir, Memory) {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("app/.bantamkit/memory")).unwrap();
    let memory = open(&folder, "app");
    (folder, memory)
}

fn open(folder: &TempDir, start: &str) -> Memory {
    let mut places = Places::for_test(&folder.path().join(start));
    places.user_home = Some(folder.path().join("home"));
    Memory::open(&places).unwrap()
}

fn fact(name: &str, description: &str, body: &str) -> Save {
    let [name, description, body] = [name, description, body].map(String::from);
    Save {
        name,
        description,
        body,
        ..Save::default()
    }
}

fn recall(memory: &Memory, query: &str) -> String {
    memory
        .recall(Recall {
            query: query.into(),
            ..Recall::default()
        })
        .unwrap()
}

fn names(reply: &str) -> Vec<&str> {
    reply
        .lines()
        .filter_map(|line| line.split("] [").nth(1)?.split(']').next())
        .collect()
}

#[test]
fn bodies_are_searched_in_any_script() {
    let (_folder, memory) = project();
    let cases = [
        (
            "english",
            "The migrations are run by hand.",
            "how do I run a migration",
        ),
        ("french", "Le déploiement passe par Zoë.", "DEPLOIEMENT"),
        ("russian", "Сервер перезапускается ночью.", "сервер"),
        ("greek", "Ο διακομιστής κοιμάται.", "ΔΙΑΚΟΜΙΣΤΗΣ"),
        ("arabic", "هٰذَا كِتَاب", "كتاب"),
        ("chinese", "部署前必须备份数据库。", "数据库在哪里"),
        ("japanese", "本番の鍵は金庫にあります。", "鍵"),
        ("korean", "배포는 금요일에 하지 않는다.", "금요일"),
        ("thai", "ต้องสำรองฐานข้อมูลก่อน", "ฐานข้อมูล"),
        ("hindi", "परीक्षण पहले चलाएँ", "परीक्षण"),
    ];
    for (name, body, _) in cases {
        memory.save(fact(name, name, body)).unwrap();
    }
    for (name, _, query) in cases {
        assert_eq!(names(&recall(&memory, query)), [name], "{query}");
    }
    for query in ["", "\"", "NEAR(x y) AND * ^z:", "\u{301}"] {
        assert!(
            recall(&memory, query).starts_with("no memories matched"),
            "{query}"
        );
    }
}

#[test]
fn a_description_counts_for_more_than_a_body() {
    let (_folder, memory) = project();
    memory
        .save(fact("aside", "release notes", "Mention the port."))
        .unwrap();
    memory
        .save(fact("staging", "which port", "It is 8443."))
        .unwrap();
    assert_eq!(names(&recall(&memory, "port")), ["staging", "aside"]);
}

#[test]
fn layers_are_read_in_order_and_only_the_first_is_written() {
    let (folder, memory) = project();
    for (start, name) in [("home", "from-home"), ("lib", "from-lib"), ("lib", "same")] {
        fs::create_dir_all(folder.path().join(start).join(".bantamkit/memory")).unwrap();
        open(&folder, start)
            .save(fact(name, &format!("{name}{start}"), "cache"))
            .unwrap();
    }
    memory.save(fact("same", "ours", "cache")).unwrap();
    let config = folder.path().join("app/.bantamkit/config.yaml");
    fs::write(config, "extra_stores: [../../lib/.bantamkit/memory]").unwrap();

    let reply = recall(&open(&folder, "app/src/deep"), "cache");
    let labels: Vec<_> = reply
        .lines()
        .filter_map(|line| Some(line.split_once(" (")?.0))
        .collect();
    assert_eq!(
        labels,
        [
            "[project] [same]",
            "[extra:lib] [from-lib]",
            "[profile] [from-home]"
        ]
    );
    let stamp = |file: &str| Fact::read(&folder.path().join(file)).unwrap().last_recalled;
    assert!(stamp("app/.bantamkit/memory/facts/same.md").is_some());
    assert_eq!(stamp("lib/.bantamkit/memory/facts/from-lib.md"), None);
}

#[test]
fn concurrent_writers_lose_nothing() {
    let (folder, memory) = project();
    std::thread::scope(|scope| {
        for writer in 0..8 {
            let memory = open(&folder, "app");
            scope.spawn(move || {
                for n in 0..4 {
                    let name = format!("w{writer}n{n}");
                    memory.save(fact(&name, &name, "shared")).unwrap();
                    recall(&memory, "shared");
                }
                let description = "rival 0 1 2 3 4 5 6 7";
                memory
                    .save(fact(&format!("rival-{writer}"), description, ""))
                    .unwrap();
            });
        }
    });
    let index = fs::read_to_string(memory.project.root.join("index.md")).unwrap();
    assert_eq!(
        (index.lines().count(), index.matches("[[rival").count()),
        (33, 1)
    );
}

#[test]
fn a_full_index_refuses_a_save_until_it_is_compacted() {
    let (_folder, mut memory) = project();
    memory.index_budget_bytes = 100;
    memory
        .save(Save {
            kind: FactKind::User,
            ..fact("a", "alpha", "kept")
        })
        .unwrap();
    for round in ["first", "second"] {
        memory.save(fact("b", &"b".repeat(40), round)).unwrap();
        let refused = memory.save(fact("c", "gamma", "")).unwrap_err();
        assert_eq!(refused.kind, ErrorKind::BudgetExceeded);
        assert!(
            memory
                .compact(Compact::default())
                .unwrap()
                .starts_with("archived 1 ")
        );
    }
    let archived = |file: &str| {
        Fact::read(&memory.project.root.join("archive").join(file))
            .unwrap()
            .body
    };
    assert_eq!([archived("b.md.1"), archived("b.md")], ["first", "second"]);
    assert_eq!(memory.save(fact("c", "gamma", "")).unwrap(), "saved 'c'");
    assert_eq!(names(&recall(&memory, "kept second")), ["a"]);
}

#[test]
fn other_peoples_files_are_kept() {
    let (_folder, memory) = project();
    let facts = memory.create().unwrap().join("facts");
    fs::write(facts.join("broken.md"), "no header").unwrap();
    let by_hand = "\u{feff}---\r\nname: 404\r\ndescription: yes\r\nmetadata:\r\n  type: user\r\n  author: Zoë\r\n---\r\nlost page\r\n";
    fs::write(facts.join("404.md"), by_hand).unwrap();

    let reply = recall(&memory, "page");
    assert!(
        reply.starts_with("[project] [404] (user) yes\nlost page\nskipped: "),
        "{reply}"
    );
    let stamped = fs::read_to_string(facts.join("404.md")).unwrap();
    assert!(
        stamped.contains("  author: Zoë\nlast_recalled: '"),
        "{stamped}"
    );
    assert_eq!(
        memory.save(fact("broken", "x", "")).unwrap_err().kind,
        ErrorKind::Conflict
    );
    assert!(memory.compact(Compact::default()).is_err());
}

#[test]
fn facts_for_a_prompt_keep_to_their_budget() {
    let (_folder, memory) = project();
    memory
        .save(fact("long", "mail relay", &"é".repeat(5000)))
        .unwrap();
    memory
        .save(fact("short", "sender", "Mail goes out as noreply."))
        .unwrap();
    memory
        .save(fact("other", "colours", "The logo is green."))
        .unwrap();
    let text = memory.facts_for("Send the mail", 600).unwrap();
    assert_eq!(names(&text), ["long", "short"]);
    for budget in [0, 1, 100, 333, 600] {
        assert!(memory.facts_for("mail", budget).unwrap().len() <= budget);
    }
}

#[test]
fn facts_that_differ_are_both_kept_and_each_answers_its_own_question() {
    let (_folder, memory) = project();
    let save = |name, description, body| memory.save(fact(name, description, body)).unwrap();
    let question = |place| {
        recall(
            &memory,
            &format!("which port and host does the {place} server use to deploy"),
        )
    };
    let description = "deploy: the port and host that the server uses";
    save("staging-port", description, "8443");
    assert!(question("production").ends_with("none of these facts mentions: production"));

    let long = "443, behind a balancer. ".repeat(60);
    assert!(
        save("production-port", description, &long)
            .starts_with("saved 'production-port'\nalso kept")
    );
    assert_eq!(
        names(&question("production")),
        ["production-port", "staging-port"]
    );
    assert_eq!(
        names(&question("staging")),
        ["staging-port", "production-port"]
    );

    assert!(save("test-port", description, "8443").starts_with("saved"));
    assert!(save("port-staging", description, " 8443").starts_with(Memory::DUPLICATE));
    assert!(save("port-staging", description, "8444").starts_with("saved"));
    assert_eq!(
        save("port-staging", description, "8443"),
        "saved 'port-staging'"
    );
}

#[test]
fn a_forgotten_fact_is_neither_listed_nor_found() {
    let (folder, memory) = project();
    fs::create_dir_all(folder.path().join("home/.bantamkit/memory")).unwrap();
    open(&folder, "home")
        .save(fact("mine", "editor", "vi"))
        .unwrap();
    memory.save(fact("old-port", "port", "80")).unwrap();
    assert_eq!(
        memory.list().unwrap(),
        "[project] [old-port] (project) port\n[profile] [mine] (project) editor"
    );
    memory.forget("Old Port").unwrap();
    assert_eq!(names(&memory.list().unwrap()), ["mine"]);
    assert!(recall(&memory, "port").starts_with("no memories matched"));
    assert_eq!(
        fs::read_to_string(memory.folder().join("index.md")).unwrap(),
        ""
    );
    assert_eq!(
        Fact::read(&memory.folder().join("archive/old-port.md"))
            .unwrap()
            .body,
        "80"
    );
    assert!(
        memory
            .forget("mine")
            .unwrap_err()
            .message
            .ends_with("facts/mine.md")
    );
    assert_eq!(
        memory.forget("../index").unwrap_err().kind,
        ErrorKind::NotFound
    );
}

#[test]
fn the_same_words_in_another_order_are_another_fact() {
    let (_folder, memory) = project();
    for (name, description) in [
        ("copy-a-to-b", "copy a to b"),
        ("copy-b-to-a", "copy b to a"),
        ("x-before-y", "order"),
        ("y-before-x", "order"),
    ] {
        let reply = memory.save(fact(name, description, "Always")).unwrap();
        assert!(reply.starts_with("saved"), "{reply}");
    }
    let again = memory.save(fact("copy", "Copy A to B.", "Always")).unwrap();
    assert!(again.starts_with(Memory::DUPLICATE), "{again}");
}
