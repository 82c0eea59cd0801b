//! Plans for any graph: evaluates it at every index, and checks each offset.

use tensorbits_graph::{
    CompiledQuery, CoordinateEdge, CoordinateGraph, CoordinateTag, Direction, IndexMap,
};

use crate::copy::{NO_SOURCE, Pass, Table, zeroed};
use crate::{LayoutError, Mapping, threads};

/// Evaluating an index takes about as long as moving this many bytes.
const BYTES_PER_INDEX: usize = 64;
const CHUNK: usize = 16 << 10;

/// A swizzle that a mapping ends with. It moves each period of the buffer within itself, so one
/// short table serves a tensor of any size, in both directions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LastSwizzle {
    pub(crate) input: CoordinateTag,
    period: usize,
}

impl LastSwizzle {
    /// The swizzle that alone gives `offset`, if the buffer is a whole number of short periods.
    pub(crate) fn of(
        graph: &CoordinateGraph,
        offset: CoordinateTag,
        places: usize,
    ) -> Option<Self> {
        let [edge] = graph.neighbours(offset, Direction::Reverse).ok()?[..] else { return None };
        let &CoordinateEdge::Swizzle { bits, base, shift } = graph.edge(edge).ok()? else {
            return None;
        };
        let [input] = graph.parents(edge).ok()?[..] else { return None };
        let period =
            1_usize.checked_shl(bits.checked_add(base)?.checked_add(shift.unsigned_abs())?)?;
        let is_whole =
            graph.node(input).ok()?.size() == Some(places as u64) && places.is_multiple_of(period);
        (is_whole && period <= CHUNK).then_some(Self { input, period })
    }

    pub(super) fn pass(self, mapping: &Mapping) -> Result<Pass, LayoutError> {
        let map =
            mapping.graph().index_map(Direction::Forward, &[self.input], &[mapping.offset()])?;
        Ok(Pass::Gather(Table::new(offsets(&map, self.period, self.period)?, mapping.places)))
    }
}

pub(super) fn from_row_major(mapping: &Mapping) -> Result<Pass, LayoutError> {
    let offsets = offsets(&mapping.index_map()?, mapping.elements, mapping.places)?;
    Ok(Pass::Gather(Table::new(owners(&offsets, mapping.places)?, mapping.places)))
}

pub(super) fn to_row_major(mapping: &Mapping) -> Result<Pass, LayoutError> {
    let offsets = offsets(&mapping.index_map()?, mapping.elements, mapping.places)?;
    owners(&offsets, mapping.places)?;
    Ok(Pass::Gather(Table::new(offsets, mapping.elements)))
}

/// The offsets of the first `count` points of `map`, which must all be below `len`.
fn offsets(map: &IndexMap, count: usize, len: usize) -> Result<Vec<u32>, LayoutError> {
    if len >= NO_SOURCE as usize {
        return Err(LayoutError::TooManyIndexes { found: len });
    }
    let mut offsets = zeroed(count)?;
    let threads = threads::count_for(count.saturating_mul(BYTES_PER_INDEX));
    threads::try_for_each_chunk(threads, &mut offsets, CHUNK, |number, offsets| {
        let first = (number * CHUNK) as u64;
        let mut wide = vec![0; offsets.len()];
        map.fill(first, &mut [&mut wide])?;
        match wide.iter().position(|&found| found >= len as u64) {
            Some(at) if wide[at] == CompiledQuery::PADDING => {
                Err(LayoutError::NoPlace { index: map.point(first + at as u64) })
            }
            Some(at) => Err(LayoutError::OutOfBounds { len, found: wide[at] }),
            None => {
                offsets.iter_mut().zip(wide).for_each(|(offset, found)| *offset = found as u32);
                Ok(())
            }
        }
    })?;
    Ok(offsets)
}

/// The element in each place.
fn owners(offsets: &[u32], places: usize) -> Result<Vec<u32>, LayoutError> {
    let mut owners = zeroed(places)?;
    owners.fill(NO_SOURCE);
    for (second, offset) in offsets.iter().map(|&offset| offset as usize).enumerate() {
        match std::mem::replace(&mut owners[offset], second as u32) {
            NO_SOURCE => {}
            first => return Err(LayoutError::Collision { offset, first: first as usize, second }),
        }
    }
    Ok(owners)
}
