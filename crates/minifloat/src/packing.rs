//! Between one code per byte and a little-endian bit stream: the first code takes the lowest bits.

use crate::error::{require_codes, require_length};
use crate::{MinifloatError, kernel};

/// The bytes that `count` packed codes of `bits` bits take.
#[inline]
pub const fn packed_len(count: usize, bits: u32) -> usize {
    let bits = bits as usize;
    (count / 8).saturating_mul(bits).saturating_add((count % 8 * bits).div_ceil(8))
}

/// Fails unless `bytes` bytes are just what `count` codes of `bits` bits take.
#[inline]
pub(crate) fn require_packed(count: usize, bits: u32, bytes: usize) -> Result<(), MinifloatError> {
    if !(1..=8).contains(&bits) {
        return Err(MinifloatError::Width { bits });
    }
    require_length("bytes of codes", packed_len(count, bits), bytes)
}

/// Packs `codes` of `bits` bits each into `out`, and fills the last byte with zeros.
///
/// Fails if a code is too wide, or if `out` is not [`packed_len`] long.
pub fn pack_into(codes: &[u8], bits: u32, out: &mut [u8]) -> Result<(), MinifloatError> {
    require_packed(codes.len(), bits, out.len())?;
    if kernel::repack(codes.len(), (codes, 8), (out, bits)) {
        Ok(())
    } else {
        require_codes(codes, bits)
    }
}

/// Unpacks as many codes of `bits` bits as `out` holds.
///
/// Fails if `bytes` is not [`packed_len`] long.
pub fn unpack_into(bytes: &[u8], bits: u32, out: &mut [u8]) -> Result<(), MinifloatError> {
    require_packed(out.len(), bits, bytes.len())?;
    kernel::repack(out.len(), (bytes, bits), (out, 8));
    Ok(())
}

/// Flips the top bit of each packed code in place. That turns two's-complement integers into codes
/// that count up from the lowest, as compressed-tensors and GGUF store them, and back. Bits that
/// pad the last byte count as codes. Fails unless `bits` is 1 to 8.
///
/// ```
/// let mut bytes = [0xF8, 0x70]; // −8, −1, 0, 7
/// tensorbits_minifloat::flip_signs(&mut bytes, 4)?;
/// assert_eq!(bytes, [0x70, 0xF8]); // 0, 7, 8, 15
/// # Ok::<(), tensorbits_minifloat::MinifloatError>(())
/// ```
pub fn flip_signs(bytes: &mut [u8], bits: u32) -> Result<(), MinifloatError> {
    const CODES: usize = 512;
    require_packed(0, bits, 0)?;
    let signs = &mut [0; CODES][..packed_len(CODES, bits)];
    pack_into(&[1 << (bits - 1); CODES], bits, signs)?;
    for bytes in bytes.chunks_mut(signs.len()) {
        bytes.iter_mut().zip(&*signs).for_each(|(byte, signs)| *byte ^= signs);
    }
    Ok(())
}

/// [`pack_into`] a new vector.
///
/// ```
/// assert_eq!(tensorbits_minifloat::pack(&[8, 16, 20, 24], 6)?, [0x08, 0x44, 0x61]);
/// # Ok::<(), tensorbits_minifloat::MinifloatError>(())
/// ```
#[cfg(feature = "std")]
pub fn pack(codes: &[u8], bits: u32) -> Result<Vec<u8>, MinifloatError> {
    let mut bytes = vec![0; packed_len(codes.len(), bits.min(8))];
    pack_into(codes, bits, &mut bytes).map(|()| bytes)
}

/// [`unpack_into`] a new vector of `count` codes.
#[cfg(feature = "std")]
pub fn unpack(bytes: &[u8], bits: u32, count: usize) -> Result<Vec<u8>, MinifloatError> {
    require_packed(count, bits, bytes.len())?;
    let mut codes = vec![0; count];
    unpack_into(bytes, bits, &mut codes).map(|()| codes)
}
