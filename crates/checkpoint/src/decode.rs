//! Decoding a quantised tensor piece by piece, and refusing what does not come out as a number.

use std::iter;

use tensorbits_minifloat::{Decoder, FloatFormat, FloatType, first_non_finite};
use tensorbits_quant::{Quantized, ScaleType, TensorScale};

use crate::convention::storage::element_bits;
use crate::convention::{Coding, Encoded, Scaling};
use crate::error::{Error, FindingKind, Result};
use crate::file::{Buffer, Region, Window};
use crate::model::dtype::{floats, floats_mut};
use crate::model::{Model, Tensor, as_matrix, position_in};
use crate::stream::{Cut, Piece, Scratch, first_overflow, non_finite, overflow, unit_for};

/// The most rows and columns in a piece that is transposed. Its codes are held whole, so that both
/// the reads and the writes are long runs.
const TRANSPOSED_PIECE: [usize; 2] = [8192, 4096];
/// Columns that are decoded and transposed at a time: one MX block.
const STRIP: usize = 32;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Decoding<'a> {
    pub(crate) model: &'a Model,
    pub(crate) encoded: &'a Encoded<'a>,
    pub(crate) float_type: FloatType,
    /// `None` only checks, and then takes a NaN among unscaled codes for a fault too.
    pub(crate) sink: Option<Region<'a>>,
}

/// Codes in memory, with all that it takes to decode them.
#[derive(Clone, Copy)]
struct Blocks<'a> {
    scaling: Scaling<'a>,
    shape: [usize; 2],
    codes: &'a [u8],
    scales: &'a [u8],
    tensor_scale: Option<TensorScale>,
}

impl<'a> Decoding<'a> {
    /// Each piece, with the index of its matrix in the stack.
    pub(crate) fn pieces(self) -> impl Iterator<Item = ((Self, usize), Piece)> {
        let (count, cut) = match self.encoded.coding {
            Coding::Unscaled(format) => {
                (1, Cut::new([1, self.encoded.codes.len()], [1, 8], format.bits() as usize))
            }
            Coding::Scaled(Scaling { scheme, matrices, transposed, .. }) => {
                let (sides, bits) = (self.sides(matrices), element_bits(scheme));
                let unit = unit_for([scheme]).expect("larger blocks are not recognised");
                match transposed {
                    true => (matrices, Cut::in_steps(sides, TRANSPOSED_PIECE, bits)),
                    false => (matrices, Cut::new(sides, unit, bits)),
                }
            }
        };
        (0..count).flat_map(move |matrix| cut.pieces((self, matrix)))
    }

    /// The sides of each of the stack's `matrices`.
    fn sides(&self, matrices: usize) -> [usize; 2] {
        let [rows, columns] = as_matrix(&self.encoded.shape);
        [rows / matrices, columns]
    }

    pub(crate) fn run(&self, matrix: usize, piece: &Piece, scratch: &mut Scratch) -> Result<()> {
        match self.encoded.coding {
            Coding::Unscaled(format) => self.run_unscaled(format, piece, scratch),
            Coding::Scaled(scaling) => self.run_scaled(scaling, matrix, piece, scratch),
        }
    }

    fn run_unscaled(
        &self,
        format: FloatFormat,
        piece: &Piece,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Encoded { name, shape, codes, .. } = self.encoded;
        let window = piece.elements(format.bits() as usize);
        let codes = self.model.data(codes).read_window(&window, &mut scratch.codes)?;
        let decode = |float_type: FloatType, bytes: &mut [u8]| {
            let decoded =
                Decoder::new(format).packed().decode_into(codes, floats_mut(float_type, bytes));
            decoded.expect("the header's sizes were checked");
        };
        let count = piece.columns.len();
        let bytes = scratch.values.get(count * self.float_type.size());
        decode(self.float_type, bytes);
        let values = floats(self.float_type, bytes);
        if let Some(index) = first_non_finite(values) {
            let position = |index| position_in(shape, piece.index_in_matrix(index));
            let exact = scratch.spare[0].get(count * FloatType::F32.size());
            decode(FloatType::F32, exact);
            if let Some((index, value)) = first_overflow(floats(FloatType::F32, exact), values) {
                return Err(overflow(name, position(index), value, self.float_type));
            } else if self.sink.is_none() {
                return Err(non_finite(name, &position(index), values.value(index)));
            }
        }
        let window = piece.elements(self.float_type.size() * 8);
        self.sink.map_or(Ok(()), |sink| sink.write_window(&window, bytes))
    }

    fn run_scaled(
        &self,
        scaling: Scaling<'_>,
        matrix: usize,
        piece: &Piece,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Scratch { values, codes, scales, spare: [strip_codes, strip_scales, turned] } = scratch;
        let (scheme, sides) = (scaling.scheme, self.sides(scaling.matrices));
        let (bits, size) = (element_bits(scheme), self.float_type.size());
        let part = |tensor, bytes: usize| self.model.data(tensor).skip(matrix * bytes);
        let blocks = Blocks {
            scaling,
            shape: piece.shape(),
            codes: part(self.encoded.codes, scheme.data_bytes(sides))
                .read_window(&piece.elements(bits), codes)?,
            scales: part(scaling.scales, scheme.scale_bytes(sides))
                .read_window(&piece.scales(scheme), scales)?,
            tensor_scale: match scaling.tensor_scale {
                Some((tensor, kind)) => Some(kind(read_tensor_scale(self.model, tensor, matrix)?)),
                None => None,
            },
        };
        let first = matrix * sides[0] * sides[1];
        let place = |index| first + piece.index_in_matrix(index);
        let sink = self.sink.map(|sink| sink.skip(first * size));
        let Some(sink) = sink.filter(|_| scaling.transposed) else {
            let bytes = self.decode(blocks, values, place)?;
            return sink.map_or(Ok(()), |sink| sink.write_window(&piece.elements(size * 8), bytes));
        };

        let [rows, columns] = piece.shape();
        for start in (0..columns).step_by(STRIP) {
            let strip = piece.part(0..rows, start..start + STRIP);
            let blocks = Blocks {
                shape: strip.shape(),
                codes: strip.elements(bits).gather(blocks.codes, strip_codes),
                scales: strip.scales(scheme).gather(blocks.scales, strip_scales),
                ..blocks
            };
            let bytes = self.decode(blocks, values, |index| place(strip.index_in_matrix(index)))?;
            let turned = turned.get(bytes.len());
            match size {
                2 => transpose_strip::<2>(bytes, turned),
                4 => transpose_strip::<4>(bytes, turned),
                _ => transpose_strip::<8>(bytes, turned),
            }
            let window = Window {
                rows: piece.columns.start + start..piece.columns.start + start + STRIP,
                bytes: piece.rows.start * size..piece.rows.end * size,
                stride: sides[0] * size,
            };
            sink.write_window(&window, turned)?;
        }
        Ok(())
    }

    /// The finite values of `blocks`. `place` gives the index in the tensor of each, for messages.
    fn decode<'b>(
        &self,
        blocks: Blocks<'_>,
        into: &'b mut Buffer,
        place: impl Fn(usize) -> usize,
    ) -> Result<&'b [u8]> {
        let Encoded { name, shape, .. } = self.encoded;
        let decode = |float_type: FloatType, bytes: &mut [u8]| {
            let Blocks { scaling, shape, codes, scales, tensor_scale } = blocks;
            Quantized::from_parts(scaling.scheme, shape, codes, scales, tensor_scale)
                .and_then(|parts| {
                    parts.single_threaded().dequantize_into(floats_mut(float_type, bytes))
                })
                .map_err(|source| Error::Quant { tensor: name.to_string(), source })
        };
        let count = blocks.shape[0] * blocks.shape[1];
        let bytes = into.get(count * self.float_type.size());
        decode(self.float_type, bytes)?;
        let Some(index) = first_non_finite(floats(self.float_type, bytes)) else {
            return Ok(bytes);
        };

        let position = self.encoded.in_plain_order(position_in(shape, place(index)));
        let mut exact = vec![0; count * FloatType::F64.size()];
        decode(FloatType::F64, &mut exact)?;
        let (value, scale) = (floats(FloatType::F64, &exact).value(index), blocks.scale_of(index));
        let element = blocks.scaling.scheme.element();
        Err(if !scale.is_finite() {
            let message = format!("holds {scale}, as the scale of `{name}` at {position:?}");
            FindingKind::InvalidScale.about(&blocks.scaling.scales.name, message).into()
        } else if element.bits() == 8 && !element.decode(blocks.codes[index]).is_finite() {
            non_finite(name, &position, value)
        } else {
            overflow(name, position, value, self.float_type)
        })
    }
}

impl Blocks<'_> {
    /// The block scale of the `index`th value.
    fn scale_of(&self, index: usize) -> f64 {
        let scheme = self.scaling.scheme;
        let [row, column] = [index / self.shape[1], index % self.shape[1]];
        let [rows, columns] = scheme.scale_grid([row + 1, column + 1]);
        let at = (rows - 1) * scheme.scale_grid(self.shape)[1] + columns - 1;
        match scheme.scale_type() {
            ScaleType::E8M0 => FloatFormat::E8M0.decode(self.scales[at]).into(),
            ScaleType::E4M3 => FloatFormat::E4M3FN.decode(self.scales[at]).into(),
            ScaleType::Float(float_type) => floats(float_type, self.scales).value(at),
        }
    }
}

/// The f32 that scales a whole matrix of a stack, which must be positive and finite.
pub(crate) fn read_tensor_scale(model: &Model, tensor: &Tensor, matrix: usize) -> Result<f32> {
    let mut bytes = [0; 4];
    model.data(tensor).skip(matrix % tensor.len() * bytes.len()).read(&mut bytes)?;
    let value = f32::from_le_bytes(bytes);
    if value > 0.0 && value.is_finite() {
        return Ok(value);
    }
    let message = format!("is {value}, and a tensor scale must be positive and finite");
    Err(FindingKind::InvalidScale.about(&tensor.name, message).into())
}

/// Turns rows of [`STRIP`] values of `SIZE` bytes into as many long rows.
fn transpose_strip<const SIZE: usize>(from: &[u8], to: &mut [u8]) {
    /// Rows that are read many times over, and so must stay in the first-level cache.
    const BAND: usize = 64;
    let from = from.as_chunks::<SIZE>().0.as_chunks::<STRIP>().0;
    let to = to.as_chunks_mut::<SIZE>().0;
    for (band, rows) in from.chunks(BAND).enumerate() {
        for (column, line) in to.chunks_mut(from.len()).enumerate().take(STRIP) {
            iter::zip(&mut line[band * BAND..], rows).for_each(|(to, row)| *to = row[column]);
        }
    }
}
