//! Moves any pattern of bytes: each vector of the target is picked from a few of the source.
//!
//! This is for tiles too narrow to transpose, such as three colour channels or 3 by 3 filters.

use fearless_simd::{Level, Simd, SimdBase, SimdInto, dispatch, u8x16};

use super::prefetch::prefetch;
use super::{Axis, Call, Loops, Offsets, Steps, VECTOR, offsets};

/// A cell stops growing toward whole vectors at this many bytes.
const LONG_CELL: usize = 4 * VECTOR;
/// Cells that are moved together, to share the loads of each pattern.
const BATCH: usize = 4;
/// A lane index that picks zero.
const NO_LANE: u8 = 0x80;

pub(super) struct Shuffle {
    vectors: Vec<Vector>,
    picks: Vec<Pick>,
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
        let mut shuffle = Self { vectors: Vec::new(), picks: Vec::new() };
        let mut bytes = offsets(&cell);
        for bytes in bytes.chunk_by_mut(|a, b| a.target / VECTOR == b.target / VECTOR) {
            shuffle.add_vector(bytes);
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

    pub(super) fn run(&self, level: Level, call: Call<'_>) {
        let Call { source, target, cells, ahead } = call;
        dispatch!(level, simd => {
            let (batches, rest) = cells.as_chunks::<BATCH>();
            for cells in batches {
                self.move_cells(simd, cells, ahead, source, target);
            }
            for &cell in rest {
                self.move_cells(simd, &[cell], ahead, source, target);
            }
        });
    }

    #[inline(always)]
    fn move_cells<S: Simd, const N: usize>(
        &self,
        simd: S,
        cells: &[Offsets; N],
        ahead: Offsets,
        source: &[u8],
        target: &mut [u8],
    ) {
        let mut picks = &self.picks[..];
        for vector in &self.vectors {
            let own;
            (own, picks) = picks.split_at(vector.picks);
            let mut results = [u8x16::splat(simd, 0); N];
            for pick in own {
                let lanes: u8x16<S> = pick.lanes.simd_into(simd);
                prefetch(simd, source, (cells[0].source + pick.offset).wrapping_add(ahead.source));
                for (result, cell) in results.iter_mut().zip(cells) {
                    *result |=
                        load(simd, source, cell.source + pick.offset).swizzle_dyn_precise(lanes);
                }
            }
            for (mut result, cell) in results.into_iter().zip(cells) {
                let at = cell.target + vector.offset;
                prefetch(simd, target, at.wrapping_add(ahead.target));
                if let Some(kept) = vector.kept {
                    result |= load(simd, target, at) & u8x16::load_array(simd, kept);
                }
                match target.get_mut(at..at + VECTOR) {
                    Some(bytes) => result.store_slice(bytes),
                    None => store_end(result.to_array(), &mut target[at..]),
                }
            }
        }
    }
}

/// A vector may reach past the end of its buffer, in lanes that are not used.
#[inline(always)]
fn load<S: Simd>(simd: S, bytes: &[u8], at: usize) -> u8x16<S> {
    match bytes.get(at..at + VECTOR) {
        Some(bytes) => u8x16::from_slice(simd, bytes),
        None => load_end(&bytes[at..]).simd_into(simd),
    }
}

#[cold]
fn load_end(bytes: &[u8]) -> [u8; VECTOR] {
    std::array::from_fn(|lane| bytes.get(lane).copied().unwrap_or(0))
}

#[cold]
fn store_end(vector: [u8; VECTOR], bytes: &mut [u8]) {
    bytes.copy_from_slice(&vector[..bytes.len()]);
}
