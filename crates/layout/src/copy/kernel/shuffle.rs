//! Moves any pattern of bytes: each vector of the target is picked from a few of the source.
//!
//! This is for tiles too narrow to transpose, such as three colour channels or 3 by 3 filters.

use std::iter::repeat;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16, u8x64};

use super::prefetch::prefetch;
use super::{Axis, Call, LINE, Loops, Offsets, Steps, VECTOR, offsets};
use crate::copy::block;

/// A cell stops growing toward whole vectors at this many bytes.
const LONG_CELL: usize = 4 * VECTOR;
/// The most picks of a wide vector, whose patterns take four times the registers.
const WIDE_PICKS: usize = 8;
/// Marks a lane that a pick does not give.
const NO_LANE: u8 = 0x80;

pub(super) struct Shuffle {
    vectors: Vec<Vector>,
    picks: Vec<Pick>,
    /// If four cells follow one another in the source a vector apart, they are moved as one wide
    /// vector, and this is how far apart they lie in the target.
    wide_stride: Option<usize>,
}

/// One vector of a cell's target.
struct Vector {
    offset: usize,
    /// How many of the picks are this vector's.
    picks: usize,
    /// All ones in the lanes that are not the tile's, if there are any.
    kept: Option<[u8; VECTOR]>,
}

/// One vector of a cell's source, and which of its lanes goes to each lane of the target.
struct Pick {
    offset: usize,
    lanes: [u8; VECTOR],
}

impl Shuffle {
    /// The cell for bytes along `axes`, and the loops that repeat it.
    pub(super) fn new(axes: &[Axis]) -> (Self, Loops) {
        let mut loops: Loops = axes.iter().map(|&axis| Steps::each(axis)).collect();
        let (mut cell, mut span) = (Loops::new(), 1);
        // The cell takes the fastest axes until it repeats after whole vectors, or a gap ends it.
        while let Some(&Steps { axis, .. }) = loops.last()
            && span < LONG_CELL
            && (axis.target < VECTOR || axis.target == span)
        {
            let period = VECTOR >> axis.target.trailing_zeros().min(VECTOR.ilog2());
            let len = period.min(axis.len);
            cell.insert(0, Steps::each(Axis { len, ..axis }));
            span += (len - 1) * axis.target;
            loops.pop();
            if len < axis.len {
                loops.push(Steps { axis, step: len });
                break;
            }
        }
        let mut shuffle = Self { vectors: Vec::new(), picks: Vec::new(), wide_stride: None };
        let mut bytes = offsets(&cell);
        for bytes in bytes.chunk_by_mut(|a, b| a.target / VECTOR == b.target / VECTOR) {
            shuffle.add_vector(bytes);
        }
        if shuffle.vectors.iter().all(|vector| vector.kept.is_none() && vector.picks <= WIDE_PICKS)
        {
            shuffle.wide_stride = widen(&mut loops);
        }
        // Cells that share a line of the more scattered buffer should come before it is evicted.
        if block::span(axes, |axis| axis.source) > block::span(axes, |axis| axis.target) {
            loops.sort_by_key(|steps| steps.axis.source * steps.step < LINE);
        }
        (shuffle, loops)
    }

    fn add_vector(&mut self, bytes: &mut [Offsets]) {
        let (offset, first_pick) = (bytes[0].target / VECTOR * VECTOR, self.picks.len());
        let mut kept = [u8::MAX; VECTOR];
        bytes.sort_unstable_by_key(|byte| byte.source);
        for byte in &*bytes {
            if self.picks[first_pick..]
                .last()
                .is_none_or(|pick| pick.offset + VECTOR <= byte.source)
            {
                self.picks.push(Pick { offset: byte.source, lanes: [NO_LANE; VECTOR] });
            }
            let pick = self.picks.last_mut().expect("one was pushed if there was none");
            pick.lanes[byte.target - offset] = (byte.source - pick.offset) as u8;
            kept[byte.target - offset] = 0;
        }
        let kept = (bytes.len() < VECTOR).then_some(kept);
        self.vectors.push(Vector { offset, picks: self.picks.len() - first_pick, kept });
    }

    pub(super) fn run(&self, level: Level, mut call: Call<'_>) {
        let mut rest = &self.picks[..];
        for vector in &self.vectors {
            let picks;
            (picks, rest) = rest.split_at(vector.picks);
            let call = &mut call;
            macro_rules! write {
                ($width:ident, $stride:expr, up to $($most:tt)*) => {
                    match picks.len() {
                        $(..=$most => dispatch!(level, simd => {
                            vector.write::<_, $width<_>, $most>(simd, picks, $stride, call)
                        }),)*
                        _ => unreachable!("no vector has more picks"),
                    }
                };
            }
            match self.wide_stride {
                Some(stride) => write!(u8x64, stride, up to 2 4 WIDE_PICKS),
                None => write!(u8x16, 0, up to 1 3 6 10 VECTOR),
            }
        }
    }
}

/// Takes four steps of a vector each in the source out of `loops`, and gives their target stride.
fn widen(loops: &mut Loops) -> Option<usize> {
    let at = loops.iter().position(|Steps { axis, step }| {
        VECTOR.is_multiple_of(axis.source * step) && axis.source * axis.len >= LINE
    })?;
    let Steps { axis, step } = loops[at];
    let len = VECTOR / axis.source;
    loops[at].step = LINE / axis.source;
    loops.push(Steps { axis: Axis { len, ..axis }, step });
    Some(len * axis.target)
}

impl Vector {
    /// Writes this vector of each cell. The patterns stay in registers, since their number is fixed.
    #[inline(always)]
    fn write<S: Simd, V, const PICKS: usize>(
        &self,
        simd: S,
        picks: &[Pick],
        stride: usize,
        call: &mut Call<'_>,
    ) where
        V: SimdInt<S, Element = u8, Block = u8x16<S>, ByteVector = V>,
    {
        let (source, target, ahead) = (call.source, &mut *call.target, call.ahead);
        let zero = V::splat(simd, 0);
        let (mut lanes, mut masks, mut offsets) = ([zero; PICKS], [zero; PICKS], [0; PICKS]);
        for (at, pick) in picks.iter().enumerate() {
            let pattern = V::block_splat(pick.lanes.simd_into(simd));
            masks[at] = pattern.simd_eq(NO_LANE).select(zero, !zero);
            (lanes[at], offsets[at]) = (pattern & masks[at], pick.offset);
        }
        let last = picks[picks.len() - 1].offset;
        let reach = Offsets {
            source: last.strict_add(V::LEN),
            target: (V::LEN / VECTOR - 1) * stride + VECTOR,
        };
        // Checked here, so that the loop need not.
        offsets.iter().for_each(|&offset| assert!(offset <= last));
        let mut has_ends = false;
        for (number, cell) in call.cells.iter().enumerate() {
            let (from, to) = (&source[cell.source..], &mut target[cell.target + self.offset..]);
            let (Some(from), Some(to)) = (from.get(..reach.source), to.get_mut(..reach.target))
            else {
                has_ends = true;
                continue;
            };
            prefetch(from, offsets[number % PICKS].wrapping_add(ahead.source));
            let mut result = zero;
            for at in 0..PICKS {
                let bytes = V::from_slice(simd, &from[offsets[at]..][..V::LEN]);
                result |= bytes.swizzle_dyn_within_blocks(lanes[at]) & masks[at];
            }
            if let (VECTOR, Some(kept)) = (V::LEN, self.kept) {
                result |= V::from_slice(simd, to) & V::from_slice(simd, &kept);
            }
            for (at, vector) in result.as_slice().as_chunks::<VECTOR>().0.iter().enumerate() {
                let to = &mut to[at * stride..][..VECTOR];
                prefetch(to, ahead.target);
                to.copy_from_slice(vector);
            }
        }
        if has_ends {
            self.write_ends(picks, reach, (V::LEN / VECTOR, stride), call);
        }
    }

    /// Writes lane by lane where a whole vector would reach past the end of a buffer.
    #[cold]
    fn write_ends(
        &self,
        picks: &[Pick],
        reach: Offsets,
        (vectors, stride): (usize, usize),
        call: &mut Call<'_>,
    ) {
        for cell in call.cells {
            let from = &call.source[cell.source..];
            let to = &mut call.target[cell.target + self.offset..];
            if from.len() >= reach.source && to.len() >= reach.target {
                continue;
            }
            for (at, Pick { offset, lanes }) in (0..vectors).flat_map(|at| repeat(at).zip(picks)) {
                let (from, to) = (&from[at * VECTOR + offset..], &mut to[at * stride..]);
                let used = to.iter_mut().zip(lanes).filter(|(_, lane)| **lane != NO_LANE);
                used.for_each(|(byte, &lane)| *byte = from[usize::from(lane)]);
            }
        }
    }
}
