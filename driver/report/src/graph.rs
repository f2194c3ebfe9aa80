//! Laying the units out by how deep they lie in the graph.

use std::collections::HashMap;

use serde::Serialize;

use super::model::UnitReport;

/// Past these, lines between units are noise, and each unit is drawn as one small square.
const MOST_DRAWN: usize = 40;
const MOST_DRAWN_STEPS: usize = 10;
const MOST_DRAWN_ROWS: usize = 10;

// In pixels, for the font of `svg text`.
const PAGE_WIDTH: usize = 1040;
const LETTER_WIDTH: f64 = 7.3;
/// A box's padding, and the mark before the name.
const BOX_MARGIN: usize = 35;
const BOX_HEIGHT: usize = 32;
const GAP: (usize, usize) = (32, 12);
/// Names are shortened to fit the page, within these numbers of letters.
const NAME_LETTERS: (usize, usize) = (14, 40);

#[derive(Serialize)]
pub struct Layout {
    /// Indexes of units. Each depends only on those of earlier steps.
    steps: Vec<Vec<usize>>,
    drawing: Option<Drawing>,
}

#[derive(Serialize)]
struct Drawing {
    size: (usize, usize),
    box_size: (usize, usize),
    /// How much of a name fits a box.
    letters: usize,
    /// The top left corner of each unit's box.
    corners: Vec<(usize, usize)>,
    /// SVG paths.
    edges: Vec<String>,
}

impl Layout {
    pub fn of(units: &[UnitReport]) -> Self {
        let places: HashMap<&str, usize> = units.iter().map(|unit| &*unit.id).zip(0..).collect();
        let needs = |unit: &UnitReport| -> Vec<usize> {
            unit.depends_on
                .iter()
                .filter_map(|id| places.get(&**id).copied())
                .collect()
        };
        let needs: Vec<Vec<usize>> = units.iter().map(needs).collect();
        let steps = steps(&needs);
        let fits = units.len() <= MOST_DRAWN
            && steps.len() <= MOST_DRAWN_STEPS
            && steps.iter().all(|step| step.len() <= MOST_DRAWN_ROWS);
        let drawing = fits.then(|| draw(&steps, &needs, letters(units, steps.len())));
        Self { steps, drawing }
    }
}

fn steps(needs: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut waiting: Vec<usize> = needs.iter().map(Vec::len).collect();
    let mut dependants = vec![Vec::new(); needs.len()];
    for (unit, needs) in needs.iter().enumerate() {
        needs.iter().for_each(|&need| dependants[need].push(unit));
    }
    let mut steps = Vec::new();
    let mut step: Vec<usize> = (0..needs.len())
        .filter(|&unit| waiting[unit] == 0)
        .collect();
    while !step.is_empty() {
        let mut next = Vec::new();
        for &dependant in step.iter().flat_map(|&unit| &dependants[unit]) {
            waiting[dependant] -= 1;
            next.extend((waiting[dependant] == 0).then_some(dependant));
        }
        steps.push(std::mem::replace(&mut step, next));
    }
    // Finished units may form a loop, since nothing checks their dependencies.
    let looped: Vec<usize> = (0..needs.len()).filter(|&unit| waiting[unit] > 0).collect();
    steps.extend((!looped.is_empty()).then_some(looped));
    steps
}

fn letters(units: &[UnitReport], columns: usize) -> usize {
    let room = (PAGE_WIDTH / columns.max(1)).saturating_sub(GAP.0 + BOX_MARGIN);
    let most = ((room as f64 / LETTER_WIDTH) as usize).clamp(NAME_LETTERS.0, NAME_LETTERS.1);
    let widths = units.iter().map(|it| console::measure_text_width(&it.id));
    widths.max().unwrap_or(0).min(most)
}

fn draw(steps: &[Vec<usize>], needs: &[Vec<usize>], letters: usize) -> Drawing {
    let width = BOX_MARGIN + (letters as f64 * LETTER_WIDTH) as usize;
    let pitch = (width + GAP.0, BOX_HEIGHT + GAP.1);
    let mut corners = vec![(0, 0); needs.len()];
    let mut rows = vec![0; needs.len()];
    // The cells that boxes fill, and those that a line to a later column runs through.
    let mut taken = vec![Vec::new(); steps.len()];
    let mut columns = vec![0; needs.len()];
    for (column, step) in steps.iter().enumerate() {
        step.iter().for_each(|&unit| columns[unit] = column);
    }
    for (column, step) in steps.iter().enumerate() {
        for &unit in step {
            let beside = needs[unit]
                .iter()
                .map(|&need| rows[need])
                .min()
                .unwrap_or(0);
            let row = (beside..)
                .find(|row| !taken[column].contains(row))
                .unwrap_or(beside);
            let dependants = (0..needs.len()).filter(|&other| needs[other].contains(&unit));
            let reach = dependants.map(|other| columns[other]).max().unwrap_or(0);
            taken[column..reach.max(column + 1)]
                .iter_mut()
                .for_each(|cells| cells.push(row));
            rows[unit] = row;
            corners[unit] = (1 + column * pitch.0, 1 + row * pitch.1);
        }
    }
    let mut edges = Vec::new();
    for (unit, needs) in needs.iter().enumerate() {
        for &need in needs.iter().filter(|&&need| columns[need] < columns[unit]) {
            let x0 = corners[need].0 + width;
            let y0 = corners[need].1 + BOX_HEIGHT / 2;
            let x1 = corners[unit].0;
            let y1 = corners[unit].1 + BOX_HEIGHT / 2;
            let turn = x1 - GAP.0;
            let middle = x1 - GAP.0 / 2;
            edges.push(format!(
                "M{x0} {y0}H{turn}C{middle} {y0} {middle} {y1} {x1} {y1}"
            ));
        }
    }
    let (right, bottom) = (corners.iter()).fold((0, 0), |(x, y), at| (at.0.max(x), at.1.max(y)));
    Drawing {
        size: (right + width + 1, bottom + BOX_HEIGHT + 1),
        box_size: (width, BOX_HEIGHT),
        letters,
        corners,
        edges,
    }
}
