//! From codes to the top halves of their f32s.
//!
//! Every value of every format is a bf16, so two byte tables, filled by the scalar decoder, give
//! them all.

use fearless_simd::prelude::*;

use super::lanes::{ByteTable, look_up_in_row};
use crate::FloatFormat;
use crate::format::Family;

/// What a decoding loop branches on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) reading: Reading,
    pub(super) bits: u32,
    pub(super) stored_bits: u32,
    pub(super) negative_zero: bool,
    pub(super) streamed: bool,
}

/// How a code leads to its value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reading {
    /// A sign bit, and a magnitude to look up.
    Table,
    /// The same, but for all except the 8 lowest and 8 highest magnitudes a shift will do. That is
    /// faster where a shuffle reaches only 16 entries.
    Fields,
    /// Two's complement.
    Integer,
    /// The f32's exponent field.
    Exponent,
}

impl Shape {
    #[inline]
    pub(super) const fn new(format: FloatFormat, stored_bits: u32) -> Self {
        let reading = match format.family {
            Family::Binary if format.bits() == 8 && format.mantissa_bits() <= 3 => Reading::Fields,
            Family::Binary | Family::Tapered => Reading::Table,
            Family::Integer if format.bits() <= 4 => Reading::Table,
            Family::Integer => Reading::Integer,
            Family::PowerOfTwo => Reading::Exponent,
        };
        Self {
            reading,
            bits: format.bits(),
            stored_bits,
            // A table of 16 holds every code, so such formats can share their loops.
            negative_zero: format.has_negative_zero() || format.bits() <= 4,
            streamed: false,
        }
    }
}

/// Each pair is for the high and the low byte of a bf16.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tables {
    /// The codes below 128.
    codes: [ByteTable; 2],
    /// The codes from 120 to 127 and from 0 to 7.
    edges: [[u8; 16]; 2],
    /// The code that is only the sign bit.
    bare_sign: [u8; 2],
    mantissa_bits: u32,
    /// What the f32's exponent field exceeds the code's by.
    rebias: u8,
}

const FLOATS: usize = FloatFormat::ALL.len();

/// Each built-in format, with the tables of its values and of their halves.
static BUILT_IN: [(FloatFormat, [Tables; 2]); FLOATS + FloatFormat::INTEGERS.len() + 1] = {
    let mut rows = [(FloatFormat::MXINT8, Tables::both(FloatFormat::MXINT8)); _];
    let mut index = 0;
    while index < FLOATS + FloatFormat::INTEGERS.len() {
        let format = if index < FLOATS {
            FloatFormat::ALL[index]
        } else {
            FloatFormat::INTEGERS[index - FLOATS]
        };
        rows[index] = (format, Tables::both(format));
        index += 1;
    }
    rows
};

impl Tables {
    const fn both(format: FloatFormat) -> [Self; 2] {
        [Self::new(format, 0), Self::new(format, 1)]
    }

    /// The tables of the format's values, halved `halvings` times.
    pub(super) const fn new(format: FloatFormat, halvings: i32) -> Self {
        let (mut high, mut low, mut edges, mut code) = ([0; 128], [0; 128], [[0; 16]; 2], 0);
        while code < 128 {
            [_, _, low[code], high[code]] =
                halved(format.decode(code as u8), halvings).to_le_bytes();
            let edge = (code + 8) % 128;
            if edge < 16 {
                (edges[0][edge], edges[1][edge]) = (high[code], low[code]);
            }
            code += 1;
        }
        let [bare_sign @ .., _, _] =
            halved(format.decode(format.sign_bit()), halvings).to_be_bytes();
        let (mantissa_bits, rebias) =
            (format.mantissa_bits(), (127 - halvings - format.bias()) as u8);
        Self {
            codes: [ByteTable::new(high), ByteTable::new(low)],
            edges,
            bare_sign,
            mantissa_bits,
            rebias,
        }
    }

    #[inline]
    pub(super) fn built_in(format: FloatFormat) -> Option<&'static [Self; 2]> {
        BUILT_IN.iter().find(|(known, _)| known.has_codes_of(format)).map(|(_, tables)| tables)
    }

    /// The high and the low byte of each code's bf16.
    #[inline(always)]
    pub(super) fn top_bytes<S: Simd>(&self, simd: S, shape: Shape, codes: S::u8s) -> [S::u8s; 2] {
        let (Shape { reading, bits, .. }, widest) = (shape, S::u8s::LEN == 64);
        if reading == Reading::Exponent {
            // The least value and NaN both have the top mantissa bit set.
            let low = codes << 7;
            return [codes >> 1, (codes + 1).simd_lt(2).select(low | 0x40, low)];
        } else if bits <= 4 || (bits <= 6 && widest) || (bits < 8 && reading == Reading::Integer) {
            // The table reaches the negative codes too.
            return self.look_up(
                simd,
                codes & (u8::MAX >> (8 - bits)),
                (1_usize << bits).div_ceil(16),
            );
        }
        let sign_bit = 1 << (bits - 1);
        let [high, low] = match reading {
            Reading::Fields if !widest => self.shift_fields(simd, codes & 0x7F),
            Reading::Integer => {
                self.look_up(simd, codes.cast_signed().abs().cast_unsigned() & 0x7F, 8)
            }
            _ => self.look_up(simd, codes & (sign_bit - 1), if bits == 6 { 2 } else { 8 }),
        };
        let high = high | ((codes.bitcast::<S::u16s>() << (8 - bits)).to_bytes() & 0x80);
        if shape.negative_zero {
            return [high, low];
        }
        let bare = codes.simd_eq(sign_bit);
        [
            bare.select(S::u8s::splat(simd, self.bare_sign[0]), high),
            bare.select(S::u8s::splat(simd, self.bare_sign[1]), low),
        ]
    }

    #[inline(always)]
    fn look_up<S: Simd>(&self, simd: S, indexes: S::u8s, rows: usize) -> [S::u8s; 2] {
        [self.codes[0].look_up(simd, indexes, rows), self.codes[1].look_up(simd, indexes, rows)]
    }

    /// A bf16's exponent straddles its bytes, so the lowest bit of the rebias is added first.
    #[inline(always)]
    fn shift_fields<S: Simd>(&self, simd: S, magnitudes: S::u8s) -> [S::u8s; 2] {
        let fields = magnitudes + ((self.rebias & 1) << self.mantissa_bits);
        let high = (fields >> (self.mantissa_bits + 1)) + (self.rebias >> 1);
        let low = fields << (7 - self.mantissa_bits);
        let edge = (magnitudes + 8) & 0x7F;
        let at_edge = edge.cast_signed().simd_lt(16);
        [
            at_edge.select(look_up_in_row(simd, self.edges[0], edge), high),
            at_edge.select(look_up_in_row(simd, self.edges[1], edge), low),
        ]
    }
}

/// Arithmetic need not keep the sign of a NaN, so that is left alone.
const fn halved(value: f32, halvings: i32) -> f32 {
    if value.is_nan() { value } else { value / (1 << halvings) as f32 }
}
