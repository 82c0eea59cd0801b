//! The largest magnitude of each block, as f32 bits. Those order as integers do, with NaN on top.

use bytemuck::cast_slice;
use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use tensorbits_simd::lanes::MAGNITUDE;
use tensorbits_simd::level;

use super::Buffer;
use super::panel::Panel;
use super::partition::Partition;

/// Raises the `maxima` of a cell's blocks to those of one of its panels, and returns the
/// largest. They must start at 0, unless [`Partition::granules_are_blocks`].
pub(super) fn raise(
    partition: &Partition,
    panel: &Panel,
    values: &[u8],
    granules: &mut Buffer<u32>,
    maxima: &mut [u32],
) -> u32 {
    let grain = partition.grain;
    if partition.granules_are_blocks() {
        return of_runs(values, grain, maxima);
    }
    let granules: &[[u8; 4]] = if grain == 1 {
        values.as_chunks().0
    } else {
        let granules = granules.get(panel.len() / grain);
        of_runs(values, grain, granules);
        cast_slice(granules)
    };
    dispatch!(level(), _ => {
        fold(partition, panel, granules, maxima);
        maxima.iter().fold(0, |largest, &maximum| largest.max(maximum))
    })
}

#[inline(always)]
fn fold(partition: &Partition, panel: &Panel, granules: &[[u8; 4]], maxima: &mut [u32]) {
    for (row, granules) in granules.chunks(panel.stride / partition.grain).enumerate() {
        let maxima = &mut maxima[row * panel.scales_per_row..];
        if partition.geometry.block_columns == 1 {
            for (maximum, bits) in
                maxima[panel.offset_in_cell..].iter_mut().zip(&granules[..panel.columns.len()])
            {
                *maximum = (u32::from_le_bytes(*bits) & MAGNITUDE).max(*maximum);
            }
            continue;
        }
        if partition.geometry.block_columns >= partition.geometry.columns {
            maxima[0] = largest(maxima[0], granules);
            continue;
        }
        for (block, range) in panel.blocks(partition) {
            maxima[block] = largest(maxima[block], &granules[range]);
        }
    }
}

#[inline(always)]
fn largest(mut maximum: u32, granules: &[[u8; 4]]) -> u32 {
    for bits in granules {
        maximum = maximum.max(u32::from_le_bytes(*bits) & MAGNITUDE);
    }
    maximum
}

/// Returns the largest.
fn of_runs(values: &[u8], run: usize, out: &mut [u32]) -> u32 {
    dispatch!(level(), simd => match run {
        16 => of_runs_with::<_, 16>(simd, values, out).reduce_max(),
        _ => of_runs_with::<_, 32>(simd, values, out).reduce_max(),
    })
}

/// Takes as many runs at a time as a vector has lanes. Each is first folded into one vector; then
/// pairs of vectors are merged, neighbour against neighbour, until each run is down to one lane.
/// Some lane of the result holds the largest.
#[inline(always)]
fn of_runs_with<S: Simd, const RUN: usize>(simd: S, values: &[u8], out: &mut [u32]) -> S::u32s {
    let lanes = S::u32s::LEN;
    let mut largest = S::u32s::splat(simd, 0);
    let whole = out.len() / lanes * lanes;
    let (out, out_rest) = out.split_at_mut(whole);
    for (values, out) in values.chunks_exact(lanes * RUN * 4).zip(out.chunks_exact_mut(lanes)) {
        let mut folded = [largest; 16];
        for index in 0..lanes {
            folded[index] = fold_run(simd, &values[index * RUN * 4..][..RUN * 4]);
        }
        if lanes == 16 {
            merge::<S>(&mut folded, 8);
        }
        if lanes >= 8 {
            merge::<S>(&mut folded, 4);
        }
        merge::<S>(&mut folded, 2);
        merge::<S>(&mut folded, 1);
        folded[0].store_slice(out);
        largest = largest.max(folded[0]);
    }
    for (run, out) in values[whole * RUN * 4..].chunks_exact(RUN * 4).zip(out_rest) {
        let folded = fold_run(simd, run);
        (*out, largest) = (folded.reduce_max(), largest.max(folded));
    }
    largest
}

#[inline(always)]
fn fold_run<S: Simd>(simd: S, run: &[u8]) -> S::u32s {
    let mut largest = S::u32s::splat(simd, 0);
    for bytes in run.chunks_exact(S::u8s::LEN) {
        largest = largest.max(S::u8s::from_slice(simd, bytes).bitcast::<S::u32s>() & MAGNITUDE);
    }
    largest
}

#[inline(always)]
fn merge<S: Simd>(vectors: &mut [S::u32s; 16], pairs: usize) {
    for pair in 0..pairs {
        let (even, odd) = vectors[2 * pair].deinterleave(vectors[2 * pair + 1]);
        vectors[pair] = even.max(odd);
    }
}
