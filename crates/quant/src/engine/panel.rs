//! Moving values, codes and scales between a tensor and a panel.
//!
//! A *granule* is [`Partition::grain`] neighbours in a panel's row. The kernels take one scale for
//! each granule, whatever the shape of the blocks.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::dispatch;
use tensorbits_minifloat::scaled::{Scales, stage};
use tensorbits_minifloat::{FloatType, Floats};
use tensorbits_simd::level;

use super::Buffer;
use super::partition::Partition;

/// The most granules in a row for which finding its blocks would cost more than the rest.
const SHORT_ROW: usize = 8;

/// A rectangle of one cell, with each row padded with zeros to `stride` values.
#[derive(Clone, Debug)]
pub(super) struct Panel {
    pub(super) rows: Range<usize>,
    pub(super) columns: Range<usize>,
    pub(super) stride: usize,
    pub(super) whole_rows: bool,
    pub(super) offset_in_cell: usize,
    /// How far the cell's scales move on with each row: 0 if the rows share them.
    pub(super) scales_per_row: usize,
}

impl Panel {
    /// The values, padding included.
    pub(super) fn len(&self) -> usize {
        self.rows.len() * self.stride
    }

    /// Whether the tensor holds the values just as the panel does.
    pub(super) fn is_contiguous(&self) -> bool {
        self.stride == self.columns.len() && (self.whole_rows || self.rows.len() == 1)
    }

    /// The panel's values as the bytes of f32s, which are the tensor's own if they will do.
    pub(super) fn stage<'a>(
        &self,
        partition: &Partition,
        tensor: Floats<'a>,
        [staged, wide]: &'a mut [Buffer<f32>; 2],
    ) -> &'a [u8] {
        let values = tensor.slice(partition.values(&self.rows, &self.columns));
        let (width, pitch) = (self.columns.len(), partition.geometry.columns);
        let is_f32 = values.float_type() == FloatType::F32;
        if self.is_contiguous() && is_f32 {
            return values.bytes();
        }
        let staged = staged.get(self.len());
        if self.is_contiguous() {
            stage(values, staged);
            return cast_slice(staged);
        } else if width < self.stride {
            staged.fill(0.0);
        }
        if is_f32 || self.whole_rows {
            let mut bytes = values.bytes();
            if !is_f32 {
                // Rows may be too short to be worth a call each.
                let wide = wide.get(values.len());
                stage(values, wide);
                bytes = cast_slice(wide);
            }
            copy_rows(bytes, 4 * pitch, cast_slice_mut(staged), 4 * self.stride, 4 * width);
        } else {
            for (row, staged) in staged.chunks_mut(self.stride).enumerate() {
                stage(values.slice(row * pitch..row * pitch + width), &mut staged[..width]);
            }
        }
        cast_slice(staged)
    }

    /// The blocks that a row meets, counted from the cell's first, each with its granules.
    pub(super) fn blocks(
        &self,
        partition: &Partition,
    ) -> impl Iterator<Item = (usize, Range<usize>)> {
        let (size, grain) = (partition.geometry.block_columns, partition.grain.trailing_zeros());
        let (width, first) = (self.columns.len(), self.offset_in_cell / size);
        let (mut start, mut end) = (0, size - self.offset_in_cell % size);
        (first..).map_while(move |block| {
            let granules = start >> grain..(end.min(width) + (1 << grain) - 1) >> grain;
            let inside = start < width;
            (start, end) = (end, end.saturating_add(size));
            inside.then_some((block, granules))
        })
    }

    /// The scale of each granule, from those of the cell's blocks.
    pub(super) fn spread<'a>(
        &self,
        partition: &Partition,
        scales: &'a [f32],
        buffer: &'a mut Buffer<f32>,
    ) -> Scales<'a> {
        if let [only] = scales {
            return Scales::Uniform(*only);
        } else if partition.granules_are_blocks() {
            return Scales::new(scales, partition.grain);
        } else if partition.geometry.block_columns == 1
            && self.rows.len() == 1
            && self.is_contiguous()
        {
            return Scales::Each(&scales[self.offset_in_cell..]);
        }
        let granules = self.stride / partition.grain;

        if self.scales_per_row == 1 && granules <= SHORT_ROW {
            // One block to a row. The next row overwrites the excess of this fixed-size store.
            let spread = buffer.get(granules * scales.len() + SHORT_ROW);
            for (row, &scale) in scales.iter().enumerate() {
                spread[row * granules..][..SHORT_ROW].fill(scale);
            }
            return Scales::new(spread, partition.grain);
        }
        let spread = buffer.get(granules * self.rows.len());
        let distinct_rows = if self.scales_per_row == 0 { 1 } else { self.rows.len() };
        let (distinct, repeated) = spread.split_at_mut(distinct_rows * granules);
        let used = self.columns.len().div_ceil(partition.grain);
        for (row, spread) in distinct.chunks_mut(granules).enumerate() {
            let scales = &scales[row * self.scales_per_row..];
            if partition.geometry.block_columns == 1 {
                spread[..used].copy_from_slice(&scales[self.offset_in_cell..][..used]);
            } else {
                self.blocks(partition).for_each(|(block, range)| spread[range].fill(scales[block]));
            }
            spread[used..].iter_mut().for_each(|padding| *padding = 1.0);
        }
        repeated.chunks_mut(granules).for_each(|row| row.copy_from_slice(distinct));
        Scales::new(spread, partition.grain)
    }
}

/// Copies the first `len` bytes of each row.
pub(super) fn copy_rows(
    from: &[u8],
    from_pitch: usize,
    to: &mut [u8],
    to_pitch: usize,
    len: usize,
) {
    let pitches = [from_pitch, to_pitch];
    dispatch!(level(), _ => match len {
        4..16 => copy_short_rows::<4>(from, to, pitches, len),
        16..64 => copy_short_rows::<16>(from, to, pitches, len),
        64..256 => copy_short_rows::<64>(from, to, pitches, len),
        _ => for (from, to) in from.chunks(from_pitch).zip(to.chunks_mut(to_pitch)) {
            to[..len].copy_from_slice(&from[..len]);
        },
    });
}

/// Rows of `N` to 4 × `N` bytes, as four overlapping moves each: a call would cost more.
#[inline(always)]
fn copy_short_rows<const N: usize>(from: &[u8], to: &mut [u8], pitches: [usize; 2], len: usize) {
    let starts = [0, N.min(len - N), (2 * N).min(len - N), len - N];
    for (from, to) in from.chunks(pitches[0]).zip(to.chunks_mut(pitches[1])) {
        let (from, to) = (&from[..len], &mut to[..len]);
        for start in starts {
            to[start..start + N].copy_from_slice(&from[start..start + N]);
        }
    }
}
