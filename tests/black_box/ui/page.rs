//! The page in Chromium, driven by the driver's own browser executor.

use serde_json::{Value, json};

use super::Served;
use crate::harness::{HONEST, Repo, unit};
use crate::report::HOSTILE;

/// How many elements an agent's text has made, how many things were loaded from elsewhere, and
/// whether the page is wider than the screen.
const FAULTS: &str = "() => [
    document.querySelectorAll('#app script, #app img').length,
    performance.getEntriesByType('resource').filter(it => !it.name.startsWith(location.origin)).length,
    document.documentElement.scrollWidth > innerWidth,
]";

fn no_faults() -> Value {
    json!([0, 0, false])
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_run_is_started_watched_steered_and_stopped_from_a_phone() {
    if test_support::program("chromium").is_none() {
        return;
    }
    let repo = Repo::new();
    let ids = ["talks", "asks", "stuck <b>", "stuck too", "hopeless"];
    let mut units = ids.map(|id| unit(id, &[]));
    for stuck in &mut units[2..4] {
        let check = stuck["verify"].as_str().unwrap();
        stuck["verify"] = format!("{check} || {{ echo 'Error: no database'; false; }}").into();
    }
    repo.units(json!(units));
    let question = HOSTILE.replace("```", "");
    let asks = json!({"status": "blocked", "question": question});
    std::fs::write(repo.out("asks"), asks.to_string()).unwrap();
    std::fs::write(repo.out("hostile"), format!("{HOSTILE}\n")).unwrap();
    repo.settings(json!({"max_retries": 1})).agent(&format!(
        r#"case $DRIVER_UNIT-$(grep -cxF -- "$DRIVER_UNIT" "$OUT/sessions") in
        talks-1) cat "$OUT/hostile"; await answered; echo heard it; await never ;;
        asks-1) cp "$OUT/asks" "$DRIVER_RESULT" ;;
        asks-2) touch "$OUT/answered"; {HONEST} ;;
        stuck*-1 | hopeless-*) echo wrong > wrong.txt ;;
        *) {HONEST} ;;
        esac"#
    ));
    let checked_out = repo.head();
    let answer = "--use `x`; $(not a command)";
    let need = |action, unit| format!("#needs-you [data-ask={action}][data-unit='{unit}']");
    let steps = json!([
        {"expect": ["title", "Not started"]},
        {"click": ".bar [data-ask=run]"}, {"expect": ["#ask-run .command", "driver run job.json --branch driver/"]},
        {"expect": ["#needs-you .command", "driver run job.json --branch driver/"]},
        {"click": "#ask-run .primary"}, {"expect_hidden": "#ask-run"}, {"click": "#toast"},
        {"expect": ["#working [data-key=talks] .transcript", {"contains": HOSTILE}]},
        {"expect_count": ["#graph .blocked rect", 3]}, {"expect_count": ["#graph .asking rect", 1]},
        {"expect_visible": "#timeline .track .session.lost"}, {"eval": FAULTS},

        {"expect": ["title", "(4) "]}, {"expect": [need("retry", "stuck <b>"), "Retry all 2"]},
        {"click": need("retry", "stuck <b>")}, {"fill": ["#ask-retry textarea", "-Name it right."]},
        {"click": "#ask-retry .primary"}, {"expect": ["#toast", "fresh set of attempts"]},
        {"click": "#toast"}, {"expect_count": ["#graph .done rect", 2]},
        {"click": need("drop", "hopeless")}, {"click": "#ask-drop .grave"},
        {"expect_count": ["#graph .dropped rect", 1]}, {"expect_hidden": "#ask-drop"}, {"click": "#toast"},

        {"click": need("answer", "asks")}, {"expect": ["#ask-answer .said", {"contains": "<script>alert(1)</script>"}]},
        {"fill": ["#ask-answer textarea", " "]}, {"press": "Control+Enter"},
        {"expect": ["#ask-answer .refusal", "between 1 byte and 16 KiB"]},
        {"fill": ["#ask-answer textarea", answer]}, {"press": "Control+Enter"},
        {"expect": ["#working [data-key=talks] .transcript", "heard it"]},
        {"expect": ["#answers", {"contains": answer}]}, {"expect_count": ["#graph .done rect", 3]},
        {"click": "#working [data-key=talks]"}, {"expect": [".pane .transcript", "heard it"]},
        {"eval": "document.querySelector('.pane .transcript').textContent"}, {"eval": FAULTS},

        {"click": ".bar [data-ask=stop]"}, {"click": "#ask-stop .grave"},
        {"expect": ["#toast", "All work is kept"]}, {"expect": ["title", "Not finished"]},
        {"click": ".bar [data-ask=run]"}, {"click": "#ask-run .primary"},
        {"expect": ["title", "Proven"]}, {"expect_no_errors": true},
    ]);
    let seen = Served::start(&repo, &[]).browse(&repo, [360, 740], steps);
    let transcript = json!(format!("{HOSTILE}\nheard it\n"));
    assert_eq!(seen, [no_faults(), transcript, no_faults()]);
    assert_eq!(repo.statuses(), ["done", "done", "done", "done", "dropped"]);
    assert_eq!(repo.head(), checked_out);
    assert!(repo.prompt("asks", 2).contains(answer));
    for stuck in ["stuck <b>", "stuck too"] {
        assert!(repo.prompt(stuck, 2).contains("-Name it right."));
    }
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn landed_work_is_reviewed_with_the_keyboard() {
    if test_support::program("chromium").is_none() {
        return;
    }
    let repo = Repo::new();
    let weak = json!({"id": "weak", "brief": "Tidy.", "verify": "true", "weakly_proven": true, "depends_on": ["short"]});
    repo.units(json!([unit("short", &[]), unit("long", &[]), weak]));
    // With one job there is no idle time, in which lines might be found to be pinned.
    repo.settings(json!({"jobs": 1})).agent(&format!(
        r#"case $DRIVER_UNIT in
        long) [ -e long.txt ] && n=twenty || n=two; printf 'one\n%s\nthree\n' $n > long.txt ;;
        *) {HONEST} ;;
        esac"#
    ));
    repo.run(&[]).exits(0);
    let rows = |selector| {
        format!("[...document.querySelectorAll('{selector}')].map(row => row.dataset.key)")
    };
    let is_open = |unit| json!({"wait": format!("#app:not([aria-busy]) .pane[data-key={unit}]")});
    let steps = json!([
        {"expect_count": ["#graph .done rect", 2]}, {"expect_count": ["#graph .weak rect", 1]},
        {"press": "j"}, is_open("weak"), {"eval": rows(".row")},
        {"press": "m"}, is_open("long"), {"wait": ".is-read"},
        {"press": "j"}, is_open("short"), {"press": "k"}, is_open("long"),
        {"press": "n"}, {"press": "n"}, {"press": "c"},
        {"type": ["#ask-comment textarea", "jkmx <b>too short</b>"]}, {"press": "Control+Enter"},
        {"expect": ["[data-line='2'] + .comment", {"contains": "<b>too short</b>"}]}, {"expect_hidden": "#ask-comment"},
        {"press": "n"}, {"press": "c"}, {"fill": ["#ask-comment textarea", "Never mind."]},
        {"press": "Control+Enter"}, {"expect_count": [".comment", 2]}, {"expect_hidden": "#ask-comment"},
        {"press": "c"}, {"expect": ["#ask-comment textarea", "Never mind."]},
        {"fill": ["#ask-comment textarea", ""]}, {"press": "Control+Enter"},
        {"expect_count": [".comment", 1]}, {"eval": FAULTS}, {"expect_no_errors": true},
    ]);
    let seen = Served::start(&repo, &[]).browse(&repo, [1280, 800], steps);
    assert_eq!(seen, [json!(["weak", "long", "short"]), no_faults()]);

    // Marks and comments outlive the server and the browser.
    let steps = json!([
        {"press": "j"}, is_open("long"), {"eval": rows(".is-read")},
        {"expect": [".comment", "jkmx"]},
        {"press": "s"}, {"type": ["#ask-redo textarea", "Count higher."]}, {"press": "Control+Enter"},
        {"expect_hidden": "#ask-redo"}, {"expect_count": [".comment", 0]},
        {"expect": [".pane .decision", "redo of long"]}, {"expect": [".pane .decision", "Count higher."]},
        {"press": "j"}, is_open("short"), {"press": "x"}, {"press": "Enter"},
        {"expect": ["#ask-revert .refusal", "These depend on that work: weak"]},
        {"click": "#ask-revert [value=cascade]"}, {"expect_hidden": "#ask-revert"},
        {"expect": [".row[data-key=weak]", "To be reverted"]}, {"expect": [".pane h1 .pill", {"equals": "proven"}]},
        {"click": ".bar [data-ask=run]"}, {"click": "#ask-run .primary"},
        {"expect": ["title", {"matches": "Proven|not all proven"}]},
        // No check fails without a revert, and it cannot be taken back here.
        {"click": ".row[data-key=revert-short]"}, is_open("revert-short"),
        {"expect": [".pane h1 .pill", {"equals": "done"}]}, {"expect_count": [".pane [data-ask]", 0]},
        {"expect_count": [".pane .log", 0]}, {"expect_no_errors": true},
    ]);
    let seen = Served::start(&repo, &[]).browse(&repo, [1280, 800], steps);
    assert_eq!(seen, [json!(["weak"])]);
    let prompt = repo.prompt("long", 2);
    for part in [
        "Count higher.",
        "long.txt, line 2:",
        "> two",
        "jkmx <b>too short</b>",
    ] {
        assert!(prompt.contains(part), "{part} is not in:\n{prompt}");
    }
    assert!(!prompt.contains("Never mind"));
    assert_eq!(repo.git(&["ls-files", "*.txt"]), "long.txt");
    assert_eq!(repo.read("long.txt"), "one\ntwenty\nthree\n");
    repo.driver(&["status"])
        .says("<tester@localhost> (driver ui)");
    repo.driver(&["audit"]).exits(0);
}
