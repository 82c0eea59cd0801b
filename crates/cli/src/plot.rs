//! The picture of `compare`: a line for each scheme, of SQNR against layer, as SVG.

use std::collections::HashMap;

use tensorbits::checkpoint::{CompareReport, LayerLoss, SchemeReport, fold_numbers};

use crate::output::printable;

const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 520.0;
// The edges of the plotting area.
const LEFT: f64 = 64.0;
const RIGHT: f64 = 650.0;
const TOP: f64 = 48.0;
const BOTTOM: f64 = 464.0;
const LABEL_HEIGHT: f64 = 16.0;
/// Where a layer that loses nothing is drawn.
const CEILING_DB: f64 = 100.0;
/// More layers than this get no dot each.
const MOST_DOTS: usize = 130;
/// Muted colours that are dark enough for text on white.
const COLOURS: [&str; 10] = [
    "#332288", "#cc6677", "#117733", "#aa4499", "#44aa99", "#882255", "#999933", "#5599cc",
    "#bb7722", "#222222",
];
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

    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" height="{HEIGHT}" font-family="sans-serif" font-size="13">"#
        ),
        format!(r##"<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>"##),
        text(
            [LEFT, 28.0],
            r#"font-size="16" font-weight="bold""#,
            "SQNR by layer, in dB (higher is better)",
        ),
    ];
    for tick in 0..=((axis.high - axis.low) / axis.step).round() as usize {
        let decibels = axis.low + tick as f64 * axis.step;
        let y = axis.y(decibels);
        svg.push(format!(r##"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="#ddd"/>"##));
        svg.push(text([LEFT - 8.0, y + 4.0], r#"text-anchor="end""#, &decibels.to_string()));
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
    svg.join("\n") + "\n</svg>\n"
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
        let mark = format!(r##"<path d="M{:.1} {BOTTOM}v5" stroke="#888"/>"##, x(index));
        [mark, text([x(index), BOTTOM + 20.0], r#"text-anchor="middle""#, &label)]
    });
    let title = if numbered { ending(&stack, 70) } else { "layer".into() };
    let title = text([(LEFT + RIGHT) / 2.0, BOTTOM + 44.0], r#"text-anchor="middle""#, &title);
    ticks.chain([title]).collect()
}

/// Each scheme's name and totals, level with the end of its line or as near as the others allow.
fn labels(schemes: &[Line<'_>], axis: Axis) -> Vec<String> {
    let ends = schemes.iter().zip(COLOURS.iter().cycle());
    let mut ends: Vec<_> = ends
        .filter_map(|(s, colour)| Some((axis.y(s.layers.last()?.sqnr_db), s.result, colour)))
        .collect();
    ends.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (count, mut previous) = (ends.len(), f64::MIN);
    let labels = ends.into_iter().enumerate().flat_map(|(rank, (end, result, colour))| {
        let lowest = BOTTOM - (count - 1 - rank) as f64 * LABEL_HEIGHT;
        let y = end.max(previous + LABEL_HEIGHT).min(lowest);
        previous = y;
        let sqnr_db = result.loss.map_or(f64::INFINITY, |loss| loss.sqnr_db);
        let totals = format!("{:.2} bits, {sqnr_db:.1} dB", result.bits_per_weight);
        [
            format!(r#"<path d="M{RIGHT} {end:.1}L{} {y:.1}" stroke="{colour}"/>"#, RIGHT + 14.0),
            text(
                [RIGHT + 18.0, y + 4.0],
                &format!(r#"fill="{colour}" font-weight="bold""#),
                &result.scheme.to_string(),
            ),
            text([WIDTH - 10.0, y + 4.0], r##"text-anchor="end" fill="#444""##, &totals),
        ]
    });
    labels.collect()
}

fn ending(name: &str, most: usize) -> String {
    match name.char_indices().nth_back(most) {
        Some((cut, character)) => format!("…{}", &name[cut + character.len_utf8()..]),
        None => name.into(),
    }
}

fn text([x, y]: [f64; 2], attributes: &str, content: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" {attributes}>{}</text>"#, escape(content))
}

/// XML has no way to write most control characters, nor U+FFFE and U+FFFF.
fn escape(content: &str) -> String {
    let content = printable(content).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    content.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
