//! The `search` rule: which scales each block tries beside its standard one.

use fearless_simd::dispatch;
use tensorbits_minifloat::kernel::lanes::EXPONENT;
use tensorbits_minifloat::kernel::{Grid, level};
use tensorbits_minifloat::{F8E4M3Fn, FloatFormat};

use super::contest::Contest;
use super::panel::Panel;
use super::partition::Partition;
use super::{Buffer, Scaler};
use crate::ScaleType;

/// NVFP4's candidates, as steps from the standard scale's code. A wider range gains nothing.
const E4M3_STEPS: [i8; 9] = [0, -2, -1, 1, 2, 3, 4, 5, 6];

#[derive(Default)]
pub(super) struct Search {
    rivals: Buffer<u8>,
    contested: Buffer<u32>,
    gathered: Buffer<u8>,
    codes: Buffer<u8>,
    multipliers: Buffer<f32>,
    winners: Buffer<u32>,
}

impl Search {
    /// Replaces the standard scales in `stored` by the best. The cell must be this one panel.
    pub(super) fn improve(
        &mut self,
        partition: &Partition,
        panel: &Panel,
        scaler: &Scaler,
        (values, maxima): (&[u8], &[u32]),
        stored: &mut [u8],
    ) {
        let Some(grid) = Grid::of(scaler.element) else { return };
        let run = partition.geometry.block_rows * partition.geometry.block_columns;
        let pitch = (partition.geometry.block_rows > 1).then_some(4 * panel.stride);
        let powers_of_two = scaler.scale_type == ScaleType::E8M0;
        let mut decide = |values: &[u8], codes: &[u8], padded_blocks: usize| {
            let multipliers = self.multipliers.get(codes.len());
            scaler.multipliers(codes, multipliers);
            let largest = scaler.element.largest();
            let contest = Contest {
                values,
                run,
                pitch,
                codes,
                multipliers,
                padded_blocks,
                powers_of_two,
                grid,
                largest,
            };
            contest.decide(self.winners.get(padded_blocks));
        };

        let padded = stored.len().next_multiple_of(16);
        if powers_of_two && pitch.is_none() {
            // Most blocks have no rival, so the others are gathered.
            let rivals = self.rivals.get(stored.len());
            Rivalry::new(scaler.element, run).fill(maxima, stored, rivals);
            let contested = differences(stored, rivals, self.contested.get(stored.len()));
            let padded = contested.len().next_multiple_of(16);
            let (codes, gathered) =
                (self.codes.get(2 * padded), self.gathered.get(4 * run * padded));
            for (place, &block) in contested.iter().enumerate() {
                (codes[place], codes[padded + place]) =
                    (stored[block as usize], rivals[block as usize]);
            }
            dispatch!(level(), _ => match run {
                16 => gather::<64>(values, contested, gathered),
                _ => gather::<128>(values, contested, gathered),
            });
            decide(gathered, codes, padded);
            for (&block, &winner) in contested.iter().zip(&*self.winners.get(padded)) {
                stored[block as usize] = winner as u8;
            }
            return;
        }

        let codes = self.codes.get(padded * if powers_of_two { 2 } else { E4M3_STEPS.len() });
        if powers_of_two {
            codes[..stored.len()].copy_from_slice(stored);
            Rivalry::new(scaler.element, run).fill(maxima, stored, &mut codes[padded..]);
        } else {
            dispatch!(level(), _ => for (codes, step) in codes.chunks_mut(padded).zip(E4M3_STEPS) {
                for (code, &standard) in codes.iter_mut().zip(&*stored) {
                    *code = standard.saturating_add_signed(step).clamp(1, F8E4M3Fn::MAX.to_bits());
                }
            });
        }
        decide(values, codes, padded);
        for (stored, &winner) in stored.iter_mut().zip(&*self.winners.get(padded)) {
            *stored = winner as u8;
        }
    }
}

/// Which of the powers of two beside `floor` could beat it, told from the block's maximum alone.
///
/// Twice the scale adds no value up to the largest element, so it can only win if the maximum is
/// over half a step beyond that. Half the scale gains at most (least step / 2)² on each of the other
/// values. It loses at least g² + 2 g d on the maximum, which lies d above the start of the top
/// binade, and that lies g above half the largest element.
struct Rivalry {
    /// The maximum's f32 fraction bits above which twice the scale may win.
    up_above: u32,
    /// Those below which half the scale may win.
    down_below: u32,
    /// A larger scale could round a value up past the range of f32.
    highest_code: u8,
}

impl Rivalry {
    fn new(element: FloatFormat, run: usize) -> Self {
        let largest = element.largest();
        let (binade, fraction) =
            (f32::from_bits(largest.to_bits() & EXPONENT), largest.to_bits() & !EXPONENT);
        let (gap, half_step) =
            (1.0 - largest / binade / 2.0, element.least_positive() / binade / 2.0);
        let most_gained = run as f32 * half_step * half_step;
        Self {
            up_above: fraction + (1 << (22 - element.mantissa_bits())),
            down_below: ((most_gained - gap * gap) / (2.0 * gap) * (1 << 23) as f32) as u32,
            highest_code: (254 - element.largest_exponent().max(0)) as u8,
        }
    }

    /// A block without a rival gets its standard scale again.
    fn fill(&self, maxima: &[u32], standard: &[u8], rivals: &mut [u8]) {
        let Self { up_above, down_below, highest_code } = *self;
        dispatch!(level(), _ => for ((rival, &code), &maximum) in rivals.iter_mut().zip(standard).zip(maxima) {
            // The fraction of a subnormal says nothing.
            let (fraction, subnormal) = (maximum & !EXPONENT, (1..1 << 23).contains(&maximum));
            let up = ((fraction > up_above) | subnormal) & (code < highest_code);
            let down = (fraction < down_below) & (code > 0) & (code < u8::MAX);
            *rival = code + u8::from(up) - u8::from(down & !up);
        });
    }
}

/// The indexes at which two slices differ.
fn differences<'a>(left: &[u8], right: &[u8], out: &'a mut [u32]) -> &'a [u32] {
    let mut count = 0;
    for ((left, right), index) in left.iter().zip(right).zip(0..) {
        out[count] = index;
        count += usize::from(left != right);
    }
    &out[..count]
}

#[inline(always)]
fn gather<const BYTES: usize>(values: &[u8], blocks: &[u32], out: &mut [u8]) {
    for (out, &block) in out.as_chunks_mut::<BYTES>().0.iter_mut().zip(blocks) {
        *out = values.as_chunks().0[block as usize];
    }
}
