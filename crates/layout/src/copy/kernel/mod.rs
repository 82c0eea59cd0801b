//! Moves a tile of bytes, in the way that suits its strides.
//!
//! Each kind of kernel moves a *cell*, the innermost part of the tile, at each of a table of
//! offsets. The loops that the table leaves over are walked outside the vector code.

mod prefetch;
mod runs;
mod shuffle;
#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code, reason = "streaming stores have no safe form")]
mod stream;
mod transpose;

use fearless_simd::Level;
use smallvec::SmallVec;
use tensorbits_minifloat::kernel::level;

pub(super) use self::prefetch::{prefetch, prefetch_all};
use self::shuffle::Shuffle;
use self::transpose::Transpose;
use super::block::{Axis, Block, walk, walk_ahead};
use super::tile::Tiling;

/// The bytes in the narrowest vector.
pub(super) const VECTOR: usize = 16;
/// The bytes in a cache line.
pub(super) const LINE: usize = 64;
/// So few runs are copied before a kernel could be chosen.
const RUNS_WITHOUT_KERNEL: usize = 32;
/// With fewer runs than this, preparing a vector kernel takes longer than copying them one by one.
const FEW_RUNS: usize = 256;
/// A call moves about this much, which is also how far ahead memory is fetched.
const CALL_BYTES: usize = 8 << 10;
/// A longer table of cells takes more time to make than it saves.
const CELLS_PER_CALL: usize = 128;
/// From this length on, the standard library copies a run best.
const LONG_RUN: usize = 4096;

/// Offsets in the source and the target.
#[derive(Clone, Copy, Default)]
struct Offsets {
    source: usize,
    target: usize,
}

/// Steps of `step` indexes along an axis. If they do not divide it, the last one starts early and
/// moves some bytes again, which spares every kernel a ragged edge.
#[derive(Clone, Copy)]
struct Steps {
    axis: Axis,
    step: usize,
}

type Loops = SmallVec<[Steps; 8]>;

enum Cell {
    Run(usize),
    Transpose(Transpose),
    Shuffle(Shuffle),
}

/// One call of a kernel: the buffers from its first cell on, and the offsets of the cells.
struct Call<'a> {
    source: &'a [u8],
    target: &'a mut [u8],
    cells: &'a [Offsets],
    /// How far a later call's bytes lie from this one's, wrapping if they lie before.
    ahead: Offsets,
}

pub(super) struct Kernel {
    level: Level,
    cell: Cell,
    cells: Vec<Offsets>,
    outer: Loops,
    /// How many calls ahead memory is fetched.
    calls_ahead: usize,
}

/// Copies a block of bytes. `is_large` says that its tensor does not fit the cache.
pub(super) fn copy(block: &Block, is_large: bool, source: &[u8], target: &mut [u8]) {
    let (run, outer) = block.runs();
    if block.len() / run <= RUNS_WITHOUT_KERNEL || run >= LONG_RUN {
        return walk(outer, block.source, block.target, &mut |from, to| {
            target[to..to + run].copy_from_slice(&source[from..from + run]);
        });
    }
    #[cfg(target_arch = "x86_64")]
    if is_large && stream::try_copy(block, source, target) {
        return;
    }
    let tiling = if is_large { Tiling::for_memory(block) } else { Tiling::new(block, 8) };
    tiling.parts(block, &mut |tile, repeats| {
        Kernel::new(&tile).run_each(repeats, &source[tile.source..], &mut target[tile.target..]);
    });
}

impl Kernel {
    /// The kernel for tiles with the axes of `tile`.
    pub(super) fn new(tile: &Block) -> Self {
        let (run, outer) = tile.runs();
        let is_few = tile.len() / run < FEW_RUNS;
        let (cell, mut loops) = match (!is_few).then(|| Transpose::new(run, outer)).flatten() {
            Some((transpose, loops)) => (Cell::Transpose(transpose), loops),
            None if is_few || run >= VECTOR => {
                (Cell::Run(run), outer.iter().map(|&axis| Steps::each(axis)).collect())
            }
            None => {
                let (shuffle, loops) = Shuffle::new(&tile.axes);
                (Cell::Shuffle(shuffle), loops)
            }
        };
        let cell_bytes = tile.len() / loops.iter().map(Steps::count).product::<usize>();
        let cells = table(&mut loops, (CALL_BYTES / cell_bytes.max(1)).min(CELLS_PER_CALL));
        let calls_ahead = CALL_BYTES / (cells.len() * cell_bytes).max(1);
        Self { level: level(), cell, cells, outer: loops, calls_ahead }
    }

    /// Moves the tile at the start of both buffers.
    pub(super) fn run(&self, source: &[u8], target: &mut [u8]) {
        self.run_each(&[], source, target);
    }

    /// Moves a tile for each index of `repeats`.
    fn run_each(&self, repeats: &[Axis], source: &[u8], target: &mut [u8]) {
        let calls = |visit: &mut dyn FnMut(usize, usize)| {
            walk(repeats, 0, 0, &mut |source, target| {
                walk_steps(&self.outer, Offsets { source, target }, visit);
            });
        };
        walk_ahead(self.calls_ahead, calls, |(from, to), next| {
            let ahead =
                Offsets { source: next.0.wrapping_sub(from), target: next.1.wrapping_sub(to) };
            self.call(&source[from..], &mut target[to..], ahead);
        });
    }

    fn call(&self, source: &[u8], target: &mut [u8], ahead: Offsets) {
        let call = Call { source, target, cells: &self.cells, ahead };
        match &self.cell {
            Cell::Run(len) => runs::run(self.level, *len, call),
            Cell::Transpose(transpose) => transpose.run(self.level, call),
            Cell::Shuffle(shuffle) => shuffle.run(self.level, call),
        }
    }
}

impl Steps {
    fn each(axis: Axis) -> Self {
        Self { axis, step: 1 }
    }

    fn count(&self) -> usize {
        self.axis.len.div_ceil(self.step)
    }

    fn offsets(self, base: Offsets) -> impl Iterator<Item = Offsets> {
        starts(self.axis.len, self.step).map(move |index| Offsets {
            source: base.source + index * self.axis.source,
            target: base.target + index * self.axis.target,
        })
    }
}

/// The starts of steps that cover `len`, which is at least one step.
#[inline(always)]
fn starts(len: usize, step: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(step)).map(move |number| (number * step).min(len - step))
}

fn walk_steps(loops: &[Steps], base: Offsets, visit: &mut dyn FnMut(usize, usize)) {
    match loops {
        [] => visit(base.source, base.target),
        [steps, faster @ ..] => steps.offsets(base).for_each(|at| walk_steps(faster, at, visit)),
    }
}

/// The offsets of every step of `loops`.
fn offsets(loops: &[Steps]) -> Vec<Offsets> {
    let mut offsets = Vec::with_capacity(loops.iter().map(Steps::count).product());
    offsets.push(Offsets::default());
    for steps in loops.iter().rev() {
        let faster = offsets.len();
        for at in steps.offsets(Offsets::default()).skip(1) {
            offsets.extend_from_within(..faster);
            for offset in offsets.iter_mut().rev().take(faster) {
                (offset.source, offset.target) =
                    (offset.source + at.source, offset.target + at.target);
            }
        }
    }
    offsets
}

/// Takes about `wanted` steps of the innermost `loops` into a table.
fn table(loops: &mut Loops, mut wanted: usize) -> Vec<Offsets> {
    let mut inner = Loops::new();
    while wanted > 1
        && let Some(steps) = loops.pop()
    {
        let count = steps.count();
        if count >= 2 * wanted {
            // Equal shares keep the overlap of the last one small.
            let len = count.div_ceil(count / wanted) * steps.step;
            loops.push(Steps { step: len, ..steps });
            inner.insert(0, Steps { axis: Axis { len, ..steps.axis }, ..steps });
            break;
        }
        inner.insert(0, steps);
        wanted /= count;
    }
    offsets(&inner)
}
