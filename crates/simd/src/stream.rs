//! Memory traffic: fetching early, and writing past the cache, which spares reading each line
//! before it is overwritten. Only x86-64 has either here; elsewhere these are plain stores.

#![cfg_attr(target_arch = "x86_64", expect(unsafe_code, reason = "neither has a safe form"))]

#[cfg(target_arch = "x86_64")]
use core::arch::{asm, x86_64 as x86};

use fearless_simd::Simd;

use crate::LINE;

/// Hints that the line at `address`, which need not be valid, will be used.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, and it never faults.
    unsafe {
        x86::_mm_prefetch::<{ x86::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}

/// A target that can be written past the cache, in any order, and not read. See [`streaming`].
#[derive(Debug)]
pub struct Stream<'a>(&'a mut [u8]);

/// Lends `work` a [`Stream`] over `target`, and waits for its stores afterwards, also on a panic.
///
/// Streaming stores differ from others only in when other threads see them. Nothing can reach the
/// target until the fence has ended that difference, so any use of the stream is sound, stores that
/// overlap included: a thread's stores to one address keep their order.
#[inline(always)]
pub fn streaming<T>(target: &mut [u8], work: impl FnOnce(&mut Stream<'_>) -> T) -> T {
    struct Fence;

    impl Drop for Fence {
        #[inline(always)]
        fn drop(&mut self) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: every x86-64 CPU has the instruction.
            unsafe {
                asm!("sfence", options(nostack, preserves_flags));
            }
        }
    }

    let _fence = Fence;
    work(&mut Stream(target))
}

impl Stream<'_> {
    /// Writes `bytes`, a multiple of 16, at `offset`. Panics if they do not fit, or unless they
    /// start at an address that is a multiple of 16.
    #[inline(always)]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let places = &mut self.0[offset..][..bytes.len()];
        assert!((places.as_ptr().addr() | bytes.len()).is_multiple_of(16));
        #[cfg(not(target_arch = "x86_64"))]
        places.copy_from_slice(bytes);
        #[cfg(target_arch = "x86_64")]
        for (place, piece) in places.as_chunks_mut::<16>().0.iter_mut().zip(bytes.as_chunks().0) {
            let piece: x86::__m128i = bytemuck::cast::<[u8; 16], _>(*piece);
            // SAFETY: `place` is 16 aligned bytes of the target, which `streaming` fences.
            unsafe {
                asm!("movntdq [{}], {}", in(reg) place, in(xmm_reg) piece, options(nostack, preserves_flags));
            }
        }
    }

    /// Writes a cache line at `offset`, with one store if `simd` is AVX-512. Panics if it does not
    /// fit, or unless it starts at an address that is a multiple of 64.
    #[inline(always)]
    pub fn write_line<S: Simd>(&mut self, simd: S, offset: usize, line: &[u8; LINE]) {
        assert!(self.0.as_ptr().addr().wrapping_add(offset).is_multiple_of(LINE));
        #[cfg(target_arch = "x86_64")]
        if simd.level().as_avx512().is_some() {
            #[inline]
            #[target_feature(enable = "avx512f")]
            unsafe fn store(place: *mut u8, line: x86::__m512i) {
                // SAFETY: the caller gives an aligned line of the target.
                unsafe {
                    asm!("vmovntdq [{}], {}", in(reg) place, in(zmm_reg) line, options(nostack, preserves_flags));
                }
            }
            let place = self.0[offset..][..LINE].as_mut_ptr();
            // SAFETY: the token proves that the CPU has the instruction, and `place` is an aligned
            // line of the target, which `streaming` fences.
            return unsafe { store(place, bytemuck::cast(*line)) };
        }
        let _ = simd;
        self.write(offset, line);
    }
}
