//! Copies element by element, from a table of offsets.

use super::{Elements, packed};
use crate::threads;

/// The table entry of a place that is padding.
pub(crate) const NO_SOURCE: u32 = u32::MAX;
const CHUNK: usize = 4096;

pub(super) fn run(table: &[u32], elements: Elements, source: &[u8], target: &mut [u8]) {
    let threads = threads::count_for(4 * size_of_val(table));
    let Elements { bits, fill } = elements;
    threads::for_each_chunk(threads, target, elements.bytes(CHUNK), |number, target| {
        let table = &table[number * CHUNK..table.len().min((number + 1) * CHUNK)];
        match bits {
            8 => whole::<1>(table, fill, source, target),
            16 => whole::<2>(table, fill, source, target),
            32 => whole::<4>(table, fill, source, target),
            64 => whole::<8>(table, fill, source, target),
            _ => {
                let codes = &mut [0; CHUNK][..table.len()];
                for (code, &at) in codes.iter_mut().zip(table) {
                    let read = || code_at(source, bits, at as usize);
                    *code = if at == NO_SOURCE { fill as u8 } else { read() };
                }
                packed::pack(codes, bits, target);
            }
        }
    });
}

fn whole<const SIZE: usize>(table: &[u32], fill: u64, source: &[u8], target: &mut [u8]) {
    let fill: [u8; SIZE] = std::array::from_fn(|at| fill.to_le_bytes()[at]);
    let source = source.as_chunks().0;
    for (element, &at) in target.as_chunks_mut().0.iter_mut().zip(table) {
        *element = *source.get(at as usize).unwrap_or(&fill);
    }
}

fn code_at(packed: &[u8], bits: usize, at: usize) -> u8 {
    let (first, last) = (packed[at * bits / 8], packed[(at * bits + bits - 1) / 8]);
    (u16::from_le_bytes([first, last]) >> (at * bits % 8)) as u8 & ((1 << bits) - 1)
}
