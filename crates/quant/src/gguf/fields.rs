//! The layout of each of GGUF's blocks as a list of fields, which serves reading and writing.

use super::GgufType;
use crate::Part::{self, Codes, Minimums, Scales, SubScales};
use crate::{Parts, Scheme};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    /// The block's bytes of a part, as they are.
    Plain(Part),
    /// The f16 minimum, which these types subtract.
    NegatedMinimum,
    /// Some bits of each of a part's integers.
    Plane(Part, Plane),
    /// Q2_K's sub-blocks: a byte each, with the scale below the minimum.
    Pairs4,
    /// The sub-blocks of Q4_K and Q5_K: eight scales and minimums of 6 bits, in 12 bytes.
    Pairs6,
}

/// `width` bits from bit `shift` on. Each `span` bytes hold runs of `span` integers: the first run
/// in their lowest bits, the next above it, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plane {
    shift: u32,
    width: usize,
    span: usize,
}

const fn plane(part: Part, shift: u32, width: usize, span: usize) -> Field {
    Field::Plane(part, Plane { shift, width, span })
}

const fn row(id: u32, scheme: Scheme, block_len: usize, fields: &'static [Field]) -> GgufType {
    GgufType { id, scheme, block_len, fields }
}

const SCALE: Field = Field::Plain(Scales);
const MINIMUM: Field = Field::Plain(Minimums);
const HALVES: Field = plane(Codes, 0, 4, 16);
const FIFTH_BITS: Field = plane(Codes, 4, 1, 1);

#[rustfmt::skip]
pub(super) const ROWS: &[GgufType] = {
    use Field::*;
    &[
        row(2, Scheme::Q4_0, 32, &[SCALE, HALVES]),
        row(3, Scheme::Q4_1, 32, &[SCALE, MINIMUM, HALVES]),
        row(6, Scheme::Q5_0, 32, &[SCALE, FIFTH_BITS, HALVES]),
        row(7, Scheme::Q5_1, 32, &[SCALE, MINIMUM, FIFTH_BITS, HALVES]),
        row(8, Scheme::Q8_0, 32, &[SCALE, Plain(Codes)]),
        row(10, Scheme::Q2_K, 256, &[Pairs4, plane(Codes, 0, 2, 32), SCALE, NegatedMinimum]),
        row(11, Scheme::Q3_K, 256, &[plane(Codes, 2, 1, 32), plane(Codes, 0, 2, 32), plane(SubScales, 0, 4, 8), plane(SubScales, 4, 2, 4), SCALE]),
        row(12, Scheme::Q4_K, 256, &[SCALE, NegatedMinimum, Pairs6, plane(Codes, 0, 4, 32)]),
        row(13, Scheme::Q5_K, 256, &[SCALE, NegatedMinimum, Pairs6, plane(Codes, 4, 1, 32), plane(Codes, 0, 4, 32)]),
        row(14, Scheme::Q6_K, 256, &[plane(Codes, 0, 4, 64), plane(Codes, 4, 2, 32), Plain(SubScales), SCALE]),
        row(20, Scheme::IQ4_NL, 32, &[SCALE, HALVES]),
        row(23, Scheme::IQ4_XS, 256, &[SCALE, plane(SubScales, 4, 2, 1), plane(SubScales, 0, 4, 1), HALVES]),
        row(39, Scheme::MXFP4, 32, &[SCALE, HALVES]),
        row(40, Scheme::NVFP4, 64, &[SCALE, plane(Codes, 0, 4, 8)]),
    ]
};

impl Field {
    pub(super) fn bytes(self, of: GgufType) -> usize {
        match self {
            Self::Plain(part) => of.items(part),
            Self::NegatedMinimum => 2,
            Self::Plane(part, plane) => of.items(part) * plane.width / 8,
            Self::Pairs4 => 16,
            Self::Pairs6 => 12,
        }
    }
}

/// Runs `$body` with a plane's width and span as constants, so that its loops become vector code.
macro_rules! with_constants {
    ($plane:expr, $width:ident, $span:ident => $body:expr) => {
        with_constants!($plane, $width, $span => $body;
            (4, 1), (4, 8), (4, 16), (4, 32), (4, 64), (2, 1), (2, 4), (2, 32), (1, 1), (1, 32))
    };
    ($plane:expr, $width:ident, $span:ident => $body:expr; $(($w:literal, $s:literal)),*) => {
        match ($plane.width, $plane.span) {
            $(($w, $s) => {
                const $width: usize = $w;
                const $span: usize = $s;
                $body
            })*
            _ => unreachable!("each plane of the table is listed"),
        }
    };
}

impl GgufType {
    /// What turns a part's two's-complement integers into those of its planes, which count up from
    /// the lowest.
    fn bias(self, part: Part) -> u8 {
        match (part, self.scheme.sub_blocks()) {
            (Codes, _) if self.scheme.element().is_integer() => {
                1 << (self.scheme.element().bits() - 1)
            }
            (SubScales, Some((_, bits))) => 1 << (bits - 1),
            _ => 0,
        }
    }

    /// Fills `parts`, with one code to a byte, from whole blocks.
    pub(super) fn read_fields<S>(self, bytes: &[u8], parts: &mut Parts<&mut [u8], S>) {
        parts.codes.fill(0);
        let mut start = 0;
        for &field in self.fields {
            let len = field.bytes(self);
            let fields =
                bytes.chunks_exact(self.block_bytes()).map(|block| &block[start..start + len]);
            let Parts { codes, scales, minimums, sub_scales, sub_minimums, .. } = parts.as_mut();
            match (field, sub_scales, sub_minimums) {
                (Field::Pairs4 | Field::Pairs6, Some(scales), Some(minimums)) => {
                    let count = self.items(SubScales);
                    for (bytes, (scales, minimums)) in
                        fields.zip(scales.chunks_mut(count).zip(minimums.chunks_mut(count)))
                    {
                        read_pairs(bytes, scales, minimums);
                    }
                }
                (_, sub_scales, _) => {
                    let part = field.part();
                    let out = match part {
                        Codes => Some(codes),
                        Scales => Some(scales),
                        Minimums => minimums,
                        _ => sub_scales,
                    };
                    let out = out.expect("a type's fields are parts of its scheme");
                    field.read(fields.zip(out.chunks_exact_mut(self.items(part))));
                }
            }
            start += len;
        }
        let is_in_planes =
            |part| self.fields.iter().any(|it| matches!(it, Field::Plane(of, _) if *of == part));
        if is_in_planes(Codes) {
            let bias = self.bias(Codes);
            parts.codes.iter_mut().for_each(|code| *code ^= bias);
        }
        if let Some(scales) = parts.sub_scales.as_mut().filter(|_| is_in_planes(SubScales)) {
            let bias = self.bias(SubScales);
            scales.iter_mut().for_each(|scale| *scale = scale.wrapping_sub(bias));
        }
    }

    /// The reverse of [`read_fields`](Self::read_fields).
    pub(super) fn write_fields<S>(self, parts: &Parts<&[u8], S>, out: &mut [u8]) {
        let mut start = 0;
        for &field in self.fields {
            let len = field.bytes(self);
            let fields = out
                .chunks_exact_mut(self.block_bytes())
                .map(|block| &mut block[start..start + len]);
            let items = |wanted| {
                let found =
                    parts.buffers().find_map(|(part, bytes)| bytes.filter(|_| part == wanted));
                found
                    .expect("a type's fields are parts of its scheme")
                    .chunks_exact(self.items(wanted))
            };
            match field {
                Field::Pairs4 | Field::Pairs6 => {
                    for (out, (scales, minimums)) in
                        fields.zip(items(SubScales).zip(items(Part::SubMinimums)))
                    {
                        write_pairs(scales, minimums, out);
                    }
                }
                _ => field.write(self.bias(field.part()), items(field.part()).zip(fields)),
            }
            start += len;
        }
    }
}

impl Field {
    fn part(self) -> Part {
        match self {
            Self::Plain(part) | Self::Plane(part, _) => part,
            Self::NegatedMinimum => Minimums,
            Self::Pairs4 | Self::Pairs6 => SubScales,
        }
    }

    /// For each block, adds the field's bits to the part's.
    fn read<'a>(self, blocks: impl Iterator<Item = (&'a [u8], &'a mut [u8])>) {
        let Self::Plane(_, plane) = self else { return self.copy(blocks) };
        with_constants!(plane, WIDTH, SPAN => for (bytes, out) in blocks {
            for (bytes, out) in bytes.as_chunks::<SPAN>().0.iter().zip(out.as_chunks_mut::<{ SPAN * 8 / WIDTH }>().0) {
                let bytes = *bytes;
                for (slot, run) in out.as_chunks_mut::<SPAN>().0.iter_mut().enumerate() {
                    for (integer, byte) in run.iter_mut().zip(bytes) {
                        *integer |= ((byte >> (slot * WIDTH)) & ((1 << WIDTH) - 1)) << (plane.shift % 8);
                    }
                }
            }
        })
    }

    fn write<'a>(self, bias: u8, blocks: impl Iterator<Item = (&'a [u8], &'a mut [u8])>) {
        let Self::Plane(_, plane) = self else { return self.copy(blocks) };
        with_constants!(plane, WIDTH, SPAN => for (integers, out) in blocks {
            for (integers, out) in integers.as_chunks::<{ SPAN * 8 / WIDTH }>().0.iter().zip(out.as_chunks_mut::<SPAN>().0) {
                let mut bytes = [0; SPAN];
                for (place, byte) in bytes.iter_mut().enumerate() {
                    for slot in 0..8 / WIDTH {
                        let integer = integers[slot * SPAN + place].wrapping_add(bias);
                        *byte |= ((integer >> (plane.shift % 8)) & ((1 << WIDTH) - 1)) << (slot * WIDTH);
                    }
                }
                *out = bytes;
            }
        })
    }

    /// A field of whole bytes is the same step in both directions.
    fn copy<'a>(self, blocks: impl Iterator<Item = (&'a [u8], &'a mut [u8])>) {
        let sign = if self == Self::NegatedMinimum { 0x80 } else { 0 };
        for (from, to) in blocks {
            // Known lengths spare a call for each block.
            match (from, to) {
                (&[only], [to]) => *to = only,
                (&[low, high], to @ [_, _]) => to.copy_from_slice(&[low, high ^ sign]),
                (from, to) if to.len() == 32 => to.copy_from_slice(from),
                (from, to) => to.copy_from_slice(from),
            }
        }
    }
}

fn read_pairs(bytes: &[u8], scales: &mut [u8], minimums: &mut [u8]) {
    if let Ok(bytes) = <&[u8; 12]>::try_from(bytes) {
        for k in 0..4 {
            scales[k] = bytes[k] & 63;
            minimums[k] = bytes[k + 4] & 63;
            scales[k + 4] = bytes[k + 8] & 15 | bytes[k] >> 6 << 4;
            minimums[k + 4] = bytes[k + 8] >> 4 | bytes[k + 4] >> 6 << 4;
        }
        return;
    }
    for (byte, (scale, minimum)) in bytes.iter().zip(scales.iter_mut().zip(minimums)) {
        *scale = byte & 15;
        *minimum = byte >> 4;
    }
}

fn write_pairs(scales: &[u8], minimums: &[u8], out: &mut [u8]) {
    if let Ok(out) = <&mut [u8; 12]>::try_from(&mut *out) {
        for k in 0..4 {
            out[k] = scales[k] | scales[k + 4] >> 4 << 6;
            out[k + 4] = minimums[k] | minimums[k + 4] >> 4 << 6;
            out[k + 8] = scales[k + 4] & 15 | minimums[k + 4] << 4;
        }
        return;
    }
    for (out, (scale, minimum)) in out.iter_mut().zip(scales.iter().zip(minimums)) {
        *out = scale | minimum << 4;
    }
}
