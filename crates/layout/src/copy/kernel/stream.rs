//! Writes a large target past the cache, which spares reading each line before overwriting it.

use fearless_simd::Simd;
use tensorbits_simd::{Stream, streaming};

use super::butterfly::Sink;
use super::large::{copy_tiles, fetch_during_calls, offsets_every, source_lines, through_stage};
use super::{Axis, Block, CALL_BYTES, Cell, Kernel, LINE, Offsets, Tiling, VECTOR, prefetch};
use crate::copy::block::{walk, walk_ahead};
use crate::copy::stage::with_stages;

/// Streaming part of a line is slow, and a stretch of the target may have one at each end.
const SHORTEST_STRETCH: usize = 4 * LINE;
/// With fewer stretches to a tile, ordinary stores lose less time than staging takes.
const STRETCHES_TO_STAGE: usize = 32;
/// Calls this short keep reads and writes of memory going side by side.
const SHORT_CALL: usize = 2 << 10;
/// How far ahead the source is fetched.
const AHEAD_BYTES: usize = 16 << 10;

/// Streams a tile for each index of its repeats if it can, and tells whether it did.
type Method = fn(&Block, &[Axis], &[u8], &mut [u8]) -> bool;

/// One line of a tile's target.
struct Line {
    sources: [usize; LINE / VECTOR],
    target: usize,
    /// What to fetch of a later tile meanwhile.
    fetch: usize,
}

/// Copies `block` if its first and most common shape of tile suits streaming. Tells whether it did.
pub(super) fn try_copy(block: &Block, source: &[u8], target: &mut [u8]) -> bool {
    let mut try_with = |tiling: Tiling, method: Method| {
        let mut suits = None;
        tiling.for_each_shape(block, &mut |tile, repeats| {
            let is_done = suits != Some(false) && method(&tile, repeats, source, target);
            if *suits.get_or_insert(is_done) && !is_done {
                copy_tiles(&tile, repeats, source, target);
            }
        });
        suits == Some(true)
    };
    let tiles = |stretches| Tiling::sized(block, stretches, CALL_BYTES, true);
    let run = block.runs().0;
    let mut tiling = tiles([8 * LINE, SHORTEST_STRETCH]);
    if run >= VECTOR {
        return try_with(tiling, try_by_vectors);
    }
    // A large tile has so many rows that they evict each other from the second cache, so it gets
    // fewer and longer ones. With single bytes, that would leave too little of each target line.
    if run > 1 && tiling.len() > 4 * CALL_BYTES {
        tiling = tiles([32 * LINE, SHORTEST_STRETCH / 2]);
    }
    // Short runs take many rows to fill a stretch of the target, so a stage holds less of each row.
    try_with(tiling, try_by_lines) || try_with(tiles([4 * LINE, SHORTEST_STRETCH]), try_by_vectors)
}

/// Streams straight from the registers, if a butterfly has whole, aligned lines of the target
/// there. That keeps memory busy while it computes, which a stage does not.
fn try_by_lines(tile: &Block, repeats: &[Axis], source: &[u8], target: &mut [u8]) -> bool {
    let start = target.as_ptr().addr() + tile.target;
    let (stretch, stretches) = tile.target_stretches(0);
    let strides = stretches.iter().chain(repeats).map(|axis| axis.target);
    if strides.chain([start, stretch]).any(|bytes| bytes % LINE != 0) {
        return false;
    }
    let kernel = Kernel::with_calls_of(SHORT_CALL, tile, repeats);
    let Cell::Butterfly(butterfly) = &kernel.cell else { return false };
    // With more stores than the tile has lines, some overlap, and so start inside a line.
    let cells = kernel.cells.len() * kernel.calls_per_tile;
    if butterfly.lines().map(|lines| lines * cells) != Some(tile.len() / LINE) {
        return false;
    }
    streaming(target, |stream| {
        fetch_during_calls(&kernel, tile, source, |number| {
            let at = kernel.calls[number];
            let sink = StreamFrom { stream, start: at.target };
            let ahead = kernel.ahead_of(number);
            butterfly.run_into(kernel.level, &source[at.source..], &kernel.cells, ahead, sink);
        });
    });
    true
}

struct StreamFrom<'a, 'target> {
    stream: &'a mut Stream<'target>,
    start: usize,
}

impl Sink for StreamFrom<'_, '_> {
    #[inline(always)]
    fn skip(&mut self, offset: usize) -> impl Sink {
        StreamFrom { stream: self.stream, start: self.start + offset }
    }

    #[inline(always)]
    fn put<S: Simd>(&mut self, simd: S, offset: usize, bytes: &[u8], _: Offsets) {
        let line = bytes.try_into().expect("only whole lines are streamed");
        self.stream.write_line(simd, self.start + offset, line);
    }
}

/// Streams vector by vector, which suits any level and a target that starts inside a line. Unless
/// the runs are whole vectors, each tile is first put in the target's order in a stage.
fn try_by_vectors(tile: &Block, repeats: &[Axis], source: &[u8], target: &mut [u8]) -> bool {
    let [to_stage, from_stage] = through_stage(tile);
    let (stretch, stretches) = from_stage.runs();
    let start = target.as_ptr().addr() + tile.target;
    let strides = stretches.iter().chain(repeats).map(|axis| axis.target);
    let is_aligned = strides.chain([start]).all(|bytes| bytes % VECTOR == 0);
    if stretch < SHORTEST_STRETCH || stretch % LINE != 0 || !is_aligned {
        return false;
    }
    let staging = (!tile.runs().0.is_multiple_of(VECTOR)).then(|| Kernel::new(&to_stage, &[]));
    if staging.as_ref().is_some_and(|kernel| !is_worth_staging(tile, &from_stage, kernel)) {
        return false;
    }
    let lines = lines(tile, if staging.is_some() { &from_stage } else { tile });
    with_stages([tile.len()], |[stage]| {
        streaming(target, |stream| {
            let tiles =
                |visit: &mut dyn FnMut(_, _)| walk(repeats, tile.source, tile.target, visit);
            walk_ahead(AHEAD_BYTES / tile.len(), tiles, |(from, to), (later, _)| {
                let mut bytes = &source[from..];
                if let Some(kernel) = &staging {
                    kernel.run(bytes, stage);
                    bytes = stage;
                }
                write_lines(&lines, bytes, stream, to, &source[later..]);
            });
        });
    });
    true
}

/// Writes one tile at `start`, and fetches the one at the start of `later`. Not inlined, since
/// each streaming store would make the caller's closures load their captures again.
#[inline(never)]
fn write_lines(lines: &[Line], source: &[u8], stream: &mut Stream<'_>, start: usize, later: &[u8]) {
    let last = source.len().strict_sub(VECTOR);
    for line in lines {
        prefetch(later, line.fetch);
        let mut vectors = [[0; VECTOR]; LINE / VECTOR];
        for (vector, &at) in vectors.iter_mut().zip(&line.sources) {
            // With this check the compiler drops the two of the slice.
            assert!(at <= last);
            vector.copy_from_slice(&source[at..][..VECTOR]);
        }
        stream.write(start + line.target, vectors.as_flattened());
    }
}

fn is_worth_staging(tile: &Block, from_stage: &Block, staging: &Kernel) -> bool {
    let run = tile.runs().0;
    let (stretch, stretches) = from_stage.runs();
    // Transposing bytes in narrow vectors, or pairs of them into close rows, is slower than memory.
    let is_close = stretches.last().is_some_and(|axis| axis.target <= 2 * stretch);
    match staging.cell {
        Cell::Butterfly(_) => !stretches.is_empty(),
        Cell::Transpose(_) if run == 1 || run == 2 && is_close => false,
        _ => tile.len() / stretch >= STRETCHES_TO_STAGE,
    }
}

/// The lines that `copy` writes, each with a share of the fetches of `tile`.
fn lines(tile: &Block, copy: &Block) -> Vec<Line> {
    let vectors = offsets_every(VECTOR, copy);
    let lines = vectors.as_chunks().0;
    let fetches = source_lines(tile);
    let line = |(at, vectors): (usize, &[Offsets; _])| Line {
        sources: vectors.map(|vector| vector.source),
        target: vectors[0].target,
        fetch: fetches[at * fetches.len() / lines.len()],
    };
    lines.iter().enumerate().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Transposes a matrix of `run`-byte units into rows with `gap` bytes between them, `skew`
    /// bytes into a line. Checks the bytes, and tells whether they were streamed.
    fn streams(run: usize, [rows, columns]: [usize; 2], gap: usize, skew: usize) -> bool {
        let pitch = rows * run + gap;
        let axes = [(columns, run, pitch), (rows, columns * run, run), (run, 1, 1)];
        let axes = axes.map(|(len, source, target)| Axis { len, source, target });
        let source: Vec<_> = (0..rows * columns * run).map(|at| (at % 251) as u8).collect();
        let mut expected = vec![u8::MAX; columns * pitch];
        let mut found = vec![u8::MAX; LINE + skew + expected.len()];
        let start = found.as_ptr().addr().wrapping_neg() % LINE + skew;
        let found = &mut found[start..][..expected.len()];

        let is_streamed = try_copy(&Block::new(0, 0, axes), &source, found);
        for (at, &byte) in source.iter().enumerate().filter(|_| is_streamed) {
            let (row, column) = (at / run / columns, at / run % columns);
            expected[column * pitch + row * run + at % run] = byte;
        }
        assert!(found == expected, "runs of {run}, {rows} by {columns}");
        is_streamed
    }

    #[test]
    fn runs_of_whole_vectors_are_streamed_whatever_remains_of_a_tile() {
        for run in [16, 32, 48, 320] {
            assert!(streams(run, [64, 128], 0, 0));
            assert!(streams(run, [67, 131], 16, 48));
        }
    }

    #[test]
    fn shorter_runs_are_streamed_from_a_stage_or_from_registers() {
        for run in [2, 3, 4, 8] {
            assert!(streams(run, [528, 531], 16, 32));
            assert!(streams(run, [576, 512], 64, 0));
        }
    }

    #[test]
    fn a_target_of_short_or_unaligned_stretches_is_left_untouched() {
        assert!(!streams(16, [64, 128], 0, 8));
        assert!(!streams(16, [64, 128], 8, 0));
        assert!(!streams(16, [12, 128], 16, 0));
        assert!(!streams(16, [17, 128], 16, 0));
    }
}
