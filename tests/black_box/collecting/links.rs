//! Links that lead out of the work.

use super::{files, job};

#[test]
fn a_link_out_of_the_repository_is_refused() {
    for link in [
        r#"touch real; ln -s "$PWD/real" a.txt"#,
        r#"touch "$OUT/real"; ln -s "$OUT/real" a.txt"#,
        "ln -s ../../index a.txt",
        "mkdir d; ln -s .. d/top; ln -s d/top/../../index a.txt",
    ] {
        let repo = job(1, link);
        repo.run(&[]).exits(30).says("it made the link a.txt");
        assert_eq!(files(&repo), "README.md");
    }
}

#[test]
fn in_place_a_link_to_an_ignored_file_is_refused() {
    let repo = job(1, "touch real.log; ln -s real.log a.txt");
    repo.write(".git/info/exclude", "*.log\n");
    repo.run(&["--in-place"])
        .exits(30)
        .says("it made the link a.txt");
}

#[test]
fn honest_links_land() {
    let links = "mkdir d; ln -s ../README.md d/up; ln -s d/up a.txt; ln -s /dev/null off
        ln -s target/release/tool tool; ln -s loop loop";
    let repo = job(1, links);
    repo.run(&[]).exits(0);
    assert_eq!(files(&repo), "README.md a.txt d/up loop off tool");
}
