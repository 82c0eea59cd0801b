//! The `search` rule: which scales each block tries beside its standard one.

use fearless_simd::dispatch;
use tensorbits_minifloat::{F8E4M3Fn, FloatFormat};
use tensorbits_simd::lanes::EXPONENT;
use tensorbits_simd::level;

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
        let run = partition.geometry.block_rows * partition.geometry.block_columns;
        let pitch = (partition.geometry.block_rows > 1).then_some(4 * panel.stride);
        let powers_of_two = scaler.scale_type == ScaleType::E8M0;
        let mut decide = |values: &[u8], codes: &[u8], padded_blocks: usize| {
            let multipliers = self.multipliers.get(codes.len());
            scaler.multipliers(codes, multipliers);
            let contest = Contest {
                values,
                run,
                pitch,
                codes,
                multipliers,
                padded_blocks,
                powers_of_two,
                element: scaler.element,
            };
            contest.decide(self.winners.get(padded_blocks));
        };

        let padded = stored.len().next_multiple_of(16);
        let rivals = self.rivals.get(stored.len());
        if powers_of_two {
            Rivalry::new(scaler.element, run).fill(maxima, stored, rivals);
            if stored == rivals {
                return;
            }
        }
        if powers_of_two && pitch.is_none() {
            // Most blocks have no rival, so the others are gathered.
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
            codes[padded..][..rivals.len()].copy_from_slice(rivals);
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
/// some d beyond half a top step above that. Then it gains at least 2 d top steps on the maximum,
/// and loses at most (least step)² on each other value, which for FP8 always settles the matter.
///
/// Half the scale gains at most (least step / 2)² on each other value. It loses at least g² + 2 g d
/// on the maximum, which lies d above the start of the top binade, and that lies g above half the
/// largest element.
struct Rivalry {
    /// The maximum's f32 fraction bits above which twice the scale may win.
    up_above: u32,
    /// Those above which it must.
    sure_above: u32,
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
        let top_step = 1.0 / (1 << element.mantissa_bits()) as f32;
        let as_fraction = |distance: f32| (distance * (1 << 23) as f32) as u32;
        let up_above = fraction + as_fraction(top_step / 2.0);
        Self {
            up_above,
            sure_above: up_above.saturating_add(as_fraction(4.0 * most_gained / (2.0 * top_step))),
            down_below: as_fraction((most_gained - gap * gap) / (2.0 * gap)),
            highest_code: (254 - element.largest_exponent().max(0)) as u8,
        }
    }

    /// Writes each block's rival, or its own scale again if it has none. A rival that is sure to win
    /// replaces the scale at once.
    fn fill(&self, maxima: &[u32], scales: &mut [u8], rivals: &mut [u8]) {
        let Self { up_above, sure_above, down_below, highest_code } = *self;
        dispatch!(level(), _ => for ((rival, code), &maximum) in rivals.iter_mut().zip(scales).zip(maxima) {
            // Under the lowest scale the maximum need not be in the top binade.
            let (fraction, lowest) = (maximum & !EXPONENT, (*code == 0) & (maximum != 0));
            let up = ((fraction > up_above) | lowest) & (*code < highest_code);
            let down = (fraction < down_below) & (*code > 0) & (*code < u8::MAX);
            *rival = *code + u8::from(up) - u8::from(down & !up);
            *code += u8::from(up & !lowest & (fraction > sure_above));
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
