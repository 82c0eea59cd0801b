//! Asks for memory before it is needed. A tile jumps about too much for the CPU to guess.

use fearless_simd::Simd;

#[cfg(target_arch = "x86_64")]
fearless_simd::kernel!(
    #[inline(always)]
    fn fetch(sse2: Sse2, address: *const u8) {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
);

/// Hints that the byte `ahead` of `bytes` will be used soon. It need not exist.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, reason = "only x86 has the hint"))]
pub(super) fn prefetch<S: Simd>(simd: S, bytes: &[u8], ahead: usize) {
    #[cfg(target_arch = "x86_64")]
    if let Some(sse2) = simd.level().as_sse2() {
        fetch(sse2, bytes.as_ptr().wrapping_add(ahead));
    }
}
