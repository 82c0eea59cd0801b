//! Reading values as a file lays them out, and refusing codes that do not come out as a number.

use tensorbits_container::{Region, Window};
use tensorbits_minifloat::{
    Decoder, FloatFormat, FloatType, Floats, FloatsMut, convert, first_non_finite,
};
use tensorbits_quant::{Quantized, ScaleType, float_type_of};
use tensorbits_simd::Buffer;

use super::blocks::{StoredBlocks, stored_unit};
use super::source::Weight;
use crate::convention::encoded::{Coding, Encoded};
use crate::error::{Error, Result};
use crate::finding::FindingKind;
use crate::names::split_leaf;
use crate::stream::cut::{Piece, as_matrix, position_in};
use crate::stream::workers::PartBuffers;

/// Views a buffer that was sized for values of `float_type`.
pub(crate) fn floats(float_type: FloatType, bytes: &[u8]) -> Floats<'_> {
    Floats::from_bytes(float_type, bytes).expect("the buffer holds whole values")
}

pub(crate) fn floats_mut(float_type: FloatType, bytes: &mut [u8]) -> FloatsMut<'_> {
    FloatsMut::from_bytes(float_type, bytes).expect("the buffer holds whole values")
}

fn read_window<'b>(from: Region<'_>, window: Window, into: &'b mut Buffer<u8>) -> Result<&'b [u8]> {
    let bytes = into.get(window.size());
    from.read_window(&window, bytes)?;
    Ok(bytes)
}

/// Fills `out` with a piece of the stored tensor, or of its codes' values, as `float_type`.
pub(super) fn read_stored(
    weight: &Weight<'_>,
    piece: &Piece,
    float_type: FloatType,
    (buffers, spare): (&mut PartBuffers, &mut Buffer<u8>),
    out: &mut [u8],
) -> Result<()> {
    let data = weight.model.data(weight.entry);
    let size = float_type.size();
    let narrow = |exact: Floats<'_>, out: &mut [u8], place: &dyn Fn(usize) -> usize| {
        convert(exact, floats_mut(float_type, out)).expect("the lengths are equal");
        first_overflow(exact, floats(float_type, out)).map_or(Ok(()), |(index, value)| {
            Err(overflow(&weight.name, position_in(&weight.shape, place(index)), value, float_type))
        })
    };
    let Some(encoded) = &weight.encoded else {
        let stored = float_type_of(weight.entry.data_type).expect("only floats are read");
        if stored == float_type {
            return Ok(data.read_window(&piece.elements(size * 8), out)?);
        }
        let exact = read_window(data, piece.elements(stored.size() * 8), spare)?;
        return narrow(floats(stored, exact), out, &|index| piece.index_in_matrix(index));
    };
    match &encoded.coding {
        // Such codes run on from row to row, and eight of them end on a byte.
        &Coding::Unscaled(format, _) => piece.elements(8).runs().try_for_each(|(start, run)| {
            let flat = Piece::new(0..1, start..start + run.len(), weight.len()).widened([1, 8], 1);
            let codes =
                read_window(data, flat.elements(format.bits() as usize), &mut buffers.spare)?;
            let exact = spare.get(flat.len() * FloatType::Bf16.size());
            // Every value of every format is a bf16.
            let decoder = Decoder::new(format).packed();
            decoder.decode_into(codes, floats_mut(FloatType::Bf16, exact)).expect("sizes agree");
            let first = start - flat.columns.start;
            let exact = floats(FloatType::Bf16, exact).slice(first..first + run.len());
            narrow(exact, &mut out[run.start * size..run.end * size], &|index| start + index)
        }),
        Coding::Scaled(scaling) => {
            let height = as_matrix(&encoded.shape)[0] / scaling.matrices;
            for (matrix, part, out) in piece.by_matrix(height, size, out) {
                let whole = part.widened(stored_unit(scaling), height);
                let stored = StoredBlocks { model: weight.model, encoded, scaling, matrix };
                let blocks = stored.read(&whole, buffers)?;
                if whole.shape() == part.shape() {
                    decode(stored, &blocks, &whole, float_type, out)?;
                } else {
                    let values = spare.get(whole.len() * size);
                    decode(stored, &blocks, &whole, float_type, values)?;
                    part.within(&whole).elements(size * 8).gather(values, out);
                }
            }
            Ok(())
        }
    }
}

fn decode(
    stored: StoredBlocks<'_>,
    blocks: &Quantized<'_>,
    at: &Piece,
    to: FloatType,
    out: &mut [u8],
) -> Result<()> {
    blocks.dequantize_into(floats_mut(to, out)).expect("the lengths are equal");
    let Some(index) = first_non_finite(floats(to, out)) else { return Ok(()) };

    let Encoded { name, shape, .. } = stored.encoded;
    let place =
        stored.matrix * stored.sides().iter().product::<usize>() + at.index_in_matrix(index);
    let position = stored.encoded.in_plain_order(position_in(shape, place));
    let value = blocks.to_vec::<f64>().map_or(f64::NAN, |exact| exact[index]);
    let scale = scale_of(blocks, at.shape(), index);
    Err(if !scale.is_finite() {
        let message = format!("holds {scale}, as the scale of `{name}` at {position:?}");
        FindingKind::InvalidScale.about(&stored.scaling.parts.scales.name, message).into()
    } else if !value.is_finite() {
        non_finite(name, &position, value)
    } else {
        overflow(name, position, value, to)
    })
}

/// The block scale of the `index`th value.
fn scale_of(blocks: &Quantized<'_>, sides: [usize; 2], index: usize) -> f64 {
    let scheme = blocks.scheme();
    let [rows, columns] = scheme.scale_grid([index / sides[1] + 1, index % sides[1] + 1]);
    let at = (rows - 1) * scheme.scale_grid(sides)[1] + columns - 1;
    match scheme.scale_type() {
        ScaleType::E8M0 => FloatFormat::E8M0.decode(blocks.scales()[at]).into(),
        ScaleType::E4M3FN => FloatFormat::E4M3FN.decode(blocks.scales()[at]).into(),
        ScaleType::Float(float_type) => floats(float_type, blocks.scales()).value(at),
    }
}

/// The first finite value of `exact` that is not finite in `rounded`, with its index.
fn first_overflow(exact: Floats<'_>, rounded: Floats<'_>) -> Option<(usize, f64)> {
    let mut start = 0;
    while let Some(offset) = first_non_finite(rounded.slice(start..rounded.len())) {
        let value = exact.value(start + offset);
        if value.is_finite() {
            return Some((start + offset, value));
        }
        start += offset + 1;
    }
    None
}

pub(super) fn non_finite(tensor: &str, position: &[usize], value: f64) -> Error {
    let is_scale = split_leaf(tensor).1.contains("_scale");
    let kind = if is_scale { FindingKind::InvalidScale } else { FindingKind::NonFiniteWeight };
    let remark = if value.is_finite() { ", beyond the range of float32" } else { "" };
    kind.about(tensor, format!("holds {value:e} at {position:?}{remark}")).into()
}

fn overflow(tensor: &str, position: Vec<usize>, value: f64, dtype: FloatType) -> Error {
    Error::Overflow { tensor: tensor.into(), position, value, dtype }
}
