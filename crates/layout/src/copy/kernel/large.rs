//! Copies blocks of a tensor that does not fit the cache, where the order of accesses sets the speed.

use std::iter::repeat;

use super::prefetch::prefetch;
use super::{
    Axis, Block, Call, Cell, Kernel, LINE, LONG_RUN, Loops, Offsets, Steps, Tiling, offsets,
};

/// Copies a block of bytes.
pub(in crate::copy) fn copy(block: &Block, source: &[u8], target: &mut [u8]) {
    if block.runs().0 >= LONG_RUN {
        return Kernel::new(block, &[]).run(source, target);
    }
    #[cfg(target_arch = "x86_64")]
    if super::stream::try_copy(block, source, target) {
        return;
    }
    Tiling::for_memory(block)
        .parts(block, &mut |tile, repeats| copy_part(&tile, repeats, source, target));
}

/// Copies `tile` for each index of `repeats` with ordinary stores.
pub(super) fn copy_part(tile: &Block, repeats: &[Axis], source: &[u8], target: &mut [u8]) {
    let kernel = Kernel::new(tile, repeats);
    match kernel.cell {
        Cell::Butterfly(_) => {
            fetching(&kernel, tile, source, target, |call| kernel.call(call));
        }
        _ => kernel.run(source, target),
    }
}

/// Visits the calls of `kernel`, which was made for `tile`. It fetches in the order of its loads,
/// which is too scattered for memory. So before each call comes a share of the next tile.
pub(super) fn fetching(
    kernel: &Kernel,
    tile: &Block,
    source: &[u8],
    target: &mut [u8],
    visit: impl Fn(&mut Call<'_>),
) {
    let (calls, fetches) = (kernel.calls_per_tile, fetches(tile));
    let shares =
        (0..calls).map(|at| &fetches[at * fetches.len() / calls..(at + 1) * fetches.len() / calls]);
    let shares: Vec<_> = shares.collect();
    let next_tiles = kernel.calls.iter().step_by(calls).skip(1);
    let mut shares = next_tiles.flat_map(|next| repeat(next.source).zip(&shares));
    kernel.make_calls(0..kernel.calls.len(), source, target, |call| {
        if let Some((next, share)) = shares.next() {
            share.iter().for_each(|at| prefetch(source, next + at));
        }
        visit(call);
    });
}

/// The copies into and out of a buffer that holds `tile` in the target's order, without gaps.
pub(super) fn through_stage(tile: &Block) -> [Block; 2] {
    let (mut into, mut out, mut stride) = (tile.axes.clone(), tile.axes.clone(), 1);
    for (into, out) in into.iter_mut().zip(&mut out).rev() {
        (into.target, out.source) = (stride, stride);
        stride *= into.len;
    }
    [into, out].map(|axes| Block::new(0, 0, axes))
}

/// An offset in each line of the source that `tile` reads. Memory is fastest in order, so they ascend.
pub(super) fn fetches(tile: &Block) -> Vec<usize> {
    let [_, stretches] = through_stage(&tile.inverse());
    pieces(&stretches, LINE).iter().map(|piece| piece.target).collect()
}

/// The offsets of the runs of `block` in pieces of `len` bytes, in the target's order.
pub(super) fn pieces(block: &Block, len: usize) -> Vec<Offsets> {
    let (run, outer) = block.runs();
    let run = Steps { axis: Axis { len: run, source: 1, target: 1 }, step: len.min(run) };
    offsets(&outer.iter().map(|&axis| Steps::each(axis)).chain([run]).collect::<Loops>())
}
