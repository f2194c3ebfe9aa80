//! `driver report`: its facts, and its page in a real Chromium.

use pulldown_cmark::{Event, Options, Parser, Tag};
use serde_json::{Value, json};

use crate::harness::{HONEST, Repo, unit};

pub const HOSTILE: &str =
    "</pre></title><img src=x onerror=alert(1)><script>alert(1)</script> [a](b) ``` |";

/// A night with a retry, a question, a blocked unit and one that changed nothing.
fn night() -> Repo {
    let repo = Repo::new();
    let mut retried = unit("retried", &[]);
    (retried["touches"], retried["title"]) = (json!(["retried.txt"]), json!(HOSTILE));
    let idle = json!({"id": "idle", "run": "true", "verify": "true", "weakly_proven": true, "depends_on": ["retried"]});
    let stuck =
        json!({"id": "stuck <b>", "brief": "Try.", "verify": "cat \"$OUT/hostile\"; false"});
    repo.units(json!([retried, idle, unit("asks", &[]), stuck]));
    let usage = json!({"tokens": 1000, "cost_usd": 0.5, "model": "small"});
    let results = [
        (
            "done",
            json!({"summary": HOSTILE, "usage": usage}).to_string(),
        ),
        (
            "asks",
            json!({"status": "blocked", "question": HOSTILE, "usage": usage}).to_string(),
        ),
        ("hostile", HOSTILE.to_owned()),
    ];
    results
        .iter()
        .for_each(|(name, text)| std::fs::write(repo.out(name), text).unwrap());
    // With one job there is no idle time, in which unpinned lines might be found.
    repo.settings(json!({"jobs": 1, "max_retries": 2}))
        .agent(&format!(
            r#"cp "$OUT/done" "$DRIVER_RESULT"
        case $DRIVER_UNIT-$DRIVER_ATTEMPT in
        asks-*) cp "$OUT/asks" "$DRIVER_RESULT" ;;
        retried-1) cp "$OUT/hostile" Cargo.toml ;;
        *) {HONEST} ;;
        esac"#
        ));
    repo.run(&[]).exits(10);
    repo
}

fn column(list: &Value, key: &str) -> Vec<Value> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[key].clone())
        .collect()
}

/// Opens the report as a phone would, and gives the value of `script` after `steps`.
fn in_chromium(repo: &Repo, steps: &[Value], script: &str) -> Value {
    let mut actions = vec![
        json!({"viewport": [360, 740]}),
        json!({"goto": "/job.report.html"}),
    ];
    actions.extend_from_slice(steps);
    actions.extend([json!({"expect_no_errors": true}), json!({"eval": script})]);
    let serve = "python3 -m http.server --bind 127.0.0.1 $PORT";
    let browsed = repo.driver(&[
        "exec",
        "browser",
        "--serve",
        serve,
        "--actions",
        &json!(actions).to_string(),
    ]);
    column(&browsed.exits(0).json()["results"], "value")
        .pop()
        .unwrap()
}

#[test]
fn the_facts_of_a_night_are_right_in_json_and_in_markdown() {
    let repo = night();
    let json = || repo.driver(&["report", "--format", "json"]).exits(0).json();
    let report = json();
    assert_eq!(
        column(&report["needs_you"], "command"),
        [
            "driver answer job.json 'your answer'",
            "driver retry job.json 'stuck <b>'",
            "driver run job.json"
        ]
    );
    assert_eq!(report["needs_you"][1]["output"], HOSTILE);
    let concerns = &report["look_here_first"];
    assert_eq!(
        column(concerns, "kind"),
        [
            "weakly_proven",
            "outside_touches",
            "ci_or_dependencies",
            "changed_nothing"
        ]
    );
    assert_eq!(
        column(concerns, "unit"),
        ["idle", "retried", "retried", "idle"]
    );
    let cost = &report["cost"];
    assert_eq!(
        [
            &cost["total"]["cost_usd"],
            &cost["failed_attempts"]["cost_usd"]
        ],
        [2.5, 1.5]
    );
    assert_eq!(column(&cost["by_model"], "tokens"), [5000, 0]);
    let retried = &report["units"][0];
    assert_eq!(
        column(&retried["diff"]["files"], "path"),
        ["Cargo.toml", "retried.txt"]
    );
    assert_eq!(
        column(&json!(column(&retried["attempts"], "measured")), "outcome"),
        ["failed", "landed"]
    );

    let markdown = repo.driver(&["report", "--format", "md"]).exits(0).stdout;
    let events: Vec<Event> = Parser::new_ext(&markdown, Options::ENABLE_TABLES).collect();
    let acts = |event: &&Event| {
        matches!(
            event,
            Event::Html(_) | Event::InlineHtml(_) | Event::Start(Tag::Link { .. })
        )
    };
    assert_eq!(events.iter().find(acts), None, "{markdown}");
    assert_eq!(
        events
            .iter()
            .filter(|event| matches!(event, Event::Start(Tag::TableRow)))
            .count(),
        2 + 1 + 4,
        "{markdown}"
    );

    repo.driver(&["report", "-o", "./job.json"])
        .exits(2)
        .says("own files");
    repo.sh(report["needs_you"][0]["command"]
        .as_str()
        .unwrap()
        .replacen("driver", "\"$DRIVER\"", 1)
        .as_str());
    assert_eq!(
        column(&json()["needs_you"], "unit"),
        [json!("stuck <b>"), json!(null)]
    );

    // Another machine has only the checkpoint and git.
    repo.sh("rm -r .git/driver job.json.log.jsonl");
    assert_eq!(json()["units"][0]["diff"], retried["diff"]);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn the_page_keeps_text_as_text_and_fits_a_phone() {
    if test_support::program("chromium").is_none() {
        return;
    }
    let repo = night();
    assert_eq!(
        repo.driver(&["report"]).exits(0).stdout,
        "job.report.html\n"
    );
    let steps = [
        json!({"click": "#look-here-first a[href='#unit-0']"}),
        json!({"expect_visible": "#unit-0 .said"}),
    ];
    let seen = in_chromium(
        &repo,
        &steps,
        "() => {
            document.querySelectorAll('details').forEach(details => details.open = true);
            const text = selector => document.querySelector(selector).textContent.trim();
            return {
                sections: [...document.querySelectorAll('section')].map(section => section.id),
                injected: document.querySelectorAll('script, img, b b').length,
                requests: performance.getEntriesByType('resource').length,
                overflow: document.documentElement.scrollWidth > innerWidth,
                texts: ['#needs-you .said .text', '#unit-0 .said .text', '#unit-0 ins', '#unit-3 .measured pre'].map(text),
            };
        }",
    );
    let expected = json!({
        "sections": ["needs-you", "look-here-first", "graph", "timeline", "cost", "units"],
        "injected": 0, "requests": 0, "overflow": false,
        // The checkpoint holds a question with no code fence, which other tools cannot write.
        "texts": [HOSTILE.replace("```", "'''"), HOSTILE, format!("+{HOSTILE}"), HOSTILE],
    });
    assert_eq!(seen, expected);
}

#[test]
#[ignore = "slow: run by tests/run --all"]
fn a_long_job_shows_its_screenshots_and_folds_its_lists() {
    if test_support::program("chromium").is_none() {
        return;
    }
    let repo = Repo::new();
    let steps = json!({"serve": "python3 -m http.server --bind 127.0.0.1 $PORT", "actions": [{"goto": "/"}, {"screenshot": true}]});
    let mut units = vec![
        json!({"id": "page", "run": "echo '<h1>Hi</h1>' > index.html", "verify_browser": steps}),
    ];
    let long = "a long title ".repeat(20);
    units.extend((1..500).map(|number| json!({"id": format!("u{number}"), "title": long, "run": "true", "verify": long, "status": "blocked"})));
    repo.units(json!(units)).run(&[]).exits(30);
    repo.driver(&["report"]).exits(0);
    let script = "() => ({
        squares: document.querySelectorAll('.steps a').length,
        needs: [...document.querySelectorAll('#needs-you li')].filter(item => item.checkVisibility()).length,
        unfinished: (document.querySelector('#show-unfinished').click(), [...document.querySelectorAll('.unit')].filter(unit => unit.checkVisibility()).length),
        picture: document.querySelector('#unit-0 img').naturalWidth,
        overflow: document.documentElement.scrollWidth > innerWidth,
    })";
    assert_eq!(
        in_chromium(&repo, &[], script),
        json!({"squares": 500, "needs": 6, "unfinished": 499, "picture": 1280, "overflow": false})
    );
    assert!(repo.driver(&["report", "--format", "md"]).stdout.len() < 65_536);
}

#[test]
fn a_reviewers_own_change_is_flagged() {
    let repo = Repo::new();
    repo.units(
        json!([{"id": "a", "role": "reviewer", "brief": "Look.", "verify": "test -f a.txt"}]),
    );
    repo.agent("touch a.txt").run(&[]).exits(0);
    repo.driver(&["report", "job.json", "--format", "md"])
        .exits(0)
        .says("Changed by a reviewer");
}
