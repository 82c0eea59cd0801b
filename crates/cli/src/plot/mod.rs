//! Pictures of reports, as SVG.

mod file;
mod layers;
mod sizes;
mod svg;

pub(crate) use file::{refuse_sources, save, svg_path};
pub(crate) use layers::draw;
pub(crate) use sizes::draw_sizes;
