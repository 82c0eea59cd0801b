//! Bulk conversion from codes.

use tensorbits_simd::with_ieee_floats;

use crate::error::require_codes;
use crate::kernel::{DecodeKernel, Scales};
use crate::packing::require_packed;
use crate::{F8E8M0Fnu, FloatFormat, FloatsMut, MinifloatError, packed_len};

/// Turns codes into f64, f32, f16 or bf16 values, on the vector path and at any alignment.
///
/// ```
/// use tensorbits_minifloat::{Decoder, FloatFormat};
///
/// let mut values = [0.0_f32; 3];
/// Decoder::new(FloatFormat::E2M1).packed().scale(128).decode_into(&[0x42, 0x05], &mut values)?;
/// assert_eq!(values, [2.0, 4.0, 6.0]);
/// # Ok::<(), tensorbits_minifloat::MinifloatError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Decoder {
    format: FloatFormat,
    stored_bits: u32,
    scale: u8,
}

impl Decoder {
    /// Reads one code per byte, without a scale.
    pub const fn new(format: FloatFormat) -> Self {
        Self { format, stored_bits: 8, scale: F8E8M0Fnu::ONE.to_bits() }
    }

    /// Reads a little-endian bit stream.
    pub const fn packed(self) -> Self {
        Self { stored_bits: self.format.bits(), ..self }
    }

    /// Multiplies by the E8M0 `scale`, that is 2^(`scale` − 127), and rounds once. 255 gives NaN.
    pub const fn scale(self, scale: u8) -> Self {
        Self { scale, ..self }
    }

    /// The format of the codes.
    pub const fn format(&self) -> FloatFormat {
        self.format
    }

    /// The bytes that `count` codes take.
    pub const fn encoded_len(&self, count: usize) -> usize {
        packed_len(count, self.stored_bits)
    }

    pub(crate) const fn is_scaled(&self) -> bool {
        self.scale != F8E8M0Fnu::ONE.to_bits()
    }

    /// Decodes as many values as `out` holds. One that its type cannot hold becomes infinity.
    ///
    /// Fails if `codes` is not [`encoded_len`](Self::encoded_len) long, or if an unpacked code has
    /// bits above the format's width.
    pub fn decode_into<'a>(
        &self,
        codes: &[u8],
        out: impl Into<FloatsMut<'a>>,
    ) -> Result<(), MinifloatError> {
        let out = out.into();
        with_ieee_floats(|| self.decode_view(codes, out))
    }

    fn decode_view(&self, codes: &[u8], out: FloatsMut<'_>) -> Result<(), MinifloatError> {
        require_packed(out.len(), self.stored_bits, codes.len())?;
        let scale = F8E8M0Fnu::from_bits(self.scale).to_f32();
        let scales = self.is_scaled().then_some(Scales::Uniform(scale));
        match DecodeKernel::with(self.format, self.stored_bits, |kernel| {
            kernel.run(codes, scales, out)
        }) {
            true => Ok(()),
            false => require_codes(codes, self.format.bits()),
        }
    }

    /// [`decode_into`](Self::decode_into) a new vector of `count` values.
    #[cfg(feature = "std")]
    pub fn decode<T: crate::Float>(
        &self,
        codes: &[u8],
        count: usize,
    ) -> Result<Vec<T>, MinifloatError> {
        require_packed(count, self.stored_bits, codes.len())?;
        let mut values = bytemuck::zeroed_vec(count);
        self.decode_into(codes, FloatsMut::from(&mut values).streamed(false)).map(|()| values)
    }
}
