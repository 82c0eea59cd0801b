//! The steps that write one slab, with every kernel chosen.
//!
//! Choosing kernels takes longer than moving a few thousand elements, so a pass of a single slab
//! keeps the schedule of its first run. Planning does not make it, so as to stay quick at any size.

use std::fmt;
use std::mem::{Discriminant, discriminant};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use fearless_simd::Level;
use tensorbits_simd::level;

use super::block::Block;
use super::kernel::{self, Kernel};
use super::nibbles::{self, NibbleTiles};
use super::packed::PackedTiles;
use super::{Elements, Strided, fill, packed};

/// Up to this many places, unpacking a tensor once beats unpacking each block's tiles.
const SMALL_TENSOR: usize = 512 << 10;
/// From this size on, a target and its source crowd each other out of the last cache.
const LARGE_BYTES: usize = 12 << 20;

pub(super) struct Schedule {
    level: Discriminant<Level>,
    /// The places of both buffers, if the steps work on them unpacked.
    unpacked: Option<[usize; 2]>,
    padding: Vec<Block>,
    steps: Vec<Step>,
}

enum Step {
    Bytes(Kernel),
    /// Its kernel is chosen in each run, since that depends on the target's alignment.
    Large(Block),
    Nibbles(NibbleTiles),
    Packed(Box<PackedTiles>),
}

/// The schedule of a whole pass, once that has run.
#[derive(Clone, Default)]
pub(crate) struct ScheduleCache(OnceLock<Arc<Schedule>>);

impl Schedule {
    /// Writes `range` of the target, whose elements have `bits` bits.
    pub(super) fn new(pass: &Strided, bits: usize, range: &Range<usize>) -> Self {
        let places = [pass.source_places, pass.target_places];
        let unpacks = bits < 8
            && range.len() == pass.target_places
            && places.iter().all(|&places| places <= SMALL_TENSOR)
            && pass.largest().is_some_and(|block| block.in_bytes(bits).is_none())
            && !pass.copies.iter().all(|block| nibbles::suits(block, bits));
        let bits = if unpacks { 8 } else { bits };
        let is_large = pass.target_places * bits / 8 >= LARGE_BYTES;
        let (mut padding, mut steps) = (Vec::new(), Vec::new());
        for block in &pass.padding {
            block.clip(range, &mut |block| padding.push(block));
        }
        for block in &pass.copies {
            block.clip(range, &mut |block| match block.in_bytes(bits) {
                Some(block) if is_large => steps.push(Step::Large(block)),
                Some(block) => kernel::choose(&block, &mut |it| steps.push(Step::Bytes(it))),
                None if nibbles::suits(&block, bits) => {
                    NibbleTiles::choose(&block, &mut |it| steps.push(Step::Nibbles(it)))
                }
                None => {
                    PackedTiles::choose(&block, bits, &mut |it| steps.push(Step::Packed(it.into())))
                }
            });
        }
        Self { level: discriminant(&level()), unpacked: unpacks.then_some(places), padding, steps }
    }

    /// `target` is the range alone.
    pub(super) fn run(&self, elements: Elements, source: &[u8], target: &mut [u8]) {
        let Some(places) = self.unpacked else { return self.run_steps(elements, source, target) };
        packed::whole(elements.bits, places, source, target, |source, target| {
            self.run_steps(Elements { bits: 8, ..elements }, source, target);
        });
    }

    fn run_steps(&self, elements: Elements, source: &[u8], target: &mut [u8]) {
        // Padding goes first, since it may spill onto the places of elements.
        self.padding.iter().for_each(|block| fill::at_least(block, elements, target));
        for step in &self.steps {
            match step {
                Step::Bytes(kernel) => kernel.run(source, target),
                Step::Large(block) => kernel::large::copy(block, source, target),
                Step::Nibbles(tiles) => tiles.run(source, target),
                Step::Packed(tiles) => tiles.run(source, target),
            }
        }
    }
}

/// Runs `pass` as one slab. Its elements must have the same width every time.
pub(super) fn run_whole(pass: &Strided, elements: Elements, source: &[u8], target: &mut [u8]) {
    let new = || Schedule::new(pass, elements.bits, &(0..pass.target_places));
    match pass.schedule.0.get_or_init(|| Arc::new(new())) {
        cached if cached.level == discriminant(&level()) => cached.run(elements, source, target),
        _ => new().run(elements, source, target),
    }
}

impl fmt::Debug for ScheduleCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScheduleCache").finish_non_exhaustive()
    }
}
