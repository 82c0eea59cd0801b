//! Reading a piece of codes and scales out of a maker's arrangement, as a `Quantized`.

use tensorbits_container::{Entry, Model, Window};
use tensorbits_layout::{Conversion, Layout};
use tensorbits_minifloat::flip_signs;
use tensorbits_quant::{Block, DataType, Part, Parts, Quantized, Scheme, TensorScale};
use tensorbits_simd::Buffer;

use crate::convention::encoded::{Encoded, Scaling};
use crate::convention::spelling::{Arrangement, block_bytes, element_bits};
use crate::error::{Error, Result};
use crate::finding::FindingKind;
use crate::gguf;
use crate::stream::cut::{Piece, as_matrix, unit_for};
use crate::stream::workers::PartBuffers;

/// The rows of scales that NVIDIA's layout keeps together.
const TILED_ROWS: usize = 128;

/// The codes and scales of one matrix of a stack.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StoredBlocks<'a> {
    pub(crate) model: &'a Model,
    pub(crate) encoded: &'a Encoded<'a>,
    pub(crate) scaling: &'a Scaling<'a>,
    pub(crate) matrix: usize,
}

/// The least piece that can be read on its own.
pub(crate) fn stored_unit(scaling: &Scaling<'_>) -> [usize; 2] {
    let [rows, columns] = unit_for([scaling.scheme]).expect("larger blocks are not recognised");
    match scaling.spelling.arrangement {
        Arrangement::Tiled => [TILED_ROWS, columns],
        Arrangement::Interleaved => [rows, gguf::read::type_of(scaling.scheme).block_len()],
        _ => [rows, columns],
    }
}

impl StoredBlocks<'_> {
    pub(crate) fn sides(&self) -> [usize; 2] {
        let [rows, columns] = as_matrix(&self.encoded.shape);
        [rows / self.scaling.matrices, columns]
    }

    /// Reads a piece that splits no [unit](stored_unit).
    pub(crate) fn read<'b>(
        &self,
        piece: &Piece,
        into: &'b mut PartBuffers,
    ) -> Result<Quantized<'b>> {
        let Some(groups) = self.scaling.column_groups else {
            let parts = self.read_parts(piece, piece, into)?;
            return self.wrap(self.scaling.scheme, piece, parts.map_buffers(|_, bytes| &*bytes));
        };
        // Each value gets a copy of its group's scale and zero point.
        let groups = self.read_column_groups(groups, piece)?;
        let whole_rows = Piece::new(piece.rows.clone(), 0..piece.width, piece.width);
        let spread = self.read_parts(piece, &whole_rows, into)?.map_buffers(|part, bytes| {
            if part == Part::Codes {
                return bytes.to_vec();
            }
            let size = block_bytes(self.scaling.scheme).get(part).copied().unwrap_or(1);
            let mut each = Vec::with_capacity(piece.len() * size);
            for row in bytes.chunks(bytes.len() / piece.rows.len()) {
                groups
                    .iter()
                    .for_each(|group| each.extend_from_slice(&row[group * size..][..size]));
            }
            each
        });
        let scheme = self.scaling.scheme.with_block(Block::Run(1));
        self.wrap(scheme.expect("integers take any block"), piece, spread)
    }

    fn wrap<'b>(
        &self,
        scheme: Scheme,
        piece: &Piece,
        parts: Parts<impl Into<std::borrow::Cow<'b, [u8]>>, TensorScale>,
    ) -> Result<Quantized<'b>> {
        Quantized::new(scheme, piece.shape(), None, parts)
            .map(Quantized::single_threaded)
            .map_err(|source| Error::Quant { tensor: self.encoded.name.into(), source })
    }

    /// The codes of `piece`, and the other parts for the blocks of `scaled`.
    pub(crate) fn read_parts<'b>(
        &self,
        piece: &Piece,
        scaled: &Piece,
        into: &'b mut PartBuffers,
    ) -> Result<Parts<&'b mut [u8], TensorScale>> {
        let Scaling { scheme, spelling, parts, .. } = *self.scaling;
        if spelling.arrangement == Arrangement::Interleaved {
            let first_row = self.matrix * self.sides()[0];
            let read = gguf::read::read_parts(
                self.model.data(parts.codes),
                scheme,
                first_row,
                piece,
                into,
            )?;
            return Ok(read.with_tensor_scale(self.tensor_scale()?));
        }
        let sizes = block_bytes(scheme);
        let mut buffers = into.parts.iter_mut();
        let read = parts.try_map_buffers(|part, entry| -> Result<_> {
            let size = sizes.get(part).copied().unwrap_or(1);
            let window = match part {
                Part::Codes => {
                    let stride = spelling.row_bytes(scheme, piece.width);
                    Window { stride, ..piece.elements(element_bits(scheme)) }
                }
                _ => scaled.per_block(scheme, size),
            };
            let bytes = buffers.next().expect("there is one for each part").get(window.size());
            self.read_part(part, entry, &window, &mut into.spare, bytes).map(|()| bytes)
        })?;
        Ok(read.with_tensor_scale(self.tensor_scale()?))
    }

    /// Fills `out` with the `window` that the part would have if it were stored in plain rows.
    fn read_part(
        &self,
        part: Part,
        entry: &Entry,
        window: &Window,
        spare: &mut Buffer<u8>,
        out: &mut [u8],
    ) -> Result<()> {
        let bits = element_bits(self.scaling.scheme);
        let matrix_bytes = entry.bytes() as usize / self.scaling.matrices;
        let data = self.model.data(entry);
        let data = if entry.count() == 1 { data } else { data.skip(self.matrix * matrix_bytes) };
        let mut read = |window: Window| {
            data.read_window(&window, spare.get(window.size())).map(|()| window.size())
        };
        match (self.scaling.spelling.arrangement, part) {
            (Arrangement::Columns, _) if entry.count() > 1 => {
                let size = entry.data_type.bits().unwrap_or(8) as usize / 8;
                let rows = window.bytes.start / size..window.bytes.end / size;
                let across = Piece::new(rows, window.rows.clone(), matrix_bytes / window.stride);
                let len = read(across.elements(size * 8))?;
                transpose(spare.get(len), across.shape(), size, out);
            }
            (Arrangement::Tiled, Part::Scales) => {
                let stride = window.stride.next_multiple_of(4);
                let rows = window.rows.start..window.rows.end.next_multiple_of(TILED_ROWS);
                let dims = [rows.len(), stride];
                let len = read(Window { rows, bytes: 0..stride, stride })?;
                let mut plain = vec![0; len];
                Conversion::new(Layout::NvidiaScales128x4, Layout::Nd)
                    .plan(dims, 8)
                    .and_then(|plan| plan.run(spare.get(len), &mut plain))
                    .expect("the buffers hold whole tiles");
                Window { rows: 0..window.rows.len(), stride, ..window.clone() }.gather(&plain, out);
            }
            (_, Part::ZeroPoints) if entry.data_type == DataType::Int32 => {
                let words = window.rows.start * bits / 32..(window.rows.end * bits).div_ceil(32);
                let skipped = words.start * 32;
                let len =
                    read(Piece::new(words, window.bytes.clone(), window.stride).elements(32))?;
                let words = spare.get(len).as_chunks().0;
                let word =
                    |at: usize| words.get(at).map_or(0, |w| u64::from(u32::from_le_bytes(*w)));
                let width = window.bytes.len();
                for (index, zero_point) in out.iter_mut().enumerate() {
                    let first_bit = (window.rows.start + index / width) * bits - skipped;
                    let at = first_bit / 32 * width + index % width;
                    let code = (word(at) | word(at + width) << 32) >> (first_bit % 32);
                    *zero_point = ((code % (1 << bits)) as u8).wrapping_sub(1 << (bits - 1));
                }
            }
            (arrangement, _) => {
                data.read_window(window, out)?;
                match (arrangement, part) {
                    (Arrangement::Words, Part::Codes) => flip_rows(out, window.bytes.len(), bits),
                    (Arrangement::Tiled, Part::Codes) if bits == 4 => {
                        out.iter_mut().for_each(|byte| *byte = byte.rotate_left(4));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// The group of each column of `piece`. Makers write -1 where the columns are in order.
    fn read_column_groups(&self, entry: &Entry, piece: &Piece) -> Result<Vec<usize>> {
        let Block::Run(run) = self.scaling.scheme.block() else { unreachable!("only runs fit") };
        let mut bytes = vec![0; piece.columns.len() * 4];
        self.model.data(entry).skip(piece.columns.start * 4).read(&mut bytes)?;
        let count = piece.width.div_ceil(run);
        let stated = bytes.as_chunks().0.iter().map(|bytes| i32::from_le_bytes(*bytes));
        let groups = stated.zip(piece.columns.clone()).map(|(group, column)| match group {
            -1 => Ok(column / run),
            _ if (0..count as i64).contains(&group.into()) => Ok(group as usize),
            _ => {
                let message = format!("holds {group} at [{column}], and there are {count} groups");
                Err(FindingKind::InvalidScale.about(&entry.name, message).into())
            }
        });
        groups.collect()
    }

    /// It must be positive and finite.
    pub(crate) fn tensor_scale(&self) -> Result<Option<TensorScale>> {
        let Some(entry) = self.scaling.parts.tensor_scale else {
            // GGUF leaves out a scale of 1.
            return Ok(self
                .scaling
                .scheme
                .has_tensor_scale()
                .then_some(TensorScale::Multiplier(1.0)));
        };
        let mut bytes = [0; 4];
        self.model.data(entry).skip(self.matrix % entry.count() * bytes.len()).read(&mut bytes)?;
        let value = f32::from_le_bytes(bytes);
        if value > 0.0 && value.is_finite() {
            return Ok(Some((self.scaling.spelling.tensor_scale_kind)(value)));
        }
        let message = format!("is {value}, and a tensor scale must be positive and finite");
        Err(FindingKind::InvalidScale.about(&entry.name, message).into())
    }
}

/// Turns rows of signed integers into offset ones, or back.
pub(crate) fn flip_rows(codes: &mut [u8], row_bytes: usize, bits: usize) {
    // Codes that never straddle a byte need not be taken row by row.
    let run = if 8_usize.is_multiple_of(bits) { codes.len() } else { row_bytes };
    for row in codes.chunks_mut(run.max(1)) {
        flip_signs(row, bits as u32).expect("integers have 2 to 8 bits");
    }
}

/// Transposes a matrix whose elements have `size` bytes.
pub(crate) fn transpose(from: &[u8], [rows, columns]: [usize; 2], size: usize, to: &mut [u8]) {
    Conversion::new(Layout::Nchw, Layout::Nhwc)
        .plan([1, rows, 1, columns], size as u32 * 8)
        .and_then(|plan| plan.run(from, to))
        .expect("the buffers have the piece's size");
}
