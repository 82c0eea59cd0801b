//! Copies from a table of offsets.

use super::{Elements, fill, packed};
use crate::threads;

/// The table entry of a place that is padding.
pub(crate) const NO_SOURCE: u32 = u32::MAX;
/// The places that a thread takes at once. It is a multiple of every group.
const CHUNK: usize = 4096;
const LARGEST_GROUP: usize = 64;

/// Where each place of the target comes from.
#[derive(Clone, Debug)]
pub(crate) struct Table {
    /// For each group of the target, the number of a group of the source, or `NO_SOURCE`.
    sources: Vec<u32>,
    /// A power of two of elements that always move together, as most swizzles leave 16 bytes.
    group: usize,
    /// The target's. If the table has fewer, it repeats, and so moves each period within itself.
    pub(super) places: usize,
}

impl Table {
    /// `sources` has the source offset for each place in one period.
    pub(crate) fn new(mut sources: Vec<u32>, places: usize) -> Self {
        let mut group = 1;
        let is_pair = |&[first, second]: &[u32; 2]| match first {
            NO_SOURCE => second == NO_SOURCE,
            _ => first % 2 == 0 && second == first + 1,
        };
        while group < LARGEST_GROUP
            && let (pairs @ [_, ..], []) = sources.as_chunks()
            && pairs.iter().all(is_pair)
        {
            sources = pairs
                .iter()
                .map(|&[first, _]| if first == NO_SOURCE { first } else { first / 2 })
                .collect();
            group *= 2;
        }
        Self { sources, group, places }
    }

    /// Whether the table's size is independent of the tensor's.
    pub(crate) fn repeats(&self) -> bool {
        self.sources.len() * self.group < self.places
    }

    pub(super) fn run(&self, elements: Elements, source: &[u8], target: &mut [u8]) {
        let threads = threads::count_for(target.len() * 2 + self.places / self.group * 16);
        threads::for_each_chunk(threads, target, elements.bytes(CHUNK), |number, target| {
            let first = number * CHUNK / self.group;
            if !(self.group * elements.bits).is_multiple_of(8) {
                return self.copy_codes(number * CHUNK, elements, source, target);
            }
            match elements.bytes(self.group) {
                1 => self.copy_groups(first, 1, elements, source, target),
                2 => self.copy_groups(first, 2, elements, source, target),
                4 => self.copy_groups(first, 4, elements, source, target),
                8 => self.copy_groups(first, 8, elements, source, target),
                16 => self.copy_groups(first, 16, elements, source, target),
                size => self.copy_groups(first, size, elements, source, target),
            }
        });
    }

    /// Writes groups of `size` bytes from the one numbered `first`. Inlined, so that a constant
    /// size makes each copy one move.
    #[inline(always)]
    fn copy_groups(
        &self,
        first: usize,
        size: usize,
        elements: Elements,
        source: &[u8],
        mut target: &mut [u8],
    ) {
        let (pattern, period) = fill::period(elements);
        let mut entry = first % self.sources.len();
        let mut start = (first - entry) * size;
        while !target.is_empty() {
            let entries = &self.sources[entry..];
            let places;
            (places, target) = target.split_at_mut(target.len().min(entries.len() * size));
            for (place, &at) in places.chunks_exact_mut(size).zip(entries) {
                match at {
                    NO_SOURCE => place
                        .iter_mut()
                        .zip(pattern[..period].iter().cycle())
                        .for_each(|(to, from)| *to = *from),
                    _ => place.copy_from_slice(&source[start + at as usize * size..][..size]),
                }
            }
            entry = 0;
            start += self.sources.len() * size;
        }
    }

    /// Writes elements under 8 bits one by one, from the place `first`.
    fn copy_codes(
        &self,
        first: usize,
        Elements { bits, fill }: Elements,
        source: &[u8],
        target: &mut [u8],
    ) {
        let codes = &mut [0; CHUNK][..CHUNK.min(self.places - first)];
        let period = self.sources.len() * self.group;
        let mut within = first % period;
        for (place, code) in (first..).zip(&mut *codes) {
            *code = match self.sources[within >> self.group.ilog2()] {
                NO_SOURCE => fill as u8,
                at => code_at(
                    source,
                    bits,
                    place - within + at as usize * self.group + (within & (self.group - 1)),
                ),
            };
            within = if within + 1 < period { within + 1 } else { 0 };
        }
        packed::pack(codes, bits, target);
    }
}

fn code_at(packed: &[u8], bits: usize, at: usize) -> u8 {
    let (first, last) = (packed[at * bits / 8], packed[(at * bits + bits - 1) / 8]);
    (u16::from_le_bytes([first, last]) >> (at * bits % 8)) as u8 & ((1 << bits) - 1)
}
