//! YAML 1.2, with anchors and `<<` merges.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle};

use super::tree::{Content, Node, guess_type};
use super::{MAX_BYTES, MAX_DEPTH, MAX_VALUES};
use crate::problem::RawProblem;

const QUOTE_IT: &str = "put the value in quotes";

pub(super) fn parse(text: &str) -> Result<Node, RawProblem> {
    let offset_of = |marker: &Marker| {
        let by_character = || text.char_indices().nth(marker.index()).map(|(at, _)| at);
        marker
            .byte_offset()
            .or_else(by_character)
            .unwrap_or(text.len())
    };
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            let fix =
                "use plain spaces to indent and after a colon, and quote text that holds \": \" or starts with punctuation";
            let message = format!("not valid YAML: {}", error.info());
RawProblem::syntax(offset_of(error.marker()), message, fix)
})?;
        let offset = offset_of(&span.start);
        // YAML reads the `!` in `verify: ! make test` as a tag, which would silently invert the
        // check.
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
            let offset = span.tag_start().map_or(offset, |start| offset_of(&start));
            let message = "YAML reads a leading \"!\" as a tag";
            return Err(RawProblem::syntax(offset, message, QUOTE_IT));
        }
        builder.take(event, offset)?;
    }
    builder.root.ok_or_else(super::empty)
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    root: Option<Node>,
    values: usize,
    bytes: usize,
}

/// A sequence or mapping that has not ended yet. A mapping's keys and values alternate.
struct Open {
    offset: usize,
    anchor: usize,
    children: Vec<Node>,
}

impl Builder {
    fn take(&mut self, event: Event<'_>, offset: usize) -> Result<(), RawProblem> {
        match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                let is_text = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let content = match style {
                    ScalarStyle::Plain { .. } if !is_text => Content::Unquoted(value.into_owned()),
                    _ => Content::Scalar(value.into()),
                };
                self.count(1, 0, offset)?;
                self.add(Node { offset, content }, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let fault = || {
                    RawProblem::syntax(offset, "this alias is inside its own anchor", "remove it")
                };
                let node = self.anchors.get(&anchor_id).ok_or_else(fault)?.clone();
                self.count_copy(&node, self.open.len(), offset)?;
                self.add(Node { offset, ..node }, 0)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                if self.open.len() == MAX_DEPTH {
                    return Err(super::too_deep(offset));
                }
                self.open.push(Open {
                    offset,
                    anchor: anchor_id,
                    children: Vec::new(),
                });
                self.count(1, 0, offset)
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some(open) = self.open.pop() else {
                    return Ok(());
                };
                let content = match event {
                    Event::MappingEnd { .. } => mapping(open.children)?,
                    _ => Content::Array(open.children),
                };
                let offset = open.offset;
                self.add(Node { offset, content }, open.anchor)
            }
            _ => Ok(()),
        }
    }

    fn add(&mut self, node: Node, anchor: usize) -> Result<(), RawProblem> {
        if anchor != 0 {
            self.count_copy(&node, 0, node.offset)?;
            self.anchors.insert(anchor, node.clone());
        }
        let is_nothing =
            matches!(&node.content, Content::Unquoted(text) if guess_type(text).is_null());
        match self.open.last_mut() {
            Some(parent) => parent.children.push(node),
            None if is_nothing => {}
            None if self.root.is_none() => self.root = Some(node),
            None => {
                let message = "the file holds a second YAML document";
                let fix = "give each a file of its own";
                return Err(RawProblem::syntax(node.offset, message, fix));
            }
        }
        Ok(())
    }

    /// Counts a copy against the limits, since a few lines of aliases can expand to gigabytes.
    fn count_copy(&mut self, node: &Node, depth: usize, offset: usize) -> Result<(), RawProblem> {
        match &node.content {
            Content::Scalar(value) => self.count(1, value.as_str().map_or(0, str::len), offset),
            Content::Unquoted(text) => self.count(1, text.len(), offset),
            _ if depth == MAX_DEPTH => Err(super::too_deep(offset)),
            Content::Array(items) => {
                self.count(1, 0, offset)?;
                items
                    .iter()
                    .try_for_each(|item| self.count_copy(item, depth + 1, offset))
            }
            Content::Object(entries) => {
                self.count(1, entries.iter().map(|(key, _)| key.len()).sum(), offset)?;
                (entries.iter()).try_for_each(|(_, node)| self.count_copy(node, depth + 1, offset))
            }
        }
    }

    fn count(&mut self, values: usize, bytes: usize, offset: usize) -> Result<(), RawProblem> {
        self.values += values;
        self.bytes += bytes;
        if self.values > MAX_VALUES || self.bytes > MAX_BYTES {
            return Err(super::too_many_values(offset));
        }
        Ok(())
    }
}

fn mapping(children: Vec<Node>) -> Result<Content, RawProblem> {
    let mut entries = Vec::new();
    let mut merged = Vec::new();
    let mut children = children.into_iter();
    while let Some((key, value)) = children.next().zip(children.next()) {
        let offset = key.offset;
        match key.content {
            Content::Unquoted(key) if key == "<<" => match value.content {
                Content::Array(sources) => merged.extend(sources),
                _ => merged.push(value),
            },
            Content::Unquoted(key) | Content::Scalar(Value::String(key)) => {
                entries.push((key, Node { offset, ..value }));
            }
            _ => return Err(RawProblem::syntax(offset, "a key must be text", QUOTE_IT)),
        }
    }
    if merged.is_empty() {
        return Ok(Content::Object(entries));
    }
    let mut keys: HashSet<_> = entries.iter().map(|(key, _)| key.clone()).collect();
    for Node { offset, content } in merged {
        let Content::Object(mut inherited) = content else {
            let fix = "give it the alias of a mapping";
            return Err(RawProblem::syntax(
                offset,
                "\"<<\" merges mappings only",
                fix,
            ));
        };
        inherited.retain(|(key, _)| keys.insert(key.clone()));
        entries.extend(inherited);
    }
    Ok(Content::Object(entries))
}
