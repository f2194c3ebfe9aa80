//! When things happened, and where that puts them on the page.

use std::collections::{HashMap, HashSet};

use checkpoints::job::Job;
use serde::Serialize;

use super::model::{SpanKind, TimeSpan, Timeline};

/// With more units than this, rows are shared.
const MOST_NAMED_ROWS: usize = 30;
/// In percent. In a shared row, a bar that starts so soon after another is drawn as a part of that one.
const NARROWEST_BAR: f64 = 0.4;
const TICKS: u64 = 4;
const SHORTEST_PAUSE_MS: u64 = 60_000;

impl Timeline {
    pub fn of(job: &Job, mut spans: Vec<TimeSpan>) -> Self {
        spans.sort_by_key(|span| span.from_ms);
        let mut ends = last_ends(&spans);
        let needs: HashMap<&str, &[String]> =
            (job.units.iter().map(|unit| (&*unit.id, &*unit.depends_on))).collect();
        let mut critical_path = Vec::new();
        let mut candidates: Vec<&String> = job.units.iter().map(|unit| &unit.id).collect();
        while let Some((_, last)) = candidates
            .iter()
            .filter_map(|&id| Some((*ends.get(&**id)?, id)))
            .max()
        {
            ends.remove(&**last);
            critical_path.push(last.clone());
            candidates = needs.get(&**last).copied().into_iter().flatten().collect();
        }
        critical_path.reverse();
        Self {
            spans,
            critical_path,
        }
    }
}

/// When each unit's last span ended.
fn last_ends(spans: &[TimeSpan]) -> HashMap<&str, u64> {
    let mut ends = HashMap::new();
    for span in spans {
        if let Some(unit) = &span.unit {
            let end = ends.entry(&**unit).or_default();
            *end = span.until_ms.max(*end);
        }
    }
    ends
}

#[derive(Serialize)]
pub struct Chart<'a> {
    rows: Vec<Row<'a>>,
    /// Times, at even distances.
    ticks: Vec<u64>,
    /// Where a time in which nothing ran was cut out, in percent.
    pauses: Vec<f64>,
    /// The time that is drawn.
    active_ms: u64,
}

#[derive(Serialize)]
struct Row<'a> {
    label: &'a str,
    critical: bool,
    bars: Vec<Bar<'a>>,
}

impl Row<'_> {
    /// Leaves out what is too narrow to see, but never a failure.
    fn merge_narrow_bars(&mut self) {
        self.bars.dedup_by(|bar, before| {
            let is_hidden = bar.left - before.left < NARROWEST_BAR && bar.width < NARROWEST_BAR;
            let merges = is_hidden && bar.span.failed == before.span.failed;
            if merges {
                before.width = before.width.max(bar.left + bar.width - before.left);
            }
            merges
        });
    }
}

#[derive(Serialize)]
struct Bar<'a> {
    span: &'a TimeSpan,
    left: f64,
    width: f64,
}

/// The stretches of time in which something ran, laid end to end.
struct Scale(Vec<(u64, u64)>);

impl Scale {
    fn of(spans: &[TimeSpan]) -> Self {
        let mut stretches: Vec<(u64, u64)> = Vec::new();
        for span in spans {
            match stretches.last_mut() {
                Some((_, end)) if span.from_ms < end.saturating_add(SHORTEST_PAUSE_MS) => {
                    *end = span.until_ms.max(*end);
                }
                _ => stretches.push((span.from_ms, span.until_ms.max(span.from_ms))),
            }
        }
        Self(stretches)
    }

    fn active_before(&self, time: u64) -> u64 {
        self.0
            .iter()
            .map(|&(from, until)| time.clamp(from, until.max(from)) - from)
            .sum()
    }

    fn percent(&self, time: u64) -> f64 {
        let share = self.active_before(time) as f64 / self.active_before(u64::MAX).max(1) as f64;
        (share * 1e4).round() / 1e2
    }

    fn time_after(&self, mut active: u64) -> u64 {
        for &(from, until) in &self.0 {
            match active.checked_sub(until.saturating_sub(from)) {
                Some(rest) if rest > 0 => active = rest,
                _ => return from + active,
            }
        }
        0
    }
}

impl<'a> Chart<'a> {
    pub fn of(timeline: &'a Timeline) -> Option<Self> {
        timeline.spans.first()?;
        let scale = Scale::of(&timeline.spans);
        let named = last_ends(&timeline.spans).len() <= MOST_NAMED_ROWS;
        let row = |label, critical| Row {
            label,
            critical,
            bars: Vec::new(),
        };
        let mut path = row("Critical path", true);
        let mut waits = row("Waits", false);
        let mut whole = row("Whole job", false);
        let mut rows: Vec<Row> = Vec::new();
        let mut row_of = HashMap::new();
        let mut busy_until = Vec::new();
        let on_path: HashSet<&str> = timeline.critical_path.iter().map(|id| &**id).collect();
        for span in &timeline.spans {
            let left = scale.percent(span.from_ms);
            let width = ((scale.percent(span.until_ms) - left) * 1e2).round() / 1e2;
            let bar = || Bar { span, left, width };
            let Some(unit) = span.unit.as_deref() else {
                match span.kind {
                    SpanKind::Wait => waits.bars.push(bar()),
                    _ => whole.bars.push(bar()),
                }
                continue;
            };
            if span.kind == SpanKind::Comparison && !named {
                continue;
            }
            let critical = on_path.contains(unit);
            let place = if named {
                *row_of.entry(unit).or_insert(rows.len())
            } else {
                path.bars.extend(critical.then(bar));
                let free = busy_until.iter().position(|&until| until <= span.from_ms);
                free.unwrap_or(rows.len())
            };
            if place == rows.len() {
                rows.push(row(if named { unit } else { "" }, named && critical));
                busy_until.push(0);
            }
            busy_until[place] = span.until_ms;
            rows[place].bars.push(bar());
        }
        if !named && let Some(first) = rows.first_mut() {
            first.label = "All units";
        }
        let mut rows = Vec::from_iter([path].into_iter().chain(rows).chain([waits, whole]));
        rows.retain(|row| !row.bars.is_empty());
        if !named {
            rows.iter_mut().for_each(Row::merge_narrow_bars);
        }
        let active_ms = scale.active_before(u64::MAX);
        Some(Self {
            rows,
            ticks: (0..=TICKS)
                .map(|tick| scale.time_after(active_ms / TICKS * tick))
                .collect(),
            pauses: scale.0[1..].iter().map(|it| scale.percent(it.0)).collect(),
            active_ms,
        })
    }
}

#[cfg(test)]
mod tests {
    use checkpoints::job::Unit;

    use super::*;

    #[test]
    fn the_critical_path_follows_what_ended_last_and_idle_hours_take_no_room() {
        let unit = |id: &str, needs: &[&str]| Unit {
            id: id.into(),
            depends_on: needs.iter().map(|&id| id.into()).collect(),
            ..Unit::default()
        };
        let span = |id: &str, from_ms, until_ms| TimeSpan {
            kind: SpanKind::Session,
            unit: Some(id.into()),
            label: String::new(),
            from_ms,
            until_ms,
            failed: false,
        };
        let units = vec![
            unit("slow", &["last"]),
            unit("quick", &[]),
            unit("last", &["quick", "slow"]),
        ];
        let spans = vec![
            span("last", 9_000_000, 9_000_100),
            span("slow", 0, 300),
            span("quick", 0, 100),
        ];
        let timeline = Timeline::of(
            &Job {
                units,
                ..Job::default()
            },
            spans,
        );
        assert_eq!(timeline.critical_path, ["slow", "last"]);
        let chart = Chart::of(&timeline).unwrap();
        assert_eq!((chart.active_ms, &*chart.pauses), (400, &[75.0][..]));
        assert_eq!(chart.ticks, [0, 100, 200, 300, 9_000_100]);
        let last = &chart.rows[2].bars[0];
        assert_eq!((last.left, last.width), (75.0, 25.0));
    }
}
