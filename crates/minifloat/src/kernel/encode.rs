//! From f32 to codes. For each group of values:
//!
//! ```text
//! magnitude = min(|value| scaled, ceiling)    the ceiling is the largest value, or one step past it
//! rank      = round(magnitude)                by the processor, or as (position + addend) >> 24
//! rank      = the special one, in the rare group that holds a NaN or an infinity
//! code      = rank narrowed to a byte and given its sign, then packed
//! ```

use fearless_simd::dispatch;
use fearless_simd::prelude::*;

use super::lanes::{
    ByteTable, EXPONENT, MAGNITUDE, Scales, four, load_group, low_bytes, sign_bytes, store,
};
use super::pack::pack_vector;
use super::position::{Grid, power_of_two_position, tapered_position};
use super::{level, pieces};
use crate::format::{Family, TAPERED_CODES};
use crate::random::Keys;
use crate::rounding::FRACTION_BITS;
use crate::{FloatFormat, Overflow, Rounding};

static TAPERED: ByteTable = ByteTable::new(TAPERED_CODES);

/// What is done to the values before they are rounded. Scales must be positive and finite.
#[derive(Clone, Copy, Debug)]
pub enum Scaling<'a> {
    /// Nothing.
    None,
    /// They are multiplied, which is exact for powers of two.
    Multiply(Scales<'a>),
    /// They are divided in f32.
    Divide(Scales<'a>),
}

/// The ways to round, each of which has a loop of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    /// Ties to even in a binary format.
    Processor,
    /// An addend that depends on the sign, or on the parity of the rank.
    Addend,
    /// Half a step as the addend.
    Half,
    /// Random bits as the addend.
    Random,
}

/// A format, a rounding mode and an overflow rule, worked out for the vector loop.
#[derive(Clone, Copy, Debug)]
pub struct EncodeKernel {
    format: FloatFormat,
    method: Method,
    overflow: Overflow,
    /// The width that a code takes in the output.
    stored_bits: u32,
    /// The f32 bits at which positive and negative values stop.
    ceilings: [u32; 2],
    addends: [u32; 2],
    /// 1 if an odd rank adds one more, which sends ties to even.
    parity: u32,
    /// 1 if the least distance from zero counts.
    sticky: u32,
}

#[derive(Clone, Copy)]
struct Input<'a> {
    values: &'a [u8],
    scaling: Scaling<'a>,
    random: &'a [u32],
}

impl EncodeKernel {
    /// `stored_bits` is the format's width to pack the codes, or else 8.
    #[inline]
    pub const fn new(
        format: FloatFormat,
        rounding: Rounding,
        overflow: Overflow,
        stored_bits: u32,
    ) -> Self {
        let step = 1 << FRACTION_BITS;
        let directed = matches!(rounding, Rounding::TowardZero | Rounding::Up | Rounding::Down);
        let parity = matches!(rounding, Rounding::NearestEven) as u32;
        let top = (format.magnitude(format.top_rank(overflow)) as f32).to_bits();
        let mut ceilings = [top; 2];
        let mut addends = [if directed { step - 1 } else { step / 2 - parity }; 2];
        let mut sign = 0;
        while sign < 2 {
            if rounding.truncates(sign == 1) {
                (ceilings[sign], addends[sign]) = (format.largest().to_bits(), 0);
            }
            sign += 1;
        }
        let method = match (rounding, format.family) {
            (Rounding::NearestEven, Family::Binary | Family::Integer) => Method::Processor,
            (Rounding::NearestAway, _) => Method::Half,
            (Rounding::Stochastic { .. }, _) => Method::Random,
            _ => Method::Addend,
        };
        let sticky = (directed && format.has_sign()) as u32;
        Self { format, method, overflow, stored_bits, ceilings, addends, parity, sticky }
    }

    /// Encodes the f32s in `values` and tells whether any was NaN. Stochastic rounding needs a
    /// word of `random` for each.
    pub fn run(&self, values: &[u8], scaling: Scaling<'_>, random: &[u32], out: &mut [u8]) -> bool {
        let input = Input { values, scaling, random };
        // Each arm is a function of its own, compiled with what the arm knows as constants.
        macro_rules! specialised {
            ($family:expr, $method:expr, $scaling:expr) => {
                dispatch!(level(), simd => {
                    self.encode(simd, $family, $method, Input { scaling: $scaling, ..input }, out)
                })
            };
        }
        use {Family::*, Method::*};
        match (self.format.family, self.method, scaling) {
            (Binary, Processor, Scaling::None) => specialised!(Binary, Processor, Scaling::None),
            (Binary, Processor, Scaling::Multiply(scales)) => {
                specialised!(Binary, Processor, Scaling::Multiply(scales))
            }
            (family, Processor, _) => specialised!(family, Processor, scaling),
            (Binary, Random, _) => specialised!(Binary, Random, scaling),
            (Binary, _, _) => specialised!(Binary, Addend, scaling),
            (Tapered, Half, Scaling::None) => specialised!(Tapered, Half, Scaling::None),
            (PowerOfTwo, Half, Scaling::None) => specialised!(PowerOfTwo, Half, Scaling::None),
            (family, method, _) => specialised!(family, method, scaling),
        }
    }

    #[inline(always)]
    fn encode<S: Simd>(
        self,
        simd: S,
        family: Family,
        method: Method,
        input: Input<'_>,
        out: &mut [u8],
    ) -> bool {
        let width = S::u8s::LEN;
        let mut any_nan = false;
        for (index, values) in input.values.chunks(4 * width).enumerate() {
            let start = index * width;
            let values = load_group(simd, values);
            let sizes = four!(k => values[k] & MAGNITUDE);
            let scaled = scale(simd, sizes, input.scaling, start);
            let random = match method {
                Method::Random => load_group(simd, bytemuck::cast_slice(&input.random[start..])),
                _ => sizes,
            };
            let mut ranks =
                four!(k => self.rank(simd, family, method, values[k], scaled[k], random[k]));
            let largest = sizes[0].max(sizes[1]).max(sizes[2].max(sizes[3]));
            if largest.cast_signed().simd_gt(EXPONENT as i32 - 1).any_true() {
                any_nan |= largest.simd_gt(EXPONENT).any_true();
                ranks = four!(k => self.non_finite_rank(simd, sizes[k], ranks[k]));
            }
            if family == Family::PowerOfTwo {
                ranks = four!(k => self.non_positive_rank(simd, values[k], ranks[k]));
            }
            let codes = self.codes(simd, family, low_bytes(simd, ranks), sign_bytes(simd, values));
            let bits = self.stored_bits;
            let bytes = if bits == 8 { codes } else { pack_vector(simd, codes, bits) };
            store::<S>(bytes, &mut out[start / 8 * bits as usize..]);
        }
        any_nan
    }

    /// The rank of a finite value, in the low byte of its lane.
    #[inline(always)]
    fn rank<S: Simd>(
        self,
        simd: S,
        family: Family,
        method: Method,
        value: S::u32s,
        scaled: S::u32s,
        random: S::u32s,
    ) -> S::u32s {
        let negative = value.cast_signed().simd_lt(0);
        let magnitude = match method {
            Method::Addend => scaled.min(by_sign(simd, negative, self.ceilings)),
            _ => scaled.min(self.ceilings[0]),
        };
        let grid = Grid::new(self.format);
        let position = match family {
            _ if method == Method::Processor => return grid.nearest_rank::<S>(magnitude),
            Family::Binary | Family::Integer => grid.position(simd, magnitude),
            Family::PowerOfTwo => power_of_two_position::<S>(magnitude),
            Family::Tapered => tapered_position::<S>(magnitude),
        };
        let sum = match method {
            Method::Random => position + (random >> (32 - FRACTION_BITS)),
            Method::Half => position + (1 << (FRACTION_BITS - 1)),
            _ => {
                let position = position.max((value & MAGNITUDE).min(self.sticky));
                let odd = (position >> FRACTION_BITS) & self.parity;
                position + odd + by_sign(simd, negative, self.addends)
            }
        };
        sum >> FRACTION_BITS
    }

    #[inline(always)]
    fn non_finite_rank<S: Simd>(self, simd: S, size: S::u32s, rank: S::u32s) -> S::u32s {
        let infinite = S::u32s::splat(simd, self.format.top_rank(self.overflow));
        let nan = S::u32s::splat(simd, self.format.nan_rank());
        size.simd_gt(EXPONENT).select(nan, size.simd_eq(EXPONENT).select(infinite, rank))
    }

    /// E8M0 has neither negative numbers nor zero.
    #[inline(always)]
    fn non_positive_rank<S: Simd>(self, simd: S, value: S::u32s, rank: S::u32s) -> S::u32s {
        let meaningless = match self.overflow {
            Overflow::Saturate => value.simd_gt(!MAGNITUDE),
            Overflow::NonFinite => value.cast_signed().simd_lt(1),
        };
        meaningless.select(S::u32s::splat(simd, 0xFF), rank)
    }

    #[inline(always)]
    fn codes<S: Simd>(self, simd: S, family: Family, ranks: S::u8s, signs: S::u8s) -> S::u8s {
        // Without a −0, the top bit of this sum is clear for rank 0 alone.
        let may_be_negative =
            ranks.saturating_add(0x7F + u8::from(self.format.has_negative_zero()));
        let negative = (signs & may_be_negative).cast_signed().simd_lt(0);
        let unsigned = match family {
            Family::PowerOfTwo => return ranks,
            Family::Integer => return negative.select(!ranks + 1, ranks),
            Family::Binary => ranks,
            Family::Tapered => TAPERED.look_up(simd, ranks & 0x7F, 8) | (ranks & 0x80),
        };
        negative.select(unsigned | self.format.sign_bit(), unsigned)
    }
}

#[inline(always)]
fn by_sign<S: Simd>(simd: S, negative: S::mask32s, choices: [u32; 2]) -> S::u32s {
    negative.select(S::u32s::splat(simd, choices[1]), S::u32s::splat(simd, choices[0]))
}

#[inline(always)]
fn scale<S: Simd>(
    simd: S,
    sizes: [S::u32s; 4],
    scaling: Scaling<'_>,
    start: usize,
) -> [S::u32s; 4] {
    match scaling {
        Scaling::None => sizes,
        Scaling::Multiply(scales) => {
            let scales = scales.group(simd, start);
            four!(k => (S::f32s::from_bits(sizes[k]) * scales[k]).to_bits())
        }
        Scaling::Divide(scales) => {
            let scales = scales.group(simd, start);
            four!(k => (S::f32s::from_bits(sizes[k]) / scales[k]).to_bits())
        }
    }
}

/// Writes the seeded bits of the elements from `first_index` on.
pub fn fill_random(seed: u64, first_index: u64, out: &mut [u32]) {
    // The keys change where the low half of the index wraps.
    let before_wrap = ((1 << 32) - first_index % (1 << 32)).min(out.len() as u64) as usize;
    for range in pieces(0..before_wrap, usize::MAX).chain(pieces(before_wrap..out.len(), 1 << 16)) {
        let first = first_index.wrapping_add(range.start as u64);
        let (keys, out) = (Keys::new(seed, first), &mut out[range]);
        dispatch!(level(), _ => {
            let mut index = first as u32;
            for bits in out {
                *bits = keys.bits(index);
                index = index.wrapping_add(1);
            }
        });
    }
}
