//! Each format of task file, imported from samples.

use std::path::Path;

use checkpoints::ForeignFile;
use serde_json::{Value, json};

use super::TaskList;
use crate::draft::NewUnit;

struct Imported {
    list: TaskList,
    units: Vec<NewUnit>,
}

fn import(text: &str) -> Imported {
    let file = ForeignFile::new(Path::new("tasks"), text);
    let mut list = super::read(&file, None).unwrap().unwrap();
    let units = list.take_units();
    Imported { list, units }
}

fn refusal(text: &str) -> String {
    let file = ForeignFile::new(Path::new("tasks"), text);
    super::read(&file, None).err().unwrap().to_string()
}

fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

impl Imported {
    /// Such as `a:done b<a c<a,b`.
    fn shape(&self) -> String {
        let shape = |unit: &NewUnit| {
            let text = format!("{}:{}<{}", unit.id, unit.status, unit.depends_on.join(","));
            text.replace(":todo", "").trim_end_matches('<').to_owned()
        };
        self.units.iter().map(shape).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn assert_notes(&self, expected: &[&str]) {
        let notes = &self.list.notes;
        assert_eq!(notes.len(), expected.len(), "{notes:#?}");
        for text in expected {
            assert!(
                notes.iter().any(|note| note.contains(text)),
                "{text}: {notes:#?}"
            );
        }
    }
}

#[test]
fn a_classic_prd_is_a_chain_by_priority_that_reaches_past_finished_stories() {
    let prd = json!({"branchName": "ralph/x", "userStories": [
        {"id": "C", "title": "c", "priority": 10, "passes": false, "notes": null},
        {"id": "A", "title": "a", "priority": "1", "passes": false, "notes": "Mind the cache",
         "acceptanceCriteria": ["It works", null], "riskLevel": {"data": "high"}},
        {"id": "B", "title": "b", "priority": 2, "passes": true}]});
    let imported = import(&prd.to_string());
    assert_eq!(imported.shape(), "A B:done<A C<A,B");
    assert_eq!(
        imported.units[0].brief,
        "a\n\nNotes: Mind the cache\n\nAcceptance criteria:\n- It works\n\nRisk level: data: high"
    );
    assert_eq!(imported.list.branch.as_deref(), Some("ralph/x"));
}

#[test]
fn a_story_with_no_priority_keeps_its_place() {
    let story = |id, priority: Option<u32>| json!({"id": id, "title": id, "priority": priority});
    let stories = [
        story("A", None),
        story("D", Some(3)),
        story("B", Some(1)),
        story("C", None),
    ];
    let prd = json!({"userStories": stories});
    assert_eq!(import(&prd.to_string()).shape(), "A B<A C<B D<C");
}

#[test]
fn stated_dependencies_replace_the_chain_and_faulty_ones_are_named() {
    let prd = json!({"userStories": [
        {"id": "A", "title": "a", "dependsOn": ["A"]},
        {"id": "A", "title": "again"},
        {"id": "B", "title": "b", "dependsOn": null},
        {"id": "C", "title": "c", "dependsOn": ["A", "Z"]}]});
    let imported = import(&prd.to_string());
    assert_eq!(imported.shape(), "A<A-2 A-2 B C<A,A-2");
    imported.assert_notes(&["C on Z", "A on A", "numbered: A-2"]);
}

#[test]
fn task_master_ids_are_text_and_subtasks_lift_only_edges_to_other_tasks() {
    let tasks = json!([
        {"id": 1, "title": "a", "status": "cancelled", "dependencies": null, "subtasks": null},
        {"id": "2", "title": "b", "status": "deferred", "testStrategy": null},
        {"id": 3, "title": "c", "dependencies": ["1"], "testStrategy": "Run it", "subtasks": [
            {"id": 1, "title": "one", "status": "done", "dependencies": ["2.1", "4.1"]},
            {"id": 2, "title": "two", "dependencies": [1, "3.1"], "parentId": "undefined"}]},
        {"id": 4, "title": "d", "status": "in-progress", "dependencies": [3.0]}]);
    let imported = import(&json!({"master": {"tasks": tasks}, "old": {"tasks": []}}).to_string());
    assert_eq!(imported.shape(), "1:dropped 2:blocked 3<1,2 4<3");
    assert_eq!(
        imported.units[2].brief,
        "c\n\nTest strategy: Run it\n\n## Subtask 1 (done, after 2.1, 4.1): one\n\n\
         ## Subtask 2 (pending, after 1, 3.1): two"
    );
    imported.assert_notes(&["another: old", "3 on 4", "retry`: 2", "without it: 3"]);
    assert_eq!(
        import(&json!({"tasks": tasks}).to_string()).shape(),
        imported.shape()
    );
}

#[test]
fn beads_epics_pass_their_order_and_their_text_to_their_issues() {
    let edge = |kind, other| json!({"type": kind, "depends_on_id": other});
    let child_of = |id| edge("parent-child", id);
    let after = |id| edge("blocks", id);
    let imported = import(&lines(&[
        json!({"id": "e1", "title": "First", "issue_type": "epic", "dependencies": [after("a")]}),
        json!({"id": "e2", "title": "Second", "issue_type": "epic", "dependencies": [after("e1")]}),
        json!({"id": "c", "title": "c", "status": "blocked", "dependencies": [child_of("e2")]}),
        json!({"id": "a", "title": "a", "priority": 0, "status": "open", "close_reason": "x",
               "dependencies": [child_of("e1"), edge("related", "c")]}),
        json!({"id": "b", "title": "b", "priority": 1, "dependencies": [child_of("e1")]}),
        json!({"id": "gone", "title": "x", "status": "tombstone"}),
        json!({"id": "d", "title": "d", "status": "closed", "updated_at": "2026-01-02T00:00:00Z"}),
        json!({"id": "d", "title": "d", "status": "open", "updated_at": "2026-01-01T00:00:00Z"}),
    ]));
    assert_eq!(imported.shape(), "a b c<a,b d:done");
    assert!(imported.units[2].brief.ends_with("part of e2: Second"));
    imported.assert_notes(&["briefs: e1, e2", "left out: gone", "newest: d"]);
}

#[test]
fn a_refusal_names_the_line() {
    let conditional = json!({"id": "b", "title": "b",
        "dependencies": [{"type": "conditional-blocks", "depends_on_id": "a"}]});
    let first = json!({"id": "a", "title": "a"});
    for (text, expected) in [
        (
            lines(&[first.clone(), conditional]),
            "tasks:2:39: b runs only if a fails (conditional-blocks)",
        ),
        (format!("{first}\n\n<<<<<<< HEAD\n"), "tasks:3:1: "),
        (
            "{\"userStories\": [\n{\"title\": \"a\",\n\"passes\": \"soon\"}]}".into(),
            "tasks:3:1: `passes`",
        ),
        (
            "{\"tasks\": [\n{\"id\": 1}]}".into(),
            "tasks:2:1: this task has no title",
        ),
        (
            "[{\"title\": \"a\"},\n{\"id\": 2}]".into(),
            "tasks:2:1: this task has no title",
        ),
        ("{\"name\": 1}".into(), "not a known kind"),
        (
            "Do these:\n[ ] one\n".into(),
            "tasks:2:1: this box is not a list item",
        ),
    ] {
        assert!(refusal(&text).contains(expected), "{}", refusal(&text));
    }
}

#[test]
fn a_flat_checklist_keeps_nested_boxes_and_prose_and_skips_examples() {
    let imported = import(
        "# Shop\r\nUse tabs.\r\n\r\n## Now\r\n* [X] Add a cart\r\n1. [ ] Pay `now`\r\n   - [ ] by card\r\n\r\n\
         ```\r\n- [ ] sample\r\n```\r\n<!--\r\n- [ ] hidden\r\n-->\r\n- [link](url)\r\n##\u{a0}Nice to Have\r\n+ [] Gifts\r\n",
    );
    assert_eq!(
        imported.shape(),
        "add-a-cart:done pay-now<add-a-cart gifts:dropped<pay-now"
    );
    assert_eq!(
        imported.units[1].brief,
        "Pay `now`\n   - [ ] by card\n\nListed under: Shop > Now"
    );
    assert_eq!(imported.list.background[0], "Shop\nUse tabs.");
    imported.assert_notes(&["dropped: line 17", "not as tasks: line 10, 13"]);
}

#[test]
fn task_headings_and_spec_kit_phases_are_units() {
    let plan = import(
        "# Plan\n## Validation Commands\n- `make test`\n- `make lint` too\n\
         ### Task 1: One\n- [x] `a.go`\n### Task 2a: Two\n- [x] b\n- [ ] c\n## Done when\n- [ ] shipped\n",
    );
    assert_eq!(plan.shape(), "task-1-one:done task-2a-two<task-1-one");
    assert_eq!(
        plan.list.suggested_check.as_deref(),
        Some("make test && make lint")
    );
    plan.assert_notes(&["not as units: line 11", "are done: task-1-one"]);

    let kit = import(
        "---\ndescription: x\n---\n# Tasks: UI\n## Phase 1: Setup\n- [X] T001 a\n\n---\n\n\
         ## Final Phase\n**Independent Test**: look\n### Tests\n- [ ] T002 [P] b\n## Notes\n- T001 is first\n",
    );
    assert_eq!(kit.shape(), "phase-1-setup:done final-phase<phase-1-setup");
    assert!(
        kit.units[1]
            .brief
            .ends_with("look\n### Tests\n- [ ] T002 [P] b")
    );
    assert_eq!(kit.list.name.as_deref(), Some("UI"));
}

#[test]
fn prose_is_left_to_a_planner() {
    let file = ForeignFile::new(Path::new("SPEC.md"), "# Spec\n```\n- [ ] example\n```\n");
    assert!(super::read(&file, None).unwrap().is_none());
}

#[test]
fn real_task_files_give_the_units_that_they_hold() {
    let Some(samples) = test_support::shared("formats/task-files") else {
        return;
    };
    for (name, units, done) in [
        ("ralph-depends-on.prd.json", 5, 0),
        ("speckit-short.tasks.md", 6, 6),
        ("checklist-flat.md", 19, 0),
        ("checklist-sections.md", 4, 4),
        ("beads-epic.issues.jsonl", 4, 0),
    ] {
        let imported = import(ForeignFile::read(&samples.join(name)).unwrap().text());
        let found = (
            imported.units.len(),
            imported.shape().matches(":done").count(),
        );
        assert_eq!(found, (units, done), "{name}");
    }
}

#[test]
fn what_is_cancelled_or_optional_is_not_worked_on() {
    let story = |id, status| json!({"id": id, "title": id, "passes": false, "status": status});
    let stories = json!({"userStories": [story("a", "done"), story("b", "cancelled")]});
    let plan = "# Plan\n\n## Task 1\n- [ ] a\n\n## Optional\n\n### Task 2\n- [ ] b\n";
    assert_eq!(import(&stories.to_string()).shape(), "a b:dropped<a");
    assert_eq!(import(plan).shape(), "task-1 task-2:dropped<task-1");
}

#[test]
fn kiros_subtasks_belong_to_their_task_whether_or_not_they_are_indented() {
    let flat = "# Plan\n- [x] 1. A\n\n\n- [x] 1.1 a\n- [ ] 1.2 b\n  - _Requirements: 1.1_\n\
                - [-] 2. B\n- [x] 2.1 c\n- [ ]* 2.2 d\n- [ ]* 3. C\n- [ ] 10. D\n";
    let nested = flat
        .replace("- [x] 1.1", "  - [x] 1.1")
        .replace("- [ ] 1.2", "  - [ ] 1.2");
    for text in [flat, &nested] {
        let imported = import(text);
        assert_eq!(
            imported.shape(),
            "1-a 2-b:done<1-a 3-c:dropped<2-b 10-d<1-a,3-c"
        );
        assert!(
            imported.units[0]
                .brief
                .contains("1.2 b\n  - _Requirements: 1.1_\n\nThe ticked")
        );
        assert!(imported.list.read_beside.contains(&"requirements.md"));
        imported.assert_notes(&["as open: line 2", "as done: line 8", "dropped: line 11"]);
    }
}

#[test]
fn sections_are_tasks_without_boxes_and_criteria_are_not() {
    for (text, shape) in [
        (
            "# P\n### Task 1: A\nx\n### Task 2: B\ny\n## Done when\n- [ ] z\n",
            "task-1-a task-2-b<task-1-a",
        ),
        (
            "# P\n- [x] Task 1\n- [ ] Task 2\n## Task 1\nx\n## Task 2\ny\n",
            "task-1:done task-2<task-1",
        ),
        (
            "# P\n## Phase 1 ✅\n### Task 1.1\n### Task 1.2\n## Phase 2\nx\n",
            "task-1-1:done task-1-2:done<task-1-1 phase-2<task-1-2",
        ),
        (
            "# P\n## Stage 1\n**Status**: Complete\n## Stage 2 (not done)\n**Status:** Not Started\n",
            "stage-1:done stage-2-not-done<stage-1",
        ),
        (
            "# P\n## Step 1 - DONE\nx\n## Step 2: Complete it\ny\n",
            "step-1-done:done step-2-complete-it<step-1-done",
        ),
        ("# P\n## Task 1 ✅\n- [ ] a\n", "task-1"),
        (
            "# P\n## Cart\n**Acceptance Criteria:**\n- [x] a\n## Pay\n### Done when\n- [ ] b\n",
            "cart:done pay<cart",
        ),
        (
            "# P\n- [ ] A\n## Iteration 1\nI tried.\n## Iteration 2\nAgain.\n## Success criteria\n- [ ] z\n",
            "a",
        ),
        (
            "# P\n## Task 1\n**Status (May): Completed**\n## Task 2 progress note\n## Task 2: Log\n",
            "task-1:done task-2-log<task-1",
        ),
        (
            "# P\n## Task 1: Verify acceptance criteria\n- [ ] a\n",
            "task-1-verify-acceptance-criteria",
        ),
        (
            "# P\n- [ ] A\n## ✨ Future Enhancements (Post-MVP)\n- [ ] B\n",
            "a b:dropped<a",
        ),
        ("# Spec\nProse.\n## Acceptance criteria\n- [ ] z\n", ""),
    ] {
        assert_eq!(import(text).shape(), shape, "{text}");
    }
    let rollout = format!(
        "# Spec\n{}\n## Phase 1\na\n## Phase 2\nb\n",
        "Prose. ".repeat(9)
    );
    assert!(
        super::read(&ForeignFile::new(Path::new("SPEC.md"), &rollout), None)
            .unwrap()
            .is_none()
    );
}

#[test]
fn a_prd_is_read_in_its_other_shapes() {
    let flagged = |key: &str| json!([{"description": "a", key: true}, {"task": "b", key: false, "priority": "must"}]);
    let worded = json!([{"id": "a", "title": "a", "status": "Passing"}, {"id": "b", "title": "b", "status": "not_started"}]);
    for prd in [
        flagged("complete"),
        worded.clone(),
        json!({"tasks": flagged("done")}),
        json!({"features": ["Fast"], "requirements": flagged("implemented")}),
        json!({"prd": {"features": worded}}),
        json!({"stories": {"a": {"title": "x", "passes": true}, "b": {"title": "y", "tasks": [{"title": "z", "done": true}], "passes": false}}}),
        json!({"phases": [{"name": "One", "status": "done", "tasks": ["a"]}, {"epics": [{"stories": [{"title": "b"}]}]}]}),
    ] {
        assert_eq!(import(&prd.to_string()).shape(), "a:done b<a", "{prd}");
    }
    let task = |id| json!({"id": id, "title": id, "dependsOn": []});
    let epics = json!({"bugs": [{"title": "z", "status": "open"}], "epics": [
        {"id": "E1", "name": "First", "stories": [task("a"), task("b")]},
        {"id": "E2", "dependsOn": ["E1"], "stories": [task("c")]}]});
    let imported = import(&epics.to_string());
    assert_eq!(imported.shape(), "a b c<a,b");
    assert!(imported.units[0].brief.ends_with("part of\nName: First"));
    imported.assert_notes(&["does not wait", "read them: bugs"]);
    let two = json!({"front": flagged("done"), "back": flagged("done")});
    assert!(refusal(&two.to_string()).contains("--plan"));
}

#[test]
fn a_backlog_folder_keeps_its_dependencies_parents_and_statuses() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    };
    let task = |id: &str, more: &str| {
        let body = "## Acceptance Criteria\n<!-- AC:BEGIN -->\n- [ ] #1 Works\n<!-- AC:END -->";
        let text = format!("---\nid: {id}\ntitle: T\nassignee:\n  - @zoe\n{more}\n---\n\n{body}\n");
        write(&format!("tasks/{id} - T.md"), &text);
    };
    task("K-10", "status: To Do\ndependencies: [task-02, k-1]");
    task("K-10.1", "status: In Progress\nparent_task_id: task-10");
    task("K-2", "status: To Do");
    task("K-3", "status: Live");
    task("K-4", "status: Won't Do");
    write("tasks/readme.md", "Tasks");
    write("completed/k-1 - T.md", "");
    write("config.yml", "statuses: [To Do, In Progress, Live]");
    let (mut list, _) = super::read_folder(folder.path(), None).unwrap();
    let units = list.take_units();
    let imported = Imported { list, units };
    assert_eq!(
        imported.shape(),
        "K-2 K-3:done K-4:dropped K-10<K-2,K-10.1 K-10.1<K-2"
    );
    assert_eq!(
        imported.units[0].brief,
        "T\n\n## Acceptance Criteria\n- [ ] #1 Works"
    );
    imported.assert_notes(&["left out: readme.md", "imported as done: K-3"]);

    write("config.yml", "statuses: [To Do, Done, Live]");
    let (mut list, _) = super::read_folder(folder.path(), None).unwrap();
    let units = list.take_units();
    let imported = Imported { list, units };
    assert!(!imported.shape().contains(":done"));
    imported.assert_notes(&["left out: readme.md", "imported as open: K-3"]);

    task("K-5", "status: To Do\nlabels: [a");
    let error = super::read_folder(folder.path(), None)
        .err()
        .unwrap()
        .to_string();
    assert!(
        error.contains("K-5 - T.md") && error.contains("not YAML"),
        "{error}"
    );
}

#[test]
fn like_items_are_numbered_past_ids_that_are_taken() {
    let imported = import("- [x] a\n- [x] a 3\n- [x] a\n- [x] a\n- [x] a 2\n");
    let ids = Vec::from_iter(imported.units.iter().map(|unit| unit.id.as_str()));
    assert_eq!(ids, ["a", "a-3", "a-2", "a-4", "a-2-2"]);
}

#[test]
fn only_a_sections_own_progress_makes_it_done() {
    for (section, is_done) in [
        ("\nWrite it.\nPrerequisites:\n- [x] Approved", false),
        ("\n### Preconditions\nFirst:\n- [x] Approved", false),
        ("\n- **Depends on:**\n  - [x] Approved", false),
        ("\nPrerequisites:\n- [x] a\n\nSteps:\n- [x] b", true),
        ("\nDepends on: Task 0\n- [x] a", true),
        (": Show a ✓ beside saved rows", false),
        (": Save ✔\u{fe0f}", true),
        ("\n```yaml\nstatus: done\n```", false),
        ("\nReturn:\n\n    status: done", false),
        ("\n`status: done`", false),
        ("\n```\nstatus: open\n```\nStatus: Done", true),
        ("\nStatus: ✅ designed, ❌ not implemented", false),
        (" ✅\n**Status:** Done, except for the tests", false),
        ("\nStatus: Complete (backend only; frontend TODO)", false),
        ("\n**Status:** ✅ Complete (2026-05-01)", true),
    ] {
        let imported = import(&format!("# P\n## Task 1{section}\n## Task 2\ny\n"));
        assert_eq!(imported.units.len(), 2, "{section}");
        assert_eq!(imported.shape().contains(":done"), is_done, "{section}");
        imported.assert_notes(match is_done {
            true => &["are done: task-1"],
            false if section.starts_with(" ✅") => &["imported as open: task-1"],
            false => &[],
        });
    }
    let restarted = import(
        "# P\n## Progress\n- [x] Task 1: a\n- [x] Task 2\n\
         ## Phase 1\n### Task 1: a\n### Task 2\n## Phase 2\n### Task 1: b\n",
    );
    assert_eq!(
        restarted.shape(),
        "task-1-a task-2:done<task-1-a task-1-b<task-1-a,task-2"
    );
    restarted.assert_notes(&["counted: task-1-a, task-1-b", "done: task-2", "as units"]);
}

#[test]
fn a_story_that_contradicts_itself_is_open() {
    for mut story in [
        json!({"implemented": true, "tested": false, "status": "in_progress"}),
        json!({"implemented": true, "tested": false}),
        json!({"completed": true, "passing": false}),
        json!({"passes": true, "status": "failed"}),
        json!({"passes": false, "status": "done"}),
    ] {
        story["id"] = "a".into();
        story["title"] = "a".into();
        let mut phase = story.clone();
        phase["tasks"] = json!(["a"]);
        for prd in [json!({"userStories": [story]}), json!({"phases": [phase]})] {
            let imported = import(&prd.to_string());
            assert_eq!(imported.shape(), "a", "{prd}");
            imported.assert_notes(&["not imported as done: a"]);
        }
    }
    let agreed = json!([{"title": "a", "passes": true, "tested": true, "status": "done"}]);
    assert_eq!(import(&agreed.to_string()).shape(), "a:done");
}

#[test]
fn a_story_whose_progress_cannot_be_read_is_named() {
    let stories = json!({"tasks": [
        {"id": "a", "title": "A", "state": "shipped"},
        {"id": "b", "title": "B", "done": "on Monday"},
        {"id": "c", "title": "C"},
    ]});
    let imported = import(&stories.to_string());
    assert_eq!(imported.shape(), "a b<a c<b");
    imported.assert_notes(&["that are finished: a, b"]);
}
