//! Copies blocks of a tensor that does not fit the cache, where the order of accesses sets the speed.

use std::iter::repeat;

use super::{Axis, Block, Cell, Kernel, LINE, LONG_RUN, Loops, Offsets, Steps, Tiling};
use super::{offsets, prefetch, stream};

/// Copies a block of bytes.
pub(in crate::copy) fn copy(block: &Block, source: &[u8], target: &mut [u8]) {
    if block.runs().0 >= LONG_RUN {
        return Kernel::new(block, &[]).run(source, target);
    }
    // Only x86-64 has streaming stores.
    if !(cfg!(target_arch = "x86_64") && stream::try_copy(block, source, target)) {
        let tiling = Tiling::new(block, 8);
        tiling
            .for_each_shape(block, &mut |tile, repeats| copy_tiles(&tile, repeats, source, target));
    }
}

/// Copies `tile` for each index of `repeats` with ordinary stores.
pub(super) fn copy_tiles(tile: &Block, repeats: &[Axis], source: &[u8], target: &mut [u8]) {
    let kernel = Kernel::new(tile, repeats);
    if !matches!(kernel.cell, Cell::Butterfly(_)) {
        return kernel.run(source, target);
    }
    fetch_during_calls(&kernel, tile, source, |number| kernel.call(number, source, target));
}

/// Visits the number of each call of `kernel`, which was made for `tile`, and meanwhile fetches the
/// next tile in ascending order. A butterfly's own loads are too scattered for main memory.
pub(super) fn fetch_during_calls(
    kernel: &Kernel,
    tile: &Block,
    source: &[u8],
    mut visit: impl FnMut(usize),
) {
    let calls = kernel.calls_per_tile;
    let lines = source_lines(tile);
    let share = |call| &lines[call * lines.len() / calls..(call + 1) * lines.len() / calls];
    let shares: Vec<_> = (0..calls).map(share).collect();
    let next_tiles = kernel.calls.iter().step_by(calls).skip(1);
    let mut shares = next_tiles.flat_map(|next| repeat(next.source).zip(&shares));
    for number in 0..kernel.calls.len() {
        if let Some((next, share)) = shares.next() {
            share.iter().for_each(|at| prefetch(source, next + at));
        }
        visit(number);
    }
}

/// The copies into and out of a buffer that holds `tile` in the target's order, without gaps.
pub(super) fn through_stage(tile: &Block) -> [Block; 2] {
    let (mut into, mut out) = (tile.axes.clone(), tile.axes.clone());
    let mut stride = 1;
    for (into, out) in into.iter_mut().zip(&mut out).rev() {
        (into.target, out.source) = (stride, stride);
        stride *= into.len;
    }
    [into, out].map(|axes| Block::new(0, 0, axes))
}

/// An offset in each cache line of the source that `tile` reads, in ascending order.
pub(super) fn source_lines(tile: &Block) -> Vec<usize> {
    let [_, stretches] = through_stage(&tile.inverse());
    offsets_every(LINE, &stretches).iter().map(|at| at.target).collect()
}

/// The offsets of every `step` bytes along the runs of `block`, in the target's order.
pub(super) fn offsets_every(step: usize, block: &Block) -> Vec<Offsets> {
    let (run, outer) = block.runs();
    let run = Steps { axis: Axis { len: run, source: 1, target: 1 }, step: step.min(run) };
    offsets(&outer.iter().map(|&axis| Steps::each(axis)).chain([run]).collect::<Loops>())
}
