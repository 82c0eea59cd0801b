//! What the plots share: the page, the axes' marks, the labels at the side, and escaping.

use crate::output::printable;

const WIDTH: f64 = 900.0;
const HEIGHT: f64 = 520.0;
// The edges of the plotting area.
pub(super) const LEFT: f64 = 64.0;
pub(super) const RIGHT: f64 = 650.0;
pub(super) const TOP: f64 = 48.0;
pub(super) const BOTTOM: f64 = 464.0;
const LABEL_HEIGHT: f64 = 16.0;
/// Muted colours that are dark enough for text on white.
pub(super) const COLOURS: [&str; 10] = [
    "#332288", "#cc6677", "#117733", "#aa4499", "#44aa99", "#882255", "#999933", "#5599cc",
    "#bb7722", "#222222",
];

/// The name and figures of a line or a point.
#[derive(Debug)]
pub(super) struct Label {
    /// The place that it points at.
    pub(super) at: [f64; 2],
    pub(super) colour: &'static str,
    pub(super) name: String,
    pub(super) figures: String,
}

pub(super) fn document(title: &str, elements: &[String]) -> String {
    let opening = [
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" height="{HEIGHT}" font-family="sans-serif" font-size="13">"#
        ),
        format!(r##"<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>"##),
        text([LEFT, 28.0], r#"font-size="16" font-weight="bold""#, title),
    ];
    [&opening, elements].concat().join("\n") + "\n</svg>\n"
}

/// A level of the vertical axis.
pub(super) fn grid_line(y: f64, label: &str) -> [String; 2] {
    let line = format!(r##"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="#ddd"/>"##);
    [line, text([LEFT - 8.0, y + 4.0], r#"text-anchor="end""#, label)]
}

/// A place on the horizontal axis.
pub(super) fn tick(x: f64, label: &str) -> [String; 2] {
    let mark = format!(r##"<path d="M{x:.1} {BOTTOM}v5" stroke="#888"/>"##);
    [mark, text([x, BOTTOM + 20.0], r#"text-anchor="middle""#, label)]
}

/// The title of the horizontal axis.
pub(super) fn axis_title(title: &str) -> String {
    text([(LEFT + RIGHT) / 2.0, BOTTOM + 44.0], r#"text-anchor="middle""#, title)
}

/// Puts each label level with its place, or as near as the others allow.
pub(super) fn side_labels(mut labels: Vec<Label>) -> Vec<String> {
    labels.sort_by(|a, b| a.at[1].total_cmp(&b.at[1]));
    let mut elements = Vec::new();
    let mut previous = f64::MIN;
    for (rank, Label { at: [x, level], colour, name, figures }) in labels.iter().enumerate() {
        let lowest = BOTTOM - (labels.len() - 1 - rank) as f64 * LABEL_HEIGHT;
        let y = level.max(previous + LABEL_HEIGHT).min(lowest);
        previous = y;
        let leader = format!("M{x:.1} {level:.1}H{RIGHT}L{} {y:.1}", RIGHT + 14.0);
        elements.extend([
            format!(r#"<path d="{leader}" fill="none" stroke="{colour}" stroke-dasharray="2"/>"#),
            text([RIGHT + 18.0, y + 4.0], &format!(r#"fill="{colour}" font-weight="bold""#), name),
            text([WIDTH - 10.0, y + 4.0], r##"text-anchor="end" fill="#444""##, figures),
        ]);
    }
    elements
}

pub(super) fn ending(name: &str, most: usize) -> String {
    match name.char_indices().nth_back(most) {
        Some((cut, character)) => format!("…{}", &name[cut + character.len_utf8()..]),
        None => name.into(),
    }
}

fn text([x, y]: [f64; 2], attributes: &str, content: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" {attributes}>{}</text>"#, escape(content))
}

/// XML has no way to write most control characters, nor U+FFFE and U+FFFF.
pub(super) fn escape(content: &str) -> String {
    let content = printable(content).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    content.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
