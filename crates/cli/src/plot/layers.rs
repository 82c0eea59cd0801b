//! The picture of `compare`: a line for each scheme, of SQNR against layer, as SVG.

use std::collections::HashMap;

use tensorbits::checkpoint::{CompareReport, LayerLoss, SchemeReport, fold_numbers};

use super::svg::{
    BOTTOM, COLOURS, LEFT, Label, RIGHT, TOP, axis_title, document, ending, escape, grid_line,
    side_labels, tick,
};

/// Where a layer that loses nothing is drawn.
const CEILING_DB: f64 = 100.0;
/// More layers than this get no dot each.
const MOST_DOTS: usize = 130;
/// More layers than this are drawn as the worst of each run of them.
const MOST_POINTS: usize = 1200;

#[derive(Debug)]
struct Line<'a> {
    result: &'a SchemeReport,
    layers: Vec<LayerLoss<'a>>,
}

impl<'a> Line<'a> {
    fn of(result: &'a SchemeReport) -> Self {
        let all: Vec<_> = result.quantized.layers().collect();
        let runs = all.chunks(all.len().div_ceil(MOST_POINTS).max(1));
        let worst =
            runs.filter_map(|run| run.iter().min_by(|a, b| a.sqnr_db.total_cmp(&b.sqnr_db)));
        Self { result, layers: worst.copied().collect() }
    }
}

/// Maps decibels to heights.
#[derive(Debug, Clone, Copy)]
struct Axis {
    low: f64,
    high: f64,
    step: f64,
}

impl Axis {
    fn around(values: impl Iterator<Item = f64> + Clone) -> Self {
        let least = values.clone().fold(CEILING_DB, f64::min).max(-CEILING_DB);
        let most = values.fold(least, f64::max).min(CEILING_DB);
        let step = [0.5, 1.0, 2.0, 5.0, 10.0].into_iter().find(|step| most - least < step * 8.0);
        let step = step.unwrap_or(20.0);
        let outward = |value: f64, round: fn(f64) -> f64| round(value) * step;
        Self {
            low: outward(least / step - 0.1, f64::floor),
            high: outward(most / step + 0.1, f64::ceil),
            step,
        }
    }

    fn y(self, decibels: f64) -> f64 {
        let decibels = decibels.clamp(self.low, self.high);
        BOTTOM - (BOTTOM - TOP) * (decibels - self.low) / (self.high - self.low)
    }
}

pub(crate) fn draw(report: &CompareReport) -> String {
    let results = report.schemes.iter().map(|scheme| &scheme.result);
    let fullest = results.clone().max_by_key(|result| result.quantized.len());
    let layers = fullest.into_iter().flat_map(|result| result.quantized.layers());
    let layers: Vec<_> = layers.map(|layer| layer.name).collect();
    let lines = results.filter(|result| !result.quantized.is_empty()).map(Line::of);
    let schemes: Vec<_> = lines.collect();
    let x = |index: usize| LEFT + (RIGHT - LEFT) * (index as f64 + 0.5) / layers.len() as f64;
    let columns: HashMap<_, _> =
        layers.iter().enumerate().map(|(at, &name)| (name, x(at))).collect();
    let axis = Axis::around(schemes.iter().flat_map(|s| &s.layers).map(|layer| layer.sqnr_db));

    let mut svg = Vec::new();
    for step in 0..=((axis.high - axis.low) / axis.step).round() as usize {
        let decibels = axis.low + step as f64 * axis.step;
        svg.extend(grid_line(axis.y(decibels), &decibels.to_string()));
    }
    svg.extend(layer_axis(&layers, x));

    for (scheme, colour) in schemes.iter().zip(COLOURS.iter().cycle()) {
        let placed =
            scheme.layers.iter().filter_map(|l| Some((l, columns.get(l.name)?, axis.y(l.sqnr_db))));
        let points: Vec<_> = placed.clone().map(|(_, x, y)| format!("{x:.1},{y:.1}")).collect();
        let points = points.join(" ");
        svg.push(format!(
            r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.5"/>"#
        ));
        svg.extend(placed.filter(|_| layers.len() <= MOST_DOTS).map(|(layer, x, y)| {
            let title = escape(&format!("{}: {:.2} dB", layer.name, layer.sqnr_db));
            format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="2" fill="{colour}"><title>{title}</title></circle>"#)
        }));
    }
    svg.extend(labels(&schemes, axis));
    document("SQNR by layer, in dB (higher is better)", &svg)
}

/// Layers of one stack go by their numbers. Others go by as much of their names as fits.
fn layer_axis(layers: &[&str], x: impl Fn(usize) -> f64) -> Vec<String> {
    let stack = layers.first().map(|name| fold_numbers(name)).unwrap_or_default();
    let numbered = stack.ends_with(".*") && layers.iter().all(|name| fold_numbers(name) == stack);
    let step = layers.len().div_ceil(if numbered { 16 } else { 4 }).max(1);
    let ticks = layers.iter().enumerate().step_by(step).flat_map(|(index, name)| {
        let label = match name.rsplit_once('.') {
            Some((_, number)) if numbered => number.to_owned(),
            _ => ending(name, 18),
        };
        tick(x(index), &label)
    });
    let title = if numbered { ending(&stack, 70) } else { "layer".into() };
    ticks.chain([axis_title(&title)]).collect()
}

/// Each scheme's name and totals, beside the end of its line.
fn labels(schemes: &[Line<'_>], axis: Axis) -> Vec<String> {
    let labels = schemes.iter().zip(COLOURS.iter().cycle()).filter_map(|(line, colour)| {
        let sqnr_db = line.result.loss.map_or(f64::INFINITY, |loss| loss.sqnr_db);
        Some(Label {
            at: [RIGHT, axis.y(line.layers.last()?.sqnr_db)],
            colour,
            name: line.result.target.to_string(),
            figures: format!("{:.2} bits, {sqnr_db:.1} dB", line.result.bits_per_weight),
        })
    });
    side_labels(labels.collect())
}
