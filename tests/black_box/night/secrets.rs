//! Secrets stay out of all that the driver prints or keeps.

use serde_json::json;

use super::rig::{claude_job, job};
use crate::harness::Repo;

const LEAK: &str = r#"leak="$SERVICE_TOKEN $(cut -d= -f2 .env) $PLAIN_NAME""#;

fn assert_masked(mut repo: Repo) {
    let variables = [
        ("SERVICE_TOKEN", "hush-from-env"),
        ("PLAIN_NAME", "nothing-to-hide"),
    ];
    repo.env
        .extend(variables.map(|(name, value)| (name.into(), value.into())));
    repo.write(".git/info/exclude", ".env\n")
        .write(".env", "DB_PASSWORD=hush-from-file\n");
    repo.program("tell", "#!/bin/sh\necho \"$1\" >> $OUT/told\n");
    repo.settings(json!({"copy": [".env"], "max_retries": 2, "notify_cmd": "tell"}));
    repo.run(&[])
        .exits(10)
        .says("nothing-to-hide")
        .never_says("hush-");
    repo.run(&["--json"]).never_says("hush-");
    repo.driver(&["status", "job.json", "--json"])
        .never_says("hush-");
    repo.driver(&["report", "job.json"])
        .exits(0)
        .never_says("hush-");
    assert_eq!(
        repo.sh("git log --all -p > $OUT/history; grep -rl hush- . $OUT"),
        "./.env"
    );
    repo.sh("grep -q nothing-to-hide job.json job.json.log.jsonl; grep -rq nothing-to-hide .git/driver/*/logs");
}

#[test]
fn secrets_are_masked_in_what_commands_agents_and_checks_say() {
    let fails = format!("{LEAK}; echo \"$DRIVER_UNIT $leak\" >&2; exit 1");
    let units = json!([
        {"id": "command", "run": fails, "verify": "true"},
        {"id": "check", "brief": "Do.", "verify": fails},
        {"id": "fails", "brief": "Do.", "verify": "true"},
        {"id": "asks", "brief": "Do.", "verify": "true"},
        {"id": "lands", "brief": "Do.", "verify": "true"},
    ]);
    let agent = format!(
        r#"{LEAK}; echo "$leak"; touch $DRIVER_UNIT
case $DRIVER_UNIT in
  fails) exit 1 ;;
  asks) say "{{\"status\": \"blocked\", \"question\": \"$leak\"}}" ;;
  *) say "{{\"summary\": \"$leak\", \"notes\": \"$leak\", \"do_not\": [\"$leak\"]}}" ;;
esac"#
    );
    assert_masked(job(units, &agent));
}

#[test]
fn secrets_are_masked_in_a_clis_events_even_where_a_summary_is_cut() {
    let units = json!(["lands", "refused"].map(|id| json!({"id": id, "brief": "Do.", "verify": "true", "depends_on": if id == "lands" { vec![] } else { vec!["lands"] }})));
    let script = format!(
        r#"{LEAK}; tool_result "$leak"; work
[ $DRIVER_UNIT = lands ] || {{ api_error authentication_failed 401 "Bad key $leak"; exit; }}
text "$PLAIN_NAME $(printf %0272d 0) $leak"; echo '{{"type":"result","subtype":"success"}}'"#
    );
    assert_masked(claude_job(units, &script));
}
