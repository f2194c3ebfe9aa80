//! Documents that real writers made, whole and damaged.

use std::fs;

use serde_json::json;
use test_support::project_root;

use super::{driver, passed, ran, serve, text};
use crate::harness::{Repo, unit};
use crate::mcp::rig::Project;

pub fn fixture(kind: &str) -> Vec<u8> {
    fs::read(project_root().join(format!("tests/black_box/toolbox/fixtures/spec.{kind}"))).unwrap()
}

#[test]
fn each_kind_is_told_by_its_content() {
    let project = Project::new();
    for (kind, expected) in [
        (
            "html",
            "Invoice export\nZoë needs totals in € & $.\nRound half up\n",
        ),
        (
            "docx",
            "Invoice export\nZoë needs totals in € & $.\n• Round half up\nField\tType\ntotal\tdecimal\n",
        ),
        (
            "xlsx",
            "## Tasks\nTask\tDue\tHours\nExport totals\t2026-03-01\t1.5\nRound\n## Notes\nZoë needs totals in € & $.\n\
             Tasks: left out (unmapped-text): 1 formulas with no stored result\n",
        ),
        (
            "pdf",
            "## page 1\nInvoice export\nZoë needs totals in € & $.\n## page 2\nRound half up\n## page 3\n\
             page 3: left out (unread-page): no text was found; the page may be a scan or a drawing\n",
        ),
    ] {
        project.write("misnamed.txt", fixture(kind));
        assert_eq!(
            passed(&mut driver(&project, &["document", "text", "misnamed.txt"])),
            expected
        );
    }
}

#[test]
fn damaged_and_enormous_files_give_errors() {
    let project = Project::new();
    let read = || ran(&mut driver(&project, &["document", "list", "file"]));
    for whole in ["docx", "xlsx", "pdf"].map(fixture) {
        for step in 1..6 {
            let at = whole.len() * step / 6;
            project.write("file", &whole[..at]);
            let (code, reply) = read();
            assert!(
                code == 2 && reply.starts_with("error: file cannot be read: "),
                "{reply}"
            );
            // Damage in the middle may spare all the text, or only some pages.
            project.write(
                "file",
                [&whole[..at], &[0xff; 64], &whole[at + 64..]].concat(),
            );
            assert!(matches!(read().0, 0 | 2));
        }
    }
    fs::File::create(project.root().join("file"))
        .unwrap()
        .set_len(1 << 40)
        .unwrap();
    assert!(read().1.contains("larger than the limit"));
}

#[test]
fn a_session_pages_through_documents_inside_its_project() {
    let project = Project::new();
    project.write("docs/plan.xlsx", fixture("xlsx"));
    fs::write(project.home().join("private.txt"), "private").unwrap();
    std::os::unix::fs::symlink(
        project.home().join("private.txt"),
        project.root().join("link"),
    )
    .unwrap();
    let mut client = serve(&project, "documents");
    let mut call = |tool: &str, arguments| text(&mut client, tool, &arguments);

    let manifest = call("document_list", json!({}));
    assert!(
        manifest.starts_with("docs/plan.xlsx (xlsx) part 0 \"Tasks\": 3 rows\n  row 0: Task\tDue"),
        "{manifest}"
    );
    assert_eq!(
        call("bantamkit_read", json!({"path": "docs/plan.xlsx"})),
        manifest
    );
    assert_eq!(
        call("document_read", json!({"offset": 1, "limit": 1})),
        "docs/plan.xlsx \"Tasks\" rows 1-1 of 3\n1\tExport totals\t2026-03-01\t1.5\nmore rows follow: offset=2"
    );
    let again = call(
        "bantamkit_read",
        json!({"path": "docs/plan.xlsx", "part": 0, "offset": 1, "limit": 1}),
    );
    assert!(
        again.starts_with("[file-graph]") && again.lines().count() == 1,
        "{again}"
    );
    assert!(call("document_read", json!({"part": "Nope"})).ends_with("\"Tasks\", \"Notes\""));
    for outside in ["link", "../home/private.txt"] {
        assert!(
            call("document_read", json!({"document": outside})).contains("outside the project")
        );
    }
    assert_eq!(
        call("file_graph", json!({})),
        "docs/plan.xlsx — 3 read(s) via bantamkit_read, unchanged"
    );
}

#[test]
fn each_kind_is_a_specification_for_a_planner() {
    let repo = Repo::new();
    repo.agent(&format!(
        "say '{}'",
        json!({"units": [unit("a", &[])]})
            .to_string()
            .replace('\'', "")
    ));
    let new = |job: &str| repo.driver(&["new", "--from", "spec", "-o", job]);
    fs::write(repo.root.join("spec"), &fixture("docx")[..900]).unwrap();
    new("job.json").exits(2).says("spec cannot be read");
    repo.write("spec", "<html><body><img src=scan.png></body></html>");
    new("job.json").exits(2).says("spec has no text");
    assert!(repo.sessions().is_empty());

    for (number, kind) in (1..).zip(["html", "docx", "xlsx", "pdf"]) {
        fs::write(repo.root.join("spec"), fixture(kind)).unwrap();
        let said = new(&format!("{kind}.json")).exits(0).stderr;
        let prompt = repo.prompt("plan", number);
        assert!(prompt.contains("Zoë needs totals in € & $."), "{prompt}");
        assert_eq!(said.contains("page 3: left out"), kind == "pdf", "{said}");
    }
    assert!(
        repo.read("pdf.json")
            .contains(r#""goal": "Invoice export""#)
    );
}
