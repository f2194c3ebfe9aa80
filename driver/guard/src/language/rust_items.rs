//! Finding the tests inside a Rust source file. It takes only enough of the language to tell where
//! an item ends, so it also works on a file that does not compile.

use std::ops::Range;

use base::pattern;

/// The file's code, and its outermost items that exist only for tests.
pub fn split_off_tests(text: &str) -> (String, String) {
    let mut code = String::new();
    let mut tests = String::new();
    let mut at = 0;
    for item in test_items(text) {
        code += &text[at..item.start];
        at = item.end;
        tests += &text[item];
    }
    (code + &text[at..], tests)
}

fn test_items(text: &str) -> Vec<Range<usize>> {
    let for_tests = pattern!(r"^#\[\s*(cfg\s*\(\s*(all\s*\(\s*)?test\b|(\w+::)*(rs)?test\s*[\](])");
    let mut items = Vec::new();
    let mut start = 0;
    let mut depth = 0_usize;
    let mut is_test = false;
    let mut in_inner_attribute = false;
    for (at, mark) in marks(text) {
        match mark {
            b'#' if depth == 0 => {
                is_test |= for_tests.is_match(&text[at..]);
                in_inner_attribute = text[at..].starts_with("#![");
            }
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        let ends_item = match mark {
            b';' => true,
            // As in `use a::{b};`, where the semicolon is the end.
            b'}' => !text[at + 1..].trim_start().starts_with(';'),
            b']' => in_inner_attribute,
            _ => false,
        };
        if depth == 0 && ends_item {
            if is_test {
                items.push(start + inner_docs(&text[start..at])..at + 1);
            }
            start = at + 1;
            is_test = false;
            in_inner_attribute = false;
        }
    }
    items
}

/// The length of the file's own documentation, which comes before its first item.
fn inner_docs(item: &str) -> usize {
    pattern!(r"^(\s*//[^/].*\n)*\s*//!.*")
        .find(item)
        .map_or(0, |docs| docs.end())
}

/// The brackets, semicolons and hashes that are in no comment or literal.
fn marks(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let token = pattern!(
        r##"(?x) //.* | /\* | \b[bc]?r\#*" | "(?s:\\.|[^"\\])*" | '(\\.[^']*|[^'\\])' | [\#;(){}\[\]]"##
    );
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let found = token.find_at(text, at)?;
            at = found.end();
            match found.as_str().as_bytes() {
                [mark] => return Some((found.start(), *mark)),
                b"/*" => at += comment_length(&text[at..]),
                [b'b' | b'c' | b'r', ..] => {
                    let end = format!("\"{}", found.as_str().trim_matches(['b', 'c', 'r', '"']));
                    at += text[at..].find(&end)? + end.len();
                }
                _ => {}
            }
        }
    })
}

/// Block comments nest.
fn comment_length(rest: &str) -> usize {
    let mut depth = 1;
    let end = pattern!(r"/\*|\*/").find_iter(rest).find(|found| {
        depth += if found.as_str() == "/*" { 1 } else { -1 };
        depth == 0
    });
    end.map_or(rest.len(), |end| end.end())
}

#[cfg(test)]
mod tests {
    use super::split_off_tests;

    #[test]
    fn brackets_in_literals_and_comments_end_nothing() {
        let code = "#![allow(unused)]\nfn f<'a>(x: &'a str) -> [u8; 1] { '}'; '\\''; \"#[cfg(test)] }\\\"\"; [0] }";
        let tests = "\n/// Doc.\n#[cfg(test)]\nmod tests { /* } /* } */ } */ const A: &str = r#\"\"}\"#; // }\n }";
        let more = "\n#[cfg(not(test))]\nfn real() {}";
        assert_eq!(
            split_off_tests(&format!("{code}{tests}{more}")),
            (format!("{code}{more}"), tests.to_owned())
        );
    }

    #[test]
    fn every_kind_of_test_item_is_found() {
        let tests = "\n#[cfg(test)] use a::{b};\n#[cfg(all(test, unix))] mod t;\n#[ignore] #[tokio::test] async fn x() {}";
        assert_eq!(
            split_off_tests(&format!("//! The crate.{tests}\n")),
            ("//! The crate.\n".to_owned(), tests.to_owned())
        );
    }

    #[test]
    fn a_torn_file_loses_nothing() {
        for text in [
            "#[cfg(test)] mod t { r#\"",
            "}}} #[test] fn é() { /* ",
            "#[test]",
            "'",
        ] {
            assert_eq!(split_off_tests(text), (text.to_owned(), String::new()));
        }
    }
}
