//! Writes a large target past the cache, which spares reading each line before overwriting it.

use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

use super::prefetch::prefetch;
use super::{
    Axis, Block, CALL_BYTES, Cell, Kernel, LINE, Loops, Offsets, Steps, Tiling, VECTOR, offsets,
    walk, walk_ahead,
};

/// Streaming part of a line is slow, and a stretch of the target may have one at each end.
const SHORTEST_STRETCH: usize = 4 * LINE;
/// With fewer stretches to a tile, ordinary stores lose less time than staging takes.
const STRETCHES_TO_STAGE: usize = 32;
/// How far ahead the source is fetched.
const AHEAD_BYTES: usize = 16 << 10;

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
    /// What to fetch of a later tile meanwhile. Memory is fastest in order, so these ascend.
    fetch: usize,
}

/// Ends a series of streaming stores when dropped, so also on a panic.
struct Fence;

/// Copies `block` if its main part suits streaming, and tells whether it did.
pub(super) fn try_copy(block: &Block, source: &[u8], target: &mut [u8]) -> bool {
    // Short runs take many rows to fill a stretch of the target, so less of each fits a tile.
    let source_stretch = if block.runs().0 < VECTOR { 4 * LINE } else { 8 * LINE };
    let tiling = Tiling::sized(block, [source_stretch, SHORTEST_STRETCH], CALL_BYTES, true);
    let mut suits = None;
    tiling.parts(block, &mut |tile, repeats| {
        let (source, target) = (&source[tile.source..], &mut target[tile.target..]);
        let is_done = suits != Some(false) && try_part(&tile, repeats, source, target);
        if *suits.get_or_insert(is_done) && !is_done {
            Kernel::new(&tile).run_each(repeats, source, target);
        }
    });
    suits == Some(true)
}

/// Streams `tile` for each index of `repeats`, from the start of both buffers, if it can.
fn try_part(tile: &Block, repeats: &[Axis], source: &[u8], target: &mut [u8]) -> bool {
    let whole = target.len() / VECTOR * VECTOR;
    let Ok(target) = bytemuck::try_cast_slice_mut(&mut target[..whole]) else { return false };
    let Some(stream) = Stream::new(tile, repeats) else { return false };

    let mut stage = vec![0; tile.len() + LINE];
    let start = stage.as_ptr().addr().wrapping_neg() % LINE;
    let (stage, fence) = (&mut stage[start..], Fence);
    let tiles = |visit: &mut dyn FnMut(_, _)| walk(repeats, 0, 0, visit);
    walk_ahead(AHEAD_BYTES / tile.len(), tiles, |(from, to), (later, _)| {
        let mut bytes = &source[from..];
        if let Some(kernel) = &stream.staging {
            kernel.run(bytes, stage);
            bytes = stage;
        }
        stream.write(bytes, &mut target[to / VECTOR..], &source[later..], &fence);
    });
    true
}

impl Stream {
    fn new(tile: &Block, repeats: &[Axis]) -> Option<Self> {
        let [to_stage, from_stage] = through_stage(tile);
        let (run, (stretch, stretches)) = (tile.runs().0, from_stage.runs());
        let is_direct = run.is_multiple_of(VECTOR);
        let suits = stretch >= SHORTEST_STRETCH
            && stretch.is_multiple_of(LINE)
            && stretches.iter().chain(repeats).all(|axis| axis.target.is_multiple_of(VECTOR))
            && (is_direct || tile.len() / stretch >= STRETCHES_TO_STAGE);
        if !suits {
            return None;
        }
        let staging = (!is_direct).then(|| Kernel::new(&to_stage));
        // Transposing bytes, or pairs of them into close rows, is slower than memory as it is.
        let is_close = stretches.last().is_some_and(|axis| axis.target <= 2 * stretch);
        let is_slow = run == 1 || run == 2 && is_close;
        if is_slow && matches!(staging, Some(Kernel { cell: Cell::Transpose(_), .. })) {
            return None;
        }
        let vectors = pieces(if is_direct { tile } else { &from_stage }, VECTOR);
        let [_, source_stretches] = through_stage(&tile.inverse());
        let fetches = pieces(&source_stretches, LINE);
        let lines = vectors.as_chunks().0;
        let lines = lines.iter().enumerate().map(|(at, vectors)| Line {
            sources: vectors.map(|vector: Offsets| vector.source),
            target: vectors[0].target / VECTOR,
            fetch: fetches[at * fetches.len() / lines.len()].target,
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
                // again before this thread's fence: `try_part` borrows the target until then and
                // uses it only here, and since a block's axes nest in the target, no two of its
                // tiles or their lines overlap there.
                unsafe { _mm_stream_si128(place, vector) };
            }
        }
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        // SAFETY: this needs only SSE, which every x86-64 CPU has.
        unsafe { _mm_sfence() };
    }
}

/// The copies into and out of a buffer that holds `tile` in the target's order, without gaps.
fn through_stage(tile: &Block) -> [Block; 2] {
    let (mut into, mut out, mut stride) = (tile.axes.clone(), tile.axes.clone(), 1);
    for (into, out) in into.iter_mut().zip(&mut out).rev() {
        (into.target, out.source) = (stride, stride);
        stride *= into.len;
    }
    [into, out].map(|axes| Block::new(0, 0, axes))
}

/// The offsets of the runs of `block` in pieces of `len` bytes, in the target's order.
fn pieces(block: &Block, len: usize) -> Vec<Offsets> {
    let (run, outer) = block.runs();
    let run = Steps { axis: Axis { len: run, source: 1, target: 1 }, step: len.min(run) };
    offsets(&outer.iter().map(|&axis| Steps::each(axis)).chain([run]).collect::<Loops>())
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
    fn other_runs_are_staged_if_their_target_is_scattered() {
        for run in [2, 3, 4, 8] {
            assert!(streams(run, [528, 531], 16, 32));
            assert!(!streams(run, [528, 31], 16, 32));
        }
        assert!(!streams(1, [528, 531], 16, 32));
    }

    #[test]
    fn a_target_of_short_or_unaligned_stretches_is_left_untouched() {
        assert!(!streams(16, [64, 128], 0, 8));
        assert!(!streams(16, [64, 128], 8, 0));
        assert!(!streams(16, [12, 128], 16, 0));
        assert!(!streams(16, [17, 128], 16, 0));
    }
}
