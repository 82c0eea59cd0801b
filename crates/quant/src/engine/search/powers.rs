//! Which power of two beside `floor` could beat it, told from a block's maximum alone. Most MX
//! blocks have no such neighbour, and need no search.
//!
//! Count in units that put the maximum m between 1 and 2. Under `floor` the largest element is
//! then some L below 2, the step between the top elements is T, and that between the lowest is s.
//! For MXFP4, L = 1.5, T = 0.5 and s = 0.125. A block has n values.
//!
//! **Twice the scale** drops the odd multiples of s and adds the value 2, which is L + T or more.
//! So it helps no value up to L + T/2, and can only win if m is some d above that. The maximum then
//! gains at least 2dT. Any other value moves to a neighbour at most s away, so it loses at most s².
//! Hence twice the scale surely wins if 2dT > n s².
//!
//! **Half the scale** adds the odd multiples of s/2, so each value gains at most (s/2)². Its largest
//! element is L/2, which is g = 1 − L/2 below 1. If m = 1 + d, its error grows from at most d² to
//! (g + d)². Hence half the scale can only win if g² + 2gd < n (s/2)².

use fearless_simd::dispatch;
use tensorbits_simd::lanes::EXPONENT;
use tensorbits_simd::level;

use crate::engine::Chooser;

/// The three bounds above, on the fraction bits of a block's maximum.
pub(super) struct Neighbours {
    twice_may_win_above: u32,
    twice_wins_above: u32,
    half_may_win_below: u32,
    highest_code: u8,
}

impl Neighbours {
    pub(super) fn new(chooser: &Chooser, block_len: usize) -> Self {
        let element = chooser.scaler.scheme.element();
        let unit = f32::from_bits(element.largest().to_bits() & EXPONENT);
        let largest = element.largest() / unit;
        let top_step = 1.0 / (1 << element.mantissa_bits()) as f32;
        let least_step = element.least_positive() / unit;
        let most_lost = block_len as f32 * least_step * least_step;
        let gap = 1.0 - largest / 2.0;
        let as_fraction = |distance: f32| (distance * (1 << 23) as f32) as u32;
        let twice_may_win_above = as_fraction(largest - 1.0 + top_step / 2.0);
        Self {
            twice_may_win_above,
            twice_wins_above: twice_may_win_above
                .saturating_add(as_fraction(most_lost / (2.0 * top_step))),
            half_may_win_below: as_fraction((most_lost / 4.0 - gap * gap) / (2.0 * gap)),
            highest_code: chooser.highest_code,
        }
    }

    /// Writes each block's neighbour, or its own scale again if it has none. A neighbour that is
    /// sure to win replaces the scale at once.
    pub(super) fn fill(&self, maxima: &[u32], scales: &mut [u8], neighbours: &mut [u8]) {
        let Self { twice_may_win_above, twice_wins_above, half_may_win_below, highest_code } =
            *self;
        dispatch!(level(), _ => for ((neighbour, code), &maximum) in neighbours.iter_mut().zip(scales).zip(maxima) {
            let fraction = maximum & !EXPONENT;
            // Under the lowest scale the maximum need not lie among the top elements.
            let is_lowest = (*code == 0) & (maximum != 0);
            let up = ((fraction > twice_may_win_above) | is_lowest) & (*code < highest_code);
            let down = (fraction < half_may_win_below) & (*code > 0) & (*code < u8::MAX);
            *neighbour = *code + u8::from(up) - u8::from(down & !up);
            *code += u8::from(up & !is_lowest & (fraction > twice_wins_above));
        });
    }
}
