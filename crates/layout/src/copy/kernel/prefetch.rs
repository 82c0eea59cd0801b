//! Asks for memory before it is needed. A tile jumps about too much for the CPU to guess.

use super::LINE;

#[cfg(target_arch = "x86_64")]
fearless_simd::kernel!(
    #[inline(always)]
    fn fetch(sse2: Sse2, address: *const u8) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
);

/// Hints that the byte `ahead` of the start of `bytes` will be used soon. It need not exist.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, reason = "only x86 has the hint"))]
pub(in crate::copy) fn prefetch(bytes: &[u8], ahead: usize) {
    #[cfg(target_arch = "x86_64")]
    if let Some(sse2) = fearless_simd::Level::baseline().as_sse2() {
        fetch(sse2, bytes.as_ptr().wrapping_add(ahead));
    }
}

/// Hints that what lies `ahead` of `bytes` will be used soon, up to where the CPU sees a stream.
#[inline(always)]
pub(in crate::copy) fn prefetch_all(bytes: &[u8], ahead: usize) {
    const STREAM: usize = 32 * LINE;
    for at in (0..bytes.len().min(STREAM) + LINE - 1).step_by(LINE) {
        prefetch(bytes, ahead.wrapping_add(at));
    }
}
