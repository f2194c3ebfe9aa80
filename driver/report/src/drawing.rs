//! A job's graph as text for Mermaid and Graphviz. Ids and titles are only ever labels.

use std::collections::HashMap;

use base::text;
use checkpoints::job::{Job, Role, Status, Unit};

const LABEL_BYTES: usize = 60;
/// Each status with its fill and its outline. They read on a light and a dark page alike.
const COLOURS: [(Status, &str, &str); 5] = [
    (Status::Todo, "#f1f2f3", "#596069"),
    (Status::InProgress, "#e6edfc", "#2459c4"),
    (Status::Done, "#e3f4e8", "#176e3a"),
    (Status::Blocked, "#fce9e7", "#b3261e"),
    (Status::Dropped, "#ffffff", "#b5b9be"),
];
const INK: &str = "#1b1e23";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Mermaid,
    /// For Graphviz
    Dot,
}

/// The edges of `critical_path` are bold.
pub fn draw(job: &Job, critical_path: &[&str], format: Format) -> String {
    let places: HashMap<&str, usize> = job.units.iter().map(|unit| &*unit.id).zip(0..).collect();
    let steps: HashMap<&str, &str> = critical_path
        .windows(2)
        .map(|pair| (pair[1], pair[0]))
        .collect();
    let units = job.units.iter().enumerate();
    let mut lines: Vec<String> = units.clone().map(|(at, it)| format.node(at, it)).collect();
    for (to, unit) in units {
        for (id, from) in unit
            .depends_on
            .iter()
            .filter_map(|id| places.get_key_value(&**id))
        {
            lines.push(format.edge(*from, to, steps.get(&*unit.id) == Some(id)));
        }
    }
    match format {
        Format::Mermaid => {
            lines.extend(COLOURS.map(|(status, fill, line)| {
                format!("classDef {status} fill:{fill},stroke:{line},color:{INK}")
            }));
            format!("flowchart LR\n{}", text::indent(&lines.join("\n")))
        }
        Format::Dot => {
            let style =
                "rankdir=LR;\nnode [shape=box, style=\"rounded,filled\", fontname=\"sans-serif\"];";
            lines.insert(0, style.into());
            format!("digraph plan {{\n{}\n}}", text::indent(&lines.join("\n")))
        }
    }
}

impl Format {
    fn node(self, place: usize, unit: &Unit) -> String {
        let facts = [
            (unit.role != Role::Implementer).then_some(unit.role.as_str()),
            (unit.status != Status::Todo).then_some(unit.status.as_str()),
        ];
        let facts = Vec::from_iter(facts.into_iter().flatten()).join(", ");
        let facts = facts.replace('_', " ");
        let title = (unit.title != unit.id).then_some(&unit.title);
        let lines: Vec<String> = [Some(&unit.id), title, Some(&facts)]
            .into_iter()
            .flatten()
            .filter(|line| !line.is_empty())
            .map(|line| self.escaped(&text::cell(line, LABEL_BYTES)))
            .collect();
        match self {
            Self::Mermaid => format!("u{place}[\"{}\"]:::{}", lines.join("<br>"), unit.status),
            Self::Dot => {
                let (_, fill, line) = COLOURS
                    .iter()
                    .find(|it| it.0 == unit.status)
                    .unwrap_or(&COLOURS[0]);
                format!(
                    "u{place} [label=\"{}\", fillcolor=\"{fill}\", color=\"{line}\"];",
                    lines.join("\\n")
                )
            }
        }
    }

    fn edge(self, from: usize, to: usize, is_critical: bool) -> String {
        match (self, is_critical) {
            (Self::Mermaid, true) => format!("u{from} ==> u{to}"),
            (Self::Mermaid, false) => format!("u{from} --> u{to}"),
            (Self::Dot, true) => format!("u{from} -> u{to} [penwidth=2.5];"),
            (Self::Dot, false) => format!("u{from} -> u{to};"),
        }
    }

    fn escaped(self, line: &str) -> String {
        match self {
            Self::Dot => line
                .replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('&', "&amp;"),
            // Mermaid reads labels as HTML and Markdown, and has its own form of entity.
            Self::Mermaid => (line.char_indices())
                .map(|(at, c)| {
                    let is_plain = !c.is_ascii_punctuation() || (at > 0 && "-,/'?".contains(c));
                    if is_plain {
                        c.to_string()
                    } else {
                        format!("#{};", u32::from(c))
                    }
                })
                .collect(),
        }
    }
}
