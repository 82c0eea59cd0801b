//! Asks for memory before it is needed. A tile jumps about too much for the CPU to guess.

use tensorbits_minifloat::kernel::lanes;

use super::LINE;

/// Hints that the byte `ahead` of the start of `bytes` will be used soon. It need not exist.
#[inline(always)]
pub(in crate::copy) fn prefetch(bytes: &[u8], ahead: usize) {
    lanes::prefetch(bytes.as_ptr().wrapping_add(ahead));
}

/// Hints that what lies `ahead` of `bytes` will be used soon, up to where the CPU sees a stream.
#[inline(always)]
pub(in crate::copy) fn prefetch_all(bytes: &[u8], ahead: usize) {
    const STREAM: usize = 32 * LINE;
    for at in (0..bytes.len().min(STREAM) + LINE - 1).step_by(LINE) {
        prefetch(bytes, ahead.wrapping_add(at));
    }
}
