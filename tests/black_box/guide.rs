//! The manual's guide, typed as it stands, with the real Claude Code and a scripted model.

use serde_json::json;
use test_support::model::{ModelServer, Reply};
use test_support::project_root;

use crate::harness::Repo;

const SKIP_COMMENTS: &str = r#"sed -i 's/filter(str.strip, lines)/(it for it in lines if it.strip() and ord(it[0]) != 35)/' split/balances.py"#;
const ADD_JSON: &str = r#"sed -i '/^lines = /,$d; s/^import argparse/&\nimport json/' split/__main__.py
cat >> split/__main__.py <<'END'
parser.add_argument("--json", action="store_true")
args = parser.parse_args()
payments = settle(balances(args.expenses.read_text().splitlines()))
if args.json:
    print(json.dumps([dict(zip(["from", "to", "cents"], it)) for it in payments]))
for payer, payee, cents in [] if args.json else payments:
    print(f"{payer} pays {payee} {format_cents(cents)}")
END"#;

#[test]
#[ignore = "slow: run by tests/run --all"]
fn its_commands_add_the_features() {
    let Some(claude) = test_support::claude() else {
        return;
    };
    let server = ModelServer::start(|request| match request.turn() {
        0 if request.prompt().contains("# Your unit: json") => Reply::shell(ADD_JSON),
        0 => Reply::shell(SKIP_COMMENTS),
        _ => Reply::Answer(json!({"status": "done", "summary": "Did it"})),
    });
    let mut place = Repo::new();
    let env = server.claude_env().into_iter();
    place
        .env
        .extend(env.map(|(name, it)| (name.to_string(), it)));
    for (name, program) in [
        ("claude", &*claude),
        ("driver", env!("CARGO_BIN_EXE_driver").as_ref()),
    ] {
        std::os::unix::fs::symlink(program, place.beside("bin").join(name)).unwrap();
    }
    let guide = std::fs::read_to_string(project_root().join("docs/guide.md")).unwrap();
    let blocks = guide.split("```sh\n").skip(1);
    let script: String = blocks.map(|it| it.split_once("```").unwrap().0).collect();
    place.sh(&format!("cd ..\n{script}"));

    place.root = place.beside("tour/project");
    assert!(place.read("USAGE.txt").contains("--json"));
    assert!(place.read("report.html").contains("comments"));
    assert!(
        place
            .sh("python3 -m split --json trip.txt")
            .contains(r#""cents": 3958"#)
    );
}
