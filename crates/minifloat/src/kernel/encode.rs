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

use super::batch::{BATCH, in_batches, padded};
use super::convert::load_widened;
use super::lanes::{
    EXPONENT, MAGNITUDE, Upcoming, bytes_at, four, limit_magnitude, load_group, look_up_in_row,
    may_be_non_finite, sign_bytes,
};
use super::pack::store_codes;
use super::position::{Grid, power_of_two_position, tapered_position, tapered_ranks_away};
use super::{Scales, level};
use crate::format::{Family, TAPERED_CODES};
use crate::rounding::FRACTION_BITS;
use crate::{FloatFormat, FloatType, Floats, Overflow, Rounding};

/// What turns HiFloat8's ranks into codes by XOR, which is the same for each run of eight.
const TAPERED_FLIPS: [u8; 16] = {
    let (mut flips, mut rank) = ([0; 16], 0);
    while rank < 128 {
        let flip = TAPERED_CODES[rank] ^ rank as u8;
        assert!(rank % 8 == 0 || flips[rank / 8] == flip);
        flips[rank / 8] = flip;
        rank += 1;
    }
    flips
};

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

/// What one run of the kernel reads.
#[derive(Clone, Copy, Debug)]
pub struct EncodeInput<'a> {
    /// The bytes of f32s, at any alignment.
    pub values: &'a [u8],
    /// What is done to them first.
    pub scaling: Scaling<'a>,
    /// For stochastic rounding, a word for each value.
    pub random: &'a [u32],
    /// Whether the caller has seen that all values are finite.
    pub finite: bool,
    /// What the caller will read next.
    pub upcoming: Upcoming,
}

impl<'a> EncodeInput<'a> {
    /// Any values, unscaled. The caller reads `source` from start to end.
    #[inline]
    pub fn plain(values: &'a [u8], source: Floats<'_>) -> Self {
        let upcoming = Upcoming::after(source, super::TILE);
        Self { values, scaling: Scaling::None, random: &[], finite: false, upcoming }
    }
}

/// A format, a rounding mode and an overflow rule, worked out for the vector loop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EncodeKernel {
    source: FloatType,
    family: Family,
    method: Method,
    overflow: Overflow,
    /// The width that a code takes in the output.
    stored_bits: u32,
    sign_bit: u8,
    negative_zero: bool,
    grid: Grid,
    /// The f32 bits at which positive and negative values stop.
    ceilings: [u32; 2],
    addends: [u32; 2],
    /// 1 if an odd rank adds one more, which sends ties to even.
    parity: u32,
    /// 1 if the least distance from zero counts.
    sticky: u32,
    largest_rank: u8,
    infinity_rank: u32,
    nan_rank: u32,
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
        if format.is_integer() {
            ceilings[1] = (-format.lowest()).to_bits();
        }
        let method = match (rounding, format.family) {
            (Rounding::NearestEven, Family::Binary | Family::Integer)
                if format.mantissa_bits() > 0 =>
            {
                Method::Processor
            }
            (Rounding::NearestAway, _) => Method::Half,
            (Rounding::Stochastic { .. }, _) => Method::Random,
            _ => Method::Addend,
        };
        let sticky = (directed && format.has_sign()) as u32;
        Self {
            source: FloatType::F32,
            family: format.family,
            method,
            overflow,
            stored_bits,
            sign_bit: format.sign_bit(),
            negative_zero: format.has_negative_zero(),
            grid: Grid::new(format),
            ceilings,
            addends,
            parity,
            sticky,
            largest_rank: format.largest_rank() as u8,
            infinity_rank: format.top_rank(overflow) + format.extra_ranks(true),
            nan_rank: format.nan_rank(),
        }
    }

    /// The same kernel for `source` in place of f32, if that has a loop with this scaling.
    #[inline]
    pub(crate) fn reading(self, source: FloatType, scaling: Scaling<'_>) -> Option<Self> {
        let widens = matches!(
            (self.family, self.method, scaling),
            (Family::Binary, Method::Processor, Scaling::None)
        );
        (source == FloatType::F32 || (source.size() == 2 && widens))
            .then_some(Self { source, ..self })
    }

    /// Encodes the input at the start of `out`, and tells whether any value was NaN.
    pub fn run(&self, input: EncodeInput<'_>, out: &mut [u8]) -> bool {
        let mut any_nan = false;
        let (size, out) = (self.source.size(), (out, self.stored_bits));
        in_batches(
            input.values.len() / size,
            (input.values, 8 * size as u32),
            out,
            |values, out, last| {
                let (mut input, mut ones) = (EncodeInput { values, ..input }, None);
                let random: [u32; BATCH];
                if let Some(start) = last {
                    if let Scaling::Multiply(scales) | Scaling::Divide(scales) = &mut input.scaling
                    {
                        *scales = scales.last_batch(start, &mut ones);
                    }
                    if self.method == Method::Random {
                        random = padded(&input.random[start..]);
                        input.random = &random;
                    }
                }
                any_nan |= self.select_loop(&input, out);
            },
        );
        any_nan
    }

    /// Each row is a function of its own, in which the fields that the row names are constants. A
    /// row stays only while it is at least 1.3 times as fast as the one that would take its place.
    /// Those of MX and NVFP4, the commonest block schemes, are the exception: they gain up to 1.26.
    fn select_loop(&self, input: &EncodeInput<'_>, out: &mut [u8]) -> bool {
        use {Family::*, FloatType::*, Method::*, Scales::*, Scaling::*};
        macro_rules! loops {
            ($({$($field:ident: $value:tt),*} $(, $scaling:ident $(($kind:ident($scales:ident)), finite: $finite:tt)?)?;)*) => {
                match (self, input) {$(
                    (
                        Self { $($field: $value,)* .. },
                        &EncodeInput { $(scaling: $scaling $(($kind($scales)), finite: $finite)?,)? .. },
                    ) => dispatch!(level(), simd => {
                        let input = EncodeInput { $(scaling: $scaling $(($kind($scales)), finite: $finite)?,)? ..*input };
                        Self { $($field: $value,)* ..Self { source: F32, ..*self } }.encode(simd, input, out)
                    }),
                )*}
            };
        }
        loops! {
            {source: Bf16, family: Binary, method: Processor}, None;
            {source: F16, family: Binary, method: Processor}, None;
            {family: Binary, method: Processor, stored_bits: 8, sign_bit: 128, negative_zero: true}, Multiply(Per32(by)), finite: true;
            {family: Binary, method: Processor, stored_bits: 6, sign_bit: 32, negative_zero: true}, Multiply(Per32(by)), finite: true;
            {family: Binary, method: Processor, stored_bits: 4, sign_bit: 8, negative_zero: true}, Multiply(Per32(by)), finite: true;
            {family: Binary, method: Processor, stored_bits: 4, sign_bit: 8, negative_zero: true}, Divide(Per16(by)), finite: true;
            {family: Binary, method: Processor};
            {family: Integer, method: Processor};
            {family: Binary, method: Random};
            {family: Binary, method: Half};
            {family: Binary, method: Addend};
            {family: Tapered, method: Half};
            {family: PowerOfTwo, method: Half, stored_bits: 8}, None;
            {};
        }
    }

    /// The loop, for whole batches.
    #[inline(always)]
    fn encode<S: Simd>(self, simd: S, input: EncodeInput<'_>, out: &mut [u8]) -> bool {
        let width = S::u8s::LEN;
        let (ceiling, mut any_nan) = (self.ceilings[0].max(self.ceilings[1]), false);
        for (index, values) in input.values.chunks_exact(self.source.size() * width).enumerate() {
            let start = index * width;
            input.upcoming.prefetch::<S>(start);
            let values = load_widened(simd, self.source, values);
            // Scaling first leaves one step that both drops the sign and limits.
            let scaled = scale(simd, values, input.scaling, start);
            let scaled = four!(k => limit_magnitude(simd, scaled[k], ceiling));
            let random = match self.method {
                Method::Random => load_group(simd, bytemuck::cast_slice(&input.random[start..])),
                _ => values,
            };
            let mut ranks = if (self.family, self.method) == (Family::Tapered, Method::Half) {
                let [a, b] = tapered_ranks_away(simd, [scaled[0], scaled[1]]);
                let [c, d] = tapered_ranks_away(simd, [scaled[2], scaled[3]]);
                [a, b, c, d]
            } else {
                four!(k => self.rank(simd, values[k], scaled[k], random[k]))
            };
            if !input.finite && may_be_non_finite(simd, values) {
                let sizes = four!(k => values[k] & MAGNITUDE);
                let largest = sizes[0].max(sizes[1]).max(sizes[2].max(sizes[3]));
                any_nan |= largest.simd_gt(EXPONENT).any_true();
                ranks = four!(k => self.non_finite_rank(simd, sizes[k], ranks[k]));
            }
            if self.family == Family::PowerOfTwo {
                ranks = four!(k => self.non_positive_rank(simd, values[k], ranks[k]));
            }
            let ranks = match self.rank_shift() {
                8 => bytes_at::<S, 1>(simd, ranks),
                _ => bytes_at::<S, 3>(simd, ranks),
            };
            let codes = self.codes(simd, ranks, sign_bytes(simd, values));
            store_codes(simd, codes, self.stored_bits, start, out);
        }
        any_nan
    }

    /// The rank of a finite value, at [`rank_shift`](Self::rank_shift) in its lane.
    #[inline(always)]
    fn rank<S: Simd>(self, simd: S, value: S::u32s, scaled: S::u32s, random: S::u32s) -> S::u32s {
        let Self { family, method, grid, .. } = self;
        let negative = value.cast_signed().simd_lt(0);
        let magnitude = match method {
            Method::Addend => scaled.min(by_sign(simd, negative, self.ceilings)),
            _ => scaled,
        };
        let position = match family {
            _ if method == Method::Processor => return grid.nearest_rank(simd, magnitude),
            Family::Binary | Family::Integer => grid.position(simd, magnitude),
            Family::PowerOfTwo => power_of_two_position::<S>(magnitude),
            Family::Tapered => tapered_position(simd, magnitude),
        };
        match method {
            Method::Random => position + (random >> (32 - FRACTION_BITS)),
            Method::Half => position + (1 << (FRACTION_BITS - 1)),
            _ => {
                let position = position.max((value & MAGNITUDE).min(self.sticky));
                let odd = (position >> FRACTION_BITS) & self.parity;
                position + odd + by_sign(simd, negative, self.addends)
            }
        }
    }

    /// The bit at which a lane holds its rank, which is wherever rounding leaves it.
    #[inline(always)]
    fn rank_shift(self) -> u32 {
        if self.method == Method::Processor { 8 } else { FRACTION_BITS }
    }

    #[inline(always)]
    fn non_finite_rank<S: Simd>(self, simd: S, size: S::u32s, rank: S::u32s) -> S::u32s {
        let infinite = S::u32s::splat(simd, self.infinity_rank << self.rank_shift());
        let nan = S::u32s::splat(simd, self.nan_rank << self.rank_shift());
        size.simd_gt(EXPONENT).select(nan, size.simd_eq(EXPONENT).select(infinite, rank))
    }

    /// E8M0 has neither negative numbers nor zero.
    #[inline(always)]
    fn non_positive_rank<S: Simd>(self, simd: S, value: S::u32s, rank: S::u32s) -> S::u32s {
        let meaningless = match self.overflow {
            Overflow::Saturate => value.simd_gt(!MAGNITUDE),
            Overflow::NonFinite => value.cast_signed().simd_lt(1),
        };
        meaningless.select(S::u32s::splat(simd, 0xFF << self.rank_shift()), rank)
    }

    #[inline(always)]
    fn codes<S: Simd>(self, simd: S, ranks: S::u8s, signs: S::u8s) -> S::u8s {
        // Without a −0, the top bit of this sum is clear for rank 0 alone.
        let may_be_negative = ranks.saturating_add(0x7F + u8::from(self.negative_zero));
        let negative = (signs & may_be_negative).cast_signed().simd_lt(0);
        let unsigned = match self.family {
            Family::PowerOfTwo => return ranks,
            Family::Integer => {
                let negated = (!ranks + 1) & (self.sign_bit | (self.sign_bit - 1));
                return negative.select(negated, ranks.min(self.largest_rank));
            }
            Family::Binary => ranks,
            Family::Tapered => ranks ^ look_up_in_row(simd, TAPERED_FLIPS, (ranks >> 3) & 15),
        };
        negative.select(unsigned | self.sign_bit, unsigned)
    }
}

#[inline(always)]
fn by_sign<S: Simd>(simd: S, negative: S::mask32s, choices: [u32; 2]) -> S::u32s {
    negative.select(S::u32s::splat(simd, choices[1]), S::u32s::splat(simd, choices[0]))
}

#[inline(always)]
fn scale<S: Simd>(
    simd: S,
    values: [S::u32s; 4],
    scaling: Scaling<'_>,
    start: usize,
) -> [S::u32s; 4] {
    match scaling {
        Scaling::None => values,
        Scaling::Multiply(scales) => {
            let scales = scales.group(simd, start);
            four!(k => (S::f32s::from_bits(values[k]) * scales[k]).to_bits())
        }
        Scaling::Divide(scales) => {
            let scales = scales.group(simd, start);
            four!(k => (S::f32s::from_bits(values[k]) / scales[k]).to_bits())
        }
    }
}
