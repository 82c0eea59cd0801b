//! The record of a bare file that this crate quantised, which has no config to hold one.

use std::collections::BTreeMap;

use tensorbits_quant::{Block, ScaleType, Scheme};

use super::declared::with_block;
use crate::error::{Error, Result};
use crate::model::element_count;
use crate::model::header::Metadata;
use crate::selection::Matrix;

const SCHEME: &str = "tensorbits.scheme";
/// JSON that maps each quantised tensor to its shape, which packed rows no longer show.
const SHAPES: &str = "tensorbits.shapes";

pub(super) type Shapes = BTreeMap<String, Vec<usize>>;

/// An element format of the caller's own making could not be read back.
pub(crate) fn ensure_recordable(scheme: Scheme) -> Result<()> {
    if scheme_from_text(&scheme_to_text(scheme)) == Some(scheme) {
        return Ok(());
    }
    Err(Error::invalid_option("--to", scheme, "a file can hold only the named element formats"))
}

pub(crate) fn write(metadata: &mut Metadata, scheme: Scheme, chosen: &[Matrix<'_>]) {
    let shapes: BTreeMap<_, _> =
        chosen.iter().map(|matrix| (&matrix.name, &matrix.shape)).collect();
    metadata.insert(SCHEME.into(), scheme_to_text(scheme));
    metadata.insert(SHAPES.into(), serde_json::to_string(&shapes).expect("keys are strings"));
}

pub(crate) fn remove(metadata: &mut Metadata) {
    metadata.retain(|key, _| key != SCHEME && key != SHAPES);
}

/// `None` if there is no record.
pub(super) fn read(metadata: &Metadata) -> Option<Result<(Scheme, Shapes), String>> {
    let parse = |name: &String| {
        let scheme = scheme_from_text(name).ok_or(format!("`{SCHEME}` is `{name}`"))?;
        let shapes: Shapes = serde_json::from_str(metadata.get(SHAPES).map_or("", String::as_str))
            .map_err(|error| format!("`{SHAPES}`: {error}"))?;
        match shapes.iter().find(|(_, shape)| shape.len() < 2 || element_count(shape).is_none()) {
            Some((name, shape)) => Err(format!("`{SHAPES}` gives `{name}` the shape {shape:?}")),
            None => Ok((with_block(scheme, scheme.block())?, shapes)),
        }
    };
    metadata.get(SCHEME).map(parse)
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
