//! The picture of `evaluate`: a point for each model, of KL against size.

use tensorbits::checkpoint::{EvaluateReport, EvaluatedModel};

use super::svg::{
    BOTTOM, COLOURS, LEFT, Label, RIGHT, TOP, axis_title, document, ending, escape, grid_line,
    side_labels, tick,
};
use crate::listing::size;

/// The range of the logarithmic axis. A KL beyond it, or NaN, is drawn at its edge.
const LEAST_KL: f64 = 1e-5;
const MOST_KL: f64 = 100.0;
/// The characters of a name that fit beside the plot.
const NAME_LENGTH: usize = 18;

/// 1, 2 and 5 times the powers of ten, from 10⁻⁵ on.
fn round_numbers() -> impl Iterator<Item = f64> + Clone {
    // Parsing gives the nearest f64, which prints as it is written.
    let number = |step, power| format!("{step}e{power}").parse().expect("it is a number");
    (-5..20).flat_map(move |power| [1, 2, 5].map(|step| number(step, power)))
}

fn placed_kl(kl: f64) -> f64 {
    if kl.is_nan() { MOST_KL } else { kl.clamp(LEAST_KL, MOST_KL) }
}

pub(crate) fn draw_sizes(report: &EvaluateReport) -> String {
    let kls = report.models.iter().map(|model| placed_kl(model.kl));
    let least = kls.clone().fold(MOST_KL, f64::min);
    let most = kls.fold(LEAST_KL, f64::max);
    let low = round_numbers().take_while(|&level| level < least * 0.9).last().unwrap_or(LEAST_KL);
    let high = round_numbers().find(|&level| level > most * 1.1).unwrap_or(MOST_KL);
    let y =
        |kl: f64| BOTTOM - (BOTTOM - TOP) * (kl.clamp(low, high) / low).ln() / (high / low).ln();

    let sizes = report.models.iter().chain([&report.original]).map(|model| model.bytes as f64);
    let largest = sizes.fold(1.0, f64::max);
    let step = round_numbers().find(|step| step * 6.0 > largest).unwrap_or(largest);
    let steps = (largest / step) as u64 + 1;
    let x = |bytes: f64| LEFT + (RIGHT - LEFT) * bytes / (steps as f64 * step);

    let levels = round_numbers().filter(|level| (low..=high).contains(level));
    let mut svg: Vec<_> = levels.flat_map(|kl| grid_line(y(kl), &kl.to_string())).collect();
    let ticks = (0..=steps).map(|index| index as f64 * step);
    svg.extend(ticks.flat_map(|bytes| tick(x(bytes), &size(bytes as u64).replace(".00", ""))));
    let original = x(report.original.bytes as f64);
    svg.push(format!(r##"<path d="M{original:.1} {TOP}V{BOTTOM}" stroke="#888"/>"##));
    svg.push(axis_title("size (the upright line is the original's)"));

    let mut labels = Vec::new();
    for (model, colour) in report.models.iter().zip(COLOURS.iter().cycle()) {
        let EvaluatedModel { path, bytes, kl, kl_standard_error, .. } = model;
        let at @ [x, level] = [x(*bytes as f64), y(placed_kl(*kl))];
        let [top, bottom] = [kl + kl_standard_error, kl - kl_standard_error].map(placed_kl).map(y);
        let title = escape(&format!("{path}: {}, KL {kl:.4}", size(*bytes)));
        svg.push(format!(r#"<path d="M{x:.1} {top:.1}V{bottom:.1}" stroke="{colour}"/>"#));
        svg.push(format!(
            r#"<circle cx="{x:.1}" cy="{level:.1}" r="4" fill="{colour}"><title>{title}</title></circle>"#
        ));
        let name = ending(path.trim_end_matches('/'), NAME_LENGTH);
        labels.push(Label { at, colour, name, figures: format!("{kl:.4}") });
    }
    svg.extend(side_labels(labels));
    document("KL from the original, in nats a token (lower is better)", &svg)
}
