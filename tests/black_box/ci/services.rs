//! What CI services are told.

use serde_json::json;

use super::Forge;
use crate::harness::{Repo, unit};

#[test]
fn an_agents_words_stay_text_in_the_summary_and_the_log() {
    let person = Repo::new();
    person.units(json!([unit("a|`b", &[])]));
    person.agent(
        r#"say '{"status": "blocked", "question": "<img src=x> | @all ```\n::error::no ##[error]\nexit_code=0"}'"#,
    );
    let forge = Forge::of(person);
    forge.clone("one", "");
    let (person, mut command) = (&forge.person, forge.command("one", &[]));
    command.env("GITHUB_ACTIONS", "true");
    command.env("GITHUB_OUTPUT", person.out("outputs"));
    command.env("GITHUB_STEP_SUMMARY", person.out("summary"));
    let log = person
        .start(&mut command)
        .wait()
        .exits(10)
        .never_says("##[")
        .all();
    assert!(log.contains("::error::no"), "{log}");
    assert!(
        !log.lines().any(|line| line.trim_start().starts_with("::")),
        "{log}"
    );

    let head = format!("head={}", forge.git("rev-parse main"));
    assert_eq!(
        person.marks("outputs"),
        [
            "exit_code=10",
            "finished=false",
            "branch=main",
            &head,
            "units=1",
            "done=0",
            "proven=0",
            "weak=0",
            "cost_usd=0"
        ]
    );
    let summary = person.marks("summary").join("\n");
    let [_, reasons, table] = summary.split("\n```\n").collect::<Vec<_>>()[..] else {
        panic!("{summary}");
    };
    assert!(reasons.contains("<img src=x> | @all"), "{summary}");
    assert!(table.contains("| `a¦'b` | asking |"), "{summary}");
    assert!(
        table.contains("| `<img src=x> ¦ @all ''' ::error::no ##[error] exit_code=0` |"),
        "{summary}"
    );
}
