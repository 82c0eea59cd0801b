//! Carrying codes over untouched, where a quantised source already has the scheme that is wanted.

use tensorbits_minifloat::{Decoder, FloatFormat, FloatType, convert};
use tensorbits_quant::{Parts, ScaleType, Scheme, TensorScale};

use crate::error::Result;
use crate::plain::blocks::{StoredBlocks, stored_unit};
use crate::plain::read::{floats, floats_mut};
use crate::selection::chosen::Chosen;
use crate::stream::cut::Piece;
use crate::stream::workers::Scratch;

const F32_SCALES: ScaleType = ScaleType::Float(FloatType::F32);

/// The stored codes of a matrix.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Reusable<'a> {
    pub(crate) blocks: StoredBlocks<'a>,
    /// The row among them at which the matrix starts.
    first_row: usize,
}

impl<'a> Reusable<'a> {
    /// `None` unless the source's codes and scales mean the same in the scheme of `chosen`.
    pub(crate) fn of(chosen: &Chosen<'a>) -> Option<Self> {
        let matrix = &chosen.matrix;
        let encoded = matrix.weight.encoded.as_deref()?;
        let scaling = encoded.scaling()?;
        let wanted = chosen.form.scheme;
        let is_same = match wanted.scale_type() {
            ScaleType::Float(_) if wanted.is_plain() && !scaling.scheme.has_tensor_scale() => {
                scaling.scheme.with_scale_type(wanted.scale_type()).ok() == Some(wanted)
            }
            _ => scaling.scheme == wanted,
        };
        let blocks = StoredBlocks { model: matrix.weight.model, encoded, scaling, matrix: 0 };
        let height = blocks.sides()[0];
        let first_row = matrix.view.first_row.checked_rem(height)?;
        let is_whole_blocks = !matrix.is_stored_across()
            && matrix.view.row_step == 1
            && scaling.column_groups.is_none()
            && first_row.is_multiple_of(stored_unit(scaling)[0])
            && first_row + matrix.sides()[0] <= height;
        let blocks = StoredBlocks { matrix: matrix.view.first_row / height, ..blocks };
        (is_same && is_whole_blocks).then_some(Self { blocks, first_row })
    }

    /// Gives `take` the parts of a piece, with scales of the type that `scheme` has.
    pub(crate) fn read(
        &self,
        piece: &Piece,
        scheme: Scheme,
        scratch: &mut Scratch,
        take: impl FnOnce(Parts<&mut [u8], TensorScale>) -> Result<()>,
    ) -> Result<()> {
        let rows = self.first_row + piece.rows.start..self.first_row + piece.rows.end;
        let stored = Piece::new(rows, piece.columns.clone(), piece.width);
        let mut parts = self.blocks.read_parts(&stored, &stored, &mut scratch.encoding)?;
        let found = self.blocks.scaling.scheme.scale_type();
        if found != scheme.scale_type() {
            let wide = scratch.reading.values.get(parts.scales.len() / found.size() * 4);
            let into = floats_mut(FloatType::F32, wide);
            let widened = match found {
                ScaleType::Float(float_type) => convert(floats(float_type, parts.scales), into),
                _ => Decoder::new(FloatFormat::E8M0).decode_into(parts.scales, into),
            };
            widened.expect("the lengths are equal");
            parts.scales = wide;
        }
        take(parts)
    }
}

/// The scheme with the scales that the file gets. Those of codes that are carried over must not
/// be rounded, and f32 holds scales of every type.
pub(crate) fn stored_scheme(chosen: &Chosen<'_>) -> Scheme {
    let usual = chosen.form.stored_scheme(chosen.matrix.float_type);
    match Reusable::of(chosen) {
        Some(found) if found.blocks.scaling.scheme != usual => {
            usual.with_scale_type(F32_SCALES).unwrap_or(usual)
        }
        _ => usual,
    }
}
