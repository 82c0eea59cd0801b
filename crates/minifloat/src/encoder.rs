//! Conversion to codes, with every option.

use bytemuck::{cast_slice, cast_slice_mut};
use tensorbits_simd::with_ieee_floats;

use crate::error::require_length;
use crate::format::{Family, power_of_two};
use crate::kernel::{self, EncodeInput, EncodeKernel, Scales, Scaling, Tile, tiles};
use crate::packing::require_packed;
use crate::rounding::rescale;
use crate::{
    Decoder, FloatFormat, FloatType, Floats, MinifloatError, Overflow, Rounding, packed_len,
};

/// Rounds f64, f32, f16 or bf16 values to codes, once, on the vector path and at any alignment.
///
/// ```
/// use tensorbits_minifloat::{Encoder, FloatFormat, Rounding};
///
/// let encoder = Encoder::new(FloatFormat::E2M1).rounding(Rounding::TowardZero).packed();
/// let mut bytes = [0; 2];
/// encoder.encode_into(&[1.4_f32, 2.9, 3.0], &mut bytes)?;
/// assert_eq!(bytes, [0x42, 0x05]);
/// # Ok::<(), tensorbits_minifloat::MinifloatError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Encoder {
    format: FloatFormat,
    rounding: Rounding,
    overflow: Overflow,
    stored_bits: u32,
    scale: u8,
    first_index: u64,
}

/// Where stochastic rounding gets its bits.
enum Noise<'a> {
    Seed,
    Given(&'a [u32]),
    #[cfg(feature = "rand")]
    Drawn(&'a mut dyn FnMut(&mut [u8])),
}

impl Encoder {
    /// Rounds in the format's standard mode, saturates, and writes one code per byte.
    #[inline]
    pub const fn new(format: FloatFormat) -> Self {
        let (rounding, overflow) = (format.standard_rounding(), Overflow::Saturate);
        Self { format, rounding, overflow, stored_bits: 8, scale: 127, first_index: 0 }
    }

    /// Rounds in this mode.
    pub const fn rounding(self, rounding: Rounding) -> Self {
        Self { rounding, ..self }
    }

    /// Treats overflow in this way.
    pub const fn overflow(self, overflow: Overflow) -> Self {
        Self { overflow, ..self }
    }

    /// Writes a little-endian bit stream, and fills its last byte with zeros.
    pub const fn packed(self) -> Self {
        Self { stored_bits: self.format.bits(), ..self }
    }

    /// Divides exactly by the E8M0 `scale`, that is 2^(`scale` − 127), before rounding. 255 is NaN
    /// and makes encoding fail.
    pub const fn scale(self, scale: u8) -> Self {
        Self { scale, ..self }
    }

    /// Goes on `count` elements further into the sequence of a stochastic seed, so that pieces of
    /// a tensor encode as the whole would.
    pub const fn skip(self, count: u64) -> Self {
        Self { first_index: self.first_index.wrapping_add(count), ..self }
    }

    /// The format of the codes.
    pub const fn format(&self) -> FloatFormat {
        self.format
    }

    /// The bytes that `count` codes take.
    pub const fn encoded_len(&self, count: usize) -> usize {
        packed_len(count, self.stored_bits)
    }

    /// The code of one value, by the scalar function that specifies all the others.
    ///
    /// Fails for a NaN if the format has none.
    #[inline]
    pub const fn encode_one(&self, value: f64) -> Result<u8, MinifloatError> {
        if self.scale == u8::MAX {
            return Err(MinifloatError::NanScale);
        } else if value.is_nan() && !self.format.has_nan() {
            return Err(MinifloatError::NoNan { format: self.format, index: 0 });
        }
        // Arithmetic need not keep the sign of a NaN.
        let scaled = rescale(value, self.exponent()).copysign(value);
        let random = self.rounding.random_at(self.first_index);
        Ok(self.format.round(scaled, self.rounding, random, self.overflow))
    }

    /// Encodes `values` into `out`.
    ///
    /// Fails if `out` is not [`encoded_len`](Self::encoded_len) long, or at the first NaN if the
    /// format has none.
    pub fn encode_into<'a>(
        &self,
        values: impl Into<Floats<'a>>,
        out: &mut [u8],
    ) -> Result<(), MinifloatError> {
        self.encode_view(values.into(), Noise::Seed, out)
    }

    /// [`encode_into`](Self::encode_into) a new vector.
    #[cfg(feature = "std")]
    pub fn encode<'a>(&self, values: impl Into<Floats<'a>>) -> Result<Vec<u8>, MinifloatError> {
        let values = values.into();
        let mut codes = vec![0; self.encoded_len(values.len())];
        self.encode_into(values, &mut codes).map(|()| codes)
    }

    /// Rounds stochastically, whatever the mode, with one word of `random` for each value.
    ///
    /// A word's top 24 bits are added to the fraction of a step that would be dropped, and a carry
    /// rounds away from zero. So 0 rounds toward zero.
    pub fn encode_with_bits_into<'a>(
        &self,
        values: impl Into<Floats<'a>>,
        random: &[u32],
        out: &mut [u8],
    ) -> Result<(), MinifloatError> {
        let values = values.into();
        require_length("words of random bits", values.len(), random.len())?;
        self.stochastic().encode_view(values, Noise::Given(random), out)
    }

    /// Rounds stochastically, whatever the mode, with four bytes from `rng` for each value.
    #[cfg(feature = "rand")]
    pub fn encode_with_rng_into<'a>(
        &self,
        values: impl Into<Floats<'a>>,
        rng: &mut (impl rand_core::Rng + ?Sized),
        out: &mut [u8],
    ) -> Result<(), MinifloatError> {
        let noise = Noise::Drawn(&mut |bytes| rng.fill_bytes(bytes));
        self.stochastic().encode_view(values.into(), noise, out)
    }

    /// Converts `count` codes of another format, rounding once. Fails as decoding and encoding do.
    pub fn transcode_into(
        &self,
        decoder: &Decoder,
        codes: &[u8],
        count: usize,
        out: &mut [u8],
    ) -> Result<(), MinifloatError> {
        require_length("bytes of codes", decoder.encoded_len(count), codes.len())?;
        require_packed(count, self.stored_bits, out.len())?;
        // Only a scale can take a value out of the range of f32.
        let float_type = if decoder.is_scaled() { FloatType::F64 } else { FloatType::F32 };
        let tile = &mut Tile::<f64>::new().0;
        tiles(count).try_for_each(|range| {
            let staged = &mut cast_slice_mut(tile)[..range.len() * float_type.size()];
            let codes = &codes[decoder.encoded_len(range.start)..decoder.encoded_len(range.end)];
            let out = &mut out[self.encoded_len(range.start)..self.encoded_len(range.end)];
            let encoder = self.skip(range.start as u64);
            decoder
                .decode_into(codes, crate::FloatsMut::from_bytes(float_type, staged)?)
                .and_then(|()| encoder.encode_into(Floats::from_bytes(float_type, staged)?, out))
                .map_err(|error| error.offset_by(range.start))
        })
    }

    const fn stochastic(self) -> Self {
        self.rounding(Rounding::Stochastic { seed: 0 })
    }

    /// The values are multiplied by two to this power.
    const fn exponent(&self) -> i32 {
        127 - self.scale as i32
    }

    fn encode_view(
        &self,
        values: Floats<'_>,
        noise: Noise<'_>,
        out: &mut [u8],
    ) -> Result<(), MinifloatError> {
        require_packed(values.len(), self.stored_bits, out.len())?;
        if self.scale == u8::MAX {
            return Err(MinifloatError::NanScale);
        }
        if with_ieee_floats(|| self.run(values, noise, out)) && !self.format.has_nan() {
            let index = (0..values.len()).take_while(|&at| !values.value(at).is_nan()).count();
            return Err(MinifloatError::NoNan { format: self.format, index });
        }
        Ok(())
    }

    /// Tells whether any value was NaN.
    fn run(&self, values: Floats<'_>, mut noise: Noise<'_>, out: &mut [u8]) -> bool {
        let kernel = EncodeKernel::new(self.format, self.rounding, self.overflow, self.stored_bits);
        // An f32 product is only inexact below 2^−126, where no format but E8M0 has values.
        let in_f64 = values.float_type() == FloatType::F64
            || (self.format.family == Family::PowerOfTwo && self.exponent() != 0);
        let factor = if in_f64 { 1.0 } else { power_of_two(self.exponent()) as f32 };
        let scaling =
            if factor == 1.0 { Scaling::None } else { Scaling::Multiply(Scales::Uniform(factor)) };
        let in_place = values.float_type() == FloatType::F32 && !in_f64;
        let seed =
            if let Rounding::Stochastic { seed } = self.rounding { Some(seed) } else { None };
        let direct = kernel.reading(values.float_type(), scaling);
        if let Some(kernel) = direct.filter(|_| !in_f64 && seed.is_none()) {
            return kernel
                .run(EncodeInput { scaling, ..EncodeInput::plain(values.bytes(), values) }, out);
        }

        let (mut staged, mut widened, mut drawn) = (None, None, None);
        let mut any_nan = false;
        for range in tiles(values.len()) {
            let (source, len) = (values.slice(range.clone()), range.len());
            let mut values = source;
            if in_f64 && values.float_type() != FloatType::F64 {
                let wide = &mut widened.get_or_insert_with(Tile::<f64>::new).0[..len];
                kernel::convert(values, wide.into());
                values = Floats::from(&*wide);
            }
            let bytes = if in_place {
                values.bytes()
            } else {
                let tile = &mut staged.get_or_insert_with(Tile::<f32>::new).0[..len];
                kernel::to_f32(values, self.exponent(), cast_slice_mut(tile));
                cast_slice(tile)
            };
            let random: &[u32] = match (seed, &mut noise) {
                (None, _) => &[],
                (_, Noise::Given(random)) => &random[range.clone()],
                (Some(seed), Noise::Seed) => {
                    let tile = &mut drawn.get_or_insert_with(Tile::new).0[..len];
                    kernel::fill_random(seed, self.skip(range.start as u64).first_index, tile);
                    tile
                }
                #[cfg(feature = "rand")]
                (_, Noise::Drawn(fill)) => {
                    let tile = &mut drawn.get_or_insert_with(Tile::new).0[..len];
                    fill(cast_slice_mut(tile));
                    tile
                }
            };
            let input = EncodeInput { scaling, random, ..EncodeInput::plain(bytes, source) };
            any_nan |= kernel.run(input, &mut out[self.encoded_len(range.start)..]);
        }
        any_nan
    }
}
