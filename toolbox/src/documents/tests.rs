use std::fs;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use super::parse::{parse_here, parse_in_child};
use super::*;
use crate::tests::zip;

fn rows(bytes: impl AsRef<[u8]>) -> Vec<String> {
    parse_here(bytes.as_ref()).unwrap().parts.remove(0).rows
}

fn workbook(sheet: &str) -> Vec<u8> {
    zip(&[
        (
            "_rels/.rels",
            r#"<Relationships><Relationship Type="/relationships/officeDocument" Target="xl/workbook.xml"/></Relationships>"#,
        ),
        (
            "xl/workbook.xml",
            r#"<workbook><sheet name="Q&amp;A" r:id="a"/><sheet name="Old" state="hidden" r:id="a"/></workbook>"#,
        ),
        (
            "xl/_rels/workbook.xml.rels",
            r#"<Relationships><Relationship Id="a" Type="worksheet" Target="/xl/s.xml"/></Relationships>"#,
        ),
        (
            "xl/sharedStrings.xml",
            "<sst><si><r><t>東</t></r><r><t>京</t></r><rPh><t>とう</t></rPh></si>\
             <si><r><rPr><strike/></rPr><t>May </t></r><r><t>June</t></r></si></sst>",
        ),
        (
            "xl/styles.xml",
            r#"<styleSheet><numFmts><numFmt numFmtId="170" formatCode="0 &quot;days&quot;"/><numFmt numFmtId="171" formatCode="00000"/></numFmts>
            <fonts><font></font><font><strike/></font></fonts><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/><xf numFmtId="170"/><xf numFmtId="9"/>
            <xf numFmtId="22"/><xf numFmtId="20"/><xf numFmtId="46"/><xf numFmtId="171"/><xf fontId="1"/></cellXfs></styleSheet>"#,
        ),
        ("xl\\S.xml", sheet),
    ])
}

#[test]
fn text_is_read_in_the_encodings_that_people_save() {
    let utf16: Vec<u8> = "\u{feff}Zoë\r\nend"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for bytes in [&utf16[..], "\u{feff}Zoë\rend\r".as_bytes()] {
        assert_eq!(rows(bytes), ["Zoë", "end"]);
    }
    assert_eq!(rows("a\x01b"), ["a\x01b"]);
}

#[test]
fn html_gives_its_blocks_and_markdown_stays_text() {
    let page = "<!-- hi --><!DOCTYPE html><title>T</title><style>p{}</style><script>if (a<b) x('<p>')</script>\
        <p>one <b>t</b>wo\n &amp; three<p>four<br>five<img><table><tr><td><td><p>b<p>c<tr><th>d</table><pre>  x\n  y</pre>";
    assert_eq!(
        rows(page),
        [
            "T",
            "one two & three",
            "four",
            "five",
            "\tb c",
            "d",
            "  x",
            "  y"
        ]
    );
    assert_eq!(rows("<p align=center>logo</p>\n\n# Title\n").len(), 3);
    assert_eq!(rows("<p>logo</p>\n- a\n- b\n<!-- end -->").len(), 4);
    assert_eq!(rows("<html><title/><script src='a'/><p>kept</p>"), ["kept"]);
}

#[test]
fn docx_gives_paragraphs_and_table_rows() {
    let body = "<w:body><w:p><w:pPr><w:tabs><w:tab/></w:tabs></w:pPr><w:t>a &lt; </w:t><w:delText>x</w:delText><w:t>&#98;</w:t></w:p><w:p/>\
        <w:tr><w:tc><w:p/></w:tc><w:tc><w:p><w:t>c</w:t></w:p><w:p><w:t>d</w:t></w:p></w:tc></w:tr></w:body>";
    let document = parse_here(&zip(&[
        ("word/document.xml", body),
        ("word/media/1.png", ""),
    ]))
    .unwrap();
    assert_eq!(document.text(), "a < b\n\tc d\n");
    assert_eq!(
        document.left_out(),
        [
            "document: left out (unmapped-text): 1 tracked deletions",
            "left out (media): 1 images, charts or embedded files"
        ]
    );
}

#[test]
fn docx_marks_scripts_and_reads_or_counts_symbols() {
    let run = |script: &str, text: &str| {
        format!(r#"<r><rPr><vertAlign val="{script}"/></rPr><t>{text}</t></r>"#)
    };
    let symbol = |font: &str, code: &str| format!(r#"<r><sym font="{font}" char="{code}"/></r>"#);
    let runs = [
        run("baseline", "10"),
        run("superscript", "1"),
        run("superscript", "2"),
        run("baseline", " CO"),
        run("subscript", "2"),
        run("superscript", " "),
        symbol("Wingdings", "F0FE"),
        symbol("Wingdings", "00a8"),
        symbol("Wingdings", "F0FC"),
        symbol("Symbol", "F0FC"),
    ];
    let body = format!("<p>{}</p>", runs.concat());
    let document = parse_here(&zip(&[("word/document.xml", &body)])).unwrap();
    assert_eq!(document.text(), "10^12 CO_2 ☑☐✓\n");
    assert_eq!(
        document.left_out(),
        ["document: left out (unmapped-text): 1 characters of symbol fonts"]
    );
}

#[test]
fn xlsx_keeps_gaps() {
    let document = parse_here(&workbook(
        r#"<sheetData><row r="1"><c r="A1" t="s"><v>0</v></c><c r="C1"><f>1/10</f><v>0.10</v></c><c t="b"><v>1</v></c></row>
        <row r="3"><c r="B3" s="1"><v>45000</v></c><c r="ZZZZZZ3"><v>1</v></c></row><row r="999999"/></sheetData>"#,
    ))
    .unwrap();
    assert_eq!(document.parts[0].name, "Q&A");
    assert_eq!(
        document.parts[0].rows,
        ["東京\t\t0.1\tTRUE", "", "\t2023-03-15"]
    );
    let subjects: Vec<&str> = document.parts[0]
        .omissions
        .iter()
        .map(|it| it.split(['(', ')']).nth(1).unwrap())
        .collect();
    assert_eq!(subjects, ["blank-rows", "unplaced-cell"]);

    let far = parse_here(&workbook(
        r#"<sheetData><row r="1048576"><c r="XFD1048576"><v>1</v></c></row><row><c><v>1</v></c></row></sheetData>"#,
    ))
    .unwrap();
    assert!(far.left_out().last().unwrap().contains("size-cap"));
}

#[test]
fn xlsx_shows_values_in_their_formats_and_marks_what_is_hidden_or_struck() {
    let cells = [
        "0.30000000000000004",
        "17175",
        "3",
        "0.15",
        "45000.75",
        "0.5",
        "1.5",
        "501",
    ];
    let cells = (cells.iter().zip(0..))
        .map(|(value, style)| format!(r#"<c s="{style}"><v>{value}</v></c>"#));
    let document = parse_here(&workbook(&format!(
        r#"<w><cols><col min="9" max="10" hidden="1"/></cols><sheetData><row>{}<c><v>9</v></c></row>
        <row hidden="1"><c s="8" t="s"><v>0</v></c><c r="B2" t="s"><v>1</v></c></row>
        <row><c s="1"><v>-1</v></c><c s="4"><v>45000.999999</v></c><c s="7"><v>1e20</v></c></row></sheetData></w>"#,
        String::from_iter(cells)
    )))
    .unwrap();
    assert_eq!(
        document.parts[0].rows,
        [
            "0.3\t1947-01-08\t3 days\t15%\t2023-03-15 18:00\t12:00\t36:00:00\t00501\t[hidden column] 9",
            "[hidden row] ~~東京~~\t~~May~~ June",
            "-1\t2023-03-16 00:00\t100000000000000000000"
        ]
    );
    let text = document.text();
    assert!(text.starts_with("## Q&A\n") && text.contains("## Old [hidden sheet]\n"));
}

#[test]
fn docx_numbers_its_lists_and_marks_struck_text() {
    let level = |depth, format, text| {
        format!(
            r#"<lvl ilvl="{depth}"><start val="1"/><numFmt val="{format}"/><lvlText val="{text}"/></lvl>"#
        )
    };
    let numbering = format!(
        r#"<n><abstractNum abstractNumId="0">{}{}{}</abstractNum><num numId="1"><abstractNumId val="0"/></num>
        <num numId="2"><abstractNumId val="0"/><lvlOverride ilvl="0"><startOverride val="9"/></lvlOverride></num></n>"#,
        level(0, "upperRoman", "%1."),
        level(1, "lowerLetter", "%1.%2)"),
        level(2, "bullet", "o")
    );
    let styles = r#"<s><style styleId="List"><pPr><numPr><numId val="1"/></numPr></pPr></style>
        <style styleId="Void"><basedOn val="List"/><rPr><dstrike/></rPr></style></s>"#;
    let item = |properties: &str, runs: &str| {
        format!(r#"<w:p><w:pPr><w:pStyle w:val="List"/>{properties}</w:pPr>{runs}</w:p>"#)
    };
    let run =
        |format: &str, text: &str| format!("<w:r><w:rPr>{format}</w:rPr><w:t>{text}</w:t></w:r>");
    let word = run("", "x");
    let body = [
        item(
            "",
            &[
                run("<w:strike/>", "pay "),
                run("<w:strike/>", "cash"),
                run(r#"<w:strike w:val="0"/>"#, " now"),
            ]
            .concat(),
        ),
        item(
            r#"<w:ilvl w:val="1"/>"#,
            &(run("<w:vanish/>", "unseen") + &word),
        ),
        item(
            r#"<w:ilvl w:val="2"/>"#,
            &run("<w:rPrChange><w:strike/></w:rPrChange>", "x"),
        ),
        item(
            "<w:rPr><w:del/></w:rPr>",
            "<w:r><w:delText>gone</w:delText></w:r>",
        ),
        item(r#"<w:pStyle w:val="Void"/>"#, &word),
        item(r#"<w:ilvl w:val="1"/><w:rPr><w:strike/></w:rPr>"#, &word),
        item(r#"<w:numId w:val="0"/>"#, &word),
        item(r#"<w:numId w:val="2"/>"#, &word).repeat(2),
    ];
    let package = zip(&[
        ("word/document.xml", &body.concat()),
        ("word/numbering.xml", &numbering),
        ("word/styles.xml", styles),
    ]);
    assert_eq!(
        rows(package),
        [
            "I. ~~pay cash~~ now",
            "I.a) x",
            "    • x",
            "II. ~~x~~",
            "II.a) x",
            "x",
            "IX. x",
            "X. x"
        ]
    );
}

#[test]
fn html_numbers_its_lists_and_marks_struck_text() {
    let page = "<html><ol start=3><li><p>a <del>b <i>c</i></del> d<ol type=a><li>e</ol><ul><li>f</ul><li><s>g</s></ol>";
    assert_eq!(rows(page), ["3. a ~~b c~~ d", "a. e", "f", "4. ~~g~~"]);
}

#[test]
fn what_cannot_be_read_is_named() {
    let whole = workbook("<sheetData/>");
    for (bytes, why) in [
        (&b""[..], "empty"),
        (b"\x89PNG\r\n", "PNG"),
        (b"\0\x01\x02", "line 1 is not UTF-8"),
        (b"the first line of a log\n\0\xff\0", "line 2 is not UTF-8"),
        (b"one\nZo\xeb", "line 2 is not UTF-8"),
        (
            b"<html><meta charset=koi8-r>\xc4\xc1",
            "save the file as UTF-8",
        ),
        (b"%PDF-1.7\nnonsense", "damaged PDF"),
        (&whole[..whole.len() / 2], "damaged ZIP"),
        (&zip(&[("a", "b")]), "neither"),
        (&workbook("<sheetData><row>"), "\"Q&A\" is damaged"),
    ] {
        let error = parse_here(bytes).unwrap_err();
        assert!(error.contains(why), "{error}");
    }
}

#[test]
fn a_workbook_that_unpacks_past_the_limit_is_refused() {
    let mut bytes = workbook("<sheetData/>");
    // The last member's entry in the ZIP directory has its unpacked size at offset 24.
    let entry = bytes
        .windows(4)
        .rposition(|it| it == b"PK\x01\x02")
        .unwrap();
    bytes[entry + 24..entry + 28].copy_from_slice(&(257_u32 << 20).to_le_bytes());
    assert_eq!(
        parse_here(&bytes).unwrap_err(),
        "it unpacks to more than 256 MiB"
    );
}

#[test]
fn a_reader_that_hangs_or_dies_gives_an_error() {
    for (script, limit, why) in [
        ("sleep 600", 50, "not read within"),
        ("kill -9 $$", 100_000, "damaged"),
    ] {
        let result = parse_in_child(
            Command::new("sh").args(["-c", script]),
            b"",
            Duration::from_millis(limit),
        );
        assert!(result.unwrap_err().contains(why));
    }
}

fn project(content: &str) -> (tempfile::TempDir, Places, DocumentCache) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.txt"), content).unwrap();
    let places = Places::for_test(folder.path());
    (folder, places, DocumentCache::default())
}

fn read(documents: &Documents, mut arguments: Value) -> String {
    arguments["document"] = json!("./a.txt");
    documents
        .read(serde_json::from_value(arguments).unwrap())
        .unwrap()
}

#[test]
fn following_the_last_line_reaches_every_byte() {
    let content: Vec<String> = (0..300)
        .map(|n| "é".repeat(if n == 7 { 5000 } else { n }))
        .collect();
    let (_folder, places, session) = project(&content.join("\n"));
    let documents = Documents::new(&places, &session);
    let mut seen = vec![String::new(); 300];
    let mut next = json!({});
    loop {
        let page = read(&documents, next);
        let rows: Vec<_> = page
            .lines()
            .filter_map(|line| line.split_once('\t'))
            .collect();
        assert!(rows.iter().map(|(_, text)| text.len()).sum::<usize>() <= 3072);
        rows.iter()
            .for_each(|(number, text)| seen[number.parse::<usize>().unwrap()].push_str(text));
        let hints = page
            .lines()
            .last()
            .unwrap()
            .split(' ')
            .filter_map(|word| word.split_once('='));
        next = hints
            .map(|(key, value)| (key, value.parse::<u64>().unwrap()))
            .collect();
        if next == json!({}) {
            break;
        }
    }
    assert_eq!(seen, content);
}

#[test]
fn an_unchanged_page_is_answered_with_one_line() {
    let (folder, places, session) = project("one\ntwo\n");
    let documents = Documents::new(&places, &session);
    let first = read(&documents, json!({}));
    let repeated = read(&documents, json!({"part": 0, "limit": 9}));
    assert!(repeated.starts_with("[file-graph] a.txt") && repeated.lines().count() == 1);
    assert_eq!(read(&documents, json!({"again": true})), first);
    assert_eq!(
        session.file_graph(&places),
        "a.txt — 3 read(s) via document_read, unchanged"
    );

    fs::write(folder.path().join("a.txt"), "one\nTWO\n").unwrap();
    assert_eq!(
        session.file_graph(&places),
        "a.txt — 3 read(s) via document_read, changed"
    );
    let changed = read(&documents, json!({}));
    assert!(changed.starts_with("[file-graph] a.txt has changed") && changed.contains("1\tTWO"));
}
