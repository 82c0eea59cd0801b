//! From codes to wide values.

use fearless_simd::dispatch;
use fearless_simd::prelude::*;
use tensorbits_simd::{Stream, streaming};

use super::batch::in_batches;
use super::convert::{to_bf16, to_f16};
use super::lanes::{four, from_top_bytes, order_for_widening, prefetch, store};
use super::pack::load_codes;
use super::tables::{Reading, Shape, Tables};
use super::{Scales, level};
use crate::{FloatFormat, FloatType, FloatsMut};

/// How many bytes ahead the codes of a large output are fetched.
const AHEAD: usize = 2048;
/// Fewer bytes do not repay the wait for streaming stores.
const SHORTEST_STREAM: usize = 32 << 10;

/// A format, worked out for the vector loop.
#[derive(Clone, Copy, Debug)]
pub struct DecodeKernel<'a> {
    shape: Shape,
    tables: &'a Tables,
    halves: Option<&'a Tables>,
}

impl DecodeKernel<'_> {
    /// Lends `work` the kernel of `format`. `stored_bits` is the format's width if the codes are
    /// packed, or else 8.
    #[inline]
    pub fn with<T>(
        format: FloatFormat,
        stored_bits: u32,
        work: impl FnOnce(DecodeKernel<'_>) -> T,
    ) -> T {
        let declared;
        let (tables, halves) = match Tables::built_in(format) {
            Some([tables, halves]) => (tables, format.has_sign().then_some(halves)),
            None => {
                declared = Tables::new(format, 0);
                (&declared, None)
            }
        };
        work(DecodeKernel { shape: Shape::new(format, stored_bits), tables, halves })
    }

    /// The kernel that decodes each element to half its value, for a built-in format with a sign.
    /// Under doubled scales it gives the same results, and avoids E8M0's least scale, which is an
    /// f32 subnormal and so slow to multiply by.
    #[inline]
    pub fn halved(&self) -> Option<Self> {
        Some(Self { tables: self.halves?, halves: None, ..*self })
    }

    /// Decodes and multiplies by `scales`: in f64 for an f64 output, and otherwise in f32. Returns
    /// whether every code fitted the format's width. A NaN scale must have no payload.
    pub fn run(&self, codes: &[u8], scales: Option<Scales<'_>>, out: FloatsMut<'_>) -> bool {
        let (target, count, mut valid) = (out.float_type(), out.len(), true);
        let bytes = out.as_floats().bytes().as_ptr_range();
        let streamed = cfg!(target_arch = "x86_64")
            && out.is_streamed()
            && count * target.size() >= SHORTEST_STREAM
            && bytes.start.addr().is_multiple_of(16);
        let out = (out.into_bytes(), 8 * target.size() as u32);
        in_batches(count, (codes, self.shape.stored_bits), out, |codes, out, last| {
            let mut ones = None;
            let scales = match (scales, last) {
                (Some(scales), Some(start)) => Some(scales.last_batch(start, &mut ones)),
                _ => scales,
            };
            let shape = Shape { streamed: streamed && last.is_none(), ..self.shape };
            valid &= Self { shape, ..*self }.select_loop(codes, scales, target, out);
        });
        valid
    }

    /// Each row is a function of its own, in which what the row names is constant. A row stays
    /// only while it is at least 1.3 times as fast as the one that would take its place.
    /// That of plain FP8, the commonest cast, is the exception: it gains 1.1 to 1.2 times.
    #[allow(clippy::needless_update, reason = "some rows name every field")]
    fn select_loop(
        &self,
        codes: &[u8],
        scales: Option<Scales<'_>>,
        target: FloatType,
        out: &mut [u8],
    ) -> bool {
        use {FloatType::*, Reading::*, Scales::*};
        macro_rules! loops {
            ($({$($field:ident: $value:tt),*}, $target:tt, $($scales:tt)::+ $(($kind:ident($by:ident)))?;)*) => {
                match (self.shape, target, scales) {$(
                    (Shape { $($field: $value,)* .. }, $target, $($scales)::+ $(($kind($by)))?) => dispatch!(level(), simd => {
                        let shape = Shape { $($field: $value,)* ..self.shape };
                        let scales = $($scales)::+ $(($kind($by)))?;
                        let count = out.len() / $target.size();
                        if shape.streamed {
                            streaming(out, #[inline(always)] |out| {
                                shape.decode(simd, self.tables, codes, scales, $target, count, Sink::Streamed(out, 0))
                            })
                        } else {
                            shape.decode(simd, self.tables, codes, scales, $target, count, Sink::Cached(out))
                        }
                    }),
                )*}
            };
        }
        loops! {
            {reading: Fields, bits: 8, stored_bits: 8, streamed: true}, any_target, any_scales;
            {reading: Table, bits: 6, negative_zero: true, streamed: true}, any_target, any_scales;
            {reading: Table, bits: 4, negative_zero: true, streamed: true}, any_target, any_scales;
            {reading: Fields, bits: 8, stored_bits: 8, negative_zero: true, streamed: false}, F32, None;
            {reading: Table, bits: 4, stored_bits: 8, negative_zero: true, streamed: false}, F32, None;
            {reading: Table, bits: 4, stored_bits: 4, negative_zero: true, streamed: false}, F32, None;
            {reading: Table, bits: 6, stored_bits: 6, negative_zero: true, streamed: false}, F32, None;
            {reading: Table, bits: 6, stored_bits: 8, negative_zero: true, streamed: false}, F32, None;
            {reading: Fields, bits: 8, stored_bits: 8, negative_zero: true, streamed: false}, F32, Some(Per32(by));
            {reading: Table, bits: 6, stored_bits: 6, negative_zero: true, streamed: false}, F32, Some(Per32(by));
            {reading: Table, bits: 4, stored_bits: 4, negative_zero: true, streamed: false}, F32, Some(Per32(by));
            {reading: Table, bits: 4, stored_bits: 4, negative_zero: true, streamed: false}, F32, Some(Per16(by));
            {reading: Fields, bits: 8, stored_bits: 8, streamed: false}, any_target, any_scales;
            {reading: Table, bits: 6, negative_zero: true, streamed: false}, any_target, any_scales;
            {reading: Table, bits: 4, negative_zero: true, streamed: false}, any_target, any_scales;
            {bits: 8, stored_bits: 8, streamed: false}, any_target, any_scales;
            {streamed: false}, any_target, any_scales;
            {streamed: true}, any_target, any_scales;
        }
    }
}

impl Shape {
    #[inline(always)]
    #[expect(clippy::too_many_arguments, reason = "each may be a constant of the loop")]
    fn decode<S: Simd>(
        self,
        simd: S,
        tables: &Tables,
        codes: &[u8],
        scales: Option<Scales<'_>>,
        target: FloatType,
        count: usize,
        mut out: Sink<'_, '_>,
    ) -> bool {
        let width = S::u8s::LEN;
        let mut seen = S::u8s::splat(simd, 0);

        for index in 0..count / width {
            let start = index * width;
            if self.streamed {
                prefetch(
                    codes.as_ptr().wrapping_add(start / 8 * self.stored_bits as usize + AHEAD),
                );
            }
            let codes = load_codes(simd, codes, self.stored_bits, start);
            seen |= codes;
            if target == FloatType::Bf16 && scales.is_none() {
                let [high, low] = tables.top_bytes(simd, self, codes);
                out.push::<S, _, 2>(low.interleave(high).into());
                continue;
            }
            let [high, low] = tables.top_bytes(simd, self, order_for_widening(simd, codes));
            let values = from_top_bytes(simd, high, low);
            let values = four!(k => S::f32s::from_bits(values[k]));
            store_values(simd, values, scales, start, target, &mut out);
        }
        self.stored_bits == self.bits || u32::from(seen.reduce_max()) >> self.bits == 0
    }
}

#[inline(always)]
fn store_values<S: Simd>(
    simd: S,
    values: [S::f32s; 4],
    scales: Option<Scales<'_>>,
    start: usize,
    target: FloatType,
    out: &mut Sink<'_, '_>,
) {
    if target == FloatType::F64 {
        // f64 holds each product exactly, even one that f32 would overflow on.
        four!(k => {
            let (mut first, mut second) = values[k].widen();
            if let Some(scales) = scales {
                let scales = scales.vector(simd, start + k * S::f32s::LEN).widen();
                (first, second) = (first * scales.0, second * scales.1);
            }
            out.push::<S, _, 2>([first, second]);
        });
        return;
    }
    let [a, b, c, d] = match scales {
        Some(scales) => {
            let scales = scales.group(simd, start);
            four!(k => (values[k] * scales[k]).to_bits())
        }
        None => four!(k => values[k].to_bits()),
    };
    match target {
        FloatType::F16 => out.push::<S, _, 2>([to_f16(simd, [a, b]), to_f16(simd, [c, d])]),
        FloatType::Bf16 => out.push::<S, _, 2>([to_bf16::<S>([a, b]), to_bf16::<S>([c, d])]),
        _ => out.push::<S, _, 4>([a, b, c, d]),
    }
}

/// Bytes that are written once each, from the front.
enum Sink<'a, 'b> {
    /// What is left to write.
    Cached(&'a mut [u8]),
    /// The whole, and how much of it is written.
    Streamed(&'a mut Stream<'b>, usize),
}

impl Sink<'_, '_> {
    #[inline(always)]
    fn push<S: Simd, V: Bytes<Bytes = S::u8s>, const N: usize>(&mut self, vectors: [V; N]) {
        match self {
            Self::Cached(rest) => {
                let out = rest.split_off_mut(..N * S::u8s::LEN).expect("the output has room");
                store::<S, V, N>(vectors, out);
            }
            Self::Streamed(stream, written) => {
                for vector in vectors {
                    stream.write(*written, vector.to_bytes().as_slice());
                    *written += S::u8s::LEN;
                }
            }
        }
    }
}
