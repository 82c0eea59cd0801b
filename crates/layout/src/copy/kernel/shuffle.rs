//! Moves any pattern of bytes: each vector of the target is picked from a few of the source.
//!
//! This is for tiles too narrow to transpose, such as three colour channels or 3 by 3 filters.

use std::iter::repeat;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16, u8x64};
use smallvec::SmallVec;

use super::{Axis, Call, Cell, LINE, Loops, Offsets, Steps, VECTOR, offsets, prefetch};
use crate::copy::block;

/// A cell stops growing toward whole vectors once it spans this many.
const LONG_CELL: usize = 4;
/// A cell that would span more bytes to repeat after whole vectors takes too long to prepare.
const LONGEST_CELL: usize = 9 * LINE;
/// The most picks of a vector, whose patterns have to fit the registers.
const MOST_PICKS: usize = 16;
/// The most picks of four narrow vectors at once, whose patterns take four times the registers.
const QUAD_PICKS: usize = 8;
/// Marks a lane that a pick does not give.
const NO_LANE: u8 = 0x80;

pub(super) struct Shuffle {
    vectors: Vec<Vector>,
    picks: Vec<Pick>,
    width: Width,
}

#[derive(Clone, Copy)]
enum Width {
    Narrow,
    /// Four narrow cells that follow one another in the source, and lie this far apart in the target.
    Quad(usize),
    /// A whole line, any lane of which can go to any other.
    Wide,
}

/// One vector of a cell's target.
struct Vector {
    offset: usize,
    /// How many of the picks are this vector's.
    picks: usize,
    /// All ones in the lanes that are not the tile's, if there are any.
    foreign: Option<[u8; LINE]>,
}

/// One vector of a cell's source, and which of its lanes goes to each lane of the target.
struct Pick {
    offset: usize,
    lanes: [u8; LINE],
}

impl Shuffle {
    /// The cell for bytes along `axes` in the narrowest vectors, and the loops that repeat it.
    pub(super) fn narrow_cell(axes: &[Axis]) -> (Cell, Loops) {
        let (mut shuffle, mut loops) = Self::new(axes, Width::Narrow).expect("a pick gives a lane");
        if shuffle
            .vectors
            .iter()
            .all(|vector| vector.foreign.is_none() && vector.picks <= QUAD_PICKS)
            && let Some(stride) = take_quad(&mut loops)
        {
            shuffle.width = Width::Quad(stride);
        }
        (Cell::Shuffle(shuffle), in_cache_order(axes, loops))
    }

    /// The same in wide vectors, unless one would take too many picks.
    pub(super) fn wide_cell(axes: &[Axis]) -> Option<(Cell, Loops)> {
        let (shuffle, loops) = Self::new(axes, Width::Wide)?;
        Some((Cell::Shuffle(shuffle), in_cache_order(axes, loops)))
    }

    fn new(axes: &[Axis], width: Width) -> Option<(Self, Loops)> {
        let lanes = if matches!(width, Width::Wide) { LINE } else { VECTOR };
        let mut loops: Loops = axes.iter().map(|&axis| Steps::each(axis)).collect();
        let mut cell = Loops::new();
        let mut span = 1;
        // The cell takes the fastest axes until it repeats after whole vectors, or a gap ends it.
        while let Some(&Steps { axis, .. }) = loops.last()
            && span < LONG_CELL * lanes
            && (axis.target < lanes || axis.target == span)
        {
            let period = lanes >> axis.target.trailing_zeros().min(lanes.ilog2());
            let len = period.min(axis.len).min((LONGEST_CELL / axis.target).max(1));
            cell.insert(0, Steps::each(Axis { len, ..axis }));
            span += (len - 1) * axis.target;
            loops.pop();
            if len < axis.len {
                loops.push(Steps { axis, step: len });
                break;
            }
        }
        let mut shuffle = Self { vectors: Vec::new(), picks: Vec::new(), width };
        let bytes = offsets(&cell);
        // The last vector in each buffer starts early, so as not to reach past the cell.
        let last = bytes[bytes.len() - 1];
        let [last_pick, last_vector] =
            [last.source, last.target].map(|at| (at + 1).saturating_sub(lanes));
        let mut rest = &bytes[..];
        while let Some(next) = rest.first() {
            let offset = next.target.min(last_vector);
            let [start, end] =
                [offset, offset + lanes].map(|at| bytes.partition_point(|byte| byte.target < at));
            shuffle.add_vector(&bytes[start..end], lanes, offset, last_pick)?;
            rest = &bytes[end..];
        }
        Some((shuffle, loops))
    }

    fn add_vector(
        &mut self,
        bytes: &[Offsets],
        lanes: usize,
        offset: usize,
        last_pick: usize,
    ) -> Option<()> {
        let first_pick = self.picks.len();
        let mut foreign = [u8::MAX; LINE];
        let mut bytes = SmallVec::<[_; LINE]>::from_slice(bytes);
        bytes.sort_unstable_by_key(|byte| byte.source);
        for byte in &bytes {
            if self.picks[first_pick..].last().is_none_or(|pick| pick.offset + lanes <= byte.source)
            {
                (self.picks.len() - first_pick < MOST_PICKS).then_some(())?;
                self.picks
                    .push(Pick { offset: byte.source.min(last_pick), lanes: [NO_LANE; LINE] });
            }
            let pick = self.picks.last_mut().expect("one was pushed if there was none");
            pick.lanes[byte.target - offset] = (byte.source - pick.offset) as u8;
            foreign[byte.target - offset] = 0;
        }
        let foreign = (bytes.len() < lanes).then_some(foreign);
        self.vectors.push(Vector { offset, picks: self.picks.len() - first_pick, foreign });
        Some(())
    }

    /// About how many cycles this many cells take.
    pub(super) fn cost(&self, cells: usize) -> usize {
        let (pick, vector) = match self.width {
            Width::Narrow => (1, 4),
            Width::Quad(_) => (2, 7),
            Width::Wide => (2, 4),
        };
        // Loading the patterns takes as long as a few cells.
        (pick * self.picks.len() + vector * self.vectors.len()) * (cells + 4)
    }

    pub(super) fn run(&self, level: Level, call: &mut Call<'_>) {
        let mut rest = &self.picks[..];
        for vector in &self.vectors {
            let picks;
            (picks, rest) = rest.split_at(vector.picks);
            macro_rules! write {
                ($vector:ident in $lanes:ident, $stride:expr, up to $($most:tt)*) => {
                    match picks.len() {
                        $(..=$most => dispatch!(level, simd => {
                            vector.write::<_, $vector<_>, $lanes, $most>(simd, picks, $stride, call)
                        }),)*
                        _ => unreachable!("no vector has more picks"),
                    }
                };
            }
            match self.width {
                Width::Narrow => write!(u8x16 in VECTOR, 0, up to 1 3 6 10 MOST_PICKS),
                Width::Quad(stride) => write!(u8x64 in VECTOR, stride, up to 2 4 QUAD_PICKS),
                Width::Wide => write!(u8x64 in LINE, 0, up to 1 2 3 4 6 9 12 MOST_PICKS),
            }
        }
    }
}

/// Cells that share a line of the more scattered buffer should come before it is evicted.
fn in_cache_order(axes: &[Axis], mut loops: Loops) -> Loops {
    if block::span(axes, |axis| axis.source) > block::span(axes, |axis| axis.target) {
        loops.sort_by_key(|steps| steps.axis.source * steps.step < LINE);
    }
    loops
}

/// Takes four steps of a vector each in the source out of `loops`, and gives their target stride.
fn take_quad(loops: &mut Loops) -> Option<usize> {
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
    fn write<S: Simd, V, const LANES: usize, const PICKS: usize>(
        &self,
        simd: S,
        picks: &[Pick],
        stride: usize,
        call: &mut Call<'_>,
    ) where
        V: SimdInt<S, Element = u8, Block = u8x16<S>, ByteVector = V>,
    {
        if const { LANES > VECTOR && S::u8s::LEN < LANES } {
            unreachable!("only levels with wide vectors choose them");
        }
        let (source, target) = (call.source, &mut call.target[self.offset..]);
        let ahead = call.ahead;
        let zero = V::splat(simd, 0);
        let [mut lanes, mut masks] = [[zero; PICKS]; 2];
        let mut offsets = [0; PICKS];
        for (at, pick) in picks.iter().enumerate() {
            let pattern = match LANES {
                VECTOR => V::block_splat(u8x16::from_slice(simd, &pick.lanes[..VECTOR])),
                _ => V::from_slice(simd, &pick.lanes),
            };
            masks[at] = pattern.simd_eq(NO_LANE).select(zero, !zero);
            lanes[at] = pattern & masks[at];
            offsets[at] = pick.offset;
        }
        let last = picks[picks.len() - 1].offset;
        let reach = Offsets {
            source: last.strict_add(V::LEN),
            target: (V::LEN / LANES - 1) * stride + LANES,
        };
        // Checked here, so that the loop need not.
        offsets.iter().for_each(|&offset| assert!(offset <= last));
        let (Some(last_read), Some(last_write)) =
            (source.len().checked_sub(reach.source), target.len().checked_sub(reach.target))
        else {
            return self.write_ends(picks, reach, (V::LEN / LANES, stride), call);
        };
        let foreign = self.foreign.as_ref().filter(|_| V::LEN == LANES);
        let foreign = foreign.map(|foreign| V::from_slice(simd, &foreign[..V::LEN]));
        let mut has_ends = false;
        let mut turn = 0;
        for cell in call.cells {
            // With this check the compiler drops the four of the slices.
            if cell.source > last_read || cell.target > last_write {
                has_ends = true;
                continue;
            }
            let from = &source[cell.source..][..reach.source];
            let to = &mut target[cell.target..][..reach.target];
            turn = if turn + 1 < PICKS { turn + 1 } else { 0 };
            prefetch(from, offsets[turn].wrapping_add(ahead.source));
            let mut result = zero;
            for at in 0..PICKS {
                let bytes = V::from_slice(simd, &from[offsets[at]..][..V::LEN]);
                result |= masks[at]
                    & match LANES {
                        VECTOR => bytes.swizzle_dyn_within_blocks(lanes[at]),
                        _ => bytes.swizzle_dyn(lanes[at]),
                    };
            }
            if let Some(foreign) = foreign {
                result |= V::from_slice(simd, to) & foreign;
            }
            for (at, vector) in result.as_slice().as_chunks::<LANES>().0.iter().enumerate() {
                let to = &mut to[at * stride..][..LANES];
                prefetch(to, ahead.target);
                to.copy_from_slice(vector);
            }
        }
        if has_ends {
            self.write_ends(picks, reach, (V::LEN / LANES, stride), call);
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
