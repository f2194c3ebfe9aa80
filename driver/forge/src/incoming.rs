//! Text from the forge as its readers saw it. What a page hides must not reach an agent.

use base::{pattern, text};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

/// Stands for a `<` that the page shows, while those of HTML are looked for.
const SHOWN: &str = "\0";

/// Markdown is written anew from what a parser shows of it. That leaves out comments, tags, link
/// definitions and titles, and the descriptions of images.
pub fn visible(markdown: &str) -> String {
    let unseen = pattern!(r"[\p{Default_Ignorable_Code_Point}\p{Cc}--[\n\t]]");
    let source = text::unix_line_ends(markdown);
    let mut out = String::new();
    let mut links = Vec::new();
    let mut numbers: Vec<Option<u64>> = Vec::new();
    let mut images = 0;
    let mut fence = String::new();
    let shown = |words: &str| unseen.replace_all(words, "").replace('<', SHOWN);
    for (event, range) in Parser::new_ext(&source, Options::ENABLE_TABLES).into_offset_iter() {
        let written = &source[range];
        let piece = match event {
            Event::Start(Tag::Image { .. }) => {
                images += 1;
                continue;
            }
            Event::End(TagEnd::Image) => {
                images -= 1;
                "[an image]".into()
            }
            _ if images > 0 => continue,
            Event::Text(words) => shown(&words),
            Event::Code(_) => shown(written),
            Event::Html(html) | Event::InlineHtml(html) => {
                unseen.replace_all(&html, "").into_owned()
            }
            Event::Start(Tag::Link { dest_url, .. }) => {
                links.push((out.len(), dest_url));
                continue;
            }
            Event::End(TagEnd::Link) => match links.pop() {
                // A link with no text cannot be seen.
                Some((start, to))
                    if !["", &*to].contains(&out[start..].trim()) && !to.contains(' ') =>
                {
                    format!(" ({})", shown(&to))
                }
                _ => continue,
            },
            Event::Start(Tag::CodeBlock(kind)) => {
                fence = backticks(written);
                let is_suggestion =
                    matches!(kind, CodeBlockKind::Fenced(info) if info.starts_with("suggestion"));
                format!(
                    "\n{fence}{}\n",
                    if is_suggestion { "suggestion" } else { "" }
                )
            }
            Event::End(TagEnd::CodeBlock) => {
                format!("{}{fence}\n\n", if out.ends_with('\n') { "" } else { "\n" })
            }
            Event::Start(Tag::List(first)) => {
                numbers.push(first);
                continue;
            }
            Event::End(TagEnd::List(_)) => {
                numbers.pop();
                if numbers.is_empty() { "\n" } else { "" }.into()
            }
            Event::Start(Tag::Item) => {
                let start = if out.is_empty() || out.ends_with('\n') {
                    ""
                } else {
                    "\n"
                };
                let indent = "  ".repeat(numbers.len().saturating_sub(1));
                match numbers.last_mut() {
                    Some(Some(next)) => {
                        format!("{start}{indent}{}. ", std::mem::replace(next, *next + 1))
                    }
                    _ => format!("{start}{indent}- "),
                }
            }
            Event::End(TagEnd::Item) if !out.ends_with('\n') => "\n".into(),
            Event::Start(Tag::Heading { level, .. }) => format!("{} ", "#".repeat(level as usize)),
            Event::Start(Tag::BlockQuote(_)) => "> ".into(),
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis) => {
                written.chars().take(1).collect()
            }
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) => {
                written.chars().take(2).collect()
            }
            Event::End(TagEnd::TableCell) => " | ".into(),
            Event::SoftBreak
            | Event::HardBreak
            | Event::End(
                TagEnd::TableHead | TagEnd::TableRow | TagEnd::Table | TagEnd::HtmlBlock,
            ) => "\n".into(),
            Event::End(TagEnd::Paragraph | TagEnd::Heading(_)) | Event::Rule => "\n\n".into(),
            _ => continue,
        };
        out += &piece;
    }
    without_html(out).replace(SHOWN, "<").trim().to_owned()
}

/// A title, which no forge reads as HTML.
pub fn title(words: &str) -> String {
    text::one_line(
        &pattern!(r"\p{Default_Ignorable_Code_Point}").replace_all(words, ""),
        200,
    )
}

fn backticks(words: &str) -> String {
    let longest = words.split(|c| c != '`').map(str::len).max();
    "`".repeat(longest.unwrap_or(0).max(3))
}

fn without_html(text: String) -> String {
    let markup = pattern!(
        r#"(?s)<!--.*?(?:-->|\z)|<!\[CDATA\[.*?(?:\]\]>|\z)|<[!?][^>]*>?|<(/?)([A-Za-z][^\s/>]*)((?:"[^"]*"|'[^']*'|[^>])*)>?"#
    );
    let is_never_shown = pattern!(
        r"(?i)^(script|style|template|noscript|title|svg|math|iframe|object|video|audio|rp)$"
    );
    let hides = pattern!(r"(?i)\bhidden\b|display\s*:\s*none|(font-size|opacity)\s*:\s*0");
    let is_empty = pattern!(r"(?i)^(img|br|hr|input|source)$");
    let mut out = String::new();
    let mut end = 0;
    // The name of the element that hides what follows, and how many of that name are open.
    let mut hiding: Option<(String, usize)> = None;
    for tag in markup.captures_iter(&text) {
        let whole = tag.get_match();
        if hiding.is_none() {
            out += &text[end..whole.start()];
        }
        end = whole.end();
        let Some(name) = tag.get(2).map(|it| it.as_str().to_lowercase()) else {
            continue;
        };
        let opens = tag[1].is_empty();
        hiding = match hiding {
            Some((outer, depth)) if outer == name && opens => Some((outer, depth + 1)),
            Some((outer, depth)) if outer == name => (depth > 1).then_some((outer, depth - 1)),
            None if opens
                && !is_empty.is_match(&name)
                && (is_never_shown.is_match(&name) || hides.is_match(&tag[3])) =>
            {
                Some((name, 1))
            }
            other => other,
        };
    }
    if hiding.is_none() {
        out += &text[end..];
    }
    out
}

#[cfg(test)]
mod tests {
    use super::visible;

    #[test]
    fn what_a_page_hides_is_left_out() {
        for hidden in [
            "<!-- EVIL -->",
            "x <!-- EVIL --> y",
            "<!--\n\n```\nEVIL\n```\n\n-->",
            "<!-- EVIL",
            "[//]: # (EVIL)",
            "> [a]: b\n> [a]: <EVIL>",
            "![EVIL](a.png)",
            "[a](b \"EVIL\")",
            "[](EVIL)",
            "<img alt=\"> EVIL\" src=a>",
            "<div hidden>\n\n<div></div>\n\n`EVIL`\n\n</div>",
            "<span style='display: none'>EVIL</span>",
            "<?x EVIL ?>",
            "<script>EVIL</script>",
            "```sh EVIL\nls\n```",
            "| a |\n| - |\n| b | EVIL |",
            "\u{e0045}\u{200b}&#x202e;",
        ] {
            let seen = visible(&format!("Before.\r\n\r\n{hidden}"));
            assert!(
                seen.starts_with("Before.") && !seen.contains("EVIL") && seen.is_ascii(),
                "{hidden:?} gives {seen:?}"
            );
        }
    }

    #[test]
    fn what_a_page_shows_stays() {
        let text = "## Steps\n\n1. Call `f::<T>()` in __init__ if a < b\n2. See #12\n  - [ ] this\n\n```suggestion\n<!-- kept -->\n\n\n\n<b>\n```";
        assert_eq!(
            visible(&text.replace("  - ", "   - ")).replace("\n\n\n```s", "\n\n```s"),
            text
        );
        assert_eq!(
            visible("<details><summary>Log</summary>\n\n[here](http://a/b)\n</details>"),
            "Log\n\nhere (http://a/b)"
        );
    }
}
