//! The record of a bare file that this crate quantised, which has no config to hold one.

use serde::Serializer;
use tensorbits_container::{Metadata, each_entry, element_count};
use tensorbits_quant::{Block, ScaleType, Scheme};

use super::declared::with_block;
use crate::error::{Error, Result};

const SCHEME: &str = "tensorbits.scheme";
/// JSON that maps each quantised tensor to its shape, which packed rows no longer show.
const SHAPES: &str = "tensorbits.shapes";

/// An element format of the caller's own making could not be read back.
pub(crate) fn ensure_recordable(scheme: Scheme) -> Result<()> {
    if scheme_from_text(&scheme_to_text(scheme)) == Some(scheme) {
        return Ok(());
    }
    Err(Error::invalid_option("scheme", scheme, "a file can hold only the named element formats"))
}

pub(crate) fn write<'a>(
    metadata: &mut Metadata,
    scheme: Scheme,
    shapes: impl Iterator<Item = (&'a str, &'a [usize])>,
) {
    let mut text = Vec::new();
    serde_json::Serializer::new(&mut text).collect_map(shapes).expect("keys are strings");
    metadata.insert(SCHEME.into(), scheme_to_text(scheme));
    metadata.insert(SHAPES.into(), String::from_utf8(text).expect("JSON is UTF-8"));
}

pub(crate) fn remove(metadata: &mut Metadata) {
    metadata.retain(|key, _| key != SCHEME && key != SHAPES);
}

/// Gives `take` the name, shape and scheme of each tensor in the record, if there is one.
pub(crate) fn read(
    metadata: &Metadata,
    mut take: impl FnMut(&str, Vec<usize>, Scheme),
) -> Result<(), String> {
    let Some(name) = metadata.get(SCHEME) else { return Ok(()) };
    let scheme = scheme_from_text(name).ok_or(format!("`{SCHEME}` is `{name}`"))?;
    let scheme = with_block(scheme, scheme.block())?;
    let mut result = Ok(());
    each_entry(metadata.get(SHAPES).map_or("", String::as_str), |name, shape: Vec<usize>| {
        match element_count(&shape).filter(|_| shape.len() >= 2) {
            Some(_) => take(&name, shape, scheme),
            None => result = Err(format!("`{SHAPES}` gives `{name}` the shape {shape:?}")),
        }
    })
    .map_err(|error| format!("`{SHAPES}`: {error}"))?;
    result
}

/// The name, or for a scheme without one its parts, as in `float8_e5m2 64x64 bfloat16`.
fn scheme_to_text(scheme: Scheme) -> String {
    let block = match scheme.block() {
        Block::Tensor => "tensor".into(),
        Block::Row => "row".into(),
        Block::Run(columns) => columns.to_string(),
        Block::Tile { rows, columns } => format!("{rows}x{columns}"),
    };
    let parts = [scheme.element().name(), &block, scheme.scale_type().name()];
    scheme.name().map_or(parts.join(" "), String::from)
}

fn scheme_from_text(text: &str) -> Option<Scheme> {
    let [element, block, scale] = text.split(' ').collect::<Vec<_>>()[..] else {
        return text.parse().ok();
    };
    let block = match (block, block.split_once('x')) {
        ("tensor", _) => Block::Tensor,
        ("row", _) => Block::Row,
        (_, None) => Block::Run(block.parse().ok()?),
        (_, Some((rows, columns))) => {
            Block::Tile { rows: rows.parse().ok()?, columns: columns.parse().ok()? }
        }
    };
    let narrow = [ScaleType::E8M0, ScaleType::E4M3].into_iter().find(|of| of.name() == scale);
    let scale_type = narrow.or_else(|| scale.parse().ok().map(ScaleType::Float))?;
    let scheme = Scheme::MXFP4.with_element(element.parse().ok()?).ok()?;
    scheme.with_block(block).ok()?.with_scale_type(scale_type).ok()
}
