//! From codes to wide values.
//!
//! Every value of every format is a bf16, so two byte tables, filled by the scalar decoder, give
//! the top half of its f32.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;

use super::batch::in_batches;
use super::convert::{to_bf16, to_f16};
use super::lanes::{ByteTable, four, from_top_bytes, order_for_widening, store};
use super::pack::load_codes;
use super::{Scales, level};
use crate::format::Family;
use crate::{FloatFormat, FloatType, FloatsMut};

/// The bf16 of each code below 128, and of the code that is only the sign bit.
#[derive(Clone, Copy, Debug)]
struct Tables {
    high: ByteTable,
    low: ByteTable,
    bare_sign: [u8; 2],
}

impl Tables {
    const fn new(format: FloatFormat) -> Self {
        let (mut high, mut low, mut code) = ([0; 128], [0; 128], 0);
        while code < 128 {
            [_, _, low[code], high[code]] = format.decode(code as u8).to_le_bytes();
            code += 1;
        }
        let [_, _, bare_sign @ ..] = format.decode(format.sign_bit()).to_le_bytes();
        Self { high: ByteTable::new(high), low: ByteTable::new(low), bare_sign }
    }
}

static BUILT_IN: [(FloatFormat, Tables); FloatFormat::ALL.len() + 1] = {
    let mut rows = [(FloatFormat::MXINT8, Tables::new(FloatFormat::MXINT8)); _];
    let mut index = 0;
    while index < FloatFormat::ALL.len() {
        rows[index] = (FloatFormat::ALL[index], Tables::new(FloatFormat::ALL[index]));
        index += 1;
    }
    rows
};

/// A format, worked out for the vector loop.
#[derive(Clone, Copy, Debug)]
pub struct DecodeKernel {
    shape: Shape,
    tables: Tables,
}

/// What the loop branches on.
#[derive(Clone, Copy, Debug)]
struct Shape {
    family: Family,
    bits: u32,
    stored_bits: u32,
    negative_zero: bool,
}

impl DecodeKernel {
    /// `stored_bits` is the format's width if the codes are packed, or else 8.
    #[inline]
    pub fn new(format: FloatFormat, stored_bits: u32) -> Self {
        let built_in = BUILT_IN.iter().find(|(known, _)| *known == format);
        let tables = built_in.map_or_else(|| Tables::new(format), |(_, tables)| *tables);
        Self { shape: Shape::new(format, stored_bits), tables }
    }

    /// As [`new`](Self::new), for compile time: it fills the tables rather than finding them.
    pub const fn computed(format: FloatFormat, stored_bits: u32) -> Self {
        Self { shape: Shape::new(format, stored_bits), tables: Tables::new(format) }
    }

    /// Decodes and multiplies by `scales`: in f64 for an f64 output, and otherwise in f32. Returns
    /// whether every code fitted the format's width.
    pub fn run(&self, codes: &[u8], scales: Option<Scales<'_>>, out: FloatsMut<'_>) -> bool {
        let (target, count, mut valid) = (out.float_type(), out.len(), true);
        let out = (out.into_bytes(), 8 * target.size() as u32);
        in_batches(count, (codes, self.shape.stored_bits), out, |codes, out, last| {
            let mut ones = None;
            let scales = match (scales, last) {
                (Some(scales), Some(start)) => Some(scales.last_batch(start, &mut ones)),
                _ => scales,
            };
            valid &= self.select_loop(codes, scales, target, out);
        });
        valid
    }

    /// Each row is a function of its own, in which what the row names is constant.
    fn select_loop(
        &self,
        codes: &[u8],
        scales: Option<Scales<'_>>,
        target: FloatType,
        out: &mut [u8],
    ) -> bool {
        use {Family::*, FloatType::*, Scales::*};
        macro_rules! loops {
            ($({$($field:ident: $value:tt),*}, $target:tt, $($scales:tt)::+ $(($kind:ident($by:ident)))?;)*) => {
                match (self.shape, target, scales) {$(
                    (Shape { $($field: $value,)* .. }, $target, $($scales)::+ $(($kind($by)))?) => dispatch!(level(), simd => {
                        let shape = Shape { $($field: $value,)* ..self.shape };
                        shape.decode(simd, &self.tables, codes, $($scales)::+ $(($kind($by)))?, $target, out)
                    }),
                )*}
            };
        }
        loops! {
            {family: Binary, bits: 8, stored_bits: 8, negative_zero: true}, F32, None;
            {family: Binary, bits: 8, stored_bits: 8, negative_zero: false}, F32, None;
            {family: Binary, bits: 6, stored_bits: 8, negative_zero: true}, F32, None;
            {family: Binary, bits: 8, stored_bits: 8, negative_zero: true}, F32, Some(Per32(by));
            {family: Binary, bits: 6, stored_bits: 6, negative_zero: true}, F32, Some(Per32(by));
            {family: Binary, bits: 4, stored_bits: 4, negative_zero: true}, F32, Some(Per32(by));
            {family: Binary, bits: 4, stored_bits: 4, negative_zero: true}, F32, Some(Per16(by));
            {family: Binary, bits: 8, stored_bits: 8}, any_target, any_scales;
            {family: Binary, bits: 6, negative_zero: true}, any_target, any_scales;
            {family: Binary, bits: 4, negative_zero: true}, any_target, any_scales;
            {}, any_target, any_scales;
        }
    }
}

impl Shape {
    #[inline]
    const fn new(format: FloatFormat, stored_bits: u32) -> Self {
        // With a table for its magnitudes, HiFloat8 is like any binary format.
        let family =
            if matches!(format.family, Family::Tapered) { Family::Binary } else { format.family };
        Self { family, bits: format.bits(), stored_bits, negative_zero: format.has_negative_zero() }
    }

    #[inline(always)]
    fn decode<S: Simd>(
        self,
        simd: S,
        tables: &Tables,
        codes: &[u8],
        scales: Option<Scales<'_>>,
        target: FloatType,
        out: &mut [u8],
    ) -> bool {
        let width = S::u8s::LEN;
        let mut seen = S::u8s::splat(simd, 0);
        for (index, out) in out.chunks_exact_mut(width * target.size()).enumerate() {
            let start = index * width;
            let codes = load_codes(simd, codes, self.stored_bits, start);
            seen |= codes;
            if target == FloatType::Bf16 && scales.is_none() {
                let (high, low) = self.top_bytes(simd, tables, codes);
                store::<S, _, 2>(low.interleave(high).into(), out);
                continue;
            }
            let (high, low) = self.top_bytes(simd, tables, order_for_widening(simd, codes));
            let values = from_top_bytes(simd, high, low);
            let values = four!(k => S::f32s::from_bits(values[k]));
            let scales = match scales {
                Some(scales) => Some(scales.group(simd, start)),
                None => None,
            };
            store_values(simd, values, scales, target, out);
        }
        self.stored_bits == self.bits || u32::from(seen.reduce_max()) >> self.bits == 0
    }

    #[inline(always)]
    fn top_bytes<S: Simd>(self, simd: S, tables: &Tables, codes: S::u8s) -> (S::u8s, S::u8s) {
        if self.family == Family::PowerOfTwo {
            // The least value and NaN both have the top mantissa bit set.
            let low = codes << 7;
            return (codes >> 1, (codes + 1).simd_lt(2).select(low | 0x40, low));
        }
        // The tables hold negative codes too where one shuffle reaches them all.
        if self.bits <= 4 || (self.bits <= 6 && S::u8s::LEN == 64) {
            let (indexes, rows) =
                (codes & (u8::MAX >> (8 - self.bits)), (1_usize << self.bits).div_ceil(16));
            return (
                tables.high.look_up(simd, indexes, rows),
                tables.low.look_up(simd, indexes, rows),
            );
        }
        let (sign_bit, rows) = (1 << (self.bits - 1), if self.bits == 6 { 2 } else { 8 });
        let indexes = match self.family {
            Family::Integer => codes.cast_signed().abs().cast_unsigned() & 0x7F,
            _ => codes & (sign_bit - 1),
        };
        let signs = (codes.bitcast::<S::u16s>() << (8 - self.bits)).to_bytes() & 0x80;
        let high = tables.high.look_up(simd, indexes, rows) | signs;
        let low = tables.low.look_up(simd, indexes, rows);
        if self.negative_zero {
            return (high, low);
        }
        let bare = codes.simd_eq(sign_bit);
        (
            bare.select(S::u8s::splat(simd, tables.bare_sign[1]), high),
            bare.select(S::u8s::splat(simd, tables.bare_sign[0]), low),
        )
    }
}

#[inline(always)]
fn store_values<S: Simd>(
    simd: S,
    values: [S::f32s; 4],
    scales: Option<[S::f32s; 4]>,
    target: FloatType,
    out: &mut [u8],
) {
    if target == FloatType::F64 {
        // f64 holds each product exactly, even one that f32 would overflow on.
        four!(k => {
            let (mut first, mut second) = values[k].widen();
            if let Some(scales) = scales {
                let scales = scales[k].widen();
                (first, second) = (first * scales.0, second * scales.1);
            }
            store::<S, _, 2>([first, second], &mut out[2 * k * S::u8s::LEN..]);
        });
        return;
    }
    let [a, b, c, d] = match scales {
        Some(scales) => four!(k => (values[k] * scales[k]).to_bits()),
        None => four!(k => values[k].to_bits()),
    };
    match target {
        FloatType::F16 => store::<S, _, 2>([to_f16(simd, [a, b]), to_f16(simd, [c, d])], out),
        FloatType::Bf16 => store::<S, _, 2>([to_bf16::<S>([a, b]), to_bf16::<S>([c, d])], out),
        _ => store::<S, _, 4>([a, b, c, d], out),
    }
}
