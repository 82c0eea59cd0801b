//! Writes a large target past the cache, which spares reading each line before overwriting it.

use std::arch::x86_64::{__m128i, __m512i, _mm_sfence, _mm_stream_si128, _mm512_stream_si512};

use fearless_simd::prelude::*;
use fearless_simd::u8x64;

use super::butterfly::Sink;
use super::large::{copy_part, fetches, fetching, pieces, through_stage};
use super::prefetch::prefetch;
use super::{Axis, Block, CALL_BYTES, Cell, Kernel, LINE, Offsets, Tiling, VECTOR, is_wide, level};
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
type TryPart = fn(&Block, &[Axis], &[u8], &mut [u8]) -> bool;

/// Moves tiles of one shape, a line's worth of the target at a time.
struct Stream {
    lines: Vec<Line>,
    /// Unless the tile is made of runs of whole vectors, this puts it in the target's order first.
    staging: Option<Kernel>,
}

struct Line {
    sources: [usize; LINE / VECTOR],
    /// In vectors.
    target: usize,
    /// What to fetch of a later tile meanwhile.
    fetch: usize,
}

/// Ends a series of streaming stores when dropped, so also on a panic.
struct Fence;

/// Copies `block` if its main part suits streaming, and tells whether it did.
pub(super) fn try_copy(block: &Block, source: &[u8], target: &mut [u8]) -> bool {
    let mut try_with = |tiling: Tiling, try_part: TryPart| {
        let mut suits = None;
        tiling.parts(block, &mut |tile, repeats| {
            let is_done = suits != Some(false) && try_part(&tile, repeats, source, target);
            if *suits.get_or_insert(is_done) && !is_done {
                copy_part(&tile, repeats, source, target);
            }
        });
        suits == Some(true)
    };
    let tiles = |stretches| Tiling::sized(block, stretches, CALL_BYTES, true);
    let run = block.runs().0;
    if run >= VECTOR {
        return try_with(tiles([8 * LINE, SHORTEST_STRETCH]), try_vectors);
    }
    let mut in_lines = tiles([8 * LINE, SHORTEST_STRETCH]);
    // So many rows of the source may crowd each other out of the second cache. Fewer would leave
    // single bytes too little of the target.
    if run > 1 && in_lines.len() > 4 * CALL_BYTES {
        in_lines = tiles([32 * LINE, SHORTEST_STRETCH / 2]);
    }
    // Short runs take many rows to fill a stretch of the target, so less of each fits a stage.
    try_with(in_lines, try_lines) || try_with(tiles([4 * LINE, SHORTEST_STRETCH]), try_vectors)
}

/// Streams straight from the registers, if a kernel has whole lines of the target there. That keeps
/// memory busy while it computes, which a stage does not.
fn try_lines(tile: &Block, repeats: &[Axis], source: &[u8], target: &mut [u8]) -> bool {
    let start = target.as_ptr().addr();
    let (stretch, stretches) = tile.target_stretches(0);
    let strides = stretches.iter().chain(repeats).map(|axis| axis.target);
    if !is_wide(level()) || strides.chain([start + tile.target, stretch]).any(|at| at % LINE != 0) {
        return false;
    }
    let kernel = Kernel::with_calls_of(SHORT_CALL, tile, repeats);
    let Kernel { level, cell: Cell::Butterfly(butterfly), cells, calls_per_tile, .. } = &kernel
    else {
        return false;
    };
    // Steps that do not overlap take every index once, so their pieces are the target's lines.
    if butterfly.lines().map(|lines| lines * cells.len() * calls_per_tile)
        != Some(tile.len() / LINE)
    {
        return false;
    }
    let fence = Fence;
    fetching(&kernel, tile, source, target, |call| butterfly.run(*level, call, &fence));
    true
}

/// Streams vector by vector, which suits any level and a target that starts inside a line.
fn try_vectors(tile: &Block, repeats: &[Axis], source: &[u8], target: &mut [u8]) -> bool {
    let (source, target) = (&source[tile.source..], &mut target[tile.target..]);
    let whole = target.len() / VECTOR * VECTOR;
    let Ok(target) = bytemuck::try_cast_slice_mut(&mut target[..whole]) else { return false };
    let Some(stream) = Stream::new(tile, repeats) else { return false };
    with_stages([tile.len()], |[stage]| {
        let fence = Fence;
        let tiles = |visit: &mut dyn FnMut(_, _)| walk(repeats, 0, 0, visit);
        walk_ahead(AHEAD_BYTES / tile.len(), tiles, |(from, to), (later, _)| {
            let mut bytes = &source[from..];
            if let Some(kernel) = &stream.staging {
                kernel.run(bytes, stage);
                bytes = stage;
            }
            stream.write(bytes, &mut target[to / VECTOR..], &source[later..], &fence);
        });
    });
    true
}

impl Stream {
    fn new(tile: &Block, repeats: &[Axis]) -> Option<Self> {
        let [to_stage, from_stage] = through_stage(tile);
        let (run, (stretch, stretches)) = (tile.runs().0, from_stage.runs());
        let is_direct = run.is_multiple_of(VECTOR);
        let is_aligned = stretches.iter().chain(repeats).all(|axis| axis.target % VECTOR == 0);
        if stretch < SHORTEST_STRETCH || !stretch.is_multiple_of(LINE) || !is_aligned {
            return None;
        }
        let staging = (!is_direct).then(|| Kernel::new(&to_stage, &[]));
        // Transposing bytes in narrow vectors, or pairs of them into close rows, is slower than
        // memory as it is.
        let is_close = stretches.last().is_some_and(|axis| axis.target <= 2 * stretch);
        let is_slow = run == 1 || run == 2 && is_close;
        let is_scattered = tile.len() / stretch >= STRETCHES_TO_STAGE;
        let pays = match staging.as_ref().map(|kernel| &kernel.cell) {
            None | Some(Cell::Butterfly(_)) => true,
            Some(Cell::Transpose(_)) => is_scattered && !is_slow,
            Some(_) => is_scattered,
        };
        if !pays {
            return None;
        }
        let vectors = pieces(if is_direct { tile } else { &from_stage }, VECTOR);
        let fetches = fetches(tile);
        let lines = vectors.as_chunks().0;
        let lines = lines.iter().enumerate().map(|(at, vectors)| Line {
            sources: vectors.map(|vector: Offsets| vector.source),
            target: vectors[0].target / VECTOR,
            fetch: fetches[at * fetches.len() / lines.len()],
        });
        Some(Self { lines: lines.collect(), staging })
    }

    /// Writes one tile, and fetches the one at the start of `later`.
    fn write(&self, source: &[u8], target: &mut [__m128i], later: &[u8], _: &Fence) {
        let last = source.len().strict_sub(VECTOR);
        for line in &self.lines {
            prefetch(later, line.fetch);
            let places = &mut target[line.target..][..LINE / VECTOR];
            for (place, &at) in places.iter_mut().zip(&line.sources) {
                // One comparison here spares the slice its two.
                assert!(at <= last);
                let vector = bytemuck::pod_read_unaligned(&source[at..][..VECTOR]);
                // SAFETY: `place` is a reference, so it is valid and aligned. Nothing accesses it
                // again before this thread's fence: `try_vectors` borrows the target until then and
                // uses it only here, and since a block's axes nest in the target, no two of its
                // tiles or their lines overlap there.
                unsafe { _mm_stream_si128(place, vector) };
            }
        }
    }
}

impl Sink for &Fence {
    #[inline(always)]
    fn put<S: Simd>(self, simd: S, bytes: &[u8], line: &mut [u8], _: usize) {
        let simd = simd.level().as_avx512().expect("no other level has wide vectors");
        let (vector, place) = (u8x64::from_slice(simd, bytes), line.as_mut_ptr().cast::<__m512i>());
        assert!(line.len() == LINE && place.is_aligned());
        // SAFETY: the token proves that the CPU has the instruction, and `place` is an aligned line
        // that we borrow. Nothing accesses it again before this thread's fence: `try_lines` borrows
        // the target until then, and its kernel writes no more bytes than its tiles hold.
        unsafe { _mm512_stream_si512(place, vector.into()) };
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        // SAFETY: this needs only SSE, which every x86-64 CPU has.
        unsafe { _mm_sfence() };
    }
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
