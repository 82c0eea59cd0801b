//! Plans for any graph: evaluates it at every index, and checks each offset.

use crate::copy::{NO_SOURCE, Pass, zeroed};
use crate::{LayoutError, Mapping, threads};

/// Evaluating an index takes about as long as moving this many bytes.
const BYTES_PER_INDEX: usize = 256;
const CHUNK: usize = 16 << 10;

pub(super) fn from_row_major(mapping: &Mapping) -> Result<Pass, LayoutError> {
    Ok(Pass::Gather(owners(&offsets(mapping)?, mapping.places)?))
}

pub(super) fn to_row_major(mapping: &Mapping) -> Result<Pass, LayoutError> {
    let offsets = offsets(mapping)?;
    owners(&offsets, mapping.places)?;
    Ok(Pass::Gather(offsets))
}

/// The offset of each element, in row-major order.
fn offsets(mapping: &Mapping) -> Result<Vec<u32>, LayoutError> {
    let (dims, len, query) = (mapping.dims(), mapping.places, mapping.offset_query()?);
    if len >= NO_SOURCE as usize {
        return Err(LayoutError::TooManyIndexes { found: len });
    }
    let mut offsets = zeroed(mapping.elements)?;
    let threads = threads::count_for(mapping.elements.saturating_mul(BYTES_PER_INDEX));
    threads::try_for_each_chunk(threads, &mut offsets, CHUNK, |number, offsets| {
        let (mut query, mut index) = (query.clone(), vec![0; dims.len()]);
        advance(&mut index, dims, (number * CHUNK) as u64);
        for offset in offsets {
            let found = query.indexes(&index)?[0];
            if found >= len as u64 {
                return Err(LayoutError::OutOfBounds { len, found });
            }
            *offset = found as u32;
            advance(&mut index, dims, 1);
        }
        Ok(())
    })?;
    Ok(offsets)
}

fn advance(index: &mut [u64], dims: &[u64], mut steps: u64) {
    for (index, &size) in index.iter_mut().zip(dims).rev() {
        *index += steps;
        if *index < size {
            return;
        }
        (steps, *index) = (*index / size, *index % size);
    }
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
