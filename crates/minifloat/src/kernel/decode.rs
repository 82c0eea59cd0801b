//! From codes to wide values.
//!
//! Every value of every format is a bf16, so two byte tables, filled by the scalar decoder, give
//! the top half of its f32.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;

use super::lanes::{ByteTable, Scales, four, from_top_bytes, load, load_group, store, store_group};
use super::pack::unpack_vector;
use super::{Tile, convert, level, tiles};
use crate::format::Family;
use crate::{FloatFormat, FloatType, Floats, FloatsMut};

/// The bf16 of each code without its sign, and of the code that is only the sign bit.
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
    format: FloatFormat,
    stored_bits: u32,
    tables: Tables,
}

impl DecodeKernel {
    /// `stored_bits` is the format's width if the codes are packed, or else 8.
    #[inline]
    pub fn new(format: FloatFormat, stored_bits: u32) -> Self {
        let built_in = BUILT_IN.iter().find(|(known, _)| *known == format);
        let tables = built_in.map_or_else(|| Tables::new(format), |(_, tables)| *tables);
        Self { format, stored_bits, tables }
    }

    /// As [`new`](Self::new), for compile time: it fills the tables rather than finding them.
    pub const fn computed(format: FloatFormat, stored_bits: u32) -> Self {
        Self { format, stored_bits, tables: Tables::new(format) }
    }

    /// Decodes and multiplies by `scales`: in f64 for an f64 output, and otherwise in f32. Returns
    /// whether every code fitted the format's width.
    pub fn run(&self, codes: &[u8], scales: Option<Scales<'_>>, mut out: FloatsMut<'_>) -> bool {
        match (out.float_type(), scales) {
            (FloatType::F32, _) | (FloatType::Bf16, None) => {
                return self.direct(codes, scales, out);
            }
            _ => {}
        }
        let (tile, mut valid) = (&mut Tile::<f32>::new().0, true);
        for range in tiles(out.len()) {
            let codes = &codes[range.start / 8 * self.stored_bits as usize..];
            let codes = &codes[..(range.len() * self.stored_bits as usize).div_ceil(8)];
            let scales = scales.map(|scales| scales.starting_at(range.start));
            let (staged, out) = (&mut tile[..range.len()], out.slice(range));
            if let (FloatType::F64, Some(scales)) = (out.float_type(), scales) {
                valid &= self.direct(codes, None, staged.into());
                scale_in_f64(staged, scales, out.into_bytes());
            } else {
                valid &= self.direct(codes, scales, staged.into());
                convert(Floats::from(&*staged), out);
            }
        }
        valid
    }

    /// Writes f32s, or bf16s if there is no scale.
    fn direct(&self, codes: &[u8], scales: Option<Scales<'_>>, out: FloatsMut<'_>) -> bool {
        let (half, out) = (out.float_type() == FloatType::Bf16, out.into_bytes());
        // Each arm is a function of its own, with its table lookups unrolled.
        macro_rules! specialised {
            ($family:expr, $rows:literal) => {
                dispatch!(level(), simd => self.decode(simd, $family, $rows, codes, scales, half, out))
            };
        }
        match (self.format.family, self.format.bits()) {
            (Family::Binary, ..=5) => specialised!(Family::Binary, 1),
            (Family::Binary, 6) => specialised!(Family::Binary, 2),
            (Family::Binary | Family::Tapered, _) => specialised!(Family::Binary, 8),
            (family, _) => specialised!(family, 8),
        }
    }

    #[inline(always)]
    #[expect(clippy::too_many_arguments, reason = "the first ones are constants once inlined")]
    fn decode<S: Simd>(
        &self,
        simd: S,
        family: Family,
        rows: usize,
        codes: &[u8],
        scales: Option<Scales<'_>>,
        half: bool,
        out: &mut [u8],
    ) -> bool {
        let (width, bits) = (S::u8s::LEN, self.stored_bits);
        let mut seen = S::u8s::splat(simd, 0);
        for (index, out) in out.chunks_mut(width * if half { 2 } else { 4 }).enumerate() {
            let start = index * width;
            let bytes = load(simd, &codes[start / 8 * bits as usize..]);
            let codes = if bits == 8 { bytes } else { unpack_vector(simd, bytes, bits) };
            seen |= codes;
            let (high, low) = self.top_bytes(simd, family, rows, codes);
            if half {
                let (first, second) = low.interleave(high);
                store::<S>(first, out);
                store::<S>(second, out.get_mut(width..).unwrap_or(&mut []));
                continue;
            }
            let mut values = from_top_bytes(simd, high, low);
            if let Some(scales) = scales {
                let scales = scales.group(simd, start);
                values = four!(k => (S::f32s::from_bits(values[k]) * scales[k]).to_bits());
            }
            store_group::<S>(values, out);
        }
        bits < 8 || seen.reduce_max() <= self.format.code_mask()
    }

    #[inline(always)]
    fn top_bytes<S: Simd>(
        &self,
        simd: S,
        family: Family,
        rows: usize,
        codes: S::u8s,
    ) -> (S::u8s, S::u8s) {
        if family == Family::PowerOfTwo {
            // The least value and NaN both have the top mantissa bit set.
            let low = codes << 7;
            return (codes >> 1, (codes + 1).simd_lt(2).select(low | 0x40, low));
        }
        let (tables, sign_bit) = (&self.tables, self.format.sign_bit());
        let indexes = match family {
            Family::Integer => codes.cast_signed().abs().cast_unsigned() & 0x7F,
            _ => codes & (sign_bit - 1),
        };
        let signs = (codes.bitcast::<S::u16s>() << sign_bit.leading_zeros()).to_bytes() & 0x80;
        let high = tables.high.look_up(simd, indexes, rows) | signs;
        let low = tables.low.look_up(simd, indexes, rows);
        if self.format.has_negative_zero() {
            return (high, low);
        }
        let bare = (codes & self.format.code_mask()).simd_eq(sign_bit);
        (
            bare.select(S::u8s::splat(simd, tables.bare_sign[1]), high),
            bare.select(S::u8s::splat(simd, tables.bare_sign[0]), low),
        )
    }
}

/// f64 holds each product exactly, even one that f32 would overflow on.
fn scale_in_f64(values: &[f32], scales: Scales<'_>, out: &mut [u8]) {
    dispatch!(level(), simd => scale_in_f64_with(simd, values, scales, out));
}

#[inline(always)]
fn scale_in_f64_with<S: Simd>(simd: S, values: &[f32], scales: Scales<'_>, out: &mut [u8]) {
    let width = S::u8s::LEN;
    for (index, out) in out.chunks_mut(8 * width).enumerate() {
        let values = load_group(simd, bytemuck::cast_slice(&values[index * width..]));
        let scales = scales.group(simd, index * width);
        let [(a, b), (c, d), (e, f), (g, h)] = four!(k => {
            let (values, scales) = (S::f32s::from_bits(values[k]).widen(), scales[k].widen());
            ((values.0 * scales.0).bitcast(), (values.1 * scales.1).bitcast())
        });
        store_group::<S>([a, b, c, d], out);
        store_group::<S>([e, f, g, h], out.get_mut(4 * width..).unwrap_or(&mut []));
    }
}
