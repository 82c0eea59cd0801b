//! Moves a tile of bytes, in the way that suits its strides.
//!
//! One *call* enters the vector code once, and moves a cell at each offset of a table. A tile takes
//! one or more calls.

mod butterfly;
pub(super) mod large;
mod runs;
mod shuffle;
mod stream;
mod transpose;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch};
use smallvec::SmallVec;
pub(super) use tensorbits_simd::LINE;
use tensorbits_simd::level;

use self::butterfly::Butterfly;
use self::shuffle::Shuffle;
use self::transpose::Transpose;
use super::block::{Axis, Block};
use super::tile::Tiling;

/// The bytes in the narrowest vector.
pub(super) const VECTOR: usize = 16;
/// A tile that takes no more cycles than this as runs is not worth choosing a kernel for.
const FEW_CYCLES: usize = 48;
/// The search for a kernel stops at this many cycles for a tile, plus this many for each line.
const ENOUGH_CYCLES: [usize; 2] = [300, 7];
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
    Butterfly(Butterfly),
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
    calls: Vec<Offsets>,
    calls_per_tile: usize,
    /// How many calls ahead memory is fetched.
    calls_ahead: usize,
}

/// Visits kernels that together copy a block of bytes.
pub(super) fn choose(block: &Block, visit: &mut dyn FnMut(Kernel)) {
    if block.runs().0 >= LONG_RUN {
        return visit(Kernel::new(block, &[]));
    }
    Tiling::new(block, 8)
        .for_each_shape(block, &mut |tile, repeats| visit(Kernel::new(&tile, repeats)));
}

impl Kernel {
    /// The kernel that moves `tile` for each index of `repeats`.
    pub(super) fn new(tile: &Block, repeats: &[Axis]) -> Self {
        Self::with_calls_of(CALL_BYTES, tile, repeats)
    }

    fn with_calls_of(bytes: usize, tile: &Block, repeats: &[Axis]) -> Self {
        let level = level();
        let (cell, mut loops) = Cell::new(level, tile);
        let cell_bytes = (tile.len() / count(&loops)).max(1);
        let cells = table(&mut loops, (bytes / cell_bytes).min(CELLS_PER_CALL));
        let calls_ahead = (CALL_BYTES / (cells.len() * cell_bytes)).clamp(1, 4);
        let calls_per_tile = count(&loops);
        let outer: Loops = repeats.iter().copied().map(Steps::each).chain(loops).collect();
        let calls = offsets_from(Offsets { source: tile.source, target: tile.target }, &outer);
        Self { level, cell, cells, calls, calls_per_tile, calls_ahead }
    }

    pub(super) fn run(&self, source: &[u8], target: &mut [u8]) {
        (0..self.calls.len()).for_each(|number| self.call(number, source, target));
    }

    /// Moves the tiles, and lets `finish` work on each in the target.
    pub(super) fn run_tiles(&self, source: &[u8], target: &mut [u8], finish: impl Fn(&mut [u8])) {
        for first in (0..self.calls.len()).step_by(self.calls_per_tile) {
            (first..first + self.calls_per_tile)
                .for_each(|number| self.call(number, source, target));
            finish(&mut target[self.calls[first].target..]);
        }
    }

    #[inline]
    fn call(&self, number: usize, source: &[u8], target: &mut [u8]) {
        let at = self.calls[number];
        let (source, target) = (&source[at.source..], &mut target[at.target..]);
        let call = Call { source, target, cells: &self.cells, ahead: self.ahead_of(number) };
        match &self.cell {
            Cell::Run(len) => runs::run(self.level, *len, call),
            Cell::Butterfly(butterfly) => butterfly.run(self.level, call),
            Cell::Transpose(transpose) => transpose.run(self.level, call),
            Cell::Shuffle(shuffle) => shuffle.run(self.level, &mut { call }),
        }
    }

    /// How far from this call's bytes those lie that it should fetch.
    #[inline]
    fn ahead_of(&self, number: usize) -> Offsets {
        let at = &self.calls[number];
        let later = self.calls.get(number + self.calls_ahead).unwrap_or(at);
        let source = later.source.wrapping_sub(at.source);
        Offsets { source, target: later.target.wrapping_sub(at.target) }
    }
}

/// Hints that the byte `ahead` of the start of `bytes` will be used soon. It need not exist. A tile
/// jumps about too much for the CPU to guess.
#[inline(always)]
fn prefetch(bytes: &[u8], ahead: usize) {
    tensorbits_simd::prefetch(bytes.as_ptr().wrapping_add(ahead));
}

impl Cell {
    /// The cell that moves `tile` in the least time, and the loops that repeat it.
    fn new(level: Level, tile: &Block) -> (Self, Loops) {
        let (run, outer) = tile.runs();
        let axes = &tile.axes[..];
        let wide = is_wide(level);
        let candidates: [&dyn Fn() -> Option<(Self, Loops)>; 4] = [
            &|| wide.then(|| Butterfly::cell(axes))?,
            &|| Transpose::cell(run, outer),
            &|| wide.then(|| Shuffle::wide_cell(axes))?,
            &|| (run < VECTOR).then(|| Shuffle::narrow_cell(axes)),
        ];
        let mut best = (Self::Run(run), outer.iter().map(|&axis| Steps::each(axis)).collect());
        let enough = ENOUGH_CYCLES[0] + ENOUGH_CYCLES[1] * tile.len() / LINE;
        let limits = [FEW_CYCLES, if wide { enough } else { FEW_CYCLES }, enough, enough];
        for (candidate, enough) in candidates.into_iter().zip(limits) {
            if run >= LINE || cost(&best) <= enough {
                break;
            }
            if let Some(other) = candidate().filter(|other| cost(other) < cost(&best)) {
                best = other;
            }
        }
        best
    }
}

/// About how many cycles it takes to repeat a cell along its loops.
fn cost((cell, loops): &(Cell, Loops)) -> usize {
    let cells = count(loops);
    match cell {
        Cell::Run(_) => 3 * cells,
        Cell::Butterfly(butterfly) => butterfly.cost() * cells,
        Cell::Transpose(transpose) => transpose.cost() * cells,
        Cell::Shuffle(shuffle) => shuffle.cost(cells),
    }
}

/// Whether a vector holds a line, and so any of its bytes can be picked in one step.
fn is_wide(level: Level) -> bool {
    fn holds_line<S: Simd>(_: S) -> bool {
        S::u8s::LEN == LINE
    }
    dispatch!(level, simd => holds_line(simd))
}

impl Steps {
    fn each(axis: Axis) -> Self {
        Self { axis, step: 1 }
    }

    fn count(&self) -> usize {
        self.axis.len.div_ceil(self.step)
    }

    fn offsets(self) -> impl Iterator<Item = Offsets> {
        starts(self.axis.len, self.step).map(move |index| Offsets {
            source: index * self.axis.source,
            target: index * self.axis.target,
        })
    }
}

/// The starts of steps that cover `len`, which is at least one step.
#[inline(always)]
fn starts(len: usize, step: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(step)).map(move |number| (number * step).min(len - step))
}

/// The number of steps in `loops`.
fn count(loops: &[Steps]) -> usize {
    loops.iter().map(Steps::count).product()
}

/// The offsets of every step of `loops`.
fn offsets(loops: &[Steps]) -> Vec<Offsets> {
    offsets_from(Offsets::default(), loops)
}

fn offsets_from(start: Offsets, loops: &[Steps]) -> Vec<Offsets> {
    let mut offsets = vec![start; count(loops)];
    let mut done = 1;
    for steps in loops.iter().rev() {
        let (faster, rest) = offsets.split_at_mut(done);
        for (copy, at) in rest.chunks_exact_mut(done).zip(steps.offsets().skip(1)) {
            for (offset, Offsets { source, target }) in copy.iter_mut().zip(&*faster) {
                *offset = Offsets { source: source + at.source, target: target + at.target };
            }
        }
        done *= steps.count();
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
